"""Reads one reply of a model as its chunks come, and finds the calls in it. No I/O."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ...chat.deltas import CODE, add_delta, take_calls
from ...chat.items import ITEMS, fitted
from ...dialects.calls import json_object
from ...dialects.dialect import CallFinder, Dialect
from ...errors import BackendError
from ...transcripts.blocks import Call
from ..backends.base import Chunk
from ..rollout import Message, Segment
from ..sampling import estimate_tokens
from .tokens import Codec, Decoder

_LONGEST_TOKEN = 16
"""A chunk of more characters than this is taken to hold several tokens."""
_BESIDE_TEXT = frozenset([ITEMS, CODE, "tool_calls", "function_call"])


class Cuts(NamedTuple):
    """Where a reply's text is cut.

    Attributes:
        finder: Finds the calls. The reply is cut after them.
        stops: Strings that end the reply. They are removed from it.
        before: The text before the reply. A stop string may begin in it.
        markers: Strings before which the finder may cut. They are not streamed while incomplete.
        dialect: Writes a call into the text, if the server hands it over separately.
    """

    finder: CallFinder | None = None
    stops: Sequence[str] = ()
    before: str = ""
    markers: Sequence[str] = ()
    dialect: Dialect | None = None


class ReplyReader:
    """Collects one reply of text, and cuts it after its calls or at a stop string."""

    is_count_exact = False
    """Whether `n_tokens` comes from the server or from ids, and is not our estimate."""

    def __init__(self, cuts: Cuts) -> None:
        self._finder, self._stops, self._writer = cuts.finder, cuts.stops, cuts.dialect
        words = (*cuts.stops, *cuts.markers)
        self._beginnings = {word[: n + 1] for word in words for n in range(len(word))}
        self._longest_word = max(map(len, words), default=1)
        self._recent = cuts.before[-self._longest_word :]
        self._text = self._reasoning = ""
        self.n_shown = 0
        """How many characters `take_text` has given."""
        self._cut: int | None = None
        self.n_earlier = self._n_in_request = 0
        """The tokens from earlier requests, and from the latest."""
        self._pieces: dict[str, Any] = {}
        self._earlier_items: list[dict[str, Any]] = []
        self.calls: Sequence[Call] = ()
        self.was_handed_calls = False
        """Whether the server sent calls beside the text, even if none of them can run."""
        self.message: Message = {}
        """In a chat that calls tools: the message as the server sent it."""

    @property
    def is_over(self) -> bool:
        """Whether the reply has been cut, so that any further chunks are unwanted."""
        return self._cut is not None

    @property
    def n_tokens(self) -> int:
        return self.n_earlier + self._n_in_request

    def begin_request(self) -> None:
        self.n_earlier, self._n_in_request = self.n_tokens, 0
        self._earlier_items, self._pieces[ITEMS] = self._items(), []

    def add(self, chunk: Chunk) -> None:
        self._reasoning += chunk.reasoning
        self._read(chunk.text)
        self._count(chunk.reasoning + chunk.text, chunk.n_tokens)
        if chunk.delta and not _BESIDE_TEXT.isdisjoint(chunk.delta):
            add_delta(
                self._pieces, {key: chunk.delta.get(key) for key in _BESIDE_TEXT & {*chunk.delta}}
            )

    def finish(self, has_ended: bool) -> None:
        """End the reply. `has_ended` says whether the model stopped by itself."""
        if has_ended and (dialect := self._writer):
            for entry in take_calls(self._pieces, dialect.tool_name):
                self.was_handed_calls = True
                code = json_object((entry.get("function") or {}).get("arguments")).get("code")
                if isinstance(code, str) and self._finder and not self.is_over:
                    self._read((self._text and dialect.end_of_prose) + dialect.write_call(code))
        if self._finder and not self.is_over:
            self._finder.finish(has_ended)
            self._take_calls(self._finder)
        if self._cut is None:
            self._cut = len(self._text)

    def segment(self) -> Segment:
        text = self._text[: self._cut]
        return Segment("model", text, reasoning=self._reasoning, items=(*self._items(),))

    def _items(self) -> list[dict[str, Any]]:
        items = [*self._earlier_items, *self._pieces.get(ITEMS, ())]
        return items and fitted(items, self._text[: self._cut])

    def take_text(self) -> str:
        """The text not yet streamed, less any tail that may be the start of a stop or a marker."""
        if self.is_over:  # The rest is streamed from its segment.
            return ""
        tails = (self._recent[start:] for start in range(len(self._recent)))
        held = next(filter(self._beginnings.__contains__, tails), "")
        text = self._text[self.n_shown : max(len(self._text) - len(held), 0)]
        self.n_shown += len(text)
        return text

    def _count(self, text: str, n_tokens: int | None) -> None:
        self.is_count_exact = n_tokens is not None or (self.is_count_exact and not text)
        if n_tokens is not None:
            self._n_in_request = n_tokens
        elif len(text) > _LONGEST_TOKEN:
            self._n_in_request += estimate_tokens(text)
        else:  # A stream sends one token at a time.
            self._n_in_request += bool(text)

    def _read(self, text: str) -> None:
        start, window = len(self._text), self._recent + text
        n_old, stop_at = len(self._recent), None
        for stop in self._stops:
            if (hit := window.find(stop, max(0, n_old - len(stop) + 1))) >= 0:
                stop_at = hit - n_old if stop_at is None else min(stop_at, hit - n_old)
        self._text += text
        self._recent = window[-self._longest_word :]
        if self._finder:
            self._finder.feed(text if stop_at is None else text[: max(0, stop_at)])
            self._take_calls(self._finder)
        if stop_at is not None and not self.is_over:
            if self._finder and stop_at >= 0:  # Act as if the server had stopped here.
                self._finder.finish(has_ended=False)
                self._take_calls(self._finder)
            self._cut = self._cut if self.calls else max(0, start + stop_at)

    def _take_calls(self, finder: CallFinder) -> None:
        self.calls, self._cut = finder.calls, finder.cut


class TokenReader(ReplyReader):
    """A `ReplyReader` for token ids. A token that straddles the cut is kept whole.

    `end_id` is the token that ends a reply in a dialect of tool calls.
    """

    is_count_exact = True

    def __init__(
        self, cuts: Cuts, codec: Codec, ids_before: Sequence[int], end_id: int | None
    ) -> None:
        super().__init__(cuts)
        self._codec, self._decoder, self._end_id = codec, Decoder(codec, ids_before), end_id
        self._ids: list[int] = []
        self._logprobs: list[float] = []
        self._ends: list[tuple[int, int]] = [(0, 0)]
        """The places where a cut is possible, each as (number of characters, number of ids)."""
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
            if id_ == self._end_id:
                self._end_turn()
            # Decode a control token only once another token follows it. If it comes last, it is
            # the model's end token, which is left out of the text.
            elif id_ not in self._codec.control_ids:
                self._decode(len(self._ids))

    def _end_turn(self) -> None:
        self._decode(len(self._ids) - 1, final=True)
        if not self.is_over:
            self.finish(has_ended=True)

    def finish(self, has_ended: bool) -> None:
        if self.is_over:
            return
        is_last_control = bool(self._ids) and self._ids[-1] in {
            self._end_id,
            *self._codec.control_ids,
        }
        self._decode(len(self._ids) - is_last_control, final=True)
        if self.is_over:
            return
        super().finish(has_ended)
        # After tool calls the transcript continues, so their end token belongs in the text.
        if self.calls and self._end_id is not None:
            self._text += self._decoder.add(self._ids[self._n_decoded :], final=True)
            self._cut = len(self._text)
        if not self.calls or self._end_id is not None:
            self._ends = [(len(self._text), len(self._ids))]

    def segment(self) -> Segment:
        characters, n = self._kept()
        return Segment("model", self._text[:characters], (*self._ids[:n],), (*self._logprobs[:n],))

    def _kept(self) -> tuple[int, int]:
        """How many characters, and how many ids, are left after the cut."""
        if self._cut is None:
            return len(self._text), len(self._ids)
        return next(end for end in self._ends if end[0] >= self._cut)

    def _decode(self, n: int, final: bool = False) -> None:
        text = self._decoder.add(self._ids[self._n_decoded : n], final)
        self._n_decoded = n
        if text:
            self._ends.append((len(self._text) + len(text), n))
            self._read(text)
