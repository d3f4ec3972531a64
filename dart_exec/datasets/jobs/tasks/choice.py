"""Turns the value of `--task` into a task, and fits the way of asking the model to it."""

from contextlib import suppress
from dataclasses import replace

from ....errors import InputError
from ....grading.code.grader import PACKAGES
from ....rollouts.prompts import PLACEHOLDER
from ....support.own_loop import wait_for
from ....tasks.functions import TaskFunctions
from ....tasks.loading import find_task
from ...io.roles import RoleFinder
from ...io.row import Row
from ...questions import Solver
from ...runner.batch import Batch
from ...templates import columns_in
from .code import CODE, HIDDEN, TEMPLATE, CodeTask, refuse_code_problems
from .maths import MATHS, MathsTask
from .task import Task
from .users import UsersTask, functions_of, own_data


def plan_task(
    name: str | None, solver: Solver, batch: Batch, field: str | None, answer_field: str | None
) -> tuple[Solver, Task]:
    sample = batch.source.sample
    if name == CODE:
        return _for_code(solver), _code_task(solver, sample, field, answer_field)
    if name is None and not batch.earlier_setting("job"):
        refuse_code_problems(sample)
    if name is None or name == MATHS:
        return solver, MathsTask.plan(solver, batch, field, answer_field)
    source = find_task(name)
    functions = functions_of(source)
    if functions.has_prompt and solver.template:
        raise InputError("The task's `prompt` poses the problem, so --template has no use.")
    solver = _without_maths(solver)
    if functions.tools:
        solver = replace(solver, api="tools")
    elif solver.api == "completions" and _poses_messages(functions, batch):
        solver = replace(solver, api="chat")
    return solver, UsersTask.plan(source, solver, batch, field, answer_field)


def _for_code(solver: Solver) -> Solver:
    """A fenced block is the answer here, so code is run only if the model has a tool for that."""
    use_code = solver.sampling.use_code and solver.api == "tools"
    api = "chat" if solver.api == "completions" and not solver.template else solver.api
    sampling, template = replace(solver.sampling, use_code=use_code), solver.template or TEMPLATE
    columns_in(template, ())  # It may name no column, so that no test can get into a prompt.
    # The model's own cells must not read an installed benchmark either.
    cfg = replace(solver.cfg, packages=PACKAGES) if solver.cfg.packages is None else solver.cfg
    return _without_maths(replace(solver, cfg=cfg, api=api, sampling=sampling, template=template))


def _code_task(solver: Solver, sample: list[Row], field: str | None, tests: str | None) -> Task:
    roles = RoleFinder(sample, field, tests, *HIDDEN)
    return CodeTask.plan(solver.cfg, sample, roles, "--field", field, tests)


def _poses_messages(functions: TaskFunctions, batch: Batch) -> bool:
    for row in batch.source.sample:
        with suppress(Exception):  # It is reported when that row's turn comes.
            return isinstance(wait_for(functions.prompt(own_data(row))), list)
    return False


def _without_maths(solver: Solver) -> Solver:
    """Send none of our examples and instructions, which ask for a mathematical answer."""
    return replace(solver, template=solver.template or PLACEHOLDER, system=solver.system or "")
