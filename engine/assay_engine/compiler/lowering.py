"""Writes each operator that torch dispatches into a graph: by its rule, or else by torch's own decomposition."""

import inspect
import math
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

import torch
from torch.fx.operator_schemas import get_signature_for_torch_op

from assay_engine.compiler.aten import RULES, OperatorCall, Rule
from assay_engine.compiler.aten.indexing import inverse
from assay_engine.compiler.graph import Graph, Value, concatenate
from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.module_tracker import ModuleTracker
from assay_engine.compiler.pytrees import leaves, map_leaves
from assay_engine.compiler.random_numbers import Noise
from assay_engine.compiler.symbolic import FROM_TORCH, Content, Storage, StridedLayout, Symbolic, TensorView
from assay_engine.compiler.torch_extension import TorchDispatchMode, decomposition_table
from assay_engine.errors import UnsupportedModelError
from assay_engine.reference import ReferenceBackend

# Each element of a tensor that is written into the program costs an instruction.
MAX_INLINE_ELEMENTS = 256

_CHECKS = {"_assert_async", "_assert_scalar", "_assert_tensor_metadata"}
_RESHAPES = {"alias", "detach", "lift_fresh", "squeeze", "unsqueeze", "view"}

Arguments = tuple[Any, ...]
Options = dict[str, Any]
Operator = Any
"""An overload in `torch.ops`, whose class has no public name."""


def _split(x: torch.Tensor, sizes: list[int], dim: int = 0) -> list[torch.Tensor]:
    return [x.narrow(dim, start, size) for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)]


def _embedding_gradient(gradient: torch.Tensor, tokens: torch.Tensor, rows: int, padding: int, is_scaled: bool) -> Any:
    if is_scaled:
        return NotImplemented
    tokens = tokens.long()
    is_counted = ((tokens >= 0) & (tokens < rows) & (tokens != padding)).unsqueeze(-1)
    zeros = gradient.new_zeros((rows, gradient.shape[-1]))
    return zeros.index_put((tokens.clamp(-rows, rows - 1),), gradient.masked_fill(~is_counted, 0), accumulate=True)


_DECOMPOSITIONS: dict[Operator, Callable[..., Any]] = {
    # torch's own version computes addresses, and a graph's values have other ones.
    torch.ops.aten.split_with_sizes.default: _split,
    # torch's own differs between its releases, and so would the program of every language model.
    torch.ops.aten.embedding_dense_backward.default: _embedding_gradient,
}


class Lowering(TorchDispatchMode):
    def __init__(
        self, graph: Graph, precision: Callable[[], Precision], noise: Noise | None, tracker: ModuleTracker
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph, self._precision, self._noise, self._tracker = graph, precision, noise, tracker
        self._decomposing: list[Operator] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name in _CHECKS:
            return None
        if name == "_local_scalar_dense":
            return self._item(args[0])
        if _is_composite(func):
            with self:
                return func.decompose(*args, **kwargs)
        args, kwargs = map_leaves(self._symbolic, torch.Tensor, (args, kwargs))
        if _schema(func).is_mutable:
            return self._mutate(func, name, args, kwargs)
        if func.namespace == "aten" and name in RULES:
            return self._apply(func, name, args, kwargs)
        return self._decompose(func, args, kwargs)

    def _symbolic(self, tensor: torch.Tensor) -> Symbolic:
        if isinstance(tensor, Symbolic):
            return tensor
        if tensor.requires_grad or tensor.numel() > MAX_INLINE_ELEMENTS or tensor.dtype not in FROM_TORCH:
            fault = f"{self._tracker.current()} reads a tensor that is neither a parameter nor a buffer"
            return Symbolic(Storage(UnsupportedModelError(fault)), StridedLayout.of(tensor))
        dtype, shape = FROM_TORCH[tensor.dtype], tuple(tensor.shape)
        parts = [self._graph.full(each, dtype, (1,)) for each in tensor.reshape(-1).tolist()]
        value = concatenate(parts, 0) if len(parts) > 1 else parts[0] if parts else self._graph.full(0, dtype, shape)
        return Symbolic(Storage(value.reshape(shape) if parts else value, is_writable=False), StridedLayout.of(tensor))

    def _item(self, tensor: torch.Tensor) -> Any:
        content = self._symbolic(tensor).cell.read()
        if not isinstance(content, Value):
            raise content
        program = self._graph.standalone(content)
        if program is None:
            raise RuntimeError("it branches on a tensor's elements, or reads one as a number")
        number = ReferenceBackend().run(program, [], [])[0][0].item()
        return bool(number) if tensor.dtype is torch.bool else number

    def _refusal(self, func: Operator, form: str = "") -> UnsupportedModelError:
        """Names the operator that the model called, not one that it was decomposed into."""
        outer = (self._decomposing or [func])[0]
        use = f"{outer} {form}" if outer is func or not form else f"{outer}, and so {func} {form}"
        return UnsupportedModelError(f"{self._tracker.current()} uses {use.strip()}, which has no exact form yet")

    def _apply(self, func: Operator, name: str, args: Arguments, kwargs: Options) -> Any:
        layouts = _result_layouts(func, args, kwargs)
        contents = map_leaves(lambda each: each.cell.read(), Symbolic, (args, kwargs))
        results = self._results(func, name, layouts, *contents)
        if not func.is_view or name == "lift_fresh":
            return _wrapped(layouts, results)

        def read(parent: Content) -> Content:
            content: Content = self._results(func, name, layouts, (parent, *args[1:]), kwargs)[0]
            return content

        def write(parent: Content, content: Content) -> Content:
            return self._written_back(func, name, parent, content, args[1:])

        return Symbolic(Storage(results[0], TensorView(args[0].cell, read, write)), layouts)

    def _results(self, func: Operator, name: str, layouts: Any, args: Arguments, kwargs: Options) -> list[Any]:
        wanted = _listed(layouts)
        given = leaves((args, kwargs))
        if faults := [each for each in given if isinstance(each, UnsupportedModelError)]:
            return faults[:1] * len(wanted)
        if foreign := [each.dtype for each in wanted if each and each.dtype not in FROM_TORCH]:
            return [self._refusal(func, f"in {foreign[0]}")] * len(wanted)
        first = next(each for each in wanted if each)
        if not math.prod(first.shape):
            return [each and self._graph.full(0, FROM_TORCH[each.dtype], each.shape) for each in wanted]
        call = self._call(first)
        try:
            _check_form(name, (call, *args), kwargs, given)
            results = _listed(RULES[name](call, *args, **kwargs))
        except UnsupportedModelError as form:
            return [self._refusal(func, str(form))] * len(wanted)
        return [
            layout and result.to(FROM_TORCH[layout.dtype]).reshape(layout.shape)
            for layout, result in zip(wanted, results, strict=True)
        ]

    def _call(self, result: StridedLayout) -> OperatorCall:
        dtype = FROM_TORCH[result.dtype]
        return OperatorCall(
            self._graph, self._precision(), self._noise, result.shape, dtype, result.dtype is torch.bool
        )

    def _written_back(self, func: Operator, name: str, old: Content, part: Content, args: Arguments) -> Content:
        if not isinstance(old, Value) or not isinstance(part, Value):
            return part if isinstance(old, Value) else old
        if name in _RESHAPES and part.dtype is old.dtype:
            return part.reshape(old.shape)
        call = OperatorCall(self._graph, self._precision(), None, old.shape, old.dtype, is_boolean=False)
        if name in ("slice", "select"):
            result = RULES[f"{name}_scatter"](call, old, part, *args)
        elif name in ("t", "transpose"):
            result = RULES[name](call, part, *args)
        elif name == "permute":
            result = part.permute(inverse(args[0]))
        else:
            return self._refusal(func, "to write through")
        assert isinstance(result, Value)
        return result

    def _mutate(self, func: Operator, name: str, args: Arguments, kwargs: Options) -> Any:
        """An operator that works in place is its out-of-place form, and then a write."""
        twin = getattr(torch.ops.aten, name.removesuffix("_"), None) if name.endswith("_") else None
        if twin is None or torch.Tag.inplace_view in func.tags:
            raise self._refusal(func)
        if not args[0].cell.is_writable:
            fault = "changes a parameter or a buffer as it runs, and only the optimiser may"
            raise UnsupportedModelError(f"{self._tracker.current()} {fault}")
        with self:
            args[0].cell.write(torch.ops.aten.copy(args[0], twin(*args, **kwargs)).cell.read())
        return args[0]

    def _decompose(self, func: Operator, args: Arguments, kwargs: Options) -> Any:
        layouts = _result_layouts(func, args, kwargs)
        decomposition = getattr(func, "prim_impl", None) or _DECOMPOSITIONS.get(func) or decomposition_table.get(func)
        results: Any = NotImplemented
        # torch defines some operators and their primitives in terms of each other.
        if decomposition and func not in self._decomposing:
            self._decomposing.append(func)
            try:
                with self:
                    results = decomposition(*args, **kwargs)
            finally:
                self._decomposing.pop()
        if results is NotImplemented:
            fault = self._refusal(func)
            # A write through such a view spoils the tensor behind it too.
            view = TensorView(args[0].cell, lambda _: fault, lambda *_: fault) if func.is_view else None
            return map_leaves(lambda layout: Symbolic(Storage(fault, view), layout), StridedLayout, layouts)
        if func.is_view:
            return results
        # A decomposition may hand back its own argument, which a later write must not reach.
        return map_leaves(lambda x: Symbolic(Storage(x.cell.read()), x.form), Symbolic, results)


@cache
def _is_composite(func: Operator) -> bool:
    """Autograd expands these before they get here, except inside a decomposition."""
    key = torch.DispatchKey.CompositeImplicitAutograd
    # Some decompositions pose as composite kernels, for torch's own compiler alone.
    is_decomposition = key in func.py_kernels and func in decomposition_table
    return func.has_kernel_for_dispatch_key(key) and not is_decomposition


@cache
def _schema(func: Operator) -> Any:
    _, schemas = get_signature_for_torch_op(func, return_schemas=True)
    assert schemas
    return schemas[0]


def _listed(results: Any) -> list[Any]:
    return [results] if isinstance(results, StridedLayout | Value) else list(results or ())


def _wrapped(layouts: Any, contents: list[Any]) -> Any:
    tensors = [
        each and Symbolic(Storage(content), each) for each, content in zip(_listed(layouts), contents, strict=True)
    ]
    return tensors[0] if isinstance(layouts, StridedLayout) else layouts and type(layouts)(tensors)


def _result_layouts(func: Operator, args: Arguments, kwargs: Options) -> Any:
    return _layouts_on_meta(func, _frozen(args), _frozen(tuple(kwargs.items())))


def _frozen(tree: Any) -> Any:
    """A key for arguments. Each leaf carries its type, as 1, 1.0 and True are equal and promote differently."""
    if isinstance(tree, list | tuple):
        return list, tuple([_frozen(each) for each in tree])
    return (StridedLayout, tree.form) if isinstance(tree, Symbolic) else (type(tree), tree)


def _unfrozen(frozen: Any) -> Any:
    kind, item = frozen
    if kind is list:
        return [_unfrozen(each) for each in item]
    return item.empty() if kind is StridedLayout else torch.device("meta") if kind is torch.device else item


@lru_cache(maxsize=1 << 14)
def _layouts_on_meta(func: Operator, args: Any, kwargs: Any) -> Any:
    """torch works out shapes and types on tensors with no elements. Layers repeat, so it is seldom asked."""
    options = dict(_unfrozen(kwargs))
    if any(each.name == "device" and each.kwarg_only for each in _schema(func).arguments):
        options["device"] = torch.device("meta")
    try:
        return map_leaves(StridedLayout.of, torch.Tensor, func(*_unfrozen(args), **options))
    except (NotImplementedError, RuntimeError) as error:
        if torch.Tag.dynamic_output_shape in func.tags or torch.Tag.data_dependent_output in func.tags:
            raise RuntimeError(f"it uses {func}, whose result has a shape that depends on the data") from error
        raise


_signature: Callable[[Rule], inspect.Signature] = cache(inspect.signature)


def _check_form(name: str, args: Arguments, kwargs: Options, given: list[Any]) -> None:
    """Some overloads have arguments that their rule does not know."""
    try:
        _signature(RULES[name]).bind(*args, **kwargs)
    except TypeError:
        raise UnsupportedModelError(f"with {', '.join(kwargs) or 'these arguments'}") from None
    takes_empty = name in ("cat", "slice_scatter") or name.startswith("new_")
    if not takes_empty and any(isinstance(each, Value) and 0 in each.shape for each in given):
        raise UnsupportedModelError("on an empty tensor")
