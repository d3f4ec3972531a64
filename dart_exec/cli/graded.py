"""The `grade`, `export`, `compare` and `view` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..datasets.io.source import open_source
from ..datasets.jobs.grade import plan_grade
from ..datasets.jobs.tasks.code import CODE
from ..datasets.runner.batch import Batch
from ..datasets.runner.origin import config_for
from ..reports import files
from ..reports.summaries import summary_for
from . import file_options
from .common import Remotes, load_config, printable, say
from .progress import follow, show_reading

RunConfig = Annotated[
    str | None,
    Option("--config", "-c", help="A config's id or file. By default the run's own, or `python`."),
]
Graded = Annotated[Path, Argument(help="An output of `solve` or `grade`.")]


def grade(
    file: Annotated[Path, Argument(help="Rows with responses, from `solve` or from anywhere.")],
    more: file_options.More = None,
    output: file_options.OutputFile = None,
    task: Annotated[
        str | None, Option(help="`math`, the default; or `code`, to run programs on their tests.")
    ] = None,
    field: file_options.Field = None,
    answer_field: file_options.AnswerField = None,
    problem_field: Annotated[
        str | None,
        Option(help="The problem's columns, which tell a problem's samples. `none`: it has none."),
    ] = None,
    dry_run: file_options.DryRun = False,
    strict: file_options.Strict = False,
    config: RunConfig = None,
    overwrite: file_options.Overwrite = False,
    resume: file_options.Resume = False,
    shard: file_options.Shard = None,
    remote: Remotes = None,
    by: file_options.By = None,
) -> None:
    """Grade responses against reference answers, and print `solve`'s summary."""
    with open_source([file, *(more or ())]) as source:
        batch = Batch(source, output, overwrite, resume, shard)
        cfg = load_config(config_for(source.sample, config), remote)
        summary = summary_for(source, by, cfg)
        job = plan_grade(cfg, batch, field, answer_field, problem_field, strict=strict, task=task)
        show_reading(job.reading, source.sample, dry_run=dry_run, names_unused=task != CODE)
        if dry_run:
            return
        summary.rows = follow(job, source.rows(), batch, lambda row, found: summary.add(found, row))
    for line in str(summary).splitlines():
        say(line)


def export(
    file: Graded,
    more: file_options.More = None,
    output: file_options.OutputFile = None,
    max_per_problem: Annotated[
        int | None,
        Option(min=1, help="The most samples of one problem; by default its --keep-correct quota."),
    ] = None,
    config: RunConfig = None,
    overwrite: file_options.Overwrite = False,
) -> None:
    """Write the correct samples as rows of `messages`, for supervised training."""
    paths = [file, *(more or ())]
    summary = files.export(
        paths, output, max_per_problem=max_per_problem, config=config, overwrite=overwrite
    )
    say(str(summary))


def compare(a: Graded, b: Graded) -> None:
    """Compare two runs: accuracy with a paired interval, problems won and lost, and the cost."""
    print(printable(str(files.compare(a, b))))


def view(
    file: Annotated[Path, Argument(help="An output of any command, or rows of transcripts.")],
    output: Annotated[Path, Option("--output", "-o", help="The page to write.")],
    more: file_options.More = None,
    field: file_options.Field = None,
    config: RunConfig = None,
    overwrite: file_options.Overwrite = False,
) -> None:
    """Write a self-contained HTML page for browsing a run."""
    say(files.view([file, *(more or ())], output, field=field, config=config, overwrite=overwrite))
