"""Picks the correct samples out of a graded file, as rows for supervised training."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..datasets.io.messages import plain_messages
from ..datasets.io.row import Row, encode
from ..datasets.io.source import Source
from ..datasets.jobs.samples import Sample, SolveRecord
from ..dialects.dialect import Dialect
from ..rollouts.rollout import End
from ..support.decoding import decoded
from .problems import problems_in
from .raw_chats import messages_in
from .summaries import listing

_REASONS = (
    "wrong or not graded",
    "cut off",
    "with a broken call",
    "duplicate",
    "over the cap",
    "without a problem",
)


@dataclass
class ExportSummary:
    """How many samples `export` wrote, and why it left the others out."""

    written: int
    problems: int
    left_out: dict[str, int]
    bad_rows: int

    def __str__(self) -> str:
        bad = f"; bad rows: {self.bad_rows:,}" if self.bad_rows else ""
        return (
            f"exported {self.written:,} samples of {self.problems:,} problems;"
            f" left out: {listing(self.left_out, _REASONS)}{bad}"
        )


class Exporter:
    """Selects samples. To drop duplicates and cap each problem, it remembers their digests."""

    def __init__(self, dialect: Dialect, max_per_problem: int | None) -> None:
        self._dialect, self._cap = dialect, max_per_problem
        self._seen: set[int] = set()
        self._kept, self._left_out = Counter[bytes | int](), Counter[str]()
        self._bad_rows = 0

    def rows(self, source: Source) -> Iterator[dict[str, Any]]:
        for number, (row, record) in enumerate(problems_in(source, self._dialect)):
            if record is None:
                self._bad_rows += 1
                continue
            problem = record.identity() or number
            for sample in record.rollouts:
                messages = _messages(record, sample, self._dialect) if sample.correct else []
                if reason := self._reason_to_skip(problem, record, sample, messages):
                    self._left_out[reason] += 1
                    continue
                # Harmony's chat template calls the reasoning `thinking`.
                if self._dialect.call_syntax == "harmony":
                    for message in (m for m in messages if "reasoning_content" in m):
                        message["thinking"] = message.pop("reasoning_content")
                # A sample with a token count is from `solve`, which never offers the row's tools.
                tools = record.tools or (sample.tokens is None and _tools_of(row))
                yield {"messages": messages, **({"tools": tools} if tools else {})}

    @property
    def summary(self) -> ExportSummary:
        return ExportSummary(len(self._seen), len(self._kept), dict(self._left_out), self._bad_rows)

    def _reason_to_skip(
        self, problem: bytes | int, record: SolveRecord, sample: Sample, messages: list[Any]
    ) -> str | None:
        if not sample.correct:
            return "wrong or not graded"
        if sample.end is not End.ANSWER:  # Training on it would teach a model not to finish.
            return "cut off"
        if not messages:
            return "with a broken call"
        if not any(message["role"] == "user" for message in messages):
            return "without a problem"
        if (digest := _digest([record.row_digest, messages])) in self._seen:
            return "duplicate"
        if (cap := self._cap or record.quota) and self._kept[problem] >= cap:
            return "over the cap"
        self._seen.add(digest)
        self._kept[problem] += 1
        return None


def _messages(record: SolveRecord, sample: Sample, dialect: Dialect) -> list[dict[str, Any]]:
    """The sample as a chat. Empty if it is a text whose tool calls do not make one."""
    if sample.messages or not dialect.is_native:
        chat = sample.messages or [{"role": "assistant", "content": sample.text}]
        messages = plain_messages(chat)
    else:
        messages = messages_in(sample.text, dialect)
    roles = [message["role"] for message in messages]
    if record.problem and "assistant" in roles and "user" not in roles:
        messages.insert(roles.index("assistant"), {"role": "user", "content": record.problem})
    return messages


def _tools_of(row: Row) -> list[Any]:
    """The row's `tools`. The list, or each schema in it, may be stored as text."""
    tools = decoded(row.data.get("tools"))
    if isinstance(tools, dict):
        return [tools]
    return list(map(decoded, tools)) if isinstance(tools, list) else []


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(encode(value), digest_size=8).digest())
