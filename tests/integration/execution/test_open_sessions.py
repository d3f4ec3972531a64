"""A session's set-up, and the values and files that go in and out of it."""

import asyncio
import os
import subprocess
import sys
import threading
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from support import ROOT, SPIN, cell, linux_only, output, printed

from dart_exec import ConfigError, InputError
from dart_exec.guest.values import MAX_BYTES

SET_UP = {
    "variables": {"rows": [1, 2]},
    "files": {"data/in.txt": "given"},
    "preamble": "total = double(sum(rows)); print('unseen')",
    "functions": {"double": lambda n: 2 * n},
}
SPOIL = "rows.clear(); total = 0; open('data/in.txt', 'w').write('spoilt');"
LOOK = "rows, total, open('data/in.txt').read(), double(1)"
FRESH = "([1, 2], 6, 'given', 2)"


class OnlyHere:
    pass


def test_the_set_up_is_there_unseen_and_again_when_step_starts_afresh(executor):
    with executor.session(**SET_UP) as session:
        assert session.read("data/in.txt") == b"given"
        session.step(cell(SPOIL))
        assert session.step(cell(LOOK)) == output(FRESH)


def test_the_set_up_comes_again_for_each_fresh_cell_also_in_a_branch(open_executor, kernel):
    with open_executor(kernel=kernel, state="fresh").session(**SET_UP) as session:
        session.run(SPOIL)
        assert session.read("data/in.txt") == b"spoilt"
        assert printed(session, LOOK) == FRESH
        with session.fork() as branch:
            branch.run(SPOIL)
            assert printed(branch, LOOK) == FRESH


def test_the_set_ups_files_replace_whatever_a_cell_put_in_their_way(open_executor, tmp_path):
    (tmp_path / "a").write_text("outside")
    with open_executor(state="fresh").session(files={"d/a": "given"}) as session:
        for code in (
            "os.makedirs('d/a/b')",
            "open('d', 'w')",
            f"os.symlink({str(tmp_path)!r}, 'd')",
            f"os.mkdir('d'); os.symlink({str(tmp_path / 'a')!r}, 'd/a')",
        ):
            printed(session, f"import os, shutil; shutil.rmtree('d'); {code}")
            assert session.evaluate("open('d/a').read()").value == "given"
    assert (tmp_path / "a").read_text() == "outside"


def test_a_long_chain_of_links_is_bad_input(default):
    with default.session() as session:
        printed(session, "import os\nfor n in range(1100): os.symlink(str(n + 1), str(n))")
        with pytest.raises(InputError):
            session.read("0")


def test_the_set_up_comes_again_after_a_reset(open_executor):
    with open_executor(kernel="jupyter").session(**SET_UP) as session:
        session.run(
            "import os\nif os.path.exists('once'): os._exit(1)\nopen('once', 'w')\n" + SPOIL
        )
        session.run("os._exit(1)")
        result = session.run(LOOK)
        assert (result.recovery, result.stdout) == ("reset", FRESH + "\n")


def test_a_tool_takes_the_same_set_up_and_shows_its_session(default):
    with default.tool(**SET_UP) as tool:
        tool(SPOIL)
        assert tool.session.evaluate("total").value == 0
        tool.reset()
        assert tool(LOOK) == FRESH


@pytest.mark.parametrize(
    ("set_up", "error", "why"),
    [
        ({"variables": {"not a name": 1}}, InputError, "'not a name'"),
        ({"variables": {"a": 1, "lock": threading.Lock()}}, TypeError, "variable lock .* pickled"),
        ({"variables": {"mine": OnlyHere()}}, ConfigError, "(?s)Setting mine .*No module named"),
        ({"files": {"../up": b""}}, InputError, "not inside"),
        ({"files": {"n": 5}}, TypeError, "a str or a Path"),
        ({"files": ["data.csv"]}, TypeError, "files must be a dict"),
        ({"preamble": "1 / 0"}, ConfigError, "(?s)session's preamble .*ZeroDivisionError"),
        ({"functions": [len]}, TypeError, "a dict of them"),
        ({"functions": {"f": len}, "variables": {"f": 1}}, InputError, "both a variable"),
        ({"functions": {"f": 5}}, TypeError, "not a function"),
    ],
)
def test_a_wrong_set_up_names_its_cause(default, set_up, error, why):
    with pytest.raises(error, match=why), default.session(**set_up) as session:
        session.run("1")


def test_values_go_in_and_come_out_and_survive_a_crash(session):
    value = {(1, b"\0"): [10**5000, Fraction(1, 3), Decimal("1.10"), {1j}, None, "é" * 2000]}
    session.set(value=value, array=np.eye(2, dtype="f4"))
    session.run("import os; os._exit(1)")
    result = session.evaluate("print('so far'); value;")
    assert (result.value, result.stdout, result.finished) == (value, "so far\n", False)
    array = session.evaluate("array * 2").value
    assert (array.dtype, array.tolist()) == (np.float32, [[2, 0], [0, 2]])


@pytest.mark.parametrize(
    ("code", "status", "reason", "text"),
    [
        ("[range(3)]", "ok", "range is not plain data", "[range(0, 3)]"),
        ("n = 1", "ok", "does not end in an expression", ""),
        ("exit(0); 1", "ok", "exited", ""),
        ("1 / 0", "error", "ZeroDivisionError", ""),
        ("import os; os._exit(0)", "crashed", "crashed", ""),
    ],
)
def test_no_value_is_told_from_none(default, code, status, reason, text):
    with default.session() as session:
        assert session.evaluate("None").no_value is None
        result = session.evaluate(code)
    assert (result.status, result.value, result.no_value.text) == (status, None, text)
    assert reason in result.no_value.reason


def test_a_table_is_a_value_and_an_argument_unless_the_caller_lacks_pandas(default, monkeypatch):
    days = pd.date_range("2020-03-28", periods=3, tz="Europe/Paris")
    table = pd.DataFrame({"day": days.date, "n": pd.array([1, None, 3])}, days)
    with default.session(variables={"table": table}, functions={"echo": lambda x: x}) as session:
        pd.testing.assert_frame_equal(session.evaluate("echo(table)", 60).value, table)
        monkeypatch.setitem(sys.modules, "pandas", None)
        result = session.evaluate("table")
    monkeypatch.undo()
    assert (result.status, result.value, result.no_value.text) == ("ok", None, repr(table))
    assert "pandas" in result.no_value.reason


def test_the_async_twins(default):
    async def scenario():
        async with default.session() as session:
            await session.aset(name="out")
            await session.awrite("in", b"abc")
            result = await session.aevaluate("open(name, 'w').write(open('in').read() * 2)")
            return result.value, await session.aread("out")

    assert asyncio.run(scenario()) == (6, b"abcabc")


def test_nothing_that_a_cell_makes_is_run_in_the_caller(default, tmp_path):
    code = f"""
class Trap(list):
    def __reduce__(self): return open, ({str(tmp_path / "sprung")!r}, "w")
Trap([1])"""
    value = default.session().evaluate(code).value
    assert (value, type(value), list(tmp_path.iterdir())) == ([1], list, [])


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("loop = []; loop.append(loop); loop", "contains itself"),
        ("['x' * 2**20] * 2**20", "larger than 256 MiB"),
        ("[None] * 2 * 10**7", "more than 16,000,000 items"),
        ("from fractions import *; Fraction(2**10**6 + 1, 2**10**6)", "too many digits"),
    ],
)
def test_a_value_past_a_limit_is_the_cells_error(default, code, why):
    with default.session() as session:
        result = session.evaluate(f"kept = 1; {code}", timeout=30)
        assert (result.status, result.exception, result.value) == ("error", "ValueError", None)
        assert why in result.error
        assert why in result.stderr
        assert why in result.no_value.reason
        assert session.evaluate("kept").value == 1


def test_a_value_that_cannot_enter_leaves_the_session_as_it_was(default):
    with default.session(max_memory_mb=20) as session:
        session.set(kept=1)
        with pytest.raises(InputError, match=r"(?s)Setting kept, mine failed.*No module named"):
            session.set(kept=2, mine=OnlyHere())
        with pytest.raises(InputError, match=r"(?s)Setting kept failed.*memory"):
            session.set(kept=np.broadcast_to(0, 10**7).tolist())
        with pytest.raises(InputError, match="too large"):
            session.set(kept=bytes(MAX_BYTES))
        assert session.evaluate("kept").value == 1


@pytest.mark.slow
def test_a_hundred_megabytes_pass_every_way(executor):
    data = os.urandom(1000) * 10**5
    with executor.session(max_memory_mb=2048, functions={"echo": lambda x: x}) as session:
        session.set(data=data)
        assert session.evaluate("echo(data)").value == data
        session.write("big", data)
        assert session.read("big") == data


@linux_only
def test_read_and_write_stay_inside_whatever_links_the_cell_made(default, tmp_path):
    (tmp_path / "secret").write_text("secret")
    with default.session(variables={"outside": str(tmp_path)}) as session:
        printed(
            session,
            "import os; os.symlink(outside, 'out'); os.symlink(outside + '/secret', 'file')\n"
            "os.symlink('loop', 'loop'); os.mkfifo('pipe'); os.mkdir('d'); os.symlink('d', 'in')",
        )
        for name in ("out/secret", "file", "out/new", "loop/x", "d", "/etc/passwd", "d/../../x"):
            for use in (session.read, lambda name: session.write(name, b"x")):
                with pytest.raises(InputError):
                    use(name)
        with pytest.raises(InputError, match="not a regular file"):
            session.read("pipe")
        with pytest.raises(FileNotFoundError, match="'none'"):
            session.read("none")
        for name in ("pipe", "in/a"):
            session.write(name, "é")
        assert session.read("pipe") == session.read("d/a") == "é".encode()
        with pytest.raises(InputError, match="the limit is 1"):
            session.read("d/a", max_bytes=1)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"secret": "secret"}


def test_a_write_is_not_undone_by_the_set_up_or_a_rollback(default):
    with default.session(files={"a": "given"}) as session:
        session.write("a", "written")
        session.run(SPIN, 0.05)
        assert printed(session, "open('a').read()") == "'written'"


def test_a_write_is_held_to_the_folders_limits(open_executor):
    with open_executor(max_file_mb=2, max_scratch_mb=3).session() as session:
        with pytest.raises(InputError, match="max_file_mb"):
            session.write("a", bytes(2**21 + 1))
        for _ in range(2):
            session.write("a", b"x" * 2**21)
        with pytest.raises(InputError, match="max_scratch_mb"):
            session.write("b", b"x" * 2**21)


@pytest.mark.local
def test_a_named_kernelspec_takes_files_but_no_values(open_executor):
    with open_executor(kernelspec="python3").session() as session:
        session.write("a", "1")
        with pytest.raises(InputError, match="named kernelspec"):
            session.evaluate("1")


@linux_only
@pytest.mark.slow
def test_a_short_fuzz_from_the_cells_side():
    command = [sys.executable, ROOT / "benchmarks/fuzz_values.py", "--cases", "150"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
