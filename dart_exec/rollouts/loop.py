"""Rollouts for one prompt or thousands, sync and async."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from typing import Any

from ..config import ConfigLike
from ..errors import InputError
from ..execution.executor import Executor
from ..execution.host_functions import Function
from ..execution.journal import Journal
from ..execution.restorable import Restorable
from ..execution.session import Session
from ..execution.shared import shared_executor
from ..execution.workers import sessions_at_once
from ..support.own_loop import blocking, in_place
from ..support.threads import LoopSemaphores, map_closing
from .backends.base import BackendLike
from .backends.callers import AsyncCaller, BlockingCaller
from .conversations.formats import Format
from .deadline import Deadline, DeadlinePassed
from .drivers import drive, final_rollout
from .episode import Episode
from .rollout import End, Prompt, Rollout, RolloutEvent
from .sampling import AS_TRAINED, Sampling
from .specs import Resumes, RolloutSpec, Sessions, specs_of
from .tools import Toolbox

_log = logging.getLogger(__name__)


class RolloutLoop:
    """Lets a model write, runs each cell or tool call that it makes, and lets it go on.

    Args:
        backend: The model, or a function from the text so far to what comes next.
        executor: An executor, or a config for one. The config sets the dialect.
        max_tokens: The budget of a whole response, reasoning and outputs included. None: no limit.
        stop: Strings that end a response, such as the start of another question.
        use_code: If false, the model just writes, and nothing is run.
        concurrency: The most rollouts that `map` or the async methods run at once.
        chat_template_kwargs: Arguments for the chat template, such as `enable_thinking`.
        tools: Functions with type hints, sync or async, that the model may call beside Python.
        tool_timeout: The seconds that one call of such a tool may take. By default, a cell's.
    """

    def __init__(
        self,
        backend: BackendLike,
        executor: Executor | ConfigLike = "python",
        *,
        max_tokens: int | None = 2048,
        temperature: float = AS_TRAINED,
        top_p: float = AS_TRAINED,
        stop: Sequence[str] = (),
        use_code: bool = True,
        concurrency: int = 64,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tools: Iterable[Function] = (),
        tool_timeout: float | None = None,
    ) -> None:
        if concurrency < 1:
            raise InputError(f"concurrency must be at least 1, not {concurrency}.")
        self._executor = executor if isinstance(executor, Executor) else shared_executor(executor)
        self._backend, self._cfg = backend, self._executor.cfg
        stops = (stop,) if isinstance(stop, str) else tuple(stop)
        kwargs = dict(chat_template_kwargs or {})
        sampling = Sampling(max_tokens, temperature, top_p, stops, use_code, kwargs)
        self._tools = Toolbox(tools, self._cfg, tool_timeout)
        self._format = Format(backend, self._cfg, sampling, self._tools.schemas)
        if self._tools.names and not (use_code and self._format.calls_tools):
            raise InputError(
                "`tools` needs `use_code`, and a dialect of tool calls or a chat API's tools."
                " Fenced cells can call the `functions` of a session that you give the loop."
            )
        self._concurrency = sessions_at_once(self._cfg, concurrency)
        self._rollout_slots = LoopSemaphores(self._concurrency)
        self._thread_slots = LoopSemaphores(self._concurrency)
        self._checks_dialect = use_code
        self._checks_figures = self._format.form == "text"

    def run(
        self,
        prompt: Prompt,
        seed: int | None = None,
        *,
        session: Session | None = None,
        resume: Rollout | None = None,
        deadline: float | Deadline | None = None,
    ) -> Rollout:
        """Make one rollout.

        Args:
            seed: Seeds the sampling, and the cells unless a session is given.
            session: Where the cells run, in place of a new session. It stays open.
            resume: A rollout of this prompt that ended early. It is continued.
            deadline: Seconds from now, after which the rollout ends with what it has so far.
        """
        return final_rollout(
            self.stream(prompt, seed, session=session, resume=resume, deadline=deadline)
        )

    def stream(
        self,
        prompt: Prompt,
        seed: int | None = None,
        *,
        session: Session | None = None,
        resume: Rollout | None = None,
        deadline: float | Deadline | None = None,
    ) -> Generator[RolloutEvent, None, None]:
        """Yield text as it is written, each `CellResult` as it comes, and last the `Rollout`."""
        spec = RolloutSpec(self._cfg, prompt, seed, session, resume, deadline)
        with closing(self._cells(spec)) as cells:
            yield from self._events(cells, spec)

    def map(
        self,
        prompts: Iterable[Prompt],
        seed: int | None = None,
        *,
        sessions: Sessions = None,
        resume: Resumes = None,
        deadline: float | None = None,
    ) -> Iterator[Rollout]:
        """Yield a rollout for each prompt, in order. The nth gets the seed `seed + n`.

        The prompts are read lazily, and the rollouts run concurrently. `sessions` and `resume`
        have an entry or None for each prompt. All the rollouts share one `deadline`.
        """
        return map_closing(
            self._cells,
            lambda cells, spec: final_rollout(self._events(cells, spec)),
            specs_of(self._cfg, prompts, seed, sessions, resume, deadline),
            self._concurrency,
        )

    async def arun(
        self,
        prompt: Prompt,
        seed: int | None = None,
        *,
        session: Session | None = None,
        resume: Rollout | None = None,
        deadline: float | None = None,
    ) -> Rollout:
        """`run` for asyncio."""
        return await self._arun(RolloutSpec(self._cfg, prompt, seed, session, resume, deadline))

    async def astream(
        self,
        prompt: Prompt,
        seed: int | None = None,
        *,
        session: Session | None = None,
        resume: Rollout | None = None,
        deadline: float | None = None,
    ) -> AsyncGenerator[RolloutEvent, None]:
        """`stream` for asyncio. Cancelling it stops the cell and the model's request."""
        spec = RolloutSpec(self._cfg, prompt, seed, session, resume, deadline)
        async with aclosing(self._aevents(spec)) as events:
            async for event in events:
                yield event

    async def amap(
        self,
        prompts: Iterable[Prompt],
        seed: int | None = None,
        *,
        sessions: Sessions = None,
        resume: Resumes = None,
        deadline: float | None = None,
    ) -> list[Rollout]:
        """`map` for asyncio."""
        specs = list(specs_of(self._cfg, prompts, seed, sessions, resume, deadline))
        tasks = [asyncio.create_task(self._arun(spec)) for spec in specs]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)  # Wait for their cells to stop.

    def _cells(self, spec: RolloutSpec) -> Restorable:
        session = spec.session or self._executor.session(spec.session_seed)
        return Restorable(session, is_given=session is spec.session)

    def _episode(self, spec: RolloutSpec, cells: Restorable | None) -> Episode:
        conversation = self._format.conversation(spec.prompt, spec.sampling_seed)
        obeys_budget, old = hasattr(self._backend, "generate"), spec.resume
        journal = cells.journal if cells else Journal(self._cfg.state == "kept")
        if old and old.checkpoint:
            ran = list(zip(old.cells, old.results, strict=True))
            journal.begin(ran, old.checkpoint.host_answers, old.mismatches)
        else:
            journal.begin()
        seed, is_prepared = spec.session_seed, False
        if cells and spec.session:
            seed = None if self._cfg.kernelspec else cells.take_seed(old.seed if old else None)
            is_prepared = cells.is_prepared
        episode = Episode(
            conversation, self._cfg, journal, seed, obeys_budget, self._tools.names, is_prepared
        )
        if old and old.checkpoint:
            if (old.prompt_ids is None) != (conversation.prompt_ids is None):
                raise InputError("A rollout is resumed with a tokenizer only if it began with one.")
            if seed != old.seed and any("rand" in code for _, code in journal.due):
                _log.warning(
                    "A replayed rollout's random numbers may differ. Give both of its sessions the"
                    " same seed."
                )
            episode.resume(old, old.checkpoint)
        return episode

    def _events(self, cells: Restorable, spec: RolloutSpec) -> Iterator[RolloutEvent]:
        parts = self._episode(spec, cells), self._backend, cells, self._tools
        if spec.deadline:  # Only an event loop can abandon a request at any moment.
            events = blocking(drive(*parts, AsyncCaller(self._thread_slots, spec.deadline)))
        else:
            events = in_place(drive(*parts, BlockingCaller()))
        with closing(events):
            for event in events:
                yield self._with_warnings(event, spec) if isinstance(event, Rollout) else event

    async def _aevents(self, spec: RolloutSpec) -> AsyncGenerator[RolloutEvent, None]:
        slots = self._rollout_slots.here()
        try:
            await (spec.deadline.guard(slots.acquire) if spec.deadline else slots.acquire())
        except DeadlinePassed:  # Open no new session, since that would exceed the session limit.
            given = self._cells(spec) if spec.session else None
            yield self._episode(spec, given).give_up(End.DEADLINE)
            return
        try:
            async with aclosing(self._cells(spec)) as cells:
                parts = self._episode(spec, cells), self._backend, cells, self._tools
                caller = AsyncCaller(self._thread_slots, spec.deadline)
                async with aclosing(drive(*parts, caller)) as events:
                    async for each in events:
                        yield self._with_warnings(each, spec) if isinstance(each, Rollout) else each
        finally:
            slots.release()

    async def _arun(self, spec: RolloutSpec) -> Rollout:
        async with aclosing(self._aevents(spec)) as events:
            return final_rollout([event async for event in events if isinstance(event, Rollout)])

    def _with_warnings(self, event: Rollout, spec: RolloutSpec) -> Rollout:
        """Return the rollout, after warning of replay mismatches and of lost figures or calls."""
        if event.mismatches != (spec.resume.mismatches if spec.resume else ()):
            cells = ", ".join(str(index + 1) for index in event.mismatches)
            _log.warning(
                "A replayed rollout's variables may differ: cell %s did not repeat.", cells
            )
        if self._checks_figures and any(result.images for result in event.results):
            self._checks_figures = False
            _log.warning(
                "A cell showed a figure, which this backend cannot send to the model. It is in"
                " `rollout.results`. Only the chat and Responses APIs carry figures."
            )
        if self._checks_dialect:
            self._checks_dialect = self._format.check(event)
        return event
