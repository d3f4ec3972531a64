"""The output file, which has one line for each row, in order, and loses none when a run stops.

A row's line goes into `Pending` as soon as the row ends. When all rows before it have ended too, it
is appended to the output, and only then removed from `Pending`. So a pending line is never older
than the output's, and a stop can damage only a file's last line, which the next run cuts off.

A resumed run may replace lines that the output has already. A copy of the output might not fit on
the disk, so it is rewritten in place: its lines are moved to `Pending` in pieces, from the end, and
then appended again. Each piece is on the disk in one place before it is removed from the other.
"""

import fcntl
import os
import shutil
from array import array
from bisect import bisect_left
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

from ...errors import InputError
from .pending import Pending, whole_lines

# These two shares of the output's size limit the room that a rewrite takes. Being shares, they also
# keep the time of all rewrites together linear.
_WAITING_SHARE = 1 / 4
_PIECE_SHARE = 1 / 16


def has_work(path: Path) -> bool:
    """Whether an output or its side files hold work. Those of a deleted output do not count."""
    if not path.is_file():
        return False
    path = path.resolve()
    return bool(path.stat().st_size or Pending(path).files() or _old_draft(path).exists())


def _old_draft(path: Path) -> Path:
    """Releases before 0.3 wrote the new versions of the output's first lines to this file."""
    return path.with_name(path.name + ".mending")


class Output:
    """A locked output file. Call `clear` or `recover` first. Only `pending` is thread-safe."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.pending = Pending(self.path)
        self._starts = array("q", [0])
        """The offset of each line, and last the file's size."""
        self._replaced: set[int] = set()
        self._waiting_bytes = 0
        if not self.path.exists():
            self._remove_side_files()
        self._file = self.path.open("a+b")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise InputError(f"Another run is writing {self.path}.") from None
        except OSError:
            pass  # Some network file systems have no locks.

    @property
    def n_lines(self) -> int:
        return len(self._starts) - 1

    def clear(self) -> None:
        self._remove_side_files()
        self._truncate(0)
        self.pending.folder.mkdir(exist_ok=True)

    def recover(self) -> None:
        """Take over the lines of an earlier run, and undo a rewrite that it did not finish."""
        self._starts.extend(accumulate(len(line) + 1 for line in whole_lines(self.path)))
        self.pending.folder.mkdir(exist_ok=True)
        draft = _old_draft(self.path)
        if draft.exists() and (n_drafted := sum(1 for _ in whole_lines(draft))):
            self._cut(n_drafted)
            self._truncate(0)
            draft.replace(self.pending.path(0, "tail"))
        self._put_back()

    def line(self, number: int) -> bytes | None:
        if number >= self.n_lines:
            return None
        start, end = self._starts[number : number + 2]
        return os.pread(self._file.fileno(), end - start - 1, start)

    def write(self, number: int, line: bytes) -> None:
        """Take each row's final line in turn. If it is a new one, it must be pending."""
        if number == self.n_lines:
            self._append(line)
            self._file.flush()
            self.pending.remove(number, "row")
        elif line != self.line(number):
            self._replaced.add(number)
            self._waiting_bytes += len(line)
            if self._waiting_bytes > self._starts[-1] * _WAITING_SHARE:
                self._rewrite()

    def finish(self) -> None:
        """Call it when every row has been written."""
        self.pending.stop()
        self._rewrite()
        self._remove_side_files()

    def close(self) -> None:
        with suppress(OSError):  # It stays unless it is empty.
            self.pending.folder.rmdir()
        with self._file:
            self._sync()

    def _rewrite(self) -> None:
        self._cut(min(self._replaced, default=self.n_lines))
        self._put_back()
        self._replaced, self._waiting_bytes = set(), 0

    def _cut(self, n_kept: int) -> None:
        """Move all lines but the first `n_kept` to `pending`."""
        piece_bytes = self._starts[-1] * _PIECE_SHARE
        while self.n_lines > n_kept:
            first = bisect_left(self._starts, self._starts[-1] - piece_bytes, hi=self.n_lines - 1)
            first = max(first, n_kept)
            path = self.pending.path(first, "tail")
            with self.path.open("rb") as file, open(path, "wb") as piece:
                file.seek(self._starts[first])
                shutil.copyfileobj(file, piece)
                piece.flush()
                os.fsync(piece.fileno())
            self._truncate(first)

    def _put_back(self) -> None:
        """Append the lines that `_cut` has moved, or those that replace them."""
        for first in [number for number, kind in self.pending.files() if kind == "tail"]:
            for number, line in enumerate(whole_lines(self.pending.path(first, "tail")), first):
                if number in self._replaced:
                    self._append(self.pending.read(number, "row")[-1])
                elif number == self.n_lines:
                    self._append(line)
                elif number > self.n_lines and not self.pending.read(number, "row"):
                    self.pending.add(number, "row", line)  # The user has shortened the output.
            self._sync()
            self.pending.remove(first, "tail")
            for number in self._replaced.intersection(range(first, self.n_lines)):
                self.pending.remove(number, "row")

    def _append(self, line: bytes) -> None:
        self._file.write(line + b"\n")
        self._starts.append(self._starts[-1] + len(line) + 1)

    def _truncate(self, n_lines: int) -> None:
        del self._starts[n_lines + 1 :]
        self._file.truncate(self._starts[-1])

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def _remove_side_files(self) -> None:
        _old_draft(self.path).unlink(missing_ok=True)
        self.pending.clear()
