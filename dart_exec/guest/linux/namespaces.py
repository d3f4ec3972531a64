"""Confines kernels with Linux's namespaces, where Landlock is missing or cannot restrict signals.

A fork server enters a user namespace once, which gives it the right to make the other kinds. Each
kernel then starts in a PID namespace of its own, where no other process has a number. Without
Landlock it also gets a mount namespace, with a root that holds only what it may read or write.
"""

import errno
import os
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..messages import Mounts
from . import libc

_NEWNS, _NEWUSER, _NEWPID = 0x20000, 0x10000000, 0x20000000
_READ_ONLY, _REMOUNT, _BIND, _MOVE, _RECURSIVE = 1, 32, 0x1000, 0x2000, 0x4000
_PRIVATE, _SLAVE = 0x40000, 0x80000
_NO_DEVICES = 4
_HARMLESS = 2 | 4 | 8  # nosuid, nodev and noexec, which have the same values in `statvfs`.

# The root is put together on a folder that every system has, and that no fork server needs.
_ROOT = "/dev/pts"
_OWN_PROC = "/proc/.session"
_CLOSED_FILE, _CLOSED_FOLDER = "/proc/.file", "/proc/.folder"
_LINKS = {
    "/proc/self": f"{_OWN_PROC}/self",  # The dynamic loader finds $ORIGIN there.
    "/dev/fd": "/proc/self/fd",
    **{f"/dev/std{name}": f"/proc/self/fd/{n}" for n, name in enumerate(["in", "out", "err"])},
}
_UNLISTABLE = 0o111


def enter(mounts: Mounts | None) -> None:
    """Make this process, which must have one thread, a user namespace's owner under its own ids."""
    user, group = os.geteuid(), os.getegid()
    libc.call("unshare", _NEWUSER | (_NEWNS if mounts else 0))
    maps = {"uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    with suppress(OSError), open("/proc/self/setgroups", "w") as file:  # gVisor has no such file.
        file.write("deny")
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    if mounts:
        _build_root(mounts)


def fork_init(mounts: Mounts | None) -> int:
    """Fork the first process of a new PID namespace. This process must have one thread."""
    try:
        return libc.clone(_NEWPID | (_NEWNS if mounts else 0))
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise OSError(
            "Each open session needs namespaces, and this user has reached the system's limit"
            " (sysctl user.max_pid_namespaces or user.max_mnt_namespaces)."
        ) from None


def change_root(folders: Iterable[str], linked: Sequence[str] = ()) -> None:
    """Add a session's own folders and files to this copy of the root, and leave the real one."""
    _add_read_only(linked)
    own = outermost(map(os.path.realpath, folders))
    missing = [folder for folder in own if not os.path.exists(_ROOT + folder)]
    for parent in sorted({os.path.dirname(folder) for folder in missing}):
        _make_private(_ROOT + parent)
    for folder in own:
        if folder in missing:
            os.mkdir(_ROOT + folder)
        _mount(folder, _ROOT + folder, _BIND)
    # Older kernels lack these options, and a runtime that masks parts of /proc refuses them all.
    for options in ("hidepid=2,subset=pid", "hidepid=2", ""):
        with suppress(OSError):
            _mount("proc", _ROOT + _OWN_PROC, _READ_ONLY | _HARMLESS, "proc", options)
            break
    # Unlike `pivot_root`, this works on a node that runs from an initramfs.
    os.chdir(_ROOT)
    with suppress(OSError):  # gVisor cannot. It only makes the supervisor see our paths as we do.
        _mount(".", "/", _MOVE)
    os.chroot(".")


def hide(paths: Iterable[str]) -> None:
    """Cover each path with a file or folder that nobody may open. Call it inside the root."""
    for path in filter(os.path.exists, paths):
        _mount(_CLOSED_FOLDER if os.path.isdir(path) else _CLOSED_FILE, path, _BIND)


def as_seen_inside(path: str) -> str:
    """A path that the supervisor has read in /proc. Under gVisor it begins with our root."""
    return path.removeprefix(_ROOT) if path.startswith(f"{_ROOT}/") else path


def outermost(paths: Iterable[str]) -> list[str]:
    """The real paths that are not inside another of them, in order."""
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not is_in(path, kept[-1:]):
            kept.append(path)
    return kept


def is_in(path: str, folders: Sequence[str]) -> bool:
    return any(f"{path}/".startswith(folder.rstrip("/") + "/") for folder in folders)


def _build_root(mounts: Mounts) -> None:
    """The part that all sessions share. The folders on the way can be crossed, but not read."""
    _mount("", "/", _SLAVE | _RECURSIVE)
    _mount("tmpfs", _ROOT, _HARMLESS, "tmpfs", f"mode={_UNLISTABLE:o}")
    read, write = _reach(mounts["read"]), outermost(_reach(mounts["write"]))
    _reach(mounts["scratch"])
    if not _can_overwrite_python():  # Without this folder, no session gets a /proc.
        os.mkdir(_ROOT + _OWN_PROC)
    os.mknod(_ROOT + _CLOSED_FILE, stat.S_IFREG)
    os.mkdir(_ROOT + _CLOSED_FOLDER, 0)
    for link, target in _LINKS.items():
        with suppress(FileExistsError):
            os.symlink(target, _ROOT + link)
    # A readable folder's devices are closed, so each that is allowed needs a mount of its own.
    devices = [path for path in read if stat.S_ISCHR(os.stat(path).st_mode)]
    read = [path for path in sorted({*outermost(read), *devices}) if not is_in(path, write)]
    for path in read:
        _mount(path, _ROOT + path, _BIND | _RECURSIVE)
    for folder in outermost(mounts["closed"]):
        if os.path.isdir(_ROOT + folder):
            _mount("tmpfs", _ROOT + folder, _HARMLESS, "tmpfs", "mode=555")
    for path in outermost(_reach(mounts["reopened"])):
        _mount(path, _ROOT + path, _BIND | _RECURSIVE)
    # What the system mounts there later, as autofs does, would arrive writable.
    _mount("", _ROOT, _PRIVATE | _RECURSIVE)
    for path in write:
        _mount(path, _ROOT + path, _BIND | _RECURSIVE)
    for path in _mount_points():
        # A device stays writable, but not its mode.
        if path == os.devnull or not is_in(path, write):
            try:
                _make_read_only(_ROOT + path)
            except OSError:
                if path in ("/", *read):  # Any other is hidden or closed, also to the cell.
                    raise


def _can_overwrite_python() -> bool:
    """/proc/self/exe leads out of any root. Linux keeps a running program safe, but not gVisor."""
    try:
        os.close(os.open("/proc/self/exe", os.O_WRONLY))
    except OSError:
        return False
    return True


def _reach(paths: Iterable[str]) -> list[str]:
    """Copy the way to each path, and say where it leads. Some may have gone, or be closed to us."""
    return [_copy_way_to(path) for path in paths if os.path.exists(path)]


def _copy_way_to(path: str, start: str = "/") -> str:
    """Make empty copies of a file or folder, and of the folders and links that lead to it."""
    here = "/" if os.path.isabs(path) else start
    for name in filter(None, path.split("/")):
        folder, here = here, os.path.normpath(os.path.join(here, name))
        is_new = not os.path.lexists(_ROOT + here)
        if os.path.islink(here):
            target = os.readlink(here)
            if is_new:
                os.symlink(target, _ROOT + here)
            here = _copy_way_to(target, folder)
        elif is_new and os.path.isdir(here):
            os.mkdir(_ROOT + here, _UNLISTABLE)
        elif is_new:
            os.close(os.open(_ROOT + here, os.O_CREAT | os.O_WRONLY, 0))
    return here


def _add_read_only(files: Sequence[str]) -> None:
    missing = [path for path in files if not os.path.exists(_ROOT + path)]
    for parent in sorted(set(map(_nearest_in_root, missing))):
        _make_private(_ROOT + parent)
    for path in files:
        _mount(path, _ROOT + _copy_way_to(path), _BIND)
        _make_read_only(_ROOT + path)


def _nearest_in_root(path: str) -> str:
    while not os.path.exists(_ROOT + path):
        path = os.path.dirname(path)
    return path


def _make_private(folder: str) -> None:
    """Cover a folder of the shared root with one that has the same entries, and takes more."""
    os.chdir(folder)  # The working folder goes on showing what is covered.
    _mount("tmpfs", folder, _HARMLESS, "tmpfs", f"mode={_UNLISTABLE:o},size=64k")
    for entry in os.scandir():
        copy = os.path.join(folder, entry.name)
        if entry.is_symlink():
            os.symlink(os.readlink(entry.name), copy)
            continue
        if entry.is_dir():
            os.mkdir(copy)
        else:
            os.close(os.open(copy, os.O_CREAT | os.O_WRONLY, 0))
        _mount(entry.name, copy, _BIND | _RECURSIVE)


def _mount_points() -> list[str]:
    """Those in the new root, by the paths that they will have."""
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split()[4] for line in table]
    paths = (re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), each) for each in escaped)
    return [
        path.removeprefix(_ROOT) or "/" for path in map(os.fsdecode, paths) if is_in(path, [_ROOT])
    ]


def _make_read_only(path: str) -> None:
    # A user namespace may not drop the restrictions that a mount came with.
    flags = _READ_ONLY | os.statvfs(path).f_flag & _HARMLESS
    if os.path.isdir(path):  # Read-only does not keep a device from being written.
        flags |= _NO_DEVICES
    _mount("", path, _REMOUNT | _BIND | flags)


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    source_, target_, kind_, options_ = map(os.fsencode, (source, target, kind, options))
    try:
        libc.call("mount", source_, target_, kind_, flags, options_)
    except OSError as error:
        raise OSError(error.errno, f"mount: {os.strerror(error.errno or 0)}", target) from None


def main(scratch: str) -> None:
    """Print "works" if this system lets us do all of the above. Many allow only a part."""
    mounts: Mounts = {
        "read": ["/proc/cpuinfo"],
        "write": [os.devnull],
        "scratch": [os.path.dirname(scratch)],
        "closed": [],
        "reopened": [],
    }
    enter(mounts)
    if not fork_init(mounts):
        change_root([scratch])
        os.write(1, b"works")
    os._exit(0)
