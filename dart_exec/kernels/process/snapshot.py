"""A frozen fork of a kernel, whose own forks are kernels: for rollbacks, and for branches."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from ...errors import ExecutorError
from ...guest.linux import inventory
from ...guest.messages import ResumeOrder, SnapshotOrder
from . import children
from .channel import BrokenChannel, Channel, Received
from .guest_process import GuestProcess, NewKernel, Origin
from .procfs import ProcessGroup
from .scratch import Folder

_FORK_SECONDS = 30


class Snapshot:
    """Keeps a session's state at one moment, for as long as any session may need it.

    Attributes:
        loses_threads: Whether the kernel had threads of a cell's own, which its forks lack.
        no_rollback: The names of the ties that a rollback may have to cut.
        no_fork: The names of those that a branch cannot have.
        lasts: Whether it stays good until the next step. One with files does not, since the caller
            may change them, and one with ties does not describe a kernel that has lost them.
    """

    def __init__(
        self,
        channel: Channel,
        group: ProcessGroup,
        lifeline: children.Lifeline,
        kernel: GuestProcess,
        report: Received,
    ) -> None:
        self.loses_threads = bool(report.get("loses_threads"))
        self.no_rollback, self.no_fork = _names(report, "no_rollback"), _names(report, "no_fork")
        self.lasts = not (report.get("holds_files") or self.loses_threads or self.no_fork)
        self._channel, self._group, self._lifeline = channel, group, lifeline
        self._folder, self._base_memory = kernel.folder, kernel.monitor.base_memory
        self._lock, self._users = asyncio.Lock(), 1
        channel.on_break = group.kill

    @classmethod
    async def take(cls, kernel: GuestProcess) -> Self:
        """Raises `BrokenChannel` if the kernel fails, and `ExecutorError` if it cannot fork."""
        try:
            held = inventory.take(kernel.group.leader, kernel.folder.slot)
        except (FileNotFoundError, ProcessLookupError):
            raise BrokenChannel from None
        n_others = len(kernel.group.members()) - 1 if kernel.has_background_work else 0
        order = SnapshotOrder(kind="snapshot", inventory=held, n_others=n_others)
        with ExitStack() as on_failure:
            line = Channel()
            on_failure.callback(line.close)
            lifeline = children.Lifeline()
            on_failure.callback(lifeline.close)
            kernel.thaw()
            group, hello = await _fork(
                kernel.channel, kernel.group, order, line, [lifeline.far_end]
            )
            lifeline.tie(group)
            group.signal(signal.SIGSTOP)
            on_failure.pop_all()
        return cls(line, group, lifeline, kernel, hello)

    @property
    def is_good(self) -> bool:
        return self.lasts and not self._channel.is_broken

    def origin(self, folder: Folder) -> Origin:
        """Returns the function that forks a kernel from it, for the session with this folder."""
        order: ResumeOrder = {
            "kind": "resume",
            "folder": folder.slot,
            "scratch": folder.path,
            "is_branch": folder is not self._folder,
        }

        async def fork(line: Channel, fds: Sequence[int]) -> NewKernel:
            # Other sessions may share this snapshot, so its exchange must not be cut short.
            return await asyncio.shield(self._fork(order, line, [os.dup(fd) for fd in fds]))

        return fork

    def share(self) -> Self:
        self._users += 1
        return self

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self._end()

    async def _fork(self, order: ResumeOrder, line: Channel, fds: list[int]) -> NewKernel:
        try:
            async with self._lock:
                self._group.signal(signal.SIGCONT)
                try:
                    group, hello = await _fork(self._channel, self._group, order, line, fds)
                except BrokenChannel:
                    self._end()
                    raise
                finally:
                    self._group.signal(signal.SIGSTOP)
                return NewKernel(group, self._base_memory, _names(hello, "lost"))
        finally:
            for fd in fds:
                os.close(fd)

    def _end(self) -> None:
        self._group.close()
        self._channel.close()
        self._lifeline.close()


def _names(report: Received, key: str) -> tuple[str, ...]:
    """A cell can forge a report, so only a few short texts are taken from it."""
    names = report.get(key)
    texts = (ascii(name)[1:-1][:100] for name in names) if isinstance(names, list) else ()
    return tuple(dict.fromkeys(texts))[:5]


async def _fork(
    channel: Channel,
    group: ProcessGroup,
    order: SnapshotOrder | ResumeOrder,
    line: Channel,
    fds: Sequence[int],
) -> tuple[ProcessGroup, Received]:
    """Have a guest fork, and give the fork a process group of its own."""
    if line.is_broken:
        raise ExecutorError("The session is closed.")
    with line.far_end:
        channel.send(order, [line.far_end.fileno(), *fds])
    if (answer := await channel.receive(_FORK_SECONDS)) is None:
        raise BrokenChannel
    try:
        hello = answer if "why" in answer else await line.receive(_FORK_SECONDS) or {}
    except BrokenChannel:
        hello = {}
    if type(pid := hello.get("pid")) is not int or not (new_group := await group.split_off(pid)):
        why = str(hello.get("why", "its fork did not answer"))[:500]
        raise ExecutorError(f"The session cannot be forked: {why}.")
    return new_group, hello
