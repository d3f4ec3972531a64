"""Puts a kernel's outcome into words. This is the only place that does."""

import signal
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ..guest import clearing, values
from ..kernels.outcome import Cause, Ending, Outcome, Recovered, Stop, worst
from ..kernels.process.capture import is_cut
from ..kernels.process.scratch import MAX_FILES
from ..result import (
    CellResult,
    NoValue,
    Recovery,
    Status,
    followed_by,
    stderr_without_notice,
    was_stopped,
)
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
    Recovery.REPLAYED: (
        "Its changes are lost; earlier cells are run again to restore variables, which may differ."
    ),
    Recovery.RESET: "All variables were lost; define them again.",
}
LOST_BEFORE = "The session was restarted before this cell, and all earlier variables were lost."
_BEFORE = {
    Recovery.ROLLED_BACK: "",  # The variables are as the model last saw them.
    Recovery.INTERRUPTED: "An earlier cell was cancelled, and any changes it had made are kept.",
    Recovery.REPLAYED: "Earlier cells were run again before this one; their values may differ.",
    Recovery.RESET: LOST_BEFORE,
}
_CANNOT_LEAVE = "The value cannot leave the session"
_LOST_THREADS = "Threads that earlier cells had started have ended."


def status_of(outcome: Outcome) -> Status:
    end = outcome.end
    return _STATUSES.get(end.status if isinstance(end, Ending) else end.cause, Status.CRASHED)


def to_result(outcome: Outcome, *, is_script: bool = False) -> CellResult:
    """A script's output is left as it is. A cell's is given as a notebook would display it."""
    end = outcome.end
    if is_script and isinstance(end, Stop) and end.exit_code is not None and end.exit_code >= 0:
        # A script may leave by `os._exit`, which to Python is an exit like any other.
        end = Ending("error" if end.exit_code else "ok", exit_code=end.exit_code)
        outcome = outcome._replace(end=end)
    ending = end if isinstance(end, Ending) else Ending(status="error")
    overall, notice = None, ""
    if end is not ending or outcome.earlier:
        overall = worst([each for each in (outcome.earlier, outcome.recovered) if each])
        notice = " ".join(filter(None, _sentences(outcome, overall)))
    stdout, stderr = outcome.stdout, outcome.stderr
    if not is_script:
        stdout, stderr = (as_displayed(clearing.what_is_left(text)) for text in (stdout, stderr))
    return CellResult(
        status_of(outcome),
        stdout,
        followed_by(followed_by(stderr, ending.traceback), notice),
        outcome.seconds,
        ending.error,
        notice,
        overall.way if overall else None,
        end.exit_code,
        ending.images,
        exception=ending.exception,
        traceback=ending.traceback,
        raw_stderr=stderr,
        is_cut=is_cut(outcome.stdout) or is_cut(outcome.stderr),
        time_limit=end.limit if isinstance(end, Stop) and end.cause is Cause.TIME else None,
    )


def after_unseen(result: CellResult, unseen: CellResult) -> CellResult:
    """`result`, telling also of a recovery in an earlier result that the model is not shown."""
    ways = [Recovered(each.recovery) for each in (unseen, result) if each.recovery]
    if not unseen.recovery or not (words := _BEFORE[unseen.recovery]):
        return result
    # A cell that was itself interrupted has changed the variables, as any unseen cell does.
    is_own = was_stopped(unseen) and unseen.recovery is Recovery.INTERRUPTED
    if is_own or worst(ways) != Recovered(unseen.recovery) or words in result.notice:
        return result
    notice = f"{result.notice} {words}".strip()
    stderr = followed_by(stderr_without_notice(result), notice)
    return replace(result, stderr=stderr, notice=notice, recovery=unseen.recovery)


def with_value(result: CellResult, outcome: Outcome) -> CellResult:
    """The result of an evaluated cell. If its value passes a limit or is forged, it has failed."""
    end = outcome.end
    if result.status is not Status.OK or not isinstance(end, Ending):
        return replace(
            result, no_value=NoValue(f"The cell failed: {result.error or result.notice}")
        )
    if end.no_value:
        return replace(result, no_value=NoValue(f"{_CANNOT_LEAVE}: {end.no_value}.", end.text))
    if not end.data:
        why = "does not end in an expression" if end.exit_code is None else "exited"
        return replace(result, no_value=NoValue(f"The cell {why}."))
    try:
        return replace(result, value=values.decode(end.data))
    except values.Unavailable as error:
        return replace(result, no_value=NoValue(f"{_CANNOT_LEAVE}: {error}.", end.text))
    except ValueError as error:
        line = f"ValueError: {_CANNOT_LEAVE}: {error!s:.200}"
        end = Ending("error", "ValueError", line, line + "\n", images=result.images)
        outcome = outcome._replace(end=end)
        return with_value(to_result(outcome), outcome)


def _sentences(outcome: Outcome, overall: Recovered | None) -> Iterator[str]:
    if isinstance(outcome.end, Stop):
        yield _reason(outcome.end)
    if outcome.recovered:
        yield _AFTERMATH[outcome.recovered.way]
    # What an earlier recovery kept is no longer true after a worse one.
    if outcome.earlier and overall and outcome.earlier.way is overall.way:
        yield _BEFORE[outcome.earlier.way]
    if overall and overall.lost_threads:
        yield _LOST_THREADS
    if overall and overall.lost:
        yield f"This could not be restored, and using it may fail: {'; '.join(overall.lost)}."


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
                f" {MAX_FILES} files; what it added was deleted, unless that could have damaged"
                " an older file."
            )
        case _:
            return f"The cell crashed its interpreter{_how(stop.exit_code)}."


def _how(exit_code: int | None) -> str:
    if exit_code is None:
        return ""
    with suppress(ValueError):
        return f" ({signal.Signals(-exit_code).name})"
    return f" (exit code {exit_code})"
