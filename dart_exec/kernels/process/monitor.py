"""Enforces a running cell's timeout, and the limits that span several processes."""

import time
from typing import NamedTuple

from ...guest.linux.confine import MIB
from ..base import Limits
from ..outcome import Cause, Ending, Stop
from .procfs import Process, ProcessGroup
from .scratch import Folder

TICK = 0.05
CEILING = 10
"""However long it waits for a CPU, a cell ends after this many times its timeout."""


class Clock:
    """A cell's time: wall time, less what it spent waiting for a CPU or for a host function."""

    def __init__(self) -> None:
        self._threads: dict[int, tuple[float, float]] = {}
        self.start()

    def start(self) -> None:
        self._started = time.monotonic()
        self._paused: float | None = None
        self._ran = self._waited = 0.0

    def pause(self) -> None:
        self._paused = time.monotonic()

    def resume(self) -> None:
        self._started, self._paused = time.monotonic() - self.wall, None

    def charge(self, seconds: float) -> None:
        self._started -= seconds

    @property
    def wall(self) -> float:
        return (self._paused or time.monotonic()) - self._started

    def charged(self, processes: list[Process]) -> float:
        before = self._threads
        self._threads = {
            id_: (ran, waited) for p in processes for id_, ran, waited in p.schedules()
        }
        changes = [
            (ran - before.get(id_, (0, 0))[0], waited - before.get(id_, (0, 0))[1])
            for id_, (ran, waited) in self._threads.items()
        ]
        # Quick cells are never measured, so the first changes may include some of theirs.
        wall = self.wall
        self._ran = min(wall, self._ran + sum(ran for ran, _ in changes))
        self._waited = min(wall, self._waited + max((waited for _, waited in changes), default=0))
        # A cell whose own processes crowd each other out has had its CPU, and gets no more time.
        return max(wall - self._waited, self._ran)


class Usage(NamedTuple):
    """What a session holds. `memory` and `scratch` are in bytes."""

    processes: int = 0
    threads: int = 0
    memory: int = 0
    scratch: float = 0


def excess(usage: Usage, limits: Limits) -> Stop | None:
    for cause, used, limit in (
        (Cause.PROCESSES, usage.processes, limits.max_processes),
        (Cause.THREADS, usage.threads, limits.max_threads),
        (Cause.MEMORY, usage.memory / MIB, limits.max_memory_mb),
        (Cause.SCRATCH, usage.scratch / MIB, limits.max_scratch_mb),
    ):
        if limit and used > limit:
            return Stop(cause, limit)
    return None


class Monitor:
    """Measures a session's processes and folder, and says when a limit is passed.

    Attributes:
        base_memory: What the kernel held before any cell, which does not count.
    """

    def __init__(
        self, limits: Limits, folder: Folder, group: ProcessGroup, base_memory: int
    ) -> None:
        self._limits, self._folder, self._group = limits, folder, group
        self.base_memory = base_memory
        self.clock = Clock()
        self._due = TICK
        self._cpu_so_far: float | None = None
        """Set while the clock is paused and the session's threads or processes still run."""

    def start(self, timeout: float) -> None:
        self._timeout = timeout
        self._due = min(self._due, timeout)
        self.clock.start()

    def pause(self, counts_cpu: bool) -> None:
        self.clock.pause()
        self._cpu_so_far = sum(p.cpu for p in self._processes(max_age=TICK)) if counts_cpu else None

    def resume(self) -> None:
        if self._cpu_so_far is not None:
            self._charge_cpu(self._processes(max_age=TICK))
        self._cpu_so_far = None
        self.clock.resume()

    def _charge_cpu(self, processes: list[Process]) -> None:
        if self._cpu_so_far is not None:
            before, self._cpu_so_far = self._cpu_so_far, sum(process.cpu for process in processes)
            self.clock.charge(max(0, self._cpu_so_far - before))

    @property
    def until_check(self) -> float:
        """Seconds until `check` is due."""
        return max(0, self._due - self.clock.wall)

    async def check(self) -> Stop | None:
        processes = self._processes(max_age=TICK)
        self._charge_cpu(processes)
        wall = self.clock.wall
        left = min(self._timeout - self.clock.charged(processes), CEILING * self._timeout - wall)
        stop = await self._excess(processes, is_running=True)
        if stop or left <= 0:
            self._due = TICK
            return stop or Stop(Cause.TIME, self._timeout)
        self._due = wall + min(TICK, left + 0.001)
        return None

    async def finish(self, end: Ending) -> Stop | None:
        """Check a cell that has ended. The interval between checks spans cells, however quick."""
        self._due -= self.clock.wall
        if self._due <= 0 or end.spawned:
            self._due = TICK
            return await self._excess(self._processes(max_age=0 if end.spawned else TICK))
        return await self._excess([])

    def _processes(self, max_age: float) -> list[Process]:
        members = self._group.members(max_age)
        pids = {process.pid for process in members}
        # A zombie counts if its parent is in the group, and not if we have yet to reap it.
        return [p for p in members if not p.is_dead or p.parent in pids]

    async def _excess(self, processes: list[Process], is_running: bool = False) -> Stop | None:
        scratch = 0.0
        if self._limits.max_scratch_mb:
            nameless = dict(file for process in processes for file in process.nameless_files())
            scratch = await self._folder.size(may_be_stale=is_running) + sum(nameless.values())
            scratch -= self._folder.surplus
        threads = sum(process.threads for process in processes)
        usage = Usage(len(processes), threads, self._memory(processes), scratch)
        return excess(usage, self._limits)

    def _memory(self, processes: list[Process]) -> int:
        # The resident size is cheap to read and never too small. The exact size is slow.
        total = sum(process.rss for process in processes)
        limit = (self._limits.max_memory_mb or 0) * MIB
        if len(processes) > 1 and limit and total - self.base_memory > limit:
            # A share of a page shrinks with each snapshot and branch that maps it. So the
            # largest process counts in full, and the others for what is theirs alone.
            *others, largest = sorted(processes, key=lambda process: process.rss)
            own, shares = zip(*(process.memory() for process in others), strict=True)
            total = max(largest.rss + sum(own), largest.memory()[1] + sum(shares))
        return total - self.base_memory
