"""Checks what the caller puts into a session, and packs it for the way there."""

import keyword
import math
import os
import pickle
import stat
from collections.abc import Mapping

from ..config import CodeExecCfg
from ..dialects.calls import MAX_CELL_CHARS
from ..errors import InputError
from ..guest.linux.confine import MIB
from ..guest.values import MAX_BYTES
from ..kernels.messages import LocalSetUp, SetUp, SharedFile, Variables, Write
from ..kernels.process.files import check_name
from ..kernels.process.scratch import MAX_FILES
from ..kernels.shared_files import journals_of

FileName = str | os.PathLike[str]
FileContent = bytes | bytearray | memoryview | str | os.PathLike[str]

MAX_STDIN_CHARS = 64_000_000
_PROTOCOL = 5  # The kernel may be another Python, and each one that we support reads this.


def checked_cell(
    cfg: CodeExecCfg, code: str, timeout: float | None = None, stdin: str = ""
) -> tuple[str, float, str]:
    """Its code, its timeout and its stdin, as plain strings and a plain float."""
    for name, text, limit in (("cell", code, MAX_CELL_CHARS), ("stdin", stdin, MAX_STDIN_CHARS)):
        if not isinstance(text, str):
            raise TypeError(f"The {name} must be a str, not {type(text).__name__}.")
        if len(text) > limit:
            raise InputError(f"The {name} has {len(text):,} characters; the limit is {limit:,}.")
    most_mb = cfg.max_file_mb
    if stdin and most_mb and len(stdin.encode(errors="replace")) > most_mb * MIB:
        raise InputError(f"The stdin is a file, and is larger than max_file_mb ({most_mb}).")
    if timeout is not None and not 0 < timeout < math.inf:
        raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    # The supervisor may be unable to import a subclass of str or float.
    return str.__str__(code), float(timeout or cfg.timeout), str.__str__(stdin)


def pack_set_up(
    cfg: CodeExecCfg,
    variables: Mapping[str, object] | None,
    files: Mapping[str, FileContent] | None,
    preamble: str,
) -> SetUp | None:
    """It holds copies of the caller's objects, and for a local session, the paths of its files."""
    if not isinstance(preamble, str):
        raise TypeError(f"The preamble must be a str, not {type(preamble).__name__}.")
    for what, given in (("variables", variables), ("files", files)):
        if not isinstance(given, Mapping | None):
            raise TypeError(f"{what} must be a dict by name, not {type(given).__name__}.")
    if not (variables or files or preamble):
        return None
    packed = pack_variables(variables) if variables else None
    if len(files := files or {}) > MAX_FILES:
        raise InputError(f"The set-up has {len(files):,} files; the limit is {MAX_FILES:,}.")
    shared, writes, size = [], [], 0
    for name, content in files.items():
        if isinstance(content, os.PathLike) and not cfg.remote:
            shared.append(SharedFile(file_name(name), _real_file(name, content)))
        else:
            writes.append(pack_file(cfg, name, content))
            _check_size("The set-up's files", size := size + len(writes[-1].data), MAX_BYTES)
    fields = packed, tuple(writes), str.__str__(preamble)
    return LocalSetUp(*fields, tuple(shared)) if shared else SetUp(*fields)


def pack_variables(variables: Mapping[str, object]) -> Variables:
    for name in variables:
        check_identifier(name, "variable")
    named = {str.__str__(name): value for name, value in variables.items()}
    try:
        return Variables(tuple(named), pickled(named, f"The value of {', '.join(named)}"))
    except TypeError:
        for name, value in named.items():  # Find the one that is to blame.
            pickled(value, f"The variable {name}")
        raise


def pack_file(cfg: CodeExecCfg, name: FileName, content: FileContent) -> Write:
    limit = min(MAX_BYTES, (cfg.max_file_mb or MAX_BYTES) * MIB)
    what, setting = f"The file {name!r}", "" if limit == MAX_BYTES else "max_file_mb"
    if isinstance(content, os.PathLike):
        _check_size(what, os.path.getsize(path := _real_file(name, content)), limit, setting)
        if journals := journals_of(path):
            raise InputError(f"{what} lacks what is in {journals[0]!r}. Close the database first.")
        with open(path, "rb") as file:
            data = file.read()
    elif isinstance(content, bytes | bytearray | memoryview | str):
        data = content.encode() if isinstance(content, str) else bytes(content)
    else:
        raise TypeError(f"{what} must be bytes, a str or a Path, not {type(content).__name__}.")
    _check_size(what, len(data), limit, setting)
    return Write(file_name(name), data)


def _real_file(name: FileName, given: os.PathLike[str]) -> str:
    """Its path without links, which stays right if the caller changes its working folder."""
    what = f"The file {name!r} cannot be read from {os.fspath(given)!r}"
    try:
        mode = os.stat(path := os.fsdecode(os.path.realpath(given))).st_mode
    except (OSError, ValueError) as error:
        raise InputError(f"{what}: {getattr(error, 'strerror', error)}.") from None
    if not stat.S_ISREG(mode):
        raise InputError(f"{what}: that is a folder, or something else that is no regular file.")
    if not os.access(
        path, os.R_OK
    ):  # Closing it after a trial would drop the caller's locks on it.
        raise InputError(f"{what}: Permission denied.")
    return path


def file_name(name: FileName) -> str:
    check_name(text := str.__str__(os.fsdecode(name)))
    return text


def check_identifier(name: object, what: str) -> None:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise InputError(f"{name!r:.80} is not a name that a {what} can have in Python.")


def pickled(value: object, what: str) -> bytes:
    try:
        data = pickle.dumps(value, _PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{what} cannot enter the session: it cannot be pickled. {error}") from None
    _check_size(what, len(data), MAX_BYTES)
    return data


def _check_size(what: str, size: int, limit: int, setting: str = "") -> None:
    if size > limit:
        source = f" ({setting})" if setting else ""
        raise InputError(
            f"{what} is too large: {size:,} bytes, and the limit is {limit:,}{source}."
        )
