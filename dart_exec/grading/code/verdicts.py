"""What a `CodeGrader` returns."""

from dataclasses import dataclass
from enum import StrEnum


class CaseVerdict(StrEnum):
    """How a program did on one test case."""

    PASSED = "passed"
    WRONG = "wrong"
    ERROR = "error"
    TIMEOUT = "timeout"
    MEMORY = "memory"


@dataclass(frozen=True)
class Case:
    """The verdict on one test case. Its `reason` may quote the test, so keep it from the model."""

    verdict: CaseVerdict
    reason: str = ""


@dataclass(frozen=True)
class CodeGrade:
    """A program's grade.

    Attributes:
        correct: Whether it passed every case. None if the row's tests cannot be run rightly.
        cases: The cases that were run, in order.
        reason: Why it is not correct, or not graded.
        program: The program that was taken from the response.
    """

    correct: bool | None
    cases: tuple[Case, ...] = ()
    reason: str = ""
    program: str | None = None


class Ungradable(Exception):
    """The row's tests cannot be read, or cannot be run apart from the program."""
