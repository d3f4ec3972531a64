"""The process that forks kernels, and fork servers with more libraries than its own.

For the fork kernel it is warm, and a fork of it is the kernel. For Jupyter a fork of it confines
itself and then executes the kernel's program.
"""

import gc
import os
import select
import signal
import socket
import time
import traceback
from contextlib import suppress

from . import wire
from .cleanup import Reaper
from .compat import RUNTIME_DIR
from .linux import confine, libc
from .python import warmup

_REAP_MS = 100
_DYING_SECONDS = 1


class ForkServer:
    """Forks for each request, and reaps the forks that have ended."""

    def __init__(self, channel: socket.socket, settings: wire.Message, fds: list[int]) -> None:
        self._channel, self._reaper = channel, Reaper()
        self._kernel = None
        if settings["kernel"] == "fork":
            from .fork_kernel import ForkKernel

            self._kernel = ForkKernel(settings)
        self._confinement = confine.Confinement(settings, *fds)
        self._get_ready()

    def serve(self) -> None:
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        while True:
            is_asked = poller.poll(_REAP_MS)
            self._reaper.reap()
            if is_asked:
                self._answer(*wire.receive(self._channel))

    def _get_ready(self) -> None:
        if self._kernel:
            self._kernel.rehearse()
        gc.collect()
        gc.freeze()  # Or each session's first collection would copy every page.
        self._confinement.measure()
        wire.send(self._channel, {"pid": os.getpid()})

    def _answer(self, request: wire.Message, fds: list[int]) -> None:
        line = fds[0]
        try:
            if "exit_code_of" in request:
                os.write(line, wire.pack({"exit_code": self._exit_code(request["exit_code_of"])}))
            # `os.fork` would also run Python's handlers, which touch a hundred pages to renew
            # locks that no other thread holds here, and a seed that we set anyway.
            elif not (libc.call("fork") if self._kernel else os.fork()):
                os.dup2(line, self._channel.fileno(), inheritable=False)
                os.close(fds.pop(0))
                self._become(request, fds)
        except OSError as error:
            with suppress(OSError):  # The supervisor may have given up.
                os.write(line, wire.pack({"fault": f"fork: {error}"}))
        for fd in fds:
            os.close(fd)

    def _exit_code(self, pid: int) -> int | None:
        deadline = time.monotonic() + _DYING_SECONDS
        # Its descriptors close a moment before it can be reaped.
        while (code := self._reaper.exit_code(pid)) is None and time.monotonic() < deadline:
            time.sleep(0.001)
        return code

    def _become(self, request: wire.Message, fds: list[int]) -> None:
        """In the fork. Only a new fork server returns."""
        try:
            if self._kernel and "libraries" in request:
                warmup.warm_up(request["libraries"], self._kernel.notebook)
            if "libraries" in request:
                return self._get_ready()
            self._become_kernel(request, *fds)
        except (EOFError, ConnectionError):
            pass
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def _become_kernel(
        self, job: wire.Message, lifeline: int, stdout: int, stderr: int, ruleset: int | None = None
    ) -> None:
        try:
            os.setpgid(0, 0)
            for target, fd in ((1, stdout), (2, stderr)):
                os.dup2(fd, target)
                os.close(fd)
            os.chdir(job["scratch"])
            os.environ["HOME"] = os.environ["TMPDIR"] = job["scratch"]
            os.environ[RUNTIME_DIR] = job["runtime_dir"]
            self._confinement.apply(job, ruleset)
        except Exception:
            wire.send(self._channel, {"fault": traceback.format_exc()})
            return
        wire.send(self._channel, {"pid": os.getpid(), "rss": self._confinement.rss})
        if self._kernel:
            self._kernel.serve(self._channel, lifeline, job)
        command, _ = wire.receive(self._channel)
        for name in command["unset"]:
            del os.environ[name]
        self._channel.set_inheritable(True)  # Its end of file tells that the kernel has died.
        os.execvpe(command["argv"][0], command["argv"], os.environ | command["env"])


def main(channel_fd: str) -> None:
    # gVisor hangs up on a stopped process group whenever one of its members is reaped.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    channel = socket.socket(fileno=int(channel_fd))
    channel.set_inheritable(False)
    with suppress(EOFError, ConnectionError):
        settings, fds = wire.receive(channel)
        warmup.ensure_bytecode()
        ForkServer(channel, settings, fds).serve()
    os._exit(0)
