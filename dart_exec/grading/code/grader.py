"""Grades a program by its tests, which it cannot reach."""

import logging
import pickle
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Self

from ...config import ConfigLike, as_config, dialect_of
from ...errors import InputError, SessionLost
from ...execution.executor import Executor
from ...execution.judging import judging_config
from ...execution.session import Session
from ...result import CellResult
from ...support.own_loop import finished
from ...support.threads import LoopSemaphores
from ..grader import Response
from .batches import Batches, Waiting
from .layouts import Calls, Scripts, SolvedCalls, Statements, Suite, Tests, read_tests
from .outputs import difference
from .programs import program_in
from .solutions import Solutions
from .verdicts import Case, CaseVerdict, CodeGrade, Ungradable

_log = logging.getLogger(__name__)

PACKAGES = ("numpy", "scipy", "sympy", "pandas", "networkx", "sortedcontainers")

_AT_ONCE = 64
_RETRIES = 2
_TIMES_THE_SOLUTION = 4
"""If a row's own solution is slow, a program may take this many times as long as it."""
_LARGEST_ANSWERS = 2**16, 2**27
"""Large results are slow to move. They are fetched only once a program's digest has differed."""


async def _evaluate(session: Session, code: str, timeout: float) -> CellResult:
    return session.evaluate(code, timeout)


async def _close(session: Session) -> None:
    session.close()


_BLOCKING, _AWAITING = Waiting(_evaluate, _close), Waiting(Session.aevaluate, Session.aclose)


class CodeGrader:
    """A reward for code, which can be pickled, and used from any thread, process or event loop.

    Args:
        config: A config, or an executor whose config to use. It gives the responses' dialect and
            where programs run. Its `timeout` and `max_memory_mb` are the limits of each case.
        packages: What a program may import beside the standard library, if it is installed.
        tolerance: How far a decimal may be from the expected one, absolutely or relatively.
        stop_at_failure: Whether to leave out the cases after the first that fails.
    """

    def __init__(
        self,
        config: ConfigLike | Executor = "python",
        *,
        packages: Sequence[str] | None = None,
        tolerance: float = 1e-6,
        stop_at_failure: bool = True,
    ) -> None:
        if not 0 <= tolerance < 1:
            raise InputError(f"tolerance must be at least 0 and below 1, not {tolerance!r}.")
        self._cfg = config.cfg if isinstance(config, Executor) else as_config(config)
        if packages is None:
            packages = PACKAGES if self._cfg.packages is None else self._cfg.packages
        self._packages, self._tolerance, self._stops = packages, tolerance, stop_at_failure
        self._executor = Executor(judging_config(self._cfg, packages))
        self._slots = LoopSemaphores(_AT_ONCE)
        self._solutions = Solutions(self._cfg.timeout)
        self._reported: set[str] = set()

    def grade(self, response: Response, tests: Tests, *, has_finished: bool = True) -> CodeGrade:
        """Run the last program of a reply or of chat messages, or a bare program, on its tests.

        Args:
            tests: A row of a benchmark, as a mapping or as JSON.
            has_finished: Pass False if the response was cut off. It is then wrong.
        """
        return finished(self._grade(_BLOCKING, response, tests, has_finished))

    async def agrade(
        self, response: Response, tests: Tests, *, has_finished: bool = True
    ) -> CodeGrade:
        """`grade` for asyncio."""
        async with self._slots.here():
            return await self._grade(_AWAITING, response, tests, has_finished)

    def is_correct(self, response: Response, tests: Tests, *, has_finished: bool = True) -> bool:
        """Whether `grade` finds the response correct."""
        return bool(self.grade(response, tests, has_finished=has_finished).correct)

    async def ais_correct(
        self, response: Response, tests: Tests, *, has_finished: bool = True
    ) -> bool:
        """`is_correct` for asyncio."""
        return bool((await self.agrade(response, tests, has_finished=has_finished)).correct)

    def close(self) -> None:
        """End the grader's processes."""
        self._executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        options = {"tolerance": self._tolerance, "stop_at_failure": self._stops}
        return partial(CodeGrader, packages=self._packages, **options), (self._cfg,)  # type: ignore[arg-type]

    async def _grade(
        self, waiting: Waiting, response: Response, tests: Tests, has_finished: bool
    ) -> CodeGrade:
        try:
            suite = read_tests(tests)
            if not has_finished:
                return CodeGrade(False, reason="The response was cut off.")
            if not (program := program_in(response or "", dialect_of(self._cfg), suite)):
                return CodeGrade(False, reason="The final reply has no program.")
            for _ in range(_RETRIES):
                with suppress(SessionLost):  # Try again, perhaps on another server.
                    return await self._run(waiting, suite, program)
            return await self._run(waiting, suite, program)
        except Ungradable as error:
            if (reason := str(error)) not in self._reported:
                self._reported.add(reason)
                _log.warning("A program is not graded. %s", reason)
            return CodeGrade(None, reason=reason)

    async def _run(self, waiting: Waiting, suite: Suite, program: str) -> CodeGrade:
        cases, reason = list[Case](), ""
        async with aclosing(self._cases(waiting, suite, program)) as verdicts:
            async for case in verdicts:
                cases.append(case)
                if case.verdict is not CaseVerdict.PASSED and not reason:
                    place = f"Case {len(cases):,} of {len(suite.cases):,}"
                    reason = f"{place}, {case.verdict}: {case.reason}"
                    if self._stops:
                        break
        return CodeGrade(not reason, tuple(cases), reason, program)

    def _cases(self, waiting: Waiting, suite: Suite, program: str) -> AsyncGenerator[Case, None]:
        start = partial(Batches, self._executor, waiting)
        about: dict[str, Any]
        match suite:
            case Scripts():
                return self._script_cases(start, suite, program)
            case SolvedCalls():
                return self._solved_cases(start, suite, program)
            case Statements(entry, prompt, set_up, tests):
                source = {"program": program, "prompt": prompt}
                about = {"set_up": set_up, "tests": tests, "entry": entry, "source": source}
                code = "\n".join([program, prompt, set_up, *tests])
                return _verdicts(start("statements", code, about), tests)
            case Calls(entry, starter, pairs):
                about = {"entry": entry, "close": self._closeness(0)}
                about["source"] = {"program": program, "starter": starter, "is_like_leetcode": True}
                cases = [(pickle.dumps(x), pickle.dumps(y), b"") for x, y in pairs]
                return _verdicts(start("calls", program, about), cases)

    async def _solved_cases(
        self, start: partial[Batches], suite: SolvedCalls, program: str
    ) -> AsyncGenerator[Case, None]:
        source, close = (
            {"program": program, "prompt": suite.prompt},
            self._closeness(suite.tolerance),
        )
        about = {"entry": suite.entry, "source": source, "close": close, "measure": suite.measure}
        done = 0
        for largest in _LARGEST_ANSWERS:
            cases, slowest = await self._solutions.answers(start, suite, largest)
            limit = max(self._cfg.timeout, _TIMES_THE_SOLUTION * slowest)
            batches = start("calls", program + suite.prompt, about, limit)
            async with aclosing(_verdicts(batches, cases[done:])) as verdicts:
                async for case in verdicts:
                    lacks_result = not cases[done][1] and largest < _LARGEST_ANSWERS[-1]
                    if case.verdict is CaseVerdict.WRONG and lacks_result:
                        break
                    done += 1
                    yield case
                else:
                    return

    async def _script_cases(
        self, start: partial[Batches], suite: Scripts, program: str
    ) -> AsyncGenerator[Case, None]:
        cases = [stdin for stdin, _ in suite.cases]
        scripts, pairs = start("scripts", program, {"program": program}), iter(suite.cases)
        checker = start("checker", suite.checker, {"source": suite.checker})
        async with aclosing(scripts), aclosing(checker), aclosing(scripts.run(cases)) as results:
            async for case, data in results:
                (stdin, expected), output = next(pairs), data.decode(errors="replace")
                if case.verdict is not CaseVerdict.PASSED:
                    yield Case(case.verdict, f"{case.reason}\nThe input: {stdin!r:.400}")
                elif suite.checker:
                    yield await _checked(checker, stdin, expected, output)
                elif reason := difference(output, expected, self._tolerance):
                    yield Case(CaseVerdict.WRONG, f"{reason}\nThe input: {stdin!r:.400}")
                else:
                    yield case

    def _closeness(self, absolute: float) -> dict[str, float]:
        return {"rel_tol": self._tolerance, "abs_tol": absolute or self._tolerance}


async def _verdicts(batches: Batches, cases: Sequence[Any]) -> AsyncGenerator[Case, None]:
    async with aclosing(batches), aclosing(batches.run(cases)) as results:
        async for case, _ in results:
            yield case


async def _checked(checker: Batches, stdin: str, expected: str, output: str) -> Case:
    [(case, _)] = [each async for each in checker.run([(stdin, expected, output)])]
    if case.verdict is CaseVerdict.PASSED:
        return case
    [(own, _)] = [each async for each in checker.run([(stdin, expected, expected)])]
    if own.verdict is not CaseVerdict.PASSED:
        raise Ungradable(f"The checker fails on the expected output. {own.reason}")
    return Case(CaseVerdict.WRONG, f"{case.reason} It is {output!r:.400} for {stdin!r:.400}.")
