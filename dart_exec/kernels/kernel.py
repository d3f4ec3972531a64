"""What the two kernels share: running a cell, and recovering from one that had to be stopped.

A session's state is an origin (a new kernel, or a snapshot) and a log of the cells run since.
The log is *exact* while replaying it cannot be told from never having lost the process.

| after | the process | the log | the model is told |
| --- | --- | --- | --- |
| a cell that ended by itself | is frozen | gains the cell | nothing |
| a stop, with an exact log | is killed | is replayed for the next cell | `rolled_back` |
| a timeout, if it yields to SIGINT | is frozen | is no longer exact | `interrupted` |
| any other stop | is killed | is replayed for the next cell | `replayed` |
| a replay that fails | is killed | is dropped with its origin | `reset` |
"""

import os
import secrets
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple, Self

from ..guest.linux.confine import MIB
from ..result import Recovery
from .base import Cell, SessionSpec
from .launcher import Launcher
from .outcome import Cause, Outcome, PreambleFailed, Reply, Stop
from .process.guest_process import CancelToken, GuestProcess
from .process.scratch import Folder

INTERRUPT_SECONDS = 0.5
_MAX_LOG_CHARS = 2**26
_DISK_ERRORS = ("OSError", "FileNotFoundError", "OperationalError")  # tempfile's, and sqlite's.


class Entry(NamedTuple):
    """A cell in the log, and how it ended."""

    cell: Cell
    status: str


class Kernel(ABC):
    """Runs one session's cells. The supervisor calls one of its coroutines at a time."""

    def __init__(self, launcher: Launcher, spec: SessionSpec, program: str) -> None:
        self._launcher, self._plan, self._spec = launcher, launcher.plan, spec
        self._program = program
        self._limits = replace(self._plan.limits, max_memory_mb=spec.max_memory_mb)
        self.folder = Folder(spec.scratch, spec.branches, knows_relatives=not spec.has_lost_state)
        self._process: GuestProcess | None = None
        self._is_restored = False
        self._forget()
        self._has_lost_state = spec.has_lost_state

    async def prepare(self, cell: Cell) -> None:
        """Get a process for `cell`. That may mean a wait for a fork server, without a worker."""
        if self._process and not self._is_alive(self._process):
            await self._end_process()  # It was killed while idle, which is no fault of this cell.
        if not self._process:
            self._process, self._is_restored = await self._start(), False

    async def run(self, cell: Cell, token: CancelToken) -> Outcome | None:
        """None if the cell was cancelled. It has stopped by then."""
        if cell.role == "script":
            cell = cell._replace(code=self.folder.save_script(cell.code))
        end: Reply | Stop | None = None
        while end is None:
            process = await self._restore(cell)
            if not await self._save():
                continue
            if token.is_cancelled:
                process.freeze()
                return None
            token.has_begun = True
            end = await self._attempt(process, cell, token)
        return await self._conclude(process, cell, end)

    async def _conclude(
        self, process: GuestProcess, cell: Cell, end: Reply | Stop
    ) -> Outcome | None:
        seconds = process.monitor.clock.wall
        recovery = Recovery.RESET if self._has_lost_state else None
        survives = isinstance(end, Reply)
        if isinstance(end, Reply):
            self._record(cell, end)
        else:
            way = await self._recovery(process, cell, end)
            survives, recovery = way is Recovery.INTERRUPTED, recovery or way
        lost_threads = not survives and self._rollback_loses_threads()
        if survives:
            process.freeze()
        else:
            process.group.kill()
        stdout, stderr = process.capture.take()
        if cell.role == "script":  # Equal requests are to get equal answers.
            stderr = stderr.replace(self.folder.path + os.sep, "")
        if not self._plan.keeps_state or cell.role == "script":
            await self.restart()
        elif not survives:
            await self._end_process()
        if isinstance(end, Stop) and end.cause is Cause.SCRATCH:
            await self.folder.trim((self._limits.max_scratch_mb or 0) * MIB)
        if isinstance(end, Stop) and end.cause is Cause.CANCELLED:
            self._has_lost_state = recovery is Recovery.RESET  # The next cell must tell.
            return None
        may_be_the_disk = isinstance(end, Reply) and (
            end.exception in _DISK_ERRORS or (cell.role == "script" and end.exit_code)
        )
        if may_be_the_disk:
            await self.folder.check_disk()
        self._has_lost_state = False
        return Outcome(end, stdout, stderr, seconds, recovery, lost_threads)

    @property
    def has_work_between_cells(self) -> bool:
        return False

    async def work_between_cells(self) -> None:  # noqa: B027
        """Do now what the next cell would otherwise wait for."""

    @abstractmethod
    async def become_branch_of(self, parent: Self, token: CancelToken) -> None:
        """Take on a copy of the parent's state and folder. Raises if it would not be true."""

    async def restart(self) -> None:
        """End the session's processes and forget its state. The next cell starts afresh."""
        self._forget()
        await self._end_process()

    @abstractmethod
    async def _start(self) -> GuestProcess:
        """A process in the state of the origin."""

    @abstractmethod
    async def _execute(
        self, process: GuestProcess, cell: Cell, token: CancelToken | None = None
    ) -> Reply | Stop: ...

    @abstractmethod
    async def _interrupt(self, process: GuestProcess) -> bool:
        """Whether the cell has stopped and the kernel lives on."""

    @abstractmethod
    def _is_alive(self, process: GuestProcess) -> bool: ...

    async def _boot(self, process: GuestProcess) -> None:
        """Make a new kernel ready for the first cell of the log."""
        if preamble := self._plan.preamble:
            end = await self._execute(process, preamble)
            if isinstance(end, Stop) or end.status != "ok":
                raise PreambleFailed(Outcome(end, *process.capture.take()))
            self._count(end)

    async def _attempt(
        self, process: GuestProcess, cell: Cell, token: CancelToken
    ) -> Reply | Stop | None:
        """None if the cell has not run, and is to be tried again."""
        return await self._execute(process, cell, token)

    async def _save(self) -> bool:
        """Make the log exact, if that can be done. False if the process was lost in trying."""
        return True

    def _rollback_loses_threads(self) -> bool:
        return False

    def _count(self, reply: Reply) -> None:
        """Take note of a cell that a replay would have to run."""
        self._is_exact = False

    def _forget(self) -> None:
        # A replay must draw the same numbers again, even in a session that has no seed.
        self._seed = secrets.randbits(64) if self._spec.seed is None else self._spec.seed
        self._has_lost_state = False
        self._clear_log()

    def _clear_log(self) -> None:
        self._log: list[Entry] = []
        self._log_chars = 0
        self._is_exact = self._plan.kernel == "fork"

    def _lose_state(self) -> None:
        self._forget()
        self._has_lost_state = True

    def _record(self, cell: Cell, reply: Reply) -> None:
        self._count(reply)
        self._log_chars += len(cell.code) + len(cell.stdin) + 100
        if self._log_chars <= _MAX_LOG_CHARS:
            self._log.append(Entry(cell, reply.status))
        else:
            self._is_exact = False

    async def _recovery(self, process: GuestProcess, cell: Cell, stop: Stop) -> Recovery:
        # Without state there is nothing to roll back to but a new fork.
        rolls_back = self._is_exact or (self._plan.kernel == "fork" and not self._plan.keeps_state)
        if rolls_back:
            tries_interrupt = self._plan.interrupts and stop.cause is Cause.TIME
        else:
            tries_interrupt = stop.cause in (Cause.TIME, Cause.CANCELLED)
        if tries_interrupt and cell.role != "script" and await self._interrupt(process):
            self._is_exact = False
            return Recovery.INTERRUPTED
        if self._log_chars > _MAX_LOG_CHARS:
            self._forget()
            return Recovery.RESET
        return Recovery.ROLLED_BACK if rolls_back else Recovery.REPLAYED

    async def _restore(self, cell: Cell) -> GuestProcess:
        """The session's process, in the session's state; or in none, if that is lost."""
        while True:
            await self.prepare(cell)
            process = self._process
            assert process
            if self._is_restored or await self._replay(process) is not None:
                return process
            self._lose_state()

    async def _replay(self, process: GuestProcess) -> bool | None:
        """Whether each cell ended as it did before. None if one had to be stopped."""
        agrees = True
        try:
            await self._boot(process)
            for cell, status in self._log:
                end = await self._execute(process, cell)
                if isinstance(end, Stop):
                    await self._end_process()
                    return None
                agrees &= end.status == status
        except BaseException:
            await self._end_process()
            raise
        process.capture.take()
        self._is_restored = True
        return agrees

    async def _end_process(self) -> None:
        process, self._process = self._process, None
        if process:
            await process.close()

    def _job(self) -> dict[str, object]:
        return {
            "scratch": self.folder.path,
            "runtime_dir": self.folder.branches,
            "seed": self._seed,
            "max_memory_mb": self._spec.max_memory_mb,
            "is_script": self._spec.is_script,
            "filter": self._program,
        }


def seed_cell(seed: int) -> Cell:
    return Cell(str(seed), timeout=60, role="seed")
