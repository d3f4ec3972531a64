"""Rebuilds a value from bytes that a cell may have forged."""

import math
import time
from collections.abc import Collection, Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import accumulate
from typing import Any, TypeVar

from . import dates, images, tables
from .limits import (
    COLLECTIONS,
    MAX_CONTAINERS,
    MAX_DEPTH,
    NUMERIC_DTYPE,
    TAG,
    TIME_DTYPE,
    Budget,
    check_counts,
    check_size,
)

Table = TypeVar("Table", bound=Collection[Any])

_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_DEPTH_CHANGES = (
    bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff"),
    bytes(set(range(256)) - set(b"[{]}")),
)
_CHUNK = 2**20
_MAX_QUADRATIC_WORK = 2**38
"""In bits squared. Reducing a fraction, or making a Decimal of an integer, cannot be cut short."""


class Reader:
    """Rebuilds the tagged objects, innermost first, as `json` meets them.

    Args:
        seconds: The CPU time that it may spend on filling sets and dicts.
    """

    def __init__(self, blobs: memoryview, seconds: float) -> None:
        self._blobs, self._quadratic_work = blobs, 0
        self._seconds_left = seconds
        self._has_decimals, self._int_work = False, 0
        self._budget = Budget()

    def rebuild(self, item: dict[str, Any]) -> object:
        if TAG not in item:
            return item
        match item[TAG], item.get("v"):
            case "str", int(size):
                return str(self._take(size), "utf-8", "surrogatepass")
            case "bytes", int(size):
                return bytes(self._take(size))
            case "int", str(digits):
                self._int_work += (4 * len(digits)) ** 2
                return int(digits, 16)
            case "decimal", str(digits):
                self._has_decimals = True
                return Decimal(digits)
            case "complex", [float(real), float(imaginary)]:
                return complex(real, imaginary)
            case "fraction", [int(numerator), int(denominator)]:
                return self._fraction(numerator, denominator)
            case "tuple", list(items):
                return tuple(items)
            case ("set" | "frozenset") as tag, list(items):
                return _whole(COLLECTIONS[tag](self._in_time(items)), items)
            case "dict", [list(keys), list(items)]:
                return _whole(dict(zip(self._in_time(keys), items, strict=True)), keys)
            case ("array" | "scalar") as tag, [str(dtype), list(shape), int(size)]:
                array = self._array(dtype, shape, size)
                return array if tag == "array" else array[()]
            case "objects", [list(shape), list(items)]:
                return _objects(shape, items)
            case str(tag), list(parts) if tag in dates.TAGS:
                return dates.rebuild(tag, parts)
            case str(tag), list(parts) if tag.startswith(tables.PREFIX):
                return tables.rebuild(tag, parts, self._budget)
            case images.TAG, list(parts):
                return images.rebuild(parts, self._budget)
        raise ValueError("it is malformed: it has an unknown tag")

    def _take(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._blobs):
            raise ValueError("it is malformed: it is cut short")
        blob, self._blobs = self._blobs[:size], self._blobs[size:]
        return blob

    def _fraction(self, numerator: int, denominator: int) -> Fraction:
        self._quadratic_work += numerator.bit_length() * denominator.bit_length()
        if self._quadratic_work > _MAX_QUADRATIC_WORK:
            raise ValueError("its fractions have too many digits to be reduced")
        return Fraction(numerator, denominator)

    def _in_time(self, keys: list[Any]) -> Iterator[Any]:
        """Filling a table takes quadratic time if the keys collide, even with unequal hashes."""
        if self._has_decimals and self._int_work > _MAX_QUADRATIC_WORK:
            raise ValueError("its integers have too many digits to be compared with its decimals")
        deadline, next_check = time.thread_time() + self._seconds_left, 0.0
        for key in keys:
            if time.monotonic() > next_check:  # The CPU's clock is the slower one to read.
                if (left := deadline - time.thread_time()) < 0:
                    raise ValueError("its sets or dicts take too long to fill: their keys collide")
                next_check = time.monotonic() + left
            yield key
        self._seconds_left = deadline - time.thread_time()

    def _array(self, dtype: str, shape: list[Any], size: int) -> Any:
        import numpy  # Not at the top: the caller imports it only if it gets an array.

        if not (NUMERIC_DTYPE.fullmatch(dtype) or TIME_DTYPE.fullmatch(dtype)):
            raise ValueError("it is malformed: that is no array of numbers or times")
        return numpy.frombuffer(self._take(size), dtype).reshape(_checked(shape)).copy()


def _objects(shape: list[Any], items: list[Any]) -> Any:
    import numpy

    return numpy.fromiter(items, object, len(items)).reshape(_checked(shape))


def _checked(shape: list[Any]) -> list[int]:
    if len(shape) > 32 or not all(type(n) is int and 0 <= n < 2**63 for n in shape):
        raise ValueError("it is malformed: that is no shape of an array")
    check_size(math.prod(n or 1 for n in shape))  # An empty array can have a huge shape.
    return shape


def _whole(table: Table, keys: list[Any]) -> Table:
    if len(table) < len(keys):
        raise ValueError("two of its keys would become equal")
    return table


def check_shape(text: bytes) -> None:
    """`json` would recurse until the stack overflows, and read a long integer in quadratic time."""
    bare = _without_strings(text)
    changes = memoryview(bare.translate(*_DEPTH_CHANGES)).cast("b")
    # For each container that the writer counts, it adds at most one more and two commas.
    containers = len(changes) // 2
    check_counts(bare.count(b",") - 2 * min(containers, MAX_CONTAINERS), containers // 2)
    if b"0" * 30 in bare.translate(_ZEROS):
        raise ValueError("it is malformed: a number is too long")
    if max(accumulate(changes), default=0) > 3 * MAX_DEPTH + 3:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def _without_strings(text: bytes) -> bytes:
    """It works in chunks, since a list of all the strings could take gigabytes."""
    text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    check_counts(text.count(b'"') // 8, 0)
    chunks, is_inside = [], False
    for start in range(0, len(text), _CHUNK):
        parts = text[start : start + _CHUNK].split(b'"')
        chunks.append(b"".join(parts[is_inside::2]))
        is_inside ^= len(parts) % 2 == 0
    return b"".join(chunks)
