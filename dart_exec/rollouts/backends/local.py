"""Backends for a model in this process."""

import inspect
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

from ...support.extras import require
from ...support.threads import in_thread
from .base import Chunk, Request

_GATHER_SECONDS = 0.02


class TransformersBackend:
    """A causal model of transformers. It does not batch: rollouts take turns, token by token."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._torch = require("torch", "transformers")
        self._model, self.tokenizer = model, tokenizer
        ends = model.generation_config.eos_token_id
        self._ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._context = getattr(model.config, "max_position_embeddings", None)
        is_recent = "cache" in inspect.signature(model.forward).parameters
        self._cache_name = "cache" if is_recent else "past_key_values"
        self._lock = threading.Lock()

    def generate(self, request: Request) -> Iterator[Chunk]:
        """Continue the response. The loop calls this."""
        assert request.ids is not None
        torch, device = self._torch, self._model.device
        generator = None
        if request.seed is not None:  # With the length, or each turn would draw the same numbers.
            generator = torch.Generator(device).manual_seed(hash((request.seed, len(request.ids))))
        room = self._context - len(request.ids) if self._context else request.max_tokens
        unread, cache = list(request.ids), None
        for _ in range(min(request.max_tokens, room)):
            with self._lock, torch.no_grad():
                inputs = torch.tensor([unread], device=device)
                output = self._model(input_ids=inputs, use_cache=True, **{self._cache_name: cache})
                id_, logprob = self._sample(output.logits[0, -1].float(), request, generator)
            unread, cache = [id_], getattr(output, self._cache_name)
            yield Chunk(ids=[id_], logprobs=[logprob])
            if id_ in self._ends:
                return
        yield Chunk(finish="length")

    def _sample(self, logits: Any, request: Request, generator: Any) -> tuple[int, float]:
        logprobs = (logits / (request.temperature or 1)).log_softmax(-1)
        if request.temperature:
            weights, order = logprobs.exp().sort(descending=True)
            weights[weights.cumsum(-1) - weights >= request.top_p] = 0
            id_ = int(order[weights.multinomial(1, generator=generator)])
        else:
            id_ = int(logprobs.argmax())
        return id_, float(logprobs[id_])


class VLLMBackend:
    """vLLM's `LLM`. Each of its batches takes every request that is waiting."""

    def __init__(self, llm: Any) -> None:
        self._params = require("vllm", "vllm").SamplingParams
        self._llm, self.tokenizer = llm, llm.get_tokenizer()
        self._context = llm.llm_engine.model_config.max_model_len
        self._waiting: list[tuple[Request, Future[Chunk]]] = []
        self._lock, self._is_serving = threading.Lock(), False

    def generate(self, request: Request) -> Chunk:
        """Continue the response. The loop calls this."""
        assert request.ids is not None
        if len(request.ids) >= self._context:  # vLLM would fail the whole batch for it.
            return Chunk(finish="length")
        future: Future[Chunk] = Future()
        with self._lock:
            self._waiting.append((request, future))
            if not self._is_serving:
                self._is_serving = True
                in_thread(self._serve)
        return future.result()

    def _serve(self) -> None:
        while True:
            time.sleep(_GATHER_SECONDS)  # Rollouts that started together then go together.
            with self._lock:
                batch, self._waiting = self._waiting, []
                if not batch:
                    self._is_serving = False
                    return
            self._run(batch)

    def _run(self, batch: list[tuple[Request, Future[Chunk]]]) -> None:
        try:
            prompts = [{"prompt_token_ids": list(request.ids or ())} for request, _ in batch]
            params = [self._sampling(request) for request, _ in batch]
            replies = self._llm.generate(prompts, params, use_tqdm=False)
            chunks = [_chunk(reply.outputs[0]) for reply in replies]
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            else:  # Find the request that is at fault, and spare the others.
                for job in batch:
                    self._run([job])
            return
        for (_, future), chunk in zip(batch, chunks, strict=True):
            future.set_result(chunk)

    def _sampling(self, request: Request) -> Any:
        return self._params(
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            seed=request.seed,
            stop=[*request.stop, *filter(None, [request.closer])],  # The ids include a stop's.
            logprobs=0,
        )


def _chunk(output: Any) -> Chunk:
    pairs = zip(output.token_ids, output.logprobs, strict=True)
    return Chunk(
        ids=output.token_ids,
        logprobs=[scores[id_].logprob for id_, scores in pairs],
        finish="length" if output.finish_reason == "length" else "stop",
    )
