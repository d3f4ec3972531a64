"""Imports the packages that only some features need."""

import importlib
from typing import Any

from ..errors import InputError


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the {extra!r} extra ({error}). In a clone: pip install '.[{extra}]'"
        ) from error
