"""What the caller tells the supervisor: its settings, its sessions and their cells."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

START_SECONDS = 120
"""For a fork server, a kernel or a preamble. Cold imports from a network drive are that slow."""


class Cell(NamedTuple):
    """Code for a kernel to run. With the role `seed`, the code is a number."""

    code: str
    timeout: float
    stdin: str = ""
    role: Literal["cell", "preamble", "script", "seed"] = "cell"


class SessionSpec(NamedTuple):
    """Describes one session. Its folder is also its name.

    Attributes:
        branches: The folder that holds the folders of all branches of the same first session.
        has_lost_state: Whether it had variables under a supervisor that has died.
    """

    scratch: str
    branches: str
    seed: int | None
    max_memory_mb: int | None
    is_script: bool = False
    has_lost_state: bool = False


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits on a session, in the units of the settings of the same names."""

    max_memory_mb: int | None
    max_processes: int | None
    max_threads: int | None
    max_scratch_mb: int | None
    max_output_bytes: int
    max_image_bytes: int


@dataclass(frozen=True, slots=True)
class SandboxPolicy:
    """What a cell may reach, and by which means that is enforced here."""

    landlock_abi: int
    has_seccomp: bool
    allow_network: bool
    read: tuple[str, ...]
    write: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Kernelspec:
    """Says how to start an installed Jupyter kernel. `paths` are what it needs to read."""

    argv: list[str]
    env: dict[str, str]
    paths: list[str]
    interrupts_by_message: bool


@dataclass(frozen=True, slots=True)
class Plan:
    """A config, checked against this machine and reduced to what the supervisor needs.

    Attributes:
        guest: The settings that our kernels read in their own process.
        env: The environment of the fork servers, and so of cells.
    """

    kernel: Literal["fork", "jupyter"]
    kernelspec: Kernelspec | None
    python: str
    env: dict[str, str]
    guest: dict[str, Any]
    limits: Limits
    sandbox: SandboxPolicy | None
    preamble: Cell | None
    keeps_state: bool
    interrupts: bool
    scratch_dir: str
    socket_dir: str


class Hello(NamedTuple):
    """A caller's first message. The names of all its folders begin with `prefix`."""

    plan: Plan
    workers: int
    prefix: str
    pid: int
    process_group: int


Action = Literal["run", "fork", "restart", "close", "cancel"]
"""A caller's later messages are a number, one of these, a `SessionSpec` and an argument.

`run` takes a `Cell` and gives an `Outcome`, and `fork` takes the branch's `SessionSpec`.
`cancel` has the number of the request that it is about, and no answer of its own.
"""
