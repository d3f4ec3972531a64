"""For smolagents: an executor for a `CodeAgent`, whose tools and managed agents stay outside."""

import importlib
from dataclasses import replace
from typing import Any, NoReturn

from ..execution.host_functions import Finish, Function, with_mode
from ..execution.session import Session
from ..result import CellResult, Recovery, Status, followed_by, stderr_without_notice
from .agents import converted, printable, stateful_executor
from .common import ExecutorLike

__all__ = ["PythonExecutor"]


class PythonExecutor:
    """One session, for the `executor` argument of a `CodeAgent`. Give each agent its own."""

    def __init__(self, config: ExecutorLike = "agent") -> None:
        self._smolagents = importlib.import_module("smolagents.local_python_executor")
        self._executor = stateful_executor(config)
        self._cfg = self._executor.cfg
        self._session: Session | None = None
        self._variables: dict[str, Any] = {}
        self._logs = ""
        self._fault: Exception | None = None

    @property
    def state(self) -> dict[str, str]:
        """What the last cell printed. The agent reads this when a step has raised.

        The agent shows the model any exception from a step, as an error in its code. An exception
        from here is not caught, so this is where a fault of ours ends the run.
        """
        fault, self._fault = self._fault, None
        if fault:
            raise fault
        return {"_print_outputs": self._logs}

    def send_variables(self, variables: dict[str, Any]) -> None:
        """Bind variables to copies of these values, which must be picklable."""
        variables = converted(variables, _for_cell)
        self._opened().set(**variables)
        self._variables |= variables

    def send_tools(self, tools: dict[str, Any]) -> None:
        """Let cells call these tools and managed agents, which run in the caller."""
        functions = {name: _bridged(tool) for name, tool in tools.items()}
        if "final_answer" in functions:
            functions["final_answer"] = _finishing(tools["final_answer"])
        self._opened().functions = functions

    def __call__(self, code_action: str) -> Any:
        """Run one step. Returns a `CodeOutput`, or raises `InterpreterError` if the cell failed."""
        self._fault = None
        try:
            result = self._opened().evaluate(code_action)
            if result.recovery is Recovery.RESET and self._variables:
                result = self._with_inputs_restored(result)
        except Exception as error:
            self._fault = error
            raise
        if result.status is not Status.OK:
            self._logs = self._cfg.render(CellResult(Status.OK, result.stdout))
            raise self._smolagents.InterpreterError(self._cfg.render(replace(result, stdout="")))
        self._logs = followed_by("", self._cfg.render(result))
        output = result.value if result.finished else printable(result)
        return self._smolagents.CodeOutput(output, self._logs, result.finished)

    def cleanup(self) -> None:
        """Close the session. The agent's next run gets a new one."""
        session, self._session, self._variables = self._session, None, {}
        if session:
            session.close()

    def _with_inputs_restored(self, result: CellResult) -> CellResult:
        """Set the task's inputs again after a reset, since the model cannot recreate them."""
        self._opened().set(**self._variables)
        notice = f"{result.notice} These inputs are restored: {', '.join(self._variables)}."
        stderr = followed_by(stderr_without_notice(result), notice)
        return replace(result, stderr=stderr, notice=notice)

    def _opened(self) -> Session:
        if not self._session:
            self._session = self._executor.session(keep_results=False)
        return self._session


def _bridged(tool: Any) -> Function:
    def call(*args: object, **kwargs: object) -> Any:
        return converted(tool(*args, **kwargs), _for_cell)

    call.__doc__ = getattr(tool, "description", tool.__doc__)
    return with_mode(call, "reserved")


def _finishing(tool: Function) -> Function:
    def finish(*args: object, **kwargs: object) -> NoReturn:
        """Give the final answer. Nothing after this call runs."""
        answer = tool(*args, **kwargs)
        str(answer)  # The agent does this too, where an integer that is too long would end the run.
        raise Finish(answer)

    return with_mode(finish, "reserved")


def _for_cell(value: Any) -> Any:
    """Unwrap smolagents' types, since an `AgentImage` loses its image when it is pickled."""
    wrapper = importlib.import_module("smolagents.agent_types").AgentType
    return value.to_raw() if isinstance(value, wrapper) else value
