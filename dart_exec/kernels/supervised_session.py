"""A session as the supervisor sees it: requests that take turns on one kernel."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Coroutine
from typing import Any

from ..errors import DartExecError, ExecutorError
from .base import Cell
from .kernel import Kernel
from .outcome import Outcome, PreambleFailed
from .process.guest_process import CancelToken

_log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.1
"""So long after a cell, the model is writing. Sooner, the session may be about to close."""


class SupervisedSession:
    """Runs a session's requests in the order of their coming. Closing it ends them all."""

    def __init__(self, kernel: Kernel, workers: asyncio.Semaphore) -> None:
        self.kernel, self._workers = kernel, workers
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._closing: asyncio.Task[None] | None = None

    def submit(
        self, work: Callable[[], Coroutine[Any, Any, object]], answer: Callable[[object], None]
    ) -> None:
        """Do `work` in its turn. `answer` gets its value, or the error for the caller to raise."""
        if self._closing:
            answer(ExecutorError("The session is closed."))
            return
        if self._idle_timer:
            self._idle_timer.cancel()

        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if task.cancelled():
                answer(ExecutorError("The session was closed while a cell was running."))

        self._tasks.add(task := asyncio.create_task(self._in_turn(work, answer)))
        task.add_done_callback(done)

    async def run(self, cell: Cell, token: CancelToken) -> Outcome | None:
        if token.is_cancelled:
            return None
        await self.kernel.prepare(cell)
        async with self._workers:
            outcome = None if token.is_cancelled else await self.kernel.run(cell, token)
        if self.kernel.has_work_between_cells and len(self._tasks) == 1:
            self._idle_timer = asyncio.get_running_loop().call_later(
                _IDLE_SECONDS, self.submit, self.kernel.work_between_cells, lambda _: None
            )
        return outcome

    async def fork(self, branch: "SupervisedSession", token: CancelToken) -> bool:
        async with self._workers:
            if not token.is_cancelled:
                token.has_begun = True
                await branch.kernel.become_branch_of(self.kernel, token)
        return True

    async def restart(self) -> bool:
        await self.kernel.restart()
        await self.kernel.folder.empty()
        return True

    def close(self) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(self._close())
        return self._closing

    async def _close(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self.kernel.restart()
        await self.kernel.folder.remove()

    async def _in_turn(
        self, work: Callable[[], Coroutine[Any, Any, object]], answer: Callable[[object], None]
    ) -> None:
        async with self._lock:
            try:
                answer(await work())
            except Exception as error:
                answer(_for_caller(error))


def _for_caller(error: Exception) -> Exception:
    if isinstance(error, OSError):
        error = ExecutorError(f"The system refused the executor: {error}")
    elif not isinstance(error, DartExecError | PreambleFailed):
        error = ExecutorError(
            "The supervisor failed:\n" + "".join(traceback.format_exception(error))
        )
    if isinstance(error, ExecutorError):
        _log.error("%s", error)
    return error
