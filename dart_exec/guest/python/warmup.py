"""Imports and exercises libraries, so that a forked session finds them ready."""

import importlib.util
import os
import sys
from contextlib import suppress
from functools import partial
from typing import Any

from ..boot import guest_command
from ..compat.imports import when_imported

_STDLIB = "bisect cmath collections copy datetime decimal fractions heapq itertools math statistics"


def _stdlib() -> list[object]:
    for name in _STDLIB.split():
        importlib.import_module(name)
    return [1, 0.5, "text", [(1, 2)], {3: {4}}]


def _sympy() -> list[object]:
    import sympy

    from .warmup_sympy import tour

    sympy.core.random.seed(0)  # It tries its assumptions in a random order.
    values = tour()
    sympy.Dummy._count = 1000  # The tour makes about a hundred, but not always as many.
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


def warm_up(libraries: list[str], notebook: Any) -> None:
    for library in libraries:
        if library == "IPython":
            notebook.get_ipython()
        elif library == "stdlib" or importlib.util.find_spec(library):
            for value in _EXERCISES.get(library, _stdlib)():
                notebook.format(value)
    if "sympy" in libraries and "sympy" in sys.modules:
        sys.modules["sympy.core.cache"].clear_cache()  # No session is to find a result ready-made.


def import_usual_submodules() -> None:
    """A notebook has loaded these, so that models get by with `import urllib`."""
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
