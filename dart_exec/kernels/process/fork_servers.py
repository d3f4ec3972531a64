"""The caller's side of the fork servers: starts them, asks them, replaces and ends them."""

import itertools
import json
import logging
import os
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress

from ...errors import ExecutorError
from ...guest.wire import Message
from ..base import START_SECONDS
from ..sandbox.environment import guest_command
from .channel import BrokenChannel, Channel

_log = logging.getLogger(__name__)

WORKERS_PER_SERVER = 4
"""One process forks a few hundred times a second at most, however many cores there are."""


class ForkServer:
    """Starts one fork server, and sends it requests for kernels."""

    def __init__(self, settings: Message, env: dict[str, str], lifeline: int) -> None:
        self._lock = threading.RLock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._channel = Channel()
        self._channel.socket.settimeout(START_SECONDS)
        self.has_forked = False
        with self._channel.far_end as far_end:
            fds = far_end.fileno(), lifeline
            # Executed, not forked: the caller may hold CUDA, threads and secrets. It gets a
            # Unix session of its own, so that Ctrl-C reaches the caller alone.
            self._process = subprocess.Popen(
                guest_command("fork_server", *map(str, fds)),
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                cwd="/",
                env=env,
                pass_fds=fds,
                start_new_session=True,
            )
        with suppress(BrokenChannel):  # The first request finds out, and reports the log.
            self._channel.send(settings)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, request: Message, line: Channel, fds: Sequence[int] = ()) -> None:
        """The answer comes on `line`."""
        with line.far_end, self._lock:
            self._channel.send(request, [line.far_end.fileno(), *fds])

    def exit_code(self, pid: int) -> int | None:
        line = Channel()
        try:
            self.ask({"exit_code_of": pid}, line)
            code: int | None = json.loads(line.receive(2) or "{}").get("exit_code")
            return code
        except BrokenChannel:
            return None
        finally:
            line.close()

    def abandon(self) -> str:
        """Kill it without letting it end its sessions. Returns the end of its log."""
        with self._lock:
            self._process.kill()
            self._process.wait()
            self._channel.close()
            if not self._log.closed:
                self._log.seek(0)
                self._log_tail = self._log.read().decode(errors="replace")[-2000:]
                self._log.close()
        return self._log_tail

    def close(self) -> None:
        if self.has_forked:  # Otherwise it may still be importing, and has nothing to end.
            self._channel.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(10)
        self.abandon()


class ForkServers:
    """An executor's fork servers: for each set of warm libraries, enough to serve its workers."""

    def __init__(self, settings: Message, env: dict[str, str], workers: int) -> None:
        self.settings, self._env = settings, env
        self._turns = itertools.cycle(range(-(-workers // WORKERS_PER_SERVER)))
        self._running: dict[tuple[tuple[str, ...], int], ForkServer] = {}
        self._lock = threading.RLock()
        self._lifeline: tuple[int, ...] = os.pipe()

    def get(self, libraries: tuple[str, ...] = ()) -> ForkServer:
        with self._lock:
            if not self._lifeline:
                raise ExecutorError("The executor is closed.")
            key = libraries, next(self._turns)
            server = self._running.get(key)
            if server is None or not server.is_alive():
                if server:
                    _log.warning("A fork server died, and is replaced. %s", server.abandon())
                settings = self.settings | {"libraries": libraries}
                server = self._running[key] = ForkServer(settings, self._env, self._lifeline[0])
            return server

    def close(self) -> None:
        with self._lock:
            while self._running:
                self._running.popitem()[1].close()
            for fd in self._lifeline:
                os.close(fd)
            self._lifeline = ()
