"""One kernel process seen from outside: its start, its output, its limits and its end."""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Protocol, TypeVar

from ...guest.messages import MAX_TEXT_CHARS, MAX_TRACEBACK_CHARS
from ..base import Limits
from ..outcome import Calling, Cause, Ending, Stop
from ..sandbox import listener
from . import children
from .capture import Capture
from .channel import BrokenChannel, Channel
from .monitor import TICK, Monitor
from .procfs import DYING_SECONDS, Process, ProcessGroup
from .scratch import Folder

T = TypeVar("T")
Receive = Callable[[], Ending | Calling | None]

_NAP = 0.002
_IDLE_SECONDS = 60
_FLOOD = 2**14


class CancelToken:
    """Tells a running cell's watcher that the caller no longer wants the result.

    Attributes:
        has_begun: Whether the request has had effects, so that the caller must wait for its end.
    """

    def __init__(self) -> None:
        self.is_cancelled = self.has_begun = False
        self.wake: Callable[[], object] = lambda: None

    def cancel(self) -> None:
        self.is_cancelled = True
        self.wake()

    def cancels_task(self) -> None:
        """From now on, cancelling this token cancels the current task."""
        if task := asyncio.current_task():
            self.wake = task.cancel


class NewKernel(NamedTuple):
    """A new kernel: its group, the memory that it began with, and the ties that it has lost."""

    group: ProcessGroup
    base_memory: int
    lost: tuple[str, ...] = ()


class Origin(Protocol):
    """Forks a kernel that talks on `line`, and holds `fds`: its lifeline, stdout and stderr."""

    async def __call__(self, line: Channel, fds: Sequence[int]) -> NewKernel: ...


class GuestProcess:
    """Waits for one kernel's reports, holds it to its limits, and ends it.

    Attributes:
        is_polled: Whether it also answers by another way than the channel, which must be polled.
        has_background_work: Whether anything but its idle main thread may be running.
    """

    def __init__(
        self,
        new: NewKernel,
        channel: Channel,
        capture: Capture,
        lifeline: children.Lifeline,
        limits: Limits,
        folder: Folder,
    ) -> None:
        self.group, self.channel, self.capture = new.group, channel, capture
        self.monitor = Monitor(limits, folder, new.group, new.base_memory)
        self.folder, self.lost = folder, new.lost
        self._limits, self._lifeline = limits, lifeline
        self._is_frozen = self.is_polled = self.has_background_work = False
        channel.on_break = self._on_break
        listener.folders[new.group.leader] = [
            folder.path,
            *map(os.path.realpath, limits.write_paths),
        ]

    @classmethod
    async def start(cls, origin: Origin, limits: Limits, folder: Folder) -> "GuestProcess":
        with ExitStack() as always, ExitStack() as on_failure:
            n_chars = MAX_TRACEBACK_CHARS + MAX_TEXT_CHARS
            channel = Channel(2**16 + 12 * n_chars + 2 * limits.max_image_bytes)
            on_failure.callback(channel.close)  # A kernel that has been forked sees it, and exits.
            capture = Capture(limits.max_output_bytes)
            on_failure.callback(capture.close)
            lifeline = children.Lifeline()
            on_failure.callback(lifeline.close)
            always.callback(os.close, stdout := capture.open_pipe(capture.stdout))
            always.callback(os.close, stderr := capture.open_pipe(capture.stderr))
            new = await origin(channel, [lifeline.far_end, stdout, stderr])
            lifeline.tie(new.group)
            on_failure.pop_all()
        return cls(new, channel, capture, lifeline, limits, folder)

    def freeze(self) -> None:
        """Stop its processes between cells, so that none can outgrow its limits unseen."""
        if not self._is_frozen:
            self.group.signal(signal.SIGSTOP)
            self._is_frozen = True

    async def settle(self) -> None:
        """Freeze it before its turn ends. A stop takes a moment, in which it could still write."""
        self.freeze()
        if self.has_background_work and self.folder.has_relatives:
            await self._until_all(lambda process: process.is_stopped or process.is_dead)

    def thaw(self) -> None:
        if self._is_frozen:
            self.group.signal(signal.SIGCONT)
            self._is_frozen = False

    async def await_report(
        self, receive: Receive, token: CancelToken | None = None
    ) -> Ending | Calling | Stop:
        """Read output and hold the cell to its limits, until it reports or has to be stopped."""
        self.has_background_work = True
        if token:
            token.wake = self.channel.wake
        report = await self._watch(receive, token)
        self.has_background_work = isinstance(report, Stop) or report.spawned
        if not isinstance(report, Ending):
            return report
        if report.status == "memory":
            return Stop(Cause.MEMORY, self._limits.max_memory_mb)
        return await self.monitor.finish(report) or report

    async def pause_for(self, work: Callable[[], Awaitable[T]], token: CancelToken) -> T | Stop:
        """Stop the cell's clock while it waits for `work`, and freeze it.

        A cell with other threads or processes is not frozen, unless a relative may need its turn.
        Its limits hold meanwhile, and the CPU time that it uses is charged to its clock.
        """
        runs_on = self.has_background_work and not self.folder.has_relatives
        self.monitor.pause(counts_cpu=runs_on)
        if not runs_on:
            await self.settle()
        task = asyncio.ensure_future(work())
        task.add_done_callback(lambda _: self.channel.wake())
        token.wake = self.channel.wake
        try:
            while not token.is_cancelled:
                if task.done():
                    self.thaw()
                    return task.result()
                if self.channel.is_broken:
                    raise BrokenChannel
                printed = self.capture.drain() if runs_on else 0
                await self.channel.wait(_NAP if printed else TICK if runs_on else _IDLE_SECONDS)
                if runs_on and not task.done() and (stop := await self.monitor.check()):
                    return stop
            return Stop(Cause.CANCELLED)
        finally:
            self.monitor.resume()
            if task.cancel():
                await asyncio.wait([task])

    async def crash(self) -> Stop:
        # A kernel that only closed or garbled its channel is still running. Killing one that is
        # already exiting does not change its exit code.
        self.group.kill()
        return Stop(Cause.CRASH, exit_code=await self.group.exit_code())

    async def close(self) -> None:
        """Kill the group. If it was running, wait until it can write nothing more."""
        self.group.close()
        self.channel.close()
        self.capture.close()
        self._lifeline.close()
        listener.folders.pop(self.group.leader, None)
        if self.has_background_work and not self._is_frozen:
            await self._until_all(lambda process: process.is_dead)

    async def _until_all(self, condition: Callable[[Process], bool]) -> None:
        deadline = time.monotonic() + DYING_SECONDS
        while not all(map(condition, self.group.members())) and time.monotonic() < deadline:
            await asyncio.sleep(0.001)

    async def _watch(self, receive: Receive, token: CancelToken | None) -> Ending | Calling | Stop:
        # Waking for every `print` would cost more than most cells do. So the pipes are left alone
        # at first, then read at intervals while the cell prints, and waited for once it is silent.
        printed = 1
        while True:
            if printed >= _FLOOD:
                await asyncio.sleep(0)
            elif printed or self.is_polled or self.channel.is_broken:
                await self.channel.wait(min(_NAP, self.monitor.until_check))
            else:
                await self._wait_for_anything()
            if token and token.is_cancelled:
                return Stop(Cause.CANCELLED)
            if end := receive():
                return end
            printed = self.capture.drain()
            if not self.monitor.until_check:
                is_running = self.group.leader_is_running()
                stop = await self.monitor.check() if is_running else None
                if not is_running or (stop and stop.cause is Cause.TIME):
                    # We may have been slow to look, and the cell done in the meantime.
                    self.channel.read()
                    return receive() or stop or await self.crash()
                if stop:
                    return stop
                if end := receive():  # It may have come while the folder was measured.
                    return end

    async def _wait_for_anything(self) -> None:
        loop, pipes = asyncio.get_running_loop(), list(self.capture.pipes)
        for fd in pipes:
            loop.add_reader(fd, self.channel.wake)
        try:
            await self.channel.wait(self.monitor.until_check)
        finally:
            for fd in pipes:
                loop.remove_reader(fd)

    def _on_break(self) -> None:
        # It was killed while idle. Kill its children now, before the group's id can be reused.
        if self._is_frozen:
            self.group.kill()
