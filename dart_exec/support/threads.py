"""Concurrent work, bounded and in order, on threads that never keep the program from exiting."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_LOOKAHEAD = 64


def in_thread(work: Callable[[], Outcome]) -> Future[Outcome]:
    """A pool's threads are joined at exit, so one that waits on a server would defy Ctrl-C."""
    future: Future[Outcome] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="dart-exec", daemon=True).start()
    return future


class TaskSlots:
    """Lets so many tasks of each event loop in, in order. A semaphore serves only one loop."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._by_loop: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}

    def here(self) -> asyncio.Semaphore:
        for closed in [loop for loop in list(self._by_loop) if loop.is_closed()]:
            self._by_loop.pop(closed, None)
        return self._by_loop.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(self._count))


def in_order(
    submit: Callable[[Item], Future[Outcome]], items: Iterable[Item], width: int
) -> Generator[Outcome, None, None]:
    """Keep `width` items at work, and yield their outcomes in the items' order.

    Work goes on past a slow item, but only so far, so that memory stays bounded.
    """
    waiting: deque[Future[Outcome]] = deque()
    at_work: set[Future[Outcome]] = set()
    for item in items:
        waiting.append(submit(item))
        at_work.add(waiting[-1])
        if len(at_work) >= width:
            at_work = wait(at_work, return_when=FIRST_COMPLETED).not_done
        while waiting and (waiting[0].done() or len(waiting) >= width * _LOOKAHEAD):
            yield waiting.popleft().result()
    while waiting:
        yield waiting.popleft().result()
