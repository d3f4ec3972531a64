"""Calls a function on listed arguments, and compares each result with the expected one."""

import math
import pickle
import reprlib
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from . import sources
from .cases import PASSED, Result, Suite, Ungradable, failed, last_line
from .client import Digest
from .digests import digest_if_large
from .functions import FunctionSuite

Case = tuple[bytes, bytes, bytes]
"""Pickled lists of the arguments and of the accepted results, and any digest of one of those."""

_SHOWN = reprlib.Repr()
_SHOWN.maxstring = _SHOWN.maxother = _SHOWN.maxlong = 200
_SHOWN.maxlist = _SHOWN.maxtuple = _SHOWN.maxdict = _SHOWN.maxset = 20


class Calls(FunctionSuite):
    """Passes a case if the result is one of those that it accepts."""

    def prepare(
        self, entry: str, source: dict[str, Any], close: dict[str, float], measure: str = ""
    ) -> None:
        """`close` is for `math.isclose`, and `measure` is as for `Answers`.

        Without one the results come from JSON, which has no tuples and only texts as keys.
        """
        self._entry, self._source, self._close = entry, source, close
        self._measure = eval(measure, {}) if measure else None

    def load(self) -> Result:
        self._function, _ = self.program.load(self._entry, [], **self._source)
        return PASSED

    def results(self, batch: list[Case]) -> Iterator[Result]:
        self._coming = deque(arguments for arguments, *_ in batch)
        for case in batch:
            yield self.run(case)
            self._coming.popleft()

    def check(self, case: Case) -> Result:
        got = self.program.call_first(self._function, self._coming)
        if isinstance(got, Digest) and got and got == case[2]:
            return PASSED
        if not case[1]:
            return failed("wrong", "Its result is not the solution's, which is too large to show.")
        arguments, accepted = map(pickle.loads, case[:2])
        got = self.program.ask("result") if isinstance(got, Digest) else got
        got = self._measure(got, *arguments) if self._measure else got
        if any(self._matches(got, expected) for expected in accepted):
            return PASSED
        call = f"{self._entry}({', '.join(map(_SHOWN.repr, arguments))})"
        reason = f"{call:.600} gave {_SHOWN.repr(got):.600}, not {_SHOWN.repr(accepted[-1]):.600}."
        return failed("wrong", reason)

    def _matches(self, got: Any, expected: Any) -> bool:
        if hasattr(type(got), "tolist"):
            got = got.tolist()
        if got == expected:
            return True
        if not self._measure and isinstance(got, tuple | dict):
            got = list(got) if isinstance(got, tuple) else {str(k): v for k, v in got.items()}
        match expected:
            case float():
                is_number = isinstance(got, int | float)
                is_nan = is_number and math.isnan(got) and math.isnan(expected)
                return is_nan or (is_number and math.isclose(got, expected, **self._close))
            case list() | tuple() if isinstance(got, type(expected)):
                return len(got) == len(expected) and all(map(self._matches, got, expected))
            case dict() if isinstance(got, dict) and {*got} == {*expected}:
                return all(self._matches(got[key], expected[key]) for key in expected)
        return False


class Answers(Suite):
    """Runs a row's own solution, in a session without the program, for the expected results.

    A case's output is its CPU seconds, its digest and its pickle for `Calls`, between spaces.
    A pickle of more than `largest` bytes is left out.
    """

    def prepare(
        self, entry: str, source: dict[str, Any], measure: str, assertion: str, largest: int
    ) -> None:
        """`measure` is the source of a function of a result and the arguments."""
        self._measure, self._largest = eval(measure, {}), largest
        try:
            names = sources.load(**source)
            self._function = sources.function_named(entry, names)
            exec(assertion, {"math": math} | names)
        except AssertionError:
            raise Ungradable("The row's own solution fails its `assertion`.") from None
        except Exception as error:
            raise Ungradable(f"The row's solution does not load. {last_line(error)}") from None

    def run(self, case: bytes) -> Result:
        arguments, start = pickle.loads(case), time.process_time()
        try:
            result = self._function(*arguments)
            answer = pickle.dumps([self._measure(result, *arguments)])
        except Exception as error:
            return failed("error", last_line(error))
        digest = digest_if_large(result)
        answer = b"" if digest and len(answer) > self._largest else answer
        return "passed", "", b"%f %b %b" % (time.process_time() - start, digest, answer)
