"""What every kind of suite has in common."""

import _signal  # noqa: PLC2701
import os
import signal
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

LONGEST_REASON = 2000

Result = tuple[str, str, bytes]
"""A verdict, its reason, and any output that the caller is to look at."""

PASSED: Result = ("passed", "", b"")


class Ungradable(BaseException):
    """The row's tests cannot be run rightly. A test's `except Exception` lets it pass."""


def needs_one_process(what: str) -> Ungradable:
    return Ungradable(f"The tests {what}. That needs the program in their own process.")


class Suite(ABC):
    """Runs the cases of one row."""

    @property
    def is_usable(self) -> bool:
        return True

    @abstractmethod
    def prepare(self, *args: Any, **description: Any) -> None: ...

    @abstractmethod
    def run(self, case: Any) -> Result: ...

    def results(self, batch: list[Any]) -> Iterator[Result]:
        """What is not taken from this comes again, at the start of the next batch."""
        return map(self.run, batch)


def failed(verdict: str, reason: str) -> Result:
    return verdict, reason.strip()[-LONGEST_REASON:].encode(errors="replace").decode(), b""


def last_line(error: BaseException) -> str:
    return traceback.format_exception_only(error)[-1].strip()


def how_it_ended(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    return f"exited with code {code}" if code >= 0 else f"was killed: {signal.strsignal(-code)}"


def fork_apart(stdout: int, stderr: int, kept: Iterable[int] = ()) -> int:
    """Fork a child that has none of the kernel's descriptors. Returns 0 in it."""
    if pid := os.fork():
        return pid
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    first = 3
    for fd in (*sorted(kept), 2**16):
        os.closerange(first, fd)
        first = fd + 1
    _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)  # `signal`'s enums would touch many pages.
    return 0
