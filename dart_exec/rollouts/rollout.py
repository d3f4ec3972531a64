"""What a model and the executor wrote together."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from ..errors import InputError
from ..result import CellResult
from ..support.html import card, panel

Messages = list[dict[str, Any]]
Prompt = str | Messages


class End(StrEnum):
    """Why a rollout ended."""

    ANSWER = "answer"
    CALL_CAP = "call_cap"
    TOKEN_BUDGET = "token_budget"
    CONTEXT = "context"
    BACKEND_ERROR = "backend_error"


@dataclass(frozen=True, slots=True)
class Segment:
    """One turn of the model, or one inserted output. Ids are there if the backend gives them."""

    source: Literal["model", "output"]
    text: str
    ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()


@dataclass(frozen=True, slots=True)
class Rollout:
    """A finished response.

    Attributes:
        prompt: As it was given.
        segments: The response, turn by turn.
        cells: The code of each cell that ran.
        results: The result of each.
        end: Why it ended.
        error: What the backend said, if it ended the rollout.
        prompt_ids: The prompt's tokens, or None if the backend gives no ids.
    """

    prompt: Prompt
    segments: tuple[Segment, ...]
    cells: tuple[str, ...]
    results: tuple[CellResult, ...]
    end: End
    error: str = ""
    prompt_ids: tuple[int, ...] | None = None

    @property
    def text(self) -> str:
        """The response, without the prompt."""
        return "".join(segment.text for segment in self.segments)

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


Event = str | CellResult | Rollout
"""What a stream yields: text as it is written, each cell's result, and last the whole rollout."""
