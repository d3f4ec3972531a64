"""All that an executor owns in one process: its supervisors, and its open sessions."""

import os
import secrets
import threading
import weakref

from ..config import CodeExecCfg
from ..errors import ExecutorError
from ..guest.cleanup import remove_all
from ..kernels.base import Hello
from ..kernels.plan import make_plan
from .connection import Connection
from .supervisor_process import SupervisorProcess
from .workers import worker_count

WORKERS_PER_SUPERVISOR = 16
"""One event loop serves a few thousand cells a second, however many cores there are."""


class Runtime:
    """Holds an executor's supervisors and open sessions, in the process that uses them.

    Args:
        joins_pool: Whether, in a worker of a process pool, to share its siblings' supervisor.
    """

    def __init__(self, cfg: CodeExecCfg, joins_pool: bool = False) -> None:
        self.cfg, self._joins_pool = cfg, joins_pool
        self.pid = os.getpid()
        self.is_closed = False
        self._plan = make_plan(cfg)
        self._prefix = f"dart-exec-{secrets.token_hex(4)}-"
        workers = worker_count(cfg)
        count = -(-workers // WORKERS_PER_SUPERVISOR)
        self._workers = [len(range(n, workers, count)) for n in range(count)]
        self._connections: list[Connection | None] = [None] * count
        self._sessions: list[weakref.WeakSet[object]] = [weakref.WeakSet() for _ in range(count)]
        self._lock = threading.RLock()

    def new_folder_name(self, parent: str | None = None) -> str:
        if parent:
            return os.path.join(parent, secrets.token_hex(6))
        return os.path.join(self._plan.scratch_dir, self._prefix + secrets.token_hex(6))

    def admit(self, session: object, supervisor: int | None = None) -> int:
        """Count a new session. Returns the number of its supervisor: by default the least busy."""
        with self._lock:
            if self.is_closed:
                raise ExecutorError("The executor is closed.")
            counts = [len(sessions) for sessions in self._sessions]
            if self.cfg.max_sessions and sum(counts) >= self.cfg.max_sessions:
                raise ExecutorError(
                    f"{sum(counts)} sessions are open, which is all that max_sessions"
                    " allows. Close some, or raise the setting."
                )
            supervisor = counts.index(min(counts)) if supervisor is None else supervisor
            self._sessions[supervisor].add(session)
            return supervisor

    def release(self, session: object, supervisor: int) -> None:
        self._sessions[supervisor].discard(session)

    def connection(self, supervisor: int) -> Connection:
        """The line to that supervisor, which is started or replaced if need be."""
        with self._lock:
            if self.is_closed:
                raise ExecutorError("The executor is closed.")
            connection = self._connections[supervisor]
            if connection and connection.is_up:
                return connection
            if connection:
                connection.close()
            shared = SupervisorProcess.of_pool(self._plan) if self._joins_pool else None
            workers = self._workers[supervisor]
            hello = Hello(self._plan, workers, self._prefix, self.pid, os.getpgrp())
            connection = Connection(shared or SupervisorProcess.start(), hello)
            self._connections[supervisor] = connection
            return connection

    def close(self) -> None:
        if self.pid != os.getpid():  # A forked child must leave its parent's processes alone.
            return
        with self._lock:
            self.is_closed = True
        for connection in filter(None, self._connections):
            connection.close()
        remove_all(self._plan.scratch_dir, self._prefix)  # What no supervisor knew of.
