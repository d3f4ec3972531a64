"""Runs a script once for each input, and a row's checker on what it printed."""

import gc
import os
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any

from ..linux import libc
from ..python import run_script
from ..python.streams import set_stdin
from .cases import (
    LONGEST_REASON,
    PASSED,
    Result,
    Suite,
    Ungradable,
    failed,
    fork_apart,
    how_it_ended,
    last_line,
)

_MOST_OUTPUT = 2**27
"""It is the same for every row, since a program could learn from a limit that fitted."""


class Scripts(Suite):
    """A case is an input. "passed" means only that the script ran."""

    def prepare(self, program: str) -> None:
        self._path = os.path.abspath("main.py")
        Path(self._path).write_text(program, errors="replace")
        # A fork copies each page that it touches, so do here what need not be done in each.
        run_script.become_plain_python(self._path, None)
        self._folder = sys.path.pop(0)  # The kernel must not import what a script has written.
        gc.freeze()

    @cached_property
    def _compiled(self) -> CodeType | None:
        """The first case pays for this. If it fails, each case's process says why."""
        with suppress(Exception):
            return compile(Path(self._path).read_bytes(), self._path, "exec", dont_inherit=True)
        return None

    def run(self, case: str) -> Result:
        compiled = self._compiled
        set_stdin(case)
        with _nameless_file() as stdout, _nameless_file() as stderr:
            if not (pid := fork_apart(stdout.fileno(), stderr.fileno())):
                try:
                    sys.path.insert(0, self._folder)
                    os._exit(run_script.run_to_exit(self._path, compiled))
                finally:
                    os._exit(1)
            if status := os.waitpid(pid, 0)[1]:
                start = max(0, os.fstat(stderr.fileno()).st_size - LONGEST_REASON)
                said = os.pread(stderr.fileno(), LONGEST_REASON, start).decode(errors="replace")
                said = said.replace(self._path, "main.py").strip()
                is_memory = "MemoryError" in said.rpartition("\n")[2].partition(":")[0]
                reason = f"{said}\nThe program {how_it_ended(status)}."
                return failed("memory" if is_memory else "error", reason)
            if (size := os.fstat(stdout.fileno()).st_size) > _MOST_OUTPUT:
                return failed("wrong", f"It printed {size:,} bytes, far more than is expected.")
            return "passed", "", os.pread(stdout.fileno(), size, 0)


def _nameless_file() -> Any:
    return open(libc.call("memfd_create", b"output", 0), "rb", buffering=0)


class Checker(Suite):
    """A case is the arguments of the row's `check(input, expected, output)`."""

    def prepare(self, source: str) -> None:
        names: dict[str, Any] = {"__name__": "checker"}
        try:
            exec(source, names)
            self._check = names["check"]
        except (Exception, SystemExit) as error:
            what = "The checker must define check(input, expected, output)"
            raise Ungradable(f"{what}. {last_line(error)}") from None

    def run(self, case: tuple[str, str, str]) -> Result:
        try:
            is_accepted = self._check(*case) == 1  # A pair such as (False, "why") is true.
            return PASSED if is_accepted else failed("wrong", "The checker rejects it.")
        except (Exception, SystemExit) as error:
            return failed("wrong", f"The checker cannot read it: {last_line(error)}")
