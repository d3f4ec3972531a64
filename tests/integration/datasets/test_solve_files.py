import subprocess
import sys
import threading

import openai
import pytest
from engines import Engine, saying
from support import cell, cli, eventually, rows_in, write_rows

import dart_exec
from dart_exec.cli.solve import names_a_file

pytestmark = pytest.mark.programs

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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_killed_resume_keeps_what_it_has_mended(tmp_path):
    file = write_rows(tmp_path / "in.jsonl", [{"problem": "Q"}] * 4)
    out, pending, killed = tmp_path / "out", tmp_path / "out.pending", threading.Event()
    engine = Engine(lambda body: (400, "no"))
    with engine.serving():
        arguments = ["solve", file, "-o", out, "--base-url", engine.url, "--model", "m"]
        arguments += ["--seed", "0", "--resume"]
        assert cli(*arguments).returncode == 1
        engine.script = lambda body: "first" if body["seed"] >= 2 or killed.wait(60) else ""
        with subprocess.Popen([sys.executable, "-m", "dart_exec", *arguments]) as process:
            has_two = eventually(lambda: sum(bool(f.read_text()) for f in pending.glob("*")) == 2)
            process.kill()
        killed.set()
        assert (has_two, len(rows_in(out.read_text()))) == (True, 4)
        engine.script = lambda body: "second"
        assert cli(*arguments).returncode == 0
    texts = [row["dart_exec_solve"]["rollouts"][0]["text"] for row in rows_in(out.read_text())]
    assert (texts, pending.exists()) == (["second", "second", "first", "first"], False)


@pytest.mark.slow
def test_keep_correct_stops_early_and_reports_yield(tmp_path):
    done, rollouts = solve(Engine(model), tmp_path, "--keep-correct", 2)
    assert [len(row) for row in rollouts] == [3, 4]
    assert "3 right solutions from 7 samples; 1 of 2 problems" in done.stderr
    assert "accuracy" not in done.stderr


def test_a_wrong_key_and_a_missing_file_fail_at_once(tmp_path):
    done, rollouts = solve(Engine(lambda body: (401, "bad key")), tmp_path)
    assert (done.returncode, rollouts, "bad key" in done.stderr) == (2, [], True)
    assert b"No such file" in cli("solve", "missing.jsonl", "--model", "m").stderr


@pytest.mark.slow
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


@pytest.mark.slow
def test_an_error_is_no_failure_once_the_problem_has_its_right_samples(tmp_path):
    engine = Engine(lambda body: (400, "no") if body["seed"] == 0 else model(body))
    done, _ = solve(engine, tmp_path, "--keep-correct", 1)
    assert (done.returncode, "1 backend error" in done.stderr) == (0, True)


@pytest.mark.slow
def test_a_run_is_topped_up(tmp_path):
    solve(Engine(model), tmp_path, "-n", 2)
    engine = Engine(model)
    done, rollouts = solve(engine, tmp_path, "--resume")
    assert [[each["sample"] for each in row] for row in rollouts] == [[0, 1, 2, 3]] * 2
    assert (len(engine.requests), "pass@4" in done.stderr) == (2 * 2 * 2, True)
    assert "changed: samples" in solve(engine, tmp_path, "--resume", "-n", 3)[0].stderr


@pytest.mark.slow
def test_a_problems_quota_grows_with_its_failure_rate(tmp_path):
    def model(body):
        is_right = "half" in body["prompt"] or body["seed"] % 4 == 3
        return r"\boxed{0.5}" if "half" in body["prompt"] else rf"\boxed{{{7 * is_right}}}"

    _, (easy, hard) = solve(Engine(model), tmp_path, "-n", 40, "--keep-correct", 4, "--prop2diff")
    assert [(len(row), sum(s["correct"] for s in row)) for row in (easy, hard)] == [(4, 4), (12, 3)]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"Problem": "Q", "Expected Answer": "42"}, "accuracy 100"),
        (
            {
                "prompt": [{"role": "user", "content": "Q"}],
                "reward_model": {"ground_truth": ["42"]},
            },
            "accuracy 100",
        ),
        ({"problem": "Q", "result": 42}, "nothing is graded"),
    ],
)
def test_the_usual_columns_are_found(tmp_path, row, words):
    engine = Engine(lambda body: r"\boxed{42}")
    with engine.serving():
        file = write_rows(tmp_path / "in.jsonl", [row])
        assert (
            words in cli("solve", file, "--base-url", engine.url, "--model", "m", text=True).stderr
        )


@pytest.mark.parametrize(
    ("text", "is_path"),
    [
        *(
            (path, True)
            for path in ("x.csv", "my file.tsv", "shards/", "data/train", "./x", "/a/b")
        ),
        *((question, False) for question in ("1/2", "x/y", "What is 6 / 3?", "Sum 1.5 and 2.")),
    ],
)
def test_a_mistyped_path_is_no_question(text, is_path):
    assert names_a_file(text) is is_path


def test_a_strict_quota_skips_guesses_and_unreadable_references(tmp_path):
    rows = [{"problem": "Q", "answer": answer} for answer in ("7", "n/a")]
    file, out = write_rows(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl"
    engine = Engine(lambda body: r"\boxed{7}" if body["seed"] else "We get 7")
    with engine.serving():
        flags = "-o", out, "-n", 5, "--keep-correct", 2, "--seed", 0, "--resume"
        flags += "--base-url", engine.url, "--model", "m"
        done = cli("solve", file, *flags, "--strict", text=True)
        assert b"changed: strict" in cli("solve", file, *flags).stderr
    assert (done.returncode, done.stderr.count("'n/a'")) == (0, 1)
    assert "1 of 1 problems have their quota" in done.stderr
    samples = [row["dart_exec_solve"]["rollouts"] for row in rows_in(out.read_text())]
    assert [[(each["source"], each["correct"]) for each in row] for row in samples] == [
        [("none", False), ("box", True), ("box", True)],
        [("box", None)],
    ]


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r"\boxed{7}", 7),
        ("We get 7", None),
        (r"It is \boxed{3}. On checking, we get \boxed{7}.", None),
    ],
)
def test_the_function_takes_only_one_stated_answer_if_strict(reply, answer):
    engine = Engine(lambda body: saying(reply))
    with engine.serving(), openai.OpenAI(base_url=engine.url, api_key="none") as client:
        answers = [dart_exec.solve(client, "m", "Q", strict=each)[0] for each in (False, True)]
    assert answers == [7, answer]


def test_equivalent_answers_vote_together_without_a_reference(tmp_path):
    answers = ["3", r"\frac{1}{2}", "3", "0.5", "1/2"]
    engine = Engine(lambda body: rf"\boxed{{{answers[body['seed']]}}}")
    with engine.serving():
        flags = "-n", 5, "--agree", 3, "--seed", 0, "--base-url", engine.url, "--model", "m"
        alone = cli("solve", "Half?", *flags, text=True)
        in_file = cli("solve", write_rows(tmp_path / "in.jsonl", [{"problem": "Half?"}]), *flags)
    assert r"answer: \frac{1}{2}, from 3 of 5 attempts" in alone.stderr
    assert rows_in(in_file.stdout)[0]["dart_exec_solve"]["majority"] == r"\frac{1}{2}"
