"""Takes out of a full folder what a stopped cell has added, and never damages an older file.

An older file that has grown is cut back only if it provably begins as it did. Any other, such as a
database or an archive, may be whole as it is and broken if it is cut. It stays as the cell left it.
"""

import hashlib
import os
from contextlib import suppress
from stat import S_ISREG
from typing import NamedTuple

from ...guest.cleanup import remove
from ...guest.linux.databases import SQLITE_JOURNALS
from .listing import Listing, walk

_MOST_READ = 2**22
_LEAST_COST = 2**14
"""Before a cell, the smallest files are read, up to `_MOST_READ` bytes. Each counts this much."""


class _Content(NamedTuple):
    """What a file held when it had this size and time."""

    size: int
    mtime: int
    digest: bytes


class Baseline:
    """A folder as it was before a cell.

    Args:
        location: Where the folder was when it was listed. It may be parked when it is trimmed.
        since: An entry that was last changed before this time is older, even if it is not listed.
        earlier: The baseline of the cell before, which saves reading the unchanged files again.
    """

    def __init__(
        self, listing: Listing, location: str, since: float, earlier: "Baseline | None"
    ) -> None:
        self.size, self._entries = listing.size, listing.entries
        self._location, self._since = location, since
        self._contents: dict[int, _Content] = {}
        known, room = earlier._contents if earlier else {}, _MOST_READ  # noqa: SLF001
        for path in listing.files_by_size:
            with suppress(OSError):
                now = os.lstat(path)
                if (room := room - max(now.st_size, _LEAST_COST)) < 0:
                    break
                content, version = known.get(now.st_ino), (now.st_size, now.st_mtime_ns)
                if not content or content[:2] != version:
                    content = _Content(*version, _digest(path, now.st_size))
                self._contents[now.st_ino] = content

    def remove_new(self, paths: list[str], location: str) -> None:
        """Delete the new entries at and under `paths`, but not the folders of older ones."""
        names = {path.replace(self._location, location, 1) for path in self._entries}
        links = {entry.st_ino: entry.st_nlink for entry in self._entries.values()}
        entries = {path: entry for path, entry in walk(paths) if entry}
        older = {path for path, entry in entries.items() if path in names or entry.st_ino in links}
        kept_folders = set()

        def stays(path: str) -> bool:
            if path in names or path in kept_folders or _database_of(path) in older:
                return True
            # An older inode has been moved here, unless this is one more hard link to it.
            now = os.lstat(path)
            return now.st_nlink <= links.get(now.st_ino, 0) or entries[path].st_ctime < self._since

        for path in reversed(entries):  # A folder comes after all that is in it.
            with suppress(OSError):
                if stays(path):
                    kept_folders.add(os.path.dirname(path))
                else:
                    remove(path)

    def cut_appended(self, paths: list[str]) -> None:
        for path, entry in walk(paths):
            old = self._contents.get(entry.st_ino) if entry and S_ISREG(entry.st_mode) else None
            if entry and old and entry.st_size > old.size and not _database_of(path):
                with suppress(OSError):
                    if _digest(path, old.size) == old.digest:
                        os.truncate(path, old.size)


def _database_of(path: str) -> str:
    """Its database, if it is named as SQLite's journals are. That may be broken without it."""
    return path.rpartition("-")[0] if path.endswith(SQLITE_JOURNALS) else ""


def _digest(path: str, size: int) -> bytes:
    # A branch that runs meanwhile may swap in a link or a pipe.
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
        return hashlib.sha256(os.pread(file.fileno(), size, 0)).digest()
