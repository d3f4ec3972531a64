"""What is particular to a server. The tests of sessions run through one too: see conftest.py."""

import asyncio
import os
import socket
from contextlib import ExitStack
from itertools import pairwise

import psutil
import pytest
from servers import Raw, behind_nginx, serving
from support import (
    SPIN,
    cell,
    cli,
    eventually,
    output,
    printed,
    process_of,
    rows_in,
    supervisor_of,
    write_rows,
)
from websockets.exceptions import ConnectionClosed, InvalidStatus

from dart_exec import CodeExecCfg, ConfigError, Executor, ExecutorError, Grader
from dart_exec.execution.links.protocol import VERSION, Greeting
from dart_exec.kernels import messages as m

pytestmark = pytest.mark.programs


@pytest.fixture(scope="module")
def server():
    with serving("-j", 1, "--max-sessions", 3, "--max-timeout", 30) as server:
        yield server


def executor_at(remote, **settings):
    return Executor(CodeExecCfg(remote=remote, preload=[], **settings))


def server_of(session):
    return supervisor_of(process_of(session)).ppid()


def test_cells_run_there_and_the_folder_is_not_here(server):
    with executor_at(server.url) as executor, executor.session() as session:
        assert server_of(session) == server.process.pid
        with pytest.raises(ExecutorError, match=r"session\.read"):
            _ = session.scratch
        assert server.metric("linked_sessions") == 1
    assert eventually(lambda: server.metric("linked_sessions") == 0)


def test_a_limit_above_the_servers_is_a_config_error(server):
    with pytest.raises(ConfigError, match="--max-timeout"), executor_at(server.url, timeout=31):
        pass
    with executor_at(server.url) as executor:
        with pytest.raises(ConfigError, match="--max-timeout"):
            executor.session().run("1", timeout=31)
        with pytest.raises(ConfigError, match="max_memory_mb"):
            executor.session(max_memory_mb=4096).run("1")


def test_an_overloaded_server_makes_callers_wait_and_that_is_no_timeout(server, caplog):
    async def one(executor):
        async with executor.session() as session:
            code = "import time; a = time.time(); time.sleep(0.1); a, time.time()"
            return (await session.aevaluate(code, timeout=0.6)).value

    async def many():
        return await asyncio.gather(*(one(each) for each in (first, second) * 5))

    # The callers' own limits do not apply, and the server's hold for all configs together.
    with executor_at(server.url, max_sessions=1) as first:
        with executor_at(server.url, echo="none") as second:
            spans = sorted(asyncio.run(many()))
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))
    assert "--max-sessions" in caplog.text


def test_a_host_function_can_use_a_server_with_one_worker(server):
    with executor_at(server.url) as executor:
        functions = {"ask": lambda code: executor.session().evaluate(code).value}
        assert executor.session(functions=functions).evaluate("ask('6 * 7')").value == 42


def test_the_grader_and_the_commands_go_there(server, tmp_path):
    before = server.metric('results_total{status="ok"}')
    with Grader(CodeExecCfg(remote=server.url)) as grader:
        assert grader.same(r"2\sqrt{2}", r"\sqrt{8}")
    assert server.metric('results_total{status="ok"}') == before + 1
    file = write_rows(tmp_path / "in.jsonl", [{"text": cell(n)} for n in range(4)])
    out = tmp_path / "out.jsonl"
    assert cli("run", file, "-o", out, "--remote", server.url).returncode == 0
    assert server.metric('results_total{status="ok"}') == before + 5
    out.write_text(out.read_text().splitlines(keepends=True)[0])
    assert cli("run", file, "-o", out, "--resume").returncode == 0
    assert rows_in(out.read_text()) == [{"text": cell(n) + output(n)} for n in range(4)]


@pytest.mark.slow
def test_doctor_asks_each_server(server):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        nobody = f"http://127.0.0.1:{silent.getsockname()[1]}"
        done = cli("doctor", "--remote", server.url, "--remote", nobody, text=True)
    there, _, missing = done.stdout.partition(nobody)
    assert there.startswith(f"{server.url}: Linux")
    assert "holds    memory is limited" in there
    assert (done.returncode, "MISSING  it answers" in missing) == (1, True)


def test_the_token_and_the_refusal_of_browsers(monkeypatch):
    with serving(env=os.environ | {"DART_EXEC_TOKEN": "s3/cret"}) as server:
        for url in (server.url, server.url.replace("//", "//guess@")):
            with pytest.raises(ConfigError, match="token is missing or wrong") as raised:
                executor_at(url).session().run("1")
            assert "guess" not in str(raised.value)
        assert printed(executor_at(server.url.replace("//", "//s3%2Fcret@")).session(), "1") == "1"
        monkeypatch.setenv("DART_EXEC_TOKEN", "s3/cret\n")
        assert printed(executor_at(server.url).session(), "1") == "1"
        with pytest.raises(InvalidStatus, match="403"):
            Raw(
                server,
                origin="http://localhost",
                additional_headers={"Authorization": "Bearer s3/cret"},
            )


def test_another_version_is_a_clear_error(server, monkeypatch):
    monkeypatch.setattr("dart_exec.execution.links.remote_site.VERSION", 99)
    with pytest.raises(ConfigError, match=rf"version 99 .* version {VERSION}\. Upgrade"):
        executor_at(server.url).session().run("1")
    with pytest.raises(ConfigError, match=r"40[34]|older|refuses"):
        executor_at(server.url + "/elsewhere").session().run("1")


def test_no_client_reaches_anothers_session_or_gets_past_the_limits(server, tmp_path):
    one, two, greeting = Raw(server), Raw(server), Greeting(VERSION, {"preload": []})
    with one.socket, two.socket:
        assert "Unknown setting" in one.ask(Greeting(VERSION, {"newer": 1})).message
        for client in (one, two):
            assert client.ask(greeting).workers == 1
        one.ask(m.Open(0, False, 64), m.Write("secret", b"1"))
        assert two.ask(m.Read("secret", 9)).message == "The session is closed."
        assert two.ask(m.Open(0, False, 64), m.Read("secret", 9)).kind == "missing"
        assert two.ask(m.Write(str(tmp_path / "file"), b"")).kind == "input"
        assert two.ask(m.Run(SPIN, float("nan"))).kind == "input"
        assert two.ask(m.Fork("a", None)).kind == "input"
        assert two.ask(m.Open(0, False, None), m.Run("1", 1), session="../b").kind == "config"
        with pytest.raises(ConnectionClosed):
            two.ask(m.Finished())
        assert one.ask(m.Read("secret", 9)).data == b"1"


def test_nobody_there_is_a_quick_error_that_names_the_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    with pytest.raises(ExecutorError, match=f"{url} cannot be reached"), executor_at(url):
        pass


@pytest.mark.slow
def test_through_nginx_a_client_needs_the_certificate_and_survives_a_restart(tmp_path, monkeypatch):
    env = os.environ | {"DART_EXEC_TOKEN": "s3cret"}
    with ExitStack() as stack:
        servers = [stack.enter_context(serving("-j", 1, env=env)) for _ in range(2)]
        url = stack.enter_context(behind_nginx(tmp_path, *servers)).url.replace("//", "//a:s3cret@")
        with monkeypatch.context() as patch:
            patch.delenv("SSL_CERT_FILE")
            with pytest.raises(ExecutorError, match="CERTIFICATE_VERIFY_FAILED"), executor_at(url):
                pass
        executor = stack.enter_context(executor_at(url))
        with executor.session() as session:
            [old] = [each for each in servers if each.process.pid == server_of(session)]
            session.functions["stop"] = old.process.terminate
            assert session.evaluate("import time; stop(); time.sleep(1); 42").value == 42
        assert old.process.wait(20) == 0
        assert "a@127.0.0.1" in old.log
        assert printed(executor.session(), "1") == "1"
        stack.enter_context(serving("-j", 1, env=env, port=old.port))
        assert eventually(lambda: executor._site.count_workers() == 2, 60)  # noqa: SLF001


@pytest.mark.slow
@pytest.mark.parametrize("way", ["list", "nginx"])
def test_sessions_spread_over_the_servers_on_one_connection_each(way, tmp_path):
    with ExitStack() as stack:
        servers = [stack.enter_context(serving()) for _ in range(2)]
        remote = [each.url for each in servers]
        if way == "nginx":
            remote = stack.enter_context(behind_nginx(tmp_path, *servers)).url
        executor = stack.enter_context(executor_at(remote))
        sessions = [executor.session() for _ in range(20)]
        homes = [server_of(session) for session in sessions]
        assert [homes.count(each.process.pid) for each in servers] == [10, 10]
        assert [server_of(session.fork()) for session in sessions] == homes
        for each in servers:
            connections = psutil.Process(each.process.pid).net_connections
            assert eventually(lambda: [c.status for c in connections()].count("ESTABLISHED") == 1)  # noqa: B023
