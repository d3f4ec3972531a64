"""What a release wrote still opens. The files beside this one are its own, and are never edited."""

import pickle
import shutil
from pathlib import Path

import pytest
from engines import Engine
from support import cell, cli, python, rows_in

from dart_exec import CodeExecCfg

FIRST = Path(__file__).parent / "f9e5ce8"


@pytest.fixture
def stored(tmp_path):
    shutil.copytree(FIRST, tmp_path, dirs_exist_ok=True)
    return tmp_path


def includes(new, old):
    """Whether `new` is `old`, but for keys that have been added."""
    if isinstance(old, dict):
        return all(key in new and includes(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(includes, new, old))
    return new == old


def assert_finished(folder, name):
    text, half = (folder / f"{name}.jsonl").read_text(), (FIRST / f"{name}.jsonl").read_text()
    assert text.startswith(half.rpartition("\n")[0])
    assert includes(rows_in(text), rows_in((folder / f"{name}.whole.jsonl").read_text()))


@pytest.mark.parametrize(
    ("command", "flags", "code"), [("run", ["--seed", 1], 0), ("verify", [], 1)]
)
def test_run_and_verify_resume(stored, command, flags, code):
    arguments = command, "transcripts.jsonl", "-o", f"{command}.jsonl", "--resume", *flags
    assert b"changed: timeout" in cli(*arguments, "--timeout", 9, cwd=stored).stderr
    done = cli(*arguments, cwd=stored)
    assert done.returncode == code, done.stderr
    assert b"3 from an earlier run" in done.stdout + done.stderr
    assert_finished(stored, command)


def test_a_run_under_the_old_deepseek_preset_resumes(stored):
    arguments = (
        "run",
        "transcripts.jsonl",
        "-c",
        "deepseek-math",
        "-o",
        "deepseek.jsonl",
        "--resume",
    )
    done = cli(*arguments, cwd=stored)
    assert (done.returncode, b"3 from an earlier run" in done.stderr) == (0, True)


def test_a_notebooks_verdicts_resume(stored):
    done = cli("verify", "notebook.ipynb", "-o", "verify-notebook.jsonl", "--resume", cwd=stored)
    assert (done.returncode, b"1 from an earlier run" in done.stdout) == (0, True), done.stderr


def square(body):
    last = body["prompt"].rpartition("Question: What is ")[2]
    _, has_output, printed = last.partition("```output\n")
    return f"So \\boxed{{{printed.split()[0]}}}." if has_output else cell(last.partition("?")[0])


def test_solve_resumes(stored):
    engine = Engine(square)
    with engine.serving():
        flags = "-o", "solve.jsonl", "-n", 2, "--model", "m", "--base-url", engine.url, "--resume"
        done = cli("solve", "problems.jsonl", *flags, cwd=stored)
    assert done.returncode == 0, done.stderr
    assert len(engine.requests) == 2 * 2 * 2  # Problems that were left, samples, turns.
    assert b"accuracy 100.0%" in done.stderr
    assert_finished(stored, "solve")


def test_configs_load():
    expected = CodeExecCfg.load_from_id_or_path("tora")
    expected.timeout = 7
    cfg = pickle.loads((FIRST / "config.pickle").read_bytes())
    assert (cfg, vars(cfg)) == (expected, vars(expected))
    load = CodeExecCfg.load_from_id_or_path
    assert load(FIRST / "config.yaml") == load("numina")


def test_an_executor_loads_in_a_program_that_has_imported_nothing():
    code = f"""
import pickle
with pickle.load(open({str(FIRST / "executor.pickle")!r}, 'rb')) as executor:
    print(executor.cfg.timeout, executor.session().run('print(6 * 7)').stdout)
"""
    assert python(code) == "7.0 42"


def test_a_rollout_loads():
    rollout = pickle.loads((FIRST / "rollout.pickle").read_bytes())
    [result] = rollout.results
    assert (rollout.end, result.status, result.stdout) == ("answer", "timeout", "so far\n")
    assert rollout.text.endswith(f"so far\n{result.notice}\n```\nIt is 4.")
    assert pickle.loads(pickle.dumps(rollout)) == rollout
