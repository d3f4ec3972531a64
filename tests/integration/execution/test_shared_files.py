"""A set-up's files that are given by path."""

import sqlite3
from contextlib import closing

import pytest
from support import eventually, linux_only

from dart_exec import CodeExecCfg, Executor, InputError
from dart_exec.kernels.sandbox import policy

READ = "open('in/data').read(5)"
CHANGE = """
import os
def is_refused(change):
    try:
        change('in/data')
    except OSError:
        return True
changes = [
    lambda name: open(name, 'a').close(),
    lambda name: os.truncate(name, 0),
    lambda name: os.open(name, os.O_TRUNC),
    lambda name: os.chmod(name, 0o600),
    lambda name: os.utime(name, (0, 0)),
    lambda name: os.utime(os.open(name, os.O_RDONLY)),
    lambda name: os.link(os.path.realpath(name), 'hard'),
    lambda name: os.remove(os.path.realpath(name)),
]
[is_refused(change) for change in changes]
"""


@pytest.fixture(scope="module", params=["Landlock", "namespaces", "Jupyter"])
def confined(request, tmp_path_factory):
    kernel = "jupyter" if request.param == "Jupyter" else "fork"
    limits = {"max_file_mb": 1, "max_scratch_mb": 1, "timeout": 30}
    cfg = CodeExecCfg(kernel=kernel, preload=[], scratch_dir=tmp_path_factory.mktemp("s"), **limits)
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "namespaces":
            if not policy.namespaces_work():
                pytest.skip("needs user namespaces")
            patch.setenv(policy.ABI_VARIABLE, "0")
        with Executor(cfg) as executor:
            yield executor


@pytest.fixture
def data(tmp_path):
    (path := tmp_path / "data").write_text("given" * 10**6)
    return path


def state_of(folder):
    return {path: (path.read_bytes(), path.stat().st_ctime_ns) for path in folder.iterdir()}


@linux_only
def test_it_is_read_in_place_by_its_own_sessions_and_never_changed(confined, data):
    before = state_of(data.parent)
    with confined.session(files={"in/data": data}) as session:
        assert session.read("in/data") == data.read_bytes()
        with pytest.raises(InputError, match="the limit is 9"):
            session.read("in/data", max_bytes=9)
        assert session.evaluate(CHANGE).value == [True] * 8
        assert session.evaluate("os.stat('in/data').st_ino").value == data.stat().st_ino
        session.run("held = open('in/data', 'rb', 0); held.read(1)")
        with confined.session() as other:
            result = other.run(f"open({str(data)!r})")
            assert result.exception in ("PermissionError", "FileNotFoundError")
        with session.fork() as branch:
            branch.run("os._exit(1)")
            assert branch.evaluate(f"{READ}, held.read(2)").value == ("given", b"iv")
            branch.step("```python\nos.remove('in/data')\n```\n")
            assert "given" in branch.step(f"```python\n{READ}\n```\n")  # It starts afresh.
    assert state_of(data.parent) == before


@linux_only
def test_what_takes_its_name_does_not_go_through_the_link(confined, data):
    with confined.session(files={"in/data": data}) as session:
        # A branch that is made by a replay has the link again, before it gets its parent's files.
        link = f"os.symlink({str(data)!r}, 'in/data')"
        session.run(f"import os; os.remove('in/data'); {link}")
        session.write("in/data", "mine")
        with session.fork() as branch:
            assert branch.evaluate(READ).value == "mine"
    assert data.read_text() == "given" * 10**6


@linux_only
@pytest.mark.parametrize("mode", ["DELETE", "WAL", "PERSIST"])
def test_a_database_can_be_queried_and_not_altered(confined, tmp_path, mode):
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as ours:
        ours.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE t AS SELECT 7 AS n")
        before = state_of(tmp_path)
        preamble = "import sqlite3; db = sqlite3.connect('a.db', isolation_level=None)"
        with confined.session(files={"a.db": tmp_path / "db"}, preamble=preamble) as session:
            assert "readonly" in session.run("db.execute('DELETE FROM t')").error
            with session.fork() as branch:
                assert branch.evaluate("db.execute('SELECT n FROM t').fetchall()").value == [(7,)]
        assert state_of(tmp_path) == before


@linux_only
@pytest.mark.parametrize(("sandbox", "n_copies"), [("off", 2), ("require", 1)])
def test_cells_get_a_copy_if_they_could_write_to_it(data, tmp_path_factory, sandbox, n_copies):
    before, scratch = state_of(data.parent), tmp_path_factory.mktemp("scratch")
    cfg = CodeExecCfg(sandbox=sandbox, write_paths=[data.parent], scratch_dir=scratch, preload=[])
    with Executor(cfg) as executor:
        sessions = [executor.session(files={"in/data": data}) for _ in range(2)]
        assert [each.evaluate(READ).value for each in sessions] == ["given"] * 2
        assert len(list(scratch.glob("*/data"))) == n_copies
        sessions[0].run(CHANGE)
        sessions[1].close()
        assert eventually(lambda: len(list(scratch.glob("*/data"))) == (sandbox == "require"))
    assert (state_of(data.parent), list(scratch.iterdir())) == (before, [])


def test_it_works_at_any_site_and_a_bad_path_is_named(default, tmp_path):
    (path := tmp_path / "data").write_text("given")
    with default.session(files={"in/data": path}) as session:
        session.write("more", path)
        assert session.evaluate(f"{READ}, open('more', 'r+').read()").value == ("given", "given")
    for bad, why in ((tmp_path, "is a folder"), (tmp_path / "none", "No such file")):
        with pytest.raises(InputError, match=f"'a' cannot be read from .*{bad.name}.*{why}"):
            default.session(files={"a": bad})


def test_a_file_that_has_gone_is_an_input_error(data):
    with Executor(CodeExecCfg(preload=[])) as executor:
        session = executor.session(files={"in/data": data})
        data.unlink()
        with pytest.raises(InputError, match="no longer there"):
            session.run("1")


def test_a_file_that_is_sent_has_the_usual_limit(data):
    with Executor(CodeExecCfg(preload=[], max_file_mb=1)) as executor:
        with pytest.raises(InputError, match=r"too large.*max_file_mb"):
            executor.session().write("a", data)
