"""Whether two answers mean the same. Never imported: it is the preamble of the grader's sessions.

math-verify reads LaTeX. A model that runs code often copies its answer as Python printed it.
"""

import logging
import re
from typing import Any

import sympy
from math_verify import parse, verify

_BRACKETS = r"\(((?:[^()]|\([^()]*\))*)\)"
_ATOM = r"(-?\d+(?:\.\d+)?|[A-Za-z])"
_AS_LATEX = [
    (rf"\*\* ?(?:{_BRACKETS}|{_ATOM})", r"^{\1\2}"),
    (rf"(?:(?<![\\a-z])sqrt|√) ?(?:{_BRACKETS}|{_ATOM})", r"\\sqrt{\1\2}"),
    (rf"(?<![\\a-z])exp{_BRACKETS}", r"e^{\1}"),
    (r"(?<![\\a-z])(pi|sin|cos|tan|ln|log)\b", r"\\\1 "),
    (r"(?<![\\a-z])oo\b", r"\\infty "),
    (r"\*I\b|(?:(?<=[-+] )|(?<=[-+]))I\b|\bI(?:\*|(?= ?[-+/]))", " i "),
    (r" *\\?%", "%"),
    (r"(?<=\d)j\b", "i"),
    ("°", r"^\\circ "),
]
_SCIENTIFIC = re.compile(r"(?<![\w.])(\d+(?:\.\d*)?)[eE]\+?(-?\d+)\b")
_MAY_BE_EULERS = re.compile(r"(?<![\w.])[2-9]e[-+]\d\b")
_MARKED = re.compile(r"(?<!\\)\$[^$]+\$|\\[([]|\\boxed")
_PROSE = re.compile(r"[^\W\d]{2,}[ :]+[^\W\d]|\b[A-Z][a-z]+\b|\A[\d ,.%]+\Z")
_BASE = re.compile(r"(?<![\w\\])\d[\dA-F.]*[)}]?_\{?\(?(\d+)")
_NESTING = 3
_SMALL = 0.01


def _read(text: str, is_stated: bool = True) -> list[Any]:
    """Every reading of `text`: 2e-1 has two. In a sentence, math-verify finds the answer."""
    is_marked = bool(_MARKED.search(text) or (not is_stated and _PROSE.search(text)))
    for pattern, latex in _AS_LATEX * _NESTING:
        text = re.sub(pattern, latex, text)
    forms = [_SCIENTIFIC.sub(lambda m: rf"{m[1]} \times 10^{{{int(m[2])}}}", text)]
    if _MAY_BE_EULERS.search(text):
        forms.append(text)
    return [each for form in forms for each in parse(form if is_marked else f"\\boxed{{{form}}}")]


def _size(number: Any) -> Any:
    size = abs(number.evalf())
    return size if size.is_comparable else 0  # No digit is left of what cancels.


def _with_imaginary_unit(value: Any) -> Any:
    """math-verify reads i as a variable, and as a real one or not by the text around it."""
    if not isinstance(value, sympy.Expr):
        return value
    return value.xreplace({each: sympy.I for each in value.free_symbols if str(each) == "i"})


def _agree(one: Any, other: Any) -> bool:
    one, other = _with_imaginary_unit(one), _with_imaginary_unit(other)
    if all(isinstance(n, sympy.Expr) and n.is_number and n.is_finite for n in (one, other)):
        size, gap = max(_size(one), _size(other)), _size(one - other)
        is_rounded = one.has(sympy.Float) or other.has(sympy.Float)
        if is_rounded and gap <= size * 1e-12:  # As 4.5e33 is, in binary.
            return True
        # math-verify rounds to six decimals, which would make all small numbers equal.
        if size < _SMALL:
            return bool(gap <= size * (1e-4 if is_rounded else 1e-12))
    return bool(verify(one, other))


def same(references: list[str], answer: str, is_stated: bool = True) -> bool:
    answers, bases = _read(answer, is_stated), _BASE.findall(answer)
    # math-verify drops a numeral's base.
    references = [each for each in references if not bases or _BASE.findall(each) in ([], bases)]
    if "%" not in answer:  # The sign may be left out, or spelt as a word.
        references += [re.sub(r"\\?%", "", each) for each in references if "%" in each]
    elif not any("%" in each for each in references):
        answers += _read(re.sub(r"\\?%", "", answer), is_stated)
    return any(_agree(a, b) for each in references for a in _read(each) for b in answers)


logging.disable()
# An error in a later call is the answer's fault, so a broken installation must show here.
if not same([r"\frac{1}{2}"], "0.5"):
    raise RuntimeError("math-verify does not work: it does not know that 1/2 is 0.5.")
