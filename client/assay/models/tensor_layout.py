"""How a checkpoint's tensors are cut from the trained ones, where `save_pretrained` renames or splits them.

A builder's transformers decides it once. Writing a download, and finding its root again, then take only NumPy.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from assay_engine.tensor import Array, Bundle

MAX_SLICES = 16
"""In one saved tensor."""

Shape = tuple[int, ...]
Slice = tuple[int, int, int]
"""A trained tensor's number, and where some of its elements start and stop, in row-major order."""
Layout = Mapping[str, tuple[Shape, Sequence[Slice]]]
"""By the name in the checkpoint. A trained tensor that it does not mention is saved whole, under its own name."""


def is_exact(layout: Layout, shapes: Mapping[str, Shape]) -> bool:
    """Whether every trained element is saved exactly once, so that a checkpoint has one root and no other content."""
    sizes, reached = list(map(math.prod, shapes.values())), dict[int, int]()
    for number, start, stop in sorted(each for _, slices in layout.values() for each in slices):
        if number >= len(sizes) or start != reached.get(number, 0) or stop <= start:
            return False
        reached[number] = stop
    return (
        all(stop == sizes[number] for number, stop in reached.items())
        and all(0 < math.prod(shape) == sum(b - a for _, a, b in slices) for shape, slices in layout.values())
        and layout.keys().isdisjoint(_whole(layout, list(shapes)))
    )


def saved_shapes(layout: Layout, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    whole = {name: shapes[name] for name in _whole(layout, list(shapes))}
    return whole | {name: shape for name, (shape, _) in layout.items()}


def to_saved(layout: Layout, names: Sequence[str], weights: Bundle) -> dict[str, Array]:
    trained = dict(zip(names, weights, strict=True))
    saved = {name: trained[name] for name in _whole(layout, names)}
    for name, (shape, slices) in layout.items():
        parts = [trained[names[number]].reshape(-1)[start:stop] for number, start, stop in slices]
        saved[name] = (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(shape)
    return saved


def to_trained(layout: Layout, shapes: Mapping[str, Shape], saved: Mapping[str, Array]) -> list[Array]:
    """For tensors that have the `saved_shapes`."""
    whole = set(_whole(layout, list(shapes)))
    trained = [saved[name] if name in whole else np.empty(shape, np.float32) for name, shape in shapes.items()]
    for name, (_, slices) in layout.items():
        rest = saved[name].reshape(-1)
        for number, start, stop in slices:
            trained[number].reshape(-1)[start:stop], rest = np.split(rest, [stop - start])
    return trained


def _whole(layout: Layout, names: Sequence[str]) -> list[str]:
    cut = {number for _, slices in layout.values() for number, _, _ in slices}
    return [name for number, name in enumerate(names) if number not in cut]
