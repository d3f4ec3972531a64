"""Sessions on this machine: in supervisors that the caller starts."""

import os
import secrets
from pathlib import Path

from ...config import CodeExecCfg
from ...errors import ExecutorError
from ...guest.cleanup import remove_all
from ...kernels.base import Hello
from ...kernels.messages import SessionId
from ...kernels.plan import make_plan
from ...kernels.process.family import VIEW, WORK, remove_orphan, scratch_of
from ..workers import worker_count
from .link import Link
from .local_link import LocalLink
from .site import Site
from .supervisor_process import SupervisorProcess

WORKERS_PER_SUPERVISOR = 16
"""One event loop serves a few thousand cells a second, however many cores there are."""


class LocalSite(Site):
    """Has a link to each supervisor, which gets its share of the workers and starts when needed.

    Args:
        joins_pool: Whether a worker of a process pool is to share its siblings' supervisor.
    """

    def __init__(self, cfg: CodeExecCfg, joins_pool: bool = False) -> None:
        super().__init__(cfg)
        self._plan, self._joins_pool = make_plan(cfg), joins_pool
        self._prefix = f"dart-exec-{secrets.token_hex(4)}-"
        self._workers = worker_count(cfg)
        self._links: list[Link | None] = [None] * -(-self._workers // WORKERS_PER_SUPERVISOR)

    def count_workers(self) -> int:
        return self._workers

    def scratch(self, session: SessionId) -> Path:
        base = self._base(session)
        if not self._holds(session):  # Its folder is gone, and a relative's may be in its slot.
            return Path(base + VIEW, WORK)
        path = scratch_of(base)
        if not self._holds(session):  # Another thread has closed it, and we may have made it anew.
            self.clean_up(session)
        return Path(path)

    def clean_up(self, session: SessionId) -> None:
        remove_orphan(self._base(session))

    def _holds(self, session: SessionId) -> bool:
        return session in self._open and not self.is_closed

    def _base(self, session: SessionId) -> str:
        return os.path.join(self._plan.scratch_dir, self._prefix + session)

    def _least_busy(self) -> Link:
        counts = [len(link.sessions) if link and link.is_up else 0 for link in self._links]
        number = counts.index(min(counts))
        if (link := self._links[number]) and link.is_up:
            return link
        if link:
            link.close()
        link = self._links[number] = self._start(number)
        return link

    def _start(self, number: int) -> Link:
        workers = len(range(number, self._workers, len(self._links)))
        hello = Hello(self._plan, workers, self._prefix)
        try:
            shared = SupervisorProcess.of_pool(self._plan) if self._joins_pool else None
            return LocalLink(shared or SupervisorProcess.start(), hello)
        except OSError as error:
            if error.errno is None:  # A signal handler raised it, as a TimeoutError for instance.
                raise
            raise ExecutorError(f"The system refused the executor: {error}") from error

    def _close(self) -> None:
        for link in filter(None, self._links):
            link.close()
        remove_all(self._plan.scratch_dir, self._prefix)  # What no supervisor knew of.
