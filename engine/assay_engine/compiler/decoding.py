"""Traces text generation for any `transformers` causal language model: the prompt, and then one token at a time."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers.cache_utils import Cache, CacheLayerMixin, DynamicCache

from assay_engine.compiler.block_boundaries import blocks_of, watching
from assay_engine.compiler.dry_run import probing
from assay_engine.compiler.graph import Value
from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.symbolic import FROM_TORCH, Storage, Symbolic
from assay_engine.compiler.tracing import trace, value_of
from assay_engine.errors import UnsupportedModelError
from assay_engine.tensor import Array, DType, Spec

POSITION_AXIS = 2
"""Of a cache's tensors, which are [1, heads, positions, width]."""

_PROBED_TOKENS = 6

_Forward = Callable[..., Any]


@dataclass(frozen=True)
class Pass:
    logits: Value
    """For the next token."""
    cache: list[Value]
    """Each layer's keys, and then its values."""
    boundaries: list[Value]
    """What leaves each block."""


class Decoder:
    """The model builds its own masks, as in stock use. They hide the cache's positions that are not yet written."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module, self._parameters = module.eval(), inspect.signature(module.forward).parameters
        everything = dict(module.named_parameters()) | dict(module.named_buffers())
        self.tensors = {name: each for name, each in everything.items() if each.numel()}
        for name, each in self.tensors.items():
            if each.dtype not in FROM_TORCH:
                raise UnsupportedModelError(f"{name} holds {each.dtype}, and programs take f32 and integers")

    def arrays(self) -> list[Array]:
        """These share the module's memory."""
        return [(x.to(torch.int8) if x.dtype is torch.bool else x).detach().numpy() for x in self.tensors.values()]

    def cache_specs(self, capacity: int) -> tuple[Spec, ...]:
        """Runs the stock model on a few tokens, and refuses it if a cache of this size would change its answers."""
        with probing("it does not run with a key-value cache of fixed size"):
            return self._probe(capacity)

    def read(self, tensors: Sequence[Value], tokens: Value, last: Value) -> Pass:
        """All of a prompt at once. Whatever follows its `last` position is padding. The cache is as long as both."""
        return self._traced(self._read, tensors, [tokens, last])

    def step(self, tensors: Sequence[Value], token: Value, position: Value, cache: Sequence[Value]) -> Pass:
        return self._traced(self._step, tensors, [token, position, *cache])

    def _traced(self, function: _Forward, tensors: Sequence[Value], arguments: Sequence[Value]) -> Pass:
        def run(given: list[torch.Tensor]) -> Any:
            named = {name: x.to(own.dtype) for (name, own), x in zip(self.tensors.items(), given, strict=False)}
            forward = partial(torch.func.functional_call, self._module, named)
            return function(lambda tokens, **options: forward((tokens,), options), *given[len(tensors) :])

        with watching(blocks := blocks_of(self._module)) as found:
            logits, *cache = trace(run, [*tensors, *arguments], Precision.PRECISE, module=self._module)
        return Pass(logits, cache, [found.values[each] for each in range(len(blocks))])

    def _read(self, forward: _Forward, tokens: torch.Tensor, last: torch.Tensor) -> list[torch.Tensor]:
        cache, wanted = DynamicCache(), last.reshape(1)
        options = self._options(cache, torch.arange(len(tokens)))
        if "logits_to_keep" in self._parameters:
            logits = forward(tokens.long()[None], logits_to_keep=wanted, **options).logits[0]
        else:
            logits = forward(tokens.long()[None], **options).logits[0, wanted]
        return [logits[0], *_contents(cache)]

    def _step(
        self, forward: _Forward, token: torch.Tensor, position: torch.Tensor, *held: torch.Tensor
    ) -> list[torch.Tensor]:
        cache = Cache([_FixedLayer(*pair, position) for pair in zip(held[::2], held[1::2], strict=True)])
        logits = forward(token.long().reshape(1, 1), **self._options(cache, position.reshape(1))).logits
        return [logits[0, 0], *_contents(cache)]

    def _options(self, cache: Cache, positions: torch.Tensor) -> dict[str, Any]:
        name = "cache" if "cache" in self._parameters else "past_key_values"
        return {name: cache, "position_ids": positions[None], "use_cache": True}

    def _probe(self, capacity: int) -> tuple[Spec, ...]:
        vocabulary = self._module.get_input_embeddings().weight.shape[0]  # type: ignore[operator]
        count = min(_PROBED_TOKENS, capacity)
        tokens = (torch.arange(count) * 7 + vocabulary // 3) % vocabulary
        stock = self._module(tokens[None], use_cache=False).logits[0, -2:]
        padded = torch.cat([tokens[:-1], tokens[:1]])
        first, *held = self._read(self._module, padded, torch.tensor(count - 2))
        if not held or any(each.ndim != 4 or each.shape[POSITION_AXIS] != count for each in held):
            raise UnsupportedModelError("it keeps something other than keys and values from token to token")
        held = [torch.nn.functional.pad(each, (0, 0, 0, capacity - count)) for each in held]
        second, *_ = self._step(self._module, tokens[-1], torch.tensor(count - 1), *held)
        if not stock.isfinite().all():
            raise UnsupportedModelError("its logits are not finite")
        if not (torch.stack([first, second]) - stock).norm() <= 1e-4 * stock.norm():
            raise UnsupportedModelError("it gives other logits with a key-value cache of fixed size than with none")
        return tuple(Spec(DType.F32, tuple(each.shape)) for each in held)


class _FixedLayer(CacheLayerMixin):
    """Every position is always there, as a program's shapes cannot grow."""

    is_compileable, is_sliding = True, False

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, position: torch.Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.keys: torch.Tensor = keys
        self.values: torch.Tensor = values
        self.is_initialized, self._position = True, position

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        """It is made with its tensors."""

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = self._written(self.keys, key_states), self._written(self.values, value_states)
        return self.keys, self.values

    def _written(self, old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        if not isinstance(old, Symbolic):
            return old.index_copy(POSITION_AXIS, self._position.reshape(1), new)
        return Symbolic(Storage(value_of(old).update(POSITION_AXIS, value_of(self._position), value_of(new))), old.form)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_max_length(), 0

    def get_seq_length(self) -> Any:
        return self._position

    def get_max_length(self) -> int:
        return self.keys.shape[POSITION_AXIS]


def _contents(cache: Any) -> list[torch.Tensor]:
    return [each for layer in cache.layers for each in (layer.keys, layer.values)]
