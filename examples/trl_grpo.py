"""GRPO with a Python tool in TRL, tested with TRL 1.20.0. Call `.train()` on any of these trainers.

`args` is a `GRPOConfig`, and `dataset` has the columns `prompt` and `answer`. Under both loops the
tokens of the outputs are kept out of the loss.

The reward is strict: a guess, a thought and a completion that was cut off get 0. For a reference
that is empty or cannot be read, such as `n/a`, it is None, which TRL leaves out.
"""

import csv_task
from datasets import Dataset
from trl import GRPOTrainer

from dart_exec.integrations.trl import (
    code_reward,
    environment_factory,
    reward_func,
    rollout_func,
    task_reward,
)


def with_trls_loop(model, args, dataset):
    """TRL parses the calls by the model's chat template, and calls our tool.

    A session ends when TRL resets its environment for the next batch. If a call fails through no
    fault of the model, TRL shows the model the error and goes on. Our rewards then raise that
    error; if you use only rewards of your own, the next batch raises it.
    """
    return GRPOTrainer(
        model,
        args=args,
        train_dataset=dataset,
        environment_factory=environment_factory("hermes"),
        reward_funcs=reward_func("answer"),
    )


def with_our_loop(model, args, dataset):
    """Our loop replaces TRL's, so any dialect works, fenced ones too.

    It samples from the trainer's own model in batches, even with `use_vllm`, and applies only
    `temperature` and `top_p` of the sampling settings. Each process must hold the whole model,
    which rules out FSDP and ZeRO-3. To sample elsewhere, pass `backend=` a function that takes the
    trainer and returns a backend. `tools=` offers typed functions beside Python.
    """
    return GRPOTrainer(
        model,
        args=args,
        train_dataset=dataset,
        rollout_func=rollout_func("hermes"),
        reward_funcs=reward_func("answer"),
    )


def task_with_trls_loop(model, args):
    """`task_reward` hands the task's score to TRL, and may be listed beside other rewards.

    The rollout that `score` gets has its messages, cells, results and end, but no token ids or
    counts. TRL's loop cannot restore a session that is lost, so `task_reward` then raises.
    """
    factory = environment_factory("hermes", task=csv_task)
    return GRPOTrainer(
        model,
        args=args,
        train_dataset=Dataset.from_list(list(csv_task.problems(4))),
        environment_factory=factory,
        reward_funcs=task_reward,
    )


def task_with_our_loop(model, args):
    """The same task, under our loop.

    TRL gives a `rollout_func` only the prompts. Ours reads the rows from the `GRPOTrainer` method
    that calls it, and raises if it cannot.
    """
    return GRPOTrainer(
        model,
        args=args,
        train_dataset=Dataset.from_list(list(csv_task.problems(4))),
        rollout_func=rollout_func("hermes", task=csv_task),
        reward_funcs=task_reward,
    )


def on_code(model, args, dataset):
    """The model writes a program, with no tool. `dataset` has `prompt`, and columns of tests."""
    return GRPOTrainer(model, args=args, train_dataset=dataset, reward_funcs=code_reward())
