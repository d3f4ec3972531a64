"""What the adapters share for frameworks whose agents act by writing code."""

from collections.abc import Callable
from typing import Any

from ..errors import ConfigError
from ..execution.executor import Executor
from ..result import CellResult
from .common import ExecutorLike, executor_for


def stateful_executor(config: ExecutorLike) -> Executor:
    executor = executor_for(config)
    if executor.cfg.state != "kept":
        raise ConfigError("An agent's cells build on each other, so it needs `state: kept`.")
    return executor


def converted(value: Any, convert: Callable[[Any], Any]) -> Any:
    """`value`, with `convert` applied to all that its lists, tuples and dicts hold."""
    if type(value) in (list, tuple):
        return type(value)(converted(item, convert) for item in value)
    if type(value) is dict:
        return {key: converted(item, convert) for key, item in value.items()}
    return convert(value)


def printable(result: CellResult) -> Any:
    """The cell's value for the model to see, or its text if it could not leave the session."""
    if result.no_value:
        return result.no_value.text or None
    try:
        str(result.value)  # The frameworks call it, and would crash.
    except Exception:
        return "The value cannot be shown, perhaps since an integer in it is too long. Use print()."
    return result.value
