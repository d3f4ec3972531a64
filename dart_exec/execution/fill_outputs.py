"""Gives the cells of a finished transcript their output blocks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..config import CodeExecCfg, dialect_of
from ..dialects.calls import Call
from ..dialects.dialect import Dialect
from ..errors import InputError
from ..result import CellResult
from ..support.textio import has_bad_bytes
from ..transcripts.pairing import Pair, Part
from .pending import Answer, Execute, PendingCalls
from .session import Session

_REST_OF_LINE = re.compile(r"[ \t]*\r?\n")

Edit = tuple[int, int, str]
"""The stretch of a text to replace, and what to put there."""


@dataclass(frozen=True, slots=True)
class Filled:
    """A transcript with its new output blocks, and the results that they show."""

    texts: list[str]
    """One for each part."""
    results: list[CellResult]
    """Of the cells that got a block."""
    capped: int
    """How many cells got none, because of `max_n_calls`."""


def fill(
    session: Session, cfg: CodeExecCfg, parts: Sequence[Part], replace: bool = False
) -> Filled:
    """Add a block after each cell that lacks one, and change nothing else unless `replace`."""
    dialect = dialect_of(cfg)
    pairs = dialect.pairs(parts)
    pending = PendingCalls(cfg, n_answered=sum(pair.is_answered for pair in pairs))
    for index, pair in enumerate(pairs):
        call = Call(pair.cell.code, id=str(index))
        if pair.is_answered and not replace:
            pending.add_context(call)
        else:
            pending.add(call, is_counted=pair.is_answered)

    answers: list[Answer] = []
    while action := pending.next_action():
        if isinstance(action, Execute):
            _check_bytes(action.code, parts, pairs)
            pending.receive(session.run(action.code))
        else:
            answers.append(action)

    edits: list[list[Edit]] = [[] for _ in parts]
    for answer in answers:
        if answer.result:
            pair = pairs[int(answer.call.id)]
            part = pair.output_part if pair.output else pair.cell_part
            edits[part].append(_edit(dialect, parts[part].text, pair, answer.output))
    return Filled(
        texts=[_edited(part.text, changes) for part, changes in zip(parts, edits, strict=True)],
        results=[answer.result for answer in answers if answer.result],
        capped=sum(answer.is_capped for answer in answers),
    )


def _check_bytes(code: str, parts: Sequence[Part], pairs: list[Pair]) -> None:
    if has_bad_bytes(code):
        pair = next(pair for pair in pairs if pair.cell.code == code)
        line = parts[pair.cell_part].text.count("\n", 0, pair.cell.start) + 1
        raise InputError(f"The cell at line {line} is not valid UTF-8. Save the file as UTF-8.")


def _edit(dialect: Dialect, text: str, pair: Pair, printed: str) -> Edit:
    if pair.is_bare:
        return 0, len(text), printed
    block = dialect.write_result(printed)
    if pair.output:
        start = pair.output.start
        end = start + len(text[start : pair.output.end].rstrip())
        if end < len(text) or pair.is_answered:  # What follows the old block stays.
            block = block.removesuffix(dialect.after_output)
    else:
        start = end = pair.cell.end
        if text[end - 1] != "\n":
            if rest := _REST_OF_LINE.match(text, end):
                start = end = rest.end()
            else:
                block = "\n" + block
        if end < len(text) and not block.endswith("\n"):
            block += "\n"
    last_break = text.rfind("\n", 0, start)
    uses_crlf = last_break > 0 and text[last_break - 1] == "\r"
    return start, end, re.sub(r"\r?\n", "\r\n", block) if uses_crlf else block


def _edited(text: str, edits: list[Edit]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end, new in edits:
        pieces += text[position:start], new
        position = end
    return "".join(pieces) + text[position:]
