"""The default few-shot prompt, written out in whatever dialect is in use."""

import json

from ..config import CodeExecCfg
from ..dialects.outputs import output_block
from .rollout import Messages

PLACEHOLDER = "{question}"
NEXT_QUESTION = "\nQuestion:"

# A question, its code, what that prints, and the working without code.
_EXAMPLES = [
    ("What is 46 * 19?", "print(46 * 19)", "874", "46 * 19 = 920 - 46 = 874."),
    (
        "What is the sum of the integers from 1 to 80?",
        "print(sum(range(1, 81)))",
        "3240",
        "They make 40 pairs that each add up to 81, and 40 * 81 = 3240.",
    ),
    ("What is 6 ** 5?", "print(6 ** 5)", "7776", "6 ** 5 = 216 * 36 = 7776."),
]


def _conclusion(value: str) -> str:
    return f"The answer is \\boxed{{{value}}}."


def default_template(cfg: CodeExecCfg, use_code: bool) -> str:
    shots = []
    for question, code, value, working in _EXAMPLES:
        if use_code:
            working = f"{cfg.input_begin}\n{code}\n{cfg.input_end}\n{output_block(cfg, value)}"
        shots.append(f"Question: {question}\n{working.rstrip()}\n{_conclusion(value)}\n\n")
    return "".join(shots) + f"Question: {PLACEHOLDER}\n"


def tool_examples() -> Messages:
    messages: Messages = []
    for number, (question, code, value, _) in enumerate(_EXAMPLES):
        id_ = f"example0{number}"  # Mistral's servers want nine letters or digits.
        function = {"name": "run_python", "arguments": json.dumps({"code": code})}
        call = {"id": id_, "type": "function", "function": function}
        messages += [
            {"role": "user", "content": question},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": id_, "content": value},
            {"role": "assistant", "content": f"FINAL ANSWER: {value}"},
        ]
    return messages
