"""For inspect_ai: a tool with a session for each sample."""

import importlib
import weakref
from typing import Any

from ..execution.tool import Tool, as_tool
from .common import ExecutorLike, executor_for

__all__ = ["cleanup", "python_tool"]

_tools: dict[int, dict[object, Tool]] = {}
"""By the id of a sample's store, which cannot be hashed, and then by the tool that was offered."""


def python_tool(config: ExecutorLike = "math") -> Any:
    """For `use_tools` or an agent's `tools`."""
    executor, offered = executor_for(config), object()
    current_store = importlib.import_module("inspect_ai.util").store

    async def call(code: str) -> Any:
        if id(store := current_store()) not in _tools:
            _tools[id(store)] = {}
            weakref.finalize(store, _tools.pop, id(store), None)
        tools = _tools[id(store)]
        if offered not in tools:
            tools[offered] = executor.tool()
        return await tools[offered].acall(code)

    function = executor.tool().schema["function"]
    definition = importlib.import_module("inspect_ai.tool").ToolDef(
        as_tool(call, executor.cfg), function["name"], function["description"], parallel=False
    )
    return definition.as_tool()


async def cleanup(state: Any) -> None:
    """For a task's `cleanup`: ends a sample's sessions at once, and not when it is collected."""
    _tools.get(id(state.store), {}).clear()
