"""The job of `dart-exec grade`: compares responses with references, without running their code."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...config import CodeExecCfg, dialect_of
from ...errors import InputError
from ...execution.executor import Executor
from ...grading.grader import Grader
from ...rollouts.rollout import End
from ..io.columns import name_of
from ..io.fields import (
    SOLVE_COLUMN,
    SOLVED,
    known_problem_field,
    question_of,
    reference_field,
    response_field,
)
from ..io.messages import plain_messages
from ..io.reference import ReferenceReader
from ..io.replies import replies_of
from ..io.row import Row
from ..questions import has_finished
from ..runner.batch import Batch
from ..runner.job import Job, RowResult
from ..runner.origin import Origin
from ..votes import Votes
from .samples import UNANSWERED, Sample, SolveRecord, check_same_reference, record_in


@dataclass
class GradeJob(Job[SolveRecord]):
    """Gives each row the record that `solve` would write, or regrades the one that it has."""

    references: ReferenceReader | None
    """If None, each row's reference is taken from the record that `solve` or `grade` stored."""
    problem_field: str | None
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
        record.run = Origin.of(self.cfg, **sampled)
        return record

    def _new(self, row: Row) -> SolveRecord:
        record = SolveRecord(rollouts=[], run=Origin.of(self.cfg))
        dialect = dialect_of(self.cfg)
        with suppress(InputError):
            if self.problem_field:
                record.problem = question_of(row, self.problem_field, dialect, self.field)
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

    def is_from(self, line: bytes, row: Row) -> bool:
        is_from = super().is_from(line, row)
        if is_from and (done := self.reread(line)) and isinstance(done.record, SolveRecord):
            done.record.fill_from(row, None, self.references)
            check_same_reference(done.record, row, self.references)
        return is_from

    def settings(self) -> dict[str, Any]:
        answer_field = self.references.field if self.references else None
        return super().settings() | {"answer_field": answer_field, "strict": self.strict}

    def close(self) -> None:
        self._grader.close()


def plan_grade(
    cfg: CodeExecCfg, batch: Batch, field: str | None, answer_field: str | None, *, strict: bool
) -> GradeJob:
    sample = batch.source.sample
    field = response_field(sample, field or batch.earlier_setting("field"))
    has_references = any(record.reference for record in map(record_in, sample) if record)
    needs_column = answer_field or field != SOLVED or not has_references
    if needs_column and not (answer_field := reference_field(sample, answer_field, field)):
        raise InputError("No column of reference answers was found. Pass --answer-field.")
    references = ReferenceReader(answer_field, sample, field) if answer_field else None
    problem = known_problem_field(sample)
    is_response = problem == field and name_of(field) == "content"
    return GradeJob(cfg, field, None, references, None if is_response else problem, strict)
