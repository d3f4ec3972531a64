from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..datasets.io.row import Row
from ..datasets.io.source import open_source
from ..datasets.jobs.verdicts import Verdict
from ..datasets.jobs.verify import VerifyRecord, plan_verify
from ..datasets.runner.batch import Batch
from ..datasets.runner.resumable import check_not_input, check_unused, state_file
from ..errors import InputError
from ..reports.report import VerifyReport, difference, is_report
from ..reports.summaries import listing
from . import file_options
from .common import Config, Remotes, Timeout, Workers, load_config, printable
from .progress import follow

_DIFFERENCES_SHOWN = 20


def verify(
    file: Annotated[
        Path, Argument(help="A file of rows, a transcript or a notebook; - for standard input.")
    ],
    more: file_options.More = None,
    output: file_options.OutputFile = None,
    html: Annotated[
        Path | None, Option(help="Write the page that `view` makes to this file.")
    ] = None,
    config: Config = "python",
    timeout: Timeout = None,
    max_n_workers: Workers = None,
    seed: Annotated[int, Option(help="The first seed to try.")] = 0,
    field: file_options.Field = None,
    overwrite: file_options.Overwrite = False,
    resume: file_options.Resume = False,
    shard: file_options.Shard = None,
    ray: file_options.Ray = None,
    remote: Remotes = None,
) -> None:
    """Run every cell again, and check its recorded output. Exits with 1 if one differs."""
    cfg = load_config(config, remote, timeout=timeout, max_n_workers=max_n_workers)
    counts = Counter[Verdict]()

    def show(row: Row, record: VerifyRecord) -> None:
        if report:
            report.add(row, record)
        where = f"{row.place} ({row.data['id']})" if "id" in row.data else row.place
        for finding in record.outputs:
            has_samples = "sample" in finding.model_fields_set
            place = f"{where}, sample {finding.sample}" if has_samples else where
            counts[finding.verdict] += 1
            is_different = finding.verdict is Verdict.DIFFERENT
            if is_different and counts[Verdict.DIFFERENT] <= _DIFFERENCES_SHOWN:
                print(printable(difference(place, finding)))

    with open_source([file, *(more or ())]) as source:
        batch = Batch(source, output, overwrite, resume, shard, ray)
        if html:
            _check_report(html, batch)
        field = field or (batch.earlier_setting("field") if source.holds_rows() else None)
        job, given = plan_verify(cfg, source, field, seed)
        report = VerifyReport(html, file.name, job) if html else None
        rows = follow(job, given, batch, show, prints_lines=False)
    n_different = counts[Verdict.DIFFERENT]
    if n_different > _DIFFERENCES_SHOWN:
        print(f"... and {n_different - _DIFFERENCES_SHOWN:,} more, which -o and --html hold.")
    print(f"{rows}; outputs: {listing(counts, Verdict)}")
    if report:
        report.write(rows.bad)
    if not counts[Verdict.SAME] + counts[Verdict.FORM] + n_different:
        hint = "-o and --html say why." if counts else "Is --config the transcripts' dialect?"
        raise InputError(f"No output could be checked. {hint}")
    raise Exit(1 if n_different else 0)


def _check_report(html: Path, batch: Batch) -> None:
    """Refuse a bad `--html` path now, and not after all rows have run."""
    check_not_input(html, batch.source.files)
    goes_on = batch.resume and batch.output is not None and state_file(batch.output).exists()
    check_unused(html, batch.overwrite or (goes_on and is_report(html)))
    if not html.parent.is_dir() or (batch.output and html.resolve() == batch.output.resolve()):
        raise InputError(f"--html needs a file of its own in a folder that exists, not {html}.")
