"""Opens a command's input: files, folders or standard input, holding rows or one transcript."""

import io
import itertools
import logging
import os
import re
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from ...errors import InputError
from ...transcripts.reader import MAX_TRANSCRIPT_CHARS
from .reader import FORMATS, InputFile, format_of
from .row import Row

SAMPLE_ROWS = 200

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_METADATA = {"dataset_info.json", "dataset_infos.json", "state.json", "dataset_dict.json"}
_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?![a-z])")


class Source:
    """An open input. It is read only once, as one text or as rows, so it may be a pipe."""

    def __init__(self, paths: Paths) -> None:
        given = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
        if not given:
            raise InputError("No file was named.")
        self.path = given[0]
        self.files = [file for path in given for file in _files_in(path)]
        for file in self.files[1:]:
            file.stat()  # Fail on a mistyped name now, and not hours later.
        self._is_one_file = self.files == [self.path]
        self._stream = _open(self.files[0])

    @cached_property
    def file(self) -> InputFile:
        return InputFile(self._stream, self.files[0])

    def holds_rows(self) -> bool:
        return not self._is_one_file or self.file.holds_rows()

    def text(self) -> str:
        return self.file.text(4 * MAX_TRANSCRIPT_CHARS)

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows, from which the columns are detected."""
        return list(itertools.islice(self._rows, SAMPLE_ROWS))

    def rows(self) -> Iterator[Row]:
        return itertools.chain(self.sample, self._rows)

    def check_is_readable(self) -> None:
        """Read the files through once, so that damage is found before a long run, and not in it."""
        if all(file.is_file() for file in self.files):
            logging.disable(logging.WARNING)  # The run itself gives any warnings.
            try:
                with open_source(self.files) as source:
                    deque(source.rows(), maxlen=0)
            finally:
                logging.disable(logging.NOTSET)

    def close(self) -> None:
        self._stream.close()

    @cached_property
    def _rows(self) -> Iterator[Row]:
        return (replace(row, index=index) for index, row in enumerate(self._read()))

    def _read(self) -> Iterator[Row]:
        for number, file in enumerate(self.files):
            if number:
                self._stream.close()
                self._stream = _open(file)
                self.file = InputFile(self._stream, file)
            stream = self._stream
            size = file.stat().st_size if file.is_file() else 0
            for row in self.file.rows():
                share = row.progress or (size and stream.tell() / size)
                place = row.place if self._is_one_file else f"{file.name}, {row.place}"
                progress = (number + share) / len(self.files) if share else None
                yield replace(row, place=place, progress=progress)


@contextmanager
def open_source(paths: Paths) -> Iterator[Source]:
    with closing(Source(paths)) as source:
        yield source


def _open(file: Path) -> io.BufferedReader:
    return cast(io.BufferedReader, sys.stdin.buffer if str(file) == "-" else file.open("rb"))


def _files_in(path: Path) -> list[Path]:
    """The data files in a folder, sorted by their shard numbers. A file is returned by itself."""
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if format_of(file) in FORMATS
        and file.name not in _METADATA
        # Skip hidden files, and the cache files that Hugging Face's `Dataset.map` leaves.
        and not any(part.startswith((".", "_", "cache-")) for part in file.relative_to(path).parts)
        and file.is_file()
    ]
    if not files:
        raise InputError(f"{path} has no data file: none ends in {', '.join(sorted(FORMATS))}.")
    names = (str(file.relative_to(path)).lower() for file in files)
    splits = {match[1] for name in names if (match := _SPLIT.search(name))}
    # In a saved `DatasetDict`, each folder is a split, whatever its name.
    if (path / "dataset_dict.json").exists():
        splits = {file.relative_to(path).parts[0] for file in files}
    for what, kinds in (("formats", set(map(format_of, files))), ("splits", splits)):
        if len(kinds) > 1:
            raise InputError(
                f"{path} holds several {what}: {', '.join(sorted(kinds))}."
                " Name the folder or the files that you mean."
            )
    return sorted(files, key=lambda file: natural_order(str(file)))


def natural_order(text: str) -> list[Any]:
    """A sort key that puts "level 9" before "level 10"."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d{1,99})", text))]
