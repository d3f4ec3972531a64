"""The fork kernel: a fork of a warm fork server, or of a snapshot."""

import logging
import signal
from contextlib import suppress
from functools import partial
from typing import Self

from ..errors import ExecutorError
from .base import START_SECONDS, Cell
from .kernel import INTERRUPT_SECONDS, Entry, Kernel, seed_cell
from .outcome import Reply, Stop, parse_reply
from .process.channel import BrokenChannel
from .process.fork_servers import Libraries
from .process.guest_process import CancelToken, GuestProcess
from .process.procfs import Process
from .process.snapshot import Snapshot

_log = logging.getLogger(__name__)

LIBRARIES = ("sympy", "numpy", "scipy")
"""A fork server has the first so many. Each makes every fork dearer, and saves far more in use."""
_MAX_REPLAY_SECONDS = 0.05
_LOAD_SHELL = Cell("get_ipython()", START_SECONDS, role="preamble")
_NO_CELL = Cell("", START_SECONDS)


class ForkKernel(Kernel):
    """Keeps the log exact, by taking a snapshot after each cell that is costly or not repeatable.

    While it needs none, the session can move to a fork server that has what a new cell needs.
    """

    _snapshot: Snapshot | None = None
    _depth: int
    """How many of `LIBRARIES` its fork server has."""
    _has_shell: bool

    async def prepare(self, cell: Cell) -> None:
        if self._process and not self._is_alive(self._process) and not self._is_exact:
            self._lose_state()  # Nobody could tell the model that cells were run twice.
        if (depth := _depth(cell.code)) > self._depth and self._can_move():
            self._depth = depth
            await self._end_process()
        await super().prepare(cell)

    @property
    def has_work_between_cells(self) -> bool:
        return self._process is not None and self._needs_snapshot()

    async def work_between_cells(self) -> None:
        if self._process and self._is_restored and await self._save():
            self._process.freeze()

    async def become_branch_of(self, parent: Self, token: CancelToken) -> None:
        await parent._snapshot_now()
        if parent._rollback_loses_threads():
            raise ExecutorError("The session cannot be forked: a cell's thread is still running.")
        await self.folder.copy_from(parent.folder)
        self._seed, self._depth = parent._seed, parent._depth
        self._has_lost_state = parent._has_lost_state
        self._snapshot = parent._snapshot and parent._snapshot.share()
        if self._spec.seed is not None:
            self._log.append(Entry(seed_cell(self._spec.seed), "ok"))
        # At once, since it copies the parent's nameless files as they are now.
        await self.prepare(_NO_CELL)
        if self._has_lost_state and not parent._has_lost_state:
            raise ExecutorError("The session cannot be forked: its snapshot was killed.")
        if self._snapshot and self._snapshot.has_nameless_files:
            self._is_exact = False  # Or a rollback would copy them anew from the parent.

    async def _snapshot_now(self) -> None:
        """Bring the whole state into a snapshot, so that a branch has nothing to replay."""
        is_current = self._is_exact and not self._log and not self._rollback_loses_threads()
        if self._snapshot and self._snapshot.is_alive and is_current:
            return
        process = await self._restore(_NO_CELL)
        try:
            await self._take_snapshot(process)
        except BrokenChannel:
            raise ExecutorError("The session cannot be forked: its kernel has died.") from None
        finally:
            process.freeze()

    async def _start(self) -> GuestProcess:
        if self._snapshot:
            with suppress(BrokenChannel):
                self.folder.make()
                origin = partial(self._snapshot.fork, self.folder.path)
                return await GuestProcess.start(origin, self._limits, self.folder)
            _log.warning("A snapshot was killed, and its session has lost its variables.")
            self._lose_state()
        libraries: Libraries = LIBRARIES[: self._depth] + ("IPython",) * self._has_shell
        return await self._launcher.launch(self._job(), self._limits, self.folder, libraries)

    async def _boot(self, process: GuestProcess) -> None:
        if not self._snapshot:
            await super()._boot(process)

    async def _attempt(
        self, process: GuestProcess, cell: Cell, token: CancelToken
    ) -> Reply | Stop | None:
        end = await self._send(process, cell, token, asks_for_shell=not self._has_shell)
        if isinstance(end, Stop) or end.status != "needs_shell":
            return end
        if self._has_shell:  # It is forged.
            return await process.crash()
        token.has_begun, self._has_shell = False, True
        if self._can_move():
            await self._end_process()
        # Importing IPython is our work, so it is not done on the cell's clock.
        elif isinstance(end := await self._execute(process, _LOAD_SHELL), Stop):
            return end
        else:
            self._is_exact = False
        return None

    async def _execute(
        self, process: GuestProcess, cell: Cell, token: CancelToken | None = None
    ) -> Reply | Stop:
        # A cell that is known to be quick must not fail its replay on a busy machine.
        timeout = START_SECONDS if self._is_exact else cell.timeout
        return await self._send(process, cell._replace(timeout=max(timeout, cell.timeout)), token)

    async def _send(
        self,
        process: GuestProcess,
        cell: Cell,
        token: CancelToken | None,
        asks_for_shell: bool = False,
    ) -> Reply | Stop:
        request = {"code": cell.code, "stdin": cell.stdin, "role": cell.role}
        process.thaw()
        try:
            process.channel.send(request | {"asks_for_shell": asks_for_shell})
        except BrokenChannel:
            return await process.crash()
        receive = _script_reply if cell.role == "script" else _reply
        return await process.await_reply(partial(receive, process), cell.timeout, token)

    async def _interrupt(self, process: GuestProcess) -> bool:
        process.group.signal(signal.SIGINT)
        end = await process.await_reply(partial(_reply, process), INTERRUPT_SECONDS)
        return isinstance(end, Reply)

    def _is_alive(self, process: GuestProcess) -> bool:
        return not process.channel.is_broken

    def _rollback_loses_threads(self) -> bool:
        return self._snapshot is not None and self._snapshot.loses_threads

    def _can_move(self) -> bool:
        return not self._snapshot and self._is_exact and not self._needs_snapshot()

    def _needs_snapshot(self) -> bool:
        if not self._plan.keeps_state:
            return False
        if self._snapshot and not self._snapshot.is_alive:
            return True
        return not self._is_exact or self._replay_seconds > _MAX_REPLAY_SECONDS

    async def _save(self) -> bool:
        if self._process and self._needs_snapshot():
            try:
                await self._take_snapshot(self._process)
            except (ExecutorError, OSError) as error:
                _log.info("A cell runs without a snapshot. %s", error)
            except BrokenChannel:
                if not self._is_exact:
                    self._lose_state()
                await self._end_process()
                return False
        return True

    async def _take_snapshot(self, process: GuestProcess) -> None:
        if not (facts := Process.find(process.group.leader)):
            raise BrokenChannel
        process.thaw()
        snapshot = await Snapshot.take(process, facts)
        self._drop_snapshot()
        self._snapshot = snapshot
        self._clear_log()

    def _count(self, reply: Reply) -> None:
        if reply.replay_seconds is None:
            self._is_exact = False
        else:
            self._replay_seconds += reply.replay_seconds

    def _clear_log(self) -> None:
        super()._clear_log()
        self._replay_seconds = 0.0

    def _forget(self) -> None:
        super()._forget()
        self._drop_snapshot()
        preamble = self._plan.preamble.code if self._plan.preamble else ""
        # A seeded session always has sympy: what it prints must not depend on whether it moved.
        self._depth = max(_depth(preamble), int(self._spec.seed is not None))
        self._has_shell = False

    def _drop_snapshot(self) -> None:
        snapshot, self._snapshot = self._snapshot, None
        if snapshot:
            snapshot.release()


def _depth(code: str) -> int:
    return max((depth for depth, name in enumerate(LIBRARIES, 1) if name in code), default=0)


def _reply(process: GuestProcess) -> Reply | None:
    message = process.channel.take()
    try:
        return None if message is None else parse_reply(message)
    except (ValueError, TypeError):
        raise BrokenChannel from None


def _script_reply(process: GuestProcess) -> Reply | None:
    """A script may `exec` another program, or close every descriptor. Then its exit answers."""
    try:
        return _reply(process)
    except BrokenChannel:
        if process.group.leader_is_running():
            return None
        raise
