import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..config import CodeExecCfg
from ..datasets.io.reader import holds_rows
from ..datasets.io.resumable import check_unused
from ..datasets.jobs.run import Run
from ..execution.executor import Executor
from ..execution.fill_outputs import fill
from ..result import Status
from ..support.textio import BOM, decode, replacing, sniff_encoding
from ..transcripts.pairing import Part
from . import file_options
from .common import Config, MaxCalls, Timeout, TruncLen, Workers, load_config, say


def run(
    file: Annotated[Path, Argument(help="A transcript or a file of rows; - for standard input.")],
    output: file_options.Output = None,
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
) -> None:
    """Add an output block after each cell that lacks one, and print or write the result."""
    cfg = load_config(
        config,
        timeout=timeout,
        max_n_calls=max_n_calls,
        trunc_len=trunc_len,
        max_n_workers=max_n_workers,
    )
    work = file_options.FileWork(file, output, overwrite, resume, shard, ray)
    with file_options.opened(file) as stream:
        if not field and not holds_rows(file, stream):
            work.refuse_for("one transcript")
            _run_transcript(cfg, file_options.whole(stream, file), work, replace, seed)
            return
        sample, rows = file_options.sampled(stream, file)
        job = Run(cfg, file_options.transcript_field(cfg, sample, field), seed, replace)
        counts = work.do(job, rows, prints=True)
    cells = file_options.listing(counts, [*Status, "capped"])
    say(f"{file_options.rows_line(counts)}; cells in this run: {cells}")


def _run_transcript(
    cfg: CodeExecCfg, data: bytes, work: file_options.FileWork, replace: bool, seed: int | None
) -> None:
    if work.output:
        check_unused(work.output, work.overwrite)
    text = decode(data, work.source, keep_bad_bytes=True)
    bom = BOM if text.startswith(BOM) else ""
    with Executor(cfg) as executor, executor.session(seed) as session:
        filled = fill(session, cfg, [Part(text.removeprefix(bom))], replace)
    with replacing(work.output) if work.output else sys.stdout.buffer as stream:
        stream.write((bom + filled.texts[0]).encode(sniff_encoding(data), "surrogateescape"))
    if not filled.results and not cfg.extract_cells(text):
        say(f"No cell was found. One opens with {cfg.input_begin!r}, and lines end in LF or CRLF.")
    if filled.capped:
        say(f"{filled.capped} of the cells got no output: max_n_calls is {cfg.max_n_calls}.")
