"""The functions behind a model's tool calls. Each runs afresh, under the `math` config."""

from functools import cache
from typing import Any

from ..config import CodeExecCfg
from ..dialects.calls import TOOL_NAME
from ..result import CellResult, Status
from .host_functions import Finish, with_mode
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

# The snippet may have redefined any name, `str` and `TypeError` too.
_REPORT_CELL = "__import__('builtins').exec({!r}, {{'names': (lambda: 0).__globals__}})".format(
    "try: names['_report'](names.get('answer'))\n"
    "except TypeError: names['_report'](str(names['answer']))"
)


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

    Built-in data, a `Fraction`, a `Decimal` and numpy's numbers and numeric arrays come back as
    themselves. Anything else, such as a sympy number or a date, comes back as its `str`.
    """
    with shared_executor(math_config()).session() as session:
        result = session.run(code, timeout)
        if result.status is Status.OK:
            session.functions["_report"] = with_mode(_report, "basic")
            result = session.run(_REPORT_CELL, timeout)
    return (result.value, None) if result.finished else (None, _failure(result, timeout))


def _report(answer: object) -> None:
    raise Finish(answer)


def _failure(result: CellResult, timeout: float) -> str:
    if result.status is Status.TIMEOUT:
        return f"Execution timed out after {timeout:g} seconds."
    return result.error or result.notice
