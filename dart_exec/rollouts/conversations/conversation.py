"""What has been said in a rollout, in the form that its model reads. No I/O."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial

from ...chat.turns import Turn
from ...dialects.dialect import Dialect
from ...execution.pending import Answer
from ..backends.base import Request
from ..backends.figures import is_figures_message
from ..rollout import Checkpoint, Messages, Prompt, Rollout, Segment, as_messages
from ..sampling import Preferred, Sampling
from .reply_reader import ReplyReader


@dataclass
class Conversation(ABC):
    """Keeps the prompt and the response, and builds requests from them.

    It knows the model's format. The token budget and the cap on calls are the episode's concern.
    """

    prompt: Prompt
    dialect: Dialect
    sampling: Sampling
    seed: int | None

    can_continue = True
    """Whether another request can continue a reply that was cut off."""

    def __post_init__(self) -> None:
        self.segments: list[Segment] = []
        self.messages = as_messages(self.prompt)
        self.prompt_ids: tuple[int, ...] | None = None
        self.prompt_sizes: tuple[tuple[int, int], ...] = ()
        settings = {"temperature": self.sampling.temperature, "top_p": self.sampling.top_p}
        self._new_request = partial(
            Request,
            temperature=float(self.sampling.temperature),  # vLLM cannot serialise a subclass.
            top_p=float(self.sampling.top_p),
            defaults=tuple(name for name in settings if isinstance(settings[name], Preferred)),
            seed=self.seed,
            chat_template_kwargs=self.sampling.chat_template_kwargs,
        )

    @abstractmethod
    def new_reader(self) -> ReplyReader:
        """A reader for the model's next reply."""

    @abstractmethod
    def request(self, reply: ReplyReader, max_tokens: int) -> Request:
        """The request for the rest of `reply`."""

    @abstractmethod
    def add_reply(self, reply: ReplyReader) -> None:
        """Append a finished reply."""

    @abstractmethod
    def turn(self, reply: ReplyReader) -> Turn:
        """What a finished reply says. Call it before `add_reply`."""

    def is_prompt_whole(self, n_tokens: int) -> bool:
        """Note the server's count of the prompt. Returns False if it has dropped part of that.

        The prompt only grows, yet its count may fall for two harmless reasons: a figure is left
        out, or the template removes the reasoning that precedes a new message of the user's.
        """
        chat = self.chat()
        is_user = [message.get("role") == "user" for message in chat]
        if any(
            n_tokens < count and (is_user[n - 1] or not any(is_user[n:]))
            for n, count in self.prompt_sizes
        ):
            return False
        if (
            chat
            and not any(s.images for s in self.segments)
            and not any(map(is_figures_message, chat))
        ):
            self.prompt_sizes += ((len(chat), n_tokens),)
        return True

    def add_call(self, code: str) -> None:  # noqa: B027
        """Append a call that is about to run, unless the reply's text has it already."""

    @abstractmethod
    def add_answer(self, answer: Answer, is_last: bool, room: float) -> int | None:
        """Append the answer to a call. `is_last` says that it is the reply's last call.

        Returns the number of tokens added, or None if they would exceed `room`.
        """

    def ask_to_conclude(self) -> bool:
        """Tell the model that it has no calls left. False if this format cannot."""
        return False

    def ask_to_go_on(self) -> bool:
        """Ask for a new message after one that was cut off. False if this format needs none."""
        return False

    def restore(self, rollout: Rollout, point: Checkpoint) -> None:
        """Go back to what the rollout held at the checkpoint."""
        self.segments = list(rollout.segments[: point.n_segments])
        self.messages = rollout.messages[: point.n_messages]
        # Use the stored ids. Rendering the prompt again may differ, as some templates add the date.
        self.prompt_ids, self.prompt_sizes = rollout.prompt_ids, point.prompt_sizes

    def chat(self) -> Messages:
        """The prompt and the response as chat messages."""
        return list(self.messages)
