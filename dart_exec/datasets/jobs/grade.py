"""The job of `dart-exec grade`: compares responses with references, without running their code."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...config import CodeExecCfg, dialect_of
from ...dialects.dialect import Dialect
from ...errors import InputError
from ...execution.executor import Executor
from ...grading.grader import Grader
from ..io.columns import check_columns
from ..io.fields import SOLVE_COLUMN, SOLVED
from ..io.problem import ProblemReader
from ..io.reference import ReferenceReader
from ..io.roles import NONE, RoleFinder
from ..io.row import Row
from ..questions import has_finished
from ..runner.batch import Batch
from ..runner.job import Job, RowResult
from ..votes import Votes
from .reading import Reading, reference_reading, stored_answer_field
from .responses import response_reading, responses_in, to_grade
from .samples import SolveRecord, check_same_reference, record_in
from .tasks.code import CODE, HIDDEN, CodeTask, refuse_code_problems
from .tasks.maths import MATHS


@dataclass
class GradeJob(Job[SolveRecord]):
    """Gives each row the record that `solve` would write, or regrades the one that it has."""

    references: ReferenceReader | None
    """If None, each row's reference is taken from the record that `solve` or `grade` stored."""
    answer_field: str | None
    problems: ProblemReader | None
    strict: bool
    first_filter: object = None
    """lm-eval writes each response once for each of its filters, so only the first one counts."""

    name = "Grade"
    record_type = SolveRecord
    column = SOLVE_COLUMN

    def __post_init__(self) -> None:
        self._grader = Grader(self.cfg, strict=self.strict)

    def work(
        self, executor: Executor, row: Row, earlier: SolveRecord | None
    ) -> RowResult[SolveRecord]:
        record = self._record(row)
        if self.references:
            record.set_reference(self.references.read(row))
        if not record.reference:
            raise InputError("it has no reference answer")
        for sample in to_grade(record):
            response = sample.messages or sample.text
            is_whole = has_finished(sample.end, bool(record.tools))
            grade = self._grader.grade(
                response, record.reference, has_finished=is_whole, options=record.options
            )
            sample.answer, sample.source, sample.correct = grade.answer, grade.source, grade.correct
        if not record.quota:
            record.count_votes(Votes(self._grader))
        return self.done(row, record)

    def _record(self, row: Row) -> SolveRecord:
        if self.first_filter and row.data.get("filter") not in (self.first_filter, None):
            raise InputError("it repeats another row's responses, under another `filter`")
        record = responses_in(row, self.field, self.cfg)
        if problem := self._problem(row):
            record.problem = problem
        return record

    def _problem(self, row: Row) -> str | None:
        with suppress(InputError):  # A response can be graded without its problem.
            return self.problems.read(row) if self.problems else None
        return None

    def reading(self, row: Row) -> Reading:
        record = self._record(row)
        if self.problems and record.problem:
            label = f"its problem, from {', '.join(map(repr, self.problems.parts(row)))}"
            reading = {label: record.problem}
        else:
            alone = "none, so each row counts as a problem. Name one with --problem-field."
            reading = {"its problem": record.problem or alone}
        if self.references:
            reading |= reference_reading(self.references, row)
        else:
            reading["its reference"] = " or ".join(record.reference or ())
        return reading | response_reading(record, self.field)

    def is_from(self, line: bytes, row: Row) -> bool:
        is_from = super().is_from(line, row)
        if is_from and (done := self.reread(line)) and isinstance(done.record, SolveRecord):
            done.record.fill_from(row, None, self.references)
            check_same_reference(done.record, row, self.references)
            if self.field != SOLVED and done.record.problem != self._problem(row):
                raise InputError(
                    f"Cannot resume: the earlier run made the problem of {row.place} from other"
                    " columns. Name those with --problem-field, or start again with --overwrite."
                )
        return is_from

    def settings(self) -> dict[str, Any]:
        own = {"task": MATHS, "answer_field": self.answer_field, "strict": self.strict}
        return super().settings() | own

    def close(self) -> None:
        self._grader.close()


@dataclass
class GradeCodeJob(Job[SolveRecord]):
    """Runs the program of each of a row's responses on the row's tests."""

    task: CodeTask

    name = "Grade"
    record_type = SolveRecord
    column = SOLVE_COLUMN

    def work(
        self, executor: Executor, row: Row, earlier: SolveRecord | None
    ) -> RowResult[SolveRecord]:
        record, posed = responses_in(row, self.field, self.cfg), self.task.pose(row).record
        record.problem = record.problem or posed.problem
        record.row_digest = record.row_digest or posed.row_digest
        for sample in to_grade(record):
            is_whole = has_finished(sample.end, bool(record.tools))
            mark = self.task.grade(row, sample.messages or sample.text, has_finished=is_whole)
            sample.correct, sample.reason = mark.correct, mark.reason
        return self.done(row, record)

    def reading(self, row: Row) -> Reading:
        record = responses_in(row, self.field, self.cfg)
        return self.task.reading(row) | response_reading(record, self.field)

    def settings(self) -> dict[str, Any]:
        return self.task.settings() | super().settings()

    def close(self) -> None:
        self.task.close()


def plan_grade(
    cfg: CodeExecCfg,
    batch: Batch,
    field: str | None,
    answer_field: str | None,
    problem_field: str | None,
    *,
    strict: bool,
    task: str | None = None,
) -> GradeJob | GradeCodeJob:
    sample = batch.source.sample
    field = field or batch.earlier_setting("field")
    answer_field = answer_field or batch.earlier_setting("answer_field")
    if task == CODE:
        roles = RoleFinder(sample, field, answer_field, problem_field, *HIDDEN)
        field = roles.response(field)
        problem_field = NONE if field == SOLVED else problem_field
        planned = CodeTask.plan(cfg, sample, roles, "--problem-field", problem_field, answer_field)
        return GradeCodeJob(cfg, field, None, planned)
    if task not in (None, MATHS):
        raise InputError("`grade` takes --task math or code. A task's `score` needs `solve`.")
    if task is None and not batch.earlier_setting("job"):
        refuse_code_problems(sample)
    roles = RoleFinder(sample, field, answer_field, problem_field)
    field, problems = roles.response(field), None
    records = list(filter(None, map(record_in, sample)))
    if field == SOLVED and any(x.score is not None for each in records for x in each.rollouts):
        raise InputError("A task has scored these samples in their sessions, which are gone.")
    has_references = any(record.reference for record in records)
    if answer_field or field != SOLVED or not has_references:
        answer_field = roles.reference(answer_field, is_needed=True)
    if field != SOLVED and problem_field != NONE:
        problems = _problem_reader(sample, roles, dialect_of(cfg), problem_field, field)
    roles.check()
    references = ReferenceReader(answer_field, sample, field) if answer_field else None
    stored = stored_answer_field(batch, references)
    first_filter = sample[0].data.get("filter") if field == "resps" else None
    return GradeJob(cfg, field, None, references, stored, problems, strict, first_filter)


def _problem_reader(
    sample: Sequence[Row], roles: RoleFinder, dialect: Dialect, given: str | None, responses: str
) -> ProblemReader | None:
    if given:
        return ProblemReader(check_columns(sample, given), True, dialect, responses)
    # With no column of its own, the problem is what the user asks in the chat that is graded.
    found = roles.problem("--problem-field", is_needed=False)
    field = found or (responses if roles.has_chats(responses) else None)
    return ProblemReader((field,), False, dialect, responses) if field else None
