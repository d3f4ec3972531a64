"""The few Linux calls that Python does not wrap."""

import ctypes
import os
import sys

# PyDLL keeps the interpreter lock during a call, which `fork` depends on.
_libc = ctypes.PyDLL(None, use_errno=True)

_libc.mmap.restype = ctypes.c_ssize_t

_IONBF = 2
PR_SET_SECCOMP = 22
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38


def call(name: str, *arguments: int | bytes) -> int:
    # A bare int would be passed as 32 bits, with the rest of its register undefined.
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, name)(*words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}{arguments[:1]}: {os.strerror(code)}")
    return result


def prctl(option: int, first: int, second: int | bytes = 0) -> None:
    call("prctl", option, first, second, 0, 0)


def unbuffer_stdout() -> None:
    """So that what C's `printf` writes keeps its place in the output, and survives a kill."""
    stdout = ctypes.c_void_p.in_dll(_libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
    call("setvbuf", stdout.value or 0, 0, _IONBF, 0)
