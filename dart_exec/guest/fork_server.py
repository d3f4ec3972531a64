"""The process that starts kernels, reaps them, and cleans up when the caller is gone.

For the fork kernel it is warm, and a fork of it is the kernel. For Jupyter a fork of it confines
itself and then executes the kernel's program.
"""

import fcntl
import gc
import glob
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from . import cleanup, wire
from .linux import confine, libc
from .python import warmup

_TICK_MS = 100
_REMEMBERED_EXITS = 4096


class ForkServer:
    """Forks a kernel for each request, and reaps those that have ended."""

    def __init__(self, channel: socket.socket, lifeline: int, settings: wire.Message) -> None:
        self._channel, self._lifeline, self._settings = channel, lifeline, settings
        self.kernels: set[int] = set()
        self._spare: socket.socket | None = None
        self._exit_codes: dict[int, int] = {}
        self._serve: Callable[[socket.socket, int | None], None] | None = None
        if settings["kernel"] == "fork":
            from . import fork_kernel

            self._serve = partial(fork_kernel.serve, fork_kernel.prepare(settings))
        self._confinement = confine.Confinement(settings)
        gc.collect()
        gc.freeze()  # Or each session's first collection would copy every page.

    def serve(self) -> None:
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        # A forked child of the caller may hold our channel open, so end of file is not enough.
        while os.getppid() == self._settings["caller"]:
            ready = poller.poll(_TICK_MS)
            self._reap()
            if not ready:
                continue
            request, fds = wire.receive(self._channel)
            with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fds[0]) as line:
                if "exit_code_of" in request:
                    _tell(line, {"exit_code": self._exit_code(request["exit_code_of"])})
                else:
                    self._hand_over(request, line, fds)
            with suppress(OSError):  # The next session will try again, and be told.
                self._spare = self._spare or self._fork_spare()

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = child
                self.kernels.discard(pid)
                self._exit_codes.pop(pid, None)
                self._exit_codes[pid] = os.waitstatus_to_exitcode(status)
                if len(self._exit_codes) > _REMEMBERED_EXITS:
                    del self._exit_codes[next(iter(self._exit_codes))]

    def _exit_code(self, pid: int) -> int | None:
        deadline = time.monotonic() + 0.5
        with suppress(OSError):
            while time.monotonic() < deadline:
                os.kill(pid, 0)  # Its descriptors close a moment before it can be reaped.
                time.sleep(0.001)
                self._reap()
        return self._exit_codes.pop(pid, None)

    def _hand_over(self, job: wire.Message, line: socket.socket, fds: list[int]) -> None:
        spare, self._spare = self._spare, None
        try:
            if spare:
                with spare, suppress(ConnectionError):  # It has been killed.
                    return wire.send(spare, job, fds)
            with self._fork_spare(*fds) as spare:
                wire.send(spare, job, fds)
        except OSError as error:
            _tell(line, {"fault": f"fork: {error}"})
        finally:
            for fd in fds[1:]:
                os.close(fd)

    def _fork_spare(self, *not_its_own: int) -> socket.socket:
        """The next kernel is forked, and confined as far as it can be, before it is asked for."""
        ours, theirs = socket.socketpair()
        with theirs:
            # `os.fork` would also run Python's handlers, which touch a hundred pages to renew
            # locks that no other thread holds here, and a seed that we set anyway.
            if not (pid := libc.call("fork") if self._serve else os.fork()):
                try:
                    for fd in (ours.detach(), self._channel.detach(), *not_its_own):
                        os.close(fd)
                    self._become_kernel(theirs)
                finally:
                    os._exit(1)
        self.kernels.add(pid)
        return ours

    def _become_kernel(self, parent: socket.socket) -> None:
        fault = ""
        try:
            os.setsid()
            _die_with_caller(self._lifeline)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._confinement.begin()
        except Exception:
            fault = traceback.format_exc()
        with parent:
            job, (line_fd, *outputs) = wire.receive(parent)
        line = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, line_fd)
        try:
            for target, fd in enumerate(outputs, 1):
                os.dup2(fd, target)
                os.close(fd)
            os.set_inheritable(line_fd, False)
            os.chdir(job["scratch"])
            os.environ["HOME"] = os.environ["TMPDIR"] = job["scratch"]
            self._confinement.finish(job)
        except Exception:
            fault = fault or traceback.format_exc()
        if fault:
            _tell(line, {"fault": fault})
            return
        try:
            wire.send(line, {"pid": os.getpid(), "rss": self._confinement.rss})
            if self._serve:
                self._serve(line, job["seed"])
            # Wait until the caller knows our pid, or a cancelled start would leave us running.
            program, _ = wire.receive(line)
            for name in program["unset"]:
                del os.environ[name]
            os.execvpe(program["argv"][0], program["argv"], os.environ | program["env"])
        except Exception:
            traceback.print_exc(limit=0)


def _tell(line: socket.socket, message: wire.Message) -> None:
    with suppress(OSError):  # The caller may have given up.
        wire.send(line, message)


def _die_with_caller(lifeline: int) -> None:
    """Have Linux kill this process group when the lifeline closes, even if we are dead by then."""
    if sys.platform == "linux":
        with suppress(FileNotFoundError):
            # The owner belongs to an open file, so each kernel must open the pipe anew.
            own = os.open(f"/proc/self/fd/{lifeline}", os.O_RDONLY | os.O_NONBLOCK)
            os.dup2(own, lifeline)
            os.close(own)
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def main(channel_fd: str, lifeline: str) -> None:
    # A scheduler sends SIGTERM to a whole job. We must outlive the caller to clean up after it.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Whatever the caller ignores or blocks is inherited, and would reach every cell.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    if sys.platform == "linux":
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)
    channel = socket.socket(fileno=int(channel_fd))
    settings, _ = wire.receive(channel)
    try:
        warmup.ensure_bytecode()
        server = ForkServer(channel, int(lifeline), settings)
        with suppress(EOFError, ConnectionError):
            server.serve()
    except BaseException:
        # The caller lives on, and other servers' sessions with it: leave their folders.
        traceback.print_exc()
        os._exit(1)
    cleanup.end_descendants(server.kernels)
    for folder in set(settings["temp_dirs"]):
        for path in glob.glob(glob.escape(os.path.join(folder, settings["scratch_prefix"])) + "*"):
            cleanup.remove(path)
    os._exit(0)
