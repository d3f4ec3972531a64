"""What a kernel reports of a cell. It is all data: `execution/notices.py` puts it into words."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Base64Bytes, BaseModel, Field

from ..result import Recovery


class Reply(BaseModel):
    """A kernel's answer. A cell can forge one, so it is checked like any other input."""

    status: Literal["ok", "error", "memory"]
    exception: str = ""
    error: str = ""
    traceback: str = ""
    exit_code: Annotated[int, Field(ge=-64, le=255)] | None = None
    images: tuple[Base64Bytes, ...] = ()
    spawned: bool = True


class Cause(StrEnum):
    """The limit that a cell passed, or its own crash."""

    TIME = "time"
    MEMORY = "memory"
    PROCESSES = "processes"
    THREADS = "threads"
    SCRATCH = "scratch"
    CRASH = "crash"


@dataclass(frozen=True, slots=True)
class Stop:
    """Why a cell did not end by itself. `limit` is in the unit of the setting."""

    cause: Cause
    limit: float | None = None
    exit_code: int | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """All that is known of a cell once it has ended, or has been stopped."""

    end: Reply | Stop
    stdout: str
    stderr: str
    seconds: float = 0.0
    recovery: Recovery | None = None


class PreambleFailed(Exception):
    """The config's preamble did not end well, so no cell can run."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
