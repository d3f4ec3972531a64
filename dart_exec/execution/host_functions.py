"""Runs the caller's functions for a cell, on the thread or task that waits for that cell."""

import asyncio
import contextvars
import inspect
import pickle
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

from ..errors import ExecutorError, InputError
from ..guest import exceptions, values
from ..guest.messages import FunctionOffer
from ..kernels.history import KeptCall, matching_call, not_called_again
from ..kernels.messages import HostCall, Return, SessionId, SetUp
from ..support.own_loop import wait_for
from ..support.threads import in_thread
from .inputs import check_identifier, pickled

Function = Callable[..., Any]

_MODE = "_dart_exec_mode"
ADDRESS = re.compile(r" at 0x[0-9a-f]+")

_calls_above = contextvars.ContextVar[tuple["HostCalls", ...]]("calls_above", default=())
"""The requests whose host functions have led to this context. A task inherits them."""


class Finish(BaseException):
    """Raise it in a host function to end the calling cell, which keeps its variables.

    The cell's result has `finished` set, and `value` is this value. It never enters the session.
    """

    def __init__(self, value: object = None) -> None:
        super().__init__(value)
        self.value = value


class KeptAnswer(NamedTuple):
    """A call that a cell has made, and the `Finish` that ended it, if one did."""

    call: KeptCall
    finish: Finish | None

    def stored(self) -> tuple[Any, ...]:
        """As plain data. Users keep it in paused rollouts, which must outlive these classes."""
        name, digest, answer = self.call
        return name, digest, answer.how, answer.data, self.finish.value if self.finish else None

    @classmethod
    def from_stored(cls, stored: tuple[Any, ...]) -> "KeptAnswer":
        name, digest, how, data, value = stored
        finish = Finish(value) if how == "finish" else None
        return cls(KeptCall(name, digest, Return(how, data)), finish)


class Offers:
    """Describes a session's functions to its kernel. Each is inspected once."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Function, FunctionOffer]] = {}

    def of(self, functions: Mapping[str, Function]) -> tuple[FunctionOffer, ...]:
        known = {}
        for name, function in functions.items():
            old = self._known.get(name)
            known[name] = old if old and old[0] is function else (function, _offer(name, function))
        self._known = known
        return tuple(offer for _, offer in known.values())


class HostCalls:
    """Answers the calls of one request.

    Attributes:
        finish: What a function raised to end the cell, if one did.
        is_calling: Whether the cell is waiting for a function now.
    """

    def __init__(self, session: SessionId, functions: Mapping[str, Function]) -> None:
        self.session, self._functions = session, functions
        self.finish: Finish | None = None
        self.is_calling = self._is_replay = self._has_strayed = False
        self._answers: list[KeptAnswer] | None = None
        self._unused: list[KeptAnswer] = []

    def keep_in(self, answers: list[KeptAnswer]) -> None:
        """Give the answers that an unfinished run of the cell got, and add any new ones to them."""
        self._answers, self._unused = answers, answers.copy()

    def replay(self, answers: list[KeptAnswer]) -> None:
        """Give the answers that the cell got when it ran, and call no function."""
        self._is_replay, self._unused = True, answers.copy()

    @property
    def made_same_calls(self) -> bool:
        return not (self._has_strayed or self._unused)

    def answer(self, call: HostCall) -> Return:
        return self._kept(call) or self._keep(call, self._ask(call))

    async def aanswer(self, call: HostCall) -> Return:
        return self._kept(call) or self._keep(call, await self._aask(call))

    def _kept(self, call: HostCall) -> Return | None:
        index = matching_call(call, (each.call for each in self._unused)) if self._unused else None
        if index is None:
            self._has_strayed = True
            return not_called_again(call) if self._is_replay else None
        kept, self.finish = self._unused.pop(index)
        return kept.answer

    def _keep(self, call: HostCall, answer: Return) -> Return:
        if self._answers is not None:
            self._answers.append(KeptAnswer(KeptCall.of(call, answer), self.finish))
        return answer

    def _ask(self, call: HostCall) -> Return:
        try:
            with self._cell_waiting():
                result = self._bound(call)()
                return _returned(call, wait_for(result) if inspect.isawaitable(result) else result)
        except (Exception, Finish, BaseExceptionGroup) as error:
            return self._raised(error)

    async def _aask(self, call: HostCall) -> Return:
        try:
            with self._cell_waiting():
                return _returned(call, await call_aside(self._bound(call)))
        except (Exception, Finish, BaseExceptionGroup) as error:
            return self._raised(error)

    @contextmanager
    def _cell_waiting(self) -> Iterator[None]:
        token, self.is_calling = _calls_above.set((*_calls_above.get(), self)), True
        try:
            yield
        finally:
            self.is_calling = False
            _calls_above.reset(token)

    def _bound(self, call: HostCall) -> Callable[[], Any]:
        """A cell can forge a call, so neither its name nor its arguments are taken on trust."""
        if call.name not in self._functions:
            raise NameError(f"The function {call.name!r:.80} is not available.")
        match values.decode(call.arguments):
            case [list(args), dict(kwargs)]:
                return partial(self._functions[call.name], *args, **kwargs)
        raise ValueError("These are not the arguments of a call.")

    def _raised(self, error: BaseException) -> Return:
        while isinstance(error, BaseExceptionGroup) and (group := error.subgroup(Finish)):
            error = group.exceptions[0]  # A task group has wrapped it.
        if isinstance(error, Finish):
            self.finish = error
            return Return("finish")
        # A fault of ours must not reach the model as its own.
        if isinstance(error, ExecutorError) or not isinstance(error, Exception):
            raise error
        return Return("error", pickle.dumps(exceptions.describe(error)))


def with_mode(function: Function, mode: Literal["reserved", "basic"]) -> Function:
    """Mark a function of our own, to change how a kernel treats it.

    Args:
        mode: `reserved` binds its name again at each cell, whatever an earlier cell assigned to it.
            `basic` refuses arguments as the codec's `only_basic` does.
    """
    vars(function)[_MODE] = mode
    return function


def waiting_sessions() -> list[SessionId]:
    """The sessions whose cells are waiting for the host functions that run this code."""
    return [each.session for each in _calls_above.get() if each.is_calling]


async def call_aside(function: Callable[[], Any]) -> Any:
    """Call a function of the user's, sync or async, without blocking the event loop."""
    if inspect.iscoroutinefunction(function):
        return await function()
    work = partial(contextvars.copy_context().run, function)
    result = await asyncio.wrap_future(in_thread(partial(_for_asyncio, work)))
    return await result if inspect.isawaitable(result) else result


def checked_functions(
    functions: Mapping[str, Function] | None, set_up: SetUp | None
) -> dict[str, Function]:
    if not isinstance(functions, Mapping | None):
        raise TypeError(
            f"functions must be a dict of them by name, not {type(functions).__name__}."
        )
    for name in set_up.variables.names if set_up and set_up.variables else ():
        if name in (functions or ()):
            raise InputError(f"{name!r} is the name of both a variable and a function.")
    return dict(functions or {})


def _offer(name: str, function: Function) -> FunctionOffer:
    check_identifier(name, "function")
    if not callable(function):
        raise TypeError(f"functions[{name!r}] is a {type(function).__name__}, not a function.")
    try:
        signature = ADDRESS.sub("", str(inspect.signature(function)))
    except (TypeError, ValueError):  # Some built-in functions have none.
        signature = "(...)"
    documented = function.func if isinstance(function, partial) else function
    doc = inspect.getdoc(documented) or ""
    offer = {"name": str.__str__(name), "signature": signature, "doc": doc}
    if inspect.isfunction(function) and _MODE in vars(function):
        offer["mode"] = vars(function)[_MODE]
    return offer


def _for_asyncio(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except StopIteration as error:  # A future cannot hold it, and its waiter would hang.
        raise RuntimeError("The function raised StopIteration.") from error


def _returned(call: HostCall, result: object) -> Return:
    try:
        return Return("value", pickled(result, f"The result of {call.name}()"))
    except InputError as error:
        raise ValueError(str(error)) from None
