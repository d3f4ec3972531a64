"""An output file that a killed run can finish: one line for each row, in the rows' order."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from ...errors import InputError
from ...support.textio import replacing

FORMAT = 1


def check_unused(
    path: Path, overwrite: bool, advice: str = "Pass --overwrite to replace it."
) -> None:
    if not overwrite and path.is_file() and path.stat().st_size:
        raise InputError(f"{path} exists already. {advice}")


def check_not_input(path: Path, source: Path) -> None:
    try:
        is_input = os.path.samestat(
            path.stat(), os.fstat(0) if str(source) == "-" else source.stat()
        )
    except OSError:
        return
    if is_input and path.is_file():
        raise InputError(f"{path} is the input. Write to another file.")


def state_file(output: Path) -> Path:
    return output.with_name(output.name + ".resume")


def fingerprint(source: Path) -> str | None:
    """None for a pipe, which cannot be read twice."""
    if not source.is_file():
        return None
    with source.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class ResumableFile:
    """Appends whole lines to a locked file, and can rewrite them without losing any."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._draft = self.path.with_name(self.path.name + ".mending")
        self._open()

    def _open(self) -> None:
        self._file = self.path.open("ab")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise InputError(f"Another run is writing {self.path}.") from None
        except OSError:
            pass  # Some network file systems have no locks.

    def clear(self) -> None:
        self._draft.unlink(missing_ok=True)
        self._file.truncate(0)

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    @contextmanager
    def rewriting(self) -> Iterator[Callable[[bytes], None]]:
        """Write the lines anew, from the first. They go into a draft, which outlives a kill."""
        with self._draft.open("wb") as draft:
            yield partial(_append, draft)
        self.adopt_draft()

    def adopt_draft(self) -> None:
        """Let the rewritten lines, and the old ones after them, become the file all at once."""
        if not self._draft.exists():
            return
        n_rewritten = sum(1 for _ in _whole_lines(self._draft))
        with self._draft.open("ab") as draft:
            draft.writelines(line + b"\n" for line in islice(self.lines(), n_rewritten, None))
            draft.flush()
            os.fsync(draft.fileno())
        shutil.copymode(self.path, self._draft)
        self._draft.replace(self.path)
        self._file.close()
        self._open()

    def lines(self) -> Iterator[bytes]:
        return _whole_lines(self.path)

    def append(self, line: bytes) -> None:
        _append(self._file, line)


def _append(file: BinaryIO, line: bytes) -> None:
    file.write(line + b"\n")
    file.flush()


def _whole_lines(path: Path) -> Iterator[bytes]:
    """A line that a kill left half-written is removed."""
    size = 0
    with path.open("rb") as file:
        for line in file:
            if not line.endswith(b"\n"):
                os.truncate(path, size)
                return
            size += len(line)
            yield line[:-1]


@contextmanager
def open_output(
    path: Path,
    source: Path,
    settings: dict[str, Any],
    implied: dict[str, Any],
    *,
    resume: bool,
    overwrite: bool,
) -> Iterator[ResumableFile]:
    """`implied` has the values of the settings that an older release did not store."""
    check_not_input(path, source)
    if path.suffix.lower() in (".gz", ".parquet") or (path.exists() and not path.is_file()):
        raise InputError(f"The output is a plain JSONL file, which {path} cannot be.")
    state_path = state_file(path)
    state = {"format": FORMAT, "input": fingerprint(source), "settings": settings}
    with closing(ResumableFile(path)) as out:
        if resume and state_path.exists() and path.stat().st_size:
            _check_same(state_path, *json.loads(json.dumps([state, implied])))
            out.adopt_draft()
        else:
            advice = "Pass --resume to finish it, or --overwrite to replace it."
            if resume:
                advice = f"It cannot be resumed, because {state_path.name} is missing."
            check_unused(path, overwrite, advice)
            out.clear()  # First: old lines must never stand beside a new state.
            with replacing(state_path) as file:
                file.write(json.dumps(state, indent=1).encode())
        yield out


def _check_same(path: Path, now: dict[str, Any], implied: dict[str, Any]) -> None:
    try:
        then = json.loads(path.read_bytes())
        if then["format"] != FORMAT:
            raise InputError(f"Cannot resume: {path} is from a newer dart_exec.")
        stored = implied | then["settings"]
        changed = [name for name, value in stored.items() if now["settings"].get(name) != value]
        is_same_input = now["input"] == then["input"]
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError, AttributeError):
        raise InputError(f"Cannot resume: {path} is damaged.") from None
    if now["input"] is None:
        raise InputError("Cannot resume with a pipe for input. Name the file.")
    if not is_same_input:
        raise InputError("Cannot resume: the input has changed.")
    if changed:
        raise InputError(f"Cannot resume: these settings have changed: {', '.join(changed)}.")
