"""Values and folders as pandas, `datasets` and spreadsheets save them."""

import pytest

from dart_exec import InputError
from dart_exec.datasets.io.chats import samples_in, with_samples
from dart_exec.datasets.io.columns import required
from dart_exec.datasets.io.reference import ReferenceReader
from dart_exec.datasets.io.row import Row
from dart_exec.datasets.io.source import open_source


def row(value):
    return Row(0, "line 2", {"a": value})


def references_of(row, field):
    return ReferenceReader(field, [row]).read(row).answers


def test_a_list_in_a_list_is_the_samples_of_one_request():
    assert samples_in([["a", "b"]]) == ["a", "b"]
    assert with_samples([["a", "b"]], ["c", "d"]) == [["c", "d"]]
    assert samples_in([["-1.5", "False"], ["-0.2", "True"]]) == []  # These are likelihoods.


def test_lists_as_pandas_writes_them():
    chat, texts = [{"role": "assistant", "content": "\\boxed{1}", "name": None}], ["it's", "\\pi"]
    assert samples_in(required(row(str(chat)), "a")) == [chat]
    assert samples_in(str(texts)) == references_of(row(str(texts)), "a:any") == texts
    assert references_of(row("[1, 2]"), "a") == ["[1, 2]"]


@pytest.mark.parametrize("value", ["['1' '2']", "[{'role': 'user'}\n {'role': 'assistant'}]"])
def test_a_list_as_numpy_prints_it_is_not_one_text(value):
    with pytest.raises(InputError, match="as NumPy prints it"):
        required(row(value), "a")


@pytest.mark.parametrize("value", ["NaN", "#N/A", "#DIV/0!", "#NAME?"])
def test_a_missing_value_is_no_reference(value):
    with pytest.raises(InputError, match="holds no answer"):
        references_of(row(value), "a")


def test_saved_splits_of_any_name_are_not_mixed(tmp_path):
    (tmp_path / "dataset_dict.json").write_text("{}")
    for split in "aime24", "aime25":
        (tmp_path / split).mkdir()
        (tmp_path / split / "data-00000-of-00001.arrow").touch()
    with pytest.raises(InputError, match="several splits: aime24, aime25"), open_source(tmp_path):
        pass


def test_a_decimal_comma_is_pointed_out_once(tmp_path, caplog):
    (tmp_path / "f.csv").write_text("question;answer\np;1\nq;2,5\nr;3,5\n")
    with open_source(tmp_path / "f.csv") as source:
        assert [each.data["answer"] for each in source.rows()] == ["1", "2,5", "3,5"]
    [message] = caplog.messages
    assert "line 3: if '2,5' is a decimal" in message
