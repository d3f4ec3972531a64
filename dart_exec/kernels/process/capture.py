"""Collects a cell's output within a bound, however much it prints."""

import os
import re
from contextlib import suppress

_MARK = re.compile(r"\n\[\.\.\. \d+ bytes of output cut \.\.\.\]\n")


def is_cut(text: str) -> bool:
    return bool(_MARK.search(text))


class Clipped:
    """The head and the tail of a stream."""

    def __init__(self, limit: int) -> None:
        self._tail_size = limit // 2
        self._head_size = limit - self._tail_size
        self._data = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > 2 * (self._head_size + self._tail_size):
            self._cut()

    def _cut(self) -> None:
        excess = max(0, len(self._data) - self._head_size - self._tail_size)
        del self._data[self._head_size : self._head_size + excess]
        self._dropped += excess

    def take(self) -> str:
        self._cut()
        if self._dropped:
            mark = f"\n[... {self._dropped} bytes of output cut ...]\n"
            self._data[self._head_size : self._head_size] = mark.encode()
        text = self._data.decode(errors="replace")
        self._data, self._dropped = bytearray(), 0
        return text


class Capture:
    """The pipes behind a kernel's descriptors 1 and 2. What is in them survives a kill."""

    _READ = 2**16
    _MOST_READS = 16  # Enough for the largest pipe, yet an endless writer cannot hold us.

    def __init__(self, limit: int) -> None:
        self.stdout, self.stderr = Clipped(limit), Clipped(limit)
        self.pipes: dict[int, Clipped] = {}

    def open_pipe(self, stream: Clipped) -> int:
        """Returns the end for the kernel, which the caller must close."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self.pipes[ours] = stream
        return theirs

    def drain(self) -> int:
        """Read what is there, without waiting. Returns how much that was."""
        total = 0
        for fd, stream in list(self.pipes.items()):
            with suppress(BlockingIOError):
                for _ in range(self._MOST_READS):
                    if not (data := os.read(fd, self._READ)):
                        del self.pipes[fd]  # Its last writer is gone.
                        os.close(fd)
                    stream.add(data)
                    total += len(data)
                    if len(data) < self._READ:
                        break
        return total

    def take(self) -> tuple[str, str]:
        self.drain()
        return self.stdout.take(), self.stderr.take()

    def close(self) -> None:
        while self.pipes:
            os.close(self.pipes.popitem()[0])
