"""A model's request to run code, and how one is read out of a chat message."""

import json
from dataclasses import dataclass
from typing import Any

MAX_CELL_CHARS = 1_000_000
TOOL_NAME = "run_python"

_BROKEN = f'Error: call {TOOL_NAME} with a JSON object such as {{"code": "print(1)"}}.'


@dataclass(frozen=True, slots=True)
class Call:
    """A request to run code: a cell in a text, or a tool call in a message.

    Attributes:
        id: The provider's name for a tool call, which its answer must carry.
        timeout: The seconds that the model asked for, if any.
        error: Why it cannot be run, in words for the model.
    """

    code: str
    id: str = ""
    timeout: float | None = None
    error: str = ""


def tool_arguments(entry: dict[str, Any]) -> dict[str, Any]:
    """The arguments of an entry of `tool_calls`. Empty if they are not a JSON object."""
    arguments = entry["function"]["arguments"]
    try:
        # Not strict, because models put raw line breaks in their strings.
        arguments = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def read_tool_call(entry: dict[str, Any]) -> Call:
    arguments = tool_arguments(entry)
    code, timeout = arguments.get("code"), arguments.get("timeout")
    is_ours = entry["function"]["name"] == TOOL_NAME
    if not is_ours or not isinstance(code, str) or len(code) > MAX_CELL_CHARS:
        return Call("", entry["id"], error=_BROKEN)
    return Call(code, entry["id"], timeout if isinstance(timeout, int | float) else None)
