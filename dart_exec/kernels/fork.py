"""The fork kernel: a fork of a warm template, rolled back when a cell has to be killed."""

import time
from contextlib import suppress
from functools import partial

from pydantic import ValidationError

from ..result import CellResult, Recovery
from .base import Cell, Context, Reply, Stop, Ticket, check_preamble, preamble_of, result_of
from .libraries import Forecast, depth_needed
from .process.channel import BrokenChannel, Channel
from .process.fork_servers import Templates
from .process.guest_process import GuestProcess, reply_limit

_WAKE_SECONDS = 10


class _Copy:
    """The caller's line to the sleeping copy that a kernel makes of itself before a cell."""

    def __init__(self, context: Context) -> None:
        self.line = Channel(reply_limit(context))
        self._pid: int | None = None

    def pid(self, seconds: float = 0) -> int | None:
        """As the kernel claims it. `Family` acts only on a pid that is really a member."""
        if self._pid is None:
            with suppress(BrokenChannel):
                if claim := self.line.read(4, seconds):
                    self._pid = int.from_bytes(claim)
        return self._pid


class ForkKernel:
    def __init__(self, templates: Templates, forecast: Forecast, context: Context) -> None:
        self._templates, self._forecast, self._context = templates, forecast, context
        self._depth = 0
        self._guest: GuestProcess | None = None
        self._has_state = False

    def run(self, cell: Cell, ticket: Ticket) -> CellResult:
        if self._guest and self._guest.channel.is_broken():
            self._end_process()  # It was killed while idle, which is no fault of this cell.
        recovery = Recovery.RESET if self._has_state and not self._guest else None
        # Before the first cell there is nothing to save: a new fork is just as good.
        needs_copy = self._guest is not None
        guest = self._guest or self._start(cell, ticket)
        if (depth := depth_needed(cell.code)) > self._depth:
            self._forecast.needed_late(depth)
        copy = _Copy(self._context) if needs_copy else None
        try:
            outcome = self._execute(guest, cell, copy, ticket)
        except BaseException:
            self._roll_back(guest, copy)
            self._rest(guest)
            raise
        seconds = guest.watch.clock.wall
        if isinstance(outcome, Stop):
            if self._roll_back(guest, copy) or not self._has_state:
                recovery = Recovery.ROLLED_BACK
            else:
                recovery, self._has_state = Recovery.RESET, False
        else:
            self._has_state = True
            # Only now is the copy dropped, or a cell that ends at its deadline would lose both.
            if copy:
                guest.family.kill_one(copy.pid() or 0)
                copy.line.close()
        output = guest.capture.take()
        self._rest(guest)
        return result_of(outcome, output, seconds, recovery)

    def _start(self, first: Cell, ticket: Ticket) -> GuestProcess:
        cfg = self._context.cfg
        self._depth = depth_needed(cfg.preamble + "\n" + first.code)
        libraries = self._forecast.choose(self._depth, seeded=self._context.seed is not None)
        guest = GuestProcess.start(self._templates, self._context, ticket, libraries)
        try:
            if cfg.preamble:
                outcome = self._execute(guest, preamble_of(cfg), None, ticket)
                check_preamble(outcome, guest.capture.take())
        except BaseException:
            guest.close()
            raise
        self._guest = guest
        self._forecast.live.add(self)
        return guest

    def _execute(
        self, guest: GuestProcess, cell: Cell, copy: _Copy | None, ticket: Ticket
    ) -> Reply | Stop:
        request = {"code": cell.code, "stdin": cell.stdin, "role": cell.role}
        guest.thaw()
        guest.watch.start(cell.timeout, copy.pid if copy else lambda: None)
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
        return guest.await_reply(receive, guest.channel.socket.fileno(), ticket)

    def _roll_back(self, guest: GuestProcess, copy: _Copy | None) -> bool:
        """Kill the cell and let the copy take over. If it cannot, leave no kernel."""
        self._guest = None
        pid = copy.pid(_WAKE_SECONDS) if copy else None
        if copy and pid and guest.family.includes(pid):
            guest.family.kill_all_but(pid)
            guest.channel.close()
            guest.channel, guest.pid = copy.line, pid
            with suppress(OSError, BrokenChannel):
                copy.line.socket.send(b"!")
                if _reply(copy.line, _WAKE_SECONDS):
                    guest.watch.tidy()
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
        self._forecast.live.discard(self)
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
        if not guest.family.is_running(guest.pid):
            raise
        time.sleep(seconds)
        return None
