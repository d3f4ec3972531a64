"""Removes what sessions leave, when a session ends and when the caller is gone."""

import os
import time
from contextlib import suppress

HAS_PROC = os.path.exists("/proc/self/stat")


def remove(path: str) -> None:
    try:
        os.rmdir(path)  # Most cells write nothing.
    except FileNotFoundError:
        pass
    except NotADirectoryError:
        os.unlink(path)
    except OSError:
        import subprocess  # Not at the top: the fork server is to stay small.

        # A cell can make folders that are unreadable, or too deep for `shutil.rmtree`.
        script = 'chmod -R u+rwX -- "$1"; rm -rf -- "$1"'
        subprocess.run(
            ["/bin/sh", "-c", script, "sh", path],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            check=False,
        )


def remove_all(folder: str, prefix: str) -> None:
    with suppress(FileNotFoundError):
        for name in os.listdir(folder):
            if name.startswith(prefix):
                remove(os.path.join(folder, name))


class Reaper:
    """Reaps this process's children, and remembers how the latest of them ended."""

    _REMEMBERED = 4096
    _DYING_SECONDS = 1

    def __init__(self) -> None:
        self._statuses: dict[int, int] = {}

    def reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = child
                self._statuses.pop(pid, None)
                self._statuses[pid] = status
                if len(self._statuses) > self._REMEMBERED:
                    del self._statuses[next(iter(self._statuses))]

    def exit_code(self, pid: int) -> int | None:
        """None until the process has gone: an earlier one may have had its number."""
        self.reap()
        with suppress(OSError):
            os.kill(pid, 0)
            return None
        status = self._statuses.pop(pid, None)
        return None if status is None else os.waitstatus_to_exitcode(status)

    def await_exit_code(self, pid: int) -> int | None:
        """A process's descriptors close a moment before it can be reaped."""
        deadline = time.monotonic() + self._DYING_SECONDS
        while (code := self.exit_code(pid)) is None and time.monotonic() < deadline:
            time.sleep(0.001)
        return code


def is_in_our_session(pid: int) -> bool:
    """Whether `pid` is in the Unix session that we lead, which only our descendants can be in."""
    try:
        return pid > 1 and os.getsid(pid) == os.getpid()
    except OSError:
        return False


def signal_group(group: int, number: int) -> None:
    """Signal a process group, unless it cannot be shown to be ours. Nothing else calls `killpg`.

    A wrong number is costly: group 1 means every process of the user, and 0 means our own group.
    """
    # macOS refuses to signal a group that holds only zombies.
    with suppress(ProcessLookupError, PermissionError):
        if group > 1 and group != os.getpgrp() and _is_our_group(group):
            os.killpg(group, number)


def _is_our_group(group: int) -> bool:
    if is_in_our_session(group):
        return True
    if os.getsid(0) != os.getpid():
        return False
    # The leader may have died and left children. The system lets a new process join their group
    # only if that is in our session, and the new member keeps the number from being reused.
    try:
        os.killpg(group, 0)  # Usually nobody is left, and this saves starting a process.
        os.posix_spawn("/bin/sh", ["sh", "-c", ""], {}, setpgroup=group)
    except OSError:
        return False
    return True


def split_off(pid: int, group: int) -> bool:
    """Move a member of `group` to a group of its own. Only its parent can."""
    try:
        if is_member := pid > 1 and pid != group and os.getpgid(pid) == group:
            os.setpgid(pid, pid)
    except (OSError, OverflowError):
        return False
    return is_member
