"""Compares two graded runs, problem by problem."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..datasets.io.source import Source
from ..dialects.dialect import Dialect
from ..errors import InputError
from ..result import Status
from .problems import problems_in
from .tally import Outcomes, Tally, majority_vote, mean_score, usual_ks

_EXAMPLES = 10


class Score(NamedTuple):
    """A run's averages per sample. `tokens` is None if the file has no token counts."""

    accuracy: float
    tokens: float | None
    cells: float
    timeouts: float


@dataclass
class Comparison:
    """How run B did against run A, on the problems that both have graded.

    Attributes:
        a: Run A's `accuracy`, `tokens`, `cells` and `timeouts`, averaged over those problems.
        b: The same for run B.
        difference: B's accuracy minus A's.
        interval: The difference's 95% confidence interval. None for a single problem.
        won: On how many problems B had the larger share of correct samples.
        unmatched: How many problems only A has graded, and how many only B.
        examples: The first few problems that were `won` and `lost`.
        pass_at: A's and B's pass@k for each k, over the problems with k samples in both runs.
        majority: A's and B's share of correct majority votes. A tie counts as its mean.
        mean_score: A's and B's mean of a task's scores. None if a file has none.
        prompt_tokens: A's and B's prompt tokens per sample. None if a file has no counts.
    """

    problems: int
    a: Score
    b: Score
    difference: float
    interval: tuple[float, float] | None
    won: int
    lost: int
    unmatched: tuple[int, int]
    examples: dict[str, list[str]] = field(repr=False)
    pass_at: dict[int, tuple[float, float]]
    majority: tuple[float, float]
    mean_score: tuple[float | None, float | None]
    prompt_tokens: tuple[float | None, float | None]
    _having: dict[int, int] = field(repr=False)

    def __str__(self) -> str:
        lines = [f"{'':<24}{'A':>10}{'B':>10}"]
        lines.append(_line("accuracy", (self.a.accuracy, self.b.accuracy), ".1%"))
        for k, chances in self.pass_at.items():
            lines.append(_line(f"pass@{k}", chances, ".1%"))
            if self._having[k] < self.problems:
                lines[-1] += f"  (on {self._having[k]:,} of {self.problems:,} problems)"
        if self.mean_score == (None, None):
            lines.append(_line("majority vote", self.majority, ".1%"))
        else:
            lines.append(_line("mean score", self.mean_score, ".4g"))
        lines.append(_line("prompt tokens a sample", self.prompt_tokens, ",.2f"))
        for name, *costs in zip(Score._fields[1:], self.a[1:], self.b[1:], strict=True):
            lines.append(_line(f"{name} a sample", costs, ",.2f"))
        interval = "too few problems for an interval"
        if self.interval:
            interval = "95% interval {:+.1f} to {:+.1f}".format(*(100 * n for n in self.interval))
        lines.append(f"B - A: {100 * self.difference:+.1f} points ({interval})")
        tied = self.problems - self.won - self.lost
        lines.append(f"of {self.problems:,} problems, B won {self.won:,}, lost {self.lost:,}")
        lines[-1] += f" and tied {tied:,}"
        lines += [f"  {kind}: {name}" for kind, names in self.examples.items() for name in names]
        if any(self.unmatched):
            lines.append("left out: {:,} graded only in A, {:,} only in B".format(*self.unmatched))
        return "\n".join(lines)


def _line(label: str, values: Sequence[float | None], form: str) -> str:
    shown = ("unknown" if value is None else format(value, form) for value in values)
    return f"{label:<24}" + "".join(f"{each:>10}" for each in shown)


@dataclass(slots=True)
class _Problem(Tally):
    """A problem of one run, with the total costs of its graded samples. NaN is an unknown cost.

    Attributes:
        question: Its identity without the reference.
        is_old: Whether an earlier release graded it.
    """

    name: str = ""
    question: bytes | None = None
    is_old: bool = False
    tokens: float = 0
    prompt_tokens: float = 0
    cells: int = 0
    timeouts: int = 0


_Problems = dict[Hashable, _Problem]


def _problems(source: Source, dialect: Dialect) -> _Problems:
    problems, n_seen = _Problems(), Counter[str]()
    for row, record in problems_in(source, dialect):
        if not record or not (graded := record.graded):
            continue
        key: Hashable = record.identity()
        if key is None:  # It stands alone, and is matched by its id or else by its place.
            label = str(row.data.get("id", (row.index, record.reference)))
            n_seen[label] += 1
            key = label, n_seen[label]
        if not (problem := problems.get(key)):
            text = " ".join((record.problem or "").split())
            name = f"{row.data.get('id', row.place)}: {text:.60}".rstrip(": ")
            question = record.model_copy(update={"reference": None, "options": None}).identity()
            problem = problems[key] = _Problem(name=name, question=question, is_old=not record.run)
        problem.add(record)
        for sample in graded:
            problem.tokens += _or_nan(sample.tokens)
            problem.prompt_tokens += _or_nan(sample.prompt_tokens)
            problem.cells += len(sample.cells)
            problem.timeouts += sample.cells.count(Status.TIMEOUT)
    return problems


def _or_nan(count: int | None) -> float:
    return math.nan if count is None else count


def _matched(a: _Problems, b: _Problems) -> Iterator[tuple[_Problem, _Problem]]:
    yield from ((a[key], problem) for key, problem in b.items() if key in a)
    # Earlier releases stored no reference, or read it in another form, such as an option's index
    # for its letter. Their problems are matched by the question, if that leaves no choice.
    left = defaultdict[bytes, tuple[list[_Problem], list[_Problem]]](lambda: ([], []))
    for side, (own, other) in enumerate([(a, b), (b, a)]):
        for key, problem in own.items():
            if problem.question and key not in other:
                left[problem.question][side].append(problem)
    for sides in left.values():
        match sides:
            case [one], [twin] if one.is_old or twin.is_old:
                yield one, twin


def compare_runs(a: Source, b: Source, dialect: Dialect) -> Comparison:
    all_a, all_b = _problems(a, dialect), _problems(b, dialect)
    if not (pairs := list(_matched(all_a, all_b))):
        raise InputError("The two files have no graded problem in common.")
    in_a, in_b = zip(*pairs, strict=True)
    gains = [other.right / other.graded - one.right / one.graded for one, other in pairs]
    won = [problem.name for problem, gain in zip(in_b, gains, strict=True) if gain > 0]
    lost = [problem.name for problem, gain in zip(in_b, gains, strict=True) if gain < 0]
    pass_at, having = {}, {}
    for k in usual_ks(max(min(one.graded, other.graded) for one, other in pairs)):
        enough = [pair for pair in pairs if min(pair[0].graded, pair[1].graded) >= k]
        chances = [Outcomes.of(side).pass_at(k) or 0.0 for side in zip(*enough, strict=True)]
        pass_at[k], having[k] = (chances[0], chances[1]), len(enough)
    score_a, score_b = _score(in_a), _score(in_b)
    return Comparison(
        problems=len(pairs),
        a=score_a,
        b=score_b,
        difference=score_b.accuracy - score_a.accuracy,
        interval=_interval(sorted(gains)),
        won=len(won),
        lost=len(lost),
        unmatched=(len(all_a) - len(pairs), len(all_b) - len(pairs)),
        examples={"won": won[:_EXAMPLES], "lost": lost[:_EXAMPLES]},
        pass_at=pass_at,
        majority=(majority_vote(in_a), majority_vote(in_b)),
        mean_score=(mean_score(in_a), mean_score(in_b)),
        prompt_tokens=(_known(_mean(in_a, "prompt_tokens")), _known(_mean(in_b, "prompt_tokens"))),
        _having=having,
    )


def _score(problems: Sequence[_Problem]) -> Score:
    totals = "right", "tokens", "cells", "timeouts"
    accuracy, tokens, cells, timeouts = (_mean(problems, total) for total in totals)
    return Score(accuracy, _known(tokens), cells, timeouts)


def _mean(problems: Sequence[_Problem], total: str) -> float:
    """An amount per sample, averaged over the problems."""
    return math.fsum(getattr(each, total) / each.graded for each in problems) / len(problems)


def _known(amount: float) -> float | None:
    return None if math.isnan(amount) else amount


def _interval(gains: Sequence[float]) -> tuple[float, float] | None:
    """The 95% interval of a paired t-test, from each problem's difference in accuracy."""
    if len(gains) < 2:
        return None
    if math.isclose(min(gains), max(gains)):  # scipy warns if the variance is zero.
        return gains[0], gains[0]
    from scipy import stats  # It is slow to load, and only `compare` needs it.

    low, high = stats.ttest_1samp(gains, 0).confidence_interval(0.95)
    return max(-1.0, float(low)), min(1.0, float(high))
