"""The job of `dart-exec solve FILE`: samples solutions to each problem, and grades them."""

import math
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...errors import InputError
from ...execution.executor import Executor
from ...execution.workers import sessions_at_once
from ...grading.grader import Grader, check_installed
from ...result import Status
from ...rollouts.loop import RolloutLoop
from ...rollouts.rollout import End
from ...support.threads import in_order, in_thread
from ..io.fields import check_column, find_field, parts_of
from ..io.reader import Row
from ..questions import Solver
from ..runner.job import Done, Job, Record
from ..votes import Contest, Votes

_PROBLEM_COLUMNS = ("question", "problem", "query", "prompt", "messages")

_UNANSWERED = (End.BACKEND_ERROR, End.ABORTED)

_starting = threading.Lock()


class Sample(Record):
    """One solution to a problem. `correct` is None if it was not graded."""

    sample: int
    text: str
    end: End
    error: str
    cells: list[Status]
    answer: str | None
    correct: bool | None


class SolveRecord(Record):
    """All the solutions to one problem."""

    rollouts: list[Sample]
    majority: str | None = None
    majority_correct: bool = False

    @property
    def answered(self) -> list[Sample]:
        """A backend error is neither right nor wrong."""
        return [sample for sample in self.rollouts if sample.end not in _UNANSWERED]


def problem_field(sample: list[Row], given: str | None) -> str:
    return find_field(sample, given, "the problem", lambda name, _: name in _PROBLEM_COLUMNS)


def reference_field(sample: list[Row], given: str | None) -> str | None:
    if given == "none" or (given is None and not any("answer" in row.data for row in sample)):
        return None
    check_installed()
    return check_column(sample, given or "answer")


@dataclass
class SolveJob(Job[SolveRecord]):
    """Samples up to `samples` solutions for each row, or until `keep_correct` are right."""

    solver: Solver
    answer_field: str | None
    samples: int
    keep_correct: int | None
    concurrency: int
    agree: int | None = None
    deadline: float | None = None

    name = "Solve"
    record_type = SolveRecord
    column = "dart_exec_solve"

    def __post_init__(self) -> None:
        if self.keep_correct and not self.answer_field:
            raise InputError(
                "--keep-correct needs reference answers: name them with --answer-field."
            )
        self.concurrency = sessions_at_once(self.cfg, self.concurrency)
        self._slots: threading.Semaphore | None = None
        self._grader: Grader | None = None
        self._loop: RolloutLoop | None = None

    def work(self, executor: Executor, row: Row, earlier: SolveRecord | None) -> Done[SolveRecord]:
        with _starting:
            self._slots = self._slots or threading.Semaphore(self.concurrency)
            self._grader = self._grader or (Grader(self.cfg) if self.answer_field else None)
            self._loop = self._loop or self.solver.loop(executor, self.concurrency)
        contest, reference = Contest(self.agree, self.deadline, self._votes()), self._reference(row)
        draw = partial(self._draw, contest, row, self._question(row), reference)
        samples = earlier.answered if earlier else []
        taken = {sample.sample for sample in samples}
        numbers = [number for number in range(self.samples) if number not in taken]
        while wave := numbers[: self._still_wanted(samples)]:
            samples += in_order(lambda n: in_thread(partial(draw, n)), wave, self.concurrency)
            numbers = numbers[len(wave) :]
        record = SolveRecord(rollouts=sorted(samples, key=lambda sample: sample.sample))
        if not self.keep_correct:
            votes = self._votes()
            for sample in record.answered:
                votes.add(sample.answer)
            record.majority, _ = votes.leader
            record.majority_correct = any(
                each.correct for each in samples if each.answer == record.majority
            )
        return self.done(row, record)

    def _question(self, row: Row) -> str:
        parts = parts_of(row, self.field)
        if isinstance(row.data[self.field], list):
            while parts and parts[-1].author != "other":  # A recorded solution.
                parts.pop()
            if any(part.author != "other" for part in parts):
                raise InputError(f"{self.field!r} is a chat of several turns, not one problem")
        if not (question := "\n\n".join(part.text for part in parts)).strip():
            raise InputError(f"{self.field!r} is empty")
        return question

    def _reference(self, row: Row) -> str | None:
        if not self.answer_field:
            return None
        value = row.data.get(self.answer_field)
        reference = str(value).rpartition("####")[2].strip()  # GSM8K's working is before that mark.
        is_missing = value is None or (isinstance(value, float) and math.isnan(value))
        if is_missing or isinstance(value, list | dict) or not reference:
            raise InputError(f"{self.answer_field!r} holds no answer")
        return reference

    def _still_wanted(self, samples: list[Sample]) -> int:
        if not self.keep_correct:
            return self.samples
        return max(0, self.keep_correct - sum(bool(sample.correct) for sample in samples))

    def _votes(self) -> Votes:
        return Votes(self._grader.same) if self._grader else Votes()

    def _draw(
        self, contest: Contest, row: Row, question: str, reference: str | None, number: int
    ) -> Sample:
        seed = None if self.seed is None else self.seed + row.index * self.samples + number
        assert self._slots and self._loop
        with self._slots:
            rollout = self._loop.run(
                self.solver.prompt(question), seed, deadline=contest.deadline()
            )
        answer, correct = self.solver.answer(rollout), None
        if rollout.end in _UNANSWERED or not contest.vote(answer):
            answer = None
        elif self._grader and reference:
            correct = answer is not None and self._grader.same(reference, answer)
        return Sample(
            sample=number,
            text=rollout.text,
            end=rollout.end,
            error=rollout.error,
            cells=[result.status for result in rollout.results],
            answer=answer,
            correct=correct,
        )

    def is_unfinished(self, record: SolveRecord) -> bool:
        has_errors = len(record.answered) < len(record.rollouts)
        return has_errors and self._still_wanted(record.rollouts) > 0

    def settings(self) -> dict[str, Any]:
        sampling = self.solver.sampling
        return super().settings() | {
            "model": self.solver.model,
            "api": self.solver.api,
            "template": self.solver.template,
            "max_tokens": sampling.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "stop": sampling.stop,
            "use_code": sampling.use_code,
            "answer_field": self.answer_field,
            "samples": self.samples,
            "keep_correct": self.keep_correct,
            "agree": self.agree,
            "deadline": self.deadline,
        }

    def width(self) -> int:
        # Twice what fills the slots, since a row's last sample may be long.
        return 2 * math.ceil(
            self.concurrency / min(self.samples, self.keep_correct or self.samples)
        )

    def close(self) -> None:
        if self._grader:
            self._grader.close()
