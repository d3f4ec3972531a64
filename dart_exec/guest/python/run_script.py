"""Runs a script as `python file.py` would, in a kernel that is used for nothing afterwards."""

import _thread
import atexit
import builtins
import gc
import operator
import os
import resource
import signal
import sys
import threading
import traceback
import types
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..compat import imports
from ..linux import libc
from ..messages import EndReport, ScriptOrder
from . import cell_warnings
from .streams import BUFFERED_FILES, set_stdin

_DEFAULT_FILTERS: list[tuple[Any, type[Warning], str]] = [
    ("ignore", ResourceWarning, ""),
    ("ignore", ImportWarning, ""),
    ("ignore", PendingDeprecationWarning, ""),
    ("ignore", DeprecationWarning, ""),
    ("default", DeprecationWarning, "__main__"),
]
_RECURSION_LIMIT = 1000
_C_FRAMES = 3  # Python 3.11 counts some calls into C, such as `exec`.


def _prepare(order: ScriptOrder) -> str:
    """Returns the script's path. The supervisor has saved it."""
    set_stdin(order["stdin"])
    os.environ["MPLBACKEND"] = "agg"
    return order["path"]


def _report(code: int) -> EndReport:
    return EndReport(kind="ended", status="error" if code else "ok", exit_code=code, spawned=False)


def run_in_subprocess(order: ScriptOrder) -> EndReport:
    """The Jupyter kernel uses this, because a script would notice its threads and event loop."""
    import subprocess  # Not at the top: the fork server is to stay small.

    return _report(subprocess.call([sys.executable, _prepare(order)]))


def run_here(order: ScriptOrder, shell: Any) -> EndReport:
    """Run it in this kernel, which saves starting a Python and importing the warm libraries."""
    pid, path = os.getpid(), _prepare(order)
    become_plain_python(path, shell)
    code = run_to_exit(path)
    if os.getpid() != pid:
        os._exit(code)
    return _report(code)


def run_to_exit(path: str, compiled: types.CodeType | None = None) -> int:
    """Run it in a process that has become plain Python. Returns the exit code."""
    code = _execute(path, compiled)
    # Do what Python does as it exits, except for tearing down the libraries, which is slow.
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    # Flush first, because the collector may close a raw file before the buffer above it. The fork
    # server froze its own objects, so only the script's are listed.
    _flush(each for each in gc.get_objects() if type(each) in BUFFERED_FILES)
    sys.modules.pop("__main__", None)
    gc.collect()
    _flush()
    with suppress(OSError):
        libc.call("fflush", 0)
    if code < 0:
        signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    return code


def become_plain_python(path: str, shell: Any) -> None:
    _undo_notebook(path, shell)
    vars(threading)["stack_size"] = _stack_size
    _spare_our_frames()


def _stack_size(size: int = 0) -> int:
    """Linux counts a whole stack as memory, and contests' scripts ask for ones they never fill."""
    before = _thread.stack_size(size)
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if size > before and hard != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (min(soft + size - before, hard), hard))
    return before


def _spare_our_frames() -> None:
    """Contests' scripts set the recursion limit to just above the depth that they need."""
    ours = sum(1 for _ in traceback.walk_stack(sys._getframe())) + _C_FRAMES
    get_limit, set_limit = sys.getrecursionlimit, sys.setrecursionlimit

    def setrecursionlimit(limit: int, /) -> None:
        set_limit(limit + ours if 0 < operator.index(limit) < 2**30 else limit)

    def getrecursionlimit() -> int:
        return limit - ours if (limit := get_limit()) < 2**30 else limit

    setrecursionlimit(_RECURSION_LIMIT)
    vars(sys).update(setrecursionlimit=setrecursionlimit, getrecursionlimit=getrecursionlimit)


def _flush(files: Iterable[Any] = ()) -> None:
    streams: list[Any] = [sys.stdout, sys.stderr, sys.__stdout__, *files]
    for stream in streams:
        with suppress(Exception):
            stream.flush()


def _reopen(name: str, fd: int, errors: str, buffering: int = -1) -> None:
    stream: Any = open(fd, "w", buffering, "utf-8", errors, closefd=False)  # noqa: SIM115
    stream.buffer.raw.name = f"<{name}>"
    vars(sys).update({name: stream, f"__{name}__": stream})


def _undo_notebook(path: str, shell: Any) -> None:
    sys.argv, sys.path[:] = [path], [os.path.dirname(path), *filter(None, sys.path)]
    sys.set_int_max_str_digits(sys.int_info.default_max_str_digits)
    _reopen("stdout", 1, "surrogateescape")
    libc.buffer_stdout()
    _reopen("stderr", 2, "backslashreplace", buffering=1)
    for name in ("display", "get_ipython", "__IPYTHON__"):
        vars(builtins).pop(name, None)
    if shell:
        atexit.unregister(shell.atexit_operations)
        type(shell).clear_instance()
    imports.forget("matplotlib")
    os.environ["MPLBACKEND"] = "agg"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if pandas := sys.modules.get("pandas"):  # It was preloaded, and took this for a notebook.
        pandas.set_option("display.max_columns", 0)
    cell_warnings.uninstall()
    warnings.resetwarnings()
    for action, category, module in _DEFAULT_FILTERS:
        warnings.filterwarnings(action, category=category, module=module)


def _execute(path: str, compiled: types.CodeType | None) -> int:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main).update(__file__=path, __builtins__=builtins, __annotations__={}, __cached__=None)
    try:
        if not compiled:
            with open(path, "rb") as file:
                compiled = compile(file.read(), path, "exec", dont_inherit=True)
        exec(compiled, vars(main))
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return (stop.code or 0) & 0xFF
        print(stop.code, file=sys.stderr)
    except BaseException as error:
        trace = error.__traceback__ and error.__traceback__.tb_next  # Without this frame.
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        if isinstance(error, KeyboardInterrupt):
            return -signal.SIGINT
    else:
        return 0
    return 1
