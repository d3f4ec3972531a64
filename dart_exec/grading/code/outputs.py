"""Compares a script's whole output with the expected one."""

import math
import re
from itertools import zip_longest

_DECIMAL = re.compile(r"[-+]?(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?\d+[eE][-+]\d+")
_NUMBER = re.compile(rf"{_DECIMAL.pattern}|[-+]?\d+")


def difference(output: str, expected: str, tolerance: float) -> str:
    """Where they first differ, or "". A line's trailing space and blank last lines do not count."""
    if output == expected:
        return ""
    lines = (map(str.rstrip, text.rstrip().split("\n")) for text in (output, expected))
    for number, (got, wanted) in enumerate(zip_longest(*lines), 1):
        if got is None:
            return f"The output ends before line {number}, which is to be {wanted!r:.200}."
        if wanted is None:
            return f"The output goes on after its last line, with {got!r:.200}."
        if got != wanted and not _are_close(got.split(" "), wanted.split(" "), tolerance):
            return f"Line {number} is {got!r:.200}, not {wanted!r:.200}."
    return ""


def _are_close(got: list[str], wanted: list[str], tolerance: float) -> bool:
    """Only a number that is expected as a decimal has a tolerance. An integer must be exact."""
    return len(got) == len(wanted) and all(
        ours == theirs
        or (
            _DECIMAL.fullmatch(theirs)
            and _NUMBER.fullmatch(ours)
            and math.isfinite(float(theirs))
            and math.isclose(float(ours), float(theirs), rel_tol=tolerance, abs_tol=tolerance)
        )
        for ours, theirs in zip(got, wanted, strict=True)
    )
