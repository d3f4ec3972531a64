"""The caller's line to a supervisor: a request goes out, and its answer comes back.

A caller's thread never blocks on the socket, and never writes a message in parts. So an exception
from a signal handler, at any moment, leaves the line whole. Two threads do the rest of the I/O.
"""

import asyncio
import itertools
import logging
import pickle
import queue
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..errors import ExecutorError
from ..kernels import framing
from ..kernels.base import Action, Cell, Hello, SessionSpec
from .supervisor_process import SupervisorProcess

_log = logging.getLogger(__name__)

_ATOMIC_BYTES = 2**14
"""Linux writes so much to a Unix socket whole, or not at all."""
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # The caller may have restored its default.


class RemoteCall:
    """One request to the supervisor. `on_value` runs even if its caller has stopped waiting."""

    _numbers = itertools.count()

    def __init__(
        self,
        action: Action,
        session: SessionSpec,
        argument: Cell | SessionSpec | None = None,
        on_value: Callable[[Any], object] = lambda value: value,
    ) -> None:
        self.number = next(self._numbers)
        # Plain tuples pickle many times as fast as named ones.
        self.request = self.number, action, tuple(session), argument and tuple(argument)
        self._on_value = on_value
        self.wake: Callable[[], object] = lambda: None
        self.is_done = False
        self.value: Any = None
        self.error: BaseException | None = None

    def finish(self, answer: object) -> None:
        if isinstance(answer, BaseException):
            self.error = answer
        elif answer is not None:
            self.value = self._on_value(answer)
        self.is_done = True
        with suppress(RuntimeError):  # Its event loop has been closed.
            self.wake()


class Connection:
    """Sends calls to one supervisor, for any number of threads and tasks."""

    def __init__(self, process: SupervisorProcess, hello: Hello) -> None:
        self._process = process
        self._backlog: deque[bytes] = deque()
        self._has_backlog: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._sending = threading.RLock()
        self._calls: dict[int, RemoteCall] = {}
        self._why_down: str | None = None
        self._post(hello)
        self._threads = [
            threading.Thread(target=work, name="dart-exec", daemon=True)
            for work in (self._write, self._read)
        ]
        for thread in self._threads:
            thread.start()

    @property
    def is_up(self) -> bool:
        return self._why_down is None

    def send(self, call: RemoteCall) -> None:
        self._calls[call.number] = call
        self._post(call.request)
        if not self.is_up:
            self._fail_calls()

    def wait(self, call: RemoteCall, after_sending: Callable[[], None] = lambda: None) -> None:
        """Make the call. If an exception cuts the wait short, it is cancelled before that rises."""
        done: queue.SimpleQueue[None] = queue.SimpleQueue()
        call.wake = lambda: done.put(None)
        try:
            self.send(call)
            after_sending()
            while not call.is_done:
                # A signal that comes just before a wait, or to another thread, does not end it.
                with suppress(queue.Empty):
                    done.get(timeout=0.1)
        except BaseException:
            if not call.is_done:
                self._cancel(call)
                done.get()
            raise

    async def await_(
        self, call: RemoteCall, after_sending: Callable[[], None] = lambda: None
    ) -> None:
        """`wait` for asyncio."""
        done, loop = asyncio.Event(), asyncio.get_running_loop()
        call.wake = lambda: loop.call_soon_threadsafe(done.set)
        try:
            self.send(call)
            after_sending()
            await done.wait()
        except asyncio.CancelledError:
            self._cancel(call)
            while not call.is_done:
                with suppress(asyncio.CancelledError):
                    await done.wait()
            raise
        except BaseException:
            self._cancel(call)
            raise

    def close(self) -> None:
        """The supervisor then ends this caller's sessions."""
        self._why_down = self._why_down or "The session was closed while a cell was running."
        self._has_backlog.put(False)
        self._process.close()
        for thread in self._threads:
            if threading.current_thread() not in self._threads:  # A finalizer can run anywhere.
                thread.join(1)
        self._fail_calls()

    def _cancel(self, call: RemoteCall) -> None:
        number = call.number
        # The call may have been cut short before it was sent, and then this is its answer.
        self._calls[number] = call
        self._post((number, "cancel", None, None))
        if not self.is_up:
            self._fail_calls()

    def _post(self, message: object) -> None:
        data = framing.pack(message)
        with self._sending:
            if not self._backlog and len(data) <= _ATOMIC_BYTES:
                try:
                    data = data[self._process.line.send(data, socket.MSG_DONTWAIT | _NO_SIGPIPE) :]
                except BlockingIOError:
                    pass
                except ConnectionError:  # The reader reports it.
                    return
            if data:
                self._backlog.append(data)
                self._has_backlog.put(True)

    def _write(self) -> None:
        with suppress(OSError):
            while self._has_backlog.get():
                while self._backlog:
                    self._process.line.sendall(self._backlog[0], _NO_SIGPIPE)
                    self._backlog.popleft()

    def _read(self) -> None:
        frames = framing.Frames()
        with suppress(OSError):
            while data := self._process.line.recv(2**16):
                for frame in frames.feed(data):
                    self._take(*pickle.loads(frame))
        if self.is_up:
            said = self._process.output()
            _log.error("The supervisor died, and its sessions have lost their variables. %s", said)
            self._why_down = f"The supervisor died, and the variables are lost. {said}".strip()
            self._has_backlog.put(False)
            self._fail_calls()

    def _take(self, number: int | None, answer: Any) -> None:
        if number is None:
            if answer:
                _log.log(answer[0], "%s", answer[1])
        elif (call := self._calls.pop(number, None)) and not call.is_done:
            call.finish(answer)

    def _fail_calls(self) -> None:
        for number in list(self._calls):
            self._take(number, ExecutorError(self._why_down))
