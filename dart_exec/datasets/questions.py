"""From a question to a rollout, as the `solve` command does it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

from ..config import CodeExecCfg
from ..errors import InputError
from ..execution.session import Session
from ..rollouts.backends.endpoint import Endpoint, make_client
from ..rollouts.backends.remote import ChatBackend, CompletionsBackend
from ..rollouts.episode import Episode, Sampling, Setup
from ..rollouts.prompts import NEXT_QUESTION, PLACEHOLDER, default_template, tool_examples
from ..rollouts.rollout import Event
from ..rollouts.tools import ToolEpisode


@dataclass(frozen=True)
class Solver:
    """It pickles, and connects only when it is first used."""

    cfg: CodeExecCfg
    base_url: str | None
    model: str
    api: Literal["completions", "chat", "tools"]
    template: str | None
    sampling: Sampling

    def __post_init__(self) -> None:
        if self.template is not None and PLACEHOLDER not in self.template:
            raise InputError(f"The prompt template must hold {PLACEHOLDER}.")

    @cached_property
    def _endpoint(self) -> Endpoint:
        return Endpoint(make_client(self.base_url))

    @cached_property
    def _setup(self) -> Setup:
        kind: Any = ChatBackend if self.api == "chat" else CompletionsBackend
        sampling = self.sampling
        if self.template is None:  # After our examples, a model goes on to ask itself questions.
            sampling = replace(sampling, stop=(NEXT_QUESTION, *sampling.stop))
        return Setup(kind(self._endpoint.client, self.model), None, self.cfg, sampling)

    def events(self, session: Session, question: str, seed: int | None) -> Iterator[Event]:
        sampling = self.sampling
        # Not `str.format`: a template is full of LaTeX's braces.
        if self.api != "tools":
            template = self.template or default_template(self.cfg, sampling.use_code)
            prompt = template.replace(PLACEHOLDER, question)
            return Episode(self._setup, session, prompt, seed).events()
        examples = tool_examples() if self.template is None and sampling.use_code else []
        content = (self.template or PLACEHOLDER).replace(PLACEHOLDER, question)
        return ToolEpisode(
            self._endpoint,
            self.cfg,
            session,
            [*examples, {"role": "user", "content": content}],
            sampling.use_code,
            model=self.model,
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            stop=list(sampling.stop) or None,
            seed=seed,
        ).events()
