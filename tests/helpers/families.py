"""A tiny model of each tested family."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

LENGTH, VOCABULARY = 13, 53
# Large weights, so that attention is far from uniform and a wrong mask shows.
SHARED = {"vocab_size": VOCABULARY, "initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 1}
SIZES = {"hidden_size": 36, "num_hidden_layers": 2, "num_attention_heads": 6}
WIDE = SIZES | {"intermediate_size": 47}
GROUPED = WIDE | {"num_key_value_heads": 2, "head_dim": 10, "tie_word_embeddings": True}
WINDOWED = GROUPED | {"sliding_window": 4}
ALTERNATING = WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "num_local_experts": 3}
MAIN = {
    "gpt2": SIZES | {"n_inner": 47, "n_positions": LENGTH},
    "llama": GROUPED,
    "qwen3": GROUPED,
    "gpt_neox": WIDE | {"tie_word_embeddings": True, "rotary_pct": 0.7},
}
OTHERS = {
    "mistral": WINDOWED,
    "gemma2": ALTERNATING | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": ALTERNATING,
    "phi": WIDE | {"partial_rotary_factor": 0.7},
    "phi3": WIDE,
    "qwen2": GROUPED,
    "olmo": WIDE | {"clip_qkv": 2.5},
    "olmo2": WIDE,
    "opt": SIZES | {"ffn_dim": 47, "word_embed_proj_dim": 20, "init_std": 0.2},
    "bloom": SIZES,
    "falcon": SIZES,
    "mpt": SIZES,
    "gptj": SIZES | {"rotary_dim": 4, "n_positions": LENGTH},
    "gpt_neo": SIZES | {"attention_types": [[["global", "local"], 1]], "window_size": 4, "max_position_embeddings": 16},
    "gpt_bigcode": SIZES,
    "mixtral": GROUPED | EXPERTS,
    "qwen3_moe": GROUPED | EXPERTS | {"moe_intermediate_size": 11},
}


def quick_among(names):
    quick = ("gpt2", "mistral", "bloom", "opt", "mixtral")
    return [pytest.param(name, marks=() if name in quick else pytest.mark.full) for name in names]


def build(name, **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(name, **SHARED | (MAIN | OTHERS)[name] | changes)
    options = {"attn_implementation": "eager", "experts_implementation": "batched_mm"}
    return AutoModelForCausalLM.from_config(config, **options).eval()
