"""One rollout from its prompt to its end, as a state machine with no I/O.

A driver asks for `next_action()`, does what it says, and feeds back what came of it:

| action     | the driver then calls                                                        |
| ---------- | ---------------------------------------------------------------------------- |
| `Generate` | `receive_chunk` while it returns true; then `end_request`, or `fail_request` |
| `Execute`  | `receive_result`                                                             |
| `Done`     | nothing                                                                      |
"""

import math
from dataclasses import dataclass

from ..config import CodeExecCfg
from ..dialects.calls import Call
from ..execution.pending import Answer, Execute, PendingCalls
from ..result import CellResult
from .backends.base import Chunk, Request, is_overflow
from .conversation import Conversation
from .reply_reader import ReplyReader
from .rollout import End, Rollout

_SMALLEST_REQUEST = 16


@dataclass(frozen=True, slots=True)
class Generate:
    """An order to send this request to the model."""

    request: Request


@dataclass(frozen=True, slots=True)
class Done:
    """The end of the episode."""

    rollout: Rollout


@dataclass(slots=True)
class _Progress:
    """How the request under way is going. One reply may take several requests."""

    size: float
    tokens_before: int
    is_cut_off: bool = False


class Episode:
    """Lets the model write, has its calls run, and holds both to the budget and the cap.

    Args:
        budget: Tokens for the whole response, outputs included. None: no limit.
        obeys_budget: False for a plain function, which is not told the budget and must be cut off.
    """

    def __init__(
        self,
        conversation: Conversation,
        cfg: CodeExecCfg,
        budget: int | None,
        obeys_budget: bool = True,
    ) -> None:
        self._conversation, self._pending = conversation, PendingCalls(cfg)
        self._tokens_left = self._request_cap = math.inf if budget is None else budget
        self._obeys_budget = obeys_budget
        self._reply: ReplyReader | None = None
        self._progress = _Progress(0, 0)
        self._is_concluding = False
        self._cells: list[str] = []
        self._results: list[CellResult] = []
        self._new_text = ""
        self._end: End | None = None
        self._error = ""

    def next_action(self) -> Generate | Execute | Done:
        while self._end is None:
            action = self._pending.next_action()
            if isinstance(action, Execute):
                self._cells.append(action.code)
                self._new_text += self._conversation.add_call(Call(action.code))
                return action
            if isinstance(action, Answer):
                self._add_answer(action)
            elif request := self._next_request():
                return Generate(request)
        return Done(self._rollout(self._end))

    def take_text(self) -> str:
        """What the response has gained since the last call, for a stream."""
        text, self._new_text = self._new_text, ""
        return text + self._reply.take_text() if self._reply else text

    def receive_chunk(self, chunk: Chunk) -> bool:
        """Returns whether more of this request's reply is wanted."""
        assert self._reply
        self._reply.add(chunk)
        if self._reply.is_over:
            return False
        if not self._obeys_budget and self._reply.n_tokens > self._tokens_left:
            self._finish_reply(End.TOKEN_BUDGET)
            return False
        self._progress.is_cut_off |= chunk.finish == "length"
        return True

    def end_request(self) -> None:
        if self._reply and (end := self._why_the_reply_ended(self._reply)):
            self._finish_reply(end)

    def fail_request(self, error: Exception) -> None:
        size = self._progress.size
        # Some servers refuse a request that merely could outgrow the context.
        if is_overflow(error) and 2 * _SMALLEST_REQUEST <= size < math.inf:
            self._request_cap = size // 2
        elif self._reply:
            self._error = f"{type(error).__name__}: {error}"
            self._finish_reply(End.CONTEXT if is_overflow(error) else End.BACKEND_ERROR)

    def receive_result(self, result: CellResult) -> None:
        self._results.append(result)
        self._pending.receive(result)

    def _next_request(self) -> Request | None:
        """None if the budget is spent, which also finishes the reply."""
        if self._reply is None:
            self._is_concluding = self._pending.is_at_cap and self._conversation.ask_to_conclude()
            self._reply = self._conversation.new_reader()
        size = min(self._tokens_left - self._reply.n_tokens, self._request_cap)
        if size <= 0:
            self._finish_reply(End.TOKEN_BUDGET)
            return None
        self._progress = _Progress(size, self._reply.n_tokens)
        return self._conversation.request(self._reply, 0 if size == math.inf else int(size))

    def _why_the_reply_ended(self, reply: ReplyReader) -> End | None:
        """None if only the size of the request stopped it, and another can continue it."""
        progress = self._progress
        if self._is_concluding:
            return End.CALL_CAP
        if reply.is_over or not progress.is_cut_off:
            return End.ANSWER
        if progress.size == math.inf:  # The server has a limit of its own.
            return End.TOKEN_BUDGET
        n_new = reply.n_tokens - progress.tokens_before
        if reply.is_count_exact and n_new < progress.size:
            return End.CONTEXT
        if progress.size == self._tokens_left - progress.tokens_before or not n_new:
            return End.TOKEN_BUDGET
        return None if reply.can_continue else End.CONTEXT

    def _finish_reply(self, end: End) -> None:
        """Queue the reply's calls. If it has none, or its request failed, the rollout ends."""
        reply, self._reply = self._reply, None
        assert reply
        reply.finish()
        self._new_text += reply.take_text()
        self._conversation.add_reply(reply)
        self._tokens_left -= reply.n_tokens
        if self._error or not reply.calls:
            self._end = end
            return
        for call in reply.calls:
            self._pending.add(call)

    def _add_answer(self, answer: Answer) -> None:
        if answer.is_capped and not self._conversation.can_answer_capped_calls:
            self._end = End.CALL_CAP
        elif added := self._conversation.add_answer(answer, self._tokens_left):
            text, n_tokens = added
            self._new_text += text
            self._tokens_left -= n_tokens
        else:  # Half a block would teach the model a format that is none.
            self._end = End.TOKEN_BUDGET

    def _rollout(self, end: End) -> Rollout:
        return Rollout(
            prompt=self._conversation.prompt,
            segments=tuple(self._conversation.segments),
            cells=tuple(self._cells),
            results=tuple(self._results),
            end=end,
            error=self._error,
            prompt_ids=self._conversation.prompt_ids,
        )
