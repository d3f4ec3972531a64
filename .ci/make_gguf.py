"""Writes SmolLM2-135M-Instruct as an 8-bit GGUF file. llama.cpp's own converter needs torch."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (it teaches numpy the checkpoint's bfloat16)
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

Q8 = gguf.GGMLQuantizationType.Q8_0


def fetch(name):
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name))


def add_shape(writer, config):
    for add, key in [
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
    ]:
        add(config[key])


def add_vocabulary(writer):
    fetch("tokenizer_config.json")
    file = fetch("tokenizer.json")
    tokenizer = json.loads(file.read_bytes())
    words = {id_: word for word, id_ in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(words)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([words[id_] for id_ in range(len(words))])
    writer.add_token_types(kinds)
    gguf.SpecialVocab(file.parent, load_merges=True).add_to_gguf(writer)


def add_weights(writer, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    size = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in load_file(fetch("model.safetensors")).items():
        weights, new_name = (
            stored.astype("float32"),
            names[name.removesuffix(".weight")] + ".weight",
        )
        if new_name.endswith(("attn_q.weight", "attn_k.weight")):
            # transformers pairs a head's row i with row i + size / 2; ggml pairs neighbours.
            rows = [r - r % size + r % size // 2 + r % 2 * size // 2 for r in range(len(weights))]
            weights = weights[rows]
        if weights.ndim == 1:
            writer.add_tensor(new_name, weights)
        else:
            writer.add_tensor(new_name, gguf.quantize(weights, Q8), raw_dtype=Q8)


if __name__ == "__main__":
    config = json.loads(fetch("config.json").read_bytes())
    writer = gguf.GGUFWriter(sys.argv[1], "llama")
    add_shape(writer, config)
    add_vocabulary(writer)
    add_weights(writer, config)
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
    ):
        write()
    writer.close()
