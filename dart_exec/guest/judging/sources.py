"""Loads a program as a module, joined to the row's prompt or starter code if it needs that."""

import builtins
import importlib
import linecache
import re
import sys
import textwrap
import types
import typing
from contextlib import suppress
from typing import Any

PROGRAM, MODULE = "<program>", "solution"

# What LeetCode has imported before a solution runs. Its starter code relies on that.
_USUAL_MODULES = (
    "typing collections itertools functools operator heapq bisect copy math string re random"
)
_LEETCODES_RECURSION = 50_000


def compiled(source: str, name: str) -> types.CodeType:
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    return compile(source, name, "exec", dont_inherit=True)


def run_prompt(prompt: str, names: dict[str, Any]) -> bool:
    """Define a prompt's imports and helpers. It may end at a signature, or be no code at all."""
    for ending in ("", "\n    pass", "\n        pass"):
        with suppress(Exception):
            exec(compiled(prompt + ending, "<prompt>"), names)
            return True
    return False


def load(
    program: str, prompt: str = "", starter: str = "", *, is_like_leetcode: bool = False
) -> dict[str, Any]:
    """Run it under another name than `__main__`, so that a demonstration there is skipped."""
    names = vars(sys.modules.setdefault(MODULE, types.ModuleType(MODULE)))
    if is_like_leetcode:
        names.update(_usual_names(program))
        sys.setrecursionlimit(_LEETCODES_RECURSION)
    try:
        code = compiled(program, PROGRAM)
    except SyntaxError:
        if not (code := _continuing(starter or prompt, program)):  # type: ignore[assignment]
            compiled(program, PROGRAM)
    else:
        if not run_prompt(prompt, names):  # The program may rely on its imports for annotations.
            names.update({name: getattr(typing, name) for name in typing.__all__})
    exec(code, names)
    return names


def _continuing(start: str, body: str) -> types.CodeType | None:
    """The code, if `body` is what follows `start`. A reply's first indentation is often lost."""
    start = start.rstrip() + "\n"
    for indent in ("    ", "        ") if start.strip() else ():
        for rest in (body, indent + body, textwrap.indent(textwrap.dedent(body), indent)):
            with suppress(SyntaxError):
                return compiled(start + rest, PROGRAM)
    return None


def _usual_names(program: str) -> dict[str, Any]:
    modules = {name: importlib.import_module(name) for name in _USUAL_MODULES.split()}
    names = {
        name: getattr(module, name)
        for module in list(modules.values())[:-2]
        for name in getattr(module, "__all__", dir(module))
        if not name.startswith("_") and not hasattr(builtins, name)
    }
    if "Sorted" in program:
        with suppress(ImportError):
            exec("from sortedcontainers import SortedDict, SortedList, SortedSet", names)
    # Each of these names is a module and also one of its functions.
    both = [name for name in ("bisect", "copy") if not re.search(rf"(?<![\w.]){name}\(", program)]
    own = {name: module for name, module in modules.items() if name not in names or name in both}
    return names | own | {"sys": sys}


def function_named(name: str, names: dict[str, Any]) -> Any:
    """A function, or the method of `Solution` that has its name. `name` may be an expression."""
    if hasattr(names.get("Solution"), name):
        # Each call gets a new instance, so that no case sees what an earlier one left in it.
        return lambda *given, **named: getattr(names["Solution"](), name)(*given, **named)
    if name.isidentifier() and name not in names:  # A builtin of that name is not the program's.
        raise NameError(f"The program does not define {name!r}.")
    return eval(name, names)
