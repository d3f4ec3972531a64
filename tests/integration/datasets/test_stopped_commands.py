"""`solve` is stopped by real signals, a spent quota and a full disk, and then resumed."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading

import pytest
from engines import Engine
from support import cli, eventually, rows_in, write_rows

pytestmark = [pytest.mark.programs, pytest.mark.slow]


def answer(body):
    return f"\\boxed{{{body['seed'] % 2}}}"


def arguments(engine, *flags):
    server = "--base-url", engine.url, "--model", "m", "--no-code", "--seed", "0"
    return ["solve", "in.jsonl", "-o", "out", "--resume", *server, *flags]


def timeless(path):
    rows = rows_in(path.read_text())
    for row in rows:
        for sample in row["dart_exec_solve"]["rollouts"]:
            del sample["seconds"]
    return rows


def kept(folder):
    """How many lines each pending file has."""
    try:
        return {path.name: path.read_text().count("\n") for path in folder.glob("out.pending/*")}
    except FileNotFoundError:
        return None


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL, "quota"], ids=str)
def test_rows_and_samples_behind_a_slow_sample_are_not_drawn_again(tmp_path, stop):
    write_rows(tmp_path / "in.jsonl", [{"problem": f"Q{n}", "answer": 1} for n in range(6)])
    stopped = threading.Event()

    def first_is_slow(body):
        if body["seed"] == 3:  # The first sample of row 1, which is this shard's first row.
            stopped.wait(60)
            return 401, "The key has expired."
        return answer(body)

    engine = Engine(first_is_slow)
    with engine.serving():
        command = arguments(engine, "-n", "3", "--shard", "1/2")
        with subprocess.Popen([sys.executable, "-m", "dart_exec", *command], cwd=tmp_path) as run:
            is_kept = eventually(lambda: kept(tmp_path) == {"1.parts": 2, "1.row": 1, "2.row": 1})
            if stop != "quota":
                run.send_signal(stop)
                run.wait()
            stopped.set()
        assert (is_kept, run.returncode != 0) == (True, True)
        engine.script, engine.requests = answer, []
        assert cli(*command, cwd=tmp_path).returncode == 0
        assert [body["seed"] for body in engine.requests] == [3]
        assert sorted(os.listdir(tmp_path)) == ["in.jsonl", "out", "out.resume"]
        if stop == signal.SIGKILL:
            assert cli(*command, "-o", "whole", cwd=tmp_path).returncode == 0
            assert timeless(tmp_path / "out") == timeless(tmp_path / "whole")


def test_kept_samples_count_towards_agreement(tmp_path):
    write_rows(tmp_path / "in.jsonl", [{"problem": "Q"}])
    released = threading.Event()

    def answering(seed):
        return lambda body: r"\boxed{1}" if body["seed"] == seed or released.wait(60) else ""

    engine = Engine(answering(2))
    with engine.serving():
        command = arguments(engine, "-n", "3", "--agree", "2")
        with subprocess.Popen([sys.executable, "-m", "dart_exec", *command], cwd=tmp_path) as run:
            is_kept = eventually(lambda: kept(tmp_path) == {"0.parts": 1})
            run.kill()
        engine.script = answering(1)
        cli(*command, cwd=tmp_path)
        released.set()
    [row] = timeless(tmp_path / "out")
    ends = [sample["end"] for sample in row["dart_exec_solve"]["rollouts"]]
    assert (is_kept, ends) == (True, ["deadline", "answer", "answer"])


def test_a_top_up_survives_a_full_disk_and_needs_no_room_for_a_copy(tmp_path):
    mount = "mount -t tmpfs -o size=4800k disk disk"
    (tmp_path / "disk").mkdir()
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*unshare, mount], cwd=tmp_path).returncode:
        pytest.skip("needs user namespaces, to mount a small disk")
    rows = [{"problem": f"Q{n}", "padding": "x" * 50_000} for n in range(60)]  # 3,000k of output.
    write_rows(tmp_path / "in.jsonl", rows)
    engine = Engine(answer)
    with engine.serving():
        flags = "-o", "disk/out", "--temperature", "1", "--concurrency", "1"
        solve = shlex.join([sys.executable, "-m", "dart_exec", *arguments(engine, *flags)])
        script = f"""
            {mount} && {solve} -n 1 && head -c 1500000 /dev/zero > disk/other || exit
            {solve} -n 2 2> error; echo $?
            rm disk/other && {solve} -n 2 && cp -r disk copy
        """
        done = subprocess.run(
            [*unshare, script], cwd=tmp_path, capture_output=True, text=True, timeout=150
        )
    assert (done.returncode, done.stdout) == (0, "2\n"), done.stderr
    error = (tmp_path / "error").read_text().splitlines()[-1]
    assert "disk/out: No space left on device" in error
    assert "--resume" in error
    assert sorted(os.listdir(tmp_path / "copy")) == ["out", "out.resume"]
    solved = timeless(tmp_path / "copy" / "out")
    assert [(row["problem"], len(row["dart_exec_solve"]["rollouts"])) for row in solved] == [
        (row["problem"], 2) for row in rows
    ]
    # Only what the disk had no room for is drawn again, which is at most the two rows under way.
    assert len(engine.requests) <= 2 * len(rows) + 2
