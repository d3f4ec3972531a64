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
from ...rollouts.rollout import End
from ..io.columns import check_columns
from ..io.fields import SOLVE_COLUMN, SOLVED
from ..io.messages import plain_messages
from ..io.problem import ProblemReader
from ..io.reference import ReferenceReader
from ..io.replies import replies_of
from ..io.roles import NONE, RoleFinder
from ..io.row import Row
from ..questions import has_finished
from ..runner.batch import Batch
from ..runner.job import Job, RowResult
from ..runner.origin import Origin
from ..votes import Votes
from .reading import Reading, reference_reading, stored_answer_field
from .samples import UNANSWERED, Sample, SolveRecord, check_same_reference, record_in


@dataclass
class GradeJob(Job[SolveRecord]):
    """Gives each row the record that `solve` would write, or regrades the one that it has."""

    references: ReferenceReader | None
    """If None, each row's reference is taken from the record that `solve` or `grade` stored."""
    answer_field: str | None
    problems: ProblemReader | None
    strict: bool

    name = "Grade"
    record_type = SolveRecord
    column = SOLVE_COLUMN

    def __post_init__(self) -> None:
        self._grader = Grader(self.cfg, strict=self.strict)

    def work(
        self, executor: Executor, row: Row, earlier: SolveRecord | None
    ) -> RowResult[SolveRecord]:
        record = self._stored(row) if self.field == SOLVED else self._new(row)
        if self.references:
            record.set_reference(self.references.read(row))
        if not record.reference:
            raise InputError("it has no reference answer")
        for sample in record.rollouts:
            is_uncounted = sample.end is End.DEADLINE and sample.correct is None
            if sample.end in UNANSWERED or is_uncounted:
                continue
            response = sample.messages or sample.text
            is_whole = has_finished(sample.end, bool(record.tools))
            grade = self._grader.grade(
                response, record.reference, has_finished=is_whole, options=record.options
            )
            sample.answer, sample.source, sample.correct = grade.answer, grade.source, grade.correct
        if not record.quota:
            record.count_votes(Votes(self._grader))
        return self.done(row, record)

    def _stored(self, row: Row) -> SolveRecord:
        if not (record := record_in(row)):
            raise InputError(row.fault or "it has no samples")
        sampled = (
            record.run.model_dump(include={"model", "sampling"}, exclude_unset=True)
            if record.run
            else {}
        )
        # The first release stored no problem. Reports look for it only if there is no `run`.
        if record.run or record.problem:
            record.run = Origin.of(self.cfg, **sampled)
        return record

    def _new(self, row: Row) -> SolveRecord:
        record = SolveRecord(rollouts=[], run=Origin.of(self.cfg))
        if problem := self._problem(row):
            record.problem = problem
        for number, reply in enumerate(replies_of(row, self.field)):
            fields: dict[str, Any] = {"cells": [], "answer": None, "correct": None}
            if not isinstance(response := reply.transcript, str):
                fields["messages"] = plain_messages(response)
                said = (m["content"] for m in fields["messages"] if m["role"] == "assistant")
                response = "\n\n".join(filter(None, said))
            sample = Sample(
                sample=number, text=response, end=reply.end, error=reply.error, **fields
            )
            record.rollouts.append(sample)
        return record

    def _problem(self, row: Row) -> str | None:
        with suppress(InputError):  # A response can be graded without its problem.
            return self.problems.read(row) if self.problems else None
        return None

    def reading(self, row: Row) -> Reading:
        record = self._stored(row) if self.field == SOLVED else self._new(row)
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
        for first in record.rollouts[:1]:
            reading[f"its first response of {len(record.rollouts)}, from {self.field!r}"] = (
                first.text
            )
            if first.end is not End.ANSWER:
                reading["that ended as"] = first.end
        return reading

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
        return super().settings() | {"answer_field": self.answer_field, "strict": self.strict}

    def close(self) -> None:
        self._grader.close()


def plan_grade(
    cfg: CodeExecCfg,
    batch: Batch,
    field: str | None,
    answer_field: str | None,
    problem_field: str | None,
    *,
    strict: bool,
) -> GradeJob:
    sample = batch.source.sample
    field = field or batch.earlier_setting("field")
    answer_field = answer_field or batch.earlier_setting("answer_field")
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
    return GradeJob(cfg, field, None, references, stored, problems, strict)


def _problem_reader(
    sample: Sequence[Row], roles: RoleFinder, dialect: Dialect, given: str | None, responses: str
) -> ProblemReader | None:
    if given:
        return ProblemReader(check_columns(sample, given), True, dialect, responses)
    # With no column of its own, the problem is what the user asks in the chat that is graded.
    found = roles.problem("--problem-field", is_needed=False)
    field = found or (responses if roles.has_chats(responses) else None)
    return ProblemReader((field,), False, dialect, responses) if field else None
