"""Decides the system calls that seccomp cannot, because it sees neither paths nor process groups.

Linux passes each such call to the supervisor, and the cell waits for the answer. A change to a
file's mode or times is made here if the file is the session's own, since Landlock does not restrict
such changes. A call that names a process goes ahead if that process is in the caller's group.
Anything else fails with EPERM.
"""

import ctypes
import errno
import fcntl
import os
import re
import select
import socket
import stat
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache

from ...guest.linux import libc
from ...guest.linux.namespaces import as_seen_inside, is_in
from . import seccomp

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_CONTINUE = 1
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW = -100, 0x100
_PATH_MAX = 4096
_OWN_PROC = re.compile(r"\A/(?:proc/(?:self|thread-self)/|dev/(?=fd/))")

folders: dict[int, Sequence[str]] = {}
"""For each kernel's process group, the files and folders that are its own."""


def serve(line: socket.socket) -> None:
    """Answer for a fork server's kernels, if it sent a seccomp listener on `line`."""
    line.setblocking(False)
    with suppress(BlockingIOError):
        for listener in socket.recv_fds(line, 1, 1)[1]:
            os.set_inheritable(listener, False)
            # Receiving a notification blocks if the cell was killed meanwhile, so use a thread.
            threading.Thread(target=_listen, args=[listener], daemon=True).start()


def _listen(listener: int) -> None:
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        with suppress(OSError):
            notification = bytearray(_NOTIFICATION.size)
            fcntl.ioctl(listener, _RECEIVE, notification)
            id_, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(notification)
            call, error, flags = _names()[number], 0, 0
            try:
                if os.getpgid(thread) == os.getpgrp():  # Only fork servers are in our group.
                    flags = _CONTINUE
                elif call in seccomp.ATTRIBUTE_CALLS:
                    _change_attributes(thread, call, arguments)
                else:
                    _check_target(thread, call, arguments)
                    flags = _CONTINUE
            except (OSError, OverflowError, ValueError, struct.error) as failure:
                error = getattr(failure, "errno", None) or errno.EFAULT
            fcntl.ioctl(listener, _SEND, struct.pack("QqiI", id_, 0, -error, flags))
    os.close(listener)


@cache
def _names() -> dict[int, str]:
    calls = *seccomp.ATTRIBUTE_CALLS, *seccomp.SIGNAL_CALLS, *seccomp.SCHEDULING_CALLS, "fcntl"
    return {seccomp.call_number(name): name for name in calls}


def _check_target(thread: int, call: str, arguments: list[int]) -> None:
    """The target is a number, which the cell cannot change once we have checked it."""
    target, own = _int(arguments[2 if call == "fcntl" else 0]), os.getpgid(thread)
    if target and (-target if target < 0 else os.getpgid(target)) != own:
        raise _refusal()


def _change_attributes(thread: int, call: str, arguments: list[int]) -> None:
    n_naming, flags_at = seccomp.ATTRIBUTE_CALLS[call]
    follows = call != "lchown" and not (flags_at and arguments[flags_at] & _AT_SYMLINK_NOFOLLOW)
    naming, (value, other, *_) = arguments[:n_naming], arguments[n_naming:]
    if n_naming == 1:
        naming = [*naming, 0] if call.startswith("f") else [_AT_FDCWD, *naming]
    with _own_file(thread, _int(naming[0]), naming[1], follows) as file:
        if "chmod" in call:
            _chmod(file, value & 0o7777)
        elif "chown" in call:
            # The supervisor may be root, and a cell has none of root's privileges.
            facts = os.stat(file)
            if _int(value) not in (-1, facts.st_uid) or _int(other) not in (-1, facts.st_gid):
                raise _refusal()
        else:
            times = _timespecs(thread, call, value) if value else 0
            libc.call("utimensat", _AT_FDCWD, os.fsencode(file), times, 0)


@contextmanager
def _own_file(thread: int, fd: int, address: int, follows: bool) -> Iterator[str]:
    """A path that stays on the file that we have checked, whatever the cell swaps meanwhile."""
    name = os.fsdecode(_read(thread, address, _PATH_MAX).partition(b"\0")[0]) if address else ""
    start = f"/proc/{thread}/{'cwd' if fd == _AT_FDCWD else f'fd/{fd}'}"
    if _OWN_PROC.match(name):  # glibc changes a mode this way, to avoid following a link.
        path = _OWN_PROC.sub(f"/proc/{thread}/", name)
    elif not name:
        path, follows = start if fd != _AT_FDCWD else "", True
    else:
        path = f"/proc/{thread}/root{name}" if os.path.isabs(name) else f"{start}/{name}"
    file = os.open(path, os.O_PATH | (0 if follows else os.O_NOFOLLOW))
    try:
        real = as_seen_inside(os.readlink(link := f"/proc/self/fd/{file}"))
        if not is_in(real, folders.get(os.getpgid(thread), ())):
            raise _refusal()
        yield link
    finally:
        os.close(file)


def _chmod(file: str, mode: int) -> None:
    if stat.S_ISDIR(os.stat(file).st_mode):
        is_allowed = mode & 0o500 == 0o500  # We must be able to measure the folder.
    else:
        is_allowed = not mode & (stat.S_ISUID | stat.S_ISGID)  # Others could run it as the user.
    if not is_allowed:
        raise _refusal()
    os.chmod(file, mode)


def _timespecs(thread: int, call: str, address: int) -> bytes:
    """The two times in `utimensat`'s form. The older calls give microseconds, or only seconds."""
    if call == "utime":
        accessed, modified = struct.unpack("2l", _read(thread, address, struct.calcsize("2l")))
        return struct.pack("4l", accessed, 0, modified, 0)
    numbers = struct.unpack("4l", _read(thread, address, struct.calcsize("4l")))
    scale = 1 if call == "utimensat" else 1000
    return struct.pack("4l", numbers[0], numbers[1] * scale, numbers[2], numbers[3] * scale)


def _read(thread: int, address: int, size: int) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _int(register: int) -> int:
    return ctypes.c_int(register).value


def _refusal() -> OSError:
    return PermissionError(errno.EPERM, os.strerror(errno.EPERM))
