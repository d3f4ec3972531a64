"""Lets synchronous code call async code: on an event loop in a background thread, or in place."""

import asyncio
import os
import types
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Coroutine, Generator, Iterable
from contextlib import aclosing
from functools import cache
from typing import Any, TypeVar, cast

from .threads import ForkSafeLock, in_thread

T = TypeVar("T")

_making_loop = ForkSafeLock()


def wait_for(awaitable: Awaitable[T]) -> T:
    async def result() -> T:
        return await awaitable

    with _making_loop:
        loop = _own_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(result(), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # Ctrl-C must not leave the work running.


def blocking(items: Iterable[T] | AsyncIterable[T]) -> Generator[T, None, None]:
    if not isinstance(items, AsyncIterable):
        yield from items
        return
    stream = aiter(items)
    while (item := wait_for(anext(stream, None))) is not None:
        try:
            yield item
        except GeneratorExit:
            if hasattr(stream, "aclose"):
                wait_for(stream.aclose())
            raise


def finished(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on this thread, with no event loop. Whatever it awaits must block instead."""
    try:
        work.send(None)
    except StopIteration as end:
        return cast("T", end.value)
    raise AssertionError("The coroutine needs an event loop.")


def in_place(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Iterate on this thread, with no event loop. Whatever `items` awaits must block instead."""

    async def pump() -> None:
        async with aclosing(items):
            async for item in items:
                await _hand_over(item)

    # A coroutine is a generator underneath, and this one is suspended only to hand an item over.
    yield from pump().__await__()


@types.coroutine
def _hand_over(item: T) -> Generator[T, None, None]:
    yield item


@cache
def _own_loop(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    in_thread(loop.run_forever)
    return loop
