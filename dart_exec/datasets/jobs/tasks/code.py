"""The task of `--task code`: a programming problem, and a program to run on its hidden tests."""

import ast
import builtins
import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from ....config import CodeExecCfg, dialect_of
from ....errors import InputError
from ....execution.session import Session
from ....grading.code.grader import CodeGrader
from ....grading.code.layouts import COLUMNS, Scripts, Statements, Suite, has_tests, read_tests
from ....grading.code.verdicts import Ungradable
from ....grading.grader import Response
from ....rollouts.rollout import Rollout
from ...io.columns import check_column, check_columns, column_names, name_of, required, value_at
from ...io.problem import ProblemReader
from ...io.roles import NONE, RoleFinder
from ...io.row import Row
from ...questions import has_finished, response_of
from ...templates import QUESTION
from ..reading import Reading
from ..samples import SolveRecord
from .task import Mark, Problem, Task

CODE = "code"
TEMPLATE = "{question}\n\nSolve this in Python. End your reply with the whole program in one block."
HIDDEN = (*COLUMNS, "solution", "solutions", "public_test_cases", "private_test_cases")
"""The columns that no model is shown."""

_VERL = "reward_model.ground_truth"
_ROWS_CHECKED = 5


@dataclass
class CodeTask(Task):
    """`tests_field` holds the tests as one object, if they are not the row's own columns."""

    cfg: CodeExecCfg
    problems: ProblemReader | None
    tests_field: str | None

    def __post_init__(self) -> None:
        self._grader = CodeGrader(self.cfg)

    @classmethod
    def plan(
        cls,
        cfg: CodeExecCfg,
        sample: Sequence[Row],
        roles: RoleFinder,
        flag: str,
        field: str | None,
        tests_field: str | None,
    ) -> Self:
        """`field` is the value of `flag`, which names the problem. Only `solve` needs one."""
        if not tests_field and _VERL in column_names(sample):
            tests_field = _VERL
        tests_field = tests_field and check_column(sample, tests_field)
        found = None if field == NONE else field or roles.problem(flag, is_needed=flag == "--field")
        roles.check()
        fields = check_columns(sample, found) if found else ()
        if shown := [x for x in fields if name_of(x) in (*HIDDEN, "code") or x == tests_field]:
            raise InputError(f"{shown[0]!r} holds tests or a solution, so it is not the problem.")
        problems = ProblemReader(fields, True, dialect_of(cfg)) if fields else None
        return cls(cfg, problems, tests_field)

    @property
    def can_grade(self) -> bool:
        return True

    def pose(self, row: Row) -> Problem:
        suite, record = self._suite(row), SolveRecord(rollouts=[])
        if self.problems:
            parts = self.problems.read(row), _interface(suite, row.data.get("starter_code"))
            record.problem = "\n\n".join(filter(None, parts))
        whole = json.dumps([record.problem, vars(suite)], default=repr)
        record.row_digest = hashlib.blake2b(whole.encode(), digest_size=12).hexdigest()
        return Problem(row, {QUESTION: record.problem or ""}, record)

    def mark(self, problem: Problem, rollout: Rollout, session: Session | None) -> Mark:
        is_whole = has_finished(rollout.end, bool(problem.record.tools))
        return self.grade(problem.row, response_of(rollout), has_finished=is_whole)

    def grade(self, row: Row, response: Response, *, has_finished: bool) -> Mark:
        grade = self._grader.grade(response, self._tests(row), has_finished=has_finished)
        return Mark(grade.correct, reason=grade.reason or None)

    def reading(self, row: Row) -> Reading:
        suite, fields = self._suite(row), self.problems.fields if self.problems else ()
        kind = "inputs for a script" if isinstance(suite, Scripts) else "cases for a function"
        label = f"its problem, from {', '.join(map(repr, fields))}"
        problem = {label: self.pose(row).record.problem or ""} if fields else {}
        return problem | {"its tests": f"{len(suite.cases):,} {kind}"}

    def settings(self) -> dict[str, Any]:
        field = ",".join(self.problems.fields) if self.problems else ""
        return {"task": CODE, "field": field, "answer_field": self.tests_field}

    def check_same(self, record: SolveRecord, row: Row) -> None:
        """The settings name all the columns that it reads."""

    def close(self) -> None:
        self._grader.close()

    def _tests(self, row: Row) -> dict[str, Any]:
        if row.fault:
            raise InputError(row.fault)
        held = {"input_output": required(row, self.tests_field)} if self.tests_field else {}
        return row.data | held

    def _suite(self, row: Row) -> Suite:
        try:
            return read_tests(self._tests(row))
        except Ungradable as error:
            raise InputError(str(error)) from None


def refuse_code_problems(sample: Sequence[Row]) -> None:
    """As mathematics, right programs would all be graded wrong."""
    for row in sample[:_ROWS_CHECKED]:
        held = {"input_output": value_at(row.data, _VERL)}
        if "canonical_solution" in row.data or has_tests(row.data) or has_tests(held):
            raise InputError(
                f"{row.place} is a programming problem. Pass --task code to run programs on their"
                " tests, or --task math if it is not."
            )


def _interface(suite: Suite, starter: object) -> str:
    """How the tests use the program. That shows none of their values."""
    if isinstance(starter, str) and starter.strip():
        return f"Begin with this code:\n\n```python\n{starter.strip()}\n```"
    if isinstance(suite, Scripts):
        return "Read the input from standard input, and print the output."
    if isinstance(suite, Statements) and not suite.entry:
        return _first_call(suite.cases[0])
    return f"The function to write is `{suite.entry}`."


def _first_call(test: str) -> str:
    """MBPP names its function only in the tests."""
    calls: dict[str, int] = {}
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(test)):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                calls.setdefault(node.func.id, len(node.args) + len(node.keywords))
    own = [name for name in calls if not hasattr(builtins, name)] or list(calls)
    return " ".join(f"Define `{name}`, which takes {calls[name]} argument(s)." for name in own)
