"""`python boot.py MODULE ARGS...` runs a guest module without importing `dart_exec` itself."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    package = sys.modules["_guest"] = types.ModuleType("_guest")
    package.__path__ = [os.path.dirname(__file__)]
    name, *arguments = sys.argv[1:]
    sys.argv = [""]
    importlib.import_module(f"_guest.{name}").main(*arguments)
