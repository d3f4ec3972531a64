"""Makes libraries work inside the sandbox as they do outside it.

Its settings come from environment variables, because it also runs in the Python processes that a
cell starts.
"""

import importlib
import os
import sys
from functools import partial

from .imports import hide_closed_modules, when_imported

CORES = "DART_EXEC_CORES"
"""The most cores that `os.cpu_count()` reports."""
REFUSED = "DART_EXEC_REFUSED"
"""Lists which of `proc`, `unix`, `network`, `chown` and `packages` the sandbox refuses."""
RUNTIME_DIR = "DART_EXEC_RUNTIME_DIR"
"""A folder for named semaphores and shared memory, apart from the cell's working folder."""

# Each row has a module, the refusal under which it needs adapting ("" for always), and the function
# that adapts it.
_ADAPTERS = [
    ("multiprocessing", "", "ipc.adapt_multiprocessing"),
    ("multiprocessing.heap", "", "ipc.adapt_heap"),
    ("multiprocessing.managers", "unix", "ipc.refuse_managers"),
    ("_posixshmem", "", "ipc.adapt_shared_memory"),
    ("numba.core.caching", "", "packages.adapt_numba"),
    ("pip._internal", "", "packages.hide_closed_folders"),
    ("pip._internal.index.package_finder", "network", "packages.adapt_pip"),
    ("psutil._common", "proc", "own_proc.begin_psutil"),
    ("psutil._pslinux", "proc", "own_proc.end_psutil"),
    ("tarfile", "chown", "packages.adapt_tarfile"),
    ("threadpoolctl", "proc", "own_proc.replace_open"),
]


def is_refused(what: str) -> bool:
    return what in os.environ.get(REFUSED, "").split()


def install() -> None:
    for name, refusal, adapter in _ADAPTERS:
        is_for_this_system = sys.platform == "linux" or not adapter.startswith("ipc")
        if is_for_this_system and (not refusal or is_refused(refusal)):
            when_imported(name, partial(_adapt, *adapter.split(".")))
    if is_refused("packages"):
        hide_closed_modules()
    if most := os.environ.get(CORES):
        # A bare `Pool()` starts one process per core, and cluster nodes have hundreds.
        cores = min(os.cpu_count() or 1, int(most))
        for name in vars(os).keys() & {"cpu_count", "process_cpu_count"}:
            setattr(os, name, lambda: cores)


def _adapt(module: str, function: str, library: object) -> None:
    getattr(importlib.import_module(f"{__name__}.{module}"), function)(library)
