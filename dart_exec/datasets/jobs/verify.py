"""The job of `dart-exec verify`: runs a transcript again, and judges what it had recorded."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from os.path import commonprefix
from typing import NamedTuple

from ...config import as_config
from ...dialects.outputs import escape, output_text
from ...execution.executor import Executor
from ...result import CellResult, Status
from ...transcripts.pairing import read_turns, stray_outputs
from ..io.fields import parts_of
from ..io.ipynb import printed_by
from ..io.reader import Row
from ..runner.job import Done, Job, Record
from . import output_match

_KEPT_CHARS = 4000
_NOT_THE_CODES_FAULT = ("ModuleNotFoundError", "PermissionError")
_RECORDED_TIMEOUT = re.compile(r"\b(timed out|timeout ?error|KeyboardInterrupt)\b", re.IGNORECASE)
_CHANCE = re.compile(r"rand|choice|shuffle|sample|rvs", re.IGNORECASE)
_SETS = re.compile(r"set\(|free_symbols|\.atoms\(|\{[^:{}]{1,200}(?:,| for )[^:{}]{1,999}\}")
_MORE_SEEDS = 8  # A coin that is tossed once agrees with itself this often one time in 256.


class Verdict(StrEnum):
    """From the best to the worst. A row has the worst of its outputs'."""

    SAME = "same"
    FORM = "same_but_for_form"
    NOT_CHECKED = "not_checked"
    NOT_REPEATABLE = "not_repeatable"
    DIFFERENT = "different"


Verdicts = dict[int, tuple[Verdict, str]]
"""By a cell's index, with the reason."""


class Claim(NamedTuple):
    code: str
    recorded: str | None
    is_whole: bool = True
    """False if the text ended inside the output block."""
    must_pass: bool = False
    """A notebook's cell that was never run claims nothing, except that it raises nothing."""


@dataclass
class Verify(Job):
    column = "dart_exec_verify"

    def __post_init__(self) -> None:
        self._uncut = as_config(self.cfg)
        self._uncut.trunc_len = None

    def read(self, row: Row) -> tuple[list[Claim], list[Record]]:
        """Its claims, and an entry for each output block of the model's that answers no cell."""
        markers, parts = self.cfg.markers, parts_of(row, self.field)
        turns = read_turns(markers, parts)
        claims = [
            Claim(turn.cell.code, turn.output.body, turn.output.closed)
            if turn.output and turn.is_answered
            else Claim(turn.cell.code, None)
            for turn in turns
        ]
        return claims, [_stray(n, block.body) for n, block in stray_outputs(markers, parts, turns)]

    def work(self, executor: Executor, row: Row, earlier: Record | None) -> Done:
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
        outputs = [self._entry(n, claims[n], results[n], *verdicts[n]) for n in verdicts]
        outputs += strays
        worst = max((e["verdict"] for e in outputs), key=list(Verdict).index, default="no_outputs")
        return self.done(row, {"verdict": worst, "outputs": outputs})

    def _run(self, executor: Executor, claims: list[Claim], attempt: int) -> list[CellResult]:
        seed = None if self.cfg.kernelspec else (self.seed or 0) + attempt
        with executor.session(seed) as session:
            return [session.run(claim.code) for claim in claims]

    def _judge(self, claim: Claim, result: CellResult, excuse: str) -> tuple[Verdict, str]:
        if result.notice:  # It was stopped, so whatever it printed is not its output.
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
        shown = output_text(self.cfg, result)
        if recorded in (shown.strip(), escape(self.cfg.markers, shown).strip()):
            return Verdict.SAME
        real = output_match.tidy(output_text(self._uncut, result))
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
            was_stopped = any(result.notice for result in again)
            for n in [] if was_stopped else differing:
                one, other = (
                    output_match.tidy(output_text(self._uncut, r[n])) for r in (results, again)
                )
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
                real = output_text(self._uncut, result)
                if output_match.only_words_moved(
                    output_match.tidy(claim.recorded or ""), output_match.tidy(real)
                ):
                    verdicts[n] = Verdict.NOT_CHECKED, "only its order differs, as a set's may"

    def _entry(
        self, index: int, claim: Claim, result: CellResult, verdict: Verdict, why: str
    ) -> Record:
        entry: Record = {"cell": index + 1, "verdict": verdict}
        if verdict is not Verdict.SAME:
            recorded, real = (claim.recorded or "").strip(), output_text(self._uncut, result)
            # Keep the stretch where they part, however long they agreed before it.
            start = max(0, len(commonprefix([recorded, real])) - _KEPT_CHARS // 2)  # noqa: RUF071
            entry |= {"reason": why, "code": _excerpt(claim.code, 0)}
            entry |= {"recorded": _excerpt(recorded, start), "actual": _excerpt(real, start)}
        return entry

    def count(self, record: Record, counts: Counter[str]) -> None:
        counts.update(output["verdict"] for output in record.get("outputs", ()))


@dataclass
class VerifyNotebook(Verify):
    """Its one row is a notebook."""

    def read(self, row: Row) -> tuple[list[Claim], list[Record]]:
        cells = [cell for cell in row.data["cells"] if cell["cell_type"] == "code"]
        claims = [
            Claim(cell["source"], printed_by(cell), must_pass=True)
            for cell in cells
            if cell["source"].strip()
        ]
        return claims, []

    def done(self, row: Row, record: Record) -> Done:
        return super().done(Row(row.index, row.place, {}), record)


def _stray(n_cells: int, recorded: str) -> Record:
    return {
        "cell": n_cells,
        "verdict": Verdict.NOT_CHECKED,
        "reason": "no cell of its own comes before it",
        "code": "",
        "recorded": _excerpt(recorded.strip(), 0),
        "actual": "",
    }


def _obstacle(result: CellResult) -> str:
    if result.status not in (Status.OK, Status.ERROR):
        return str(result.status)
    return result.error if output_match.exception_name(result) in _NOT_THE_CODES_FAULT else ""


def _excerpt(text: str, start: int) -> str:
    end = start + _KEPT_CHARS
    return "[...]" * (start > 0) + text[start:end] + "[...]" * (len(text) > end)
