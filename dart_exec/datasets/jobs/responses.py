"""Turns the responses in a row into the samples of a record, for `grade`."""

from collections.abc import Iterator
from typing import Any

from ...config import CodeExecCfg
from ...errors import InputError
from ...rollouts.rollout import End
from ..io.fields import SOLVED
from ..io.messages import plain_messages
from ..io.replies import StoredReply, replies_of
from ..io.row import Row
from ..runner.origin import Origin
from .reading import Reading
from .samples import Sample, SolveRecord, record_in


def responses_in(row: Row, field: str, cfg: CodeExecCfg) -> SolveRecord:
    """The row's own record if `field` is its samples, and otherwise a new one."""
    if field != SOLVED:
        samples = [_sample(*each) for each in enumerate(replies_of(row, field))]
        return SolveRecord(rollouts=samples, run=Origin.of(cfg))
    if not (record := record_in(row)):
        raise InputError(row.fault or "it has no samples")
    kept = record.run and record.run.model_dump(include={"model", "sampling"}, exclude_unset=True)
    # The first release stored no problem. Reports look for it only if there is no `run`.
    if record.run or record.problem:
        record.run = Origin.of(cfg, **kept or {})
    return record


def _sample(number: int, reply: StoredReply) -> Sample:
    fields: dict[str, Any] = {"cells": [], "answer": None, "correct": None}
    if not isinstance(response := reply.transcript, str):
        fields["messages"] = plain_messages(response)
        said = (m["content"] for m in fields["messages"] if m["role"] == "assistant")
        response = "\n\n".join(filter(None, said))
    return Sample(sample=number, text=response, end=reply.end, error=reply.error, **fields)


def to_grade(record: SolveRecord) -> Iterator[Sample]:
    """The answered samples, but for the attempts that a contest stopped."""
    return (x for x in record.answered if x.end is not End.DEADLINE or x.correct is not None)


def response_reading(record: SolveRecord, field: str) -> Reading:
    if not record.rollouts:
        return {}
    first = record.rollouts[0]
    reading = {f"its first response of {len(record.rollouts)}, from {field!r}": first.text}
    return reading if first.end is End.ANSWER else reading | {"that ended as": first.end}
