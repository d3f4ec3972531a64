"""Reads a row's reference: a value, a vector, the box in a solution, or one of the options."""

import math
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from enum import StrEnum
from typing import Any, NamedTuple

from ...errors import InputError
from ...grading.boxes import boxes_in
from ...grading.comparison.notation import spelling
from ...support.decoding import decoded
from .columns import beside, columns, name_of, required, value_at
from .options import NAMES, LetteredOptions, letters_by_label, options_among, without_label
from .row import Row

# How tables and spreadsheets write a missing value or a formula's error.
_NO_VALUE = re.compile(r"|NaN|nan|#N/A|#[A-Z/0]+[!?]")
_INDEX = re.compile(r"(\d{1,2})(?:\.0)?")
_LETTERS = re.compile(r"\(?([a-z])\)?|\(?([A-Z](?:[ ,]*[A-Z])*)\)?\.?")


class Meaning(StrEnum):
    """What a reference stands for. The user can say so after its column, as in `answer:from1`."""

    LETTER = "letter"
    TEXT = "text"
    FROM_0 = "from0"
    FROM_1 = "from1"
    ANY = "any"
    ALL = "all"
    VECTOR = "vector"


_INDEXES = (Meaning.FROM_0, Meaning.FROM_1)
_OF_OPTIONS = (Meaning.LETTER, Meaning.TEXT, *_INDEXES)
_OF_LISTS = (Meaning.ANY, Meaning.ALL, Meaning.VECTOR)


class UnclearReference(InputError):
    """The rows leave open what a column's values stand for. It says how to settle that."""

    def __init__(self, column: str, doubt: str, meanings: Sequence[Meaning]) -> None:
        flags = (shlex.join(["--answer-field", f"{column}:{each}"]) for each in meanings)
        super().__init__(f"Cannot tell {doubt}. Pass {' or '.join(flags)}")


class RowReference(NamedTuple):
    """Any one of `answers` is right. They are letters if the reference names some of `options`."""

    answers: list[str]
    options: LetteredOptions


def split_meaning(given: str) -> tuple[str, Meaning | None]:
    column, _, word = given.rpartition(":")
    return (column, Meaning(word)) if column and word in list(Meaning) else (given, None)


class ReferenceReader:
    """Reads the references in one column. `sample` shows how they name a problem's options."""

    def __init__(self, field: str, sample: Sequence[Row], responses: str | None = None) -> None:
        self.field, self._responses = field, responses
        self.column, self._stated = split_meaning(field)
        self._naming = (
            self._stated if self._stated and self._stated in _OF_OPTIONS else self._infer(sample)
        )
        for row in sample:  # Refuse an unclear list now. Any other fault makes only a bad row.
            try:
                self._meaning_of_list(row)
            except UnclearReference:
                raise
            except InputError:
                continue

    def read(self, row: Row) -> RowReference:
        # Some files keep the options in the question, and the letter of `answer` in this column.
        letter_columns = ["choice_answer"] if name_of(self.column) == "answer" else []
        for path in beside(row, self.column, letter_columns):
            if _LETTERS.fullmatch(letter := str(value_at(row.data, path)).strip()):
                with suppress(InputError):
                    text = without_label(letter, self._answers(row)[0])
                    return RowReference([letter], {letter: text})
                return RowReference([letter], {})
        keys, options = self._choices(row, must_read=self._naming in _INDEXES)
        if not options:
            return RowReference(self._answers(row), {})
        letters = [self._letters(text, options) for text in keys]
        if not all(letters):
            return RowReference(self._answers(row), options)
        is_one = self._meaning_of_list(row) is not Meaning.ANY
        return RowReference(["".join(sorted(letters))] if is_one else letters, options)

    def _choices(self, row: Row, *, must_read: bool = False) -> tuple[list[str], LetteredOptions]:
        """The row's references and its options. Options next to the reference are preferred."""
        anywhere = (x for x, _ in columns(row.data) if not x.startswith("dart_exec"))
        paths = beside(row, self.column, NAMES) + [x for x in anywhere if name_of(x) in NAMES]
        try:
            found = options_among(row, paths, self._responses)
        except InputError:
            if must_read:
                raise
            found = None
        if not found:
            return [], {}
        letters = letters_by_label(row, found[0])
        return [letters.get(text, text) for text in self.as_written(row)], found[1]

    def _items(self, row: Row) -> list[Any]:
        value = required(row, self.column)
        listed = decoded(value)
        # Text counts as a list only if its items are strings, because "[1, 2]" is an interval.
        is_listed = isinstance(listed, list) and all(isinstance(each, str) for each in listed)
        if isinstance(listed, list) and listed and (is_listed or self._stated in _OF_LISTS):
            value = listed
        return value if isinstance(value, list) else [value]

    def as_written(self, row: Row) -> list[str]:
        """The column's items as text, without looking for boxes or options in them."""
        items = self._items(row)
        # GSM8K has the working before "####", and the answer after it.
        texts = [_written(each).rpartition("####")[2].strip() for each in items]
        if not texts or any(map(_NO_VALUE.fullmatch, texts)):
            raise InputError(f"{self.column!r} holds no answer")
        return texts

    def _answers(self, row: Row) -> list[str]:
        texts = [_out_of_box(text) for text in self.as_written(row)]
        if (meaning := self._meaning_of_list(row)) is not Meaning.VECTOR:
            return texts if meaning is Meaning.ANY else [", ".join(texts)]
        # Unlike [0, 5], which is an interval too, this matches a vector in any brackets or none.
        items = self._items(row)
        rows = items if all(isinstance(each, list) for each in items) else [items]
        body = r" \\ ".join(" & ".join(map(_written, each)) for each in rows)
        return [rf"\begin{{pmatrix}} {body} \end{{pmatrix}}"]

    def _meaning_of_list(self, row: Row) -> Meaning:
        if len(self._items(row)) <= 1:
            return Meaning.ANY
        if self._stated and self._stated in _OF_LISTS:
            return self._stated
        for path in beside(row, self.column, ["is_multiple_answer"]):
            is_multiple = str(value_at(row.data, path)).lower() in ("true", "1")
            return Meaning.ALL if is_multiple else Meaning.ANY
        doubt = f"whether any item of the list in {row.place} is right, or all are needed"
        raise UnclearReference(self.column, doubt, _OF_LISTS)

    def _letters(self, text: str, options: LetteredOptions) -> str:
        """The letters that a reference names. Empty if it is a value that no option spells."""
        text = _out_of_box(text)
        others = [] if self._naming in _INDEXES else [Meaning.LETTER, Meaning.TEXT]
        for meaning in [self._naming, *others]:
            if letters := _named(meaning, text, options):
                return letters
        if self._naming is not Meaning.TEXT:
            raise InputError(f"{self.column!r} is {text!r:.40}, which names none of the options")
        return ""

    def _infer(self, sample: Sequence[Row]) -> Meaning:
        """The way of naming an option that fits the most rows, if no other fits as well."""
        pairs: list[tuple[str, LetteredOptions]] = []
        for row in sample:
            with suppress(InputError):
                keys, options = self._choices(row)
                pairs += [(text, options) for text in keys]
        named = {way: [_named(way, *pair) for pair in pairs] for way in _OF_OPTIONS}
        fits = {way: sum(map(bool, letters)) for way, letters in named.items()}
        best = max(fits, key=fits.__getitem__)
        if 2 * fits[best] <= len(pairs):
            return Meaning.TEXT
        rivals = [way for way in fits if fits[way] == fits[best] and named[way] != named[best]]
        if best in _INDEXES and fits[best] < len(pairs):  # A 0 may stand for "no answer".
            rivals = [way for way in fits if fits[way] and way is not best]
        if rivals:
            raise UnclearReference(self.column, "how the rows name an option", [best, *rivals])
        return best


def _out_of_box(text: str) -> str:
    boxes = boxes_in(text)
    return boxes[-1].answer if boxes and boxes[-1].answer else text


def _named(meaning: Meaning, text: str, options: LetteredOptions) -> str:
    """The letters of the options that `text` names under this meaning, or nothing."""
    if meaning is Meaning.TEXT:
        same = [letter for letter, option in options.items() if _bare(option) == _bare(text)]
        return same[0] if len(same) == 1 else ""
    if meaning is Meaning.LETTER:
        if match := _LETTERS.fullmatch(text):
            letters = sorted(re.findall("[A-Z]", (match[1] or match[2]).upper()))
            return "".join(letters) if letters == sorted(options.keys() & letters) else ""
        return next((x for x, option in options.items() if _is_labelled(text, x, option)), "")
    by_index = dict(enumerate(options, start=0 if meaning is Meaning.FROM_0 else 1))
    return by_index.get(int(index[1]), "") if (index := _INDEX.fullmatch(text)) else ""


def _is_labelled(text: str, letter: str, option: str) -> bool:
    return (rest := without_label(letter, text)) != text and _bare(rest) == _bare(option)


def _bare(text: str) -> str:
    return spelling(text).removesuffix(".0")


def _written(value: Any) -> str:
    """The value as text, which is empty if it or any part of it is missing."""
    if isinstance(value, list):
        parts = list(map(_written, value))
        return f"({', '.join(parts)})" if parts and all(parts) else ""
    is_nan = isinstance(value, float) and math.isnan(value)
    return "" if value is None or is_nan or isinstance(value, dict) else str(value)
