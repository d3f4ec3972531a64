"""One row of a data file, and how it is written."""

import base64
import json
from dataclasses import dataclass
from typing import Any

MAX_ROW_CHARS = 64_000_000


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a file, with where it came from."""

    index: int
    place: str
    """Where to look for it, such as "line 7"."""
    data: dict[str, Any]
    raw: str | None = None
    """Its line, if it came from one."""
    fault: str = ""
    """Why it is not a row at all. `data` is empty then."""
    progress: float | None = None
    """How much of the input has been read, from 0 to 1."""


def encode(data: object) -> bytes:
    """One line of JSONL, without its newline."""
    text = json.dumps(data, ensure_ascii=False, default=_json_default)
    return text.encode(errors="backslashreplace")  # Which is JSON's escape for a lone surrogate.


def _json_default(value: Any) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)
