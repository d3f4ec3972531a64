"""Reads a row's tests, in the layouts in which benchmarks publish them."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ...chat.turns import Turn, is_chat
from . import evalplus
from .blocks import code_of
from .verdicts import Ungradable

Tests = Mapping[str, Any] | str

_HOLDERS = ("input_output", "verification_info")
COLUMNS = (
    *("test", "test_list", "test_setup_code", "test_imports", "test_cases", "inputs", "outputs"),
    *("base_input", "plus_input", "canonical_solution", "assertion", "checker", *_HOLDERS),
)
"""Those that hold tests, or what gives their results."""


@dataclass(frozen=True)
class Statements:
    """Tests that are code. Each of `cases` runs after `set_up`."""

    entry: str | None
    prompt: str
    set_up: str
    cases: list[str]


@dataclass(frozen=True)
class Calls:
    """Lists of arguments for the function `entry`, each with the results that are right."""

    entry: str
    starter: str
    cases: list[tuple[list[Any], list[Any]]]


@dataclass(frozen=True)
class SolvedCalls:
    """Lists of arguments, whose right results are those of the row's own `solution`.

    The solution must pass `assertion`. `measure` is the source of a function that gives what is
    compared of a result.
    """

    entry: str
    prompt: str
    solution: str
    assertion: str
    measure: str
    tolerance: float
    cases: list[list[Any]]


@dataclass(frozen=True)
class Scripts:
    """Standard inputs, each with its expected output."""

    checker: str
    cases: list[tuple[str, str]]


Suite = Statements | Calls | SolvedCalls | Scripts


def has_tests(row: Tests) -> bool:
    try:
        return bool(read_tests(row))
    except Ungradable:
        return False


def read_tests(tests: Tests) -> Suite:
    """Raises `Ungradable`, with the reason, unless they are in a known layout and have a case."""
    try:
        suite = _read(_columns(tests))
    except (ValueError, TypeError, KeyError, AttributeError, SyntaxError, RecursionError) as error:
        raise Ungradable(f"The tests cannot be read: {error!r:.200}") from None
    if not suite.cases:
        raise Ungradable("There are no test cases.")
    return suite


def _columns(tests: Tests) -> dict[str, Any]:
    """The columns that are filled, with those of a column that holds the tests as an object."""
    given = _plain(_parsed(tests))
    given = {"test_cases": given} if isinstance(given, list) else given
    row = {name: _plain(value) for name, value in given.items()}
    row = {name: value for name, value in row.items() if value not in (None, "") and value == value}
    for name in row.keys() & _HOLDERS:
        row |= _columns(row[name])
    return row


def _read(row: dict[str, Any]) -> Suite:
    prompt = row.get("prompt", "")
    prompt = code_of(Turn.read(prompt[-1]).text if is_chat(prompt) else str(prompt))
    if "base_input" in row:
        inputs = [*_parsed(row["base_input"]), *_parsed(row.get("plus_input", []))]
        entry, assertion = row["entry_point"], row.get("assertion", "")
        solution, tolerance = row["canonical_solution"], float(row.get("atol", 0))
        inputs, measure = evalplus.with_types(inputs, entry, assertion), evalplus.measure_of(row)
        return SolvedCalls(entry, prompt, solution, assertion, measure, tolerance, inputs)
    if "test_list" in row:
        set_up = [*_parsed(row.get("test_imports", [])), row.get("test_setup_code", "")]
        cases = list(map(str.strip, _parsed(row["test_list"])))
        return Statements(row.get("entry_point"), "", "\n".join(set_up), cases)
    if "test" in row and "entry_point" in row:
        if not re.search(r"(?m)^def check\(", row["test"]):
            raise Ungradable("`test` does not define `check`.")
        case = "assert check(__candidate__) is not False"
        return Statements(row["entry_point"], prompt, row["test"], [case])
    if "test_cases" in row:
        cases = _parsed(row["test_cases"])
        pairs = [(case["input"], case["output"]) for case in cases]
        row = {"fn_name": cases[0].get("fn_name") if cases else None} | row
    elif "inputs" in row and "outputs" in row:
        pairs = list(zip(_parsed(row["inputs"]), _parsed(row["outputs"]), strict=True))
    else:
        raise Ungradable(
            "There are no tests: neither `test` with `entry_point`, nor `test_list`, nor `inputs`"
            " with `outputs`, nor `base_input`."
        )
    if entry := row.get("fn_name"):
        if "checker" in row:
            raise Ungradable("A `checker` reads a script's output, and `fn_name` names a function.")
        return Calls(entry, row.get("starter_code", ""), _calls(pairs))
    return Scripts(row.get("checker", ""), [(_text(x), _text(y)) for x, y in pairs])


def _calls(pairs: list[tuple[Any, Any]]) -> list[tuple[list[Any], list[Any]]]:
    if all(isinstance(arguments, str) for arguments, _ in pairs):
        # LiveCodeBench has JSON texts, with an argument on each line.
        return [(list(map(_parsed, x.strip().split("\n"))), [_parsed(y)]) for x, y in pairs]
    # Many of APPS' rows wrap each result in a list, and look like those whose results are lists.
    may_be_wrapped = all(isinstance(result, list) and len(result) == 1 for _, result in pairs)
    return [([*x], [y, *y] if may_be_wrapped else [y]) for x, y in pairs]


def _text(value: Any) -> str:
    """Some of APPS' inputs and outputs are lists of lines."""
    return value if isinstance(value, str) else "\n".join(map(str, value)) + "\n"


def _parsed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # `int` refuses a text of more than 4,300 digits, and contests have longer numbers.
    return json.loads(value, parse_int=(lambda x: int(Decimal(x))) if _has_long(value) else None)


def _has_long(text: str) -> bool:
    return bool(re.search(r"(?<!\d)\d{4000}", text))


def _plain(value: Any) -> Any:
    """pandas and verl hand over Parquet's lists as arrays."""
    return list(map(_plain, value)) if getattr(value, "ndim", 0) else value
