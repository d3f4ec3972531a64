"""Messages on a Unix socket: four bytes of length, then JSON, with descriptors alongside."""

import socket
from collections.abc import Sequence
from json import dumps, loads
from typing import Any

HEADER = 4
MAX_TRACEBACK_CHARS = 100_000
Message = dict[str, Any]


def pack(message: Message) -> bytes:
    body = dumps(message).encode()
    return len(body).to_bytes(HEADER) + body


def send(channel: socket.socket, message: Message, fds: Sequence[int] = ()) -> None:
    data = pack(message)
    sent = socket.send_fds(channel, [data], fds) if fds else 0
    if sent < len(data):
        channel.sendall(data[sent:])


def receive(channel: socket.socket) -> tuple[Message, list[int]]:
    """Wait for the caller's next message. Not for the other direction: this trusts the length."""
    header, fds, _, _ = socket.recv_fds(channel, HEADER, 4)
    header += _exactly(channel, HEADER - len(header))
    return loads(_exactly(channel, int.from_bytes(header))), fds


def _exactly(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data
