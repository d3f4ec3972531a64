"""The default task: a problem from a row's columns, and an answer to compare with its reference."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from ....config import dialect_of
from ....errors import InputError
from ....execution.session import Session
from ....grading.grader import Grader, is_installed
from ....rollouts.rollout import Rollout
from ...io.columns import column_names, name_of
from ...io.reference import ReferenceReader, split_meaning
from ...io.roles import NONE, RoleFinder
from ...io.row import Row
from ...questions import Solver, has_finished, response_of
from ...runner.batch import Batch
from ...templates import filled
from ...votes import Votes
from ..reading import Reading, reference_reading, stored_answer_field
from ..samples import SolveRecord, check_same_reference
from .problem_template import ProblemTemplate, plan_template
from .task import Mark, Problem, Task

_log = logging.getLogger(__name__)

MATHS = "math"

_OPTION_COLUMN = re.compile(r"(?:^|_|^op|option|choice)[ab12]$")
_SECOND_OPTION = re.compile(r"(?<![A-Za-z])(?:B(?![a-z])|b ?[).])")


@dataclass
class MathsTask(Task):
    """Without `references` nothing is graded, but answers are still found and vote."""

    solver: Solver
    problems: ProblemTemplate | None = None
    """None if the problems come from elsewhere, as one question does."""
    references: ReferenceReader | None = None
    answer_field: str | None = None

    def __post_init__(self) -> None:
        # Voting needs the grader too, to count 1/2 and 0.5 as one answer.
        has_grader = self.references or is_installed()
        self._grader = Grader(self.solver.cfg, strict=self.solver.strict) if has_grader else None

    @classmethod
    def plan(
        cls,
        solver: Solver,
        batch: Batch,
        field: str | None,
        answer_field: str | None,
        *,
        poses: bool = True,
    ) -> Self:
        """The task for a file, with the columns that were not named found in its rows."""
        sample, problems = batch.source.sample, None
        roles = RoleFinder(sample, field, answer_field)
        answer_field = _reference_column(batch, roles, answer_field)
        if poses:
            hidden = split_meaning(answer_field)[0] if answer_field else None
            fields = field, batch.earlier_setting("field")
            dialect = dialect_of(solver.cfg)
            problems = plan_template(sample, roles, dialect, *fields, solver.template, hidden)
        roles.check()
        references = ReferenceReader(answer_field, sample) if answer_field else None
        task = cls(solver, problems, references, stored_answer_field(batch, references))
        if not (field or solver.template or batch.earlier_setting("job")):
            task._check_has_options(sample)
        return task

    def _check_has_options(self, sample: Sequence[Row]) -> None:
        """Refuse to ask for an option's letter without the options, as columns A to D would."""
        if sum(bool(_OPTION_COLUMN.search(name_of(x))) for x in column_names(sample)) < 2:
            return
        records = []
        for row in sample:
            with suppress(InputError):
                records.append(self.pose(row).record)
        letters = {answer for record in records for answer in record.reference or ["none"]}
        are_shown = any(_SECOND_OPTION.search(record.problem or "") for record in records)
        if self.problems and letters and letters <= set("ABCDE") and not are_shown:
            raise InputError(
                "The references are letters, and the problems show no options. Put the options'"
                " columns in a --template, as in '{question} (A) {A} (B) {B}'. If there are none,"
                " name the problem with --field."
            )

    @property
    def can_grade(self) -> bool:
        return self.references is not None

    def pose(self, row: Row) -> Problem:
        record, values = SolveRecord(rollouts=[]), dict[str, str]()
        if self.problems:
            record.problem, values = self.problems.read(row)
        if self.references:
            record.set_reference(self.references.read(row))
        return Problem(row, values, record)

    def mark(self, problem: Problem, rollout: Rollout, session: Session | None) -> Mark:
        record = problem.record
        if not (self._grader and record.reference):
            found = self.solver.answer(rollout)
            return Mark(None, found.answer, found.source)
        grade = self._grader.grade(
            response_of(rollout),
            record.reference,
            has_finished=has_finished(rollout.end, bool(record.tools)),
            options=record.options,
        )
        return Mark(grade.correct, grade.answer, grade.source)

    def votes(self) -> Votes:
        return Votes(self._grader)

    def reading(self, row: Row) -> Reading:
        return self.problem_reading(row) | reference_reading(self.references, row)

    def problem_reading(self, row: Row) -> Reading:
        if not (problems := self.problems):
            return {}
        paths = dict.fromkeys([*problems.reader.parts(row), *problems.named])
        problem, values = problems.read(row)
        text = filled(problems.template, values) if problems.named else problem
        return {f"its problem, from {', '.join(map(repr, paths))}": text}

    def settings(self) -> dict[str, Any]:
        return {
            "task": MATHS,
            "field": ",".join(self.problems.reader.fields) if self.problems else "",
            "answer_field": self.answer_field,
            "template_columns": self.problems.named if self.problems else (),
        }

    def check_same(self, record: SolveRecord, row: Row) -> None:
        if self.problems:
            reader, now = self.problems.reader, None
            record.fill_from(row, replace(reader, is_exact=True), self.references)
            with suppress(InputError):
                now = self.problems.read(row).problem
            if now != record.problem:
                flag = "no --field" if reader.is_exact else f"--field {','.join(reader.fields)}"
                raise InputError(
                    f"Cannot resume: the earlier run made the problem of {row.place} from other"
                    " columns. Start again with --overwrite in place of --resume, or resume with"
                    f" {flag} to go on as it did."
                )
        check_same_reference(record, row, self.references)

    def close(self) -> None:
        if self._grader:
            self._grader.close()


def _reference_column(batch: Batch, roles: RoleFinder, given: str | None) -> str | None:
    if given is None and (earlier := batch.earlier_setting("answer_field", "")) != "":
        given = earlier or NONE
    field = roles.reference(given, is_needed=False)
    if not given and field not in (None, "answer") and not is_installed():
        _log.warning("nothing is graded against %r, for lack of the 'grade' extra.", field)
        return None
    return field
