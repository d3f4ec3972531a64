"""Writes a run as one HTML page, whose script shows the data as text and never as HTML."""

import json
from collections import Counter
from html import escape
from typing import BinaryIO

from ..datasets.runner.origin import Origin
from ..dialects.dialect import Dialect
from .assets import read_assets
from .entries import Entry
from .shown import shown

OPENING = '<!doctype html><html lang="en"><meta charset="utf-8">'
MOST_ENTRIES = 50_000
MOST_BYTES = 80_000_000
# A full page still takes the first entries of a rare verdict, as they are what a reader looks for.
RARE_ENTRIES = 500
_RARE_BYTES = 40_000_000
_MOST_RUNS = 5


class Page:
    """Counts every transcript that it is given, and shows as many as a browser can hold.

    Attributes:
        left_out: How many transcripts or bad rows are not shown, by their description.
    """

    def __init__(self, title: str, dialect: Dialect, opening: str = OPENING) -> None:
        self._title, self._dialect, self._opening = title, dialect, opening
        self._entries: list[bytes] = []
        self._n_rows = 0
        self._verdicts, self._bytes = Counter[str](), Counter[str]()
        self.left_out = Counter[str]()
        # The problems that are shown, with their numbers. The counts take in all samples.
        self._problems: dict[bytes | int, int] = {}
        self._right, self._wrong = Counter[bytes | int](), Counter[bytes | int]()
        self._runs: list[str] = []

    def add(self, entries: list[Entry]) -> None:
        """Add the entries of one row."""
        self._n_rows += 1
        for entry in entries:
            problem = entry.identity or self._n_rows
            if entry.verdict in ("right", "wrong"):
                (self._right if entry.verdict == "right" else self._wrong)[problem] += 1
            if self._has_room_for(entry.verdict):
                number = self._problems.setdefault(problem, len(self._problems))
                self._entries.append(_json(shown(entry, self._dialect) | {"group": number}))
                self._bytes[entry.verdict] += len(self._entries[-1])
            else:
                self.left_out["transcripts at the end (the charts too are without them)"] += 1
            self._verdicts[entry.verdict] += 1
        run = _described(entries[0].run) if entries and entries[0].run else None
        if run and run not in self._runs and len(self._runs) <= _MOST_RUNS:
            self._runs.append(run)

    def write(self, target: BinaryIO) -> None:
        assets = read_assets()
        head = (
            f'{self._opening}<meta name="viewport" content="width=device-width">'
            f"<title>{escape(self._title)}</title>{assets.before}"
            '<script id="data" type="application/json">{"about":'
        )
        about = {
            "summary": self.summary,
            "runs": self._runs[:_MOST_RUNS] + ["and more runs"] * (len(self._runs) > _MOST_RUNS),
            "scores": [(self._right[each], self._wrong[each]) for each in self._problems],
        }
        target.write(head.encode(errors="replace") + _json(about) + b',"entries":[')
        target.writelines(b"," + entry if n else entry for n, entry in enumerate(self._entries))
        target.write(f"]}}</script>{assets.after}".encode())

    @property
    def summary(self) -> str:
        total = self._verdicts.total()
        verdicts = ", ".join(f"{n:,} {verdict}" for verdict, n in self._verdicts.most_common())
        left_out = "; ".join(f"{n:,} {what}" for what, n in self.left_out.items() if n) or "nothing"
        return f"{total:,} transcripts in {self._n_rows:,} rows: {verdicts}. Left out: {left_out}."

    def _has_room_for(self, verdict: str) -> bool:
        is_rare = self._verdicts[verdict] < RARE_ENTRIES and self._bytes[verdict] < _RARE_BYTES
        return is_rare or (len(self._entries) < MOST_ENTRIES and self._bytes.total() < MOST_BYTES)


def _described(run: Origin) -> str:
    settings = (run.sampling or {}).items()
    sampling = (f"{name} {json.dumps(x)}" for name, x in settings if x not in (None, [], {}))
    return " · ".join(filter(None, [run.model, *sampling, f"dart_exec {run.version}"]))


def _json(value: object) -> bytes:
    """JSON with every `<` escaped, so that the data cannot close its `<script>` element."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    return text.encode(errors="backslashreplace")
