"""Decides whether an output may be written, replaced or resumed, and keeps its resume file."""

import errno
import glob
import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...errors import InputError
from ...stored import RESUME_STATE, NewerFormat
from ...support.textio import replacing
from ..io.reader import COMPRESSIONS, FORMATS
from .output import Output, has_work


def check_unused(
    path: Path, overwrite: bool, advice: str = "Pass --overwrite to replace it."
) -> None:
    if not overwrite and has_work(path):
        raise InputError(f"{path} exists already. {advice}")


def check_not_input(path: Path, sources: Sequence[Path]) -> None:
    for source in sources if path.is_file() else ():
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(0) if str(source) == "-" else source.stat()):
                raise InputError(f"{path} is the input. Write to another file.")


def check_is_jsonl(path: Path) -> None:
    other_formats = (FORMATS | COMPRESSIONS) - {".jsonl", ".ndjson", ".json"}
    if path.suffix.lower() in other_formats or (path.exists() and not path.is_file()):
        raise InputError(f"The output is a plain JSONL file, which {path} cannot be.")


def state_file(output: Path) -> Path:
    return output.with_name(output.name + ".resume")


def stored_settings(output: Path) -> dict[str, Any]:
    """The settings of the run that wrote `output`, or {} if they are missing or damaged."""
    with suppress(OSError):
        if has_work(output) and (state := _read_state(state_file(output))):
            return state.settings
    return {}


class _State(BaseModel):
    """The content of a resume file."""

    input: str | None
    settings: dict[str, Any]
    also_accepts: dict[str, Any] = {}
    """For some settings, a second value that counts as unchanged. Upgrade steps add these."""


def _read_state(path: Path) -> _State | None:
    """Returns None if the file is damaged."""
    try:
        return _State.model_validate(RESUME_STATE.from_json(json.loads(path.read_bytes())))
    except NewerFormat as error:
        raise NewerFormat(f"{path}: {error}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def fingerprint(sources: Sequence[Path]) -> str | None:
    """A SHA-256 digest of the input. None for a pipe, which cannot be read twice."""
    digests = []
    for source in sources:
        if not source.is_file():
            return None
        with source.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return (
        digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
    )


@contextmanager
def open_output(
    path: Path,
    sources: Sequence[Path],
    settings: dict[str, Any],
    *,
    may_grow: Collection[str],
    resume: bool,
    overwrite: bool,
) -> Iterator[Output]:
    """Open an output for appending, after checking that it is new or may be resumed or replaced.

    The settings in `may_grow` are numbers that a resumed run may raise.
    """
    check_not_input(path, sources)
    check_is_jsonl(path)
    state_path = state_file(path)
    state = RESUME_STATE.to_json({"input": fingerprint(sources), "settings": settings})
    with _explaining_full_disk(path), closing(Output(path)) as out:
        if resume and state_path.exists() and has_work(path):
            has_grown = _check_same(state_path, state, may_grow)
            out.recover()
        else:
            advice = "Pass --resume to finish it, or --overwrite to replace it."
            if resume:
                advice = f"It cannot be resumed, because {state_path.name} is missing."
            check_unused(path, overwrite, advice)
            # Clear the output first, or a kill could leave old lines beside the new resume file.
            out.clear()
            has_grown = True
        for draft in state_path.parent.glob(f".{glob.escape(state_path.name)}.{'[0-9a-f]' * 8}"):
            draft.unlink()  # `replacing` leaves it if it is killed.
        if has_grown:
            with replacing(state_path) as file:
                file.write(json.dumps(state, indent=1).encode())
        yield out


@contextmanager
def _explaining_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "What was written is kept. Make room, and repeat the command with --resume."
        raise OSError(error.errno, f"Cannot finish {path}: {error.strerror}. {advice}") from error


def _check_same(path: Path, state: dict[str, Any], may_grow: Collection[str]) -> bool:
    """Raise unless the run can be resumed. Returns whether a setting in `may_grow` was raised."""
    if not (then := _read_state(path)):
        raise InputError(f"Cannot resume: {path} is damaged.")
    if state["input"] is None:
        raise InputError("Cannot resume with a pipe for input. Name the file.")
    if state["input"] != then.input:
        raise InputError("Cannot resume: the input has changed.")
    old, new = then.settings, json.loads(json.dumps(state["settings"]))  # Tuples become lists.
    accepted = old | then.also_accepts
    changed = [
        name for name in new if name not in old or new[name] not in (old[name], accepted[name])
    ]
    grown = [name for name in changed if name in may_grow and _is_raised(old.get(name), new[name])]
    if refused := [name for name in changed if name not in grown]:
        raise InputError(f"Cannot resume: these settings have changed: {', '.join(refused)}.")
    return bool(grown)


def _is_raised(old: object, new: object) -> bool:
    return isinstance(old, int) and isinstance(new, int) and 0 < old < new
