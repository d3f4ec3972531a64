"""Turns an exception on the side that runs cells into the event that makes the caller raise."""

import logging
import traceback

from ..errors import ConfigError, ExecutorError, InputError, MissingFile, SessionLost
from .messages import Failed, FailureKind
from .outcome import SetUpFailed

_log = logging.getLogger(__name__)

CLOSED = Failed("executor", "The session is closed.")
CLOSED_MEANWHILE = Failed("executor", "The session was closed while a cell was running.")
ERRORS: dict[FailureKind, type[Exception]] = {
    "config": ConfigError,
    "missing": MissingFile,
    "input": InputError,
    "lost": SessionLost,
    "executor": ExecutorError,
}
"""The error that the caller raises for each kind. A class comes before its base."""


def failure(error: Exception) -> Failed:
    """A fault of ours is logged as well."""
    if isinstance(error, SetUpFailed):
        return Failed(error.kind, f"{error.what} failed:", error.outcome)
    for kind, error_class in ERRORS.items():
        if isinstance(error, error_class) and kind != "executor":
            return Failed(kind, str(error))
    match error:
        case ExecutorError():
            message = str(error)
        case OSError():
            message = f"The system refused the executor: {error}"
        case _:
            message = "The executor failed:\n" + "".join(traceback.format_exception(error))
    _log.error("%s", message)
    return Failed("executor", message)
