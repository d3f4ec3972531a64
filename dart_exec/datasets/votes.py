"""Counts the answers of several attempts at one problem."""

import re
import threading
from collections import Counter
from functools import cache, partial

from ..grading.answers import as_number
from ..grading.grader import Grader, are_equivalent
from ..rollouts.deadline import Deadline

Ballots = dict[tuple[str, bool], int]
"""How many samples gave each answer, by the answer and whether the sample is correct."""

_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


def _same_spelling(one: str, other: str) -> bool:
    return as_number(one) == as_number(other)


class Votes:
    """Counts equivalent answers together.

    Without a grader, only equal integers and identical texts are equivalent.
    """

    def __init__(self, grader: Grader | None, ballots: Ballots | None = None) -> None:
        self._same = cache(partial(are_equivalent, grader) if grader else _same_spelling)
        self._ballots = Counter(ballots)

    def add(self, answer: str | None, correct: bool | None = None) -> None:
        if answer:
            self._ballots[answer, bool(correct)] += 1

    @property
    def leader(self) -> tuple[str | None, int]:
        """The earliest of the answers with the most votes, and the number of those."""
        if not (group := self._leading_group()):
            return None, 0
        return next(answer for answer, _ in self._ballots if answer in group), self._size(group)

    @property
    def is_leader_correct(self) -> bool:
        return self._is_correct(self._leading_group())

    @property
    def score(self) -> float:
        """1 if the winning answer is correct and 0 if not. For a tie, the mean of those tied."""
        # Most votes are settled without comparing any answers.
        verdicts = {correct for _, correct in self._ballots}
        if len(verdicts) < 2:
            return float(True in verdicts)
        [((_, correct), n)] = self._ballots.most_common(1)
        if 2 * n > self._ballots.total():
            return float(correct)
        winners = self._winners()
        return sum(map(self._is_correct, winners)) / len(winners)

    def _leading_group(self) -> list[str]:
        groups = {answer: group for group in self._winners() for answer in group}
        return next((groups[answer] for answer, _ in self._ballots if answer in groups), [])

    def _winners(self) -> list[list[str]]:
        """The groups of equivalent answers that have the most votes."""
        groups: dict[str, list[str]] = {}
        non_integers: list[str] = []
        # 0.333 is equivalent to 0.3331 and to 1/3, but those two are not to each other. So the
        # groups depend on which answer comes first, which must not be left to the samples' order.
        answers = {answer for answer, _ in self._ballots}
        for answer in sorted(answers, key=lambda each: (-self._size([each]), each)):
            is_integer = _INTEGER.fullmatch(answer)  # It cannot equal another integer.
            names = non_integers if is_integer else groups
            name = next((x for x in names if self._same(*sorted((x, answer)))), answer)
            groups.setdefault(name, []).append(answer)
            if name == answer and not is_integer:
                non_integers.append(answer)
        most = max(map(self._size, groups.values()), default=0)
        return [group for group in groups.values() if self._size(group) == most]

    def _size(self, group: list[str]) -> int:
        return sum(self._ballots[answer, True] + self._ballots[answer, False] for answer in group)

    def _is_correct(self, group: list[str]) -> bool:
        # Samples that vote together can differ in their grade, as when some of them hedge.
        return 2 * sum(self._ballots[answer, True] for answer in group) > self._size(group)


class Contest:
    """Stops the attempts at one problem when `agree` of them agree, or after `seconds`."""

    def __init__(self, agree: int | None, seconds: float | None, votes: Votes) -> None:
        self._agree, self._seconds, self._votes = agree, seconds, votes
        self.is_decided = False
        self._deadline: Deadline | None = None
        self._lock = threading.Lock()

    def deadline(self) -> Deadline | None:
        """The deadline for an attempt that is about to begin. The first call starts the clock."""
        with self._lock:
            if self._deadline is None and (self._agree or self._seconds):
                self._deadline = Deadline(self._seconds)
            return self._deadline

    def vote(self, answer: str | None) -> bool:
        """Count an answer. Returns False, and ignores it, if the contest was already decided."""
        with self._lock:
            if self.is_decided:
                return False
            self._votes.add(answer)
            self.is_decided = self._agree is not None and self._votes.leader[1] >= self._agree
            if self.is_decided and self._deadline:
                self._deadline.expire()
            return True
