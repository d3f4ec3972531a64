"""What a caller and the side that runs its cells say to each other, on every kind of link.

A request has a number and names a session. It gets any number of events with the same number, of
which the last is `Finished`, `Failed` or `Cancelled`. The names of these classes and of their
fields are part of the protocol between machines: see `execution/links/protocol.py`.
"""

from dataclasses import dataclass
from typing import Literal, NewType

from ..guest.messages import FunctionOffer
from .outcome import Outcome

SessionId = NewType("SessionId", str)
"""A random id that the caller chooses. It does not say where the session runs."""
FailureKind = Literal["input", "missing", "config", "lost", "executor"]


@dataclass(frozen=True)
class Variables:
    """The pickle of a dict of variables, which only a kernel ever unpickles."""

    names: tuple[str, ...]
    pickle: bytes


@dataclass(frozen=True)
class Write:
    """Put a file in the session's folder."""

    name: str
    data: bytes


@dataclass(frozen=True)
class SetUp:
    """What a session begins with, and gets again at every restart."""

    variables: Variables | None = None
    files: tuple[Write, ...] = ()
    preamble: str = ""


@dataclass(frozen=True)
class SharedFile:
    """Let the session read the file at `path`, which has no links in it, under this name."""

    name: str
    path: str


@dataclass(frozen=True)
class LocalSetUp(SetUp):
    """A set-up that names files of this machine.

    It is a class of its own, which the protocol between machines lacks, so that no client can name
    a file of a server's.
    """

    shared: tuple[SharedFile, ...] = ()


@dataclass(frozen=True)
class Open:
    """Introduces a session, before its first request. It gets no event, and may be repeated.

    Attributes:
        seed: Every session has one, so that a replay draws the same numbers.
        is_seeded: Whether the user gave it. If not, each cell under `state: fresh` gets another.
        set_up: A new branch needs none, since `Fork` gives it its parent's.
        has_lost_state: Whether it had variables behind a link that has since gone down.
        libraries: If all its cells are known in advance, the maths libraries that they name. It
            then waits for no other.
        is_disposable: Whether it takes no snapshots, and loses its variables at any stop.
    """

    seed: int
    is_seeded: bool
    max_memory_mb: int | None
    set_up: SetUp | None = None
    has_lost_state: bool = False
    libraries: tuple[str, ...] | None = None
    is_disposable: bool = False


@dataclass(frozen=True)
class Run:
    """Run a cell on top of the earlier ones. It, and the set-up, may call these functions.

    With `needs_state`, it fails as `lost` if the session's supervisor has died, and does not run.
    """

    code: str
    timeout: float
    stdin: str = ""
    functions: tuple[FunctionOffer, ...] = ()
    needs_state: bool = False


@dataclass(frozen=True)
class Evaluate(Run):
    """Run a cell, and report the value of its last expression instead of showing it."""


@dataclass(frozen=True)
class Set:
    """Bind variables. The functions are for the set-up, in case that has yet to run."""

    variables: Variables
    functions: tuple[FunctionOffer, ...] = ()


@dataclass(frozen=True)
class Read:
    """Get a file from the session's folder, unless it is larger than this."""

    name: str
    max_bytes: int


@dataclass(frozen=True)
class RunScript:
    """Run code as `python file.py` would. It leaves no variables."""

    code: str
    timeout: float
    stdin: str = ""


@dataclass(frozen=True)
class Fork:
    """Give an opened session a copy of this one's variables and files, and perhaps a new seed."""

    branch: SessionId
    seed: int | None
    functions: tuple[FunctionOffer, ...] = ()


@dataclass(frozen=True)
class Restart:
    """Forget all variables and files."""


@dataclass(frozen=True)
class Close:
    """End the session at once, whatever it is doing."""


@dataclass(frozen=True)
class Cancel:
    """Give up the request of the same number. Its last event tells when it has stopped."""


@dataclass(frozen=True)
class Return:
    """Answers the `HostCall` of the same number. `data` is a pickle, for the kernel."""

    how: Literal["value", "error", "finish"]
    data: bytes = b""


SessionRequest = Run | RunScript | Set | Write | Read | Fork | Restart | Close
CallerMessage = Open | SessionRequest | Return | Cancel


@dataclass(frozen=True)
class HostCall:
    """The cell calls one of the caller's functions. It makes no other call before the `Return`."""

    name: str
    arguments: bytes


@dataclass(frozen=True)
class Finished:
    """The request was carried out. `outcome` is for one that ran code, and `data` for a `Read`."""

    outcome: Outcome | None = None
    data: bytes = b""


@dataclass(frozen=True)
class Failed:
    """The request could not be carried out, and the caller is to raise an error of this kind.

    Attributes:
        outcome: If the cause is a step of the set-up, or a `Set`, how that went.
    """

    kind: FailureKind
    message: str
    outcome: Outcome | None = None


@dataclass(frozen=True)
class Cancelled:
    """The request has stopped, or never began."""


@dataclass(frozen=True)
class Log:
    """A line for the caller's logger. It belongs to no request, and has the number `NO_REQUEST`."""

    level: int
    text: str


LastEvent = Finished | Failed | Cancelled
Event = LastEvent | HostCall | Log

NO_REQUEST = -1
