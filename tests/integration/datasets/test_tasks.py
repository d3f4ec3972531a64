"""`solve --task`, with a real server for the model and real kernels."""

import json
import pickle
import subprocess
import sys
import threading

import csv_task
import pytest
from engines import Engine, calling, saying
from servers import serving
from support import cell, cli, command, eventually, rows_in, write_rows

import dart_exec
from dart_exec import ConfigError, InputError
from dart_exec.tasks.functions import TaskFunctions
from dart_exec.tasks.loading import find_task

pytestmark = pytest.mark.programs

SUM = "total = sum(int(sale['amount']) for sale in sales)"
ROWS = [{"n": n, "secret": f"hidden {n}"} for n in range(3)]
TASK = """
import os

def prompt(row):
    print("noise")
    check("prompt", row)
    return [{"role": "system", "content": "S"}, {"role": "user", "content": f"Set x. {row['n']}"}]

def setup(row):
    check("setup", row)
    return {"variables": {"n": row.pop("n")}, "preamble": "1 / n" * os.path.exists("preamble")}

def score(session, row, rollout):
    check("score", row)
    return session.evaluate("x").value / 2

def check(name, row):
    if row["n"] == 0 and os.path.exists(name):
        raise SystemExit(3) if name == "score" else KeyError("oops")
"""


def sets_x(body):
    return saying("Done." if "output" in body["messages"][-1]["content"] else cell("x = n"))


@pytest.fixture
def solve(tmp_path):
    (tmp_path / "task.py").write_text(TASK)
    write_rows(tmp_path / "in.jsonl", ROWS)

    def run(engine, *flags, task="task.py"):
        with engine.serving():
            flags += "--task", task, "--model", "m", "--base-url", engine.url
            return cli("solve", "in.jsonl", *flags, cwd=tmp_path, text=True)

    return run


def test_the_csv_task_goes_from_solve_to_training_data(solve, tmp_path):
    def model(body):
        if body["messages"][-1]["role"] == "tool":
            return saying("Done.")
        return calling({"code": SUM if body["seed"] % 2 else "total = 0"})

    write_rows(tmp_path / "in.jsonl", list(csv_task.problems(3)))
    engine, run = Engine(model), tmp_path / "run.jsonl"
    done = solve(engine, "-c", "hermes", "-n", 2, "--seed", 0, "-o", run, task=csv_task.__file__)
    assert "accuracy 50.0%, pass@2 100.0%, mean score 0.5\n" in done.stderr
    assert "problems: 3" in done.stderr  # They have one prompt, and differ in their file.
    assert engine.requests[0]["messages"] == [{"role": "user", "content": csv_task.QUESTION}]
    assert dart_exec.export(run, tmp_path / "sft.jsonl").written == 3
    found = dart_exec.compare(run, run)
    assert (found.problems, found.mean_score) == (3, (0.5, 0.5))
    assert "3 right" in dart_exec.view(run, tmp_path / "run.html")
    with pytest.raises(InputError, match="A task has scored"):
        dart_exec.grade(run)


ANALYSIS = """
import sqlite3, pandas as pd
orders = pd.read_csv('orders.csv', parse_dates=['day'])
currencies = dict(sqlite3.connect('shops.db').execute('SELECT * FROM shops'))
orders['euros'] = orders.amount * orders.shop.map(currencies).map({rates})
daily = orders.groupby('day')[['euros']].sum()
daily.plot().figure.savefig('daily.png')
"""


@pytest.mark.slow
def test_the_sales_task_goes_through_a_kill_to_training_data(tmp_path):
    import sales_task

    def model(body):
        rates = [m["content"] for m in body["messages"] if m["role"] == "tool"]
        if not rates and body["seed"] == 0:
            killed.wait(120)
        if not rates:
            return calling(*({"currency": x} for x in sales_task.EURO_RATES), name="euro_rate")
        if len(rates) == len(sales_task.EURO_RATES):
            table = dict(zip(sales_task.EURO_RATES, map(float, rates), strict=True))
            return calling({"code": ANALYSIS.format(rates=table if body["seed"] < 2 else {})})
        return saying("Done.")

    sales_task.write_problems(file := tmp_path / "problems.jsonl", 3)
    engine, killed, run = Engine(model), threading.Event(), tmp_path / "run.jsonl"
    with engine.serving():
        flags = ["solve", file, "--task", sales_task.__file__, "-c", "hermes", "--timeout", "60"]
        flags += ["-o", run, "--resume", "--seed", "0", "--model", "m", "--base-url", engine.url]
        with subprocess.Popen([sys.executable, "-m", "dart_exec", *flags]) as process:
            has_two = eventually(lambda: len([*tmp_path.glob("*.pending/*.row")]) == 2, 120)
            process.kill()
        engine.requests.clear()
        killed.set()
        done = cli(*flags, text=True)
    assert has_two and {body["seed"] for body in engine.requests} == {0}
    assert "accuracy 66.7%, mean score 0.6667" in done.stderr
    assert dart_exec.export(run, tmp_path / "sft.jsonl").written == 2
    tools = rows_in((tmp_path / "sft.jsonl").read_text())[0]["tools"]
    assert [tool["function"]["name"] for tool in tools] == ["run_python", "euro_rate"]


@pytest.mark.slow
def test_shards_on_a_server_make_one_run(solve, tmp_path):
    with serving() as server:
        for n in 0, 1:
            solve(Engine(sets_x), "--shard", f"{n}/2", "-o", f"{n}.jsonl", "--remote", server.url)
        assert 'status="ok"' in server.get("/metrics").text
    shards = [tmp_path / f"{n}.jsonl" for n in (0, 1)]
    assert dart_exec.compare(shards, shards[::-1]).mean_score == (0.5, 0.5)


def test_the_model_sees_only_the_prompt_and_the_rows_stay_as_they_are(solve):
    done = solve(engine := Engine(sets_x))
    rows = rows_in(done.stdout)
    samples = [row.pop("dart_exec_solve")["rollouts"][0] for row in rows]
    assert rows == ROWS
    assert [(x["score"], x["correct"]) for x in samples] == [(0, False), (0.5, False), (1, True)]
    first = [body["messages"] for body in engine.requests if len(body["messages"]) == 2]
    assert sorted(x[0]["content"] + x[1]["content"] for x in first) == [
        f"SSet x. {n}" for n in range(3)
    ]
    assert "hidden" not in json.dumps(engine.requests)


@pytest.mark.parametrize(
    ("trigger", "words"),
    [
        ("prompt", "`prompt` failed at line 19 of task.py. KeyError: 'oops'"),
        ("preamble", "`setup` failed. ConfigError"),
        ("score", "`score` failed. RuntimeError: It called exit(3)"),
    ],
)
def test_an_exception_is_no_score_and_its_row_is_tried_again(solve, tmp_path, trigger, words):
    (tmp_path / trigger).touch()
    done = solve(engine := Engine(sets_x), "-o", "out")
    assert (done.returncode, f"line 1: {words}" in done.stderr) == (1, True), done.stderr
    assert "mean score 0.75" in done.stderr
    assert ("Set x. 0" in json.dumps(engine.requests)) == (trigger == "score")

    (tmp_path / trigger).unlink()
    done = solve(engine := Engine(sets_x), "-o", "out", "--resume")
    assert (done.returncode, len(engine.requests), "mean score 0.5" in done.stderr) == (0, 2, True)
    assert "fault" not in (tmp_path / "out").read_text()
    assert ("the task failed on them: 1" in done.stderr) == (trigger != "prompt")


def test_a_changed_task_or_neighbour_is_not_resumed(solve, tmp_path):
    (tmp_path / "task.py").write_text("from wording import prompt")
    (tmp_path / "wording.py").write_text("def prompt(row): return 'Q'")
    engine = Engine(lambda body: "A")
    assert solve(engine, "-o", "out", task="task").returncode == 0
    assert "3 from an earlier run" in solve(engine, "-o", "out", "--resume").stderr
    assert [body["prompt"] for body in engine.requests] == ["Q"] * 3
    (tmp_path / "wording.py").write_text("def prompt(row): return 'Another'")
    assert "changed: task" in solve(engine, "-o", "out", "--resume").stderr


def test_a_task_with_only_tools_is_posed_and_graded_as_maths(solve, tmp_path):
    def model(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return saying(rf"\boxed{{{last['content']}}}")
        return calling({"n": 21}, name="twice")

    (tmp_path / "task.py").write_text("def twice(n: int): return 2 * n\ntools = [twice]")
    write_rows(tmp_path / "in.jsonl", [{"question": "Q?", "answer": 42}])
    done = solve(engine := Engine(model))
    assert "accuracy 100.0%" in done.stderr
    assert rows_in(done.stdout)[0]["dart_exec_solve"]["tools"] == engine.requests[0]["tools"]


def test_a_dry_run_shows_the_first_prompt_and_needs_no_model(solve, tmp_path):
    shown = command("solve", tmp_path / "in.jsonl", "--task", tmp_path / "task.py", "--dry-run")
    assert "    [system]\n    S\n    [user]\n    Set x. 0\n" in shown


@pytest.mark.parametrize(
    ("source", "flags", "words"),
    [
        ("x = 1", [], "has none of prompt, setup, score, tools"),
        ("def prompt(:", [], "cannot be loaded: SyntaxError"),
        ("prompt = 3", [], "prompt: 3 is not a function"),
        ("def score(session, row): pass", [], "must be score.session, row, rollout"),
        ("tools = print", [], "expected a list of functions"),
        ("def prompt(row): pass", [], "must return text or messages"),
        (TASK, ["--field", "n"], "--field has no use"),
        (TASK, ["--answer-field", "n"], "no --answer-field"),
        (TASK, ["-n", 2, "--agree", 2], "--agree needs answers"),
    ],
)
def test_a_wrong_task_is_refused_with_the_cause(solve, tmp_path, source, flags, words):
    (tmp_path / "task.py").write_text(source)
    with pytest.raises(InputError, match=words):
        command("solve", tmp_path / "in.jsonl", "--task", tmp_path / "task.py", "--dry-run", *flags)


def test_a_task_travels_as_its_text_and_shadows_no_module(tmp_path):
    (file := tmp_path / "random.py").write_text("def setup(row): return {}")
    sent = pickle.dumps(find_task(file))
    file.unlink()
    assert pickle.loads(sent).module().setup({}) == {}
    assert hasattr(sys.modules["random"], "seed")


def test_a_function_is_given_only_once():
    assert TaskFunctions("csv_task", tools=[print]).has_score
    with pytest.raises(ConfigError, match="score: the task has its own"):
        TaskFunctions(csv_task, score=print)
