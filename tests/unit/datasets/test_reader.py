import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import random
import tracemalloc
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from dart_exec import InputError
from dart_exec.datasets.io import json_rows as rows_module
from dart_exec.datasets.io.reader import InputFile
from dart_exec.datasets.io.row import encode
from dart_exec.datasets.io.source import open_source
from dart_exec.support import textio

ROWS = [{"id": n, "text": f'π {n}\u2028 "[{{,\\', "more": [1, {"a": None}]} for n in range(3)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
ARRAY = json.dumps(ROWS, indent=1, ensure_ascii=False)
WRAPPED = json.dumps({"version": 1, "data": ROWS}, indent=2)
INDENTED = "\n".join(json.dumps(row, indent=2) for row in ROWS)


def read(tmp_path, data, name="f"):
    (tmp_path / "f").write_bytes(data)
    with (tmp_path / "f").open("rb") as stream:
        return list(InputFile(stream, Path(name)).rows())


def read_in_pieces(monkeypatch, size):
    for module in rows_module, textio:
        monkeypatch.setattr(module, "_PIECE", size)


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def arrow(rows, writer):
    file, table = io.BytesIO(), pyarrow.Table.from_pylist(rows)
    with writer(file, table.schema) as sink:
        sink.write_table(table)
    return file.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", [LINES, ARRAY, WRAPPED, INDENTED], ids=range(4))
def test_files_as_people_save_them(tmp_path, text, encoding, pack):
    for saved in (text.rstrip(), "\n" + text.replace("\n", "\r\n \r\n"), text.replace("\n", "\r")):
        assert [row.data for row in read(tmp_path, pack(saved.encode(encoding)))] == ROWS


def test_an_array_reads_the_same_in_any_pieces(tmp_path, monkeypatch):
    rng = random.Random(3)
    rows = [{"t": "".join(rng.choices('"\\[]{},a\n', k=rng.randrange(9)))} for _ in range(300)]
    for size in (1, 2, 7):
        read_in_pieces(monkeypatch, size)
        assert [row.data for row in read(tmp_path, json.dumps(rows).encode())] == rows


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_the_end_of_a_piece_is_not_taken_for_a_malformed_element(tmp_path, monkeypatch, indent):
    items = [{"a": [{"b": -1.5e-7}, {"c": [True, None, "é\n"]}]}, 12.5e30, {"d": {}}]
    text = json.dumps(items, indent=indent)
    for size in range(1, len(text)):
        read_in_pieces(monkeypatch, size)
        assert [json.loads(row.raw) for row in read(tmp_path, text.encode())] == items


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize("broken", ['"b": 1,}', '"b": "no end', '"b": [1', "'b': 1"])
def test_a_malformed_element_of_an_indented_array_costs_one_row(
    tmp_path, monkeypatch, broken, size
):
    read_in_pieces(monkeypatch, size)
    bad = {"b": 1, "inner": [{"c": 1}, {"c": 2}]}
    text = json.dumps([bad, {"a": 1}, bad], indent=2).replace('"b": 1', broken)
    rows = read(tmp_path, text.encode())
    assert [(row.data, row.fault[:8]) for row in rows] == [
        ({}, "not JSON"),
        ({"a": 1}, ""),
        ({}, "not JSON"),
    ]
    assert [row.place for row in rows] == ["line 2", "line 13", "line 16"]


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("layout", ["[%s, %s, %s]", "[\n%s, %s,\n%s\n]", "[%s,\n %s,\n %s]\n"])
def test_a_malformed_element_loses_and_invents_no_row(
    tmp_path, monkeypatch, layout, indent, place, size
):
    read_in_pieces(monkeypatch, size)
    rows = [{"a": n, "inner": [{"c": "],"}, {"c": 2}]} for n in range(3)]
    elements = [json.dumps(row, indent=indent) for row in rows]
    elements[place], rows[place] = elements[place].replace('"a"', "a"), {}
    assert [row.data for row in read(tmp_path, (layout % tuple(elements)).encode())] == rows


def test_an_array_that_is_cut_short_is_refused_with_the_place(tmp_path):
    with pytest.raises(InputError, match=r"line 1: .* malformed, from '\{b: 2"):
        read(tmp_path, b'[{"a": 1}, {b: 2')


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("n_before", [1, 5000])
@pytest.mark.parametrize(
    ("name", "start", "line"),
    [("f", "", '{"a": "é"}\n'), ("f", "[", '{"a": "é"},\r\n'), ("f.csv", "a", "é\n")],
)
def test_a_stray_byte_is_an_error_that_gives_its_line(tmp_path, name, start, line, n_before, pack):
    data = (start + line * n_before).encode() + line.encode("latin-1") + line.encode()
    with pytest.raises(InputError, match=f"line {n_before + 1}: the byte 0xe9 is not valid utf-8"):
        read(tmp_path, pack(data), name)


def test_concatenated_arrays_are_one_file(tmp_path):
    assert [row.data for row in read(tmp_path, f"{ARRAY}\n{ARRAY}".encode())] == ROWS * 2


def test_parquet_values_become_json(tmp_path):
    [row] = read(tmp_path, parquet([{"day": datetime.date(2020, 1, 2), "blob": b"hi", "n": [1]}]))
    assert encode(row.data) == b'{"day": "2020-01-02", "blob": "aGk=", "n": [1]}'


def test_a_bad_row_has_its_line_and_the_rest_go_on(tmp_path):
    rows = read(tmp_path, b'{"a": 1}\n\n{"a": \n7\n{"a": "\\x"}\n{"a": 2}')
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
        zstd(LINES.encode() * 99)[:-9],
        lzma.compress(LINES.encode())[:-9],
        b"PK\x03\x04 a workbook",
        b'{\n"a": 1,\n',
        b'[{"a": 1}, {"a',
        b'[{"a": 1}] 5',
        parquet([{"a": 1}])[:-9],
    ],
    ids=range(8),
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
            assert sum(1 for _ in InputFile(stream, Path("f")).rows()) == n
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


TABLE = [
    {"id": "007", "problem": 'π, "x";\ty\nz', "answer": ""},
    {"id": "2", "problem": "b", "answer": "4"},
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "delimiter", "lead"),
    [("f.csv", ",", ""), ("f.CSV", ";", "\r\n"), ("f.csv", ";", "sep=;\r\n"), ("f.tsv", "\t", "")],
)
def test_tables_as_spreadsheets_save_them(tmp_path, name, delimiter, lead, encoding):
    text = io.StringIO()
    cells = [[*TABLE[0], ""], *([*row.values(), ""] for row in TABLE), [""] * 4]
    csv.writer(text, delimiter=delimiter).writerows(cells)
    assert [
        r.data for r in read(tmp_path, (lead + text.getvalue()).encode(encoding), name)
    ] == TABLE


def test_a_table_is_not_misread_in_silence(tmp_path):
    rows = read(tmp_path, b"a,b\n1,2,3\n\xef\xbb\xbfa,b\n4,5\n", "f.csv")
    assert [(row.place, row.data) for row in rows] == [
        ("line 2", {}),
        ("line 4", {"a": "4", "b": "5"}),
    ]
    for data, words in ((b'a,b\n"1,2\n3,4\n', "line 2"), (b"a,a\n1,2\n", "twice")):
        with pytest.raises(InputError, match=words):
            read(tmp_path, data, "f.csv")


@pytest.mark.parametrize("writer", [pyarrow.ipc.new_file, pyarrow.ipc.new_stream])
def test_arrow(tmp_path, writer):
    assert [row.data for row in read(tmp_path, arrow(TABLE, writer))] == TABLE


def test_an_oversized_line_is_one_bad_row(tmp_path, monkeypatch):
    monkeypatch.setattr(rows_module, "MAX_ROW_CHARS", 10)
    rows = read(tmp_path, b'{"a": 1}\n{"a": "%s"}\n{"a": 2}' % (b"x" * 50))
    assert [(row.place, row.data) for row in rows][1:] == [("line 2", {}), ("line 3", {"a": 2})]


def test_a_folder_of_shards_is_one_file_and_a_mixed_one_is_refused(tmp_path):
    for n in (10, 9):
        (tmp_path / f"train-{n}.arrow").write_bytes(arrow([{"n": n}], pyarrow.ipc.new_stream))
    for name in ("state.json", "dataset_info.json", "cache-1.arrow", "README.md"):
        (tmp_path / name).write_text("{}")
    with open_source(tmp_path) as source:
        assert [(row.index, row.data["n"]) for row in source.rows()] == [(0, 9), (1, 10)]
    (tmp_path / "test-0.arrow").touch()
    with pytest.raises(InputError, match="several splits: test, train"), open_source(tmp_path):
        pass
