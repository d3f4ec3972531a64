"""Transcripts in the forms that data sets store them in: `run` writes them, `verify` reads them."""

import json

import pytest
from engines import calling
from support import cell, output

from dart_exec import CodeExecCfg
from dart_exec.config import dialect_of
from dart_exec.datasets.io.fields import transcript_field
from dart_exec.datasets.io.row import Row
from dart_exec.datasets.jobs.run import RunJob
from dart_exec.datasets.jobs.verify import VerifyJob

CFG = CodeExecCfg()
CODES = {"code": "a = 6; a"}, {"code": "a * 7"}
ENDING = {"role": "assistant", "content": "As in\n" + cell("never_run")}


def chat(*outputs, store=lambda call: call):
    called = calling(*CODES, name="python")
    called["tool_calls"] = [store(call) for call in called["tool_calls"]]
    replies = [
        {"role": "tool", "tool_call_id": f"c{n}", "content": x} for n, x in enumerate(outputs)
    ]
    return [{"role": "user", "content": "Q"}, called, *replies, ENDING]


def sharegpt(*outputs):
    turns = [{"from": "human", "value": "Q"}]
    for n, code in enumerate(CODES):
        turns.append(
            {"from": "function_call", "value": json.dumps({"name": "python", "arguments": code})}
        )
        turns += [{"from": "observation", "value": x} for x in outputs[n : n + 1]]
    return turns


def items(*outputs):
    kind = {"type": "function_call", "name": "execute_python"}
    calls = [kind | {"call_id": f"c{n}", "arguments": json.dumps(c)} for n, c in enumerate(CODES)]
    kind = {"type": "function_call_output"}
    replies = [kind | {"call_id": f"c{n}", "output": x} for n, x in enumerate(outputs)]
    return [{"type": "reasoning", "summary": []}, *calls, *replies]


def samples(*outputs):
    blocks = list(map(output, outputs)) or ["", ""]
    return [cell("6") + blocks[0], cell("42") + blocks[1]]


FORMS = {
    "tool_calls": lambda *x: {"messages": chat(*x), "question": "Q"},
    "calls as strings": lambda *x: {"completion": chat(*x, store=json.dumps)},
    "messages as a string": lambda *x: {"Messages": json.dumps(chat(*x))},
    "ShareGPT": lambda *x: {"conversations": sharegpt(*x)},
    "Responses": lambda *x: {"response": {"id": "r", "output": items(*x)}},
    "samples": lambda *x: {"question": "Q", "code": samples(*x)},
}


def through(kind, executor, data, *settings):
    row = Row(0, "line 1", data)
    field = transcript_field(dialect_of(CFG), [row], None)
    return kind(CFG, field, 0, *settings)(executor, row)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_results_go_back_in_the_rows_own_form(default, form):
    assert json.loads(through(RunJob, default, form(), False).line) == form("6", "42")
    assert json.loads(through(RunJob, default, form("6", "0"), True).line) == form("6", "42")
    findings = through(VerifyJob, default, form("6", "0")).record.outputs
    assert [each.verdict for each in findings] == ["same", "different"]


def test_replies_are_found_by_their_ids_among_another_tools(default):
    messages = chat("6", '{"stdout": "", "stderr": "", "result": "42"}')
    messages[1]["tool_calls"].insert(
        0, calling({"query": "x"}, name="search")["tool_calls"][0] | {"id": "s"}
    )
    messages[2:4] = [
        messages[3],
        {"role": "tool", "tool_call_id": "s", "content": "hit"},
        messages[2],
    ]
    findings = through(VerifyJob, default, {"messages": messages}).record.outputs
    assert [each.verdict for each in findings] == ["same", "same"]
