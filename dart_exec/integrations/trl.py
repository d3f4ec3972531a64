"""For TRL's `GRPOTrainer`: a tool for TRL's loop, our loop in place of TRL's, and rewards."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, TypeVar

from ..config import ConfigLike, dialect_of
from ..errors import InputError
from ..execution.host_functions import call_aside
from ..execution.session import Session
from ..execution.tool import as_tool
from ..execution.workers import sessions_at_once
from ..grading.code.grader import CodeGrader
from ..grading.code.layouts import COLUMNS
from ..grading.grader import Grader
from ..grading.prose import prose_of
from ..rollouts.backends.base import BackendLike
from ..rollouts.backends.transformers import TransformersBackend
from ..rollouts.loop import RolloutLoop
from ..rollouts.rollout import End, Messages, Prompt, Rollout, as_messages
from ..support.own_loop import wait_for
from ..support.threads import map_closing
from ..tasks.functions import DataRow, FunctionOrPath, TaskFunctions, TaskLike
from .common import ExecutorLike, checked, checked_backend, executor_for
from .trl_attempt import TrlAttempt

__all__ = ["code_reward", "environment_factory", "reward_func", "rollout_func", "task_reward"]

Value = TypeVar("Value")

_ROLLOUTS_AT_ONCE = 64


def environment_factory(
    config: ExecutorLike = "hermes",
    *,
    task: TaskLike | None = None,
    setup: FunctionOrPath | None = None,
    score: FunctionOrPath | None = None,
) -> type:
    """For `environment_factory=`. Each rollout gets the tool with a session of its own.

    Args:
        task: A module with any of `prompt`, `setup`, `score` and `tools`, or its file or name.
        setup: Returns the arguments of `Executor.session` for a row.
        score: `score(session, row, rollout)` returns the number that `task_reward` gives TRL.
    """
    executor = executor_for(config)
    cfg, functions = executor.cfg, TaskFunctions(task, setup=setup, score=score)

    class PythonEnvironment:
        """TRL offers each public method but `reset` as a tool."""

        def __init__(self) -> None:
            self.dart_exec_attempt = TrlAttempt(functions, {}, executor.session, cfg)

        def reset(self, /, **row: object) -> None:
            self.dart_exec_attempt.tool.close()
            self.dart_exec_attempt.raise_fault()  # In case no reward function of ours raised it.
            if trainer := _trainer_locals().get("self"):
                _check_trainer(trainer, functions)
            _check_prompt(wait_for(functions.prompt(row)), row)
            open_session = wait_for(functions.prepare(executor, row))
            self.dart_exec_attempt = TrlAttempt(functions, row, open_session, cfg)

    async def call(self: Any, /, **arguments: object) -> Any:  # TRL overlaps async tools.
        return await self.dart_exec_attempt.call(arguments)

    setattr(PythonEnvironment, cfg.tool_name, as_tool(call, cfg, is_method=True))
    for tool in functions.tools:
        if hasattr(PythonEnvironment, tool.__name__):
            raise InputError(f"A tool cannot be named {tool.__name__!r}, which is taken.")
        setattr(PythonEnvironment, tool.__name__, _as_method(tool))
    return PythonEnvironment


def _as_method(tool: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(tool)
    async def method(self: object, /, **arguments: object) -> Any:
        return await call_aside(partial(tool, **arguments))

    signature = inspect.signature(tool)
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [own, *signature.parameters.values()]
    vars(method)["__signature__"] = signature.replace(parameters=parameters)
    return method


def _check_prompt(posed: Prompt | None, row: Mapping[str, Any]) -> None:
    """TRL's own loop sends the data set's prompt, and we cannot put the task's in its place."""
    if posed is not None and as_messages(posed) != as_messages(row.get("prompt", [])):
        raise InputError(
            "The task's `prompt` differs from the row's, which TRL would send. Put it in the data"
            " set's column `prompt`, as messages, or use `rollout_func`."
        )


def rollout_func(
    config: ExecutorLike = "hermes",
    *,
    backend: Callable[[Any], BackendLike] | None = None,
    stop: Sequence[str] = (),
    task: TaskLike | None = None,
    setup: FunctionOrPath | None = None,
    score: FunctionOrPath | None = None,
    tools: Sequence[FunctionOrPath] = (),
) -> Callable[[list[Any], Any], dict[str, list[Any]]]:
    """For `rollout_func=`: token-exact rollouts in any dialect, with our outputs masked.

    Args:
        backend: Makes a backend from the trainer. By default we sample the trainer's model.
        task: A module with any of `prompt`, `setup`, `score` and `tools`, or its file or name.
        setup: Returns the arguments of `Executor.session` for a row.
        score: `score(session, row, rollout)` returns the number that `task_reward` gives TRL.
        tools: Typed functions to offer beside Python.
    """
    executor = executor_for(config)
    dialect = dialect_of(executor.cfg)
    functions = TaskFunctions(task, setup=setup, score=score, tools=tools)
    width = sessions_at_once(executor.cfg, _ROLLOUTS_AT_ONCE)

    def said(rollout: Rollout) -> Messages:
        """The model's prose. A reward in another dialect could take an output for the answer."""
        response = rollout.messages[len(as_messages(rollout.prompt)) :]
        return [{"role": "assistant", "content": text} for text in prose_of(response, dialect)]

    def attempt(
        loop: RolloutLoop, session: Session, row: DataRow, prompt: Prompt
    ) -> dict[str, Any]:
        rollout = checked(loop.run(prompt, session=session))
        reward = wait_for(functions.reward(session, row, rollout))
        ours = {"dart_exec_response": said(rollout), "dart_exec_end": rollout.end.value}
        return (
            rollout.for_trl() | ours | ({"dart_exec_score": reward} if reward is not None else {})
        )

    def rollouts(prompts: list[Any], trainer: Any) -> dict[str, list[Any]]:
        _check_trainer(trainer, functions)
        args = trainer.args
        loop = RolloutLoop(
            checked_backend((backend or _own_model)(trainer)),
            executor,
            max_tokens=args.max_completion_length,
            temperature=args.temperature,
            top_p=args.top_p,
            stop=stop,
            chat_template_kwargs=args.chat_template_kwargs,
            tools=functions.tools,
        )
        # The trainer's sampler has repeated each prompt `num_generations` times already.
        rows = _rows_of(prompts) if functions.needs_rows else [{"prompt": each} for each in prompts]
        # All are prepared first, so that the model gets their first requests in one batch.
        openers = _gathered(functions.prepare(executor, row) for row in rows)
        posed = _gathered(map(functions.prompt, rows))

        def work(session: Session, n: int) -> dict[str, Any]:
            return attempt(
                loop, session, rows[n], as_messages(own) if (own := posed[n]) else prompts[n]
            )

        done = list(map_closing(lambda n: openers[n](), work, range(len(rows)), width))
        return {field: [each[field] for each in done] for field in done[0]}

    return rollouts


def _own_model(trainer: Any) -> BackendLike:
    processor = trainer.processing_class
    return TransformersBackend(trainer.model, getattr(processor, "tokenizer", processor))


def _trainer_locals() -> dict[str, Any]:
    """The variables of the trainer's method that is calling us, if it is."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "_generate_and_score_completions":
            return frame.f_locals
    return {}


def _rows_of(prompts: list[Any]) -> list[DataRow]:
    """Take the rows from the trainer's stack frame. TRL passes only prompts, which may repeat."""
    rows = _trainer_locals().get("inputs", ())
    if [row.get("prompt") for row in rows] != prompts:
        raise InputError(
            "`setup` and `score` need the prompts' rows, which this trainer does not show to a"
            " `rollout_func`. Use TRL's GRPOTrainer, or else `environment_factory`."
        )
    return [dict(row) for row in rows]


def _check_trainer(trainer: Any, task: TaskFunctions) -> None:
    # Ranks that share a batch each run its cells, and TRL trusts them to get the same tokens. They
    # would not from a cell that reads a clock or times out, and the gradients would be wrong.
    mesh = getattr(getattr(trainer, "accelerator", None), "parallelism_config", None)
    if mesh and mesh.tp_size > 1:
        raise InputError(
            "Under tensor parallelism each rank would run the same cells, and might get"
            " other outputs. Shard the model with FSDP or DeepSpeed instead."
            " `vllm_tensor_parallel_size` is not affected."
        )
    if task.has_score and task_reward not in trainer.reward_funcs:
        raise InputError("`score` would be ignored. Add `task_reward` to `reward_funcs`.")


def _gathered(works: Iterable[Awaitable[Value]]) -> list[Value]:
    """Await all of `works` concurrently. Raise the first one's error only once all have ended."""

    async def gather() -> list[Value]:
        tasks = [asyncio.ensure_future(work) for work in works]
        await asyncio.gather(*tasks, return_exceptions=True)
        return [task.result() for task in tasks]

    return wait_for(gather())


def task_reward(completions: list[Any], **columns: Any) -> list[float | None]:
    """For `reward_funcs=`: what the adapter's `score` has returned for each completion."""
    if "dart_exec_score" in columns:
        return list(columns["dart_exec_score"])
    attempts = [each if each and each.task.has_score else None for each in _attempts(columns)]
    if not any(attempts):
        raise InputError(
            "`task_reward` needs a `score` in `environment_factory` or `rollout_func`."
        )

    async def reward(attempt: TrlAttempt | None, completion: Messages, end: End) -> float | None:
        return await attempt.reward(completion, end) if attempt else None

    return _gathered(map(reward, attempts, completions, _ends(completions, columns)))


def reward_func(
    column: str = "answer", config: ConfigLike = "python", *, strict: bool = True
) -> Callable[..., list[float | None]]:
    """For `reward_funcs=`: 1 if a completion's answer is the data set's `column`, and else 0.

    If that reference is empty or cannot be read, the reward is None, which TRL leaves out.

    Args:
        strict: Only one answer counts, stated in the final reply and worked out. With False, a
            guess or a thought may be rewarded too.
    """
    grader = Grader(config, strict=strict)

    def correct(completions: list[Any], **columns: Any) -> list[float | None]:
        if column not in columns:
            raise InputError(f"The data set has no column {column!r}. Name it to `reward_func`.")
        for attempt in filter(None, _attempts(columns)):
            attempt.raise_fault()
        responses = columns.get("dart_exec_response", completions)
        ends = columns.get("dart_exec_end") or _ends(completions, columns)
        grades = _gathered(
            grader.agrade(response, reference, has_finished=end == End.ANSWER)
            for response, reference, end in zip(responses, columns[column], ends, strict=True)
        )
        return [None if grade.correct is None else float(grade.correct) for grade in grades]

    return correct


def code_reward(
    column: str | None = None, config: ExecutorLike = "python", **options: Any
) -> Callable[..., list[float | None]]:
    """For `reward_funcs=`: 1 if a completion's program passes the row's tests, and else 0.

    If the tests cannot be read or run, the reward is None, which TRL leaves out.

    Args:
        column: The column that holds the tests as one object. By default they are the row's own.
        options: Arguments for `CodeGrader`.
    """
    grader = CodeGrader(config, **options)

    def passes_tests(completions: list[Any], **columns: Any) -> list[float | None]:
        if not columns.keys() & ([column] if column else COLUMNS):
            raise InputError("The data set has no column of tests. Name it to `code_reward`.")
        for attempt in filter(None, _attempts(columns)):
            attempt.raise_fault()
        ends = columns.get("dart_exec_end") or _ends(completions, columns)
        lists: dict[str, Sequence[Any]] = {
            name: values for name, values in columns.items() if isinstance(values, list)
        }
        lists |= {
            "prompt": lists.get("prompts", ()),
            "input_output": lists.get(column or "input_output", ()),
        }
        rows = [{name: x[n] for name, x in lists.items() if n < len(x)} for n in range(len(ends))]
        grades = _gathered(
            grader.agrade(completion, row, has_finished=end == End.ANSWER)
            for completion, row, end in zip(completions, rows, ends, strict=True)
        )
        return [None if grade.correct is None else float(grade.correct) for grade in grades]

    return passes_tests


def _attempts(columns: dict[str, Any]) -> list[TrlAttempt | None]:
    """Each rollout's attempt, or None if its environment is not ours."""
    return [getattr(each, "dart_exec_attempt", None) for each in columns.get("environments", ())]


def _ends(completions: list[Any], columns: dict[str, Any]) -> list[End]:
    """How each completion from TRL's own loop ended."""
    # TRL does not pass the trainer to a reward function, so get it from its method `log_metric`.
    trainer = getattr(columns.get("log_metric"), "__self__", None)
    end_ids = getattr(trainer, "eos_token_ids", None)

    def end(n: int) -> End:
        last = {} if isinstance(completions[n], str) else completions[n][-1]
        if end_ids and columns["completion_ids"][n][-1] not in end_ids:
            return End.TOKEN_BUDGET
        # TRL has run out of turns, or of room for the output.
        return End.CALL_CAP if last.get("tool_calls") or last.get("role") == "tool" else End.ANSWER

    return [end(n) for n in range(len(completions))]
