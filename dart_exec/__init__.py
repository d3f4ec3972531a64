"""A fast, contained, notebook-style executor for the code in language-model transcripts."""

from .config import CodeExecCfg
from .errors import BackendError, ConfigError, ExecutorError, InputError
from .exec import exec_cells
from .executor import Executor
from .kernels.sandbox import SandboxWarning
from .result import CellResult, Recovery, Status
from .session import Session

__all__ = [
    "BackendError",
    "CellResult",
    "CodeExecCfg",
    "ConfigError",
    "Executor",
    "ExecutorError",
    "InputError",
    "Recovery",
    "SandboxWarning",
    "Session",
    "Status",
    "exec_cells",
]
