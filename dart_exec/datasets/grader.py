"""Compares answers with math-verify, in sessions of their own.

An answer is a model's text, and sympy can hang on it. There the comparison is contained, and
has the main thread that math-verify's alarms need.
"""

import importlib.util
import queue

from ..config import CodeExecCfg
from ..errors import ExecutorError
from ..executor import Executor
from ..extras import require
from ..result import Status
from ..session import Session

_SESSIONS = 2
_CELLS_PER_SESSION = 2000
_LONGEST_ANSWER = 5000
_PREAMBLE = r"""
import logging, sympy
from math_verify import parse, verify
logging.disable()
def read(text):
    return parse(text if "$" in text[:1] or "\\boxed" in text else "\\boxed{" + text + "}")
def same(reference, answer):
    reference, answer = read(reference), read(answer)
    # It rounds to six decimals, which would make all tiny numbers equal.
    tiny = [abs(n) for n in reference + answer if getattr(n, "is_Number", False) and 0 < abs(n) < 1]
    zeros = int(-sympy.log(min(tiny), 10).evalf()) if tiny else 0
    return verify(reference, answer, float_rounding=max(6, zeros + 4))
"""


def check_installed() -> None:
    if not importlib.util.find_spec("math_verify"):  # Importing it here would load sympy.
        require("math_verify", "grade")


class Grader:
    def __init__(self, like: CodeExecCfg) -> None:
        cfg = CodeExecCfg(timeout=20, max_n_workers=_SESSIONS, preamble=_PREAMBLE)
        cfg.sandbox, cfg.scratch_dir = like.sandbox, like.scratch_dir
        self._executor = Executor(cfg)
        self._idle: queue.LifoQueue[Session] = queue.LifoQueue()
        for _ in range(_SESSIONS):
            self._idle.put(self._executor.session())

    def same(self, reference: str, answer: str) -> bool:
        if reference == answer or max(len(reference), len(answer)) > _LONGEST_ANSWER:
            return reference == answer
        session = self._idle.get()
        try:
            result = session.run(f"print(same({reference!r}, {answer!r}))")
        finally:
            if len(session.results) >= _CELLS_PER_SESSION:  # A session keeps every cell it has run.
                session.close()
                session = self._executor.session()
            self._idle.put(session)
        if result.status is Status.ERROR:
            raise ExecutorError(f"math-verify failed: {result.error}")
        return result.stdout == "True\n"

    def close(self) -> None:
        self._executor.close()
