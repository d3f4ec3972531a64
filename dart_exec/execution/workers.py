"""Decides how many cells run at once, and whose turn it is."""

import math
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..kernels.base import CancelToken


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
        self._holders: set[CancelToken] = set()
        self._queue: deque[CancelToken] = deque()

    @contextmanager
    def slot(self, token: CancelToken) -> Iterator[None]:
        try:
            with self._lock:
                must_wait = len(self._holders) >= self._count
                (self._queue.append if must_wait else self._holders.add)(token)
            if must_wait:
                token.woken.acquire()
            token.check()
            yield
        finally:
            self._leave(token)

    def cancel_all(self) -> None:
        for token in [*self._queue.copy(), *self._holders.copy()]:
            token.cancel()

    def _leave(self, token: CancelToken) -> None:
        with self._lock:
            if token in self._holders:
                self._holders.remove(token)
                if self._queue:
                    self._holders.add(successor := self._queue.popleft())
                    successor.woken.release()
            elif token in self._queue:
                self._queue.remove(token)
