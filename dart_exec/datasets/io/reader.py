"""Detects a data file's compression and format, and reads its rows."""

import bz2
import gzip
import io
import itertools
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

from ...errors import InputError
from ...support.extras import require
from ...support.textio import text_pieces, whole_text
from .arrow_rows import ARROW_FILE, ARROW_STREAM, PARQUET, arrow_rows
from .csv_rows import csv_rows
from .json_rows import json_rows
from .row import Row

FORMATS = {".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".feather"}
COMPRESSIONS = {".gz", ".bz2", ".xz", ".zst", ".zstd"}

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda s: require("pyarrow", "parquet").CompressedInputStream(s, "zstd"),
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_COLUMNAR = PARQUET, ARROW_FILE, ARROW_STREAM
_STARTS_WITH_ROW = re.compile(r'\s*(\[\s*)?\{\s*"')
_LINES = ".jsonl", ".ndjson"
_HEAD = 2**16
_OPENING = 256


class _Text(NamedTuple):
    """A file's first lines that are not blank, which show its format, and all of its text."""

    opening: str
    pieces: Iterator[str]


def format_of(path: PurePath) -> str:
    """The suffix that names the file's format, such as ".csv" for "data.csv.gz"."""
    is_compressed = path.suffix.lower() in COMPRESSIONS
    return (path.with_suffix("") if is_compressed else path).suffix.lower()


class InputFile:
    """An open file, which is read only once, as one text or as rows. So it may be a pipe."""

    def __init__(self, stream: io.BufferedReader, path: PurePath) -> None:
        self._path, self._stream = path, stream
        with self._reporting_damage():
            self.head = stream.peek(_HEAD)
            if magic := next(filter(self.head.startswith, _DECOMPRESSORS), None):
                self._stream = io.BufferedReader(_DECOMPRESSORS[magic](stream), _HEAD)
                self.head = self._stream.peek(_HEAD)
        if self.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{path} is a workbook or an archive. Save it as CSV, or unpack it.")
        self._is_packed = bool(magic) or self.head.startswith(_COLUMNAR)

    def holds_rows(self) -> bool:
        is_named = self._path.suffix.lower() in FORMATS | COMPRESSIONS
        return is_named or self._is_packed or bool(_STARTS_WITH_ROW.match(self._text.opening))

    def text(self, limit: int) -> str:
        with self._reporting_damage():
            return whole_text(self._text.pieces, limit, self._path)

    def rows(self) -> Iterator[Row]:
        """Stream the rows in order. A bad row is yielded too, with its `fault` set."""
        path, suffix = self._path, format_of(self._path)
        with self._reporting_damage():
            if self.head.startswith(_COLUMNAR):
                yield from arrow_rows(self._stream, self.head, path)
                return
            pieces = _with_plain_line_ends(self._text.pieces)
            if suffix in (".csv", ".tsv"):
                yield from csv_rows(pieces, suffix == ".tsv", path)
            else:
                yield from json_rows(pieces, self._text.opening, suffix in _LINES, path)

    @cached_property
    def _text(self) -> _Text:
        pieces, first, opening = text_pieces(self._stream, self._path), [], ""
        while len(opening) < _OPENING and (piece := next(pieces, "")):
            first.append(piece)
            opening += piece if piece.strip() else ""
        if "\0" in opening[:_OPENING]:
            raise InputError(f"{self._path} is not text, nor a data file that can be read.")
        return _Text(opening, itertools.chain(first, pieces))

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{self._path} is damaged or cut short: {error}") from None


def _with_plain_line_ends(pieces: Iterator[str]) -> Iterator[str]:
    """A lone CR ends a line only if one ends the first. Elsewhere it is part of a value."""
    ends: tuple[str, ...] = ("\r\n", "\r")
    is_first = True
    for piece in pieces:
        if is_first and piece.endswith(("\n", "\r")):
            is_first, ends = False, ends if piece.endswith("\r") else ("\r\n",)
        yield piece.rstrip("\r\n") + "\n" if piece.endswith(ends) else piece
