"""Gives the cells of a finished transcript their output blocks."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from ..config import CodeExecCfg, dialect_of
from ..dialects.dialect import Dialect, Edit
from ..result import CellResult
from ..transcripts.pairing import Pair, Part, by_reply
from .pending import Answer, Execute, PendingCalls
from .session import Session


@dataclasses.dataclass(frozen=True, slots=True)
class Filled:
    """A transcript with its new output blocks, and the results that they show."""

    texts: list[str]
    """The new text of each part."""
    replies: dict[int, str]
    """The answer to each entry of `tool_calls` that had none, by the index of the entry's part."""
    results: list[CellResult]
    """The results of the cells that got a block."""
    capped: int
    """How many cells got no block, because of `max_n_calls`."""


def fill(
    session: Session, cfg: CodeExecCfg, parts: Sequence[Part], replace: bool = False
) -> Filled:
    """Add an output block after each cell that lacks one. `replace` renews the old blocks too."""
    dialect = dialect_of(cfg)
    pairs = dialect.pairs(parts)
    pending = PendingCalls(cfg, n_answered=sum(pair.is_answered for pair in pairs))
    for index, pair in enumerate(pairs):
        call = dataclasses.replace(pair.call, id=str(index))
        # A call that we cannot run keeps its output, which may have come from another tool.
        if pair.is_answered and (call.error or not replace):
            pending.add_context(call)
        else:
            pending.add(call, is_counted=pair.is_answered)

    answers: list[Answer] = []
    while action := pending.next_action():
        if isinstance(action, Execute):
            pending.receive(session.run(action.code, action.timeout))
        else:
            answers.append(action)

    edits: list[list[Edit]] = [[] for _ in parts]
    outputs = {pairs[int(each.call.id)]: each.output for each in answers if not each.is_capped}
    lone = [pair for pair in outputs if parts[pair.cell_part].call and not pair.output]
    replies = {pair.cell_part: outputs.pop(pair) for pair in lone}
    for reply in by_reply(pairs):
        for part, edit in _edits(dialect, parts, reply, outputs):
            edits[part].append(edit)
    return Filled(
        texts=[_edited(part.text, changes) for part, changes in zip(parts, edits, strict=True)],
        replies=replies,
        results=[answer.result for answer in answers if answer.result],
        capped=sum(answer.is_capped for answer in answers),
    )


def _edits(
    dialect: Dialect, parts: Sequence[Part], reply: list[Pair], outputs: dict[Pair, str]
) -> Iterator[tuple[int, Edit]]:
    """The edits that answer one reply's calls, each with the index of the part that it changes."""
    new = {pair: outputs[pair] for pair in reply if pair in outputs}
    for pair in [pair for pair in new if pair.is_bare]:
        yield pair.output_part, (0, len(parts[pair.output_part].text), new.pop(pair))
    homes = {pair: pair.output_part if pair.output else pair.cell_part for pair in reply}
    for part in dict.fromkeys(homes[pair] for pair in new):
        text, here = parts[part].text, [pair for pair in reply if homes[pair] == part]
        for start, end, block in dialect.edits(text, here, {p: new[p] for p in here if p in new}):
            last_break = text.rfind("\n", 0, start)
            uses_crlf = last_break > 0 and text[last_break - 1] == "\r"
            yield part, (start, end, re.sub(r"\r?\n", "\r\n", block) if uses_crlf else block)


def _edited(text: str, edits: list[Edit]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end, new in edits:
        pieces += text[position:start], new
        position = end
    return "".join(pieces) + text[position:]
