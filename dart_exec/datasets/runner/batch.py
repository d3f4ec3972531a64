"""Runs a job on rows and writes the results in order, resuming an earlier run if there is one."""

import itertools
import re
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from ...errors import InputError
from ...support.threads import in_order
from ..io.row import Row
from ..io.source import Source
from .cluster import ray_pool
from .job import BadRow, Job, R, RowResult
from .output import Output
from .pending import Pending
from .pool import Pool, local_pool
from .resumable import open_output, stored_settings


@dataclass(frozen=True)
class Batch:
    """Which rows to process, on which machines, and where to write the results."""

    source: Source
    output: Path | None = None
    overwrite: bool = False
    resume: bool = False
    shard: str | None = None
    ray: str | None = None

    def __post_init__(self) -> None:
        if self.resume and not self.output:
            raise InputError("--resume needs the output file: name it with -o.")
        self.first_and_step()

    def first_and_step(self) -> tuple[int, int]:
        match = re.fullmatch(r"(\d+)/(\d+)", self.shard or "0/1")
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(f"--shard is I/N, with I from 0 to N - 1, not {self.shard!r}.")
        return int(match[1]), int(match[2])

    def earlier_setting(self, name: str, default: Any = None) -> Any:
        """A setting of the run that is being resumed, so that the same columns are read again."""
        stored = stored_settings(self.output) if self.resume and self.output else {}
        return stored.get(name, default)

    def refuse_for(self, what: str) -> None:
        if self.resume or self.shard or self.ray:
            raise InputError(f"--resume, --shard and --ray are for files of rows, not for {what}.")


@dataclass(frozen=True)
class Processed(Generic[R]):
    """A row with its output line and record. `is_new` is False if an earlier run finished it."""

    row: Row
    line: bytes
    record: R | BadRow
    is_new: bool


def process(job: Job[R], rows: Iterator[Row], batch: Batch) -> Generator[Processed[R], None, None]:
    """Yield each row once, after its line has been written. Closing it stops the work."""
    first, step = batch.first_and_step()
    rows = itertools.islice(rows, first, None, step)
    with ExitStack() as stack:
        out = None
        if batch.output:
            settings = job.settings() | {"shard": [first, step]}
            out = stack.enter_context(
                open_output(
                    batch.output,
                    batch.source.files,
                    settings,
                    may_grow=job.may_grow,
                    resume=batch.resume,
                    overwrite=batch.overwrite,
                )
            )
        pool = stack.enter_context(ray_pool(job, batch.ray) if batch.ray else local_pool(job))
        if not out:
            yield from _through_pool(job, pool, ((row, None) for row in rows), None)
            return
        # Closing the pool cuts rows short, and their results must not be kept.
        stack.callback(out.pending.stop)
        if not batch.ray:  # Another machine may not see the folder.
            job.pending = out.pending
        results = _through_pool(job, pool, _with_earlier(job, rows, out), out.pending)
        for number, processed in enumerate(results):
            out.write(number, processed.line)
            yield processed
        out.finish()


def _with_earlier(
    job: Job[R], rows: Iterator[Row], out: Output
) -> Iterator[tuple[Row, RowResult[R] | None]]:
    """Pair each row with its earlier result, if any. Refuse a line that was not made from it."""
    waiting = {number for number, kind in out.pending.files() if kind == "row"}
    number = -1
    for number, row in enumerate(rows):
        versions = out.pending.read(number, "row") if number in waiting else []
        if (line := versions[-1] if versions else out.line(number)) is None:
            yield row, None
        elif (done := job.reread(line)) and job.is_from(line, row):
            yield row, done
        elif versions:
            raise InputError(
                f"Cannot resume: {out.pending.path(number, 'row')} is damaged, or is not made from"
                f" {row.place} of the input. Delete it, and resume again."
            )
        else:
            raise _wrong_line(out, number, row.place)
    if out.n_lines > number + 1:
        raise _wrong_line(out, number + 1, "any row")


def _wrong_line(out: Output, number: int, place: str) -> InputError:
    return InputError(
        f"Cannot resume: line {number + 1} of {out.path} is damaged, or is not made from"
        f" {place} of the input. Keep its first {number} lines, and resume again."
    )


def _through_pool(
    job: Job[R],
    pool: Pool[R],
    tasks: Iterable[tuple[Row, RowResult[R] | None]],
    pending: Pending | None,
) -> Iterator[Processed[R]]:
    """Work on each row, unless its earlier result is finished, and yield them all in order."""

    def submit(task: tuple[int, tuple[Row, RowResult[R] | None]]) -> Future[Processed[R]]:
        number, (row, earlier) = task
        processed: Future[Processed[R]] = Future()

        def keep(work: Future[RowResult[R]]) -> None:
            """This runs when the row ends, whatever the main thread is waiting for."""
            try:
                if failure := work.exception():
                    processed.set_exception(failure)
                    return
                done = work.result()
                if pending:
                    pending.add(number, "row", done.line)
                    pending.remove(row.index, "parts")
                processed.set_result(Processed(row, done.line, done.record, True))
            except Exception as error:  # On the main thread, a signal's exit must get through.
                processed.set_exception(error)

        record = _unfinished(job, earlier) if earlier else None
        if earlier and record is None:
            processed.set_result(Processed(row, earlier.line, earlier.record, False))
            return processed
        if pending:
            pending.check()  # Start no row that could not be kept.
        pool.submit(row, record).add_done_callback(keep)
        return processed

    return in_order(submit, enumerate(tasks), pool.width)


def _unfinished(job: Job[R], done: RowResult[R]) -> R | None:
    if isinstance(done.record, BadRow) or not job.is_unfinished(done.record):
        return None
    return done.record
