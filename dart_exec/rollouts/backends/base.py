"""What the loop asks of a model, and what it gets back."""

import re
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Sequence,
)
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ...errors import BackendError
from ..rollout import Message, Prompt, Segment

_CONTEXT_WORDS = re.compile(
    r"context[ _](length|size|window)|maximum model length|max_model_len|prompt is too long", re.I
)
_TOO_MANY = re.compile(
    r"max_(completion_|new_|output_)?tokens.{0,200}"
    r"(too large|at most|less than or equal|exceed|valid range|maximum|must be (<=|between))",
    re.IGNORECASE | re.DOTALL,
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
        tools: The schemas of the tools to offer, in a chat that uses tool calls.
        may_call: False once the model is to answer without them.
        stop_ids: In a chat format, the token that ends a reply which calls.
        shows_control_tokens: Whether the text must keep its special tokens.
        chat_template_kwargs: For a server that renders the chat template.
        has_deadline: Whether the caller may hang up, and then wants what was sampled so far.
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
    tools: tuple[dict[str, Any], ...] = ()
    may_call: bool = True
    stop_ids: tuple[int, ...] = ()
    shows_control_tokens: bool = False
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict, compare=False)
    has_deadline: bool = False

    @property
    def response(self) -> str:
        """The text of the segments."""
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
        finish: On the last chunk: "length" if the reply was cut off, "abort" if the server has
            paused it, "content_filter" if it has withheld it.
        n_tokens: How many tokens the whole reply had, if that is known.
        reasoning: Thought that the server has set apart from the text.
        delta: A chat message, or a piece of one, as the server sent it.
    """

    text: str = ""
    ids: Sequence[int] = ()
    logprobs: Sequence[float] = ()
    finish: Literal["stop", "length", "abort", "content_filter"] | None = None
    n_tokens: int | None = None
    reasoning: str = ""
    delta: Message | None = None


_Piece = str | Chunk
Reply = _Piece | Iterable[_Piece] | AsyncIterable[_Piece] | Awaitable[_Piece]


class Backend(Protocol):
    """A model. One that gives ids also has a `tokenizer`, with the interface of transformers'.

    It is called from many threads. `BackendError` ends all rollouts; any other error ends one.
    """

    def generate(self, request: Request) -> Reply:
        """Return or yield text or `Chunk`s, sync or async."""


BackendLike = Backend | Callable[[str], Reply]


def is_overflow(error: Exception) -> bool:
    """Engines agree on no type or code for a full context, so this goes by their words."""
    return bool(_CONTEXT_WORDS.search(str(error)))


def size_limit(error: Exception, size: int) -> int | None:
    """The most tokens that one request may ask for, if `error` says that `size` was too many."""
    if is_overflow(error) or not (match := _TOO_MANY.search(str(error))):
        return None
    numbers = map(int, re.findall(r"\b\d{2,9}\b", str(error)[match.start() : match.end() + 60]))
    return max((number for number in numbers if number < size), default=size // 2)
