"""Reads one reply of a model as its chunks come, and finds the calls in it. No I/O."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ..dialects.calls import Call
from ..dialects.dialect import Dialect
from ..errors import BackendError
from ..transcripts.scanner import Block, Scanner
from .backends.base import Chunk
from .rollout import Segment
from .sampling import estimate_tokens
from .tokens import Codec, Decoder

_LONGEST_TOKEN = 16


class ReplyReader(ABC):
    """Collects one reply: its text, its tokens and its calls."""

    calls: Sequence[Call] = ()
    can_continue = True
    """Whether another request can take up a reply that was cut off."""
    is_count_exact = False

    @property
    @abstractmethod
    def is_over(self) -> bool:
        """Whether the rest of the reply is unwanted."""

    @property
    @abstractmethod
    def n_tokens(self) -> int: ...

    @abstractmethod
    def add(self, chunk: Chunk) -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """No more chunks will come."""

    @abstractmethod
    def segment(self) -> Segment: ...

    @abstractmethod
    def take_text(self) -> str:
        """The text that is certain to stay, and has not been taken yet."""


class TextReader(ReplyReader):
    """Cuts a text at its first closed cell or stop string.

    `before` is the text up to this reply, and `opened` its end if that is an open cell.
    """

    def __init__(
        self, scanner: Scanner | None, stops: Sequence[str], before: str, opened: str
    ) -> None:
        self._scanner = scanner
        if scanner:
            scanner.feed(opened)
        self._opened, self._stops = len(opened), stops
        self._reach = max(map(len, stops), default=1)
        self._recent = before[-self._reach :]  # A stop string may begin before this reply.
        self._text, self._shown = "", 0
        self._cut: int | None = None
        self._counted = self._count = 0

    @property
    def is_over(self) -> bool:
        return self._cut is not None

    @property
    def n_tokens(self) -> int:
        return self._counted + self._count

    def add(self, chunk: Chunk) -> None:
        self._read(chunk.text)
        self.is_count_exact = chunk.n_tokens is not None or (self.is_count_exact and not chunk.text)
        if chunk.n_tokens is not None:
            self._counted, self._count = self._counted + chunk.n_tokens, 0
        elif len(chunk.text) > _LONGEST_TOKEN:
            self._count += estimate_tokens(chunk.text)
        else:  # A stream sends one token at a time.
            self._count += bool(chunk.text)

    def finish(self) -> None:
        """The reply has ended. A fence at its very end closes a cell, whatever ended it."""
        if self._scanner and not self.is_over:
            self._take_cell(self._scanner.finished()[0])
        if self._cut is None:
            self._cut = len(self._text)

    def segment(self) -> Segment:
        return Segment("model", self._text[: self._cut])

    def take_text(self) -> str:
        """The text not yet shown, but for an end that may turn out to be a stop string."""
        if self.is_over:
            end = len(self.segment().text)
        else:
            tails = (self._recent[start:] for start in range(len(self._recent)))
            held = next((t for t in tails if any(s.startswith(t) for s in self._stops)), "")
            end = len(self._text) - len(held)
        text = self._text[self._shown : max(end, 0)]
        self._shown += len(text)
        return text

    def _read(self, text: str) -> None:
        start, window = len(self._text), self._recent + text
        hits = [
            window.find(stop, max(0, len(self._recent) - len(stop) + 1)) for stop in self._stops
        ]
        stop_at = min((hit - len(self._recent) for hit in hits if hit >= 0), default=None)
        self._text += text
        self._recent = window[-self._reach :]
        if self._scanner:
            self._take_cell(
                self._scanner.feed(text if stop_at is None else text[: max(0, stop_at)])
            )
        if stop_at is not None and not self.is_over:
            if self._scanner and stop_at >= 0:  # As if the server had removed the stop.
                self._take_cell(self._scanner.finished()[0])
            self._cut = self._cut if self.calls else max(0, start + stop_at)

    def _take_cell(self, blocks: list[Block]) -> None:
        if cell := next((block for block in blocks if block.code), None):
            self.calls, self._cut = [Call(cell.code)], max(0, cell.end - self._opened)


class TokenReader(TextReader):
    """Cuts a stream of ids in the same places. A token that straddles the cut is kept whole."""

    is_count_exact = True

    def __init__(self, codec: Codec, ids_before: Sequence[int], *reading: Any) -> None:
        super().__init__(*reading)
        self._codec, self._decoder = codec, Decoder(codec, ids_before)
        self._ids: list[int] = []
        self._logprobs: list[float] = []
        self._ends: list[tuple[int, int]] = [(0, 0)]  # So many characters, after so many ids.
        self._n_decoded = 0

    @property
    def n_tokens(self) -> int:
        return self._kept()[1]

    def add(self, chunk: Chunk) -> None:
        if chunk.text and not chunk.ids and not self._ids:
            raise BackendError(
                "The backend has a tokenizer, but its reply has no token ids. Leave the tokenizer"
                " out, or use LlamaServerBackend if the server is llama-server."
            )
        for index, id_ in enumerate(chunk.ids):
            if self.is_over:
                break
            self._ids.append(id_)
            self._logprobs.append(
                chunk.logprobs[index] if index < len(chunk.logprobs) else math.nan
            )
            # A control token is text only if more follows. At the end, it is the end.
            if id_ not in self._codec.control_ids:
                self._decode(len(self._ids))

    def finish(self) -> None:
        if not self.is_over:
            ends_text = bool(self._ids) and self._ids[-1] in self._codec.control_ids
            self._decode(len(self._ids) - ends_text, final=True)
        was_cut = self.is_over
        super().finish()
        if not was_cut and not self.calls:
            self._ends = [(len(self._text), len(self._ids))]

    def segment(self) -> Segment:
        characters, n = self._kept()
        return Segment("model", self._text[:characters], (*self._ids[:n],), (*self._logprobs[:n],))

    def _kept(self) -> tuple[int, int]:
        if self._cut is None:
            return len(self._text), len(self._ids)
        return next(end for end in self._ends if end[0] >= self._cut)

    def _decode(self, n: int, final: bool = False) -> None:
        text = self._decoder.add(self._ids[self._n_decoded : n], final)
        self._n_decoded = n
        if text:
            self._ends.append((len(self._text) + len(text), n))
            self._read(text)


class MessageReader(ReplyReader):
    """Reads a chat message. Its calls are in `tool_calls`, and count only if there is a dialect."""

    can_continue = False

    def __init__(self, dialect: Dialect | None) -> None:
        self._dialect = dialect
        self.content = ""
        self.tool_calls: list[dict[str, Any]] = []
        self._n_counted: int | None = None
        self._n_shown = 0

    @property
    def is_over(self) -> bool:
        return False

    @property
    def n_tokens(self) -> int:
        if self._n_counted is not None:
            return self._n_counted
        return estimate_tokens(self.content + "".join(map(json.dumps, self.tool_calls)))

    def add(self, chunk: Chunk) -> None:
        self.content += chunk.text
        if self._dialect:
            self.tool_calls += chunk.tool_calls
        self._n_counted, self.is_count_exact = chunk.n_tokens, chunk.n_tokens is not None

    def finish(self) -> None:
        if self._dialect:
            self.calls = self._dialect.read_tool_calls(self.tool_calls)

    def segment(self) -> Segment:
        # In the rollout's text a cell follows, and must start a line.
        return Segment(
            "model", self.content + "\n" if self.content and self.calls else self.content
        )

    def take_text(self) -> str:
        text = self.segment().text[self._n_shown :]
        self._n_shown += len(text)
        return text
