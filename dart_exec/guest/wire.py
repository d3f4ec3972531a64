"""Messages on a Unix socket: four bytes of length, then JSON, with descriptors alongside."""

import socket
from json import dumps, loads
from typing import Any

HEADER = 4
MAX_TRACEBACK_CHARS = 100_000
_MOST_FDS = 5
Message = dict[str, Any]


def pack(message: Message) -> bytes:
    body = dumps(message).encode()
    return len(body).to_bytes(HEADER) + body


def send(channel: socket.socket, message: Message) -> None:
    channel.sendall(pack(message))


def receive(channel: socket.socket) -> tuple[Message, list[int]]:
    """Wait for the supervisor's next message. This trusts the length, as only a guest may."""
    header, fds, _, _ = socket.recv_fds(channel, HEADER, _MOST_FDS)
    header += _exactly(channel, HEADER - len(header))
    return loads(_exactly(channel, int.from_bytes(header))), fds


def _exactly(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data
