"""Takes the program out of a model's response."""

import re
from collections.abc import Sequence
from typing import Any

from ...chat.items import joined
from ...chat.turns import turns_of
from ...dialects.dialect import Dialect
from .blocks import END_OF_TURN, PYTHON, blocks_in
from .layouts import Scripts, Statements, Suite

_END_OF_THOUGHT = re.compile(r"</think>|<\|channel\|>final<\|message\|>|assistantfinal")


def program_in(
    response: str | Sequence[dict[str, Any]], dialect: Dialect, suite: Suite
) -> str | None:
    """The last block of Python in the final reply, or all of that if it has no blocks.

    A block that could pass the tests goes before later ones, which show its use or its output.
    """
    reply = _final_reply(response, dialect)
    blocks = [(language, code) for language, code in blocks_in(reply) if code.strip()]
    programs = [code for language, code in blocks if language in PYTHON]
    programs = programs or [code for language, code in blocks if not language]
    if programs := list(filter(_sign_of_solution(suite).search, programs)) or programs:
        return programs[-1]
    # The prompt may have opened the block, so that the reply only closes it.
    bare = END_OF_TURN.split(reply.partition("\n```")[0])[0]
    return bare if bare.strip() and not blocks else None


def _sign_of_solution(suite: Suite) -> re.Pattern[str]:
    if isinstance(suite, Scripts):
        return re.compile("print|write")
    names = [suite.entry.rpartition(".")[2]] if suite.entry else []
    if isinstance(suite, Statements) and not names:
        names = re.findall(r"\b(\w++) ?\(", suite.cases[0])
    return re.compile(rf"(?:def|class) (?:{'|'.join(map(re.escape, names))})\b")


def _final_reply(response: str | Sequence[dict[str, Any]], dialect: Dialect) -> str:
    if isinstance(response, str):
        blocks = dialect.blocks(response) if dialect.is_native else ()
        text = response[max((block.end for block in blocks), default=0) :]
    else:
        last = [turn for turn in turns_of(response) if turn.role == "assistant"][-1:]
        text = joined(said for turn in last for said, is_aside in turn.passages if not is_aside)
    reply = _END_OF_THOUGHT.split(text.replace("\r\n", "\n"))[-1]
    return "" if reply.lstrip().startswith("<think>") else reply
