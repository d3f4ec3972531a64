"""Removes what sessions leave, when a session ends and when the caller is gone."""

import glob
import os
import signal
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress


def remove(path: str) -> None:
    try:
        os.rmdir(path)  # Most cells write nothing.
    except FileNotFoundError:
        pass
    except NotADirectoryError:
        os.unlink(path)
    except OSError:
        # A cell can make folders that are unreadable, or too deep for `shutil.rmtree`.
        script = 'chmod -R u+rwX -- "$1"; rm -rf -- "$1"'
        subprocess.run(
            ["/bin/sh", "-c", script, "sh", path],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            check=False,
        )


def signal_group(group: int, number: int) -> None:
    # macOS refuses to signal a group that holds only zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def end_descendants(kernels: Iterable[int]) -> None:
    """Kill and reap everything below this process. As a subreaper it inherits every orphan."""
    for pid in kernels:
        signal_group(pid, signal.SIGKILL)
    deadline = time.monotonic() + 5
    with suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in _children():
                    if (group := os.getpgid(pid)) != os.getpgrp():
                        signal_group(group, signal.SIGKILL)
                    os.kill(pid, signal.SIGKILL)
                time.sleep(0.005)


def _children() -> list[int]:
    children = []
    for path in glob.glob("/proc/[0-9]*/stat"):
        with suppress(OSError), open(path, "rb") as file:
            if file.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                children.append(int(path.split("/")[2]))
    return children
