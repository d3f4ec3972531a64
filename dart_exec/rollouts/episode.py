"""One rollout from its prompt to its end, as a state machine with no I/O.

A driver calls `next_action()`, performs the action, and reports what happened:

| action     | the driver then calls                                                        |
| ---------- | ---------------------------------------------------------------------------- |
| `Request`  | `receive_chunk` while it returns true; then `end_request`, or `fail_request` |
| `Execute`  | `take_result`, once the journal has it                                       |
| `CallTool` | `receive_output`                                                             |
| `Rollout`  | nothing: the episode has ended                                               |

At any point the driver may call `stop` instead.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from enum import Enum, auto

from ..chat.endings import Ending, ending_of
from ..chat.items import GAP, ITEMS
from ..config import CodeExecCfg
from ..execution.journal import Journal
from ..execution.pending import Answer, Execute, PendingCalls
from ..result import CellResult
from ..transcripts.blocks import Call
from .backends.base import Chunk, Request
from .backends.refusals import Kind, sort
from .conversations.conversation import Conversation
from .conversations.reply_reader import Cuts, ReplyReader
from .rollout import Checkpoint, Counts, End, Rollout
from .tools import naming_tools


@dataclass(frozen=True, slots=True)
class CallTool:
    """Tells the driver to call one of the caller's tools."""

    name: str
    call: Call
    syntax: str
    """The `call_syntax` that the model wrote it in, which a chat template may have chosen."""


class Phase(Enum):
    """What an episode is waiting for."""

    IDLE = auto()
    """Not waiting. The episode takes the next pending call, or else begins a reply."""
    WRITING = auto()
    """More of the model's reply."""
    CONCLUDING = auto()
    """More of the final reply. The model has been told that it has no calls left."""
    RUNNING = auto()
    """The result of a cell."""
    ENDED = auto()


@dataclass(slots=True)
class _Progress:
    """The state of the current request. One reply may take several requests."""

    size: float
    """The most tokens that it asked for."""
    finish: str | None = None
    """Why the server says that it ended."""
    n_prompt_tokens: int | None = None
    has_content: bool = False


class Episode:
    """Alternates between the model's replies and their calls, within `max_tokens` and the cap.

    Args:
        journal: The session's journal, which holds the rollout's cells and their results.
        seed: The session's seed. The rollout records it, so that a resume can replay the cells.
        obeys_budget: False for a plain function, which is not told the budget and must be cut off.
        tools: The names of the caller's tools.
        needs_set_up: Whether the session was given variables, files or functions.
    """

    def __init__(
        self,
        conversation: Conversation,
        cfg: CodeExecCfg,
        journal: Journal,
        seed: int | None = None,
        obeys_budget: bool = True,
        tools: Sequence[str] = (),
        needs_set_up: bool = False,
    ) -> None:
        self._conversation, self._cfg, self._seed = conversation, cfg, seed
        self._obeys_budget, self._tools, self._needs_set_up = obeys_budget, tools, needs_set_up
        self._request_cap = math.inf
        """The most tokens that the server lets one request ask for, as far as we know."""
        self.phase, self._counts = Phase.IDLE, Counts()
        self._pending, self._journal = PendingCalls(cfg), journal
        self._reply, self._progress = ReplyReader(Cuts()), _Progress(0)
        """The latest reply, and its latest request."""
        self._checkpoint = Checkpoint(0, 0, 0, (0, 0, 0), None)
        self._n_prompt_tokens: int | None = None
        self._n_results = 0
        """How many of the journal's results it has taken. A resumed reply has yet to take some."""
        self._tool_outputs: list[str] = []
        """The tools' outputs for the latest reply."""
        self._outputs_before_pause: deque[str] = deque()
        """The tools' outputs from before the pause. A resume reuses them, instead of calling."""
        self._n_taken = self._n_to_skip = 0
        """The segments that have been streamed, and the characters beyond them that have too."""
        self._ending = End.ANSWER, ""
        """Why the rollout ended, and the backend's error. It is set on entering `Phase.ENDED`."""

    def resume(self, rollout: Rollout, point: Checkpoint) -> None:
        """Restore the state from before the rollout's last reply, and read that reply again."""
        self._conversation.restore(rollout, point)
        self._n_prompt_tokens = rollout.n_prompt_tokens
        self._counts = Counts(*point.counts)
        self._pending = PendingCalls(self._cfg, self._counts.n_answered)
        self._n_results, self._outputs_before_pause = point.n_results, deque(point.tool_outputs)
        self._n_taken = point.n_segments
        self._n_to_skip = sum(len(s.text) for s in rollout.segments[point.n_segments :])
        self._begin_reply()
        said = point.reply
        text = "" if said.ids else said.text
        chunk = Chunk(text, said.ids, said.logprobs, None, point.reply_tokens, said.reasoning)
        delta = point.reply_message or {ITEMS: list(said.items)}
        self._reply.add(replace(chunk, delta=delta, finish="stop"))
        if not point.is_reply_whole and said.items and said.items[-1].get("phase") == "commentary":
            self._reply.add(Chunk(GAP))  # What follows is another message.
        if point.is_reply_whole or self._reply.is_over:
            self._finish_reply(End.ANSWER)
        elif point.reply_message:  # A chat API cannot continue a message, so ask for another.
            # Only whole calls were kept in `tool_calls`. One in the text may have been cut off.
            self._finish_reply(End.ANSWER if "tool_calls" in point.reply_message else End.CUT_OFF)
            if self.phase is Phase.ENDED and self._conversation.ask_to_go_on():
                self.phase = Phase.IDLE

    def next_action(self) -> Request | Execute | CallTool | Rollout:
        while self.phase is not Phase.ENDED:
            action = self._pending.next_action()
            if isinstance(action, Answer):
                name = action.call.name.removeprefix("functions.")
                if action.is_capped or name not in self._tools:
                    self._add_answer(action)
                elif self._outputs_before_pause:
                    self.receive_output(action.call, self._outputs_before_pause.popleft())
                else:
                    return CallTool(name, action.call, self._conversation.dialect.call_syntax)
            elif action is None:
                if request := self._next_request():
                    return request
            else:
                self.phase = Phase.RUNNING
                self._conversation.add_call(action.code)
                if not self.take_result():  # It has one if it ran before a pause.
                    return action
        return self.rollout()

    def take_text(self) -> str:
        """The text that the response has gained since the last call, for streaming."""
        text = self._reply.take_text()
        if new := self._conversation.segments[self._n_taken :]:
            text = "".join(segment.text for segment in new) + text
            self._n_taken += len(new)
        n_to_skip, self._n_to_skip = self._n_to_skip, max(0, self._n_to_skip - len(text))
        return text[n_to_skip:]

    def receive_chunk(self, chunk: Chunk) -> bool:
        """Returns whether the driver should read more chunks of this request."""
        assert self._is_in_reply
        self._reply.add(chunk)
        progress, ending = self._progress, chunk.finish and ending_of(chunk.finish)
        progress.n_prompt_tokens = chunk.n_prompt_tokens or progress.n_prompt_tokens
        progress.has_content = progress.has_content or chunk.has_content
        if ending and ending_of(progress.finish).is_own:
            progress.finish = chunk.finish
        if ending is Ending.ABORT:
            self.stop(End.ABORTED)
        elif ending is Ending.FILTER:
            self.stop(End.BACKEND_ERROR, "The server's content filter withheld the reply.")
        elif self._reply.is_over:
            return False
        elif not self._obeys_budget and self._reply.n_tokens > self._tokens_left:
            self._finish_reply(End.TOKEN_BUDGET)
        return self._is_in_reply

    def end_request(self) -> None:
        if not self._is_in_reply:
            return
        count = self._progress.n_prompt_tokens
        if not self._conversation.segments and self._n_prompt_tokens is None:
            self._n_prompt_tokens = count
        if count and not self._conversation.is_prompt_whole(count):
            why = f"The server dropped part of the prompt, and read {count} tokens."
            self.stop(End.CONTEXT, why)
        elif end := self._why_the_reply_ended():
            self._finish_reply(end)

    def fail_request(self, error: Exception) -> None:
        """Retry with a smaller request if that can help. Otherwise end the rollout."""
        refusal, size = sort(error), self._progress.size
        # A chat API would begin another message, which must not be joined to part of this one.
        may_retry = self._conversation.can_continue or not self._progress.has_content
        if may_retry and size < math.inf and (limit := refusal.fewer_tokens(int(size))):
            self._request_cap = limit
        elif self._is_in_reply:
            end = End.CONTEXT if refusal.kind is Kind.CONTEXT_FULL else End.BACKEND_ERROR
            self.stop(end, f"{type(error).__name__}: {error}")

    def take_result(self) -> CellResult | None:
        """Take the running cell's result from the journal. None if it has none."""
        if self.phase is not Phase.RUNNING or self._n_results == len(self._journal.ran):
            return None
        _, result = self._journal.ran[self._n_results]
        self._pending.receive(result)
        self.phase, self._n_results = Phase.IDLE, self._n_results + 1
        return result

    def receive_output(self, call: Call, output: str) -> None:
        """Add a tool's output. It replaces the unknown-tool error that `PendingCalls` prepared."""
        self._tool_outputs.append(output)
        self._add_answer(Answer(call, output))

    def stop(self, end: End, error: str = "") -> None:
        """End the rollout now. What has been sampled is kept, and no more cells are run."""
        if self._is_in_reply:
            self._reply.finish(has_ended=False)
            self._close_reply(is_whole=False)
        self.phase, self._ending = Phase.ENDED, (end, error)

    def give_up(self, end: End) -> Rollout:
        """End without performing any action. A resumed rollout keeps its earlier content."""
        if not isinstance(self.next_action(), Rollout):
            self.stop(end)
        return self.rollout()

    @property
    def _is_in_reply(self) -> bool:
        return self.phase in (Phase.WRITING, Phase.CONCLUDING)

    @property
    def _tokens_left(self) -> float:
        return (self._conversation.sampling.max_tokens or math.inf) - self._counts.n_tokens

    def _begin_reply(self) -> None:
        conversation, self._tool_outputs = self._conversation, []
        self._checkpoint = Checkpoint(
            n_segments=len(conversation.segments),
            n_messages=len(conversation.messages),
            n_results=self._n_results,
            counts=astuple(self._counts),
            sampling_seed=conversation.seed,
            prompt_sizes=conversation.prompt_sizes,
        )
        is_last = self._pending.is_at_cap and conversation.ask_to_conclude()
        self.phase = Phase.CONCLUDING if is_last else Phase.WRITING
        self._reply = conversation.new_reader()

    def _next_request(self) -> Request | None:
        """The request for more of the reply. If the budget is spent, finish the reply instead."""
        if not self._is_in_reply:
            self._begin_reply()
        size = min(self._tokens_left - self._reply.n_tokens, self._request_cap)
        if size <= 0:
            self._finish_reply(End.TOKEN_BUDGET)
            return None
        self._reply.begin_request()
        self._progress = _Progress(size)
        return self._conversation.request(self._reply, 0 if size == math.inf else int(size))

    def _why_the_reply_ended(self) -> End | None:
        """None if the reply has not ended: its request was full, and another can continue it."""
        reply, progress = self._reply, self._progress
        n_new, ending = reply.n_tokens - reply.n_earlier, ending_of(progress.finish)
        # Some servers say "tool_calls" for any reply that began a call, even one that they cut off.
        is_full = ending is Ending.CALLS and reply.is_count_exact and n_new >= progress.size
        if reply.is_over or (ending.is_own and not is_full):
            return End.CALL_CAP if self.phase is Phase.CONCLUDING else End.ANSWER
        if ending is not Ending.LENGTH and not is_full:
            return End.CUT_OFF
        if progress.size == math.inf:  # We set no limit, so the server applied its own.
            return End.TOKEN_BUDGET
        if reply.is_count_exact and n_new < progress.size:
            return End.CONTEXT
        if progress.size == self._tokens_left - reply.n_earlier or not n_new:
            return End.TOKEN_BUDGET
        return None if self._conversation.can_continue else End.CONTEXT

    def _finish_reply(self, end: End) -> None:
        """Queue the reply's calls. If it has none, the rollout ends with `end`."""
        reply, finish, why = self._reply, self._progress.finish, ""
        is_stopped = reply.is_over
        reply.finish(has_ended=end is End.ANSWER)
        if end is End.CUT_OFF:
            why = f"The server ended the reply with {finish!r:.80}."
        elif end is End.ANSWER and not reply.calls:
            why = self._conversation.turn(reply).why_not_final
            if (reply.was_handed_calls or ending_of(finish) is Ending.CALLS) and not is_stopped:
                why = "The model called a tool it lacks, or the server did not hand the call over."
        # A resume asks for more of a reply that is not final, unless its ids end in the end token.
        is_whole = end is End.ANSWER and (not why or bool(reply.segment().ids))
        calls = self._close_reply(is_whole)
        if not calls:
            self.stop(End.CUT_OFF if why else end, why)
            return
        self._checkpoint = replace(self._checkpoint, is_reply_whole=True)
        if self._pending.is_at_cap:
            self.stop(End.CALL_CAP)
            return
        for call in calls:
            self._pending.add(naming_tools(call, self._cfg.tool_name, self._tools))

    def _close_reply(self, is_whole: bool) -> Sequence[Call]:
        reply, self.phase = self._reply, Phase.IDLE
        self._conversation.add_reply(reply)
        self._n_to_skip += min(reply.n_shown, len(reply.segment().text))
        self._counts.n_tokens += reply.n_tokens
        self._counts.n_sampled += reply.n_tokens
        self._checkpoint = replace(
            self._checkpoint,
            reply=reply.segment(),
            reply_message=reply.message,
            reply_tokens=reply.n_tokens,
            is_reply_whole=is_whole,
        )
        return reply.calls

    def _add_answer(self, answer: Answer) -> None:
        n_tokens = self._conversation.add_answer(answer, self._pending.is_empty, self._tokens_left)
        if n_tokens is None:  # Insert nothing: training on half a block would teach a wrong format.
            self.stop(End.TOKEN_BUDGET)
            return
        self._counts.n_tokens += n_tokens
        self._counts.n_answered += not answer.is_capped

    def rollout(self) -> Rollout:
        ran = self._journal.ran
        end, error = self._ending
        return Rollout(
            prompt=self._conversation.prompt,
            segments=tuple(self._conversation.segments),
            cells=tuple(code for code, _ in ran),
            results=tuple(result for _, result in ran),
            end=end,
            error=error,
            prompt_ids=self._conversation.prompt_ids,
            messages=self._conversation.chat(),
            n_tokens=self._counts.n_tokens,
            n_sampled=self._counts.n_sampled,
            n_prompt_tokens=self._n_prompt_tokens,
            seed=self._seed,
            mismatches=tuple(sorted(self._journal.mismatches)),
            checkpoint=replace(
                self._checkpoint,
                tool_outputs=(*self._tool_outputs, *self._outputs_before_pause),
                host_answers=self._journal.stored_answers(),
                needs_set_up=self._needs_set_up,
            ),
        )
