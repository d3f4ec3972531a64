"""The sleeping copy of a kernel, which takes over if the next cell has to be killed."""

import os
import random
import signal
import socket

from . import libc

_CLONE = {"x86_64": 56, "aarch64": 220, "ppc64le": 120}.get(os.uname().machine)
_CLONE_PARENT = 0x8000


def take_snapshot(line: int, channel: socket.socket) -> socket.socket | None:
    """Fork a copy that sleeps on the socket `line`, and write its pid there.

    Returns None in the kernel. In the copy it returns the socket, once the caller wakes it.
    The copy is never the kernel's child, or a cell's `os.wait()` would block on it.
    """
    try:
        is_copy = _clone(line) if _CLONE and _is_single_threaded() else _fork_twice(line)
    except OSError:  # Out of processes. The cell still runs, but cannot be rolled back.
        is_copy = False
    if not is_copy:
        os.close(line)
        return None
    channel.close()  # Or the kernel's death would give the caller no end of file.
    if not os.read(line, 1):
        os._exit(0)
    os.set_inheritable(line, False)
    channel = socket.socket(fileno=line)
    channel.setblocking(True)  # Whatever a cell has given `socket.setdefaulttimeout`.
    return channel


def _is_single_threaded() -> bool:
    try:
        return os.stat("/proc/self/task").st_nlink == 3
    except OSError:
        return False


def _clone(line: int) -> bool:
    # One fork instead of two. It skips the at-fork handlers, which is right for a process with
    # one thread that is to go on unchanged: no lock is held, and `random` keeps its state.
    assert _CLONE
    if pid := libc.call("syscall", _CLONE, _CLONE_PARENT | signal.SIGCHLD, 0, 0, 0, 0):
        os.write(line, pid.to_bytes(4))
    return not pid


def _fork_twice(line: int) -> bool:
    state = random.getstate()
    if middle := os.fork():
        os.waitpid(middle, 0)
        return False
    try:
        if pid := os.fork():
            os.write(line, pid.to_bytes(4))
    except OSError:
        os._exit(1)
    if pid:
        os._exit(0)
    random.setstate(state)
    return True
