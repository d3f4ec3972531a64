"""Checks a config against this machine, and turns it into the plan for a supervisor."""

import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import fields
from typing import Literal

from ..config import QUICK_START_VARIABLE, CodeExecCfg
from ..errors import ConfigError
from ..guest.python.warmup import is_maths_library
from .base import START_SECONDS, Limits, Plan, Step
from .interpreter import find_interpreter
from .jupyter.kernelspecs import find_kernelspec
from .sandbox import environment, policy

_LONGEST_SOCKET_DIR = 60  # The whole path of a socket must fit in about 100 bytes.


def kernel_name(cfg: CodeExecCfg) -> Literal["fork", "jupyter"]:
    can_fork = sys.platform == "linux" and cfg.kernelspec is None
    if cfg.kernel == "fork" and not can_fork:
        raise ConfigError("`kernel: fork` needs Linux, and runs no kernelspec. Use `kernel: auto`.")
    return "fork" if can_fork and cfg.kernel != "jupyter" else "jupyter"


def make_plan(cfg: CodeExecCfg) -> Plan:
    kernel = kernel_name(cfg)
    if cfg.python and cfg.kernelspec is not None:
        raise ConfigError("A kernelspec names its own program. Set `python` or `kernelspec`.")
    spec = find_kernelspec(cfg.kernelspec) if cfg.kernelspec is not None else None
    python = find_interpreter(cfg.python, needs="ipykernel" if kernel == "jupyter" else "IPython")
    root = os.path.realpath(cfg.scratch_dir or tempfile.gettempdir())
    if not os.path.isdir(root) or not os.access(root, os.W_OK):
        raise ConfigError(f"scratch_dir {root!r} is not a folder that can be written.")
    sandbox = policy.decide(cfg, python, spec.paths if spec else [])
    set_up_seconds = max(cfg.timeout, START_SECONDS)
    return Plan(
        kernel=kernel,
        kernelspec=spec,
        python=python.executable,
        env=environment.for_cells(cfg, python, policy.refusals(sandbox)) | {"TMPDIR": root},
        notebook={
            "echo": cfg.echo,
            "output_code_prefix": cfg.output_code_prefix,
            "max_image_bytes": cfg.max_image_bytes,
            "warnings": cfg.warnings,
        },
        limits=Limits(**{each.name: getattr(cfg, each.name) for each in fields(Limits)}),
        sandbox=sandbox,
        preload=_preload(cfg),
        set_up=tuple(_set_up(cfg, kernel, set_up_seconds)),
        set_up_seconds=set_up_seconds,
        keeps_state=cfg.state == "kept",
        on_timeout=cfg.on_timeout,
        scratch_dir=root,
        socket_dir=root if len(os.fsencode(root)) <= _LONGEST_SOCKET_DIR else "/tmp",
    )


def _preload(cfg: CodeExecCfg) -> tuple[str, ...] | None:
    if os.environ.get(QUICK_START_VARIABLE):
        return tuple(name for name in cfg.preload or () if not is_maths_library(name))
    return cfg.preload


def _set_up(cfg: CodeExecCfg, kernel: str, timeout: float) -> Iterator[Step]:
    # A Jupyter kernel is no fork of a warm process, so each one has to import them for itself.
    for module in cfg.preload or () if kernel == "jupyter" else ():
        if is_maths_library(module):
            continue
        if cfg.kernelspec is not None:
            raise ConfigError(f"preload names {module!r}, but a named kernelspec preloads nothing.")
        code = f"__import__({module!r})"
        yield Step({"kind": "preamble", "code": code}, timeout, code, f"Preloading {module!r}")
    if code := cfg.preamble:
        yield Step({"kind": "preamble", "code": code}, timeout, code, "The config's preamble")
