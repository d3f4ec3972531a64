"""Our ids against the models' real chat templates, as TRL ships them.

SmolLM2's vocabulary stands in for theirs, with their control tokens added.
"""

import json

import pytest
from formats import FAMILIES
from tiny import chat_tokenizer

from dart_exec import Chunk, CodeExecCfg, RolloutLoop
from dart_exec.config.tool_schema import tool_schema

trl = pytest.importorskip("trl")

THOUGHT = "Hm.\n</think>\n\n"


@pytest.mark.parametrize(
    ("template", "name", "lead", "options"),
    [
        ("qwen2_5", "hermes", "", {}),
        ("qwen3", "hermes", "<think>\n" + THOUGHT, {}),
        ("qwen3_instruct_2507", "hermes", "", {}),
        ("qwen3_coder", "qwen-xml", "", {}),
        ("qwen3_5_think", "qwen-xml", THOUGHT, {}),
        ("qwen3_5_think", "qwen-xml", "", {"enable_thinking": False}),
        ("nemotron_3_nano", "qwen-xml", "Hm.\n</think>\n", {}),
        ("glm4_7", "glm", "Hm.</think>", {}),
    ],
)
def test_the_second_request_is_what_the_template_makes_of_the_messages(
    template, name, lead, options
):
    tokenizer, requests = chat_tokenizer(template), []
    first = lead + FAMILIES[name].reply("a = 6\nprint(a)", "print('π', a * 7)")
    if template == "nemotron_3_nano":
        first = first.replace("<|im_end|>", "\n<|im_end|>")

    class Model:
        def generate(self, request):
            requests.append(request)
            text = "Done." if request.segments else first.replace("\\u03c0", "π")
            return Chunk(ids=tokenizer.encode(text, add_special_tokens=False))

    Model.tokenizer = tokenizer
    loop = RolloutLoop(Model(), name, chat_template_kwargs=options)
    messages = loop.run([{"role": "user", "content": "Q"}]).messages[:-1]
    for call in messages[1]["tool_calls"]:
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    tools = [tool_schema(CodeExecCfg.load_from_id_or_path(name))]
    text = tokenizer.apply_chat_template(
        messages, tools=tools, add_generation_prompt=True, tokenize=False, **options
    )
    assert tokenizer.decode(requests[1].ids) == text
    # Where the prompt ends in a line break, encoding all at once may join it to the reply.
    n_ours = len(requests[1].segments[1].ids)
    assert list(requests[1].ids[-n_ours:]) == tokenizer.encode(text)[-n_ours:]


def test_gpt_oss_is_told_of_its_built_in_tool_and_answered_in_its_tokens():
    tokenizer, family = chat_tokenizer("gptoss"), FAMILIES["harmony"]
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    script = [thought + family.reply("6 * 7"), "<|channel|>final<|message|>42<|return|>"]

    class Model:
        def generate(self, request):
            return Chunk(ids=tokenizer.encode(script.pop(0)))

    Model.tokenizer = tokenizer
    rollout = RolloutLoop(Model(), "harmony").run([{"role": "user", "content": "Q"}])
    assert "## python" in tokenizer.decode(rollout.prompt_ids)
    assert list(rollout.segments[1].ids) == tokenizer.encode(family.results("42"))
    assert (rollout.messages[1]["reasoning_content"], rollout.messages[3]["content"]) == (
        "Hm.",
        "42",
    )
