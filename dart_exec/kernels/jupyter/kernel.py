"""The Jupyter kernel: interrupted when a cell has to stop, or else restarted and replayed."""

import asyncio
import json
import resource
import signal
import sys
import tempfile
import time
from contextlib import suppress
from typing import Self

from ...errors import ExecutorError, InputError
from ...guest.boot import guest_command
from ...guest.cleanup import remove
from ...guest.linux.confine import MIB, RESERVED_MEMORY
from ...guest.wire import Message
from ..base import START_SECONDS, Cell
from ..kernel import INTERRUPT_SECONDS, Entry, Kernel, seed_cell
from ..outcome import Reply, Stop
from ..process.channel import BrokenChannel
from ..process.guest_process import CancelToken, GuestProcess
from ..process.procfs import Process
from ..sandbox import seccomp
from .client import JupyterClient

_POLL = 0.01
_STATUS_SECONDS = 0.15


class JupyterKernel(Kernel):
    """Runs cells in a Jupyter kernel. It has no snapshots, so its log is the whole session."""

    _client: JupyterClient | None = None
    _socket_dir: str | None = None

    async def prepare(self, cell: Cell) -> None:
        if self._plan.kernelspec and (cell.stdin or self._spec.seed is not None):
            what = "stdin" if cell.stdin else "A seed"
            raise InputError(f"{what} needs one of our Python kernels, not a named kernelspec.")
        await super().prepare(cell)

    async def become_branch_of(self, parent: Self, token: CancelToken) -> None:
        if task := asyncio.current_task():
            token.wake = task.cancel  # The replay can be cut short: it does not touch the parent.
        self._seed, self._has_lost_state = parent._seed, parent._has_lost_state
        self._log, self._log_chars = parent._log.copy(), parent._log_chars
        if self._spec.seed is not None:
            self._log.append(Entry(seed_cell(self._spec.seed), "ok"))
        # The cells may need files that the caller gave, or fail on those that they made.
        for starts_with_files in (True, False):
            await self._end_process()
            await self.folder.empty()
            if starts_with_files:
                await self.folder.copy_from(parent.folder)
            await self.prepare(Cell("", START_SECONDS))
            assert self._process
            if await self._replay(self._process):
                self._process.freeze()
                await self.folder.copy_from(parent.folder)
                return
        raise ExecutorError("The session cannot be forked: its cells end otherwise when replayed.")

    async def _start(self) -> GuestProcess:
        self._remove_socket_dir()
        self._socket_dir = tempfile.mkdtemp(prefix=self._launcher.prefix, dir=self._plan.socket_dir)
        more = [self._socket_dir]
        return await self._launcher.launch(self._job(), self._limits, self.folder, (), more)

    async def _boot(self, process: GuestProcess) -> None:
        assert self._socket_dir
        process.is_polled = True
        client = self._client = JupyterClient(self._socket_dir, process.capture)
        try:
            process.thaw()
            process.channel.send(self._command(self._socket_dir, client.connection_file))
            await _await_start(process, client)
        except BrokenChannel:
            said = "".join(process.capture.take())[-2000:]
            raise ExecutorError(f"The Jupyter kernel did not start. It said:\n{said}") from None
        self._remove_socket_dir()  # Once we are connected, nobody else can be.
        self._limit_memory(process)
        process.capture.take()
        await super()._boot(process)

    async def _execute(
        self, process: GuestProcess, cell: Cell, token: CancelToken | None = None
    ) -> Reply | Stop:
        assert self._client
        process.thaw()
        self._client.execute(cell)
        return await process.await_reply(self._client.receive, cell.timeout, token)

    async def _interrupt(self, process: GuestProcess) -> bool:
        assert self._client
        if self._plan.kernelspec and self._plan.kernelspec.interrupts_by_message:
            self._client.interrupt()
        else:
            process.group.signal(signal.SIGINT)
        return isinstance(await process.await_reply(self._client.receive, INTERRUPT_SECONDS), Reply)

    def _is_alive(self, process: GuestProcess) -> bool:
        return process.group.leader_is_running()

    async def _end_process(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()
        await super()._end_process()
        self._remove_socket_dir()

    def _remove_socket_dir(self) -> None:
        folder, self._socket_dir = self._socket_dir, None
        if folder:
            remove(folder)

    def _command(self, folder: str, connection_file: str) -> Message:
        if spec := self._plan.kernelspec:
            argv = [word.replace("{connection_file}", connection_file) for word in spec.argv]
            # Our libraries would be wrong for another Python.
            unset = [] if argv[0] == sys.executable else ["PYTHONPATH"]
            return {"argv": argv, "env": spec.env, "unset": unset}
        options = self._plan.guest | {"seed": self._seed, "late_filter": ""}
        if (sandbox := self._plan.sandbox) and sandbox.allow_network and sandbox.has_seccomp:
            options["late_filter"] = seccomp.no_unix_sockets().hex()
            options["seccomp_call"] = seccomp.call_number("seccomp")
        arguments = connection_file, json.dumps(options)
        argv = guest_command(self._plan.python, "jupyter_kernel", *arguments)
        return {"argv": argv, "env": {"IPYTHONDIR": folder}, "unset": []}

    def _limit_memory(self, process: GuestProcess) -> None:
        """The limit is on what cells add, so it can only be set once the kernel is up."""
        limit_mb, facts = self._limits.max_memory_mb, Process.find(process.group.leader)
        if limit_mb and facts:
            process.monitor.base_memory = sum(member.rss for member in process.group.members())
            limit = facts.data_size() + limit_mb * MIB
            with suppress(PermissionError):  # A lower limit is in force already.
                resource.prlimit(facts.pid, resource.RLIMIT_DATA, (limit, limit + RESERVED_MEMORY))


async def _await_start(process: GuestProcess, client: JupyterClient) -> None:
    deadline, until_retry = time.monotonic() + START_SECONDS, _STATUS_SECONDS
    client.greet()
    while not client.receive():
        process.capture.drain()
        if time.monotonic() > deadline or not process.group.leader_is_running():
            raise BrokenChannel
        await asyncio.sleep(_POLL)
        if client.missed_status and (until_retry := until_retry - _POLL) <= 0:
            until_retry = _STATUS_SECONDS
            client.greet()
