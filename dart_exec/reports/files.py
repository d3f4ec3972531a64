"""`grade`, `export`, `compare` and `view` as functions. Each streams its input."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from ..config import ConfigLike, dialect_of
from ..datasets.io.row import encode
from ..datasets.io.source import Paths, Source, open_source
from ..datasets.jobs.grade import plan_grade
from ..datasets.runner.batch import Batch, process
from ..datasets.runner.job import BadRow
from ..datasets.runner.origin import config_for
from ..datasets.runner.resumable import check_is_jsonl, check_not_input, check_unused
from ..errors import InputError
from ..support.textio import replacing
from .comparison import Comparison, compare_runs
from .entries import entries_by_row
from .export import Exporter, ExportSummary
from .page import Page
from .summaries import GradeSummary, summary_for

Target = str | os.PathLike[str]


def grade(
    files: Paths,
    output: Target | None = None,
    *,
    field: str | None = None,
    answer_field: str | None = None,
    problem_field: str | None = None,
    config: ConfigLike | None = None,
    overwrite: bool = False,
    strict: bool = False,
    by: str | None = None,
    task: str | None = None,
) -> GradeSummary:
    """Grade the responses in a file, a folder or a list of them, as `dart-exec grade` does."""
    with open_source(files) as source:
        cfg = config_for(source.sample, config)
        summary = summary_for(source, by, cfg)
        batch = Batch(source, Path(output) if output else None, overwrite)
        job = plan_grade(cfg, batch, field, answer_field, problem_field, strict=strict, task=task)
        with closing(process(job, source.rows(), batch)) as results:
            for processed in results:
                summary.rows.add(processed)
                if not isinstance(processed.record, BadRow):
                    summary.add(processed.record, processed.row)
    summary.rows.check()
    return summary


def export(
    files: Paths,
    output: Target | None,
    *,
    max_per_problem: int | None = None,
    config: ConfigLike | None = None,
    overwrite: bool = False,
) -> ExportSummary:
    """Write the correct samples as JSONL rows of `messages`, to stdout if `output` is None."""
    if max_per_problem is not None and max_per_problem < 1:
        raise InputError(f"max_per_problem must be at least 1, not {max_per_problem}.")
    if output:
        check_is_jsonl(Path(output))
    with open_source(files) as source, _writing(output, source, overwrite) as target:
        exporter = Exporter(dialect_of(config_for(source.sample, config)), max_per_problem)
        for row in exporter.rows(source):
            target.write(encode(row) + b"\n")
    return exporter.summary


def compare(a: Paths, b: Paths) -> Comparison:
    """Compare two graded runs. Problems are matched by text and reference, in any order."""
    with open_source(a) as first, open_source(b) as second:
        return compare_runs(first, second, dialect_of(config_for(first.sample, None)))


def view(
    files: Paths,
    output: Target,
    *,
    field: str | None = None,
    config: ConfigLike | None = None,
    overwrite: bool = False,
) -> str:
    """Write a run as a self-contained HTML page. Returns a summary of what is and is not shown."""
    with open_source(files) as source, _writing(output, source, overwrite) as target:
        dialect = dialect_of(config_for(source.sample, config))
        page = Page(source.path.name, dialect)
        for entries in entries_by_row(source, field, dialect):
            page.add(entries)
        page.write(target)
    return page.summary


@contextmanager
def _writing(output: Target | None, source: Source, overwrite: bool) -> Iterator[BinaryIO]:
    if output is None:
        yield sys.stdout.buffer
        return
    check_not_input(Path(output), source.files)
    check_unused(Path(output), overwrite)
    with replacing(Path(output)) as target:
        yield target
