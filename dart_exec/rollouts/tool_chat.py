"""The conversation of a model that calls a tool through the chat API. No I/O."""

import json
from typing import Any

from ..dialects.calls import Call, tool_arguments
from ..dialects.dialect import Dialect
from ..dialects.escapes import escape_control_tokens
from ..execution.pending import Answer
from ..execution.tool_helpers import RUN_PYTHON_TOOL
from .backends.base import Request
from .conversation import Conversation
from .prompts import AT_THE_CAP, system_message
from .reply_reader import MessageReader, ReplyReader
from .rollout import Messages, Segment
from .sampling import Sampling, estimate_tokens


class ToolChat(Conversation):
    """A list of messages. The rollout's text shows each call as a cell in the dialect."""

    can_answer_capped_calls = True

    def __init__(
        self, messages: Messages, dialect: Dialect, sampling: Sampling, seed: int | None
    ) -> None:
        if messages[0]["role"] != "system":
            messages = [system_message(sampling.use_code), *messages]
        self.prompt, self.segments = messages, []
        self._messages = list(messages)
        self._dialect, self._sampling, self._seed = dialect, sampling, seed
        self._may_call = sampling.use_code

    def new_reader(self) -> ReplyReader:
        return MessageReader(self._dialect if self._may_call else None)

    def request(self, reply: ReplyReader, max_tokens: int) -> Request:
        return Request(
            prompt=list(self._messages),
            segments=(),
            ids=None,
            stop=self._sampling.stop,
            closer=None,
            max_tokens=max_tokens,
            temperature=self._sampling.temperature,
            top_p=self._sampling.top_p,
            seed=self._seed,
            tools=(RUN_PYTHON_TOOL,) if self._sampling.use_code else (),
            may_call=self._may_call,
        )

    def add_reply(self, reply: ReplyReader) -> None:
        assert isinstance(reply, MessageReader)
        if reply.content:
            self.segments.append(reply.segment())
        message: dict[str, Any] = {"role": "assistant", "content": reply.content}
        if reply.tool_calls:
            message["tool_calls"] = [_with_sound_arguments(entry) for entry in reply.tool_calls]
        self._messages.append(message)

    def add_call(self, call: Call) -> str:
        self.segments.append(Segment("model", self._dialect.write_call(call.code)))
        return self.segments[-1].text

    def add_answer(self, answer: Answer, room: float) -> tuple[str, int] | None:
        content = escape_control_tokens(answer.output)
        if (n_tokens := estimate_tokens(content)) > room:
            return None
        self._messages.append({"role": "tool", "tool_call_id": answer.call.id, "content": content})
        if not answer.result:
            return "", n_tokens
        self.segments.append(Segment("output", self._dialect.write_result(answer.output)))
        return self.segments[-1].text, n_tokens

    def ask_to_conclude(self) -> bool:
        self._messages.append({"role": "user", "content": AT_THE_CAP})
        self._may_call = False
        return True


def _with_sound_arguments(entry: dict[str, Any]) -> dict[str, Any]:
    """Servers parse the history, and refuse all of it for one broken call."""
    return entry | {
        "function": entry["function"] | {"arguments": json.dumps(tool_arguments(entry))}
    }
