"""Reads one reply of a model that calls tools through a chat API. No I/O."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...chat.deltas import CODE, add_delta, finished_message, take_calls
from ...chat.items import ITEMS
from ...dialects.calls import json_arguments
from ...dialects.dialect import Dialect
from ...transcripts.blocks import Block, Call
from ..backends.base import Chunk
from .reply_reader import Cuts, ReplyReader


class MessageReader(ReplyReader):
    """Reads a chat message. Its calls are in `tool_calls`, and are dropped unless `may_call`."""

    def __init__(
        self, stops: Sequence[str], dialect: Dialect, may_call: bool, first_id: int
    ) -> None:
        self._opener = dialect.markers.input_begin if dialect.is_native and may_call else ""
        super().__init__(Cuts(stops=stops, markers=[self._opener] if self._opener else ()))
        self._dialect, self._may_call, self._first_id = dialect, may_call, first_id

    def add(self, chunk: Chunk) -> None:
        self._reasoning += chunk.reasoning
        self._read(chunk.text)
        if chunk.finish and not any(self._pieces.values()):  # The message came whole.
            self._pieces = dict(chunk.delta or {})
        else:
            add_delta(self._pieces, chunk.delta or {})
        functions = (e.get("function") or {} for e in (chunk.delta or {}).get("tool_calls") or ())
        arguments = "".join(str(each.get("arguments") or "") for each in functions)
        self._count(chunk.reasoning + chunk.text + arguments, chunk.n_tokens)

    def finish(self, has_ended: bool) -> None:
        code, entries = self._pieces.get(CODE), take_calls(self._pieces, self._dialect.tool_name)
        self.was_handed_calls = bool(entries)
        if self.is_over or not self._may_call:
            entries = []
        elif not has_ended:
            # The last call may be incomplete even if its JSON is valid, which servers repair.
            # Only a later item proves it whole.
            n_items = len(self._pieces.get(ITEMS, ()))
            if entries and not (entries[-1].get("index") or 0) < n_items - 1:
                entries = entries[:-1]
        elif not entries:
            entries = self._stray_calls()
        elif code:  # vLLM's chat route has filed it as reasoning too.
            self._set_reasoning(self._reasoning.removesuffix(code))
        self._pieces["tool_calls"] = entries
        super().finish(has_ended)
        said = self.segment()
        self.message = finished_message(self._pieces, said.text, said.reasoning, self._first_id)
        calls = self._dialect.read_tool_calls(self.message.get("tool_calls", ()))
        self.calls = list(map(_unless_garbled, calls, entries))

    def take_text(self) -> str:
        # Hold back a call that the server left in the text. It is streamed when it runs.
        return "" if self._has_opener() else super().take_text()

    def _has_opener(self) -> bool:
        return bool(self._opener) and self._opener in self._text

    def _stray_calls(self) -> list[dict[str, Any]]:
        """Take the calls out of the text, where a server leaves what it cannot parse.

        If there is no text, take those that end the reasoning: the model forgot to close it.
        """
        found: list[Block] = []
        if self._has_opener():
            if found := self._call_blocks(self._text):
                self._cut = found[0].start
        elif self._opener and not self._text.strip():
            end = len(self._reasoning)
            for block in reversed(self._call_blocks(self._reasoning)):
                if block.closed and not self._reasoning[block.end : end].strip():
                    found, end = [block, *found], block.start
            self._set_reasoning(self._reasoning[:end])
        return [self._entry(block.tool_call) for block in found if block.tool_call]

    def _set_reasoning(self, text: str) -> None:
        if text != self._reasoning:
            self._reasoning = text
            self._pieces |= dict.fromkeys(
                {"reasoning_content", "reasoning"} & {*self._pieces}, text
            )

    def _call_blocks(self, text: str) -> list[Block]:
        return [b for b in self._dialect.blocks(text + self._dialect.end_of_call) if b.tool_call]

    def _entry(self, call: Call) -> dict[str, Any]:
        """The call as an entry of `tool_calls`, which reads back as the same code or error."""
        arguments = dict(call.arguments) if call.name else {}
        if not call.error:
            arguments["code"] = call.code
        name = call.name or self._dialect.tool_name
        return {"function": {"name": name, "arguments": json_arguments(arguments)}}


def _unless_garbled(call: Call, sent: dict[str, Any]) -> Call:
    """Blank the name of a call with unreadable arguments, so that no tool is run with `{}`."""
    written = (sent.get("function") or {}).get("arguments")
    is_empty = not written or "".join(str(written).split()) in ("", "{}")
    return call if call.arguments or is_empty else replace(call, name="")
