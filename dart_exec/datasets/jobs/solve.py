"""The job of `dart-exec solve FILE`: samples solutions to each problem, and grades them."""

import math
import threading
from collections import Counter
from dataclasses import asdict, dataclass
from functools import partial

from ...execution.executor import Executor
from ...execution.runtime import sessions_at_once
from ...grading.answers import answer_of
from ...grading.grader import Grader
from ...rollouts.loop import outcome
from ...rollouts.rollout import End
from ...support.threads import in_order, in_thread
from ..io.fields import BadRow, parts_of
from ..io.reader import Row
from ..questions import Solver
from ..runner.job import Done, Job, Record

_starting = threading.Lock()


@dataclass
class Solve(Job):
    solver: Solver
    answer_field: str | None
    samples: int
    keep_correct: int | None
    concurrency: int

    column = "dart_exec_solve"

    def __post_init__(self) -> None:
        self.concurrency = sessions_at_once(self.cfg, self.concurrency)
        self._slots: threading.Semaphore | None = None
        self._grader: Grader | None = None

    def work(self, executor: Executor, row: Row, earlier: Record | None) -> Done:
        with _starting:
            self._slots = self._slots or threading.Semaphore(self.concurrency)
            self._grader = self._grader or (Grader(self.cfg) if self.answer_field else None)
        sample = partial(self._sample, executor, row, self._question(row), self._reference(row))
        rollouts = _answered(earlier["rollouts"]) if earlier else []
        taken = {rollout["sample"] for rollout in rollouts}
        numbers = [number for number in range(self.samples) if number not in taken]
        while wave := numbers[: self._still_wanted(rollouts)]:
            rollouts += in_order(lambda n: in_thread(partial(sample, n)), wave, self.concurrency)
            numbers = numbers[len(wave) :]
        record: Record = {"rollouts": sorted(rollouts, key=lambda rollout: rollout["sample"])}
        if self.answer_field and not self.keep_correct:
            record["majority_correct"] = self._majority_is_correct(record["rollouts"])
        return self.done(row, record)

    def _question(self, row: Row) -> str:
        parts = parts_of(row, self.field)
        if isinstance(row.data[self.field], list):
            while parts and parts[-1].author != "other":  # A recorded solution.
                parts.pop()
            if any(part.author != "other" for part in parts):
                raise BadRow(f"{self.field!r} is a chat of several turns, not one problem")
        if not (question := "\n\n".join(part.text for part in parts)).strip():
            raise BadRow(f"{self.field!r} is empty")
        return question

    def _reference(self, row: Row) -> str | None:
        if not self.answer_field:
            return None
        value = row.data.get(self.answer_field)
        reference = str(value).rpartition("####")[2].strip()  # GSM8K's working is before that mark.
        is_missing = value is None or (isinstance(value, float) and math.isnan(value))
        if is_missing or isinstance(value, list | dict) or not reference:
            raise BadRow(f"{self.answer_field!r} holds no answer")
        return reference

    def _still_wanted(self, rollouts: list[Record]) -> int:
        if not self.keep_correct:
            return self.samples
        return max(0, self.keep_correct - sum(bool(rollout["correct"]) for rollout in rollouts))

    def _sample(
        self, executor: Executor, row: Row, question: str, reference: str | None, number: int
    ) -> Record:
        seed = None if self.seed is None else self.seed + row.index * self.samples + number
        assert self._slots
        with self._slots, executor.session(seed) as session:
            rollout = outcome(self.solver.events(session, question, seed))
        answer, correct = answer_of(rollout, uses_tools=self.solver.api == "tools"), None
        if self._grader and reference and rollout.end is not End.BACKEND_ERROR:
            correct = answer is not None and self._grader.same(reference, answer)
        return {
            "sample": number,
            "text": rollout.text,
            "end": rollout.end,
            "error": rollout.error,
            "cells": [result.status for result in rollout.results],
            "answer": answer,
            "correct": correct,
        }

    def _majority_is_correct(self, rollouts: list[Record]) -> bool:
        """Equivalent answers vote together. Of those that tie, the first wins."""
        assert self._grader
        voters = [rollout for rollout in _answered(rollouts) if rollout["answer"] is not None]
        votes, names = Counter[str | None](), dict[str, str]()
        for voter in voters:
            answer = voter["answer"]
            if not voter["correct"] and answer not in names:
                equals = (name for name in votes if name and self._grader.same(name, answer))
                names[answer] = next(equals, answer)
            votes[None if voter["correct"] else names[answer]] += 1
        return bool(votes) and votes.most_common(1)[0][0] is None

    def is_unfinished(self, record: Record) -> bool:
        rollouts = record.get("rollouts", [])
        return len(_answered(rollouts)) < len(rollouts) and self._still_wanted(rollouts) > 0

    def count(self, record: Record, counts: Counter[str]) -> None:
        counts.update(unfinished=self.is_unfinished(record))
        for rollout in record.get("rollouts", ()):
            counts.update([f"end {rollout['end']}", *(f"cell {s}" for s in rollout["cells"])])
        if not self.answer_field or not (graded := _answered(record.get("rollouts", []))):
            return
        n, right = len(graded), sum(rollout["correct"] for rollout in graded)
        counts.update(
            graded=n, correct=right, problems=1, majority=record.get("majority_correct", 0)
        )
        counts.update(satisfied=right >= (self.keep_correct or 1))
        for k in self.ks():
            if k <= n:  # The chance that k of the samples hold a right one.
                chance = 1 - math.comb(n - right, k) / math.comb(n, k)
                counts.update({f"pass@{k}": chance, f"problems@{k}": 1})

    def ks(self) -> list[int]:
        return sorted({2**power for power in range(self.samples.bit_length())} | {self.samples})

    def settings(self) -> Record:
        solver = {name: getattr(self.solver, name) for name in ("model", "api", "template")}
        own = {name: getattr(self, name) for name in ("answer_field", "samples", "keep_correct")}
        return super().settings() | solver | asdict(self.solver.sampling) | own

    def width(self) -> int:
        # Twice what fills the slots, since a row's last sample may be long.
        return 2 * math.ceil(
            self.concurrency / min(self.samples, self.keep_correct or self.samples)
        )

    def close(self) -> None:
        if self._grader:
            self._grader.close()


def _answered(rollouts: list[Record]) -> list[Record]:
    return [rollout for rollout in rollouts if rollout["end"] != End.BACKEND_ERROR]
