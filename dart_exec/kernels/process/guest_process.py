"""One kernel process seen from outside: its start, its output, its limits and its end."""

import json
import os
import select
import signal
import time
from collections.abc import Callable, Sequence

from ...errors import ExecutorError
from ...guest.wire import MAX_TRACEBACK_CHARS, Message
from ..base import START_SECONDS, CancelToken, Context
from ..outcome import Cause, Reply, Stop
from .capture import Capture
from .channel import BrokenChannel, Channel
from .fork_servers import ForkServer, ForkServers
from .monitor import TICK, Monitor
from .procfs import ProcessGroup

_NAP = 0.002
_FLOOD = 2**14


def reply_limit(context: Context) -> int:
    return 2**16 + 12 * MAX_TRACEBACK_CHARS + 2 * context.cfg.max_image_bytes


class GuestProcess:
    """Starts one kernel process, waits for its replies, and ends it."""

    def __init__(
        self, server: ForkServer, context: Context, token: CancelToken, job: Message
    ) -> None:
        self._server, self._context = server, context
        self.channel = Channel(reply_limit(context))
        self.capture = Capture(context.cfg.max_output_bytes)
        try:
            self._request(job)
            hello = self._greeting(token)
        except BaseException:
            self.channel.close()  # A kernel that has been forked meanwhile sees this and exits.
            self.capture.close()
            raise
        server.has_forked = True
        self.pid: int = hello["pid"]  # It can be trusted: no cell has run yet.
        self.group = ProcessGroup(self.pid)
        self.monitor = Monitor(context, self.group, hello["rss"])

    @classmethod
    def start(
        cls,
        servers: ForkServers,
        context: Context,
        token: CancelToken,
        libraries: tuple[str, ...] = (),
        folders: Sequence[str] = (),
    ) -> "GuestProcess":
        job = {
            "scratch": context.scratch,
            "folders": folders,
            "seed": context.seed,
            "max_memory_mb": context.max_memory_mb,
            "is_script": context.is_script,
        }
        for _ in range(2):  # The first fork server may have died just now.
            server = servers.get(libraries)
            try:
                return cls(server, context, token, job)
            except BrokenChannel:
                log = server.abandon()
        raise ExecutorError(f"The fork server process died. It said:\n{log or '(nothing)'}")

    def _request(self, job: Message) -> None:
        ends: list[int] = []
        try:
            for stream in (self.capture.stdout, self.capture.stderr):
                ends.append(self.capture.open_pipe(stream))
            self._server.ask(job, self.channel, ends)
        finally:
            for fd in ends:
                os.close(fd)

    def _greeting(self, token: CancelToken) -> Message:
        deadline = time.monotonic() + START_SECONDS
        while (message := self.channel.receive(TICK)) is None:
            token.check()
            if time.monotonic() > deadline:
                self._server.abandon()
                raise ExecutorError(f"No kernel started within {START_SECONDS} s.")
        hello: Message = json.loads(message)
        if "fault" in hello:
            raise ExecutorError(f"A kernel could not start:\n{hello['fault']}")
        return hello

    def freeze(self) -> None:
        """Between cells nothing of a session runs, so nothing can outgrow its limits unseen."""
        self.group.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        """For a new cell, which must not get what a cancelled or replayed one has printed."""
        self.capture.take()
        self.group.signal(signal.SIGCONT)

    def await_reply(
        self, receive: Callable[[float], Reply | None], source: int | None, token: CancelToken
    ) -> Reply | Stop:
        """Read output and hold the cell to its limits until it has ended, one way or another.

        `receive` waits at most so long for the reply, and `source` is readable when it has news.
        """
        anything = select.poll()
        for fd in (source, *self.capture.pipes) if source else ():
            anything.register(fd, select.POLLIN)
        nap = _NAP
        try:
            # Waking for every `print` would cost the caller more than the cell costs its kernel.
            while (reply := receive(min(nap, self.monitor.until_check))) is None:
                token.check()
                if not self.monitor.until_check:
                    if not self.group.is_running(self.pid):
                        return receive(0) or self.crash()
                    if stop := self.monitor.check():
                        # We may have been slow to look, and the cell done in the meantime.
                        if stop.cause is not Cause.TIME or (reply := receive(0)) is None:
                            return stop
                        break
                nap = 0 if self.capture.drain() >= _FLOOD else _NAP
                if source and nap:
                    anything.poll(self.monitor.until_check * 1000)
        except BrokenChannel:
            token.check()  # It may be our own closing that has ended the kernel.
            return self.crash()
        if reply.status == "memory":
            return Stop(Cause.MEMORY, self._context.max_memory_mb)
        return self.monitor.finish(reply.spawned) or reply

    def crash(self) -> Stop:
        # A kernel that only closed or garbled its channel is still there. One that is exiting
        # has its code already, and keeps it.
        self.group.kill_one(self.pid)
        return Stop(Cause.CRASH, exit_code=self._server.exit_code(self.pid))

    def close(self) -> None:
        self.group.kill()
        # The pipe hangs up when its last writer is gone, and has given its memory back.
        gone = select.poll()
        gone.register(next(iter(self.capture.pipes)), select.POLLHUP)
        gone.poll(1000)
        self.channel.close()
        self.capture.close()
        self.monitor.tidy()
