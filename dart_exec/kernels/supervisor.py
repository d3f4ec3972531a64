"""The process that owns every running cell, so that nothing the caller does changes a result.

It is the subreaper and the session leader of all that is below it. So it can give a snapshot or a
branch a process group of its own, and a fork server's death orphans no kernel.
"""

import asyncio
import logging
import os
import pickle
import resource
import signal
import socket
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Any

from ..guest import cleanup
from ..guest.linux import libc
from . import framing
from .base import Action, Cell, Hello, SessionSpec
from .fork import ForkKernel
from .kernel import Kernel
from .launcher import Launcher
from .process import children
from .process.guest_process import CancelToken
from .process.procfs import Process
from .supervised_session import SupervisedSession

_TICK = 0.1
_LINGER_SECONDS = 120
"""How long a supervisor that a pool's workers share waits for the next of them."""


class Caller(asyncio.Protocol):
    """Serves one caller's connection: its sessions, and its bound on the cells that run at once."""

    def __init__(self, supervisor: "Supervisor") -> None:
        self._supervisor = supervisor
        self._frames = framing.Frames()
        self._hello: Hello | None = None
        self._sessions: dict[str, SupervisedSession] = {}
        self._unanswered: dict[int, CancelToken] = {}

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        if framing.is_stranger(transport.get_extra_info("socket")):
            transport.abort()
        self._supervisor.callers.add(self)
        self.send(None, None)

    def data_received(self, data: bytes) -> None:
        for frame in self._frames.feed(data):
            message = pickle.loads(frame)
            if self._hello:
                self._handle(*message)
            else:
                self._launcher = self._supervisor.launcher_for(message)
                self._program = self._launcher.filter_for(message)
                self._hello, self._workers = message, asyncio.Semaphore(message.workers)

    def connection_lost(self, error: Exception | None) -> None:
        if error and not isinstance(error, ConnectionError):
            print(repr(error), file=sys.stderr)  # The caller shows our output if we die.
        self._ending = asyncio.create_task(self.close())

    def send(self, number: int | None, value: object) -> None:
        if not self._transport.is_closing():
            self._transport.write(framing.pack((number, value)))

    async def close(self) -> None:
        self._transport.abort()
        await asyncio.gather(*(s.close() for s in self._sessions.values()), return_exceptions=True)
        if self._hello:
            cleanup.remove_all(self._hello.plan.scratch_dir, self._hello.prefix)
        self._supervisor.forget(self)

    def _handle(self, number: int, action: Action, fields: Any, argument: Any) -> None:
        """The answer is the pair of the request's number and a value or an error."""
        if action == "cancel":
            if token := self._unanswered.get(number):
                token.cancel()
                if not token.has_begun:  # What prepares for it goes on: that has no effects.
                    self._answer(number, None)
            else:  # It is answered already, or was never sent.
                self.send(number, None)
            return
        spec = SessionSpec(*fields)
        token = self._unanswered[number] = CancelToken()
        answer, session = partial(self._answer, number), self._session(spec)
        if action == "run":
            session.submit(partial(session.run, Cell(*argument), token), answer)
        elif action == "fork":
            branch = self._session(SessionSpec(*argument))
            session.submit(partial(session.fork, branch, token), answer)
        elif action == "restart":
            token.has_begun = True
            session.submit(session.restart, answer)
        else:
            token.has_begun = True
            session.close().add_done_callback(partial(self._closed, spec, number))

    def _closed(self, spec: SessionSpec, number: int, closing: asyncio.Task[None]) -> None:
        self._sessions.pop(spec.scratch, None)
        if error := closing.exception():
            logging.getLogger(__name__).error("A session was not closed cleanly: %s", error)
        self._answer(number, None)

    def _answer(self, number: int, value: object) -> None:
        if self._unanswered.pop(number, None):
            self.send(number, value)

    def _session(self, spec: SessionSpec) -> SupervisedSession:
        if spec.scratch not in self._sessions:
            kind: type[Kernel] = ForkKernel
            if self._launcher.plan.kernel == "jupyter":
                from .jupyter.kernel import JupyterKernel  # jupyter_client is slow to import.

                kind = JupyterKernel
            kernel = kind(self._launcher, spec, self._program)
            self._sessions[spec.scratch] = SupervisedSession(kernel, self._workers)
        return self._sessions[spec.scratch]


class Supervisor(logging.Handler):
    """Serves its callers until they or its owner are gone, and hands them its log."""

    def __init__(self, owner: int, is_shared: bool) -> None:
        super().__init__()
        self._owner, self._is_shared = owner, is_shared
        self.callers: set[Caller] = set()
        self._launcher: Launcher | None = None
        self._is_done = asyncio.Event()
        self._last_busy = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        for caller in self.callers:
            caller.send(None, (record.levelno, record.getMessage()))

    def launcher_for(self, hello: Hello) -> Launcher:
        """All callers of one supervisor have the same plan."""
        self._launcher = self._launcher or Launcher(hello.plan, hello.workers)
        return self._launcher

    def forget(self, caller: Caller) -> None:
        self.callers.discard(caller)
        if not self._is_shared:
            self._is_done.set()

    async def serve(self, line: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        if self._is_shared:
            await loop.create_unix_server(lambda: Caller(self), sock=line, backlog=1024)
        else:
            await loop.connect_accepted_socket(lambda: Caller(self), line)
        self._tick()
        await self._is_done.wait()
        for caller in list(self.callers):
            await caller.close()
        if launcher := self._launcher:
            launcher.servers.close()
            cleanup.end_descendants()
            for folder in {launcher.plan.scratch_dir, launcher.plan.socket_dir}:
                cleanup.remove_all(folder, launcher.prefix)
        os._exit(0)

    def _tick(self) -> None:
        asyncio.get_running_loop().call_later(_TICK, self._tick)
        children.reaper.reap()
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
