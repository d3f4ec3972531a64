"""What is particular to Ray. The tests of sessions run on it too: see conftest.py."""

import asyncio
import itertools
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise

import pytest
from clusters import SECOND_NODE, raylets
from engines import Engine
from support import cell, cli, descendant, eventually, is_gone, output, rows_in, write_rows

from dart_exec import CodeExecCfg, ConfigError, Executor, ExecutorError, RolloutLoop

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("cluster")]


def on_ray(**settings):
    return Executor(CodeExecCfg(**{"remote": "ray", "preload": [], "timeout": 60} | settings))


def actor_of(session):
    supervisor = descendant(session.evaluate("import os; os.getsid(0)").value)
    return descendant(supervisor.ppid())


@pytest.fixture(scope="module")
def spread(cluster):
    with on_ray() as executor:
        # The first sessions do not wait long for a node whose actor is slow to start.
        assert eventually(lambda: executor._site.count_workers() == 8, 60)  # noqa: SLF001
        yield executor


CLIENT = """
import sys, dart_exec
cfg = dart_exec.CodeExecCfg(remote=sys.argv[1], ray_nodes="cells", preload=[], timeout=600)
executor = dart_exec.Executor(cfg)
session = executor.session(functions={"say": lambda pid: print(pid, flush=True)})
session.run("import os, time; say(os.getpid())")
assert not any(name.startswith("websockets") for name in sys.modules)
"""


@pytest.fixture(scope="module", autouse=True)
def dead_clients_kernel(cluster):
    """The client is killed first of all, so that the other tests fill its 30 s of silence."""
    command = [sys.executable, "-c", CLIENT + "session.run('say(0); time.sleep(600)')"]
    with subprocess.Popen([*command, cluster.address], stdout=subprocess.PIPE) as client:
        kernel = descendant(int(client.stdout.readline()))
        assert client.stdout.readline() == b"0\n"
        client.kill()
    return kernel


def test_sessions_spread_over_the_nodes(cluster, spread):
    with ExitStack() as stack:
        homes = [actor_of(stack.enter_context(spread.session())).ppid() for _ in range(6)]
    assert sorted(homes) == sorted(raylets(cluster) * 3)


@pytest.mark.parametrize("nodes", ["no-gpu", "cells"])
def test_ray_nodes_keeps_cells_off_the_other_nodes(cluster, nodes):
    with on_ray(ray_nodes=nodes, remote=cluster.address) as executor:
        sessions = [executor.session() for _ in range(4)]
        assert {actor_of(session).ppid() for session in sessions} == {raylets(cluster)[1]}


def test_no_fitting_node_and_a_second_cluster_are_config_errors():
    with pytest.raises(ConfigError, match="ray_nodes: typo"), on_ray(ray_nodes="typo"):
        pass
    with pytest.raises(ConfigError, match="already"), on_ray(remote="127.0.0.1:1"):
        pass


def test_the_executors_of_a_jobs_actors_and_its_driver_share_the_workers():
    import ray

    class Trainer:  # As in verl, it is an async actor.
        async def work(self, executor, start):
            async def one():
                async with executor.session() as session:
                    code = "import time; a = time.time(); time.sleep(0.2); a, time.time()"
                    return (await session.aevaluate(code)).value

            await one()
            await asyncio.sleep(start - time.time())
            return await asyncio.gather(one(), one())

        async def warm_up(self, executor):
            executor.session().run("1")

    # 0 means the node's CPUs, of which it has one. The trainers reserve all of the cluster's.
    with on_ray(ray_nodes="no-gpu", max_n_workers=0) as executor:
        trainers = [ray.remote(num_cpus=1)(Trainer).remote() for _ in range(2)]
        ray.get([each.warm_up.remote(executor) for each in trainers])
        start = time.time() + 1.5
        theirs = [each.work.remote(executor, start) for each in trainers]
        spans = sorted(
            itertools.chain(asyncio.run(Trainer().work(executor, start)), *ray.get(theirs))
        )
    assert len(spans) == 6
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))


def test_a_killed_actor_is_restarted():
    with on_ray(ray_nodes="cells") as executor:
        session = executor.session(variables={"n": 1})
        actor, kernel = actor_of(session), session.evaluate("os.getpid()").value
        session.functions["kill"] = actor.kill
        with pytest.raises(ExecutorError, match="variables are lost"):
            session.run("import time; kill(); time.sleep(60)")
        result = session.evaluate("n")
        assert (result.value, result.recovery) == (1, "reset")
        assert actor_of(session) != actor
        assert eventually(lambda: is_gone(kernel))


def run_client(code):
    command = [sys.executable, "-c", code, "ray"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    # Ray itself complains of having no network.
    return int(done.stdout), [x for x in done.stderr.splitlines() if "network_util.cc" not in x]


def test_a_program_that_closes_its_executor_exits_cleanly():
    kernel, complaints = run_client(CLIENT + "executor.close()")
    assert (eventually(lambda: is_gone(kernel), 10), complaints) == (True, [])


def test_so_does_one_that_leaves_it_open():
    # After an earlier finalizer, Ray is shut down at exit before the executor is closed.
    assert run_client("import weakref; weakref.finalize(weakref, int)" + CLIENT)[1] == []


def test_an_open_executor_does_not_start_ray_again():
    watch = "import os, ray, time; ray.init = lambda: os._exit(3)\n"
    run_client(CLIENT + watch + "time.sleep(0.5); ray.shutdown(); time.sleep(3)")


def test_a_node_that_lacks_a_protection_is_refused_or_warned_of():
    bare = {"DART_EXEC_LANDLOCK_ABI": "0", "DART_EXEC_NAMESPACES": "0", "DART_EXEC_SANDBOX": "off"}
    code = f"""
import pytest, ray
from dart_exec import CodeExecCfg, ConfigError, Executor, SandboxWarning
ray.init("auto", runtime_env={{"env_vars": {bare}}}, log_to_driver=False)
def run(sandbox):
    cfg = CodeExecCfg(remote="ray", ray_nodes="cells", preload=[], sandbox=sandbox)
    with Executor(cfg) as executor:
        return executor.session().evaluate("6 * 7").value
with pytest.raises(ConfigError, match="Ray's node .*Landlock"):
    run("require")
with pytest.warns(SandboxWarning, match="Ray's node .*Landlock"):
    print(run("auto"))
"""
    assert run_client(code)[0] == 42


def test_doctor_asks_the_nodes(tmp_path):
    (config := tmp_path / "config.yaml").write_text("ray_nodes: no-gpu")
    done = cli("doctor", "-c", config, "--remote", "ray", text=True)
    assert done.stdout.startswith("Ray's node"), done.stderr
    assert done.stdout.count("holds    memory is limited") == 1, done.stdout


def test_a_dead_clients_cell_stops(dead_clients_kernel):
    assert eventually(lambda: is_gone(dead_clients_kernel.pid), 40)


def untimed(records):
    return re.sub(rb'"seconds": ?[\d.]+', b"", records)


def test_the_flag_ray_gives_what_one_machine_gives(cluster, tmp_path):
    problems = write_rows(tmp_path / "q.jsonl", [{"question": "Q", "answer": "1/2"}] * 3)
    engine = Engine(lambda body: r"\boxed{0.5}" if body["prompt"].endswith("```\n") else cell("1"))
    with engine.serving():
        arguments = ["solve", problems, "--base-url", engine.url, "--model", "m"]
        here, there = cli(*arguments), cli(*arguments, "--ray", cluster.address)
    assert b"accuracy 100.0%" in there.stderr, there.stderr
    assert untimed(there.stdout) == untimed(here.stdout)


def test_a_task_is_sent_to_the_nodes(cluster, tmp_path):
    (tmp_path / "task.py").write_text("def score(session, row, rollout): return row['n']")
    rows = write_rows(tmp_path / "q.jsonl", [{"question": "Q", "n": n} for n in (1, 2)])
    engine = Engine(lambda body: "Done.")
    with engine.serving():
        flags = "--task", tmp_path / "task.py", "--base-url", engine.url, "--model", "m"
        done = cli("solve", rows, *flags, "--ray", cluster.address)
    assert b"mean score 1.5" in done.stderr, done.stderr


def test_the_flag_ray_can_start_a_cluster(tmp_path):
    rows = [{"text": cell(f"{n}") + output("1")} for n in range(9)]
    file = write_rows(tmp_path / "in.jsonl", rows)
    here, there = (cli("verify", file, *flags) for flags in ([], ["--ray", "local"]))
    assert (there.returncode, there.stdout) == (1, here.stdout), there.stderr


def test_a_node_is_killed_under_a_call_rollouts_and_a_file(cluster, spread, tmp_path):
    """They share one death, because each takes many seconds to be noticed."""
    code = "import os, time; time.sleep(0.1); print({}, os.getppid())"
    file = write_rows(tmp_path / "in.jsonl", [{"text": cell(code.format(n))} for n in range(120)])
    out = tmp_path / "out.jsonl"

    def printed():
        whole_lines = out.read_text().rpartition("\n")[0] if out.exists() else ""
        return [row["text"].splitlines()[-2].split() for row in rows_in(whole_lines)]

    [node], waiting, times = cluster.worker_nodes, [], []

    def model(text):
        if (turn := text.count("```output")) == 1:
            waiting.append(text)
            assert eventually(lambda: times, 90)
        return [cell(f"n = {text.split()[0]}"), cell("n + 1"), "Done."][turn]

    def kill():
        assert eventually(lambda: len({parent for _, parent in printed()}) == 2, 60)
        cluster.remove_node(node, allow_graceful=False)
        times.append(time.monotonic())
        assert len(printed()) < 120

    command = [sys.executable, "-m", "dart_exec", "run", file, "-o", out, "-j", "1"]
    with ExitStack() as stack:
        assert eventually(lambda: spread._site.count_workers() == 8)  # noqa: SLF001
        pool, loop = stack.enter_context(ThreadPoolExecutor()), RolloutLoop(model, spread)
        rollouts = [pool.submit(loop.run, f"{n} \n") for n in range(4)]
        assert eventually(lambda: len(waiting) == 4)
        job = stack.enter_context(subprocess.Popen([*command, "--ray", cluster.address]))
        stack.callback(job.kill)
        doomed = stack.enter_context(on_ray(ray_nodes="cells"))
        session = doomed.session(functions={"go": lambda: waiting.append(pool.submit(kill))})
        with pytest.raises(ExecutorError, match="variables are lost"):
            session.run("import time; go(); time.sleep(120)", 120)
        waiting[-1].result()
        assert time.monotonic() - times[0] < 25
        cluster.add_node(**SECOND_NODE)
        assert session.run("1").recovery == "reset"
        for n, rollout in enumerate(rollouts):
            assert rollout.result().text.endswith(output(n + 1) + "Done.")
        assert job.wait(120) == 0
    assert [int(number) for number, _ in printed()] == list(range(120))
