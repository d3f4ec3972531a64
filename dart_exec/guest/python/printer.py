"""IPython's pretty printer without the rest of IPython, which would double the cost of a fork."""

import importlib
import importlib.util
import sys
from collections.abc import Callable


def load_printer() -> Callable[[object], str]:
    """The function behind IPython's text form of a value."""
    if "IPython" in sys.modules or not (spec := importlib.util.find_spec("IPython")):
        return _import_printer()
    # The package is put in place without being run, since its `__init__` imports the shell.
    sys.modules["IPython"] = importlib.util.module_from_spec(spec)
    try:
        return _import_printer()
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "IPython"]:
            del sys.modules[name]


def _import_printer() -> Callable[[object], str]:
    pretty: Callable[[object], str] = importlib.import_module("IPython.lib.pretty").pretty
    return pretty
