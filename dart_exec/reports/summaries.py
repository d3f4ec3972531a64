"""Adds up the records of a run into the summary that a command prints at its end."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..config import ConfigLike
from ..datasets.io.columns import MISSING, check_column, value_at
from ..datasets.io.fields import check_has_rows
from ..datasets.io.row import Row
from ..datasets.io.source import Source, natural_order
from ..datasets.jobs.run import RunRecord
from ..datasets.jobs.samples import SolveRecord
from ..datasets.runner.batch import Processed
from ..datasets.runner.job import BadRow
from ..errors import InputError
from ..grading.answers import AnswerSource
from ..result import Status
from ..rollouts.rollout import End
from ..support.decoding import decoded
from .tally import Outcomes, Tally, majority_vote, mean_score, usual_ks

_NO_VALUE = "(none)"
_Z = 1.959964
# A few problems give a poor estimate of the variance, so add this many of the largest variance.
_PRIOR_PROBLEMS = 2


def listing(counts: Mapping[Any, int], order: Iterable[str]) -> str:
    found = [f"{counts[name]:,} {name.replace('_', ' ')}" for name in order if counts.get(name)]
    return ", ".join(found) or "none"


@dataclass
class RowCounts:
    """Counts the rows of a batch."""

    total: int = 0
    earlier: int = 0
    bad: int = 0
    first_fault: str = ""

    def add(self, processed: Processed[Any]) -> None:
        self.total += 1
        self.earlier += not processed.is_new
        if isinstance(processed.record, BadRow):
            self.bad += 1
            self.first_fault = self.first_fault or processed.record.bad_row

    def check(self) -> None:
        if self.total and self.bad == self.total:
            raise InputError(f"Every row is bad. The first: {self.first_fault}")

    def __str__(self) -> str:
        details = {"from an earlier run": self.earlier, "bad": self.bad}
        if any(details.values()):
            return f"rows: {self.total:,} ({listing(details, details)})"
        return f"rows: {self.total:,}"


@dataclass
class RunSummary:
    """Counts the cells that `run` has filled, by status."""

    cells: Counter[str] = field(default_factory=Counter)

    def add(self, record: RunRecord) -> None:
        self.cells.update(record.cells, capped=record.capped)

    def __str__(self) -> str:
        return f"cells in this run: {listing(self.cells, [*Status, 'capped'])}"


class GradeSummary:
    """What `solve` and `grade` found. As text, it is the summary that they print.

    Rows with the same problem and reference are samples of one problem.

    Attributes:
        graded: How many samples were graded.
        correct: How many of those samples are correct.
        unanswered: How many samples give no answer.
        guessed: How many samples state no answer, so that their last number was taken.
        groups: With `by`, the summary of the rows that have each value of that column.
    """

    def __init__(self, by: str | None = None, config: ConfigLike = "python") -> None:
        self._by, self._config = by, config
        self.groups: dict[str, GradeSummary] = {}
        self.rows = RowCounts()
        self.graded = self.correct = self.unanswered = self.guessed = 0
        self._ends, self._cells = Counter[End](), Counter[Status]()
        self._tallies = defaultdict[bytes | int, Tally](Tally)
        self._unreadable: set[bytes | int] = set()
        self._n_records = self._n_untested = self._n_discarded = 0
        self._has_answers = False

    def add(self, record: SolveRecord, row: Row | None = None) -> None:
        """Add one row's record to the totals, and to the groups that the row is in."""
        for label in _labels(value_at(row.data, self._by)) if row and self._by else ():
            self.groups.setdefault(label, GradeSummary(config=self._config)).add(record)
        for sample in record.rollouts:
            self._ends[sample.end] += 1
            self._cells.update(sample.cells)
            self.unanswered += sample.source is not None and sample.answer is None
            self._n_untested += sample.correct is None and bool(sample.reason)
            self.guessed += sample.source is AnswerSource.LAST_NUMBER
        self._n_records += 1
        # Programs and a task's scores have no answers that could vote.
        self._has_answers |= not record.row_digest or record.majority_score is not None
        self._n_discarded += record.discarded
        problem = record.identity() or self._n_records
        if record.has_unreadable_reference:
            self._unreadable.add(problem)
        elif record.reference or record.verdicts:
            self._tallies[problem].add(record)
            self.graded += len(verdicts := record.verdicts)
            self.correct += sum(verdicts)

    @property
    def problems(self) -> int:
        """How many problems have a graded sample."""
        return len(self._graded_tallies())

    @property
    def ungraded(self) -> int:
        """How many problems were not graded, because their reference cannot be read."""
        return len(self._unreadable)

    @property
    def majority(self) -> float | None:
        """The share of problems whose majority vote is correct. A tie counts as its mean."""
        return majority_vote(self._graded_tallies(), self._config) if self.graded else None

    @property
    def mean_score(self) -> float | None:
        """What a task's `score` gave, averaged over the problems."""
        return mean_score(self._graded_tallies())

    @property
    def accuracy(self) -> float | None:
        """The share of correct samples, averaged over the problems."""
        return self.pass_at(1)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% confidence interval of `accuracy`, with problems as the unit."""
        if (mean := self.accuracy) is None:
            return None
        # This is Wilson's interval. It takes each problem to be all right or all wrong, which is
        # the widest spread, so problems whose shares lie closer together count for more.
        outcomes = Outcomes.of(self._tallies.values())
        size, widest = float(outcomes.total()), mean * (1 - mean)
        if widest > 0:
            squares = math.fsum(k * (right / n - mean) ** 2 for (n, right), k in outcomes.items())
            spread = (squares + _PRIOR_PROBLEMS * widest) / (size + _PRIOR_PROBLEMS)
            size = min(size * widest / spread, self.graded)
        centre = size * mean + _Z**2 / 2
        margin = _Z * math.sqrt(size * widest + _Z**2 / 4)
        low, high = ((centre + sign * margin) / (size + _Z**2) for sign in (-1, 1))
        return max(0.0, min(low, mean)), min(1.0, max(high, mean))

    def pass_at(self, k: int) -> float | None:
        """The chance that one of k samples is correct, over the problems with at least k."""
        return Outcomes.of(self._tallies.values()).pass_at(k)

    def __str__(self) -> str:
        lines = [f"{self.rows}; solutions by their end: {listing(self._ends, End)}"]
        lines.append(f"cells: {listing(self._cells, Status)}")
        doubtful = {"with no answer": self.unanswered, "with a guessed answer": self.guessed}
        if any(doubtful.values()):
            lines.append(f"samples: {listing(doubtful, doubtful)}")
        if self._n_discarded:
            lines.append(
                f"samples discarded, as the task failed on them: {self._n_discarded:,}."
                " If it fails on wrong solutions, the figures are too high."
            )
        if self._n_untested:
            lines.append(f"samples not graded, as their tests cannot run: {self._n_untested:,}")
        if self.ungraded:
            lines.append(f"problems whose reference cannot be read: {self.ungraded:,}")
        if not (tallies := self._graded_tallies()):
            return "\n".join(lines)
        # With a quota, easy problems get fewer samples, so the share of correct samples is not an
        # accuracy. A contest stops its slowest attempts, which would bias accuracy and pass@k.
        if any(tally.quota for tally in tallies):
            figures = GradeSummary._yield
            lines.append(self._yield())
        elif any(tally.graded < tally.answered for tally in tallies):
            figures = GradeSummary._vote_of_group
            lines.append(self._vote())
        else:
            figures = GradeSummary._accuracy_of_group
            lines += self._accuracy(), f"accuracy's {self._interval()}"
        for label in sorted(self.groups, key=lambda each: (each == _NO_VALUE, natural_order(each))):
            group = self.groups[label]
            shown = figures(group) if group.graded else "not graded"
            lines.append(f"{self._by} = {label}: {shown}")
        return "\n".join(lines)

    def _graded_tallies(self) -> list[Tally]:
        return [tally for tally in self._tallies.values() if tally.graded]

    def _vote_of_group(self) -> str:
        return f"{self._vote()}; problems: {self.problems:,}"

    def _accuracy_of_group(self) -> str:
        scored = "" if self.mean_score is None else f"mean score {self.mean_score:.4g}, "
        return f"{scored}accuracy {self.accuracy:.1%}, {self._interval()}"

    def _interval(self) -> str:
        low, high = self.interval or (0, 1)
        return f"95% interval {low:.1%} to {high:.1%}; problems: {self.problems:,}"

    def _vote(self) -> str:
        return f"majority vote {self.majority:.1%}"

    def _yield(self) -> str:
        satisfied = sum(tally.right >= (tally.quota or 1) for tally in self._tallies.values())
        return (
            f"yield: {self.correct:,} right solutions from {self.graded:,} samples;"
            f" {satisfied:,} of {self.problems:,} problems have their quota"
        )

    def _accuracy(self) -> str:
        outcomes, figures = Outcomes.of(self._tallies.values()), [f"accuracy {self.accuracy:.1%}"]
        for k in usual_ks(outcomes.most_samples):
            figures.append(f"pass@{k} {outcomes.pass_at(k):.1%}")
            # One problem that a file happens to repeat must not seem to speak for all.
            if outcomes.having(k) < outcomes.total():
                figures[-1] += f" (on {outcomes.having(k):,} of {outcomes.total():,} problems)"
        if self.mean_score is not None:
            figures.append(f"mean score {self.mean_score:.4g}")
        if outcomes.most_samples > 1 and self._has_answers:
            figures.append(self._vote())
        return ", ".join(figures)


def summary_for(source: Source, by: str | None, config: ConfigLike = "python") -> GradeSummary:
    """An empty summary. It checks the column `by` now, and not when the run has ended."""
    if by is None:
        return GradeSummary(config=config)
    check_has_rows(source.sample)
    return GradeSummary(check_column(source.sample, by), config)


def _labels(value: Any) -> set[str]:
    """The groups of a row: one for its value, or one for each item if that is a list."""
    items = listed if isinstance(listed := decoded(value), list) else [value]
    return set(map(_label, items or [None]))


def _label(value: Any) -> str:
    # pandas stores a column of integers as floats once one of them is missing.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is MISSING or value is None or (isinstance(value, float) and math.isnan(value)):
        return _NO_VALUE
    return " ".join(str(value).split()) or _NO_VALUE
