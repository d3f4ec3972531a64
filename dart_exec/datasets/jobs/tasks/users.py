"""The task in a user's module. What the module leaves out is done as for maths."""

import copy
import hashlib
import json
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from ....chat.turns import Turn
from ....errors import ExecutorError, InputError
from ....execution.executor import Executor
from ....execution.host_functions import Function
from ....execution.session import Session
from ....rollouts.rollout import Prompt, Rollout, as_messages
from ....support.own_loop import wait_for
from ....tasks.functions import TaskFunctions
from ....tasks.loading import TaskSource
from ...io.fields import SOLVE_COLUMN, VERIFY_COLUMN
from ...io.roles import NONE
from ...io.row import Row
from ...questions import Solver
from ...runner.batch import Batch
from ...templates import QUESTION
from ...votes import Votes
from ..reading import Reading, reference_reading
from ..samples import SolveRecord
from .maths import MathsTask
from .task import Mark, Problem, Task, TaskFault


@dataclass
class UsersTask(Task):
    """`maths` reads the problem if the module has no `prompt`, and grades if it has no `score`."""

    source: TaskSource
    maths: MathsTask

    @classmethod
    def plan(
        cls,
        source: TaskSource,
        solver: Solver,
        batch: Batch,
        field: str | None,
        answer_field: str | None,
    ) -> Self:
        functions = functions_of(source)
        if functions.has_prompt and field:
            raise InputError("The task's `prompt` poses the problem, so --field has no use.")
        if functions.has_score and (answer_field not in (None, NONE) or solver.strict):
            raise InputError("The task's `score` grades, so pass no --answer-field or --strict.")
        answer_field = NONE if functions.has_score else answer_field
        poses = not functions.has_prompt
        return cls(source, MathsTask.plan(solver, batch, field, answer_field, poses=poses))

    @property
    def _functions(self) -> TaskFunctions:
        return functions_of(self.source)  # They cannot be pickled, so the task keeps none.

    @property
    def tools(self) -> Sequence[Function]:
        return self._functions.tools

    @property
    def can_grade(self) -> bool:
        return self._functions.has_score or self.maths.can_grade

    def pose(self, row: Row) -> Problem:
        if row.fault:
            raise InputError(row.fault)
        _, asked, record = self.maths.pose(row)
        # Rows with one prompt may differ in their files, so the whole row tells the problem.
        whole = json.dumps(own_data(row), sort_keys=True, default=str)
        record.row_digest = hashlib.blake2b(whole.encode(), digest_size=12).hexdigest()
        if (prompt := self._prompt(row)) is not None:
            asked = {QUESTION: prompt} if isinstance(prompt, str) else prompt
            last = Turn.read(as_messages(prompt)[-1])
            record.problem = last.text
        return Problem(row, asked, record)

    def _prompt(self, row: Row) -> Prompt | None:
        with self._blaming("prompt", row):
            prompt = wait_for(self._functions.prompt(own_data(row)))
        if isinstance(prompt, list) and self.maths.solver.api == "completions":
            raise TaskFault(f"{row.place}: `prompt` gave messages, which need --chat or --tools")
        return prompt

    @contextmanager
    def session(self, executor: Executor, problem: Problem, seed: int | None) -> Iterator[Session]:
        with self._blaming("setup", problem.row):
            session = wait_for(self._functions.prepare(executor, own_data(problem.row), seed))()
        with session:
            with self._blaming("setup", problem.row):
                session.set()  # This applies the set-up, so it fails before the model is asked.
            yield session

    def mark(self, problem: Problem, rollout: Rollout, session: Session | None) -> Mark:
        assert session
        with self._blaming("score", problem.row):
            score = wait_for(self._functions.reward(session, own_data(problem.row), rollout))
        if score is None:
            return self.maths.mark(problem, rollout, session)
        return Mark(score >= 1, score=score)

    def votes(self) -> Votes | None:
        return None if self._functions.has_score else self.maths.votes()

    def reading(self, row: Row) -> Reading:
        reading = self.maths.problem_reading(row)
        if not reading:
            try:
                asked = self.pose(row).asked
            except TaskFault as fault:
                raise InputError(str(fault).removeprefix(f"{row.place}: ")) from None
            turns = map(Turn.read, asked) if isinstance(asked, list) else ()
            shown = "\n".join(f"[{turn.role}]\n{turn.text}" for turn in turns)
            reading = {"its prompt": shown if isinstance(asked, list) else asked[QUESTION]}
        if self._functions.has_score:
            return reading
        return reading | reference_reading(self.maths.references, row)

    def settings(self) -> dict[str, Any]:
        return self.maths.settings() | {"task": self.source.digest()}

    def check_same(self, record: SolveRecord, row: Row) -> None:
        if record.rollouts:
            self.maths.check_same(record, row)

    def close(self) -> None:
        self.maths.close()

    @contextmanager
    def _blaming(self, function: str, row: Row) -> Iterator[None]:
        try:
            yield
        except ExecutorError:  # A lost server is no fault of the task.
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.source.path)]
            where = f" at line {lines[-1]} of {self.source.path.name}" if lines else ""
            what = f"{type(error).__name__}: {error}"
            raise TaskFault(f"{row.place}: `{function}` failed{where}. {what}") from error


@cache
def functions_of(source: TaskSource) -> TaskFunctions:
    return TaskFunctions(source.module())


def own_data(row: Row) -> dict[str, Any]:
    """A copy of the row's own columns, so that a function cannot change what is written."""
    ours = SOLVE_COLUMN, VERIFY_COLUMN
    return copy.deepcopy({name: value for name, value in row.data.items() if name not in ours})
