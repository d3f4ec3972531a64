"""The fork kernel: a fork of a warm fork server, rolled back when a cell has to be killed."""

import time
from contextlib import suppress
from functools import partial

from pydantic import ValidationError

from ..result import Recovery
from .base import CancelToken, Cell, Context, check_preamble, preamble_of
from .libraries import WarmLibraries, depth_needed
from .outcome import Outcome, Reply, Stop
from .process.channel import BrokenChannel, Channel
from .process.fork_servers import ForkServers
from .process.guest_process import GuestProcess, reply_limit

_WAKE_SECONDS = 10


class _Snapshot:
    """The caller's line to the sleeping copy that a kernel makes of itself before a cell."""

    def __init__(self, context: Context) -> None:
        self.line = Channel(reply_limit(context))
        self._pid: int | None = None

    def pid(self, seconds: float = 0) -> int | None:
        """As the kernel claims it. `ProcessGroup` acts only on a pid that is really a member."""
        if self._pid is None:
            with suppress(BrokenChannel):
                if claim := self.line.read(4, seconds):
                    self._pid = int.from_bytes(claim)
        return self._pid


class ForkKernel:
    """Runs cells in a fork of the fork server, and rolls back one that has to be killed."""

    def __init__(self, servers: ForkServers, warm: WarmLibraries, context: Context) -> None:
        self._servers, self._warm, self._context = servers, warm, context
        self._depth = 0
        self._guest: GuestProcess | None = None
        self._has_state = False

    def run(self, cell: Cell, token: CancelToken) -> Outcome:
        if self._guest and self._guest.channel.is_broken():
            self._end_process()  # It was killed while idle, which is no fault of this cell.
        recovery = Recovery.RESET if self._has_state and not self._guest else None
        # Before the first cell there is nothing to save: a new fork is just as good.
        needs_copy = self._guest is not None
        guest = self._guest or self._start(cell, token)
        if (depth := depth_needed(cell.code)) > self._depth:
            self._warm.needed_late(depth)
        copy = _Snapshot(self._context) if needs_copy else None
        try:
            outcome = self._execute(guest, cell, copy, token)
        except BaseException:
            self._roll_back(guest, copy)
            self._rest(guest)
            raise
        seconds = guest.monitor.clock.wall
        if isinstance(outcome, Stop):
            if self._roll_back(guest, copy) or not self._has_state:
                recovery = Recovery.ROLLED_BACK
            else:
                recovery, self._has_state = Recovery.RESET, False
        else:
            self._has_state = True
            # Only now is the copy dropped, or a cell that ends at its deadline would lose both.
            if copy:
                guest.group.kill_one(copy.pid() or 0)
                copy.line.close()
        output = guest.capture.take()
        self._rest(guest)
        return Outcome(outcome, *output, seconds, recovery)

    def _start(self, first: Cell, token: CancelToken) -> GuestProcess:
        cfg = self._context.cfg
        self._depth = depth_needed(cfg.preamble + "\n" + first.code)
        libraries = self._warm.choose(self._depth, seeded=self._context.seed is not None)
        guest = GuestProcess.start(self._servers, self._context, token, libraries)
        try:
            if cfg.preamble:
                outcome = self._execute(guest, preamble_of(cfg), None, token)
                check_preamble(outcome, guest.capture.take())
        except BaseException:
            guest.close()
            raise
        self._guest = guest
        self._warm.live.add(self)
        return guest

    def _execute(
        self, guest: GuestProcess, cell: Cell, copy: _Snapshot | None, token: CancelToken
    ) -> Reply | Stop:
        request = {"code": cell.code, "stdin": cell.stdin, "role": cell.role}
        guest.thaw()
        guest.monitor.start(cell.timeout, copy.pid if copy else lambda: None)
        try:
            guest.channel.send(request, [copy.line.far_end.fileno()] if copy else [])
        except BrokenChannel:
            return guest.crash()
        finally:
            if copy:
                copy.line.far_end.close()
        receive = partial(_reply, guest.channel)
        if cell.role == "script":
            receive = partial(_script_reply, guest)
        return guest.await_reply(receive, guest.channel.socket.fileno(), token)

    def _roll_back(self, guest: GuestProcess, copy: _Snapshot | None) -> bool:
        """Kill the cell and let the copy take over. If it cannot, leave no kernel."""
        self._guest = None
        pid = copy.pid(_WAKE_SECONDS) if copy else None
        if copy and pid and guest.group.includes(pid):
            guest.group.kill_all_but(pid)
            guest.channel.close()
            guest.channel, guest.pid = copy.line, pid
            with suppress(OSError, BrokenChannel):
                copy.line.socket.send(b"!")
                if _reply(copy.line, _WAKE_SECONDS):
                    guest.monitor.tidy()
                    self._guest = guest
        elif copy:
            copy.line.close()
        return self._guest is not None

    def _rest(self, guest: GuestProcess) -> None:
        if self._guest:
            guest.freeze()
        else:
            guest.close()

    def _end_process(self) -> None:
        guest, self._guest = self._guest, None
        if guest:
            guest.close()

    def close(self) -> None:
        self._warm.live.discard(self)
        self._has_state = False
        self._end_process()


def _reply(channel: Channel, seconds: float) -> Reply | None:
    message = channel.receive(seconds)
    try:
        return None if message is None else Reply.model_validate_json(message)
    except ValidationError:
        raise BrokenChannel from None


def _script_reply(guest: GuestProcess, seconds: float) -> Reply | None:
    """A script may `exec` another program, or close every descriptor. Then its exit answers."""
    try:
        return _reply(guest.channel, seconds)
    except BrokenChannel:
        if not guest.group.is_running(guest.pid):
            raise
        time.sleep(seconds)
        return None
