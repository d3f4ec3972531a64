"""The options that several commands share."""

import logging
import re
import sys
from typing import Annotated

from typer import Option

from ..config import CodeExecCfg, ConfigLike, as_config

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")

Config = Annotated[str, Option("--config", "-c", help="A config's id, or a YAML or JSON file.")]
Timeout = Annotated[float | None, Option(help="Seconds that a cell may take.")]
MaxCalls = Annotated[
    int | None, Option("--max-n-calls", help="Output blocks per transcript. 0: no cap.")
]
TruncLen = Annotated[
    tuple[int, int] | None,
    Option(metavar="HEAD TAIL", help="Characters kept at an output's head and tail. 0 0: all."),
]
Workers = Annotated[
    int | None, Option("--max-n-workers", "-j", help="Cells that run at once. 0: one per core.")
]
Remotes = Annotated[
    list[str] | None,
    Option(
        "--remote",
        metavar="ADDRESS",
        help="Run cells there: a server's URL (repeat the flag for several), `ray`, or Ray's.",
    ),
]


def load_config(
    config: ConfigLike, remote: list[str] | None = None, **flags: object
) -> CodeExecCfg:
    cfg = as_config(config)
    if remote:
        cfg.remote = remote[0] if len(remote) == 1 else tuple(remote)
    for setting, value in flags.items():
        if value is not None:
            setattr(cfg, setting, value)
    return cfg


def say(message: str) -> None:
    """Print a message to standard error, since standard output is reserved for data."""
    print(f"dart-exec: {printable(message)}", file=sys.stderr)


class LogHandler(logging.Handler):
    """Prints the library's log records as messages of the command."""

    def emit(self, record: logging.LogRecord) -> None:
        say(f"{record.levelname.lower()}: {self.format(record)}")


def printable(text: str) -> str:
    """Escape control characters, so that text from a model or a file cannot control a terminal."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
