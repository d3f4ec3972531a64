import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..config import CodeExecCfg
from ..datasets.io.ipynb import read_notebook
from ..datasets.io.reader import Row, holds_rows
from ..datasets.io.resumable import check_not_input, check_unused, state_file
from ..datasets.jobs.verify import Verdict, Verify, VerifyNotebook
from ..datasets.runner.job import Record
from ..datasets.views.report import Findings, difference, is_report
from ..errors import InputError
from ..support.textio import replacing
from . import file_options
from .common import Config, Timeout, Workers, load_config, printable

_DIFFERENCES_SHOWN = 20


def verify(
    file: Annotated[
        Path, Argument(help="A file of rows, a transcript or a notebook; - for standard input.")
    ],
    output: file_options.Output = None,
    html: Annotated[Path | None, Option(help="Write a report to this file.")] = None,
    config: Config = "python",
    timeout: Timeout = None,
    max_n_workers: Workers = None,
    seed: Annotated[int, Option(help="The first seed to try.")] = 0,
    field: file_options.Field = None,
    overwrite: file_options.Overwrite = False,
    resume: file_options.Resume = False,
    shard: file_options.Shard = None,
    ray: file_options.Ray = None,
) -> None:
    """Run every cell again, and judge each recorded output. Exits with 1 if one differs."""
    cfg = load_config(config, timeout=timeout, max_n_workers=max_n_workers)
    work = file_options.FileWork(file, output, overwrite, resume, shard, ray)
    if html:
        _check_report(html, work)
    findings, n_different = Findings(), 0

    def observe(row: Row, record: Record) -> None:
        nonlocal n_different
        place = f"{row.place} ({row.data['id']})" if "id" in row.data else row.place
        for entry in record.get("outputs", ()):
            findings.add(place, entry)
            if entry["verdict"] == Verdict.DIFFERENT:
                n_different += 1
                if n_different <= _DIFFERENCES_SHOWN:
                    print(printable(difference(place, entry)))

    with file_options.opened(file) as stream:
        counts = work.do(*_plan(cfg, stream, file, field, seed), prints=False, observe=observe)
    if n_different > _DIFFERENCES_SHOWN:
        print(f"... and {n_different - _DIFFERENCES_SHOWN:,} more, which -o and --html hold.")
    print(f"{file_options.rows_line(counts)}; outputs: {file_options.listing(counts, Verdict)}")
    if html:
        with replacing(html) as page:
            page.write(findings.html(file.name, counts).encode(errors="backslashreplace"))
    if not counts[Verdict.SAME] + counts[Verdict.FORM] + n_different:
        found = any(counts[verdict] for verdict in Verdict)
        hint = "-o and --html say why." if found else "Is --config the transcripts' dialect?"
        raise InputError(f"No output could be checked. {hint}")
    raise Exit(1 if n_different else 0)


def _check_report(html: Path, work: file_options.FileWork) -> None:
    check_not_input(html, work.source)
    goes_on = work.resume and work.output is not None and state_file(work.output).exists()
    check_unused(html, work.overwrite or (goes_on and is_report(html)))
    if not html.parent.is_dir() or (work.output and html.resolve() == work.output.resolve()):
        raise InputError(f"--html needs a file of its own in a folder that exists, not {html}.")


def _plan(
    cfg: CodeExecCfg, stream: io.BufferedReader, file: Path, field: str | None, seed: int
) -> tuple[Verify, Iterator[Row]]:
    if file.suffix.lower() == ".ipynb":
        notebook = json.loads(
            json.dumps(read_notebook(file_options.whole_text(stream, file), file))
        )
        return VerifyNotebook(cfg, "cells", seed), iter([Row(0, file.name, notebook)])
    if field or holds_rows(file, stream):
        sample, rows = file_options.sampled(stream, file)
        return Verify(cfg, file_options.transcript_field(cfg, sample, field), seed), rows
    row = Row(0, file.name, {"text": file_options.whole_text(stream, file)})
    return Verify(cfg, "text", seed), iter([row])
