import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
SPIN = "while True: pass"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def cell(code):
    return f"```python\n{code}\n```\n"


def output(text):
    return f"```output\n{text}\n```\n"


def printed(session, code, **options):
    result = session.run(code, **options)
    assert result.status == "ok", result
    return result.stdout.strip()


def command(*arguments):
    """Run a command in this process, which is quicker. Returns its messages, and lets it raise."""
    from typer.testing import CliRunner

    from dart_exec.cli import app

    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stderr


def cli(*arguments, **options):
    command = [sys.executable, "-m", "dart_exec", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=150, **options)


def python(code, **options):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return bool(condition())


def is_gone(pid):
    assert pid > 1, "this pid comes from another PID namespace, and would always pass or fail"
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def descendants():
    """The live processes below this one."""
    return [each for each in psutil.Process().children(recursive=True) if not is_gone(each.pid)]


def descendant(pid):
    """The live process with this pid. It fails the test if that is not below this process.

    A test signals only its own `Popen` objects and what it finds among its descendants, since a
    bare pid may be from another namespace. psutil then refuses a process whose pid was reused.
    """
    found = [process for process in descendants() if process.pid == pid]
    assert found, f"process {pid} is not a descendant of this test"
    return found[0]


def inner_pid(process):
    """The pid that a process knows itself by. In a PID namespace it is not the one that we see."""
    if sys.platform != "linux":
        return process.pid
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(numbers[1]) if (numbers := re.search(r"NSpid:.*\s(\d+)", status)) else process.pid


def cells_processes(folder, pid):
    """Our descendants that work in `folder`, and that a cell there knows as `pid`: one, or none.

    A pid that a cell has printed must never be signalled as it is, since it may name a stranger.
    `folder` may be an inode, because a branch's folder has another path between its cells.
    """
    found, inode = [], folder if isinstance(folder, int) else os.stat(folder).st_ino
    for process in descendants():
        with suppress(psutil.Error, OSError):
            cwd = f"/proc/{process.pid}/cwd" if sys.platform == "linux" else process.cwd()
            if os.stat(cwd).st_ino == inode and inner_pid(process) == int(pid):
                found.append(process)
    return found


def process_of(session, code="__import__('os').getpid()"):
    """The process whose pid a cell ends with. By default that is the session's kernel."""
    inode, pid = printed(session, f"print(__import__('os').stat('.').st_ino)\n{code}").splitlines()
    [process] = cells_processes(int(inode), pid)
    return process


def fork_server_of(kernel):
    parent = kernel.parent()
    return descendant(parent.ppid() if inner_pid(parent) == 1 else parent.pid)


def supervisor_of(kernel):
    return descendant(os.getsid(kernel.pid))


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def rows_in(text):
    return [json.loads(line) for line in text.splitlines()]
