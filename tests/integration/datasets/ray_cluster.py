"""A real Ray cluster of two nodes. Ray contacts a public address as it starts, so this file runs
only in a network namespace with nothing but loopback: `.ci/run` shows how."""

import fcntl
import socket
import struct
import subprocess
import sys

import pytest
from engines import Engine
from support import cell, cli, eventually, output, rows_in, write_rows

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


@pytest.fixture(scope="module", autouse=True)
def only_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this under `unshare -rn`"
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def test_local_gives_what_one_machine_gives(tmp_path):
    file = write_rows(
        tmp_path / "in.jsonl", [{"text": cell(f"{n}") + output("1")} for n in range(9)]
    )
    here, there = (cli("verify", file, *flags) for flags in ([], ["--ray", "local"]))
    assert (there.returncode, there.stdout) == (1, here.stdout), there.stderr


def test_two_nodes_one_of_them_killed(tmp_path):
    from ray.cluster_utils import Cluster

    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False}
    )
    try:
        doomed = cluster.add_node(num_cpus=1)
        problems = write_rows(tmp_path / "q.jsonl", [{"question": "Q", "answer": "1/2"}] * 3)
        engine = Engine(
            lambda body: r"\boxed{0.5}" if body["prompt"].endswith("```\n") else cell("1")
        )
        with engine.serving():
            arguments = ["solve", problems, "--base-url", engine.url, "--model", "m"]
            here, there = cli(*arguments), cli(*arguments, "--ray", cluster.address)
        assert (there.stdout, b"accuracy 100.0%" in there.stderr) == (here.stdout, True), (
            there.stderr
        )

        code = "import os, time; time.sleep(0.1); print({}, os.getppid())"
        file = write_rows(
            tmp_path / "in.jsonl", [{"text": cell(code.format(n))} for n in range(120)]
        )
        out = tmp_path / "out.jsonl"

        def printed():
            whole_lines = out.read_text().rpartition("\n")[0] if out.exists() else ""
            return [row["text"].splitlines()[-2].split() for row in rows_in(whole_lines)]

        command = [sys.executable, "-m", "dart_exec", "run", file, "-o", out, "-j", "1"]
        with subprocess.Popen([*command, "--ray", cluster.address]) as process:
            assert eventually(lambda: len({template for _, template in printed()}) == 2, 60)
            cluster.remove_node(doomed, allow_graceful=False)
            assert len(printed()) < 120
            assert process.wait(120) == 0
        assert [int(number) for number, _ in printed()] == list(range(120))
    finally:
        cluster.shutdown()
