"""Says whether a recorded output differs from a real one only in its form."""

import ast
import itertools
import re
from decimal import Decimal

from ..config import CodeExecCfg
from ..outputs import COLOURS
from ..result import CellResult

FLOAT_TOLERANCE = 1e-11

_NOISE = re.compile(
    r"^Out ?\[\d*\]: ?"
    r"|(?<= at )0x[0-9a-f]{6,}"
    r"|^\S.*:\d+: \w*Warning: .*(?:\n  .*)?",
    re.MULTILINE,
)
_NUMPY_SCALAR = re.compile(
    r"\b(?:np|numpy)\.(?:(?:float|int|uint)\d+|str_)\(([^()]*)\)"
    r"|\b(?:np|numpy)\.(True|False)_|\b(?:np|numpy)\.complex\d+"
)
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4}(?!\d))?"
_TOKEN = re.compile(rf"({_NUMBER})|(\w+|\S)")
_TRACEBACK = r"^(?:.*Traceback \(most recent call last\)|-{20,}|\s*File \S.*, line \d|\s*Cell In)"
_EXCEPTION = re.compile(r"^(?:\w+\.)*(\w+)(?::|$)", re.MULTILINE)
_MOST_CUTS = 20


def tidy(text: str) -> str:
    text = _NOISE.sub("", COLOURS.sub("", text).replace("\r\n", "\n"))
    return _NUMPY_SCALAR.sub(lambda match: match[1] or match[2] or "", text).strip()


def same_values(recorded: str, real: str) -> bool:
    """Equal but for white space, the last digits of floats, and the order of a set."""
    ours, theirs = _TOKEN.findall(real), _TOKEN.findall(recorded)
    if len(ours) != len(theirs):
        return False
    return all(map(_same_token, ours, theirs)) or _same_set(recorded, real)


def _same_token(one: tuple[str, str], other: tuple[str, str]) -> bool:
    if one == other or not (one[0] and other[0]):
        return one == other
    if one[0].isdigit() and other[0].isdigit():
        return False  # "007" is not "7", and an integer has no digits to spare.
    a, b = Decimal(one[0]), Decimal(other[0])
    if all(n == n.to_integral_value() and n < 2**53 for n in (a, b)):
        return a == b
    return abs(a - b) <= Decimal(FLOAT_TOLERANCE) * max(a, b)


def _same_set(recorded: str, real: str) -> bool:
    try:
        value = ast.literal_eval(real) if real.startswith("{") and len(real) < 10**5 else None
        return isinstance(value, set) and value == ast.literal_eval(recorded)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return False


def is_truncation(cfg: CodeExecCfg, recorded: str, real: str) -> bool:
    marks = {cfg.elipsis.strip(), "...", "<output cut>", "... (output truncated)"} - {""}
    cuts = (cut for mark in marks for cut in re.finditer(re.escape(mark), recorded))
    for cut in itertools.islice(cuts, _MOST_CUTS):
        head, tail = recorded[: cut.start()].rstrip(), recorded[cut.end() :].lstrip()
        if 0 < len(head + tail) < len(real) and real.startswith(head) and real.endswith(tail):
            return True
    return False


def exception_name(result: CellResult) -> str | None:
    match = _EXCEPTION.match(result.error)
    return match[1] if match else None


def same_exception(cfg: CodeExecCfg, recorded: str, result: CellResult) -> bool:
    """The record ends in the same kind of exception, after the same output or none."""
    if not (name := exception_name(result)):
        return False
    recorded = recorded.removeprefix(cfg.error_prefix.strip()).strip()
    raised = rf"^[ \t]*(?:\w+\.)*{re.escape(name)}(?::|$)"
    if not (ending := re.search(raised, recorded, re.MULTILINE)):
        return False
    traceback = re.search(_TRACEBACK, recorded[: ending.start()], re.MULTILINE) or ending
    printed = recorded[: traceback.start()].strip()
    return not printed or same_values(printed, tidy(result.stdout))
