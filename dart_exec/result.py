"""What became of one cell."""

from dataclasses import dataclass, field
from enum import StrEnum

from .support.html import card, panel


class Status(StrEnum):
    """How a cell ended."""

    OK = "ok"
    ERROR = "error"
    TIMEOUT = "timeout"
    MEMORY = "memory"
    CRASHED = "crashed"


class Recovery(StrEnum):
    """What became of the session's variables after a cell had to be stopped."""

    ROLLED_BACK = "rolled_back"
    INTERRUPTED = "interrupted"
    REPLAYED = "replayed"
    RESET = "reset"


@dataclass(frozen=True, slots=True)
class CellResult:
    """The outcome of one cell.

    Attributes:
        status: How the cell ended.
        stdout: What it printed, followed by its last expression.
        stderr: What it wrote there, followed by any traceback, followed by `notice`.
        seconds: Wall time from its start to its end, without the wait for a worker.
        error: The end of the traceback, such as `KeyError: 'width'`, if there was one.
        notice: Our words to the model, if the cell was stopped or variables were lost.
        recovery: What became of the variables in that case.
        exit_code: The code it passed to `exit()` or died with; negative for a signal.
        images: The figures that it showed, as PNG, if `max_image_bytes` allows any.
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

    def _repr_html_(self) -> str:
        stderr = panel(self.stderr, "output" if self.status is Status.OK else "failure")
        return card(f"{self.status}, {self.seconds:.3f} s", panel(self.stdout, "output"), stderr)
