"""Makes a `Call` of a tool's name and arguments, however a model has mangled them."""

import json
import re
from contextlib import suppress
from typing import Any

from ..transcripts.blocks import Call

MAX_CELL_CHARS = 1_000_000
TOOL_NAME = "run_python"

_FENCE_OPENING = re.compile(r"\s*(`{3,})(?:(?:i?python3?|py)\b)?[ \t]*(?:\r?\n)?", re.IGNORECASE)
# Not strict, because models put raw line breaks in their strings.
_DECODER = json.JSONDecoder(strict=False)


def json_object(value: object) -> dict[str, Any]:
    """`value`, or the JSON that it starts with. Empty if that is no object."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = _DECODER.raw_decode(value.lstrip())[0]
    return value if isinstance(value, dict) else {}


def json_arguments(code: str) -> str:
    return json.dumps({"code": code}, ensure_ascii=False)


def tool_entry(name: str, code: str, id_: str) -> dict[str, Any]:
    """An entry of a chat message's `tool_calls`."""
    function = {"name": name, "arguments": json_arguments(code)}
    return {"id": id_, "type": "function", "function": function}


def call_id(number: int) -> str:
    return f"call{number:05}"  # Mistral's servers want nine letters or digits.


def tool_call(tool_name: str, name: object, arguments: object, example: str, id_: str = "") -> Call:
    """`example` shows a right call, for the message about a broken one."""
    arguments = json_object(arguments)
    code, name = arguments.get("code"), name if isinstance(name, str) else ""
    if name and name.removeprefix("functions.") != tool_name:
        error = f"Error: there is no tool {name!r:.80}. The only tool is {tool_name}."
    elif not name or not isinstance(code, str):
        error = f"Error: the call could not be read. Call {tool_name} with {example}."
    elif len(code) > MAX_CELL_CHARS:
        error = f"Error: the code is longer than {MAX_CELL_CHARS:,} characters."
    else:
        return Call(unfenced(code), id_, _seconds(arguments.get("timeout")), name=name)
    return Call("", id_, error=error, name=name)


def unfenced(code: str) -> str:
    """Models that have also learnt Markdown put a fence around the argument."""
    if match := _FENCE_OPENING.match(code):
        return code[match.end() :].rstrip().removesuffix(match[1]).removesuffix("\n")
    return code


def _seconds(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return None if isinstance(value, bool) else float(value)
    return None
