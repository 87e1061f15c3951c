"""The loss of any `transformers` causal language model. The model builds its own attention masks, as in stock use."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from assay_engine.compiler.dry_run import probing
from assay_engine.compiler.graph import Value
from assay_engine.compiler.learner import Learner
from assay_engine.compiler.matmul import MAX_SCALED_ROW
from assay_engine.compiler.reductions import total_of_all
from assay_engine.errors import UnsupportedModelError
from assay_engine.tensor import DType

_PROBE_DOCUMENTS = (3, 4)


class Batch(NamedTuple):
    """Four tensors of [rows, length]."""

    tokens: Value
    targets: Value
    loss_mask: Value
    """Nonzero where the target counts towards the loss."""
    positions: Value
    """Each token's place in its document, by which a model keeps packed documents apart."""

    @staticmethod
    def of_windows(data: Sequence[Value], starts: Value, length: int) -> "Batch":
        """Rows of a stream's tokens, mask and positions. Past its end the mask reads 0, so nothing is learnt."""
        tokens, loss_mask, positions = data
        columns = starts.graph.iota(length, DType.I64)
        window = starts.unsqueeze(-1) + columns
        in_window = positions.take(window).at_most(columns.to(DType.I32))
        return Batch(tokens.take(window), tokens.take(window + 1), loss_mask.take(window + 1), in_window)

    def counted(self) -> Value:
        """How many targets count, as an f32."""
        return total_of_all(self.loss_mask.equals(0) ^ 1).to(DType.F32)


class CausalLm(Learner):
    """Its loss is the mean cross-entropy of the counted targets, in nats.

    Unless `is_packed`, each row is one piece of one document, and the batch's positions are not read.
    """

    def __init__(self, module: torch.nn.Module, is_packed: bool = True) -> None:
        # In 8 bits, most probabilities round to zero beside a large one. A long vocabulary is scaled in blocks, which
        # confines that, and a short one is cheap to make precise.
        head = module.get_output_embeddings()  # type: ignore[operator]
        is_short = head is not None and head.weight.shape[0] <= MAX_SCALED_ROW
        super().__init__(module, self._mean_loss, delicate=[head] if is_short else [])
        self.is_packed = is_packed

    def check(self, length: int) -> None:
        """Runs the stock model on a few tokens, and refuses it if training here would mean something else."""
        sizes = _PROBE_DOCUMENTS if length >= sum(_PROBE_DOCUMENTS) else (1, 1)[:length]
        vocabulary = self.module.get_input_embeddings().weight.shape[0]  # type: ignore[operator]
        tokens = (torch.arange(sum(sizes))[None] * 7 + vocabulary // 3) % vocabulary
        with self.in_mode(training=False), probing("the model does not run"):
            if length > 1:
                self._check_loss(tokens)
            if self.is_packed:
                self._check_packing(tokens, sizes)

    def _check_loss(self, tokens: torch.Tensor) -> None:
        stock = self.module(tokens, labels=tokens, use_cache=False)
        logits = stock.logits[0]
        # Some models shift the labels, and some leave that to their caller.
        pairs = ((logits[:-1], tokens[0, 1:]), (logits, tokens[0]))
        plain = [torch.nn.functional.cross_entropy(*pair) for pair in pairs]
        if stock.loss is not None and not any(stock.loss.isclose(each, 1e-5, 1e-6, equal_nan=True) for each in plain):
            raise UnsupportedModelError("the model's own loss is more than cross-entropy, as with a router's loss")

    def _check_packing(self, tokens: torch.Tensor, sizes: tuple[int, ...]) -> None:
        positions = torch.cat([torch.arange(size) for size in sizes])[None]
        packed = self.module(tokens, position_ids=positions, use_cache=False).logits
        alone = torch.cat([self.module(each, use_cache=False).logits for each in tokens.split(sizes, 1)], 1)
        if (packed - alone).norm() > 1e-4 * alone.norm():
            raise PackingError("the model cannot keep documents apart in one sequence")

    def _mean_loss(self, module: torch.nn.Module, *batch: torch.Tensor) -> torch.Tensor:
        tokens, targets, loss_mask, positions = batch
        packing = {"position_ids": positions.long()} if self.is_packed else {}
        logits = module(tokens.long(), use_cache=False, **packing).logits
        losses = _cross_entropy(logits.flatten(0, 1), targets.reshape(-1, 1))
        counted = (loss_mask.reshape(-1, 1) != 0).float()
        return (losses * counted).sum() / counted.sum().clamp(min=1)


class PackingError(UnsupportedModelError):
    """A model that trains on one document, but not on several."""


class _CrossEntropy(torch.autograd.Function):
    """Autograd's own gradient sums over the whole vocabulary, only to find the one target again."""

    @staticmethod
    def forward(context: Any, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logarithms = logits.log_softmax(-1)
        context.save_for_backward(logarithms, targets)
        return -logarithms.gather(-1, targets.long())

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None]:
        logarithms, targets = context.saved_tensors
        chances = logarithms.exp()
        is_target = torch.arange(chances.shape[-1], dtype=targets.dtype) == targets
        return torch.where(is_target, chances - 1, chances) * gradients[0], None


_cross_entropy: Callable[..., torch.Tensor] = _CrossEntropy.apply
