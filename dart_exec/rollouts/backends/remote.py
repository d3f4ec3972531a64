"""Backends for servers, through the `openai` package."""

import itertools
import socket
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

from ..rollout import Messages
from .base import Chunk, Request
from .endpoint import Endpoint
from .streams import interrupted_by

_MAX_STOPS = 4  # OpenAI's and vLLM's limit. The loop enforces the rest itself.


class _Server:
    """Sends a request to an OpenAI-compatible route, and reads the reply as chunks."""

    def __init__(
        self, client: Any, model: str, stream: bool, extra_body: dict[str, Any] | None
    ) -> None:
        self._endpoint, self._model, self._stream = Endpoint(client), model, stream
        self._extra_body = extra_body or {}

    def _chunks(
        self, create: Any, request: Request, extra: dict[str, Any], **fields: Any
    ) -> Iterator[Chunk]:
        # The cell's closing tag is never sent. Removed, it would look like an end in mid-cell.
        reply = self._endpoint.call(
            create,
            model=self._model,
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            seed=request.seed,
            stop=list(request.stop[:_MAX_STOPS]) or None,
            stream=self._stream,
            stream_options={"include_usage": True} if self._stream else None,
            extra_body=extra | self._extra_body or None,
            **fields,
        )
        if not self._stream:
            yield _chunk(reply)
            return
        has_ended = False
        with closing(reply), interrupted_by(partial(_hang_up, reply)):
            for chunk in map(_chunk, reply):
                has_ended |= chunk.finish is not None
                yield chunk
        if not has_ended:  # Not every server sends [DONE], but each gives a reason.
            raise ConnectionError("The stream broke off before the reply had ended.")


def _hang_up(stream: Any) -> None:
    """Closing a stream does not wake the thread that is reading it. Shutting its socket does."""
    with suppress(AttributeError, KeyError, OSError):
        if stream.response.http_version != "HTTP/2":  # There, other requests share the socket.
            connection = stream.response.extensions["network_stream"].get_extra_info("socket")
            socket.socket.shutdown(connection, socket.SHUT_RDWR)  # Below TLS, which is in use.


def _chunk(reply: Any) -> Chunk:
    n_tokens = reply.usage.completion_tokens if reply.usage else None
    if not reply.choices:
        return Chunk(n_tokens=n_tokens)
    choice = reply.choices[0]
    if choice.finish_reason in ("abort", "error"):
        raise ConnectionError(f"The server ended the reply with {choice.finish_reason!r}.")
    message = getattr(choice, "delta", None) or getattr(choice, "message", None)
    return Chunk(
        text=(message.content if message else getattr(choice, "text", "")) or "",
        ids=getattr(choice, "token_ids", None) or (),
        logprobs=getattr(choice.logprobs, "token_logprobs", None) or (),
        finish="length" if choice.finish_reason == "length" else choice.finish_reason and "stop",
        n_tokens=n_tokens if choice.finish_reason else None,
    )


class CompletionsBackend(_Server):
    """Any server's `/v1/completions`. With a `tokenizer` it is token-exact, on vLLM and SGLang."""

    def __init__(
        self,
        client: Any,
        model: str,
        *,
        tokenizer: Any = None,
        stream: bool = True,
        extra_body: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(client, model, stream, extra_body)
        self.tokenizer = tokenizer

    def generate(self, request: Request) -> Iterator[Chunk]:
        """Continue the response. The loop calls this."""
        create = self._endpoint.client.completions.create
        if request.ids is None:
            return self._chunks(create, request, {}, prompt=request.text)
        # A model's own top_k would change the distribution that the logprobs describe.
        extra = {"return_token_ids": True, "top_k": -1}
        return self._chunks(create, request, extra, prompt=list(request.ids), logprobs=1)


class ChatBackend(_Server):
    """Any server's `/v1/chat/completions`.

    Each output goes back as a user's message. With `continue_reply` it stays in the assistant's
    message, as models trained on a dialect expect; the server must be able to continue that.
    """

    def __init__(
        self,
        client: Any,
        model: str,
        *,
        continue_reply: bool = False,
        stream: bool = True,
        extra_body: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(client, model, stream, extra_body)
        self._continues = continue_reply

    def generate(self, request: Request) -> Iterator[Chunk]:
        """Continue the response. The loop calls this."""
        create, prompt = self._endpoint.client.chat.completions.create, request.prompt
        messages: Messages = (
            [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        )
        if self._continues and request.response:
            messages = [*messages, {"role": "assistant", "content": request.response}]
            extra = {"continue_final_message": True, "add_generation_prompt": False}
            chunks = self._chunks(create, request, extra, messages=messages)
            return _without_repeat(chunks, request.response)
        if request.segments and request.segments[-1].source == "model":
            # The context cut this reply short, and a new message would start it all over.
            return iter([Chunk(finish="length", n_tokens=0)])
        roles = {"model": "assistant", "output": "user"}
        turns = [{"role": roles[s.source], "content": s.text} for s in request.segments]
        return self._chunks(create, request, {}, messages=[*messages, *turns])


def _without_repeat(chunks: Iterable[Chunk], said: str) -> Iterator[Chunk]:
    """llama-server begins its reply with the message that it was asked to continue."""
    chunks, text, last = iter(chunks), "", Chunk()
    for last in chunks:
        text += last.text
        if len(text) >= len(said) or not said.startswith(text) or last.finish:
            break
    yield Chunk(text.removeprefix(said), finish=last.finish, n_tokens=last.n_tokens)
    yield from chunks


class ToolChatBackend:
    """Any server's `/v1/chat/completions`, with tools. `fields` go into each request."""

    def __init__(self, client: Any, model: str, fields: dict[str, Any]) -> None:
        self._endpoint, self._fields = Endpoint(client), {"model": model, **fields}

    def generate(self, request: Request) -> Chunk:
        """Continue the response. The loop calls this."""
        fields = {
            "messages": request.prompt,
            "tools": list(request.tools) or None,
            "tool_choice": "none" if request.tools and not request.may_call else None,
            "max_tokens": request.max_tokens or None,  # `solve()` may have no budget.
            "stop": list(request.stop) or None,
            "seed": request.seed,
        }
        create = self._endpoint.client.chat.completions.create
        reply = self._endpoint.call(create, **fields | self._fields)
        choice, usage = reply.choices[0], getattr(reply, "usage", None)
        return Chunk(
            text=choice.message.content or "",
            finish="length" if getattr(choice, "finish_reason", None) == "length" else "stop",
            n_tokens=usage.completion_tokens if usage else None,
            tool_calls=[_tool_call(call) for call in choice.message.tool_calls or ()],
        )


def _tool_call(call: Any) -> dict[str, Any]:
    function = {"name": call.function.name, "arguments": call.function.arguments}
    return {"id": call.id, "type": "function", "function": function}


class LlamaServerBackend:
    """llama-server's own `/completion`, which is where it gives token ids. It does not stream."""

    def __init__(self, client: Any, tokenizer: Any) -> None:
        self._endpoint, self.tokenizer = Endpoint(client), tokenizer
        self._url = str(client.base_url).rstrip("/").removesuffix("/v1") + "/completion"

    def generate(self, request: Request) -> Chunk:
        """Continue the response. The loop calls this."""

        def post(**body: Any) -> Any:
            return self._endpoint.client.post(self._url, body=body, cast_to=object)

        reply = self._endpoint.call(
            post,
            prompt=request.ids,
            n_predict=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            top_k=0,  # Its own defaults would change the distribution that the logprobs describe.
            min_p=0,
            seed=request.seed,
            stop=request.stop,
            return_tokens=True,
            n_probs=1,
        )
        ids, scored = reply["tokens"], reply.get("completion_probabilities", [])
        return Chunk(
            ids=ids,
            logprobs=list(_aligned(ids, scored)),
            finish="length" if reply["stop_type"] == "limit" else "stop",
        )


def _aligned(ids: list[int], scored: list[dict[str, Any]]) -> Iterator[float]:
    """It gives no logprob for a stop string's tokens, nor for the first bytes of a character."""
    entries = itertools.chain(scored, itertools.repeat({"id": None}))
    entry: Any = next(entries)
    for id_ in ids:
        if entry["id"] == id_:
            yield entry["logprob"]
            entry = next(entries)
        else:
            yield float("nan")
