"""Adapts a module when it is first imported, so that a session that never needs it pays nothing."""

import os
import sys
from collections.abc import Callable
from importlib.machinery import FileFinder
from typing import Any

_hooks: dict[str, list[Callable[[Any], object]]] = {}


def when_imported(name: str, hook: Callable[[Any], object]) -> None:
    if name in sys.modules:
        hook(sys.modules[name])
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _hooks.setdefault(name, []).append(hook)


def forget(name: str) -> None:
    _hooks.pop(name, None)


def hide_closed_modules() -> None:
    """Make a module that the sandbox has closed absent, so that `except ImportError` copes."""
    find_spec = FileFinder.find_spec

    def find_if_open(finder: FileFinder, name: str, target: Any = None) -> Any:
        if (spec := find_spec(finder, name, target)) and spec.origin:
            try:
                os.close(os.open(spec.origin, os.O_RDONLY))
            except PermissionError:
                return None
        return spec

    FileFinder.find_spec = find_if_open  # type: ignore[assignment]


class _Finder:
    """Lets the other finders locate a module that has hooks, and wraps its loader."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        for finder in sys.meta_path if name in _hooks else ():
            if finder is not _Finder and (spec := finder.find_spec(name, path, target)):
                loader: Any = spec.loader and _Loader(spec.loader)
                spec.loader = loader
                return spec
        return None


class _Loader:
    """Calls a module's hooks once it has been loaded."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for hook in _hooks.pop(name, []):
            hook(module)
