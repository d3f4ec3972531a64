"""How much faster `TransformersBackend` makes 16 rollouts together than one by one."""

import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from dart_exec import RolloutLoop, TransformersBackend

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
loop = RolloutLoop(TransformersBackend(model, AutoTokenizer.from_pretrained(MODEL)), max_tokens=48)
prompts = [f"Here is the story of the number {n}, at length. Once" for n in range(16)]
loop.run(prompts[0])
rates = []
for run in (lambda: map(loop.run, prompts, range(16)), lambda: loop.map(prompts, seed=0)):
    began = time.perf_counter()
    rates.append(sum(rollout.n_sampled for rollout in run()) / (time.perf_counter() - began))
print(
    f"tokens a second: {rates[0]:.0f} alone, {rates[1]:.0f} together ({rates[1] / rates[0]:.1f}x)"
)
