"""Sends requests to an OpenAI-compatible server, and adapts them to what it refuses."""

import inspect
import logging
import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ...errors import BackendError, InputError
from ...support.extras import require
from ...support.own_loop import in_place
from .base import Chunk
from .callers import interruptible
from .figures import FigureMessages
from .refusals import Kind, Refusal, Refused, sort
from .wire import WireReader, unless_refused

_log = logging.getLogger(__name__)

# If a server refuses one of these fields, we drop it. `max_tokens` is sent under its newer name.
_OPTIONAL = "stop", "stream_options", "skip_special_tokens", "max_tokens"

Chunks = Iterator[Chunk] | AsyncIterator[Chunk]


class UnlimitedTokens(int):
    """A `max_tokens` that stands for no limit, and so is lowered if a server refuses it."""


def make_client(base_url: str | None = None) -> Any:
    base_url = base_url or os.environ.get("OPENAI_BASE_URL") or None
    key = os.environ.get("OPENAI_API_KEY")
    if not key and not base_url:
        raise InputError("Set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own.")
    # The `openai` package requires a key, even for a local server that needs none.
    return require("openai", "openai").OpenAI(base_url=base_url, api_key=key or "none")


def private_client(base_url: str, key: str | None) -> Any:
    """A client that sends only `key`.

    `openai` takes keys, account ids and any further headers from the environment, and sends them
    to every URL. Its arguments cannot turn all of that off, so its headers are replaced whole.
    """
    key = key or "none"
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
    kind = type("Client", (require("openai", "openai").OpenAI,), {"default_headers": headers})
    # No timeout: a reply that is not streamed arrives only when the model has finished.
    return kind(base_url=base_url, api_key=key, timeout=None)


def build_client_and_model() -> tuple[Any, str]:
    """An `openai.OpenAI` client from the `OPENAI_*` variables, and the model that `MODEL` names."""
    if not (model := os.environ.get("MODEL")):
        raise InputError("Set MODEL to the name of the model.")
    return make_client(), model


@dataclass(slots=True)
class _Draft:
    """One request, as it is amended. The endpoint learns from it only if it then succeeds."""

    create: Callable[..., Any]
    reader: Callable[[], WireReader]
    fields: dict[str, Any]
    optional: list[str]
    """Those of its fields that it can do without."""
    dropped: dict[str, Any] = field(default_factory=dict)
    figure_refusal: Refusal | None = None

    @property
    def figures(self) -> dict[str, FigureMessages]:
        return {k: v for k, v in self.fields.items() if isinstance(v, FigureMessages)}

    def drop(self, name: str) -> None:
        self.optional.remove(name)
        if name in (extra := self.fields.get("extra_body", {})):
            self.fields["extra_body"] = {key: extra[key] for key in extra if key != name}
        self.dropped[name] = self.fields.pop(name, None)
        if name == "max_tokens":
            self.fields["max_completion_tokens"] = self.dropped[name]

    def amend(self, refusal: Refusal) -> bool:
        """Returns whether the request has changed in a way that may help."""
        size = self.fields.get("max_tokens")
        if refusal.kind is Kind.SETTING and refusal.setting:
            self.drop(refusal.setting)
        elif refusal.kind in (Kind.NO_FIGURES, Kind.FIGURE_LIMIT):
            self.figure_refusal = refusal
            for name, messages in self.figures.items():
                self.fields[name] = messages.cut_to(refusal.fewer_images(messages.n_images))
        elif isinstance(size, UnlimitedTokens) and (fewer := refusal.fewer_tokens(size)):
            self.fields["max_tokens"] = UnlimitedTokens(fewer)
        else:
            return False
        return True


class Endpoint:
    """Calls one server, and remembers which optional fields it refuses."""

    def __init__(self, client: Any, chosen: Iterable[str] = ()) -> None:
        """Fields in `chosen` are the user's, and are always sent."""
        retries = getattr(client, "max_retries", 0)
        self._max_retries = retries if isinstance(retries, int) else 0
        # The client's retries would multiply with the loop's, so the loop makes them in its stead.
        self.client = client.with_options(max_retries=0) if self._max_retries else client
        self.chosen = set(chosen)
        self.is_async = inspect.iscoroutinefunction(getattr(client, "close", None))
        self._refused: set[str] = set()
        self._has_answered = self._has_warned_of_figures = False
        self._takes_figures: bool | None = None

    def send(
        self,
        create: Callable[..., Any],
        fields: dict[str, Any],
        reader: Callable[[], WireReader],
        optional: Iterable[str],
    ) -> Chunks:
        """The reply's chunks, sync or async as the client is. `reader` makes one for an attempt.

        The request is sent again without each figure or `optional` field that the server refuses.
        Raises `BackendError` if every other request would fail in the same way.
        """
        fields = {name: value for name, value in fields.items() if value is not None}
        ours = {*fields, *fields.get("extra_body", ())} - self.chosen
        draft = _Draft(create, reader, fields, [n for n in (*_OPTIONAL, *optional) if n in ours])
        for name in self._refused.intersection(draft.optional):
            draft.drop(name)
        if self._takes_figures is False:
            draft.fields |= {name: messages.plain for name, messages in draft.figures.items()}
        chunks = self._chunks(draft)
        return chunks if self.is_async else in_place(chunks)

    async def _chunks(self, draft: _Draft) -> AsyncGenerator[Chunk, None]:
        while True:
            has_begun = has_ended = False
            try:
                async with aclosing(self._reply(draft)) as chunks:
                    async for chunk in chunks:
                        if not has_begun and (has_begun := chunk.has_content or bool(chunk.finish)):
                            self._learn_from(draft)
                        has_ended |= chunk.finish is not None
                        yield chunk
                # Every server ends a stream with a finish reason.
                if draft.fields.get("stream") and not has_ended:
                    raise ConnectionError("The stream broke off before the reply had ended.")
                return
            except Exception as error:
                refusal = sort(error, draft.optional, bool(draft.figures))
                if has_begun or not draft.amend(refusal):
                    await self._give_up(error, refusal, draft.fields.get("model"))

    async def _reply(self, draft: _Draft) -> AsyncGenerator[Chunk, None]:
        reply, read = await self._value_of(draft.create(**draft.fields)), draft.reader()
        self._has_answered = True
        if not draft.fields.get("stream"):
            chunk = read.whole(unless_refused(reply))
            has_only_thought = chunk.reasoning and not chunk.text and chunk.finish == "stop"
            if has_only_thought and "stop" in draft.optional:
                raise Refused("vLLM applies `stop` to the reasoning too.")
            yield chunk
        elif self.is_async:
            async with reply:
                async for event in reply:
                    yield read.event(unless_refused(event))
        else:
            with closing(reply), interruptible(reply):
                for event in reply:
                    yield read.event(unless_refused(event))

    async def _value_of(self, returned: Any) -> Any:
        return await returned if self.is_async else returned

    def _learn_from(self, draft: _Draft) -> None:
        new, refusal = draft.dropped.keys() - self._refused, draft.figure_refusal
        self._refused |= new
        if "temperature" in new and (ours := draft.dropped["temperature"]) != 1:
            _log.warning("The server refuses a temperature of %g, so its own is used.", ours)
        if "seed" in new:
            _log.warning("The server takes no seed, so the seed applies only to the cells.")
        if draft.figures:
            self._takes_figures = True
        elif refusal and self._takes_figures is None:
            self._takes_figures = refusal.kind is Kind.FIGURE_LIMIT
        if refusal and not self._has_warned_of_figures:
            self._has_warned_of_figures = True
            _log.warning("The server refuses figures, so some are not shown: %.300s", refusal.words)

    async def _give_up(self, error: Exception, refusal: Refusal, model: str | None) -> NoReturn:
        """Raise the error, or a `BackendError` if it shows a wrong URL, key or model name."""
        is_first, note = not self._has_answered, ""
        if is_first and model and refusal.status == 400 and refusal.kind is not Kind.CONTEXT_FULL:
            with suppress(Exception):  # Some servers report a wrong name as a bare 400.
                note = _not_served(model, (await self._value_of(self.client.models.list())).data)
        is_wrong_at_first = (
            # Once the server has answered, a 403 means that a gateway has filtered one prompt.
            refusal.status == 403
            # Not its subclass `APITimeoutError`: a slow server does at least exist.
            or type(error).__name__ == "APIConnectionError"
            or refusal.kind is Kind.NO_SUCH_MODEL
            or note
        )
        if refusal.kind is Kind.GLITCH:
            vars(error)["max_retries"] = self._max_retries  # For `Backoff`, past any wrapper.
        if refusal.status in (401, 404, 405) or (is_wrong_at_first and is_first):
            where = getattr(self.client, "base_url", "the server")
            raise BackendError(f"Cannot use the model at {where}: {error}{note}") from error
        raise error


def _not_served(model: str, models: Iterable[Any]) -> str:
    served = [each.id for each in models]
    return "" if model in served else f". It serves {', '.join(served[:10])}, and not {model!r}."
