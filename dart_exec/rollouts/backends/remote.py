"""Backends for OpenAI's completions and chat APIs, through the `openai` package."""

import logging
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, cast

from ...chat.items import ITEMS
from ..rollout import Messages, as_messages
from .base import Backend, Form, Request, forms_of
from .endpoint import Chunks, Endpoint, UnlimitedTokens
from .figures import FigureMessages, is_figures_message, user_message
from .wire import ChoiceReader

_log = logging.getLogger(__name__)

GO_ON = "Go on from exactly where you stopped."
_MORE_TOOLS = "To offer more tools, pass functions: RolloutLoop(backend, cfg, tools=[function])."
_NO_LIMIT = UnlimitedTokens(2**20)
_MAX_STOPS = 4  # OpenAI's and vLLM's limit. The loop applies any further stops itself.


@dataclass(eq=False, repr=False)
class OpenAIBackend:
    """Sends a request to an OpenAI-compatible route, and reads the reply as chunks."""

    client: Any
    model: str
    _: KW_ONLY
    stream: bool = True
    extra_body: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self._extra_body = self.extra_body or {}
        self._endpoint = Endpoint(self.client, self._extra_body)
        self.is_async = self._endpoint.is_async
        self._has_warned = False
        if "tools" in self._extra_body:
            _log.warning("The `tools` of `extra_body` replace the loop's own. %s", _MORE_TOOLS)

    def _check_form(self, request: Request) -> None:
        if request.form not in (spoken := forms_of(cast(Backend, self))) and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "A %s that speaks %s got a request in the form %r. If another backend"
                " wraps it, give the wrapper the same `speaks`, or no tool can be offered.",
                type(self).__name__,
                spoken,
                request.form,
            )

    def _fields(self, request: Request, extra: dict[str, Any]) -> dict[str, Any]:
        # `request.closer` is not sent as a stop. The server would remove it from the text, and the
        # cell would then look unfinished.
        return {
            "model": self.model,
            "max_tokens": request.max_tokens or None,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed,
            "stop": list(request.stop[:_MAX_STOPS]) or None,
            "stream": self.stream,
            "stream_options": {"include_usage": True} if self.stream else None,
            "extra_body": extra | self._extra_body or None,
        }


@dataclass(eq=False, repr=False, kw_only=True)
class CompletionsBackend(OpenAIBackend):
    """Any server's `/v1/completions`. With a `tokenizer` it is token-exact, on vLLM and SGLang."""

    tokenizer: Any = None

    speaks = ("text",)

    def generate(self, request: Request) -> Chunks:
        """Continue the response. The loop calls this."""
        extra: dict[str, Any]
        if request.ids is None:
            extra = {"skip_special_tokens": False} if request.shows_control_tokens else {}
            prompt: dict[str, Any] = {"prompt": request.text}
        else:
            # A model's default top_k would change the distribution that the logprobs describe.
            extra = {"return_token_ids": True, "top_k": -1}
            extra |= {"stop_token_ids": list(request.stop_ids)} if request.stop_ids else {}
            prompt = {"prompt": list(request.ids), "logprobs": 1}
        create = self._endpoint.client.completions.create
        # Without `max_tokens`, this route stops after 16 tokens.
        fields = self._fields(request, extra) | {"max_tokens": request.max_tokens or _NO_LIMIT}
        return self._endpoint.send(create, fields | prompt, ChoiceReader, request.defaults)


@dataclass(eq=False, repr=False, kw_only=True)
class ChatBackend(OpenAIBackend):
    """Any server's `/v1/chat/completions`.

    Args:
        tools: Whether the model calls a tool through the API. By default it does under a dialect
            of tool calls. Otherwise it writes cells, and each output goes back as a user's message.
        continue_reply: Keep those outputs in the assistant's message instead, as models trained on
            fences expect. The server must be able to continue a message.
    """

    tools: bool | None = None
    continue_reply: bool = False

    def __post_init__(self) -> None:
        if not isinstance(tools := self.tools, int | None):
            raise TypeError(f"`tools` is True, False or None, not {tools!r:.60}. {_MORE_TOOLS}")
        super().__post_init__()

    @property
    def speaks(self) -> tuple[Form, ...]:
        """The forms of conversation that `tools` and `continue_reply` allow."""
        cells: Form = "text" if self.continue_reply else "turns"
        if self.tools is None:
            return "tools", cells
        return ("tools",) if self.tools else (cells,)

    def generate(self, request: Request) -> Chunks:
        """Continue the response. The loop calls this."""
        self._check_form(request)
        kwargs = request.chat_template_kwargs
        extra: dict[str, Any] = {"chat_template_kwargs": kwargs} if kwargs else {}
        said = request.response if self.continue_reply else ""
        if said:
            messages = _for_chat(
                [*as_messages(request.prompt), {"role": "assistant", "content": said}]
            )
            extra |= {"continue_final_message": True, "add_generation_prompt": False}
        else:
            messages = chat_of(request, _for_chat)
        fields = {
            "messages": messages,
            "tools": list(request.tools) or None,
            "tool_choice": "none" if request.tools and not request.may_call else None,
            # Only the tokens in the logprobs show gpt-oss's calls to Python on vLLM.
            "logprobs": (request.form == "tools" and request.shows_control_tokens) or None,
        } | self._fields(request, extra)
        create = self._endpoint.client.chat.completions.create
        optional = "logprobs", *request.defaults
        return self._endpoint.send(create, fields, partial(ChoiceReader, said), optional)

    def _fields(self, request: Request, extra: dict[str, Any]) -> dict[str, Any]:
        fields = super()._fields(request, extra)
        # A stop string could match inside the reasoning. A stream needs none: we close it instead.
        return fields | {"stop": None} if self.stream else fields


def chat_of(request: Request, convert: Callable[[Messages], Messages]) -> Messages:
    """The request's chat, with each output as a user's message, as `convert` writes it."""
    full = as_messages(request.prompt)
    plain = [message for message in full if not is_figures_message(message)]
    for segment in request.segments:
        role = "assistant" if segment.source == "model" else "user"
        items = {ITEMS: list(segment.items)} if segment.items else {}
        plain.append({"role": role, "content": segment.text, **items})
        full.append(user_message(segment.text, segment.images) if segment.images else plain[-1])
    if request.segments and request.segments[-1].source == "model":
        plain.append({"role": "user", "content": GO_ON})
        full.append(plain[-1])
    return convert(full) if full == plain else FigureMessages(convert(full), convert(plain))


def _for_chat(messages: Messages) -> Messages:
    """Messages without the items of the Responses API, which a strict chat API would refuse."""
    return [{key: value for key, value in each.items() if key != ITEMS} for each in messages]


class BareChatBackend(ChatBackend):
    """The backend of `solve()`. It offers tools, and sends no sampling settings except `fields`."""

    def __init__(self, client: Any, model: str, fields: dict[str, Any]) -> None:
        super().__init__(client, model, tools=True, stream=bool(fields.get("stream")))
        self._endpoint.chosen.update(fields, fields.get("extra_body") or ())
        self._own_fields = fields

    def _fields(self, request: Request, extra: dict[str, Any]) -> dict[str, Any]:
        return {"model": self.model, "max_tokens": request.max_tokens or None} | self._own_fields
