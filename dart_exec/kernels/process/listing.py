"""Measures a folder in which a cell may be at work."""

import errno
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from stat import S_ISDIR, S_ISREG


@dataclass(frozen=True)
class Listing:
    """The bytes that a folder takes, the number of its entries, and the entries by path."""

    size: float
    n_entries: int
    entries: dict[str, os.stat_result]

    @cached_property
    def files_by_size(self) -> list[str]:
        """A listing of many files serves many cells, and is sorted only once."""
        files = ((e.st_size, path) for path, e in self.entries.items() if S_ISREG(e.st_mode))
        return [path for _, path in sorted(files)]


def measure(paths: list[str], most: int) -> Listing:
    """What has more than `most` entries, or cannot be measured, is infinitely large."""
    size, count, entries = 0, 0, dict[str, os.stat_result]()
    for count, (path, entry) in enumerate(walk(paths), 1):
        if not entry or count > most:
            return Listing(math.inf, count, entries)
        size += entry.st_blocks * 512
        entries[path] = entry
    return Listing(size, count, entries)


def walk(paths: list[str]) -> Iterator[tuple[str, os.stat_result | None]]:
    """Each entry at and under `paths`. A folder that cannot be listed comes again, with None."""
    paths = paths.copy()
    while paths:
        try:
            yield (path := paths.pop()), (entry := os.lstat(path))
            if S_ISDIR(entry.st_mode):
                paths += children(path)
        except (FileNotFoundError, NotADirectoryError):
            pass  # The cell is at work in there.
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.ENAMETOOLONG):
                raise
            yield path, None


def children(folder: str) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        if S_ISDIR(os.lstat(folder).st_mode):
            return [os.path.join(folder, name) for name in os.listdir(folder)]
    return []
