"""The user's functions of a data set's row, which pose it, prepare its session and score it."""

import inspect
import math
import os
import pkgutil
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from types import ModuleType
from typing import Any, SupportsFloat

from ..chat.turns import is_chat
from ..errors import ConfigError, InputError, SessionLost
from ..execution.executor import Executor
from ..execution.host_functions import call_aside
from ..execution.session import Session
from ..rollouts.rollout import Prompt, Rollout
from .loading import find_task

DataRow = Mapping[str, Any]
FunctionOrPath = Callable[..., Any] | str
TaskLike = ModuleType | str | os.PathLike[str]

_NAMES = ("prompt", "setup", "score", "tools")


class TaskFunctions:
    """Calls `prompt`, `setup` and `score`, and checks what they return.

    Args:
        task: A module with any of them and `tools`, or its file or dotted name.
        given: Any of the four that the module lacks. A function may be a dotted path.
    """

    def __init__(self, task: TaskLike | None, **given: Any) -> None:
        module = _named_module(os.fspath(task)) if isinstance(task, str | os.PathLike) else task
        own = {name: value for name in _NAMES if (value := getattr(module, name, None))}
        if task is not None and not own:
            raise ConfigError(f"The task {task!r:.200} has none of {', '.join(_NAMES)}.")
        if twice := [name for name in own if given.get(name)]:
            raise ConfigError(f"{twice[0]}: the task has its own. Give it only once.")
        parts = given | own
        self._prompt, self._setup, self._score = (
            None if parts.get(name) is None else resolved(parts[name], name) for name in _NAMES[:3]
        )
        for name, function, parameters in (
            ("prompt", own.get("prompt"), ["row"]),
            ("setup", own.get("setup"), ["row"]),
            ("score", own.get("score"), ["session", "row", "rollout"]),
        ):
            if inspect.isfunction(function):
                _check_takes(name, function, parameters)
        if not isinstance(tools := parts.get("tools", ()), Iterable) or isinstance(tools, str):
            raise ConfigError(f"tools: expected a list of functions, not {tools!r:.80}.")
        self.tools = [resolved(tool, "tools") for tool in tools]
        self.has_prompt, self.has_score = bool(self._prompt), bool(self._score)
        self.needs_rows = bool(self._prompt or self._setup or self._score)

    async def prompt(self, row: DataRow) -> Prompt | None:
        """Call `prompt`. Returns None only if there is no such function."""
        if not self._prompt:
            return None
        prompt: Prompt = await _call(self._prompt, row)
        if not (prompt.strip() if isinstance(prompt, str) else is_chat(prompt)):
            raise InputError(f"`prompt` must return text or messages, not {prompt!r:.80}.")
        return prompt

    async def prepare(
        self, executor: Executor, row: DataRow, seed: int | None = None
    ) -> Callable[..., Session]:
        """Call `setup`. Returns the function that opens the row's session."""
        arguments = await _call(self._setup, row) if self._setup else {}
        if not isinstance(arguments, Mapping):
            raise TypeError(
                "`setup` must return a dict of arguments for `Executor.session`,"
                f" not {arguments!r:.80}."
            )
        # With a seed, the replay of a lost session draws the same random numbers.
        if seed is None and not executor.cfg.kernelspec:
            seed = secrets.randbits(63)
        return partial(executor.session, **{"seed": seed, **arguments})

    async def reward(self, session: Session, row: DataRow, rollout: Rollout) -> float | None:
        """Call `score`. Returns None only if there is no such function."""
        if not self._score:
            return None
        with variables_kept(session):
            value = await _call(self._score, session, row, rollout)
        if not isinstance(value, SupportsFloat) or not math.isfinite(value):
            raise InputError(f"`score` must return a finite number, not {value!r:.80}.")
        return float(value)


def _check_takes(name: str, function: Callable[..., Any], parameters: list[str]) -> None:
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError:
        raise ConfigError(f"The task's function must be {name}({', '.join(parameters)}).") from None


@lru_cache(maxsize=8)
def _named_module(name: str) -> ModuleType:
    """Load each task once, since verl asks at every trajectory."""
    return sys.modules.get(name) or find_task(name).module()


async def _call(function: Callable[..., Any], *arguments: object) -> Any:
    # `SystemExit` would end the event loop that we await on, and leave every other call hanging.
    def call() -> Any:
        try:
            return function(*arguments)
        except SystemExit as error:
            raise RuntimeError(f"It called exit({error.code!r}).") from error

    is_async = inspect.iscoroutinefunction(function)
    return await call_aside(partial(function, *arguments) if is_async else call)


@contextmanager
def variables_kept(session: Session) -> Iterator[None]:
    """Raise `SessionLost` if the session moves to a new supervisor or server during the block.

    The session is then empty, and would be scored as if the model had done nothing. A crash that
    the model's own cell causes does not move the session, so it does not raise.
    """
    handle = session._handle  # noqa: SLF001
    opening = handle.opening
    yield
    if handle.opening is not opening:
        raise SessionLost("The session's variables were lost, so the rollout cannot be scored.")


def resolved(function: FunctionOrPath, setting: str) -> Callable[..., Any]:
    """The function itself, or the one that a dotted path names."""
    try:
        found = pkgutil.resolve_name(function) if isinstance(function, str) else function
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{setting}: {function!r} cannot be imported: {error}") from error
    if not callable(found):
        raise ConfigError(f"{setting}: {function!r:.80} is not a function, nor the path of one.")
    return found
