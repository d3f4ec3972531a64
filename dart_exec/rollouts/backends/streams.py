"""Turns a backend's reply, in whichever form it comes, into a stream of chunks."""

import asyncio
import inspect
import os
import threading
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterator,
)
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any

from ...errors import BackendError
from ...support.threads import WorkerThread, in_thread
from .base import BackendLike, Chunk, Request

_making_loop = threading.Lock()
_this_thread = threading.local()


class RequestFailed(Exception):
    """One request failed. That ends its rollout at most, where `BackendError` ends them all."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


def chunks_of(backend: BackendLike, request: Request) -> Generator[Chunk, None, None]:
    """An async backend runs on a loop of ours, since its client cannot move from loop to loop."""
    with _failures(), ExitStack() as stack:
        reply = _ask(backend, request)
        if isinstance(reply, Awaitable):
            reply = _wait(reply)
        if isinstance(reply, AsyncIterable):
            stream = aiter(reply)
            if hasattr(stream, "aclose"):
                stack.callback(lambda: _wait(stream.aclose()))
            reply = iter(lambda: _wait(anext(stream, None)), None)
        elif hasattr(reply, "close"):
            stack.callback(reply.close)  # Hanging up is what makes a server stop.
        for piece in [reply] if isinstance(reply, str | Chunk) else reply:
            yield _as_chunk(piece)


async def achunks_of(
    backend: BackendLike, request: Request, threads: asyncio.Semaphore
) -> AsyncGenerator[Chunk, None]:
    """An async backend runs on the caller's loop. Only one that may block gets a thread."""
    with _failures():
        async with AsyncExitStack() as stack:
            thread = _RequestThread(threads)
            stack.callback(thread.stop)
            if _is_async(backend):
                reply = _ask(backend, request)
            else:
                reply = await thread.call(partial(_ask, backend, request))
            if isinstance(reply, Awaitable):
                reply = await reply
            if isinstance(reply, str | Chunk):
                yield _as_chunk(reply)
            elif isinstance(reply, AsyncIterable):
                stream = aiter(reply)
                if hasattr(stream, "aclose"):
                    stack.push_async_callback(stream.aclose)
                async for piece in stream:
                    yield _as_chunk(piece)
            else:
                thread.close_reply = getattr(reply, "close", None)
                pieces = iter(reply)
                while (piece := await thread.call(partial(next, pieces, None))) is not None:
                    yield _as_chunk(piece)


@contextmanager
def interrupted_by(hang_up: Callable[[], None]) -> Iterator[None]:
    """For a backend that blocks: if its rollout is cancelled, another thread calls `hang_up`."""
    thread = getattr(_this_thread, "request", None)
    if thread:
        thread.hang_up = hang_up
        if thread.is_stopped:  # Cancelled while it waited for the reply to open.
            hang_up()
    try:
        yield
    finally:
        if thread:
            thread.hang_up = None


class _RequestThread:
    """Makes one request's blocking calls for an event loop.

    A thread cannot be cancelled. So it holds its slot until it really ends, or cancelled rollouts
    would pile up requests past the bound.
    """

    def __init__(self, slots: asyncio.Semaphore) -> None:
        self._slots, self._loop = slots, asyncio.get_running_loop()
        self._thread: WorkerThread | None = None
        self._is_in_call = False
        self.is_stopped = False
        self.close_reply: Callable[[], object] | None = None
        self.hang_up: Callable[[], None] | None = None

    async def call(self, work: Callable[[], Any]) -> Any:
        if self._thread is None:
            await self._slots.acquire()
            self._thread = WorkerThread()
            self._thread.submit(partial(setattr, _this_thread, "request", self))
        self._is_in_call = True
        # Caught on the thread: an asyncio future cannot hold a StopIteration, and would never end.
        value = await asyncio.wrap_future(self._thread.submit(_failures()(work)))
        self._is_in_call = False
        return value

    def stop(self) -> None:
        if self._thread is None:
            return
        self.is_stopped = True  # Before `hang_up` is read, so that one of the threads calls it.
        if self._is_in_call and (hang_up := self.hang_up):
            hang_up()
        if self.close_reply:
            self._thread.submit(self.close_reply)
        self._thread.submit(self._release)
        self._thread.stop()

    def _release(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._slots.release)


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except (BackendError, RequestFailed):
        raise
    except Exception as error:
        raise RequestFailed(error) from error


def _ask(backend: Any, request: Request) -> Any:
    return backend.generate(request) if hasattr(backend, "generate") else backend(request.text)


def _is_async(backend: Any) -> bool:
    functions = [backend.generate] if hasattr(backend, "generate") else [backend, backend.__call__]
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in functions)


def _as_chunk(piece: str | Chunk) -> Chunk:
    return piece if isinstance(piece, Chunk) else Chunk(piece)


def _wait(awaitable: Awaitable[Any]) -> Any:
    async def result() -> Any:
        return await awaitable

    with _making_loop:
        loop = _own_loop(os.getpid())
    future = asyncio.run_coroutine_threadsafe(result(), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # Ctrl-C must not leave the request running.


@cache
def _own_loop(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    in_thread(loop.run_forever)
    return loop
