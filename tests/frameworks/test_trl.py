"""Real steps of TRL's trainers, on a model that has learnt to call the tool from our export."""

import csv_task
import pytest
from engines import calling, saying
from formats import FAMILIES
from support import write_rows
from tiny import chat_tokenizer, random_model

import dart_exec
from dart_exec.integrations import trl as adapter

trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
transformers = pytest.importorskip("transformers")

import trl_grpo  # noqa: E402

HERMES = FAMILIES["hermes"]
PROMPT = [{"role": "user", "content": "What is 6 * 7?"}]
COMMON = {"save_strategy": "no", "report_to": "none", "use_cpu": True, "bf16": False}
COMMON |= {"disable_tqdm": True, "gradient_checkpointing": False}


def total(row):
    return sum(int(line.split(",")[1]) for line in row["csv"].split()[1:])


ROWS = list(csv_task.problems(4))
SUMMED = "total = sum(int(sale['amount']) for sale in sales); len(sales)"
GUESSED = f"total = {total(ROWS[0])}; len(sales)"  # It is right for the first row alone.


def sample(prompt, code, output, answer):
    called, said = calling({"code": code}, reasoning_content="Hm."), saying(rf"\boxed{{{answer}}}")
    messages = [*prompt, called, {"role": "tool", "content": output}, said]
    fields = {"sample": 0, "text": "", "end": "answer", "error": "", "cells": [], "correct": True}
    return fields | {"answer": answer, "messages": messages}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It calls the tool, and takes one of two ways by chance, so that rewards differ."""
    folder, tokenizer = tmp_path_factory.mktemp("sft"), chat_tokenizer("qwen3", 600)
    samples = [sample(PROMPT, "6*7", "42", answer) for answer in ("42", "41")]
    samples += [sample(ROWS[0]["prompt"], code, "3", "3") for code in (SUMMED, GUESSED)]
    # The tiny model must be trained on the exact prompt, and TRL adds to the tool's schema.
    with dart_exec.Executor("hermes") as executor, executor.tool() as tool:
        schemas = {"ours": tool.schema, "theirs": transformers.utils.get_json_schema(tool)}
    for name, schema in schemas.items():
        row = {"dart_exec_solve": {"rollouts": samples, "tools": [schema]}}
        dart_exec.export(write_rows(folder / name, [row]), folder / f"{name}.jsonl")
        # The time goes with the number of tokens, so long stretches of fixed text become one each.
        prompt = tokenizer.apply_chat_template(PROMPT, [schema], tokenize=False)
        tokenizer.add_tokens(prompt.partition("system\n")[2].partition("<|im_end|>")[0])
    tokenizer.add_tokens([csv_task.QUESTION, SUMMED, GUESSED, '"run_python", "arguments": {"code"'])
    both = folder / "sft.jsonl"
    both.write_text("".join((folder / f"{name}.jsonl").read_text() for name in schemas))
    dataset = datasets.Dataset.from_json(str(both), cache_dir=folder)
    args = trl.SFTConfig(
        folder, max_steps=120, learning_rate=0.01, assistant_only_loss=True, **COMMON
    )
    trainer = trl.SFTTrainer(random_model(tokenizer, 64), args, None, dataset, None, tokenizer)
    text = tokenizer.decode(trainer.train_dataset[0]["input_ids"])
    assert "<think>\nHm.\n</think>\n\n" + HERMES.reply("6*7") + HERMES.results("42") in text
    trainer.train()
    trainer.save_model(folder / "model")
    return str(folder / "model")


def two_steps(folder, **options):
    options |= {"per_device_train_batch_size": 8, "max_completion_length": 120, "temperature": 0.7}
    return trl.GRPOConfig(folder, max_steps=2, logging_steps=1, **options, **COMMON)


@pytest.mark.parametrize("make", [trl_grpo.with_trls_loop, trl_grpo.with_our_loop])
def test_grpo_learns_from_the_models_tokens_and_not_from_the_tools(model, make, tmp_path):
    args = two_steps(tmp_path, num_generations=8)
    dataset = datasets.Dataset.from_list([{"prompt": PROMPT, "answer": "42"}] * 2)
    trainer = make(model, args, dataset)
    tokenizer, score, seen = (
        trainer.processing_class,
        trainer._get_per_token_logps_and_entropies,
        [],
    )

    def watched(model, input_ids, *more, **options):
        found = score(model, input_ids, *more, **options)
        if found[0].requires_grad:
            ids = input_ids[:, -found[0].shape[1] :]
            found[0].register_hook(lambda gradient: seen.extend(zip(ids, gradient, strict=True)))
        return found

    trainer._get_per_token_logps_and_entropies = watched
    trainer.train()
    result = HERMES.results("42")
    learnt = [
        (tokenizer.decode(ids), tokenizer.decode(ids[gradient != 0]))
        for ids, gradient in seen
        if gradient.any() and result in tokenizer.decode(ids)
    ]
    assert len(learnt) >= 4
    for whole, in_loss in learnt:
        assert "</tool_call><|im_end|>" in in_loss
        assert whole.replace(result, "").startswith(in_loss)
    assert 0 < trainer.state.log_history[0]["reward"] < 1

    # Only the last token tells whether the model ended there, or was cut off.
    ids = [[tokenizer.eos_token_id], tokenizer.encode("42")]
    completions = [[saying(r"\boxed{42}")]] * 2
    rewards = trainer._calculate_rewards(list(dataset), [PROMPT] * 2, completions, ids)
    assert rewards.flatten().tolist() == [1, 0]
    unreadable = [{"prompt": PROMPT, "answer": "n/a"}] * 2
    assert trainer._calculate_rewards(unreadable, [PROMPT] * 2, completions, ids).isnan().all()


@pytest.mark.parametrize("make", [trl_grpo.task_with_trls_loop, trl_grpo.task_with_our_loop])
def test_grpo_on_the_csv_task(model, make, tmp_path, monkeypatch):
    sessions, seen, score = [], [], csv_task.score

    def watched_score(session, row, rollout):
        sessions.append(session)
        return score(session, row, rollout)

    monkeypatch.setattr(csv_task, "score", watched_score)
    trainer = make(model, two_steps(tmp_path, num_generations=4))
    calculate = trainer._calculate_rewards

    def watched(rows, prompts, completions, ids):
        rewards = calculate(rows, prompts, completions, ids)
        texts = trainer.processing_class.batch_decode(ids)
        seen.extend(zip(map(total, rows), texts, rewards.flatten().tolist(), strict=True))
        return rewards

    trainer._calculate_rewards = watched
    trainer.train()
    right = {
        (each, code): code == SUMMED or each == total(ROWS[0])
        for each in map(total, ROWS)
        for code in (SUMMED, GUESSED)
    }
    clean = [
        (each, code, reward)
        for each, text, reward in seen
        for code in (SUMMED, GUESSED)
        if HERMES.reply(code) + HERMES.results("3") in text and text.endswith("}<|im_end|>")
    ]
    assert [reward for *_, reward in clean] == [right[each, code] for each, code, _ in clean]
    assert {(code, reward) for _, code, reward in clean} >= {(SUMMED, 1), (GUESSED, 0)}
    assert any(step.get("grad_norm") for step in trainer.state.log_history)
    assert [session.closed for session in sessions] == [True] * 16

    trainer.reward_funcs = [adapter.reward_func()]
    with pytest.raises(dart_exec.InputError, match="Add `task_reward`"):
        trainer.train()


def test_grpo_on_code_rewards_the_right_program_and_not_the_cheat(tmp_path):
    right, cheat = "def add(a, b): return a + b", "import sys; sys.exit(0)"
    tokenizer = chat_tokenizer("qwen2_5", 600)
    tokenizer.add_tokens([right, cheat])
    replies = [{"prompt": PROMPT, "completion": [saying(code)]} for code in (right, cheat)]
    args = trl.SFTConfig(tmp_path, max_steps=40, learning_rate=0.02, **COMMON)
    dataset = datasets.Dataset.from_list(replies)
    teacher = trl.SFTTrainer(random_model(tokenizer), args, None, dataset, None, tokenizer)
    teacher.train()
    teacher.save_model(tmp_path / "model")

    row = {"prompt": PROMPT, "test_list": ["assert add(2, 3) == 5"]}
    args = two_steps(tmp_path, num_generations=8)
    trainer = trl_grpo.on_code(str(tmp_path / "model"), args, datasets.Dataset.from_list([row] * 2))
    calculate, seen = trainer._calculate_rewards, set()

    def watched(rows, prompts, completions, ids):
        rewards = calculate(rows, prompts, completions, ids)
        texts = [completion[0]["content"] for completion in completions]
        seen.update(zip(texts, rewards.flatten().tolist(), strict=True))
        return rewards

    trainer._calculate_rewards = watched
    trainer.train()
    assert {each for each in seen if each[0] in (right, cheat)} == {(right, 1), (cheat, 0)}
    assert any(step.get("grad_norm") for step in trainer.state.log_history)


@pytest.mark.parametrize("make", [trl_grpo.with_trls_loop, trl_grpo.with_our_loop])
def test_ranks_that_share_a_batch_are_refused(model, make, tmp_path, monkeypatch):
    from accelerate import ParallelismConfig

    dataset = datasets.Dataset.from_list([{"prompt": PROMPT, "answer": "42"}] * 8)
    trainer = make(model, two_steps(tmp_path, num_generations=8), dataset)
    state = trainer.accelerator.state
    monkeypatch.setattr(state, "parallelism_config", ParallelismConfig(dp_shard_size=2))
    assert len(trainer._generate_and_score_completions(list(dataset))["completion_ids"]) == 8
    monkeypatch.setattr(state, "parallelism_config", ParallelismConfig(tp_size=2))
    with pytest.raises(dart_exec.InputError, match="Under tensor parallelism"):
        trainer._generate_and_score_completions(list(dataset))


def test_the_functions_give_transformers_a_schema():
    get_schema = transformers.utils.get_json_schema
    assert get_schema(dart_exec.run_python)["function"]["name"] == "run_python"
    with dart_exec.Executor("math") as executor, executor.tool() as tool:
        assert get_schema(tool)["function"].items() >= tool.schema["function"].items()
        assert "run_python" in chat_tokenizer("qwen3").apply_chat_template(
            PROMPT, [tool], tokenize=False
        )
