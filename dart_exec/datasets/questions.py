"""Turns a question into a prompt, a rollout and an answer, for `solve()` and the command."""

import json
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from ..config import CodeExecCfg, dialect_of
from ..config.tool_schema import tool_schema
from ..errors import BackendError, InputError
from ..execution.executor import Executor
from ..execution.host_functions import Function
from ..execution.tool_helpers import math_config
from ..grading.answers import Found, as_number, find_answer
from ..grading.prose import prose_of
from ..result import CellResult
from ..rollouts.backends.base import Backend
from ..rollouts.backends.endpoint import make_client
from ..rollouts.backends.figures import user_message
from ..rollouts.backends.remote import BareChatBackend, ChatBackend, CompletionsBackend
from ..rollouts.backends.responses import BareResponsesBackend, ChatOrResponses, ResponsesBackend
from ..rollouts.loop import RolloutLoop
from ..rollouts.prompts import (
    NEXT_QUESTION,
    PLACEHOLDER,
    default_template,
    system_message,
    tool_examples,
)
from ..rollouts.rollout import End, Messages, Prompt, Rollout, as_messages
from ..rollouts.sampling import Sampling
from ..rollouts.tools import Toolbox
from .templates import QUESTION, filled

Api = Literal["completions", "chat", "tools"]

Asked = Mapping[str, str] | Messages
"""A problem: the texts for the placeholders of a template, or a task's own messages."""

# The loop sets these fields anew for each request, or could not read the reply if they changed.
_OWN_FIELDS = ("model", "prompt", "messages", "input", "stream", "n", "seed", "max_tokens")


def choose_api(cfg: CodeExecCfg, *, chat: bool, tools: bool, has_template: bool) -> Api:
    # A dialect of tool calls needs its chat format. The server renders that, unless the user's
    # template has done so and goes to the completions API.
    if tools or (dialect_of(cfg).is_native and (chat or not has_template)):
        return "tools"
    return "chat" if chat else "completions"


def read_extra_body(text: str) -> dict[str, Any]:
    example = """such as '{"top_k": 20}'"""
    try:
        body = json.loads(text)
    except ValueError as error:
        raise InputError(f"--extra-body must be a JSON object, {example}: {error}.") from None
    if not isinstance(body, dict):
        raise InputError(f"--extra-body must be a JSON object, {example}, not {text:.60}.")
    if own := [name for name in _OWN_FIELDS if name in body]:
        raise InputError(f"--extra-body cannot set {own[0]!r}, which `solve` sets from its flags.")
    return body


@dataclass(frozen=True)
class Solver:
    """Puts questions to a model behind a server. It can be pickled, to run on a cluster."""

    cfg: CodeExecCfg
    base_url: str | None
    model: str
    api: Api
    template: str | None
    sampling: Sampling
    responses: bool = False
    """Whether a chat goes to the Responses API without trying the chat API first. Like the URL, it
    is not among a run's settings, because a server may send any run there."""
    strict: bool = False
    system: str | None = None
    """Replaces our own system message. If it is empty, none is sent."""
    extra_body: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.system and self.api == "completions":
            raise InputError(
                "The completions API has no system message. Pass --chat or --tools with --system,"
                " or put its text in a --template."
            )

    def loop(
        self, executor: Executor, concurrency: int, tools: Sequence[Function] = ()
    ) -> RolloutLoop:
        sampling = self.sampling
        # After our few-shot examples a model goes on to invent more questions, so stop it there.
        has_examples = self.template is None and self.api != "tools"
        return RolloutLoop(
            self._backend(),
            executor,
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            stop=(NEXT_QUESTION, *sampling.stop) if has_examples else sampling.stop,
            use_code=sampling.use_code,
            concurrency=concurrency,
            tools=tools,
        )

    def tool_schemas(self, tools: Sequence[Function]) -> list[dict[str, Any]]:
        if self.api != "tools" or not self.sampling.use_code:
            return []
        return [tool_schema(self.cfg), *Toolbox(tools, self.cfg).schemas]

    def _backend(self) -> Backend:
        client = make_client(self.base_url)
        if self.api == "completions":
            return CompletionsBackend(client, self.model, extra_body=self.extra_body)
        chat = ChatBackend(
            client, self.model, tools=self.api == "tools", extra_body=self.extra_body
        )
        if not self.responses:
            return ChatOrResponses(chat, partial(self._responses, client, chat))
        return self._responses(client, chat)

    def _responses(self, client: Any, chat: ChatBackend) -> Backend:
        backend = ResponsesBackend(client, self.model, extra_body=self.extra_body)
        backend.speaks = chat.speaks  # The prompt was built for the chat backend's form.
        return backend

    def stream(
        self, question: str, seed: int | None, deadline: float | None
    ) -> Generator[str | CellResult | Rollout, None, None]:
        """Solve one question once. Yields what `RolloutLoop.stream` does."""
        with Executor(self.cfg) as executor:
            prompt = self.prompt({QUESTION: question})
            yield from self.loop(executor, 1).stream(prompt, seed, deadline=deadline)

    def prompt(self, values: Asked) -> Prompt:
        """The prompt, with these texts in the placeholders of its template."""
        use_code, is_native = self.sampling.use_code, dialect_of(self.cfg).is_native
        if isinstance(values, list):
            return self._opening(values)
        if self.api != "tools":
            text = filled(self.template or default_template(self.cfg, use_code), values)
            return [*self._system(), *as_messages(text)] if self.system else text
        *system, asked = self._opening(values)
        # A model that was trained on tool calls needs no examples, and would copy their brevity.
        has_examples = self.template is None and use_code and not is_native
        return [*system, *(tool_examples(self.cfg.tool_name) if has_examples else []), asked]

    def messages(self, values: Asked, rollout: Rollout) -> Messages:
        """The question and the response as chat messages, without our few-shot examples."""
        response = response_of(rollout)
        if self.api == "chat":  # Here the figures of an output are only in its segment.
            pairs = zip(response, rollout.segments, strict=True)
            response = [user_message(s.text, s.images) if s.images else m for m, s in pairs]
        return [*self._opening(values), *response]

    def answer(self, rollout: Rollout) -> Found:
        return answer_of(rollout, self.cfg, self.api == "tools", self.strict)

    def _opening(self, values: Asked) -> Messages:
        if isinstance(values, list):
            return [*self._system(), *values]
        return [*self._system(), *as_messages(filled(self.template or PLACEHOLDER, values))]

    def _system(self) -> Messages:
        if self.system is None and self.api == "tools":
            return [system_message(self.cfg, self.sampling.use_code)]
        return [{"role": "system", "content": self.system}] if self.system else []


def response_of(rollout: Rollout) -> Messages:
    return rollout.messages[len(as_messages(rollout.prompt)) :]


def answer_of(rollout: Rollout, cfg: CodeExecCfg, uses_tools: bool, strict: bool) -> Found:
    prose = prose_of(response_of(rollout), dialect_of(cfg))
    return find_answer(prose, has_finished(rollout.end, uses_tools), strict)


def has_finished(end: End, uses_tools: bool) -> bool:
    """Whether the model ended its response itself.

    At `max_n_calls`, a model that calls tools is asked to conclude, so it has finished too. A model
    that writes cells in its text is cut off there.
    """
    return end is End.ANSWER or (uses_tools and end is End.CALL_CAP)


def solve(
    client: Any,
    model: str,
    question: str,
    use_code: bool = True,
    verbose: bool = False,
    *,
    history: Sequence[dict[str, Any]] = (),
    responses: bool = False,
    strict: bool = False,
    **fields: Any,
) -> tuple[int | str | None, list[str], str]:
    """Let a chat model think, run code and check, on one session under the `math` config.

    `history` goes before the question, and `fields` (such as `temperature`) into each request.
    It uses the Responses API if `responses` is true, or if the server says that it must.
    Under `strict` the answer is None unless the final reply states exactly one.
    Returns the answer, the code that ran, and the whole solution as text.
    """
    cfg, budget = math_config(), fields.pop("max_tokens", None)
    messages = [*history, *as_messages(question)]
    if messages[0]["role"] != "system":
        messages.insert(0, system_message(cfg, use_code))
    other = partial(BareResponsesBackend, client, model, fields)
    backend = (
        other() if responses else ChatOrResponses(BareChatBackend(client, model, fields), other)
    )
    for event in RolloutLoop(backend, cfg, max_tokens=budget, use_code=use_code).stream(messages):
        if verbose and isinstance(event, str):
            print(event, end="", flush=True)
    assert isinstance(event, Rollout)
    if event.end in (End.BACKEND_ERROR, End.ABORTED):
        raise BackendError(event.error or "The server aborted the request.")
    found = answer_of(event, cfg, uses_tools=True, strict=strict)
    answer, *others = {as_number(each) for each in (found.value, *found.others)}
    return None if others else answer, list(event.cells), event.text
