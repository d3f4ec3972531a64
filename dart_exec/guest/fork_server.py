"""The process that forks kernels, and fork servers with more modules than its own.

For the fork kernel it is warm, and a fork of it is the kernel. For Jupyter a fork of it confines
itself and then executes the kernel's program.
"""

import fcntl
import gc
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import assert_never

from . import wire
from .cleanup import Reaper, split_off
from .compat import RUNTIME_DIR
from .linux import confine, init, inventory, libc, namespaces
from .linux.held_files import Move
from .linux.holdings import Holdings
from .messages import ExecOrder, ForkServerOrder, KernelOrder, ServerOrder, ServerSettings
from .python import warmup

_REAP_MS = 100
_HUGE_PAGE, _MADV_COLLAPSE = 2**21, 25


class ForkServer:
    """Forks for each order, and reaps the forks that have ended."""

    def __init__(self, channel: socket.socket, settings: ServerSettings, fds: list[int]) -> None:
        self._channel, self._reaper = channel, Reaper()
        self._has_namespaces, self._mounts = settings["has_namespaces"], settings["mounts"]
        if self._has_namespaces:
            namespaces.enter(self._mounts)
        self._kernel = None
        self._holdings: Holdings | None = None
        self._fork: Callable[[], int] = os.fork
        if settings["kernel"] == "fork":
            from .fork_kernel import KernelLoop

            self._kernel = KernelLoop(settings)
            # `os.fork` would also run Python's handlers, which touch a hundred pages to renew
            # locks that no other thread holds here, and a seed that we set anyway.
            self._fork = partial(libc.call, "fork")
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
        gc.freeze()  # Otherwise each session's first collection would copy every page.
        if "sympy" in sys.modules or "numpy" in sys.modules:  # A small heap is not worth the wait.
            _gather_heap()
        self._confinement.measure()
        self._has_threads = self._has_namespaces and len(os.listdir("/proc/self/task")) > 1
        wire.send(self._channel, {"kind": "ready", "pid": os.getpid()})

    def _answer(self, order: ForkServerOrder, fds: list[int]) -> None:
        """The first descriptor is the channel for the answer, and for all of a fork's messages."""
        line = fds[0]
        try:
            if order["kind"] == "exit_code":
                code = self._reaper.await_exit_code(order["pid"])
                os.write(line, wire.pack({"kind": "exit_code", "exit_code": code}))
            elif order["kind"] == "split":
                is_split = split_off(order["pid"], order["group"])
                os.write(line, wire.pack({"kind": "ready", "pid": order["pid"] if is_split else 0}))
            elif not self._fork_for(order, line):
                os.dup2(line, self._channel.fileno(), inheritable=False)
                os.close(fds.pop(0))
                self._become(order, fds)
        except OSError as error:
            _report_failure(line, error)
        for fd in fds:
            os.close(fd)

    def _fork_for(self, order: KernelOrder | ServerOrder, line: int) -> int:
        if order["kind"] == "server" or not self._has_namespaces:
            return self._fork()
        if not self._has_threads:
            return namespaces.fork_init(self._mounts)
        # A real fork must come first, since its handlers take care of a library's threads.
        if not (middle := self._fork()):
            try:
                if not namespaces.fork_init(self._mounts):
                    return 0
            except OSError as error:
                _report_failure(line, error)
            os._exit(0)
        return middle

    def _become(self, order: KernelOrder | ServerOrder, fds: list[int]) -> None:
        """This runs in the fork, and returns only in a new fork server."""
        try:
            match order["kind"]:
                case "server":
                    self._preload(order["modules"])
                    return self._get_ready()
                case "kernel":
                    self._become_kernel(order, fds)
                case _:
                    assert_never(order)
        except warmup.BadPreload as error:
            wire.send(self._channel, {"kind": "bad_preload", "why": str(error)})
        except (EOFError, ConnectionError):
            pass
        except BaseException:
            traceback.print_exc()
        os._exit(1)

    def _preload(self, modules: list[str]) -> None:
        assert self._kernel
        for module in modules:
            warmup.preload(module, self._kernel.notebook)
            if not warmup.is_known(module):  # It may rely on Python's fork handlers.
                self._fork = os.fork
        # Only `preload` can name other modules than those that we know to hold nothing.
        if unknown := [module for module in modules if not warmup.is_known(module)]:
            ours = {0, 1, 2, self._channel.fileno()}
            self._holdings = Holdings(inventory.take(os.getpid(), os.devnull), ours, os.devnull)
            if ties := self._holdings.unforkable:
                raise warmup.BadPreload(
                    f"preload names {', '.join(map(repr, unknown))}, which cannot be forked:"
                    f" sessions would share {ties[0]}. Import it in a cell or the preamble instead."
                )

    def _leave_init(self, order: KernelOrder, fds: list[int]) -> None:
        """This runs in a namespace's first process, and returns only in its kernel."""
        line = fds.pop()
        if self._mounts:
            namespaces.change_root(order["folders"], order["linked"])
        if self._fork():
            for fd in (*fds, self._channel.detach()):
                os.close(fd)
            init.serve(socket.socket(fileno=line))
        os.close(line)
        fcntl.fcntl(fds[0], fcntl.F_SETOWN, os.getpid())  # See `kernels.process.nested`.

    def _become_kernel(self, order: KernelOrder, fds: list[int]) -> None:
        """`fds` are the lifeline, stdout and stderr, then any ruleset and any init's channel."""
        try:
            if self._holdings:  # Sessions must not share a preloaded module's offsets or pipes.
                self._holdings.restore(Move(os.devnull, order["runtime_dir"], is_branch=True))
            if self._has_namespaces:
                self._leave_init(order, fds)
            lifeline, stdout, stderr, *rulesets = fds
            os.setpgid(0, 0)
            for target, fd in ((1, stdout), (2, stderr)):
                os.dup2(fd, target)
                os.close(fd)
            os.chdir(order["scratch"])
            os.environ["HOME"] = os.environ["TMPDIR"] = order["scratch"]
            os.environ[RUNTIME_DIR] = order["runtime_dir"]
            self._confinement.apply(order, *rulesets)
        except Exception:
            wire.send(self._channel, {"kind": "fault", "why": traceback.format_exc()})
            return
        rss = self._confinement.rss
        wire.send(self._channel, {"kind": "ready", "pid": os.getpid(), "rss": rss})
        if self._kernel:
            self._kernel.serve(self._channel, lifeline, order)
        self._execute(wire.receive(self._channel)[0])

    def _execute(self, order: ExecOrder) -> None:
        for name in order["unset"]:
            del os.environ[name]
        self._channel.set_inheritable(True)  # Its end of file tells that the kernel has died.
        number = str(self._channel.fileno())
        argv = [number if word == "{channel}" else word for word in order["argv"]]
        os.execvpe(argv[0], argv, os.environ | order["env"])


def _gather_heap() -> None:
    """Move the heap into huge pages, whose page tables a fork copies and an exit frees in bulk."""
    with open("/proc/self/maps") as maps:
        rows = [line.split() for line in maps]
    for span, rights, *_, last in rows:
        if rights == "rw-p" and last in ("0", "[heap]"):
            start, end = (int(number, 16) for number in span.split("-"))
            for page in range(-(-start // _HUGE_PAGE), end // _HUGE_PAGE):
                with suppress(OSError):  # It needs Linux 6.1, and fails where no page is in use.
                    libc.call("madvise", page * _HUGE_PAGE, _HUGE_PAGE, _MADV_COLLAPSE)


def _report_failure(line: int, error: OSError) -> None:
    with suppress(OSError):  # The supervisor may have given up.
        os.write(line, wire.pack({"kind": "fault", "why": f"fork: {error}"}))


def main(channel_fd: str) -> None:
    # gVisor sends SIGHUP to a stopped process group whenever one of its members is reaped.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    channel = socket.socket(fileno=int(channel_fd))
    channel.set_inheritable(False)
    with suppress(EOFError, ConnectionError):
        settings, fds = wire.receive(channel)
        warmup.ensure_bytecode()
        ForkServer(channel, settings, fds).serve()
    os._exit(0)
