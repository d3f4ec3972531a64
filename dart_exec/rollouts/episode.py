"""One rollout from its prompt to its end, as a state machine with no I/O.

A driver asks for `next_action()`, does what it says, and feeds back what came of it:

| action     | the driver then calls                                                        |
| ---------- | ---------------------------------------------------------------------------- |
| `Generate` | `receive_chunk` while it returns true; then `end_request`, or `fail_request` |
| `Execute`  | `receive_result`                                                             |
| `Done`     | nothing                                                                      |

At any point it may call `stop` instead.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..config import CodeExecCfg
from ..execution.pending import Answer, Execute, PendingCalls
from ..result import CellResult
from ..transcripts.blocks import Call
from .backends.base import Chunk, Request, is_overflow, size_limit
from .conversation import Conversation
from .replay import Replay
from .reply_reader import ReplyReader
from .rollout import Checkpoint, End, Rollout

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
        seed: The session's, which the rollout carries for a replay.
        obeys_budget: False for a plain function, which is not told the budget and must be cut off.
    """

    def __init__(
        self,
        conversation: Conversation,
        cfg: CodeExecCfg,
        seed: int | None = None,
        obeys_budget: bool = True,
    ) -> None:
        self._conversation, self._cfg, self._seed = conversation, cfg, seed
        self._pending, self._replay = PendingCalls(cfg), Replay(cfg)
        self._budget = self._request_cap = conversation.sampling.max_tokens or math.inf
        self._obeys_budget = obeys_budget
        self._n_tokens = self._n_sampled = self._n_answered = 0
        self._reply: ReplyReader | None = None
        self._checkpoint = Checkpoint(0, 0, 0, 0, 0, 0, None)
        self._progress = _Progress(0, 0)
        self._is_concluding = False
        self._running: str | None = None
        self._ran: list[tuple[str, CellResult]] = []
        self._ran_before_pause: deque[tuple[str, CellResult]] = deque()
        """The cells of a resumed reply that have their result already."""
        self._new_text, self._n_shown_before = "", 0
        self._end: End | None = None
        self._error = ""

    def resume(self, rollout: Rollout, point: Checkpoint) -> None:
        """Go back to before the rollout's last reply, and read that again."""
        self._conversation.restore(rollout, point)
        self._n_tokens, self._n_answered = point.n_tokens, point.n_answered
        self._n_sampled = point.n_sampled
        self._pending = PendingCalls(self._cfg, point.n_answered)
        self._replay = Replay(self._cfg, rollout.cells, rollout.results)
        self._replay.mismatches.update(rollout.mismatches)
        ran = list(zip(rollout.cells, rollout.results, strict=True))
        self._ran, self._ran_before_pause = ran[: point.n_results], deque(ran[point.n_results :])
        self._n_shown_before = sum(len(s.text) for s in rollout.segments[point.n_segments :])
        reply, said = self._begin_reply(), point.reply
        text = "" if said.ids else said.text
        chunk = Chunk(text, said.ids, said.logprobs, None, point.reply_tokens, said.reasoning)
        reply.add(replace(chunk, delta=point.reply_message, finish="stop"))
        if point.is_reply_whole or reply.is_over:
            self._finish_reply(End.ANSWER)
        elif point.reply_message:  # A message cannot be continued.
            self._finish_reply(End.ANSWER)
            if self._end and self._conversation.ask_to_go_on():
                self._end = None

    def next_action(self) -> Generate | Execute | Done:
        while self._end is None:
            action = self._pending.next_action()
            if isinstance(action, Answer):
                self._add_answer(action)
            elif action is None:
                if request := self._next_request():
                    return Generate(request)
            elif self._ran_before_pause:
                self._begin_call(action)
                self.receive_result(self._ran_before_pause.popleft()[1])
            else:  # Only now are the variables needed.
                return self._replay.next_action() or self._begin_call(action)
        return Done(self._rollout(self._end))

    def take_text(self) -> str:
        """What the response has gained since the last call, for a stream."""
        text = self._new_text + (self._reply.take_text() if self._reply else "")
        n_old = min(self._n_shown_before, len(text))
        self._new_text, self._n_shown_before = "", self._n_shown_before - n_old
        return text[n_old:]

    def receive_chunk(self, chunk: Chunk) -> bool:
        """Returns whether more of this request's reply is wanted."""
        assert self._reply
        self._reply.add(chunk)
        if chunk.finish == "abort":
            self.stop(End.ABORTED)
        elif chunk.finish == "content_filter":
            self.stop(End.BACKEND_ERROR, "The server's content filter withheld the reply.")
        elif self._reply.is_over:
            return False
        elif not self._obeys_budget and self._reply.n_tokens > self._tokens_left:
            self._finish_reply(End.TOKEN_BUDGET)
        self._progress.is_cut_off |= chunk.finish == "length"
        return self._reply is not None

    def end_request(self) -> None:
        if self._reply and (end := self._why_the_reply_ended(self._reply)):
            self._finish_reply(end)

    def fail_request(self, error: Exception) -> None:
        size = self._progress.size
        if size < math.inf and (limit := size_limit(error, int(size))):
            self._request_cap = limit
        # Some servers refuse a request that merely could outgrow the context.
        elif is_overflow(error) and 2 * _SMALLEST_REQUEST <= size < math.inf:
            self._request_cap = size // 2
        elif self._reply:
            end = End.CONTEXT if is_overflow(error) else End.BACKEND_ERROR
            self.stop(end, f"{type(error).__name__}: {error}")

    def receive_result(self, result: CellResult) -> bool:
        """Returns whether it is a new cell's, and not a replayed one's."""
        code, self._running = self._running, None
        if code is None:
            self._replay.receive(result)
            return False
        self._ran.append((code, result))
        self._pending.receive(result)
        return True

    def stop(self, end: End, error: str = "") -> None:
        """End the rollout now. What has been sampled is kept, and no more is run."""
        if self._reply:
            self._close_reply(is_whole=False)
        self._end, self._error = end, error

    @property
    def _tokens_left(self) -> float:
        return self._budget - self._n_tokens

    def _begin_reply(self) -> ReplyReader:
        conversation = self._conversation
        self._checkpoint = Checkpoint(
            n_segments=len(conversation.segments),
            n_messages=len(conversation.messages),
            n_results=len(self._ran),
            n_tokens=self._n_tokens,
            n_sampled=self._n_sampled,
            n_answered=self._n_answered,
            sampling_seed=conversation.seed,
        )
        self._is_concluding = self._pending.is_at_cap and conversation.ask_to_conclude()
        self._reply = conversation.new_reader()
        return self._reply

    def _next_request(self) -> Request | None:
        """None if the budget is spent, which also finishes the reply."""
        reply = self._reply or self._begin_reply()
        size = min(self._tokens_left - reply.n_tokens, self._request_cap)
        if size <= 0:
            self._finish_reply(End.TOKEN_BUDGET)
            return None
        reply.begin_request()
        self._progress = _Progress(size, reply.n_tokens)
        return self._conversation.request(reply, 0 if size == math.inf else int(size))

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
        return None if self._conversation.can_continue else End.CONTEXT

    def _finish_reply(self, end: End) -> None:
        """Queue the reply's calls. If it has none, the rollout ends."""
        calls = self._close_reply(is_whole=end is End.ANSWER)
        if not calls:
            self._end = end
            return
        self._checkpoint = replace(self._checkpoint, is_reply_whole=True)
        if self._pending.is_at_cap:
            self._end = End.CALL_CAP
            return
        for call in calls:
            self._pending.add(call)

    def _close_reply(self, is_whole: bool) -> Sequence[Call]:
        reply, self._reply = self._reply, None
        assert reply
        reply.finish(has_ended=is_whole)
        self._new_text += reply.take_text() + self._conversation.add_reply(reply)
        self._n_tokens += reply.n_tokens
        self._n_sampled += reply.n_tokens
        self._checkpoint = replace(
            self._checkpoint,
            reply=reply.segment(),
            reply_message=reply.message,
            reply_tokens=reply.n_tokens,
            is_reply_whole=is_whole,
        )
        return reply.calls

    def _begin_call(self, action: Execute) -> Execute:
        self._running = action.code
        self._new_text += self._conversation.add_call(action.code)
        return action

    def _add_answer(self, answer: Answer) -> None:
        added = self._conversation.add_answer(answer, self._pending.is_empty, self._tokens_left)
        if added is None:  # Half a block would teach the model a format that is none.
            self._end = End.TOKEN_BUDGET
            return
        self._new_text += added[0]
        self._n_tokens += added[1]
        self._n_answered += not answer.is_capped

    def _rollout(self, end: End) -> Rollout:
        ran = [*self._ran, *self._ran_before_pause]
        return Rollout(
            prompt=self._conversation.prompt,
            segments=tuple(self._conversation.segments),
            cells=tuple(code for code, _ in ran),
            results=tuple(result for _, result in ran),
            end=end,
            error=self._error,
            prompt_ids=self._conversation.prompt_ids,
            messages=self._conversation.chat(),
            n_tokens=self._n_tokens,
            n_sampled=self._n_sampled,
            seed=self._seed,
            mismatches=tuple(sorted(self._replay.mismatches)),
            checkpoint=self._checkpoint,
        )
