"""The time at which rollouts are paused."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from ..errors import InputError

T = TypeVar("T")

_A_YEAR = 365 * 86400


class DeadlinePassed(Exception):
    """What was being awaited has been cancelled."""


class Deadline:
    """So many seconds from now, unless `expire` is called sooner. Many rollouts may share it."""

    def __init__(self, seconds: float | None = None) -> None:
        if seconds is not None and not (seconds < _A_YEAR or seconds == math.inf):
            raise InputError(f"A deadline is a number of seconds from now, not {seconds!r}.")
        self._time = time.monotonic() + (math.inf if seconds is None else seconds)
        self._wakers: set[Callable[[], object]] = set()

    def expire(self) -> None:
        """It may be called from any thread."""
        self._time = -math.inf
        for wake in self._wakers.copy():
            with suppress(RuntimeError):  # Its loop has closed.
                wake()

    async def guard(self, work: Callable[[], Awaitable[T]]) -> T:
        loop, timeout = asyncio.get_running_loop(), asyncio.timeout(None)

        def fire() -> None:
            if wake in self._wakers and not timeout.expired():
                timeout.reschedule(0)

        def wake() -> None:
            loop.call_soon_threadsafe(fire)

        self._wakers.add(wake)  # Before the time is read, so that `expire` cannot be missed.
        try:
            if (left := self._time - time.monotonic()) <= 0:
                raise DeadlinePassed
            async with timeout:
                timeout.reschedule(None if left == math.inf else loop.time() + left)
                return await work()
        except TimeoutError:
            if timeout.expired():
                raise DeadlinePassed from None
            raise
        finally:
            self._wakers.discard(wake)
