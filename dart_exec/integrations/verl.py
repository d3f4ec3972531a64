"""For verl: our loop as an agent loop, a tool for its stock loop, and a reward function.

These classes do not inherit from verl's, because its constructors change between releases.
"""

import asyncio
import importlib
import logging
import time
import uuid
import weakref
from collections.abc import Sequence
from typing import Any

from ..errors import ConfigError, ExecutorError
from ..execution.tool import Tool
from ..rollouts.backends.base import Chunk, Request
from ..rollouts.conversations.tokens import Codec
from ..rollouts.loop import RolloutLoop
from ..rollouts.rollout import End, Rollout, as_messages
from ..tasks.functions import FunctionOrPath, TaskFunctions, TaskLike
from .common import checked, executor_for, named_code_grader, named_grader

__all__ = ["AgentLoop", "PythonTool", "compute_code_score", "compute_score"]

_log = logging.getLogger(__name__)

_MOST_ABORTS = 600
_AGENT_LOOPS = "verl.experimental.agent_loop.agent_loop"


class _VerlBackend:
    """Sends one trajectory's requests to verl's server manager, which routes them by one id."""

    def __init__(self, manager: Any, tokenizer: Any, settings: Any, params: dict[str, Any]) -> None:
        self._manager, self.tokenizer = manager, tokenizer
        self._settings, self._params, self._id = settings, params, uuid.uuid4().hex
        self.n_cut: int | None = None
        self.has_logprobs, self.seconds = False, 0.0
        self.extra_fields: dict[str, Any] = {}

    async def generate(self, request: Request) -> Chunk:
        assert request.ids is not None
        if self.n_cut is None:
            # Like verl's own loops, cut the start off a prompt that is too long.
            self.n_cut = max(0, len(request.ids) - self._settings.prompt_length)
            if self.n_cut:
                _log.warning(
                    "A prompt loses its first %d tokens, where the tool is described."
                    " Raise data.max_prompt_length.",
                    self.n_cut,
                )
        params = self._params | {"max_tokens": request.max_tokens}
        if request.stop_ids:
            params["stop_token_ids"] = list(request.stop_ids)
        # Only vLLM can match stop strings: verl starts SGLang without a tokenizer.
        elif self._settings.name == "vllm":
            params["stop"] = [*request.stop, *filter(None, [request.closer])]
        prompt_ids, began = list(request.ids[self.n_cut :]), time.monotonic()
        output = await self._manager.generate(
            request_id=self._id, prompt_ids=prompt_ids, sampling_params=params
        )
        self.seconds += time.monotonic() - began
        self.has_logprobs |= bool(output.log_probs)
        fields, reason = output.extra_fields, output.stop_reason
        newest = {key: fields[key] for key in ("max_global_steps",) if key in fields}
        self.extra_fields = fields | self.extra_fields | newest
        if reason in ("completed", None):
            is_cut = self._is_cut(request, len(prompt_ids), output.token_ids, reason)
            reason = "length" if is_cut else "stop"
        finish = "abort" if reason == "aborted" else reason
        return Chunk(ids=output.token_ids, logprobs=output.log_probs or (), finish=finish)

    def _is_cut(self, request: Request, n_prompt: int, ids: list[int], reason: str | None) -> bool:
        """Whether a reply ran out of room. verl says "completed", or nothing, in either case."""
        eos_id = getattr(self.tokenizer, "eos_token_id", None)
        if ids and ids[-1] in (eos_id, *request.stop_ids):
            return False
        if len(ids) >= request.max_tokens:
            return True
        if context := getattr(self._settings, "max_model_len", None):
            return bool(n_prompt + len(ids) >= context)
        # The context length is unknown. vLLM keeps the end token, so a reply without one was cut.
        if reason == "completed" and eos_id is not None:
            return not ids or ids[-1] not in Codec(self.tokenizer).control_ids
        return False


class AgentLoop:
    """An agent loop in any dialect. verl makes one for each trajectory, from its config.

    Args:
        config: A config's id or path. One executor serves all of a worker's trajectories.
        task: A module with any of `prompt`, `setup`, `score` and `tools`, or its file or name.
        setup: Returns the arguments of `Executor.session` for a row.
        score: `score(session, row, rollout)` returns the trajectory's reward.
        tools: Typed functions to offer beside Python. Each function may be a dotted path.
    """

    def __init__(
        self,
        trainer_config: Any,
        server_manager: Any,
        tokenizer: Any,
        config: str = "hermes",
        *,
        task: TaskLike | None = None,
        setup: FunctionOrPath | None = None,
        score: FunctionOrPath | None = None,
        tools: object = (),
        name: str | None = None,
        **_: object,
    ) -> None:
        self._trainer = trainer_config.config
        self._manager, self._tokenizer = server_manager, tokenizer
        self._config, self._executor = config, executor_for(config)
        self._task = TaskFunctions(task, setup=setup, score=score, tools=_listed_tools(tools, name))

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> Any:
        """Run one trajectory in a new session, and return verl's `AgentLoopOutput`."""
        settings = self._trainer.actor_rollout_ref.rollout
        server = _VerlBackend(self._manager, self._tokenizer, settings, sampling_params)
        loop = RolloutLoop(
            server,
            self._executor,
            max_tokens=settings.response_length,
            chat_template_kwargs=self._trainer.data.get("apply_chat_template_kwargs"),
            tools=self._task.tools,
        )
        posed = await self._task.prompt(row)
        prompt = as_messages(posed) if posed else [dict(each) for each in row["raw_prompt"]]
        open_session = await self._task.prepare(self._executor, row)
        async with open_session() as session:
            rollout = await loop.arun(prompt, session=session)
            for _ in range(_MOST_ABORTS):
                if rollout.end is not End.ABORTED:
                    break
                await asyncio.sleep(1)  # The weights are being updated.
                rollout = await loop.arun(prompt, resume=rollout, session=session)
            reward = await self._task.reward(session, row, checked(rollout))
        return self._output(rollout, reward, server)

    def _output(self, rollout: Rollout, reward: float | None, server: _VerlBackend) -> Any:
        tokens: dict[str, Any] = rollout.for_verl()
        del tokens["prompt_ids"][: server.n_cut]
        if not server.has_logprobs:
            tokens["response_logprobs"] = None
        cell_seconds = sum(result.seconds for result in rollout.results)
        ours: dict[str, Any] = {
            "turn_scores": [],
            "tool_rewards": [],
            "dart_exec_end": rollout.end.value,
            "dart_exec_config": self._config,
        }
        if reward is not None:  # verl needs this field in all of a batch's outputs, or in none.
            ours["reward_extra_info"] = {"acc": reward}
        return importlib.import_module(_AGENT_LOOPS).AgentLoopOutput(
            **tokens,
            reward_score=reward,
            multi_modal_data={},
            num_turns=len(rollout.segments) + 1,
            metrics={"generate_sequences": server.seconds, "tool_calls": cell_seconds},
            extra_fields=server.extra_fields | ours,
        )


def _listed_tools(tools: object, name: str | None) -> Sequence[Any]:
    """verl overwrites the argument `tools` with its own object, so we read our entry again."""
    if name and not isinstance(tools, Sequence):
        entries = importlib.import_module(_AGENT_LOOPS)._agent_loop_registry  # noqa: SLF001
        tools = entries.get(name, {}).get("tools")
        if not isinstance(tools, Sequence | None):
            raise ConfigError(f"tools: expected a list of dotted paths, not {tools!r:.80}.")
    return [tools] if isinstance(tools, str) else tools if isinstance(tools, Sequence) else ()


class PythonTool:
    """A tool for verl's stock loop, with a session for each trajectory.

    Args:
        config: The tool's entry in verl's config. Its key `config` is our config's id or path.
    """

    def __init__(self, config: dict[str, Any], tool_schema: Any = None) -> None:
        if {"task", "setup", "score"} & set(config):
            raise ConfigError(
                "verl's stock loop tells a tool neither its row nor its end."
                " Give `task`, `setup` and `score` to dart_exec.integrations.verl.AgentLoop."
            )
        schemas = importlib.import_module("verl.tools.schemas")
        self._response = schemas.ToolResponse
        self.config, self._executor = config, executor_for(config.get("config", "hermes"))
        own_schema = self._executor.tool().schema
        self.tool_schema = tool_schema or schemas.OpenAIFunctionToolSchema(**own_schema)
        self.name = self.tool_schema.function.name
        # verl has no hook for a trajectory's end. But it then drops the trajectory's data, so a
        # weak key on that data ends the session.
        self._tools = weakref.WeakKeyDictionary[Any, Tool]()

    def get_openai_tool_schema(self) -> Any:
        return self.tool_schema

    async def create(self, instance_id: str | None = None, **_: object) -> tuple[str, Any]:
        return instance_id or uuid.uuid4().hex, self._response()

    async def execute(
        self, instance_id: str, parameters: Any, *, agent_data: Any, **_: object
    ) -> tuple[Any, float, dict[str, Any]]:
        if agent_data not in self._tools:
            self._tools[agent_data] = self._executor.tool(self.name)
        arguments = parameters if isinstance(parameters, dict) else {}
        try:
            return self._response(text=await self._tools[agent_data].acall(**arguments)), 0.0, {}
        except Exception as error:  # verl swallows the error, so record it for `compute_score`.
            agent_data.extra_fields["dart_exec_fault"] = repr(error)
            raise

    async def calc_reward(self, instance_id: str, **_: object) -> float:
        return 0.0

    async def release(self, instance_id: str, **_: object) -> None:
        """Does nothing. verl calls this after every tool call, so it must not end the session."""


def compute_score(
    data_source: object = None,
    solution_str: str = "",
    ground_truth: Any = None,
    extra_info: dict[str, Any] | None = None,
    config: str | None = None,
    strict: bool = True,
    **_: object,
) -> float:
    """1 if the response's answer is the ground truth. Else 0, also if that is empty or unreadable.

    Args:
        config: The response's dialect. By default that of the agent loop, or else `python`.
        strict: As for `Grader`. verl passes both from the reward function's `reward_kwargs`.
    """
    if not isinstance(strict, bool):  # In a config, the text "false" would count as true.
        raise ConfigError(f"strict: expected true or false, not {strict!r:.80}.")
    config, has_finished = _told_by_loop(extra_info or {}, config)
    grader = named_grader(config, strict)
    return float(grader.is_correct(solution_str, ground_truth, has_finished=has_finished))


def compute_code_score(
    data_source: object = None,
    solution_str: str = "",
    ground_truth: Any = None,
    extra_info: dict[str, Any] | None = None,
    config: str | None = None,
    **_: object,
) -> float:
    """1 if the response's program passes the tests in the ground truth. Else 0, also if none run.

    Args:
        config: The response's dialect, each case's limits, and `remote`. By default that of the
            agent loop, or else `python`.
    """
    config, has_finished = _told_by_loop(extra_info or {}, config)
    grader = named_code_grader(config)
    return float(grader.is_correct(solution_str, ground_truth, has_finished=has_finished))


def _told_by_loop(info: dict[str, Any], config: str | None) -> tuple[str, bool]:
    """The config to grade under, and whether the model ended its response."""
    if fault := info.get("dart_exec_fault"):
        raise ExecutorError(f"The response cannot be scored, because its tool failed: {fault}")
    has_finished = info.get("dart_exec_end") in (End.ANSWER, None)
    return config or info.get("dart_exec_config") or "python", has_finished
