"""Rewards that the trainers' adapters could get wrong unnoticed. No trainer is started."""

import asyncio
import inspect
import runpy
import sys
from functools import cache
from types import SimpleNamespace

import pytest
from engines import calling, saying
from support import ROOT, cell, descendants, eventually
from tiny import chat_tokenizer

from dart_exec import BackendError, Chunk, ConfigError, Executor, ExecutorError, InputError
from dart_exec.integrations import trl, verl

pytest.importorskip("trl")  # For its chat template.

PROMPT = [{"role": "user", "content": "Q"}]
ARGS = SimpleNamespace(max_completion_length=500, temperature=1, top_p=1, chat_template_kwargs=None)
ROW = {"prompt": PROMPT, "n": 6}
ONLY_PRINTED = ["<code>\n```python\nprint(r'\\box' + 'ed{%d}' % (6 * 7))\n```\n</code>", "No idea."]

correct = trl.reward_func()  # Each one starts a grader.


@cache
def tokenizer():
    return chat_tokenizer("qwen3")


@pytest.fixture(scope="module")
def executor():
    with Executor() as executor:
        yield executor


@pytest.fixture(autouse=True)
def verl_stand_in(monkeypatch):
    module = SimpleNamespace(AgentLoopOutput=SimpleNamespace)
    monkeypatch.setitem(sys.modules, "verl.experimental.agent_loop.agent_loop", module)


class Script:
    """A backend that gives its replies in turn."""

    def __init__(self, replies, finish="stop"):
        self.tokenizer, self.replies, self.finish = tokenizer(), iter(replies), finish

    def next_ids(self):
        return self.tokenizer.encode(next(self.replies))

    def generate(self, request):
        ids = self.next_ids()
        return Chunk(ids=ids, logprobs=[0.0] * len(ids), finish=self.finish)


def trl_rollouts(script, config="retool", **functions):
    rollouts = trl.rollout_func(config, backend=lambda trainer: script, **functions)

    def _generate_and_score_completions(inputs):
        return rollouts([PROMPT], SimpleNamespace(args=ARGS, reward_funcs=[trl.task_reward]))

    return _generate_and_score_completions([ROW])


def verl_output(script, config, reason=None, settings=(), **functions):
    async def generate(**request):
        return SimpleNamespace(
            extra_fields={}, token_ids=script.next_ids(), log_probs=None, stop_reason=reason
        )

    sizes = {"prompt_length": 500, "response_length": 500} | dict(settings)
    rollout = SimpleNamespace(name="vllm", **sizes)
    trainer = SimpleNamespace(actor_rollout_ref=SimpleNamespace(rollout=rollout), data={})
    parts = SimpleNamespace(config=trainer), SimpleNamespace(generate=generate), script.tokenizer
    return asyncio.run(
        verl.AgentLoop(*parts, config, **functions).run({}, raw_prompt=PROMPT, **ROW)
    )


def test_trl_does_not_reward_an_output_of_another_dialect():
    fields = trl_rollouts(script := Script(ONLY_PRINTED))
    assert r"\boxed{42}" in script.tokenizer.decode(fields["completion_ids"][0])
    assert correct([""], answer=["42"], **fields) == [0]


def test_trl_does_not_reward_a_last_number_before_an_unanswered_call():
    call = calling({"code": "1"}) | {"content": "Perhaps 42"}
    completions = [[call], [call, {"role": "tool", "content": "1"}], [call | {"tool_calls": []}]]
    assert trl.reward_func(strict=False)(completions, answer=["42"] * 3) == [0, 0, 1]


@pytest.mark.parametrize(("options", "guess"), [({}, 0), ({"strict": False}, 1)])
def test_strict_rewards_and_unreadable_references(options, guess):
    texts, references = [r"\boxed{42}", "Perhaps 42", r"\boxed{42}"], ["42", "42", "n/a"]
    assert trl.reward_func(**options)(texts, answer=references) == [1, guess, None]
    cases = zip(texts, references, strict=True)
    assert [verl.compute_score("", *case, **options) for case in cases] == [1, guess, 0]


def test_verl_refuses_a_text_for_strict():
    with pytest.raises(ConfigError, match="strict: expected true or false"):
        verl.compute_score("", "42", "42", strict="false")


def test_an_aborted_rollout_stops_the_trainer():
    with pytest.raises(BackendError, match="aborted"):
        trl_rollouts(Script(["So"], finish="abort"))


def test_verl_grades_in_the_loops_dialect_and_tells_of_a_cut_prompt(caplog):
    output = verl_output(Script(ONLY_PRINTED), "retool", settings={"prompt_length": 3})
    assert r"\boxed{42}" in (text := tokenizer().decode(output.response_ids))
    assert verl.compute_score("", text, "42", output.extra_fields) == 0
    assert (len(output.prompt_ids), "max_prompt_length" in caplog.text) == (3, True)


@pytest.mark.parametrize(
    ("last", "reason", "settings", "end"),
    [
        (" or", "completed", {}, "context"),  # Only the server knows the context's size.
        (" or", "completed", {"max_model_len": 8}, "context"),
        (" or", None, {"max_model_len": 8}, "context"),
        (" or", "length", {}, "context"),
        (" or", "completed", {"response_length": 5}, "token_budget"),
        (" or", "repetition", {}, "cut_off"),
        (" or", None, {"max_model_len": 9}, "answer"),
        (" or", "stop", {}, "answer"),
        ("<|im_end|>", "completed", {"max_model_len": 8}, "answer"),
        ("<|im_end|>", "completed", {"response_length": 5}, "answer"),
        ("<|end|>", "completed", {}, "answer"),
    ],
)
def test_verl_rewards_a_last_number_only_if_the_model_ended(last, reason, settings, end):
    script = Script([f"Perhaps 42{last}"])
    output = verl_output(script, "python", reason, settings | {"prompt_length": 3})
    assert (len(output.response_ids), output.extra_fields["dart_exec_end"]) == (5, end)
    assert verl.compute_score("", "Perhaps 42", "42", output.extra_fields, strict=False) == (
        end == "answer"
    )


def in_trls_loop(executor, code, **functions):
    environment = trl.environment_factory(executor, **functions)()
    environment.reset(**ROW)

    async def call():  # TRL shows the model a tool's exception, and goes on.
        calls = environment.run_python(wrong=1), environment.run_python(code=code)
        await asyncio.gather(*calls, return_exceptions=True)

    asyncio.run(call())
    return trl.task_reward([[saying("Done.")]], environments=[environment])[0]


def in_our_loop_for_trl(executor, code, **functions):
    fields = trl_rollouts(Script([cell(code), "Done."]), executor, **functions)
    return trl.task_reward([""], **fields)[0]


def in_verl(executor, code, **functions):
    return verl_output(Script([cell(code), "Done."]), executor, **functions).reward_score


each_adapter = pytest.mark.parametrize("reward_of", [in_trls_loop, in_our_loop_for_trl, in_verl])


@each_adapter
@pytest.mark.parametrize("is_async", [False, True])
def test_the_score_of_the_open_session_is_the_reward(executor, reward_of, is_async):
    seen = []

    def setup(row):
        return {"variables": {"n": row["n"]}, "functions": {"half": lambda n: n / 2}}

    def score(session, row, rollout):
        seen.extend([session, rollout])
        return session.evaluate("x").value - row["n"]

    async def asetup(row):
        return setup(row)

    async def ascore(session, row, rollout):
        seen.extend([session, rollout])
        return (await session.aevaluate("x")).value - row["n"]

    functions = {"setup": asetup, "score": ascore} if is_async else {"setup": setup, "score": score}
    assert reward_of(executor, "x = half(n + 1)", **functions) == -2.5
    session, rollout = seen
    assert session.closed
    assert [code.strip() for code in rollout.cells] == ["x = half(n + 1)"]
    assert (rollout.end, [result.status for result in rollout.results]) == ("answer", ["ok"])
    assert rollout.messages[-1]["content"].endswith("Done.")


@each_adapter
@pytest.mark.parametrize(
    ("setup", "score", "error", "words"),
    [
        (lambda row: row["missing"], None, KeyError, "missing"),
        (lambda row: None, None, TypeError, "must return a dict"),
        (lambda row: {"file": {}}, None, TypeError, "'file'"),
        (lambda row: {"preamble": "1 / 0"}, None, ConfigError, "ZeroDivisionError"),
        ("no_such_module.setup", None, ConfigError, "setup: .* cannot be imported"),
        (None, lambda: 1 / 0, ZeroDivisionError, "division"),
        (None, lambda: next(iter(())), RuntimeError, "StopIteration"),
        (None, lambda: None, InputError, "finite number, not None"),
        (None, lambda: "1", InputError, "finite number"),
        (None, lambda: float("nan"), InputError, "finite number"),
    ],
)
def test_a_failure_is_never_a_reward(executor, reward_of, setup, score, error, words):
    sessions = []

    def scored(session, row, rollout):
        sessions.append(session)
        return score() if score else 0

    with pytest.raises(error, match=words):
        reward_of(executor, "1", setup=setup, score=scored)
    assert [session.closed for session in sessions] == ([True] if score else [])


def test_a_session_that_is_lost_before_its_score_is_not_a_zero():
    others = set(descendants())

    def score(session, row, rollout):
        [supervisor] = [
            each
            for each in set(descendants()) - others
            if "dart_exec.kernels.supervisor" in each.cmdline()
        ]
        supervisor.kill()
        assert eventually(lambda: not session._handle._link.is_up)
        return session.evaluate("x").value == 1

    with Executor() as own, pytest.raises(ExecutorError, match="cannot be scored"):
        in_verl(own, "x = 1", score=score)


def test_trl_raises_the_fault_that_it_has_shown_the_model():
    with Executor() as own:
        first, second = (trl.environment_factory(own)() for _ in range(2))
    for environment in (first, second):
        with pytest.raises(ExecutorError):
            asyncio.run(environment.run_python(code="1"))
    with pytest.raises(ExecutorError, match="closed"):
        correct(["41"], answer=["42"], environments=[first])
    with pytest.raises(ExecutorError, match="closed"):
        second.reset()


def test_trl_refuses_a_task_that_it_could_not_score(executor):
    with pytest.raises(InputError, match="needs a `score`"):
        in_trls_loop(executor, "1")
    rollouts = trl.rollout_func(executor, backend=lambda trainer: Script([]), setup=dict)
    with pytest.raises(InputError, match="need the prompts' rows"):
        rollouts([PROMPT], SimpleNamespace(args=ARGS))


def test_trl_offers_more_tools():
    call = '<tool_call>\n{"name": "double", "arguments": {"n": 21}}\n</tool_call><|im_end|>'
    fields = trl_rollouts(Script([call, "Done."]), "hermes", tools=[double])
    assert "<tool_response>\n42\n" in tokenizer().decode(fields["completion_ids"][0])


def double(n: int) -> int:
    """Twice the number.

    Args:
        n: Any number.
    """
    return 2 * n


def test_a_task_poses_its_own_prompt_or_is_refused(executor):
    task = SimpleNamespace(prompt=lambda row: f"Halve {row['n']}.", score=lambda *_: 1)
    for ids in (
        trl_rollouts(Script(["Done."]), executor, task=task)["prompt_ids"][0],
        verl_output(Script(["Done."]), executor, task=task).prompt_ids,
    ):
        assert "user\nHalve 6.<|im_end|>" in tokenizer().decode(ids)
    environment = trl.environment_factory(executor, task=task)()
    environment.reset(n=6, prompt=[{"role": "user", "content": "Halve 6."}])
    with pytest.raises(InputError, match="differs from the row's"):
        environment.reset(**ROW)


def test_trls_loop_is_offered_a_tasks_tools(executor):
    from transformers.utils import get_json_schema

    environment = trl.environment_factory(executor, task=SimpleNamespace(tools=[double]))()
    methods = dict(inspect.getmembers(environment, inspect.iscoroutinefunction))
    assert get_json_schema(methods["double"]) == get_json_schema(double)
    assert asyncio.run(methods["double"](n=21)) == 42


def test_the_csv_example_is_not_cheated(capsys):
    runpy.run_path(str(ROOT / "examples" / "csv_task.py"), run_name="__main__")
    assert capsys.readouterr().out == "right: 1.0\nwrong: 0.0\nequal to anything: 0.0\n"
