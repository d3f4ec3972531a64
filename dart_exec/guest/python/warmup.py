"""Imports and exercises libraries, so that a forked session finds them ready."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from ..boot import guest_command
from ..compat.imports import when_imported
from ..linux import libc
from . import native_threads, needs, pools

MATHS_LIBRARIES = ("sympy", "numpy", "scipy")
"""A session's first cell gets these warm by naming them. In `preload` they may be missing."""
JUDGING = "_guest.judging"
_STDLIB = "bisect cmath collections copy datetime decimal fractions heapq itertools math statistics"


class BadPreload(Exception):
    """A module that `preload` names cannot be imported, or cannot be forked once it is."""


def warm_up_stdlib(notebook: Any) -> None:
    for name in _STDLIB.split():
        importlib.import_module(name)
    for value in (1, 0.5, "text", [(1, 2)], {3: {4}}):
        notebook.format(value)


def _sympy() -> list[object]:
    import sympy

    from .warmup_sympy import tour

    sympy.core.random.seed(0)  # sympy tries its assumptions in a random order.
    values = tour()
    sympy.Dummy._count = 1000  # The tour makes a varying number of dummies, about a hundred.
    return values


def _numpy() -> list[object]:
    import numpy as np

    return [np.linalg.inv(np.eye(2)), np.random.rand(), np.polynomial.Polynomial([1, 2]).roots()]


def _scipy() -> list[object]:
    for name in ("integrate", "linalg", "optimize", "special", "stats"):
        importlib.import_module(f"scipy.{name}")
    return []


def _matplotlib() -> list[object]:
    for name in ("pyplot", "backends.backend_agg"):
        importlib.import_module(f"matplotlib.{name}")
    return []


_EXERCISES = {"sympy": _sympy, "numpy": _numpy, "scipy": _scipy, "matplotlib": _matplotlib}


def is_maths_library(module: str) -> bool:
    return module.partition(".")[0] in MATHS_LIBRARIES


def named_libraries(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in MATHS_LIBRARIES if any(name in code for code in cells))


def is_known(module: str) -> bool:
    """Whether we know it to be safe to fork, even without Python's fork handlers."""
    return is_maths_library(module) or module in ("IPython", JUDGING)


def preload(module: str, notebook: Any) -> None:
    """Import a module in a fork server. Raises `BadPreload`."""
    if is_maths_library(module) and not importlib.util.find_spec(module.partition(".")[0]):
        return
    if needs.uses_shell(module):
        notebook.get_ipython()
    try:
        importlib.import_module(module)
    except BaseException as error:
        why = f"{type(error).__name__}: {error}"[:1000]
        raise BadPreload(f"preload names {module!r}, which cannot be imported. {why}") from None
    if module in MATHS_LIBRARIES:
        for value in _EXERCISES[module]():
            notebook.format(value)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()  # Otherwise each fork would print what the module has printed.
    libc.call("fflush", 0)
    if cache := sys.modules.get("sympy.core.cache"):
        cache.clear_cache()  # No session is to find a result ready-made.
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None  # Each session has a temporary folder of its own.
    if not is_known(module) and (pools.python_threads() > 1 or native_threads.would_be_lost()):
        raise BadPreload(
            f"preload names {module!r}, which cannot be forked: importing it starts a thread."
            " Import it in a cell or in the preamble instead."
        )


def import_usual_submodules() -> None:
    """A notebook has imported these already, so models use them after a bare `import urllib`."""
    for name in ("concurrent.futures", "email.utils", "urllib.parse"):
        when_imported(name.partition(".")[0], partial(_import, name))


def _import(name: str, package: object) -> None:
    importlib.import_module(name)


def ensure_bytecode() -> None:
    """Without .pyc files an import takes seconds, and a confined cell cannot write them."""
    lacking = [
        name
        for name in _EXERCISES
        if (spec := importlib.util.find_spec(name))
        and spec.origin
        and spec.cached
        and not os.path.exists(spec.cached)
        and os.access(os.path.dirname(spec.origin), os.W_OK)
    ]
    if lacking:
        import subprocess

        subprocess.run(guest_command(sys.executable, "python.warmup", *lacking), check=False)


def main(*libraries: str) -> None:
    for library in libraries:
        with suppress(ImportError):
            _EXERCISES[library]()
