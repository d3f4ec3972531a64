"""A fault of ours is never blamed on the cell, and a cell that reaches a limit is no crash."""

import os
import subprocess
import sys
import textwrap

import pytest
from support import linux_only, printed

from dart_exec import CodeExecCfg, Executor, InputError

pytestmark = linux_only

ON_A_SMALL_DISK = """
import logging, subprocess, sys, dart_exec
logging.basicConfig(stream=sys.stdout, format="%(levelname)s")
def show(call):
    try: print(call().status)
    except dart_exec.ExecutorError: print("raised")
with dart_exec.Executor(dart_exec.CodeExecCfg(scratch_dir=sys.argv[1])) as executor:
    hog, other = executor.session(), executor.session()
    other.run("1")
"""


def on_a_small_disk(folder, code):
    isolate = ["unshare", "--mount"] + ["--map-root-user"] * (os.getuid() != 0)
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    script = 'mount -t tmpfs -o size=4m none "$3" && exec "$0" "$@"'
    code = ON_A_SMALL_DISK + textwrap.indent(code, "    ")
    command = [*isolate, "sh", "-c", script, sys.executable, "-c", code, folder]
    return subprocess.check_output(command, text=True, timeout=100).split()


def test_a_disk_that_another_session_has_filled(tmp_path):
    code = """
show(lambda: hog.run("f = open('x', 'wb', 0)\\nwhile 1: f.write(b'x' * 4096)"))
show(lambda: other.run("print(input())", stdin="hi"))
show(lambda: other.run("1 / 0"))
show(lambda: other.run("open('y', 'wb', 0).write(b'y')"))
show(lambda: executor.run_script("print(6 * 7)"))
"""
    expected = ["error", "ok", "error", "ERROR", "raised", "ERROR", "raised"]
    assert on_a_small_disk(tmp_path, code) == expected


def test_a_disk_that_has_become_read_only(tmp_path):
    code = """
subprocess.run(["mount", "-o", "remount,ro", sys.argv[1]], check=True)
show(lambda: other.run("1"))
show(lambda: other.run("open('y', 'w')"))
show(lambda: hog.run("1"))
"""
    assert on_a_small_disk(tmp_path, code)[:5] == ["ok", "ERROR", "raised", "ERROR", "raised"]


def test_a_cell_that_uses_up_its_descriptors_or_its_memory_is_no_crash(kernel):
    cfg = CodeExecCfg(kernel=kernel, max_memory_mb=200, timeout=30)
    with Executor(cfg) as executor, executor.session() as session:
        result = session.run("files = []\nwhile 1: files.append(open('/dev/null'))")
        assert (result.status, result.exception) == ("error", "OSError")
        assert printed(session, "len(files) > 900, input()", stdin="in") == "(True, 'in')"
        session.run("del files")
        code = "xs = []\ntry:\n  while 1: xs.append(str(len(xs)) * 20)\nexcept MemoryError: pass"
        assert session.run(code).status in ("ok", "memory")
        assert printed(session, "xs = None; 1") == "1"


def test_stdin_that_cannot_be_stored_is_refused():
    with Executor(CodeExecCfg(max_file_mb=1)) as executor:
        with pytest.raises(InputError, match="max_file_mb"):
            executor.session().run("1", stdin="x" * 2**21)
