"""Turns a text in a dialect of tool calls into the chat messages that it spells."""

from itertools import groupby
from typing import Any

from ..chat.items import joined
from ..dialects.dialect import Dialect
from .steps import CellStep, PageStep, Passage, steps_of

_OTHERS = ("system", "developer", "user")


def messages_in(text: str, dialect: Dialect) -> list[dict[str, Any]]:
    """The messages. Empty if a call cannot be read, or if calls and outputs do not pair up."""
    steps = steps_of(text, dialect)
    if not all(map(_is_readable, steps)):
        return []
    messages: list[dict[str, Any]] = []
    for role, turn in groupby(steps, _role_of):
        if role in _OTHERS:
            messages += ({"role": role, "content": _said([step], role)} for step in turn)
        else:
            messages += (each for reply in _replies([*turn]) for each in _written(reply, dialect))
    return messages


def _is_readable(step: PageStep) -> bool:
    if isinstance(step, CellStep):
        return bool(step.pair and step.pair.call.name and step.pair.is_answered)
    return isinstance(step, Passage) and step.role in (*_OTHERS, "assistant", "thought")


def _role_of(step: PageStep) -> str:
    return step.role if isinstance(step, Passage) and step.role in _OTHERS else "assistant"


def _replies(steps: list[PageStep]) -> list[list[PageStep]]:
    """Split the model's steps into its replies. Each but the last ends with its last call."""
    replies: list[list[PageStep]] = [[]]
    for step in steps:
        replies[-1].append(step)
        if isinstance(step, CellStep) and step.pair:
            if step.pair.cell.shares_reply and len(replies) > 1:
                replies[-2:] = [replies[-2] + replies[-1]]
            replies.append([])
    return list(filter(None, replies))


def _said(steps: list[PageStep], role: str) -> str:
    return joined(x.text.strip() for x in steps if isinstance(x, Passage) and x.role == role)


def _written(reply: list[PageStep], dialect: Dialect) -> list[dict[str, Any]]:
    """A reply's message, and one more for the output of each of its calls."""
    messages: list[dict[str, Any]] = [{"role": "assistant", "content": _said(reply, "assistant")}]
    if thought := _said(reply, "thought"):
        messages[0]["reasoning_content"] = thought
    for step in reply:
        if isinstance(step, CellStep) and step.pair and step.pair.output:
            call, output = step.pair.call, step.pair.output.body
            function = {"name": call.name.removeprefix("functions."), "arguments": call.arguments}
            calls = messages[0].setdefault("tool_calls", [])
            calls.append({"type": "function", "function": function})
            output = output.removeprefix(dialect.after_output_begin)
            output = output.removesuffix(dialect.before_output_end)
            messages.append({"role": "tool", "content": output})
    return messages
