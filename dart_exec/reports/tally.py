"""Adds up the samples of one problem, in whichever rows they stand."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field

from ..config import ConfigLike
from ..datasets.jobs.samples import SolveRecord
from ..datasets.votes import Ballots, Votes
from ..grading.grader import Grader, is_installed


@dataclass(slots=True)
class Tally:
    """What we remember of a problem.

    Attributes:
        answered: How many samples did not end in a backend error.
        quota: How many right samples `--keep-correct` wanted, or 0.
        scores: The sum of its samples' scores, if a task gave any.
        vote: The score of its majority vote, or None if that is yet to be counted.
    """

    answered: int = 0
    graded: int = 0
    right: int = 0
    quota: int = 0
    scores: float | None = None
    vote: float | None = None
    ballots: Ballots = field(default_factory=dict)

    def add(self, record: SolveRecord) -> None:
        # Comparing formulas is slow, so a row's own vote is used if the problem has no other row.
        self.vote = None if self.answered else record.majority_score
        self.answered += sum(x.correct is not None or not x.reason for x in record.answered)
        self.quota = max(self.quota, record.quota or 0)
        for sample in record.graded:
            self.graded += 1
            self.right += bool(sample.correct)
            if sample.score is not None:
                self.scores = (self.scores or 0) + sample.score
            if sample.answer:
                ballot = sample.answer, bool(sample.correct)
                self.ballots[ballot] = self.ballots.get(ballot, 0) + 1


def mean_score(tallies: Collection[Tally]) -> float | None:
    """A task's score per sample, averaged over the problems. None if there are no scores."""
    means = [tally.scores / tally.graded for tally in tallies if tally.scores is not None]
    return math.fsum(means) / len(means) if means else None


def majority_vote(tallies: Collection[Tally], config: ConfigLike = "python") -> float:
    """The mean score of the problems' votes. `config` says where answers may be compared."""
    if uncounted := [tally for tally in tallies if tally.vote is None]:
        with Grader(config) if is_installed() else nullcontext() as grader:
            for tally in uncounted:
                tally.vote = Votes(grader, tally.ballots).score
    return math.fsum(tally.vote or 0 for tally in tallies) / len(tallies)


class Outcomes(Counter[tuple[int, int]]):
    """Counts problems by their numbers of graded and of right samples."""

    @classmethod
    def of(cls, tallies: Iterable[Tally]) -> "Outcomes":
        return cls((tally.graded, tally.right) for tally in tallies if tally.graded)

    @property
    def most_samples(self) -> int:
        return max(n for n, _ in self)

    def having(self, k: int) -> int:
        """How many problems have at least k graded samples."""
        return sum(count for (n, _), count in self.items() if n >= k)

    def pass_at(self, k: int) -> float | None:
        """The chance that one of k samples is right, over the problems with at least k."""
        chances = [
            count * (1 - math.comb(n - right, k) / math.comb(n, k))
            for (n, right), count in self.items()
            if n >= k
        ]
        return math.fsum(chances) / self.having(k) if chances else None


def usual_ks(most: int) -> list[int]:
    """The values of k above 1 for which pass@k is shown: the powers of two, and `most`."""
    return sorted({2**power for power in range(1, most.bit_length())} | {most} - {1})
