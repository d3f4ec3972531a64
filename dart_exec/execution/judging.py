"""The sessions in which programs are tested, by `guest.judging`."""

from collections.abc import Sequence
from typing import Any

from ..config import CodeExecCfg, Owner, settings_of
from ..guest.python.warmup import JUDGING, named_libraries
from .executor import Executor, site_of
from .session import Session

START = f"judge = __import__({JUDGING!r}, fromlist='_').Judge({{kind!r}}, fetch); judge.prepare()"

_PLACE = ("sandbox", "scratch_dir", "python", "remote", "ray_nodes", "max_n_workers", "timeout")


def judging_config(cfg: CodeExecCfg, packages: Sequence[str]) -> CodeExecCfg:
    """The place and the limits of `cfg`, with nothing of what it opens to cells."""
    kept: dict[str, Any] = {
        name: getattr(cfg, name) for name in (*_PLACE, *settings_of(Owner.LIMIT))
    }
    own: dict[str, Any] = {
        "kernel": "fork",
        "preload": (JUDGING,),
        "packages": packages,
        "max_sessions": None,
    }
    return CodeExecCfg(**kept | own)


class JudgingSession(Session):
    """It takes no snapshots, and is of no more use once a cell has been stopped."""

    _IS_DISPOSABLE = True

    def __init__(self, executor: Executor, code: str) -> None:
        site = site_of(executor)
        libraries = tuple(x for x in named_libraries([code]) if x in (site.cfg.packages or ()))
        super().__init__(executor, site, 0, keep_results=False, libraries=libraries)
        self._first_opening = self._handle.opening

    @property
    def has_moved(self) -> bool:
        """Whether it was lost with its supervisor or server, and has been opened anew."""
        return self._handle.opening is not self._first_opening
