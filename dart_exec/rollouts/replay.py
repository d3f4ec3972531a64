"""Brings a paused rollout's variables back, by running its cells again. No I/O."""

import ast
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from ..config import CodeExecCfg
from ..execution.pending import Execute
from ..result import CellResult, Recovery, Status

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_SLACK = 3  # A cell that once ended just in time must not be lost to a busier machine.


class Replay:
    """The cells that are still to run again. A cell that had to be stopped is not among them.

    Attributes:
        mismatches: The indexes of the cells that did not do again what they had done.
    """

    def __init__(
        self, cfg: CodeExecCfg, cells: Sequence[str] = (), results: Sequence[CellResult] = ()
    ) -> None:
        self._timeout = _SLACK * cfg.timeout
        self._queue: deque[tuple[int, str, CellResult]] = deque()
        self.mismatches: set[int] = set()
        for index, (code, result) in enumerate(zip(cells, results, strict=True)):
            if result.recovery is Recovery.RESET or cfg.state == "fresh":
                self._queue.clear()
            if result.recovery is Recovery.INTERRUPTED:
                self._queue.append((index, _definitions(code), result))
            elif result.status in (Status.OK, Status.ERROR) and cfg.state == "kept":
                self._queue.append((index, code, result))

    def next_action(self) -> Execute | None:
        return Execute(self._queue[0][1], self._timeout) if self._queue else None

    def receive(self, result: CellResult) -> None:
        index, _, recorded = self._queue.popleft()
        if _essence(result) != _essence(recorded):
            self.mismatches.add(index)


def _definitions(code: str) -> str:
    """All that can be had of an interrupted cell: models go on to call what it defined."""
    with suppress(SyntaxError, ValueError, RecursionError):
        nodes = [node for node in ast.parse(code).body if isinstance(node, _DEFINITIONS)]
        return "\n".join(map(ast.unparse, nodes))
    return ""


def _essence(result: CellResult) -> tuple[str, ...]:
    return result.status, _ADDRESS.sub("", result.stdout), _ADDRESS.sub("", result.error)
