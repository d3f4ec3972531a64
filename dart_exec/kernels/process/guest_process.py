"""One kernel process seen from outside: its start, its output, its limits and its end."""

import json
import os
import select
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from ...errors import ExecutorError
from ...guest.wire import Message
from ...result import Status
from ..base import START_SECONDS, Context, Reply, Stop, Ticket, out_of_memory
from .capture import Capture
from .channel import BrokenChannel, Channel
from .fork_servers import Template, Templates
from .monitor import TICK, Watch
from .procfs import Family

_NAP = 0.002
_FLOOD = 2**14


def reply_limit(context: Context) -> int:
    return 2**16 + 2 * context.cfg.max_image_bytes


class GuestProcess:
    def __init__(self, template: Template, context: Context, ticket: Ticket, job: Message) -> None:
        self._template, self._context = template, context
        self.channel = Channel(reply_limit(context))
        self.capture = Capture(context.cfg.max_output_bytes)
        try:
            self._request(job)
            hello = self._greeting(ticket)
        except BaseException:
            self.channel.close()  # A kernel that has been forked meanwhile sees this and exits.
            self.capture.close()
            raise
        template.has_forked = True
        self.pid: int = hello["pid"]  # No cell has run yet, so this is our own code's word.
        self.family = Family(self.pid)
        self.watch = Watch(context, self.family, hello["rss"])

    @classmethod
    def start(
        cls,
        templates: Templates,
        context: Context,
        ticket: Ticket,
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
        for _ in range(2):  # The first template may have died just now.
            template = templates.get(libraries)
            try:
                return cls(template, context, ticket, job)
            except BrokenChannel:
                last_words = template.abandon()
        raise ExecutorError(f"The template process died. It said:\n{last_words or '(nothing)'}")

    def _request(self, job: Message) -> None:
        ends: list[int] = []
        try:
            for stream in (self.capture.stdout, self.capture.stderr):
                ends.append(self.capture.open_pipe(stream))
            self._template.ask(job, self.channel, ends)
        finally:
            for fd in ends:
                os.close(fd)

    def _greeting(self, ticket: Ticket) -> Message:
        deadline = time.monotonic() + START_SECONDS
        while (message := self.channel.receive(TICK)) is None:
            ticket.check()
            if time.monotonic() > deadline:
                self._template.abandon()
                raise ExecutorError(f"No kernel started within {START_SECONDS} s.")
        hello: Message = json.loads(message)
        if "fault" in hello:
            raise ExecutorError(f"A kernel could not start:\n{hello['fault']}")
        return hello

    def freeze(self) -> None:
        """Between cells nothing of a session runs, so nothing can outgrow its limits unseen."""
        self.family.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        """For a new cell, which must not get what a cancelled or replayed one has printed."""
        self.capture.take()
        self.family.signal(signal.SIGCONT)

    def await_reply(
        self, receive: Callable[[float], Reply | None], source: int | None, ticket: Ticket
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
            while (reply := receive(min(nap, self.watch.patience))) is None:
                ticket.check()
                if not self.watch.patience:
                    if not self.family.is_running(self.pid):
                        return receive(0) or self.crash()
                    if stop := self.watch.check():
                        # We may have been slow to look, and the cell done in the meantime.
                        if stop.status is not Status.TIMEOUT or (reply := receive(0)) is None:
                            return stop
                        break
                nap = 0 if self.capture.drain() >= _FLOOD else _NAP
                if source and nap:
                    anything.poll(self.watch.patience * 1000)
        except BrokenChannel:
            ticket.check()  # It may be our own closing that has ended the kernel.
            return self.crash()
        if reply.status == "memory":
            return out_of_memory(self._context.max_memory_mb)
        return self.watch.finish(reply.spawned) or reply

    def crash(self) -> Stop:
        # A kernel that only closed or garbled its channel is still there. One that is exiting
        # has its code already, and keeps it.
        self.family.kill_one(self.pid)
        code = self._template.exit_code(self.pid)
        how = "" if code is None else f" (exit code {code})"
        with suppress(ValueError):
            how = f" ({signal.Signals(-code).name})" if code and code < 0 else how
        return Stop(Status.CRASHED, f"The cell crashed its interpreter{how}.", code)

    def close(self) -> None:
        self.family.kill()
        # The pipe hangs up when its last writer is gone, and has given its memory back.
        gone = select.poll()
        gone.register(next(iter(self.capture.pipes)), select.POLLHUP)
        gone.poll(1000)
        self.channel.close()
        self.capture.close()
        self.watch.tidy()
