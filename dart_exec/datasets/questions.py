"""From a question to a rollout and its answer: `solve()`, and what the `solve` command uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from ..config import CodeExecCfg, dialect_of
from ..errors import BackendError, InputError
from ..execution.session import Session
from ..execution.shared import shared_executor
from ..execution.tool_helpers import math_config
from ..grading.answers import answer_of, as_number
from ..rollouts.backends.base import Backend
from ..rollouts.backends.endpoint import make_client
from ..rollouts.backends.remote import ChatBackend, CompletionsBackend, ToolChatBackend
from ..rollouts.conversation import Conversation, TextConversation
from ..rollouts.drivers import drive
from ..rollouts.episode import Episode
from ..rollouts.prompts import NEXT_QUESTION, PLACEHOLDER, default_template, tool_examples
from ..rollouts.rollout import End, Event, Rollout
from ..rollouts.sampling import Sampling
from ..rollouts.tool_chat import ToolChat


@dataclass(frozen=True)
class Solver:
    """Puts questions to a model behind a server. It pickles, and connects when it is first used."""

    cfg: CodeExecCfg
    base_url: str | None
    model: str
    api: Literal["completions", "chat", "tools"]
    template: str | None
    sampling: Sampling

    def __post_init__(self) -> None:
        if self.template is not None and PLACEHOLDER not in self.template:
            raise InputError(f"The prompt template must hold {PLACEHOLDER}.")

    def events(self, session: Session, question: str, seed: int | None) -> Iterator[Event]:
        episode = Episode(self._conversation(question, seed), self.cfg, self.sampling.max_tokens)
        return drive(episode, self._backend, session)

    @cached_property
    def _backend(self) -> Backend:
        client, sampling = make_client(self.base_url), self.sampling
        if self.api == "tools":
            fields = {"temperature": sampling.temperature, "top_p": sampling.top_p}
            return ToolChatBackend(client, self.model, fields)
        return (ChatBackend if self.api == "chat" else CompletionsBackend)(client, self.model)

    def _conversation(self, question: str, seed: int | None) -> Conversation:
        dialect, sampling, template = dialect_of(self.cfg), self.sampling, self.template
        # Not `str.format`: a template is full of LaTeX's braces.
        if self.api == "tools":
            examples = tool_examples() if template is None and sampling.use_code else []
            content = (template or PLACEHOLDER).replace(PLACEHOLDER, question)
            messages = [*examples, {"role": "user", "content": content}]
            return ToolChat(messages, dialect, sampling, seed)
        if template is None:  # After our examples, a model goes on to ask itself questions.
            template = default_template(self.cfg, sampling.use_code)
            sampling = replace(sampling, stop=(NEXT_QUESTION, *sampling.stop))
        return TextConversation(template.replace(PLACEHOLDER, question), dialect, sampling, seed)


def solve(
    client: Any,
    model: str,
    question: str,
    use_code: bool = True,
    verbose: bool = False,
    *,
    history: Sequence[dict[str, Any]] = (),
    **fields: Any,
) -> tuple[int | str | None, list[str], str]:
    """Let a chat model think, run code and check, on one session under the `math` config.

    `history` goes before the question, and `fields` (such as `temperature`) into each request.
    Returns the answer, the code that ran, and the whole solution as text.
    """
    cfg, sampling = math_config(), Sampling(fields.pop("max_tokens", None), use_code=use_code)
    messages = [*history, {"role": "user", "content": question}]
    episode = Episode(ToolChat(messages, dialect_of(cfg), sampling, None), cfg, sampling.max_tokens)
    with shared_executor(cfg).session() as session:
        for event in drive(episode, ToolChatBackend(client, model, fields), session):
            if verbose and isinstance(event, str):
                print(event, end="", flush=True)
    assert isinstance(event, Rollout)
    if event.end is End.BACKEND_ERROR:
        raise BackendError(event.error)
    return as_number(answer_of(event, uses_tools=True)), list(event.cells), event.text
