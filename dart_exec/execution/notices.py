"""Puts a kernel's outcome into words. This is the only place that does."""

import signal
from contextlib import suppress

from ..kernels.outcome import Cause, Outcome, Reply, Stop
from ..kernels.process.scratch import MAX_FILES
from ..result import CellResult, Recovery, Status, followed_by
from ..support.terminal import as_displayed

_STATUSES = {
    "ok": Status.OK,
    "error": Status.ERROR,
    Cause.TIME: Status.TIMEOUT,
    Cause.MEMORY: Status.MEMORY,
}
_AFTERMATH = {
    Recovery.ROLLED_BACK: "Variables are as they were before this cell.",
    Recovery.INTERRUPTED: "Variables are kept, with any changes this cell had made.",
    Recovery.REPLAYED: "Its changes are lost; earlier cells are run again to restore variables.",
    Recovery.RESET: "All variables were lost; define them again.",
}
LOST_BEFORE = "The session was restarted before this cell, and all earlier variables were lost."


def to_result(outcome: Outcome, *, is_script: bool = False) -> CellResult:
    """A script is told nothing of variables, since it has no session to keep them in."""
    end, recovery = outcome.end, None if is_script else outcome.recovery
    if isinstance(end, Reply):
        reply, status, notice = end, _STATUSES[end.status], LOST_BEFORE if recovery else ""
    else:
        reply, status = Reply(status="error"), _STATUSES.get(end.cause, Status.CRASHED)
        notice = f"{_reason(end)} {_AFTERMATH[recovery]}" if recovery else _reason(end)
        if outcome.lost_threads:
            notice += " Threads that earlier cells had started have ended."
    stdout, stderr = outcome.stdout, outcome.stderr
    if not is_script:
        stdout, stderr = as_displayed(stdout), as_displayed(stderr)
    return CellResult(
        status,
        stdout,
        followed_by(followed_by(stderr, reply.traceback), notice),
        outcome.seconds,
        reply.error,
        notice,
        recovery,
        end.exit_code,
        reply.images,
        exception=reply.exception,
        traceback=reply.traceback,
        raw_stderr=stderr,
    )


def _reason(stop: Stop) -> str:
    match stop.cause:
        case Cause.TIME:
            return f"TimeoutError: the cell was stopped at the time limit of {stop.limit:g} s."
        case Cause.MEMORY:
            limit = f" (the limit is {stop.limit} MB)" if stop.limit else ""
            return f"MemoryError: the cell ran out of memory{limit} and was stopped."
        case Cause.PROCESSES | Cause.THREADS:
            return f"The cell was stopped because it had more than {stop.limit} {stop.cause}."
        case Cause.SCRATCH:
            return (
                f"The cell was stopped because its folder held more than {stop.limit} MB or"
                f" {MAX_FILES} files; the newest were deleted."
            )
        case _:
            return f"The cell crashed its interpreter{_how(stop.exit_code)}."


def _how(exit_code: int | None) -> str:
    if exit_code is None:
        return ""
    with suppress(ValueError):
        return f" ({signal.Signals(-exit_code).name})"
    return f" (exit code {exit_code})"
