"""Loads a task's module from a file or by its dotted name, here or on another machine."""

import hashlib
import importlib.util
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from ..errors import ConfigError


@dataclass(frozen=True)
class TaskSource:
    """A module's text, which is what travels to a cluster's nodes.

    Attributes:
        folder: Where the modules that it imports are looked for, after the installed ones.
    """

    name: str
    path: Path
    folder: Path
    text: bytes

    def module(self) -> ModuleType:
        return _load(self)[0]

    def digest(self) -> str:
        """It changes with the module's text, and with that of its neighbours that it imports."""
        texts = [self.text, *(path.read_bytes() for path in _load(self)[1])]
        return hashlib.sha256(b"\0".join(texts)).hexdigest()


def find_task(given: str | os.PathLike[str]) -> TaskSource:
    name, path = os.fspath(given), Path(given).absolute()
    if path.suffix == ".py" or os.sep in name:
        if not path.is_file():
            raise ConfigError(f"The task {name} is not a file.")
        # A file such as code.py must not take the place of the standard library's module.
        is_taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names
        name = f"{path.stem}_task" if is_taken else path.stem
        return TaskSource(name, path, path.parent, path.read_bytes())
    _search_in(Path.cwd())
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if not spec or not spec.origin or not spec.origin.endswith(".py"):
        raise ConfigError(f"The task {name!r} is neither a .py file nor a module's dotted name.")
    return TaskSource(name, Path(spec.origin), Path.cwd(), Path(spec.origin).read_bytes())


@cache
def _load(source: TaskSource) -> tuple[ModuleType, list[Path]]:
    """Run the module. Returns it, and the files in its folder that it has imported."""
    _search_in(source.folder)
    spec = importlib.util.spec_from_file_location(source.name, source.path)
    assert spec
    before = set(sys.modules)
    module = sys.modules[source.name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source.text, source.path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[source.name]
        raise ConfigError(f"The task {source.path} cannot be loaded: {error!r}") from error
    # Only a package or a module right in the folder counts, and not a virtual environment in it.
    names = sorted(sys.modules.keys() - before - {source.name})
    files = ((name, getattr(sys.modules[name], "__file__", None)) for name in names)
    return module, [Path(file) for name, file in files if file and _is_own(source, name, file)]


def _is_own(source: TaskSource, name: str, file: str) -> bool:
    top = source.folder / name.partition(".")[0]
    is_inside = Path(file).is_relative_to(top) or Path(file) == top.with_suffix(".py")
    return is_inside and top.name != "dart_exec"


def _search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
