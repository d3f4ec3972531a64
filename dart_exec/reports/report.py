"""Shows what `verify` found: as differences on a terminal, and as the page that `view` writes."""

import difflib
from pathlib import Path

from ..config import dialect_of
from ..datasets.io.roles import shown_problem
from ..datasets.io.row import Row
from ..datasets.jobs.verify import Finding, VerifyJob, VerifyNotebookJob, VerifyRecord
from ..support.textio import replacing
from .entries import notebook_entry, recorded_entries
from .page import OPENING, Page

_DIFF_LINES = 12
# `verify --resume` recognises its own report by these first bytes, so they must not change.
_OPENING = OPENING + '<meta name="generator" content="dart-exec">'


def is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING.encode()


def difference(place: str, finding: Finding) -> str:
    lines = difflib.unified_diff(
        finding.recorded.splitlines(), finding.actual.splitlines(), n=1, lineterm=""
    )
    shown = [line[:200] for line in list(lines)[2:] if not line.startswith("@@")]
    more = ["..."] if len(shown) > _DIFF_LINES else []
    heading = f"{place}, cell {finding.cell} (- recorded, + actual):"
    return "\n  ".join([heading, *shown[:_DIFF_LINES], *more])


class VerifyReport:
    """Collects the rows of a `verify` run for its page."""

    def __init__(self, path: Path, title: str, job: VerifyJob) -> None:
        self._path, self._job, self._dialect = path, job, dialect_of(job.cfg)
        self._page = Page(title, self._dialect, _OPENING)

    def add(self, row: Row, record: VerifyRecord) -> None:
        if isinstance(self._job, VerifyNotebookJob):
            self._page.add([notebook_entry(row, record.outputs)])
        else:
            fields = self._job.field, shown_problem([row])
            self._page.add(recorded_entries(row, *fields, self._dialect, record.outputs))

    def write(self, n_bad_rows: int) -> None:
        self._page.left_out["bad rows"] = n_bad_rows
        with replacing(self._path) as target:
            self._page.write(target)
