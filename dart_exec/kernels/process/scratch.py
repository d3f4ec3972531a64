"""The files in a session's folder: measuring, copying, trimming and removing them."""

import asyncio
import math
import os
import stat
import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

from ...errors import ExecutorError
from ...guest.cleanup import remove
from .family import WORK, Member
from .listing import Listing, children, measure, walk
from .trimming import Baseline

T = TypeVar("T")

MAX_FILES = 10_000
"""The most files in a folder. This also bounds the time that measuring it takes."""
_FEW_FILES = 100
_REST = 5
_CLOCK_TICK = 0.01
"""A file's times may lag the clock by this much."""
_LEAST_SPACE = 2**18
_SCRIPT_NAME = "__script__.py"


class Folder(Member):
    """A session's scratch folder. Work on a large one is done off the event loop.

    A cell can also write beside the slots. A stray file there counts against the whole family.

    Attributes:
        surplus: The bytes over the limit that older files kept when it was trimmed. They do not
            count, so that later cells can read those files, or delete them.
        linked: The files outside it that its cells may read, and to which its set-up's links lead.
    """

    def __init__(self, base: str) -> None:
        super().__init__(base)
        self.linked: tuple[str, ...] = ()
        self._listing = Listing(0, 0, {})
        self._before_cell: Baseline | None = None
        self._disk_when_listed: tuple[int, int] | None = None
        self._rests_until = self.surplus = self._most_surplus = 0.0

    @property
    def path(self) -> str:
        """The cells' working folder, as they know it. It is there in the session's turn."""
        return os.path.join(self.slot, WORK)

    @property
    def script(self) -> str:
        return os.path.join(self.path, _SCRIPT_NAME)

    @property
    def has_files(self) -> bool:
        return bool(_contents(self.location))

    def save_script(self, code: str) -> None:
        """The kernel does not do this, because a failure here is ours and not the script's."""
        self.make()
        with open(self.script, "w", encoding="utf-8", errors="surrogatepass") as file:
            file.write(code)

    async def check_disk(self) -> None:
        """Raises if the disk is read-only or full, unless this session is what has filled it."""
        self.make()
        disk = os.statvfs(self.family.path)
        used = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
        lacks_space = disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_SPACE
        if disk.f_flag & os.ST_RDONLY:
            why = "read-only"
        elif (lacks_space and await self.size() < used / 2) or (disk.f_files and not disk.f_favail):
            why = "full"
        else:
            return
        raise ExecutorError(f"A cell failed, and the disk of {self.path} is {why}.")

    async def size(self, *, may_be_stale: bool = False) -> float:
        """The bytes in it. If that may be stale, many files are measured a fifth of the time."""
        if self._listing.n_entries <= _FEW_FILES:
            self._listing = measure(self._entries(self.location), _FEW_FILES)
            self._disk_when_listed, self._rests_until = None, 0
        if self._listing.n_entries > _FEW_FILES:
            start, disk = time.monotonic(), os.statvfs(self.family.path)
            # If no block or inode of the whole disk has been taken, none was taken here.
            free = (disk.f_bfree, disk.f_ffree) if disk.f_files else None
            is_current = free and free == self._disk_when_listed
            if not (start < self._rests_until if may_be_stale else is_current):
                entries = self._entries(self.location)
                self._listing = await asyncio.to_thread(measure, entries, MAX_FILES)
                self._disk_when_listed = free
                self._rests_until = start + _REST * (time.monotonic() - start)
        return self._listing.size

    async def begin_cell(self, limit: int) -> bool:
        """False if no cell may run, since stopped cells have left ever more in its older files."""
        self.surplus = min(self.surplus, max(0, await self.size() - limit))
        # A listing of many files is kept while the disk's counts stand, so it may lack a file.
        since = time.time() - _CLOCK_TICK if self._listing.n_entries > _FEW_FILES else 0
        self._before_cell = Baseline(self._listing, self.location, since, self._before_cell)
        return self.surplus <= self._most_surplus

    async def trim(self, limit: int) -> None:
        """If the folder is over the limit, undo what the latest cell added to it."""
        before = self._before_cell
        if not before or before.size == math.inf or await self.size() <= limit + self.surplus:
            return
        with self.out_of_reach() as location:
            await in_thread(before.remove_new, self._entries(location), location)
            if await self.size() > limit + self.surplus:
                await in_thread(before.cut_appended, self._entries(location))
        if limit < (size := await self.size()) < math.inf:
            if not self.surplus:  # Each stop may add to it, so it needs a limit of its own.
                self._most_surplus = size
            self.surplus = size - limit

    async def copy_from(self, other: "Folder") -> None:
        """Call it in the other's turn."""
        self.make()
        self.surplus, self._most_surplus = other.surplus, other._most_surplus  # noqa: SLF001
        if _contents(self.location):
            await in_thread(_remove_links, self.location)
        with other.out_of_reach() as source:
            command = ["cp", "-a", os.path.join(source, "."), self.location]
            done = await in_thread(lambda: subprocess.run(command, capture_output=True))
        if done.stderr:  # Its exit code may be lost: the supervisor reaps every child.
            said = done.stderr.decode(errors="replace")[-500:]
            raise ExecutorError(f"The session's folder could not be copied: {said}")

    async def empty(self) -> None:
        with self.out_of_reach() as location:
            for path in _contents(location):
                await _remove(path)

    async def remove(self) -> None:
        for path in self.leave():
            await _remove(path)

    def _entries(self, location: str) -> list[str]:
        strays = [path for path in children(self.family.path) if path not in self.family.slots]
        return [*_contents(location), *strays]


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    """A cancellation waits for the work, whose paths may lead to a relative's files afterwards."""
    task = asyncio.get_running_loop().run_in_executor(None, work, *arguments)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


def _contents(location: str) -> list[str]:
    work = os.path.join(location, WORK)
    beside = children(location)
    return [*children(work), *(path for path in beside if path != work)] if beside else []


def _remove_links(location: str) -> None:
    """`cp` would write through a link that a replay has left, to a file outside the folder."""
    for path, entry in walk([location]):
        if entry and stat.S_ISLNK(entry.st_mode):
            os.unlink(path)


async def _remove(path: str) -> None:
    try:
        os.rmdir(path)  # Most cells write nothing.
    except FileNotFoundError:
        pass
    except NotADirectoryError:
        os.unlink(path)
    except OSError:
        await asyncio.to_thread(remove, path)
