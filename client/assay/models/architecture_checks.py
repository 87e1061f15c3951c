"""Tells a causal language model in floating point from every other kind of model, and names the others."""

from collections.abc import Iterator
from typing import Any

import torch
import transformers

from assay.models.library_messages import ModelRefusedError, reason_for

_ONLY_CAUSAL = "Assay trains only causal language models, such as Llama, Qwen and GPT-2"
ONLY_ADAPTER = f"holds only an adapter. {_ONLY_CAUSAL}, so merge it into its model with peft first"

# The second is compressed-tensors' older key, and the third is MLX's.
_QUANTISATION_KEYS = ("quantization_config", "compression_config", "quantization")
# By the end of the class that a checkpoint was saved from.
_HEADS = {
    "ForMaskedLM": "a masked language model, which reads a text in both directions",
    "ForSequenceClassification": "a text classifier or a reward model",
    "ForTokenClassification": "a token classifier",
    "ForQuestionAnswering": "a model that finds answers in a passage",
    "ForMultipleChoice": "a multiple-choice classifier",
}
_PROBE_TOKENS, _PROBE_EARLIER = 8, 3
# Far above rounding, which can differ when a later token changes the size of an expert's batch.
_PROBE_TOLERANCE = 1e-3


def quantised(evidence: str) -> ModelRefusedError:
    remedy = "Name the unquantised model that it was made from, in float32, float16 or bfloat16"
    return ModelRefusedError(f"is quantised ({evidence}), and would load differently from machine to machine. {remedy}")


def check_settings(settings: Any) -> None:
    """For config.json as it is written, so that transformers never acts on a quantised model's."""
    if not isinstance(settings, dict):
        raise ValueError("its config.json is not a JSON object")
    for scheme in _quantisations(settings):
        method = scheme.get("quant_method") if isinstance(scheme, dict) else None
        raise quantised(f"with {reason_for(method)[:40]}" if method else "as its config.json says")
    # transformers cannot read this one without the timm library.
    if "pretrained_cfg" in settings:
        raise _another("an image model", "timm")
    if "auto_map" in settings and settings.get("model_type") not in transformers.CONFIG_MAPPING:
        raise ModelRefusedError(
            "needs code of its own, which is never run. Choose an architecture that transformers has"
        )


def _quantisations(settings: dict[str, Any]) -> Iterator[object]:
    for key, value in settings.items():
        if key in _QUANTISATION_KEYS and value is not None:
            yield value
        elif isinstance(value, dict):
            yield from _quantisations(value)


def check_architecture(config: Any) -> None:
    if kind := _other_kind(config):
        raise _another(kind, config.model_type)


def check_head(config: Any) -> None:
    """For pretrained weights, which were trained for that head's task."""
    if kind := _head(config):
        raise _another(kind, config.model_type)


def _head(config: Any) -> str | None:
    saved = config.architectures or ()
    return next((kind for ending, kind in _HEADS.items() if any(each.endswith(ending) for each in saved)), None)


def _other_kind(config: Any) -> str | None:
    architecture, parts = type(config), " ".join(config.sub_configs)
    if "vision" in parts or architecture in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return "a vision-language model"
    if architecture in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and "audio" not in parts:
        if not config.is_encoder_decoder:
            return None
    elif not config.is_encoder_decoder and (head := _head(config)):
        return head
    if "audio" in parts or hasattr(config, "num_mel_bins") or architecture in transformers.MODEL_FOR_CTC_MAPPING:
        return "a speech or audio model"
    if any(hasattr(config, each) for each in ("num_channels", "image_size")):
        return "an image model"
    if config.is_encoder_decoder:
        return "an encoder-decoder model"
    return "a text encoder" if architecture in transformers.MODEL_FOR_MASKED_LM_MAPPING else "another kind of model"


def _another(kind: str, architecture: str) -> ModelRefusedError:
    return ModelRefusedError(f"is {kind} ({architecture}). {_ONLY_CAUSAL}. Choose one of those")


def check_causal(module: Any) -> None:
    """A later token must not change an earlier logit, or the model would train while it sees its answers.

    A mask makes the gradient from earlier logits to later tokens exactly zero, in any order of summation, so even the
    faint leak of an untrained model shows. Other later tokens are tried too, as routing by rank has no gradient.
    """
    embedding = module.get_input_embeddings()
    longest = getattr(module.config, "max_position_embeddings", None) or 0
    length = longest if 0 < longest < _PROBE_TOKENS else _PROBE_TOKENS
    if length < 2:
        return
    cut, nudges = min(_PROBE_EARLIER, length - 1), []
    # From the middle of the vocabulary, as special tokens lie at its ends.
    ids = (torch.arange(2 * length) + embedding.weight.shape[0] // 3) % embedding.weight.shape[0]
    tokens, others = ids[:length], torch.cat([ids[:cut], ids[length + cut :]])

    def nudge(_: object, inputs: tuple[torch.Tensor, ...], embedded: torch.Tensor) -> torch.Tensor:
        is_later = torch.isin(inputs[0], tokens[cut:]) & ~torch.isin(inputs[0], tokens[:cut])
        nudges.append(torch.zeros_like(embedded, requires_grad=True))
        return embedded + nudges[-1] * is_later[..., None]

    with torch.enable_grad(), embedding.register_forward_hook(nudge):
        earlier = module(tokens[None], use_cache=False).logits[0, :cut]
        gradients = torch.autograd.grad(earlier.square().sum(), nudges, materialize_grads=True) if nudges else ()
    with torch.no_grad():
        change = (module(others[None], use_cache=False).logits[0, :cut] - earlier).norm()
    if any(each.nan_to_num().any() for each in gradients) or change > _PROBE_TOLERANCE * earlier.norm():
        is_encoder = type(module.config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
        kind = "a text encoder" if is_encoder else "a model"
        raise _another(f"{kind} in which a later token changes an earlier prediction", module.config.model_type)
