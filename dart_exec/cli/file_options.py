"""What `run`, `verify` and `solve` share when they are given a file."""

import io
import itertools
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from typer import Option

from ..config import CodeExecCfg
from ..datasets.io.fields import SAMPLE_ROWS, find_field, texts_in
from ..datasets.io.reader import Row, read_rows
from ..datasets.io.resumable import open_output
from ..datasets.runner import batch
from ..datasets.runner.cluster import ray_pool
from ..datasets.runner.job import Done, Job, Record, local_pool
from ..errors import InputError
from ..support.textio import BOM, decode, read_at_most
from ..transcripts.pairing import Part, read_turns
from ..transcripts.reader import MAX_TRANSCRIPT_CHARS
from .common import say

Output = Annotated[Path | None, Option("--output", "-o", help="The file to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output that exists.")]
Resume = Annotated[bool, Option("--resume", help="Finish the output of an earlier run.")]
Field = Annotated[str | None, Option(help="The column to read, if it is not found by itself.")]
Shard = Annotated[
    str | None, Option(metavar="I/N", help="Only every Nth row, from row I on; I starts at 0.")
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster; `local` starts one.")
]

_BAD_ROWS_SHOWN = 100


@contextmanager
def opened(file: Path) -> Iterator[io.BufferedReader]:
    with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
        yield cast(io.BufferedReader, stream)


def whole(stream: io.BufferedReader, file: Path) -> bytes:
    return read_at_most(stream, 4 * MAX_TRANSCRIPT_CHARS, file)


def whole_text(stream: io.BufferedReader, file: Path) -> str:
    return decode(whole(stream, file), file).removeprefix(BOM)


def sampled(stream: io.BufferedReader, file: Path) -> tuple[list[Row], Iterator[Row]]:
    """The first rows, to find columns in, and all the rows."""
    rows = read_rows(stream, file)
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    return sample, itertools.chain(sample, rows)


def transcript_field(cfg: CodeExecCfg, sample: list[Row], given: str | None) -> str:
    def has_cell(name: str, parts: list[Part]) -> bool:
        return bool(read_turns(cfg.markers, [Part(p.text[:100_000], p.author) for p in parts]))

    field = find_field(sample, given, "the transcript", has_cell)
    if not any(has_cell(field, parts) for parts in texts_in(sample, field)):
        say(
            f"warning: the first rows have no cell in {field!r}. One opens with"
            f" {cfg.input_begin!r}, in a column of text or of chat messages."
        )
    return field


def listing(counts: Counter[str], names: Iterable[str], prefix: str = "") -> str:
    found = [f"{counts[prefix + n]:,} {n.replace('_', ' ')}" for n in names if counts[prefix + n]]
    return ", ".join(found) or "none"


def rows_line(counts: Counter[str]) -> str:
    details = listing(counts, ["from_an_earlier_run", "bad_rows"]).replace("bad rows", "bad")
    return f"rows: {counts['rows']:,}" + f" ({details})" * (details != "none")


@dataclass(frozen=True)
class FileWork:
    source: Path
    output: Path | None
    overwrite: bool
    resume: bool
    shard: str | None
    ray: str | None

    def __post_init__(self) -> None:
        if self.resume and not self.output:
            raise InputError("--resume needs the output file: name it with -o.")
        self._share()

    def _share(self) -> tuple[int, int]:
        match = re.fullmatch(r"(\d+)/(\d+)", self.shard or "0/1")
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(f"--shard is I/N, with I from 0 to N - 1, not {self.shard!r}.")
        return int(match[1]), int(match[2])

    def refuse_for(self, what: str) -> None:
        if self.resume or self.shard or self.ray:
            raise InputError(f"--resume, --shard and --ray are for files of rows, not for {what}.")

    def do(
        self,
        job: Job,
        rows: Iterator[Row],
        *,
        prints: bool,
        observe: Callable[[Row, Record], None] = lambda row, record: None,
    ) -> Counter[str]:
        """Take the rows through `job`. With no output file, its lines are printed if `prints`."""
        first, step = self._share()
        rows = itertools.islice(rows, first, None, step)
        counts = Counter[str]()

        def report(row: Row, done: Done, is_new: bool) -> None:
            job.count(done.record, counts)
            counts.update(rows=1, from_an_earlier_run=not is_new, bad_rows="bad_row" in done.record)
            if "bad_row" in done.record and counts["bad_rows"] <= _BAD_ROWS_SHOWN:
                say(f"{self.source}, {done.record['bad_row']}")
            observe(row, done.record)
            advance(row, is_new)

        with ExitStack() as stack:
            out = None
            if self.output:
                settings = job.settings() | {"shard": [first, step]}
                flags = {"resume": self.resume, "overwrite": self.overwrite}
                out = stack.enter_context(open_output(self.output, self.source, settings, **flags))
            pool = stack.enter_context(ray_pool(job, self.ray) if self.ray else local_pool(job))
            advance = stack.enter_context(
                _progress(hidden=prints and not out and sys.stdout.isatty())
            )
            if out:
                batch.finish(job, pool, rows, out, report)
            else:
                batch.stream(job, pool, rows, _print if prints else lambda line: None, report)
        if counts["rows"] and counts["bad_rows"] == counts["rows"]:
            raise InputError("Every row is bad.")
        return counts


def _print(line: bytes) -> None:
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


@contextmanager
def _progress(hidden: bool) -> Iterator[Callable[[Row, bool], None]]:
    columns = BarColumn(), TextColumn("{task.description}"), TimeRemainingColumn(), "left"
    progress = Progress(
        *columns,
        console=Console(stderr=True),
        disable=hidden or not sys.stderr.isatty(),
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
        transient=True,
    )
    task, began, n_new, n_rows = progress.add_task("starting", total=None), time.monotonic(), 0, 0

    def advance(row: Row, is_new: bool) -> None:
        nonlocal began, n_new, n_rows
        n_rows, n_new = n_rows + 1, n_new + is_new
        if not n_new:  # Rows from an earlier run say nothing of this one's speed.
            began = time.monotonic()
            return
        text = f"{n_rows:,} rows, {n_new / (time.monotonic() - began):,.1f} a second,"
        progress.update(task, description=text, total=row.progress and 1, completed=row.progress)

    with progress:
        yield advance
