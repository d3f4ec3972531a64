"""One rollout from its prompt to its end: generate, run, append."""

import asyncio
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from ..config import CodeExecCfg, call_cap
from ..dialects.outputs import continuation, escape_control_tokens, output_block, output_text
from ..errors import InputError
from ..execution.session import Session
from ..result import CellResult
from ..transcripts.scanner import is_fence, scan
from .backends.base import BackendLike, Request, RequestFailed, chunks_of
from .reply_reader import TextTurn, TokenTurn, estimate_tokens
from .rollout import End, Event, Prompt, Rollout, Segment
from .tokens import Codec, Decoder


@dataclass(frozen=True, slots=True)
class Sampling:
    max_tokens: int
    temperature: float
    top_p: float
    stop: tuple[str, ...]
    use_code: bool

    def __post_init__(self) -> None:
        if (
            self.max_tokens < 1
            or self.temperature < 0
            or not 0 < self.top_p <= 1
            or "" in self.stop
        ):
            raise InputError(
                "max_tokens must be positive, temperature not negative, top_p above 0 and at most"
                f" 1, and no stop string empty: {self}"
            )


@dataclass(frozen=True, slots=True)
class Setup:
    """What all the rollouts of one loop share."""

    backend: BackendLike
    codec: Codec | None
    cfg: CodeExecCfg
    sampling: Sampling


class Episode:
    def __init__(
        self,
        setup: Setup,
        session: Session,
        prompt: Prompt,
        seed: int | None,
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self._backend, self._codec = setup.backend, setup.codec
        self._cfg, self._sampling = setup.cfg, setup.sampling
        self._session, self._given, self._seed, self._loop = session, prompt, seed, loop
        self._prompt, self._ids = self._codec.prompt(prompt) if self._codec else (prompt, [])
        self._text = self._prompt if isinstance(self._prompt, str) else ""
        self._segments: list[Segment] = []
        self._left = self._most_at_once = self._sampling.max_tokens
        self._error = ""
        uses_code = self._sampling.use_code
        self._stops = ((self._cfg.output_begin,) if uses_code else ()) + self._sampling.stop
        has_tags = uses_code and not is_fence(self._cfg.input_begin, self._cfg.input_end)
        self._closer = self._cfg.input_end.strip().splitlines()[-1] if has_tags else None

    def events(self) -> Generator[Event, None, None]:
        prompt_ids = tuple(self._ids) if self._codec else None
        cells: list[str] = []
        results: list[CellResult] = []
        while True:
            turn = self._new_turn()
            end = yield from self._generate(turn)
            self._append(turn.segment(), turn.n_tokens)
            if not turn.code:
                break
            if len(cells) >= call_cap(self._cfg):
                end = End.CALL_CAP
                break
            cells.append(turn.code)
            results.append(self._session.run(turn.code))
            yield results[-1]
            output, n_tokens = self._output(results[-1])
            if n_tokens > self._left:  # Half a block would teach the model a format that is none.
                end = End.TOKEN_BUDGET
                break
            self._append(output, n_tokens)
            yield output.text
        segments = tuple(self._segments)
        yield Rollout(self._given, segments, (*cells,), (*results,), end, self._error, prompt_ids)

    def _new_turn(self) -> TextTurn:
        markers, opened = self._cfg.markers if self._sampling.use_code else None, ""
        if markers and not self._segments and (blocks := scan(markers, self._text)):
            last = blocks[-1]
            opened = self._text[last.start :] if last.kind == "cell" and not last.closed else ""
        reading = markers, self._stops, self._text, opened
        return TokenTurn(self._codec, self._ids, *reading) if self._codec else TextTurn(*reading)

    def _generate(self, turn: TextTurn) -> Generator[str, None, End]:
        """Fill `turn`. Returns why the rollout ends, unless the turn holds a cell."""
        end = None
        while end is None:
            room = self._left - turn.n_tokens
            if room <= 0:
                end = End.TOKEN_BUDGET
                break
            try:
                end = yield from self._request(turn, min(room, self._most_at_once), room)
            except RequestFailed as failure:
                if size := failure.size_to_retry(min(room, self._most_at_once)):
                    self._most_at_once = size
                else:
                    end, self._error = failure.end, str(failure)
        turn.finish()
        if self._error:
            turn.code = ""
        if news := turn.news():
            yield news
        return end

    def _request(self, turn: TextTurn, size: int, room: int) -> Generator[str, None, End | None]:
        """Ask for `size` more tokens. Returns None if the turn is to go on."""
        begun, before = turn.segment(), turn.n_tokens
        request = Request(
            prompt=self._prompt,
            segments=(*self._segments, begun) if begun.text else (*self._segments,),
            ids=(*self._ids, *begun.ids) if self._codec else None,
            stop=self._stops,
            closer=self._closer,
            max_tokens=size,
            temperature=self._sampling.temperature,
            top_p=self._sampling.top_p,
            seed=self._seed,
        )
        is_cut_off, is_counted = False, self._codec is not None
        knows_budget = hasattr(self._backend, "generate")  # A function is given only the text.
        with closing(chunks_of(self._backend, request, self._loop)) as chunks:
            for chunk in chunks:
                self._session._check_open()  # It is closed when the caller has gone.
                turn.add(chunk)
                if turn.is_over:
                    return End.ANSWER
                if news := turn.news():
                    yield news
                if not knows_budget and turn.n_tokens > self._left:
                    return End.TOKEN_BUDGET
                is_cut_off |= chunk.finish == "length"
                is_counted |= chunk.n_tokens is not None
        if not is_cut_off:
            return End.ANSWER
        if is_counted and turn.n_tokens - before < size:
            return End.CONTEXT
        return None if size < room and turn.n_tokens > before else End.TOKEN_BUDGET

    def _output(self, result: CellResult) -> tuple[Segment, int]:
        printed = output_text(self._cfg, result)
        printed = printed if self._codec else escape_control_tokens(printed)
        block = continuation(self._cfg, self._text, output_block(self._cfg, printed), begun=False)
        if not self._codec:
            return Segment("output", block), estimate_tokens(block)
        ids = self._codec.insertion(block, printed)
        text = Decoder(self._codec, self._ids).add(ids, final=True)
        return Segment("output", text, tuple(ids), (0.0,) * len(ids)), len(ids)

    def _append(self, segment: Segment, n_tokens: int) -> None:
        self._left -= n_tokens
        if segment.text or segment.ids:
            self._segments.append(segment)
            self._text += segment.text
            self._ids += segment.ids
