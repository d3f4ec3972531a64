"""The same loop for models that call a tool instead of writing fences."""

import json
from collections.abc import Generator, Sequence
from typing import Any

from ..config import CodeExecCfg, call_cap
from ..dialects.outputs import escape_control_tokens, output_block, output_text
from ..errors import BackendError
from ..exec import shared_executor
from ..execution.session import MAX_CELL_CHARS, Session
from ..execution.tool_helpers import math_config
from ..grading.answers import answer_of, as_number
from ..result import CellResult
from .backends.base import RequestFailed, one_request
from .backends.endpoint import Endpoint
from .reply_reader import estimate_tokens
from .rollout import End, Event, Messages, Rollout, Segment

RUN_PYTHON_TOOL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "run_python",
        "description": (
            "Run Python code and return what it prints."
            " math, sympy, numpy (as np) and scipy are available."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "code": {"type": "string", "description": "The code to run."},
                "timeout": {"type": "number", "description": "Seconds allowed.", "default": 20},
            },
            "required": ["code"],
        },
    },
}

_ENDING = "End with a line of the form FINAL ANSWER: <answer>"
_WITH_CODE = (
    "Solve the problem. Think, then compute with run_python, then check the result."
    f" Variables are kept between calls. {_ENDING}"
)
_WITHOUT_CODE = f"Solve the problem step by step. {_ENDING}"
_AT_THE_CAP = f"No more code can be run. Answer from what you have. {_ENDING}"
_BROKEN = 'Error: call run_python with a JSON object such as {"code": "print(1)"}.'


class ToolEpisode:
    """One conversation. Its rollout shows each call as a cell in the config's dialect."""

    def __init__(
        self,
        endpoint: Endpoint,
        cfg: CodeExecCfg,
        session: Session,
        messages: Messages,
        use_code: bool = True,
        **fields: Any,
    ) -> None:
        self._endpoint, self._cfg, self._session, self._fields = endpoint, cfg, session, fields
        system = {"role": "system", "content": _WITH_CODE if use_code else _WITHOUT_CODE}
        self._prompt = messages if messages[0]["role"] == "system" else [system, *messages]
        self._messages, self._use_code = list(self._prompt), use_code
        self._left: int | None = fields.pop("max_tokens", None)
        self._budget = self._most_at_once = self._left
        self._calls = 0
        self._cells: list[str] = []
        self._results: list[CellResult] = []
        self._segments: list[Segment] = []

    def events(self) -> Generator[Event, None, None]:
        end, error = None, ""
        try:
            while end is None:
                end = yield from self._turn()
        except RequestFailed as failure:
            end, error = failure.end, str(failure)
        yield Rollout(
            self._prompt, (*self._segments,), (*self._cells,), (*self._results,), end, error
        )

    def _turn(self) -> Generator[Event, None, End | None]:
        if self._left is not None and self._left <= 0:
            return End.TOKEN_BUDGET
        is_capped = self._calls >= call_cap(self._cfg)
        if is_capped:
            self._messages.append({"role": "user", "content": _AT_THE_CAP})
        choice = self._ask("none" if is_capped else None)
        said = choice.message.content or ""
        calls = (choice.message.tool_calls or []) if self._use_code and not is_capped else []
        if said:
            yield self._write(Segment("model", said + "\n" * bool(calls)))
        if not calls:
            if is_capped:
                return End.CALL_CAP
            if getattr(choice, "finish_reason", None) != "length":
                return End.ANSWER
            return End.TOKEN_BUDGET if self._most_at_once == self._budget else End.CONTEXT

        recorded, replies = [], []
        for call in calls:
            arguments = _arguments(call)
            # Servers parse the history, and refuse all of it for one broken call.
            function = {"name": call.function.name, "arguments": json.dumps(arguments or {})}
            recorded.append({"id": call.id, "type": "function", "function": function})
            content = escape_control_tokens((yield from self._answer(arguments)))
            replies.append({"role": "tool", "tool_call_id": call.id, "content": content})
            self._spend(estimate_tokens(content))
        self._messages += [{"role": "assistant", "content": said, "tool_calls": recorded}, *replies]
        return None

    def _ask(self, tool_choice: str | None) -> Any:
        while True:
            size = self._left and self._most_at_once and min(self._left, self._most_at_once)
            try:
                return self._request(tool_choice, size)
            except RequestFailed as failure:
                self._most_at_once = size and failure.size_to_retry(size)
                if not self._most_at_once:
                    raise

    def _request(self, tool_choice: str | None, size: int | None) -> Any:
        self._session._check_open()
        with one_request():
            reply = self._endpoint.call(
                self._endpoint.client.chat.completions.create,
                messages=list(self._messages),
                tools=[RUN_PYTHON_TOOL] if self._use_code else None,
                tool_choice=tool_choice,
                max_tokens=size,
                **self._fields,
            )
            usage = getattr(reply, "usage", None)
            self._spend(
                usage.completion_tokens if usage else estimate_tokens(str(reply.choices[0]))
            )
            return reply.choices[0]

    def _answer(self, arguments: dict[str, Any] | None) -> Generator[Event, None, str]:
        cfg = self._cfg
        self._calls += 1  # A broken call counts, or a model could make them for ever.
        if self._calls > call_cap(cfg):
            return "Not run: the limit on calls is reached."
        if arguments is None:
            return _BROKEN
        code, asked = arguments["code"], arguments.get("timeout")
        yield self._write(Segment("model", f"{cfg.input_begin}\n{code}\n{cfg.input_end}\n"))
        timeout = asked if isinstance(asked, int | float) and 0 < asked < cfg.timeout else None
        result = self._session.run(code, timeout)
        self._cells.append(code)
        self._results.append(result)
        yield result
        printed = output_text(cfg, result)
        yield self._write(Segment("output", output_block(cfg, printed)))
        return printed

    def _write(self, segment: Segment) -> str:
        self._segments.append(segment)
        return segment.text

    def _spend(self, n_tokens: int) -> None:
        if self._left is not None:
            self._left -= n_tokens


def _arguments(call: Any) -> dict[str, Any] | None:
    arguments = call.function.arguments
    try:
        # Not strict, because models put raw line breaks in their strings.
        arguments = json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None
    code = arguments.get("code") if isinstance(arguments, dict) else None
    is_sound = call.function.name == "run_python" and isinstance(code, str)
    return dict(arguments) if is_sound and len(arguments["code"]) <= MAX_CELL_CHARS else None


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
    messages = [*history, {"role": "user", "content": question}]
    with shared_executor(math_config()).session() as session:
        episode = ToolEpisode(
            Endpoint(client), math_config(), session, messages, use_code, model=model, **fields
        )
        for event in episode.events():
            if verbose and isinstance(event, str):
                print(event, end="", flush=True)
    assert isinstance(event, Rollout)
    if event.end is End.BACKEND_ERROR:
        raise BackendError(event.error)
    return as_number(answer_of(event, uses_tools=True)), list(event.cells), event.text
