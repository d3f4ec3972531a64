import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..config import CodeExecCfg, dialect_of
from ..datasets.io.fields import transcript_field
from ..datasets.io.source import Source, open_source
from ..datasets.jobs.run import RunJob, run_transcript
from ..datasets.runner.batch import Batch
from ..datasets.runner.resumable import check_unused
from ..reports.summaries import RunSummary
from ..support.textio import replacing
from . import file_options
from .common import Config, MaxCalls, Remotes, Timeout, TruncLen, Workers, load_config, say
from .progress import follow


def run(
    file: Annotated[
        Path, Argument(help="A transcript, or a file or folder of rows; - for standard input.")
    ],
    more: file_options.More = None,
    output: file_options.OutputFile = None,
    replace: Annotated[bool, Option("--replace", help="Renew existing outputs too.")] = False,
    config: Config = "python",
    timeout: Timeout = None,
    max_n_calls: MaxCalls = None,
    trunc_len: TruncLen = None,
    max_n_workers: Workers = None,
    seed: Annotated[int | None, Option(help="Seeds the cells' random numbers.")] = None,
    field: file_options.Field = None,
    overwrite: file_options.Overwrite = False,
    resume: file_options.Resume = False,
    shard: file_options.Shard = None,
    ray: file_options.Ray = None,
    remote: Remotes = None,
) -> None:
    """Add an output block after each cell that lacks one, and print or write the result."""
    cfg = load_config(
        config,
        remote,
        timeout=timeout,
        max_n_calls=max_n_calls,
        trunc_len=trunc_len,
        max_n_workers=max_n_workers,
    )
    with open_source([file, *(more or ())]) as source:
        batch, summary = Batch(source, output, overwrite, resume, shard, ray), RunSummary()
        if not field and not source.holds_rows():
            _run_one(cfg, source, batch, replace, seed)
            return
        field = field or batch.earlier_setting("field")
        job = RunJob(cfg, transcript_field(dialect_of(cfg), source.sample, field), seed, replace)
        rows = follow(job, source.rows(), batch, lambda row, record: summary.add(record))
    say(f"{rows}; {summary}")


def _run_one(
    cfg: CodeExecCfg, source: Source, batch: Batch, replace: bool, seed: int | None
) -> None:
    batch.refuse_for("one transcript")
    if batch.output:
        check_unused(batch.output, batch.overwrite)
    data, filled = run_transcript(cfg, source, replace, seed)
    with replacing(batch.output) if batch.output else sys.stdout.buffer as stream:
        stream.write(data)
    if not filled.results and not cfg.extract_cells(filled.texts[0]):
        say(f"No cell was found. One opens with {cfg.input_begin!r}, and lines end in LF or CRLF.")
    if filled.capped:
        say(f"{filled.capped} of the cells got no output: max_n_calls is {cfg.max_n_calls}.")
