"""What the two kinds of kernel have in common. `runner` decides when each thing is done."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

from ..guest.linux.confine import MIB, RESERVED_MEMORY
from ..guest.messages import KernelOrder, ReturnOrder, StepOrder
from ..guest.values import MAX_BYTES
from .base import Limits, Plan, Step
from .history import History
from .host_calls import StepCalls
from .launcher import Launcher
from .messages import HostCall
from .outcome import Calling, Ending, Stop, parse_report
from .process.channel import BrokenChannel
from .process.guest_process import CancelToken, GuestProcess
from .process.scratch import Folder
from .shared_files import SharedFiles

_INTERRUPT_SECONDS = 0.5
_CALL_SECONDS = 0.001
"""What each host call costs a cell, so that a loop of them uses up its time like any other."""
_FEW_BYTES = 2**16
"""Enough for a call through a stub that a cell has kept, which is then refused in words."""
_SCRIPT_STACKS = 4096 * MIB
"""A script may reserve this much for its threads' stacks. What it fills still counts as memory."""


@dataclass(frozen=True, slots=True)
class Workspace:
    """What all the kernels of one session share. `libraries` is as in `Open`."""

    launcher: Launcher
    folder: Folder
    limits: Limits
    libraries: tuple[str, ...] | None
    shared_files: SharedFiles

    @property
    def plan(self) -> Plan:
        return self.launcher.plan

    def kernel_order(self, seed: int, first: Step) -> KernelOrder:
        return {
            "kind": "kernel",
            "scratch": self.folder.path,
            "runtime_dir": self.folder.slot,
            "seed": seed,
            "max_memory_mb": self.limits.max_memory_mb,
            "spare_bytes": _SCRIPT_STACKS if first.order["kind"] == "script" else RESERVED_MEMORY,
        }


class Kernel(ABC):
    """One process that runs a session's steps. It keeps no record of them."""

    takes_snapshots: ClassVar[bool]

    def __init__(self, process: GuestProcess) -> None:
        self.process = process
        self._owes_return = False

    @classmethod
    @abstractmethod
    async def start(cls, workspace: Workspace, history: History, first: Sequence[Step]) -> Self:
        """A new kernel, whose first steps will be these. This mostly waits, and needs no worker."""

    async def boot(self) -> None:  # noqa: B027
        """Finish starting. This may take seconds of CPU, so the session holds a worker for it."""

    @property
    def is_alive(self) -> bool:
        return not self.process.channel.is_broken

    async def execute(
        self, step: Step, calls: StepCalls, token: CancelToken | None = None
    ) -> Ending | Stop:
        """Run a step to its end, answering its calls. Without a token it cannot be cancelled."""
        process = self.process
        process.monitor.start(step.timeout)
        may_send_data = step.order["kind"] == "evaluate" or "functions" in step.order
        process.channel.max_data = MAX_BYTES if may_send_data else _FEW_BYTES
        try:
            self._send(step.order)
            process.thaw()  # Only now, so that the kernel is woken once and finds its order.
            while isinstance(report := await process.await_report(self._receive, token), Calling):
                if stop := await self._answer(report, calls):
                    return stop
        except BrokenChannel:
            return await process.crash()
        return report

    async def interrupt(self) -> bool:
        """Whether the cell has stopped, and the kernel lives on."""
        process = self.process
        process.monitor.start(_INTERRUPT_SECONDS)
        self._send_interrupt()
        process.thaw()
        try:
            while True:
                if self._owes_return:
                    self._return({"kind": "return", "how": "interrupt"})
                if not isinstance(report := await process.await_report(self._receive), Calling):
                    return isinstance(report, Ending)
                if not process.monitor.until_check and await process.monitor.check():
                    return False
                self._owes_return = True
        except BrokenChannel:
            return False

    async def close(self) -> None:
        await self.process.close()

    async def _answer(self, report: Calling, calls: StepCalls) -> Stop | None:
        """None once the cell has its answer, unless it had to be stopped first."""
        process, call = self.process, HostCall(report.name, report.data)
        self._owes_return = True
        process.monitor.clock.charge(_CALL_SECONDS)
        if not process.monitor.until_check and (stop := await process.monitor.check()):
            return stop
        answer = calls.at_once(call) or await process.pause_for(
            partial(calls.ask, call), calls.ticket
        )
        if isinstance(answer, Stop):
            return answer
        self._return({"kind": "return", "how": answer.how, "data": answer.data})
        return None

    def _return(self, order: ReturnOrder) -> None:
        self._owes_return = False
        self.process.channel.send(order)

    def _send(self, order: StepOrder) -> None:
        self.process.channel.send(order)

    def _send_interrupt(self) -> None:
        self.process.group.signal(signal.SIGINT)

    def _receive(self) -> Ending | Calling | None:
        """The kernel's report, or None if it has not come yet."""
        report = self.process.channel.take()
        try:
            return None if report is None else parse_report(report)
        except (ValueError, TypeError):
            raise BrokenChannel from None
