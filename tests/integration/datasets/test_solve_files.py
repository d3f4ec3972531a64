import subprocess
import sys
import threading

import pytest
from engines import Engine
from support import cell, cli, eventually, rows_in, write_rows

from dart_exec import CodeExecCfg
from dart_exec.grading.grader import Grader

PROBLEMS = [
    {"problem": "half", "answer": r"\frac{1}{2}", "topic": "x"},
    {"problem": "seven", "answer": "3 + 4 is\n#### 7", "topic": "y"},
]
# By a sample's seed, which is 4 * row + sample.
ANSWERS = ["0.5", "3", "1/2", "4", "2", "7", "4/2", "9"]


def model(body):
    last = body["prompt"].rpartition("Question:")[2]
    return f"\\boxed{{{ANSWERS[body['seed']]}}}" if "output" in last else cell("1")


def solve(engine, tmp_path, *flags):
    file, out = write_rows(tmp_path / "in.jsonl", PROBLEMS), tmp_path / "out.jsonl"
    with engine.serving():
        server = ["--base-url", engine.url, "--model", "m", "--seed", 0]
        done = cli("solve", file, "-n", 4, "-o", out, *server, *flags, text=True)
    return done, [row["dart_exec_solve"]["rollouts"] for row in rows_in(out.read_text())]


def test_backend_errors_are_counted_apart_and_tried_again(tmp_path):
    done, _ = solve(
        Engine(lambda body: (400, "no") if body["seed"] == 1 else model(body)), tmp_path
    )
    assert done.returncode == 1
    assert "1 backend error" in done.stderr
    assert f"accuracy {(2 / 3 + 1 / 4) / 2:.1%}" in done.stderr

    engine = Engine(model)
    done, rollouts = solve(engine, tmp_path, "--resume")
    assert (done.returncode, {body["seed"] for body in engine.requests}) == (0, {1})
    assert [[int(r["correct"]) for r in row] for row in rollouts] == [[1, 0, 1, 0], [0, 1, 0, 0]]
    assert "cells: 8 ok" in done.stderr
    assert "accuracy 37.5%, pass@2 66.7%, pass@4 100.0%, majority vote 50.0%" in done.stderr


def test_a_killed_resume_keeps_what_it_has_mended(tmp_path):
    file = write_rows(tmp_path / "in.jsonl", [{"problem": "Q"}] * 4)
    out, draft, killed = tmp_path / "out", tmp_path / "out.mending", threading.Event()
    engine = Engine(lambda body: (400, "no"))
    with engine.serving():
        arguments = ["solve", file, "-o", out, "--base-url", engine.url, "--model", "m"]
        arguments += ["--seed", "0", "--resume"]
        assert cli(*arguments).returncode == 1
        engine.script = lambda body: "first" if body["seed"] < 2 or killed.wait(60) else ""
        with subprocess.Popen([sys.executable, "-m", "dart_exec", *arguments]) as process:
            has_two = eventually(lambda: draft.exists() and draft.read_text().count("\n") == 2)
            process.kill()
        killed.set()
        assert has_two
        engine.script = lambda body: "second"
        assert cli(*arguments).returncode == 0
    texts = [row["dart_exec_solve"]["rollouts"][0]["text"] for row in rows_in(out.read_text())]
    assert (texts, draft.exists()) == (["first", "first", "second", "second"], False)


def test_keep_correct_stops_early_and_reports_yield(tmp_path):
    done, rollouts = solve(Engine(model), tmp_path, "--keep-correct", 2)
    assert [len(row) for row in rollouts] == [3, 4]
    assert "3 right solutions from 7 samples; 1 of 2 problems" in done.stderr
    assert "accuracy" not in done.stderr


def test_a_wrong_key_and_a_missing_file_fail_at_once(tmp_path):
    done, rollouts = solve(Engine(lambda body: (401, "bad key")), tmp_path)
    assert (done.returncode, rollouts, "bad key" in done.stderr) == (2, [], True)
    assert b"No such file" in cli("solve", "missing.jsonl", "--model", "m").stderr


def test_chats_as_problems_and_tiny_floats_as_answers(tmp_path):
    def chat(*roles):
        return [{"role": role, "content": f"{role}!"} for role in roles]

    rows = [
        {"prompt": chat("system", "user", "assistant"), "answer": 1e-07},
        {"prompt": chat("user"), "answer": 2e-07},
        {"prompt": chat("user", "assistant", "user"), "answer": 1},
        {"prompt": chat("user"), "answer": "####"},
        {"prompt": chat("user"), "answer": float("nan")},
    ]
    engine = Engine(lambda body: r"\boxed{10^{-7}}")
    with engine.serving():
        file = write_rows(tmp_path / "in.jsonl", rows)
        done = cli("solve", file, "--base-url", engine.url, "--model", "m")
    records = [row["dart_exec_solve"] for row in rows_in(done.stdout)]
    assert [record["rollouts"][0]["correct"] for record in records[:2]] == [True, False]
    for record, words in zip(records[2:], ["several turns", "no answer", "no answer"], strict=True):
        assert words in record["bad_row"]
    assert any(body["prompt"].endswith("system!\n\nuser!\n") for body in engine.requests)


def test_an_error_is_no_failure_once_the_problem_has_its_right_samples(tmp_path):
    engine = Engine(lambda body: (400, "no") if body["seed"] == 0 else model(body))
    done, _ = solve(engine, tmp_path, "--keep-correct", 1)
    assert (done.returncode, "1 backend error" in done.stderr) == (0, True)


@pytest.fixture(scope="module")
def grader():
    grader = Grader(CodeExecCfg())
    yield grader
    grader.close()


@pytest.mark.parametrize(
    ("reference", "answer", "is_same"),
    [
        ("1", r"\frac{0}{0}", False),
        ("1", "1/0", False),
        ("0.00001", "1e-05", True),
        ("1000000", "1e6", True),
        ("1e6", "2e3", False),
        ("4.5e33", r"4.5 \times 10^{33}", True),
        ("45" + "0" * 32, "4.5e+33", True),
        (str(10**30), str(10**30 + 1), False),
        ("2e-1", "-1 + 2e", True),
        (r"1.6\times10^{-19}", r"3.2\times10^{-19}", False),
        ("2^{-99}", "2^{-98}", False),
        (r"\frac{1}{2004!}", r"\frac{1}{2006!}", False),
        (r"\frac{1}{3000}", "0.00033333", True),
        ("0", "1e-20", False),
        ("0", r"\sqrt{2}\sqrt{3} - \sqrt{6}", True),
        (r"\frac{\pi}{2}", "pi/2", True),
        ("x^2 + 1", "x**2 + 1", True),
        ("1", "x**2 + 1", False),
        (r"\sqrt{x^{10} + \sqrt{2}}", "sqrt(x**10 + sqrt(2))", True),
        (r"2\sqrt{3}", "2√3", True),
        (r"\ln 2 + e^2", "ln(2) + exp(2)", True),
        (r"90^\circ", "90°", True),
        (r"(1, \infty)", "(1, oo)", True),
        (r"\text{pi}", r"\text{ pi }", True),
    ],
)
def test_which_answers_are_the_same(grader, reference, answer, is_same):
    assert grader.same(reference, answer) is is_same
