"""The limits on a value, and the other things that its writer and its reader agree on."""

import re
from collections import Counter
from typing import Any

MAX_BYTES = 2**28
MAX_DEPTH = 100
MAX_ITEMS = 16_000_000
MAX_CONTAINERS = 2_000_000
"""Each takes the caller a hundred bytes or more, however short its JSON is."""

TAG = "$"
COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
NUMERIC_DTYPE = re.compile(r"[<>|][biufc]\d{1,2}")
# A unit may have no multiplier, since numpy would divide by a forged one of zero.
TIME_DTYPE = re.compile(r"[<>][Mm]8(\[([YMWDhm]|[munpfa]?s)\])?")

Parts = tuple[str, list[Any]]
"""A tag, and the simpler values from which a value of that kind is rebuilt."""


class Unavailable(ValueError):
    """The value is sound, but this Python lacks a library or a time zone that it needs."""


class Budget:
    """Counts the things in one value that cost its reader far more than their bytes."""

    def __init__(self) -> None:
        self._spent: Counter[str] = Counter()

    def spend(self, what: str, amount: int, limit: int) -> None:
        self._spent[what] += amount
        if self._spent[what] > limit:
            raise ValueError(f"it has more than {limit:,} {what}")


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")


def check_counts(items: int, containers: int) -> None:
    if items > MAX_ITEMS:
        raise ValueError(f"it has more than {MAX_ITEMS:,} items")
    if containers > MAX_CONTAINERS:
        raise ValueError(f"it has more than {MAX_CONTAINERS:,} containers")


def malformed(tag: str) -> ValueError:
    return ValueError(f"it is malformed: these are not the parts of a {tag!r:.40}")
