"""One object that reads a model's calls, and writes calls and results as that model expects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..result import CellResult
from ..transcripts.pairing import Pair, Part, pair_cells
from ..transcripts.reader import Reader, Reading
from ..transcripts.scanner import LONGEST_FENCE, Block, Markers, Scanner, as_code, is_fence, scan
from .calls import Call, read_tool_call
from .escapes import escape_markers
from .wording import Wording


class Piece(NamedTuple):
    """A stretch of a written result. Only in a marker may text become a control token."""

    text: str
    is_marker: bool


@dataclass(frozen=True, slots=True)
class Dialect:
    """Reads and writes the transcripts of one family of models. `dialect_of` makes it."""

    markers: Markers
    wording: Wording
    before_output_end: str
    after_output: str

    def read(self, text: str) -> Reading:
        """The cells of a text, and whether one is pending."""
        return self.reader().read(text)

    def reader(self) -> Reader:
        """For a text that is read again and again as it grows."""
        return Reader(self.markers)

    def scanner(self) -> Scanner:
        """For a text that arrives in pieces."""
        return Scanner(self.markers)

    def blocks(self, text: str) -> list[Block]:
        return scan(self.markers, text)

    def pairs(self, parts: Sequence[Part]) -> list[Pair]:
        """Each cell of a finished transcript, with its output."""
        return pair_cells(self.markers, parts)

    def read_tool_calls(self, entries: Sequence[dict[str, Any]]) -> list[Call]:
        """The calls in a chat message's `tool_calls`."""
        return [read_tool_call(entry) for entry in entries]

    @property
    def stop(self) -> str:
        """Where generation must stop: the model would go on to invent an output."""
        return self.markers.output_begin

    @property
    def closing_tag(self) -> str | None:
        """What ends a cell, unless that is a fence, which also opens one."""
        begin, end = self.markers[:2]
        return None if is_fence(begin, end) else end.strip().splitlines()[-1]

    def write_call(self, code: str) -> str:
        """A cell that reads back as `code`, whatever fences or markers that holds."""
        begin, end = self.markers[:2]
        plain = f"{begin}\n{code}\n{end}\n"
        if is_fence(begin, end):
            fence = end.strip()
            longer = fence[0] * (_longest_fence(code) + 1 - len(fence))
            return f"{longer}{begin.strip()}\n{code}\n{longer}{fence}\n" if longer else plain
        if [block.code for block in self.blocks(plain)] == [as_code(code)]:
            return plain
        fence = "`" * max(4, _longest_fence(code) + 1)
        return f"{begin}\n{fence}python\n{code}\n{fence}\n{end}\n"

    def render(self, result: CellResult) -> str:
        return self.wording.render(result)

    def escape(self, text: str) -> str:
        return escape_markers(self.markers, text)

    def write_result(self, output: str) -> str:
        """The whole block around a rendered result, with what the dialect puts after it."""
        return "".join(piece.text for piece in self.result_pieces(output))

    def result_pieces(self, output: str, after: str = "\n", begun: bool = False) -> list[Piece]:
        """The block to append to the text `after`. If `begun`, that ends in the opening marker."""
        opening = "" if begun else self.markers.output_begin + "\n"
        if not after.endswith("\n"):
            opening = "\n" + opening
        closing = self.markers.output_end + self.after_output
        if output or self.wording.empty_output is not None:
            closing = self.before_output_end + closing
        return [Piece(opening, True), Piece(self.escape(output), False), Piece(closing, True)]

    def continuation(self, text: str, reading: Reading, output: str) -> str:
        """What to append to `text`, so that its pending cell has this output."""
        if reading.prose_fence:  # Left open, it would quote our block.
            line_break = "" if text.endswith("\n") else "\n"
            return f"{line_break}{reading.prose_fence}\n{self.write_result(output)}"
        pieces = self.result_pieces(output, text, reading.output_begun)
        return "".join(piece.text for piece in pieces)


def _longest_fence(code: str) -> int:
    lengths = map(len, re.findall("`{3,}|~{3,}", code))
    return max((length for length in lengths if length < LONGEST_FENCE), default=0)
