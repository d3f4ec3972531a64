"""The job of `dart-exec run`: gives each cell that lacks one its output block."""

from dataclasses import dataclass
from typing import Any

from ...config import CodeExecCfg, dialect_of
from ...config.guess import check_dialect
from ...execution.executor import Executor
from ...execution.fill_outputs import Filled, fill
from ...result import Status
from ...support.textio import decode, encode_like
from ...transcripts.pairing import Part
from ..io.fields import parts_of, with_texts
from ..io.reader import Row, encode
from ..io.source import Source
from ..runner.job import Done, Job, Record


class RunRecord(Record):
    """The cells of one row that got an output in this run, and how many the cap kept from it."""

    cells: tuple[Status, ...] = ()
    capped: int = 0


@dataclass
class RunJob(Job[RunRecord]):
    """Fills the transcript in each row. With `replace` it renews the outputs that exist."""

    replace: bool

    name = "Run"
    record_type = RunRecord

    def work(self, executor: Executor, row: Row, earlier: RunRecord | None) -> Done[RunRecord]:
        parts = parts_of(row, self.field)
        with executor.session(self.seed) as session:
            filled = fill(session, self.cfg, parts, self.replace)
        statuses = tuple(result.status for result in filled.results)
        record = RunRecord(cells=statuses, capped=filled.capped)
        if not filled.results:
            return self.done(row, record)
        value = with_texts(row.data[self.field], filled.texts)
        return Done(encode(row.data | {self.field: value}), record)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"replace": self.replace}


def run_transcript(
    cfg: CodeExecCfg, source: Source, replace: bool, seed: int | None
) -> tuple[bytes, Filled]:
    """Fill a file that is one transcript. All of its other bytes stay as they are."""
    data = source.data()
    text = decode(data, source.path, "surrogateescape")
    check_dialect(dialect_of(cfg), text, source.path)
    with Executor(cfg) as executor, executor.session(seed) as session:
        filled = fill(session, cfg, [Part(text)], replace)
    return encode_like(filled.texts[0], data), filled
