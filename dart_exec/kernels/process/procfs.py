"""A session's processes, as the system reports them. No pid is taken on a kernel's word."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from stat import S_ISREG
from typing import NamedTuple

from ...guest.cleanup import signal_group

HAS_PROC = os.path.exists("/proc/self/stat")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_TICKS = os.sysconf("SC_CLK_TCK")


def _read(path: str) -> bytes:
    """Empty if the process has gone."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, 4096)
        finally:
            os.close(fd)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def _list(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []


class Process(NamedTuple):
    """One process, as /proc describes it."""

    pid: int
    is_dead: bool
    parent: int
    session: int
    threads: int
    born: float
    rss: int

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        if not (row := _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()):
            return None
        parent, session, threads, born, rss = (int(row[i]) for i in (1, 3, 17, 19, 21))
        is_dead = row[0] in b"ZX" and threads <= 1
        return cls(pid, is_dead, parent, session, threads, born / _TICKS, rss * _PAGE)

    def data_size(self) -> int:
        """The bytes that count against RLIMIT_DATA."""
        row = _read(f"/proc/{self.pid}/statm").split()
        return int(row[5]) * _PAGE if row else 0

    def memory(self) -> int:
        """Resident and swapped bytes, each shared page divided among those who share it."""
        rows = map(bytes.split, _read(f"/proc/{self.pid}/smaps_rollup").splitlines())
        sizes = [int(row[1]) * 1024 for row in rows if row[0] in (b"Pss:", b"SwapPss:")]
        return sum(sizes) if sizes else self.rss

    def schedules(self) -> Iterator[tuple[int, float, float]]:
        """For each thread: its id, and the seconds it has run and has waited for a CPU."""
        tasks = f"/proc/{self.pid}/task"
        for thread in map(int, _list(tasks)) if self.threads > 1 else [self.pid]:
            if row := _read(f"{tasks}/{thread}/schedstat").split():
                yield thread, int(row[0]) / 1e9, int(row[1]) / 1e9

    def nameless_files(self) -> Iterator[tuple[int, int]]:
        """The inode and size of each deleted file that it holds open."""
        for fd in _list(f"/proc/{self.pid}/fd"):
            with suppress(OSError):
                file = os.stat(f"/proc/{self.pid}/fd/{fd}")
                if S_ISREG(file.st_mode) and not file.st_nlink:
                    yield file.st_ino, file.st_blocks * 512


_census: tuple[float, dict[int, list[int]]] = (float("-inf"), {})


def _pids_by_session(max_age: float) -> dict[int, list[int]]:
    """One pass over the machine's processes serves every cell that is running."""
    global _census
    now = time.monotonic()
    taken, sessions = _census
    if now - taken >= max_age:
        sessions = {}
        for pid in map(int, filter(str.isdigit, _list("/proc"))):
            try:  # noqa: SIM105 (a loop over thousands)
                sessions.setdefault(os.getsid(pid), []).append(pid)
            except OSError:
                pass
        _census = now, sessions
    return sessions


class ProcessGroup:
    """A kernel and all that it starts: one Unix session and group, which seccomp keeps whole."""

    def __init__(self, leader: int) -> None:
        self._leader = leader
        self._born = time.clock_gettime(time.CLOCK_BOOTTIME) if HAS_PROC else 0.0

    def signal(self, number: int) -> None:
        signal_group(self._leader, number)

    def includes(self, pid: int) -> bool:
        try:
            return pid > 0 and os.getsid(pid) == self._leader
        except (OSError, OverflowError):
            return False

    def is_running(self, pid: int) -> bool:
        if not HAS_PROC:
            return self.includes(pid)
        process = Process.find(pid)
        return process is not None and process.session == self._leader and not process.is_dead

    def members(self, max_age: float = 0) -> list[Process]:
        found = map(Process.find, _pids_by_session(max_age).get(self._leader, []))
        return [process for process in found if process and process.session == self._leader]

    def kill_one(self, pid: int) -> None:
        if self.includes(pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def kill_all_but(self, survivor: int) -> None:
        self.signal(signal.SIGSTOP)  # So that none forks while the others are being killed.
        deadline = time.monotonic() + 2
        while time.monotonic() < deadline:
            doomed = [p.pid for p in self.members() if p.pid != survivor and not p.is_dead]
            if not doomed:
                break
            for pid in doomed:
                self.kill_one(pid)
            time.sleep(0.001)
        self.signal(signal.SIGCONT)

    def kill(self) -> None:
        # If the whole group died while it was idle, its number may be a stranger's by now.
        holder = Process.find(self._leader)
        if holder is None or holder.born <= self._born + 1:
            self.signal(signal.SIGKILL)
