"""Compares answers with math-verify, in sessions of their own.

An answer is a model's text, and sympy can hang on it. There the comparison is contained, and
has the main thread that math-verify's alarms need.
"""

import importlib.util
import queue
from pathlib import Path

from ..config import CodeExecCfg
from ..execution.executor import Executor
from ..execution.session import Session
from ..support.extras import require

_SESSIONS = 2
_CELLS_PER_SESSION = 2000
_LONGEST_ANSWER = 5000


def check_installed() -> None:
    if not importlib.util.find_spec("math_verify"):  # Importing it here would load sympy.
        require("math_verify", "grade")


class Grader:
    """Decides whether two answers are equal. `like` gives its sandbox and scratch folder."""

    def __init__(self, like: CodeExecCfg) -> None:
        preamble = Path(__file__).with_name("equivalence.py").read_text("utf-8")
        cfg = CodeExecCfg(timeout=20, max_n_workers=_SESSIONS, preamble=preamble)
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
        return result.stdout == "True\n"  # An answer that sympy fails or hangs on is wrong.

    def close(self) -> None:
        self._executor.close()
