"""A task poses a row's problem, prepares a session for it, and marks what the model did."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from ....execution.executor import Executor
from ....execution.host_functions import Function
from ....execution.session import Session
from ....grading.answers import AnswerSource
from ....rollouts.rollout import Rollout
from ...io.row import Row
from ...questions import Asked
from ...votes import Votes
from ..reading import Reading
from ..samples import Sample, SolveRecord


class Problem(NamedTuple):
    """A row as a task has posed it. `record` describes the problem, and is to take its samples."""

    row: Row
    asked: Asked
    record: SolveRecord


class Mark(NamedTuple):
    """What a task makes of one solution. These are fields of its `Sample`."""

    correct: bool | None
    answer: str | None = None
    source: AnswerSource | None = None
    score: float | None = None
    reason: str | None = None

    def given_to(self, sample: Sample) -> Sample:
        fields = {name: value for name, value in self._asdict().items() if value is not None}
        return sample.model_copy(update=fields)


class TaskFault(Exception):
    """A function of the task has raised. That is no score, and the row can be tried again."""


class Task(ABC):
    """It can be pickled for other machines until its first use."""

    @property
    def tools(self) -> Sequence[Function]:
        """What the model may call beside Python."""
        return ()

    @property
    @abstractmethod
    def can_grade(self) -> bool:
        """Whether its marks say which solutions are correct."""

    @abstractmethod
    def pose(self, row: Row) -> Problem:
        """Raises `InputError` for a bad row."""

    def session(
        self, executor: Executor, problem: Problem, seed: int | None
    ) -> AbstractContextManager[Session | None]:
        """The session for one solution, or None if the loop's own empty one will do."""
        return nullcontext()

    @abstractmethod
    def mark(self, problem: Problem, rollout: Rollout, session: Session | None) -> Mark: ...

    def votes(self) -> Votes | None:
        """An empty count of answers, or None if its solutions have no answers to vote with."""
        return None

    @abstractmethod
    def reading(self, row: Row) -> Reading: ...

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What decides its problems and marks. A run is resumed only if these are unchanged."""

    @abstractmethod
    def check_same(self, record: SolveRecord, row: Row) -> None:
        """Refuse to resume a run that read this row in another way."""

    @abstractmethod
    def close(self) -> None: ...
