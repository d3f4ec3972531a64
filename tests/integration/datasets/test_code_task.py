"""`--task code`, and the trainers' rewards for code."""

import json

import numpy
import pytest
from engines import Engine, calling, saying
from support import cell, command, rows_in, write_rows

import dart_exec
from dart_exec import InputError
from dart_exec.integrations import trl, verl

pytestmark = pytest.mark.programs

RIGHT, WRONG = cell("def f(n): return n + 1"), cell("def f(n): return n")
CALLS = {"fn_name": "f", "inputs": [[70707]], "outputs": [70708]}
ROWS = [
    {"text": "Add one.", "code": "# 70707", "test_list": ["assert f(70707) == 70708"]},
    {"question": "Add one.", "solutions": ["# 70707"], "input_output": json.dumps(CALLS)},
    {"prompt": [{"role": "user", "content": "Add one."}], "reward_model": {"ground_truth": CALLS}},
    {"prompt": "Add one.", "reward_model.ground_truth": json.dumps(CALLS)},
    {
        "prompt": "def f(n):\n    '''Add one.'''\n",
        "entry_point": "f",
        "canonical_solution": "    return n + 70708 - 70707",
        "test": "def check(f): assert f(70707) == 70708",
    },
]


@pytest.mark.parametrize("row", ROWS, ids=["MBPP", "APPS", "verl", "flat verl", "HumanEval"])
def test_the_model_sees_the_problem_and_the_name_but_no_test(tmp_path, row):
    file = write_rows(tmp_path / "in.jsonl", [row])
    with pytest.raises(InputError, match="Pass --task code"):
        command("solve", file, "--dry-run")
    shown = command("solve", file, "--task", "code", "--dry-run")
    assert ("Add one." in shown, "`f`" in shown, "7070" in shown) == (True, True, False)


def test_no_flag_puts_a_test_in_the_prompt(tmp_path):
    file, template = write_rows(tmp_path / "in.jsonl", ROWS[-1:]), tmp_path / "template"
    with pytest.raises(InputError, match="'test' holds tests"):
        command("solve", file, "--task", "code", "--dry-run", "--field", "prompt,test")
    template.write_text("{test}")
    with pytest.raises(InputError, match="must hold"):
        command("solve", file, "--task", "code", "--dry-run", "--template", template)


@pytest.mark.parametrize("config", ["python", "hermes"])
def test_from_solve_to_the_page(tmp_path, config):
    def model(body):
        if "tools" in body and body["messages"][-1]["role"] != "tool":
            return calling({"code": "import human_eval"})
        return saying(RIGHT if body["seed"] else WRONG)

    file, run = write_rows(tmp_path / "in.jsonl", ROWS[:1]), tmp_path / "run.jsonl"
    with (engine := Engine(model)).serving():
        flags = "-c", config, "-n", 2, "--seed", 0, "--model", "m", "--base-url", engine.url
        assert "accuracy 50.0%, pass@2 100.0%\n" in command(
            "solve", file, "--task", "code", "-o", run, *flags
        )
    assert "7070" not in json.dumps(engine.requests)
    assert ("ModuleNotFoundError" in json.dumps(engine.requests)) == (config == "hermes")
    assert dart_exec.grade(run, task="code").correct == 1
    assert dart_exec.export(run, tmp_path / "sft.jsonl").written == 1
    assert "7070" not in (tmp_path / "sft.jsonl").read_text()
    dart_exec.view(run, tmp_path / "run.html")
    assert "Case 1 of 1, wrong: assert f(70707) == 70708" in (tmp_path / "run.html").read_text()


def test_grade_groups_a_problems_rows_and_counts_no_row_that_it_cannot_test(tmp_path):
    rows = [ROWS[-1] | {"completion": text} for text in (RIGHT, WRONG, "    return n + 1")]
    rows.append(rows[0] | {"test": "import unittest.mock\ndef check(f): pass"})
    file, out = write_rows(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl"
    with pytest.raises(InputError, match="Pass --task code"):
        dart_exec.grade(file)
    summary = dart_exec.grade(file, out, task="code")
    assert (summary.problems, summary.graded, summary.correct) == (1, 3, 2)
    assert "their tests cannot run: 1\naccuracy 66.7%" in str(summary)
    assert "mock" in rows_in(out.read_text())[-1]["dart_exec_solve"]["rollouts"][0]["reason"]
    assert "4 from an earlier run" in command(
        "grade", file, "--task", "code", "-o", out, "--resume"
    )


def test_trls_reward_reads_the_data_sets_columns():
    completions = [[saying(RIGHT)], [saying(WRONG)], [saying(RIGHT)]]
    lists = [ROWS[0]["test_list"]] * 2 + [None]
    assert trl.code_reward()(completions, prompts=["Q"] * 3, test_list=lists) == [1, 0, None]
    reward, row = trl.code_reward("tests"), ROWS[-1]
    tests = json.dumps({name: row[name] for name in ("test", "entry_point")})
    assert reward(["    return n + 1"], prompts=[row["prompt"]], tests=[tests]) == [1]
    with pytest.raises(InputError, match="no column of tests"):
        reward([RIGHT], answer=[1])


def test_verls_reward_takes_the_tests_as_the_ground_truth():
    arrays = {"inputs": numpy.array(["1"], object), "outputs": numpy.array(["2"], object)}
    pairs = [(RIGHT, json.dumps(CALLS)), (WRONG, CALLS), ("print(2)", arrays), (RIGHT, "?")]
    assert [verl.compute_code_score("", *pair) for pair in pairs] == [1, 0, 1, 0]
    assert verl.compute_code_score("", RIGHT, CALLS, {"dart_exec_end": "token_budget"}) == 0
