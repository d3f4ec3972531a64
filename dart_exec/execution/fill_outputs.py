"""Gives the cells of a finished transcript their output blocks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..config import CodeExecCfg, call_cap
from ..dialects.outputs import output_block, output_text
from ..errors import InputError
from ..result import CellResult
from ..support.textio import has_bad_bytes
from ..transcripts.pairing import Part, Turn, read_turns
from .session import Session

_REST_OF_LINE = re.compile(r"[ \t]*\r?\n")

Edit = tuple[int, int, str]
"""The stretch of a text to replace, and what to put there."""


@dataclass(frozen=True, slots=True)
class Filled:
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
    turns = read_turns(cfg.markers, parts)
    lacking = [index for index, turn in enumerate(turns) if not turn.is_answered]
    room = max(0, min(len(lacking), call_cap(cfg) - (len(turns) - len(lacking))))
    capped = set(lacking[int(room) :])
    wanted = set(range(len(turns)) if replace else lacking) - capped

    edits: list[list[Edit]] = [[] for _ in parts]
    results = []
    for index, turn in enumerate(turns[: max(wanted, default=-1) + 1]):
        if index not in wanted and cfg.state == "fresh":
            continue
        if has_bad_bytes(turn.cell.body):
            line = parts[turn.cell_part].text.count("\n", 0, turn.cell.start) + 1
            raise InputError(f"The cell at line {line} is not valid UTF-8. Save the file as UTF-8.")
        result = session.run(turn.cell.code)
        if index in wanted:
            part = turn.output_part if turn.output else turn.cell_part
            edits[part].append(_edit(cfg, parts[part].text, turn, output_text(cfg, result)))
            results.append(result)
    texts = [_edited(part.text, changes) for part, changes in zip(parts, edits, strict=True)]
    return Filled(texts, results, len(capped))


def _edit(cfg: CodeExecCfg, text: str, turn: Turn, printed: str) -> Edit:
    if turn.is_bare:
        return 0, len(text), printed
    block = output_block(cfg, printed)
    if turn.output:
        start = turn.output.start
        end = start + len(text[start : turn.output.end].rstrip())
        if end < len(text) or turn.is_answered:  # What follows the old block stays.
            block = block.removesuffix(cfg.after_output)
    else:
        start = end = turn.cell.end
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
