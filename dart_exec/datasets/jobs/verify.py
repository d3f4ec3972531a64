"""The job of `dart-exec verify`: finds a row's recorded outputs, and has `Judge` check them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import commonprefix
from typing import Literal

from ...config import CodeExecCfg, dialect_of
from ...config.guess import check_dialect
from ...dialects.calls import json_object
from ...dialects.wording import joined
from ...execution.executor import Executor
from ...transcripts.pairing import Pair, stray_outputs
from ..io.fields import VERIFY_COLUMN, transcript_field, transcripts_of
from ..io.ipynb import printed_by, read_notebook
from ..io.row import Row
from ..io.source import Source
from ..runner.job import BadRow, Job, Record, RowResult
from ..runner.origin import Origin
from .verdicts import Claim, Judge, Judged, Verdict

_KEPT_CHARS = 4000


class Finding(Record):
    """The verdict on one recorded output. Unless it is `same`, the code and outputs are kept."""

    cell: int
    verdict: Verdict
    sample: int = 0
    reason: str = ""
    code: str = ""
    recorded: str = ""
    actual: str = ""


class VerifyRecord(Record):
    """The findings in one row, and the worst of their verdicts."""

    verdict: Verdict | Literal["no_outputs"]
    outputs: list[Finding]
    run: Origin | None = None


ClaimsAndStrays = tuple[list[Claim], list[Finding]]
"""A transcript's claims, and a finding for each output block that belongs to no cell."""


@dataclass
class VerifyJob(Job[VerifyRecord]):
    """Runs each row's cells again, and compares their outputs with the recorded ones."""

    name = "Verify"
    record_type = VerifyRecord
    column = VERIFY_COLUMN

    def read(self, row: Row) -> Iterator[ClaimsAndStrays]:
        dialect = dialect_of(self.cfg)
        for transcript in transcripts_of(row, self.field, dialect):
            pairs = dialect.pairs(transcript.parts)
            strays = stray_outputs(dialect.blocks, transcript.parts, pairs)
            claims = [_claim(pair) for pair in pairs if not pair.call.error]
            yield claims, [_stray(n, block.body) for n, block in strays]

    def work(
        self, executor: Executor, row: Row, earlier: VerifyRecord | None
    ) -> RowResult[VerifyRecord]:
        judge, readings = Judge(self.cfg, self.seed or 0), list(self.read(row))
        findings: list[Finding] = []
        for sample, (claims, strays) in enumerate(readings):
            while claims and claims[-1].recorded is None and not claims[-1].must_pass:
                claims.pop()
            for finding in (*map(_finding, judge.judge(executor, claims)), *strays):
                if len(readings) > 1:
                    finding.sample = sample
                findings.append(finding)
        worst = max((each.verdict for each in findings), key=list(Verdict).index, default=None)
        run = Origin.of(self.cfg)
        return self.done(
            row, VerifyRecord(verdict=worst or "no_outputs", outputs=findings, run=run)
        )


@dataclass
class VerifyNotebookJob(VerifyJob):
    """Verifies one row, which is a whole notebook."""

    name = "VerifyNotebook"

    def read(self, row: Row) -> Iterator[ClaimsAndStrays]:
        cells = [cell for cell in row.data["cells"] if cell["cell_type"] == "code"]
        claims = [
            Claim(cell["source"], printed_by(cell), must_pass=True)
            for cell in cells
            if cell["source"].strip()
        ]
        yield claims, []

    def done(self, row: Row, record: VerifyRecord | BadRow) -> RowResult[VerifyRecord]:
        return super().done(Row(row.index, row.place, {}), record)


def plan_verify(
    cfg: CodeExecCfg, source: Source, field: str | None, seed: int
) -> tuple[VerifyJob, Iterator[Row]]:
    """The job and the rows for a notebook, a file of rows, or one transcript."""
    name = source.path.name
    if source.path.suffix.lower() == ".ipynb":
        notebook = json.loads(json.dumps(read_notebook(source.text(), source.path)))
        return VerifyNotebookJob(cfg, "cells", seed), iter([Row(0, name, notebook)])
    if field or source.holds_rows():
        field = transcript_field(dialect_of(cfg), source.sample, field)
        return VerifyJob(cfg, field, seed), source.rows()
    check_dialect(dialect_of(cfg), text := source.text(), source.path)
    return VerifyJob(cfg, "text", seed), iter([Row(0, name, {"text": text})])


def _stray(n_cells: int, recorded: str) -> Finding:
    return Finding(
        cell=n_cells,
        verdict=Verdict.NOT_CHECKED,
        reason="no cell of its own comes before it",
        code="",
        recorded=_excerpt(recorded.strip(), 0),
        actual="",
    )


def _claim(pair: Pair) -> Claim:
    if not pair.output or not pair.is_answered:
        return Claim(pair.cell.code, None)
    recorded = pair.output.body
    # Many tools reply with a JSON object that holds stdout and stderr.
    if pair.is_bare and isinstance((streams := json_object(recorded)).get("stdout"), str):
        shown = (streams.get(key) for key in ("stdout", "result", "stderr", "error_message"))
        recorded = joined(*(str(each) for each in shown if each is not None))
    return Claim(pair.cell.code, recorded, pair.output.closed)


def _finding(judged: Judged) -> Finding:
    index, claim, real, verdict, why = judged
    if verdict is Verdict.SAME:
        return Finding(cell=index + 1, verdict=verdict)
    recorded = (claim.recorded or "").strip()
    # Keep the text around the first difference, however long the common prefix is.
    start = max(0, len(commonprefix([recorded, real])) - _KEPT_CHARS // 2)  # noqa: RUF071
    return Finding(
        cell=index + 1,
        verdict=verdict,
        reason=why,
        code=_excerpt(claim.code, 0),
        recorded=_excerpt(recorded, start),
        actual=_excerpt(real, start),
    )


def _excerpt(text: str, start: int) -> str:
    end = start + _KEPT_CHARS
    return ("[...]" if start else "") + text[start:end] + ("[...]" if len(text) > end else "")
