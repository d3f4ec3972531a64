"""Adapts a module when it is first imported, so that a session that never needs it pays nothing."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_hooks: dict[str, list[Callable[[Any], object]]] = {}


def when_imported(name: str, hook: Callable[[Any], object]) -> None:
    if name in sys.modules:
        hook(sys.modules[name])
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _hooks.setdefault(name, []).append(hook)


class _Finder:
    """Finds a module as usual, and calls its hooks once it has been loaded."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _hooks or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_adapt(module: Any) -> None:
            load(module)
            for hook in _hooks.pop(name, []):
                hook(module)

        loader.exec_module = load_and_adapt
        return spec


def forget(name: str) -> None:
    _hooks.pop(name, None)
