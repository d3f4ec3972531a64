"""A session's processes, as the system reports them. A pid that a kernel reports is checked."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from stat import S_ISREG
from typing import ClassVar, NamedTuple

from ...guest.cleanup import HAS_PROC, Reaper, is_in_our_session, signal_group, split_off

DYING_SECONDS = 1
reaper = Reaper()

_TICKS = os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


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
    """One process, as /proc describes it. `cpu` includes the children that it has reaped."""

    pid: int
    is_dead: bool
    is_stopped: bool
    parent: int
    group: int
    threads: int
    rss: int
    cpu: float

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        if not (row := _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()):
            return None
        parent, group, threads, rss = int(row[1]), int(row[2]), int(row[17]), int(row[21])
        is_dead = row[0] in b"ZX" and threads <= 1
        cpu = sum(map(int, row[11:15])) / _TICKS
        return cls(pid, is_dead, row[0] == b"T", parent, group, threads, rss * _PAGE, cpu)

    def data_size(self) -> int:
        """The bytes that count against RLIMIT_DATA."""
        row = _read(f"/proc/{self.pid}/statm").split()
        return int(row[5]) * _PAGE if row else 0

    def memory(self) -> tuple[int, int]:
        """Its private bytes, and its proportional set size, which adds a share of shared pages."""
        rows = map(bytes.split, _read(f"/proc/{self.pid}/smaps_rollup").splitlines())
        sizes = {row[0]: int(row[1]) * 1024 for row in rows if row[-1] == b"kB"}
        if not sizes:
            return self.rss, self.rss
        return sizes[b"Private_Dirty:"], sizes[b"Pss:"] + sizes.get(b"SwapPss:", 0)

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


def end_descendants() -> None:
    """Kill and reap everything below this process. As a subreaper it inherits every orphan."""
    deadline = time.monotonic() + 5
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for process in map(Process.find, _all_pids()):
                    if process and process.parent == os.getpid():
                        signal_group(process.group, signal.SIGKILL)
                        os.kill(process.pid, signal.SIGKILL)
                time.sleep(0.005)


def _all_pids() -> Iterator[int]:
    return map(int, filter(str.isdigit, _list("/proc")))


class _Census:
    """One pass over the machine's processes, which serves every cell that is running."""

    def __init__(self) -> None:
        self._taken = float("-inf")
        self._newest_pid = b""
        self._groups: dict[int, list[int]] = {}

    def pids_in(self, group: int, max_age: float) -> list[int]:
        now = time.monotonic()
        if now - self._taken >= max_age:
            self._taken = now
            newest = _read("/proc/loadavg").rpartition(b" ")[2].strip()
            # While no process is born, none can join a group. gVisor always says 0.
            if newest != self._newest_pid or newest in (b"", b"0"):
                self._newest_pid, self._groups = newest, {}
                for pid in _all_pids():
                    try:  # noqa: SIM105 (a loop over thousands)
                        self._groups.setdefault(os.getpgid(pid), []).append(pid)
                    except OSError:
                        pass
        return self._groups.get(group, [])


_census = _Census()


class ProcessGroup:
    """A kernel or a snapshot, and all that it starts. seccomp keeps the group whole.

    Linux reuses the number of a group that has died. `signal_group` refuses a stranger's group,
    and `_live` keeps a dead group from signalling a newer one of ours.
    """

    _live: ClassVar[dict[int, "ProcessGroup"]] = {}

    def __init__(self, leader: int) -> None:
        self.leader = leader
        self._live[leader] = self

    @property
    def _is_live(self) -> bool:
        return self._live.get(self.leader) is self

    def signal(self, number: int) -> None:
        if self._is_live:
            signal_group(self.leader, number)

    def kill(self) -> None:
        if self._is_live:
            self.signal(signal.SIGKILL)
            del self._live[self.leader]

    def close(self) -> None:
        """Kill the group, when its exit code is not needed."""
        self.kill()

    def leader_is_running(self) -> bool:
        if not self._is_live:
            return False
        if not HAS_PROC:
            return is_in_our_session(self.leader)
        process = Process.find(self.leader)
        return process is not None and process.group == self.leader and not process.is_dead

    def members(self, max_age: float = 0) -> list[Process]:
        found = map(Process.find, {self.leader, *_census.pids_in(self.leader, max_age)})
        return [process for process in found if process and process.group == self.leader]

    async def exit_code(self) -> int | None:
        """How the leader ended, if its parent can tell within a moment."""
        deadline = time.monotonic() + DYING_SECONDS
        while (code := reaper.exit_code(self.leader)) is None and time.monotonic() < deadline:
            await asyncio.sleep(0.001)
        return code

    async def split_off(self, pid: int) -> "ProcessGroup | None":
        """Move a member to a new group. Returns None unless it is a member and our child."""
        return ProcessGroup(pid) if split_off(pid, self.leader) else None
