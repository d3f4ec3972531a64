"""Shows a batch's progress and bad rows, and prints its results if there is no output file."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from ..datasets.io.row import Row
from ..datasets.jobs.reading import Reading, described
from ..datasets.runner.batch import Batch, Processed, process
from ..datasets.runner.job import BadRow, Job, R
from ..errors import InputError
from ..reports.summaries import RowCounts
from .common import say

BAD_ROWS_SHOWN = 100


def show_reading(
    read: Callable[[Row], Reading], sample: list[Row], *, dry_run: bool, names_unused: bool = True
) -> None:
    try:
        for line in described(read, sample, names_unused=names_unused, is_whole=dry_run):
            say(line)
    except InputError as error:
        if dry_run:
            raise
        say(str(error))  # Later rows may be sound.


def follow(
    job: Job[R],
    rows: Iterator[Row],
    batch: Batch,
    on_record: Callable[[Row, R], None],
    prints_lines: bool = True,
) -> RowCounts:
    """Run `job` on the rows, and call `on_record` for each row that is not bad."""
    counts, prints_lines = RowCounts(), prints_lines and not batch.output
    data = sys.stdout.buffer
    with (
        _progress_bar(hidden=prints_lines and sys.stdout.isatty()) as advance,
        # What a task prints must not get in among the rows.
        redirect_stdout(sys.stderr if prints_lines else sys.stdout),
        closing(process(job, rows, batch)) as results,
    ):
        for processed in results:
            counts.add(processed)
            if prints_lines:
                data.write(processed.line + b"\n")
                data.flush()
            if not isinstance(processed.record, BadRow):
                on_record(processed.row, processed.record)
            elif counts.bad <= BAD_ROWS_SHOWN:
                say(f"{batch.source.path}, {processed.record.bad_row}")
            advance(processed)
    counts.check()
    return counts


@contextmanager
def _progress_bar(hidden: bool) -> Iterator[Callable[[Processed[Any]], None]]:
    if hidden or not sys.stderr.isatty():
        yield lambda processed: None
        return
    columns = BarColumn(), TextColumn("{task.description}"), TimeRemainingColumn(), "left"
    progress = Progress(
        *columns,
        console=Console(stderr=True),
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
        transient=True,
    )
    task, began, n_new, n_rows = progress.add_task("starting", total=None), time.monotonic(), 0, 0

    def advance(processed: Processed[Any]) -> None:
        nonlocal began, n_new, n_rows
        n_rows, n_new = n_rows + 1, n_new + processed.is_new
        if not n_new:  # Restart the clock, so that resumed rows do not distort this run's rate.
            began = time.monotonic()
            return
        text = f"{n_rows:,} rows, {n_new / (time.monotonic() - began):,.1f} a second,"
        share = processed.row.progress
        progress.update(task, description=text, total=1 if share else None, completed=share)

    with progress:
        yield advance
