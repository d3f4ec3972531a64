"""All that an executor owns in one process: its kernels, workers and open sessions."""

import os
import resource
import threading
import weakref
from contextlib import suppress
from typing import Protocol

from ..config import CodeExecCfg
from ..errors import ExecutorError
from ..kernels import Kernels
from .workers import Workers, usable_cores

_DESCRIPTORS_PER_SESSION = 3
_DESCRIPTORS_TO_SPARE = 512


class _Closable(Protocol):
    """A session, as far as its runtime needs to know it."""

    def close(self) -> None: ...


def worker_count(cfg: CodeExecCfg) -> int:
    return cfg.max_n_workers or usable_cores()


def sessions_at_once(cfg: CodeExecCfg, wanted: int | None = None) -> int:
    # A session that is being closed holds no worker, so it takes more to keep them all busy.
    wanted = wanted or 2 * worker_count(cfg)
    return min(wanted, cfg.max_sessions or wanted)


class Runtime:
    """Holds an executor's kernels, workers and open sessions in the process that uses them."""

    def __init__(self, cfg: CodeExecCfg) -> None:
        self.cfg = cfg
        self.pid = os.getpid()
        n_workers = worker_count(cfg)
        self.kernels = Kernels(cfg, n_workers)
        self.workers = Workers(n_workers)
        self.sessions: weakref.WeakSet[_Closable] = weakref.WeakSet()
        self._lock = threading.RLock()
        self._closed = False

    def admit(self, session: _Closable) -> None:
        with self._lock:
            if self._closed:
                raise ExecutorError("The executor is closed.")
            if self.cfg.max_sessions and len(self.sessions) >= self.cfg.max_sessions:
                raise ExecutorError(
                    f"{len(self.sessions)} sessions are open, which is all that max_sessions"
                    " allows. Close some, or raise the setting."
                )
            self.sessions.add(session)
            allow_descriptors(len(self.sessions))

    def release(self, session: _Closable) -> None:
        with self._lock:
            self.sessions.discard(session)

    def close(self) -> None:
        if self.pid != os.getpid():  # A forked child must leave its parent's processes alone.
            return
        with self._lock:
            self._closed = True
            self.workers.cancel_all()  # Or each cell that stops would let a waiting one start.
            sessions = list(self.sessions)
        for session in sessions:
            session.close()
        self.kernels.close()


def allow_descriptors(sessions: int) -> None:
    """Raise the soft limit, often a mere 1,024, once the sessions come near it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * _DESCRIPTORS_PER_SESSION * sessions + _DESCRIPTORS_TO_SPARE
    if soft != resource.RLIM_INFINITY and soft < wanted:
        wanted = 2 * wanted if hard == resource.RLIM_INFINITY else min(2 * wanted, hard)
        with suppress(ValueError):  # macOS has a lower ceiling than the one it reports.
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
