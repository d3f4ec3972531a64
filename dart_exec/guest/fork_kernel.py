"""The loop of a forked kernel: take a request, run the cell or leave a snapshot, answer."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from . import wire
from .linux import snapshot
from .python import pools, repeatable, run_script, seeds, warmup
from .python.run_cell import Notebook

_REHEARSED = [
    "import math\nfrom fractions import Fraction\ndef f(n):\n    return n / 2\nprint(f(3), 'a')",
    "[round(math.sqrt(n), 2) for n in range(3)], {1: Fraction(1, 2)}",
]


class ForkKernel:
    """Made once in the fork server, which so does what every session would otherwise do."""

    def __init__(self, settings: wire.Message) -> None:
        seeds.install()
        repeatable.watch_entropy()
        warmup.import_usual_submodules()
        self._is_forking = False
        self.notebook = Notebook(settings)
        warmup.warm_up(["stdlib"], self.notebook)
        self.notebook.open()

    def rehearse(self) -> None:
        """Run some cells and forget them. Python tunes its code as it runs, which writes pages."""
        ours, theirs = socket.socketpair()
        with ours, theirs, open(os.devnull, "wb") as nowhere, self.notebook.rehearsal(nowhere):
            for code in _REHEARSED * 10:
                seeds.seed_all(0)
                wire.send(ours, {"code": code, "stdin": "", "role": "cell"})
                wire.send(theirs, self.notebook.run(wire.receive(theirs)[0]))
                wire.receive(ours)

    def serve(self, channel: socket.socket, lifeline: int, job: wire.Message) -> NoReturn:
        notebook, scratch = self.notebook, job["scratch"]
        notebook.begin(scratch)
        seeds.seed_all(job["seed"])
        if job["is_script"]:
            _run_script(channel, notebook)
        # A child that kept the channel open would hide a crash from the supervisor.
        os.register_at_fork(after_in_child=lambda: None if self._is_forking else channel.close())
        revive: Callable[[], None] | None = None
        while True:
            request, fds = wire.receive(channel)
            if revive:  # No sooner: until now, a new worker would have joined the snapshot's group.
                notebook.resume(scratch)
                revive()
                revive = None
            if request["role"] != "snapshot":
                wire.send(channel, notebook.run(request))
            elif request["threads"] > pools.python_threads():
                snapshot.answer(channel, fds, "a library has threads, which a fork would lack")
            else:
                revival = pools.prepare_revival()
                if new_scratch := self._take_snapshot(channel, lifeline, scratch, request, fds):
                    scratch, revive = new_scratch, revival

    def _take_snapshot(
        self,
        channel: socket.socket,
        lifeline: int,
        scratch: str,
        request: wire.Message,
        fds: list[int],
    ) -> str | None:
        place = snapshot.Place(channel, lifeline, self.notebook.output_descriptors(), scratch)
        facts = {"loses_threads": pools.python_threads() > 1 and pools.has_other_threads()}
        self._is_forking = True
        try:
            with self.notebook.children.ignoring_ours():
                return snapshot.take(place, request["descriptors"], fds, facts)
        finally:
            self._is_forking = False


def _run_script(channel: socket.socket, notebook: Notebook) -> NoReturn:
    os.register_at_fork(after_in_child=channel.close)
    request, _ = wire.receive(channel)
    while request["role"] != "script":  # The preamble.
        wire.send(channel, notebook.run(request))
        request, _ = wire.receive(channel)
    notebook.reserve.withdraw()
    reply = run_script.run_here(request, notebook.shell)
    with suppress(OSError):  # It may have closed the channel.
        wire.send(channel, reply)
    os._exit(reply["exit_code"])
