"""Finds the final answer in a response."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction

_LABEL = re.compile(r"final answer[*_ ]*:[*_\s]*(?:\$\$|\\\[)?\s*(.*)", re.IGNORECASE)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*(?=\{)|\\.|[{}]")
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
# A minus is a sign unless it follows something that it could be subtracting from.
_NUMBER = re.compile(
    rf"(?:(?<![\w)\]}}])-)?(?:\\[dt]?frac\{{\d+\}}\{{\d+\}}|(?:{_DIGITS})(?:/\d+|e[-+]?\d+)?)"
)
_NO_UNIT = r"(?:hundred|thousand|[a-z]+illion|dozen|half|third|quarter|squared|cubed|factorial)"
_UNIT = rf"(?!{_NO_UNIT})(?:(?:a|in|of|on|to) )?[A-Za-z]{{3,}}"
_AMONG_WORDS = re.compile(
    rf"(?:[A-Z][a-z]+ (?:(?!{_NO_UNIT}|than|least|most)[a-z]+ )+\$?)?"
    rf"({_NUMBER.pattern})(?: {_UNIT})*"
)
_SENTENCE = re.compile(r"[A-Za-z]+,? [A-Za-z]{2}")
_NEXT_SENTENCE = re.compile(r"(?<=\.) +(?=[A-Z][a-z]*,? [a-z])")
_REMARK = re.compile(r"(?<=\S) \([A-Za-z]{2,}(?: [A-Za-z]+)+\)\.?$")
# The opening of a cell or of a display, or words that only lead up to something.
_NO_ANSWER = re.compile(r"```.*|~~~.*|<[a-z_-]+>|\\begin\{\w+\*?\}|.*[:,][*_]*")
_LEAD_IN = re.compile(r"^[^$\\]*\b(?:is|are|equals)\b:?")
_FORMULA = re.compile(
    r"\$\$[^$]{1,500}\$\$|\$[^$\n]{1,500}\$|\\\(.{1,500}?\\\)|\\\[(?s:.){1,500}?\\\]"
)
_DEBT = re.compile(r"(?<![^\s(])-(\\?\$)(?=\d)")
_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d{3})")
_PLAIN = re.compile(rf"[-+]?(?:{_DIGITS})(?:/\d+)?")
_WRAPPING = re.compile(r"^(?:[\s*_`$]|\\[($[])+|(?:[\s*_`$.]|\\[)\]])+$")
_LONGEST = 5000


def extract_answer(text: str | None) -> int | str | None:
    """What follows `FINAL ANSWER:` or is in the last `\\boxed{...}`, else the last number.

    The answer is an int where it is one, and otherwise a string. None if there is no answer.
    """
    text = _plain(text or "")
    return as_number(_stated(text) or next(reversed(_NUMBER.findall(text)), None))


def answer_in(prose: Sequence[str], has_finished: bool = True) -> str | None:
    """What the model states. Unless it states an answer, its last value, if it has finished.

    Args:
        prose: What it wrote around its cells and their outputs.
    """
    whole, last = (_plain(text) for text in ("\n".join(prose), prose[-1]))
    return _stated(last) or _stated(whole) or (_last_value(last) if has_finished else None)


def as_number(answer: str | None) -> int | str | None:
    if answer and _PLAIN.fullmatch(answer):
        with suppress(ValueError, ZeroDivisionError):
            if (value := Fraction(answer.replace(",", ""))).denominator == 1:
                return int(value)
    return answer


def _plain(text: str) -> str:
    return _DEBT.sub(r"\1-", _THOUSANDS.sub(",", text.replace("\u2212", "-")))


def _stated(text: str) -> str | None:
    """The label's answer or a box's, whichever comes last."""
    end = len(text)
    for label in reversed(list(_LABEL.finditer(text))):
        if answer := _last_box(text[label.start(1) : end]) or _in_line(label[1][:_LONGEST].strip()):
            return answer
        end = label.start()
    return _last_box(text)


def _in_line(line: str) -> str:
    """What a label's line gives as the answer, without the words around it."""
    sentences = _NEXT_SENTENCE.split(line)
    line = next((each for each in sentences if _NUMBER.search(each)), sentences[0])
    if _NO_ANSWER.fullmatch(line) and not _PLAIN.fullmatch(line[:-1]):
        return ""
    line = _REMARK.sub("", line.removesuffix(","))
    answer = _WRAPPING.sub("", _LEAD_IN.sub("", line) if _SENTENCE.match(line) else line)
    return match[1] if (match := _AMONG_WORDS.fullmatch(answer)) else answer


def _last_value(text: str) -> str | None:
    """The last formula or number. The last number of `$\\sqrt{3}/2$` is not its value."""
    formula = next(reversed(list(_FORMULA.finditer(text))), None)
    if formula and not _NUMBER.search(text, formula.end()) and _NUMBER.search(formula[0]):
        return _WRAPPING.sub("", formula[0].rpartition("=")[2])
    return next(reversed(_NUMBER.findall(text)), None)


def _last_box(text: str) -> str | None:
    last = None
    opened: list[int | None] = []  # Where each open brace's content starts, if it is a box's.
    box_at = -1
    for token in _BOX.finditer(text):
        if token[0] == "{":
            opened.append(token.end() if token.start() == box_at else None)
        elif token[0] == "}":
            if opened and (start := opened.pop()) is not None:
                last = text[start : token.start()].strip() or last
        elif len(token[0]) > 2:
            box_at = token.end()
    return last
