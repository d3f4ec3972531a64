"""A fast, contained, notebook-style executor for the code in language-model transcripts."""

from .config import CodeExecCfg
from .errors import BackendError, ConfigError, ExecutorError, InputError
from .exec import exec_cells
from .executor import Executor
from .generation.answers import extract_answer
from .generation.backend import Backend, Chunk, Request
from .generation.endpoint import build_client_and_model
from .generation.local import TransformersBackend, VLLMBackend
from .generation.loop import RolloutLoop
from .generation.remote import ChatBackend, CompletionsBackend, LlamaServerBackend
from .generation.rollout import End, Rollout, Segment
from .generation.snippets import execute_with_timeout, run_python
from .generation.tools import RUN_PYTHON_TOOL, solve
from .kernels.sandbox import SandboxWarning
from .result import CellResult, Recovery, Status
from .session import Session

__all__ = [
    "RUN_PYTHON_TOOL",
    "Backend",
    "BackendError",
    "CellResult",
    "ChatBackend",
    "Chunk",
    "CodeExecCfg",
    "CompletionsBackend",
    "ConfigError",
    "End",
    "Executor",
    "ExecutorError",
    "InputError",
    "LlamaServerBackend",
    "Recovery",
    "Request",
    "Rollout",
    "RolloutLoop",
    "SandboxWarning",
    "Segment",
    "Session",
    "Status",
    "TransformersBackend",
    "VLLMBackend",
    "build_client_and_model",
    "exec_cells",
    "execute_with_timeout",
    "extract_answer",
    "run_python",
    "solve",
]
