"""The socket between the tests and the program. A message is a tag, a length and bytes."""

import socket
import struct
from enum import Enum

from .. import values

_HEADER = struct.Struct("<cI")


class Tag(bytes, Enum):
    """What a message is. The tests send the first four, and the program the others."""

    QUESTION = b"q"
    CALL = b"k"
    """A question after which the changed arguments are sent back."""
    CALLS_AHEAD = b"a"
    RETURN = b"r"
    """The outcome of a `CALLBACK`."""
    VALUE = b"v"
    NODE = b"n"
    DIGEST = b"d"
    ERROR = b"e"
    CHANGED_ARGUMENT = b"m"
    CALLBACK = b"c"


class Line:
    """`receive` raises `EOFError` if the other end has gone, or sends what is no message."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._incoming = end, end.makefile("rb")

    def send(self, kind: Tag, data: bytes) -> None:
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
