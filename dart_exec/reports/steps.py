"""Splits a transcript into the steps that a page shows: passages, cells and figures."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..datasets.io.chats import Transcript, authored
from ..datasets.io.ipynb import printed_by
from ..datasets.io.row import encode
from ..dialects.dialect import Dialect
from ..errors import InputError
from ..rollouts.backends.figures import is_figures_message
from ..support.decoding import decoded
from ..transcripts.blocks import Block, Call
from ..transcripts.chat_scanner import END_THINK, THINK
from ..transcripts.pairing import Pair, Part, pair_cells
from .pictures import Picture, picture_in, picture_of

_THINKING = re.compile(f"(?<!`)(?:{THINK}|{END_THINK})(?!`(?!`))")
_CHAT_MARKUP = re.compile(
    rf"{_THINKING.pattern}|<\|(?:im_)?start\|>(?P<role>\w+)|<\|channel\|>(?P<channel>\w+)"
    r"|<\|(?P<turn>system|user|assistant|observation)\|>|<\|(?:message|end|return|im_end)\|>"
)
_EMBEDDED = re.compile(r"(?<=;base64,)[\w+/=]+")


@dataclass
class Passage:
    """Text outside cells. Its `role` is that of a message, or `thought`, or our own `note`."""

    role: str
    text: str


@dataclass
class CellStep:
    """A cell or another call with its output, or an output that belongs to no call.

    Attributes:
        label: What it is, if it is not a cell that can be run.
        number: Its number among the cells that can be run, as `verify` counts them.
        failure: The exception or the status with which it failed.
        check: What `verify` found.
        pair: The call and the output that it was read from.
    """

    code: str | None
    output: str | None = None
    label: str | None = None
    number: int | None = None
    failure: str | None = None
    check: dict[str, Any] | None = None
    pair: Pair | None = None


PageStep = Passage | CellStep | Picture
STRAY = "Output of no cell"


def steps_of(transcript: str | list[Any], dialect: Dialect) -> list[PageStep]:
    parts: list[tuple[str, Part]] = []
    pictures = defaultdict[int, list[Picture]](list)
    if isinstance(transcript, str):
        parts.append(("assistant", Part(transcript)))
    for each in _chat_parts(transcript, dialect) if isinstance(transcript, list) else ():
        if isinstance(each, Picture):
            pictures[len(parts)].append(each)
        else:
            parts.append(each)
    try:
        return _StepReader(dialect).read(parts, pictures)
    except InputError as error:  # It is too long to be read.
        return [Passage("note", str(error))]


def notebook_steps(cells: list[Any]) -> list[PageStep]:
    steps: list[PageStep] = []
    for cell in (each for each in cells if each["source"].strip()):
        if cell["cell_type"] == "code":
            steps.append(CellStep(cell["source"], printed_by(cell)))
        else:
            steps.append(Passage("text", cell["source"]))
        outputs = (output.get("data", {}) for output in cell.get("outputs", ()))
        bundles = [*outputs, *cell.get("attachments", {}).values()]
        steps += filter(None, (picture_of(bundle.get("image/png")) for bundle in bundles))
    return steps


def _chat_parts(chat: list[Any], dialect: Dialect) -> Iterator[tuple[str, Part] | Picture]:
    """A chat's parts, each with its role. Unlike `Transcript`'s, they have every thought and call.

    A call that runs no code gets an `error`, and its arguments as its code.
    """
    cells = [part.call for part in Transcript(chat, dialect).parts if part.author == "caller"]
    calls, has_cells = iter(cells), any(cells)
    for turn, author in authored(chat):
        [item] = turn.sources
        if author == "model" and has_cells:
            author = "prose"
        if turn.reasoning:
            yield "thought", Part(turn.reasoning, "prose")
        if (turn.text or turn.role == "tool") and not is_figures_message(item):
            yield turn.role, Part(turn.text, author, None, turn.answers)
        for other in _unread(item):
            yield picture_in(other) or ("other content", Part(_described(other), "prose"))
        for id_, name, arguments in turn.calls:
            if not (call := next(calls)) or call.error:
                written = arguments if isinstance(arguments, str) else encode(arguments).decode()
                call = Call(written, error="It runs no code.", name=name)
            yield "assistant", Part("", "caller", call, id_)


def _described(other: dict[str, Any]) -> str:
    return _EMBEDDED.sub("…", encode(other).decode())


def _unread(item: dict[str, Any]) -> list[Any]:
    """What a message holds besides text, thoughts and calls, such as an image or a refusal."""
    content = item.get("content", item.get("output"))
    parts = [x for x in content if isinstance(x, dict)] if isinstance(content, list) else []
    unread = [part for part in parts if not any(map(part.get, ("text", "thinking", "refusal")))]
    unread = [part for part in unread if "text" not in str(part.get("type"))]
    is_beside_text = item.get("refusal") and content is not None  # Otherwise it is the text.
    return [*unread, {"refusal": item["refusal"]}] if is_beside_text else unread


class _StepReader:
    """Collects the steps of one transcript. A thought may go on across several cells."""

    def __init__(self, dialect: Dialect) -> None:
        self._scan = cache(dialect.blocks)
        self._markup = _CHAT_MARKUP if dialect.is_native else _THINKING
        self._steps: list[PageStep] = []
        self._role = "assistant"
        # A chat template may write the opening <think> itself. If a bare </think> follows, the
        # steps from this index on were thoughts. None once other markup has ruled that out.
        self._unmarked: int | None = 0

    def read(
        self, parts: list[tuple[str, Part]], pictures: dict[int, list[Picture]]
    ) -> list[PageStep]:
        """`pictures` has those that stand before each part, or after the last, by its index."""
        pairs = pair_cells(self._scan, [part for _, part in parts])
        cells = {(pair.cell_part, pair.cell): pair for pair in pairs}
        callers = {pair.cell_part: pair for pair in pairs}
        outputs = {(pair.output_part, pair.output) for pair in pairs}
        bare = {pair.output_part for pair in pairs if pair.is_bare}
        for index, (role, (text, author, _, _)) in enumerate(parts):
            self._steps += pictures.get(index, ())
            if author == "caller":
                self._steps.append(_cell(callers[index]))
            if author == "caller" or index in bare:
                continue
            self._role, position, self._unmarked = role, 0, len(self._steps)
            add = self._add_reply if role == "assistant" else self._add
            for block in self._scan(text) if author in ("model", "tool", "other") else ():
                is_paired_output = (index, block) in outputs
                if author == "model" or is_paired_output:
                    add(text[position : block.start])
                    position = block.end
                if pair := cells.get((index, block)):
                    self._steps.append(_cell(pair))
                elif author == "model" and not is_paired_output and block.body.strip():
                    self._steps.append(_unpaired(block))
            add(text[position:])
        return [*self._steps, *pictures.get(len(parts), ())]

    def _add(self, text: str) -> None:
        if text.strip():
            is_output = self._role == "tool"
            self._steps.append(
                CellStep(None, text, STRAY) if is_output else Passage(self._role, text)
            )

    def _add_reply(self, text: str) -> None:
        """Add the model's text, whose markup may open a thought or another role's turn."""
        position = 0
        for mark in self._markup.finditer(text):
            word = mark[mark.lastgroup or 0]
            if word in (THINK, END_THINK) and self._role not in ("assistant", "thought"):
                continue  # A prompt may speak of the tags.
            if word == END_THINK:
                self._role = "thought"
                for step in self._steps[self._unmarked :] if self._unmarked is not None else ():
                    if isinstance(step, Passage) and step.role == "assistant":
                        step.role = "thought"
            self._add(text[position : mark.start()])
            position, self._unmarked = mark.end(), len(self._steps) if word == "assistant" else None
            if word in (THINK, "analysis"):
                self._role = "thought"
            elif word == END_THINK or mark.lastgroup == "channel":
                self._role = "assistant"
            elif mark.lastgroup:
                self._role = word
        self._add(text[position:])


def _cell(pair: Pair) -> CellStep:
    output = pair.output.body if pair.output and pair.is_answered else None
    # Many tools reply with a JSON object, in which a traceback would be one long line.
    if pair.is_bare and isinstance(streams := decoded(output), dict) and "stdout" in streams:
        output = "\n".join(
            f"[{name}]\n{value}".rstrip()
            for name, value in streams.items()
            if value not in (None, "")
        )
    if not pair.call.error:
        return CellStep(pair.cell.code, output, pair=pair)
    label = f"Call to {pair.call.name}" if pair.call.name else "Unreadable call"
    return CellStep(pair.cell.body, output, label, pair=pair)


def _unpaired(block: Block) -> CellStep:
    if block.kind == "output":
        return CellStep(None, block.body, STRAY)
    return CellStep(block.body, label="Unfinished cell")
