"""Makes the data that the page's script reads for one entry."""

from collections.abc import Sequence
from typing import Any

from ..datasets.jobs.verdicts import Verdict
from ..datasets.jobs.verify import Finding
from ..dialects.dialect import Dialect
from ..result import Status
from ..support.terminal import without_colours
from .entries import Entry
from .failures import failure_in
from .steps import STRAY, CellStep, PageStep, Passage

_COPIED = [
    "place",
    "id",
    "verdict",
    "problem",
    "answer",
    "references",
    "facts",
    "statuses",
    "tokens",
    "seconds",
]


def shown(entry: Entry, dialect: Dialect) -> dict[str, Any]:
    # A chat repeats the problem, which the page shows above it.
    steps = [step for step in entry.steps() if step != Passage("user", entry.problem)]
    calls = [step for step in steps if isinstance(step, CellStep)]
    cells = [step for step in calls if not step.label]
    for number, cell in enumerate(cells, 1):
        cell.number = number
    _mark_failures(calls, entry.cells, dialect)
    steps += _attach(entry.findings, cells, [step for step in calls if step.label == STRAY])
    if entry.note:
        steps.append(Passage("note", entry.note))
    data = {name: getattr(entry, name) for name in _COPIED}
    return _tidied(data) | {"steps": [_tidied(vars(step) | {"pair": None}) for step in steps]}


def _mark_failures(calls: list[CellStep], statuses: Sequence[Status], dialect: Dialect) -> None:
    answered = [step for step in calls if step.output is not None]
    # The recorded statuses are used only if it is clear which cell each belongs to.
    ran = [step.number for step in answered if step.number]
    known = dict(zip(ran, statuses, strict=True)) if len(ran) == len(statuses) else {}
    for step in answered:
        output, status = without_colours(step.output or ""), known.get(step.number or 0)
        step.failure = failure_in(output, status, dialect.wording) or None


def _attach(
    findings: Sequence[Finding], cells: list[CellStep], strays: list[CellStep]
) -> list[PageStep]:
    """Give each finding to its step. Returns a step for each one that the transcript lacks.

    That happens when a file is viewed under another config than it was verified with.
    """
    more: list[PageStep] = []
    for finding in findings:
        is_same = finding.verdict is Verdict.SAME
        candidates = cells[finding.cell - 1 : finding.cell] if finding.code or is_same else strays
        fitting = (step for step in candidates if not step.check and _fits(finding, step))
        if not (step := next(fitting, None)):
            if is_same:
                continue
            step = CellStep(finding.code or None, finding.recorded, f"Cell {finding.cell}")
            more.append(step)
        check = {"verdict": finding.verdict.replace("_", " "), "reason": finding.reason}
        if finding.code:
            check |= {"recorded": finding.recorded, "actual": finding.actual}
        step.check = _tidied(check)
    return more


def _fits(finding: Finding, step: CellStep) -> bool:
    """A finding keeps only the start of a long cell, or of a long output that has no cell."""
    kept = finding.code or finding.recorded
    return (step.code or step.output or "").strip().startswith(kept.removesuffix("[...]").strip())


def _tidied(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields that are set, with no colour codes or blank first and last lines in their text."""
    return {
        name: without_colours(value).replace("\r\n", "\n").strip("\n")
        if isinstance(value, str)
        else value
        for name, value in fields.items()
        if value is not None
    }
