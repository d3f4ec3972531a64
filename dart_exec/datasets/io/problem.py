"""Reads the whole of a problem from a row: its story, its question and its options."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ...dialects.dialect import Dialect
from ...errors import InputError
from . import options
from .chats import Transcript, samples_in
from .columns import MISSING, beside, is_blank, name_of, required, value_at
from .row import Row

_ALPACA = ("instruction", "input")
_STORIES = ("context", "passage", "story", "body", "table_title", "table")


@dataclass(frozen=True)
class ProblemReader:
    """Joins the columns of a problem. Unless `is_exact`, it adds the story and the options."""

    fields: tuple[str, ...]
    is_exact: bool
    dialect: Dialect
    responses: str | None = None

    def read(self, row: Row, without: Collection[str] = ()) -> str:
        parts = self.parts(row)
        return "\n\n".join(text for path, text in parts.items() if path not in without)

    def parts(self, row: Row) -> dict[str, str]:
        """The text of each column that the problem is made of, in order."""
        if len(self.fields) > 1:
            parts = {path: text for path in self.fields if (text := self.text_of(row, path))}
            if not parts:
                raise InputError(f"{' and '.join(map(repr, self.fields))} are empty")
            return parts
        [field] = self.fields
        if self.is_exact:
            return {field: self._question(row, field)}
        # In Alpaca's layout the task is in `instruction`, and `input` is often empty.
        tasks = beside(row, field, _ALPACA) if name_of(field) in _ALPACA else []
        if tasks:
            is_empty = (own := value_at(row.data, field)) is MISSING or is_blank(own)
            *tasks, field = sorted(
                tasks if is_empty else [*tasks, field], key=lambda x: _ALPACA.index(name_of(x))
            )
        question = self._question(row, field)
        paths = tasks + beside(row, field, _STORIES)
        stories = {path: _story(value_at(row.data, path)) for path in paths}
        parts = {path: story for path, story in stories.items() if story not in question}
        parts[field] = question
        found = options.options_among(row, beside(row, field, options.NAMES), self.responses)
        if found and not options.are_shown(found[1], question):
            parts[found[0]] = options.lettered(found[1])
        return parts

    def text_of(self, row: Row, path: str) -> str:
        """A column that the user has named as one of several, which may be empty in some rows."""
        if is_blank(value := required(row, path)):
            return ""
        if name_of(path) in options.NAMES and (found := options.options_in(row, path)):
            return options.lettered(found)
        with suppress(InputError):
            return self._question(row, path)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def _question(self, row: Row, field: str) -> str:
        if not (samples := samples_in(required(row, field))):
            raise InputError(f"{field!r} is neither text nor messages")
        if len(samples) > 1:
            raise InputError(f"{field!r} is a list of texts, not one problem")
        parts = Transcript(samples[0], self.dialect).parts
        if not isinstance(samples[0], str):
            while parts and parts[-1].author != "other":  # Drop a recorded solution from the end.
                parts.pop()
            if any(part.author != "other" for part in parts):
                raise InputError(f"{field!r} is a chat of several turns, not one problem")
        if not (question := "\n\n".join(part.text for part in parts)).strip():
            raise InputError(f"{field!r} is empty")
        return question


def parts_beside(row: Row, question: str) -> list[str]:
    """The columns that would be joined to a question if it were not named."""
    tasks = ["instruction"] if name_of(question) == "input" else []
    return beside(row, question, [*tasks, *_STORIES, *options.NAMES])


def _story(value: Any) -> str:
    """A story's text. A table that is a list or an object is shown as JSON."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return value.strip() if isinstance(value, str) else ""
