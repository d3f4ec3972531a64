"""Runs a row's own solution for the expected results, and keeps those of the latest rows."""

import hashlib
import pickle
from collections import OrderedDict
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from .batches import Batches
from .layouts import SolvedCalls
from .verdicts import CaseVerdict, Ungradable

_KEPT = 16  # A problem's samples usually come together.
_SECONDS = 60  # Some of EvalPlus' inputs take its own solutions many seconds.


class Answers(NamedTuple):
    """Cases for `guest.judging.calls`, which only a session opens, and their longest time."""

    cases: list[tuple[bytes, bytes, bytes]]
    slowest: float


class Solutions:
    """`timeout` is the limit of a program's case. A solution gets at least that."""

    def __init__(self, timeout: float) -> None:
        self._timeout = max(timeout, _SECONDS)
        self._known = OrderedDict[bytes, Answers]()

    async def answers(self, start: partial[Batches], suite: SolvedCalls, largest: int) -> Answers:
        """Of a result of more than `largest` bytes, a case has only the digest."""
        key = hashlib.blake2b(pickle.dumps((suite, largest))).digest()
        if not (answers := self._known.get(key)):
            answers = self._known[key] = await self._run(start, suite, largest)
            if len(self._known) > _KEPT:
                self._known.popitem(last=False)
        return answers

    async def _run(self, start: partial[Batches], suite: SolvedCalls, largest: int) -> Answers:
        source = {"program": suite.solution, "prompt": suite.prompt}
        about = {"entry": suite.entry, "source": source, "largest": largest}
        about |= {"measure": suite.measure, "assertion": suite.assertion}
        batches = start("answers", suite.prompt + suite.solution, about, self._timeout)
        calls, slowest = list(map(pickle.dumps, suite.cases)), 0.0
        cases = list[tuple[bytes, bytes, bytes]]()
        async with aclosing(batches), aclosing(batches.run(calls, len(calls))) as results:
            async for case, output in results:
                if case.verdict is not CaseVerdict.PASSED:
                    raise Ungradable(f"The row's own solution fails: {case.reason}")
                seconds, digest, answer = output.split(b" ", 2)
                cases.append((calls[len(cases)], answer, digest))
                slowest = max(slowest, float(seconds))
        return Answers(cases, slowest)
