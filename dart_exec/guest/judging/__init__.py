"""Runs a program on its test cases, inside a session. `grading.code` drives it, a batch at a time.

A script gets a process for each case, and only its inputs enter the session. A function's tests
run in the kernel, and the program in a child, which is forked before any test has arrived. The two
share only a socket. The kernel is not dumpable, so the child cannot open its memory or its
descriptors, and it imports nothing from the folder that the child can write.

Time, memory and the other limits are the session's own, so they do not depend on the machine's
load. Each batch is one cell, and begins no case once `grace` seconds have passed.
"""

import os
import signal
import time
from collections.abc import Callable
from typing import Any

from .calls import Answers, Calls
from .cases import Suite, Ungradable
from .scripts import Checker, Scripts
from .statements import Statements

_FULL_BATCH = 2**24
"""Bytes of output. With one more case's, they must still be few enough to leave the session."""

_SUITES: dict[str, Callable[[], Suite]] = {
    "answers": Answers,
    "calls": Calls,
    "checker": Checker,
    "scripts": Scripts,
    "statements": Statements,
}


class Judge:
    """`fetch` is a host function, which gives first the suite's description and then each batch."""

    def __init__(self, kind: str, fetch: Callable[[], Any]) -> None:
        self._suite, self._fetch = _SUITES[kind](), fetch

    def prepare(self) -> str:
        """Returns why the row cannot be graded, or "". No code of the program has run yet."""
        try:
            self._suite.prepare(**self._fetch())
        except Ungradable as reason:
            return str(reason)
        return ""

    def run(self, grace: float) -> tuple[list[int], bytes, str, str, bool]:
        """Run a batch's first cases. All but the last of those have passed.

        Returns their outputs' sizes, those outputs joined, the last verdict and its reason, and
        whether the session can take another batch.
        """
        outputs: list[bytes] = []
        cases, deadline, room = self._fetch(), time.monotonic() + grace, _FULL_BATCH
        # If the cell is stopped, its output tells the caller which case was running.
        signal.signal(signal.SIGALRM, lambda *_: os.write(1, b"%d" % len(outputs)))
        signal.setitimer(signal.ITIMER_REAL, grace)
        for verdict, reason, output in self._suite.results(cases):  # noqa: B007
            outputs.append(output)
            room -= len(output)
            if verdict != "passed" or room < 0 or time.monotonic() > deadline:
                break
        return list(map(len, outputs)), b"".join(outputs), verdict, reason, self._suite.is_usable
