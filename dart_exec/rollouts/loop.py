"""Rollouts for one prompt or thousands, sync and async."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Sequence
from contextlib import aclosing

from ..config import ConfigLike, dialect_of
from ..errors import InputError
from ..execution.executor import Executor, map_sessions
from ..execution.session import Session
from ..execution.shared import shared_executor
from ..execution.workers import sessions_at_once
from ..support.threads import LoopSemaphores
from .backends.base import BackendLike
from .conversation import TextConversation
from .drivers import adrive, drive, final_rollout
from .episode import Episode
from .rollout import Event, Prompt, Rollout
from .sampling import Sampling
from .tokens import Codec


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
        self._backend, self._cfg = backend, self._executor.cfg
        tokenizer = getattr(backend, "tokenizer", None)
        self._codec = None if tokenizer is None else Codec(tokenizer)
        stops = (stop,) if isinstance(stop, str) else tuple(stop)
        self._sampling = Sampling(max_tokens, temperature, top_p, stops, use_code)
        self._concurrency = sessions_at_once(self._cfg, concurrency)
        self._rollout_slots = LoopSemaphores(self._concurrency)
        self._thread_slots = LoopSemaphores(self._concurrency)

    def stream(self, prompt: Prompt, seed: int | None = None) -> Generator[Event, None, None]:
        """Yield text as it is written, each `CellResult` as it comes, and last the `Rollout`."""
        with self._executor.session(seed) as session:
            yield from drive(self._episode(prompt, seed), self._backend, session)

    def run(self, prompt: Prompt, seed: int | None = None) -> Rollout:
        """One rollout. `seed` seeds both the sampling and the cells."""
        return final_rollout(self.stream(prompt, seed))

    def map(self, prompts: Iterable[Prompt], seed: int | None = None) -> Iterator[Rollout]:
        """A rollout for each prompt: lazy, concurrent, in order. The nth gets `seed + n`."""

        def run(session: Session, job: tuple[Prompt, int | None]) -> Rollout:
            return final_rollout(drive(self._episode(*job), self._backend, session))

        jobs = _with_seeds(prompts, seed)
        return map_sessions(self._executor, run, jobs, lambda job: job[1], self._concurrency)

    async def astream(self, prompt: Prompt, seed: int | None = None) -> AsyncGenerator[Event, None]:
        """`stream` for asyncio. Cancelling it stops the cell and hangs up on the model."""
        async with self._rollout_slots.here(), self._executor.session(seed) as session:
            episode, threads = self._episode(prompt, seed), self._thread_slots.here()
            async with aclosing(adrive(episode, self._backend, session, threads)) as events:
                async for event in events:
                    yield event

    async def arun(self, prompt: Prompt, seed: int | None = None) -> Rollout:
        """`run` for asyncio."""
        async with aclosing(self.astream(prompt, seed)) as events:
            return final_rollout([event async for event in events])

    async def amap(self, prompts: Iterable[Prompt], seed: int | None = None) -> list[Rollout]:
        """`map` for asyncio."""
        tasks = [asyncio.create_task(self.arun(*job)) for job in _with_seeds(prompts, seed)]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)  # Until their cells have stopped.

    def _episode(self, prompt: Prompt, seed: int | None) -> Episode:
        dialect, sampling = dialect_of(self._cfg), self._sampling
        conversation = TextConversation(prompt, dialect, sampling, seed, self._codec)
        obeys_budget = hasattr(self._backend, "generate")
        return Episode(conversation, self._cfg, sampling.max_tokens, obeys_budget)


def _with_seeds(prompts: Iterable[Prompt], seed: int | None) -> Iterator[tuple[Prompt, int | None]]:
    if isinstance(prompts, str):
        raise TypeError("Expected a list of prompts, not a single str. Use `run` for one.")
    return ((prompt, None if seed is None else seed + n) for n, prompt in enumerate(prompts))
