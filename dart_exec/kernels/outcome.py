"""What a kernel reports of a cell. It is all data: `execution/notices.py` puts it into words."""

from base64 import b64decode
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from ..result import Recovery


class Reply(NamedTuple):
    """A kernel's answer.

    Attributes:
        status: `ok`, `error` or `memory`; or `needs_shell` if the cell has not been run.
        spawned: Whether the session may have other threads or processes.
        replay_seconds: The CPU time that the cell took, if it is known to be repeatable.
    """

    status: str
    exception: str = ""
    error: str = ""
    traceback: str = ""
    exit_code: int | None = None
    images: tuple[bytes, ...] = ()
    spawned: bool = True
    replay_seconds: float | None = None


def parse_reply(message: dict[str, Any]) -> Reply:
    """A cell can forge a reply, so it is checked. Raises ValueError or TypeError."""
    reply = Reply(**message)
    for text in (reply.exception, reply.error, reply.traceback):
        str.encode(text)
    if (
        reply.status not in ("ok", "error", "memory", "needs_shell")
        or not (reply.exit_code is None or reply.exit_code in range(-64, 256))
        or not (reply.replay_seconds is None or reply.replay_seconds >= 0)
    ):
        raise ValueError("not a reply")
    return reply._replace(images=tuple(map(b64decode, reply.images)))


class Cause(StrEnum):
    """The limit that a cell passed, its own crash, or the caller's wish."""

    TIME = "time"
    MEMORY = "memory"
    PROCESSES = "processes"
    THREADS = "threads"
    SCRATCH = "scratch"
    CRASH = "crash"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class Stop:
    """Why a cell did not end by itself. `limit` is in the unit of the setting."""

    cause: Cause
    limit: float | None = None
    exit_code: int | None = None


class Outcome(NamedTuple):
    """All that is known of a cell once it has ended, or has been stopped."""

    end: Reply | Stop
    stdout: str
    stderr: str
    seconds: float = 0.0
    recovery: Recovery | None = None
    lost_threads: bool = False


class PreambleFailed(Exception):
    """The config's preamble did not end well, so no cell can run."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome)
        self.outcome = outcome
