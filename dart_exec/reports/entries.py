"""Turns the rows of any command's output into the entries of a page, one for each transcript."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..datasets.io.chats import samples_in
from ..datasets.io.columns import columns, required
from ..datasets.io.fields import (
    SOLVE_COLUMN,
    VERIFY_COLUMN,
    transcript_field,
)
from ..datasets.io.messages import plain_messages
from ..datasets.io.problem import ProblemReader
from ..datasets.io.roles import shown_problem
from ..datasets.io.row import Row, encode
from ..datasets.io.source import Source
from ..datasets.jobs.samples import Sample, SolveRecord, has_records
from ..datasets.jobs.verdicts import Verdict
from ..datasets.jobs.verify import Finding, VerifyRecord
from ..datasets.runner.origin import Origin
from ..dialects.dialect import Dialect
from ..errors import InputError
from ..result import Status
from .problems import problems_in
from .steps import PageStep, notebook_steps, steps_of

_VERDICTS = {True: "right", False: "wrong", None: "not graded"}
# The usual columns for a transcript's size and time, each with what to multiply it by.
_TOKENS = {"tokens": 1, "total_tokens": 1, "num_generated_tokens": 1}
_SECONDS = {"seconds": 1, "generation_time": 1, "total_ms": 0.001}
_LONGEST_FACT = 80


@dataclass
class Entry:
    """One transcript with its verdict and details.

    Attributes:
        steps: Splits the transcript. It is called only if the entry is shown.
        facts: The row's short columns, such as a reward or a level.
        statuses: What a page can filter by, besides the verdict and the failures.
        cells: The status of each cell that was run, if the file records it.
        identity: The same for all samples of a problem. None if only its row has any.
    """

    place: str
    verdict: str
    steps: Callable[[], list[PageStep]] = list
    id: str | None = None
    problem: str = ""
    answer: str | None = None
    references: list[str] | None = None
    facts: dict[str, str] = field(default_factory=dict)
    statuses: list[str] = field(default_factory=list)
    tokens: float | None = None
    seconds: float | None = None
    note: str = ""
    cells: Sequence[Status] = ()
    findings: Sequence[Finding] = ()
    identity: bytes | None = None
    run: Origin | None = None


def entries_by_row(source: Source, field: str | None, dialect: Dialect) -> Iterator[list[Entry]]:
    if not field and has_records(source.sample) and VERIFY_COLUMN not in source.sample[0].data:
        return (_solved(row, record, dialect) for row, record in problems_in(source, dialect))
    fields = transcript_field(dialect, source.sample, field), shown_problem(source.sample)
    return (recorded_entries(row, *fields, dialect, _findings(row)) for row in source.rows())


def recorded_entries(
    row: Row, field: str, problem_field: str | None, dialect: Dialect, findings: Sequence[Finding]
) -> list[Entry]:
    """The entries for the transcripts in a row's `field`, with what `verify` found in them."""
    try:
        if not (samples := samples_in(required(row, field))):
            raise InputError(f"{field!r} is neither text nor messages")
    except InputError as error:
        return [Entry(row.place, "bad row", id=_id(row), note=str(error))]
    problem = ""
    with suppress(InputError):
        if problem_field:
            problem = ProblemReader((problem_field,), False, dialect, field).read(row)
    entries, identity = [], SolveRecord(rollouts=[], problem=problem).identity()
    for number, sample in enumerate(samples):
        place = f"{row.place}, sample {number}" if len(samples) > 1 else row.place
        own = [finding for finding in findings if finding.sample == number]
        entry = _verified(place, partial(steps_of, sample, dialect), own)
        entry.id, entry.problem = _id(row), "" if problem == sample else problem
        entry.facts, entry.identity = _facts(row, problem, sample), identity
        if len(samples) == 1:
            entry.tokens, entry.seconds = _amount(row.data, _TOKENS), _amount(row.data, _SECONDS)
        entries.append(entry)
    return entries


def notebook_entry(row: Row, findings: Sequence[Finding]) -> Entry:
    return _verified(row.place, partial(notebook_steps, row.data["cells"]), findings)


def _verified(
    place: str, steps: Callable[[], list[PageStep]], findings: Sequence[Finding]
) -> Entry:
    verdicts = [finding.verdict for finding in findings]
    worst = max(verdicts, key=list(Verdict).index, default="not graded").replace("_", " ")
    statuses = [f"output: {verdict.replace('_', ' ')}" for verdict in verdicts]
    return Entry(place, worst, steps, statuses=statuses, findings=findings)


def _findings(row: Row) -> list[Finding]:
    record = VerifyRecord.from_stored(row.data.get(VERIFY_COLUMN))
    return record.outputs if record else []


def _solved(row: Row, record: SolveRecord | None, dialect: Dialect) -> list[Entry]:
    if record is None:
        why = row.fault or encode(row.data.get(SOLVE_COLUMN, "it has no samples")).decode()
        return [Entry(row.place, "bad row", id=_id(row), note=why)]
    entries, own_columns = [], row.data if len(record.rollouts) == 1 else {}
    identity, is_graded = record.identity(), not record.has_unreadable_reference
    for sample in record.rollouts:
        facts = _facts(row, record.problem, sample.text, *(record.reference or ()))
        if sample.score is not None:
            facts["score"] = f"{sample.score:g}"
        if sample.answer and sample.source:
            facts["answer from"] = sample.source.replace("_", " ")
        entry = Entry(
            f"{row.place}, sample {sample.sample}" if len(record.rollouts) > 1 else row.place,
            _VERDICTS[sample.correct if is_graded else None],
            partial(steps_of, _transcript(row, sample), dialect),
            id=_id(row),
            problem=record.problem or "",
            answer=sample.answer,
            references=record.reference,
            facts=facts,
            statuses=[f"end: {sample.end}", *(f"cell: {status}" for status in sample.cells)],
            tokens=_amount(vars(sample), _TOKENS) or _amount(own_columns, _TOKENS),
            seconds=_amount(vars(sample), _SECONDS) or _amount(own_columns, _SECONDS),
            note="\n".join(filter(None, [sample.error, sample.reason])),
            cells=sample.cells,
            identity=identity,
            run=record.run,
        )
        entries.append(entry)
    return entries


def _transcript(row: Row, sample: Sample) -> str | list[Any]:
    """`grade` stores a chat without the ids that pair its calls, so look for the chat as given."""
    if not sample.messages:
        return sample.text
    values = (value for path, value in columns(row.data) if not path.startswith(SOLVE_COLUMN))
    chats = (each for value in values for each in samples_in(value) if not isinstance(each, str))
    return next(
        (each for each in chats if plain_messages(each) == sample.messages), sample.messages
    )


def _id(row: Row) -> str | None:
    return str(row.data["id"]) if "id" in row.data else None


def _facts(row: Row, *shown_elsewhere: object) -> dict[str, str]:
    return {
        name: str(value)
        for name, value in row.data.items()
        if isinstance(value, str | int | float)
        and name not in ("id", *_TOKENS, *_SECONDS)
        and 0 < len(str(value)) <= _LONGEST_FACT
        and str(value) not in shown_elsewhere
    }


def _amount(data: Mapping[str, Any], factors: Mapping[str, float]) -> float | None:
    for name, factor in factors.items():
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            if 0 <= (amount := float(data[name]) * factor) < math.inf:
                return amount
    return None
