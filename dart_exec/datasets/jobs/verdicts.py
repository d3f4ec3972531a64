"""Runs a transcript's cells again, and compares their outputs with the recorded ones."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from ...config import CodeExecCfg, dialect_of
from ...errors import ExecutorError
from ...execution.executor import Executor
from ...execution.session import Session
from ...result import CellResult, Status, was_stopped
from . import output_match

_NOT_THE_CODES_FAULT = ("ModuleNotFoundError", "PermissionError")
RECORDED_TIMEOUT = re.compile(
    r"\b(timed? ?out after|timed out|timeout ?(error|exception|expired)|KeyboardInterrupt"
    r"|time ?limit ?(exceeded|of)|execution interrupted)\b|\[timeout\]|\Atimeout\W*\Z",
    re.IGNORECASE,
)
_RECORDED_LACK = re.compile(r"\bModuleNotFoundError\b|\bNo module named\b")
_CHANCE = re.compile(r"rand|choice|shuffle|sample|rvs", re.IGNORECASE)
_CLOCK = re.compile(r"\b(time|timeit|datetime|perf_counter)\b")
_SETS = re.compile(r"set\(|free_symbols|\.atoms\(|\{[^:{}]{1,200}(?:,| for )[^:{}]{1,999}\}")
# A cell that prints one coin toss gives the same output under 8 more seeds once in 256 times.
_MORE_SEEDS = 8
# A slower cell gets only one more seed: its output seldom has so few possible values.
_RETRY_SECONDS = 1


class Verdict(StrEnum):
    """How a recorded output compares with the real one, from the best to the worst."""

    SAME = "same"
    FORM = "same_but_for_form"
    NOT_CHECKED = "not_checked"
    NOT_REPEATABLE = "not_repeatable"
    DIFFERENT = "different"


class Claim(NamedTuple):
    """A cell, and what the transcript says that it printed."""

    code: str
    recorded: str | None
    is_whole: bool = True
    """False if the text ended inside the output block."""
    must_pass: bool = False
    """True for a notebook's cells. If one has no recorded output, it must at least not raise."""


class Judged(NamedTuple):
    """A claim with its verdict. `cell` is the cell's index in the transcript."""

    cell: int
    claim: Claim
    actual: str
    verdict: Verdict
    reason: str


class Judge:
    """Compares recorded outputs with real ones, under one config."""

    def __init__(self, cfg: CodeExecCfg, seed: int) -> None:
        self._cfg, self._dialect = cfg, dialect_of(cfg)
        self._uncut = replace(self._dialect.wording, trunc_len=None)
        self._seed = None if cfg.kernelspec else seed

    def judge(self, executor: Executor, claims: Sequence[Claim]) -> Iterator[Judged]:
        doubt, context = "", ""
        with executor.session(self._seed) as session, ExitStack() as stack:
            second = _SecondSession(executor, self._seed, claims, stack)
            for index, claim in enumerate(claims):
                result = session.run(claim.code)
                context = (context if self._cfg.state == "kept" else "") + claim.code + "\n"
                obstacle = _obstacle(result, claim)
                verdict, why = Verdict.NOT_CHECKED, ""
                if claim.recorded is not None or claim.must_pass:
                    verdict, why = self._verdict(claim, result, obstacle or doubt)
                    if verdict is Verdict.DIFFERENT:
                        verdict, why = self._explain_difference(
                            second, index, claim, result, context
                        )
                    yield Judged(index, claim, self._uncut.render(result), verdict, why)
                if obstacle and verdict is Verdict.NOT_CHECKED and self._cfg.state == "kept":
                    why = f"cell {index + 1} was not checked, and this one may depend on it"
                    doubt = doubt or why
                second.record(result)

    def _verdict(self, claim: Claim, result: CellResult, excuse: str) -> tuple[Verdict, str]:
        if was_stopped(result):  # Its output is incomplete.
            return Verdict.NOT_CHECKED, excuse
        if claim.recorded is None:
            verdict = Verdict.SAME if result.status is Status.OK else Verdict.DIFFERENT
        else:
            recorded = claim.recorded.replace("\r\n", "\n").strip()
            verdict = self._compare(recorded, claim.is_whole, result)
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
            or (is_silent and output_match.says_no_output(reading))
            or (not is_whole and real.startswith(reading))
            or output_match.is_truncation(self._cfg, reading, real)
            or output_match.same_exception(self._cfg, reading, result)
            for reading in output_match.readings(recorded)
        )
        # A cut may fall inside something that tidying removes, such as `np.float64(`.
        is_cut = output_match.is_truncation(self._cfg, recorded, self._uncut.render(result))
        return Verdict.FORM if is_form or is_cut else Verdict.DIFFERENT

    def _explain_difference(
        self, second: "_SecondSession", index: int, claim: Claim, result: CellResult, context: str
    ) -> tuple[Verdict, str]:
        """Check whether a difference comes from random numbers, the clock or the order of a set."""
        recorded, real = output_match.tidy(claim.recorded or ""), self._tidy(result)
        uses_chance = bool(_CHANCE.search(context))
        tries = _MORE_SEEDS if uses_chance and result.seconds < _RETRY_SECONDS else 1
        if _CLOCK.search(context) and output_match.same_but_for_timings(recorded, real):
            return Verdict.NOT_REPEATABLE, "only what may be a timing differs"
        for again in map(self._tidy, second.reruns(index, tries)):
            if again == real:
                continue
            if uses_chance or output_match.same_where_stable(recorded, real, again):
                return Verdict.NOT_REPEATABLE, "it changes from run to run"
        # A rerun cannot reveal a set's order, because every session has the same hash seed.
        if _SETS.search(context) and output_match.only_order_differs(recorded, real, claim.code):
            return Verdict.NOT_CHECKED, "only its order differs, as a set's may"
        return Verdict.DIFFERENT, ""

    def _tidy(self, result: CellResult) -> str:
        return output_match.tidy(self._uncut.render(result))


class _SecondSession:
    """Reruns a cell under other seeds. It runs the earlier cells only when a rerun is needed."""

    def __init__(
        self, executor: Executor, seed: int | None, claims: Sequence[Claim], stack: ExitStack
    ) -> None:
        self._executor, self._seed, self._claims, self._stack = executor, seed, claims, stack
        self._session: Session | None = None
        self._was_stopped: list[bool] = []
        self._n_run = 0

    def record(self, result: CellResult) -> None:
        self._was_stopped.append(was_stopped(result))

    def reruns(self, index: int, tries: int) -> Iterator[CellResult]:
        """Run the cell again: on branches with different seeds, and last in this session itself."""
        if self._session is None:
            self._session = self._stack.enter_context(self._executor.session(self._other_seed(1)))
        for earlier in range(self._n_run, index) if self._executor.cfg.state == "kept" else ():
            if not self._was_stopped[earlier]:
                self._session.run(self._claims[earlier].code)
        self._n_run, code = index, self._claims[index].code
        for number in range(2, tries + 1):
            with suppress(ExecutorError), self._session.fork(self._other_seed(number)) as branch:
                if not was_stopped(result := branch.run(code)):
                    yield result
        result, self._n_run = self._session.run(code), index + 1
        if not was_stopped(result):
            yield result

    def _other_seed(self, number: int) -> int | None:
        return None if self._seed is None else self._seed + number


def _obstacle(result: CellResult, claim: Claim) -> str:
    """Why the cell may have behaved differently where it was recorded, or "" if unknown."""
    if result.status not in (Status.OK, Status.ERROR):
        return str(result.status)
    if result.exception in _NOT_THE_CODES_FAULT:
        return result.error
    for pattern, what in ((RECORDED_TIMEOUT, "timeout"), (_RECORDED_LACK, "missing module")):
        if pattern.search(claim.recorded or "") and not pattern.search(result.stdout):
            return f"the record is of a {what}"
    return ""
