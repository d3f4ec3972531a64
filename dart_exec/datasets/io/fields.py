"""Finds the column that holds a row's transcripts, by the cells in it."""

import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

from ...config.guess import check_dialect
from ...dialects.dialect import Dialect
from ...errors import InputError
from ...support.decoding import decoded
from .chats import Transcript, samples_in
from .columns import check_column, columns, required
from .row import Row

_log = logging.getLogger(__name__)

SOLVE_COLUMN, VERIFY_COLUMN = "dart_exec_solve", "dart_exec_verify"
SOLVED = f"{SOLVE_COLUMN}.rollouts"


def transcripts_of(row: Row, field: str, dialect: Dialect) -> list[Transcript]:
    if not (samples := samples_in(required(row, field))):
        raise InputError(f"{field!r} is neither text nor messages")
    return [Transcript(sample, dialect) for sample in samples]


def transcript_field(dialect: Dialect, sample: Sequence[Row], given: str | None) -> str:
    def has_cell(value: Any) -> bool:
        for each in samples_in(value):
            parts = Transcript(each, dialect).parts
            if dialect.pairs([part._replace(text=part.text[:100_000]) for part in parts]):
                return True
        return False

    def values(field: str) -> list[Any]:
        return [value for row in sample for path, value in columns(row.data) if path == field]

    check_has_rows(sample)
    if given:
        field = check_column(sample, given)
    else:
        found = fitting(sample, has_cell) or fitting(sample, _has_call_marker)
        field = SOLVED if SOLVED in found else _only(found or fitting(sample, samples_in))
    texts = (each for value in values(field)[:5] for each in samples_in(value))
    opening = "\n".join(part.text for each in texts for part in Transcript(each, dialect).parts)
    has_calls = any(has_cell(v) for v in values(field) if not isinstance(decoded(v), str))
    is_read = has_calls or check_dialect(dialect, opening, repr(field))
    if is_read and not any(map(has_cell, values(field))):
        _log.warning(
            "the first rows have no cell in %r. One opens with %r, or is a tool call in a chat.",
            field,
            dialect.markers.input_begin,
        )
    return field


def _has_call_marker(value: Any) -> bool:
    """Whether the text has a call in any dialect, so that we can suggest the right config."""
    return isinstance(value, str) and bool(re.search(r"</tool_call>|<\|call\|>|</llm-code>", value))


def check_has_rows(sample: Sequence[Row]) -> None:
    if all(row.fault for row in sample):
        why = f"{sample[0].place} is {sample[0].fault}" if sample else "it is empty"
        raise InputError(
            f"The input has no rows: {why}. It must be JSON, JSONL, Parquet, Arrow, or a table"
            " whose name ends in .csv or .tsv."
        )


def fitting(sample: Sequence[Row], fits: Callable[[Any], object]) -> list[str]:
    """The paths that hold a fitting value in some row. Of our own, only the samples count."""
    found: dict[str, None] = {}
    for row in sample:
        for path, value in columns(row.data):
            is_ours = path != SOLVED and path.startswith((SOLVE_COLUMN, VERIFY_COLUMN))
            if path not in found and not is_ours and fits(_unless_object(value)):
                found[path] = None
    return list(found)


def _unless_object(value: Any) -> Any:
    """The value, or the object if it is one that is stored as text."""
    return inner if isinstance(inner := decoded(value), dict) else value


def _only(paths: list[str]) -> str:
    """The one path that is nested least."""
    depth = min((path.count(".") for path in paths), default=0)
    candidates = [path for path in paths if path.count(".") == depth]
    if len(candidates) != 1:
        raise InputError(
            "Cannot tell which column holds the transcript. Name it with --field."
            f" The candidates are: {', '.join(candidates[:40]) or '(none)'}."
        )
    return candidates[0]
