"""The caller's functions as a cell sees them: stubs that send each call to the supervisor."""

import _signal
import inspect
import os
import pickle
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, assert_never

from .. import exceptions, values, wire
from ..messages import CallReport, FunctionOffer, NotebookOrder, ReturnOrder

_ALL_SIGNALS = _signal.valid_signals()


class CellFinished(BaseException):
    """Unwinds a cell that a host function has finished. `except Exception` lets it pass."""


class Host:
    """Binds the stubs, and makes their calls one at a time.

    Args:
        has_background_work: Tells whether the session has other threads or processes.

    Attributes:
        has_finished: Whether a function has raised `Finish` during the current cell.
    """

    def __init__(self, names: dict[str, Any], has_background_work: Callable[[], bool]) -> None:
        self._names, self._has_background_work = names, has_background_work
        self._bound: dict[str, tuple[FunctionOffer, Callable[..., Any]]] = {}
        self.has_finished = False
        self.channel: socket.socket | None = None
        # Whoever holds this may use the channel. Between cells that is the kernel's own loop.
        self._turn = threading.Lock()
        self._turn.acquire()
        self._is_serving = False

    @contextmanager
    def serving(self, order: NotebookOrder) -> Iterator[None]:
        """Let the order's code call its functions. This ends only when no thread is in a call."""
        self.has_finished, self._pid = False, os.getpid()
        if order["kind"] not in ("cell", "evaluate", "preamble"):
            yield  # It offers no functions, so a thread's call waits for the next cell.
            return
        offers: Any = order.get("functions", ())
        if offers or self._bound:
            self._bind({offer["name"]: offer for offer in offers})
        self._is_serving = True
        self._turn.release()
        try:
            yield
        finally:
            if os.getpid() == self._pid:
                self._is_serving = False
                self._turn.acquire()

    def is_finishing(self, error: BaseException) -> bool:
        """Whether this is `Finish` on its way out of the cell, and not a new error after it.

        It may have come through a thread, as an interrupt or an exit, or have been wrapped.
        """
        if not self.has_finished:
            return False
        if isinstance(error, BaseExceptionGroup):
            return all(map(self.is_finishing, error.exceptions))
        if isinstance(error.__context__, CellFinished):
            error.__suppress_context__ = True  # The model need not see how we end a cell.
        return not isinstance(error, Exception) or isinstance(error.__cause__, CellFinished)

    def _bind(self, offers: dict[str, FunctionOffer]) -> None:
        """A name that a cell has assigned to stays the cell's, unless reserved or offered anew."""
        for name, (offer, stub) in list(self._bound.items()):
            if offers.get(name) != offer:
                del self._bound[name]
                if self._names.get(name) is stub:
                    del self._names[name]
        for name, offer in offers.items():
            if is_new := name not in self._bound:
                self._bound[name] = offer, self._stub(offer)
            if is_new or offer.get("mode") == "reserved" or name not in self._names:
                self._names[name] = self._bound[name][1]

    def _stub(self, offer: FunctionOffer) -> Callable[..., Any]:
        def stub(*args: object, **kwargs: object) -> Any:
            return self._call(offer, args, kwargs)

        stub.__name__ = stub.__qualname__ = offer["name"]
        stub.__module__, stub.__doc__ = "__main__", offer["doc"] or None
        vars(stub)["__signature__"] = _Signature.showing(offer["signature"])
        return stub

    def _call(self, offer: FunctionOffer, args: tuple[object, ...], kwargs: dict[str, Any]) -> Any:
        name = offer["name"]
        if os.getpid() != self._pid:
            raise RuntimeError(f"{name}() cannot be called from a child process. Use a thread.")
        try:
            data = values.encode([list(args), kwargs], only_basic=offer.get("mode") == "basic")
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"An argument of {name}() cannot leave the session: {error}") from None
        report = CallReport(kind="call", name=name, data=data, spawned=self._has_background_work())
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and not self._is_serving:  # As from a finalizer. It would wait for itself.
            raise RuntimeError(f"{name}() can be called only while a cell runs.")
        if is_main and threading.active_count() > 1:
            answer = _on_another_thread(lambda: self._exchange(report, is_main))
        else:
            answer = self._exchange(report, is_main)
        match answer["how"]:
            case "value":
                return self._result(name, answer.get("data", b""))
            case "error":
                raise exceptions.rebuild(pickle.loads(answer.get("data", b"")))
            case "finish":  # Any other thread ends on `SystemExit` without printing a traceback.
                raise CellFinished if is_main else SystemExit
            case "interrupt":
                raise KeyboardInterrupt if is_main else SystemExit
            case unknown:
                assert_never(unknown)

    def _exchange(self, report: CallReport, is_main: bool) -> ReturnOrder:
        # An exception from a signal handler would leave half a message on the channel.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _ALL_SIGNALS)
        try:
            with self._turn:
                if self.has_finished:  # The cell has caught `CellFinished`, and calls again.
                    return {"kind": "return", "how": "finish"}
                assert self.channel
                wire.send(self.channel, report)
                answer: ReturnOrder = wire.receive(self.channel)[0]
                self.has_finished = answer["how"] == "finish"
                if self.has_finished and not is_main:
                    _signal.pthread_kill(threading.main_thread().ident or 0, _signal.SIGINT)
                return answer
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def _result(self, name: str, data: bytes) -> Any:
        try:
            return pickle.loads(data)
        except MemoryError:
            raise
        except Exception as error:
            why = f"{type(error).__name__}: {error}"
            raise TypeError(f"The result of {name}() cannot be rebuilt here. {why}") from None


class _Signature(inspect.Signature):
    """Accepts any arguments, and prints as the caller's function does. The caller checks them."""

    __slots__ = ("_text",)
    _text: str

    @classmethod
    def showing(cls, text: str) -> "_Signature":
        any_ = inspect.Parameter
        signature = cls([any_("args", any_.VAR_POSITIONAL), any_("kwargs", any_.VAR_KEYWORD)])
        signature._text = text
        return signature

    def __str__(self) -> str:
        return getattr(self, "_text", "(...)")

    def format(self, **options: object) -> str:
        return str(self)


def _on_another_thread(work: Callable[[], ReturnOrder]) -> ReturnOrder:
    """Python runs signal handlers in the main thread, even for a signal that it has blocked."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()
