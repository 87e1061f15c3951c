"""Two ways to do float arithmetic on bits: the device's own, and one that trusts only its integers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from assay_engine.eager import soft_floats
from assay_engine.isa import Op

Binary = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Floats:
    name: str
    binary: Mapping[Op, Binary] = field(compare=False)
    from_integer: Callable[[Tensor], Tensor]
    to_integer: Callable[[Tensor, torch.dtype], Tensor]


def _comparison(operation: Binary) -> Binary:
    return lambda a, b: operation(a.view(torch.float32), b.view(torch.float32))


def _arithmetic(operation: Binary) -> Binary:
    return lambda a, b: operation(a.view(torch.float32), b.view(torch.float32)).view(torch.int32)


def _to_integer(bits: Tensor, dtype: torch.dtype) -> Tensor:
    """Devices differ on a cast of NaN or of a value out of range, so none is cast."""
    limits = torch.iinfo(dtype)
    rounded, limit = bits.view(torch.float32).round(), -float(limits.min)
    result = torch.where(rounded.abs() < limit, rounded, 0).to(dtype)
    return result.masked_fill(rounded >= limit, limits.max).masked_fill(rounded <= -limit, limits.min)


NATIVE = Floats(
    "native",
    {
        Op.ADD: _arithmetic(torch.add),
        Op.SUB: _arithmetic(torch.sub),
        Op.MUL: _arithmetic(torch.mul),
        Op.DIV: _arithmetic(torch.div),
        Op.LESS: _comparison(torch.lt),
        Op.EQUAL: _comparison(torch.eq),
    },
    lambda n: n.float().view(torch.int32),
    _to_integer,
)
EMULATED = Floats(
    "emulated",
    {
        Op.ADD: soft_floats.add,
        Op.SUB: soft_floats.subtract,
        Op.MUL: soft_floats.multiply,
        Op.DIV: soft_floats.divide,
        Op.LESS: soft_floats.less,
        Op.EQUAL: soft_floats.equal,
    },
    soft_floats.from_integer,
    soft_floats.to_integer,
)
