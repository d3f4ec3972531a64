"""The files that a kernel holds open or has mapped, shared memory included.

A program's memory describes such a file: how far it was written, or which pages a transaction has
changed. Memory that is rolled back under a file that is not would corrupt it. So a snapshot backs
up each file that its kernel can write to, and a rollback puts the content back, opens the file
again, and restores its offsets, mappings and locks. A branch does the same with its own copy.
"""

import ctypes
import fcntl
import mmap
import os
import re
import struct
import time
from contextlib import suppress
from typing import NamedTuple, Self

from . import libc
from .databases import SQLITE_HEADER, move_sqlite
from .namespaces import as_seen_inside, is_in

MAX_BACKUP_BYTES = 32 * 2**20
"""A snapshot copies at most this much. A larger file that is being written to is a tie."""

_LOCK = re.compile(r"^lock:.* (POSIX|OFDLCK|FLOCK) +\w+ +(\w+) .* (\d+) (\w+)$", re.MULTILINE)
_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | getattr(os, "O_PATH", 0)
_MAP_FIXED = 0x10
_UNLOCK_SECONDS = 1
"""A kernel that was killed holds its locks for a moment longer."""


class Move(NamedTuple):
    """The folder of a snapshot's kernel, and that of the new one. A branch has a copy in it."""

    old: str
    new: str
    is_branch: bool

    def applied_to(self, path: str) -> str:
        return self.new + path[len(self.old) :] if is_in(path, [self.old]) else path


class Descriptor(NamedTuple):
    """One descriptor's state. `details` is its file in /proc/PID/fdinfo."""

    fd: int
    flags: int
    is_inheritable: bool
    details: str

    @classmethod
    def of(cls, fd: int, details: str) -> Self:
        flags = fcntl.fcntl(fd, fcntl.F_GETFL) & _KEPT_FLAGS
        return cls(fd, flags, os.get_inheritable(fd), details)

    @property
    def is_writable(self) -> bool:
        return self.flags & os.O_ACCMODE != os.O_RDONLY

    def become(self, other: int) -> None:
        os.dup2(other, self.fd, self.is_inheritable)
        with suppress(OSError):
            fcntl.fcntl(self.fd, fcntl.F_SETFL, self.flags)

    def cut(self) -> None:
        """Make every read and write fail, and keep the number from being given to another file."""
        self.become(useless := os.open(os.devnull, os.O_PATH))
        os.close(useless)

    def lock_again(self) -> None:
        for kind, mode, start, end in _LOCK.findall(self.details):
            if kind == "FLOCK":
                how = fcntl.LOCK_EX if mode == "WRITE" else fcntl.LOCK_SH
                fcntl.flock(self.fd, how | fcntl.LOCK_NB)
                continue
            how = fcntl.F_WRLCK if mode == "WRITE" else fcntl.F_RDLCK
            length = 0 if end == "EOF" else int(end) - int(start) + 1
            command = fcntl.F_SETLK if kind == "POSIX" else fcntl.F_OFD_SETLK
            fcntl.fcntl(self.fd, command, struct.pack("hhqqi4x", how, 0, int(start), length, 0))


class Mapping(NamedTuple):
    """One line of /proc/PID/maps."""

    start: int
    size: int
    protection: int
    is_shared: bool
    offset: int
    inode: int
    path: str

    @classmethod
    def parse(cls, line: str) -> Self:
        span, rights, offset, _, inode, *path = line.split(maxsplit=5)
        start, end = (int(number, 16) for number in span.split("-"))
        bits = {"r": mmap.PROT_READ, "w": mmap.PROT_WRITE, "x": mmap.PROT_EXEC}
        protection = sum(bits.get(letter, 0) for letter in rights)
        name = as_seen_inside(path[0].replace("\\012", "\n")) if path else " (deleted)"
        return cls(start, end - start, protection, "s" in rights, int(offset, 16), int(inode), name)

    @property
    def writes_through(self) -> bool:
        return self.is_shared and bool(self.protection & mmap.PROT_WRITE)

    def map_again(self, path: str) -> None:
        """A private mapping keeps its content, which would otherwise follow the old file."""
        if self.is_shared:
            fd = os.open(path, os.O_RDWR if self.writes_through else os.O_RDONLY)
            self._map(self.protection, mmap.MAP_SHARED, fd, self.offset)
            os.close(fd)
        elif self.protection & mmap.PROT_READ:
            content = ctypes.string_at(self.start, self.size)
            self._map(mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
            ctypes.memmove(self.start, content, self.size)
            libc.call("mprotect", self.start, self.size, self.protection)

    def _map(self, protection: int, flags: int, fd: int, offset: int) -> None:
        libc.call("mmap", self.start, self.size, protection, flags | _MAP_FIXED, fd, offset)


class HeldFile:
    """One file, with all of a process's descriptors and mappings of it.

    Args:
        is_implied: Whether a database that is open may write to it, though it is closed for now.
    """

    def __init__(self, path: str, folder: str, is_implied: bool = False) -> None:
        self._is_implied = is_implied
        self.path = None if path.endswith(" (deleted)") else path
        self._is_own = is_in(path, [folder]) or not self.path
        self.name = (
            f"the open file {os.path.basename(path)}"
            if self.path
            else "shared memory or a temporary file"
        )
        self.descriptors: list[Descriptor] = []
        self.mappings: list[Mapping] = []
        self._offsets: list[tuple[int, list[Descriptor]]] = []
        """Each offset, with the descriptors that share it."""
        self._backup: mmap.mmap | None = None
        self._size = 0
        self._version: tuple[int, int, int] | None = None
        self.is_sqlite = False

    @property
    def has_backup(self) -> bool:
        return self._backup is not None

    @property
    def is_changed_for_good(self) -> bool:
        """Whether it has changed since the snapshot, and cannot be put back."""
        return bool(self.path and not self.has_backup and _version_of(self.path) != self._version)

    @property
    def can_be_rolled_back(self) -> bool:
        if self.has_backup or not self._is_written:
            return True
        # These are made for files that others change: appends, and SQLite between transactions.
        return not self.is_locked and (self.is_sqlite or self._is_shared_log)

    @property
    def can_be_forked(self) -> bool:
        if self._is_own:
            return bool(self.path) or self.has_backup
        return self.can_be_rolled_back and not self.is_locked

    def detach(self, room: int) -> int:
        """Note its state, and stop sharing it with the kernel. Returns the bytes backed up."""
        self._offsets = _offsets_of(self.descriptors)
        source = self._open_for_reading()
        if source is not None:
            self._version = _version_of(source)
            with suppress(OSError):
                self.is_sqlite = os.pread(source, len(SQLITE_HEADER), 0) == SQLITE_HEADER
        if self._is_own and (self._is_written or not self.path):
            with suppress(OSError):
                self._back_up(source, room)
        if source is not None:
            os.close(source)
        for _, twins in self._offsets:  # These go on reading if the file is deleted.
            reader = self._open_for_reading()
            for each in twins:
                each.cut() if reader is None else each.become(reader)
            if reader is not None:
                os.close(reader)
        return self._size

    def cut(self) -> None:
        for each in self.descriptors:
            each.cut()

    def drop_backup(self) -> None:
        if self._backup is not None:
            self._backup.close()
        self._backup = None

    def restore(self, move: Move) -> bool:
        """Returns False if it had to be cut, or if a mapping keeps the stopped cell's changes."""
        try:
            is_exact = self._restore(move)
            self._tell_sqlite(move)
            return is_exact
        except OSError:
            self.cut()
            return False
        finally:
            self.drop_backup()

    @property
    def _is_written(self) -> bool:
        is_mapped = any(each.writes_through for each in self.mappings)
        return self._is_implied or is_mapped or any(each.is_writable for each in self.descriptors)

    @property
    def is_locked(self) -> bool:
        return any(_LOCK.search(each.details) for each in self.descriptors)

    @property
    def _is_shared_log(self) -> bool:
        appends = all(each.flags & os.O_APPEND for each in self.descriptors if each.is_writable)
        return appends and not (self._is_own or self.mappings or self._is_implied)

    def _open_for_reading(self) -> int | None:
        for path in (self.path, *(f"/proc/self/fd/{each.fd}" for each in self.descriptors[:1])):
            with suppress(OSError):
                return os.open(path or "", os.O_RDONLY)
        return os.dup(self.descriptors[0].fd) if self.descriptors and not self.path else None

    def _back_up(self, source: int | None, room: int) -> None:
        """The backup is shared memory, which does not count against the limit on a cell's."""
        ends = [each.offset + each.size for each in self.mappings]
        size = max(ends, default=room + 1) if source is None else os.fstat(source).st_size
        if size > room:
            return
        backup = mmap.mmap(-1, size or 1)
        if source is not None:
            os.preadv(source, [backup], 0)
        for each in self.mappings if source is None else ():
            backup[each.offset : each.offset + each.size] = ctypes.string_at(each.start, each.size)
        self._backup, self._size = backup, size

    def _restore(self, move: Move) -> bool:
        if not self.path:
            return self._restore_nameless(os.path.join(move.new, f".copy-{os.getpid()}"))
        path = move.applied_to(self.path)
        if move.is_branch and self._is_own:
            self._open_again(path, self.mappings)
            return True
        if self._backup is not None:
            self._write_back(path)
        elif (now := _version_of(path)) != self._version:
            is_replaced = not now or not self._version or now[0] != self._version[0]
            if is_replaced and not self._is_written and not move.is_branch:
                for offset, descriptors in self._offsets:  # The snapshot's descriptor still reads.
                    os.lseek(descriptors[0].fd, offset, os.SEEK_SET)
                return True
            if is_replaced or not self.can_be_rolled_back:
                raise OSError("The stopped cell has changed it.")
        self._open_again(path, [each for each in self.mappings if each.is_shared])
        return self.can_be_rolled_back or not any(each.writes_through for each in self.mappings)

    def _tell_sqlite(self, move: Move) -> None:
        if self.is_sqlite and self.path and self._version and self.descriptors:
            old, new = self._version[0], os.fstat(self.descriptors[0].fd).st_ino
            is_known = old == new or move_sqlite(move.applied_to(self.path), old, new)
            if self.is_locked and not is_known:
                raise OSError("A new connection would not respect this one's locks.")

    def _restore_nameless(self, path: str) -> bool:
        if self._backup is None:
            raise OSError("It was too large to be backed up.")
        self._write_back(path)
        try:
            self._open_again(path, self.mappings)
        finally:
            os.unlink(path)
        return True

    def _write_back(self, path: str) -> None:
        assert self._backup is not None
        os.makedirs(os.path.dirname(path), exist_ok=True)
        content = memoryview(self._backup)[: self._size]
        with content, open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            if os.fstat(file.fileno()).st_size != self._size or file.read() != content:
                file.seek(0)
                file.write(content)
                file.truncate()

    def _open_again(self, path: str, mappings: list[Mapping]) -> None:
        for offset, descriptors in self._offsets:
            fd = os.open(path, descriptors[0].flags)
            if offset:
                os.lseek(fd, offset, os.SEEK_SET)
            for each in descriptors:
                each.become(fd)
            os.close(fd)
        for mapping in mappings:
            mapping.map_again(path)
        # Locks come last, because closing any descriptor of a file drops its POSIX locks.
        deadline = time.monotonic() + _UNLOCK_SECONDS
        while True:
            try:
                for each in self.descriptors:
                    each.lock_again()
                return
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.001)


def _offsets_of(descriptors: list[Descriptor]) -> list[tuple[int, list[Descriptor]]]:
    """Groups the descriptors that `dup` has made of one another: a flag set on one shows on all."""
    groups, rest = [], descriptors
    while rest:
        first, offset, twins = rest[0], 0, rest[:1]
        with suppress(OSError):  # One that was opened with O_PATH has neither flags nor an offset.
            offset = os.lseek(first.fd, 0, os.SEEK_CUR)
            blocks = os.get_blocking(first.fd)
            os.set_blocking(first.fd, not blocks)
            twins = [e for e in rest if os.get_blocking(e.fd) == bool(e.flags & os.O_NONBLOCK)]
            os.set_blocking(first.fd, blocks)
        groups.append((offset, twins or [first]))
        rest = [each for each in rest[1:] if each not in twins]
    return groups


def _version_of(file: int | str) -> tuple[int, int, int] | None:
    try:
        facts = os.stat(file)
    except FileNotFoundError:
        return None
    return facts.st_ino, facts.st_size, facts.st_mtime_ns
