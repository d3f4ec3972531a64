"""Loads a program as a module, joined to the row's prompt or starter code if it needs that."""

import builtins
import importlib
import linecache
import sys
import textwrap
import types
from contextlib import suppress
from typing import Any

PROGRAM = "<program>"

# What LeetCode has imported before a solution runs. Its starter code relies on that.
_USUAL_MODULES = "typing collections itertools functools heapq bisect math string re random"


def compiled(source: str, name: str) -> types.CodeType:
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    return compile(source, name, "exec", dont_inherit=True)


def run_prompt(prompt: str, names: dict[str, Any]) -> None:
    """Define a prompt's imports and helpers. It may end at a signature, or be no code at all."""
    for ending in ("", "\n    pass", "\n        pass"):
        with suppress(Exception):
            exec(compiled(prompt + ending, "<prompt>"), names)
            return


def load(
    program: str, prompt: str = "", starter: str = "", *, is_like_leetcode: bool = False
) -> dict[str, Any]:
    """Run it under another name than `__main__`, so that a demonstration there is skipped."""
    names = vars(sys.modules.setdefault("solution", types.ModuleType("solution")))
    if is_like_leetcode:
        names.update(_usual_names())
    try:
        code = compiled(program, PROGRAM)
    except SyntaxError:
        if not (code := _continuing(starter or prompt, program)):  # type: ignore[assignment]
            compiled(program, PROGRAM)
    else:
        run_prompt(prompt, names)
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


def _usual_names() -> dict[str, Any]:
    modules = {name: importlib.import_module(name) for name in _USUAL_MODULES.split()}
    names = {
        name: getattr(module, name)
        for module in list(modules.values())[:-2]
        for name in getattr(module, "__all__", dir(module))
        if not name.startswith("_") and not hasattr(builtins, name)
    }
    return names | modules | {"sys": sys}


def function_named(name: str, names: dict[str, Any]) -> Any:
    """A function, or the method of `Solution` that has its name. `name` may be an expression."""
    if hasattr(names.get("Solution"), name):
        return getattr(names["Solution"](), name)
    if name.isidentifier() and name not in names:  # A builtin of that name is not the program's.
        raise NameError(f"The program does not define {name!r}.")
    return eval(name, names)
