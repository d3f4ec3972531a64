"""A session's other threads and processes, as its kernel sees them without reading /proc."""

import os
import resource
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class Children:
    """Tells the supervisor when to count a session's processes right after a cell."""

    def __init__(self) -> None:
        self._had_one = False
        self._our_faults = 0

    def may_exist(self) -> bool:
        if threading.active_count() > 1 or not hasattr(os, "waitid"):
            return True
        # A dead child may leave orphans.
        if self._had_one or _page_faults() != self._our_faults:
            self._had_one = True
            return True
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True

    @contextmanager
    def ignoring_ours(self) -> Iterator[None]:
        yield
        self._our_faults = _page_faults()


def keep_exit_codes(subprocess: Any) -> None:
    """Have `Popen.wait` first wait without reaping.

    Our interrupt also ends a cell's children. If `waitpid` had reaped one by then, the
    KeyboardInterrupt would discard its status, and Python would report the exit code 0.
    """
    reap = subprocess.Popen._try_wait

    def try_wait(self: Any, flags: int) -> Any:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self.pid, flags | os.WEXITED | os.WNOWAIT)
        return reap(self, flags)

    if hasattr(os, "waitid"):
        subprocess.Popen._try_wait = try_wait


def _page_faults() -> int:
    """Of the children that have been waited for."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
