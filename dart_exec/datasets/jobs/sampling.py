"""Draws solutions to one problem, until a quota is met."""

import json
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ...chat.turns import Turn
from ...errors import InputError
from ...execution.executor import Executor
from ...execution.workers import sessions_at_once
from ...grading.grader import is_installed
from ...rollouts.loop import RolloutLoop
from ...rollouts.rollout import Prompt, as_messages
from ...rollouts.sampling import estimate_tokens
from ...support.threads import in_order, in_thread
from ..io.row import Row
from ..questions import Solver
from ..templates import QUESTION
from ..votes import Contest, Votes
from .samples import UNANSWERED, Sample, SolveRecord
from .tasks.maths import MathsTask
from .tasks.task import Problem, Task, TaskFault

_log = logging.getLogger(__name__)

_FIRST_WAVE = 8

_starting = threading.Lock()


@dataclass(frozen=True)
class Quota:
    """How many solutions to one problem are sampled. The fields are the command's flags."""

    samples: int = 1
    keep_correct: int | None = None
    prop2diff: bool = False
    agree: int | None = None
    deadline: float | None = None

    def __post_init__(self) -> None:
        if self.prop2diff and not self.keep_correct:
            raise InputError("--prop2diff needs --keep-correct, the quota of the hardest problem.")
        if self.agree and self.agree > self.samples:
            raise InputError(f"--agree {self.agree} needs as many attempts: -n is {self.samples}.")
        if self.agree and self.keep_correct:
            raise InputError("--agree and --keep-correct are two ways to stop. Pass one of them.")

    def right_wanted(self, verdicts: list[bool]) -> int | None:
        """How many correct samples to collect. `prop2diff` scales that by the failure rate."""
        if not self.keep_correct or not self.prop2diff or not verdicts:
            return self.keep_correct
        return max(1, round(self.keep_correct * verdicts.count(False) / len(verdicts)))

    def next_wave(self, record: SolveRecord) -> int:
        """How many more solutions to sample before looking at the verdicts again."""
        if not (wanted := self.right_wanted(verdicts := record.verdicts)):
            return self.samples
        if record.has_unreadable_reference:  # No sample can be correct, so draw only one.
            return 0 if record.answered else 1
        if self.prop2diff:  # Sample a few first, to estimate the failure rate.
            least = min(self.keep_correct or 1, _FIRST_WAVE)
            if len(verdicts) < least:
                return least - len(verdicts)
        return max(0, wanted - sum(verdicts))

    def missing(self, record: SolveRecord) -> list[int]:
        """The numbers of the samples that may still be drawn."""
        taken = {sample.sample for sample in record.answered}
        return [number for number in range(self.samples) if number not in taken]

    def is_met(self, record: SolveRecord) -> bool:
        return not self.missing(record) or not self.next_wave(record)


@dataclass
class Sampler:
    """Puts a task's problems to a model, with at most `concurrency` solutions under way."""

    solver: Solver
    task: Task
    quota: Quota
    seed: int | None
    concurrency: int

    def __post_init__(self) -> None:
        if self.quota.keep_correct and not self.task.can_grade:
            raise InputError(
                "--keep-correct needs reference answers: name them with --answer-field."
            )
        if self.quota.agree and not self.task.votes():
            raise InputError("--agree needs answers, and this task only scores its solutions.")
        self.concurrency = sessions_at_once(self.solver.cfg, self.concurrency)
        self._running: tuple[RolloutLoop, threading.Semaphore] | None = None

    @property
    def width(self) -> int:
        """How many problems to take at once: twice the need, as each waits for its slowest."""
        first_wave = min(self.quota.samples, self.quota.next_wave(SolveRecord(rollouts=[])))
        return 2 * math.ceil(self.concurrency / first_wave)

    def fill(
        self,
        executor: Executor,
        problem: Problem,
        kept: Mapping[int, Sample] = {},
        keep: Callable[[Sample], None] = lambda sample: None,
    ) -> Votes | None:
        """Add solutions to the problem's record, and return the votes for them.

        Args:
            kept: Samples that a stopped run drew for it, by their numbers.
            keep: Called with each new sample that has to wait for others.
        """
        record, quota = problem.record, self.quota
        if tools := self.solver.tool_schemas(self.task.tools):
            record.tools = tools
        contest = Contest(quota.agree, quota.deadline, self.task.votes() or Votes(None))
        numbers = quota.missing(record)
        for sample in [*record.rollouts, *filter(None, map(kept.get, numbers))]:
            contest.vote(sample.answer)

        faults: list[str] = []

        def draw(number: int) -> Sample | None:
            if number in kept:
                return kept[number]
            try:
                sample = self._draw(executor, problem, contest, number)
            except TaskFault as fault:
                faults.append(str(fault))
                return None
            if quota.samples > 1 and not contest.is_decided and sample.end not in UNANSWERED:
                keep(sample)
            return sample

        while not faults and (wave := numbers[: quota.next_wave(record)]):
            drawn = in_order(lambda n: in_thread(partial(draw, n)), wave, self.concurrency)
            samples = [*record.rollouts, *filter(None, drawn)]
            record.rollouts = sorted(samples, key=lambda sample: sample.sample)
            numbers = numbers[len(wave) :]
        if faults:
            record.fault, record.discarded = faults[0], record.discarded + len(faults)
        # Count again in the samples' order, so that a tie does not go to the fastest attempt.
        votes = self.task.votes()
        if quota.keep_correct:
            record.quota = quota.right_wanted(record.verdicts)
        elif votes:
            record.count_votes(votes)
        return votes

    def _draw(self, executor: Executor, problem: Problem, contest: Contest, number: int) -> Sample:
        first = problem.row.index * self.quota.samples
        seed = None if self.seed is None else self.seed + first + number
        loop, slots = self._started(executor)
        with ExitStack() as slot:
            slot.enter_context(slots)
            session = slot.enter_context(self.task.session(executor, problem, seed))
            began, prompt = time.monotonic(), self.solver.prompt(problem.asked)
            rollout = loop.run(prompt, seed, session=session, deadline=contest.deadline())
            sample = Sample(
                sample=number,
                text=rollout.text,
                end=rollout.end,
                error=rollout.error,
                cells=[result.status for result in rollout.results],
                answer=None,
                correct=None,
                messages=self.solver.messages(problem.asked, rollout),
                tokens=rollout.n_tokens,
                sampled_tokens=rollout.n_sampled,
                prompt_tokens=rollout.n_prompt_tokens or _estimate(prompt, problem.record.tools),
                seconds=round(time.monotonic() - began, 3),
            )
            if rollout.end in UNANSWERED or contest.is_decided:
                return sample
            if not session:  # The marking holds nothing, so let the next request go out.
                slot.close()
            mark = self.task.mark(problem, rollout, session)
        return mark.given_to(sample) if contest.vote(mark.answer) else sample

    def _started(self, executor: Executor) -> tuple[RolloutLoop, threading.Semaphore]:
        with _starting:
            if self._running is None:
                loop = self.solver.loop(executor, self.concurrency, self.task.tools)
                self._running = loop, threading.Semaphore(self.concurrency)
            return self._running


def _estimate(prompt: Prompt, tools: list[dict[str, Any]] | None) -> int:
    """A prompt's tokens, for a server that gives no count or whose reply we cut short."""
    texts = [Turn.read(message).text for message in as_messages(prompt)]
    return estimate_tokens("".join([*texts, *map(json.dumps, tools or ())]))


class ContestResult(NamedTuple):
    """All attempts at one question, the first that gave the winning answer, and its votes."""

    attempts: list[Sample]
    winner: Sample | None
    n_votes: int


def hold_contest(solver: Solver, quota: Quota, question: str, seed: int | None) -> ContestResult:
    """Treat one question as a row of a file, with all of its attempts under way at once."""
    if not (quota.agree or quota.deadline):
        raise InputError("-n needs a file of problems, unless --agree or --deadline is given.")
    if not is_installed():
        _log.warning("answers such as 1/2 and 0.5 vote apart, for lack of the 'grade' extra.")
    record = SolveRecord(rollouts=[], problem=question)
    problem = Problem(Row(0, "the question", {}), {QUESTION: question}, record)
    with closing(MathsTask(solver)) as task, Executor(solver.cfg) as executor:
        votes = Sampler(solver, task, quota, seed, quota.samples).fill(executor, problem)
        answer, n_votes = votes.leader if votes else (None, 0)
    winners = (each for each in record.rollouts if answer is not None and each.answer == answer)
    return ContestResult(record.rollouts, next(winners, None), n_votes)
