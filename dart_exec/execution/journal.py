"""A session's record of what it has run, from which a rollout's variables are restored. No I/O."""

import ast
from array import array
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from ..result import CellResult, Recovery, Status, was_stopped
from .host_functions import ADDRESS, KeptAnswer
from .notices import after_unseen

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

StoredAnswers = tuple[tuple[tuple[Any, ...], ...], ...]


class Journal:
    """Every step leaves a hash here. Only a rollout's cells are kept whole, to be run again.

    Attributes:
        steps: The hash of each cell since the session last started, and 0 for a `set` or `write`.
        ran: The rollout's cells, with their results.
        due: The indexes and code of those that the session lacks, after a pause or a loss.
        mismatches: The indexes of those that went otherwise when they were run again.
        is_whole: Whether the session's set-up and these cells are all that it has been given.
    """

    def __init__(self, keeps_state: bool) -> None:
        self._keeps_state = keeps_state
        self.steps = array("q")
        self.begin()

    def begin(
        self,
        ran: Sequence[tuple[str, CellResult]] = (),
        answers: StoredAnswers = (),
        mismatches: Sequence[int] = (),
    ) -> None:
        """Begin a rollout, or go on with a paused one, of which the session may have run a part."""
        self.ran, self.mismatches, self._must_tell = list(ran), set(mismatches), False
        self._answers = [list(map(KeptAnswer.from_stored, cell)) for cell in answers]
        self.note_loss()
        known = {hash(code) for code, _ in ran} | {hash(code) for _, code in self.due}
        self.is_whole = known.issuperset(self.steps)
        for step in self.steps:
            if self.due and step in (hash(self.due[0][1]), hash(ran[self.due[0][0]][0])):
                self.due.popleft()

    def note_loss(self) -> None:
        """A cell that was stopped is left out. If it was interrupted, its definitions are run."""
        self.due: deque[tuple[int, str]] = deque()
        for index, (code, result) in enumerate(self.ran if self._keeps_state else ()):
            if result.recovery is Recovery.RESET:
                self.due.clear()
            if not was_stopped(result):
                self.due.append((index, code))
            elif result.recovery is Recovery.INTERRUPTED:
                self.due.append((index, _definitions(code)))

    def answers_of(self, index: int) -> list[KeptAnswer]:
        """The answers to that cell's host calls. A cell that has not ended may have some too."""
        self._answers += ([] for _ in range(len(self._answers), index + 1))
        return self._answers[index]

    def stored_answers(self) -> StoredAnswers:
        return tuple(tuple(each.stored() for each in cell) for cell in self._answers)

    def note_replay(self, result: CellResult, made_same_calls: bool) -> None:
        index, _ = self.due.popleft()
        if not made_same_calls or _essence(result) != _essence(self.ran[index][1]):
            self.mismatches.add(index)
            self._must_tell = True

    def note_cell(self, code: str, result: CellResult) -> None:
        if self._must_tell:
            result = after_unseen(result, CellResult(Status.OK, recovery=Recovery.REPLAYED))
        self.ran.append((code, result))
        self._must_tell = False


def _definitions(code: str) -> str:
    """The imports, functions and classes of an interrupted cell, which later cells may use."""
    with suppress(SyntaxError, ValueError, RecursionError):
        nodes = [node for node in ast.parse(code).body if isinstance(node, _DEFINITIONS)]
        return "\n".join(map(ast.unparse, nodes))
    return ""


def _essence(result: CellResult) -> tuple[str, ...]:
    """What a replay must repeat. Memory addresses are left out, since they change on every run."""
    return result.status, ADDRESS.sub("", result.stdout), ADDRESS.sub("", result.error)
