"""What a release wrote still opens. It wrote the files in its folder, which are never edited."""

import dataclasses
import json
import pickle
import re
import shutil
from pathlib import Path

import pytest
from engines import Engine
from models import CODES, PAUSES, WITH_ANSWERS, squares
from support import cli, python, rows_in, write_rows

import dart_exec
from dart_exec import CodeExecCfg, InputError
from dart_exec import stored as formats
from dart_exec.datasets.jobs.samples import SolveRecord
from dart_exec.reports.summaries import GradeSummary

pytestmark = pytest.mark.programs

HERE = Path(__file__).parent


def releases_with(name):
    """Parametrize `release` over the folders that have this file."""
    folders = sorted(path.parent for path in HERE.glob(f"*/{name}"))
    assert folders
    return pytest.mark.parametrize("release", folders, ids=lambda folder: folder.name)


each_release = releases_with("config.pickle")


@pytest.fixture
def stored(release, tmp_path):
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    return tmp_path


def includes(new, old):
    """Whether `new` is `old`, but for timings and for keys that have been added."""
    if isinstance(old, dict):
        keys = old.keys() - {"seconds"}
        return old.keys() <= new.keys() and all(includes(new[key], old[key]) for key in keys)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(includes, new, old))
    return new == old


def assert_finished(release, folder, name):
    text, half = (folder / f"{name}.jsonl").read_text(), (release / f"{name}.jsonl").read_text()
    assert text.startswith(half.rpartition("\n")[0])
    assert includes(rows_in(text), rows_in((folder / f"{name}.whole.jsonl").read_text()))


@each_release
@pytest.mark.parametrize(
    ("command", "flags", "code"), [("run", ["--seed", 1], 0), ("verify", [], 1)]
)
def test_run_and_verify_resume(release, stored, command, flags, code):
    arguments = command, "transcripts.jsonl", "-o", f"{command}.jsonl", "--resume", *flags
    assert b"changed: timeout" in cli(*arguments, "--timeout", 9, cwd=stored).stderr
    done = cli(*arguments, cwd=stored)
    assert done.returncode == code, done.stderr
    assert b"3 from an earlier run" in done.stdout + done.stderr
    assert_finished(release, stored, command)


@each_release
def test_a_run_under_the_deepseek_preset_resumes(stored):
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


@each_release
def test_a_notebooks_verdicts_resume(stored):
    done = cli("verify", "notebook.ipynb", "-o", "verify-notebook.jsonl", "--resume", cwd=stored)
    assert (done.returncode, b"1 from an earlier run" in done.stdout) == (0, True), done.stderr


def assert_solve_resumes(release, folder, name, *flags):
    engine = Engine(squares)
    with engine.serving():
        flags += "-o", f"{name}.jsonl", "-n", 2, "--model", "m", "--base-url", engine.url
        arguments = "solve", "problems.jsonl", *flags, "--resume"
        assert b"changed: strict" in cli(*arguments, "--strict", cwd=folder).stderr
        done = cli(*arguments, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert len(engine.requests) == 2 * 2 * 2  # Problems that were left, samples, turns.
    assert b"accuracy 100.0%" in done.stderr
    assert_finished(release, folder, name)


@each_release
@pytest.mark.slow
def test_solve_resumes(release, stored):
    assert_solve_resumes(release, stored, "solve")


@releases_with("solve-hermes.jsonl")
@pytest.mark.slow
def test_solve_resumes_under_a_preset_of_tool_calls(release, stored):
    assert_solve_resumes(release, stored, "solve-hermes", "-c", "hermes")


@releases_with("grade.jsonl")
def test_grade_resumes(release, stored):
    arguments = "grade", "solve.whole.jsonl", "-o", "grade.jsonl", "--resume"
    assert b"changed: strict" in cli(*arguments, "--strict", cwd=stored).stderr
    done = cli(*arguments, cwd=stored)
    assert (done.returncode, b"2 from an earlier run" in done.stdout + done.stderr) == (0, True)
    assert_finished(release, stored, "grade")


@each_release
def test_configs_load(release):
    expected = CodeExecCfg.load_from_id_or_path("tora")
    expected.timeout, expected.sandbox = 7, "auto"  # A stored value outlasts the default.
    cfg = pickle.loads((release / "config.pickle").read_bytes())
    assert (cfg, vars(cfg)) == (expected, vars(expected))
    load = CodeExecCfg.load_from_id_or_path
    assert load(release / "config.yaml") == dataclasses.replace(load("numina"), sandbox="auto")


@each_release
def test_a_rollout_loads_in_a_program_that_has_imported_nothing(release):
    path = str(release / "rollout.pickle")
    assert python(f"import pickle; print(pickle.load(open({path!r}, 'rb')).end)") == "answer"


@each_release
def test_a_rollout_loads(release):
    rollout = pickle.loads((release / "rollout.pickle").read_bytes())
    [result] = rollout.results
    assert (rollout.end, result.status, result.stdout) == ("answer", "timeout", "so far\n")
    assert rollout.text.endswith(f"so far\n{result.notice}\n```\nIt is 4.")
    assert (result.raw_stderr, isinstance(rollout.messages, list)) == ("", True)
    assert pickle.loads(pickle.dumps(rollout)) == rollout


@releases_with("paused")
@pytest.mark.parametrize("name", PAUSES)
def test_a_paused_rollout_resumes_as_it_did_in_its_release(release, name):
    cfg, paused, expected = pickle.loads((release / "paused" / f"{name}.pickle").read_bytes())
    assert (paused.end in ("token_budget", "call_cap"), paused.cells[0]) == (True, CODES[0])
    for start in (paused, pickle.loads(pickle.dumps(paused))):  # A trainer may store it again.
        resumed = PAUSES[name].run(cfg, resume=start)
        assert (resumed.end, resumed.cells, resumed.mismatches) == ("answer", CODES, ())
        for field in ("segments", "messages", "prompt_ids", "n_tokens", "n_sampled", "seed"):
            assert getattr(resumed, field) == getattr(expected, field), field


@releases_with("answers")
@pytest.mark.parametrize("name", WITH_ANSWERS)
def test_a_paused_rollout_keeps_its_answers_and_calls_nothing_again(release, name):
    paused, expected = pickle.loads((release / "answers" / f"{name}.pickle").read_bytes())
    assert paused.end == "token_budget"
    for start in (paused, pickle.loads(pickle.dumps(paused))):
        resumed, next_number = WITH_ANSWERS[name](100, resume=start)
        assert (resumed.end, resumed.mismatches, next_number) == ("answer", (), 100)
        assert (resumed.text, resumed.messages) == (expected.text, expected.messages)
        if name == "tools":
            assert re.search(r"a is 1\..*KeyError: 2.*c is 3\.", resumed.text, re.DOTALL)
        else:
            *_, finished, last = resumed.results
            assert (finished.value, last.stdout) == ({"answer": 3}, "[1, (2,)]\n")


@each_release
def test_results_are_graded_exported_compared_and_viewed(release, tmp_path):
    old = release / "solve.whole.jsonl"
    assert dart_exec.grade(old, tmp_path / "new.jsonl").accuracy == 1
    assert dart_exec.export(old, tmp_path / "sft.jsonl").problems == 4
    assert dart_exec.compare(old, tmp_path / "new.jsonl").problems == 4
    assert "8 right" in dart_exec.view(old, tmp_path / "a.html")
    assert "different" in dart_exec.view(release / "verify.whole.jsonl", tmp_path / "b.html")


def test_a_graded_sample_without_an_answer_or_a_source_counts_as_unanswered():
    [row, *_] = rows_in((HERE / "f9e5ce8" / "solve.whole.jsonl").read_text())
    for sample, correct in zip(row["dart_exec_solve"]["rollouts"], (False, None), strict=True):
        sample |= {"answer": None, "correct": correct}
    summary = GradeSummary()
    summary.add(SolveRecord.from_stored(row["dart_exec_solve"]))
    assert summary.unanswered == 1


@pytest.mark.parametrize("release", [HERE / "18c64f1"])
class TestVersions:
    @pytest.mark.parametrize("command", ["grade", "export", "view"])
    def test_records_say_their_version_and_a_newer_one_is_refused(self, stored, command):
        dart_exec.grade(stored / "solve.whole.jsonl", stored / "new.jsonl")
        rows = rows_in((stored / "new.jsonl").read_text())
        assert {row["dart_exec_solve"]["format"] for row in rows} == {formats.RECORD.version}
        rows[-1]["dart_exec_solve"]["format"] += 1
        with pytest.raises(InputError, match=r"newer dart_exec.*Upgrade"):
            getattr(dart_exec, command)(write_rows(stored / "newer.jsonl", rows), stored / "out")

    @pytest.mark.parametrize("name", ["new.jsonl", "new.jsonl.resume"])
    def test_a_run_of_a_newer_release_is_not_resumed_or_changed(self, stored, name):
        arguments = "verify", "transcripts.jsonl", "-o", "new.jsonl", "--resume"
        cli(*arguments, cwd=stored)
        state = json.loads((stored / "new.jsonl.resume").read_text())
        assert state["format"] == formats.RESUME_STATE.version
        newer = re.sub(r'"format": \d+', '"format": 99', (stored / name).read_text())
        (stored / name).write_text(newer)
        done = cli(*arguments, cwd=stored)
        assert (done.returncode, b"its format is 99" in done.stderr) == (2, True)
        assert (stored / name).read_text() == newer

    @pytest.mark.parametrize("name", ["CONFIG", "CELL_RESULT", "SEGMENT", "ROLLOUT", "CHECKPOINT"])
    def test_a_pickle_of_a_newer_release_is_refused(self, release, name, monkeypatch):
        objects = pickle.loads((release / "paused" / "fenced-ids-at-the-cap.pickle").read_bytes())
        kind = getattr(formats, name)
        with monkeypatch.context() as patch:
            patch.setitem(kind.steps, kind.version, dict)
            newer = pickle.dumps(objects)
        with pytest.raises(InputError, match=f"{kind.name} is from a newer dart_exec"):
            pickle.loads(newer)

    def test_a_new_step_runs_after_the_old_ones(self, release, monkeypatch):
        old = (HERE / "f9e5ce8" / "config.pickle").read_bytes()
        today = pickle.dumps(pickle.loads((release / "config.pickle").read_bytes()))

        def step(config):
            return config | {"tool_name": config["tool_name"] + "_2"}

        monkeypatch.setitem(formats.CONFIG.steps, formats.CONFIG.version, step)
        upgraded = [pickle.loads(old), pickle.loads(today)]
        upgraded.append(pickle.loads(pickle.dumps(upgraded[0])))
        assert [cfg.tool_name for cfg in upgraded] == ["run_python_2"] * 3
