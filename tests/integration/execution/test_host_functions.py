"""Cells call the caller's functions."""

import asyncio
import contextvars
import itertools
import json
import subprocess
import threading
import time
import urllib.error

import pydantic
import pytest
from support import SPIN, cells_processes, eventually, linux_only, printed

from dart_exec import ConfigError, ExecutorError, Finish


def search(query: str, limit: int = 2) -> list:
    """Find the pages that mention it."""
    return [query] * limit


def finish(value):
    raise Finish(value)


def counter():
    numbers = itertools.count(1)
    return lambda: next(numbers)


def test_it_is_a_plain_function_with_help_and_the_dict_is_read_at_each_cell(session):
    session.functions["search"] = search
    assert printed(session, "search((1, b'a'), limit=1)") == "[(1, b'a')]"
    shown = printed(session, "help(search)")
    assert "search(query: str, limit: int = 2) -> list\n    Find the pages" in shown
    session.run("kept = search")
    del session.functions["search"]
    assert session.run("search('a')").exception == "NameError"
    assert session.run("kept('a')").error == "NameError: The function 'search' is not available."


def test_it_runs_in_the_waiting_thread_or_task_with_its_context(default):
    user = contextvars.ContextVar("user")

    async def later():
        await asyncio.sleep(0)
        return user.get()

    functions = {"now": user.get, "later": later, "thread": threading.get_ident}
    functions["task"] = lambda: id_of_task()

    async def id_of_task():
        return id(asyncio.current_task())

    async def scenario():
        user.set("async")
        result = await session.aevaluate("now(), later(), task()")
        assert result.value == ("async", "async", id(asyncio.current_task()))
        assert session.evaluate("later()").value == "async"  # It blocks a running event loop.

    with default.session(functions=functions) as session:
        user.set("sync")
        assert session.evaluate("now(), later()").value == ("sync", "sync")
        assert session.evaluate("thread()").value == threading.get_ident()
        asyncio.run(scenario())


def test_a_cells_threads_can_call_it_and_its_processes_cannot(session):
    session.functions["square"] = lambda n: n * n
    code = "from concurrent.futures import *\nwith ThreadPoolExecutor(4) as pool:\n"
    code += "  results = pool.map(square, range(20)); first = square(9)\nfirst, list(results)"
    assert session.evaluate(code).value == (81, [n * n for n in range(20)])
    code = "import os\nif not os.fork(): square(2)\nos.wait();"
    assert "child process" in session.run(code).stderr


def test_its_time_is_not_the_cells_and_its_worker_is_free(open_executor):
    executor = open_executor(max_n_workers=1)

    def ask(code):
        time.sleep(0.7)
        with executor.session() as inner:
            return inner.evaluate(code).value

    for company in ("", "import threading; threading.Timer(60, int).start()\n"):
        with executor.session(functions={"ask": ask}) as session:
            result = session.evaluate(company + "ask('6 * 7')", timeout=0.5)
            assert (result.status, result.value) == ("ok", 42)
            assert result.seconds < 0.5


def test_it_can_move_files_in_its_own_session_but_not_run_code(default):
    async def acopy(name):
        await session.awrite("b", await session.aread(name))

    with default.session() as session:
        session.functions.update(read=session.read, acopy=acopy, run=session.run)
        assert session.evaluate("open('a', 'w').write('x'); read('a')").value == b"x"
        assert asyncio.run(session.aevaluate("acopy('a'); open('b').read()")).value == "x"
        with pytest.raises(ExecutorError, match="is waiting for it"):
            session.run("try: run('1')\nexcept Exception: pass")
        assert printed(session, "1") == "1"


class QuotaError(LookupError):
    def __init__(self, used, allowed):
        super().__init__(f"{used} of {allowed}")


class Unprintable(Exception):
    __str__ = None


@pytest.mark.parametrize(
    ("function", "error", "base"),
    [
        (lambda: (_ for _ in ()).throw(Unprintable()), "Unprintable: <exception", "Exception"),
        (lambda: {}["key"], "KeyError: 'key'", "KeyError"),
        (lambda: (_ for _ in ()).throw(QuotaError(3, 2)), "QuotaError: 3 of 2", "LookupError"),
        (lambda: b"\xff".decode(), "UnicodeDecodeError: 'utf-8' codec can't", "ValueError"),
        (lambda: bytes(2**60), "MemoryError", "Exception"),
        (lambda needed: 1, "TypeError: <lambda>() missing 1 required", "TypeError"),
        (threading.Lock, "TypeError: The result of f() cannot enter", "TypeError"),
        (lambda: QuotaError, "TypeError: The result of f() cannot be rebuilt", "TypeError"),
    ],
)
def test_its_exception_is_an_ordinary_one_without_our_frames(default, function, error, base):
    with default.session(functions={"f": function}) as session:
        result = session.run("f()")
        assert (result.status, result.error[: len(error)]) == ("error", error)
        assert result.traceback.count("File ") == 1
        assert printed(session, f"try: f()\nexcept {base}: print('caught')") == "caught"


class NoSuchRow(KeyError, json.JSONDecodeError):
    def __init__(self):
        self.row, self.token = 7, "secret"


def raising(error):
    def function():
        raise error

    return function


@pytest.mark.parametrize(
    ("function", "handler", "expression", "expected"),
    [
        (
            lambda: json.loads("[1,"),
            " json.JSONDecodeError",
            "e.pos, e.msg",
            (3, "Expecting value"),
        ),
        (lambda: open("/no/such"), " FileNotFoundError", "e.errno, e.filename", (2, "/no/such")),  # noqa: SIM115
        (
            raising(subprocess.CalledProcessError(3, ["ls"])),
            " subprocess.SubprocessError",
            "e.returncode, str(e)",
            (3, str(subprocess.CalledProcessError(3, ["ls"]))),
        ),
        (
            raising(urllib.error.HTTPError("http://a/?key=secret", 404, "Gone", {}, None)),
            " urllib.error.HTTPError",
            "e.code, 'secret' in str(vars(e)), traceback.format_exception_only(e)",
            (404, False, ["urllib.error.HTTPError: HTTP Error 404: Gone\n"]),
        ),
        (
            raising(NoSuchRow()),
            " json.JSONDecodeError",
            "type(e).__name__, isinstance(e, KeyError), vars(e)",
            ("NoSuchRow", True, {"row": 7}),
        ),
        (
            lambda: pydantic.TypeAdapter(int).validate_python("x"),
            " __import__('pydantic_core').ValidationError",
            "e.error_count()",
            1,
        ),
        (
            raising(ExceptionGroup("both", [KeyError(1)])),
            "* KeyError",
            "e.exceptions[0].args",
            (1,),
        ),
    ],
    ids=range(7),
)
def test_its_exception_is_caught_by_its_class(default, function, handler, expression, expected):
    code = "import json, subprocess, traceback, urllib.error\n"
    code += f"try: f()\nexcept{handler} as e: seen = {expression}\nseen"
    with default.session(functions={"f": function}) as session:
        result = session.evaluate(code, 60)
    assert (result.error, result.value) == ("", expected)


def test_an_argument_that_is_not_data_is_a_type_error(default):
    result = default.session(functions={"f": print}).run("f([object()])")
    assert result.error == (
        "TypeError: An argument of f() cannot leave the session: object is not plain data"
    )


@pytest.mark.parametrize(
    "code",
    [
        "try: finish(n)\nexcept Exception: pass\nn = 0",
        "try: finish(n)\nexcept BaseException: finish(0)\nn = 0",
        f"import threading; threading.Thread(target=finish, args=[n]).start()\n{SPIN}",
    ],
)
def test_finish_ends_the_cell_and_keeps_its_variables(session, code):
    session.functions["finish"] = finish
    result = session.run(f"n = 7; print('so far')\n{code}")
    assert (result.status, result.stdout, result.stderr) == ("ok", "so far\n", "")
    assert (result.finished, result.value) == (True, 7)
    result = session.evaluate("n")
    assert (result.finished, result.value) == (False, 7)


def test_finish_may_come_from_a_task_group(default):
    async def race():
        async def win():
            raise Finish(3)

        async with asyncio.TaskGroup() as group:
            group.create_task(win())

    with default.session(functions={"race": race}) as session:
        assert session.run("race()").value == asyncio.run(session.arun("race()")).value == 3


def test_finish_in_the_preamble_is_not_taken_for_the_first_cells(default):
    with default.session(preamble="finish(1)", functions={"finish": finish}) as session:
        with pytest.raises(ConfigError, match="preamble called a function that raised Finish"):
            session.evaluate("2")


def test_a_threads_call_waits_for_the_next_cell_while_a_variable_is_set(session):
    session.functions["f"] = counter()
    session.run(
        "import threading, time\nseen = []\n"
        "class Old:\n  def __del__(self):\n    go.set(); time.sleep(0.05)\n"
        "    try: f()\n    except RuntimeError: seen.append('refused')\n"
        "old, go = Old(), threading.Event()\n"
        "thread = threading.Thread(target=lambda: go.wait() and seen.append(f())); thread.start()"
    )
    session.set(old=None)
    assert session.evaluate("thread.join(); seen").value == ["refused", 1]


@pytest.mark.parametrize("first", ["", "import time; "])
def test_no_rollback_replay_or_branch_calls_it_again(executor, first):
    functions = {"count": counter(), "finish": finish}
    with executor.session(preamble="seen = [count()]", functions=functions) as session:
        session.run(f"{first}seen.append(count()); finish(1); seen.clear()")
        assert session.run("count(); __import__('os')._exit(1)").recovery != "reset"
        with session.fork() as branch:
            assert branch.evaluate("seen, count()").value == ([1, 2], 4)
        assert session.evaluate("seen, count()").value == ([1, 2], 5)


def test_ctrl_c_or_a_cancel_during_a_call_stops_the_cell(kernel, session):
    def ctrl_c():
        raise KeyboardInterrupt

    async def scenario():
        async def wait():
            task.cancel()
            await asyncio.sleep(60)

        session.functions["f"] = wait
        task = asyncio.create_task(session.arun(code))
        await asyncio.wait([task])
        assert task.cancelled()

    session.run("n = 1")
    code = "try: f()\nexcept Exception: pass\nn = 2"
    session.functions["f"] = ctrl_c
    with pytest.raises(KeyboardInterrupt):
        session.run(code)
    asyncio.run(scenario())
    result = session.evaluate("n")
    assert result.value == 1
    assert result.recovery == ("rolled_back" if kernel == "fork" else "interrupted")


def test_a_loop_of_calls_meets_the_time_limit(session):
    session.functions["f"] = count = counter()
    assert session.run("while True: f()", timeout=0.1).status == "timeout"
    assert count() < 150


def test_calls_past_the_limit_are_refused(open_executor):
    with open_executor(max_host_calls=3).session(functions={"f": counter()}) as session:
        assert "at most 3 calls" in session.run("while True: n = f()").error
        assert session.evaluate("n, f()").value == (3, 4)


@linux_only
@pytest.mark.parametrize(
    "company",
    [
        "threading.Thread(target=spin).start()",
        "def relay():\n  while 1: t = threading.Thread(target=sum, args=[range(10**5)]);"
        " t.start(); t.join()\nthreading.Thread(target=relay).start()",
        "multiprocessing.Process(target=spin).start()",
    ],
)
def test_computing_meanwhile_is_on_the_cells_clock(default, company):
    def wait():
        folder, pid = session.read("pid").decode().split()
        assert eventually(lambda: not cells_processes(folder, pid))

    with default.session(functions={"wait": wait}) as session:
        session.run(f"import multiprocessing, os, threading\ndef spin():\n  {SPIN}")
        note = "open('pid', 'w').write(f'{os.getcwd()} {os.getpid()}')"
        result = session.run(f"{note}\n{company}\nwait()", 0.2)
        assert (result.status, result.recovery) == ("timeout", "rolled_back")


def test_an_error_after_finish_is_shown_and_the_value_is_kept(default):
    def submit(answer):
        raise Finish(answer)

    with default.session(functions={"submit": submit}) as session:
        for handler in ("finally", "except"):
            result = session.run(f"try: submit(7)\n{handler}: 1 / 0")
            assert (result.exception, result.finished, result.value) == (
                "ZeroDivisionError",
                True,
                7,
            )
            assert result.traceback.count("Traceback") == 1


def test_other_tasks_can_write_during_a_host_call_and_run_cells_after_it(default):
    async def scenario():
        async with default.session() as session:
            asked, later = asyncio.Event(), []

            async def download():
                await asked.wait()
                await session.awrite("page", "hi")

            async def read_later():
                await is_over.wait()
                return await session.aevaluate("text")

            async def fetch():
                later.append(asyncio.create_task(read_later()))
                asked.set()
                await downloading

            is_over, downloading = asyncio.Event(), asyncio.create_task(download())
            session.functions["fetch"] = fetch
            await asyncio.wait_for(session.arun("fetch(); text = open('page').read()"), 30)
            is_over.set()
            return (await later[0]).value

    assert asyncio.run(scenario()) == "hi"
