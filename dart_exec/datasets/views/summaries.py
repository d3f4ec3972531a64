"""Adds records up into the lines that a command ends with."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...result import Status
from ...rollouts.rollout import End
from ..jobs.run import RunRecord
from ..jobs.solve import SolveRecord
from ..runner.batch import Processed
from ..runner.job import BadRow


def listing(counts: Mapping[Any, int], order: Iterable[str]) -> str:
    found = [f"{counts[name]:,} {name.replace('_', ' ')}" for name in order if counts.get(name)]
    return ", ".join(found) or "none"


@dataclass
class RowCounts:
    """Counts the rows of a batch."""

    total: int = 0
    earlier: int = 0
    bad: int = 0

    def add(self, processed: Processed[Any]) -> None:
        self.total += 1
        self.earlier += not processed.is_new
        self.bad += isinstance(processed.record, BadRow)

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


class SolveSummary:
    """Works out accuracy, pass@k and the majority vote; or the yield, with `keep_correct`."""

    def __init__(self, samples: int, keep_correct: int | None, is_contest: bool = False) -> None:
        self._is_contest = is_contest
        self._samples, self._keep_correct = samples, keep_correct
        self._ks = sorted({2**power for power in range(samples.bit_length())} | {samples})
        self._ends, self._cells = Counter[End](), Counter[Status]()
        self._problems = self._graded = self._correct = self._satisfied = self._majority = 0
        self._pass_sums = defaultdict[int, float](float)
        self._pass_counts = Counter[int]()

    def add(self, record: SolveRecord) -> None:
        for sample in record.rollouts:
            self._ends[sample.end] += 1
            self._cells.update(sample.cells)
        verdicts = [sample.correct for sample in record.rollouts if sample.correct is not None]
        if not verdicts:
            return
        n, right = len(verdicts), sum(verdicts)
        self._problems += 1
        self._graded += n
        self._correct += right
        self._satisfied += right >= (self._keep_correct or 1)
        self._majority += record.majority_correct
        for k in self._ks:
            if k <= n:  # The chance that k of the samples hold a right one.
                self._pass_sums[k] += 1 - math.comb(n - right, k) / math.comb(n, k)
                self._pass_counts[k] += 1

    def lines(self, rows: RowCounts) -> Iterator[str]:
        yield f"{rows}; solutions by their end: {listing(self._ends, End)}"
        yield f"cells: {listing(self._cells, Status)}"
        if self._problems:
            # Easy problems stop early, so then the share of right samples is no accuracy.
            yield self._yield() if self._keep_correct else self._accuracy()

    def _yield(self) -> str:
        return (
            f"yield: {self._correct:,} right solutions from {self._graded:,} samples;"
            f" {self._satisfied:,} of {self._problems:,} problems have their {self._keep_correct}"
        )

    def _accuracy(self) -> str:
        majority = f"majority vote {self._majority / self._problems:.1%}"
        if self._is_contest:  # The attempts that were stopped are the slow ones.
            return majority
        rates = {k: self._pass_sums[k] / count for k, count in sorted(self._pass_counts.items())}
        figures = [f"accuracy {rates.pop(1):.1%}"]
        figures += [f"pass@{k} {rate:.1%}" for k, rate in rates.items()]
        if self._samples > 1:
            figures.append(majority)
        return ", ".join(figures)
