"""The one reader of data files: JSONL, JSON arrays (either may be gzipped) and Parquet."""

import base64
import gzip
import io
import itertools
import json
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from ...errors import InputError
from ...support.extras import require
from ...support.textio import BOM, as_text, has_bad_bytes, peek_text

MAX_ROW_CHARS = 64_000_000

SUFFIXES = {".jsonl", ".ndjson", ".json", ".gz", ".parquet"}
_GZIP, _PARQUET = b"\x1f\x8b", b"PAR1"
_STARTS_WITH_ROW = re.compile(r'\s*(\[\s*)?\{\s*"')
_STARTS_ARRAY = re.compile(r'[\s\ufeff]*\[\s*([]["{]|null|\Z)')  # Not a log's "[INFO] ...".
_BLANKS = re.compile(r"[\s\ufeff]*")
_PIECE = 2**16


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
    """How much of the file has been read, from 0 to 1."""


def encode(data: object) -> bytes:
    """One line of JSONL, without its newline."""
    text = json.dumps(data, ensure_ascii=False, default=_json_default)
    return text.encode(errors="backslashreplace")  # Which is JSON's escape for a lone surrogate.


def _json_default(value: Any) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value.isoformat() if hasattr(value, "isoformat") else value)


def holds_rows(path: Path, stream: io.BufferedReader) -> bool:
    head = stream.peek(256)[:256]
    text = peek_text(head)
    is_packed = head.startswith((_GZIP, _PARQUET))
    return path.suffix.lower() in SUFFIXES or is_packed or bool(_STARTS_WITH_ROW.match(text))


def read_rows(stream: io.BufferedReader, name: object) -> Iterator[Row]:
    """Rows in order, in constant memory. A bad row is yielded too, with its fault."""
    if stream.peek(4).startswith(_PARQUET):
        yield from _parquet_rows(stream, name)
        return
    size = os.fstat(stream.fileno()).st_size if stream.seekable() else 0
    try:
        data: Any = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP) else stream
        head = data.peek(_PIECE)
        is_array, text = _STARTS_ARRAY.match(peek_text(head)), as_text(data, head)
        sources = _elements(text, name) if is_array else _lines(text, name)
        for index, (line, raw) in enumerate(sources):
            yield _parsed(index, f"line {line}", raw, stream.tell() / size if size else None)
    except (EOFError, gzip.BadGzipFile, zlib.error, UnicodeError) as error:
        raise InputError(f"{name} is damaged or cut short: {error}") from None


def _parsed(index: int, place: str, raw: str, progress: float | None) -> Row:
    try:
        data = json.loads(raw)
        fault = "" if isinstance(data, dict) else "not a JSON object"
    except (ValueError, RecursionError) as error:
        fault = f"not JSON ({getattr(error, 'msg', error)})"
    if has_bad_bytes(raw):
        fault = "not valid UTF-8"
    return Row(index, place, {} if fault else data, raw, fault, progress)


def _lines(text: TextIO, name: object) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_CHARS + 1), ""), 1):
        if len(line) > MAX_ROW_CHARS:
            raise InputError(f"{name}, line {number}: longer than {MAX_ROW_CHARS:,} characters.")
        if line := line.strip().removeprefix(BOM).strip():  # Joined files have a BOM each.
            yield number, line


def _elements(text: TextIO, name: object) -> Iterator[tuple[int, str]]:
    """The source of each element of an array. Brackets alone delimit them, so one may be bad."""
    marks = re.compile(r'"(?:[^"\\]++|\\.)*+(")?|[][{},]', re.DOTALL)
    buffer, start, position, depth, line = "", 0, 0, 0, 1
    while True:
        mark = marks.search(buffer, position)
        if mark is None or (mark[0][0] == '"' and not mark[1]):
            position = (mark.start() if mark else len(buffer)) - start
            more = text.read(max(_PIECE, len(buffer) - start))
            buffer, start = buffer[start:] + more, 0
            if not more and depth == 0 and _BLANKS.fullmatch(buffer):
                return
            if not more or len(buffer) > 2 * MAX_ROW_CHARS:
                raise InputError(f"{name}, line {line}: the JSON array does not end as it should.")
            continue
        position, before = mark.end(), depth
        depth += (mark[0] in ("[", "{")) - (mark[0] in ("]", "}"))
        if before == 0 and mark[0] != "[":
            raise InputError(f"{name}, line {line}: there is more after the JSON array.")
        if before == 0 or depth == 0 or (depth == 1 and mark[0] == ","):
            source = buffer[start : mark.start()]
            if element := source.lstrip(BOM + " \t\n"):
                first = line + source.count("\n", 0, len(source) - len(element))
                yield first, re.sub(r"\n\s*", " ", element.rstrip())
            line, start = line + source.count("\n"), position


def _parquet_rows(stream: io.BufferedReader, name: object) -> Iterator[Row]:
    arrow, parquet = require("pyarrow", "parquet"), require("pyarrow.parquet", "parquet")
    if not stream.seekable():
        raise InputError("Parquet cannot be read from a pipe. Name the file.")
    try:
        file = parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        batches = map(_records, file.iter_batches(256, use_threads=False))
        for index, data in enumerate(itertools.chain.from_iterable(batches)):
            yield Row(
                index, f"row {index + 1}", data, progress=(index + 1) / file.metadata.num_rows
            )
    except (arrow.ArrowException, ValueError, OverflowError) as error:
        raise InputError(f"{name} is not a sound Parquet file: {error}") from None


def _records(batch: Any) -> Iterator[dict[str, Any]]:
    columns = []
    for column in batch.columns:
        try:
            columns.append(_finite(column.to_pylist()))
        except ValueError:
            columns.append([_finite(_with_nanoseconds(scalar)) for scalar in column])
    return (dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True))


def _with_nanoseconds(scalar: Any) -> Any:
    """Python's times have none, so these become text, however deep they lie."""
    if not scalar.is_valid:
        return None
    is_map = hasattr(scalar.type, "key_type")
    if isinstance(scalar, Mapping) and not is_map:
        return {name: _with_nanoseconds(scalar[name]) for name in scalar}
    if hasattr(scalar, "values"):
        items = map(_with_nanoseconds, scalar.values)
        return [list(item.values()) if is_map else item for item in items]
    return (
        scalar.cast("string").as_py()
        if getattr(scalar.type, "unit", "") == "ns"
        else scalar.as_py()
    )


def _finite(value: Any) -> Any:
    """JSON has no NaN, which is how pandas marks a missing number."""
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
