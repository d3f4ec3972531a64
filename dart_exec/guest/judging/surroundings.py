"""What tests may set for their whole process, and so mean for the program too."""

import decimal
import os
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any


def _set_environment(variables: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)


def _set_decimals(settings: tuple[int, str]) -> None:
    context = decimal.getcontext()
    context.prec, context.rounding = settings


_SETTERS: dict[str, Callable[[Any], object]] = {
    "environment": _set_environment,
    "folder": os.chdir,
    "arguments": lambda arguments: setattr(sys, "argv", arguments),
    "recursion": sys.setrecursionlimit,
    "decimals": _set_decimals,
}


def _folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # The tests have removed a temporary folder that they were in.
        return "/"


def current() -> dict[str, Any]:
    context = decimal.getcontext()
    return {
        "environment": dict(os.environ),
        "folder": _folder(),
        "arguments": list(sys.argv),
        "recursion": sys.getrecursionlimit(),
        "decimals": (context.prec, context.rounding),
    }


def adopt(**changed: Any) -> None:
    for name, value in changed.items():
        _SETTERS[name](value)


def generators() -> bytes:
    """Something that changes whenever a number is drawn from a global random generator.

    The tests' seed is never passed on, since they may draw the expected values from it.
    """
    numpy = sys.modules.get("numpy")
    return pickle.dumps([random.getstate(), numpy and numpy.random.get_state()])
