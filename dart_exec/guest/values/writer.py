"""Turns a value into what `json` can write, in the process that has the value."""

import re
import sys
from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from types import FunctionType
from typing import Any

from . import dates, images, tables
from .limits import (
    COLLECTIONS,
    MAX_DEPTH,
    NUMERIC_DTYPE,
    TAG,
    TIME_DTYPE,
    check_counts,
    check_size,
)

_LONG_TEXT = 1000
_SMALL = range(-(2**63), 2**64)
_PLAIN = {bool, float, type(None)}
_BUILT_IN = {int, str, float, complex, bytes, bytearray, list, dict, *COLLECTIONS.values()}
_BASES = {*_BUILT_IN, Fraction, Decimal, date, datetime, time, timedelta}
_BEHAVIOUR = ("__eq__", "__bool__", "__len__", "__iter__", "__getitem__")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Writer:
    """Writes one value, and stops as soon as that passes a limit.

    Attributes:
        converted_keys: The keys of each dict or set in which some key crosses as another type.
    """

    def __init__(self, only_basic: bool) -> None:
        self._only_basic = only_basic
        self.blobs: list[bytes] = []
        self.converted_keys: list[list[object]] = []
        self._bytes = self._items = self._containers = self._conversions = 0

    def plain(self, value: Any, depth: int) -> object:
        if type(value) in _PLAIN:
            return value
        if type(value) not in _BUILT_IN:
            return self._other(value, depth)
        return self._built_in(value, depth)

    def _built_in(self, value: Any, depth: int) -> object:
        """An instance of a subclass, such as a `Counter`, crosses as one of the built-in class."""
        match value:
            case int():
                number = int.__index__(value)
                return number if number in _SMALL else self._tagged("int", self._text(hex(number)))
            case str():
                return self._text(str.__str__(value))
            case float():
                return float.__float__(value)
            case list():
                return self._list(value, depth)
            case dict() if TAG not in value and all(map(_is_json_text, value)):
                self._add_bytes(sum(map(len, value)))
                return dict(zip(value, self._list(value.values(), depth), strict=True))
            case dict():
                keys, items = self._keys(value, depth), self._list(value.values(), depth)
                return self._tagged("dict", [keys, items])
            case tuple():
                return self._tagged("tuple", self._list(value, depth))
            case set() | frozenset():
                tag = "set" if isinstance(value, set) else "frozenset"
                return self._tagged(tag, self._keys(value, depth))
            case bytes() | bytearray():
                return self._tagged("bytes", self._blob(value))
            case complex():
                return self._tagged("complex", [value.real, value.imag])
            case Fraction():
                return self._tagged("fraction", self._list(value.as_integer_ratio(), 0))
            case Decimal():
                return self._tagged("decimal", self._text(Decimal.__str__(value)))
        raise TypeError(f"{type(value).__name__} is not plain data")

    def _other(self, value: Any, depth: int) -> object:
        numpy = sys.modules.get("numpy")
        if numpy and type(value) is numpy.ndarray:
            return self._array(value, "array", depth)
        if numpy and isinstance(value, numpy.number | numpy.bool_ | numpy.datetime64):
            return self._array(value, "scalar", depth)
        parts = None if self._only_basic else tables.take_apart(value) or images.take_apart(value)
        if not parts and type(value) not in _BASES:
            _check_subclass(value)
            self._conversions += 1
        if self._only_basic:
            return self._built_in(value, depth)
        if parts := parts or dates.take_apart(value):
            return self._tagged(parts[0], self._list(parts[1], depth))
        return self._symbolic(value, depth)

    def _symbolic(self, value: Any, depth: int) -> object:
        """sympy's exact numbers and truth values cross as Python's, so no caller needs sympy."""
        if sympy := sys.modules.get("sympy"):
            if value is sympy.true or value is sympy.false:
                return bool(value)
            if isinstance(value, sympy.Rational):
                value = int(value.p) if value.q == 1 else Fraction(int(value.p), int(value.q))
        return self._built_in(value, depth)

    def _list(self, items: Collection[object], depth: int) -> list[object]:
        if depth >= MAX_DEPTH:
            raise ValueError(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
        self._items += len(items)
        self._containers += 1
        check_counts(self._items, self._containers)
        if len(items) > 16 and _are_json_numbers(items):
            return list(items)
        return [self.plain(item, depth + 1) for item in items]

    def _keys(self, keys: Collection[object], depth: int) -> list[object]:
        before, written = self._conversions, self._list(keys, depth)
        if self._conversions > before:
            self.converted_keys.append(list(keys))
        return written

    def _tagged(self, tag: str, content: object) -> object:
        self._containers += 1
        return {TAG: tag, "v": content}

    def _text(self, text: str) -> object:
        if len(text) > _LONG_TEXT or not _is_json_text(text):
            return self._tagged("str", self._blob(text.encode(errors="surrogatepass")))
        self._add_bytes(len(text))
        return text

    def _array(self, array: Any, tag: str, depth: int) -> object:
        dtype = array.dtype.str
        if dtype == "|O" and not self._only_basic:
            return self._tagged("objects", self._list([list(array.shape), [*array.flat]], depth))
        is_time = TIME_DTYPE.fullmatch(dtype) and not self._only_basic
        if not (is_time or NUMERIC_DTYPE.fullmatch(dtype)):
            raise TypeError(f"a numpy {tag} of {array.dtype} is not plain data")
        check_size(array.nbytes)
        shape = self._list(array.shape, 0)
        return self._tagged(tag, [dtype, shape, self._blob(array.tobytes())])

    def _blob(self, data: bytes | bytearray) -> int:
        self._add_bytes(len(data))
        self.blobs.append(bytes(data))
        return len(data)

    def _add_bytes(self, count: int) -> None:
        self._bytes += count
        check_size(self._bytes)


def _check_subclass(value: object) -> None:
    """Refuse an instance of a subclass if it is more than its base class can hold."""
    kind: type = type(value)
    if isinstance(value, Enum) or not (base := _base_of(kind)):
        return
    if getattr(value, "__dict__", None) or _changes_its_base(kind):
        raise TypeError(f"{kind.__name__} would lose its meaning as a plain {base.__name__}")


@lru_cache(maxsize=64)
def _base_of(kind: type) -> type | None:
    return next((each for each in kind.__mro__ if each in _BASES), None)


@lru_cache(maxsize=64)
def _changes_its_base(kind: type) -> bool:
    """Whether it adds slots, or has Python code of its own for equality, truth or its items."""
    for each in kind.__mro__[: kind.__mro__.index(_base_of(kind) or object)]:
        methods = [vars(each).get(name) for name in _BEHAVIOUR]
        has_code = any(isinstance(method, FunctionType) for method in methods)
        is_known = each.__module__.partition(".")[0] in ("collections", "pandas")
        if (has_code or vars(each).get("__slots__")) and not is_known:
            return True
    return False


def _is_json_text(text: object) -> bool:
    """JSON would join two lone surrogates into one character."""
    return type(text) is str and (text.isascii() or not _SURROGATE.search(text))


def _are_json_numbers(items: Collection[Any]) -> bool:
    kinds = set(map(type, items))
    return kinds <= _PLAIN or (kinds == {int} and min(items) in _SMALL and max(items) in _SMALL)
