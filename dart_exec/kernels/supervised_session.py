"""A session as the supervisor sees it: requests that take turns on one runner."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from ..guest.messages import CellOrder, StepOrder
from .base import Step
from .failures import CLOSED, CLOSED_MEANWHILE, failure
from .host_calls import Ticket
from .messages import (
    Cancelled,
    Evaluate,
    Finished,
    Fork,
    LastEvent,
    Read,
    Run,
    RunScript,
    Set,
    Write,
)
from .process.family import Turn
from .runner import Runner, setting

T = TypeVar("T")
Work = Callable[[], Awaitable[LastEvent]]
OnEnd = Callable[[LastEvent], None]

_IDLE_SECONDS = 0.1
"""Wait this long before a snapshot, in case the session is closed first."""


class SupervisedSession:
    """Does a session's requests in the order in which they came. Closing it ends them all."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._ticket: Ticket | None = None
        """The ticket of the latest request that could make host calls."""
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._closing: asyncio.Task[None] | None = None

    def submit(self, work: Work, on_end: OnEnd, *, is_transfer: bool = False) -> None:
        """Queue `work`. A host function's transfer skips the queue, where its own cell waits."""
        if self._closing:
            return on_end(CLOSED)
        if self._idle_timer and not is_transfer:
            self._idle_timer.cancel()
        skips_queue = is_transfer and self._ticket and self._ticket.pending
        lock = asyncio.Lock() if skips_queue else self._lock
        self._tasks.add(task := asyncio.create_task(_in_order(lock, work, on_end)))
        task.add_done_callback(partial(self._forget_task, on_end))

    async def run(self, request: Run | RunScript, ticket: Ticket) -> LastEvent:
        code, stdin = request.code, request.stdin
        order: StepOrder
        if isinstance(request, RunScript):
            order = {"kind": "script", "path": self.runner.folder.script, "stdin": stdin}
        else:
            order = CellOrder(kind="cell", code=code, stdin=stdin)
            if isinstance(request, Evaluate):
                order["kind"] = "evaluate"
            if request.functions:
                order["functions"] = ticket.functions = request.functions
        outcome = await self._with_kernel(
            self.runner.run, Step(order, request.timeout, code), ticket
        )
        return Finished(outcome) if outcome else Cancelled()

    async def set(self, request: Set, timeout: float, ticket: Ticket) -> LastEvent:
        ticket.functions = request.functions
        is_set = await self._with_kernel(
            self.runner.set, setting(request.variables, timeout), ticket
        )
        return Finished() if is_set else Cancelled()

    async def transfer(self, request: Write | Read, ticket: Ticket) -> LastEvent:
        async with ticket.turn:
            if ticket.is_cancelled:
                return Cancelled()
            ticket.has_begun = True
            if isinstance(request, Read):
                return Finished(data=await self.runner.files.read(request))
            await self.runner.files.write(request)
        self._save_when_idle()
        return Finished()

    async def fork(self, branch: "SupervisedSession", request: Fork, ticket: Ticket) -> LastEvent:
        ticket.functions, self._ticket = request.functions, ticket
        if ticket.is_cancelled:
            return Cancelled()
        ticket.has_begun = True
        await branch.runner.become_branch_of(self.runner, request.seed, ticket)
        return Finished()

    async def restart(self, ticket: Ticket) -> LastEvent:
        await self.runner.restart()
        async with ticket.turn:
            await self.runner.files.empty()
        return Finished()

    def close(self) -> asyncio.Task[None]:
        self._closing = self._closing or asyncio.create_task(self._close())
        return self._closing

    async def _with_kernel(
        self, work: Callable[[Step, Ticket], Awaitable[T]], step: Step, ticket: Ticket
    ) -> T | None:
        """None if the request is cancelled before it gets a worker."""
        if ticket.is_cancelled:
            return None
        self._ticket = ticket
        async with self.runner.in_turn(ticket.turn):
            await self.runner.prepare(step)
            async with ticket:
                value = None if ticket.is_cancelled else await work(step, ticket)
        self._save_when_idle()
        return value

    def _save_when_idle(self) -> None:
        if self.runner.needs_snapshot and len(self._tasks) == 1:
            if self._idle_timer:
                self._idle_timer.cancel()
            self._idle_timer = asyncio.get_running_loop().call_later(
                _IDLE_SECONDS, self.submit, self._save, lambda event: None
            )

    async def _save(self) -> LastEvent:
        async with self.runner.in_turn(Turn(self.runner.folder)):
            await self.runner.save()
        return Finished()

    async def _close(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self.runner.restart()
        self.runner.files.release_shared()
        await self.runner.folder.remove()

    def _forget_task(self, on_end: OnEnd, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled():
            on_end(CLOSED_MEANWHILE)


async def _in_order(lock: asyncio.Lock, work: Work, on_end: OnEnd) -> None:
    async with lock:
        try:
            on_end(await work())
        except Exception as error:
            on_end(failure(error))
