"""What the two kernels have in common: their protocol, and how they word a stopped cell."""

import threading
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

from pydantic import Base64Bytes, BaseModel, Field

from ..config import CodeExecCfg
from ..errors import ConfigError
from ..result import CellResult, Recovery, Status

START_SECONDS = 120
"""For a template, a kernel or a preamble. Cold imports from a network drive are that slow."""

KERNEL_SETTINGS = ("echo", "output_code_prefix", "max_image_bytes", "max_processes")
"""What our kernels read of the config, in their own process."""


@dataclass(frozen=True, slots=True)
class Cell:
    code: str
    timeout: float
    stdin: str = ""
    role: Literal["cell", "preamble", "script"] = "cell"


@dataclass(frozen=True, slots=True)
class Context:
    """What a kernel knows of its session."""

    cfg: CodeExecCfg
    scratch: str
    seed: int | None
    max_memory_mb: int | None
    is_script: bool


class Cancelled(BaseException):
    """The caller no longer wants the result."""


class Ticket:
    """One call's place in the queue for a worker, and the means to call it off."""

    def __init__(self) -> None:
        self.cancelled = False
        self.woken = threading.Semaphore(0)

    def cancel(self) -> None:
        self.cancelled = True
        self.woken.release()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled


class Kernel(Protocol):
    def run(self, cell: Cell, ticket: Ticket) -> CellResult:
        """Run a cell, starting a process first if there is none.

        Whatever it raises, `Cancelled` included, the cell has stopped and the kernel is usable.
        """

    def close(self) -> None:
        """End every process and forget all state. The next cell starts afresh."""


class Reply(BaseModel):
    """A kernel's answer. A cell can forge one, so it is checked like any other input."""

    status: Literal["ok", "error", "memory"]
    error: str = ""
    exit_code: Annotated[int, Field(ge=-64, le=255)] | None = None
    images: tuple[Base64Bytes, ...] = ()
    spawned: bool = True


@dataclass(frozen=True, slots=True)
class Stop:
    """Why a cell did not end by itself."""

    status: Status
    reason: str
    exit_code: int | None = None


def out_of_memory(limit_mb: int | None) -> Stop:
    limit = f" (the limit is {limit_mb} MB)" if limit_mb else ""
    return Stop(Status.MEMORY, f"MemoryError: the cell ran out of memory{limit} and was stopped.")


_AFTERMATH = {
    Recovery.ROLLED_BACK: "Variables are as they were before this cell.",
    Recovery.INTERRUPTED: "Variables are kept, with any changes this cell had made.",
    Recovery.REPLAYED: "Its changes are lost; earlier cells are run again to restore variables.",
    Recovery.RESET: "All variables were lost; define them again.",
}
LOST_BEFORE = "The session was restarted before this cell, and all earlier variables were lost."


def result_of(
    outcome: Reply | Stop, output: tuple[str, str], seconds: float, recovery: Recovery | None
) -> CellResult:
    stdout, stderr = output
    if isinstance(outcome, Reply):
        status, error, images = Status(outcome.status), outcome.error, outcome.images
        notice = LOST_BEFORE if recovery else ""
    else:
        assert recovery
        status, error, images = outcome.status, "", ()
        notice = f"{outcome.reason} {_AFTERMATH[recovery]}"
    if notice:
        stderr += ("\n" if stderr and not stderr.endswith("\n") else "") + notice + "\n"
    return CellResult(
        status, stdout, stderr, seconds, error, notice, recovery, outcome.exit_code, images
    )


def preamble_of(cfg: CodeExecCfg) -> Cell:
    return Cell(cfg.preamble, max(cfg.timeout, START_SECONDS), role="preamble")


def check_preamble(outcome: Reply | Stop, output: tuple[str, str]) -> None:
    if outcome.status != "ok":
        why = outcome.reason if isinstance(outcome, Stop) else output[1]
        raise ConfigError(f"The config's preamble failed:\n{why}")
