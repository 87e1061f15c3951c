"""Convolution and pooling. Each reads its input as a view of windows, and its gradient adds windows back up."""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from assay_engine.compiler import reductions
from assay_engine.compiler.aten.reducing import first_greatest
from assay_engine.compiler.aten.rules import RULES, OperatorCall, coordinates, padded, require, rule, spread
from assay_engine.compiler.graph import Value
from assay_engine.compiler.matmul import matmul
from assay_engine.tensor import DType, Shape

Sizes = Sequence[int]


@dataclass(frozen=True)
class _Axis:
    size: int
    count: int
    """How many windows there are along it."""
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the end."""
        return (self.count - 1) * self.stride + (self.kernel - 1) * self.dilation + 1 - self.padding - self.size


class _Windows:
    """Windows on the last axes of a tensor."""

    def __init__(self, rank: int, sizes: Shape, counts: Shape, *settings: Sizes) -> None:
        """`settings` are the kernel, stride, padding and dilation: one number for all axes, or one for each."""
        columns = [sizes[-rank:], counts[-rank:], *(list(each) * (rank // len(each)) for each in settings)]
        self._axes = dict(enumerate(itertools.starmap(_Axis, zip(*columns, strict=True)), start=-rank))
        self._rank, self.counts = rank, counts[-rank:]
        self._kernel = tuple(each.kernel for each in self._axes.values())

    def of(self, x: Value, fill: float = 0) -> Value:
        """From [..., *sizes] to [..., *counts, elements in a window]."""
        for axis, each in self._axes.items():
            x = padded(x, axis, each.padding, each.overhang, fill)
        steps, leading = x.view.strides, x.shape[: -self._rank]
        outer = [steps[axis] * each.stride for axis, each in self._axes.items()]
        inner = [steps[axis] * each.dilation for axis, each in self._axes.items()]
        view = x.strided((*leading, *self.counts, *self._kernel), (*steps[: -self._rank], *outer, *inner))
        return view.reshape((*leading, *self.counts, math.prod(self._kernel)))

    def added_up(self, windows: Value) -> Value:
        """The transpose of `of`: each element gets the sum of its places in all windows."""
        parts = []
        for number, offsets in enumerate(itertools.product(*map(range, self._kernel))):
            part = windows.at(-1, number)
            for (axis, each), offset in zip(self._axes.items(), offsets, strict=True):
                part, before = spread(part, axis, each.stride), offset * each.dilation - each.padding
                part = padded(part, axis, before, each.size - before - part.shape[axis])
            parts.append(part)
        total: Value = reduce(operator.add, parts)
        return total


def _patches(x: Value, windows: _Windows, groups: int) -> Value:
    """[groups, batch · windows, channels in a group · elements in a window]"""
    rows = x.shape[0] * math.prod(windows.counts)
    seen = windows.of(x)
    grouped = seen.reshape((x.shape[0], groups, x.shape[1] // groups, rows // x.shape[0], seen.shape[-1]))
    return grouped.permute((1, 0, 3, 2, 4)).reshape((groups, rows, x.shape[1] // groups * seen.shape[-1]))


def _filters(weight: Value, groups: int) -> Value:
    return weight.reshape((groups, weight.shape[0] // groups, math.prod(weight.shape[1:])))


@rule("convolution")
def _convolution(call: OperatorCall, x: Value, weight: Value, bias: Value | None, *settings: Any) -> Value:
    stride, padding, dilation, transposed, _, groups = settings
    require(not transposed, "transposed")
    windows = _Windows(x.rank - 2, x.shape, call.shape, weight.shape[2:], stride, padding, dilation)
    product = matmul(_patches(x, windows, groups), _filters(weight, groups).swap(1, 2), call.precision)
    by_image = product.reshape((groups, x.shape[0], math.prod(windows.counts), product.shape[-1]))
    result = by_image.permute((1, 0, 3, 2)).reshape(call.shape)
    return result + bias.reshape(bias.shape + (1,) * (x.rank - 2)) if bias else result


@rule("convolution_backward")
def _convolution_backward(call: OperatorCall, gradient: Value, x: Value, weight: Value, *settings: Any) -> list[Value]:
    """What nothing reads is pruned, so all three gradients are written."""
    _, stride, padding, dilation, transposed, _, groups, _ = settings
    require(not transposed, "transposed")
    windows = _Windows(x.rank - 2, x.shape, gradient.shape, weight.shape[2:], stride, padding, dilation)
    batch, count, filters = x.shape[0], math.prod(windows.counts), _filters(weight, groups)
    by_filter = gradient.reshape((batch, groups, filters.shape[1], count)).permute((1, 2, 0, 3))
    by_filter = by_filter.reshape((groups, filters.shape[1], batch * count))
    patches = matmul(by_filter.swap(1, 2), filters, call.precision)
    patches = patches.reshape((groups, batch, count, weight.shape[1], math.prod(weight.shape[2:])))
    seen = patches.permute((1, 0, 3, 2, 4)).reshape((*x.shape[:2], *windows.counts, patches.shape[-1]))
    of_weight = matmul(by_filter, _patches(x, windows, groups), call.precision)
    return [windows.added_up(seen), of_weight, reductions.total(by_filter, [-1])]


def _pool_windows(
    rank: int, x: Value, counts: Shape, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), dilation: Sizes = (1,)
) -> _Windows:
    return _Windows(rank, x.shape, counts, kernel, stride or kernel, padding, dilation)


def _addresses(x: Value, rank: int, windows: _Windows) -> Value:
    """Where in its plane each element of each window is, and -1 for padding."""
    plane = x.shape[-rank:]
    return windows.of(x.graph.iota(math.prod(plane), DType.I64).reshape(plane), fill=-1)


def _max_pool(rank: int, call: OperatorCall, x: Value, *settings: Any) -> list[Value]:
    windows = _pool_windows(rank, x, call.shape, *settings[:4])
    seen, addresses = windows.of(x, fill=-math.inf), _addresses(x, rank, windows)
    places = first_greatest(seen, -1, allowed=addresses > -1)
    return [seen.gather(-1, places), addresses.expand(seen.shape).gather(-1, places)]


def _max_pool_backward(rank: int, call: OperatorCall, gradient: Value, x: Value, *settings: Any) -> Value:
    windows, chosen = _pool_windows(rank, x, gradient.shape, *settings[:4]), settings[-1]
    return windows.added_up(_addresses(x, rank, windows).equals(chosen.unsqueeze(-1)).where(gradient.unsqueeze(-1), 0))


def _averaging(
    rank: int,
    x: Value,
    counts: Shape,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> tuple[_Windows, Value]:
    """The windows, and each element's weight in its window's mean."""
    require(not (ceil_mode and count_include_pad and any(padding)), "with both ceil_mode and padding")
    windows = _pool_windows(rank, x, counts, kernel, stride, padding)
    inside = (_addresses(x, rank, windows) > -1).to(DType.F32)
    if count_include_pad and not ceil_mode:
        divisor = divisor or inside.shape[-1]
    return windows, inside / (divisor or reductions.total(inside, [-1]))


def _average_pool(rank: int, call: OperatorCall, x: Value, *settings: Any) -> Value:
    windows, weights = _averaging(rank, x, call.shape, *settings)
    return reductions.total(windows.of(x) * weights, [-1])


def _average_pool_backward(rank: int, call: OperatorCall, gradient: Value, x: Value, *settings: Any) -> Value:
    windows, weights = _averaging(rank, x, gradient.shape, *settings)
    return windows.added_up(gradient.unsqueeze(-1) * weights)


for _rank in (2, 3):
    RULES[f"max_pool{_rank}d_with_indices"] = partial(_max_pool, _rank)
    RULES[f"max_pool{_rank}d_with_indices_backward"] = partial(_max_pool_backward, _rank)
    RULES[f"avg_pool{_rank}d"] = partial(_average_pool, _rank)
    RULES[f"avg_pool{_rank}d_backward"] = partial(_average_pool_backward, _rank)


def _adaptive_weights(x: Value, size: int, count: int) -> Value:
    """[count, size]: each element's weight in each window's mean, for torch's uneven windows."""
    grid = x.graph.full(0, DType.I64, (count, size))
    window, place = coordinates(grid, 0, DType.I64), coordinates(grid, 1, DType.I64)
    start, stop = window * size / count, ((window + 1) * size + (count - 1)) / count
    return ((place > start - 1) & (place < stop)).where(1.0 / (stop - start).to(DType.F32), 0.0)


@rule("_adaptive_avg_pool2d")
def _adaptive_average_pool(call: OperatorCall, x: Value, _counts: Sizes) -> Value:
    for count in (call.shape[-1], call.shape[-2]):
        x = reductions.total(x.unsqueeze(-2) * _adaptive_weights(x, x.shape[-1], count), [-1]).at(-1, 0).swap(-1, -2)
    return x


@rule("_adaptive_avg_pool2d_backward")
def _adaptive_average_pool_backward(call: OperatorCall, gradient: Value, x: Value) -> Value:
    for size in (x.shape[-1], x.shape[-2]):
        weights = _adaptive_weights(x, size, gradient.shape[-1]).swap(0, 1)
        gradient = reductions.total(gradient.unsqueeze(-2) * weights, [-1]).at(-1, 0).swap(-1, -2)
    return gradient
