"""A fast, contained, notebook-style executor for the code in language-model transcripts."""

from .config import CodeExecCfg
from .errors import BackendError, ConfigError, ExecutorError, InputError
from .kernels.sandbox import SandboxWarning
from .result import CellResult, Recovery, Status

__all__ = [
    "BackendError",
    "CellResult",
    "CodeExecCfg",
    "ConfigError",
    "ExecutorError",
    "InputError",
    "Recovery",
    "SandboxWarning",
    "Status",
]
