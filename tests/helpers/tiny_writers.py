"""Finished models that are quick to generate from."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from helpers.data_jobs import CHAT_ML, write_model

# Large weights, so that attention is far from uniform and a wrong mask or position shows.
SHARED = {"vocab_size": 400, "initializer_range": 0.3, "bos_token_id": None, "eos_token_id": None, "pad_token_id": None}
SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 64}
WIDE = SIZES | {"intermediate_size": 40}
GROUPED = WIDE | {"num_key_value_heads": 2, "head_dim": 6, "tie_word_embeddings": True}
WINDOWED = GROUPED | {"sliding_window": 4}
FAMILIES = {
    "llama": GROUPED,
    "gpt2": SIZES,
    "mistral": WINDOWED,
    "qwen3": GROUPED,
    "gemma2": WINDOWED | {"layer_types": ["sliding_attention", "full_attention"], "tie_word_embeddings": False},
    "gpt_neox": WIDE,
    "phi": WIDE | {"partial_rotary_factor": 0.7},
    "mixtral": GROUPED | {"num_experts_per_tok": 2, "num_local_experts": 3},
}


def write_writer(folder, family="llama", template=CHAT_ML, **changes):
    """Returns the model's folder, the stock model and its tokenizer."""
    tokenizer = write_model(folder, template)
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **SHARED | FAMILIES.get(family, SIZES) | changes)
    module = AutoModelForCausalLM.from_config(config).eval()
    module.save_pretrained(folder / "model")
    return folder / "model", module, tokenizer


def stock_tokens(module, prompt, count):
    """By `generate`, with its own cache, and with no token that ends the text."""
    made = module.generate(input_ids=torch.tensor([prompt]), max_new_tokens=count, do_sample=False, eos_token_id=None)
    return made[0, len(prompt) :].tolist()
