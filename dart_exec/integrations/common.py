"""What the adapters share."""

from functools import lru_cache

from ..config import CodeExecCfg, ConfigLike, as_config
from ..errors import BackendError, InputError
from ..execution.executor import Executor
from ..execution.shared import shared_executor
from ..grading.code.grader import CodeGrader
from ..grading.grader import Grader
from ..rollouts.backends.base import BackendLike
from ..rollouts.rollout import End, Rollout

ExecutorLike = Executor | ConfigLike


def executor_for(config: ExecutorLike) -> Executor:
    """The given executor, or else the one that the whole process shares for these settings."""
    if isinstance(config, Executor):
        return config
    cfg = as_config(_named_config(config) if isinstance(config, str) else config)
    cfg.max_sessions = None  # The framework decides how many trajectories are under way.
    return shared_executor(cfg)


@lru_cache(maxsize=8)
def _named_config(name: str) -> CodeExecCfg:
    """Load each config once. Loading takes milliseconds, and verl asks at every trajectory."""
    return as_config(name)


@lru_cache(maxsize=8)
def named_grader(name: str, strict: bool) -> Grader:
    return Grader(name, strict=strict)


@lru_cache(maxsize=8)
def named_code_grader(name: str) -> CodeGrader:
    return CodeGrader(name)


def checked_backend(backend: BackendLike) -> BackendLike:
    """Refuse a backend on which a trainer's own abort could be rewarded as an answer."""
    if getattr(backend, "hides_aborts", False):
        raise InputError(
            "The Responses API cannot be used for training: vLLM reports an aborted reply there as"
            " completed. Use CompletionsBackend with a tokenizer."
        )
    return backend


def checked(rollout: Rollout) -> Rollout:
    """Raise if the backend failed, so that a trainer does not take that for a low reward."""
    if rollout.end is End.BACKEND_ERROR:
        raise BackendError(rollout.error)
    if rollout.end is End.ABORTED:
        raise BackendError("The server aborted the request.")
    return rollout
