"""Turns the value of `--task` into a task, and fits the way of asking the model to it."""

from contextlib import suppress
from dataclasses import replace

from ....errors import InputError
from ....rollouts.prompts import PLACEHOLDER
from ....support.own_loop import wait_for
from ....tasks.functions import TaskFunctions
from ....tasks.loading import find_task
from ...questions import Solver
from ...runner.batch import Batch
from .maths import MathsTask
from .task import Task
from .users import UsersTask, own_data

MATHS = "math"


def plan_task(
    name: str, solver: Solver, batch: Batch, field: str | None, answer_field: str | None
) -> tuple[Solver, Task]:
    if name == MATHS:
        return solver, MathsTask.plan(solver, batch, field, answer_field)
    source = find_task(name)
    functions = TaskFunctions(source.module())
    if functions.has_prompt and solver.template:
        raise InputError("The task's `prompt` poses the problem, so --template has no use.")
    solver = _without_maths(solver)
    if functions.tools:
        solver = replace(solver, api="tools")
    elif solver.api == "completions" and _poses_messages(functions, batch):
        solver = replace(solver, api="chat")
    return solver, UsersTask.plan(source, solver, batch, field, answer_field)


def _poses_messages(functions: TaskFunctions, batch: Batch) -> bool:
    for row in batch.source.sample:
        with suppress(Exception):  # It is reported when that row's turn comes.
            return isinstance(wait_for(functions.prompt(own_data(row))), list)
    return False


def _without_maths(solver: Solver) -> Solver:
    """Send none of our examples and instructions, which ask for a mathematical answer."""
    return replace(solver, template=solver.template or PLACEHOLDER, system=solver.system or "")
