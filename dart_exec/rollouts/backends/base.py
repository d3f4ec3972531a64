"""What the loop asks of a model, and what it gets back."""

import asyncio
import os
import re
import threading
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Protocol

from ...errors import BackendError
from ...support.threads import in_thread
from ..rollout import End, Prompt, Segment

_SMALLEST_REQUEST = 16
_making_loop = threading.Lock()
_CONTEXT_WORDS = re.compile(
    r"context[ _](length|size|window)|maximum model length|max_model_len|prompt is too long", re.I
)


@dataclass(frozen=True, slots=True)
class Request:
    """One request to continue a response.

    Attributes:
        prompt: Text, or chat messages.
        segments: The response so far.
        ids: The tokens of both, if the backend has a tokenizer.
        stop: Strings to stop at. A backend may keep, remove or ignore them.
        closer: The tag that ends a cell, if any. Stop at it only if it is then kept.
    """

    prompt: Prompt
    segments: tuple[Segment, ...]
    ids: tuple[int, ...] | None
    stop: tuple[str, ...]
    closer: str | None
    max_tokens: int
    temperature: float
    top_p: float
    seed: int | None

    @property
    def response(self) -> str:
        return "".join(segment.text for segment in self.segments)

    @property
    def text(self) -> str:
        """The prompt and the response so far."""
        if not isinstance(self.prompt, str):
            raise BackendError("Chat messages need a chat backend, or a backend with a tokenizer.")
        return self.prompt + self.response


@dataclass(frozen=True, slots=True)
class Chunk:
    """A piece of a reply, or all of it.

    Attributes:
        text: Ignored if the backend has a tokenizer, for then the ids are the truth.
        logprobs: One for each id.
        finish: On the last chunk: "length" if the reply was cut off.
        n_tokens: How many tokens the whole reply had, if that is known.
    """

    text: str = ""
    ids: Sequence[int] = ()
    logprobs: Sequence[float] = ()
    finish: Literal["stop", "length"] | None = None
    n_tokens: int | None = None


_Piece = str | Chunk
Reply = _Piece | Iterable[_Piece] | AsyncIterable[_Piece] | Awaitable[_Piece]


class Backend(Protocol):
    """A model. One that gives ids also has a `tokenizer`, with the interface of transformers'.

    It is called from many threads. `BackendError` ends all rollouts; any other error ends one.
    """

    def generate(self, request: Request) -> Reply: ...


BackendLike = Backend | Callable[[str], Reply]


def is_overflow(error: Exception) -> bool:
    """Engines agree on no type or code for a full context, so this goes by their words."""
    return bool(_CONTEXT_WORDS.search(str(error)))


class RequestFailed(Exception):
    def __init__(self, cause: Exception) -> None:
        super().__init__(f"{type(cause).__name__}: {cause}")
        self.end = End.CONTEXT if is_overflow(cause) else End.BACKEND_ERROR

    def size_to_retry(self, size: int) -> int | None:
        """Some servers refuse a request that merely could outgrow the context."""
        return size // 2 if self.end is End.CONTEXT and size // 2 >= _SMALLEST_REQUEST else None


@contextmanager
def one_request() -> Iterator[None]:
    """`BackendError` ends all rollouts. Any other error in here ends only this one."""
    try:
        yield
    except BackendError:
        raise
    except Exception as error:
        raise RequestFailed(error) from error


@cache
def _own_loop(pid: int) -> asyncio.AbstractEventLoop:
    """For async backends under the sync API. Their clients cannot move from loop to loop."""
    loop = asyncio.new_event_loop()
    in_thread(loop.run_forever)
    return loop


def chunks_of(
    backend: BackendLike, request: Request, loop: asyncio.AbstractEventLoop | None
) -> Generator[Chunk, None, None]:
    """The reply in one form, whichever it comes in. Async backends run on the caller's `loop`."""

    def wait(awaitable: Awaitable[Any]) -> Any:
        async def result() -> Any:
            return await awaitable

        with _making_loop:
            home = loop or _own_loop(os.getpid())
        return asyncio.run_coroutine_threadsafe(result(), home).result()

    with one_request(), ExitStack() as stack:
        generate = getattr(backend, "generate", None)
        reply: Any = generate(request) if generate else backend(request.text)  # type: ignore[operator]
        if isinstance(reply, Awaitable):
            reply = wait(reply)
        if isinstance(reply, AsyncIterable):
            stream = aiter(reply)
            if hasattr(stream, "aclose"):
                stack.callback(lambda: wait(stream.aclose()))
            reply = iter(lambda: wait(anext(stream, None)), None)
        elif hasattr(reply, "close"):
            stack.callback(reply.close)  # Hanging up is what makes a server stop.
        for piece in [reply] if isinstance(reply, _Piece) else reply:
            yield piece if isinstance(piece, Chunk) else Chunk(piece)
