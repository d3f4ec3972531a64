"""The process that owns every running cell, so that nothing the caller does changes a result.

It is the subreaper and the session leader of all that is below it. So it can give a snapshot or a
branch a process group of its own, and a fork server's death orphans no kernel.
"""

import asyncio
import logging
import os
import resource
import signal
import socket
import sys
import time
from contextlib import suppress

from ..guest import cleanup
from ..guest.linux import libc
from .base import Hello
from .caller import Caller
from .launcher import Launcher
from .messages import NO_REQUEST, Log
from .process.procfs import Process, end_descendants, reaper

_TICK = 0.1
_LINGER_SECONDS = 120
"""A supervisor that a process pool's workers share waits this long for a new worker."""


class Supervisor(logging.Handler):
    """Serves callers until they or the process that owns it are gone. It sends them its log."""

    def __init__(self, owner: int, is_shared: bool) -> None:
        super().__init__()
        self._owner, self._is_shared = owner, is_shared
        self.callers: set[Caller] = set()
        self._launcher: Launcher | None = None
        self._is_done = asyncio.Event()
        self._last_busy = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        for caller in self.callers:
            caller.send(NO_REQUEST, Log(record.levelno, record.getMessage()))

    def launcher_for(self, hello: Hello) -> Launcher:
        """All callers of one supervisor have the same plan."""
        self._launcher = self._launcher or Launcher(hello.plan, hello.workers)
        return self._launcher

    def _new_caller(self) -> Caller:
        return Caller(self.callers, self.launcher_for, self._on_caller_gone)

    def _on_caller_gone(self) -> None:
        if not self._is_shared:
            self._is_done.set()

    async def serve(self, line: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        if self._is_shared:
            await loop.create_unix_server(self._new_caller, sock=line, backlog=1024)
        else:
            await loop.connect_accepted_socket(self._new_caller, line)
        self._tick()
        await self._is_done.wait()
        for caller in list(self.callers):
            await caller.close()
        if launcher := self._launcher:
            launcher.servers.close()
            end_descendants()
            for folder in {launcher.plan.scratch_dir, launcher.plan.socket_dir}:
                cleanup.remove_all(folder, launcher.prefix)
        os._exit(0)

    def _tick(self) -> None:
        asyncio.get_running_loop().call_later(_TICK, self._tick)
        reaper.reap()
        if self.callers:
            self._last_busy = time.monotonic()
        # A forked child of the caller may hold its connection open, so end of file is not enough.
        if not self._owner_lives() or time.monotonic() > self._last_busy + _LINGER_SECONDS:
            self._is_done.set()

    def _owner_lives(self) -> bool:
        if not self._is_shared:
            return os.getppid() == self._owner
        try:
            owner = Process.find(self._owner)
        except OSError:  # We are out of descriptors, for now.
            return True
        return owner is not None and not owner.is_dead


def main(fd: str, owner: str) -> None:
    # Whatever the caller ignores or blocks is inherited, and would reach every cell.
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    # A scheduler sends SIGTERM to a whole job. We must outlive the caller to clean up after it.
    signal.signal(signal.SIGTERM, lambda *args: None)
    if sys.platform == "linux":
        with suppress(OSError):  # An old gVisor lacks it, and then no snapshot can be taken.
            libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for soft in (hard, 10_240):  # macOS has a lower ceiling than the one it reports.
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
            break
    line = socket.socket(fileno=int(fd))
    line.set_inheritable(False)
    is_shared = bool(line.getsockname())  # Only a socket that listens has a name.
    supervisor = Supervisor(int(owner), is_shared)
    logging.getLogger("dart_exec").addHandler(supervisor)
    logging.getLogger("dart_exec").setLevel(logging.INFO)
    asyncio.run(supervisor.serve(line))
