"""One transcript's state: its variables, its scratch folder and the cells it has run."""

import asyncio
import operator
import secrets
import threading
import weakref
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

from ..config import validated
from ..errors import ExecutorError
from ..guest.messages import FunctionOffer
from ..guest.values import MAX_BYTES
from ..kernels.messages import (
    Evaluate,
    Finished,
    Fork,
    Open,
    Read,
    Restart,
    Run,
    RunScript,
    Set,
    SetUp,
    Write,
)
from ..result import CellResult, Recovery, was_stopped
from ..support.threads import LoopSemaphores
from .handle import Handle
from .host_functions import (
    Finish,
    Function,
    HostCalls,
    Offers,
    checked_functions,
    waiting_sessions,
)
from .inputs import FileContent, FileName, checked_cell, file_name, pack_file, pack_variables
from .journal import Journal
from .links.link import Exchange
from .links.site import Site
from .notices import to_result, with_value
from .pending import Execute
from .stepper import StartOver, Stepper


class Session:
    """Runs cells that build on each other. Get one from `Executor.session`, and close it after use.

    Calls from several threads take turns, and those from one event loop keep their order.

    Attributes:
        results: The result of every cell that it has run, in order, unless `keep_results` is off.
        functions: The caller's functions that cells may call, by name. It is read at each cell.
    """

    _RUN: ClassVar[type[Run | RunScript]] = Run
    _IS_DISPOSABLE: ClassVar[bool] = False

    def __init__(
        self,
        owner: object,
        site: Site,
        seed: int | None = None,
        max_memory_mb: int | None = None,
        keep_results: bool = True,
        set_up: SetUp | None = None,
        functions: Mapping[str, Function] | None = None,
        parent: Handle | None = None,
        libraries: tuple[str, ...] | None = None,
    ) -> None:
        self.results: list[CellResult] = []
        self.functions: dict[str, Function] = checked_functions(functions, set_up)
        self._offers = Offers()
        self._offers.of(self.functions)  # A wrong entry is refused now, and not at the first cell.
        self._owner = owner  # Keep the executor alive: its finalizer closes every session.
        self._site, self._cfg = site, site.cfg
        if max_memory_mb is not None:
            [max_memory_mb] = validated({"max_memory_mb": max_memory_mb}).values()
        self._keeps_results = keep_results
        self._journal = Journal(self._cfg.state == "kept")
        self._stepper: Stepper | None = None
        self._stepping = threading.RLock()
        self._task_order = LoopSemaphores(1)
        limit = max_memory_mb or self._cfg.max_memory_mb
        own_seed = secrets.randbits(63) if seed is None else operator.index(seed) % 2**64
        opening = Open(
            own_seed,
            seed is not None,
            limit,
            set_up,
            libraries=libraries,
            is_disposable=self._IS_DISPOSABLE,
        )
        if parent and seed is None:
            opening = replace(parent.opening, has_lost_state=False)
        self._handle = Handle(site, opening, parent)
        self._finalize = weakref.finalize(self, self._handle.abandon)
        self._finalize.atexit = False  # At exit the executor closes all its sessions.

    @property
    def scratch(self) -> Path:
        """The session's working, home and temporary folder: empty at first, removed at close.

        Ask for it again after a `fork`, since relatives' folders are moved.
        A remote session has none on this machine, and raises. Use `read` and `write` there.
        """
        return self._handle.scratch

    @property
    def closed(self) -> bool:
        """Whether it, or its executor, has been closed."""
        return self._handle.is_closed

    def run(self, code: str, timeout: float | None = None, stdin: str = "") -> CellResult:
        """Run one cell on top of the earlier ones. Whatever the cell does is in the result."""
        result: CellResult = self._handle.wait(self._cell(self._RUN, code, timeout, stdin))
        return result

    async def arun(self, code: str, timeout: float | None = None, stdin: str = "") -> CellResult:
        """`run` for asyncio. A cancellation is raised once the cell has stopped."""
        result: CellResult = await self._await(self._cell(self._RUN, code, timeout, stdin))
        return result

    def evaluate(self, code: str, timeout: float | None = None) -> CellResult:
        """As `run`, but the last expression is not shown: it is the result's `value`.

        If it is not plain data, or the cell does not get to it, `no_value` says so.
        """
        result: CellResult = self._handle.wait(self._cell(Evaluate, code, timeout))
        return result

    async def aevaluate(self, code: str, timeout: float | None = None) -> CellResult:
        """`evaluate` for asyncio."""
        result: CellResult = await self._await(self._cell(Evaluate, code, timeout))
        return result

    def set(self, /, **variables: object) -> None:
        """Bind variables to copies of these values, which must be picklable."""
        self._handle.wait(self._set(variables))

    async def aset(self, /, **variables: object) -> None:
        """`set` for asyncio."""
        await self._await(self._set(variables))

    def write(self, name: FileName, content: FileContent) -> None:
        """Put a file in the session's folder, making subfolders. A str is saved as UTF-8."""
        self._handle.wait(self._write(name, content))

    async def awrite(self, name: FileName, content: FileContent) -> None:
        """`write` for asyncio."""
        await self._await(self._write(name, content))

    def read(self, name: FileName, *, max_bytes: int = MAX_BYTES) -> bytes:
        """A file from the session's folder. One that is missing or larger is an `InputError`."""
        data: bytes = self._handle.wait(self._read(name, max_bytes))
        return data

    async def aread(self, name: FileName, *, max_bytes: int = MAX_BYTES) -> bytes:
        """`read` for asyncio."""
        data: bytes = await self._await(self._read(name, max_bytes))
        return data

    def step(self, text: str) -> str:
        """Run what is pending in the whole response so far. Returns the text to append, or ""."""
        self._check_not_waiting()
        with self._stepping, closing(self._step(text)) as steps:
            while isinstance(step := next(steps), Exchange):
                self._handle.wait(step)
            return step

    async def astep(self, text: str) -> str:
        """`step` for asyncio. Cancelling it stops the cell."""
        self._check_not_waiting()
        async with self._task_order.here():
            while not self._stepping.acquire(blocking=False):  # Another thread is in `step`.
                await asyncio.sleep(0.005)
            try:
                with closing(self._step(text)) as steps:
                    while isinstance(step := next(steps), Exchange):
                        await self._handle.await_(step)
                    return step
            finally:
                self._stepping.release()

    def fork(self, seed: int | None = None) -> "Session":
        """Branch off a new session, with the same variables and a copy of the folder.

        Args:
            seed: Gives the branch new random numbers. Without one it draws what this session would.
        """
        link = self._handle.connect()
        branch = self._new_branch(seed)
        try:
            self._handle.wait(self._fork(branch, seed), link)
        except BaseException:
            branch.close()
            raise
        return branch

    async def afork(self, seed: int | None = None) -> "Session":
        """`fork` for asyncio."""
        self._check_not_waiting()
        async with self._task_order.here():
            link = await self._handle.aconnect()
            branch = self._new_branch(seed)
            try:
                await self._handle.await_(self._fork(branch, seed), link)
            except BaseException:
                await branch.aclose()
                raise
        return branch

    def close(self) -> None:
        """Stop any cell, end the session's processes and remove its scratch folder."""
        self._handle.close()
        self._finalize.detach()

    async def aclose(self) -> None:
        """`close` for asyncio."""
        try:
            await self._handle.aclose()
        finally:
            self._finalize.detach()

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
            " Use `session.fork()`, or open a new one with `executor.session()`."
        )

    def _check_not_waiting(self) -> None:
        if self._handle.id in waiting_sessions():
            raise ExecutorError(
                "A host function cannot run code in the session whose cell is waiting for it."
                " It can `read` and `write` there, and can open other sessions."
            )

    async def _await(self, exchange: Exchange) -> Any:
        # A cell that waits for a host function has the turn, and that may be waiting for a file.
        if isinstance(exchange.request, Read | Write) and self._handle.is_in_host_call:
            return await self._handle.await_(exchange)
        async with self._task_order.here():
            return await self._handle.await_(exchange)

    def _host(self) -> tuple[HostCalls, tuple[FunctionOffer, ...]]:
        """The functions as they are now, for a request that may run code."""
        self._check_not_waiting()
        functions = dict(self.functions)
        return HostCalls(self._handle.id, functions), self._offers.of(functions)

    def _cell(
        self,
        kind: type[Run | RunScript],
        code: str,
        timeout: float | None,
        stdin: str = "",
        then: Callable[[CellResult], None] = lambda result: None,
    ) -> Exchange:
        fields = checked_cell(self._cfg, code, timeout, stdin)
        host, offers = self._host()
        request = kind(*fields, offers) if issubclass(kind, Run) else kind(*fields)
        results, steps = self.results if self._keeps_results else [], self._journal.steps

        def keep(event: Finished) -> CellResult:
            results.append(result := _result_of(event, kind, host.finish))
            if result.recovery is Recovery.RESET:
                del steps[:]
            steps.append(hash(code))
            then(result)
            return result

        return Exchange(self._handle.id, request, keep, host)

    def _set(self, variables: dict[str, object]) -> Exchange:
        host, offers = self._host()
        self._journal.steps.append(0)
        return Exchange(self._handle.id, Set(pack_variables(variables), offers), host=host)

    def _write(self, name: FileName, content: FileContent) -> Exchange:
        self._journal.steps.append(0)
        return Exchange(self._handle.id, pack_file(self._cfg, name, content))

    def _restart(self, then: Callable[[], None]) -> Exchange:
        def forget(_: Finished) -> None:
            del self._journal.steps[:]
            then()

        return Exchange(self._handle.id, Restart(), forget)

    def _read(self, name: FileName, max_bytes: int) -> Exchange:
        request = Read(file_name(name), min(operator.index(max_bytes), MAX_BYTES))
        return Exchange(self._handle.id, request, lambda event: event.data)

    def _new_branch(self, seed: int | None) -> "Session":
        ours = self._handle.opening
        options = ours.max_memory_mb, self._keeps_results, ours.set_up, self.functions
        return Session(self._owner, self._site, seed, *options, self._handle)

    def _fork(self, branch: "Session", seed: int | None) -> Exchange:
        def inherit(_: Finished) -> None:
            branch.results += self.results
            branch._journal.steps += self._journal.steps  # noqa: SLF001
            branch._stepper = self._stepper and self._stepper.copy()  # noqa: SLF001

        handle = branch._handle  # noqa: SLF001
        host, offers = self._host()
        request = Fork(handle.id, None if seed is None else handle.opening.seed, offers)
        return Exchange(self._handle.id, request, inherit, host)

    def _step(self, text: str) -> Generator[Exchange | str, None, None]:
        """Yields each request that is to be made, and at last the text to append."""
        self._handle.check_open()
        stepper = self._stepper = self._stepper or Stepper(self._cfg)
        for action in stepper.actions(text, partial(checked_cell, self._cfg)):
            if isinstance(action, StartOver):
                yield self._restart(stepper.forget)
            elif isinstance(action, Execute):
                exchange = self._cell(Run, action.code, action.timeout)
                try:
                    yield exchange
                finally:
                    # There is also a result if the cell ended just as it was cancelled.
                    if isinstance(exchange.value, CellResult):
                        stepper.receive(action, exchange.value)
            else:
                yield action


class ScriptSession(Session):
    """A session whose code runs as a script, for a caller that also needs the script's folder."""

    _RUN = RunScript


def _result_of(event: Finished, kind: type[Run | RunScript], finish: Finish | None) -> CellResult:
    assert event.outcome
    result = to_result(event.outcome, is_script=kind is RunScript)
    if finish and not was_stopped(result):  # An error after it does not take the value away.
        return replace(result, finished=True, value=finish.value)
    return with_value(result, event.outcome) if kind is Evaluate else result
