from engines import Engine
from support import cell, cli, rows_in, write_rows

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
    ]
    engine = Engine(lambda body: r"\boxed{10^{-7}}")
    with engine.serving():
        file = write_rows(tmp_path / "in.jsonl", rows)
        done = cli("solve", file, "--base-url", engine.url, "--model", "m")
    *solved, bad = [row["dart_exec_solve"] for row in rows_in(done.stdout)]
    assert [row["rollouts"][0]["correct"] for row in solved] == [True, False]
    assert "several turns" in bad["bad_row"]
    assert any(body["prompt"].endswith("system!\n\nuser!\n") for body in engine.requests)
