"""What a kernel holds beside its memory is copied exactly, or is named and cut."""

import sqlite3
from contextlib import closing

import pytest
from support import SPIN, linux_only, printed

from dart_exec import ExecutorError

pytestmark = linux_only

CRASH = "__import__('os').abort()"
TABLE = """
import sqlite3
db = sqlite3.connect('a.db'); db.execute('pragma cache_size = 5'); {}
db.execute('create table t(x, pad)')
db.executemany('insert into t values(1, ?)', [('p' * 200,)] * 2000); db.commit()
"""
COUNT = "db.execute('select x, count(*) from t group by x').fetchall()"
UPDATE = "db.execute('update t set x = x + 1')"
LOOK = """
other = sqlite3.connect('a.db', timeout=0)
try: print(other.execute('select sum(x) from t').fetchall())
except sqlite3.OperationalError as error: print(error)
other.close()"""

# Each is a cell that makes something, one that changes it, and one that shows and changes it.
COPIED = {
    "a buffered file": (
        "f = open('f', 'w+'); f.write('a')",
        "f.write('b' * 20_000)",
        "f.write('c'); f.seek(0); f.read()",
    ),
    "an appended file": (
        "f = open('f', 'a'); f.write('a')",
        "f.write('b' * 20_000)",
        "f.write('c'); f.flush(); open('f').read()",
    ),
    "a file that is renamed": (
        "import os; f = open('f', 'w'); f.write('a')",
        "f.close(); os.rename('f', 'g')",
        "f.write('c'); f.flush(); open('f').read()",
    ),
    "a file being read": (
        "import os; open('f', 'w').write('abcdef'); f = open('f', 'rb', 0); g = os.dup(f.fileno())",
        "f.read(2); os.remove('f')",
        "f.read(1), os.read(g, 1)",
    ),
    "a file with two readers": (
        "import os; open('f', 'w').write('abcdef'); f, g = (open('f', 'rb', 0) for _ in 'fg')",
        "os.remove('f')",
        "f.read(1), g.read(2)",
    ),
    "a file in a folder that is removed": (
        "import os, shutil; os.mkdir('d'); f = open('d/f', 'w'); f.write('a')",
        "shutil.rmtree('d')",
        "f.write('c'); f.flush(); open('d/f').read()",
    ),
    "a mapped file with a line break in its name": (
        "import mmap; f = open('a\\nb', 'w+b', 0); f.write(b'a'); m = mmap.mmap(f.fileno(), 1)",
        "m[0] = 7",
        "m[0] += 1; f.seek(0); f.read()",
    ),
    "a shelf": (
        "import dbm.dumb, shelve; shelf = shelve.Shelf(dbm.dumb.open('s')); shelf['a'] = 100",
        "shelf['a'] = shelf['b'] = 25; shelf.sync()",
        "shelf['a'] += 1; shelf.close(); dict(shelve.open('s'))",
    ),
    "a temporary file": (
        "import tempfile; f = tempfile.TemporaryFile(buffering=0); f.write(b'a')",
        "f.seek(0); f.write(b'bbb')",
        "f.write(b'c'); f.seek(0); f.read()",
    ),
    "a mapped file": (
        "import mmap; f = open('f', 'w+b'); f.truncate(2); m = mmap.mmap(f.fileno(), 2); f.close()",
        "m[0] = 7",
        "m[1] += 1; m[:], open('f', 'rb').read()",
    ),
    "a file mapped for reading": (
        "import mmap; f = open('f', 'w+b', 0); f.write(b'ab')\n"
        "views = [mmap.mmap(f.fileno(), 2, access=how) for how in (1, 3)]",
        "f.seek(0); f.write(b'x')",
        "[view[:1] for view in views]",
    ),
    "shared memory": (
        "import mmap, multiprocessing as mp; m, v = mmap.mmap(-1, 1), mp.Value('i')",
        "m[0] = 7; v.acquire(); v.value = 7",
        "m[0] += 1; v.value += 1; m[0], v.value",
    ),
    "named shared memory": (
        "from multiprocessing.shared_memory import SharedMemory as S; m = S(create=True, size=1)",
        "m.buf[0] = 7",
        "m.buf[0] += 1; same = S(m.name); same.buf[0]",
    ),
    "a pipe": (
        "import os; r, w = os.pipe(); os.write(w, b'abc')",
        "os.read(r, 1); os.write(w, b'd')",
        "os.close(w); open(r).read()",
    ),
    "a process queue and pipe": (
        "import multiprocessing as mp; q, (a, b) = mp.Queue(), mp.Pipe()\n"
        "for n in range(3): q.put(n); a.send(n)\n"
        "import time\nwhile q._buffer or q.empty(): time.sleep(0.01)",
        "q.get(); b.recv(); a.send(9)",
        "b.send(5); q.get(), b.recv(), a.recv()",
    ),
    "an event loop": (
        "import asyncio; loop = asyncio.new_event_loop()",
        "loop.close()",
        "loop.run_until_complete(loop.run_in_executor(None, abs, -1))",
    ),
    "a child that has ended": (
        "import os, subprocess; p = subprocess.Popen('echo hi; exit 3', shell=True, stdout=-1)\n"
        "os.waitid(os.P_PID, p.pid, os.WEXITED | os.WNOWAIT);",
        "p.communicate()",
        "p.communicate()[0], p.returncode",
    ),
    "a lock": (
        "import fcntl; f = open('f', 'w'); fcntl.flock(f, fcntl.LOCK_EX)\n"
        "def is_free():\n    try: return not fcntl.flock(open('f'), 6)  # Exclusive, at once.\n"
        "    except BlockingIOError: return False",
        "f.close()",
        "is_free(), f.close(), is_free()",
    ),
    "a copy of stdout": ("import os; out = os.dup(1)", "os.close(out)", "os.write(out, b'hi')"),
    "an idle database": (TABLE.format(""), f"{UPDATE}; db.commit(); {UPDATE}", COUNT),
    "a transaction": (TABLE.format("") + UPDATE, f"db.commit(); {UPDATE}", f"{LOOK}; {COUNT}"),
    "a write-ahead log": (
        TABLE.format("db.execute('pragma journal_mode = wal')"),
        f"{UPDATE}; db.commit(); db.close()",
        f"{LOOK}; {UPDATE}; db.commit(); db.close(); db = sqlite3.connect('a.db'); {COUNT}",
    ),
    "a log that is yet to be applied": (
        TABLE.format("db.execute('pragma journal_mode = wal')")
        + "import os; os.system('cp a.db b; cp a.db-wal b-wal'); db = sqlite3.connect('b')",
        f"{UPDATE}; db.commit()",
        COUNT,
    ),
    "an attached database": (
        TABLE.format("") + "db = sqlite3.connect(':memory:'); db.execute('attach \"a.db\" as a')",
        f"{UPDATE}; db.commit()",
        f"{UPDATE}; db.commit(); {COUNT}",
    ),
}


@pytest.mark.parametrize("kind", COPIED)
def test_a_rollback_and_a_branch_have_it_as_it_was(default, kind):
    make, change, show = COPIED[kind]
    with default.session() as oracle:
        expected = printed(oracle, f"{make}\n{show}")
    with default.session() as session:
        printed(session, make)
        result = session.run(f"{change}\nprint('changed')\n{CRASH}")
        assert (result.stdout, result.recovery) == ("changed\n", "rolled_back")
        assert result.notice.endswith("Variables are as they were before this cell.")
        with session.fork() as branch, session.fork() as sibling:
            printed(session, show)
            session.run(change)
            assert printed(branch, show) == printed(sibling, show) == expected
    with default.session() as session:
        printed(session, make)
        with session.fork() as branch:
            branch.run(change)
        assert printed(session, show) == expected


# Each is a cell that makes a tie, the tie's name, a change, and a use that must then raise.
TIES = {
    "a child": (
        "import subprocess; p = subprocess.Popen(['cat'], stdin=-1, stdout=-1)",
        "a running process",
        "",
        "assert p.wait() == 0",
    ),
    "an eventfd": (
        "import select, ctypes, os; fd = ctypes.CDLL(None).eventfd(1, 0)",
        "eventfd",
        "",
        "os.read(fd, 8)",
    ),
    "a large temporary file": (
        "import tempfile; f = tempfile.TemporaryFile(); f.truncate(2**26)",
        "a temporary file",
        "f.write(b'x')",
        "f.read(1)",
    ),
}


@pytest.mark.parametrize("kind", TIES)
def test_a_tie_is_interrupted_or_else_cut_and_named(default, kind):
    make, name, change, use = TIES[kind]
    with default.session() as session:
        printed(session, f"kept = 1; {make}")
        with pytest.raises(ExecutorError, match=name):
            session.fork()
        result = session.run(f"kept = 2; {change}\n{CRASH}")
        assert (result.recovery, name in result.notice) == ("rolled_back", True)
        assert session.run(use).status == "error"
        assert printed(session, "kept") == "1"
        assert name not in session.run(CRASH).notice
        session.fork().close()
        printed(session, make)
        assert session.run(SPIN, 0.1).recovery == "interrupted"


def test_a_file_too_large_to_back_up_is_cut_only_if_the_stopped_cell_changed_it(default):
    with default.session() as session:
        printed(session, "f = open('big', 'w+b', 0); f.truncate(2**26)")
        with session.fork() as branch:
            assert printed(branch, "f.write(b'b')") == "1"
        assert "big" not in session.run(CRASH).notice
        assert printed(session, "f.read(1)") == r"b'\x00'"
        assert "the open file big" in session.run(f"f.truncate(2**26 + 1); {CRASH}").notice
        assert session.run("f.write(b'x')").exception == "OSError"


@pytest.mark.parametrize(("mode", "end"), [("delete", ""), ("wal", "db.commit()")])
def test_a_database_too_large_to_back_up_keeps_its_own_journals(default, mode, end):
    with default.session() as session:
        printed(session, TABLE.format(f"db.execute('pragma journal_mode = {mode}')"))
        printed(session, "db.execute('create table big as select zeroblob(34000000)');")
        printed(session, "db.execute('pragma wal_checkpoint(truncate)').fetchall();")
        printed(session, f"db.execute('update t set x = 5 where rowid < 50'); {end}")
        change = f"db.execute('update t set x = 9'); {end and 'db.commit()'}"
        checkpoint = end and "db.execute('pragma wal_checkpoint')"
        assert "the open file a.db" in session.run(f"{change}\n{checkpoint}\n{CRASH}").notice
        rows = printed(session, f"db.close(); db = sqlite3.connect('a.db'); {COUNT}")
        assert rows == ("[(9, 2000)]" if end else "[(1, 2000)]")


def test_trimming_leaves_an_older_database_its_journal(open_executor):
    with open_executor(max_scratch_mb=2).session() as session:
        printed(session, TABLE.format("") + "db.close()")
        code = f"db = sqlite3.connect('a.db'); db.execute('pragma cache_size = 5'); {UPDATE}\n"
        result = session.run(code + "db.execute('insert into t values(0, zeroblob(3000000))')")
        assert "what it added was deleted" in result.notice
        assert printed(session, f"db = sqlite3.connect('a.db'); {COUNT}") == "[(1, 2000)]"


GROW = "db.execute('insert into t values(0, zeroblob(3000000))'); db.commit(); db.close()"


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_trimming_leaves_whole_an_older_database_that_has_grown(open_executor, mode, tmp_path):
    with open_executor(max_scratch_mb=2).session() as session:
        printed(session, TABLE.format(f"db.execute('pragma journal_mode = {mode}')") + "db.close()")
        assert session.run(f"db = sqlite3.connect('a.db'); {GROW}").status == "crashed"
        # To recover from a write-ahead log takes room, which the full folder does not have.
        for name in printed(session, "import glob; print(*glob.glob('a.db*'))").split():
            (tmp_path / name).write_bytes(session.read(name))
    with closing(sqlite3.connect(tmp_path / "a.db")) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        counts = db.execute("select x, count(*) from t group by x").fetchall()
        # On a busy machine the cell is stopped before it has committed its own row.
        assert counts in ([(1, 2000)], [(0, 1), (1, 2000)])


def test_a_child_that_an_interrupt_ends_does_not_report_success(default):
    # On one core, the child dies before a kernel of the lowest priority wakes.
    code = """
import os, subprocess
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
child = subprocess.Popen(['sleep', '9'])
os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))"""
    with default.session() as session:
        printed(session, code)
        session.run("child.wait()", timeout=0.1)
        assert int(printed(session, "child.wait()")) < 0


def test_a_snapshot_keeps_no_pipe_open(default):
    with default.session() as session:
        printed(session, "import subprocess; p = subprocess.Popen(['cat'], stdin=-1, stdout=-1)")
        assert printed(session, "p.communicate(b'hi')[0]") == "b'hi'"


@pytest.mark.local
def test_a_file_outside_the_folder_is_shared_only_for_appending(open_executor, tmp_path):
    with open_executor(write_paths=[tmp_path]).session() as session:
        printed(session, f"log = open({str(tmp_path / 'log')!r}, 'a'); log.write('a')")
        with session.fork() as branch:
            printed(branch, "log.write('b'); log.close()")
        printed(session, "log.write('p'); log.close()")
        assert (tmp_path / "log").read_text() == "abp"
        printed(session, f"out = open({str(tmp_path / 'out')!r}, 'w')")
        with pytest.raises(ExecutorError, match="the open file out"):
            session.fork()


def test_a_rollback_does_not_undo_the_callers_write(default):
    with default.session() as session:
        printed(session, "f = open('f', 'w')")
        session.fork().close()
        session.write("f", "the caller's")
        session.run(CRASH)
        assert session.read("f") == b"the caller's"
