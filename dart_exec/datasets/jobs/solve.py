"""The job of `dart-exec solve`: has each row's problem sampled, and records the solutions."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from ...errors import InputError
from ...execution.executor import Executor
from ...rollouts.sampling import Preferred
from ..io.fields import SOLVE_COLUMN
from ..io.row import Row, encode
from ..runner.job import Job, RowResult
from ..runner.origin import Origin, without_secrets
from ..runner.resumable import stored_settings
from .samples import Sample, SolveRecord
from .sampling import Quota, Sampler
from .tasks.task import TaskFault

_SAMPLING = ("api", "temperature", "top_p", "max_tokens", "stop", "seed", "use_code", "extra_body")


@dataclass
class SolveJob(Job[SolveRecord]):
    """Samples solutions for each row, until its quota is met."""

    sampler: Sampler

    name = "Solve"
    record_type = SolveRecord
    column = SOLVE_COLUMN
    may_grow = ("samples", "keep_correct")

    def __post_init__(self) -> None:
        self._task_settings = self.sampler.task.settings()
        solver = self.sampler.solver
        settings = self.settings() | {"extra_body": without_secrets(solver.extra_body)}
        sampling = {name: settings[name] for name in _SAMPLING}
        self._origin = Origin.of(self.cfg, model=solver.model, sampling=sampling)

    @classmethod
    def of(cls, sampler: Sampler) -> Self:
        return cls(sampler.solver.cfg, sampler.task.settings()["field"], sampler.seed, sampler)

    def work(
        self, executor: Executor, row: Row, earlier: SolveRecord | None
    ) -> RowResult[SolveRecord]:
        answered = earlier.answered if earlier else []
        try:
            problem = self.sampler.task.pose(row)
        except TaskFault as fault:
            record = earlier or SolveRecord(rollouts=[], run=self._origin)
            return self.done(row, record.model_copy(update={"fault": str(fault)}))
        problem.record.rollouts, problem.record.run = answered, self._origin
        if earlier and earlier.discarded:
            problem.record.discarded = earlier.discarded
        self.sampler.fill(executor, problem, self._kept_samples(row), partial(self._keep, row))
        return self.done(row, problem.record)

    def _keep(self, row: Row, sample: Sample) -> None:
        if self.pending:
            self.pending.add(row.index, "parts", encode(SolveRecord(rollouts=[sample]).to_stored()))

    def _kept_samples(self, row: Row) -> dict[int, Sample]:
        """The samples that had ended when an earlier attempt at this row was stopped."""
        samples: list[Sample] = []
        for line in self.pending.read(row.index, "parts") if self.pending else ():
            with suppress(json.JSONDecodeError, UnicodeError):  # Draw a damaged sample again.
                if part := SolveRecord.from_stored(json.loads(line)):
                    samples += part.rollouts
        return {sample.sample: sample for sample in samples}

    def reread(self, line: bytes) -> RowResult[SolveRecord] | None:
        result, quota = super().reread(line), self.sampler.quota
        # Work the quota out again, because a resumed run may have raised --keep-correct.
        if result and isinstance(record := result.record, SolveRecord) and quota.keep_correct:
            record.quota = quota.right_wanted(record.verdicts)
        return result

    def is_from(self, line: bytes, row: Row) -> bool:
        is_from = super().is_from(line, row)
        if is_from and (done := self.reread(line)) and isinstance(done.record, SolveRecord):
            self.sampler.task.check_same(done.record, row)
        return is_from

    def is_unfinished(self, record: SolveRecord) -> bool:
        return not self.sampler.quota.is_met(record)

    def settings(self) -> dict[str, Any]:
        solver = self.sampler.solver
        return super().settings() | {
            "model": solver.model,
            "api": solver.api,
            "template": solver.template,
            "max_tokens": solver.sampling.max_tokens,
            "temperature": solver.sampling.temperature,
            "top_p": solver.sampling.top_p,
            "stop": solver.sampling.stop,
            "use_code": solver.sampling.use_code,
            "system": solver.system,
            "extra_body": _digest(solver.extra_body) if solver.extra_body else {},
            "strict": solver.strict,
            **self._task_settings,
            **asdict(self.sampler.quota),
        }

    def width(self, workers: int) -> int:
        return self.sampler.width

    def close(self) -> None:
        self.sampler.task.close()


def _digest(body: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def default_temperature(quota: Quota, resumed: Path | None) -> float:
    """0 for one sample and 1 for several. `resumed` is the output that the run continues."""
    stored = stored_settings(resumed) if resumed else {}
    if stored.get("samples") == 1 < quota.samples and stored.get("temperature") == 0:
        raise InputError("Cannot add samples to a greedy run: they would all be the same.")
    return Preferred(quota.samples > 1)
