"""The user's large files, which a session reads in place through a link in its folder.

The sandbox opens the one file to that session's kernels, for reading only. Where that would not
keep the file safe, or would not be enough to read it, the link leads to a copy outside the folder.
Sessions share that copy if the sandbox protects it.
"""

import asyncio
import os
import shutil
import sqlite3
import stat
import tempfile
import threading
import weakref
from contextlib import closing, suppress
from pathlib import Path

from ..errors import ExecutorError, InputError
from ..guest.cleanup import remove
from ..guest.linux.databases import SQLITE_HEADER
from ..guest.linux.namespaces import is_in
from .base import Plan

_JOURNALS = ("-journal", "-wal")
_WRITE_VERSION, _WAL_MODE = slice(18, 19), b"\2"


class Source:
    """The file to which a session's link leads. If it is a copy, it lasts as long as this does."""

    def __init__(self, path: str) -> None:
        self.path = path


class SharedFiles:
    """Decides where each link leads, and makes the copies. Their folders begin with `prefix`."""

    def __init__(self, plan: Plan, prefix: str) -> None:
        self._sandbox, self._scratch_dir, self._prefix = plan.sandbox, plan.scratch_dir, prefix
        self._copies = weakref.WeakValueDictionary[object, Source]()
        self._latest: Source | None = None
        """Kept for the next session, since one often begins just after the last has closed."""
        self._copying = asyncio.Lock()

    async def source_of(self, path: str) -> Source:
        check_still_there(path)
        sandbox = self._sandbox
        if not (sandbox and sandbox.protects_readable_files):
            return await self._copy(path)
        is_writable = is_in(path, [os.path.realpath(each) for each in sandbox.write])
        is_a_sessions = path.startswith(os.path.join(self._scratch_dir, "dart-exec-"))
        if not (is_writable or is_a_sessions or _needs_root(path) or _needs_journal(path)):
            return Source(path)
        version = tuple(map(_version, (path, *journals_of(path))))
        async with self._copying:
            copy = self._copies.get(version) or await self._copy(path)
            self._latest = self._copies[version] = copy
        return copy

    async def _copy(self, path: str) -> Source:
        folder = tempfile.mkdtemp(prefix=self._prefix, dir=self._scratch_dir)
        source = Source(os.path.join(folder, os.path.basename(path)))
        weakref.finalize(source, threading.Thread(target=remove, args=[folder]).start)
        try:
            await asyncio.to_thread(_copy_whole, path, source.path)
        except OSError as error:
            raise ExecutorError(f"The file {path!r} could not be copied: {error}") from None
        return source


def check_still_there(path: str) -> None:
    """The caller has resolved its links, and checked it. A restart may come much later."""
    if not os.path.isfile(path) or os.path.realpath(path) != path:
        raise InputError(f"The file {path!r}, of the session's set-up, is no longer there.")


def journals_of(path: str) -> list[str]:
    """If it is an SQLite database, the files beside it that hold a part of its content."""
    names = [path + suffix for suffix in _JOURNALS if _header(path).startswith(SQLITE_HEADER)]
    return [name for name in names if os.path.isfile(name) and os.path.getsize(name)]


def _needs_journal(path: str) -> bool:
    """SQLite makes files beside a database in WAL mode, even to read it."""
    header = _header(path)
    is_in_wal_mode = header.startswith(SQLITE_HEADER) and header[_WRITE_VERSION] == _WAL_MODE
    return is_in_wal_mode or bool(journals_of(path))


def _needs_root(path: str) -> bool:
    """Whether only root's privileges, which no cell has, let us read it."""
    if os.geteuid():
        return False
    steps = [(Path(path), stat.S_IROTH), *((each, stat.S_IXOTH) for each in Path(path).parents)]
    for step, right in steps:
        facts = step.stat()
        shift = 6 if facts.st_uid == 0 else 3 if facts.st_gid == os.getegid() else 0
        if not facts.st_mode >> shift & right:
            return True
    return False


def _copy_whole(path: str, copy: str) -> None:
    """A database's journals are merged into the copy, so that it can be read by itself."""
    for each in (path, *journals_of(path)):
        shutil.copyfile(each, copy + each.removeprefix(path))
    if _needs_journal(copy):
        # If it is damaged, the cell that opens it gets SQLite's own error.
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(copy)) as database:
            database.execute("PRAGMA journal_mode = DELETE")
        remove(f"{copy}-journal")
    os.chmod(copy, 0o555 if os.access(path, os.X_OK) else 0o444)


def _header(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_WRITE_VERSION.stop)


def _version(path: str) -> tuple[int, ...]:
    facts = os.stat(path)
    return facts.st_dev, facts.st_ino, facts.st_size, facts.st_ctime_ns
