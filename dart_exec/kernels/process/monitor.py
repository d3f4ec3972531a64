"""Holds a running cell to its limits: those of time, and those that span several processes."""

import time
from collections.abc import Callable

from ...guest.linux.confine import MIB
from ..base import Context
from ..outcome import Cause, Stop
from . import scratch
from .procfs import Process, ProcessGroup

TICK = 0.05
CEILING = 10
"""However long it waits for a CPU, a cell ends after this many times its timeout."""


class Clock:
    """A cell's time: wall time, less what it spent waiting for a CPU that others had."""

    def __init__(self) -> None:
        self._threads: dict[int, tuple[float, float]] = {}
        self.start()

    def start(self) -> None:
        self._started = time.monotonic()
        self._ran = self._waited = 0.0

    @property
    def wall(self) -> float:
        return time.monotonic() - self._started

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


class Monitor:
    """Measures a session's processes and folder, and says when a limit is passed."""

    def __init__(self, context: Context, group: ProcessGroup, base_memory: int) -> None:
        self._context, self._cfg, self._family = context, context.cfg, group
        self.base_memory = base_memory
        self.clock = Clock()
        self._due = TICK
        self._overfilled = False

    def start(self, timeout: float, copy: Callable[[], int | None] = lambda: None) -> None:
        """`copy` gives the pid of the rollback copy, which is ours and does not count."""
        self._timeout, self._copy = timeout, copy
        self._due = min(self._due, timeout)
        self.clock.start()

    @property
    def until_check(self) -> float:
        """Seconds until `check` is due."""
        return max(0, self._due - self.clock.wall)

    def check(self) -> Stop | None:
        processes = self._processes(max_age=TICK / 2)
        if stop := self._excess(processes):
            return stop
        wall = self.clock.wall
        left = min(self._timeout - self.clock.charged(processes), CEILING * self._timeout - wall)
        if left <= 0:
            self._due = TICK
            return Stop(Cause.TIME, self._timeout)
        self._due = self.clock.wall + min(TICK, left + 0.001)
        return None

    def finish(self, spawned: bool) -> Stop | None:
        """Check a cell that has ended. Time carries over, so quick cells are checked too."""
        self._due -= self.clock.wall
        if self._due > 0 and not spawned:
            return self._scratch_excess([])
        self._due = TICK
        return self._excess(self._processes(max_age=0 if spawned else TICK))

    def tidy(self) -> None:
        """Call when a stopped cell's processes are gone."""
        if self._overfilled and self._cfg.max_scratch_mb:
            scratch.trim(self._context.scratch, self._cfg.max_scratch_mb * MIB)
        self._overfilled = False

    def _processes(self, max_age: float) -> list[Process]:
        members, copy = self._family.members(max_age), self._copy()
        pids = {process.pid for process in members}
        # A zombie that the group fails to reap counts. One that waits for the fork server does not.
        return [p for p in members if p.pid != copy and (not p.is_dead or p.parent in pids)]

    def _excess(self, processes: list[Process]) -> Stop | None:
        cfg, memory_mb = self._cfg, self._context.max_memory_mb
        if cfg.max_processes and len(processes) > cfg.max_processes:
            return Stop(Cause.PROCESSES, cfg.max_processes)
        if cfg.max_threads and sum(process.threads for process in processes) > cfg.max_threads:
            return Stop(Cause.THREADS, cfg.max_threads)
        if memory_mb:
            limit = self.base_memory + memory_mb * MIB
            # The resident size is cheap to read and never too small. The exact size is slow.
            if sum(p.rss for p in processes) > limit and sum(p.memory() for p in processes) > limit:
                return Stop(Cause.MEMORY, memory_mb)
        return self._scratch_excess(processes)

    def _scratch_excess(self, processes: list[Process]) -> Stop | None:
        if not (limit_mb := self._cfg.max_scratch_mb):
            return None
        nameless = dict(file for process in processes for file in process.nameless_files())
        if scratch.size_of(self._context.scratch)[0] + sum(nameless.values()) <= limit_mb * MIB:
            return None
        self._overfilled = True
        return Stop(Cause.SCRATCH, limit_mb)
