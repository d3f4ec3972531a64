"""Rollouts for one prompt or thousands, sync and async. Each advances on a thread of its own."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Sequence
from contextlib import aclosing, suppress

from ..config import ConfigLike
from ..errors import InputError
from ..exec import shared_executor
from ..execution.executor import Executor, map_sessions
from ..execution.runtime import sessions_at_once
from ..execution.session import Session
from ..support.threads import TaskSlots, in_thread
from .backends.base import BackendLike
from .episode import Episode, Sampling, Setup
from .rollout import Event, Prompt, Rollout
from .tokens import Codec


def outcome(events: Iterable[Event]) -> Rollout:
    [rollout] = deque(events, maxlen=1)
    assert isinstance(rollout, Rollout)
    return rollout


class RolloutLoop:
    """Lets a model write, runs each cell that it closes, and lets it go on.

    Args:
        backend: The model, or a function from the text so far to what comes next.
        executor: An executor, or a config for one. Its config is the dialect.
        max_tokens: The budget of a whole response, inserted outputs included.
        stop: Strings that end a response, such as the start of another question.
        use_code: If false, the model just writes, and nothing is run.
        concurrency: The most rollouts that `map`, or the async calls, have under way.
    """

    def __init__(
        self,
        backend: BackendLike,
        executor: Executor | ConfigLike = "python",
        *,
        max_tokens: int = 2048,
        temperature: float = 1.0,
        top_p: float = 1.0,
        stop: Sequence[str] = (),
        use_code: bool = True,
        concurrency: int = 64,
    ) -> None:
        if concurrency < 1:
            raise InputError(f"concurrency must be at least 1, not {concurrency}.")
        self._executor = executor if isinstance(executor, Executor) else shared_executor(executor)
        cfg, tokenizer = self._executor.cfg, getattr(backend, "tokenizer", None)
        stops = (stop,) if isinstance(stop, str) else tuple(stop)
        sampling = Sampling(max_tokens, temperature, top_p, stops, use_code)
        self._setup = Setup(backend, None if tokenizer is None else Codec(tokenizer), cfg, sampling)
        self._concurrency = sessions_at_once(cfg, concurrency)
        self._slots = TaskSlots(self._concurrency)

    def stream(self, prompt: Prompt, seed: int | None = None) -> Generator[Event, None, None]:
        """Yield text as it is written, each `CellResult` as it comes, and last the `Rollout`."""
        with self._executor.session(seed) as session:
            yield from Episode(self._setup, session, prompt, seed).events()

    def run(self, prompt: Prompt, seed: int | None = None) -> Rollout:
        """One rollout. `seed` seeds both the sampling and the cells."""
        return outcome(self.stream(prompt, seed))

    def map(self, prompts: Iterable[Prompt], seed: int | None = None) -> Iterator[Rollout]:
        """A rollout for each prompt: lazy, concurrent, in order. The nth gets `seed + n`."""

        def run(session: Session, job: tuple[Prompt, int | None]) -> Rollout:
            return outcome(Episode(self._setup, session, *job).events())

        jobs = _with_seeds(prompts, seed)
        return map_sessions(self._executor, run, jobs, lambda job: job[1], self._concurrency)

    async def astream(self, prompt: Prompt, seed: int | None = None) -> AsyncGenerator[Event, None]:
        """`stream` for asyncio. Cancelling it stops the cell and hangs up on the model."""
        loop = asyncio.get_running_loop()
        queue: asyncio.Queue[Event | None] = asyncio.Queue()

        def post(event: Event | None) -> None:
            with suppress(RuntimeError):  # The loop has closed, and nobody is listening.
                loop.call_soon_threadsafe(queue.put_nowait, event)

        def work() -> None:
            for event in Episode(self._setup, session, prompt, seed, loop).events():
                post(event)

        async with self._slots.here(), self._executor.session(seed) as session:
            worker = in_thread(work)
            worker.add_done_callback(lambda _: post(None))
            while (event := await queue.get()) is not None:
                yield event
            worker.result()

    async def arun(self, prompt: Prompt, seed: int | None = None) -> Rollout:
        """`run` for asyncio."""
        async with aclosing(self.astream(prompt, seed)) as events:
            return outcome([event async for event in events])

    async def amap(self, prompts: Iterable[Prompt], seed: int | None = None) -> list[Rollout]:
        """`map` for asyncio."""
        tasks = [asyncio.create_task(self.arun(*job)) for job in _with_seeds(prompts, seed)]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()


def _with_seeds(prompts: Iterable[Prompt], seed: int | None) -> Iterator[tuple[Prompt, int | None]]:
    if isinstance(prompts, str):
        raise TypeError("Expected a list of prompts, not a single str. Use `run` for one.")
    return ((prompt, None if seed is None else seed + n) for n, prompt in enumerate(prompts))
