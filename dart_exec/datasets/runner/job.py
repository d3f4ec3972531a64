"""A job turns one row into one line of output, and a typed record of what it found."""

import dataclasses
import json
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

from pydantic import BaseModel

from ...config import FACTS, CodeExecCfg
from ...errors import ConfigError, InputError, SessionLost
from ...execution.executor import Executor
from ...execution.workers import sessions_at_once
from ...stored import RECORD, NewerFormat
from ..io.row import Row, encode
from .pending import Pending

_RETRIES = 2


class Record(BaseModel):
    """What a job found in one row. Only the fields that were set are written."""

    def to_stored(self) -> dict[str, Any]:
        return RECORD.to_json(self.model_dump(exclude_unset=True))

    @classmethod
    def from_stored(cls, data: Any) -> Self | None:
        """Read a record of any release. Returns None if `data` is not a record of this kind."""
        try:
            return cls.model_validate(RECORD.from_json(data))
        except NewerFormat:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            return None


class BadRow(Record):
    """Says why a row could not be used. A bad row does not stop the other rows."""

    bad_row: str


R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class RowResult(Generic[R]):
    """A finished row: its line of output, and its record."""

    line: bytes
    record: R | BadRow


@dataclass
class Job(ABC, Generic[R]):
    """A command's work on each row. It can be pickled for other machines until its first use."""

    cfg: CodeExecCfg
    field: str
    seed: int | None
    pending: Pending | None = dataclasses.field(default=None, init=False)
    """Where the job may keep the finished parts of a row, under the row's index."""

    name: ClassVar[str]
    """The job's name in resume files. Changing it would make old runs impossible to resume."""
    record_type: ClassVar[type[Record]]
    column: ClassVar[str | None] = None
    """The output column that holds the record. A resumed run reads it back from there."""
    may_grow: ClassVar[tuple[str, ...]] = ()
    """The settings that a resumed run may raise."""

    @abstractmethod
    def work(self, executor: Executor, row: Row, earlier: R | None) -> RowResult[R]:
        """Process one row. `earlier` is its record if an earlier run left it unfinished."""

    def is_unfinished(self, record: R) -> bool:
        return False

    def settings(self) -> dict[str, Any]:
        """Everything that decides the output. A run can be resumed only if these are unchanged."""
        cfg = {name: value for name, value in vars(self.cfg).items() if FACTS[name].changes_output}
        if cfg["sandbox"] == "require":  # It decides only whether cells run, not what they print.
            cfg["sandbox"] = "auto"
        return {"job": self.name, "field": self.field, "seed": self.seed, **cfg}

    def width(self, workers: int) -> int:
        """How many rows to process at once on an executor with this many workers."""
        return sessions_at_once(self.cfg, 2 * workers)

    def close(self) -> None:
        """Release the job's resources."""

    def __call__(self, executor: Executor, row: Row, earlier: R | None = None) -> RowResult[R]:
        try:
            for _ in range(_RETRIES):
                with suppress(SessionLost):  # Try the row again on another server.
                    return self.work(executor, row, earlier)
            return self.work(executor, row, earlier)
        except (ConfigError, NewerFormat):
            raise
        except InputError as error:
            return self.done(row, BadRow(bad_row=f"{row.place}: {error}"))

    def done(self, row: Row, record: R | BadRow) -> RowResult[R]:
        """The result for a row whose own columns are unchanged. The record goes into `column`."""
        if self.column:
            kept = {"raw": row.raw} if row.fault else row.data
            return RowResult(encode(kept | {self.column: record.to_stored()}), record)
        if row.raw is None:
            return RowResult(encode({"bad_row": row.fault} if row.fault else row.data), record)
        return RowResult(row.raw.encode(), record)

    def reread(self, line: bytes) -> RowResult[R] | None:
        """Parse an output line of an earlier run. Returns None if the line is damaged."""
        try:
            stored = json.loads(line)[self.column] if self.column else {}
        except (ValueError, KeyError, TypeError, RecursionError):
            return None
        record = BadRow.from_stored(stored) or self.record_type.from_stored(stored)
        return RowResult(line, cast(R, record)) if record else None

    def is_from(self, line: bytes, row: Row) -> bool:
        """Whether a line of an earlier run was made from this row."""
        unworked = self.done(row, BadRow(bad_row="")).line
        try:
            return line == unworked or self._kept(line) == self._kept(unworked)
        except (ValueError, TypeError, AttributeError, RecursionError):
            return False

    def _kept(self, line: bytes) -> bytes:
        return encode(self.untouched(json.loads(line)))  # Compare as text, where NaN equals NaN.

    def untouched(self, data: dict[str, Any]) -> object:
        """The part of a row that this job does not change."""
        return {name: value for name, value in data.items() if name != self.column}
