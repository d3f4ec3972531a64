"""What has been said in a rollout, in the form that its model reads. No I/O."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ..dialects.dialect import Dialect
from ..execution.pending import Answer
from .backends.base import Request
from .reply_reader import ReplyReader
from .rollout import Checkpoint, Messages, Prompt, Rollout, Segment, as_messages
from .sampling import Sampling


@dataclass
class Conversation(ABC):
    """Keeps the prompt and the response, and makes requests out of them.

    It knows the model's format, and nothing of budgets or caps: those are the episode's.
    """

    prompt: Prompt
    dialect: Dialect
    sampling: Sampling
    seed: int | None

    can_continue = True
    """Whether another request can take up a reply that was cut off."""

    def __post_init__(self) -> None:
        self.segments: list[Segment] = []
        self.messages = as_messages(self.prompt)
        self.prompt_ids: tuple[int, ...] | None = None

    @abstractmethod
    def new_reader(self) -> ReplyReader:
        """A reader for the model's next reply."""

    @abstractmethod
    def request(self, reply: ReplyReader, max_tokens: int) -> Request:
        """The request for the rest of `reply`."""

    @abstractmethod
    def add_reply(self, reply: ReplyReader) -> str:
        """Returns the text that this adds to the response, beyond the reply's own."""

    def add_call(self, code: str) -> str:
        """Note a call that is about to run. Returns the text that this adds to the response."""
        return ""

    @abstractmethod
    def add_answer(self, answer: Answer, is_last: bool, room: float) -> tuple[str, int] | None:
        """Returns the text that it adds and the tokens that it takes, or None if over `room`."""

    def ask_to_conclude(self) -> bool:
        """Tell the model that it has no calls left. False if this format has no way to."""
        return False

    def ask_to_go_on(self) -> bool:
        """Have a reply that was cut off followed by another. False if it is itself continued."""
        return False

    def restore(self, rollout: Rollout, point: Checkpoint) -> None:
        self.segments = list(rollout.segments[: point.n_segments])
        self.messages = rollout.messages[: point.n_messages]

    def chat(self) -> Messages:
        return list(self.messages)
