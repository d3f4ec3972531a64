"""Reads rows from CSV and TSV files, as spreadsheets save them. Every value stays text."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...errors import InputError
from .row import MAX_ROW_CHARS, Row, whole_lines
from .row_names import likeness

_log = logging.getLogger(__name__)

_DECIMAL_COMMA = re.compile(r"-?\d[\d. ]*,\d+")
_DELIMITERS = ",;\t|"
_QUOTED = re.compile(r'"[^"]*"?')
_NAME = re.compile(r"[^\W\d][\w .-]{0,40}")
_NO_WORD = re.compile(r"\W")
_OPENING_LINES = 30


def csv_rows(pieces: Iterator[str], is_tsv: bool, name: object) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    text = whole_lines(pieces)
    opening = list(itertools.islice(text, _OPENING_LINES))
    delimiters = "\t" * is_tsv + _DELIMITERS
    if opening and (declared := re.fullmatch(r"sep=(.)\s*", opening[0])):
        delimiters, opening[0] = declared[1], "\n"
    if start := _below_title(opening, delimiters):
        _log.warning(
            "%s: line %s is the header, and the lines above are left out.", name, start + 1
        )
        opening[:start] = ["\n"] * start
    delimiter = _delimiter(next((line for line in opening if line.strip()), ""), delimiters)
    reader = csv.reader(itertools.chain(opening, text), delimiter=delimiter, strict=True)
    header: list[str] = []
    may_be_local = delimiter == ";"
    for line, cells in _records(reader, name):
        if may_be_local and (number := next(filter(_DECIMAL_COMMA.fullmatch, cells), None)):
            may_be_local = False
            _log.warning("%s, line %s: if %r is a decimal, it needs a point.", name, line, number)
        if not header:
            header = _header(cells, name, line)
        elif not _is_header_again(cells, header):
            yield _row(f"line {line}", header, cells, delimiter)


def _delimiter(header: str, delimiters: str) -> str:
    """The commonest delimiter in the header. A spreadsheet's choice depends on its locale."""
    return max(delimiters, key=_QUOTED.sub("", header).count)


def _below_title(opening: list[str], delimiters: str) -> int:
    """The index of the header's line if a title or notes stand above it, and otherwise 0."""
    lines = []
    # The lines inside a quoted value could look like anything, so stop at the first such value.
    for line in itertools.takewhile(lambda line: line.count('"') % 2 == 0, opening):
        cells = next(csv.reader([line.replace("\r", " ")], delimiter=_delimiter(line, delimiters)))
        while cells and not cells[-1].strip():
            cells.pop()
        lines.append(cells)
    header = 0
    for index, cells in enumerate(lines):
        if not (above := list(filter(None, lines[:index]))):
            continue
        width, theirs = max(map(len, above)), max(map(likeness, above))
        is_set_apart = width == 1 or width < len(cells) or not lines[index - 1]
        # Unfamiliar names count as a header only if the title has one cell and every row has more.
        is_named = len(cells) > 1 and all(_NAME.fullmatch(cell.strip()) for cell in cells)
        is_table = width == 1 and not theirs and 1 not in map(len, lines[index:])
        if (is_set_apart and likeness(cells) > theirs) or (is_named and is_table):
            header = index
    return header


def _records(reader: Any, name: object) -> Iterator[tuple[int, list[str]]]:
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:  # After a stray quote, no later row can be trusted.
        raise InputError(
            f"{name}, line {line}: its quotes or line ends are not CSV's ({error})."
        ) from None


def _header(cells: list[str], name: object, line: int) -> list[str]:
    header = [cell.strip() for cell in cells]
    if twice := [column for column, n in Counter(header).items() if column and n > 1]:
        raise InputError(f"{name}, line {line}: the header has {twice[0]!r} twice.")
    return header


def _is_header_again(cells: list[str], header: list[str]) -> bool:
    """Files that were concatenated repeat their header, after whatever mark each begins with."""
    first, *others = (cell.strip() for cell in cells)
    return others == header[1:] and _NO_WORD.sub("", first) == _NO_WORD.sub("", header[0])


def _row(place: str, header: list[str], cells: list[str], delimiter: str) -> Row:
    if any(cell.strip() for cell in cells[len(header) :]):
        fault = f"{len(cells)} values under a header of {len(header)}"
        return Row(0, place, {}, None, f"{fault}: {delimiter.join(cells)!a:.60}")
    pairs = itertools.zip_longest(header, cells[: len(header)], fillvalue="")
    # Number the columns that have no name, such as the index that pandas saves.
    return Row(0, place, {k or f"column {n}": v for n, (k, v) in enumerate(pairs, 1) if k or v})
