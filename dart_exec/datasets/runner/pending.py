"""Finished work that is not in the output yet. It waits in the folder OUTPUT.pending."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, cast

from ...errors import ExecutorError

Kind = Literal["row", "parts", "tail"]
"""What a file holds: versions of one row's line, the finished parts of a row that is under way, or
lines that were cut off the output to rewrite it."""


class Pending:
    """Files of lines, each named by a number and a `Kind`. Any thread may add a line."""

    def __init__(self, output: Path) -> None:
        self.folder = output.with_name(output.name + ".pending")
        self._lock = threading.Lock()
        self._refusal: Exception | None = None

    def path(self, number: int, kind: Kind) -> str:
        return f"{self.folder}/{number}.{kind}"  # A `Path` would take longer than the write.

    def files(self) -> list[tuple[int, Kind]]:
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        found = (re.fullmatch(r"(\d+)\.(row|parts|tail)", name) for name in names)
        return sorted((int(match[1]), cast(Kind, match[2])) for match in found if match)

    def add(self, number: int, kind: Kind, line: bytes) -> None:
        with self._lock:
            self.check()
            try:
                with open(self.path(number, kind), "ab") as file:
                    file.write(line + b"\n")
            except OSError as error:
                self._refusal = error  # Another line must not follow a half-written one.
                raise

    def read(self, number: int, kind: Kind) -> list[bytes]:
        with self._lock, suppress(FileNotFoundError):
            return list(whole_lines(self.path(number, kind)))
        return []

    def remove(self, number: int, kind: Kind) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path(number, kind))

    def clear(self) -> None:
        for number, kind in self.files():
            self.remove(number, kind)

    def check(self) -> None:
        """Raise if no more lines can be added."""
        if self._refusal:
            raise self._refusal

    def stop(self) -> None:
        """Refuse all further lines."""
        with self._lock:
            self._refusal = ExecutorError("The run has stopped.")


def whole_lines(path: Path | str) -> Iterator[bytes]:
    """Yield the complete lines, and truncate the file before a last line that is half-written."""
    size = 0
    with open(path, "rb") as file:
        for line in file:
            if not line.endswith(b"\n"):
                os.truncate(path, size)
                return
            size += len(line)
            yield line[:-1]
