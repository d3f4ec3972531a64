"""The backend for OpenAI's Responses API, and the switch to it when a chat API demands that."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from ...support.own_loop import blocking
from .base import Backend, Chunk, Form, Request
from .endpoint import Chunks
from .refusals import Kind, sort
from .remote import ChatBackend, OpenAIBackend, chat_of
from .response_items import ItemReader, as_items, as_tool

_log = logging.getLogger(__name__)

_OPTIONAL = "include", "seed", "enable_response_messages"  # Only vLLM takes the last two.


class ResponsesBackend(OpenAIBackend):
    """Any server's `/v1/responses`, which OpenAI's reasoning models need in order to call tools.

    The server is asked to store nothing. Its reasoning items are kept in the rollout's messages,
    and sent back with each request. Under a dialect of tool calls the model calls a tool through
    the API. Otherwise it writes cells, and each output goes back as a user's message.
    """

    speaks: tuple[Form, ...] = ("tools", "turns")
    hides_aborts = True  # vLLM reports an aborted reply as completed, except for gpt-oss.

    def generate(self, request: Request) -> Chunks:
        """Continue the response. The loop calls this."""
        self._check_form(request)
        fields: dict[str, Any] = {
            "model": self.model,
            "input": chat_of(request, as_items),
            "max_output_tokens": request.max_tokens or None,
            "tools": list(map(as_tool, request.tools)) or None,
            "tool_choice": "none" if request.tools and not request.may_call else None,
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "stream": self.stream,
        }
        fields |= self._settings(request)
        if request.shows_control_tokens and not self.stream:
            # In a whole reply, only these messages tell gpt-oss's call to Python from reasoning.
            fields["extra_body"] = {
                "enable_response_messages": True,
                **(fields.get("extra_body") or {}),
            }
        create = self._endpoint.client.responses.create
        return self._endpoint.send(create, fields, ItemReader, (*_OPTIONAL, *request.defaults))

    def _settings(self, request: Request) -> dict[str, Any]:
        extra = {"seed": request.seed, "chat_template_kwargs": request.chat_template_kwargs or None}
        extra = {name: value for name, value in extra.items() if value is not None}
        return {
            "temperature": request.temperature,
            "top_p": request.top_p,
            "extra_body": extra | self._extra_body or None,
        }


class BareResponsesBackend(ResponsesBackend):
    """`BareChatBackend` for this API. `fields` may have the names that the chat API gives them."""

    speaks = ("tools",)

    def __init__(self, client: Any, model: str, fields: dict[str, Any]) -> None:
        fields = dict(fields)
        fields.pop("stream_options", None)  # This API always reports its usage.
        if "max_completion_tokens" in fields:
            fields["max_output_tokens"] = fields.pop("max_completion_tokens")
        if effort := fields.pop("reasoning_effort", None):
            fields["reasoning"] = {"effort": effort, **fields.get("reasoning", {})}
        super().__init__(client, model, stream=bool(fields.get("stream")))
        seed = {"seed": fields.pop("seed")} if "seed" in fields else {}
        theirs = fields.get("extra_body") or {}
        self._endpoint.chosen.update(fields, theirs)
        self._own_fields = fields | {"extra_body": seed | theirs or None}

    def _settings(self, request: Request) -> dict[str, Any]:
        return self._own_fields


class ChatOrResponses:
    """Uses the chat API until the server answers that the request needs the Responses API."""

    def __init__(self, chat: ChatBackend, make_responses: Callable[[], Backend]) -> None:
        self.speaks, self._chat, self._make_responses = chat.speaks, chat, make_responses
        self._responses: Any = None

    def generate(self, request: Request) -> Iterator[Chunk]:
        if not self._responses:
            try:
                yield from blocking(self._chat.generate(request))
                return
            except Exception as error:
                if sort(error).kind is not Kind.USE_RESPONSES:
                    raise
        if not self._responses:  # Another thread may have switched meanwhile.
            self._responses = self._make_responses()
            _log.info("The server asks for the Responses API, so that is used.")
        yield from blocking(self._responses.generate(request))
