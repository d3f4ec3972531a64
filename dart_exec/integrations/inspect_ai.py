"""For inspect_ai: a tool with a session for each sample."""

import asyncio
import importlib
import weakref
from functools import partial
from typing import Any

from ..errors import ConfigError
from ..execution.tool import Tool, as_tool
from ..tasks.functions import DataRow, FunctionOrPath, TaskFunctions
from .common import ExecutorLike, executor_for

__all__ = ["cleanup", "python_tool"]

_tools: dict[int, dict[object, Tool]] = {}
"""Each sample's tools, by the `id` of its unhashable store, and then by the `python_tool` call."""


def python_tool(config: ExecutorLike = "math", *, setup: FunctionOrPath | None = None) -> Any:
    """A Python tool for `use_tools` or an agent's `tools`. Each sample gets its own session.

    Args:
        setup: Returns the arguments of `Executor.session` for a sample's row, which has its `id`,
            `input` and `target`, and the items of its `metadata`.
    """
    executor = executor_for(config)
    task = TaskFunctions(None, setup=setup)
    current_store = importlib.import_module("inspect_ai.util").store

    async def new_tool() -> Tool:
        try:
            open_session = await task.prepare(executor, _current_row() if setup else {})
            return Tool(partial(open_session, keep_results=False), executor.cfg)
        except Exception as error:
            # Wrap the error. inspect_ai would show a missing file to the model, and go on.
            raise ConfigError(f"The sample's set-up failed: {error!r}") from error

    async def call(code: str) -> Any:
        if id(store := current_store()) not in _tools:
            _tools[id(store)] = {}
            weakref.finalize(store, _tools.pop, id(store), None)
        tools = _tools[id(store)]
        if task not in tools:
            tools.setdefault(task, await new_tool())
        return await tools[task].acall(code)

    function = executor.tool().schema["function"]
    definition = importlib.import_module("inspect_ai.tool").ToolDef(
        as_tool(call, executor.cfg), function["name"], function["description"], parallel=False
    )
    return definition.as_tool()


def _current_row() -> DataRow:
    state = importlib.import_module("inspect_ai.solver._task_state").sample_state()
    sample = {"id": state.sample_id, "input": state.input, "target": state.target.text}
    return {**sample, **state.metadata}


async def cleanup(state: Any) -> None:
    """For a task's `cleanup`. Ends a sample's sessions without waiting for garbage collection."""
    for tool in _tools.pop(id(state.store), {}).values():
        await asyncio.to_thread(tool.close)
