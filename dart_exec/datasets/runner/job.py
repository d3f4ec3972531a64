"""A job turns one row into one line of output. This runs a job over rows on this machine."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

from ...config import CodeExecCfg
from ...errors import ConfigError, InputError
from ...execution.executor import Executor
from ...execution.runtime import sessions_at_once
from ...support.threads import in_thread
from ..io.reader import Row, encode

Record = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Done:
    line: bytes
    record: Record
    """What the job found. With `column` set it is in the line too, where a resumed run reads it."""


@dataclass
class Job(ABC):
    """It pickles until it is first used, so that it can be sent to other machines."""

    cfg: CodeExecCfg
    field: str
    seed: int | None

    column: ClassVar[str | None] = None

    @abstractmethod
    def work(self, executor: Executor, row: Row, earlier: Record | None) -> Done:
        """`earlier` is the row's record from a run that has left it unfinished."""

    @abstractmethod
    def count(self, record: Record, counts: Counter[str]) -> None: ...

    def is_unfinished(self, record: Record) -> bool:
        return False

    def settings(self) -> Record:
        """All that decides the output. A run is resumed only under the same."""
        local = ("max_n_workers", "max_sessions", "scratch_dir")
        cfg = {name: value for name, value in vars(self.cfg).items() if name not in local}
        return {"job": type(self).__name__, "field": self.field, "seed": self.seed, **cfg}

    def width(self) -> int:
        """How many rows to have under way on one executor."""
        return sessions_at_once(self.cfg)

    def close(self) -> None:  # noqa: B027 (most jobs hold nothing)
        pass

    def __call__(self, executor: Executor, row: Row, earlier: Record | None = None) -> Done:
        try:
            return self.work(executor, row, earlier)
        except ConfigError:
            raise
        except InputError as error:
            return self.done(row, {"bad_row": f"{row.place}: {error}"})

    def done(self, row: Row, record: Record) -> Done:
        if self.column:
            kept = {"raw": row.raw} if row.fault else row.data
            return Done(encode(kept | {self.column: record}), record)
        unchanged = (
            encode(row.data) if row.raw is None else row.raw.encode(errors="surrogateescape")
        )
        return Done(unchanged, record)

    def reread(self, line: bytes) -> Done:
        return Done(line, json.loads(line)[self.column] if self.column else {})


@dataclass(frozen=True, slots=True)
class Pool:
    submit: Callable[[Row, Record | None], Future[Done]]
    width: int


@contextmanager
def local_pool(job: Job) -> Iterator[Pool]:
    try:
        with Executor(job.cfg) as executor:
            yield Pool(lambda *task: in_thread(lambda: job(executor, *task)), job.width())
    finally:
        job.close()
