"""Chooses which libraries a new session finds already imported.

Each one makes every fork dearer by milliseconds, and saves a session that needs it
a hundred times as much. A session's first cell is known when it is forked; its later cells are not.
"""

import re
from weakref import WeakSet

LIBRARIES = ("sympy", "numpy", "scipy")
"""A fork server has the first so many of them."""

_NAMED = re.compile("|".join(LIBRARIES))
_LINGER = 100
_CROWD = 32


def depth_needed(code: str) -> int:
    return max((LIBRARIES.index(name) + 1 for name in _NAMED.findall(code)), default=0)


class WarmLibraries:
    """Once a session has needed a library after its first cell, the next hundred get it too.

    When many sessions start together, that news would come too late. They get sympy unasked.
    """

    def __init__(self) -> None:
        self._sessions = 0
        self._until = [0] * len(LIBRARIES)
        self.live: WeakSet[object] = WeakSet()
        """The kernels that have started, and may yet be given more cells."""

    def choose(self, depth: int, *, seeded: bool) -> tuple[str, ...]:
        self._sessions += 1
        if seeded:  # What it prints must not depend on what other sessions have done.
            expected = 1
        else:
            lingering = [n for n, until in enumerate(self._until, 1) if until >= self._sessions]
            expected = max(lingering, default=int(len(self.live) >= _CROWD))
        return LIBRARIES[: max(depth, expected)]

    def needed_late(self, depth: int) -> None:
        self._until[depth - 1] = self._sessions + _LINGER
