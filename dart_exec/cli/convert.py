import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

from ..config import dialect_of
from ..config.guess import check_dialect
from ..datasets.io.ipynb import read_notebook, to_notebook, to_transcript
from ..datasets.io.source import open_source
from ..datasets.runner.resumable import check_not_input, check_unused
from ..support.textio import replacing
from . import file_options
from .common import Config, load_config


def convert(
    file: Annotated[Path, Argument(help="A transcript, or a notebook named .ipynb.")],
    output: file_options.OutputFile = None,
    config: Config = "python",
    overwrite: file_options.Overwrite = False,
) -> None:
    """Turn a transcript into a notebook, or a notebook into a transcript. It runs nothing."""
    dialect = dialect_of(load_config(config))
    if output:
        check_not_input(output, [file])
        check_unused(output, overwrite)
    with open_source(file) as source:
        text = source.text()
    is_notebook = file.suffix.lower() == ".ipynb"
    if not is_notebook:
        check_dialect(dialect, text, file)
    text = (
        to_transcript(dialect, read_notebook(text, file))
        if is_notebook
        else to_notebook(dialect, text)
    )
    with replacing(output) if output else sys.stdout.buffer as target:
        target.write(text.encode(errors="backslashreplace"))
