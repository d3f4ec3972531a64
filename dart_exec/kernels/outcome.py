"""What a kernel reports of a cell. It is all data: `execution/notices.py` puts it into words."""

from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from ..guest.messages import MAX_IMAGES
from ..result import Recovery


class Ending(NamedTuple):
    """A kernel's report that a step has ended by itself.

    Attributes:
        status: `ok`, `error` or `memory`; or `needs_shell` if the cell has not been run.
        spawned: Whether the session may have other threads or processes.
        data: The value of a cell that was evaluated, as `guest.values` encodes it.
        text: How that value is shown, if it cannot cross or the caller may be unable to rebuild it.
        no_value: Why it cannot cross.
    """

    status: str
    exception: str = ""
    error: str = ""
    traceback: str = ""
    exit_code: int | None = None
    images: tuple[bytes, ...] = ()
    spawned: bool = True
    data: bytes = b""
    text: str = ""
    no_value: str = ""


class Calling(NamedTuple):
    """A kernel's report that its cell waits for a host function."""

    name: str
    spawned: bool
    data: bytes


def parse_report(report: dict[str, Any]) -> Ending | Calling:
    """A cell can forge a report, so it is checked. Raises ValueError or TypeError."""
    kind = report.pop("kind", None)
    if not isinstance(report.get("data", b""), bytes):
        raise TypeError("not data")
    if kind == "call":
        call = Calling(**report)
        str.encode(call.name)
        return call._replace(spawned=bool(call.spawned))
    end = Ending(**report)
    for text in (end.exception, end.error, end.traceback, end.text, end.no_value):
        str.encode(text)
    if (
        kind != "ended"
        or end.status not in ("ok", "error", "memory", "needs_shell")
        or not (end.exit_code is None or end.exit_code in range(-64, 256))
        or len(end.images) > MAX_IMAGES
    ):
        raise ValueError("not a report")
    return end._replace(images=tuple(map(b64decode, end.images)), spawned=bool(end.spawned))


class Cause(StrEnum):
    """Why a cell was stopped: it passed a limit, it crashed, or the caller cancelled it."""

    TIME = "time"
    MEMORY = "memory"
    PROCESSES = "processes"
    THREADS = "threads"
    SCRATCH = "scratch"
    CRASH = "crash"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Stop:
    """Why a cell did not end by itself. `limit` is in the unit of the setting."""

    cause: Cause
    limit: int | float | None = None
    exit_code: int | None = None


class Recovered(NamedTuple):
    """What became of a session's variables, whether threads ended, and which ties were cut."""

    way: Recovery
    lost_threads: bool = False
    lost: tuple[str, ...] = ()


_MILDEST_FIRST = (Recovery.ROLLED_BACK, Recovery.INTERRUPTED, Recovery.REPLAYED, Recovery.RESET)


def worst(recoveries: Sequence[Recovered]) -> Recovered | None:
    """The one recovery that sums them all up."""
    if not recoveries:
        return None
    way = max((each.way for each in recoveries), key=_MILDEST_FIRST.index)
    lost = tuple(dict.fromkeys(name for each in recoveries for name in each.lost))
    return Recovered(way, any(each.lost_threads for each in recoveries), lost)


class Outcome(NamedTuple):
    """All that is known of a cell once it has ended, or has been stopped.

    Attributes:
        recovered: The recovery from stopping this cell.
        earlier: A recovery before this cell, which no result has reported yet.
    """

    end: Ending | Stop
    stdout: str
    stderr: str
    seconds: float = 0.0
    recovered: Recovered | None = None
    earlier: Recovered | None = None


class SetUpFailed(Exception):
    """A step that the caller gave, and not the model, did not end well."""

    def __init__(
        self, what: str, outcome: Outcome, kind: Literal["config", "input"] = "config"
    ) -> None:
        super().__init__(what)
        self.what, self.outcome, self.kind = what, outcome, kind
