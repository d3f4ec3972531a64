"""The executor: one config, a bounded number of workers, any number of callers."""

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Self

from ..config import CodeExecCfg, ConfigLike, as_config
from ..config.validation import server_urls
from ..errors import ExecutorError
from ..guest.python.warmup import named_libraries
from ..result import CellResult
from ..support.extras import require
from ..support.threads import ForkSafeLock, map_closing
from .host_functions import Function, checked_functions
from .inputs import FileContent, checked_cell, pack_set_up
from .links.local_site import LocalSite
from .links.site import Site
from .session import ScriptSession, Session
from .tool import Tool
from .workers import sessions_at_once

_starting = ForkSafeLock()


class Executor:
    """Runs cells for many threads and tasks, under a copy of a config (or its id or path).

    It starts no process until a cell runs. A pickled or forked copy starts its own.
    """

    _joins_pool = False

    def __init__(self, cfg: ConfigLike = "python") -> None:
        self._cfg = as_config(cfg)
        self._site: Site | None = None
        self._closed = False

    @property
    def cfg(self) -> CodeExecCfg:
        """A copy of its config. Changing the copy does not change the executor."""
        return as_config(self._cfg)

    def session(
        self,
        seed: int | None = None,
        *,
        max_memory_mb: int | None = None,
        keep_results: bool = True,
        variables: Mapping[str, object] | None = None,
        files: Mapping[str, FileContent] | None = None,
        preamble: str = "",
        functions: Mapping[str, Function] | None = None,
    ) -> Session:
        """Open a session. It holds a worker only while one of its cells runs.

        The last four arguments are its set-up, which it gets again at every restart.

        Args:
            seed: Seeds `random`, numpy and sympy. Without one, each session gets its own numbers.
            max_memory_mb: This session's limit, in place of the config's.
            keep_results: Whether `session.results` is filled. Turn it off if it may live for days.
            variables: Values to bind, by name. They are pickled now.
            files: Files for its folder, by name: their contents, or a `Path` that cells only read.
            preamble: Code that runs silently after that, and before the first cell.
            functions: Functions of yours that its cells may call, by name.
        """
        set_up = pack_set_up(self._cfg, variables, files, preamble)
        return self._open(seed, max_memory_mb, keep_results, set_up, functions)

    def tool(
        self,
        name: str | None = None,
        *,
        seed: int | None = None,
        variables: Mapping[str, object] | None = None,
        files: Mapping[str, FileContent] | None = None,
        preamble: str = "",
        functions: Mapping[str, Function] | None = None,
    ) -> Tool:
        """One session as a function for a framework. Its name is by default `tool_name`.

        The other arguments are those of `session`.
        """
        cfg = self.cfg
        cfg.tool_name = name or cfg.tool_name
        set_up = pack_set_up(cfg, variables, files, preamble)
        return Tool(
            partial(self._open, seed, None, False, set_up, checked_functions(functions, set_up)),
            cfg,
        )

    def run_script(self, code: str, stdin: str = "", timeout: float | None = None) -> CellResult:
        """Run `code` as `python file.py` would, in an empty folder and under the same limits."""
        with script_session(self) as session:
            return session.run(code, timeout, stdin)

    async def arun_script(
        self, code: str, stdin: str = "", timeout: float | None = None
    ) -> CellResult:
        """`run_script` for asyncio. Cancelling it stops the script."""
        async with script_session(self) as session:
            return await session.arun(code, timeout, stdin)

    def map(
        self, cell_lists: Iterable[Iterable[str]], seed: int | None = None
    ) -> Iterator[list[CellResult]]:
        """Run each list of cells in a session of its own: lazily, in parallel, and in order."""
        width = sessions_to_keep_busy(self)
        yield from map_closing(lambda cells: self.session(seed), run_all, cell_lists, width)

    def close(self) -> None:
        """Stop all cells, close all sessions and end all processes."""
        with _starting:
            self._closed = True
        if self._site:
            self._finalize()

    def __enter__(self) -> Self:
        self._started().count_workers()  # So that a config that cannot work is refused now.
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._cfg,)

    def _open(self, *options: Any) -> Session:
        return Session(self, self._started(), *options)

    def _started(self) -> Site:
        with _starting:
            if self._closed:
                raise ExecutorError("The executor is closed.")
            if self._site is None or self._site.pid != os.getpid():
                self._site = _new_site(self._cfg, self._joins_pool)
                self._finalize = weakref.finalize(self, self._site.close)  # Also runs at exit.
            return self._site


def _new_site(cfg: CodeExecCfg, joins_pool: bool) -> Site:
    if not cfg.remote:
        return LocalSite(cfg, joins_pool)
    # The modules for remote links import the packages of an extra.
    if urls := server_urls(cfg.remote):
        for module in ("msgpack", "websockets.asyncio.client"):
            require(module, "serve")
        from .links.remote_site import RemoteSite
        from .links.websocket import WebSocketDialler

        return RemoteSite(cfg, WebSocketDialler(urls))
    require("ray", "ray")
    from .links.ray import RayDialler
    from .links.remote_site import RemoteSite

    return RemoteSite(cfg, RayDialler(str(cfg.remote), cfg.ray_nodes))


def site_of(executor: Executor) -> Site:
    return executor._started()  # noqa: SLF001


def sessions_to_keep_busy(executor: Executor, wanted: int | None = None) -> int:
    """How many sessions to have open at once. One that is being closed holds no worker."""
    return sessions_at_once(executor.cfg, wanted or 2 * site_of(executor).count_workers())


def script_session(executor: Executor, max_memory_mb: int | None = None) -> Session:
    return ScriptSession(executor, site_of(executor), None, max_memory_mb)


def run_alone(executor: Executor, cells: Iterable[str]) -> list[CellResult]:
    """Run `cells` in a session that need not wait for a library that none of them names."""
    cells = [checked_cell(executor.cfg, code)[0] for code in _not_one_cell(cells)]
    with Session(executor, site_of(executor), libraries=named_libraries(cells)) as session:
        return run_all(session, cells)


def run_all(session: Session, cells: Iterable[str]) -> list[CellResult]:
    return [session.run(code) for code in _not_one_cell(cells)]


def _not_one_cell(cells: Iterable[str]) -> Iterable[str]:
    if isinstance(cells, str):
        raise TypeError("Expected a list of cells, not a single str. Put it in a list.")
    return cells
