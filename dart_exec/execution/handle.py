"""The caller's hold on a session that lives in a supervisor."""

import os
from collections.abc import Callable
from typing import Any

from ..errors import ConfigError, ExecutorError
from ..guest.cleanup import remove
from ..kernels.base import Action, SessionSpec
from ..kernels.outcome import PreambleFailed
from .connection import Connection, RemoteCall
from .notices import to_result
from .runtime import Runtime


class Handle:
    """Makes a session's calls. It is apart from the `Session`, so that it can finalize one."""

    def __init__(self, runtime: Runtime, supervisor: int, spec: SessionSpec) -> None:
        self._runtime, self.supervisor, self.spec = runtime, supervisor, spec
        self._connection: Connection | None = None
        self._is_closed = False

    @property
    def is_closed(self) -> bool:
        return self._is_closed or self._runtime.is_closed

    def check_open(self) -> None:
        if self.is_closed:
            raise ExecutorError("The session is closed.")
        if self._runtime.pid != os.getpid():
            raise ExecutorError("A session cannot be used in a forked child. Open a new one there.")

    def make_folder(self) -> None:
        if not self.is_closed:
            try:
                os.makedirs(self.spec.scratch, 0o700, exist_ok=True)
            except OSError as error:
                raise ExecutorError(f"A scratch folder cannot be made: {error}") from error

    def connect(self) -> Connection:
        self.check_open()
        if not self._connection or not self._connection.is_up:
            has_lost_state = self._connection is not None and self._runtime.cfg.state == "kept"
            try:
                self._connection = self._runtime.connection(self.supervisor)
            except OSError as error:
                if error.errno is None:  # It is a signal handler's, such as a TimeoutError.
                    raise
                raise ExecutorError(f"The system refused the executor: {error}") from error
            self.spec = self.spec._replace(has_lost_state=has_lost_state)
        return self._connection

    def new_call(
        self, action: Action, argument: Any = None, on_value: Callable[[Any], object] = bool
    ) -> RemoteCall:
        self.connect()
        return RemoteCall(action, self.spec, argument, on_value)

    def wait(self, call: RemoteCall) -> Any:
        assert self._connection
        self._connection.wait(call, self._close_again)
        return _value(call)

    async def await_(self, call: RemoteCall) -> Any:
        assert self._connection
        await self._connection.await_(call, self._close_again)
        return _value(call)

    def close(self) -> None:
        if connection := self._begin_closing():
            connection.wait(RemoteCall("close", self.spec))

    async def aclose(self) -> None:
        if connection := self._begin_closing():
            await connection.await_(RemoteCall("close", self.spec))

    def abandon(self) -> None:
        """Close without waiting, as a finalizer must."""
        if connection := self._begin_closing():
            connection.send(RemoteCall("close", self.spec))

    def _begin_closing(self) -> Connection | None:
        if self._runtime.pid != os.getpid():
            return None
        self._is_closed = True
        if self._connection and self._connection.is_up:
            return self._connection
        remove(self.spec.scratch)
        return None

    def _close_again(self) -> None:
        if self._is_closed:  # Another thread's `close` may have overtaken the call.
            self.abandon()


def _value(call: RemoteCall) -> Any:
    if isinstance(call.error, PreambleFailed):
        why = to_result(call.error.outcome).stderr
        raise ConfigError(f"The config's preamble failed:\n{why}")
    if call.error:
        raise call.error
    return call.value
