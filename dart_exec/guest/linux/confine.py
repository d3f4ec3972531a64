"""Puts a new kernel under its limits, for good. The caller has decided what they are."""

import ctypes
import resource
import struct
import sys
from contextlib import suppress

from ..wire import Message
from . import landlock, libc

MIB = 2**20
_MAX_DESCRIPTORS = 1024
_SCRIPT_STACKS = 4096 * MIB  # What it fills of them is still held to its limit, by the caller.
_SECCOMP_MODE_FILTER = 2
_SET_MODE_FILTER = _ALL_THREADS = 1
_CAPABILITIES_V3 = struct.pack("Ii", 0x20080522, 0)


class Confinement:
    """Made once in the fork server, and applied in each of its forks."""

    def __init__(self, settings: Message) -> None:
        self._sandbox = settings["sandbox"]
        self._forks_kernels = settings["kernel"] == "fork"
        self._max_file_mb = settings["max_file_mb"]
        self.rss = self._data = 0
        with suppress(OSError), open("/proc/self/statm") as statm:
            pages = [int(number) * resource.getpagesize() for number in statm.read().split()]
            self.rss, self._data = pages[1], pages[5]
        # If the machine runs out of memory, let it kill a cell before it kills a trainer.
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")
        # Linux pipes a core to its crash reporter at every limit but 1.
        _limit(resource.RLIMIT_CORE, 1)
        if self._sandbox:
            self._filter = bytes.fromhex(self._sandbox["filter"])
            self._rules = landlock.Rules(**self._sandbox["landlock"])

    def begin(self) -> None:
        """All that is the same for every session."""
        if self._max_file_mb:
            _limit(resource.RLIMIT_FSIZE, self._max_file_mb * MIB)
        if self._sandbox and sys.platform == "linux":
            libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)  # This also keeps `exec` from restoring root.
            libc.call("capset", _CAPABILITIES_V3, bytes(24))
            if self._filter:
                load_filter(self._filter)

    def finish(self, job: Message) -> None:
        if self._forks_kernels and job["max_memory_mb"]:
            slack = _SCRIPT_STACKS if job["is_script"] else 0
            _limit(resource.RLIMIT_DATA, self._data + job["max_memory_mb"] * MIB, slack)
        if self._sandbox and sys.platform == "linux":
            self._rules.enforce(job["scratch"], *job["folders"])
        _limit(resource.RLIMIT_NOFILE, _MAX_DESCRIPTORS)


def _limit(kind: int, value: int, slack: int = 0) -> None:
    """The process can raise this limit by `slack`, and no further."""
    _, ceiling = resource.getrlimit(kind)
    hard = value + slack if ceiling == resource.RLIM_INFINITY else min(value + slack, ceiling)
    resource.setrlimit(kind, (min(value, hard), hard))


def load_filter(program: bytes, seccomp_call: int | None = None) -> None:
    """Load a seccomp program: for this thread, or for all, given the system call's number."""
    address = ctypes.cast(ctypes.c_char_p(program), ctypes.c_void_p).value
    header = struct.pack("HP", len(program) // 8, address)
    if seccomp_call is None:
        libc.prctl(libc.PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header)
    elif libc.call("syscall", seccomp_call, _SET_MODE_FILTER, _ALL_THREADS, header):
        raise OSError("A thread could not be put under the seccomp filter.")
