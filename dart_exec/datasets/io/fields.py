"""Finds the column that holds the text, be it a string or a list of chat messages."""

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...config.guess import check_dialect
from ...dialects.dialect import Dialect
from ...errors import InputError, suggestion
from ...transcripts.pairing import Author, Part
from .reader import Row

_log = logging.getLogger(__name__)

_AUTHORS: dict[str, Author] = {
    **dict.fromkeys(("assistant", "gpt", "model"), "model"),
    **dict.fromkeys(("tool", "ipython", "execution", "observation"), "tool"),
}


class _Slot(NamedTuple):
    """Where one text of a chat is kept. A tool's reply is one text, in however many pieces."""

    holders: list[dict[str, Any]]
    key: str
    author: Author

    @property
    def text(self) -> str:
        return "\n".join(holder[self.key] for holder in self.holders)


def _slots(messages: list[Any]) -> Iterator[_Slot]:
    has_called = False
    for message in messages:
        author = _AUTHORS.get(str(message.get("role") or message.get("from")), "other")
        if author != "tool":
            has_called = bool(message.get("tool_calls"))
        elif has_called:
            author = "function"
        key = "content" if "content" in message else "value"
        if isinstance(content := message.get(key), str):
            yield _Slot([message], key, author)
        elif isinstance(content, list):
            pieces = [p for p in content if isinstance(p, dict) and isinstance(p.get("text"), str)]
            groups = [pieces] if pieces and author == "tool" else [[piece] for piece in pieces]
            yield from (_Slot(group, "text", author) for group in groups)


def _is_text(value: object) -> bool:
    if isinstance(value, list) and value:
        return all(isinstance(item, dict) and ("role" in item or "from" in item) for item in value)
    return isinstance(value, str)


def parts_of(row: Row, field: str) -> list[Part]:
    if row.fault:
        raise InputError(row.fault)
    if not _is_text(value := row.data.get(field)):
        raise InputError(
            f"{field!r} is {'neither text nor messages' if field in row.data else 'missing'}"
        )
    if not isinstance(value, list):
        return [Part(str(value))]
    return [Part(slot.text, slot.author) for slot in _slots(value)]


def with_texts(value: Any, texts: list[str]) -> Any:
    """The column's value, with `texts` in the place of its parts."""
    if isinstance(value, str):
        return texts[0]
    value = copy.deepcopy(value)
    for slot, text in zip(_slots(value), texts, strict=True):
        if text != slot.text:
            for holder in slot.holders:
                holder[slot.key], text = text, ""
    return value


def check_column(sample: Sequence[Row], name: str) -> str:
    columns = list(dict.fromkeys(column for row in sample for column in row.data))
    if name not in columns:
        raise InputError(
            f"There is no column {name!r}.{suggestion(name, columns)}"
            f" The columns are: {', '.join(columns)}."
        )
    return name


def find_field(
    sample: Sequence[Row], given: str | None, what: str, fits: Callable[[str, list[Part]], bool]
) -> str:
    """The column that was `given`, or else the only one that `fits`, or the only one with text."""
    if all(row.fault for row in sample):
        why = f"{sample[0].place} is {sample[0].fault}" if sample else "it is empty"
        raise InputError(
            f"The input has no rows: {why}. It must be JSONL, a JSON array or Parquet."
        )
    if given:
        return check_column(sample, given)
    texts = [(name, row) for row in sample for name, value in row.data.items() if _is_text(value)]
    fitting = [name for name, row in texts if fits(name, parts_of(row, name))]
    candidates = list(dict.fromkeys(fitting or (name for name, _ in texts)))
    if len(candidates) != 1:
        raise InputError(
            f"Cannot tell which column holds {what}. Name it with --field."
            f" The candidates are: {', '.join(candidates) or '(none)'}."
        )
    return candidates[0]


def transcript_field(dialect: Dialect, sample: Sequence[Row], given: str | None) -> str:
    def has_cell(name: str, parts: list[Part]) -> bool:
        return bool(dialect.pairs([Part(part.text[:100_000], part.author) for part in parts]))

    field = find_field(sample, given, "the transcript", has_cell)
    texts = (parts_of(row, field) for row in sample if _is_text(row.data.get(field)))
    transcripts = list(texts)
    opening = "\n".join(part.text for parts in transcripts[:5] for part in parts)
    if check_dialect(dialect, opening, repr(field)) and not any(
        has_cell(field, parts) for parts in transcripts
    ):
        _log.warning(
            "the first rows have no cell in %r. One opens with %r, in a column of text or of chat"
            " messages.",
            field,
            dialect.markers.input_begin,
        )
    return field
