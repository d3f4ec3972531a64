"""The rollout: a model's response with the outputs that we inserted, and its parts."""

from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any, Literal

from ..chat.items import joined
from ..errors import InputError
from ..result import CellResult
from ..stored import CHECKPOINT, ROLLOUT, SEGMENT, Pickled
from ..support.html import card, panel

Message = dict[str, Any]
Messages = list[Message]
Prompt = str | Messages


class End(StrEnum):
    """Why a rollout ended."""

    ANSWER = "answer"
    CALL_CAP = "call_cap"
    TOKEN_BUDGET = "token_budget"
    CONTEXT = "context"
    BACKEND_ERROR = "backend_error"
    ABORTED = "aborted"
    DEADLINE = "deadline"
    CUT_OFF = "cut_off"


@dataclass(frozen=True)
class Segment(Pickled):
    """One turn of the model, or one inserted output. It has ids if the backend gives them.

    Attributes:
        reasoning: The model's reasoning, if the server sent it separately from the text.
        images: The figures that a chat API is sent with this output, as PNG.
        items: The Responses API's items of a turn with fenced cells, which are sent back to it.
    """

    source: Literal["model", "output"]
    text: str
    ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    reasoning: str = ""
    images: tuple[bytes, ...] = field(default=(), repr=False)
    items: tuple[dict[str, Any], ...] = field(default=(), repr=False, compare=False)

    _stored_as = SEGMENT


@dataclass
class Counts:
    """How much of its token budget and of `max_n_calls` a rollout has used.

    Paused rollouts of format 2 name this class, so it must stay importable from here.

    Attributes:
        n_tokens: All the tokens of the response, inserted outputs included.
        n_sampled: Those of them that the model wrote.
        n_answered: The calls that count against `max_n_calls`.
    """

    n_tokens: int = 0
    n_sampled: int = 0
    n_answered: int = 0


@dataclass(frozen=True)
class Checkpoint(Pickled):
    """A rollout's state before its last reply, and that reply, which a resume reads again.

    Trainers pickle it with the rollout, so a change to its fields may need a step in `stored`.
    """

    n_segments: int
    n_messages: int
    n_results: int
    counts: tuple[int, int, int]
    """The fields of `Counts`."""
    sampling_seed: int | None
    reply: Segment = field(default_factory=lambda: Segment("model", ""))
    reply_message: Message = field(default_factory=dict)
    reply_tokens: int = 0
    is_reply_whole: bool = False
    tool_outputs: tuple[str, ...] = ()
    """What the caller's tools answered to the last reply."""
    host_answers: tuple[tuple[tuple[Any, ...], ...], ...] = ()
    """For each cell that has begun, the stored answers to its host calls."""
    needs_set_up: bool = False
    """Whether its session was given variables, files or functions that a new one would lack."""
    prompt_sizes: tuple[tuple[int, int], ...] = ()
    """For each earlier request, its number of messages and the server's count of its tokens."""

    _stored_as = CHECKPOINT


@dataclass(frozen=True)
class Rollout(Pickled):
    """A response, finished or stopped at a limit.

    Attributes:
        prompt: The prompt, as it was given.
        segments: The response, turn by turn.
        cells: The code of each cell that ran.
        results: The result of each of those cells.
        end: Why the rollout ended.
        error: The backend's error message, or the reason for which the last reply is no answer.
        prompt_ids: The prompt's tokens, or None if the backend gives no ids.
        messages: The prompt and the response as a chat, which can be sent to a provider again.
        n_tokens: The tokens of the budget that the response used, reasoning and outputs included.
        n_sampled: How many of those tokens the model wrote.
        n_prompt_tokens: The server's count of the prompt, if it gave one with the first reply.
        seed: The seed of its cells' random numbers.
        mismatches: The indexes of the cells whose output differed when they were replayed.
        checkpoint: The state from which `resume` continues. Its contents are private.
    """

    prompt: Prompt
    segments: tuple[Segment, ...]
    cells: tuple[str, ...]
    results: tuple[CellResult, ...]
    end: End
    error: str = ""
    prompt_ids: tuple[int, ...] | None = None
    _: KW_ONLY
    messages: Messages = field(default_factory=list, repr=False, compare=False)
    n_tokens: int = field(default=0, compare=False)
    n_sampled: int = field(default=0, compare=False)
    n_prompt_tokens: int | None = field(default=None, compare=False)
    seed: int | None = field(default=None, compare=False)
    mismatches: tuple[int, ...] = ()
    checkpoint: Checkpoint | None = field(default=None, repr=False, compare=False)

    _stored_as = ROLLOUT

    @property
    def text(self) -> str:
        """The response, without the prompt."""
        return "".join(segment.text for segment in self.segments)

    @property
    def reasoning(self) -> str:
        """The reasoning that the server sent separately. A `<think>` in the text stays there."""
        return joined(segment.reasoning for segment in self.segments)

    def for_trl(self) -> dict[str, list[Any]]:
        """This rollout's entry in each list that a TRL `rollout_func` returns."""
        return self._tokens("completion_ids", "logprobs", "env_mask")

    def for_verl(self) -> dict[str, list[Any]]:
        """The token fields of verl's `AgentLoopOutput`."""
        return self._tokens("response_ids", "response_logprobs", "response_mask")

    def _repr_html_(self) -> str:
        panels = (panel(segment.text, segment.source) for segment in self.segments)
        return card(f"cells: {len(self.cells)}, end: {self.end} {self.error}", *panels)

    def _tokens(self, ids: str, logprobs: str, mask: str) -> dict[str, list[Any]]:
        if self.prompt_ids is None:
            raise InputError("This rollout has no token ids: give its backend a tokenizer.")
        return {
            "prompt_ids": list(self.prompt_ids),
            ids: [id_ for segment in self.segments for id_ in segment.ids],
            logprobs: [value for segment in self.segments for value in segment.logprobs],
            mask: [int(s.source == "model") for s in self.segments for _ in s.ids],
        }


RolloutEvent = str | CellResult | Rollout
"""What a stream yields: text as it is written, each cell's result, and last the whole rollout."""


def as_messages(prompt: Prompt) -> Messages:
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
