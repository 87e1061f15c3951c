"""Roots of tensors, lists and programs, as in contracts/referee/Roots.sol.

Each kind has its own tag, and commits to the shape of its tree, so a root opens in only one way.
"""

import struct
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from assay_engine.encoding import encode_instruction, encode_signature, encode_spec
from assay_engine.merkle import CHUNK_BYTES, Root, Tree, fold, leaf_hash, leaf_hashes
from assay_engine.program import Program
from assay_engine.tensor import Array, Bundle, Bundles, RemoteBundle, Spec, raw_bytes

if TYPE_CHECKING:
    from assay_engine.cpu.sha256 import ChunkHasher

PIECE_BYTES = 1024 * CHUNK_BYTES
_MIN_COMPILED_BYTES = 32 * CHUNK_BYTES
# Smaller tensors are hashed mostly in Python, where threads only get in one another's way.
_SHARED_BYTES = 1 << 17
# Less than this in all is hashed before threads have paid for their start.
_THREADED_BYTES = 4 * PIECE_BYTES
_LIST, _TENSOR, _PROGRAM = b"\x02", b"\x03", b"\x04"


def chunk_hashes(array: Array) -> Sequence[Root]:
    """The leaves of a tensor's tree. Give them to `Tree` as they are: it is much slower over a copy in a list."""
    hasher, data = _hasher_for(array.nbytes), raw_bytes(array)
    return hasher.leaves(data) if hasher else leaf_hashes(data)


def tensor_root(array: Array) -> Root:
    return root_over(Spec.of(array), _top(array))


def streamed_root(spec: Spec, pieces: Iterable[bytes]) -> Root:
    """The root of a tensor whose bytes come PIECE_BYTES at a time. Each piece is a subtree."""
    return root_over(spec, fold([_top(np.frombuffer(piece, np.int8)) for piece in pieces]))


def root_over(spec: Spec, top: Root) -> Root:
    """A tensor's root, from the top of the tree over its chunks."""
    return Root(sha256(_TENSOR + encode_spec(spec) + top).digest())


def _hasher_for(size_bytes: int) -> "ChunkHasher | None":
    """None where hashlib should do the work. A process that hashes only small tensors never loads LLVM."""
    if size_bytes < _MIN_COMPILED_BYTES:
        return None
    from assay_engine.cpu.sha256 import quick_hasher

    return quick_hasher()


def _top(array: Array) -> Root:
    hasher, data = _hasher_for(array.nbytes), raw_bytes(array)
    return hasher.top(data) if hasher else fold(leaf_hashes(data))


def _pieces(array: Array) -> list[Array]:
    """Subtrees that threads can share. A strided tensor stays whole, so that it is copied only while it is hashed."""
    if not array.flags.c_contiguous:
        return [array]
    data = np.frombuffer(raw_bytes(array), np.int8)
    return [data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES)]


def _threaded_tops(arrays: Sequence[Array], threads: int) -> list[Root]:
    split = list(map(_pieces, arrays))
    pieces = list(chain.from_iterable(split))
    # A few batches for each thread even out the load, and cost less than a future for each piece.
    size = -(-len(pieces) // (8 * threads))
    batches = [pieces[start : start + size] for start in range(0, len(pieces), size)]
    with ThreadPoolExecutor(threads) as pool:
        tops = chain.from_iterable(pool.map(lambda batch: list(map(_top, batch)), batches))
        return [fold(list(islice(tops, len(each)))) for each in split]


def tensor_roots(bundle: Bundle, threads: int = 1) -> Sequence[Root]:
    """A bundle on a device is hashed there."""
    if isinstance(bundle, RemoteBundle):
        return bundle.roots()
    large = {index: array for index, array in enumerate(bundle) if array.nbytes >= _SHARED_BYTES} if threads > 1 else {}
    size_bytes = sum(array.nbytes for array in large.values())
    if size_bytes < _THREADED_BYTES or not _hasher_for(size_bytes):
        return list(map(tensor_root, bundle))
    tops = dict(zip(large, _threaded_tops(list(large.values()), threads), strict=True))
    return [root_over(Spec.of(array), tops.get(index) or _top(array)) for index, array in enumerate(bundle)]


def list_root(roots: Sequence[Root]) -> Root:
    return Root(sha256(_LIST + struct.pack(">Q", len(roots)) + fold(roots)).digest())


def bundle_root(bundle: Bundle, threads: int = 1) -> Root:
    return list_root(tensor_roots(bundle, threads))


def state_root(bundles: Bundles, threads: int = 1) -> Root:
    return list_root([bundle_root(bundle, threads) for bundle in bundles])


@dataclass(frozen=True)
class ProgramCommitment:
    signature: Root
    instructions: Tree
    sizes: tuple[int, ...]
    """The number of instructions in the body, then in each result bundle."""

    @staticmethod
    def of(program: Program) -> "ProgramCommitment":
        return ProgramCommitment(
            signature=leaf_hash(encode_signature(program.state) + encode_signature(program.inputs)),
            instructions=Tree([leaf_hash(encode_instruction(each)) for each in program.instructions]),
            sizes=(len(program.body), *map(len, program.results)),
        )

    @property
    def root(self) -> Root:
        sizes = b"".join(size.to_bytes(32, "big") for size in self.sizes)
        return Root(sha256(_PROGRAM + self.signature + self.instructions.top + sizes).digest())


def program_root(program: Program) -> Root:
    return ProgramCommitment.of(program).root
