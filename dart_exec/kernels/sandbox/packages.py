"""Closes the installed packages to cells, except those that the setting `packages` names."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from importlib.metadata import Distribution
from pathlib import Path

from ...guest.boot import GUEST
from ..interpreter import PythonInstall
from . import environment

# Every kernel needs these.
_OURS = ("ipython", "ipykernel")
_REQUIREMENT = re.compile(r"[\w.-]+")


def closed_folders(python: PythonInstall, readable: Iterable[str]) -> list[str]:
    """The folders of packages among the readable paths, also those of other Pythons."""
    own = _package_folders(python)
    others = (
        os.path.join(path, found)
        for path in filter(os.path.isdir, readable)
        for found in glob.glob("python*/*-packages", root_dir=path)
    )
    linked = (root for folder in own for root in environment.linked_packages(folder))
    return sorted(set(map(os.path.realpath, (*own, *others, *linked))))


def open_paths(python: PythonInstall, names: Iterable[str]) -> list[str]:
    """The files of the named packages, and of those that they require."""
    installed: dict[str, Path] = {}
    for folder in reversed(_package_folders(python)):
        infos = Path(folder).glob("*.*-info")
        installed |= {_normal(info.stem.partition("-")[0]): info for info in infos}
    paths, wanted = {GUEST}, [*names, *_OURS]
    while wanted:
        if info := installed.pop(_normal(wanted.pop()), None):
            distribution = Distribution.at(info)
            paths.update(_files_of(distribution, info))
            required = (
                x for x in distribution.requires or () if "extra" not in x.partition(";")[2]
            )
            wanted += [found[0] for found in map(_REQUIREMENT.match, required) if found]
    return sorted(filter(os.path.exists, paths))


def _files_of(distribution: Distribution, info: Path) -> Iterator[str]:
    listed = distribution.read_text("RECORD") or distribution.read_text("top_level.txt") or ""
    tops = {re.split("[/,]", line)[0] for line in listed.splitlines()} or {info.stem.split("-")[0]}
    for top in tops - {"", "..", "__pycache__"} | {info.name}:
        yield from (str(info.parent / name) for name in (top, f"{top}.py"))
    if (info / "METADATA").is_symlink():  # Its files are links into uv's cache or a Spack store.
        yield str((info / "METADATA").resolve().parents[1])


def _package_folders(python: PythonInstall) -> list[str]:
    folders = environment.library_folders(python)
    return [x for x in folders if x != python.stdlib and os.path.basename(x) != "lib-dynload"]


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
