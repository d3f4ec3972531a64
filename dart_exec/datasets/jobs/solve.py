"""The work of `dart-exec solve`: samples solutions to each problem, grades them and votes."""

import hashlib
import json
import logging
import math
import threading
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...config import dialect_of
from ...config.tool_schema import tool_schema
from ...errors import InputError
from ...execution.executor import Executor
from ...execution.workers import sessions_at_once
from ...grading.grader import Grade, Grader, is_installed
from ...rollouts.loop import RolloutLoop
from ...rollouts.rollout import Rollout
from ...rollouts.sampling import Preferred
from ...support.threads import in_order, in_thread
from ..io.fields import SOLVE_COLUMN
from ..io.reference import ReferenceReader, split_meaning
from ..io.roles import NONE, RoleFinder
from ..io.row import Row, encode
from ..questions import Solver, has_finished, response_of
from ..runner.batch import Batch
from ..runner.job import Job, RowResult
from ..runner.origin import Origin, without_secrets
from ..runner.resumable import stored_settings
from ..templates import QUESTION, filled
from ..votes import Contest, Votes
from .problem_template import ProblemTemplate, plan_template
from .reading import Reading, reference_reading, stored_answer_field
from .samples import UNANSWERED, Sample, SolveRecord, check_same_reference

_log = logging.getLogger(__name__)

_FIRST_WAVE = 8
_SAMPLING = ("api", "temperature", "top_p", "max_tokens", "stop", "seed", "use_code", "extra_body")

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


@dataclass
class SolveJob(Job[SolveRecord]):
    """Samples solutions for each row, until its quota is met."""

    solver: Solver
    problems: ProblemTemplate | None
    """None for one question, which comes from no row."""
    references: ReferenceReader | None
    quota: Quota
    concurrency: int
    answer_field: str | None = None

    name = "Solve"
    record_type = SolveRecord
    column = SOLVE_COLUMN
    may_grow = ("samples", "keep_correct")

    def __post_init__(self) -> None:
        if self.quota.keep_correct and not self.references:
            raise InputError(
                "--keep-correct needs reference answers: name them with --answer-field."
            )
        self.concurrency = sessions_at_once(self.cfg, self.concurrency)
        # Voting needs the grader too, to count 1/2 and 0.5 as one answer.
        can_grade = self.references or is_installed()
        self._grader = Grader(self.cfg, strict=self.solver.strict) if can_grade else None
        self._running: tuple[RolloutLoop, threading.Semaphore] | None = None

    def work(
        self, executor: Executor, row: Row, earlier: SolveRecord | None
    ) -> RowResult[SolveRecord]:
        record = SolveRecord(rollouts=earlier.answered if earlier else [], run=self._origin())
        values = self._read(row, record)
        self.sample(executor, record, values, row.index)
        return self.done(row, record)

    def _origin(self) -> Origin:
        settings = self.settings() | {"extra_body": without_secrets(self.solver.extra_body)}
        sampling = {name: settings[name] for name in _SAMPLING}
        return Origin.of(self.cfg, model=self.solver.model, sampling=sampling)

    def _read(self, row: Row, record: SolveRecord) -> dict[str, str]:
        """Put the row's problem and reference in `record`, and return the template's values."""
        assert self.problems
        record.problem, values = self.problems.read(row)
        if self.references:
            record.set_reference(self.references.read(row))
        return values

    def reading(self, row: Row) -> Reading:
        assert self.problems
        paths = dict.fromkeys([*self.problems.reader.parts(row), *self.problems.named])
        label = f"its problem, from {', '.join(map(repr, paths))}"
        problem, values = self.problems.read(row)
        text = filled(self.problems.template, values) if self.problems.named else problem
        return {label: text} | reference_reading(self.references, row)

    def sample(
        self, executor: Executor, record: SolveRecord, values: Mapping[str, str], row_index: int
    ) -> Votes:
        """Add solutions to `record` until its quota is met, and return the votes for them."""
        with _starting:
            if self._running is None:
                loop = self.solver.loop(executor, self.concurrency)
                self._running = loop, threading.Semaphore(self.concurrency)
        if self.solver.api == "tools" and self.solver.sampling.use_code:
            record.tools = [tool_schema(self.cfg)]
        contest = Contest(self.quota.agree, self.quota.deadline, Votes(self._grader))
        numbers = self._missing(record)
        kept = self._kept_samples(row_index, numbers)
        for sample in [*record.rollouts, *kept.values()] if self.quota.agree else ():
            contest.vote(sample.answer)

        def draw(number: int) -> Sample:
            if number in kept:
                return kept[number]
            sample = self._draw(contest, row_index, record, values, number)
            # An only sample, or one that ends the contest, is about to be kept with its row.
            ends_row = self.quota.samples == 1 or contest.is_decided
            if self.pending and not ends_row and sample.end not in UNANSWERED:
                part = SolveRecord(rollouts=[sample])
                self.pending.add(row_index, "parts", encode(part.to_stored()))
            return sample

        while wave := numbers[: self.quota.next_wave(record)]:
            drawn = in_order(lambda n: in_thread(partial(draw, n)), wave, self.concurrency)
            record.rollouts = sorted([*record.rollouts, *drawn], key=lambda sample: sample.sample)
            numbers = numbers[len(wave) :]
        # Count again in the samples' order, so that a tie does not go to the fastest attempt.
        votes = Votes(self._grader)
        if self.quota.keep_correct:
            record.quota = self.quota.right_wanted(record.verdicts)
        else:
            record.count_votes(votes)
        return votes

    def _kept_samples(self, row_index: int, numbers: list[int]) -> dict[int, Sample]:
        """Those of the samples that had ended when an earlier attempt at this row was stopped."""
        samples: list[Sample] = []
        for line in self.pending.read(row_index, "parts") if self.pending else ():
            with suppress(json.JSONDecodeError, UnicodeError):  # Draw a damaged sample again.
                if part := SolveRecord.from_stored(json.loads(line)):
                    samples += part.rollouts
        return {sample.sample: sample for sample in samples if sample.sample in numbers}

    def reread(self, line: bytes) -> RowResult[SolveRecord] | None:
        result = super().reread(line)
        # Work the quota out again, because a resumed run may have raised --keep-correct.
        if result and isinstance(record := result.record, SolveRecord) and self.quota.keep_correct:
            record.quota = self.quota.right_wanted(record.verdicts)
        return result

    def is_from(self, line: bytes, row: Row) -> bool:
        is_from = super().is_from(line, row)
        if is_from and (done := self.reread(line)) and isinstance(done.record, SolveRecord):
            assert self.problems
            done.record.fill_from(
                row, replace(self.problems.reader, is_exact=True), self.references
            )
            self._check_same_problem(done.record, row)
            check_same_reference(done.record, row, self.references)
        return is_from

    def _check_same_problem(self, record: SolveRecord, row: Row) -> None:
        assert self.problems
        reader, now = self.problems.reader, None
        with suppress(InputError):
            now = self.problems.read(row).problem
        if now != record.problem:
            advice = "with no --field" if reader.is_exact else f"with --field {self.field}"
            raise InputError(
                f"Cannot resume: the earlier run made the problem of {row.place} from other"
                f" columns. Start again with --overwrite in place of --resume, or resume {advice}"
                " to go on as it did."
            )

    def _missing(self, record: SolveRecord) -> list[int]:
        taken = {sample.sample for sample in record.answered}
        return [number for number in range(self.quota.samples) if number not in taken]

    def _draw(
        self,
        contest: Contest,
        row_index: int,
        record: SolveRecord,
        values: Mapping[str, str],
        number: int,
    ) -> Sample:
        seed = None if self.seed is None else self.seed + row_index * self.quota.samples + number
        assert self._running
        loop, slots = self._running
        with slots:
            began = time.monotonic()
            rollout = loop.run(self.solver.prompt(values), seed, deadline=contest.deadline())
        sample = Sample(
            sample=number,
            text=rollout.text,
            end=rollout.end,
            error=rollout.error,
            cells=[result.status for result in rollout.results],
            answer=None,
            correct=None,
            messages=self.solver.messages(values, rollout),
            tokens=rollout.n_tokens,
            sampled_tokens=rollout.n_sampled,
            seconds=round(time.monotonic() - began, 3),
        )
        if rollout.end in UNANSWERED or contest.is_decided:
            return sample
        grade = self._grade(rollout, record)
        if contest.vote(grade.answer):
            sample.answer, sample.source, sample.correct = grade.answer, grade.source, grade.correct
        return sample

    def _grade(self, rollout: Rollout, record: SolveRecord) -> Grade:
        if self._grader and record.reference:
            is_whole = has_finished(rollout.end, bool(record.tools))
            return self._grader.grade(
                response_of(rollout),
                record.reference,
                has_finished=is_whole,
                options=record.options,
            )
        found = self.solver.answer(rollout)
        return Grade(None, found.answer, found.source)

    def is_unfinished(self, record: SolveRecord) -> bool:
        return bool(self._missing(record)) and self.quota.next_wave(record) > 0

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
            "template_columns": self.problems.named if self.problems else (),
            "system": self.solver.system,
            "extra_body": _digest(body) if (body := self.solver.extra_body) else {},
            "strict": self.solver.strict,
            **asdict(self.quota),
        }

    def width(self, workers: int) -> int:
        # Take twice the rows needed to fill `concurrency`, because a row stays open until its
        # slowest sample ends.
        first_wave = min(self.quota.samples, self.quota.next_wave(SolveRecord(rollouts=[])))
        return 2 * math.ceil(self.concurrency / first_wave)

    def close(self) -> None:
        if self._grader:
            self._grader.close()


def _digest(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def plan_solve(
    solver: Solver,
    quota: Quota,
    batch: Batch,
    field: str | None,
    answer_field: str | None,
    seed: int | None,
    concurrency: int,
) -> SolveJob:
    """The job for a file of problems, with the columns that were not named found in its rows."""
    sample, dialect = batch.source.sample, dialect_of(solver.cfg)
    roles = RoleFinder(sample, field, answer_field)
    answer_field = _reference_column(batch, roles, answer_field)
    earlier, column = (
        batch.earlier_setting("field"),
        answer_field and split_meaning(answer_field)[0],
    )
    problems = plan_template(sample, roles, dialect, field, earlier, solver.template, column)
    roles.check()
    references = ReferenceReader(answer_field, sample) if answer_field else None
    field, stored = ",".join(problems.reader.fields), stored_answer_field(batch, references)
    parts = solver, problems, references, quota, concurrency, stored
    return SolveJob(solver.cfg, field, seed, *parts)


def _reference_column(batch: Batch, roles: RoleFinder, given: str | None) -> str | None:
    if given is None and (earlier := batch.earlier_setting("answer_field", "")) != "":
        given = earlier or NONE
    field = roles.reference(given, is_needed=False)
    if not given and field not in (None, "answer") and not is_installed():
        _log.warning("nothing is graded against %r, for lack of the 'grade' extra.", field)
        return None
    return field


def default_temperature(quota: Quota, resumed: Path | None) -> float:
    """0 for one sample and 1 for several. `resumed` is the output that the run continues."""
    stored = stored_settings(resumed) if resumed else {}
    if stored.get("samples") == 1 < quota.samples and stored.get("temperature") == 0:
        raise InputError("Cannot add samples to a greedy run: they would all be the same.")
    return Preferred(quota.samples > 1)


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
    job = SolveJob(solver.cfg, "", seed, solver, None, None, quota, quota.samples)
    with closing(job), Executor(solver.cfg) as executor:
        answer, n_votes = job.sample(executor, record, {QUESTION: question}, 0).leader
    winners = (each for each in record.rollouts if answer is not None and each.answer == answer)
    return ContestResult(record.rollouts, next(winners, None), n_votes)
