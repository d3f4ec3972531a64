"""The Jupyter kernel: interrupted when a cell has to stop, or else restarted and replayed."""

import json
import resource
import secrets
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress

from ...errors import ExecutorError, InputError
from ...guest.cleanup import remove
from ...guest.linux.confine import MIB
from ...guest.wire import Message
from ...result import Recovery
from ..base import (
    KERNEL_SETTINGS,
    START_SECONDS,
    CancelToken,
    Cell,
    Context,
    check_preamble,
    preamble_of,
)
from ..outcome import Cause, Outcome, Reply, Stop
from ..process.channel import BrokenChannel
from ..process.fork_servers import ForkServers
from ..process.guest_process import GuestProcess
from ..process.monitor import TICK
from ..process.procfs import Process
from ..sandbox import seccomp
from ..sandbox.environment import guest_command
from .client import JupyterClient
from .kernelspecs import Kernelspec

_INTERRUPT_SECONDS = 0.5


class JupyterKernel:
    """Runs cells in a Jupyter kernel, and keeps their code in case it must be replayed."""

    def __init__(self, servers: ForkServers, context: Context, spec: Kernelspec | None) -> None:
        if spec and context.seed is not None:
            raise InputError("A seed needs one of our Python kernels, not a named kernelspec.")
        self._servers, self._context, self._spec = servers, context, spec
        self._live: tuple[GuestProcess, JupyterClient] | None = None
        self._forget()

    def _forget(self) -> None:
        self._history: list[Cell] = []
        self._lost_state = False
        # A replay must draw the same numbers again, even in a session that has no seed.
        self._seed = secrets.randbits(64) if self._context.seed is None else self._context.seed

    def run(self, cell: Cell, token: CancelToken) -> Outcome:
        if self._spec and cell.stdin:
            raise InputError("stdin needs one of our Python kernels, not a named kernelspec.")
        if self._live and not self._live[0].group.is_running(self._live[0].pid):
            self._end_process()  # It was killed while idle, which is no fault of this cell.
        guest, link = self._live or self._restore(token)
        try:
            outcome = _execute(guest, link, cell, token)
        except BaseException:
            self._settle(guest, self._interrupt(guest, link))
            raise
        seconds = guest.monitor.clock.wall
        recovery = Recovery.RESET if self._lost_state else None
        survives, self._lost_state = True, False
        if isinstance(outcome, Reply):
            self._history.append(cell)
        else:
            is_kept = outcome.cause is Cause.TIME and cell.role != "script"
            survives = is_kept and self._interrupt(guest, link)
            recovery = recovery or (Recovery.INTERRUPTED if survives else Recovery.REPLAYED)
        return Outcome(outcome, *self._settle(guest, survives), seconds, recovery)

    def _settle(self, guest: GuestProcess, survives: bool) -> tuple[str, str]:
        """Put the kernel to rest or end it, and return what the cell printed."""
        guest.freeze()
        output = guest.capture.take()
        if not survives:
            self._end_process()  # The restart waits until another cell needs it.
        return output

    def _interrupt(self, guest: GuestProcess, link: JupyterClient) -> bool:
        if self._spec and self._spec.interrupts_by_message:
            link.interrupt()
        else:
            guest.group.signal(signal.SIGINT)
        deadline = time.monotonic() + _INTERRUPT_SECONDS
        with suppress(BrokenChannel):
            while time.monotonic() < deadline:
                guest.capture.drain()
                if link.receive(0.005):
                    return True
        return False

    def _restore(self, token: CancelToken) -> tuple[GuestProcess, JupyterClient]:
        """Start a kernel, and replay in it the cells that ended by themselves."""
        guest, link = self._live = self._start(token)
        try:
            if self._context.cfg.preamble:
                outcome = _execute(guest, link, preamble_of(self._context.cfg), token)
                check_preamble(outcome, guest.capture.take())
            for cell in self._history:
                if isinstance(_execute(guest, link, cell, token), Stop):
                    self._end_process()
                    self._history, self._lost_state = [], True
                    return self._restore(token)
        except BaseException:
            self._end_process()
            raise
        return guest, link

    def _start(self, token: CancelToken) -> tuple[GuestProcess, JupyterClient]:
        settings = self._servers.settings
        folder = tempfile.mkdtemp(prefix=settings["scratch_prefix"], dir=settings["socket_dir"])
        with ExitStack() as always, ExitStack() as on_failure:
            always.callback(remove, folder)  # Once we are connected, nobody else can be.
            guest = GuestProcess.start(self._servers, self._context, token, folders=[folder])
            on_failure.callback(guest.close)
            link = JupyterClient(folder, guest.capture)
            on_failure.callback(link.close)
            try:
                guest.channel.send(self._program(folder, link.connection_file))
                _await_start(guest, link, token)
            except BrokenChannel:
                said = "".join(guest.capture.take())[-2000:]
                raise ExecutorError(f"The Jupyter kernel did not start. It said:\n{said}") from None
            self._limit_memory(guest)
            on_failure.pop_all()
        return guest, link

    def _program(self, folder: str, connection_file: str) -> Message:
        if spec := self._spec:
            argv = [word.replace("{connection_file}", connection_file) for word in spec.argv]
            # Our libraries would be wrong for another Python.
            unset = [] if argv[0] == sys.executable else ["PYTHONPATH"]
            return {"argv": argv, "env": spec.env, "unset": unset}
        settings = self._servers.settings
        options = {name: settings[name] for name in KERNEL_SETTINGS}
        options |= {"seed": self._seed, "late_filter": ""}
        if self._context.cfg.allow_network and settings["sandbox"] and seccomp.is_available():
            options["late_filter"] = seccomp.no_unix_sockets().hex()
            options["seccomp_call"] = seccomp.call_number("seccomp")
        argv = guest_command("jupyter_kernel", connection_file, json.dumps(options))
        return {"argv": argv, "env": {"IPYTHONDIR": folder}, "unset": []}

    def _limit_memory(self, guest: GuestProcess) -> None:
        """The limit is on what cells add, so it can only be set once the kernel is up."""
        limit_mb, process = self._context.max_memory_mb, Process.find(guest.pid)
        if limit_mb and process:
            guest.monitor.base_memory = sum(member.rss for member in guest.group.members())
            limit = process.data_size() + limit_mb * MIB
            with suppress(PermissionError):  # A lower limit is in force already.
                resource.prlimit(guest.pid, resource.RLIMIT_DATA, (limit, limit))

    def _end_process(self) -> None:
        live, self._live = self._live, None
        if live:
            live[1].close()
            live[0].close()

    def close(self) -> None:
        self._forget()
        self._end_process()


def _execute(
    guest: GuestProcess, link: JupyterClient, cell: Cell, token: CancelToken
) -> Reply | Stop:
    guest.thaw()
    guest.monitor.start(cell.timeout)
    link.execute(cell)
    return guest.await_reply(link.receive, None, token)


def _await_start(guest: GuestProcess, link: JupyterClient, token: CancelToken) -> None:
    deadline = time.monotonic() + START_SECONDS
    link.greet()
    while not link.receive(TICK):
        token.check()
        guest.capture.drain()
        if time.monotonic() > deadline or not guest.group.is_running(guest.pid):
            raise BrokenChannel
        if link.missed_status and not any(link.receive(TICK) for _ in range(3)):
            link.greet()
