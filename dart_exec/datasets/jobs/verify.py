"""The job of `dart-exec verify`: runs a transcript again, and judges what it had recorded."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from os.path import commonprefix
from typing import Literal, NamedTuple

from ...config import CodeExecCfg, dialect_of
from ...config.guess import check_dialect
from ...execution.executor import Executor
from ...result import CellResult, Status
from ...transcripts.pairing import stray_outputs
from ..io.fields import parts_of, transcript_field
from ..io.ipynb import printed_by, read_notebook
from ..io.reader import Row
from ..io.source import Source
from ..runner.job import BadRow, Done, Job, Record
from . import output_match

_KEPT_CHARS = 4000
_NOT_THE_CODES_FAULT = ("ModuleNotFoundError", "PermissionError")
_RECORDED_TIMEOUT = re.compile(r"\b(timed out|timeout ?error|KeyboardInterrupt)\b", re.IGNORECASE)
_CHANCE = re.compile(r"rand|choice|shuffle|sample|rvs", re.IGNORECASE)
_SETS = re.compile(r"set\(|free_symbols|\.atoms\(|\{[^:{}]{1,200}(?:,| for )[^:{}]{1,999}\}")
_MORE_SEEDS = 8  # A coin that is tossed once agrees with itself this often one time in 256.


class Verdict(StrEnum):
    """How a recorded output compares with the real one, from the best to the worst."""

    SAME = "same"
    FORM = "same_but_for_form"
    NOT_CHECKED = "not_checked"
    NOT_REPEATABLE = "not_repeatable"
    DIFFERENT = "different"


Verdicts = dict[int, tuple[Verdict, str]]
"""By a cell's index, with the reason."""


class Claim(NamedTuple):
    """A cell, and what the transcript says that it printed."""

    code: str
    recorded: str | None
    is_whole: bool = True
    """False if the text ended inside the output block."""
    must_pass: bool = False
    """A notebook's cell that was never run claims nothing, except that it raises nothing."""


class Finding(Record):
    """The verdict on one recorded output. Unless that is `same`, it says what was compared."""

    cell: int
    verdict: Verdict
    reason: str = ""
    code: str = ""
    recorded: str = ""
    actual: str = ""


class VerifyRecord(Record):
    """The findings in one row, and the worst of their verdicts."""

    verdict: Verdict | Literal["no_outputs"]
    outputs: list[Finding]


@dataclass
class VerifyJob(Job[VerifyRecord]):
    """Runs each row's cells again, and compares their outputs with the recorded ones."""

    name = "Verify"
    record_type = VerifyRecord
    column = "dart_exec_verify"

    def __post_init__(self) -> None:
        self._dialect = dialect_of(self.cfg)
        self._uncut = replace(self._dialect.wording, trunc_len=None)

    def read(self, row: Row) -> tuple[list[Claim], list[Finding]]:
        """Its claims, and a finding for each output block of the model's that answers no cell."""
        parts = parts_of(row, self.field)
        pairs = self._dialect.pairs(parts)
        claims = [
            Claim(pair.cell.code, pair.output.body, pair.output.closed)
            if pair.output and pair.is_answered
            else Claim(pair.cell.code, None)
            for pair in pairs
            if not pair.call.error
        ]
        strays = stray_outputs(self._dialect.blocks, parts, pairs)
        return claims, [_stray(n, block.body) for n, block in strays]

    def work(
        self, executor: Executor, row: Row, earlier: VerifyRecord | None
    ) -> Done[VerifyRecord]:
        claims, strays = self.read(row)
        while claims and claims[-1].recorded is None and not claims[-1].must_pass:
            claims.pop()
        results = self._run(executor, claims, 0)
        verdicts: Verdicts = {}
        doubt = ""
        for index, (claim, result) in enumerate(zip(claims, results, strict=True)):
            obstacle = _obstacle(result)
            if claim.recorded is not None or claim.must_pass:
                verdicts[index] = self._judge(claim, result, obstacle or doubt)
            excused = verdicts.get(index, (Verdict.NOT_CHECKED,))[0] is Verdict.NOT_CHECKED
            if excused and (obstacle or index in verdicts) and self.cfg.state == "kept":
                doubt = doubt or f"cell {index + 1} was not checked, and this one may depend on it"
        self._try_other_seeds(executor, claims, results, verdicts)
        self._excuse_set_orders(claims, results, verdicts)
        findings = [self._finding(n, claims[n], results[n], *verdicts[n]) for n in verdicts]
        findings += strays
        worst = max((each.verdict for each in findings), key=list(Verdict).index, default=None)
        return self.done(row, VerifyRecord(verdict=worst or "no_outputs", outputs=findings))

    def _run(self, executor: Executor, claims: list[Claim], attempt: int) -> list[CellResult]:
        seed = None if self.cfg.kernelspec else (self.seed or 0) + attempt
        with executor.session(seed) as session:
            return [session.run(claim.code) for claim in claims]

    def _judge(self, claim: Claim, result: CellResult, excuse: str) -> tuple[Verdict, str]:
        if result.recovery:  # It was stopped, so whatever it printed is not its output.
            return Verdict.NOT_CHECKED, excuse
        if claim.recorded is None:
            verdict = Verdict.SAME if result.status is Status.OK else Verdict.DIFFERENT
        else:
            recorded = claim.recorded.replace("\r\n", "\n").strip()
            verdict = self._compare(recorded, claim.is_whole, result)
        if _RECORDED_TIMEOUT.search(claim.recorded or ""):
            excuse = excuse or "the record is of a timeout"
        if verdict is Verdict.DIFFERENT and excuse:
            return Verdict.NOT_CHECKED, excuse
        return verdict, ""

    def _compare(self, recorded: str, is_whole: bool, result: CellResult) -> Verdict:
        shown = self._dialect.render(result)
        if recorded in (shown.strip(), self._dialect.escape(shown).strip()):
            return Verdict.SAME
        real = output_match.tidy(self._uncut.render(result))
        is_silent = result.status is Status.OK and not (result.stdout + result.stderr).strip()
        is_form = any(
            output_match.same_values(reading, real)
            or (is_silent and not reading)
            or (not is_whole and real.startswith(reading))
            or output_match.is_truncation(self.cfg, reading, real)
            or output_match.same_exception(self.cfg, reading, result)
            for reading in output_match.readings(recorded)
        )
        return Verdict.FORM if is_form else Verdict.DIFFERENT

    def _try_other_seeds(
        self,
        executor: Executor,
        claims: list[Claim],
        results: list[CellResult],
        verdicts: Verdicts,
    ) -> None:
        uses_chance = any(_CHANCE.search(claim.code) for claim in claims)
        for attempt in range(1, 1 + (_MORE_SEEDS if uses_chance else 1)):
            differing = [n for n, (verdict, _) in verdicts.items() if verdict is Verdict.DIFFERENT]
            if not differing:
                return
            again = self._run(executor, claims[: differing[-1] + 1], attempt)
            was_stopped = any(result.recovery for result in again)
            for n in [] if was_stopped else differing:
                one, other = (output_match.tidy(self._uncut.render(r[n])) for r in (results, again))
                if not output_match.same_values(one, other):
                    verdicts[n] = Verdict.NOT_REPEATABLE, "it changes from run to run"

    def _excuse_set_orders(
        self, claims: list[Claim], results: list[CellResult], verdicts: Verdicts
    ) -> None:
        """Another seed cannot show these: the hash seed is the same in every session."""
        uses_sets = False
        for n, (claim, result) in enumerate(zip(claims, results, strict=True)):
            uses_sets = uses_sets or bool(_SETS.search(claim.code))
            if uses_sets and verdicts.get(n) == (Verdict.DIFFERENT, ""):
                real = self._uncut.render(result)
                if output_match.only_words_moved(
                    output_match.tidy(claim.recorded or ""), output_match.tidy(real)
                ):
                    verdicts[n] = Verdict.NOT_CHECKED, "only its order differs, as a set's may"

    def _finding(
        self, index: int, claim: Claim, result: CellResult, verdict: Verdict, why: str
    ) -> Finding:
        if verdict is Verdict.SAME:
            return Finding(cell=index + 1, verdict=verdict)
        recorded, real = (claim.recorded or "").strip(), self._uncut.render(result)
        # Keep the stretch where they part, however long they agreed before it.
        start = max(0, len(commonprefix([recorded, real])) - _KEPT_CHARS // 2)  # noqa: RUF071
        return Finding(
            cell=index + 1,
            verdict=verdict,
            reason=why,
            code=_excerpt(claim.code, 0),
            recorded=_excerpt(recorded, start),
            actual=_excerpt(real, start),
        )


@dataclass
class VerifyNotebookJob(VerifyJob):
    """Verifies one row, which is a whole notebook."""

    name = "VerifyNotebook"

    def read(self, row: Row) -> tuple[list[Claim], list[Finding]]:
        cells = [cell for cell in row.data["cells"] if cell["cell_type"] == "code"]
        claims = [
            Claim(cell["source"], printed_by(cell), must_pass=True)
            for cell in cells
            if cell["source"].strip()
        ]
        return claims, []

    def done(self, row: Row, record: VerifyRecord | BadRow) -> Done[VerifyRecord]:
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


def _obstacle(result: CellResult) -> str:
    if result.status not in (Status.OK, Status.ERROR):
        return str(result.status)
    return result.error if result.exception in _NOT_THE_CODES_FAULT else ""


def _excerpt(text: str, start: int) -> str:
    end = start + _KEPT_CHARS
    return ("[...]" if start else "") + text[start:end] + ("[...]" if len(text) > end else "")
