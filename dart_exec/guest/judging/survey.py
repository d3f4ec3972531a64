"""Reads from the tests' text which names they need, and whether they can run apart."""

import ast
import builtins
import importlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from .cases import Ungradable, needs_one_process
from .handles import SPECIAL_NAMES

# The standard modules that work the same whichever process the program is in. Others, such as
# `warnings`, `threading` and `inspect`, watch or steer code that runs in their own.
_MODULES = (
    "__future__ abc array ast base64 binascii bisect builtins calendar cmath codecs collections"
    " colorsys configparser contextlib copy csv datetime decimal difflib email enum"
    " filecmp fnmatch fractions functools glob graphlib gzip hashlib heapq hmac html io ipaddress"
    " itertools json keyword math numbers operator os pathlib pickle pprint random re secrets shlex"
    " shutil sqlite3 statistics string struct sys tarfile tempfile textwrap time timeit traceback"
    " types typing unicodedata unittest urllib uuid xml zipfile zlib zoneinfo"
)
_REFUSED_MODULES = {*sys.stdlib_module_names, "mock"} - {*_MODULES.split()}
# The parts of the allowed modules, and of pytest, that do watch or steer.
_INTRUSIVE = {
    *("mock", "assertWarns", "assertWarnsRegex", "assertLogs", "assertNoLogs", "warns"),
    *("IsolatedAsyncioTestCase", "main", "TestProgram"),
}
_CHANGING = {*dir(list), *dir(dict), *dir(set)} - {
    *dir(tuple),
    *dir(frozenset),
    *dir(Mapping),
    "sort",
}
"""The methods that change a container, apart from sorting it."""
_SPECIAL = {*SPECIAL_NAMES, "__name__", "__doc__", "__init__", "__ne__"}


def check_can_run_apart(nodes: list[ast.AST]) -> None:
    modules = {"sys", "builtins"}
    for node in nodes:
        match node:
            case ast.Import(names):
                paths = [each.name for each in names]
                modules.update(name for each in names for name in _bound_by(each))
            case ast.ImportFrom(str(module), names):
                paths = [f"{module}.{each.name}" for each in names]
            case _:
                continue
        for path in paths:
            imported(path)
    for node in nodes:
        match node:
            case ast.Attribute(owner, _, ast.Store()) if _root(owner) in modules:
                raise needs_one_process(f"change {ast.unparse(node)}")
            case ast.Attribute(attr=name) if name in _INTRUSIVE:
                raise needs_one_process(f"use {name}")
            case ast.Attribute(attr=name) if name[:2] == name[-2:] == "__" and name not in _SPECIAL:
                raise needs_one_process(f"use {name}")
            case ast.Call(ast.Name("vars" | "id" as name), [_]) | ast.Name("SystemExit" as name):
                raise needs_one_process(f"use {name}")
            case ast.Compare(ast.Subscript(), [ast.Is() | ast.IsNot()], [ast.Subscript()]):
                raise needs_one_process("check whether data is shared")
            case ast.If(ast.Compare(ast.Name("__name__"))) if "assert" in ast.unparse(node):
                raise Ungradable("Some assertions would be skipped: the tests are not `__main__`.")


def imported(path: str) -> Any:
    """The top-level module of a dotted path."""
    name, *parts = path.split(".")
    if name in _REFUSED_MODULES or _INTRUSIVE.intersection(parts):
        raise needs_one_process(f"use {path}")
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Ungradable(f"The tests need {name}, which is not among the `packages`.") from None


def _root(node: ast.expr) -> str | None:
    return _root(node.value) if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def check_program_cannot_judge(nodes: list[ast.AST], wanted: set[str], callees: set[str]) -> None:
    """Refuse tests in which the program would give a helper, or the expected value."""
    functions = sorted(name for name in wanted & callees if not name[0].isupper())
    if len(functions) > 1:
        raise Ungradable(
            f"The tests call {' and '.join(functions)}, and define neither. One may be their"
            " helper, which the program must not give."
        )
    for node in (each for each in nodes if isinstance(each, ast.Compare)):
        sides = [_names_in(side) & wanted for side in (node.left, *node.comparators)]
        if all(sides) and len(names := set.union(*sides)) > 1:
            raise Ungradable(
                f"The tests take an expected value from the program: {', '.join(sorted(names))}."
            )


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def changes_data(nodes: list[ast.AST]) -> bool:
    return any(
        getattr(node, "attr", None) in _CHANGING
        or (isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load))
        for node in nodes
    )


def sets_seed(nodes: list[ast.AST]) -> bool:
    return any("seed" in (getattr(x, "attr", None), getattr(x, "id", None)) for x in nodes)


def only_asks_for_types(nodes: list[ast.AST]) -> bool:
    """Whether each use of `type` is a call with one argument."""
    uses = [x for x in nodes if isinstance(x, ast.Name) and x.id == "type"]
    callees = {x.func for x in nodes if isinstance(x, ast.Call) and len(x.args) == 1}
    return callees.issuperset(uses)


def used_at_once(tree: ast.Module) -> set[str]:
    """The names that running it may need. Only defining functions needs none of theirs."""
    is_definition = (ast.FunctionDef, ast.Import, ast.ImportFrom)
    runs_code = any(
        isinstance(node, ast.Call)
        for statement in tree.body
        if not isinstance(statement, is_definition)
        for node in ast.walk(statement)
    )
    statements = [x for x in tree.body if runs_code or not isinstance(x, is_definition)]
    return {name for each in statements for name in _names_in(each)}


def free_names(nodes: list[ast.AST]) -> set[str]:
    used = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load)}
    return used - {name for node in nodes for name in _bound_by(node)} - {"__candidate__"}


def _bound_by(node: ast.AST) -> Iterator[str]:
    match node:
        case (
            ast.Name(name, ast.Store())
            | ast.arg(name)
            | ast.FunctionDef(name)
            | ast.ClassDef(name)
            | ast.ExceptHandler(name=str(name))
        ):
            yield name
        case ast.ImportFrom(str(module), [ast.alias("*")]):
            with suppress(ImportError):  # Then the tests' own import says why.
                source = importlib.import_module(module)
                yield from getattr(source, "__all__", dir(source))
        case ast.alias(name, alias):
            yield alias or name.partition(".")[0]


def called(nodes: list[ast.AST]) -> set[str]:
    return {x.func.id for x in nodes if isinstance(x, ast.Call) and isinstance(x.func, ast.Name)}


def builtin_under_test(tests: list[ast.Module]) -> str:
    """Tests that use no name of the program's test a function with a builtin's name, as `sum`."""
    builtins_called = [called(list(ast.walk(test))) & vars(builtins).keys() for test in tests]
    if len(names := set.intersection(*builtins_called)) != 1:
        raise Ungradable("The tests do not show which function they test. Give an `entry_point`.")
    return names.pop()
