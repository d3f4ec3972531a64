"""Finds the fenced blocks of code in a reply or a prompt, in linear time."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress

_OPENING = re.compile(r"(`{3,}+|~{3,}+)[ \t]*+([\w+#-]*+)[^`\s]{0,80}+[ \t]*+\Z")
_FENCE = re.compile(r"[ \t]*+(`{3,}+|~{3,}+)")
PYTHON = ("python", "python3", "py", "py3")
END_OF_TURN = re.compile(r"<\|\w++\|>|</s>|<end_of_turn>")
_OPENING_CHARS = 120


def blocks_in(text: str) -> Iterator[tuple[str, str]]:
    """Each fenced block's language and code. The last may lack its end, as after a stop string."""
    fence = language = indent = ""
    code: list[str] = []
    for line in text.split("\n"):
        opening = _OPENING.search(line[-_OPENING_CHARS:])
        at_start = _FENCE.match(line)
        # Prose may mention a fence, so a later opening starts the block again.
        is_long_enough = opening and len(opening[1]) >= len(fence)
        if (
            opening
            and is_long_enough
            and (opening[2].lower() in PYTHON or (at_start and not fence))
        ):
            indent = line[: at_start.start(1)] if at_start else ""
            fence, language, code = opening[1], opening[2].lower(), []
            continue
        if not fence:
            continue
        is_outer = at_start and at_start.start(1) < len(indent) + 4
        if is_outer and line.lstrip().startswith(fence):
            yield language, "\n".join(code) + "\n"
            fence = ""
        elif not at_start and (last := END_OF_TURN.sub("", line).rstrip()).endswith(fence):
            yield language, "\n".join([*code, last.rstrip(fence[0]).removeprefix(indent)]) + "\n"
            fence = ""
        else:
            code.append(line.removeprefix(indent))
    if fence:
        yield language, END_OF_TURN.split("\n".join(code))[0] + "\n"


def code_of(prompt: str) -> str:
    """The code in a row's prompt, which a chat may have put in a block or after an instruction."""
    start = re.search(r"(?m)^(?:from|import|def|class) ", prompt)
    with suppress(SyntaxError, ValueError):
        ast.parse(prompt[: start.start()] if start else prompt)
        return prompt
    blocks = [code for language, code in blocks_in(prompt) if language in PYTHON]
    return blocks[-1] if blocks else prompt[start.start() :] if start else prompt
