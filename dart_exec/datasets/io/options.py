"""Reads the options of a multiple-choice problem, and gives each its letter."""

import re
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from ...errors import InputError
from ...support.decoding import decoded
from .columns import is_blank, required
from .row import Row

LetteredOptions = dict[str, str]
"""Each option's text, by its capital letter."""

NAMES = ("options", "choices", "answer_choices", "answer_options")

_NO_OPTIONS = re.compile(r"(?i:none|null|nan|n/a)|\w{3,} ?=.*")


def options_among(
    row: Row, paths: list[str], responses: str | None
) -> tuple[str, LetteredOptions] | None:
    """The first of `paths` that holds options, with those options. `responses` is skipped."""
    found = ((path, options_in(row, path)) for path in paths if path != responses)
    return next(((path, options) for path, options in found if options), None)


def letters_by_label(row: Row, path: str) -> dict[str, str]:
    """Some rows of ARC number their options, and name the right one by that number."""
    value = decoded(required(row, path))
    labels = value.get("label", ()) if isinstance(value, dict) else ()
    return dict(zip(map(str, labels), ascii_uppercase, strict=False))


def options_in(row: Row, path: str) -> LetteredOptions:
    """Empty if the column holds something else, such as a request's settings or an API's reply."""
    items = _items(decoded(required(row, path)))
    while items and items[-1] is None:  # Parquet pads a row to the most options that any row has.
        items.pop()
    if not items or any(isinstance(item, list | dict) for item in items):
        return {}
    if not 2 <= len(items) <= len(ascii_uppercase):
        raise InputError(f"{path!r} is not 2 to 26 options, in a list, on lines or after letters")
    if any(map(is_blank, items)):
        raise InputError(f"an option in {path!r} is empty")
    options = {letter: str(x).strip() for letter, x in zip(ascii_uppercase, items, strict=False)}
    # One option may begin like a label, as "A. thaliana" does. So all of them must have one.
    while all(without_label(letter, text) != text for letter, text in options.items()):
        options = {letter: without_label(letter, text) for letter, text in options.items()}
    return options


def without_label(letter: str, text: str) -> str:
    return re.sub(rf"\A(?i:{_label(letter)})\s*(?=\S)", "", text)


def lettered(options: LetteredOptions) -> str:
    return "\n".join(f"({letter}) {text}" for letter, text in options.items())


def are_shown(options: LetteredOptions, problem: str) -> bool:
    """Whether the problem's own text has each option after its letter."""
    return all(
        re.search(rf"(?i:{_label(letter)})\s*{re.escape(text)}", problem)
        for letter, text in options.items()
    )


def _label(letter: str) -> str:
    return rf"(?:[(\uff08]{letter}[)\uff09]|{letter}(?: ?\)|[.:\uff0e\uff1a\u3001]))"


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict) and value.keys() == {"label", "text"}:  # As in ARC.
        return _items(value["text"])
    if isinstance(value, dict):
        by_letter = {key.strip("().").upper(): item for key, item in value.items()}
        letters = ascii_uppercase[: len(value)]
        return [by_letter[each] for each in letters] if set(letters) == by_letter.keys() else []
    if isinstance(value, str):
        return [] if _NO_OPTIONS.fullmatch(value.strip()) else _split(value.strip())
    if not isinstance(value, list):
        return []
    is_labelled = all(isinstance(x, dict) and x.keys() == {"label", "text"} for x in value)
    return [x["text"] for x in value] if is_labelled else list(value)


def _split(text: str) -> list[str]:
    """Cut a text before each label that is written like its first, or else into its lines."""
    lines = [line for line in text.splitlines() if line.strip()]
    if not (first := re.match(_label("[Aa]"), text)):
        return lines
    labels = [
        first[0].replace("A", big).replace("a", small)
        for big, small in zip(ascii_uppercase, ascii_lowercase, strict=True)
    ]
    # With one option on each line, a label inside a line is part of that option's text.
    if len(lines) > 1 and all(map(str.startswith, map(str.lstrip, lines), labels)):
        return lines
    items = []
    for label in labels[1:]:
        if not (cut := re.search(rf"(?:\s*[,;]\s*|\s+)(?={re.escape(label)})", text)):
            break
        items.append(text[: cut.start()])
        text = text[cut.end() :]
    return [*items, text]
