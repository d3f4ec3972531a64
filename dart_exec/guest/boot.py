"""`python boot.py PACKAGE.MODULE ARGS...` runs a module's `main`, without importing `dart_exec`.

The package is `_guest`, for a module of this folder; or `dart_exec`, whose `__init__` is skipped.
"""

import importlib
import os
import sys
import types

GUEST = os.path.dirname(os.path.abspath(__file__))


def guest_command(python: str, module: str, *arguments: str) -> list[str]:
    return [python, "-P", os.path.join(GUEST, "boot.py"), f"_guest.{module}", *arguments]


def supervisor_command(*arguments: str) -> list[str]:
    boot = os.path.join(GUEST, "boot.py")
    return [sys.executable, "-P", boot, "dart_exec.kernels.supervisor", *arguments]


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    sys.argv = [""]
    top = name.partition(".")[0]
    package = sys.modules.setdefault(top, types.ModuleType(top))
    package.__path__ = [GUEST if top == "_guest" else os.path.dirname(GUEST)]
    importlib.import_module(name).main(*arguments)
