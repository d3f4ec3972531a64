"""Gives a session and its branches their own files, although they know the same paths.

A branch has its parent's absolute paths in its variables, and no sandbox that we can count on maps
one path to different files for different processes. So the folders are moved instead. Each session
knows its folder by a path that we call its *slot*:

- A branch of a session with files has its parent's slot. Its folder is renamed to that path while
  its cell runs, so a stored path names its own copy. Such relatives take turns.
- A branch of a session without files gets a new slot, and runs beside its siblings. It takes turns
  only with its ancestors, whose slots are dead links while it runs, so a stored path raises.

Between its turns a folder is parked where no cell can reach it. The first session's folder stays in
its slot unless a branch runs, so a session that is never forked pays for none of this.

The caller does not know whose turn it is, and Linux looks a path up one name at a time. So even an
atomic swap could come between two of those steps, and no path through a slot is safe for it. The
supervisor holds the folder open instead, and the caller goes through that descriptor in /proc.

A session's files have names that begin with its *base*. Until it has a relative, the base is simply
the folder that holds its slot. From then on it also has the three names below.
"""

import asyncio
import glob
import os
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from ...guest.cleanup import remove

WORK = "work"
"""The cells' working folder. Beside it in the slot are their semaphores and shared memory."""
_FIRST_SLOT = "main"
_PARKED = "-parked"
"""Its folder, between its turns."""
_SLOT_LINK = "-slot"
"""A link to its slot, by which its folder is found if the supervisor dies in its turn."""
VIEW = "-view"
"""A link to the supervisor's descriptor of its folder."""


def scratch_of(base: str) -> str:
    """A session's working folder, for the caller."""
    if os.path.isdir(base + VIEW):
        return os.path.join(base + VIEW, WORK)
    if not (folder := _last_location(base)):
        _make(base, folder := os.path.join(base, _FIRST_SLOT), os.path.join(folder, WORK))
    return os.path.join(folder, WORK)


def remove_orphan(base: str) -> None:
    """Remove the files of a session that has no supervisor. Its relatives may be in its slot."""
    _leave_dead_family(base)
    remove(base + _PARKED)
    _remove_unless_shared(base)


def _last_location(base: str) -> str | None:
    """Where a dead supervisor has left the folder, or None if the session never had a relative."""
    return base + _PARKED if os.path.lexists(base + _PARKED) else _target_of(base + _SLOT_LINK)


def _leave_dead_family(base: str) -> None:
    """Park the folder that a dead supervisor has left. The last to do so removes the family's."""
    if slot := _target_of(base + _SLOT_LINK):
        if _last_location(base) == slot:
            with suppress(FileNotFoundError):
                os.rename(slot, base + _PARKED)
        _remove_links(base)
        _remove_unless_shared(os.path.dirname(slot))


def _remove_unless_shared(family: str) -> None:
    if os.path.lexists(family):
        links = glob.glob(os.path.join(glob.escape(os.path.dirname(family)), f"*{_SLOT_LINK}"))
        if not any(os.path.dirname(_target_of(link) or "") == family for link in links):
            remove(family)


def _remove_links(base: str) -> None:
    remove(base + VIEW)
    remove(base + _SLOT_LINK)


def _target_of(link: str) -> str | None:
    with suppress(OSError):
        return os.readlink(link)
    return None


class Family:
    """The sessions that share one sandbox, which allows all of `path`."""

    def __init__(self, path: str, first: "Member") -> None:
        self.path, self.first = path, first
        self.members = {first}
        self.slots: Counter[str] = Counter()
        """How many members may have stored each slot's path."""
        self.turns: list[Turn] = []
        """Those that are under way or waiting, in the order in which they were asked for."""

    def advance(self) -> None:
        """Begin each turn that conflicts with no earlier one."""
        needed: set[str] = set()
        known: set[str] = set()
        for turn in self.turns:
            member = turn.member
            if member.slot not in known and needed.isdisjoint(member.lineage):
                turn.begin()
            needed.add(member.slot)
            known.update(member.lineage)
        if not self.turns and self.first in self.members:
            self.first.mount()


class Member:
    """One session's place in its family.

    Attributes:
        lineage: The slots that its variables may name. The last one is its own.
        location: Where its folder is now: in its slot, or parked.
    """

    def __init__(self, base: str) -> None:
        self._base, self._parking = base, base + _PARKED
        self._descriptor: int | None = None
        """That of its folder, from when it first has a relative."""
        # After a supervisor's death, a relative's folder may be in this session's old slot.
        if is_parked := bool(_last_location(base)):
            _leave_dead_family(base)
            base = f"{base}-{secrets.token_hex(2)}"
        self.family = Family(base, self)
        self.lineage: tuple[str, ...] = (os.path.join(base, _FIRST_SLOT),)
        self.family.slots.update(self.lineage)
        self.location = self._parking if is_parked else self.slot
        if is_parked:
            self._make_links()

    @property
    def slot(self) -> str:
        return self.lineage[-1]

    @property
    def exists(self) -> bool:
        return os.path.lexists(self.location)

    @property
    def has_relatives(self) -> bool:
        return len(self.family.members) > 1

    def make(self) -> None:
        """A cell may have removed the folders, or put a link in their place."""
        _make(self.family.path, self.location, os.path.join(self.location, WORK))
        if self._descriptor is not None:
            os.dup2(current := self._open(), self._descriptor, inheritable=False)
            os.close(current)

    def join(self, parent: Self, *, shares_slot: bool) -> None:
        """Become a branch of `parent`, with an empty folder."""
        self.family = parent.family
        own = () if shares_slot else (os.path.join(self.family.path, secrets.token_hex(4)),)
        self.lineage = (*parent.lineage, *own)
        self.location = self._parking
        self.family.members.add(self)
        self.family.slots.update(self.lineage)
        self._make_links()
        parent._make_links()

    def leave(self) -> list[str]:
        """Leave the family. Returns the paths that nobody needs any longer."""
        family = self.family
        if self.has_relatives:
            self.park()
        if self._descriptor is not None:
            _remove_links(self._base)  # First, since another folder may get the same number.
            os.close(self._descriptor)
            self._descriptor = None
        family.members.discard(self)
        family.slots -= Counter(self.lineage)
        unused = [slot for slot in self.lineage if slot not in family.slots]
        # Inner folders come first, because an empty folder is much quicker to remove.
        own = [os.path.join(self.location, WORK)] if _is_folder(self.location) else []
        return [*own, self.location, *unused, *([] if family.members else [family.path])]

    def mount(self) -> None:
        if self.location != self.slot:
            self.make()
            remove(self.slot)
            os.rename(self._parking, self.slot)
            self.location = self.slot

    def park(self) -> None:
        if self.location == self.slot:
            self.make()
            os.rename(self.slot, self._parking)
            self.location = self._parking
            # A link to itself fails every path through it, and `makedirs` cannot replace it.
            with suppress(FileExistsError):
                os.symlink(self.slot, self.slot)

    @contextmanager
    def out_of_reach(self) -> Iterator[str]:
        """In its turn, gives the folder's path. No sibling can swap a link into it meanwhile."""
        if self.has_relatives:
            self.park()
        try:
            self.make()
            yield self.location
        finally:
            self.mount()

    def _open(self) -> int:
        return os.open(self.location, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)

    def _make_links(self) -> None:
        if self._descriptor is None:
            self.make()
            self._descriptor = self._open()
            os.symlink(f"/proc/{os.getpid()}/fd/{self._descriptor}", self._base + VIEW)
            os.symlink(self.slot, self._base + _SLOT_LINK)


class Turn:
    """While it is held, a session's folder is in its slot, and its ancestors' are parked."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self._begun: asyncio.Future[None] | None = None

    async def __aenter__(self) -> None:
        await self.take()

    async def __aexit__(self, *exc_info: object) -> None:
        self.end()

    async def take(self) -> None:
        if not self._begun:
            self._begun = asyncio.get_running_loop().create_future()
            self.member.family.turns.append(self)
            self.member.family.advance()
        try:
            await self._begun
        except BaseException:
            self.end()
            raise

    def begin(self) -> None:
        if not self._begun or self._begun.done():
            return
        family = self.member.family
        try:
            if family.first is not self.member:
                family.first.park()
            self.member.mount()
            self._begun.set_result(None)
        except OSError as error:
            self._begun.set_exception(error)

    def end(self) -> None:
        if not (begun := self._begun):
            return
        family, self._begun = self.member.family, None
        family.turns.remove(self)
        try:
            if begun.done() and not begun.cancelled() and family.first is not self.member:
                self.member.park()
        finally:
            family.advance()


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _make(*folders: str) -> None:
    for path in folders:
        try:
            os.mkdir(path, 0o700)
        except FileExistsError:
            if not _is_folder(path):
                os.unlink(path)
                os.mkdir(path, 0o700)
