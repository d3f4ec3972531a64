"""Gives a session its own random numbers. A fork would otherwise repeat the fork server's."""

import os
import random
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


def _seed_numpy(module: Any, seed: int) -> None:
    module.seed([seed & 0xFFFFFFFF, seed >> 32, 1])


def _seed_sympy(module: Any, seed: int) -> None:
    module.seed(seed + (2 << 64))


# All three are Mersenne Twisters, which would give the same numbers from the same seed.
_SEEDERS = {"numpy.random": _seed_numpy, "sympy.core.random": _seed_sympy}


def seed_all(seed: int | None) -> None:
    chosen = int.from_bytes(os.urandom(8)) if seed is None else seed % 2**64
    random.seed(chosen)
    for name, seeder in _SEEDERS.items():
        if name in sys.modules:
            seeder(sys.modules[name], chosen)
        elif seed is not None:
            sys.meta_path.insert(0, _AfterImport(name, seeder, chosen))
    if seed is not None and "sympy" not in sys.modules:
        sys.meta_path.insert(0, _AfterImport("sympy.core.symbol", fix_dummies, chosen))


def fix_dummies(module: Any, seed: int = 0) -> None:
    """sympy numbers its dummies from a random base, and the number decides their order in sets."""
    module.Dummy._base_dummy_index = 10**6


class _AfterImport:
    """Seeds a module when a cell first imports it, so that a seed costs no import."""

    def __init__(self, name: str, seeder: Callable[[Any, int], None], seed: int) -> None:
        self._name, self._seeder, self._seed = name, seeder, seed

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_seed(module: Any) -> None:
            load(module)
            self._seeder(module, self._seed)

        loader.exec_module = load_and_seed
        return spec
