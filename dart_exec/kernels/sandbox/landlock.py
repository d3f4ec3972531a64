"""Landlock, with which a process gives up access to files, signals and abstract sockets.

The supervisor makes each session's ruleset, and the session's kernel applies it. Since that happens
for every session, the paths are opened and the rules packed once, and the system calls are made
directly.
"""

import os
import stat
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from ...guest.linux import libc
from ...guest.linux.namespaces import is_in, outermost
from ..base import SandboxPolicy

# These system call numbers are the same on every architecture.
_CREATE_RULESET, _ADD_RULE = 444, 445
_PATH_BENEATH = _ASK_VERSION = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICE = 1 << 6 | 1 << 11
_TRUNCATE, _IOCTL_DEV = 1 << 14, 1 << 15
_READ = _EXECUTE | _READ_FILE | _READ_DIR
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
# How many access rights each ABI version knows. Later versions know 16.
_RIGHTS_BY_ABI = {1: 13, 2: 14, 3: 15, 4: 15}
_ABSTRACT_SOCKETS_AND_SIGNALS = 3

TRUNCATE_ABI = 3
SCOPE_ABI = 6


def abi_version() -> int:
    """The newest version of Landlock's ABI whose rulesets Linux accepts, or 0 if there is none.

    That can be older than the one it reports. RHEL 9.7 reports 6, and refuses to scope signals.
    """
    with suppress(OSError):
        for abi in range(libc.call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION), 0, -1):
            with suppress(OSError):
                os.close(_new_ruleset(abi))
                return abi
    return 0


def _handled(abi: int) -> int:
    return (1 << _RIGHTS_BY_ABI.get(abi, 16)) - 1


def _new_ruleset(abi: int) -> int:
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= SCOPE_ABI else 0
    attributes = struct.pack("QQQ", _handled(abi), 0, scopes)
    return libc.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)


class Rules:
    """Makes rulesets that allow the paths that it was given, and a session's own folders."""

    def __init__(self, sandbox: SandboxPolicy) -> None:
        self._abi = sandbox.landlock_abi
        self._write = _handled(self._abi) & ~_MAKE_DEVICE
        read = outermost(map(os.path.realpath, sandbox.read))
        wanted = [rule for path in read for rule in _around(path, sandbox.closed)]
        wanted += [(path, _READ) for path in sandbox.reopened]
        wanted += [(path, self._write) for path in sandbox.write]
        self._rules = [_open_rule(path, rights)[1] for path, rights in wanted]

    def ruleset(self, own_folders: Iterable[str], own_files: Iterable[str] = ()) -> int:
        """Make one session's ruleset. Returns its descriptor, which the caller must close.

        The session may write in `own_folders`, and read `own_files`.
        """
        own = [(path, self._write, os.O_DIRECTORY) for path in own_folders]
        own += [(path, _READ & _FILE_RIGHTS, 0) for path in own_files]
        ruleset = _new_ruleset(self._abi)
        try:
            libc.syscall_each(_ADD_RULE, ruleset, _PATH_BENEATH, self._rules)
            for path, rights, flags in own:
                fd, rule = _open_rule(path, rights, os.O_NOFOLLOW | flags)
                try:
                    libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
                finally:
                    os.close(fd)
        except OSError:
            os.close(ruleset)
            raise
        return ruleset


def _around(path: str, closed: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Rules for reading all of `path` but the files in `closed`, since no rule can take away."""
    if not any(is_in(folder, [path]) or is_in(path, [folder]) for folder in closed):
        yield path, _READ
    elif os.path.isdir(path):
        yield path, _READ_DIR  # Python lists a folder to find a module in it.
        for entry in () if is_in(path, closed) else os.scandir(path):
            if not entry.is_symlink():  # Its target is open or closed by a rule of its own.
                yield from _around(entry.path, closed)


def _open_rule(path: str, rights: int, flags: int = 0) -> tuple[int, bytes]:
    fd = os.open(path, os.O_PATH | flags)
    if not stat.S_ISDIR(os.fstat(fd).st_mode):
        rights &= _FILE_RIGHTS
    return fd, struct.pack("=Qi", rights, fd)
