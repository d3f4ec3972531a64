"""The versions of everything that users store, and the steps that upgrade it on loading.

Whatever a release wrote must open in every later one. So each kind of data is written with its
version, and is passed through its `Format` here when it is read. Other modules see only today's
form. The steps work on plain data, and spell out old names and values instead of importing
today's, which may change.

To change what is stored:

1. Write a step that turns the current version into the next, and add it to that format's table at
   the end of this module, under the version that it reads. That raises the version that we write.
2. Run `tests/release`, which opens the files of each release.

A new field of a pickled class or a record needs no step if its default is right for old data. A new
setting that changes outputs does need one in `RESUME_STATE`, as does a changed default.

Releases before 0.3 wrote no version, except in the resume state. Their data gets a table's first
step, which alone may tell releases apart by the fields that they lack.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from .errors import InputError

Fields = dict[str, Any]


class NewerFormat(InputError):
    """A later release wrote the data, in a version that this one does not know."""


@dataclass(frozen=True)
class Format:
    """One kind of stored data. `steps[n]` turns version n into version n + 1."""

    name: str
    steps: Mapping[int, Callable[[Any], Fields]]

    @property
    def version(self) -> int:
        return max(self.steps) + 1

    def upgrade(self, data: Any, version: int | None) -> Fields:
        """Today's form of `data`. `version` is None if it was stored without one."""
        version = min(self.steps) if version is None else version
        if version > self.version:
            raise NewerFormat(
                f"This {self.name} is from a newer dart_exec: its format is {version}, and this"
                f" release reads up to {self.version}. Upgrade dart_exec to open it."
            )
        for number in range(version, self.version):
            data = self.steps[number](data)
        return dict(data)

    def to_json(self, fields: Fields) -> Fields:
        """The object to write as JSON, which has the version under "format"."""
        return {"format": self.version, **fields}

    def from_json(self, data: Fields) -> Fields:
        fields = {name: value for name, value in data.items() if name != "format"}
        return self.upgrade(fields, data.get("format"))


class Pickled:
    """The base of a class that users pickle. Its state is a pair of a version and its fields."""

    _stored_as: ClassVar[Format]

    def __getstate__(self) -> tuple[int, Fields]:
        return self._stored_as.version, vars(self)

    def __setstate__(self, state: Any) -> None:
        version, data = state if isinstance(state, tuple) else (None, state)
        vars(self).update(self._stored_as.upgrade(data, version))


# Steps for the releases before 0.3: f9e5ce8, ebbedae and 18c64f1.

# The settings that f9e5ce8 lacked, each with the value that gives that release's behaviour.
_ADDED_OUTPUT_SETTINGS = {
    "python": None,
    "on_timeout": "rollback",
    "call_syntax": "code",
    "tool_name": "run_python",
    "end_of_call": "<|im_end|>",
    "before_outputs": "",
    "between_outputs": "",
    "after_output_begin": "\n",
    "max_host_calls": 10_000,
    "warnings": "hide",
}
_ADDED_JOB_SETTINGS: dict[str, Fields] = {
    "Grade": {"strict": False},
    "Solve": {
        "prop2diff": False,
        "agree": None,
        "deadline": None,
        "strict": False,
        "template_columns": [],
        "system": None,
        "extra_body": {},
    },
}


def _config_1(config: Fields) -> Fields:
    return _ADDED_OUTPUT_SETTINGS | {"preload": None, "remote": None, "ray_nodes": "all"} | config


def _resume_state_1(state: Fields) -> Fields:
    """Add the newer settings, and note where a shipped config has changed since the run began.

    A resumed run may have the value in `also_accepts` instead of the stored one. So a user who
    repeats the same command can resume, although a default or a shipped config is now different.
    """
    old, also_accepts = state["settings"], Fields()
    is_deepseek = (old["trunc_len"], old["error_prefix"]) == ([50, 50], "Runtime errors: ")
    if is_deepseek and "tool_name" not in old:  # ebbedae raised this limit in `deepseek-math`.
        also_accepts["trunc_len"] = [200, 200]
    settings = _ADDED_OUTPUT_SETTINGS | _ADDED_JOB_SETTINGS.get(old["job"], {}) | old
    if settings["call_syntax"] != "code" and "warnings" not in old:
        also_accepts["warnings"] = "show"  # 18c64f1 set it in every config of tool calls.
    return state | {"settings": settings, "also_accepts": also_accepts}


def _resume_state_2(state: Fields) -> Fields:
    """Every run's task was maths. An --extra-body, which may hold a key, was stored in full."""
    settings = {"task": "math", "packages": None} | state["settings"]
    if body := settings.get("extra_body"):
        text = json.dumps(body, sort_keys=True)
        settings["extra_body"] = hashlib.sha256(text.encode()).hexdigest()
    return state | {"settings": settings}


def _record_1(record: Fields) -> Fields:
    """Before 18c64f1 a sample had no `source`. If it was graded without an answer, it had none."""

    def upgraded(sample: Fields) -> Fields:
        is_unanswered = sample["correct"] is not None and sample["answer"] is None
        return {"source": "none"} | sample if is_unanswered else sample

    if "rollouts" not in record:  # It is a record of `verify`, or of a bad row.
        return record
    return record | {"rollouts": list(map(upgraded, record["rollouts"]))}


def _named(state: Fields | list[Any], names: str) -> Fields:
    """f9e5ce8 pickled a list of the fields' values, in the order of `names`."""
    return dict(zip(names.split(), state, strict=True)) if isinstance(state, list) else state


def _cell_result_1(state: Fields | list[Any]) -> Fields:
    result = _named(state, "status stdout stderr seconds error notice recovery exit_code images")
    if "raw_stderr" not in result and result["notice"]:
        result["raw_stderr"] = result["stderr"].removesuffix(result["notice"] + "\n")
    return result


def _segment_2(state: Fields | list[Any]) -> Fields:
    return _named(state, "source text ids logprobs")


def _rollout_2(state: Fields | list[Any]) -> Fields:
    return {"messages": []} | _named(state, "prompt segments cells results end error prompt_ids")


def _checkpoint_2(state: Fields) -> Fields:
    """ebbedae had the three counts as fields, and 18c64f1 had them in a `Counts` object."""
    names = "n_tokens", "n_sampled", "n_answered"
    counts = vars(state["counts"]) if "counts" in state else state
    others = {name: value for name, value in state.items() if name not in names}
    return others | {"counts": tuple(counts[name] for name in names)}


CONFIG = Format("pickled config", {1: _config_1})
RESUME_STATE = Format("resume file", {1: _resume_state_1, 2: _resume_state_2})
RECORD = Format("row's record", {1: _record_1})
CELL_RESULT = Format("pickled result", {1: _cell_result_1})
# Paused rollouts had two versions before they stated one: ebbedae's and 18c64f1's.
SEGMENT = Format("pickled rollout", {2: _segment_2})
ROLLOUT = Format("pickled rollout", {2: _rollout_2})
CHECKPOINT = Format("paused rollout", {2: _checkpoint_2})
