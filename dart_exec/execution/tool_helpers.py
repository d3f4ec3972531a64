"""The functions behind a model's tool calls. Each runs afresh, under the `math` config."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from ..config import CodeExecCfg
from ..dialects.calls import TOOL_NAME
from ..result import CellResult, Status
from .shared import shared_executor

RUN_PYTHON_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": TOOL_NAME,
        "description": (
            "Run Python code and return what it prints."
            " math, sympy, numpy (as np) and scipy are available."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "code": {"type": "string", "description": "The code to run."},
                "timeout": {"type": "number", "description": "Seconds allowed.", "default": 20},
            },
            "required": ["code"],
        },
    },
}

# Runs in the session, with names of its own: the snippet may have redefined `list` or `type`.
_REPORT = """
import json
def tagged(value):
    kind = type(value)
    if value is None or kind in (bool, float, str):
        return ["same", value]
    if kind in (int, bytes):
        return [kind.__name__, hex(value) if kind is int else value.hex()]
    if kind is complex:
        return ["complex", repr(value)]
    if kind in (list, tuple, set, frozenset, dict):
        items = value.items() if kind is dict else value
        return [kind.__name__, [tagged(item) for item in items]]
    raise TypeError
try:
    report = tagged(names.get("answer"))
except (TypeError, RecursionError):
    report = ["same", str(names["answer"])]
with open(1, "w", closefd=False) as stdout:
    stdout.write("\\n" + json.dumps(report))
"""
_REPORT_CELL = f"__import__('builtins').exec({_REPORT!r}, {{'names': (lambda: 0).__globals__}})"
_SCALARS: dict[str, Callable[[Any], object]] = {
    "same": lambda value: value,
    "int": lambda digits: int(digits, 16),
    "bytes": bytes.fromhex,
    "complex": complex,
}
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, dict)}


@cache
def math_config() -> CodeExecCfg:
    return CodeExecCfg.load_from_id_or_path("math")


def run_python(code: str, timeout: float = 20) -> str:
    """Run Python code, and return what it prints. Each call starts afresh.

    math, sympy, numpy (as np) and scipy are available.

    Args:
        code: The code to run.
        timeout: Seconds allowed.
    """
    with shared_executor(math_config()).session() as session:
        return math_config().render(session.run(code, timeout))


def execute_with_timeout(code: str, timeout: float = 10) -> tuple[Any, str | None]:
    """Run `code` in a new session. Returns (its variable `answer`, None), or (None, what failed).

    Numbers, strings and containers of them come back as themselves, anything else as text.
    """
    with shared_executor(math_config()).session() as session:
        result = session.run(code, timeout)
        if result.status is Status.OK:
            result = session.run(_REPORT_CELL, timeout)
    if result.status is not Status.OK:
        return None, _failure(result, timeout)
    try:
        return _rebuilt(json.loads(result.stdout.rpartition("\n")[2])), None
    except (ValueError, TypeError, KeyError, RecursionError):
        return None, "The answer is too large to be returned."


def _failure(result: CellResult, timeout: float) -> str:
    if result.status is Status.TIMEOUT:
        return f"Execution timed out after {timeout:g} seconds."
    return result.error or result.notice


def _rebuilt(report: Any) -> Any:
    kind, content = report
    return (
        _SCALARS[kind](content) if kind in _SCALARS else _CONTAINERS[kind](map(_rebuilt, content))
    )
