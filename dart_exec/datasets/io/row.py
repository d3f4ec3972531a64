"""One row of a data file, and how it is written."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MAX_ROW_CHARS = 64_000_000


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a file, with where it came from."""

    index: int
    place: str
    """Its position for messages to the user, such as "line 7"."""
    data: dict[str, Any]
    raw: str | None = None
    """Its original text, if it was read from JSON."""
    fault: str = ""
    """Why it could not be parsed. If this is set, `data` is empty."""
    progress: float | None = None
    """How much of the input has been read, from 0 to 1."""


def whole_lines(pieces: Iterator[str]) -> Iterator[str]:
    """Join pieces into lines. Of a line that is too long, only enough is kept to show that."""
    for line in pieces:
        parts, size = [line], len(line)
        while not line.endswith("\n") and (line := next(pieces, "")):
            if size <= MAX_ROW_CHARS:
                parts.append(line)
            size += len(line)
        yield "".join(parts)


def encode(data: object) -> bytes:
    """One line of JSONL, without its newline."""
    text = json.dumps(data, ensure_ascii=False, default=_json_default)
    # `backslashreplace` writes a lone surrogate just as JSON escapes it.
    return text.encode(errors="backslashreplace")


def _json_default(value: Any) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
