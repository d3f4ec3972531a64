"""Makes `multiprocessing` work without /dev/shm, where a trainer's shared tensors live."""

import _multiprocessing
import ctypes
import mmap
import os
import sys
from typing import Any

from ..linux import libc
from .imports import when_imported

_SemLock: Any = _multiprocessing.SemLock


class _AnonymousSemLock(_SemLock):  # type: ignore[misc]
    """A semaphore in memory that forked children share, not in a named file."""

    def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
        if not unlink:
            raise OSError("Only the 'fork' start method of multiprocessing works here.")
        memory = mmap.mmap(-1, mmap.PAGESIZE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        libc.call("sem_init", address, 1, value)
        lock = cls._rebuild(address, kind, maxvalue, None)
        lock.memory = memory
        return lock


def adapt(max_processes: int | None) -> None:
    if sys.platform == "linux":
        vars(_multiprocessing)["SemLock"] = _AnonymousSemLock
        when_imported("multiprocessing.heap", lambda heap: heap.Arena._dir_candidates.clear())
    if max_processes:
        # A bare `Pool()` starts one process per core, and cluster nodes have hundreds.
        cores = max(1, min(os.cpu_count() or 1, max_processes // 4))
        for name in vars(os).keys() & {"cpu_count", "process_cpu_count"}:
            setattr(os, name, lambda: cores)
