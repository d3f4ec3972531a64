"""Has a fork server start a kernel, confined to its session's folders."""

import os
import secrets
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from ..guest.messages import KernelOrder, Mounts, ServerSettings
from .base import Limits, Plan
from .process.channel import BrokenChannel, Channel
from .process.fork_servers import ForkServerHandle, ForkServers, Modules, ServedGroup
from .process.guest_process import GuestProcess, NewKernel
from .process.nested import Init, NestedGroup, owner_of
from .process.procfs import ProcessGroup
from .process.scratch import Folder
from .sandbox import landlock, seccomp


class Launcher:
    """Holds what all of a supervisor's kernels are made from: fork servers and Landlock rules.

    Attributes:
        prefix: Begins the names of the supervisor's own temporary folders.
    """

    def __init__(self, plan: Plan, workers: int) -> None:
        self.plan = plan
        self.prefix = f"dart-exec-{secrets.token_hex(4)}-"
        sandbox, program, kernel_program = plan.sandbox, b"", b""
        if sandbox and sandbox.has_seccomp:
            program = seccomp.for_fork_server(sandbox, listens=plan.kernel != "fork")
            kernel_program = seccomp.for_kernel(sandbox)
        has_listener = sandbox and sandbox.has_listener
        self._has_namespaces = bool(sandbox and sandbox.has_namespaces)
        self._rules, mounts = None, None
        self._mounted: dict[str, tuple[int, int] | None] = {}
        if sandbox and sandbox.landlock_abi:
            self._rules = landlock.Rules(sandbox)
        elif sandbox and sandbox.has_namespaces:
            scratch = [plan.scratch_dir, plan.socket_dir]
            mounts = Mounts(
                read=sandbox.read,
                write=sandbox.write,
                scratch=scratch,
                closed=sandbox.closed,
                reopened=sandbox.reopened,
            )
            self._mounted = {path: _identity(path) for path in sandbox.given}
        settings: ServerSettings = {
            "notebook": plan.notebook,
            "max_file_mb": plan.limits.max_file_mb,
            "kernel": plan.kernel,
            "prefix": self.prefix,
            "is_confined": sandbox is not None,
            "filter": program.hex(),
            "kernel_filter": kernel_program.hex(),
            "listener_call": seccomp.call_number("seccomp") if has_listener else None,
            "has_namespaces": self._has_namespaces,
            "mounts": mounts,
        }
        self.servers = ForkServers(plan.python, plan.env, settings, workers, plan.preload)

    async def hide_replaced_paths(self, group: ProcessGroup) -> None:
        """A mount goes on showing a file that has been replaced. Close it, as Landlock does."""
        replaced = [path for path, old in self._mounted.items() if _identity(path) != old]
        if replaced and isinstance(group, NestedGroup):
            await group.hide(replaced)

    async def launch(
        self,
        order: KernelOrder,
        limits: Limits,
        folder: Folder,
        modules: Modules = (),
        more_folders: Sequence[str] = (),
    ) -> GuestProcess:
        async def fork(server: ForkServerHandle, line: Channel, fds: Sequence[int]) -> NewKernel:
            folder.make()
            folders = [folder.family.path, *more_folders]
            with ExitStack() as handed_over:
                more_fds = []
                if self._rules:
                    more_fds.append(ruleset := self._rules.ruleset(folders, folder.linked))
                    handed_over.callback(os.close, ruleset)
                if init := Init() if self._has_namespaces else None:
                    more_fds.append(handed_over.enter_context(init.channel.far_end).fileno())
                whole: KernelOrder = {**order, "folders": folders, "linked": list(folder.linked)}
                ready = await server.ask(whole, line, [*fds, *more_fds])
            # These pids can be trusted: no untrusted code has run yet.
            if not init:
                return NewKernel(ServedGroup(ready["pid"], server), ready["rss"])
            if (leader := owner_of(fds[0])) <= 0:  # The kernel has died already.
                raise BrokenChannel
            return NewKernel(NestedGroup(leader, ready["pid"], init), ready["rss"])

        return await self.servers.use(
            modules, lambda server: GuestProcess.start(partial(fork, server), limits, folder)
        )


def _identity(path: str) -> tuple[int, int] | None:
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_dev, facts.st_ino
