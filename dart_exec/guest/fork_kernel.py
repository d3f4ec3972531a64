"""The loop of a forked kernel: take a cell, leave a copy, run the cell, answer."""

import os
import socket
import tempfile
from contextlib import suppress

from . import wire
from .linux import snapshot
from .python import pools, run_script, seeds, warmup
from .python.run_cell import Notebook
from .python.shell import PlainShell, shell_config


def prepare(settings: wire.Message) -> Notebook:
    """Do once, in the fork server, all that every session would otherwise do."""
    with tempfile.TemporaryDirectory(prefix=settings["scratch_prefix"]) as folder:
        shell = PlainShell.instance(config=shell_config(), ipython_dir=folder)
    tempfile.tempdir = None
    pools.adapt(settings["max_processes"])
    notebook = Notebook(shell, settings)
    warmup.warm_up(settings["libraries"], shell)
    return notebook


def serve(notebook: Notebook, channel: socket.socket, seed: int | None) -> None:
    notebook.open()
    seeds.seed_all(seed)
    # A child that kept the channel open would hide a crash from the caller.
    os.register_at_fork(after_in_child=lambda: channel.close())
    while True:
        request, fds = wire.receive(channel)
        if fds and (line := snapshot.take_snapshot(fds[0], channel)):
            channel = line
            wire.send(channel, {"status": "ok"})
        elif request["role"] == "script":
            reply = run_script.run_here(request, PlainShell.instance())
            with suppress(OSError):  # It may have closed the channel.
                wire.send(channel, reply)
            os._exit(reply["exit_code"])
        else:
            wire.send(channel, notebook.run(request))
