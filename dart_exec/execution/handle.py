"""Sends a session's requests on its link, and waits for their events."""

import asyncio
import os
import queue
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..errors import ExecutorError, SessionLost
from ..kernels.failures import ERRORS
from ..kernels.messages import Cancel, Close, Failed, Open, Return, SessionId
from .links.link import Exchange, Link
from .links.site import Site
from .notices import to_result

_POLL_SECONDS = 0.02


class Handle:
    """Sends one session's requests. It outlives a dropped `Session`, so that it can close it."""

    def __init__(self, site: Site, opening: Open, parent: Self | None = None) -> None:
        """A branch is opened at once, on the link that its parent has just connected."""
        self._site, self.cfg = site, site.cfg
        self.id = SessionId(secrets.token_hex(6))
        self.opening = opening
        self._link: Link | None = None
        self._connecting = threading.RLock()
        self._is_closed = self.is_in_host_call = False
        site.admit(self.id)
        if parent and (link := parent._link):  # noqa: SLF001
            link.sessions.add(self.id)
            link.open(self.id, replace(self.opening, set_up=None))
            self._link = link

    @property
    def is_closed(self) -> bool:
        return self._is_closed or self._site.is_closed

    @property
    def scratch(self) -> Path:
        try:
            return self._site.scratch(self.id)
        except OSError as error:
            raise ExecutorError(f"A scratch folder cannot be made: {error}") from error

    def offer_seed(self, seed: int) -> None:
        if not (self._link or self.opening.is_seeded):
            self.opening = replace(self.opening, seed=seed)

    def check_open(self) -> None:
        if self.is_closed:
            raise ExecutorError("The session is closed.")
        if self._site.pid != os.getpid():
            raise ExecutorError("A session cannot be used in a forked child. Open a new one there.")

    def connect(self, may_move: bool = True) -> Link:
        """The session's link. If that has gone down, a new one, or else `SessionLost`."""
        while not (link := self._try_to_connect(may_move)):
            time.sleep(_POLL_SECONDS)
        return link

    async def aconnect(self, may_move: bool = True) -> Link:
        while not (link := self._try_to_connect(may_move)):
            await asyncio.sleep(_POLL_SECONDS)
        return link

    def _try_to_connect(self, may_move: bool) -> Link | None:
        self.check_open()
        with self._connecting:
            if (old := self._link) and old.keeps(self.id):
                return old
            if old and not may_move:
                raise SessionLost("The session's link has gone down, and its variables are lost.")
            if old:
                # A remote session loses its folder too, which matters even without variables.
                is_lost = self._site.cfg.state == "kept" or bool(self._site.cfg.remote)
                self.opening = replace(self.opening, has_lost_state=is_lost)
            if link := self._site.link_for(self.id):
                link.open(self.id, self.opening)
                self._link = link
            return link

    def wait(self, exchange: Exchange, link: Link | None = None) -> Any:
        """Make the request, serve its host calls, and return its value.

        An exception that ends the wait cancels the request, and rises once that has stopped.
        """
        link = link or self.connect()
        news: queue.SimpleQueue[None] = queue.SimpleQueue()
        exchange.wake = lambda: news.put(None)
        try:
            self._send(link, exchange)
            while not exchange.end:
                # A signal that comes just before a wait, or to another thread, does not end it.
                with suppress(queue.Empty):
                    news.get(timeout=0.1)
                if exchange.calls and not exchange.end:
                    link.answer(exchange, exchange.host.answer(exchange.calls.popleft()))
        except BaseException:
            if not exchange.end:
                link.send(exchange, Cancel())
            while not exchange.end:
                news.get()
            raise
        return _value(exchange)

    async def await_(self, exchange: Exchange, link: Link | None = None) -> Any:
        """`wait` for asyncio."""
        link = link or await self.aconnect()
        news: asyncio.Queue[None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        exchange.wake = lambda: loop.call_soon_threadsafe(news.put_nowait, None)
        try:
            self._send(link, exchange)
            while not exchange.end:
                await news.get()
                if exchange.calls and not exchange.end:
                    link.answer(exchange, await self._answer(exchange))
        except (asyncio.CancelledError, Exception):
            link.send(exchange, Cancel())
            while not exchange.end:
                with suppress(asyncio.CancelledError):
                    await news.get()
            raise
        except BaseException:  # The event loop is ending, so nothing more can be awaited.
            link.send(exchange, Cancel())
            raise
        return _value(exchange)

    async def _answer(self, exchange: Exchange) -> Return:
        self.is_in_host_call = True
        try:
            return await exchange.host.aanswer(exchange.calls.popleft())
        finally:
            self.is_in_host_call = False

    def close(self) -> None:
        if link := self._begin_closing():
            with suppress(ExecutorError):  # The link went down, which ended the session too.
                self.wait(Exchange(self.id, Close()), link)

    async def aclose(self) -> None:
        if link := self._begin_closing():
            with suppress(ExecutorError):
                await self.await_(Exchange(self.id, Close()), link)

    def abandon(self) -> None:
        """Close without waiting, as a finalizer must."""
        if link := self._begin_closing():
            link.send(Exchange(self.id, Close()))

    def _send(self, link: Link, exchange: Exchange) -> None:
        link.send(exchange)
        # Another thread may have closed the session just before we opened it on this link.
        if self._is_closed and not isinstance(exchange.request, Close):
            self.abandon()

    def _begin_closing(self) -> Link | None:
        """The link on which to close the session, or None if nothing is left to do."""
        if self._site.pid != os.getpid():
            return None
        self._is_closed = True
        self._site.release(self.id)
        if self._link:
            self._link.sessions.discard(self.id)
        if self._link and self._link.is_up:
            return self._link
        self._site.clean_up(self.id)
        return None


def _value(exchange: Exchange) -> object:
    if isinstance(end := exchange.end, Failed):
        details = f"\n{to_result(end.outcome).stderr}" if end.outcome else ""
        raise ERRORS[end.kind](end.message + details)
    return exchange.value
