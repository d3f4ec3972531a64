"""The plan that a supervisor follows, and the steps that it gives to kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ..guest.messages import FunctionOffer, NotebookSettings, StepOrder

START_SECONDS = 120
"""Allowed for starting a fork server or a kernel, and for a preamble. Cold imports from a network
drive are that slow."""

OnTimeout = Literal["rollback", "interrupt"]


class Step(NamedTuple):
    """An order to a kernel, and the time that it may take.

    Attributes:
        code: The code that it runs, if any.
        name: What an error calls it, if it is a part of the session's set-up.
    """

    order: StepOrder
    timeout: float = START_SECONDS
    code: str = ""
    name: str = ""

    @property
    def size(self) -> int:
        """Roughly the bytes that it takes in a log."""
        order: Any = self.order
        return 100 + len(self.code) + len(order.get("stdin", "")) + len(order.get("data", b""))

    @property
    def offered(self) -> list[str]:
        """The names of the host functions that it may call."""
        order: Any = self.order
        return [offer["name"] for offer in order.get("functions", ())]

    def offering(self, functions: Sequence[FunctionOffer]) -> "Step":
        if functions and (self.order["kind"] == "preamble"):
            return self._replace(order=self.order | {"functions": functions})
        return self

    def asking_for_shell(self) -> "Step":
        """The same cell, for a kernel that is to ask us before it imports IPython."""
        if self.order["kind"] == "cell" or self.order["kind"] == "evaluate":
            return Step(self.order | {"asks_for_shell": True}, self.timeout, self.code)
        return self


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits on a session, in the units of the settings of the same names."""

    max_memory_mb: int | None
    max_processes: int | None
    max_threads: int | None
    max_scratch_mb: int | None
    max_output_bytes: int
    max_image_bytes: int
    max_file_mb: int | None
    max_host_calls: int
    write_paths: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class SandboxPolicy:
    """What a cell may reach, and by which means that is enforced here.

    Attributes:
        has_namespaces: Whether namespaces do what this Landlock cannot.
        has_listener: Whether seccomp can ask the supervisor about a call.
        given: The paths that the user has opened.
        closed: Folders inside those of `read`, of which only the `reopened` paths can be read.
        read: The paths as they were given, since a root of our own must have their links too.
    """

    landlock_abi: int
    has_namespaces: bool
    has_seccomp: bool
    has_listener: bool
    allow_network: bool
    read: tuple[str, ...]
    write: tuple[str, ...]
    given: tuple[str, ...]
    closed: tuple[str, ...] = ()
    reopened: tuple[str, ...] = ()

    @property
    def has_own_root(self) -> bool:
        """Whether mounts close the files, since there is no Landlock."""
        return self.has_namespaces and not self.landlock_abi

    @property
    def protects_readable_files(self) -> bool:
        """Whether a cell can change nothing of a file that it may read, its mode and times too."""
        return self.has_own_root or bool(self.landlock_abi and self.has_seccomp)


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
        env: The environment of the fork servers, and so of cells.
        set_up: What runs in each new kernel before the session's own set-up.
        socket_dir: Where the Jupyter kernels' socket files go.
    """

    kernel: Literal["fork", "jupyter"]
    kernelspec: Kernelspec | None
    python: str
    env: dict[str, str]
    notebook: NotebookSettings
    limits: Limits
    sandbox: SandboxPolicy | None
    preload: tuple[str, ...] | None
    set_up: tuple[Step, ...]
    set_up_seconds: float
    keeps_state: bool
    on_timeout: OnTimeout
    scratch_dir: str
    socket_dir: str


class Hello(NamedTuple):
    """A caller's first message. The names of all its folders begin with `prefix`."""

    plan: Plan
    workers: int
    prefix: str
