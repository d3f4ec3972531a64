"""Runs tests that are code, as in HumanEval and MBPP, with handles for the program's names."""

import ast
import builtins
import importlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from .cases import PASSED, Result, Ungradable, last_line
from .functions import FunctionSuite
from .sources import compiled, run_prompt

_TEST = "<test>"
_ALIASES = {"np": "numpy", "pd": "pandas"}
# These reach into the process of what they test.
_INTRUSIVE = {"mock", "patch", "inspect", "dis", "doctest", "__globals__", "__code__", "__dict__"}


class Statements(FunctionSuite):
    """A case is some statements. All of a row's cases share their variables, after `set_up`."""

    def prepare(
        self, set_up: str, tests: list[str], entry: str | None, source: dict[str, Any]
    ) -> None:
        try:
            trees = [ast.parse(each) for each in (set_up, *tests)]
        except (SyntaxError, ValueError) as error:
            raise Ungradable(f"The tests are not Python. {last_line(error)}") from None
        nodes = [node for tree in trees for node in ast.walk(tree)]
        _check_can_run_apart(nodes)
        # The prompt's helpers are the row's own, so the program cannot replace them.
        self._names: dict[str, Any] = {"__name__": "the tests"}
        run_prompt(source["prompt"], self._names)
        free = _free_names(nodes) - self._names.keys() - {entry}
        for name in free - _called(nodes):
            if name in sys.stdlib_module_names or name in _ALIASES:
                self._names[name] = _imported(_ALIASES.get(name, name))
        self._wanted = sorted(free - self._names.keys() - vars(builtins).keys())
        if entry and self._wanted:  # It may be the tests' helper, which the program must not give.
            raise Ungradable(f"The tests use {self._wanted[0]}, which the row does not define.")
        self._entry = entry or (None if self._wanted else _builtin_under_test(trees[1:]))
        self._set_up, self._source, self._last = set_up, source, tests[-1]
        if not _used_at_once(trees[0]) & {self._entry, *self._wanted}:
            self._set_up_alone()

    def _set_up_alone(self) -> None:
        """Run a set-up that needs no program now, so that its failure is not the program's."""
        try:
            exec(compiled(self._set_up, "<set-up>"), self._names)
        except Exception as error:
            raise Ungradable(f"The tests' set-up fails. {last_line(error)}") from None
        self._set_up = ""

    def load(self) -> Result:
        function, names = self.program.load(self._entry, self._wanted, **self._source)
        self._names |= names | {self._entry or "": function, "__candidate__": function}
        exec(compiled(self._set_up, "<set-up>"), self._names)
        return PASSED

    def check(self, case: str) -> Result:
        exec(compiled(case, _TEST), self._names)
        if case == self._last and not self.program.n_calls:
            raise Ungradable("The tests never call the program.")
        return PASSED

    def explain(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.line for frame in frames if frame.filename in (_TEST, "<set-up>")]
        return f"{(lines or [''])[-1]!s:.1000}\n{last_line(error):.900}"


def _used_at_once(tree: ast.Module) -> set[str]:
    """The names that running it may need. Only defining functions needs none of theirs."""
    is_definition = (ast.FunctionDef, ast.Import, ast.ImportFrom)
    runs_code = any(
        isinstance(node, ast.Call)
        for statement in tree.body
        if not isinstance(statement, is_definition)
        for node in ast.walk(statement)
    )
    statements = [x for x in tree.body if runs_code or not isinstance(x, is_definition)]
    return {x.id for each in statements for x in ast.walk(each) if isinstance(x, ast.Name)}


def _free_names(nodes: list[ast.AST]) -> set[str]:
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
        case ast.alias(name, alias):
            yield alias or name.partition(".")[0]


def _called(nodes: list[ast.AST]) -> set[str]:
    return {x.func.id for x in nodes if isinstance(x, ast.Call) and isinstance(x.func, ast.Name)}


def _builtin_under_test(tests: list[ast.Module]) -> str:
    """Tests that use no name of the program's test a function with a builtin's name, as `sum`."""
    called = [_called(list(ast.walk(test))) & vars(builtins).keys() for test in tests]
    if len(names := set.intersection(*called)) != 1:
        raise Ungradable("The tests do not show which function they test. Give an `entry_point`.")
    return names.pop()


def _check_can_run_apart(nodes: list[ast.AST]) -> None:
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
            if _INTRUSIVE & set(path.split(".")):
                raise Ungradable(f"The tests use {path}, which needs the program in their process.")
            _imported(path.partition(".")[0])
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(owner), _, ast.Store()) if owner in modules:
                raise Ungradable(f"The tests change {owner}, which the program would not notice.")
            case ast.Attribute(attr=name) if name in _INTRUSIVE - {"patch"}:
                raise Ungradable(f"The tests use {name}, which needs the program in their process.")


def _imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Ungradable(f"The tests need {name}, which is not among the `packages`.") from None
