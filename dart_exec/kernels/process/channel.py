"""The caller's end of a socket to a guest. Nothing that arrives on it is trusted."""

import select
import socket
from collections.abc import Sequence
from contextlib import suppress

from ...guest import wire

_SEND_SECONDS = 30


class BrokenChannel(Exception):
    """The other end is gone, or does not speak our protocol."""


class Channel:
    """Sends messages to a guest, and receives its own within a bound on their size."""

    def __init__(self, limit: int = 2**16) -> None:
        self.socket, self.far_end = socket.socketpair()
        self.socket.settimeout(_SEND_SECONDS)
        self.far_end.setblocking(True)  # Whatever `socket.setdefaulttimeout` has been given.
        self._limit = limit
        self._buffer = bytearray()
        self._poller = select.poll()  # `select.select` fails on descriptors above 1023.
        self._poller.register(self.socket, select.POLLIN)

    def send(self, message: wire.Message, fds: Sequence[int] = ()) -> None:
        try:
            wire.send(self.socket, message, fds)
        except OSError as error:
            raise BrokenChannel from error

    def is_broken(self) -> bool:
        """Between requests there is nothing to read, unless it is the end of the file."""
        return bool(self._poller.poll(0))

    def read(self, size: int, seconds: float) -> bytes | None:
        """Up to `size` raw bytes, or None if none came in time."""
        if not self._poller.poll(seconds * 1000):
            return None
        with suppress(OSError):
            if data := self.socket.recv(size):
                return data
        raise BrokenChannel

    def receive(self, seconds: float) -> bytes | None:
        """The JSON of the next message, or None if it is not all here yet."""
        self._buffer += self.read(2**16, seconds) or b""
        if len(self._buffer) < wire.HEADER:
            return None
        size = int.from_bytes(self._buffer[: wire.HEADER])
        if size > self._limit or len(self._buffer) > wire.HEADER + size:
            raise BrokenChannel
        if len(self._buffer) < wire.HEADER + size:
            return None
        message, self._buffer = bytes(self._buffer[wire.HEADER :]), bytearray()
        return message

    def close(self) -> None:
        with suppress(OSError):
            # Closing is not enough if a forked child of the caller holds the socket too.
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        self.far_end.close()
