"""The files that the caller puts in a session's folder, or takes from it."""

from enum import Enum, auto
from pathlib import PurePosixPath
from typing import Self

from ..errors import InputError, SessionLost
from ..guest.linux.confine import MIB
from .kernel import Workspace
from .messages import LocalSetUp, Read, SetUp, SharedFile, Write
from .process import files
from .process.scratch import in_thread
from .shared_files import Source, check_still_there


class _Content(Enum):
    """What the folder holds."""

    NOTHING = auto()
    WORK = auto()
    """The cells' work. After a restart it can be read as they left it, until a cell runs again."""
    LOST = auto()
    """The cells' work was on a machine that is gone, and no result has told the caller yet."""


class SessionFiles:
    """Writes the set-up's files when they are due, and carries out `Write` and `Read`."""

    def __init__(self, workspace: Workspace, set_up: SetUp, has_lost_state: bool) -> None:
        self._folder, self._max_mb = workspace.folder, workspace.limits.max_scratch_mb
        shared = set_up.shared if isinstance(set_up, LocalSetUp) else ()
        self._given: tuple[Write | SharedFile, ...] = (*shared, *set_up.files)
        self._shared_files = workspace.shared_files
        self._sources: dict[str, Source] = {}
        """For the path of each shared file, what its link leads to."""
        self._content = _Content.NOTHING
        if has_lost_state:
            self._content = _Content.WORK if self._folder.exists else _Content.LOST
        self._written: set[PurePosixPath] | None = set()
        """What the caller has written since the set-up became due. None once that is done."""

    async def find_shared(self) -> None:
        """Call it before a kernel starts, since its sandbox cannot be widened later."""
        for each in self._given:
            if isinstance(each, SharedFile) and each.path not in self._sources:
                self._sources[each.path] = await self._shared_files.source_of(each.path)
        self._folder.linked = tuple(source.path for source in self._sources.values())
        for path in self._folder.linked:
            check_still_there(path)

    def release_shared(self) -> None:
        self._sources = {}

    async def set_up(self) -> None:
        if self._written is not None:
            await self.find_shared()
        for each in self._given if self._written is not None else ():
            if self._content is _Content.NOTHING and isinstance(each, Write):
                await self._write(each)
            elif PurePosixPath(each.name) not in (self._written or ()):
                await self._restore(each)
        self._written, self._content = None, _Content.WORK

    def note_restart(self) -> None:
        self._written = self._written or set()

    async def empty(self) -> None:
        await self._folder.empty()
        self._content, self._written = _Content.NOTHING, set()

    def inherit(self, parent: Self) -> None:
        self._given, self._content = parent._given, parent._content
        self._sources, self._folder.linked = parent._sources.copy(), parent._folder.linked
        self._written = None if parent._written is None else parent._written.copy()

    async def write(self, request: Write) -> None:
        if self._content is _Content.NOTHING:
            await self.set_up()
        await self._write(request)
        if self._written is not None:
            self._written.add(PurePosixPath(request.name))

    async def read(self, request: Read) -> bytes:
        if self._content is _Content.NOTHING:
            await self.set_up()
        is_written = PurePosixPath(request.name) in (self._written or ())
        if self._content is _Content.LOST and not is_written:
            raise SessionLost(
                f"{request.name!r:.200} cannot be read: the session's files were lost."
            )
        self._folder.make()
        path, linked = self._folder.path, self._folder.linked
        return await in_thread(files.read, path, request.name, request.max_bytes, linked)

    async def _restore(self, given: Write | SharedFile) -> None:
        """Nothing that a cell has left in the folder may make the set-up fail."""
        self._folder.make()
        if isinstance(given, SharedFile):
            target = self._sources[given.path].path
            return await in_thread(files.link, self._folder.path, given.name, target)
        await in_thread(files.make_way, self._folder.path, given.name)
        await in_thread(files.write, self._folder.path, given.name, given.data)

    async def _write(self, request: Write) -> None:
        self._folder.make()
        path, size = self._folder.path, len(request.data)
        replaced = files.size(path, request.name)
        if self._max_mb and await self._folder.size() - replaced + size > self._max_mb * MIB:
            raise InputError(
                f"The file {request.name!r:.200} does not fit in the session's folder"
                f" (max_scratch_mb is {self._max_mb})."
            )
        await in_thread(files.write, path, request.name, request.data, self._folder.linked)
