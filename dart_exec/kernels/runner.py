"""Runs one session's cells on a kernel, and brings its variables back when the kernel is lost.

A session's variables change only by a cell, or by a recovery. Every recovery is noted here, and
stays noted until a result has reported it.
"""

import logging
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Self

from ..errors import ConfigError, ExecutorError, InputError
from ..guest.linux.confine import MIB
from ..result import Recovery
from .base import Step
from .fork import ForkKernel
from .history import Agreement, Fidelity, History, LoggedStep, Remedy, remedy
from .host_calls import StepCalls, Ticket
from .kernel import Kernel, Workspace
from .messages import Open, SetUp, Variables
from .outcome import Cause, Ending, Outcome, Recovered, SetUpFailed, Stop, worst
from .process.channel import BrokenChannel
from .process.family import Turn
from .process.snapshot import Snapshot
from .session_files import SessionFiles

_log = logging.getLogger(__name__)

_NO_STEP = Step({"kind": "preamble", "code": ""})
_LOAD_SHELL = Step({"kind": "shell"})
_DISK_ERRORS = ("OSError", "FileNotFoundError", "OperationalError")  # Also tempfile's and sqlite's.


class Runner:
    """Owns a session's history, snapshot and kernel. Only one of its coroutines runs at a time."""

    def __init__(self, kind: type[Kernel], workspace: Workspace, opening: Open) -> None:
        self._kind, self._workspace, self._plan = kind, workspace, workspace.plan
        self.folder = workspace.folder
        set_up = opening.set_up or SetUp()
        self.files = SessionFiles(workspace, set_up, opening.has_lost_state)
        self._set_up_steps = [*self._plan.set_up, *_steps_of(set_up, self._plan.set_up_seconds)]
        best = Fidelity.EXACT if kind.takes_snapshots else Fidelity.DOUBTFUL
        self._history, self._opening = History(best, opening.seed), opening
        self._snapshot: Snapshot | None = None
        self._kernel: Kernel | None = None
        """The kernel that holds the session's variables."""
        self._started: Kernel | None = None
        """A kernel that is in the state of the origin, and has yet to replay the log."""
        self._untold = [Recovered(Recovery.RESET)] if opening.has_lost_state else []
        self._n_earlier = 0
        """How many of the untold recoveries came before the latest step."""

    @asynccontextmanager
    async def in_turn(self, turn: Turn) -> AsyncIterator[None]:
        """A kernel runs only in here, where its paths lead to its own folder."""
        async with turn:
            try:
                yield
            finally:
                if kernel := self._kernel or self._started:
                    await kernel.process.settle()

    async def prepare(self, step: Step) -> None:
        """Get a kernel for `step`. That may mean a wait for a fork server, so hold no worker."""
        if self._plan.kernelspec:
            _check_for_kernelspec([*self._set_up_steps, step], self._opening.is_seeded)
        if self._kernel and not self._kernel.is_alive:
            await self._replace_kernel(Cause.CRASH)
        if self._started and not self._started.is_alive:
            await self._end_kernel()
        if not self._kernel and not self._started:
            self._started = await self._start(step)

    async def run(self, step: Step, ticket: Ticket) -> Outcome | None:
        """None if the step was cancelled. It has stopped by then."""
        is_script = step.order["kind"] == "script"
        if is_script:
            self.folder.save_script(step.code)
        if not (outcome := await self._carry_out(step, ticket)):
            return None
        keeps_state, end = self._plan.keeps_state and not is_script, outcome.end
        if not keeps_state:
            await self._forget()
        if isinstance(end, Ending):
            if end.exception in _DISK_ERRORS or (is_script and end.exit_code):
                await self.folder.check_disk()
        # The cancel may also have come while the cell was being stopped for another cause.
        elif ticket.is_cancelled:
            if not keeps_state:
                self._untold.clear()
            return None
        own = worst(self._untold[self._n_earlier :])
        outcome = outcome._replace(earlier=worst(self._untold[: self._n_earlier]))
        self._untold.clear()
        if is_script:  # Equal requests are to get equal answers, whatever their folders' names.
            return outcome._replace(stderr=outcome.stderr.replace(self.folder.path + os.sep, ""))
        return outcome._replace(recovered=own)

    async def set(self, step: Step, ticket: Ticket) -> bool:
        """False if it was cancelled. A recovery on the way is left for the next cell to report."""
        outcome = await self._carry_out(step, ticket)
        if not outcome or outcome.end == Stop(Cause.CANCELLED):
            return False
        if isinstance(outcome.end, Stop) or outcome.end.status != "ok":
            raise SetUpFailed(step.name, outcome, kind="input")
        return True

    @property
    def needs_snapshot(self) -> bool:
        """Whether the next step could not be rolled back without a new one."""
        if not (self._kernel and self._kernel.takes_snapshots and self._plan.keeps_state):
            return False
        if self._opening.is_disposable:
            return False
        is_stale = self._snapshot and not self._snapshot.is_good
        return bool(is_stale) or self._history.fidelity is not Fidelity.EXACT

    async def save(self) -> None:
        if not self._kernel or not self.needs_snapshot:
            return
        try:
            await self._take_snapshot(self._kernel)
        except (ExecutorError, OSError) as error:
            _log.info("A cell runs without a snapshot. %s", error)
        except BrokenChannel:
            await self._replace_kernel(Cause.CRASH)

    async def become_branch_of(self, parent: Self, seed: int | None, ticket: Ticket) -> None:
        """Take on a copy of the parent's variables and folder. Raises if it cannot be faithful."""
        self._set_up_steps = parent._set_up_steps
        if self._kind.takes_snapshots:
            await self._branch_by_snapshot(parent, seed, ticket)
        else:
            ticket.cancels_task()  # A replay can be cut short, since it does not touch the parent.
            async with ticket.turn, ticket:
                await self._branch_by_replay(parent, seed, ticket)
        self._untold += parent._untold

    async def restart(self) -> None:
        """End the session's processes and forget its variables, as the caller has asked."""
        self._untold.clear()
        await self._forget()

    async def _carry_out(self, step: Step, ticket: Ticket) -> Outcome | None:
        """Run a step, and log it or recover from it. None if it was cancelled before it began."""
        calls = self._calls(step, ticket)
        kernel, end = await self._execute(step, calls)
        if end is None:
            return None
        seconds, self._n_earlier = kernel.process.monitor.clock.wall, len(self._untold)
        if isinstance(end, Ending):
            return Outcome(end, *self._record(kernel, step, end, calls), seconds)
        return Outcome(end, *await self._stop(kernel, step, end, ticket), seconds)

    async def _execute(self, step: Step, calls: StepCalls) -> tuple[Kernel, Ending | Stop | None]:
        """The end is None if the step was cancelled before it began."""
        ticket = calls.ticket
        attempt = step.asking_for_shell() if self._kind.takes_snapshots else step
        while True:
            await self._restore(step, ticket)
            if step.order["kind"] != "script":
                await self.save()
            # If taking the snapshot crashed the kernel, restore it and skip the snapshot this time.
            kernel = self._kernel or await self._restore(step, ticket)
            if ticket.is_cancelled:
                return kernel, None
            ticket.has_begun = True
            most_mb = self._workspace.limits.max_scratch_mb
            if most_mb and not await self.folder.begin_cell(most_mb * MIB):
                kernel.process.monitor.clock.start()
                return kernel, Stop(Cause.SCRATCH, most_mb)
            end = await kernel.execute(attempt, calls, ticket)
            if isinstance(end, Stop) or end.status != "needs_shell":
                return kernel, end
            if attempt is step:  # We did not offer to load the shell, so a cell has forged this.
                return kernel, await kernel.process.crash()
            # Importing IPython is our work, so it is not done on the cell's clock.
            ticket.has_begun, attempt = False, step
            end = await kernel.execute(_LOAD_SHELL, self._calls(_LOAD_SHELL, ticket))
            if isinstance(end, Stop):
                return kernel, end
            kernel.process.capture.take()

    def _calls(self, step: Step, ticket: Ticket, first: LoggedStep | None = None) -> StepCalls:
        limit = self._workspace.limits.max_host_calls
        return StepCalls(step, ticket, limit, first.calls if first else None)

    def _record(self, kernel: Kernel, step: Step, end: Ending, calls: StepCalls) -> tuple[str, str]:
        """Log a step that has ended by itself. Returns what it printed."""
        output = kernel.process.capture.take()
        self._history.record(LoggedStep.of(step, end, output, calls.kept))
        if not calls.kept_all:
            self._history.lower(Fidelity.LOST)
        return output

    async def _stop(
        self, kernel: Kernel, step: Step, stop: Stop, ticket: Ticket
    ) -> tuple[str, str]:
        """End a step that will not end by itself. Returns what it printed."""
        is_script = step.order["kind"] == "script"
        tries_interrupt = self._remedy(stop.cause).tries_interrupt and not is_script
        await ticket.turn.take()  # It may have been stopped while it waited for a host function.
        if is_interrupted := tries_interrupt and await kernel.interrupt():
            await kernel.process.settle()
            self._history.lower(Fidelity.INCOMPLETE)
            self._untold.append(Recovered(Recovery.INTERRUPTED))
        else:
            kernel.process.group.kill()
        output = kernel.process.capture.take()
        if not is_interrupted:
            await self._replace_kernel(stop.cause)
        if most_mb := self._workspace.limits.max_scratch_mb:
            await self.folder.trim(most_mb * MIB)
        # Roll back now, so that the result can tell if that fails, or what it had to cut.
        if self._snapshot and self._plan.keeps_state and not self._history.log:
            await self.prepare(_NO_STEP)
        return output

    def _remedy(self, cause: Cause) -> Remedy:
        if self._opening.is_disposable:
            return Remedy(tries_interrupt=False, otherwise=Recovery.RESET)
        # Without state, a rollback has nothing to keep: the set-up runs anew for each cell anyway.
        fidelity = self._history.fidelity if self._plan.keeps_state else self._history.best
        return remedy(fidelity, cause, self._plan.on_timeout)

    async def _replace_kernel(self, cause: Cause) -> None:
        """Give up the kernel, and note how the variables will be brought back."""
        if (way := self._remedy(cause).otherwise) is Recovery.RESET:
            return await self._reset()
        self._untold.append(Recovered(way, bool(self._snapshot and self._snapshot.loses_threads)))
        await self._end_kernel()

    async def _reset(self) -> None:
        self._untold.append(Recovered(Recovery.RESET))
        await self._forget()

    async def _forget(self) -> None:
        if self._history.is_set_up and not (self._plan.keeps_state or self._opening.is_seeded):
            self._history.draw_next_seed()
        elif self._opening.is_seeded:
            self._history.seed = self._opening.seed
        self._history.restart()
        self.files.note_restart()
        self._set_snapshot(None)
        await self._end_kernel()

    async def _end_kernel(self) -> None:
        kernel, self._kernel, self._started = self._kernel or self._started, None, None
        if kernel:
            await kernel.close()

    async def _start(self, step: Step) -> Kernel:
        if self._snapshot:
            with suppress(BrokenChannel):
                kernel = await ForkKernel.resume(self._workspace, self._snapshot)
                if lost := kernel.process.lost:
                    self._untold.append(Recovered(Recovery.ROLLED_BACK, lost=lost))
                return kernel
            _log.warning("A snapshot was killed, and its session has lost its variables.")
            await self._reset()
        await self.files.find_shared()
        return await self._kind.start(self._workspace, self._history, [*self._set_up_steps, step])

    async def _restore(self, step: Step, ticket: Ticket) -> Kernel:
        """A kernel that holds the session's variables; or only its set-up, if they are lost."""
        await self.prepare(step)
        if self._kernel:
            await self._workspace.launcher.hide_replaced_paths(self._kernel.process.group)
        while not self._kernel:
            if await self._catch_up(ticket) is Agreement.STOPPED:
                await self._reset()
                await self.prepare(step)
        return self._kernel

    async def _catch_up(self, ticket: Ticket) -> Agreement:
        """Bring the kernel that was just started into the session's state."""
        kernel, agreement = self._started, Agreement.SAME
        assert kernel
        try:
            await self._workspace.launcher.hide_replaced_paths(kernel.process.group)
            await kernel.boot()
            if self._history.is_set_up:
                agreement = await self._replay(kernel, ticket)
            else:
                await self._set_up(kernel, ticket)
        except BaseException:
            await (self._end_kernel() if self._history.is_set_up else self._forget())
            raise
        self._kernel, self._started = kernel, None
        return agreement

    async def _set_up(self, kernel: Kernel, ticket: Ticket) -> None:
        await self.files.set_up()
        for each in self._set_up_steps:
            step = each.offering(ticket.functions)
            end = await kernel.execute(step, calls := self._calls(step, ticket))
            if isinstance(end, Stop) or end.status != "ok":
                raise SetUpFailed(step.name, Outcome(end, *kernel.process.capture.take()))
            if any(call.answer.how == "finish" for call in calls.kept):
                raise ConfigError(f"{step.name} called a function that raised Finish.")
            self._record(kernel, step, end, calls)
        self._history.is_set_up = True

    async def _replay(self, kernel: Kernel, ticket: Ticket) -> Agreement:
        agreement = Agreement.SAME
        for logged in self._history.log:
            step, calls = logged.step, self._calls(logged.step, ticket, logged)
            if isinstance(end := await kernel.execute(step, calls), Stop):
                return Agreement.STOPPED
            again = LoggedStep.of(step, end, kernel.process.capture.take(), calls.kept)
            agreement = max(agreement, logged.compared_with(again))
        return agreement

    async def _take_snapshot(self, kernel: Kernel) -> Snapshot:
        self._set_snapshot(snapshot := await Snapshot.take(kernel.process))
        self._history.begin_at_snapshot(has_ties=bool(snapshot.no_rollback))
        return snapshot

    def _set_snapshot(self, snapshot: Snapshot | None) -> None:
        old, self._snapshot = self._snapshot, snapshot
        if old:
            old.release()

    def _current_snapshot(self) -> Snapshot | None:
        """The snapshot, if it has all that the session has done."""
        snapshot, is_exact = self._snapshot, self._history.fidelity is Fidelity.EXACT
        return snapshot if is_exact and snapshot and snapshot.is_good else None

    async def _snapshot_for_branch(self, ticket: Ticket) -> Snapshot:
        try:
            snapshot = await self._take_snapshot(await self._restore(_NO_STEP, ticket))
        except BrokenChannel:
            raise ExecutorError("The session cannot be forked: its kernel has died.") from None
        if snapshot.loses_threads:
            raise ExecutorError("The session cannot be forked: a cell's thread is still running.")
        if ties := "; ".join(snapshot.no_fork):
            raise ExecutorError(
                f"The session cannot be forked, since a branch could not have its own copy of:"
                f" {ties}. End or close that in a cell first."
            )
        return snapshot

    async def _branch_by_snapshot(self, parent: Self, seed: int | None, ticket: Ticket) -> None:
        # Where it can, a fork does without the parent's turn, which waits for running branches.
        if (snapshot := parent._current_snapshot()) and not parent.folder.has_files:
            self.folder.join(parent.folder, shares_slot=False)
        else:
            async with parent.in_turn(ticket.turn), ticket:
                snapshot = snapshot or await parent._snapshot_for_branch(ticket)
                self.folder.join(parent.folder, shares_slot=(has_files := parent.folder.has_files))
                if has_files:
                    await self.folder.copy_from(parent.folder)
        self.files.inherit(parent.files)
        self._history, self._snapshot = parent._history.branch(seed), snapshot.share()
        if not snapshot.lasts:  # Until it is resumed, its mappings follow the parent's files.
            async with self.in_turn(Turn(self.folder)):
                await self.prepare(_NO_STEP)

    async def _branch_by_replay(self, parent: Self, seed: int | None, ticket: Ticket) -> None:
        if not parent._history.is_set_up:
            (await parent._restore(_NO_STEP, ticket)).process.freeze()
        self._history = parent._history.branch(seed)
        if self._history.fidelity is Fidelity.LOST:
            raise ExecutorError("The session cannot be forked: it is too long to be replayed.")
        # Try with the parent's files first, since cells may read them. Then try without, since a
        # cell may fail if its file exists already.
        for starts_with_files in (True, False):
            await self._end_kernel()
            self.files.inherit(parent.files)
            if starts_with_files:
                await self.folder.copy_from(parent.folder)
            else:
                await self.files.empty()
            await self.files.set_up()
            await self.prepare(_NO_STEP)
            if (agreement := await self._catch_up(ticket)) <= Agreement.OTHER_OUTPUT:
                break
        else:
            raise ExecutorError(
                "The session cannot be forked: its cells end otherwise when replayed."
            )
        assert self._kernel
        self._kernel.process.freeze()
        await self.folder.copy_from(parent.folder)
        if agreement is not Agreement.SAME or self._history.fidelity is Fidelity.INCOMPLETE:
            self._untold.append(Recovered(Recovery.REPLAYED))


def setting(variables: Variables, timeout: float) -> Step:
    name = f"Setting {', '.join(variables.names):.200}"
    return Step({"kind": "set", "data": variables.pickle}, timeout, name=name)


def _steps_of(set_up: SetUp, timeout: float) -> Iterator[Step]:
    if set_up.variables:
        yield setting(set_up.variables, timeout)
    if code := set_up.preamble:
        yield Step({"kind": "preamble", "code": code}, timeout, code, "The session's preamble")


def _check_for_kernelspec(steps: list[Step], is_seeded: bool) -> None:
    """Jupyter's protocol can carry code, and nothing else of what our own kernels take."""
    kinds = {step.order["kind"] for step in steps}
    for what, is_asked in (
        ("A seed", is_seeded),
        ("stdin", steps[-1].order.get("stdin")),
        ("A script", "script" in kinds),
        ("Passing a value", kinds & {"set", "evaluate"}),
        ("A host function", steps[-1].offered),
    ):
        if is_asked:
            raise InputError(f"{what} needs one of our Python kernels, not a named kernelspec.")
