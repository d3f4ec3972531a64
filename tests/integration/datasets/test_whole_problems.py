"""`solve` and `grade` on problems in several columns, and the flags that shape a request."""

import json
from contextlib import closing

import pytest
from engines import Engine
from support import cli, rows_in, write_rows

from dart_exec import CodeExecCfg, Grader, InputError
from dart_exec.datasets.io.reference import ReferenceReader
from dart_exec.datasets.io.row import Row
from dart_exec.datasets.io.source import open_source
from dart_exec.datasets.jobs.samples import SolveRecord
from dart_exec.datasets.jobs.sampling import Quota, Sampler
from dart_exec.datasets.jobs.solve import SolveJob
from dart_exec.datasets.jobs.tasks.maths import MathsTask
from dart_exec.datasets.questions import Solver, read_extra_body
from dart_exec.datasets.runner.batch import Batch, process
from dart_exec.rollouts.sampling import Sampling

CFG = CodeExecCfg()
PETS = {"options": ["A cat, or B", "is a dog", "B"], "answer": "A", "as": "answer:letter"}
SHARES = {"options": [r"$\frac{1}{2}$", "3", "1, 2", "2, 1"], "answer": "A"}


@pytest.fixture(scope="module")
def grader():
    with Grader() as grader:
        yield grader


def is_right(grader, row, response):
    row, record = Row(0, "line 1", row), SolveRecord(rollouts=[])
    record.set_reference(ReferenceReader(row.data.get("as", "answer"), [row]).read(row))
    return grader.grade(response, record.reference, options=record.options).correct


@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        (PETS, ["A", r"\text{(A)}", "(A) A cat, or B"], ["B", "A, B", "(A) or (B)"]),
        (PETS | {"answer": "B"}, ["B", "B. is a dog", r"\text{is a dog}"], ["C"]),
        (PETS | {"answer": "C"}, ["C", "(C) B"], ["B"]),
        (SHARES, ["0.5", "(A) 1/2"], ["3", "(B) 1/2", "(A) 3", "0.5, 3"]),
        ({"choices": ["yes", "no"], "answer": "yes"}, ["Yes", r"\text{YES}"], ["No"]),
        ({"choices": ["x", "y"], "answer": "x"}, ["x"], ["X"]),
        (SHARES | {"answer": "C"}, ["1, 2"], ["2, 1"]),
        (SHARES | {"answer": "A B"}, ["A, B", "AB"], ["A", "A, B, C"]),
        ({"options": ["30 km", "40 km"], "answer": 40}, ["B", "40"], ["A", "30"]),
        ({"answer": "-2", "choice_answer": "A"}, ["A", "-2"], ["B", "2"]),
        (
            {"answer": [0, 5], "as": "answer:vector"},
            ["[0, 5]", "(0, 5)", "0, 5"],
            ["5", "0", "[5, 0]"],
        ),
        ({"answer": ["1", "3"], "is_multiple_answer": True}, ["3, 1"], ["3"]),
        ({"answer": ["1", "3"], "as": "answer:any"}, ["3"], ["2"]),
    ],
)
def test_what_counts_as_right(grader, row, right, wrong):
    assert [x for x in right + wrong if is_right(grader, row, rf"\boxed{{{x}}}")] == right


@pytest.mark.parametrize("options", [{}, {"choices": ["Rome", "New York"]}])
def test_a_reply_that_is_only_a_letter_or_a_name_is_a_guess(grader, options):
    def right(reference, *replies):
        return [x for x in replies if is_right(grader, options | {"answer": reference}, x)]

    assert right("B", "B", "**(B)**", "B.", "A", "not B", "A or B") == ["B", "**(B)**", "B."]
    assert right("New York", "New York", "Rome", "Not New York") == ["New York"]
    with Grader(strict=True) as strict:
        row = options | {"answer": "B"}
        assert [is_right(strict, row, x) for x in ("B", r"\boxed{B}")] == [False, True]


def test_strict_grading_takes_one_option(grader):
    response = r"It is \boxed{B}. On reflection, it is \boxed{A}."
    with Grader(strict=True) as strict:
        assert [is_right(each, SHARES, response) for each in (grader, strict)] == [True, False]


def solve(engine, file, out=None, field=None, api="completions", **options):
    solver = Solver(CFG, engine.url, "m", api, None, Sampling(99), **options)
    with open_source(file) as source:
        batch, answers = Batch(source, out, resume=bool(out)), "answer:vector" if out else None
        task = MathsTask.plan(solver, batch, field, answers)
        with closing(SolveJob.of(Sampler(solver, task, Quota(), None, 1))) as job:
            return [each.record for each in process(job, source.rows(), batch)]


def test_the_command_shows_and_sends_the_whole_problem(tmp_path):
    row = {"body": "Of 5, 2 go.", "question": "Left?", "choices": ["3", "7"], "answer": 0}
    engine = Engine(lambda body: r"\boxed{(A) 3}")
    with engine.serving():
        flags = "--chat", "--system", "Be brief.", "--extra-body", '{"top_k": 7}', "--model", "m"
        file = write_rows(tmp_path / "in.jsonl", [row])
        done = cli("solve", file, "--base-url", engine.url, *flags, text=True)
    [body] = engine.requests
    system, user = (message["content"] for message in body["messages"])
    assert (system, body["top_k"]) == ("Be brief.", 7)
    assert user.endswith("Of 5, 2 go.\n\nLeft?\n\n(A) 3\n(B) 7\n")
    for shown in "    Of 5, 2 go.", "    (B) 7", "from 'answer': (A) 3", "accuracy 100.0%":
        assert shown in done.stderr
    record = rows_in(done.stdout)[0]["dart_exec_solve"]
    assert record["majority"] == "A" and record["rollouts"][0]["seconds"] > 0


def test_a_run_that_read_its_rows_in_another_way_is_not_resumed(tmp_path):
    file = write_rows(tmp_path / "in.jsonl", [{"body": "B.", "question": "Q?", "answer": [0, 5]}])
    out, engine = tmp_path / "out.jsonl", Engine(lambda body: r"\boxed{5}")
    with engine.serving():
        solve(engine, file, out, "question")
        with pytest.raises(InputError, match=r"from other columns.*--field question"):
            solve(engine, file, out)
        assert solve(engine, file, out, "question")[0].problem == "Q?"
        with pytest.raises(InputError, match="changed: extra_body"):
            solve(engine, file, out, "question", extra_body={"top_k": 7})
        # The second release stored the components, and the first stored no reference.
        for reference in ["0", "5"], None:
            [row] = rows_in(out.read_text())
            row["dart_exec_solve"]["reference"] = reference
            out.write_text(json.dumps(row) + "\n")
            with pytest.raises(InputError, match="read 'answer' of line 1 in another way"):
                solve(engine, file, out, "question")
    assert len(engine.requests) == 1


@pytest.mark.parametrize(
    ("api", "options", "key"),
    [
        ("completions", {}, "prompt"),
        ("tools", {"system": "Be brief."}, "messages"),
        ("tools", {"system": "Be brief.", "responses": True}, "input"),
    ],
)
def test_each_api_gets_the_extra_body_and_the_system_message(tmp_path, api, options, key):
    file = write_rows(tmp_path / "in.jsonl", [{"question": "Q?"}])
    engine = Engine(lambda body: (400, "no"))
    with engine.serving():
        solve(engine, file, api=api, extra_body={"top_k": 7}, **options)
    [body] = engine.requests
    sent = json.dumps(body[key])
    assert (body["top_k"], "Be brief." in sent) == (7, "system" in options)
    assert "Solve the problem" not in sent


def test_completions_have_no_system_message():
    with pytest.raises(InputError, match="no system message"):
        Solver(CFG, None, "m", "completions", None, Sampling(99), system="Be brief.")


@pytest.mark.parametrize("text", ["[1]", "{top_k: 7}", "", '{"seed": 1}'])
def test_a_bad_extra_body_is_refused(text):
    with pytest.raises(InputError, match="--extra-body"):
        read_extra_body(text)
