"""Takes rows through a pool, in order, and into a file that may hold some of them already."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

from ...support.threads import in_order
from ..io.reader import Row
from ..io.resumable import OutFile
from .job import Done, Job, Pool

Report = Callable[[Row, Done, bool], None]
"""Hears of each row once, with its final outcome, and whether this run has worked on it."""


def _outcomes(
    job: Job, pool: Pool, tasks: Iterable[tuple[Row, Done | None]]
) -> Iterator[tuple[Row, Done, bool]]:
    under_way: deque[tuple[Row, bool]] = deque()

    def submit(task: tuple[Row, Done | None]) -> Future[Done]:
        row, earlier = task
        needs_work = earlier is None or job.is_unfinished(earlier.record)
        under_way.append((row, needs_work))
        if needs_work:
            return pool.submit(row, earlier.record if earlier else None)
        kept: Future[Done] = Future()
        assert earlier
        kept.set_result(earlier)
        return kept

    for done in in_order(submit, tasks, pool.width):
        row, is_new = under_way.popleft()
        yield row, done, is_new


def stream(
    job: Job, pool: Pool, rows: Iterable[Row], write: Callable[[bytes], None], report: Report
) -> None:
    for row, done, _ in _outcomes(job, pool, ((row, None) for row in rows)):
        write(done.line)
        report(row, done, True)


def finish(job: Job, pool: Pool, rows: Iterator[Row], out: OutFile, report: Report) -> None:
    """Go over the lines that `out` has, and then add the rest."""
    earlier = zip(map(job.reread, out.lines()), rows, strict=False)
    unfinished = (job.is_unfinished(job.reread(line).record) for line in out.lines())
    if not job.column or not any(unfinished):
        for done, row in earlier:
            report(row, done, False)
    else:
        with out.mending() as write:
            for row, done, is_new in _outcomes(job, pool, ((row, done) for done, row in earlier)):
                write(done.line)
                report(row, done, is_new)
    stream(job, pool, rows, out.append, report)
