"""The conversation that is one growing text, or one list of token ids. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from ...chat.items import ITEMS, joined
from ...chat.turns import Turn
from ...dialects.calls import call_id, tool_entry
from ...dialects.dialect import CallOutput
from ...dialects.native import NativeDialect
from ...execution.pending import Answer
from ...transcripts.chat_scanner import END_THINK, THINK
from ..backends.base import Form, Request
from ..rollout import Message, Messages, Segment
from ..sampling import estimate_tokens
from .call_styles import CallStyle
from .conversation import Conversation
from .reply_reader import Cuts, ReplyReader, TokenReader
from .tokens import Codec, Decoder


@dataclass
class TextConversation(Conversation):
    """One text in which cells and outputs stand between the dialect's markers.

    With a codec, the token ids are what is kept, and the text is decoded from them. In a
    dialect of tool calls, the text is that of a chat, and its messages are kept too.
    """

    style: CallStyle
    codec: Codec | None = None
    template_arguments: dict[str, Any] = field(default_factory=dict)
    form: Form = "text"
    """Under "turns", the backend sends each output as a user's message."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.can_continue = self.form == "text"
        self._rendered = self.prompt
        if self.codec:
            self._rendered, ids = self.codec.prompt(self.prompt, self.template_arguments)
            self.prompt_ids = tuple(ids)
        self._prompt_text = self._rendered if isinstance(self._rendered, str) else ""
        self._stops = (*(self.dialect.stops if self.sampling.use_code else ()), *self.sampling.stop)
        self._markers: Sequence[str] = ()
        self._end_id: int | None = None
        self._outputs: list[CallOutput] = []
        self._ids_waiting: list[str] = []
        if self.dialect.is_native:
            end, markers = self.dialect.end_of_call, self.dialect.markers
            # Users bring stop strings such as `</tool_call>` from other loops. Ignore those that
            # equal our markers: they would truncate the calls, and the end token ends the reply.
            self._stops = tuple(stop for stop in self._stops if stop.strip() not in (end, *markers))
            self._markers = (markers.output_begin,)
            self._end_id = self.codec.token_id(end) if self.codec else None

    @property
    def _text(self) -> str:
        return self._prompt_text + "".join(segment.text for segment in self.segments)

    @property
    def _ids(self) -> tuple[int, ...]:
        return tuple(chain(self.prompt_ids or (), *(segment.ids for segment in self.segments)))

    def new_reader(self) -> ReplyReader:
        finder = self.style.finder(self._text, not self.segments, lambda: self._ids_of(reader))
        runs = self.sampling.use_code
        cuts = Cuts(finder if runs else None, self._stops, self._text, self._markers, self.dialect)
        reader: ReplyReader = (
            TokenReader(cuts, self.codec, self._ids, self._end_id)
            if self.codec
            else ReplyReader(cuts)
        )
        return reader

    def request(self, reply: ReplyReader, max_tokens: int) -> Request:
        begun = reply.segment()
        return self._new_request(
            prompt=self._rendered,
            segments=(*self.segments, begun) if begun.text else (*self.segments,),
            ids=self._ids + begun.ids if self.codec else None,
            stop=() if self.dialect.is_native else self._stops,
            closer=self.dialect.closing_tag if self.sampling.use_code else None,
            max_tokens=max_tokens,
            stop_ids=() if self._end_id is None else (self._end_id,),
            shows_control_tokens=self.dialect.is_native,
            form=self.form,
        )

    def turn(self, reply: ReplyReader) -> Turn:
        said = reply.segment()
        if self.style.parser:
            return Turn.read(self._native_message(reply))
        text = self.dialect.spoken(said.text, THINK if self._is_thinking() else self._text)
        return Turn.read(_message(replace(said, text=text)))

    def add_reply(self, reply: ReplyReader) -> None:
        self._ids_waiting = [
            call.id or call_id(len(self.messages) + n) for n, call in enumerate(reply.calls)
        ]
        if self.dialect.is_native and reply.segment().text:
            calls = [
                tool_entry(call.name.removeprefix("functions.") or "unnamed", call.arguments, id_)
                for call, id_ in zip(reply.calls, self._ids_waiting, strict=True)
            ]
            message = self._native_message(reply)
            self.messages.append(message | {"tool_calls": calls} if calls else message)
        self._append(reply.segment())

    def add_answer(self, answer: Answer, is_last: bool, room: float) -> int | None:
        call = replace(answer.call, id=self._ids_waiting[len(self._outputs)])
        self._outputs.append((call, answer.output))
        if not is_last:  # A reply's calls are answered in one block.
            return 0
        outputs, self._outputs = self._outputs, []
        is_first = all(message.get("role") != "tool" for message in self.messages)
        pieces = self.style.pieces(outputs, self._text, bool(self.codec), is_first)
        if self.codec:
            ids = self.codec.insertion(pieces)
            text = Decoder(self.codec, self._ids).add(ids, final=True)
            segment, n_tokens = Segment("output", text, tuple(ids), (0.0,) * len(ids)), len(ids)
        else:
            text = "".join(piece.text for piece in pieces)
            images = answer.result.images if answer.result and self.form == "turns" else ()
            segment, n_tokens = Segment("output", text, images=images), estimate_tokens(text)
        if n_tokens > room:
            return None
        self._append(segment)
        if self.dialect.is_native:
            self.messages += [self.style.tool_message(*each) for each in outputs]
        return n_tokens

    def chat(self) -> Messages:
        if self.dialect.is_native:
            return super().chat()
        if self.form == "turns":
            return [*self.messages, *map(_message, self.segments)]
        text = "".join(segment.text for segment in self.segments)
        reasoning = joined(each.reasoning for each in self.segments)
        return [*self.messages, _message(Segment("model", text, reasoning=reasoning))]

    def _is_thinking(self) -> bool:
        """Whether a fenced cell has run inside a thought, which is still open."""
        if self.dialect.is_native or self.form == "turns":
            return False
        said = "".join(each.text for each in self.segments if each.source == "model")
        return THINK in self.dialect.spoken(said, self._prompt_text).rpartition(END_THINK)[2]

    def _ids_of(self, reply: ReplyReader) -> tuple[Sequence[int], Sequence[int]]:
        # A parser needs only what opened this reply, which is in the last output or the prompt.
        return self.segments[-1].ids if self.segments else self._ids, reply.segment().ids

    def _native_message(self, reply: ReplyReader) -> Message:
        """The reply's reasoning, and its content without the calls."""
        assert isinstance(self.dialect, NativeDialect)
        if self.style.parser:
            reasoning, content, _ = self.style.parser.read(*self._ids_of(reply))
        else:
            reasoning, content = self.dialect.split_reply(reply.segment().text, self._text)
        return _message(Segment("model", content, reasoning=reasoning))

    def _append(self, segment: Segment) -> None:
        if segment.text or segment.ids or segment.reasoning:
            self.segments.append(segment)


def _message(segment: Segment) -> Message:
    role = "assistant" if segment.source == "model" else "user"
    thought = {"reasoning_content": segment.reasoning} if segment.reasoning else {}
    items = {ITEMS: list(segment.items)} if segment.items else {}
    return {"role": role, "content": segment.text, **thought, **items}
