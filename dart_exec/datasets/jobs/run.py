"""The job of `dart-exec run`: adds an output block after each cell that lacks one."""

from dataclasses import dataclass
from typing import Any

from ...config import CodeExecCfg, dialect_of
from ...config.guess import check_dialect
from ...execution.executor import Executor
from ...execution.fill_outputs import Filled, fill
from ...result import Status
from ...support.textio import encode_like
from ...transcripts.pairing import Part
from ..io.chats import Transcript, samples_in, with_samples
from ..io.columns import value_at, with_value
from ..io.fields import transcripts_of
from ..io.row import Row, encode
from ..io.source import Source
from ..runner.job import Job, Record, RowResult


class RunRecord(Record):
    """The statuses of the cells that were run in a row, and how many `max_n_calls` left unrun."""

    cells: tuple[Status, ...] = ()
    capped: int = 0


@dataclass
class RunJob(Job[RunRecord]):
    """Fills in the outputs of each row's transcripts. `replace` renews existing outputs too."""

    replace: bool

    name = "Run"
    record_type = RunRecord

    def work(self, executor: Executor, row: Row, earlier: RunRecord | None) -> RowResult[RunRecord]:
        record, samples = RunRecord(), []
        for transcript in transcripts_of(row, self.field, dialect_of(self.cfg)):
            with executor.session(self.seed) as session:
                filled = fill(session, self.cfg, transcript.parts, self.replace)
            record.cells += tuple(result.status for result in filled.results)
            record.capped += filled.capped
            samples.append(transcript.filled(filled.texts, filled.replies))
        if samples == samples_in(old := value_at(row.data, self.field)):
            return self.done(row, record)
        return RowResult(
            encode(with_value(row.data, self.field, with_samples(old, samples))), record
        )

    def untouched(self, data: dict[str, Any]) -> object:
        """The other columns, and each transcript's code and the text before its first cell."""
        dialect, unchanged = dialect_of(self.cfg), []
        for sample in samples_in(value_at(data, self.field)):
            parts = Transcript(sample, dialect).parts
            pairs = dialect.pairs(parts)
            end = pairs[0].cell.start if pairs and not pairs[0].cell_part else None
            unchanged.append([parts and parts[0].text[:end], [pair.cell.code for pair in pairs]])
        return with_value(data, self.field, unchanged) if unchanged else data

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"replace": self.replace}


def run_transcript(
    cfg: CodeExecCfg, source: Source, replace: bool, seed: int | None
) -> tuple[bytes, Filled]:
    """Fill a file that is one transcript. All of its other bytes stay as they are."""
    text = source.text()
    check_dialect(dialect_of(cfg), text, source.path)
    with Executor(cfg) as executor, executor.session(seed) as session:
        filled = fill(session, cfg, [Part(text)], replace)
    return encode_like(filled.texts[0], source.file.head), filled
