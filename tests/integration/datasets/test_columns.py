"""Which columns `solve` and `grade` read, as `--dry-run` shows it, and when they refuse."""

import json
import re
import shlex

import pytest
from engines import Engine
from support import command, rows_in, write_rows

import dart_exec
from dart_exec import InputError

ASKED = [{"role": "user", "content": "Q?"}]
CHAT = [*ASKED, {"role": "assistant", "content": "R"}]
REPLY = {"choices": [{"message": CHAT[1], "finish_reason": "stop"}]}
BOXED = r"So \boxed{4}."


@pytest.fixture
def dry_run(tmp_path):
    def run(name, rows, *flags):
        file = write_rows(tmp_path / "in.jsonl", rows if isinstance(rows, list) else [rows])
        return command(name, file, "--dry-run", "-o", tmp_path / "out.jsonl", *flags)

    yield run
    assert not (tmp_path / "out.jsonl").exists()


def columns_in(shown):
    return re.findall(r"its .*?, from (.*?):", shown.replace("'", ""))


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"problem": "Q?", "solution": BOXED, "answer": "4", "unique_id": "a"}, "problem answer"),
        ({"problem": "Q?", "solution": BOXED}, "problem solution"),
        ({"problem": "Q?", "solution": BOXED, "messages": CHAT}, "problem solution"),
        ({"Problem Number": "3", "Question": "Q?", "Answer": "4"}, "Question Answer"),
        ({"question": "Q?", "question_id": "a", "system_prompt": "S", "gt": 4}, "question gt"),
        ({"query": "Q?", "answer": 4, "answer_type": "int", "label": True}, "query answer"),
        (
            {"prompt": ASKED, "reward_model": {"ground_truth": 4}},
            "prompt reward_model.ground_truth",
        ),
        ({"prompt": "Q?", "reward_model.ground_truth": 4}, "prompt reward_model.ground_truth"),
        ({"question": "Q?", "options": ["3", "4"], "correct": "B"}, "question, options correct"),
        ({"instruction": "Add.", "input": "2, 2", "target": 4}, "instruction, input target"),
        ({"question": "Q?", "result": 4}, "question"),
    ],
)
def test_solve_needs_no_flag_where_there_is_no_doubt(dry_run, row, columns):
    assert " ".join(columns_in(dry_run("solve", row))) == columns


@pytest.mark.parametrize(
    ("row", "columns"),
    [
        (
            {"question": "Q?", "answer": 4, "response": "R", "correct": 1},
            "question answer response",
        ),
        ({"input": "Q?", "output": "R", "gts": "4", "output_size": "9"}, "input gts output"),
        ({"messages": CHAT, "answer": 4}, "messages answer messages"),
        ({"problem": "Q?", "messages": CHAT, "answer": 4}, "problem answer messages"),
        ({"raw": REPLY, "answer": 4}, "answer raw"),
        ({"doc": {"question": "Q?"}, "target": 4, "resps": [["R"]]}, "doc.question target resps"),
        ({"input": "Q?", "target": 4, "output": REPLY, "messages": CHAT}, "input target output"),
        (
            {"generation": "R", "expected_answer": 4, "predicted_answer": 5},
            "expected_answer generation",
        ),
    ],
)
def test_grade_needs_no_flag_where_there_is_no_doubt(dry_run, row, columns):
    assert " ".join(columns_in(dry_run("grade", row))) == columns


@pytest.mark.parametrize(
    ("name", "row", "offered"),
    [
        ("solve", {"question": "Q?", "answer": 4, "true_answer": 5}, "answer true_answer none"),
        ("solve", {"question": "Q?", "answer": 4, "Gold Label": 5}, "answer Gold Label none"),
        ("solve", {"question": "Q?", "solution": BOXED, "ans": 5}, "ans none"),
        ("solve", {"question": "Q?", "meta": {"answer": 4}}, "meta.answer none"),
        ("solve", {"question": "Q?", "prompt": "P"}, "question prompt"),
        ("solve", {"sQuestion": "Q?", "code": "print(4)"}, "sQuestion"),
        ("solve", {"qa": {"question": "Q?"}, "program": "add(2, 2)"}, "qa.question"),
        ("solve", {"text": "Q?", "code": "print(4)"}, "text"),
        (
            "solve",
            {"choices": ["3", "4"], "question": "Q?", "question_en": "E?", "passage": "P."},
            "passage,question,choices passage,question_en,choices",
        ),
        ("grade", {"answer": 4, "response": "R", "scores": {"answer": 5}, "gt": 4}, "answer gt"),
        ("grade", {"answer": 4, "response": "R", "response_2": "S"}, "response response_2"),
        ("grade", {"gt": 4, "messages": CHAT, "output": "R"}, "messages output"),
        ("grade", {"gt": 4, "text": "R", "question": "Q", "prompt": "P"}, "question prompt none"),
    ],
)
def test_a_doubt_is_refused_with_flags_that_work(dry_run, name, row, offered):
    with pytest.raises(InputError, match="Cannot tell which column") as refusal:
        dry_run(name, row)
    flags = [shlex.split(line) for line in str(refusal.value).splitlines() if line.startswith(" ")]
    assert " ".join(value for _, value in flags) == offered
    for flag, value in flags:
        shown = dry_run(name, row, flag, value)
        assert value == "none" or value.replace(",", ", ") in columns_in(shown)


@pytest.mark.parametrize("rival", ["true_answer", "groundtruth", "gold_solution", "expected"])
@pytest.mark.parametrize("values", [[2, "True"], [True, False]])
def test_a_true_or_false_value_hides_no_rival(dry_run, rival, values):
    rows = [{"response": "R", "answer": value, rival: value} for value in values]
    with pytest.raises(InputError, match=f"--answer-field {rival}"):
        dry_run("grade", rows)


def test_a_models_own_answer_is_never_offered_as_the_reference(dry_run):
    with pytest.raises(InputError, match="Name it with --answer-field"):
        dry_run("grade", {"response": "R", "extracted_answer": 4})
    with pytest.raises(InputError, match="cannot be both"):
        dry_run("grade", {"answer": "4"}, "--field", "answer", "--answer-field", "answer")


def test_columns_about_an_answer_or_a_question_are_no_rivals(dry_run):
    row = {"question": "Q?", "question_number": "ex. 1", "gt": 4, "gt_cot": "So 4", "output": "R"}
    assert columns_in(dry_run("grade", row)) == ["question", "gt", "output"]


def test_an_instruction_that_all_rows_share_is_not_their_problem(dry_run):
    rows = [{"instruction": "Solve.", "task": f"{n} + 0?", "answer": n} for n in (2, 3, 4)]
    with pytest.raises(InputError, match="--field task"):
        dry_run("solve", rows)


def test_a_letter_is_not_asked_for_without_its_options(dry_run):
    rows = [{"question": f"Which {x * 2}?", "A": "1", "B": "2", "answer": x} for x in "AC"]
    with pytest.raises(InputError, match="show no options"):
        dry_run("solve", rows)
    options = [{"label": "A", "text": "one"}, {"label": "B", "text": "two"}]
    assert "(B) two" in dry_run("solve", {"question": "Which?", "choices": options, "answer": "B"})


def test_lm_evals_second_filter_adds_no_samples(tmp_path):
    row = {"doc": {"Problem": "Q?"}, "target": 4, "resps": [[BOXED]]}
    file = write_rows(tmp_path / "in.jsonl", [row | {"filter": name} for name in "ab"])
    assert dart_exec.grade(file).graded == 1


def test_a_list_in_a_table_is_read_as_one_in_json(dry_run, tmp_path):
    (tmp_path / "p.csv").write_text('question,answer\nQ?,"[2, 3]"\n')
    shown = command("solve", tmp_path / "p.csv", "--dry-run", "--answer-field", "answer:all")
    assert "from 'answer': 2, 3" in shown


def test_a_lone_carriage_return_makes_no_row(tmp_path):
    (tmp_path / "p.csv").write_bytes(b"question,answer\nFind x \rightarrow 2,2\n")
    with pytest.raises(InputError, match=r"line 2.*line ends"):
        command("solve", tmp_path / "p.csv", "--dry-run")


def test_every_doubt_is_in_one_refusal(dry_run):
    row = {"question": "Q", "prompt": "P", "answer": 4, "gt": 5, "output": "R", "response": "S"}
    with pytest.raises(InputError, match=r"(?s)--field output.*--answer-field gt.*-field prompt"):
        dry_run("grade", row)


def test_a_table_without_a_header_is_refused(tmp_path):
    (tmp_path / "p.tsv").write_text("A hen lays 4. How many do 2 lay?\t8\nAnd 3?\t12\n")
    with pytest.raises(InputError, match="needs a header"):
        command("solve", tmp_path / "p.tsv", "--dry-run")


def test_every_column_that_is_not_used_is_named(dry_run):
    row = {"qa": {"question": "Q?", "answer": 4, "steps": "S"}, "A": "3", "meta": {"n": 1}}
    shown = dry_run("solve", row, "--field", "qa.question", "--answer-field", "qa.answer")
    assert shown.splitlines()[-1].endswith("not used: 'qa.steps', 'A', 'meta'")
    row = {"question": "Q?", "answer": 4, "response": "R", "finish_reason": "length", "n": 1}
    shown = dry_run("grade", [{"n": 0}, row])
    assert "line 2 is read" in shown and shown.splitlines()[-1].endswith("not used: 'n'")


def test_damage_late_in_a_file_is_found_before_a_model_is_asked(tmp_path):
    (tmp_path / "p.jsonl").write_bytes(b'{"question": "Q?"}\n' * 2000 + b'{"question": "\xe9"}\n')
    with pytest.raises(InputError, match="line 2001"):
        command("solve", tmp_path / "p.jsonl", "--dry-run")


def test_a_run_that_guessed_an_index_resumes_with_the_word_for_it(tmp_path):
    rows = [{"choices": ["x", "y", "z"], "answer": n, "response": "B"} for n in (1, 2)]
    file, out = write_rows(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl"
    dart_exec.grade(file, out, answer_field="answer:from0")
    state = tmp_path / "out.jsonl.resume"
    state.write_text(state.read_text().replace(":from0", ""))
    resume = "grade", file, "-o", out, "--resume", "--answer-field"
    with pytest.raises(InputError, match="in another way"):
        command(*resume, "answer:from1")
    assert "2 from an earlier run" in command(*resume, "answer:from0")


@pytest.mark.parametrize(("usage", "count"), [({"prompt_tokens": 17}, 17), ({}, 2)])
def test_a_samples_prompt_tokens_are_the_servers_count_or_an_estimate(tmp_path, usage, count):
    file, out = write_rows(tmp_path / "in.jsonl", [{"question": "Six?!?"}]), tmp_path / "out"
    (template := tmp_path / "template").write_text("{question}")
    engine = Engine(lambda body: BOXED)
    engine.usage = usage
    with engine.serving():
        command(
            "solve",
            file,
            "-o",
            out,
            "--template",
            template,
            "--model",
            "m",
            "--base-url",
            engine.url,
        )
    assert rows_in(out.read_text())[0]["dart_exec_solve"]["rollouts"][0]["prompt_tokens"] == count


def test_a_run_says_what_made_it_and_holds_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush-1")
    file, out = write_rows(tmp_path / "in.jsonl", [{"question": "Q?", "answer": 4}]), tmp_path / "o"
    body = {"top_k": 7, "api_key": "hush-2", "reasoning": {"effort": "low"}}
    engine = Engine(lambda body: {"role": "assistant", "content": BOXED})
    with engine.serving():
        flags = "--model", "m", "--base-url", engine.url.replace("//", "//me:hush-3@")
        flags += "-c", "hermes", "--temperature", 0.5, "--extra-body", json.dumps(body)
        command("solve", file, "-o", out, *flags)
    dart_exec.grade(out, tmp_path / "again")
    for path in out, tmp_path / "again":
        run = rows_in(path.read_text())[0]["dart_exec_solve"]["run"]
        assert (run["model"], run["version"]) == ("m", dart_exec.__version__)
        assert (run["sampling"]["temperature"], run["dialect"]["call_syntax"]) == (0.5, "json")
        assert run["sampling"]["extra_body"] == body | {"api_key": None}
    assert not [path.name for path in tmp_path.iterdir() if "hush" in path.read_text()]

    state = json.loads((tmp_path / "o.resume").read_text())
    state["settings"]["extra_body"] = body  # As earlier releases stored it.
    (tmp_path / "o.resume").write_text(json.dumps(state | {"format": 1}))
    assert "1 from an earlier run" in command("solve", file, "-o", out, *flags, "--resume")
