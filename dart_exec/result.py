"""The result of running one cell."""

from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import Any

from .stored import CELL_RESULT, Pickled
from .support.html import card, panel


class Status(StrEnum):
    """How a cell ended."""

    OK = "ok"
    ERROR = "error"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    CRASHED = "crashed"


class Recovery(StrEnum):
    """What became of the session's variables after a cell was stopped, or a process died."""

    ROLLED_BACK = "rolled_back"
    INTERRUPTED = "interrupted"
    REPLAYED = "replayed"
    RESET = "reset"


@dataclass(frozen=True)
class NoValue:
    """Why `evaluate` gave no value.

    Attributes:
        reason: A sentence that names the cause, such as a type that cannot leave the session.
        text: The last expression as `run` would have shown it, or "" if the cell did not get there.
    """

    reason: str
    text: str = ""


@dataclass(frozen=True)
class CellResult(Pickled):
    """The outcome of one cell.

    Attributes:
        status: How the cell ended.
        stdout: What it printed, followed by its last expression.
        stderr: `raw_stderr`, `traceback` and `notice`, one after the other.
        seconds: Wall time from its start to its end, without the wait for a worker.
        error: The end of the traceback, such as `KeyError: 'width'`, if there was one.
        notice: Our words to the model, if the cell was stopped or variables may have changed.
        recovery: What became of the variables after this cell was stopped, or since the last
            result: through a cancelled cell, or the death of a process.
        exit_code: The code it passed to `exit()` or died with; negative for a signal.
        images: The figures that it showed, as PNG, if `max_image_bytes` allows any.
        exception: The name of the exception's class, such as `KeyError`.
        traceback: The whole traceback.
        raw_stderr: What the cell itself wrote to standard error. None in a result made by hand.
        is_cut: Whether a stream passed `max_output_bytes`, and has lost its middle.
        time_limit: The timeout at which it was stopped, if it was.
        value: After `evaluate`, its last expression; or what a host function gave to `Finish`.
        no_value: After `evaluate`, None if `value` is the value, and otherwise why there is none.
        finished: Whether a host function ended it, by raising `Finish`.
    """

    status: Status
    stdout: str = ""
    stderr: str = ""
    seconds: float = 0.0
    error: str = ""
    notice: str = ""
    recovery: Recovery | None = None
    exit_code: int | None = None
    images: tuple[bytes, ...] = field(default=(), repr=False)
    _: KW_ONLY
    exception: str = field(default="", repr=False, compare=False)
    traceback: str = field(default="", repr=False, compare=False)
    raw_stderr: str | None = field(default=None, repr=False, compare=False)
    is_cut: bool = field(default=False, repr=False, compare=False)
    time_limit: float | None = field(default=None, repr=False, compare=False)
    value: Any = field(default=None, repr=False, compare=False)
    no_value: NoValue | None = field(default=None, repr=False, compare=False)
    finished: bool = field(default=False, repr=False, compare=False)

    _stored_as = CELL_RESULT

    def _repr_html_(self) -> str:
        stderr = panel(self.stderr, "output" if self.status is Status.OK else "failure")
        return card(f"{self.status}, {self.seconds:.3f} s", panel(self.stdout, "output"), stderr)


def was_stopped(result: CellResult) -> bool:
    """Whether the cell was stopped or crashed. `recovery` may refer to an earlier cell instead."""
    return result.status not in (Status.OK, Status.ERROR)


def stderr_without_notice(result: CellResult) -> str:
    """`stderr` without our notice, or all of it if the caller has replaced that field."""
    own = followed_by(result.raw_stderr or "", result.traceback)
    return own if followed_by(own, result.notice) == result.stderr else result.stderr


def followed_by(text: str, lines: str) -> str:
    """`text` and then `lines`, which start on a line of their own and end in a newline."""
    if not lines:
        return text
    if text and not text.endswith("\n"):
        text += "\n"
    return text + lines.removesuffix("\n") + "\n"
