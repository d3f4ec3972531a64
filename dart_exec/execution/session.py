"""One transcript's state: its variables, its scratch folder and the cells it has run."""

import asyncio
import math
import operator
import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, Self, TypeVar

from ..config import dialect_of, validated
from ..dialects.calls import MAX_CELL_CHARS, Call
from ..errors import ConfigError, ExecutorError, InputError
from ..guest.cleanup import remove
from ..kernels.base import Cancelled, CancelToken, Cell, Context, Kernel
from ..kernels.outcome import PreambleFailed
from ..result import CellResult
from ..support.threads import LoopSemaphores, in_thread
from .notices import to_result
from .pending import Execute, PendingCalls
from .runtime import Runtime

MAX_STDIN_CHARS = 64_000_000

T = TypeVar("T")


class _Resources:
    """A session's kernel and folder, kept apart so that a forgotten session can be finalized."""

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
    """Runs cells that build on each other. Get one from `Executor.session`, and close it after use.

    Calls from several threads take turns, and those from one event loop keep their order.

    Attributes:
        results: The result of every cell that it has run, in order, unless `keep_results` is off.
    """

    def __init__(
        self,
        owner: object,
        runtime: Runtime,
        seed: int | None,
        max_memory_mb: int | None,
        keep_results: bool = True,
        is_script: bool = False,
    ) -> None:
        self.results: list[CellResult] = []
        self._owner = owner  # Keep the executor alive: its finalizer closes every session.
        self._runtime, self._cfg = runtime, runtime.cfg
        self._seed = None if seed is None else operator.index(seed)
        [own_limit] = validated({"max_memory_mb": max_memory_mb}).values()
        self._max_memory_mb = own_limit or self._cfg.max_memory_mb
        self._keeps_results, self._is_script = keep_results, is_script
        self._dialect = dialect_of(self._cfg)
        self._reader = self._dialect.reader()
        self._stepped: list[str] = []
        self._last_output = ""
        # Re-entrant, because a signal handler may close the session in the middle of a call.
        self._busy, self._making_scratch = threading.RLock(), threading.RLock()
        self._is_in_call = False
        self._task_order = LoopSemaphores(1)
        self._tokens: set[CancelToken] = set()
        self._closed = False
        self._held = _Resources()
        self._finalize = weakref.finalize(self, self._held.release)
        self._finalize.atexit = False  # The executor closes us then, once any cell has stopped.
        runtime.admit(self)

    @property
    def scratch(self) -> Path:
        """The session's working, home and temporary folder: empty at first, removed at close."""
        return Path(self._scratch())

    @property
    def closed(self) -> bool:
        """Whether it, or its executor, has been closed."""
        return self._closed

    def run(self, code: str, timeout: float | None = None, stdin: str = "") -> CellResult:
        """Run one cell on top of the earlier ones. Whatever the cell does is in the result."""
        cell = self._cell(code, timeout, stdin)
        return self._call(lambda token: self._run(cell, token), CancelToken())

    async def arun(self, code: str, timeout: float | None = None, stdin: str = "") -> CellResult:
        """`run` for asyncio. Cancelling it stops the cell."""
        cell = self._cell(code, timeout, stdin)
        return await self._acall(lambda token: self._run(cell, token))

    def step(self, text: str) -> str:
        """Run what is pending in the whole response so far. Returns the text to append, or ""."""
        return self._call(lambda token: self._step(text, token), CancelToken())

    async def astep(self, text: str) -> str:
        """`step` for asyncio. Cancelling it stops the cell."""
        return await self._acall(lambda token: self._step(text, token))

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

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A session cannot be copied or pickled: its variables live in another process."
            " Open a new one with `executor.session()`."
        )

    def _cancel(self) -> None:
        self._closed = True
        for token in self._tokens.copy():
            token.cancel()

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
        timeout = self._cfg.timeout if timeout is None else timeout
        return Cell(code, timeout, stdin, "script" if self._is_script else "cell")

    def _call(self, work: Callable[[CancelToken], T], token: CancelToken) -> T:
        self._tokens.add(token)  # Before the check, so that `close` cannot miss it.
        try:
            self._check_open()
            with self._busy:
                return self._exclusively(work, token)
        except Cancelled:
            raise ExecutorError("The session was closed while a cell was running.") from None
        except PreambleFailed as failure:
            why = to_result(failure.outcome).stderr
            raise ConfigError(f"The config's preamble failed:\n{why}") from None
        except OSError as error:
            raise ExecutorError(f"The system refused the executor: {error}") from error
        finally:
            self._tokens.discard(token)

    def _exclusively(self, work: Callable[[CancelToken], T], token: CancelToken) -> T:
        if self._is_in_call:
            raise ExecutorError("A signal handler cannot use a session that is running a cell.")
        try:
            self._is_in_call = True
            return work(token)
        finally:
            self._is_in_call = False
            if self._closed:
                self.close()

    async def _acall(self, work: Callable[[CancelToken], T]) -> T:
        self._check_open()
        token = CancelToken()
        # Threads would reach the session in any order.
        async with self._task_order.here():
            try:
                return await asyncio.wrap_future(in_thread(lambda: self._call(work, token)))
            except asyncio.CancelledError:
                token.cancel()
                raise

    def _run(self, cell: Cell, token: CancelToken) -> CellResult:
        with self._runtime.workers.slot(token):
            if self._held.kernel is None:
                context = Context(
                    self._cfg, self._scratch(), self._seed, self._max_memory_mb, self._is_script
                )
                self._held.kernel = self._runtime.kernels.new_kernel(context)
            outcome = self._held.kernel.run(cell, token)
        if self._cfg.state == "fresh":
            self._held.kernel.close()
        result = to_result(outcome, is_script=self._is_script)
        if self._keeps_results:
            self.results.append(result)
        return result

    def _step(self, text: str, token: CancelToken) -> str:
        reading = self._reader.read(text)
        pending = PendingCalls(self._cfg, reading.n_outputs)
        if not reading.pending or pending.is_at_cap:
            return ""
        if reading.cells[: len(self._stepped)] != self._stepped:
            self._start_afresh()
        if new := [Call(self._cell(code).code) for code in reading.cells[len(self._stepped) :]]:
            for call in new[:-1]:
                pending.add_context(call)
            pending.add(new[-1])
        while action := pending.next_action():
            if isinstance(action, Execute):
                pending.receive(self._run(self._cell(action.code), token))
                self._stepped.append(action.code)
            else:
                self._stepped, self._last_output = reading.cells, action.output
        return self._dialect.continuation(text, reading, self._last_output)

    def _start_afresh(self) -> None:
        self._stepped = []
        if self._held.kernel:
            self._held.kernel.close()
        for entry in os.listdir(self._scratch()):
            remove(os.path.join(self._scratch(), entry))
