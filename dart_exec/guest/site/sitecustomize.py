"""Runs at the start of every Python in a session: the kernel, and any that a cell starts."""

import importlib
import os
import sys
import types


def _main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    package = sys.modules["_guest"] = types.ModuleType("_guest")
    package.__path__ = [os.path.dirname(here)]
    importlib.import_module("_guest.compat").install()
    # This module hides the installation's own one of the same name.
    sys.path.remove(here)
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = ours


_main()
