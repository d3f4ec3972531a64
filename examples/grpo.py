"""One GRPO step of TRL on rollouts whose cells really ran. Needs `pip install trl`."""

import tempfile

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from dart_exec import Executor, RolloutLoop, TransformersBackend, extract_answer

SHOT = """Question: What is {a} * {b}?
```python
print({a} * {b})
```
```output
{product}
```
The answer is {product}.

"""
SHOTS = "".join(SHOT.format(a=a, b=b, product=a * b) for a, b in [(14, 9), (62, 35), (408, 77)])
EXECUTOR = Executor("python")


def rollout_func(prompts, trainer):
    """The trainer's sampler has repeated each prompt `num_generations` times already."""
    loop = RolloutLoop(
        TransformersBackend(trainer.model, trainer.processing_class),
        EXECUTOR,
        max_tokens=trainer.args.max_completion_length,
        temperature=trainer.args.temperature,
        stop=["\nQuestion:"],
    )
    was_training = trainer.model.training
    trainer.model.eval()  # Gradient checkpointing would turn the key-value cache off.
    rollouts = [rollout.for_trl() for rollout in loop.map(prompts)]
    trainer.model.train(was_training)
    return {field: [rollout[field] for rollout in rollouts] for field in rollouts[0]}


def correct(completions, product, **columns):
    pairs = zip(completions, product, strict=True)
    return [float(extract_answer(text) == value) for text, value in pairs]


if __name__ == "__main__":
    problems = [
        {"prompt": f"{SHOTS}Question: What is {a} * {b}?\n", "product": a * b}
        for a, b in [(1234, 5678), (907, 311)]
    ]
    with EXECUTOR, tempfile.TemporaryDirectory() as folder:
        settings = GRPOConfig(
            folder,
            max_steps=1,
            num_generations=4,
            per_device_train_batch_size=8,
            max_completion_length=80,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            use_cpu=not torch.cuda.is_available(),
            bf16=False,
        )
        GRPOTrainer(
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            reward_funcs=correct,
            args=settings,
            train_dataset=Dataset.from_list(problems),
            rollout_func=rollout_func,
        ).train()
