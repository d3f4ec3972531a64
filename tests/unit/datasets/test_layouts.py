"""Results as others save them: tables in one JSON object, and titles above a header."""

import json

import pytest

from dart_exec import InputError
from dart_exec.datasets.io.source import open_source

ROWS = [{"question": f"Q{n}", "answer": str(n)} for n in (1, 2)]
KEYED = dict(zip("ab", ROWS, strict=True))
WITH_IDS = [{"id": key} | row for key, row in KEYED.items()]
CHAT = [{"role": "user", "content": "Q"}]


def read(tmp_path, data, name="f.json"):
    (tmp_path / name).write_text(data if isinstance(data, str) else json.dumps(data))
    with open_source(tmp_path / name) as source:
        return [row.fault or row.data for row in source.rows()]


@pytest.mark.libraries
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
@pytest.mark.parametrize(
    ("rows", "index"), [(ROWS, "ab"), (ROWS, "73"), (ROWS[:1], "0"), ([{"x": 1}, {"x": 2}], "01")]
)
def test_pandas_orients(tmp_path, rows, index, orient, indent):
    import pandas

    frame = pandas.DataFrame(rows, pandas.Index(list(index), name="id"))
    expected = [{"id": key} | row for key, row in zip(index, rows, strict=True)]
    assert read(tmp_path, frame.to_json(orient=orient, indent=indent)) == expected


@pytest.mark.parametrize(
    ("data", "rows", "left_out"),
    [
        ({"model": "m", "prompt": "Think.", "example": ROWS}, ROWS, "model, prompt"),
        ({"config": {"n": 1}, "samples": {"gsm8k": ROWS}}, ROWS, "config"),
        ({"shots": ROWS[:1], "data": ROWS}, ROWS, "shots"),
        ({"model": "m", "responses": KEYED}, WITH_IDS, "model"),
        ({"model": "m"} | KEYED, WITH_IDS, "model"),
        ({"model": "m", "question": ["Q1", "Q2"], "answer": ["1", "2"]}, ROWS, "model"),
        ({"model": "m"} | {c: {k: KEYED[k][c] for k in "ab"} for c in ROWS[0]}, WITH_IDS, "model"),
        ({"n": 3, "results": [*ROWS, None]}, [*ROWS, "not a JSON object"], "n"),
    ],
)
def test_rows_beside_metadata(tmp_path, caplog, data, rows, left_out):
    assert read(tmp_path, data) == rows
    assert f"Left out: {left_out}." in caplog.text


def test_a_rows_key_does_not_replace_its_id(tmp_path):
    assert read(tmp_path, {"0": {"id": 5}}) == [{"key": "0", "id": 5}]


@pytest.mark.parametrize("name", ["f.json", "f.jsonl"])
@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q", "answer": "1", "examples": ROWS},
        {"prompt": "Q", "outputs": [{"text": "a"}, {"text": "b"}]},
        {"doc": {"question": "Q"}, "result": {"response": "1"}},
        {"question": {"text": "Q"}, "answer": {"text": "1"}},
        {"responses": ["a", "b"], "answers": ["1", "2"]},
        {"prompt": CHAT, "completion": CHAT},
        {"id": 1, "choices": [{"text": "a"}, {"text": "b"}]},
        {"id": 1, "response": {"output": [{"type": "message", "text": "a"}]}},
        {"body": "a", "tags": [{"name": "x"}]},
        {"data": ROWS, "dart_exec_verify": {}},
        {},
    ],
)
def test_one_row_stays_one_row(tmp_path, row, name):
    assert read(tmp_path, row, name) == [row]


def test_an_object_with_a_problem_of_its_own_and_a_line_of_jsonl_are_one_row(tmp_path):
    for row in ({"id": 1, "tries": ROWS}, KEYED):
        assert read(tmp_path, row, "f.jsonl") == [row]
    assert len(read(tmp_path, {"question": "Q", "tries": ROWS})) == 1


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"train": ROWS, "validation": ROWS}, "several sets of rows: 'train', 'validation'"),
        (json.dumps(KEYED | {"c": ROWS[0]}).replace('"c"', '"a"'), "the key 'a' twice"),
        ({"question": ["a", "b"], "answer": ["1"]}, "'answer' has 1"),
        ({"columns": ["a", "b"], "data": [[1]]}, "does not fit"),
        ({"columns": ["a", "a"], "data": [[1, 2]]}, "'a' twice"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, data, words):
    with pytest.raises(InputError, match=words):
        read(tmp_path, data)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "title",
    [
        "Run 4\n",
        "Run 4{0}{0}\n{0}{0}\n",
        "Run 4, again\n\n",
        "Run 4\nPrompt{0}Think\n\n",
        "# a\n# b\n",
    ],
)
def test_a_title_above_the_header(tmp_path, caplog, title, delimiter):
    text = (title + "question{0}answer\nQ1{0}1\nQ2{0}2\n").format(delimiter)
    assert read(tmp_path, text, "f.csv") == ROWS
    assert f"line {len(title.splitlines()) + 1} is the header" in caplog.text


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("Run 4\ntask,gold\nx,y\n", {"task": "x", "gold": "y"}),
        ("Run 4\n\nquestion\nx\n", {"question": "x"}),
        ("task,kind\nx,question\n", {"task": "x", "kind": "question"}),
        ('a,b\nx,"y\n\nanswer\n"\n', {"a": "x", "b": "y\n\nanswer\n"}),
        ("task\nx\nGreet me, please\ny\n", {"task": "x"}),
        (",task\n0,x\n", {"column 1": "0", "task": "x"}),
    ],
)
def test_a_header_is_not_taken_for_a_title(tmp_path, text, first):
    assert read(tmp_path, text, "f.csv")[0] == first


def test_a_usual_name_wins_over_other_rows(tmp_path):
    assert read(tmp_path, {"test": ROWS, "few_shot": ROWS[:1]}) == ROWS


def test_no_row_is_dropped_for_what_it_says(tmp_path):
    rows = read(tmp_path, "question,answer\nTotal,1\nWhich question?,answer\n", "f.csv")
    assert [row["question"] for row in rows] == ["Total", "Which question?"]
