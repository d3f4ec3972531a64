"""Reads and writes a file in a session's folder for the caller, and follows no cell's link out.

A cell may have made any link. So a path is resolved and checked first, and is then opened step by
step without following links, in case a running cell swaps one in.
"""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import PurePosixPath

from ...errors import InputError, MissingFile
from ...guest.wire import valid_text

_BAD_NAME = (errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.EACCES)
_NO_LINKS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | _NO_LINKS


def check_name(name: str) -> None:
    path, is_text = PurePosixPath(name), "\0" not in name and valid_text(name) == name
    if path.is_absolute() or ".." in path.parts or not path.parts or not is_text:
        raise InputError(f"The file name {name!r:.200} is not inside the working folder.")


def read(folder: str, name: str, max_bytes: int, linked: Collection[str] = ()) -> bytes:
    """`linked` are the only files outside the folder to which the name may lead."""
    try:
        if linked and (real := str(_resolved(folder, name))) in linked:
            fd = os.open(real, os.O_RDONLY | _NO_LINKS)
        else:
            with _parent_of(folder, name, make=False) as (parent, last):
                fd = os.open(last, os.O_RDONLY | _NO_LINKS, dir_fd=parent)
    except FileNotFoundError:
        raise MissingFile(f"The session has no file {name!r:.200}.") from None
    try:
        if not stat.S_ISREG((facts := os.fstat(fd)).st_mode):
            raise InputError(f"{name!r:.200} is not a regular file.")
        if facts.st_size > max_bytes:
            raise InputError(
                f"{name!r:.200} has {facts.st_size:,} bytes; the limit is {max_bytes:,}."
            )
        with open(fd, "rb", closefd=False) as file:
            return file.read(facts.st_size)
    finally:
        os.close(fd)


def size(folder: str, name: str) -> int:
    """The bytes that writing this file anew would free."""
    with suppress(OSError, InputError), _parent_of(folder, name, make=False) as (parent, last):
        return os.lstat(last, dir_fd=parent).st_blocks * 512
    return 0


def link(folder: str, name: str, target: str) -> None:
    make_way(folder, name)
    with _parent_of(folder, name, make=True) as (parent, last):
        os.symlink(target, last, dir_fd=parent)


def write(folder: str, name: str, data: bytes, linked: Collection[str] = ()) -> None:
    """If the name leads to one of the `linked` files, the link is replaced, and not that file."""
    if linked and str(_resolved(folder, name)) in linked:
        make_way(folder, name)
    with _parent_of(folder, name, make=True) as (parent, last):
        # The old file stays whole until the new one is. Nor could it be written to safely: it may
        # be a pipe, or a hard link to a file elsewhere.
        draft, flags = f".draft-{secrets.token_hex(8)}", os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            with open(os.open(draft, flags | _NO_LINKS, 0o666, dir_fd=parent), "wb") as file:
                file.write(data)
            os.rename(draft, last, src_dir_fd=parent, dst_dir_fd=parent)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=parent)


def make_way(folder: str, name: str) -> None:
    """Remove whatever has this name, and any link or file that stands where its folders belong."""
    *steps, last = PurePosixPath(name).parts
    with suppress(OSError, RecursionError), ExitStack() as stack:  # `write` reports what is left.
        parent = None
        for step in (*_steps_to(folder), *steps, last):
            if parent is not None and not stat.S_ISDIR(os.lstat(step, dir_fd=parent).st_mode):
                return os.unlink(step, dir_fd=parent)
            above, parent = parent, os.open(step, _FOLDER, dir_fd=parent)
            stack.callback(os.close, parent)
        shutil.rmtree(last, dir_fd=above)


def _steps_to(folder: str) -> tuple[str, str, str]:
    """A cell can replace its working folder, and the slot above it, but not the family's folder."""
    path = PurePosixPath(folder)
    return str(path.parent.parent), path.parent.name, path.name


def _resolved(folder: str, name: str) -> PurePosixPath:
    check_name(name)
    try:
        return PurePosixPath(os.path.realpath(os.path.join(folder, name)))
    except RecursionError:
        raise InputError(f"{name!r:.200} leads through too many links.") from None


@contextmanager
def _parent_of(folder: str, name: str, make: bool) -> Iterator[tuple[int, str]]:
    """A descriptor of the folder that holds the file, and the file's name in it."""
    real = _resolved(folder, name)
    if PurePosixPath(folder) not in real.parents:
        raise InputError(f"{name!r:.200} leads out of the session's folder, through a link.")
    *steps, last = real.relative_to(folder).parts
    try:
        with ExitStack() as stack:
            parent = None
            for step in (*_steps_to(folder), *steps):
                if make and parent is not None:
                    with suppress(FileExistsError):
                        os.mkdir(step, dir_fd=parent)
                parent = os.open(step, _FOLDER, dir_fd=parent)
                stack.callback(os.close, parent)
            assert parent is not None
            yield parent, last
    except OSError as error:
        if error.errno not in (*_BAD_NAME, errno.ENXIO):
            raise
        raise InputError(f"The file {name!r:.200} cannot be used: {error.strerror}.") from None
