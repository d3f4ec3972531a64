"""Checks the arguments of a loop's calls, and gathers those of each rollout."""

import itertools
import secrets
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ..config import CodeExecCfg
from ..errors import InputError
from ..execution.session import Session
from .deadline import Deadline
from .rollout import Prompt, Rollout

T = TypeVar("T")
U = TypeVar("U")

Resumes = Iterable[Rollout | None] | None
Sessions = Iterable[Session | None] | None

_MISSING: Any = object()


class RolloutSpec:
    """The checked arguments of one rollout. `session_seed` applies if the loop opens a session."""

    def __init__(
        self,
        cfg: CodeExecCfg,
        prompt: Prompt,
        seed: int | None,
        session: Session | None,
        resume: Rollout | None,
        deadline: float | Deadline | None,
    ) -> None:
        if not isinstance(session, Session | None):
            raise InputError(f"Expected a session of `executor.session()`, not {session!r:.80}.")
        self.prompt, self.session, self.resume = prompt, session, resume
        self.deadline = _as_deadline(deadline)
        self.sampling_seed = self.session_seed = seed
        if resume is None:
            # Always seed the session, so that the replay after a resume draws the same random
            # numbers. Only a kernel from a `kernelspec` cannot be seeded.
            if seed is None and not cfg.kernelspec:
                self.session_seed = secrets.randbits(63)
            return
        if not isinstance(resume, Rollout) or not resume.checkpoint:
            raise InputError("`resume` takes a rollout that a loop of this release has returned.")
        if prompt != resume.prompt:
            raise InputError("The rollout to resume is of another prompt.")
        if resume.checkpoint.needs_set_up and not session:
            raise InputError(
                "This rollout began in a prepared session. To resume it, give that session, or"
                " another with the same set-up."
            )
        self.sampling_seed = resume.checkpoint.sampling_seed if seed is None else seed
        self.session_seed = resume.seed


def specs_of(
    cfg: CodeExecCfg,
    prompts: Iterable[Prompt],
    seed: int | None,
    sessions: Sessions,
    resume: Resumes,
    seconds: float | None,
) -> Iterator[RolloutSpec]:
    """A spec for each prompt, made lazily. Their shared deadline starts now."""
    if isinstance(prompts, str):
        raise TypeError("Expected a list of prompts, not a single str. Use `run` for one.")
    deadline = _as_deadline(seconds)
    sessions = None if sessions is None else _distinct(iter(sessions))
    rows = _zip_optional(_zip_optional(prompts, sessions, "sessions"), resume, "resume")
    return (
        RolloutSpec(cfg, prompt, None if seed is None else seed + n, session, rollout, deadline)
        for n, ((prompt, session), rollout) in enumerate(rows)
    )


def _as_deadline(deadline: float | Deadline | None) -> Deadline | None:
    return deadline if deadline is None or isinstance(deadline, Deadline) else Deadline(deadline)


def _zip_optional(
    items: Iterable[T], others: Iterable[U] | None, name: str
) -> Iterator[tuple[T, U | None]]:
    """Pairs each item with the next of `others`, or with None if there are none."""
    if others is None:
        yield from ((item, None) for item in items)
        return
    for item, other in itertools.zip_longest(items, others, fillvalue=_MISSING):
        if item is _MISSING or other is _MISSING:
            raise InputError(f"`{name}` must have one entry, or None, for each prompt.")
        yield item, other


def _distinct(sessions: Iterator[Session | None]) -> Iterator[Session | None]:
    seen = weakref.WeakSet[Session]()
    for session in sessions:
        if session in seen:
            raise InputError("Two prompts have the same session. Give each its own, or a fork.")
        if isinstance(session, Session):
            seen.add(session)
        yield session
