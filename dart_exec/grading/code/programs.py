"""Takes the program out of a model's response."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...chat.items import joined
from ...chat.turns import turns_of
from ...dialects.dialect import Dialect

_OPENING = re.compile(r"(?P<before>[^`~]*)(?P<fence>`{3,}|~{3,})[ \t]*(?P<language>[\w+#-]*)[^`]*")
_PYTHON = ("python", "python3", "py", "py3")
_END_OF_THOUGHT = re.compile(r"</think>|<\|channel\|>final<\|message\|>|assistantfinal")
_END_OF_TURN = re.compile(r"(?:<\|\w+\|>|</s>)\s*\Z")


def program_in(
    response: str | Sequence[dict[str, Any]], dialect: Dialect, entry: str | None
) -> str | None:
    """The last block of Python in the final reply, or all of that if it has no blocks.

    A block that defines the function `entry` goes before later ones, which only show its use.
    """
    reply = _final_reply(response, dialect)
    if not (blocks := list(_blocks(reply))):
        return reply if reply.strip() else None
    programs = [code for language, code in blocks if language in _PYTHON]
    programs = programs or [code for language, code in blocks if not language]
    if entry:
        defines = re.compile(rf"(?:def|class) {re.escape(entry)}\b")
        programs = list(filter(defines.search, programs)) or programs
    return programs[-1] if programs else None


def _final_reply(response: str | Sequence[dict[str, Any]], dialect: Dialect) -> str:
    if isinstance(response, str):
        blocks = dialect.blocks(response) if dialect.is_native else ()
        text = response[max((block.end for block in blocks), default=0) :]
    else:
        last = [turn for turn in turns_of(response) if turn.role == "assistant"][-1:]
        text = joined(said for turn in last for said, is_aside in turn.passages if not is_aside)
    reply = _END_OF_THOUGHT.split(text.replace("\r\n", "\n"))[-1]
    return "" if reply.lstrip().startswith("<think>") else _END_OF_TURN.sub("", reply)


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """Each fenced block's language and code. The last may lack its end, as after a stop string."""
    lines = iter(text.split("\n"))
    for opening in filter(None, map(_OPENING.fullmatch, lines)):
        before, fence, language = opening.groups()
        if before.strip() and language.lower() not in _PYTHON:
            continue
        indent, code = "" if before.strip() else before, []
        for line in lines:
            if line.rstrip().endswith(fence) and len(line) - len(line.lstrip()) < len(indent) + 4:
                code.append(line.rstrip().rstrip(fence[0]).removeprefix(indent))
                break
            code.append(line.removeprefix(indent))
        yield language.lower(), "\n".join(code).rstrip() + "\n"
