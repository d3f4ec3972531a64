"""DART-Math's loop, with a new process pool for each round: its `exec_cells` against ours."""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pebble
import psutil
import workload

import dart_exec


def in_new_shell(cells):
    ours, shell = sys.modules["__main__"], sys.modules["IPython"].InteractiveShell()
    with contextlib.redirect_stdout(io.StringIO()):
        for code in cells:
            shell.run_cell(code)
    sys.modules["__main__"] = ours


def run_rounds(method, transcripts):
    if method == "theirs":
        import IPython  # noqa: F401
        import sympy  # noqa: F401 (DART-Math's grader has imported it before the pool is made)
    work = in_new_shell if method == "theirs" else dart_exec.exec_cells
    before = busy_seconds()
    for turn in range(max(map(len, transcripts))):
        with pebble.ProcessPool(4) as pool:
            todo = [cells[: turn + 1] for cells in transcripts if len(cells) > turn]
            list(pool.map(work, todo).result())
    print(f"{method}: {busy_seconds() - before:.1f} CPU seconds")


def busy_seconds():
    """Of the whole machine, since our supervisor is no child of the program."""
    times = psutil.cpu_times()
    return times.user + times.system


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--rows", type=int, default=100)
    parser.add_argument("--method", choices=["ours", "theirs"])
    args = parser.parse_args()
    if not args.method:
        for method in ("theirs", "ours"):
            subprocess.run([sys.executable, *sys.argv, "--method", method], check=True)
            time.sleep(0.5)
        return
    transcripts = workload.load(args.file, rows=args.rows)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # Their cells run unconfined.
        os.environ["IPYTHONDIR"] = folder
        run_rounds(args.method, transcripts)


if __name__ == "__main__":
    main()
