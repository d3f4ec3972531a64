"""Opens what a command is given: a file or standard input, that holds rows or one text."""

import io
import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from ...support.textio import decode, read_at_most
from ...transcripts.reader import MAX_TRANSCRIPT_CHARS
from .reader import Row, holds_rows, read_rows

SAMPLE_ROWS = 200


@dataclass
class Source:
    """An open input. It is read once, whole or as rows, so it may be a pipe."""

    path: Path
    stream: io.BufferedReader

    def holds_rows(self) -> bool:
        return holds_rows(self.path, self.stream)

    def data(self) -> bytes:
        return read_at_most(self.stream, 4 * MAX_TRANSCRIPT_CHARS, self.path)

    def text(self) -> str:
        return decode(self.data(), self.path)

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows, to find columns in."""
        return list(itertools.islice(self._rows, SAMPLE_ROWS))

    def rows(self) -> Iterator[Row]:
        return itertools.chain(self.sample, self._rows)

    @cached_property
    def _rows(self) -> Iterator[Row]:
        return read_rows(self.stream, self.path)


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as stream:
        yield Source(path, cast(io.BufferedReader, stream))
