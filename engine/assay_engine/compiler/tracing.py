"""Traces a torch function, gradients and all, and writes what it does into a graph."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx

from assay_engine.compiler.aten import RULES, Call, Rule
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.matmul import Precision
from assay_engine.errors import UnsupportedModelError
from assay_engine.tensor import DType

_FROM_TORCH = {
    torch.float32: DType.F32,
    torch.bool: DType.I8,
    torch.int8: DType.I8,
    torch.int32: DType.I32,
    torch.int64: DType.I64,
}
_TO_TORCH = {dtype: kind for kind, dtype in _FROM_TORCH.items() if kind is not torch.bool}


def trace(
    function: Callable[[list[torch.Tensor]], Sequence[torch.Tensor]],
    arguments: Sequence[Value],
    precision: Precision,
    differentiable: int = 0,
) -> list[Value]:
    """The function's results on `arguments`. It may take gradients with respect to the first few of them."""
    examples = [
        torch.empty(each.shape, dtype=_TO_TORCH[each.dtype], requires_grad=position < differentiable)
        for position, each in enumerate(arguments)
    ]
    decompositions = {**core_aten_decompositions(), **get_decompositions([torch.ops.aten.gelu])}
    try:
        module = make_fx(function, decompositions, tracing_mode="fake", _allow_non_fake_inputs=True)(examples)
    except (RuntimeError, AssertionError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedModelError(f"the model cannot be traced into a fixed program: {reason}") from error
    module.graph.eliminate_dead_code()

    graph, remaining = arguments[0].graph, iter(arguments)
    values: dict[Node, Any] = {}
    for node in module.graph.nodes:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "output":
            return list(args[0])
        if node.op == "placeholder":
            values[node] = next(remaining)
        elif node.op == "get_attr":
            values[node] = _constant(graph, getattr(module, node.target))
        elif node.target is operator.getitem:
            values[node] = args[0][args[1]]
        else:
            values[node] = _lower(graph, precision, node, args, kwargs)
    raise AssertionError("a traced graph ends with its output")


def _dtype(tensor: torch.Tensor) -> DType:
    if tensor.dtype not in _FROM_TORCH:
        raise UnsupportedModelError(f"the model computes in {tensor.dtype}, and programs have no such type")
    return _FROM_TORCH[tensor.dtype]


def _constant(graph: Graph, tensor: torch.Tensor) -> Value:
    if tensor.numel() != 1:
        raise UnsupportedModelError("the model holds a tensor that is neither a parameter nor a buffer")
    return graph.full(tensor.item(), _dtype(tensor), tuple(tensor.shape))


def _check_form(name: str, rule: Rule, args: Sequence[Any], kwargs: Any) -> None:
    """One rule serves every overload of its operator, and some have arguments that it does not know."""
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        raise UnsupportedModelError(f"with {', '.join(kwargs) or 'these arguments'}") from None
    if name != "slice_scatter" and any(isinstance(each, Value) and 0 in each.shape for each in args):
        raise UnsupportedModelError("on an empty tensor")


def _lower(graph: Graph, precision: Precision, node: Node, args: Any, kwargs: Any) -> Value | Sequence[Value]:
    operation = str(node.target)
    name = operation.split(".")[1] if operation.startswith("aten.") else ""
    rule = RULES.get(name)
    if rule is None:
        raise UnsupportedModelError(f"the model uses {operation}, which has no exact form yet")
    traced = node.meta["val"]
    first = traced if isinstance(traced, torch.Tensor) else traced[0]
    call = Call(graph, precision, tuple(first.shape), _dtype(first), first.dtype is torch.bool)
    if first is traced and not first.numel():
        return graph.full(0, call.dtype, call.shape)
    try:
        _check_form(name, rule, (call, *args), kwargs)
        result = rule(call, *args, **kwargs)
    except UnsupportedModelError as form:
        raise UnsupportedModelError(f"the model uses {operation} {form}, which has no exact form yet") from None
    return result.to(call.dtype).reshape(call.shape) if isinstance(result, Value) else result
