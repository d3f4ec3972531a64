"""The chat formats as their models write them, spelt out apart from the package."""

import json
from typing import NamedTuple


class Family(NamedTuple):
    call: object
    joint: str
    end: str
    results: object

    def reply(self, *codes, name="run_python"):
        return self.joint.join(self.call(name, code) for code in codes) + self.end


def chatml(before_end):
    def results(*outputs):
        blocks = "\n".join(f"<tool_response>\n{each}\n</tool_response>" for each in outputs)
        return f"\n<|im_start|>user\n{blocks}{before_end}<|im_end|>\n<|im_start|>assistant\n"

    return results


def hermes(name, code):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': {'code': code}})}\n</tool_call>"


def xml(name, code):
    body = f"<function={name}>\n<parameter=code>\n{code}\n</parameter>\n</function>"
    return f"<tool_call>\n{body}\n</tool_call>"


def glm(name, code):
    return f"<tool_call>{name}<arg_key>code</arg_key><arg_value>{code}</arg_value></tool_call>"


def glm_results(*outputs):
    return "".join(f"<tool_response>{x}</tool_response>" for x in outputs) + "<|assistant|><think>"


def harmony(name, code):
    return f"<|channel|>analysis to={name.removeprefix('run_')} code<|message|>{code}"


def harmony_results(*outputs):
    header = "<|start|>python to=assistant<|channel|>analysis<|message|>"
    return "".join(f"{header}{each}<|end|>" for each in outputs) + "<|start|>assistant"


FAMILIES = {
    "hermes": Family(hermes, "\n", "<|im_end|>", chatml("")),
    "qwen-xml": Family(xml, "\n", "<|im_end|>", chatml("\n")),
    "glm": Family(glm, "", "<|observation|>", glm_results),
    "harmony": Family(harmony, "<|end|><|start|>assistant", "<|call|>", harmony_results),
}
