"""Each primitive in PyTorch. Nothing here uses f64, waits for the device or leaves a choice to it."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from assay_engine.eager import soft_floats
from assay_engine.eager.floats import Binary, Floats
from assay_engine.eager.resident import STORAGE
from assay_engine.isa import REDUCTIONS, Instruction, Op, OperandSource
from assay_engine.tensor import CANONICAL_NAN, DType, Shape

# A view can repeat a small tensor any number of times, so no more of one than this is expanded at once.
_SLAB_ELEMENTS = 1 << 24


def evaluate(instruction: Instruction, tensors: Sequence[Tensor], floats: Floats, device: torch.device) -> Tensor:
    """A valid instruction's result, flat and in memory of its own. A NaN in it may have any bits."""
    if instruction.op is Op.IOTA:
        return torch.arange(instruction.count, device=device).to(STORAGE[instruction.dtype])
    if instruction.op is Op.GATHER:
        result = _gather(instruction, tensors[0], _view(instruction, 1, tensors[1]))
    else:
        views = [_view(instruction, position, tensor) for position, tensor in enumerate(tensors)]
        if instruction.op in REDUCTIONS:
            result = torch.empty(instruction.shape, dtype=STORAGE[instruction.dtype], device=device)
            _reduce_in_slabs(result, instruction, views)
        else:
            result = _elementwise(instruction, views, floats)
    assert (result.dtype, result.shape) == (STORAGE[instruction.dtype], instruction.shape)
    return result.contiguous().view(-1)


def canonical(bits: Tensor) -> Tensor:
    return bits.masked_fill(soft_floats.is_nan(bits), CANONICAL_NAN)


def _view(instruction: Instruction, position: int, tensor: Tensor) -> Tensor:
    operand = instruction.operands[position]
    shape, strides = instruction.window(position)
    offset = 0 if operand.source is OperandSource.LITERAL else operand.offset
    # The stride of a lone element may be too large for a device's 32-bit indices.
    strides = tuple(stride * (size > 1) for size, stride in zip(shape, strides, strict=True))
    return tensor.as_strided(shape, strides, tensor.storage_offset() + offset)


def _elementwise(instruction: Instruction, x: Sequence[Tensor], floats: Floats) -> Tensor:
    dtype, source = instruction.dtype, instruction.operands[0].dtype
    match instruction.op:
        case Op.COPY:
            return x[0].clone(memory_format=torch.contiguous_format)
        case Op.SQRT:
            # torch.sqrt is not correctly rounded everywhere, and some devices have no f64 to go through.
            return soft_floats.square_root(x[0])
        case Op.SELECT:
            return torch.where(x[0] != 0, x[1], x[2])
        case Op.CONVERT if source is DType.F32:
            return floats.to_integer(x[0], STORAGE[dtype])
        case Op.CONVERT:
            return floats.from_integer(x[0]) if dtype is DType.F32 else x[0].to(STORAGE[dtype])
        case Op.BITCAST:
            return canonical(x[0])
        case Op.UPDATE:
            return _update(x[0], x[1], x[2], instruction.axis)
        case _:
            operations = floats.binary if source is DType.F32 else _INTEGER
            return operations[instruction.op](x[0], x[1]).to(STORAGE[dtype])


def _truncating_divide(a: Tensor, b: Tensor) -> Tensor:
    """Some devices trap on a divisor of zero or on the one overflow, so they see neither."""
    quotient = torch.div(a, b.masked_fill((b == 0) | (b == -1), 1), rounding_mode="trunc")
    return torch.where(b == -1, -a, quotient).masked_fill(b == 0, 0)


def _places(count: Tensor) -> Tensor:
    return count & (8 * count.element_size() - 1)


_INTEGER: dict[Op, Binary] = {
    Op.ADD: torch.add,
    Op.SUB: torch.sub,
    Op.MUL: torch.mul,
    Op.DIV: _truncating_divide,
    Op.LESS: torch.lt,
    Op.EQUAL: torch.eq,
    Op.SHIFT_LEFT: lambda a, b: a << _places(b),
    Op.SHIFT_RIGHT: lambda a, b: a >> _places(b),
    Op.AND: torch.bitwise_and,
    Op.OR: torch.bitwise_or,
    Op.XOR: torch.bitwise_xor,
}


def _coordinates(shape: Shape, axis: int, device: torch.device) -> Tensor:
    return torch.arange(shape[axis], device=device).view(-1, *[1] * (len(shape) - axis - 1))


def _gather(instruction: Instruction, table: Tensor, indices: Tensor) -> Tensor:
    source, indices = instruction.operands[0], indices.long()
    outside = (indices < 0) | (indices >= instruction.extent)
    addresses = indices.masked_fill(outside, 0) * instruction.pitch + source.offset
    for axis, stride in enumerate(source.strides):
        if stride:
            addresses += _coordinates(instruction.shape, axis, table.device) * stride
    return table.index_select(0, addresses.reshape(-1)).view(instruction.shape).masked_fill(outside, 0)


def _update(base: Tensor, patch: Tensor, start: Tensor, axis: int) -> Tensor:
    extent = patch.shape[axis]
    first = start[(0,) * start.dim()].long().clamp(-extent, base.shape[axis])
    within = _coordinates(base.shape, axis, base.device) - first
    nearest = within.clamp(0, extent - 1)
    return torch.where(within == nearest, patch.gather(axis, nearest.expand(base.shape)), base)


def _reduce_in_slabs(result: Tensor, instruction: Instruction, views: Sequence[Tensor]) -> None:
    """Halves the work until its temporaries are small. Each element is still computed whole."""
    sizes = list(result.shape)
    if instruction.op is Op.SCATTER_ADD:
        sizes[instruction.axis] = 1
    runs = math.prod(sizes) // (min(sizes[-2:]) if instruction.op is Op.DOT else 1)
    if max(runs * instruction.extent, math.prod(sizes)) <= _SLAB_ELEMENTS:
        result.copy_(_reduce(instruction, views))
        return
    halves = [each.tensor_split(2, dim=sizes.index(max(sizes))) for each in (result, *views)]
    for part, *operands in zip(*halves, strict=True):
        _reduce_in_slabs(part, instruction, operands)


def _reduce(instruction: Instruction, x: Sequence[Tensor]) -> Tensor:
    match instruction.op:
        case Op.SUM:
            return x[0].sum(-1, dtype=torch.int64)
        case Op.MAX:
            return x[0].amax(-1)
        case Op.DOT:
            return _dot(x[0].select(-2, 0), x[1].select(-3, 0))
        case _:
            return _scatter_add(x[0], x[1], instruction.axis)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    """In f32, as torch._int_mm is silently wrong on some processors and missing from some devices.

    Any i8 fits in TF32 or bfloat16, and every partial sum is an integer of at most 2^24, so neither the order
    nor torch's setting for the precision of products matters. Autocast would round the result.
    """
    with torch.autocast(a.device.type, enabled=False):
        return (a.float() @ b.float().mT).int()


def _scatter_add(values: Tensor, keys: Tensor, axis: int) -> Tensor:
    """Adds the halves of each value apart, as some devices have no atomic addition of 64 bits."""
    shape = values.movedim(axis, -2).shape[:-1]
    values, keys = values.select(axis, 0), keys.select(axis, 0).long()
    outside = (keys < 0) | (keys >= shape[-1])
    values, keys = values.masked_fill(outside, 0), keys.masked_fill(outside, 0)
    high, low = (values.new_zeros(shape).scatter_add_(-1, keys, half) for half in (values >> 16, values & 0xFFFF))
    return (high.long() * (1 << 16) + low).movedim(-1, axis)
