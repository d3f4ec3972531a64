"""Messages between a caller and its supervisor. Both are ours, so they can be pickles."""

import os
import pickle
import socket
import struct
import sys

_HEADER = 4


def pack(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(body).to_bytes(_HEADER) + body


class Frames:
    """Cuts a stream into the pickles that `pack` wrote."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[bytearray]:
        buffer, frames = self._buffer, []
        buffer += data
        while len(buffer) >= (end := _HEADER + int.from_bytes(buffer[:_HEADER])):
            frames.append(buffer[_HEADER:end])
            del buffer[:end]
        return frames


def is_stranger(line: socket.socket) -> bool:
    """Whether another user is at the other end. Only on Linux can anyone else connect."""
    if sys.platform != "linux" or not (line.getsockname() or line.getpeername()):
        return False
    _, user, _ = struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user != os.geteuid())
