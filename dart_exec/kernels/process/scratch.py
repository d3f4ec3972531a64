"""Measures a scratch folder, and cuts it back when a cell has overfilled it."""

import errno
import math
import os

from ...guest.cleanup import remove

MAX_FILES = 10_000
"""Also bounds the time that one measurement takes."""


def size_of(path: str) -> tuple[float, int]:
    """The bytes and the entries under a folder. One that cannot be measured is too large."""
    size = count = 0
    folders = [path]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    size += _blocks(entry)
                    if (count := count + 1) > MAX_FILES:
                        return math.inf, count
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            pass  # The cell is at work in there.
        except PermissionError:
            return math.inf, count
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            return math.inf, count
    return size, count


def _blocks(entry: os.DirEntry[str]) -> int:
    try:
        return entry.stat(follow_symlinks=False).st_blocks * 512
    except FileNotFoundError:
        return 0


def trim(path: str, limit: int) -> None:
    """Keep the oldest entries that fit. Otherwise every later cell would be over the limit too."""
    with os.scandir(path) as listing:
        entries = sorted(listing, key=lambda entry: entry.stat(follow_symlinks=False).st_mtime)
    total, files = 0.0, 0
    for entry in entries:
        size, count = size_of(entry.path) if entry.is_dir(follow_symlinks=False) else (0, 0)
        size, count = size + _blocks(entry), count + 1
        if total + size > limit or files + count > MAX_FILES:
            remove(entry.path)
        else:
            total, files = total + size, files + count
