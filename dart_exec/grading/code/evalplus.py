"""Recovers what EvalPlus' rows leave to its harness: the arguments' types, and what is compared.

JSON has no tuples, sets or complex numbers. MBPP+ shows them in the examples of a row's
`assertion` and `prompt`, which also show if a result counts only as a set, or by its truth.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

# These rows accept results that their solutions do not give, and no column says so.
_ANY_ORDER = "lambda result, *_: set(result)"
_MEASURES = {
    ("HumanEval/32", "find_zero"): (
        "lambda x, factors: abs(sum(a * x**n for n, a in enumerate(factors))) <= 1e-4"
    ),
    # Its solution cuts the longer number short, and padding the shorter one is as right.
    ("Mbpp/558", "digit_distance_nums"): (
        "lambda n, a, b: any(n == sum(abs(int(x) - int(y)) for x, y in"
        " zip(str(a).zfill(width), str(b).zfill(width))) for width in (0, len(f'{a}{b}')))"
    ),
    ("Mbpp/579", "find_dissimilar"): _ANY_ORDER,
    ("Mbpp/769", "Diff"): _ANY_ORDER,
}

Kinds = defaultdict[tuple[int, int], set[type]]
"""The types that the examples have, for each argument's position and each depth within it."""


def measure_of(row: Mapping[str, Any]) -> str:
    """The source of a function of a result and the arguments, which gives what is compared."""
    entry = row["entry_point"]
    for (task, name), measure in _MEASURES.items():
        if name == entry and row.get("task_id", task) == task:
            return measure
    if "assertion" in row:
        examples, call = f"{row.get('prompt')}\n{row['assertion']}", rf"{re.escape(entry)}\("
        if re.search(rf"(?m)^assert set\({call}", examples):
            return _ANY_ORDER
        if re.search(rf"(?m)^assert (not )?{call}[^=]*\)$", row["assertion"]):
            return "lambda result, *_: bool(result)"
    return "lambda result, *_: result"


def with_types(inputs: list[list[Any]], entry: str, assertion: str) -> list[list[Any]]:
    """The lists of arguments, with the types that they have in the examples."""
    kinds = Kinds(set)
    for position, argument in _example_arguments(entry, assertion):
        for depth, kind in _kinds_in(argument, 0):
            kinds[position, depth].add(kind)
    if not kinds:
        return inputs
    return [[_typed(x, kinds, n, 0) for n, x in enumerate(arguments)] for arguments in inputs]


def _example_arguments(entry: str, assertion: str) -> Iterator[tuple[int, Any]]:
    for node in ast.walk(ast.parse(assertion)):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == entry:
            for position, argument in enumerate(node.args):
                with suppress(ValueError):  # It is computed.
                    yield position, ast.literal_eval(argument)


def _kinds_in(value: Any, depth: int) -> Iterator[tuple[int, type]]:
    yield depth, type(value)
    if isinstance(value, list | tuple | set | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _kinds_in(item, depth + 1)


def _typed(value: Any, kinds: Kinds, position: int, depth: int) -> Any:
    seen = kinds[position, depth]
    match value:
        case str() if not depth and seen and seen <= {int, float, complex}:
            with suppress(ValueError):
                return complex(value) if "j" in value else float(value)
        case dict():
            return {key: _typed(x, kinds, position, depth + 1) for key, x in value.items()}
        case list():
            items = [_typed(x, kinds, position, depth + 1) for x in value]
            if not seen & {list, tuple, set} and depth > 1:  # Nested tuples may go on deeper.
                seen = kinds[position, 0] & kinds[position, 1] & {tuple}
            if list in seen or not seen & {tuple, set}:
                return items
            if tuple in seen:
                return tuple(items)
            return set(items) if items or dict not in seen else {}  # The examples' `{}`.
    return value
