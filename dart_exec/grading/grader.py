"""Grades responses. Answers are compared in sandboxed sessions, since sympy can hang on one."""

import importlib.util
import logging
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any, Self

from ..config import CodeExecCfg, ConfigLike, Owner, as_config, dialect_of, settings_of
from ..errors import SessionLost
from ..execution.executor import Executor
from ..execution.session import Session
from ..result import CellResult, Status
from ..support.extras import require
from ..support.own_loop import finished
from ..support.threads import ForkSafeLock
from .answers import AnswerSource, Found, find_letter, find_to_grade
from .comparison.literals import same_literals
from .comparison.notation import spelling
from .options import Options, key_in, letters_of, value_in
from .prose import prose_of
from .references import Reference, answers_of

_log = logging.getLogger(__name__)

Response = str | Sequence[dict[str, Any]] | None
_Evaluate = Callable[[Session, str], Awaitable[CellResult]]

# Replace a session after this many cells, because a kernel keeps the source of each.
_CELLS_PER_SESSION = 2000
_LONGEST_ANSWER = 5000
_SECONDS = 10
_LIBRARIES = ("latex2sympy2_extended", "pint")
# Test the installation at the start, since any later error counts as a wrong answer.
_PREAMBLE = r"""
from comparison.matching import same
assert same([r"2\sqrt{2}"], [r"\sqrt{8}"], False), "The LaTeX parser does not work."
"""

_lock = ForkSafeLock()


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, _LIBRARIES))  # Importing them would load sympy.


@dataclass(frozen=True)
class Grade:
    """A response's grade. `correct` is None if the reference cannot be read."""

    correct: bool | None
    answer: str | None
    source: AnswerSource


@dataclass
class _Worker:
    """A session for comparisons, with its number of calls under way and in total."""

    session: Session
    n_waiting: int = 0
    n_served: int = 0


class Grader:
    """A reward function that can be pickled, and used from any thread, process or event loop.

    Args:
        config: Gives the responses' dialect, so that their code and outputs are not searched for
            the answer. Its `sandbox` and `scratch_dir` apply to the comparisons.
        workers: How many answers are compared at once.
        strict: For training. Only one answer counts, stated in the final reply and worked out.
    """

    def __init__(
        self, config: ConfigLike = "python", *, workers: int = 2, strict: bool = False
    ) -> None:
        for library in filterfalse(importlib.util.find_spec, _LIBRARIES):
            require(library, "grade")
        self._cfg, self._n_workers, self._strict = as_config(config), max(1, workers), strict
        cfg = CodeExecCfg(timeout=_SECONDS, max_n_workers=self._n_workers)
        cfg.sandbox, cfg.scratch_dir = self._cfg.sandbox, self._cfg.scratch_dir
        if self._cfg.remote:
            cfg.max_n_workers = None  # On Ray, the graders of a whole job share their workers.
            for name in ("remote", "ray_nodes", *settings_of(Owner.LIMIT)):
                setattr(cfg, name, getattr(self._cfg, name))
        self._executor = Executor(cfg)
        self._workers: list[_Worker] = []
        self._pid = os.getpid()
        self._reported: set[str] = set()

    def grade(
        self,
        response: Response,
        reference: Reference,
        *,
        has_finished: bool = True,
        options: Options | None = None,
    ) -> Grade:
        """Find the answer of a text, or of chat messages, and compare it with the reference.

        Args:
            reference: If it is a list, the answer may list all of its items or, unless the grader
                is strict, match any one.
            has_finished: Pass False if the response was cut off. Only a box or a label counts
                then, and under `strict` nothing does.
            options: Each option's text, by its capital letter. If C is 12, both are right.
        """
        return finished(self._grade(_blocking, response, reference, has_finished, options or {}))

    async def agrade(
        self,
        response: Response,
        reference: Reference,
        *,
        has_finished: bool = True,
        options: Options | None = None,
    ) -> Grade:
        """`grade` for asyncio."""
        evaluate = Session.aevaluate
        return await self._grade(evaluate, response, reference, has_finished, options or {})

    def is_correct(
        self, response: Response, reference: Reference, *, has_finished: bool = True
    ) -> bool:
        """Whether `grade` finds the response correct."""
        return bool(self.grade(response, reference, has_finished=has_finished).correct)

    async def ais_correct(
        self, response: Response, reference: Reference, *, has_finished: bool = True
    ) -> bool:
        """`is_correct` for asyncio."""
        return bool((await self.agrade(response, reference, has_finished=has_finished)).correct)

    def same(self, reference: Reference, answer: str | int | None) -> bool:
        """Like `is_correct`, for an answer that is already extracted, as by `extract_answer`."""
        found = Found(None if answer is None else str(answer))
        return bool(finished(self._judge(_blocking, self._read(reference), found, {})).correct)

    def close(self) -> None:
        """End the grader's processes."""
        self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self._cfg, self._n_workers, self._strict)

    async def _grade(
        self,
        evaluate: _Evaluate,
        response: Response,
        reference: Reference,
        has_finished: bool,
        options: Options,
    ) -> Grade:
        prose = prose_of(response or "", dialect_of(self._cfg))
        found = find_to_grade(prose, has_finished, self._strict)
        letter = partial(find_letter, prose, has_finished, self._strict)
        return await self._judge(evaluate, self._read(reference), found, options, letter)

    def _read(self, reference: Reference) -> list[str]:
        if not (references := answers_of(reference, self._strict)):
            self._report(f"The reference {reference!r:.80} cannot be read, so nothing is graded.")
        return references

    async def _judge(
        self,
        evaluate: _Evaluate,
        references: list[str],
        found: Found,
        options: Options,
        find_letter: Callable[[], Found | None] = lambda: None,
        *,
        is_vote: bool = False,
    ) -> Grade:
        """The reference decides how the answer is read: as a choice of options, or as a value."""
        if not references:
            return Grade(None, found.answer, found.source)
        compare = partial(self._compare, evaluate, is_vote=is_vote)
        keys = [key for key in map(key_in, references) if key]
        if len(keys) == len(references):
            known = options or {key.letters: key.text for key in keys if key.text}
            name = partial(letters_of, options=known, same=lambda x, y: compare([x], [y]))
            letters = await name(found.answer) if found.answer else None
            is_settled = letters and found.source is not AnswerSource.LAST_NUMBER
            if not is_settled and (lettered := find_letter()):
                found, letters = lettered, await name(lettered.answer or "")
            if letters:
                # Beside a letter, only an answer that names another option conflicts.
                named = {letters, *[await name(each) or letters for each in set(found.others)]}
                shown = letters if options and letters.isalpha() else found.answer
                return Grade(named <= {key.letters for key in keys}, shown, found.source)
            if known:
                return Grade(False, found.answer, found.source)
        if not found.answer:
            return Grade(False, None, found.source)
        stated = [*dict.fromkeys(found.others), found.answer]
        values = [x if x in references else value_in(x, options) for x in stated]
        shown = values[-1] if options else found.answer
        return Grade(await compare(references, values), shown, found.source)

    async def _compare(
        self, evaluate: _Evaluate, references: list[str], answers: list[str], *, is_vote: bool
    ) -> bool:
        strict = self._strict and not is_vote
        if (verdict := _compare_texts(references, answers)) is not None:
            return verdict
        code, result = f"same({references!r}, {answers!r}, {strict})", None
        with self._session() as session:
            with suppress(SessionLost):  # Retry once. The comparison needs no earlier state.
                result = await evaluate(session, code)
            result = result or await evaluate(session, code)
        if result.status is not Status.OK:
            _log.warning("An answer counts as wrong: comparing it ended as %s.", result.status)
        elif result.value is None and not is_vote:
            what = f"The reference {references[0]!r:.80}"
            self._report(f"{what} is no formula, so only its text matches.")
        return result.value is True

    def _report(self, message: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            _log.warning("%s", message)

    def _open_session(self) -> Session:
        modules = Path(__file__).with_name("comparison").glob("*.py")
        files = {f"comparison/{module.name}": module.read_bytes() for module in modules}
        return self._executor.session(keep_results=False, files=files, preamble=_PREAMBLE)

    @contextmanager
    def _session(self) -> Iterator[Session]:
        with _lock:
            if self._pid != os.getpid():
                self._pid, self._workers = os.getpid(), []
            # A session that is dropped here closes itself once its last call has ended.
            workers = self._workers = [w for w in self._workers if w.n_served < _CELLS_PER_SESSION]
            if len(workers) < self._n_workers and all(worker.n_waiting for worker in workers):
                workers.append(_Worker(self._open_session()))
            worker = min(workers, key=lambda worker: worker.n_waiting)
            worker.n_waiting, worker.n_served = worker.n_waiting + 1, worker.n_served + 1
        try:
            yield worker.session
        finally:
            with _lock:
                worker.n_waiting -= 1


def are_equivalent(grader: Grader, one: str, other: str) -> bool:
    """Whether two answers count as the same in a vote. 2^{10} and 1024 do, even under `strict`."""
    # Try both orders, since only the reference may be an unevaluated expression.
    judge = partial(grader._judge, _blocking, options={}, is_vote=True)  # noqa: SLF001
    return any(finished(judge([x], Found(y))).correct for x, y in ((one, other), (other, one)))


async def _blocking(session: Session, code: str) -> CellResult:
    return session.evaluate(code)


def _compare_texts(references: list[str], answers: list[str]) -> bool | None:
    """The verdict, or None if it takes sympy."""
    if set(answers) <= set(references):
        return True
    if max(map(len, [*answers, *references])) > _LONGEST_ANSWER:
        _log.warning("An answer counts as wrong, since it is too long to compare.")
        return False
    if (verdict := same_literals(references, answers)) is not None:
        return verdict
    if set(map(spelling, answers)) <= set(map(spelling, references)):
        return True
    return None


def _rebuilt(cfg: CodeExecCfg, workers: int, strict: bool) -> Grader:
    return Grader(cfg, workers=workers, strict=strict)
