"""Shows how a file is read, so that a wrong column is seen before a run is paid for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from textwrap import indent
from typing import Any

from ...errors import InputError
from ...support.decoding import decoded
from ..io.columns import MISSING, is_blank, value_at, with_value
from ..io.reference import ReferenceReader
from ..io.row import Row
from ..runner.batch import Batch

Reading = dict[str, str]
"""What was read from one row. Each text is under its label, such as "its reference, from 'gt'"."""

_SHOWN_AT_EACH_END = 600


def described(
    read: Callable[[Row], Reading], sample: Sequence[Row], *, names_unused: bool, is_whole: bool
) -> list[str]:
    """The reading of the first row that is not bad, and the columns that nothing is read from."""
    readings = ((row, _tried(read, row)) for row in sample)
    usable = ((row, reading) for row, reading in readings if isinstance(reading, dict))
    if not (good := list(islice(usable, None if names_unused else 1))):
        raise InputError(f"None of the first rows can be read. {_tried(read, sample[0])}")
    row, reading = good[0]
    lines = [f"{row.place} is read as follows."]
    for label, text in reading.items():
        shown = text if is_whole else _abridged(text)
        lines.append(f"{label}:\n{indent(shown, '    ')}" if "\n" in shown else f"{label}: {shown}")
    if names_unused and (unused := list(_unused(read, good, ""))):
        lines.append(f"columns that are not used: {', '.join(map(repr, unused))}")
    return lines


def reference_reading(references: ReferenceReader | None, row: Row) -> Reading:
    if not references:
        return {"its reference": "none, so nothing is graded. Name one with --answer-field."}
    answers, options = references.read(row)
    shown = (f"({x}) {options[x]}" if x in options else x for x in answers)
    return {f"its reference, from {references.column!r}": " or ".join(shown)}


def stored_answer_field(batch: Batch, references: ReferenceReader | None) -> str | None:
    """The value of the run's setting. A resumed run may add a word, such as `:from0`.

    That cannot mix two readings, since each finished row's reference is checked on resuming.
    """
    if references and batch.earlier_setting("answer_field") == references.column:
        return references.column
    return references.field if references else None


def _tried(read: Callable[[Row], Reading], row: Row) -> Reading | str:
    try:
        return read(row)
    except InputError as error:
        return f"{row.place}: {error}"


def _unused(
    read: Callable[[Row], Reading], good: list[tuple[Row, Reading]], parent: str
) -> Iterator[str]:
    """A column is unused if emptying it changes no reading. So no reader has to report its own."""
    levels = (decoded(value_at(row.data, parent)) if parent else row.data for row, _ in good)
    names = dict.fromkeys(name for level in levels if isinstance(level, dict) for name in level)
    for path in (f"{parent}.{name}" if parent else name for name in names):
        emptied = (
            (replace(row, data=with_value(row.data, path, None)), reading)
            for row, reading in good
            if _is_filled(value_at(row.data, path))
        )
        if all(_tried(read, row) == reading for row, reading in emptied):
            yield path
        elif not parent and not path.startswith("dart_exec_"):
            yield from _unused(read, good, path)


def _is_filled(value: Any) -> bool:
    return value is not MISSING and not is_blank(value)


def _abridged(text: str) -> str:
    if (n_cut := len(text) - 2 * _SHOWN_AT_EACH_END) <= 0:
        return text
    return f"{text[:_SHOWN_AT_EACH_END]} [{n_cut:,} more characters] {text[-_SHOWN_AT_EACH_END:]}"
