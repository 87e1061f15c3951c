"""Chooses a rank for each tensor, from the program alone. A poor choice costs time and memory, and changes no bit.

The state is laid on a line in the order in which it is first read, so a model's layers come out in their order. Each
instruction gets a point on that line, and the line is cut where it balances and little crosses.
"""

from bisect import bisect_right
from itertools import accumulate

from assay_engine.sharded.dataflow import Dataflow

# A value this small ties nothing together. Through a clipped norm, every gradient feeds every weight.
_TINY_BYTES = 32
# A sum of gradients feeds itself, two moments and their weight.
_FEW_RESULTS = 4
# Inputs are balanced too if they are this many times the state.
_INPUTS_DOMINATE = 64
# A cut may stray this far, in even shares, to find a narrow place.
_SLACK = 0.1


def place(flow: Dataflow, ranks: int) -> list[int]:
    """A result gets the rank of the state that it replaces. An input's means nothing, as it goes to all who read it."""
    line = _line(flow)
    points = _points(flow, line)
    cuts = _cuts([flow.sizes[each] for each in line], _crossing(flow, points, len(line)), ranks)
    return [bisect_right(cuts, point) for point in points]


def _line(flow: Dataflow) -> list[int]:
    """The tensors to balance. One that feeds only a few results stands by the first read of all that make those."""
    first_read = {read: tensor for tensor in reversed(flow.computed) for read in flow.reads[tensor]}
    held = [each for each in flow.state if each in first_read or flow.replaces]
    inputs = [each for each in flow.inputs if each in first_read]
    if sum(flow.sizes[each] for each in inputs) > _INPUTS_DOMINATE * sum(flow.sizes[each] for each in held):
        held += inputs
    own, fed = {each: first_read.get(each, len(flow.specs)) for each in held}, _few_fed(flow)
    lead = {result: own[old] for result, old in flow.replaces.items()}
    for each in held:
        for result in fed[each] or ():
            lead[result] = min(lead.get(result, own[each]), own[each])
    return sorted(held, key=lambda each: (min([own[each], *(lead[result] for result in fed[each] or ())]), own[each]))


def _few_fed(flow: Dataflow) -> list[frozenset[int] | None]:
    """The results that each tensor feeds, or None if they are many."""
    fed: list[frozenset[int] | None] = [frozenset()] * flow.results.start
    fed += [frozenset({each}) for each in flow.results]
    for tensor in reversed(flow.computed):
        for read in _ties(flow, tensor):
            new, old = fed[tensor], fed[read]
            fed[read] = None if new is None or old is None or len(new | old) > _FEW_RESULTS else new | old
    return fed


def _ties(flow: Dataflow, tensor: int) -> list[int]:
    is_tiny = flow.sizes[tensor] <= _TINY_BYTES
    return [] if is_tiny else [read for read in flow.reads[tensor] if flow.sizes[read] > _TINY_BYTES]


def _points(flow: Dataflow, line: list[int]) -> list[int]:
    """A value stands by its furthest operand, but no further than the furthest state that it feeds.

    So a forward pass moves up the line with the weights, and a backward pass comes down it with their gradients.
    """
    points = {tensor: point for point, tensor in enumerate(line)}
    points |= {result: points[old] for result, old in flow.replaces.items()}
    furthest_fed = {result: points[result] for result in flow.replaces}
    for tensor in reversed(flow.computed):
        for read in _ties(flow, tensor) if tensor in furthest_fed else ():
            furthest_fed[read] = max(furthest_fed.get(read, 0), furthest_fed[tensor])
    for tensor in flow.computed:
        reads = flow.reads[tensor] if flow.sizes[tensor] <= _TINY_BYTES else _ties(flow, tensor)
        if tensor not in points and (known := [points[read] for read in reads if read in points]):
            points[tensor] = min(max(known), furthest_fed.get(tensor, len(line)))
    # What follows from no state, such as a mask, stands by its first reader.
    wanted: dict[int, int] = {}
    for tensor in reversed(flow.computed):
        wanted |= dict.fromkeys(flow.reads[tensor], points.setdefault(tensor, wanted.get(tensor, 0)))
    return [points.get(tensor, 0) for tensor in range(len(flow.specs))]


def _crossing(flow: Dataflow, points: list[int], length: int) -> list[int]:
    """The bytes that would pass a cut before each point."""
    low, high = points.copy(), points.copy()
    for tensor in flow.computed:
        for read in flow.reads[tensor]:
            low[read], high[read] = min(low[read], points[tensor]), max(high[read], points[tensor])
    changes = [0] * (length + 2)
    for tensor in (*flow.state, *flow.body):
        changes[low[tensor] + 1] += flow.sizes[tensor]
        changes[high[tensor] + 1] -= flow.sizes[tensor]
    return list(accumulate(changes))


def _cuts(sizes: list[int], crossing: list[int], ranks: int) -> list[int]:
    """The first point of each rank after the first."""
    before = list(accumulate(sizes, initial=0))
    share = before[-1] / ranks

    def best(even: float) -> int:
        strays = [abs(each - even) for each in before]
        return min(range(len(before)), key=lambda at: (max(strays[at], _SLACK * share), crossing[at], strays[at]))

    return sorted(best(rank * share) for rank in range(1, ranks))
