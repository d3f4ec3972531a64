"""Decides whether this process can be forked, given the threads that its libraries have started.

A fork has only the thread that made it. A library that still counts on its other threads would
wait for them for ever, so a thread is harmless only if it is known here to be.
"""

import ctypes
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..compat.imports import when_imported
from ..linux import inventory, libc
from . import pools

_TASKS = Path("/proc/self/task")
_JEMALLOC = "jemalloc_bg_thd"
"""pyarrow, and so pandas, starts this thread on import. In a fork, jemalloc does without it."""
_EXIT_SECONDS = 0.03
"""Linux still counts a thread for a moment after it has been joined."""
_ARROW_SECONDS = 1
"""Arrow's workers may still be cleaning up when the call that they worked for has returned."""

# pyarrow does not say how many workers it has started, but its C++ library does.
_ARROW_POOLS = "_ZN5arrow8internal16GetCpuThreadPoolEv", "_ZN5arrow2io8internal15GetIOThreadPoolEv"
_ARROW_TASKS = "_ZN5arrow8internal10ThreadPool11GetNumTasksEv"
_ARROW_WORKERS = "_ZN5arrow8internal10ThreadPool17GetActualCapacityEv"


def install() -> None:
    """Keep pyarrow's CSV reader from starting its thread for Ctrl-C, which we could not count."""
    when_imported("pyarrow.lib", lambda arrow: arrow.enable_signal_handlers(False))


def would_be_lost(names: Sequence[str] | None = None) -> bool:
    """Whether a library has threads that a fork of this process would lack, and would need.

    It first ends the idle threads that a library starts again on demand. Python's own threads are
    left to `pools`. A confined kernel may not read its threads' `names`, and must be given them.
    """
    if names is None:
        names = inventory.take(os.getpid(), os.devnull)["threads"]
    if len(names) <= 1 or not _has_unknown_threads(names):
        return False
    if pools.has_busy_threads():  # If one is inside z3, its fork handler would wait for that call.
        return True
    _stop_highs()
    _run_fork_handlers()
    return not _soon(lambda: not _has_unknown_threads(names), _EXIT_SECONDS)


def _has_unknown_threads(names: Sequence[str]) -> bool:
    known = _idle_arrow_workers() + pools.python_threads() + names.count(_JEMALLOC)
    try:
        # The sandbox does not let us list this folder. It has a link for each thread, and two more.
        return _TASKS.stat().st_nlink - 2 > known
    except FileNotFoundError:  # Without a /proc we cannot see a thread end, so each still counts.
        return len(names) > known


def _idle_arrow_workers() -> int:
    """Arrow's fork handler empties its pools, which start new workers. Unfinished work is lost."""
    if not (module := sys.modules.get("pyarrow.lib")):
        return 0
    try:
        arrow = ctypes.CDLL(module.__file__)
        tasks, workers = arrow[_ARROW_TASKS], arrow[_ARROW_WORKERS]
        both = [_pointer_from(arrow[name]) for name in _ARROW_POOLS]
    except (AttributeError, OSError):  # The workers of a build without these names stay unknown.
        return 0
    # Each pool is asked twice, because one may hand work to the other between two questions.
    is_idle = _soon(lambda: not any(map(tasks, both * 2)), _ARROW_SECONDS)
    return sum(map(workers, both)) if is_idle else 0


def _pointer_from(function: Any) -> ctypes.c_void_p:
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function())


def _stop_highs() -> None:
    """The solver HiGHS has no fork handler. scipy, highspy and OR-Tools each bring a copy of it."""
    for name in ("scipy.optimize._highspy._core", "highspy._core"):
        with suppress(KeyError, AttributeError):
            sys.modules[name]._Highs.resetGlobalScheduler(True)
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libhighs.so.1", os.RTLD_NOLOAD).Highs_resetGlobalScheduler(1)


def _run_fork_handlers() -> None:
    """z3 and OpenBLAS end their idle threads before any fork, and offer no other way to."""
    with suppress(OSError):  # The fork may be refused, or a cell may have had SIGCHLD ignored.
        if not (child := libc.call("fork")):
            os._exit(0)
        os.waitpid(child, 0)


def _soon(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True
