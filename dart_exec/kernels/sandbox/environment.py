"""What a kernel inherits from the caller: its libraries, and next to nothing else."""

import glob
import os
import site
import sys
import sysconfig
from pathlib import Path

from ...config import CodeExecCfg

GUEST = Path(__file__).parents[2] / "guest"

_SYSTEM = [
    *(f"{root}/{name}" for root in ("", "/usr", "/usr/local") for name in ("bin", "lib", "lib64")),
    *("/usr/libexec", "/usr/share", "/usr/local/share", "/nix/store", "/var/cache/fontconfig"),
    *("/etc/ld.so.cache", "/etc/localtime", "/etc/fonts", "/etc/mime.types", "/etc/os-release"),
    *("/etc/passwd", "/etc/group", "/etc/nsswitch.conf"),
    *("/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu"),
    *("/dev/zero", "/dev/random", "/dev/urandom"),
]
_NETWORK = [
    *("/etc/hosts", "/etc/resolv.conf", "/etc/host.conf", "/etc/gai.conf", "/etc/services"),
    *("/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/tls/certs", "/etc/pki/ca-trust"),
]
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "NUMEXPR")


def guest_command(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", str(GUEST / "boot.py"), module, *arguments]


def _holds_callers_files(folder: str) -> bool:
    """The working folder, the script's and the home folder hold answer keys and secrets."""
    private = [os.path.expanduser("~"), os.path.dirname(os.path.abspath(sys.argv[0] or "_"))]
    private += [os.path.realpath(".")] if os.path.exists(".") else []
    real = Path(os.path.realpath(folder))
    return any(Path(os.path.realpath(path)).is_relative_to(real) for path in private)


def library_folders() -> list[str]:
    """The entries of `sys.path` that hold installed packages. A project's source is not one."""
    stdlib = {sysconfig.get_path("stdlib"), os.path.dirname(os.__file__)}
    return [
        folder
        for folder in dict.fromkeys(sys.path)
        if isinstance(folder, str)
        and os.path.isabs(folder)
        and (
            folder in stdlib
            or os.path.basename(folder) in ("site-packages", "dist-packages", "lib-dynload")
            or (glob.glob("*.dist-info", root_dir=folder) and not _holds_callers_files(folder))
        )
    ]


def _loader_folders(variable: str) -> list[str]:
    folders = os.environ.get(variable, "").split(os.pathsep)
    return [path for path in folders if os.path.isabs(path) and not _holds_callers_files(path)]


def variables(cfg: CodeExecCfg) -> dict[str, str]:
    env = {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), "/usr/local/bin", os.defpath]),
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "PYTHONPATH": os.pathsep.join(library_folders()),
        "PYTHONUTF8": "1",
        "PYTHONHASHSEED": "0",
        "MPLBACKEND": "module://matplotlib_inline.backend_inline",
        "VECLIB_MAXIMUM_THREADS": "1",
        **{f"{name}_NUM_THREADS": "1" for name in _THREAD_VARIABLES},
    }
    if site.ENABLE_USER_SITE:
        env["PYTHONUSERBASE"] = site.getuserbase()
    else:
        env["PYTHONNOUSERSITE"] = "1"
    for name in _LOADER_VARIABLES:
        if folders := _loader_folders(name):
            env[name] = os.pathsep.join(folders)
    # Where these are set, Python or its BLAS does not work without them.
    needed = ("PYTHONHOME", "PYTHONPYCACHEPREFIX", "OPENBLAS_CORETYPE")
    return env | {name: os.environ[name] for name in (*needed, *cfg.pass_env) if name in os.environ}


def installation(prefix: str | Path) -> list[str]:
    # Not the prefix itself: it may be /usr, with a project in /usr/src, or a project's own folder.
    return [os.path.join(prefix, name) for name in ("bin", "lib", "lib64", "pyvenv.cfg")]


def readable_paths(cfg: CodeExecCfg, more: list[str]) -> list[str]:
    """What a cell may read by default, and `more`, without any path that another one covers."""
    paths = [
        *_SYSTEM,
        *(_NETWORK if cfg.allow_network else []),
        *installation(sys.prefix),
        *installation(sys.base_prefix),
        *library_folders(),
        *_loader_folders("LD_LIBRARY_PATH"),
        *more,
        *cfg.read_paths,
        sys.executable,
        str(GUEST),
    ]
    real = {Path(os.path.realpath(path)) for path in paths if os.path.exists(path)}
    return sorted(str(path) for path in real if real.isdisjoint(path.parents))
