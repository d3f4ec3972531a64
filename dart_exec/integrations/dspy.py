"""For DSPy: a `CodeInterpreter`, in which `dspy.RLM` and `dspy.Flex` run their code."""

import dataclasses
import enum
import functools
import importlib
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NoReturn, Self

import pydantic

from ..errors import DartExecError, ExecutorError
from ..execution.host_functions import Finish, Function, waiting_sessions, with_mode
from ..result import CellResult, Recovery, Status, followed_by
from ..support.own_loop import wait_for
from .agents import converted, printable, stateful_executor
from .common import ExecutorLike

__all__ = ["Interpreter", "interpreter_factory"]

_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")


class Interpreter:
    """One session, as DSPy's `CodeInterpreter`. Pass the class itself as `interpreter_factory`.

    Attributes:
        tools: The functions that cells may call, by name. It is read at each cell.
        output_fields: The arguments of `SUBMIT`, each as `{"name": ...}`. By default, `output`.
    """

    execution_instructions = (
        "Your code runs in CPython, in a sandbox with a time limit for each execution. You can"
        " import the standard library and installed packages such as numpy, scipy and sympy, and"
        " write files in the working directory. Variables are kept between executions. If the last"
        " line is an expression with a value, you see that value in place of what was printed."
        " Pass only plain data (numbers, strings, lists, dicts, dates, DataFrames) to tools and to"
        " SUBMIT."
    )

    def __init__(
        self,
        config: ExecutorLike = "agent",
        *,
        tools: Mapping[str, Function] | None = None,
        output_fields: list[dict[str, Any]] | None = None,
    ) -> None:
        self.tools = dict(tools or {})
        self.output_fields = output_fields
        self._dspy = importlib.import_module("dspy")
        self._offered: dict[str, Function] = {}
        executor = stateful_executor(config)
        self._cfg = executor.cfg
        try:
            self._session = executor.session(keep_results=False)
        except ExecutorError as error:
            self._fail(error)

    def start(self) -> None:
        """Start the session's kernel now, and not at the first cell."""
        try:
            self._session.set()
        except DartExecError as error:
            self._fail(error)

    def execute(self, code: str, variables: dict[str, Any] | None = None) -> Any:
        """Bind `variables` and run a cell. Returns a `FinalOutput`, its last value, or its output.

        Raises:
            SyntaxError: The cell is not valid Python.
            dspy.CodeExecutionError: The cell failed or was stopped, and the session can go on.
            dspy.CodeInterpreterError: The cell could not be run, or the variables were lost.
        """
        try:
            self._offer_tools()
            if variables:
                self._session.set(**converted(variables, _for_cell))
            result = self._session.evaluate(code)
        except (DartExecError, TypeError) as error:
            self._fail(error)
        return self._answer(result)

    def shutdown(self) -> None:
        """Close the session for good. The executor stays warm for the next interpreter."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()

    def _offer_tools(self) -> None:
        names = tuple(field["name"] for field in self.output_fields or [{"name": "output"}])
        tools = {**self.tools, "SUBMIT": _submit(names)}
        if tools != self._offered:
            self._session.functions = {name: _bridged(tool) for name, tool in tools.items()}
            self._offered = tools

    def _answer(self, result: CellResult) -> Any:
        if result.recovery is Recovery.RESET:  # DSPy's own set-up of the session is lost too.
            self.shutdown()
            raise self._dspy.CodeInterpreterError(result.notice)
        if result.finished:
            return self._dspy.FinalOutput(result.value)
        if result.status is not Status.OK:
            is_syntax = result.exception in _SYNTAX_ERRORS
            kind = SyntaxError if is_syntax else self._dspy.CodeExecutionError
            raise kind(self._cfg.render(result))
        if (value := printable(result)) is None:
            return self._cfg.render(result) or None
        value = _json_or_text(value)
        return followed_by(str(value), result.notice) if result.notice else value

    def _fail(self, error: Exception) -> NoReturn:
        # Inside another cell's tool, keep `ExecutorError`: other errors are shown to the model.
        if isinstance(error, ExecutorError) and waiting_sessions():
            raise error
        raise self._dspy.CodeInterpreterError(str(error)) from error


def interpreter_factory(config: ExecutorLike) -> Callable[[], Interpreter]:
    """For DSPy's argument of this name: it makes interpreters with this config or executor."""
    executor = stateful_executor(config)

    def make() -> Interpreter:
        return Interpreter(executor)

    vars(make)["execution_instructions"] = Interpreter.execution_instructions
    return make


@functools.lru_cache(maxsize=64)
def _submit(names: tuple[str, ...]) -> Function:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def submit(*args: object, **kwargs: object) -> NoReturn:
        """Give the final outputs. Nothing after this call runs."""
        try:
            fields = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"SUBMIT{signature}: {error}") from None
        raise Finish(dict(fields))

    vars(submit)["__signature__"] = signature
    return submit


def _bridged(tool: Function) -> Function:
    @functools.wraps(tool, updated=())
    def call(*args: object, **kwargs: object) -> Any:
        result = tool(*converted(args, _for_dspy), **converted(kwargs, _for_dspy))
        return converted(wait_for(result) if inspect.isawaitable(result) else result, _for_cell)

    return with_mode(call, "reserved")


def _for_cell(value: Any) -> Any:
    """Convert records to dicts, as DSPy does, since a cell cannot import their classes."""
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return converted(dataclasses.asdict(value), _for_cell)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return converted(value._asdict(), _for_cell)
    return value.value if isinstance(value, enum.Enum) else value


def _for_dspy(value: Any) -> Any:
    """Convert numpy values to plain ones, since DSPy checks arguments against JSON's types."""
    numpy = sys.modules.get("numpy")
    is_numpys = numpy and isinstance(value, numpy.ndarray | numpy.generic)
    # A time in nanoseconds would become a bare integer.
    return value.tolist() if is_numpys and value.dtype.kind not in "Mm" else value


def _json_or_text(value: Any) -> Any:
    """Replace a value that is not JSON by its repr. RLM calls `bool`, which raises for an array."""
    try:
        json.dumps(value)
    except TypeError:
        # A rational of sympy's arrives as a `Fraction`, and the model knows it as 1/2.
        return str(value) if isinstance(value, Fraction) else repr(value)
    return value
