"""Checks a config against this machine, and makes of it the plan that a supervisor follows."""

import os
import sys
import tempfile
from dataclasses import fields
from typing import Literal

from ..config import CodeExecCfg
from ..errors import ConfigError
from .base import START_SECONDS, Cell, Limits, Plan
from .interpreter import find_interpreter
from .jupyter.kernelspecs import find_kernelspec
from .sandbox import environment, policy

_GUEST_SETTINGS = ("echo", "output_code_prefix", "max_image_bytes", "max_file_mb")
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
    preamble = Cell(cfg.preamble, max(cfg.timeout, START_SECONDS), role="preamble")
    sandbox = policy.decide(cfg, python, spec.paths if spec else [])
    return Plan(
        kernel=kernel,
        kernelspec=spec,
        python=python.executable,
        env=environment.for_cells(cfg, python, policy.refusals(sandbox)) | {"TMPDIR": root},
        guest={name: getattr(cfg, name) for name in _GUEST_SETTINGS},
        limits=Limits(**{each.name: getattr(cfg, each.name) for each in fields(Limits)}),
        sandbox=sandbox,
        preamble=preamble if cfg.preamble else None,
        keeps_state=cfg.state == "kept",
        interrupts=cfg.on_timeout == "interrupt",
        scratch_dir=root,
        socket_dir=root if len(os.fsencode(root)) <= _LONGEST_SOCKET_DIR else "/tmp",
    )
