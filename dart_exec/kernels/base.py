"""What the two kernels have in common: their protocol."""

import threading
from dataclasses import dataclass
from typing import Literal, Protocol

from ..config import CodeExecCfg
from .outcome import Outcome, PreambleFailed, Reply, Stop

START_SECONDS = 120
"""For a fork server, a kernel or a preamble. Cold imports from a network drive are that slow."""

KERNEL_SETTINGS = ("echo", "output_code_prefix", "max_image_bytes", "max_processes")
"""What our kernels read of the config, in their own process."""


@dataclass(frozen=True, slots=True)
class Cell:
    """Code for a kernel to run, with its time limit and its standard input."""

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


class CancelToken:
    """Lets another thread cancel a call, also while it waits for a worker."""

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
    """Runs one session's cells, one at a time, in processes of its own."""

    def run(self, cell: Cell, token: CancelToken) -> Outcome:
        """Run a cell, starting a process first if there is none.

        Whatever it raises, `Cancelled` included, the cell has stopped and the kernel is usable.
        """

    def close(self) -> None:
        """End every process and forget all state. The next cell starts afresh."""


def preamble_of(cfg: CodeExecCfg) -> Cell:
    return Cell(cfg.preamble, max(cfg.timeout, START_SECONDS), role="preamble")


def check_preamble(end: Reply | Stop, output: tuple[str, str]) -> None:
    if isinstance(end, Stop) or end.status != "ok":
        raise PreambleFailed(Outcome(end, *output))
