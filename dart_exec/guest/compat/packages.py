"""Adapters for numba and pip."""

import importlib.metadata
import os
import sys
from typing import Any


def adapt_numba(caching: Any) -> None:
    """A cell has no source file to key a cache on, and its session could not use one twice."""
    make_cache = caching.Cache.__new__

    def new(cls: Any, py_func: Any, *args: object, **kwargs: object) -> Any:
        is_in_cell = py_func.__code__.co_filename.startswith("<")
        return caching.NullCache() if is_in_cell else make_cache(cls)

    caching.Cache.__new__ = staticmethod(new)


def hide_closed_folders(pip: Any) -> None:
    """pip lists every folder in `sys.path`, and fails on one that it may not read."""
    for entry in sys.path.copy():
        try:
            os.listdir(entry or ".")
        except OSError as error:
            if isinstance(error, PermissionError):  # An editable install's source.
                sys.path.remove(entry)


def adapt_pip(finders: Any) -> None:
    def find_all_candidates(self: object, name: str) -> list[object]:
        if any(importlib.metadata.distributions(name=name)):
            return []
        error = sys.modules["pip._internal.exceptions"].InstallationError
        raise error(f"{name} is not installed, and there is no network to fetch it.")

    finders.PackageFinder.find_all_candidates = find_all_candidates
