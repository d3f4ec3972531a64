"""Reads a transcript in any form that data sets store, and writes results back in that form.

The forms are text, chat messages, ShareGPT's turns and the Responses API's items.
"""

import copy
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ...chat.turns import Turn, has_text, is_chat, text_key
from ...dialects.calls import json_object, tool_call
from ...dialects.dialect import Dialect
from ...dialects.syntaxes import JsonSyntax
from ...support.decoding import decoded
from ...transcripts.blocks import Call
from ...transcripts.pairing import Author, Part

_AUTHORS: dict[str, Author] = {"assistant": "model", "tool": "tool"}
_RUNS_PYTHON = re.compile(r"python|jupyter|code_?(interpreter|exec)|(run|exec(ute)?)_?code", re.I)


class _Slot(NamedTuple):
    """Where a part's text is stored in a chat: under `key` in each of the `holders`.

    A tool's reply counts as one part, even if it is stored in several pieces.
    """

    part: Part
    message: int
    holders: Sequence[dict[str, Any]] = ()
    key: str = ""


def authored(chat: list[Any]) -> Iterator[tuple[Turn, Author]]:
    """Each message as a turn, with its author. A tool that answers a call is a "function"."""
    has_called = False
    for turn in map(Turn.read, chat):
        author = _AUTHORS.get(turn.role, "other")
        if author != "tool":
            has_called = bool(turn.calls)
        yield turn, "function" if author == "tool" and has_called else author


def samples_in(value: Any) -> list[Any]:
    """The transcripts in a column's value, which may be a list of samples. Empty if it has none."""
    inner = decoded(value)
    if is_chat(inner):
        return [inner]
    if _is_wrapped(inner):
        return list(inner[0])
    if isinstance(inner, list) and inner:
        samples = [_own_transcript(item) for item in inner]
        if all(isinstance(each, str) or is_chat(each) for each in samples):
            return samples
    return [value] if isinstance(value, str) else []


def with_samples(value: Any, samples: list[Any]) -> Any:
    """The column's value, with `samples` in the place of what `samples_in` gave."""
    old, inner = samples_in(value), decoded(value)
    if old == [value]:
        return samples[0]
    if is_chat(inner):
        new = samples[0]
    elif _is_wrapped(inner):
        new = [samples]
    else:
        pairs = zip(inner, samples, strict=True)
        new = [item | {_key(item): s} if isinstance(item, dict) else s for item, s in pairs]
    return json.dumps(new, ensure_ascii=False) if isinstance(value, str) else new


def _is_wrapped(value: Any) -> bool:
    """lm-eval keeps a list of samples for each request, and a problem to solve has one request."""
    match value:
        case [[_, *_] as samples]:
            return all(isinstance(each, str) for each in samples)
    return False


def _own_transcript(item: Any) -> Any:
    return item.get(_key(item)) if isinstance(item, dict) else item


def _key(sample: dict[str, Any]) -> str:
    """Which field of one of `solve`'s samples to read as its transcript.

    Messages with tool calls are preferred, because they can be read under any dialect.
    """
    messages = sample.get("messages")
    has_calls = is_chat(messages) and any(each.get("tool_calls") for each in sample["messages"])
    return "messages" if has_calls else "text"


class Transcript:
    """Splits a stored transcript into parts, and writes new texts back in the stored form."""

    def __init__(self, value: str | list[Any], dialect: Dialect) -> None:
        self._value, self._tool_name = value, dialect.tool_name
        self.parts = (
            [Part(value)] if isinstance(value, str) else [s.part for s in self._slots(value)]
        )

    def filled(self, texts: Sequence[str], replies: Mapping[int, str]) -> Any:
        """The transcript in its stored form, with new texts and added tool replies.

        `texts` has one text for each part. `replies` maps the index of a call's part to its output.
        """
        if isinstance(self._value, str):
            return texts[0]
        messages = copy.deepcopy(self._value)
        slots = self._slots(messages)
        for slot, text in zip(slots, texts, strict=True):
            if text != slot.part.text:
                for holder in slot.holders:
                    holder[slot.key], text = text, ""
        following: dict[int, list[Any]] = {}
        for index, output in sorted(replies.items()):
            last = slots[index].message
            # Insert the output after the parallel calls of the same reply, and after the outputs
            # that they already have.
            while last + 1 < len(messages) and _belongs_to_reply(
                messages[last + 1], messages[last]
            ):
                last += 1
            reply = _reply(messages[slots[index].message], slots[index].part.call_id, output)
            following.setdefault(last, []).append(reply)
        return [m for n, old in enumerate(messages) for m in (old, *following.get(n, ()))]

    def _slots(self, messages: list[Any]) -> list[_Slot]:
        slots: list[_Slot] = []
        for number, (turn, author) in enumerate(authored(messages)):
            slots += _texts(turn, number, author)
            for id_, name, arguments in turn.calls:
                slots.append(_Slot(Part("", "caller", self._call(name, arguments), id_), number))
        # In a chat with tool calls, a fence in the model's text is only prose.
        if any(slot.part.call for slot in slots):
            return [s._replace(part=_as_prose(s.part)) for s in slots]
        return slots

    def _call(self, name: str, arguments: object) -> Call | None:
        """The call, or None if its tool does not run Python.

        Data sets name that tool in many ways.
        """
        if name != self._tool_name and not _RUNS_PYTHON.search(name):
            return None
        values = list((given := json_object(arguments)).values())
        if "code" not in given and len(values) == 1:
            given = {"code": values[0]}
        name = name.removeprefix("functions.")
        return replace(tool_call(name, name, given, JsonSyntax.example), timeout=None)


def _as_prose(part: Part) -> Part:
    return part._replace(author="prose") if part.author == "model" else part


def _belongs_to_reply(message: dict[str, Any], previous: dict[str, Any]) -> bool:
    is_parallel = message.get("type") == previous.get("type") == "function_call"
    return is_parallel or Turn.read(message).role == "tool"


def _texts(turn: Turn, number: int, author: Author) -> Iterator[_Slot]:
    [message], id_ = turn.sources, turn.answers
    if not has_text(message):
        return
    key = text_key(message)
    is_reply = author in ("tool", "function")
    if isinstance(content := message.get(key), list):
        pieces = [p for p in content if isinstance(p, dict) and isinstance(p.get("text"), str)]
        for group in [pieces] if pieces and is_reply else [[piece] for piece in pieces]:
            text = "\n".join(piece["text"] for piece in group)
            yield _Slot(Part(text, author, None, id_), number, group, "text")
    elif isinstance(content, str) or author == "function":
        text = content if isinstance(content, str) else json.dumps(content) if content else ""
        yield _Slot(Part(text, author, None, id_), number, [message], key)


def _reply(call: dict[str, Any], id_: str, output: str) -> dict[str, Any]:
    if call.get("from"):
        return {"from": "observation", "value": output}
    if call.get("type") == "function_call":
        return {"type": "function_call_output", "call_id": id_, "output": output}
    return {"role": "tool", **({"tool_call_id": id_} if id_ else {}), "content": output}
