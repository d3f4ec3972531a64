"""Reads rows from JSONL, from a JSON array, or from indented JSON objects."""

import itertools
import json
import re
from collections.abc import Iterator

from ...errors import InputError
from ...support.textio import take, whole_text
from .layouts import rows_within
from .row import MAX_ROW_CHARS, Row, whole_lines

# This must not match a log file that starts with "[INFO] ...".
_STARTS_ARRAY = re.compile(r'\s*\[\s*([]["{]|null|\Z)')
_STARTS_INDENTED = re.compile(r'\s*\{(?:[ \t]*"[^\r\n]*[{[,])?[ \t]*[\r\n]+(?!\{")')
_BLANKS = re.compile(r"\s*")
_BETWEEN_ELEMENTS = re.compile(r"[\s,]*")
# A string, which ends with its line if it is not closed; or a bracket or a comma.
_MARKS = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?|[][{},]')
_PIECE = 2**16
# It only finds where a value ends, so an integer that is too long for Python must not stop it.
_DELIMITING_DECODER = json.JSONDecoder(parse_int=str)


def json_rows(text: Iterator[str], head: str, is_jsonl: bool, name: object) -> Iterator[Row]:
    if _STARTS_ARRAY.match(head):
        yield from (_parsed(*element) for element in _elements(text, name))
        return
    rows = _objects(text, name) if _STARTS_INDENTED.match(head) else _lines(text)
    first = list(itertools.islice(rows, 2))
    yield from rows_within(first[0], name, is_jsonl) if len(first) == 1 else first
    yield from rows


def _parsed(line: int, raw: str) -> Row:
    try:
        data = json.loads(raw)
        fault = "" if isinstance(data, dict) else "not a JSON object, so it has no column names"
    except (ValueError, RecursionError) as error:
        fault = f"not JSON ({getattr(error, 'msg', error)})"
    return Row(0, f"line {line}", {} if fault else data, raw, fault)


def _lines(text: Iterator[str]) -> Iterator[Row]:
    for number, line in enumerate(whole_lines(text), 1):
        if len(line) > MAX_ROW_CHARS:
            yield Row(0, f"line {number}", {}, fault=f"longer than {MAX_ROW_CHARS:,} characters")
        elif line := line.strip():
            yield _parsed(number, line)


def _objects(text: Iterator[str], name: object) -> Iterator[Row]:
    """Read one indented object, or several in a row as jq prints them, all into memory."""
    source = whole_text(text, 4 * MAX_ROW_CHARS, f"{name}, which is not JSONL,")
    decoder = json.JSONDecoder()
    line, position = 1, 0
    while (blanks := _BLANKS.match(source, position)) and (start := blanks.end()) < len(source):
        line += source.count("\n", position, start)
        try:
            _, position = decoder.raw_decode(source, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name} is not sound JSON: {error}") from None
        yield _parsed(line, _one_line(source[start:position]))
        line += source.count("\n", start, position)


def _one_line(source: str) -> str:
    return re.sub(r"\n\s*", " ", source.rstrip())


def _elements(text: Iterator[str], name: object) -> Iterator[tuple[int, str]]:
    """Stream the line number and the text of each element of one or more JSON arrays."""
    buffer, position, line, is_in_array = "", 0, 1, False
    while gap := _BETWEEN_ELEMENTS.match(buffer, position):
        start = gap.end()
        first_line = line + gap[0].count("\n")
        if buffer.startswith("]" if is_in_array else "[", start):
            end, is_in_array = start + 1, not is_in_array
        elif not is_in_array and start < len(buffer):
            raise InputError(f"{name}, line {first_line}: there is more after the JSON array.")
        elif end := _end_of_element(buffer, start, gap[0]):
            yield first_line, _one_line(buffer[start:end])
        else:
            more = take(text, max(_PIECE, len(buffer) - position))
            if not more and not is_in_array:
                return
            if not more or len(buffer) - position > 2 * MAX_ROW_CHARS:
                raise InputError(
                    f"{name}, line {first_line}: the JSON array is cut short or malformed,"
                    f" from {buffer[start : start + 60]!r} on."
                )
            buffer, position = buffer[position:] + more, 0
            continue
        line, position = first_line + buffer.count("\n", start, end), end


def _end_of_element(buffer: str, start: int, gap: str) -> int:
    """Where the element at `start` ends, or 0 if the buffer does not show that yet."""
    try:
        end = _DELIMITING_DECODER.raw_decode(buffer, start)[1]
        # A number may go on in the next piece of the file.
        return end if buffer[end : end + 1] not in ("", *".eE") else 0
    except (ValueError, RecursionError) as error:
        return _end_of_malformed(buffer, start, getattr(error, "pos", start), gap)


def _end_of_malformed(buffer: str, start: int, error_at: int, gap: str) -> int:
    """Find the end by brackets, so that a malformed element costs one row and yields no other.

    If a bracket or a quote is missing, it ends before the next object with the same indentation.
    `gap` is the text between it and the previous element.
    """
    _, newline, indent = gap.rpartition("\n")
    opened = previous = ""
    for mark in _MARKS.finditer(buffer, start):
        sign, at = mark[0], mark.start()
        if sign == "{" and at >= error_at:
            is_aligned = newline and buffer.endswith(newline + indent, start, at)
            # Without indentation, an object in an inner array is aligned too.
            if (previous == "," and not opened) or (is_aligned and (indent or opened[-1:] != "[")):
                return start + len(buffer[start:at].rstrip().removesuffix(","))
        if sign == "]" and "[" not in opened:
            return at
        previous = sign
        if sign in ("[", "{"):
            opened += sign
        elif sign in ("]", "}"):
            opened = opened.rpartition("[" if sign == "]" else "{")[0]
    return 0
