"""The socket between the tests and the program. A message is a letter, a length and bytes."""

import socket
import struct

from .. import values

_HEADER = struct.Struct("<cI")


class Line:
    """`receive` raises `EOFError` if the other end has gone, or sends what is no message."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._incoming = end, end.makefile("rb")

    def send(self, kind: bytes, data: bytes) -> None:
        self._end.sendall(_HEADER.pack(kind, len(data)) + data, socket.MSG_NOSIGNAL)

    def receive(self) -> tuple[bytes, bytes]:
        kind, size = _HEADER.unpack(self._exactly(_HEADER.size))
        if size > values.MAX_BYTES:
            raise EOFError
        return kind, self._exactly(size)

    def _exactly(self, size: int) -> bytes:
        if len(data := self._incoming.read(size)) < size:
            raise EOFError
        return data
