"""`grade`, `export` and `compare`."""

import json

import pytest
from engines import Engine, calling, saying
from support import cli, rows_in, write_rows

import dart_exec
from dart_exec import InputError
from dart_exec.config import as_config, dialect_of

pytestmark = pytest.mark.programs


def graded(folder, name, answers):
    """For each problem, whose reference is 1, what its samples say."""
    rows = [
        {
            "question": question,
            "answer": 1,
            "responses": [rf"{n}: \boxed{{{a}}}" for n, a in enumerate(said)],
        }
        for question, said in answers.items()
    ]
    summary = dart_exec.grade(write_rows(folder / "in.jsonl", rows), folder / name)
    return folder / name, summary


def test_responses_from_anywhere_are_graded(tmp_path):
    file, summary = graded(tmp_path, "a.jsonl", {"p": "1122", "q": "1000"})
    assert (summary.accuracy, summary.pass_at(4), summary.correct) == (3 / 8, 1, 3)
    done = cli("grade", file, text=True)
    assert done.stdout == file.read_text()
    assert "accuracy 37.5%, pass@2 66.7%, pass@4 100.0%, majority vote 25.0%" in done.stderr
    with pytest.raises(InputError, match="--answer-field"):
        dart_exec.grade(write_rows(tmp_path / "b.jsonl", [{"response": "1"}]))


def regraded(folder, rows, **options):
    file, out = write_rows(folder / "in.jsonl", rows), folder / "out.jsonl"
    summary = dart_exec.grade(file, out, overwrite=True, **options)
    return [row["dart_exec_solve"] for row in rows_in(out.read_text())], summary


def test_strict_is_a_setting_of_grade_and_sources_are_counted(tmp_path):
    rows = [{"answer": 7, "responses": [r"\boxed{7}", "We get 7", "No idea."]}]
    [record], summary = regraded(tmp_path, rows)
    assert [each["source"] for each in record["rollouts"]] == ["box", "last_number", "none"]
    assert summary.correct == 2
    assert "samples: 1 with no answer, 1 with a guessed answer" in str(summary)
    done = cli("grade", "in.jsonl", "-o", "out.jsonl", "--resume", "--strict", cwd=tmp_path)
    assert b"changed: strict" in done.stderr
    _, summary = regraded(tmp_path, rows, strict=True)
    assert (summary.correct, summary.unanswered, summary.guessed) == (1, 2, 0)


def test_a_row_whose_reference_cannot_be_read_is_not_wrong(tmp_path):
    rows = [{"question": a, "answer": a, "responses": [r"\boxed{7}"] * 2} for a in ("7", "n/a")]
    records, summary = regraded(tmp_path, rows)
    assert [each["correct"] for each in records[1]["rollouts"]] == [None, None]
    assert "read: 1\naccuracy 100.0%, pass@2 100.0%, majority vote 100.0%\n" in str(summary)
    out, old = tmp_path / "out.jsonl", tmp_path / "old.jsonl"
    records[1]["rollouts"][0]["correct"] = False  # As earlier releases stored it.
    write_rows(old, [{"dart_exec_solve": record} for record in records])
    found = dart_exec.compare(old, out)
    assert (found.problems, found.unmatched) == (1, (0, 0))


def test_votes_under_strict_do_not_depend_on_their_order(tmp_path, caplog):
    def row(reference, *answers):
        return {"answer": reference, "responses": [rf"\boxed{{{each}}}" for each in answers]}

    hedge = r"It is \boxed{3}. On checking, we get \boxed{7}."
    rows = [
        row(1024, 3, 3, "2^{10}", 1024, 1024),
        row(1024, 3, 3, 1024, 1024, "2^{10}"),
        row(6, 3, 3, 6, 6, r"\gcd(12, 18)"),
        row(7, 7, "n/a", "n/a", "@ ]", 3),
        {"answer": 7, "responses": [hedge, hedge, r"\boxed{7}"]},
    ]
    records, _ = regraded(tmp_path, rows, strict=True)
    assert [record["majority"] for record in records] == ["2^{10}", "1024", "6", "n/a", "7"]
    assert [record["majority_correct"] for record in records] == [True] * 3 + [False] * 2
    assert "reference" not in caplog.text


@pytest.mark.slow
def test_from_solve_through_verify_and_grade_to_training_data(tmp_path):
    def model(body):
        if body["messages"][-1]["role"] == "tool":
            return saying(rf"\boxed{{{41 if body['seed'] == 0 else 42}}}")
        return calling({"code": "6 * 7"}, reasoning_content="Multiply.")

    (tmp_path / "p.csv").write_text("problem,answer\nQ,42\n")
    engine = Engine(model)
    with engine.serving():
        flags = "-c", "hermes", "-n", 3, "--seed", 0, "--base-url", engine.url, "--model", "m"
        assert cli("solve", "p.csv", "-o", "run.jsonl", *flags, cwd=tmp_path).returncode == 0
    run = tmp_path / "run.jsonl"
    assert b"3 same" in cli("verify", run).stdout
    assert dart_exec.grade(run).correct == 2
    done = cli("export", run, text=True)
    [row] = rows_in(done.stdout)
    call = {"type": "function", "function": {"name": "run_python", "arguments": {"code": "6 * 7"}}}
    assert row["messages"][1:] == [
        {"role": "user", "content": "Q"},
        saying("", reasoning_content="Multiply.", tool_calls=[call]),
        {"role": "tool", "content": "42"},
        saying(r"\boxed{42}"),
    ]
    assert row["tools"] == engine.requests[0]["tools"]
    assert "1 wrong or not graded, 1 duplicate" in done.stderr


@pytest.mark.parametrize("form", ["beside", "batch", "as text", "choices"])
def test_a_reply_that_was_cut_off_is_no_answer_and_is_not_exported(tmp_path, form):
    texts = ["So 17", "Try 17 and", r"Maybe \boxed{17} or", ""]
    reasons = ["stop", "length", "length", "content_filter"]
    pairs = zip(texts, reasons, strict=True)
    reply = {"choices": [{"message": saying(t), "finish_reason": r} for t, r in pairs]}
    stored = {
        "beside": {"responses": texts, "finish_reason": reasons},
        "batch": {"response": {"status_code": 200, "body": reply}},
        "as text": {"raw": json.dumps(reply)},
        "choices": reply,
    }
    [record], _ = regraded(tmp_path, [{"question": "Q", "answer": 17} | stored[form]])
    assert [(each["end"], each["correct"]) for each in record["rollouts"]] == [
        ("answer", True),
        ("token_budget", False),
        ("token_budget", True),
        ("backend_error", None),
    ]
    assert dart_exec.export(tmp_path / "out.jsonl", tmp_path / "sft.jsonl").written == 1


@pytest.mark.slow
def test_solve_gives_accuracy_by_a_column(tmp_path):
    (tmp_path / "p.csv").write_text("problem,answer,topic\nP,1,a\nQ,2,b\n")
    engine = Engine(lambda body: saying(r"\boxed{1}"))
    with engine.serving():
        flags = "-c", "hermes", "--base-url", engine.url, "--model", "m", "--by"
        done = cli("solve", "p.csv", *flags, "kind", cwd=tmp_path)
        assert (done.returncode, engine.requests) == (2, [])
        done = cli("solve", "p.csv", *flags, "topic", cwd=tmp_path)
    assert b"topic = a: accuracy 100.0%" in done.stderr
    assert b"topic = b: accuracy 0.0%" in done.stderr


def test_a_judges_reply_is_no_response_and_responses_are_no_options(tmp_path):
    judge = {"choices": [{"message": saying(r"\boxed{4}"), "finish_reason": "stop"}]}
    with pytest.raises(InputError, match="--field"):
        regraded(tmp_path, [{"answer": 4, "model_answer": r"\boxed{3}", "judge": judge}])
    row = {"question": "Q", "answer": 1, "choices": [r"\boxed{1}", r"\boxed{2}"]}
    [record], _ = regraded(tmp_path, [row], field="choices")
    assert (record["problem"], [x["correct"] for x in record["rollouts"]]) == ("Q", [True, False])


def test_export_caps_each_problem(tmp_path):
    file, _ = graded(tmp_path, "a.jsonl", {"p": "1112", "q": "10"})
    summary = dart_exec.export(file, tmp_path / "sft.jsonl", max_per_problem=2)
    asked = [row["messages"][0]["content"] for row in rows_in((tmp_path / "sft.jsonl").read_text())]
    assert (asked, summary.left_out["over the cap"]) == (["p", "p", "q"], 1)
    with pytest.raises(InputError, match="no graded samples"):
        dart_exec.export(tmp_path / "in.jsonl", tmp_path / "other.jsonl")


def test_export_keeps_a_rows_tools_unless_solve_did_not_offer_them(tmp_path):
    tools = [{"type": "function", "function": {"name": "python"}}]
    rows = [
        {"question": f"Q{n}", "answer": 1, "response": r"\boxed{1}", "tools": stored}
        for n, stored in enumerate([tools, json.dumps(tools), [json.dumps(tools[0])], "", tools])
    ]
    records, _ = regraded(tmp_path, rows)
    records[-1]["rollouts"][0]["tokens"] = 5
    rows = [row | {"dart_exec_solve": record} for row, record in zip(rows, records, strict=True)]
    dart_exec.export(write_rows(tmp_path / "run.jsonl", rows), tmp_path / "sft.jsonl")
    exported = rows_in((tmp_path / "sft.jsonl").read_text())
    assert [row.get("tools") for row in exported] == [tools] * 3 + [None] * 2


def exported(folder, config, *texts):
    regraded(folder, [{"question": "Q", "answer": 42, "responses": texts}], config=config)
    summary = dart_exec.export(folder / "out.jsonl", folder / "sft.jsonl")
    return [row["messages"] for row in rows_in((folder / "sft.jsonl").read_text())], summary


def entry(code, name="run_python"):
    return {"type": "function", "function": {"name": name, "arguments": {"code": code}}}


@pytest.mark.parametrize("config", ["hermes", "qwen-xml", "glm", "harmony"])
def test_a_text_of_tool_calls_is_exported_as_messages(tmp_path, config):
    dialect = dialect_of(as_config(config))
    thought, final, key = "<think>Hm.</think>", "</think>" * (config == "glm"), "reasoning_content"
    if config == "harmony":
        thought, final = "<|channel|>analysis<|message|>Hm.", "<|channel|>final<|message|>"
        key = "thinking"
    text = thought + dialect.end_of_prose + dialect.write_call("6 * 7")
    text += dialect.write_result("  42\n<think>") + final + r"\boxed{42}"
    [messages], _ = exported(tmp_path, config, text)
    assert messages == [
        {"role": "user", "content": "Q"},
        saying("", tool_calls=[entry("6 * 7", dialect.tool_name)], **{key: "Hm."}),
        {"role": "tool", "content": dialect.escape("  42\n<think>")},
        saying(r"\boxed{42}"),
    ]


def test_a_whole_chat_with_two_calls_in_a_reply_is_exported_but_no_broken_call(tmp_path):
    a, b = (f"<tool_call>\n{json.dumps(entry(code)['function'])}\n</tool_call>" for code in "ab")
    one, two = (f"\n<tool_response>\n{n}\n</tool_response>" for n in (1, 2))
    user, model = "<|im_end|>\n<|im_start|>user", "<|im_end|>\n<|im_start|>assistant\n"
    whole = f"<|im_start|>system\nS{user}\nAsked.{model}One.\n{a}\nTwo.\n{b}{user}{one}{two}{model}"
    broken = f"<tool_call>\n{{]\n</tool_call>{user}{one}{model}", f"{a}{model}", f"{one}{model}"
    texts = (text + r"\boxed{42}<|im_end|>" for text in (whole, *broken))
    [messages], summary = exported(tmp_path, "hermes", *texts)
    assert messages == [
        {"role": "system", "content": "S"},
        {"role": "user", "content": "Asked."},
        saying("One.\n\nTwo.", tool_calls=[entry("a"), entry("b")]),
        {"role": "tool", "content": "1"},
        {"role": "tool", "content": "2"},
        saying(r"\boxed{42}"),
    ]
    assert summary.left_out == {"with a broken call": 3}


def test_accuracy_by_a_column_counts_every_row_of_a_resumed_run(tmp_path):
    rows = [{"Level": n % 2, "answer": 1, "response": rf"\boxed{{{n}}}"} for n in range(4)]
    file, out = write_rows(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl"
    with pytest.raises(InputError, match="no column 'levl'"):
        dart_exec.grade(file, out, by="levl")
    assert not out.exists()
    assert dart_exec.grade(file, out, by="answer").groups["1"].problems == 4
    out.write_text("".join(out.read_text().splitlines(keepends=True)[:2]))
    done = cli("grade", file, "-o", out, "--resume", "--by", "level", text=True)
    assert "Level = 1: accuracy 50.0%, 95% interval 9.5% to 90.5%; problems: 2" in done.stderr


def test_runs_are_compared_by_problem_in_any_order(tmp_path):
    from scipy.stats import ttest_rel

    a, _ = graded(
        tmp_path, "a.jsonl", {"p": "00", "q": "10", "r": "11", "s": "10", "t": "00", "x": "1"}
    )
    b, _ = graded(tmp_path, "b.jsonl", {"t": "10", "s": "10", "r": "10", "q": "11", "p": "11"})
    found = dart_exec.compare(a, b)
    expected = ttest_rel([1, 1, 0.5, 0.5, 0.5], [0, 0.5, 1, 0.5, 0]).confidence_interval()
    assert found.interval == pytest.approx((expected.low, min(1, expected.high)))
    assert (found.won, found.lost, found.unmatched, found.a.accuracy) == (3, 1, (1, 0), 0.4)
    assert b"B - A: +30.0 points" in cli("compare", a, b).stdout


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("answer", "gain"), [(1, 1), (2, 0)])
def test_runs_that_differ_equally_on_every_problem_have_an_exact_interval(tmp_path, answer, gain):
    for name, given in ("a", 2), ("b", answer):
        sample = {"sample": 0, "text": "", "end": "answer", "error": "", "cells": []}
        sample |= {"answer": str(given), "correct": given == 1}
        records = [{"problem": problem, "rollouts": [sample]} for problem in "xyz"]
        write_rows(tmp_path / name, [{"dart_exec_solve": record} for record in records])
    assert dart_exec.compare(tmp_path / "a", tmp_path / "b").interval == (gain, gain)
