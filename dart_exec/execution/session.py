"""One transcript's state: its variables, its scratch folder and the cells it has run."""

import asyncio
import math
import operator
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from ..config import call_cap, checked
from ..dialects.outputs import continuation, output_block, output_text
from ..errors import ExecutorError, InputError
from ..guest.cleanup import remove
from ..kernels.base import Cancelled, Cell, Context, Kernel, Ticket
from ..result import CellResult
from ..support.threads import TaskSlots, in_thread
from ..transcripts.reader import Reader
from .runtime import Runtime

if TYPE_CHECKING:
    from .executor import Executor

MAX_CELL_CHARS = 1_000_000
MAX_STDIN_CHARS = 64_000_000

T = TypeVar("T")


class _Holdings:
    """What must be given back, kept apart so that a forgotten session can be finalized."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.scratch: str | None = None
        self.kernel: Kernel | None = None

    def release(self) -> None:
        if self.pid != os.getpid():
            return
        kernel, self.kernel = self.kernel, None
        if kernel:
            kernel.close()
        if self.scratch:
            remove(self.scratch)


class Session:
    """Cells that build on each other. Get one from `Executor.session`, and close it after use.

    Calls from several threads take turns, and those from one event loop keep their order.

    Attributes:
        results: The result of every cell that it has run, in order.
    """

    def __init__(
        self, executor: "Executor", runtime: Runtime, seed: int | None, max_memory_mb: int | None
    ) -> None:
        self.results: list[CellResult] = []
        self._executor = executor  # It would be closed if it were collected.
        self._runtime, self._cfg = runtime, runtime.cfg
        self._seed = None if seed is None else operator.index(seed)
        self._max_memory_mb = checked("max_memory_mb", max_memory_mb) or self._cfg.max_memory_mb
        self._reader: Reader | None = None
        self._stepped: list[str] = []
        self._last_step: CellResult | None = None
        # Re-entrant, because a signal handler may close the session in the middle of a call.
        self._busy, self._making_scratch = threading.RLock(), threading.RLock()
        self._is_in_call = False
        self._task_turn = TaskSlots(1)
        self._tickets: set[Ticket] = set()
        self._closed = False
        self._held = _Holdings()
        self._finalize = weakref.finalize(self, self._held.release)
        self._finalize.atexit = False  # The executor closes us then, once any cell has stopped.
        runtime.admit(self)

    @property
    def scratch(self) -> Path:
        """The session's working, home and temporary folder: empty at first, removed at close."""
        return Path(self._scratch())

    def run(self, code: str, timeout: float | None = None, stdin: str = "") -> CellResult:
        """Run one cell on top of the earlier ones. Whatever the cell does is in the result."""
        cell = self._cell(code, timeout, stdin)
        return self._call(lambda ticket: self._run(cell, ticket), Ticket())

    async def arun(self, code: str, timeout: float | None = None, stdin: str = "") -> CellResult:
        """`run` for asyncio. Cancelling it stops the cell."""
        cell = self._cell(code, timeout, stdin)
        return await self._acall(lambda ticket: self._run(cell, ticket))

    def step(self, text: str) -> str:
        """Run what is pending in the whole response so far. Returns the text to append, or ""."""
        return self._call(lambda ticket: self._step(text, ticket), Ticket())

    async def astep(self, text: str) -> str:
        """`step` for asyncio. Cancelling it stops the cell."""
        return await self._acall(lambda ticket: self._step(text, ticket))

    def close(self) -> None:
        """Stop any cell, end the session's processes and remove its scratch folder."""
        if self._held.pid != os.getpid():
            return
        self._cancel()
        with self._busy, self._making_scratch:
            if self._is_in_call:  # On this very thread. It closes the session as it unwinds.
                return
            self._finalize.detach()
            self._held.release()
        self._runtime.release(self)

    async def aclose(self) -> None:
        """`close` for asyncio."""
        self._cancel()
        await asyncio.wrap_future(in_thread(self.close))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _ascript(self, code: str, timeout: float, stdin: str) -> CellResult:
        """Run `code` as `python file.py` would. The session is good for nothing else afterwards."""
        script = replace(self._cell(code, timeout, stdin), role="script")
        return await self._acall(lambda ticket: self._run(script, ticket))

    def _cancel(self) -> None:
        self._closed = True
        for ticket in self._tickets.copy():
            ticket.cancel()

    def _check_open(self) -> None:
        if self._closed:
            raise ExecutorError("The session is closed.")
        if self._held.pid != os.getpid():
            raise ExecutorError("A session cannot be used in a forked child. Open a new one there.")

    def _scratch(self) -> str:
        with self._making_scratch:
            if self._held.scratch is None:
                self._check_open()
                self._held.scratch = self._runtime.kernels.new_scratch()
            return self._held.scratch

    def _cell(self, code: str, timeout: float | None = None, stdin: str = "") -> Cell:
        for name, text, limit in (
            ("cell", code, MAX_CELL_CHARS),
            ("stdin", stdin, MAX_STDIN_CHARS),
        ):
            if not isinstance(text, str):
                raise TypeError(f"The {name} must be a str, not {type(text).__name__}.")
            if len(text) > limit:
                raise InputError(
                    f"The {name} has {len(text):,} characters; the limit is {limit:,}."
                )
        if timeout is not None and not 0 < timeout < math.inf:
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        return Cell(code, self._cfg.timeout if timeout is None else timeout, stdin)

    def _call(self, work: Callable[[Ticket], T], ticket: Ticket) -> T:
        self._tickets.add(ticket)  # Before the check, so that `close` cannot miss it.
        try:
            self._check_open()
            with self._busy:
                return self._alone(work, ticket)
        except Cancelled:
            raise ExecutorError("The session was closed while a cell was running.") from None
        except OSError as error:
            raise ExecutorError(f"The system refused the executor: {error}") from error
        finally:
            self._tickets.discard(ticket)

    def _alone(self, work: Callable[[Ticket], T], ticket: Ticket) -> T:
        if self._is_in_call:
            raise ExecutorError("A signal handler cannot use a session that is running a cell.")
        try:
            self._is_in_call = True
            return work(ticket)
        finally:
            self._is_in_call = False
            if self._closed:
                self.close()

    async def _acall(self, work: Callable[[Ticket], T]) -> T:
        self._check_open()
        ticket = Ticket()
        # Threads would reach the session in any order.
        async with self._task_turn.here():
            try:
                return await asyncio.wrap_future(in_thread(lambda: self._call(work, ticket)))
            except asyncio.CancelledError:
                ticket.cancel()
                raise

    def _run(self, cell: Cell, ticket: Ticket) -> CellResult:
        with self._runtime.workers.turn(ticket):
            if self._held.kernel is None:
                is_script, memory_mb = cell.role == "script", self._max_memory_mb
                context = Context(self._cfg, self._scratch(), self._seed, memory_mb, is_script)
                self._held.kernel = self._runtime.kernels.new_kernel(context)
            result = self._held.kernel.run(cell, ticket)
        if self._cfg.state == "fresh":
            self._held.kernel.close()
        self.results.append(result)
        return result

    def _step(self, text: str, ticket: Ticket) -> str:
        self._reader = self._reader or Reader(self._cfg.markers)
        reading = self._reader.read(text)
        if not reading.pending or reading.n_outputs >= call_cap(self._cfg):
            return ""
        if reading.cells[: len(self._stepped)] != self._stepped:
            self._start_afresh()
        if self._cfg.state == "fresh" and len(self._stepped) < len(reading.cells):
            self._stepped = reading.cells[:-1]  # The last cell would not see their work.
        for cell in [self._cell(code) for code in reading.cells[len(self._stepped) :]]:
            self._last_step = self._run(cell, ticket)
            self._stepped.append(cell.code)
        assert self._last_step
        block = output_block(self._cfg, output_text(self._cfg, self._last_step))
        if reading.prose_fence:  # Left open, it would quote our block.
            block = f"{reading.prose_fence}\n{block}"
        return continuation(self._cfg, text, block, begun=reading.output_begun)

    def _start_afresh(self) -> None:
        self._stepped = []
        if self._held.kernel:
            self._held.kernel.close()
        for entry in os.listdir(self._scratch()):
            remove(os.path.join(self._scratch(), entry))
