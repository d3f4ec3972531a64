"""Real tokenizers and models that are small enough for a test."""

import importlib.util
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPECIAL = "start end message channel call return user assistant system observation"
ADDED = "think tool_call tool_response arg_key arg_value"


def chat_tokenizer(template, vocab_size=None):
    """SmolLM2's, with the control tokens of the chat formats and one of TRL's real templates."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    folder = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
    source = (folder / f"{template}.jinja").read_text("utf-8")
    if vocab_size:  # The logits are most of a tiny model's work.
        tokenizer = tokenizer.train_new_from_iterator([source], vocab_size, show_progress=False)
    tokenizer.add_tokens([f"<|{word}|>" for word in SPECIAL.split()], special_tokens=True)
    tokenizer.add_tokens([f"<{slash}{word}>" for word in ADDED.split() for slash in ("", "/")])
    tokenizer.chat_template = source
    return tokenizer


def random_model(tokenizer, width=32):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=1,
        num_attention_heads=2,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    return transformers.LlamaForCausalLM(config)
