"""Text to ids and back, under one rule: sampled ids are never encoded again."""

import threading
from collections.abc import Sequence
from typing import Any

from ..dialects.dialect import Piece
from .rollout import Prompt

_CONTEXT = 4  # Tokens that can change how the next one reads, as by a leading space.
_LONGEST_CHARACTER = 4

# A fast tokenizer keeps the options of a call in shared state.
_lock = threading.Lock()


class Codec:
    """Encodes prompts and outputs, and decodes ids, with a tokenizer of transformers' kind."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = getattr(tokenizer, "added_tokens_decoder", None)
        added = added if isinstance(added, dict) else {}
        self.control_ids = {*tokenizer.all_special_ids, *(i for i in added if added[i].special)}

    def _encode(self, text: str, **options: bool) -> list[int]:
        with _lock:
            return list(self._tokenizer.encode(text, **options))

    def decode(self, ids: Sequence[int]) -> str:
        with _lock:
            return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def prompt(self, prompt: Prompt) -> tuple[str, list[int]]:
        if not isinstance(prompt, str):
            with _lock:
                text = self._tokenizer.apply_chat_template(
                    prompt, add_generation_prompt=True, tokenize=False
                )
            return text, self._encode(text, add_special_tokens=False)
        # A prompt that was rendered from a chat template has its BOS already.
        bos = getattr(self._tokenizer, "bos_token", None)
        return prompt, self._encode(prompt, add_special_tokens=not (bos and prompt.startswith(bos)))

    def insertion(self, pieces: Sequence[Piece]) -> list[int]:
        """The ids of an output block. A control token that the cell printed stays plain text."""
        block = "".join(piece.text for piece in pieces)
        printed = "".join(piece.text for piece in pieces if not piece.is_marker)
        options = {"add_special_tokens": False}
        if not self.control_ids.isdisjoint(self._encode(printed, **options)):
            options["split_special_tokens"] = True
        # SentencePiece puts a space before a text's first word. Let it fall on a stand-in.
        lead, ids = self._encode("0", **options), self._encode("0" + block, **options)
        return ids[len(lead) :] if ids[: len(lead)] == lead else self._encode(block, **options)


class Decoder:
    """Decodes ids as they come, in time linear in their number."""

    def __init__(self, codec: Codec, before: Sequence[int]) -> None:
        self._codec, self._context = codec, list(before[-_CONTEXT:])
        self._unread: list[int] = []

    def add(self, ids: Sequence[int], final: bool = False) -> str:
        """The text that `ids` add. It is empty while a character is incomplete."""
        self._unread += ids
        known = self._codec.decode(self._context)
        text = self._codec.decode(self._context + self._unread)
        if text.endswith("\ufffd") and not final and len(self._unread) < 4 * _LONGEST_CHARACTER:
            return ""
        # The context always starts where a character does.
        self._context, self._unread = self._unread or self._context, []
        return text[len(known) :]
