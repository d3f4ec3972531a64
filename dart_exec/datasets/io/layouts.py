"""Finds the rows in a file that is one JSON object, which may be a table or just one row."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from ...chat.turns import is_chat
from ...errors import InputError
from .row import Row
from .row_names import Likeness, likeness, plain_name

_log = logging.getLogger(__name__)

_MAIN_LISTS = {"data", "rows", "records", "items"}
_LISTS = _MAIN_LISTS | {"examples", "problems", "train", "test"}
_SETS = _LISTS | {"validation", "val", "dev"}
_DEEPEST = 3

_Table = list[Any] | dict[str, Any]
"""Rows in a list, or each under its key."""


def rows_within(whole: Row, name: object, is_jsonl: bool) -> Iterable[Row]:
    """The rows that the object holds, or else itself.

    A file named .jsonl should have one row on each line, so fewer layouts are recognised in it.
    """
    data = whole.data
    if any(key.startswith("dart_exec_") for key in data):  # We wrote it, as one row.
        return [whole]
    path, table = "", _table(data, name, is_jsonl)
    if table is None:
        path, table = _inner_table(data, name, is_jsonl)
    if table is None:
        return [whole]
    _check_keys_are_unique(whole.raw or "", name)
    return _rows(table, f" of {path!r}" if path else "")


def _table(data: dict[str, Any], name: object, is_jsonl: bool) -> _Table | None:
    """The rows, if the object is a table in one of pandas' orients."""
    if {"columns", "data"} <= data.keys() <= {"columns", "data", "index"}:
        return _split(data, name) if _are(list, data.values()) else None
    keyed = {key: value for key, value in data.items() if isinstance(value, dict)}
    metadata = [key for key in data if key not in keyed]
    inner = list(dict.fromkeys(key for value in keyed.values() for key in value))
    is_named = not is_jsonl and len(keyed) > 1
    is_even = len(inner) > 1 and all(len(value) == len(inner) for value in keyed.values())
    table: _Table
    if not metadata and _are_numbers(data) and not _are_numbers(inner):
        table = keyed
    elif not metadata and _are_numbers(inner) and not _are_numbers(data):
        table = _keyed_columns(keyed, inner)
    elif is_named and _shared_likeness(keyed) > likeness(data):
        table = keyed
    elif is_named and is_even and likeness(keyed) > likeness(metadata) and not likeness(inner):
        table = _keyed_columns(keyed, inner)
    else:
        return None if is_jsonl else _listed_columns(data, name)
    _warn_of_metadata(name, metadata, "its objects")
    return table


def _keyed_columns(data: dict[str, Any], keys: list[str]) -> _Table:
    return {key: {c: values[key] for c, values in data.items() if key in values} for key in keys}


def _listed_columns(data: dict[str, Any], name: object) -> _Table | None:
    lists = {key: value for key, value in data.items() if isinstance(value, list)}
    has_problems = any(
        plain_name(key) in ("question", "problem") and _are(str, value)
        for key, value in lists.items()
    )
    # One row may have a list of `responses`, or of messages.
    singular = [key for key, value in lists.items() if key[-1:] != "s" and not is_chat(value)]
    is_table = len(data) == len(lists) > 1 and likeness(singular) is Likeness.SURE
    if not (has_problems or is_table):
        return None
    if len(set(map(len, lists.values()))) > 1:
        lengths = ", ".join(f"{key!r} has {len(value)}" for key, value in lists.items())
        raise InputError(f"{name} has columns of different lengths: {lengths}.")
    _warn_of_metadata(name, [key for key in data if key not in lists], "its lists")
    return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]


def _split(data: dict[str, Any], name: object) -> _Table:
    header, rows = list(map(str, data["columns"])), data["data"]
    if _are(dict, rows):
        return list(rows)
    if "index" in data:
        header.insert(0, _key_column(header))
    if twice := [column for column, n in Counter(header).items() if n > 1]:
        raise InputError(f"{name} has the column {twice[0]!r} twice.")
    try:
        if "index" in data:
            rows = [[key, *row] for key, row in zip(data["index"], rows, strict=True)]
        return [dict(zip(header, row, strict=True)) for row in rows]
    except (TypeError, ValueError):
        raise InputError(f"{name}: its 'data' does not fit its 'columns' and 'index'.") from None


def _inner_table(data: dict[str, Any], name: object, is_jsonl: bool) -> tuple[str, _Table | None]:
    """Find rows nested under a key, next to metadata. Returns their path, and the rows."""
    found = dict(_candidates(data, "", is_jsonl))
    own = likeness(key for key in data if key not in found)
    tables = {
        path: table
        for path, table in found.items()
        if (path.lower() in _LISTS and own < Likeness.SURE) or _shared_likeness(table) > own
    }
    if not tables:
        return "", None
    named = ([path for path in tables if path.lower() in names] for names in (_MAIN_LISTS, _SETS))
    paths = next(filter(None, named), list(tables))
    if len(paths) > 1:
        raise InputError(
            f"{name} holds several sets of rows: {', '.join(map(repr, paths[:20]))}."
            " Save the one that you mean in a file of its own."
        )
    others = [key for key in data if key != paths[0].partition(".")[0]]
    _warn_of_metadata(name, others, repr(paths[0]))
    return paths[0], tables[paths[0]]


def _candidates(data: dict[str, Any], prefix: str, is_jsonl: bool) -> Iterator[tuple[str, _Table]]:
    for key, value in data.items():
        items = list(value.values()) if isinstance(value, dict) else value
        # An API's `choices` are the samples of one row.
        if not isinstance(items, list) or is_chat(items) or key == "choices":
            continue
        is_named = not prefix and key.lower() in _LISTS and _are(dict, items)
        is_keyed = isinstance(value, dict) and len(items) > 1 and _are(dict, items)
        if isinstance(value, list) and is_named:
            yield key, value
        elif is_jsonl:
            continue
        elif (isinstance(value, list) or is_keyed) and _shared_likeness(items):
            yield prefix + key, value
        elif isinstance(value, dict) and not likeness(value) and prefix.count(".") < _DEEPEST:
            yield from _candidates(value, f"{prefix}{key}.", is_jsonl)


def _shared_likeness(table: _Table) -> Likeness:
    """Score the column names that most items share, so that one broken row changes nothing."""
    items = list(table.values()) if isinstance(table, dict) else table
    counts = Counter(key for item in items if isinstance(item, dict) for key in item)
    return likeness(key for key, count in counts.items() if 2 * count > len(items))


def _are(kind: type, values: Iterable[Any]) -> bool:
    return set(map(type, values)) == {kind}


def _are_numbers(keys: Iterable[str]) -> bool:
    return {key.isdigit() for key in keys} == {True}


def _warn_of_metadata(name: object, keys: list[str], where: str) -> None:
    if keys:
        _log.warning("%s: the rows are in %s. Left out: %s.", name, where, ", ".join(keys[:20]))


def _check_keys_are_unique(raw: str, name: object) -> None:
    """A parser keeps only the last value of a repeated key, which here would lose a row."""

    def check(pairs: list[tuple[str, Any]]) -> None:
        if twice := [key for key, n in Counter(key for key, _ in pairs).items() if n > 1]:
            raise InputError(f"{name} has the key {twice[0]!r} twice in one object.")

    json.loads(raw, object_pairs_hook=check)


def _key_column(taken: Iterable[str]) -> str:
    names = set(map(plain_name, taken))
    column = "key" if "id" in names else "id"
    while column in names:
        column += "_"
    return column


def _rows(table: _Table, where: str) -> Iterator[Row]:
    if isinstance(table, dict):
        column = _key_column({name for row in table.values() for name in row})
        for key, row in table.items():
            yield Row(0, f"key {key!r}{where}", {column: key} | row)
        return
    for number, item in enumerate(table, 1):
        if isinstance(item, dict):
            yield Row(0, f"item {number}{where}", item)
        else:
            yield Row(0, f"item {number}{where}", {}, json.dumps(item), "not a JSON object")
