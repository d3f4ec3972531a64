"""Kernels run cells. `Kernels` makes them for one executor, and owns what they share."""

import os
import secrets
import sys
import tempfile

from ..config import CodeExecCfg
from ..errors import ConfigError
from .base import KERNEL_SETTINGS, Context, Kernel
from .fork import ForkKernel
from .jupyter.kernelspecs import find_kernelspec
from .libraries import WarmLibraries
from .process.fork_servers import ForkServers
from .sandbox import environment, policy

_GUEST_SETTINGS = (*KERNEL_SETTINGS, "max_file_mb")
_LONGEST_SOCKET_DIR = 60  # The whole path of a socket must fit in about 100 bytes.


def kernel_name(cfg: CodeExecCfg) -> str:
    can_fork = sys.platform == "linux" and cfg.kernelspec is None
    if cfg.kernel == "fork" and not can_fork:
        raise ConfigError("`kernel: fork` needs Linux, and runs no kernelspec. Use `kernel: auto`.")
    return "fork" if can_fork and cfg.kernel != "jupyter" else "jupyter"


class Kernels:
    """Checks the config against this machine. Starts no process until a kernel runs a cell."""

    def __init__(self, cfg: CodeExecCfg, workers: int) -> None:
        self._name = kernel_name(cfg)
        self._spec = find_kernelspec(cfg.kernelspec) if cfg.kernelspec is not None else None
        self._root = os.path.realpath(cfg.scratch_dir or tempfile.gettempdir())
        if not os.path.isdir(self._root) or not os.access(self._root, os.W_OK):
            raise ConfigError(f"scratch_dir {self._root!r} is not a folder that can be written.")
        self._prefix = f"dart-exec-{secrets.token_hex(4)}-"
        socket_dir = self._root if len(os.fsencode(self._root)) <= _LONGEST_SOCKET_DIR else "/tmp"
        more_paths = self._spec.paths if self._spec else []
        settings = {name: getattr(cfg, name) for name in _GUEST_SETTINGS} | {
            "kernel": self._name,
            "caller": os.getpid(),
            "sandbox": policy.plan(cfg, listens=self._name == "jupyter", more_paths=more_paths),
            "scratch_prefix": self._prefix,
            "socket_dir": socket_dir,
            "temp_dirs": [self._root, socket_dir],
        }
        env = environment.variables(cfg) | {"TMPDIR": self._root}
        self._servers = ForkServers(settings, env, workers)
        self._warm = WarmLibraries()

    def new_scratch(self) -> str:
        return tempfile.mkdtemp(prefix=self._prefix, dir=self._root)

    def new_kernel(self, context: Context) -> Kernel:
        if self._name == "fork":
            return ForkKernel(self._servers, self._warm, context)
        from .jupyter.kernel import JupyterKernel  # jupyter_client takes a while to import.

        return JupyterKernel(self._servers, context, self._spec)

    def close(self) -> None:
        self._servers.close()
