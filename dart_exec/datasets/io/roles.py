"""Decides which columns hold a row's problem, reference and response, or refuses.

A column gets a role only if the user names it, if the file has a known layout, or if it is the one
top-level column with a usual name and no other has a like name. A wrong choice would give numbers
that look right, whereas a needless refusal costs one flag. So a like name is taken widely: it is
any with one of the role's words, unless another word says that it holds something else.
"""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ...chat.turns import is_chat
from ...errors import InputError
from ...grading.boxes import boxes_in
from ...support.decoding import decoded
from . import options
from .chats import samples_in
from .columns import MISSING, check_column, column_names, is_blank, name_of, value_at
from .fields import SOLVED, check_has_rows, fitting
from .problem import parts_beside
from .reference import split_meaning
from .replies import api_replies_in
from .row import Row

NONE = "none"
"""What the user passes to leave a role without a column."""

_MOST_FLAGS = 8
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NUMBER = re.compile(r"[-+\d.\s]*")
# A column with one of these words says something about the value, as `question_id` and
# `answer_type` do, or holds another thing, as `system_prompt` does.
_ABOUT = {
    *("id", "ids", "idx", "uid", "no", "type", "category", "source", "url", "name", "format"),
    *("is", "has", "num", "count", "length", "len", "tokens", "time", "level", "unit", "system"),
    *("score", "reward", "reason", "explanation", "cot", "options", "choices"),
}
# `choice_answer` and `reference_solution` stand beside a reference. `gold_solution` may be one.
_BESIDE, _GOLD = {"choice", "solution"}, {"gold", "truth", "gt"}
_A_MODELS_OWN = {"predicted", "pred", "extracted", "parsed", "model", "generated"}
_VERDICTS = {"true", "false", "0", "1", "0.0", "1.0"}


@dataclass(frozen=True)
class Role:
    """What a column may hold, with its usual `names` and the `words` that make a name alike."""

    noun: str
    names: Sequence[str]
    words: Sequence[str]
    fits: Callable[[Any], object]


def _is_text(value: Any) -> bool:
    return bool(samples_in(value)) and not (isinstance(value, str) and _NUMBER.fullmatch(value))


PROBLEM = Role(
    "problem",
    names=(
        *("question", "problem", "query", "prompt", "messages", "problem_statement", "input"),
        *("instruction", "conversations", "content"),
    ),
    words=("question", "problem", "query", "prompt", "input", "instruction"),
    fits=_is_text,
)
REFERENCE = Role(
    "reference answer",
    names=(
        *("answer", "expected_answer", "ground_truth", "final_answer", "reference_answer", "gt"),
        *("correct_answer", "gt_answer", "gold_answer", "answers", "gts", "gold", "reference"),
        *("target", "golden"),
    ),
    words=(
        "answer",
        "ans",
        "truth",
        "gt",
        "gold",
        "golden",
        "reference",
        "target",
        "label",
        "expected",
        "correct",
        "groundtruth",
    ),
    fits=lambda value: not is_blank(value) and not isinstance(value, dict),
)
RESPONSE = Role(
    "response",
    names=(
        *("response", "responses", "completion", "completions", "generation", "generations"),
        *("generated_solution", "model_output", "prediction", "output", "outputs", "messages"),
        *("conversations", "transcript", "text", "code"),
    ),
    words=("response", "resp", "completion", "generation", "output", "prediction", "reply"),
    fits=lambda value: api_replies_in(value) or samples_in(value),
)
# Beside options these are usual names of the reference. Elsewhere they may hold a verdict.
_RIGHT_OPTIONS = (
    *("correct", "label", "correct_option", "correct_choice", "answerkey", "answer_key"),
    "answer_index",
)


class Layout(NamedTuple):
    """A kind of file, told by the columns in `marks`. A role goes to the first that it has."""

    marks: str
    problem: str = ""
    reference: str = ""
    response: str = ""


LAYOUTS = {
    "ours": Layout(SOLVED, response=SOLVED),
    "verl": Layout("prompt reward_model.ground_truth", "prompt", "reward_model.ground_truth"),
    "lm-eval": Layout(
        "doc target resps", "doc.question doc.problem doc.input doc.query", "target", "resps"
    ),
    "Inspect": Layout("input target output.choices", "input", "target", "output"),
    "NeMo-Skills": Layout("expected_answer predicted_answer", reference="expected_answer"),
    "NuminaMath": Layout("problem solution messages", "problem"),
    "MBPP": Layout("text test_list", "text"),
    "LiveCodeBench": Layout("question_title question_content", "question_content"),
    "MMLU-Pro": Layout("options answer answer_index", reference="answer"),
}


def gives_answer_away(path: str) -> bool:
    return name_of(path) in (*REFERENCE.names, *_RIGHT_OPTIONS, "choice_answer", "solution")


def shown_problem(sample: Sequence[Row]) -> str | None:
    """The likeliest column, for a page's heading and for records that the first release wrote."""
    paths = fitting(sample, _is_text)
    usual = (path for name in PROBLEM.names for path in paths if name_of(path) == name)
    return min(usual, key=lambda path: path.count("."), default=None)


class RoleFinder:
    """Finds the column of each role that is asked for. `check` then raises all doubts at once.

    Args:
        named: The columns that the user has named, which can have no other role.
    """

    def __init__(self, sample: Sequence[Row], *named: str | None) -> None:
        check_has_rows(sample)
        self._sample, self._columns = sample, column_names(sample)
        names = (split_meaning(given)[0].lower() for given in named if given)
        self._taken = {name for given in names for name in (given, *re.split(", ?", given))}
        self._doubts: list[str] = []
        self._response = self._reference = ""

    def response(self, given: str | None) -> str:
        if given:
            self._response = check_column(self._sample, given)
            return self._response
        paths = self._free(RESPONSE)
        usual, alike = self._by_name(RESPONSE, paths)
        # An API's reply is known by its shape. Beside a `model_answer` it may be a judge's.
        replies = [x for x in fitting(self._sample, api_replies_in) if x in paths and "." not in x]
        if replies and not usual:
            usual = replies
            alike += [x for x in paths if "answer" in _words(x) and not gives_answer_away(x)]
        if found := self._laid_out("response", paths) or self._settled(usual, alike):
            return found
        others = self._nested(RESPONSE, paths) or [x for x in paths if not gives_answer_away(x)]
        self._doubt(RESPONSE, "--field", [*usual, *alike] or others)
        return ""

    def reference(self, given: str | None, *, is_needed: bool) -> str | None:
        """The column, with the suffix that the user has given it, such as `:from1`."""
        if given == NONE and not is_needed:
            return None
        if given:
            column, meaning = split_meaning(given)
            self._reference = check_column(self._sample, column)
            if self._reference == self._response:
                raise InputError(f"{column!r} cannot be both the response and its reference.")
            return self._reference + (f":{meaning}" if meaning else "")
        paths = self._free(REFERENCE)
        usual, alike = self._by_name(REFERENCE, paths)
        if any(name_of(path) in options.NAMES for path in self._columns):
            keys = [x for x in paths if _is_top(x, _RIGHT_OPTIONS)]
            usual += [x for x in keys if not self._values(x) <= {"true", "false"}]
        # A grader's verdict is no rival, unless the answers look like verdicts too.
        if not any(self._values(path) <= _VERDICTS for path in usual):
            alike = [path for path in alike if not self._values(path) <= _VERDICTS]
        alike = [path for path in alike if path not in usual]
        nested = self._nested(REFERENCE, paths)
        if not (usual or alike or nested):
            usual = [x for x in paths if _is_top(x, ["solution"]) and self._is_mostly_boxed(x)]
        if found := self._laid_out("reference", paths) or self._settled(usual, alike):
            self._reference = found
            return found
        if (candidates := [*usual, *alike] or nested) or is_needed:
            # A model's own answer, taken for the reference, would give 100%.
            fair = [x for x in candidates or paths if not _words(x) & _A_MODELS_OWN]
            choices = [*fair[:_MOST_FLAGS], *([] if is_needed else [NONE])]
            self._doubt(REFERENCE, "--answer-field", choices)
        return None

    def problem(self, flag: str, *, is_needed: bool) -> str | None:
        """The question's column, to which its story and its options are to be joined."""
        paths = self._free(PROBLEM)
        usual, alike = self._by_name(PROBLEM, paths)
        if {"instruction", "input"} <= set(map(name_of, usual)):  # They are joined, as in Alpaca.
            usual = [path for path in usual if name_of(path) != "instruction"]
        alike = [path for path in alike if "number" not in _words(path)]
        if found := self._laid_out("problem", paths) or self._settled(usual, alike):
            if not self._is_common_to_all(found, paths):
                return found
            usual = []
            is_needed, paths = True, [path for path in paths if path != found]
        if usual or is_needed:
            # Suggest no column that may hold the answer, so only those with a problem's name.
            plain = [path for path in paths if _is_top(path, ["text", "task"])]
            named = [*usual, *alike] or self._nested(PROBLEM, paths) or plain
            choices = [self._whole(path) for path in named if not _is_alike(REFERENCE, path)]
            self._doubt(PROBLEM, flag, choices if is_needed else [*choices, NONE])
        return None

    def has_chats(self, path: str) -> bool:
        return any(is_chat(decoded(value_at(row.data, path))) for row in self._sample)

    def check(self) -> None:
        if self._doubts:
            listed = ", ".join(f"{path!r:.60}" for path in self._columns[:40])
            header = "A CSV or TSV file needs a header, as its first line."
            is_table = "line " in self._sample[0].place and self._sample[0].raw is None
            ending = [f"The columns are: {listed}.", *([header] if is_table else [])]
            raise InputError("\n".join([*self._doubts, *ending]))

    def _values(self, path: str) -> set[str]:
        values = (value_at(row.data, path) for row in self._sample)
        return {str(x).lower() for x in values if x is not MISSING and not is_blank(x)}

    def _is_common_to_all(self, question: str, texts: list[str]) -> bool:
        """Whether it is only an instruction: the references differ, and so does another text."""
        parts = self._whole(question).split(",")
        if any(len(self._values(path)) > 1 for path in parts):
            return False
        others = (self._values(path) for path in texts if path not in parts)
        has_prose = any(len(values) > 1 and " " in min(values) for values in others)
        return has_prose and len(self._values(self._reference)) > 1

    def _whole(self, path: str) -> str:
        """The value of a flag that names a question with its story and its options."""
        parts = (x for row in self._sample for x in parts_beside(row, path))
        return ",".join(sorted(dict.fromkeys([*parts, path]), key=partial(_place, path)))

    def _free(self, role: Role) -> list[str]:
        return [x for x in fitting(self._sample, role.fits) if x.lower() not in self._taken]

    def _by_name(self, role: Role, paths: list[str]) -> tuple[list[str], list[str]]:
        """The top-level columns with a usual name, and those with a like one."""
        usual = [path for path in paths if _is_top(path, role.names)]
        alike = [x for x in paths if "." not in x and x not in usual and _is_alike(role, x)]
        # A response may be a bare number, but `output_size` is no rival to one.
        texts = fitting(self._sample, _is_text) if role is RESPONSE else alike
        return usual, [path for path in alike if path in texts]

    def _nested(self, role: Role, paths: list[str]) -> list[str]:
        return [x for x in paths if "." in x and (name_of(x) in role.names or _is_alike(role, x))]

    def _laid_out(self, role: str, paths: list[str]) -> str | None:
        marked = (x for x in LAYOUTS.values() if set(x.marks.split()) <= set(self._columns))
        places = (path for layout in marked for path in getattr(layout, role).split())
        spelled = {path.lower(): path for path in paths}
        return self._take(next(filter(None, map(spelled.get, places)), None))

    def _settled(self, usual: list[str], alike: list[str]) -> str | None:
        return self._take(usual[0] if len(usual) == 1 and not alike else None)

    def _take(self, path: str | None) -> str | None:
        if path:
            self._taken.add(path.lower())
        return path

    def _is_mostly_boxed(self, path: str) -> bool:
        values = [value_at(row.data, path) for row in self._sample]
        return 2 * sum(isinstance(x, str) and bool(boxes_in(x)) for x in values) >= len(values)

    def _doubt(self, role: Role, flag: str, choices: list[str]) -> None:
        flags = [shlex.join([flag, each]) for each in choices[: _MOST_FLAGS + 1]]
        advice = "\n    ".join(["Pass the flag that is right:", *flags])
        self._doubts.append(
            f"Cannot tell which column holds the {role.noun}."
            f" {advice if flags else f'Name it with {flag}.'}"
        )


def _place(question: str, path: str) -> int:
    """The story goes first, then the question, and last the options."""
    return 2 if name_of(path) in options.NAMES else int(path == question)


def _is_top(path: str, names: Sequence[str]) -> bool:
    return "." not in path and name_of(path) in names


def _is_alike(role: Role, path: str) -> bool:
    words = _words(path)
    if words & _ABOUT or (words & _BESIDE and not words & _GOLD):
        return False
    # A long word also counts at the end of another, as in `trueanswer`.
    spellings = [each for word in role.words for each in (word, f"{word}s")]
    endings = tuple(each for each in spellings if len(each) >= len("answer"))
    return any(word in spellings or word.endswith(endings) for word in words)


def _words(path: str) -> set[str]:
    return set(map(str.lower, _WORD.findall(path.rpartition(".")[2])))
