"""Decides how many cells run at once, and whose turn it is."""

import math
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..kernels.base import Ticket


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return max(1, math.ceil(min([cores or 1, *quotas])))


def cgroup_quotas(membership: Path, mount: Path) -> Iterator[float]:
    """The CPU quota, in cores, of this process's cgroup and each one above it."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(name.lstrip("/"))
        for folder in (mount / controllers / part for part in (group, *group.parents)):
            with suppress(OSError, ValueError):  # No such file, or "max".
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                if int(quota) > 0:
                    yield int(quota) / int(period)


class Workers:
    """A semaphore that serves first come first, and whose waits can be cancelled."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._lock = threading.Lock()
        self._holders: set[Ticket] = set()
        self._queue: deque[Ticket] = deque()

    @contextmanager
    def turn(self, ticket: Ticket) -> Iterator[None]:
        try:
            with self._lock:
                must_wait = len(self._holders) >= self._count
                (self._queue.append if must_wait else self._holders.add)(ticket)
            if must_wait:
                ticket.woken.acquire()
            ticket.check()
            yield
        finally:
            self._leave(ticket)

    def _leave(self, ticket: Ticket) -> None:
        with self._lock:
            if ticket in self._holders:
                self._holders.remove(ticket)
                if self._queue:
                    self._holders.add(successor := self._queue.popleft())
                    successor.woken.release()
            elif ticket in self._queue:
                self._queue.remove(ticket)
