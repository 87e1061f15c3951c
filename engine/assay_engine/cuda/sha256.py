"""Hashes tensors on the GPU. Each lane of a kernel takes one chunk, or one pair of nodes."""

import threading
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np

from assay_engine.commitments import root_over, tensor_root
from assay_engine.cuda.driver import Driver, Handle, Launch, LoadedKernel
from assay_engine.cuda.kernel_cache import KernelCache
from assay_engine.cuda.source import CudaKernel, Pointer
from assay_engine.merkle import CHUNK_BYTES, LEAF_TAG, NODE_TAG, Root, fold
from assay_engine.sha256_constants import ROUND_CONSTANTS, START
from assay_engine.tensor import Array, Spec, ceil_div

# A smaller tensor is quicker to copy out and hash there.
LEAST_BYTES = 1 << 16
# The chunks of one subtree. A larger tensor is hashed a subtree at a time.
SLAB_CHUNKS = 1 << 20
_DIGEST_BYTES, _LEAF_LANES, _NODE_LANES = 32, 64, 32
_LEVELS = _NODE_LANES.bit_length()
_MAX_TOPS = 1 << 12


class Hasher:
    """It has a stream of its own, so it works beside whatever else the GPU does."""

    def __init__(self, driver: Driver, kernel_cache: KernelCache) -> None:
        self._driver, self._kernel_cache, self._lock = driver, kernel_cache, threading.Lock()
        self.stream: Handle = driver.stream()
        self._digests = driver.allocate((SLAB_CHUNKS + _MAX_TOPS) * _DIGEST_BYTES)

    @cached_property
    def _functions(self) -> list[LoadedKernel]:
        loaded = self._kernel_cache.load(kernels())
        return [loaded[each] for each in kernels()]

    def download(self, address: int, spec: Spec, out: Array | None = None) -> Array:
        array = np.empty(spec.shape, spec.dtype.numpy) if out is None else out
        self._driver.download(self.stream, array.ctypes.data, address, spec.size_bytes)
        return array

    def roots(self, tensors: Sequence[tuple[int, Spec]]) -> list[Root]:
        """Of the tensors at these addresses, which nothing may be writing in another stream."""
        slab_bytes = SLAB_CHUNKS * CHUNK_BYTES
        slabs = [
            [
                (address + start, min(slab_bytes, spec.size_bytes - start))
                for start in range(0, spec.size_bytes, slab_bytes)
            ]
            if spec.size_bytes >= LEAST_BYTES
            else []
            for address, spec in tensors
        ]
        every = [slab for each in slabs for slab in each]
        with self._lock:
            tops = iter(
                [top for at in range(0, len(every), _MAX_TOPS) for top in self._tops(every[at : at + _MAX_TOPS])]
            )
        return [
            root_over(spec, fold([next(tops) for _ in own])) if own else tensor_root(self.download(address, spec))
            for (address, spec), own in zip(tensors, slabs, strict=True)
        ]

    def _tops(self, slabs: Sequence[tuple[int, int]]) -> list[Root]:
        (leaves, nodes), driver, digests = self._functions, self._driver, self._digests.value
        kept = digests + SLAB_CHUNKS * _DIGEST_BYTES
        for number, (address, size_bytes) in enumerate(slabs):
            count, distance = ceil_div(size_bytes, CHUNK_BYTES), 1
            driver.launch(self.stream, Launch(leaves, ceil_div(count, _LEAF_LANES), (size_bytes, address, digests)))
            while distance < count:
                blocks = ceil_div(count, distance << _LEVELS)
                driver.launch(self.stream, Launch(nodes, blocks, (count, distance, digests)))
                distance <<= _LEVELS
            driver.copy(self.stream, kept + number * _DIGEST_BYTES, digests, _DIGEST_BYTES)
        words = np.empty((len(slabs), 8), "<u4")
        driver.download(self.stream, words.ctypes.data, kept, words.nbytes)
        return [Root(each.tobytes()) for each in words.byteswap()]


@cache
def kernels() -> tuple[CudaKernel, CudaKernel]:
    """A digest is kept as its eight words. The tag puts a message one byte out of step with its data."""
    words = Pointer(32, aligned=True)
    leaves = [
        "def kernel(size_bytes, data, digests):",
        f"chunk = tl.program_id(0) * {_LEAF_LANES} + tl.arange(0, {_LEAF_LANES})",
        f"size = tl.minimum(size_bytes.to(tl.int32) - chunk * {CHUNK_BYTES}, {CHUNK_BYTES})",
        "last = (size + 9) // 64",
        *_start(_LEAF_LANES, LEAF_TAG),
        f"for turn in range({CHUNK_BYTES // 64 + 1}):",
        *_indented([line for word in range(16) for line in _read_padded(word)]),
        "    w15 = tl.where(turn == last, (8 * size + 8).to(tl.uint32), w15)",
        *_indented(_compression("turn <= last")),
        *(f"tl.store(digests + chunk * 8 + {n}, h{n}.to(tl.int32), mask=size > 0)" for n in range(8)),
    ]
    # A parent takes its left child's place, so a node with no right sibling has moved up by staying where it is.
    children = [f"left * 8 + {n}" for n in range(8)] + [f"right * 8 + {n}" for n in range(8)]
    level = [
        "apart = distance.to(tl.int32) << level",
        "left = first + lane * 2 * apart",
        "right = left + apart",
        f"is_pair = (lane < ({_NODE_LANES} >> level)) & (right < count)",
        *_start(_NODE_LANES, NODE_TAG),
        "for turn in range(2):",
    ]
    for word, place in enumerate(children):
        read = f"tl.load(digests + {place}, mask=is_pair & (turn == 0), other=0, volatile=True).to(tl.uint32)"
        padded = f"{read} | tl.where(turn == 1, 0x800000, 0).to(tl.uint32) << 8" if word == 0 else read
        level += _indented([f"word = {padded}", *_shift_in(word)])
    level += ["    w15 = tl.where(turn == 1, 8 * 65, w15)", *_indented(_compression())]
    level += [
        *(f"tl.store(digests + {children[n]}, h{n}.to(tl.int32), mask=is_pair)" for n in range(8)),
        "tl.debug_barrier()",
    ]
    nodes = [
        "def kernel(count, distance, digests):",
        f"lane = tl.arange(0, {_NODE_LANES})",
        f"first = tl.program_id(0) * (distance.to(tl.int32) << {_LEVELS})",
        f"for level in range({_LEVELS}):",
        *_indented(level),
    ]
    return (
        CudaKernel("\n    ".join(leaves) + "\n", (words, words), warps=_LEAF_LANES // 32),
        CudaKernel("\n    ".join(nodes) + "\n", (words,), warps=_NODE_LANES // 32, numbers=2),
    )


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _start(lanes: int, tag: bytes) -> list[str]:
    values = {f"h{n}": value for n, value in enumerate(START)} | {"carry": tag[0]}
    return [f"{name} = tl.full([{lanes}], {value}, tl.uint32)" for name, value in values.items()]


def _read_padded(word: int) -> list[str]:
    """The chunk's bytes, then 0x80, then zeros. A tensor's place is rounded up, so its last word can be read whole."""
    return [
        f"left = size - turn * 64 - {4 * word}",
        f"word = tl.load(data + chunk * {CHUNK_BYTES // 4} + turn * 16 + {word}, mask=left > 0, other=0).to(tl.uint32)",
        "marker = (1 << (left * 8 & 31)).to(tl.uint32)",
        "word = tl.where((left >= 0) & (left < 4), (word & (marker - 1)) | (marker << 7), word)",
        "word = (word << 24) | ((word << 8) & 0xFF0000) | ((word >> 8) & 0xFF00) | (word >> 24)",
        *_shift_in(word),
    ]


def _shift_in(word: int) -> list[str]:
    return [f"w{word} = (carry << 24) | (word >> 8)", "carry = word"]


def _compression(condition: str | None = None) -> list[str]:
    """FIPS 180-4, section 6.2.2, in the lanes where the condition holds."""

    def mix(x: str, *rotations: int, shift: int = 0) -> str:
        terms = [f"(({x} >> {each}) | ({x} << {32 - each}))" for each in rotations]
        return f"({' ^ '.join([*terms, f'({x} >> {shift})'] if shift else terms)})"

    a, b, c, d, e, f, g, h = (f"h{n}" for n in range(8))
    lines = []
    for t, k in enumerate(ROUND_CONSTANTS):
        if t >= 16:
            mixed = f"{mix(f'w{t - 15}', 7, 18, shift=3)} + {mix(f'w{t - 2}', 17, 19, shift=10)}"
            lines.append(f"w{t} = w{t - 16} + w{t - 7} + {mixed}")
        lines += [
            f"part = {h} + w{t} + {k} + ({g} ^ ({e} & ({f} ^ {g}))) + {mix(e, 6, 11, 25)}",
            f"a{t} = part + (({a} & {b}) ^ ({c} & ({a} ^ {b}))) + {mix(a, 2, 13, 22)}",
            f"e{t} = {d} + part",
        ]
        a, b, c, d, e, f, g, h = f"a{t}", a, b, c, f"e{t}", e, f, g
    for n, value in enumerate((a, b, c, d, e, f, g, h)):
        lines.append(f"h{n} = tl.where({condition}, h{n} + {value}, h{n})" if condition else f"h{n} = h{n} + {value}")
    return lines
