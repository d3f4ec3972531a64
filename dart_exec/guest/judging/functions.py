"""What the suites of a function share: its process, and the verdict on a case that raises."""

from abc import abstractmethod
from typing import Any

from .cases import Result, Suite, Ungradable, failed, last_line
from .client import Program, ProgramFailed


class FunctionSuite(Suite):
    """Loads the program in its first case, so that loading has that case's limits."""

    def __init__(self) -> None:
        self.program = Program()
        self._loading: Result | None = None

    @property
    def is_usable(self) -> bool:
        return not self.program.has_ended

    @abstractmethod
    def load(self) -> Result: ...

    @abstractmethod
    def check(self, case: Any) -> Result: ...

    def explain(self, error: BaseException) -> str:
        """The reason, for an exception that the tests themselves raised."""
        return last_line(error)

    def run(self, case: Any) -> Result:
        self._loading = self._loading or self._judged(self.load)
        return self._judged(self.check, case) if self._loading[0] == "passed" else self._loading

    def _judged(self, work: Any, *arguments: object) -> Result:
        self.program.fault = None
        try:
            result: Result = work(*arguments)
        except BaseException as error:
            result = self._failure(error)
        return self._failure(self.program.fault) if self.program.fault else result

    def _failure(self, error: BaseException) -> Result:
        theirs = vars(error).get("program_traceback")
        match error:
            case Ungradable():
                return failed("not graded", str(error))
            case ProgramFailed():
                return failed("error", str(error))
            case MemoryError():
                return failed("memory", theirs or "MemoryError")
        return failed("error", theirs) if theirs else failed("wrong", self.explain(error))
