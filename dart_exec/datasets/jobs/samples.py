"""The record that `solve` and `grade` add to a row, and that the other commands read."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ...errors import InputError
from ...grading.answers import AnswerSource
from ...grading.comparison.notation import spelling
from ...grading.references import answers_of
from ...result import Status
from ...rollouts.rollout import End
from ..io.fields import SOLVE_COLUMN, check_has_rows
from ..io.problem import ProblemReader
from ..io.reference import ReferenceReader, RowReference
from ..io.row import Row
from ..io.source import Source
from ..runner.job import Record
from ..runner.origin import Origin
from ..votes import Votes

UNANSWERED = (End.BACKEND_ERROR, End.ABORTED)


class Sample(Record):
    """One solution to a problem. `correct` is None if it was not graded.

    `source` is None if no answer was looked for, or if it is not known where it was found.
    """

    sample: int
    text: str
    end: End
    error: str
    cells: list[Status]
    answer: str | None
    source: AnswerSource | None = None
    correct: bool | None
    score: float | None = None
    reason: str | None = None
    """Why a program is not correct, or not graded."""
    messages: list[dict[str, Any]] | None = None
    tokens: int | None = None
    sampled_tokens: int | None = None
    prompt_tokens: int | None = None
    seconds: float | None = None


class SolveRecord(Record):
    """One row's solutions to a problem. Other rows may have more, and `identity` tells which."""

    rollouts: list[Sample]
    majority_correct: bool = False
    majority: str | None = None
    majority_score: float | None = None
    problem: str | None = None
    reference: list[str] | None = None
    options: dict[str, str] | None = None
    tools: list[dict[str, Any]] | None = None
    quota: int | None = None
    run: Origin | None = None
    row_digest: str | None = None
    """Under any task but maths it tells the problem, since rows with one prompt may differ."""
    fault: str | None = None
    """Why samples are missing, if a function of the task has raised."""
    discarded: int = 0
    """How many samples the task has failed on, in this run and in those that it resumes."""

    def identity(self) -> bytes | None:
        """A digest that is the same for all rows of one problem. None if the row stands alone."""
        if self.row_digest:
            return bytes.fromhex(self.row_digest)
        if not (problem := (self.problem or "").split()):
            return None
        # A table may store 42 as 42.0, and a reference may be given with its box or without.
        answers = (x for given in self.reference or () for x in answers_of(given) or [given])
        references = sorted({spelling(answer).removesuffix(".0") for answer in answers})
        parts = problem, references, sorted((self.options or {}).items())
        return hashlib.blake2b(ascii(parts).encode(), digest_size=12).digest()

    @property
    def answered(self) -> list[Sample]:
        """The samples that did not end in a backend error, which is neither right nor wrong."""
        return [sample for sample in self.rollouts if sample.end not in UNANSWERED]

    @property
    def has_unreadable_reference(self) -> bool:
        return bool(self.reference and not answers_of(self.reference))

    @property
    def graded(self) -> list[Sample]:
        """The samples whose grades count. None do if the reference or the task is at fault."""
        if self.has_unreadable_reference or self.fault:
            return []
        return [sample for sample in self.rollouts if sample.correct is not None]

    @property
    def verdicts(self) -> list[bool]:
        return [bool(sample.correct) for sample in self.graded]

    def set_reference(self, reference: RowReference) -> None:
        self.reference = reference.answers
        if reference.options or self.options:
            self.options = reference.options

    def fill_from(
        self, row: Row, problems: ProblemReader | None, references: ReferenceReader | None
    ) -> None:
        """If the record has no problem or no reference, take it from the row's own columns."""
        with suppress(InputError):
            if self.problem is None and problems:
                self.problem = problems.read(row)
        with suppress(InputError):
            if self.reference is None and self.verdicts and references:
                self.reference = references.as_written(row)

    def count_votes(self, votes: Votes) -> None:
        """Add the samples' answers to `votes`, and store the winner and whether it is right."""
        for sample in self.graded or self.answered:
            votes.add(sample.answer, sample.correct)
        self.majority, _ = votes.leader
        self.majority_correct, self.majority_score = votes.is_leader_correct, votes.score


def check_same_reference(record: SolveRecord, row: Row, references: ReferenceReader | None) -> None:
    """Refuse to resume a run that graded this row against another reading of its reference."""
    if not references or not record.verdicts:
        return
    now: list[str] = []
    with suppress(InputError):
        now = answers_of(references.read(row).answers)
    if now != answers_of(record.reference or []):
        raise InputError(
            f"Cannot resume: the earlier run read {references.column!r} of {row.place} in another"
            " way, so its grades cannot be mixed with new ones. Start again with --overwrite in"
            " place of --resume."
        )


def record_in(row: Row) -> SolveRecord | None:
    """The row's record, or None if it has none or was a bad row."""
    return SolveRecord.from_stored(row.data.get(SOLVE_COLUMN))


def solved_rows(source: Source) -> Iterator[tuple[Row, SolveRecord | None]]:
    check_has_rows(source.sample)
    if not has_records(source.sample):
        raise InputError(f"{source.path} has no graded samples. `solve` and `grade` write them.")
    return ((row, record_in(row)) for row in source.rows())


def has_records(sample: Sequence[Row]) -> bool:
    return any(SOLVE_COLUMN in row.data for row in sample)
