"""Imports and exercises libraries, so that a forked session finds them ready."""

import importlib.util
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

from . import seeds


def _sympy() -> list[object]:
    import sympy

    seeds.fix_dummies(sympy.core.symbol)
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


def warm_up(libraries: list[str], shell: Any) -> None:
    for library in libraries:
        for value in _EXERCISES[library]():
            shell.display_formatter.format(value)
    if "sympy" in libraries:
        sys.modules["sympy.core.cache"].clear_cache()  # No session is to find a result ready-made.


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
        boot = os.path.join(os.path.dirname(os.path.dirname(__file__)), "boot.py")
        subprocess.run([sys.executable, "-P", boot, "python.warmup", *lacking], check=False)


def main(*libraries: str) -> None:
    for library in libraries:
        with suppress(ImportError):
            _EXERCISES[library]()
