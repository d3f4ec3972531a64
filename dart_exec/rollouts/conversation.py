"""What has been said in a rollout, in the form that its model reads. No I/O."""

from abc import ABC, abstractmethod

from ..dialects.calls import Call
from ..dialects.dialect import Dialect
from ..dialects.escapes import escape_control_tokens
from ..execution.pending import Answer
from .backends.base import Request
from .reply_reader import ReplyReader, TextReader, TokenReader
from .rollout import Prompt, Segment
from .sampling import Sampling, estimate_tokens
from .tokens import Codec, Decoder


class Conversation(ABC):
    """Keeps the prompt and the response, and makes requests out of them.

    It knows the model's format, and nothing of budgets or caps: those are the episode's.
    """

    prompt: Prompt
    prompt_ids: tuple[int, ...] | None = None
    segments: list[Segment]

    @abstractmethod
    def new_reader(self) -> ReplyReader:
        """A reader for the model's next reply."""

    @abstractmethod
    def request(self, reply: ReplyReader, max_tokens: int) -> Request:
        """The request for the rest of `reply`."""

    @abstractmethod
    def add_reply(self, reply: ReplyReader) -> None: ...

    def add_call(self, call: Call) -> str:
        """Note a call that is about to run. Returns the text that this adds to the response."""
        return ""

    @abstractmethod
    def add_answer(self, answer: Answer, room: float) -> tuple[str, int] | None:
        """Returns the text that it adds and the tokens that it takes, or None if over `room`."""

    def ask_to_conclude(self) -> bool:
        """Tell the model that it has no calls left. False if this format has no way to."""
        return False

    can_answer_capped_calls = False


class TextConversation(Conversation):
    """One text that grows, in which cells and outputs stand between the dialect's markers.

    With a codec, the token ids are the truth and the text is their decoding.
    """

    def __init__(
        self,
        prompt: Prompt,
        dialect: Dialect,
        sampling: Sampling,
        seed: int | None,
        codec: Codec | None = None,
    ) -> None:
        self.prompt, self.segments = prompt, []
        self._dialect, self._sampling, self._seed, self._codec = dialect, sampling, seed, codec
        self._rendered, self._ids = codec.prompt(prompt) if codec else (prompt, [])
        self.prompt_ids = tuple(self._ids) if codec else None
        self._text = self._rendered if isinstance(self._rendered, str) else ""
        self._stops = (dialect.stop, *sampling.stop) if sampling.use_code else sampling.stop

    def new_reader(self) -> ReplyReader:
        scanner = self._dialect.scanner() if self._sampling.use_code else None
        opened = self._cell_left_open() if scanner and not self.segments else ""
        if self._codec:
            return TokenReader(self._codec, self._ids, scanner, self._stops, self._text, opened)
        return TextReader(scanner, self._stops, self._text, opened)

    def _cell_left_open(self) -> str:
        blocks = self._dialect.blocks(self._text)
        if blocks and blocks[-1].kind == "cell" and not blocks[-1].closed:
            return self._text[blocks[-1].start :]
        return ""

    def request(self, reply: ReplyReader, max_tokens: int) -> Request:
        begun = reply.segment()
        return Request(
            prompt=self._rendered,
            segments=(*self.segments, begun) if begun.text else (*self.segments,),
            ids=(*self._ids, *begun.ids) if self._codec else None,
            stop=self._stops,
            closer=self._dialect.closing_tag if self._sampling.use_code else None,
            max_tokens=max_tokens,
            temperature=self._sampling.temperature,
            top_p=self._sampling.top_p,
            seed=self._seed,
        )

    def add_reply(self, reply: ReplyReader) -> None:
        self._append(reply.segment())

    def add_answer(self, answer: Answer, room: float) -> tuple[str, int] | None:
        if self._codec:
            ids = self._codec.insertion(self._dialect.result_pieces(answer.output, self._text))
            text = Decoder(self._codec, self._ids).add(ids, final=True)
            segment, n_tokens = Segment("output", text, tuple(ids), (0.0,) * len(ids)), len(ids)
        else:
            pieces = self._dialect.result_pieces(escape_control_tokens(answer.output), self._text)
            text = "".join(piece.text for piece in pieces)
            segment, n_tokens = Segment("output", text), estimate_tokens(text)
        if n_tokens > room:
            return None
        self._append(segment)
        return text, n_tokens

    def _append(self, segment: Segment) -> None:
        if segment.text or segment.ids:
            self.segments.append(segment)
            self._text += segment.text
            self._ids += segment.ids
