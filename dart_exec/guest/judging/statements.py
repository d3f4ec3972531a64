"""Runs tests that are code, as in HumanEval and MBPP, with handles for the program's names."""

import ast
import builtins
import sys
import traceback
from typing import Any

from . import survey
from .cases import PASSED, Result, Ungradable, last_line
from .functions import FunctionSuite
from .sources import compiled, run_prompt

_TEST = "<test>"
_ALIASES = {"np": "numpy", "pd": "pandas"}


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
        survey.check_can_run_apart(nodes)
        # The prompt's helpers are the row's own, so the program cannot replace them.
        self._names: dict[str, Any] = {"__name__": "the tests"}
        run_prompt(source["prompt"], self._names)
        free = survey.free_names(nodes) - self._names.keys() - {entry}
        called = survey.called(nodes)
        for name in free - called:
            if name in sys.stdlib_module_names or name in _ALIASES:
                self._names[name] = survey.imported(_ALIASES.get(name, name))
        self._wanted = sorted(free - self._names.keys() - vars(builtins).keys())
        if entry and self._wanted:  # It may be the tests' helper, which the program must not give.
            raise Ungradable(f"The tests use {self._wanted[0]}, which the row does not define.")
        survey.check_program_cannot_judge(nodes, set(self._wanted), called)
        if survey.only_asks_for_types(nodes):
            self._names.setdefault("type", self.program.type_of)
        self.program.watches_results = survey.changes_data(nodes)
        self.program.may_stop = "StopIteration" in free
        self._variables = set(self._wanted) - called
        self._sets_seed = survey.sets_seed(nodes)
        self._entry = entry or (None if self._wanted else survey.builtin_under_test(trees[1:]))
        self._set_up, self._source, self._last = set_up, source, tests[-1]
        if not survey.used_at_once(trees[0]) & {self._entry, *self._wanted}:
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
        self._generators = self._sets_seed and self.program.ask("generators")
        for name in self._variables & names.keys():
            if not self.program.holds(names[name]):
                self.program.refuse(f"read the program's variable {name}")
        if self._set_up:
            exec(compiled(self._set_up, "<set-up>"), self._names)
        return PASSED

    def check(self, case: str) -> Result:
        try:
            exec(compiled(case, _TEST), self._names)
        except Exception:
            can_ask = self._generators and not self.program.has_ended
            if can_ask and self._generators != self.program.ask("generators"):
                self.program.refuse("seed a generator from which the program draws")
            raise
        finally:
            self.program.check_copies()
        if case == self._last and not self.program.was_used:
            raise Ungradable("The tests never call the program.")
        return PASSED

    def explain(self, error: BaseException) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.line for frame in frames if frame.filename in (_TEST, "<set-up>")]
        return f"{(lines or [''])[-1]!s:.1000}\n{last_line(error):.900}"
