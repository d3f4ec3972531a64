"""The environment variables and readable paths of a kernel: the caller's libraries, little else."""

import glob
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from ...config import CodeExecCfg
from ...guest import compat
from ...guest.boot import GUEST
from ..interpreter import PythonInstall
from .libraries import linked_libraries

_SYSTEM = [
    *(f"{root}/{name}" for root in ("", "/usr", "/usr/local") for name in ("bin", "lib", "lib64")),
    *("/usr/libexec", "/usr/share", "/usr/local/share", "/nix/store", "/var/cache/fontconfig"),
    *("/etc/ld.so.cache", "/etc/localtime", "/etc/fonts", "/etc/mime.types", "/etc/os-release"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/alternatives"),
    *("/usr/include", "/usr/local/include", "/etc/debian_version", "/etc/lsb-release"),
    *(f"/proc/{name}" for name in ("cpuinfo", "meminfo", "stat", "loadavg", "uptime", "vmstat")),
    *("/proc/zoneinfo", "/sys/devices/system/cpu", "/sys/devices/system/node", "/etc/timezone"),
    *(f"/sys/fs/cgroup/{name}" for name in ("cpu.max", "memory.max")),
    *(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us" for name in ("quota", "period")),
    *("/dev/zero", "/dev/random", "/dev/urandom"),
]
_NETWORK = [
    *("/etc/hosts", "/etc/resolv.conf", "/etc/host.conf", "/etc/gai.conf", "/etc/services"),
    *("/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/tls/certs", "/etc/pki/ca-trust"),
]
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "NUMEXPR")


def _holds_callers_files(folder: str) -> bool:
    """Whether `folder` contains the caller's working, script or home folder.

    Those may hold answer keys and secrets, so cells must not be able to read it.
    """
    private = [os.path.expanduser("~"), os.path.dirname(os.path.abspath(sys.argv[0] or "_"))]
    private += [os.path.realpath(".")] if os.path.exists(".") else []
    real = Path(os.path.realpath(folder))
    return any(Path(os.path.realpath(path)).is_relative_to(real) for path in private)


def library_folders(python: PythonInstall) -> list[str]:
    """The entries of `sys.path` that hold installed packages, and not a project's source."""
    return [
        folder
        for folder in dict.fromkeys(python.path)
        if isinstance(folder, str)
        and os.path.isabs(folder)
        and (
            folder == python.stdlib
            or os.path.basename(folder) in ("site-packages", "dist-packages", "lib-dynload")
            or (glob.glob("*.dist-info", root_dir=folder) and not _holds_callers_files(folder))
        )
    ]


def _loader_folders(variable: str) -> list[str]:
    folders = os.environ.get(variable, "").split(os.pathsep)
    return [path for path in folders if os.path.isabs(path) and not _holds_callers_files(path)]


def _shared_libraries(python: PythonInstall) -> list[str]:
    # The standard library's extensions are in lib-dynload, which is an entry of its own.
    packages = [folder for folder in library_folders(python) if folder != python.stdlib]
    searched = _loader_folders("LD_LIBRARY_PATH")
    return linked_libraries(python.executable, packages, searched, _holds_callers_files)


def variables(python: PythonInstall, pass_env: Iterable[str] = ()) -> dict[str, str]:
    env = {
        "PATH": os.pathsep.join([os.path.dirname(python.executable), "/usr/local/bin", os.defpath]),
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "PYTHONPATH": os.pathsep.join(library_folders(python)),
        "PYTHONUTF8": "1",
        "PYTHONHASHSEED": "0",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "VECLIB_MAXIMUM_THREADS": "1",
        **{f"{name}_NUM_THREADS": "1" for name in _THREAD_VARIABLES},
    }
    if python.user_base:
        env["PYTHONUSERBASE"] = python.user_base
    else:
        env["PYTHONNOUSERSITE"] = "1"
    for name in _LOADER_VARIABLES:
        if folders := _loader_folders(name):
            env[name] = os.pathsep.join(folders)
    # Pass these on, because where they are set, Python or its BLAS does not work without them.
    needed = ["PYTHONPYCACHEPREFIX", "OPENBLAS_CORETYPE"]
    if python.executable == sys.executable:
        needed.append("PYTHONHOME")
    passed = *needed, "PYTHON_JIT", *pass_env
    return env | {name: os.environ[name] for name in passed if name in os.environ}


def for_cells(cfg: CodeExecCfg, python: PythonInstall, refused: list[str]) -> dict[str, str]:
    env = {
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
        "GIT_CONFIG_NOSYSTEM": "1",  # git gives up if /etc/gitconfig exists and is closed.
        "TAR_OPTIONS": "--no-same-owner",  # tar takes user 0 to have root's privileges.
        compat.REFUSED: " ".join(refused),
    }
    if cfg.max_processes:
        cores = str(max(1, min(os.cpu_count() or 1, cfg.max_processes // 4)))
        # Libraries start a thread for each core, which on a large machine would exceed
        # `max_threads`.
        names = compat.CORES, "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS"
        env |= dict.fromkeys(names, cores)
    env |= variables(python, cfg.pass_env)
    return env | {"PYTHONPATH": os.pathsep.join([os.path.join(GUEST, "site"), env["PYTHONPATH"]])}


def installation(prefix: str | Path) -> list[str]:
    # Do not allow the whole prefix: it may be /usr, with a project in /usr/src, or a project's own
    # folder.
    names = ["bin", "lib", "lib64", "include", "pyvenv.cfg"]
    if os.path.isdir(os.path.join(prefix, "conda-meta")):
        # Add conda's time zones, certificates and compilers, but not `envs`, `pkgs` or all of
        # `etc`.
        names += ["share", "ssl", "libexec", "fonts", "etc/fonts"]
        names += glob.glob("*-conda-*", root_dir=prefix)
    return [os.path.join(prefix, name) for name in names]


def linked_packages(folder: str) -> set[str]:
    """The real folders of packages that are symlinks, as into uv's cache or a Spack store."""
    roots = set()
    for name in glob.glob("*.dist-info", root_dir=folder):
        if os.path.islink(metadata := os.path.join(folder, name, "METADATA")):
            root = Path(metadata).resolve().parents[1]
            # Allow all of uv's unpacked wheels with one rule, since each rule slows a session's
            # start.
            roots.add(str(root.parent if root.parent.name.startswith("archive-v") else root))
    return {root for root in roots if not _holds_callers_files(root)}


def readable_paths(cfg: CodeExecCfg, python: PythonInstall, more: list[str]) -> list[str]:
    """The paths that a cell may read, including `more`."""
    paths = [
        *_SYSTEM,
        *(_NETWORK if cfg.allow_network else []),
        *(path for prefix in python.prefixes for path in installation(prefix)),
        *library_folders(python),
        *(root for folder in library_folders(python) for root in linked_packages(folder)),
        *_loader_folders("LD_LIBRARY_PATH"),
        *_shared_libraries(python),
        *more,
        *cfg.read_paths,
        python.executable,
        GUEST,
    ]
    return sorted({str(Path(path).absolute()) for path in paths if os.path.exists(path)})
