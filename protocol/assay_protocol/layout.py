"""Lists what a job's keepers hold, and proves a drawn chunk of it to contracts/Keeping.sol."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import ConfigDict, FailFast, Field, TypeAdapter, ValidationError

from assay_engine.commitments import chunk_hashes, list_root, tensor_roots
from assay_engine.encoding import encode_spec
from assay_engine.errors import MalformedError
from assay_engine.merkle import CHUNK_BYTES, Root, Tree, leaf_hash
from assay_engine.tensor import Array, Bundle, Spec, raw_bytes
from assay_protocol import codec
from assay_protocol.plan import MAX_OUTPUTS, MAX_TASKS
from assay_protocol.store import BUNDLE, ValueKind

MAX_LAYOUT_BYTES, MAX_MANIFEST_BYTES = 1 << 21, 1 << 23
# More than a tensor's type and shape take in a stored bundle.
_SPEC_BYTES = 256

_Size = Annotated[int, Field(ge=0, lt=1 << 40)]


class KeptOutput(NamedTuple):
    task: Annotated[int, Field(ge=0, lt=MAX_TASKS)]
    output: Annotated[int, Field(ge=0, lt=MAX_OUTPUTS)]
    sizes: Annotated[tuple[_Size, ...], Field(min_length=1), FailFast()]
    """The bytes in each of its tensors."""

    @property
    def max_encoded_bytes(self) -> int:
        return sum(self.sizes) + _SPEC_BYTES * len(self.sizes)


class KeptFile(NamedTuple):
    root: Annotated[Root, Field(min_length=32, max_length=32)]
    size_bytes: _Size


class Extent(NamedTuple):
    """One tensor, and its place among the bytes of all the kept outputs."""

    task: int
    output: int
    tensor: int
    first: int
    size: int
    total: int


class Proof(NamedTuple):
    chunk: bytes
    chunk_path: tuple[Root, ...]
    extent: Extent
    extent_index: int = 0
    extents: int = 0
    extent_path: tuple[Root, ...] = ()
    spec: bytes = b""
    tensors: int = 0
    tensor_path: tuple[Root, ...] = ()
    outputs: tuple[Root, ...] = ()


@dataclass(frozen=True)
class Layout:
    outputs: Annotated[tuple[KeptOutput, ...], FailFast()]
    files: Annotated[tuple[KeptFile, ...], FailFast()] = ()
    """The builder's files that a download needs. No check draws from them, as their builder may leave with them."""

    @cached_property
    def output_bytes(self) -> int:
        return sum(sum(each.sizes) for each in self.outputs)

    @property
    def size_bytes(self) -> int:
        return self.output_bytes + sum(each.size_bytes for each in self.files)

    @cached_property
    def extents(self) -> list[Extent]:
        tensors = [(x.task, x.output, index, size) for x in self.outputs for index, size in enumerate(x.sizes)]
        starts = accumulate((size for *_, size in tensors), initial=0)
        return [
            Extent(task, output, index, first, size, self.output_bytes)
            for (task, output, index, size), first in zip(tensors, starts, strict=False)
        ]

    @property
    def root(self) -> Root:
        return list_root(self._leaves())

    def drawn(self, seed: bytes) -> Extent:
        """Each tensor's chance is its share of the bytes."""
        position = int.from_bytes(seed) % self.output_bytes
        return next(each for each in self.extents if position < each.first + each.size)

    def prove(self, seed: bytes, bundle: Bundle, shown: Sequence[Root]) -> Proof:
        """`bundle` is the output that holds the drawn tensor, and `shown` is that task's claim, as `Attempt.shown`."""
        extent, leaves = self.drawn(seed), self._leaves()
        index, array = self.extents.index(extent), bundle[extent.tensor]
        return _open(array, extent, seed)._replace(
            extent_index=index,
            extents=len(leaves),
            extent_path=tuple(Tree(leaves).proof(index)),
            spec=encode_spec(Spec.of(array)),
            tensors=len(bundle),
            tensor_path=tuple(Tree(tensor_roots(bundle)).proof(extent.tensor)),
            outputs=tuple(shown),
        )

    def _leaves(self) -> list[Root]:
        # A file's leaf is shorter than an extent's, so the contract cannot take it for one.
        extents = (b"".join(field.to_bytes(32) for field in each) for each in self.extents)
        return [*map(leaf_hash, extents), *(leaf_hash(root + size.to_bytes(8)) for root, size in self.files)]


def prove_encrypted(seed: bytes, bundles: Iterable[Bundle], key: bytes | None) -> Proof:
    """Proves a chunk of the outputs as they are stored, end to end. Equal values encrypt alike, so keepers agree."""
    stored = bytearray()
    for bundle in bundles:
        for part in codec.pack_parts(BUNDLE.encode(bundle), key):
            stored += part
    return _open(np.frombuffer(stored, np.int8), Extent(0, 0, 0, 0, len(stored), len(stored)), seed)


def _open(array: Array, extent: Extent, seed: bytes) -> Proof:
    index = (int.from_bytes(seed) % extent.total - extent.first) // CHUNK_BYTES
    chunk = bytes(raw_bytes(array)[index * CHUNK_BYTES :][:CHUNK_BYTES])
    return Proof(chunk, tuple(Tree(chunk_hashes(array)).proof(index)), extent)


# Wrapped in a list, as a dataclass on its own takes no configuration.
_JSON = TypeAdapter(list[Layout], config=ConfigDict(ser_json_bytes="hex", val_json_bytes="hex"))


def _decode(data: memoryview) -> Layout:
    try:
        layouts = _JSON.validate_json(bytes(data))
    except ValidationError:
        raise MalformedError("it is not a layout") from None
    if len(layouts) != 1 or not layouts[0].output_bytes:
        raise MalformedError("it lists nothing to keep")
    return layouts[0]


LAYOUT: ValueKind[Layout] = ValueKind("layout", lambda each: [_JSON.dump_json([each])], _decode, lambda each: each.root)
