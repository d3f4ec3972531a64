"""A server gets SIGTERM, and its clients move on."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from configparser import ConfigParser
from contextlib import ExitStack
from pathlib import Path

import pytest
import requests
from servers import serving
from support import ROOT, SPIN, cell, eventually, linux_only, output

from dart_exec import CodeExecCfg, Executor, ExecutorError, RolloutLoop

pytestmark = [linux_only, pytest.mark.programs]


def executor_at(remote):
    return Executor(CodeExecCfg(remote=remote, preload=[], timeout=60, sandbox="auto"))


@pytest.mark.slow
def test_cells_under_way_end_and_sessions_move_at_their_next_cell():
    with ExitStack() as stack:
        one, two = (stack.enter_context(serving("-j", 1)) for _ in range(2))
        executor = stack.enter_context(executor_at([one.url, two.url]))
        sessions = [executor.session(files={"a": "given"}) for _ in range(4)]
        for session in sessions:
            session.run("n = 1")
        before = one.metric("run_seconds_count")
        busy, idle = [
            session
            for session in sessions
            if session._handle.connect().name == one.url  # noqa: SLF001
        ]

        def stop():
            one.process.terminate()
            assert eventually(lambda: not one.is_listening())
            assert eventually(lambda: executor._site.count_workers() == 1)  # noqa: SLF001
            for _ in range(3):
                executor.session().run("1")
            assert two.metric("run_seconds_count") == before + 3
            assert idle.evaluate("n").value == 1
            assert any(time.sleep(0.2) or idle.run("1").recovery == "reset" for _ in range(100))
            return busy.read("b")

        busy.functions["stop"] = stop
        assert busy.evaluate("open('b', 'w').write('mine'); stop(), n").value == (b"mine", 1)
        assert one.process.wait(20) == 0
        moved = busy.evaluate("open('a').read()")
        assert (moved.value, moved.recovery) == ("given", "reset")


def test_a_cell_that_outlasts_the_drain_is_an_error_and_no_result():
    with (
        serving("--drain-seconds", 0.3) as server,
        executor_at(server.url) as executor,
        ThreadPoolExecutor() as pool,
    ):
        script = pool.submit(server.post, "/run_code", code=SPIN, run_timeout=60)
        assert eventually(lambda: server.metric("requests") == 1)
        session = executor.session(functions={"stop": server.process.terminate})
        with pytest.raises(ExecutorError, match="variables are lost"):
            session.run(f"stop()\n{SPIN}")
        assert isinstance(script.exception(), requests.ConnectionError)
        assert server.process.wait(20) == 0
        assert eventually(lambda: "with 1 sessions open" in server.log)


@pytest.mark.slow
def test_200_rollouts_end_rightly_while_each_server_is_stopped_and_started_again(tmp_path):
    # A cell writes a mark as it begins and another as it ends, outside its session.
    (marks := tmp_path / "marks").mkdir()
    (config := tmp_path / "config.yaml").write_text(f"write_paths: [{marks}]")
    turns, all_back = itertools.count(), threading.Event()
    stops = {150: threading.Event(), 450: threading.Event()}
    restarts = {400: threading.Event(), 700: all_back}

    def model(text):
        number, step, turn = int(text.split()[0]), text.count("```output"), next(turns)
        if turn in stops:
            stops[turn].set()
        for limit, is_back in restarts.items():
            assert turn < limit or is_back.wait(120)
        if step == 3:
            return "Done."
        mark = (
            f"os.write(os.open('{marks}/{number}', os.O_WRONLY | os.O_APPEND | os.O_CREAT), b'%s')"
        )
        # Every tenth rollout outlasts the seconds for which sessions stay on a stopping server.
        pause = 0.02 if number % 10 else 3.5
        work = f"time.sleep({pause}); n = {'n + 1' if step else number}; print(n)"
        return cell(f"import os, time; {mark % '('}; {work}; _ = {mark % ')'}")

    with ExitStack() as stack:
        flags = "-c", config, "-j", 8
        servers = [stack.enter_context(serving(*flags)) for _ in range(2)]
        executor = stack.enter_context(executor_at([each.url for each in servers]))
        loop = RolloutLoop(model, executor, concurrency=32)
        running = stack.enter_context(ThreadPoolExecutor()).submit(
            lambda: list(loop.map(f"{n} \n" for n in range(200)))
        )
        for old, stop, is_back in zip(servers, stops.values(), restarts.values(), strict=True):
            assert stop.wait(120)
            assert eventually(lambda: old.metric("requests") > 0)  # noqa: B023
            old.process.terminate()
            assert old.process.wait(60) == 0
            new = stack.enter_context(serving(*flags, port=old.port))
            assert eventually(lambda: executor._site.count_workers() == 16)  # noqa: SLF001
            is_back.set()
        rollouts = running.result()
        assert new.metric('results_total{status="ok"}') > 0
    written = [(marks / str(n)).read_text() for n in range(200)]
    assert [each for each in written if not re.fullmatch(r"(\(\)){3,}", each)] == []
    assert max(map(len, written)) > 6, "no rollout had to move"
    for n, rollout in enumerate(rollouts):
        assert (rollout.end, rollout.mismatches) == ("answer", ())
        assert rollout.text.endswith(output(n + 2) + "Done.")
        assert [result.recovery for result in rollout.results] == [None] * 3


def test_the_systemd_unit_is_valid_and_its_command_stops_in_its_time(tmp_path):
    program = Path(sys.executable).with_name("dart-exec")
    text = (ROOT / "examples/dart-exec.service").read_text()
    text = text.replace("/opt/dart-exec/bin/dart-exec", str(program))
    (unit := ConfigParser()).read_string(text)
    command = unit["Service"]["ExecStart"].replace("0.0.0.0", "127.0.0.1").replace("8080", "0")
    with serving(*shlex.split(command)[2:], env=os.environ | {"DART_EXEC_TOKEN": "t"}) as server:
        assert eventually(lambda: server.get("/health").ok)
        server.process.terminate()
        assert server.process.wait(20) == 0
        assert eventually(lambda: "Cells have" in server.log)
    assert float(re.search(r"Cells have (\d+) s", server.log)[1]) < int(
        unit["Service"]["TimeoutStopSec"]
    )
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    (path := tmp_path / "dart-exec.service").write_text(text)
    checked = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (checked.returncode, path.name in checked.stderr) == (0, False), checked.stderr
