"""The supervisor's hold on the processes below it: it reaps them, and they die when it does."""

import fcntl
import os
import signal
import sys
from contextlib import suppress

from ...guest.cleanup import Reaper
from .procfs import HAS_PROC, ProcessGroup

reaper = Reaper()
_lifeline: int | None = None


def new_lifeline() -> int:
    """A descriptor for a new guest to hold: the end of a pipe whose other end is only ours."""
    global _lifeline
    if _lifeline is None:
        _lifeline, _ = os.pipe()
    if not HAS_PROC:
        return os.dup(_lifeline)
    # The owner belongs to an open file, so the pipe must be opened anew for each group.
    return os.open(f"/proc/self/fd/{_lifeline}", os.O_RDONLY | os.O_NONBLOCK)


def tie(lifeline: int, group: ProcessGroup) -> None:
    """Have Linux kill the group when the supervisor dies, in whatever way."""
    if sys.platform == "linux" and HAS_PROC:
        with suppress(ProcessLookupError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -group.leader)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
