"""The options that the commands on data files share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

More = Annotated[list[Path] | None, Argument(help="More files or folders, read as one data set.")]
AnswerField = Annotated[
    str | None,
    Option(help="The column of reference answers; by default it is detected. `none`: no grading."),
]
Strict = Annotated[
    bool,
    Option("--strict", help="Count only one answer, stated in the final reply and worked out."),
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Only show how the first row is read. Nothing is written.")
]
By = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Also give the accuracy for each value of this column."),
]
OutputFile = Annotated[Path | None, Option("--output", "-o", help="The file to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output that exists.")]
Resume = Annotated[bool, Option("--resume", help="Finish the output of an earlier run.")]
Field = Annotated[
    str | None,
    Option(help="The column to read, such as `response.output`; by default it is detected."),
]
Shard = Annotated[
    str | None, Option(metavar="I/N", help="Only every Nth row, from row I on; I starts at 0.")
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster; `local` starts one.")
]
