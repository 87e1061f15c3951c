"""Which stage holds each weight, and the passes that a batch makes through the stages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise

from assay.training.methods.parts.sync_intervals import MethodError
from assay.training.methods.pipeline.full_trace import WEIGHTS, GradientTrace, Signal
from assay_engine.isa import Instruction

# A weight that trains has a gradient and two moments, and an update holds the old beside the new.
_COPIES_OF_TRAINED = 7


@dataclass(frozen=True)
class StagePass:
    """What one task does for each of its batches."""

    stage: int
    name: str
    receives: tuple[Signal, ...]
    sends: Signal | None
    has_loss: bool = False
    learns: bool = False
    """Whether it sums the gradients of its stage's weights."""


@dataclass(frozen=True)
class StageLayout:
    whole: GradientTrace
    homes: tuple[int, ...]
    """Each weight's stage."""
    passes: tuple[StagePass, ...]
    """In the order in which they run."""

    def weights(self, stage: int) -> list[int]:
        return [index for index, home in enumerate(self.homes) if home == stage]

    def results(self, each: StagePass) -> list[Instruction]:
        """Whichever of these the pass has, in order: the loss, its share, what it sends, and its gradients."""
        whole = self.whole
        sent = [whole.signals[each.sends]] if each.sends else []
        gradients = [whole.gradients[index] for index in self.weights(each.stage)]
        loss = [whole.loss] if each.has_loss else []
        return [*loss, whole.share, *sent, *gradients] if each.learns else [*loss, *sent]

    def constants(self, stage: int) -> list[int]:
        own = (each for each in self.passes if each.stage == stage)
        return sorted(
            {index for each in own for index in self.whole.reads(self.results(each), each.receives).constants}
        )


def lay_out(whole: GradientTrace, stages: int, cuts: Sequence[int] | None = None) -> StageLayout:
    """Each cut is the number of blocks before it. Without any, the largest stage is made as small as it can be."""
    allowed = possible_cuts(whole)
    if len(allowed) < stages - 1:
        found = f"this model's {whole.blocks} blocks make {len(allowed) + 1} at most"
        raise MethodError(f"{stages} stages are too many, as {found}. Use fewer, or another method")
    cuts = list(cuts or even_cuts(held_bytes(whole), allowed, stages))
    if wrong := set(cuts).difference(allowed):
        raise MethodError(f"it cannot be cut after {min(wrong)} blocks. Choose cuts from {allowed[0]} to {allowed[-1]}")
    # The head goes back to the stage that has its weights. Otherwise they would cross the network at every step.
    ends = [0, *cuts, *([whole.blocks] if is_tied(whole) else []), whole.blocks + 1]
    homes = [0] * len(whole.gradients)
    for span, (start, stop) in enumerate(pairwise(ends)):
        for index in (index for layer in whole.layers[start:stop] for index in layer.weights):
            homes[index] = span % stages
    layout = StageLayout(whole, tuple(homes), tuple(_passes(ends[1:-1], stages)))
    for each in layout.passes:
        own, read = layout.weights(each.stage), whole.reads(layout.results(each), each.receives).weights
        if not own or not read.issubset(own):
            fault = "would share a weight or an activation with another" if own else "would have no weight to train"
            raise MethodError(f"stage {each.stage + 1} {fault}. Choose other cuts, or another method")
    return layout


def is_tied(whole: GradientTrace) -> bool:
    """Whether the head trains the very weights that the embedding does."""
    return bool(whole.blocks and whole.layers[0].weights & whole.layers[-1].weights)


def possible_cuts(whole: GradientTrace) -> list[int]:
    has_own_head = bool(whole.layers[-1].weights) and not is_tied(whole)
    return [each for each in range(1, whole.blocks + has_own_head) if Signal(each, True) in whole.signals]


def held_bytes(whole: GradientTrace) -> list[int]:
    """For each layer, about what its tensors add to a stage's memory. A shared one counts where it is first read."""
    sizes, specs, weights, constants = [], whole.program.state[WEIGHTS], set[int](), set[int]()
    for layer in whole.layers:
        trained = sum(specs[each].size_bytes for each in layer.weights - weights)
        sizes.append(_COPIES_OF_TRAINED * trained + sum(whole.constants[x].nbytes for x in layer.constants - constants))
        weights |= layer.weights
        constants |= layer.constants
    return sizes


def even_cuts(sizes: Sequence[int], allowed: Sequence[int], stages: int) -> tuple[int, ...]:
    """The `allowed` cuts that make the largest stage smallest."""
    before = [0, *accumulate(sizes)]

    @cache
    def best(start: int, count: int) -> tuple[float, tuple[int, ...]]:
        """The largest of `count` stages that follow `start` blocks, and their cuts."""
        if count == 1:
            return before[-1] - before[start], ()
        rests = ((cut, *best(cut, count - 1)) for cut in allowed if cut > start)
        options = ((max(before[cut] - before[start], largest), (cut, *cuts)) for cut, largest, cuts in rests)
        return min(options, default=(math.inf, ()))

    return best(0, stages)[1]


def _passes(cuts: Sequence[int], stages: int) -> list[StagePass]:
    """Forward passes, the last span's loss, and then backward passes. Each of those recomputes its forward pass."""
    entries = [(), *((Signal(each),) for each in cuts)]
    returns = [None, *(Signal(each, True) for each in cuts)]
    is_ring = len(cuts) == stages
    forward = [StagePass(span, "forward", entries[span], Signal(cut)) for span, cut in enumerate(cuts)]
    turn = StagePass(len(cuts) % stages, "loss", entries[-1], returns[-1], has_loss=True, learns=not is_ring)
    backward = []
    for span, cut in reversed(list(enumerate(cuts))):
        # A tied weight's two gradients are added batch by batch, so the first stage repeats the head too.
        head = entries[-1] if is_ring and span == 0 else ()
        backward.append(
            StagePass(span, "backward", (*entries[span], Signal(cut, True), *head), returns[span], learns=True)
        )
    return [*forward, turn, *backward]
