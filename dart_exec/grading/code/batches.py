"""Has a session run a suite's cases in batches, and finds the case to blame if it is stopped."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from ...errors import ExecutorError, SessionLost
from ...execution.executor import Executor
from ...execution.judging import START, JudgingSession
from ...execution.session import Session
from ...result import CellResult, Status
from .verdicts import Case, CaseVerdict, Ungradable

_GRACE = 0.05
"""A batch gets this share of the time limit on top, and begins no case once that has passed."""
_GROWTH, _LARGEST_BATCH = 16, 2048
_PASSED = Case(CaseVerdict.PASSED)
_PREPARING_SECONDS = 30
# A program's stray process can cause these in the kernel, by a signal or by using up a limit.
_PROVOKED = ("KeyboardInterrupt", "MemoryError", "OSError", "BlockingIOError", "ChildProcessError")


class Waiting(NamedTuple):
    """How to wait for a session: by blocking this thread, or on the event loop."""

    evaluate: Callable[[Session, str, float], Awaitable[CellResult]]
    close: Callable[[Session], Awaitable[None]]


class Batches:
    """One suite of `guest.judging`, in a session that is replaced whenever a case has ruined it.

    Args:
        code: All the code that will run, which shows the libraries to have ready.
        timeout: Each case's limit, if it is not the executor's.
    """

    def __init__(
        self,
        executor: Executor,
        waiting: Waiting,
        kind: str,
        code: str,
        description: dict[str, Any],
        timeout: float | None = None,
    ) -> None:
        self._executor, self._waiting = executor, waiting
        self._timeout = timeout or executor.cfg.timeout
        self._grace = _GRACE * self._timeout
        self._kind, self._code, self._description = kind, code, description
        self._session: JudgingSession | None = None

    async def run(
        self, cases: Sequence[Any], size: int = 4
    ) -> AsyncGenerator[tuple[Case, bytes], None]:
        """Yield each case's verdict and output, in order.

        Args:
            size: That of the first batch. It is small, since most wrong programs fail early.
        """
        position, most = 0, _LARGEST_BATCH
        stopped: dict[int, Case] = {}
        while position < len(cases):
            if position in stopped:
                yield stopped.pop(position), b""
                position += 1
                continue
            batch = cases[position : min([position + min(size, most), *stopped])]
            result = await self._evaluate(await self._opened(), f"judge.run({self._grace})", batch)
            if result.status is not Status.OK or result.recovery:
                await self.aclose()
                # The cases before the one to blame run again, as their verdicts were lost.
                if (index := _running(result, len(batch))) is None:
                    most = 1
                else:
                    stopped[position + index] = self._stop(result)
                continue
            sizes, outputs, verdict, reason, is_usable = result.value
            if not is_usable:
                await self.aclose()
            position += len(sizes)
            size = len(sizes) * (_GROWTH if len(sizes) == len(batch) else 2)
            *passed, last = (outputs[a:b] for a, b in pairwise([0, *accumulate(sizes)]))
            for output in passed:
                yield _PASSED, output
            if verdict == "not graded":
                raise Ungradable(reason)
            yield Case(CaseVerdict(verdict), reason), last

    async def aclose(self) -> None:
        session, self._session = self._session, None
        if session:
            await self._waiting.close(session)

    async def _opened(self) -> JudgingSession:
        if not self._session:
            self._session = JudgingSession(self._executor, self._code)
            code, seconds = START.format(kind=self._kind), max(self._timeout, _PREPARING_SECONDS)
            result = await self._evaluate(self._session, code, self._description, seconds)
            if result.status in (Status.TIMEOUT, Status.MEMORY):
                raise Ungradable(f"The tests cannot be loaded. {result.notice or result.error}")
            if result.status is not Status.OK:  # No code of the program has run yet.
                raise ExecutorError(f"The tests could not be prepared:\n{result.stderr}")
            if result.value:
                raise Ungradable(result.value)
        return self._session

    async def _evaluate(
        self, session: JudgingSession, code: str, data: object, seconds: float | None = None
    ) -> CellResult:
        session.functions["fetch"] = lambda: data
        result = await self._waiting.evaluate(session, code, seconds or self._timeout + self._grace)
        if session.has_moved:
            raise SessionLost("The session of a program's tests was lost.")
        return result

    def _stop(self, result: CellResult) -> Case:
        if result.status is Status.TIMEOUT:
            return Case(CaseVerdict.TIMEOUT, f"It ran for more than {self._timeout:g} s.")
        if result.status is Status.MEMORY:
            limit = self._executor.cfg.max_memory_mb
            return Case(CaseVerdict.MEMORY, f"It needed more than {limit} MB of memory.")
        if result.recovery or result.exception in _PROVOKED:
            what = result.notice.partition(". ")[0].replace("cell", "program") or result.error
            return Case(CaseVerdict.ERROR, f"It disturbed its tests. {what}")
        raise ExecutorError(f"The tests could not be run:\n{result.stderr}")


def _running(result: CellResult, n_cases: int) -> int | None:
    """Which case of a batch was running when its cell was stopped, if that is known."""
    if n_cases == 1:
        return 0
    return int(result.stdout) if result.stdout in map(str, range(n_cases)) else None
