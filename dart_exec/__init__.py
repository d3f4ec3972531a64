"""A fast, contained, notebook-style executor for the code in language-model transcripts.

Each public name is imported on first use, so that a program that only runs cells does not wait for
the rollouts, the grader and the readers of data sets. `__init__.pyi` has the same names.
"""

import importlib
import sys

_NAMES = {
    "config": ["CodeExecCfg"],
    "datasets.questions": ["solve"],
    "errors": [
        "BackendError",
        "ConfigError",
        "DartExecError",
        "ExecutorError",
        "InputError",
        "SandboxWarning",
    ],
    "exec": ["exec_cells"],
    "execution.executor": ["Executor"],
    "execution.host_functions": ["Finish"],
    "execution.session": ["Session"],
    "execution.tool": ["Tool"],
    "execution.tool_helpers": ["RUN_PYTHON_TOOL", "execute_with_timeout", "run_python"],
    "grading.answers": ["AnswerSource", "extract_answer"],
    "grading.code.grader": ["CodeGrader"],
    "grading.code.verdicts": ["Case", "CaseVerdict", "CodeGrade"],
    "grading.grader": ["Grade", "Grader"],
    "reports.files": ["compare", "export", "grade", "view"],
    "result": ["CellResult", "NoValue", "Recovery", "Status"],
    "rollouts.backends.base": ["Backend", "Chunk", "Request"],
    "rollouts.backends.endpoint": ["build_client_and_model"],
    "rollouts.backends.engines": ["LlamaServerBackend", "SGLangBackend"],
    "rollouts.backends.remote": ["ChatBackend", "CompletionsBackend"],
    "rollouts.backends.responses": ["ResponsesBackend"],
    "rollouts.backends.transformers": ["TransformersBackend"],
    "rollouts.backends.vllm": ["VLLMBackend"],
    "rollouts.loop": ["RolloutLoop"],
    "rollouts.rollout": ["End", "Rollout", "Segment"],
    "support.version": ["__version__"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name == "exec":  # The one public module.
        return importlib.import_module(".exec", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})


# The first release pickled `Rollout` and its parts as members of these modules.
sys.modules["dart_exec.generation"] = sys.modules[__name__]
sys.modules["dart_exec.generation.rollout"] = sys.modules[__name__]
