"""The conversation of a model that calls a tool through the chat API. No I/O."""

from dataclasses import dataclass, replace
from typing import Any

from ...chat.turns import Turn
from ...dialects.escapes import escape_control_tokens
from ...dialects.harmony import HarmonyDialect
from ...execution.pending import Answer
from ..backends.base import Request
from ..backends.figures import figures_message
from ..backends.remote import GO_ON
from ..prompts import AT_THE_CAP
from ..rollout import Segment
from ..sampling import estimate_tokens
from .conversation import Conversation
from .message_reader import MessageReader
from .reply_reader import ReplyReader


@dataclass
class MessageConversation(Conversation):
    """A list of messages. The rollout's text shows each call as a cell in the dialect."""

    tools: tuple[dict[str, Any], ...]

    can_continue = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._may_call = self.sampling.use_code
        self._figures: list[bytes] = []
        """Figures held until the reply's last result, since tool messages must be adjacent."""

    def new_reader(self) -> ReplyReader:
        return MessageReader(self.sampling.stop, self.dialect, self._may_call, len(self.messages))

    def request(self, reply: ReplyReader, max_tokens: int) -> Request:
        return self._new_request(
            prompt=list(self.messages),
            segments=(),
            ids=None,
            stop=(),  # A stop could match inside a call's code, so our reader applies the stops.
            closer=None,
            max_tokens=max_tokens,
            tools=self.tools if self.sampling.use_code else (),
            may_call=self._may_call,
            shows_control_tokens=isinstance(self.dialect, HarmonyDialect),
            form="tools",
        )

    def turn(self, reply: ReplyReader) -> Turn:
        return Turn.read(reply.message)

    def is_prompt_whole(self, n_tokens: int) -> bool:
        # Some servers leave the tools out of the prompt once the model may not call them.
        return self._may_call != self.sampling.use_code or super().is_prompt_whole(n_tokens)

    def add_reply(self, reply: ReplyReader) -> None:
        said = reply.segment()
        if said.text or said.reasoning or reply.calls:
            self.messages.append(reply.message)
        ending = self.dialect.end_of_prose if said.text and reply.calls else ""
        if said.text or said.reasoning:
            self.segments.append(replace(said, text=said.text + ending, items=()))

    def add_call(self, code: str) -> None:
        self.segments.append(Segment("model", self.dialect.write_call(code)))

    def add_answer(self, answer: Answer, is_last: bool, room: float) -> int | None:
        content = escape_control_tokens(answer.output)
        if (n_tokens := estimate_tokens(content)) > room:
            return None
        self.messages.append({"role": "tool", "tool_call_id": answer.call.id, "content": content})
        images = answer.result.images if answer.result else ()
        self._figures += images
        if is_last and self._figures:
            self.messages.append(figures_message(self._figures))
            self._figures = []
        if answer.result:
            text = self.dialect.write_result(answer.output)
            self.segments.append(Segment("output", text, images=images))
        return n_tokens

    def ask_to_conclude(self) -> bool:
        self.messages.append({"role": "user", "content": AT_THE_CAP})
        self._may_call = False
        return True

    def ask_to_go_on(self) -> bool:
        if self.messages[-1].get("role") == "assistant":
            self.messages.append({"role": "user", "content": GO_ON})
        return True
