import datetime
import gzip
import io
import json
import random
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest

from dart_exec import InputError
from dart_exec.datasets.io import reader as rows_module
from dart_exec.datasets.io.reader import encode, read_rows

ROWS = [{"id": n, "text": f'π {n}\u2028 "[{{,\\', "more": [1, {"a": None}]} for n in range(3)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
ARRAY = json.dumps(ROWS, indent=1, ensure_ascii=False)


def read(tmp_path, data):
    (tmp_path / "f").write_bytes(data)
    with (tmp_path / "f").open("rb") as stream:
        return list(read_rows(stream, "f"))


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", [LINES, ARRAY], ids=["lines", "array"])
def test_files_as_people_save_them(tmp_path, text, encoding, pack):
    for saved in (text.rstrip(), "\n" + text.replace("\n", "\r\n \r\n"), text.replace("\n", "\r")):
        assert [row.data for row in read(tmp_path, pack(saved.encode(encoding)))] == ROWS


def test_an_array_reads_the_same_in_any_pieces(tmp_path, monkeypatch):
    rng = random.Random(3)
    rows = [{"t": "".join(rng.choices('"\\[]{},a\n', k=rng.randrange(9)))} for _ in range(300)]
    for size in (1, 2, 7):
        monkeypatch.setattr(rows_module, "_PIECE", size)
        assert [row.data for row in read(tmp_path, json.dumps(rows).encode())] == rows


def test_parquet_values_become_json(tmp_path):
    [row] = read(tmp_path, parquet([{"day": datetime.date(2020, 1, 2), "blob": b"hi", "n": [1]}]))
    assert encode(row.data) == b'{"day": "2020-01-02", "blob": "aGk=", "n": [1]}'


def test_a_bad_row_has_its_line_and_the_rest_go_on(tmp_path):
    rows = read(tmp_path, b'{"a": 1}\n\n{"a": \n7\n{"a": "\xe9"}\n{"a": 2}')
    assert [row.place for row in rows if row.fault] == ["line 3", "line 4", "line 5"]
    assert rows[-1].data == {"a": 2}
    rows = read(tmp_path, b'[\n{"a":\n1},\n{a: 1},\n{"a": 2},\n]')
    assert [(row.place, bool(row.fault)) for row in rows] == [
        ("line 2", False),
        ("line 4", True),
        ("line 5", False),
    ]


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(LINES.encode())[:-9],
        b'[{"a": 1}, {"a',
        b'[{"a": 1}] 5',
        parquet([{"a": 1}])[:-9],
    ],
    ids=range(4),
)
def test_a_damaged_file_is_an_error(tmp_path, data):
    with pytest.raises(InputError):
        read(tmp_path, data)


@pytest.mark.parametrize("form", ["lines", "array"])
def test_memory_is_flat(tmp_path, form):
    def peak(n):
        lines = [json.dumps({"text": "x" * 500})] * n
        (tmp_path / "f").write_text("\n".join(lines) if form == "lines" else f"[{','.join(lines)}]")
        with (tmp_path / "f").open("rb") as stream:
            tracemalloc.start()
            assert sum(1 for _ in read_rows(stream, "f")) == n
            _, size = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        return size

    assert peak(10_000) < 1.2 * peak(1000)


def test_parquets_nanoseconds_and_missing_numbers(tmp_path):
    file, nan = io.BytesIO(), float("nan")
    times = pyarrow.array([1], pyarrow.timestamp("ns"))
    pyarrow.parquet.write_table(pyarrow.table({"at": times, "n": [{"a": [nan]}]}), file)
    written = json.loads(encode(read(tmp_path, file.getvalue())[0].data))
    assert (written["at"][-10:], written["n"]) == (".000000001", {"a": [None]})


def test_a_log_line_at_the_top_is_a_bad_row_not_an_array(tmp_path):
    assert [row.data for row in read(tmp_path, b'[INFO] saved\n{"a": 1}')] == [{}, {"a": 1}]


def test_parquets_nested_values(tmp_path):
    file, time = io.BytesIO(), pyarrow.timestamp("ns")
    columns = {
        "a": pyarrow.array(
            [{"at": [1, None], "n": 2}],
            pyarrow.struct({"at": pyarrow.list_(time), "n": pyarrow.int8()}),
        ),
        "b": pyarrow.array([[("k", 1)]], pyarrow.map_(pyarrow.string(), time)),
        "c": pyarrow.array(
            [[("k", float("nan"))]], pyarrow.map_(pyarrow.string(), pyarrow.float64())
        ),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), file)
    at = "1970-01-01 00:00:00.000000001"
    line = encode(read(tmp_path, file.getvalue())[0].data)
    assert json.loads(line.replace(b"01T00", b"01 00")) == {  # With pandas installed, it has a T.
        "a": {"at": [at, None], "n": 2},
        "b": [["k", at]],
        "c": [["k", None]],
    }
