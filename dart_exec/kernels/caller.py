"""The supervisor's end of one caller's link."""

import asyncio
import logging
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, assert_never

from ..guest import cleanup
from . import framing
from .base import Hello
from .failures import CLOSED
from .fork import ForkKernel
from .host_calls import Ticket
from .kernel import Kernel, Workspace
from .launcher import Launcher
from .messages import (
    NO_REQUEST,
    CallerMessage,
    Cancel,
    Cancelled,
    Close,
    Event,
    Finished,
    Fork,
    LastEvent,
    Log,
    Open,
    Read,
    Restart,
    Return,
    Run,
    RunScript,
    SessionId,
    SessionRequest,
    Set,
    Write,
)
from .process.family import Turn
from .process.scratch import Folder
from .runner import Runner
from .shared_files import SharedFiles
from .supervised_session import SupervisedSession

_log = logging.getLogger(__name__)


class Caller(asyncio.Protocol):
    """Holds one caller's sessions, and its bound on the cells that run at once.

    Args:
        callers: The supervisor's set of callers. This one stays in it until it has cleaned up.
    """

    def __init__(
        self,
        callers: set["Caller"],
        launcher_for: Callable[[Hello], Launcher],
        on_gone: Callable[[], None],
    ) -> None:
        self._callers, self._launcher_for, self._on_gone = callers, launcher_for, on_gone
        self._frames = framing.Frames()
        self._hello: Hello | None = None
        self._sessions: dict[SessionId, SupervisedSession] = {}
        self._unanswered: dict[int, Ticket] = {}

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        if framing.is_stranger(transport.get_extra_info("socket")):
            transport.abort()
        self._callers.add(self)
        # A pool's worker waits for this, to be sure that we are not about to exit.
        self.send(NO_REQUEST, Log(logging.DEBUG, "A supervisor is ready."))

    def data_received(self, data: bytes) -> None:
        for frame in self._frames.feed(data):
            message = pickle.loads(frame)
            if self._hello:
                self._handle(*message)
            else:
                self._launcher = self._launcher_for(message)
                self._shared_files = SharedFiles(message.plan, message.prefix)
                self._hello, self._workers = message, asyncio.Semaphore(message.workers)

    def connection_lost(self, error: Exception | None) -> None:
        if error and not isinstance(error, ConnectionError):
            print(repr(error), file=sys.stderr)  # The caller shows our output if we die.
        self._ending = asyncio.create_task(self.close())

    def send(self, number: int, event: Event) -> None:
        if not self._transport.is_closing():
            self._transport.write(framing.pack((number, event)))

    async def close(self) -> None:
        self._transport.abort()
        await asyncio.gather(*(s.close() for s in self._sessions.values()), return_exceptions=True)
        if self._hello:
            cleanup.remove_all(self._hello.plan.scratch_dir, self._hello.prefix)
        self._callers.discard(self)
        self._on_gone()

    def _handle(self, number: int, session_id: SessionId, message: CallerMessage) -> None:
        match message:
            case Open():
                if session_id not in self._sessions:
                    self._sessions[session_id] = self._new_session(session_id, message)
            case Cancel():
                self._cancel(number)
            case Return():
                if ticket := self._unanswered.get(number):
                    ticket.receive(message)
            case _ if session_id in self._sessions:
                self._begin(number, session_id, message)
            case _:
                self.send(number, Finished() if isinstance(message, Close) else CLOSED)

    def _begin(self, number: int, session_id: SessionId, request: SessionRequest) -> None:
        session, on_end = self._sessions[session_id], partial(self._end, number)
        turn = Turn(session.runner.folder)
        ticket = self._unanswered[number] = Ticket(self._workers, turn, partial(self.send, number))
        match request:
            case Run() | RunScript():
                session.submit(partial(session.run, request, ticket), on_end)
            case Set():
                timeout = self._launcher.plan.set_up_seconds
                session.submit(partial(session.set, request, timeout, ticket), on_end)
            case Write() | Read():
                session.submit(partial(session.transfer, request, ticket), on_end, is_transfer=True)
            case Fork() if branch := self._sessions.get(request.branch):
                session.submit(partial(session.fork, branch, request, ticket), on_end)
            case Fork():
                on_end(CLOSED)
            case Restart():
                ticket.has_begun = True
                session.submit(partial(session.restart, ticket), on_end)
            case Close():
                ticket.has_begun = True
                session.close().add_done_callback(partial(self._closed, session_id, number))
            case _:
                assert_never(request)

    def _cancel(self, number: int) -> None:
        if not (ticket := self._unanswered.get(number)):  # It has ended already, or was never sent.
            return self.send(number, Cancelled())
        ticket.cancel()
        if not ticket.has_begun:  # A kernel may still be starting for it, which has no effects.
            self._end(number, Cancelled())

    def _closed(self, session_id: SessionId, number: int, closing: asyncio.Task[None]) -> None:
        self._sessions.pop(session_id, None)
        if error := closing.exception():
            _log.error("A session was not closed cleanly: %s", error)
        self._end(number, Finished())

    def _end(self, number: int, event: LastEvent) -> None:
        if self._unanswered.pop(number, None):
            self.send(number, event)

    def _new_session(self, session_id: SessionId, opening: Open) -> SupervisedSession:
        assert self._hello
        plan = self._launcher.plan
        kind: type[Kernel] = ForkKernel
        if plan.kernel == "jupyter":
            from .jupyter.kernel import JupyterKernel  # jupyter_client is slow to import.

            kind = JupyterKernel
        folder = Folder(os.path.join(plan.scratch_dir, self._hello.prefix + session_id))
        limits = plan.limits
        if opening.max_memory_mb != limits.max_memory_mb:
            limits = replace(limits, max_memory_mb=opening.max_memory_mb)
        workspace = Workspace(self._launcher, folder, limits, opening.libraries, self._shared_files)
        return SupervisedSession(Runner(kind, workspace, opening))
