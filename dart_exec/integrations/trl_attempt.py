"""One rollout under TRL's own loop, which shows us only its row, its calls and its completion."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from ..config import CodeExecCfg
from ..execution.session import Session
from ..execution.tool import Tool
from ..rollouts.rollout import End, Messages, Rollout, Segment, as_messages
from ..tasks.functions import DataRow, TaskFunctions, variables_kept


class TrlAttempt:
    """Holds a rollout's session from the environment's `reset` until the rollout is scored."""

    def __init__(
        self,
        task: TaskFunctions,
        row: DataRow,
        open_session: Callable[[], Session],
        cfg: CodeExecCfg,
    ) -> None:
        self.task, self._row, self.tool = task, row, Tool(open_session, cfg)
        self._cells: list[str] = []
        self._fault: Exception | None = None

    async def call(self, arguments: dict[str, Any]) -> Any:
        try:
            session = self.tool.session
            with variables_kept(session) if self.task.has_score else nullcontext():
                text = await self.tool.acall(**arguments)
        except Exception as error:  # TRL shows it to the model and goes on, so keep it for later.
            self._fault = error
            raise
        if len(session.results) > len(self._cells):  # A call with wrong arguments runs no cell.
            self._cells.append(arguments["code"])
        return text

    def raise_fault(self) -> None:
        """If a call has failed through no fault of the model, raise its error, but only once."""
        fault, self._fault = self._fault, None
        if fault:
            raise fault

    async def reward(self, completion: Messages, end: End) -> float | None:
        """Score the rollout, and close its session."""
        async with self.tool.session as session:
            self.raise_fault()
            prompt = self._row.get("prompt", [])
            segments = tuple(
                Segment("output" if each["role"] == "tool" else "model", each.get("content") or "")
                for each in completion
            )
            ran = tuple(self._cells), tuple(session.results)
            messages = [*as_messages(prompt), *completion]
            rollout = Rollout(prompt, segments, *ran, end, messages=messages)
            return await self.task.reward(session, self._row, rollout)
