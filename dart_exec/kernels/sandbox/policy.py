"""Decides which protections this system can give, and says which it cannot."""

import logging
import os
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

from ...config import SANDBOX_VARIABLE, CodeExecCfg
from ...errors import ConfigError, ExecutorError, SandboxWarning
from ...guest.boot import guest_command
from ...guest.cleanup import HAS_PROC
from ..base import SandboxPolicy
from ..interpreter import PythonInstall
from . import environment, landlock, packages, seccomp

ABI_VARIABLE = "DART_EXEC_LANDLOCK_ABI"
NAMESPACES_VARIABLE = "DART_EXEC_NAMESPACES"

_INJECTING_VARIABLES = ("LD_PRELOAD", "PYTHONPATH")

_log = logging.getLogger(__name__)
_warned: set[str] = set()


@dataclass(frozen=True)
class Support:
    """The sandboxing features that this system supports."""

    landlock_abi: int
    has_namespaces: bool
    """Whether user namespaces work, and are needed because Landlock is missing or too old."""
    has_seccomp: bool
    has_listener: bool
    has_proc: bool

    @classmethod
    def here(cls) -> Self:
        if sys.platform != "linux":
            return cls(0, False, False, False, False)
        abi = landlock.abi_version()
        if cap := os.environ.get(ABI_VARIABLE):
            if not cap.isdecimal():
                raise ConfigError(f"{ABI_VARIABLE} must be a whole number, not {cap!r}.")
            abi = min(abi, int(cap))
        wants_namespaces = abi < landlock.SCOPE_ABI and os.environ.get(NAMESPACES_VARIABLE) != "0"
        has_namespaces = wants_namespaces and namespaces_work()
        return cls(abi, has_namespaces, seccomp.is_available(), seccomp.can_listen(), HAS_PROC)

    @property
    def means(self) -> str:
        """A phrase that names the mechanisms that restrict file access and signals."""
        files = "Landlock" if self.landlock_abi else "namespaces" if self.has_namespaces else None
        return f"files closed by {files or 'nothing'}, signals by {self._signals or 'nothing'}"

    @property
    def _signals(self) -> str | None:
        if self.landlock_abi >= landlock.SCOPE_ABI:
            return "Landlock"
        return "namespaces" if self.has_namespaces else "seccomp" if self.has_listener else None

    @property
    def missing(self) -> list[str]:
        needs = {
            "files and the caller's environment (needs Landlock or user namespaces)": (
                self.landlock_abi or self.has_namespaces
            ),
            "signals to other processes (needs Landlock ABI 6, user namespaces or a seccomp"
            " listener)": self._signals,
            "the network, file permissions and times, tracing, and children that leave their"
            " session (needs seccomp and libseccomp)": self.has_seccomp,
            "the limits on memory, processes and threads (needs Linux's /proc)": self.has_proc,
        }
        return [name for name, present in needs.items() if not present]


@cache
def namespaces_work() -> bool:
    """Try user namespaces in a subprocess. Ubuntu lets us enter one, but refuses every mount."""
    # Drop these variables, as a fork server does. A tracer that they load may start a thread, and
    # a process with threads cannot enter a user namespace.
    env = {name: text for name, text in os.environ.items() if name not in _INJECTING_VARIABLES}
    with tempfile.TemporaryDirectory() as scratch:
        command = guest_command(sys.executable, "linux.namespaces", os.path.realpath(scratch))
        trial = subprocess.run(command, input="", env=env, capture_output=True, text=True)
    # The exit code is lost if the caller ignores SIGCHLD.
    if trial.stdout != "works":
        _log.info("User namespaces cannot be used: %s", trial.stderr.strip().rpartition("\n")[2])
    return trial.stdout == "works"


def decide(cfg: CodeExecCfg, python: PythonInstall, more_paths: list[str]) -> SandboxPolicy | None:
    """The policy to enforce, or None if the sandbox is off."""
    for path in (*cfg.read_paths, *cfg.write_paths):
        if not os.path.exists(path):
            raise ConfigError(f"{path!r}, in read_paths or write_paths, does not exist.")
    if cfg.sandbox == "off":
        return None
    support = Support.here()
    if missing := "; ".join(support.missing):
        if cfg.sandbox == "require":
            raise ExecutorError(
                f"No cell is run, because this system cannot protect: {missing}. To accept that,"
                f" set `sandbox: auto` (or `off`) in the config, or {SANDBOX_VARIABLE}=auto in the"
                " environment."
            )
        if missing not in _warned:
            _warned.add(missing)
            message = f"dart_exec runs cells here without protecting: {missing}."
            warnings.warn(message, SandboxWarning, stacklevel=2)
            _log.warning("%s", message)  # Trainers often silence warnings.
    read, closed, reopened = environment.readable_paths(cfg, python, more_paths), [], []
    if cfg.packages is not None:
        closed = packages.closed_folders(python, read)
        reopened = [*packages.open_paths(python, cfg.packages), *cfg.read_paths]
    return SandboxPolicy(
        support.landlock_abi,
        support.has_namespaces,
        support.has_seccomp,
        support.has_listener,
        cfg.allow_network,
        read=tuple(read),
        closed=tuple(closed),
        reopened=tuple(reopened),
        write=(os.devnull, *(str(Path(path).absolute()) for path in cfg.write_paths)),
        given=(*cfg.read_paths, *cfg.write_paths),
    )


def refusals(sandbox: SandboxPolicy | None) -> list[str]:
    """The things that the sandbox refuses, and that `guest.compat` must therefore work around."""
    if not sandbox:
        return []
    is_refused = {
        "proc": sandbox.landlock_abi or sandbox.has_namespaces,
        "chown": sys.platform == "linux",  # There, a cell has none of root's privileges.
        "packages": sandbox.closed and sandbox.landlock_abi,
        "unix": sandbox.has_seccomp,
        "network": sandbox.has_seccomp and not sandbox.allow_network,
    }
    return [name for name in is_refused if is_refused[name]]
