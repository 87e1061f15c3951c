"""Kernels that hash the leaves and the nodes of a Merkle tree, several messages at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from assay_engine.cpu.ir import CpuKernel, Function, Helper, Index, Vector, constant, series
from assay_engine.cpu.target import Target
from assay_engine.merkle import CHUNK_BYTES, HASH_BYTES, LEAF_TAG, NODE_TAG
from assay_engine.sha256_constants import ROUND_CONSTANTS, START

_BLOCK_BYTES = 64
_PARAMETERS = "ptr noalias %state, ptr noalias %blocks"
# A round instruction waits for the one before it, so a second message fills the gaps. A third has no registers.
_INTERLEAVED = 2


@dataclass(frozen=True)
class Compression:
    """SHA-256's compression function (FIPS 180-4, section 6.2.2), on one block of each of several messages."""

    target: Target
    helper: Helper
    layout: Sequence[int]
    """Where the state keeps each of the first message's eight words, then each of the second's, and so on."""

    @staticmethod
    def on(target: Target) -> "Compression":
        return _with_sha_extensions(target) if "sha" in target.features else _in_lanes(target)

    @property
    def messages(self) -> int:
        return len(self.layout) // 8


def leaves_kernel(compression: Compression) -> CpuKernel:
    """Hashes `%end` whole chunks at place 0 into place 1, which needs room for `compression.messages` more hashes."""
    f = Function(compression.target)
    _hash_each(f, compression, LEAF_TAG, CHUNK_BYTES, "%end", _place(f, 0), _place(f, 1))
    return f.finish(items=0, work=0)


def nodes_kernel(compression: Compression) -> CpuKernel:
    """Replaces the `%end` hashes at place 1 by those `%begin` levels above them. It needs the same spare room."""
    f = Function(compression.target)
    level = _place(f, 1)
    with f.loop(0, "%begin") as height:
        last = f.let(f"lshr i64 {f.sub('%end', 1)}, {height}")
        pairs, _ = f.divmod(f.add(last, 1), 2)
        unpaired = f.load(f.at(level, "i8", f.mul(last, HASH_BYTES)), "i8", HASH_BYTES)
        _hash_each(f, compression, NODE_TAG, 2 * HASH_BYTES, pairs, level, level)
        # If the last node had a sibling after all, this lands just past the new level.
        f.store(unpaired, f.at(level, "i8", f.mul(pairs, HASH_BYTES)))
    return f.finish(items=0, work=0)


def _place(f: Function, number: int) -> str:
    return f.let(f"load ptr, ptr {f.at('%places', 'ptr', number)}")


def _hash_each(
    f: Function, compression: Compression, tag: bytes, size_bytes: int, count: Index, source: str, result: str
) -> None:
    """Hash i of `result` is of the one-byte tag and then the i-th `size_bytes`, whole blocks, of `source`."""
    layout, messages = compression.layout, compression.messages
    state, blocks = f.array(len(layout)), f.array(16 * messages)
    start = series("i32", [START[layout.index(at) % 8] for at in range(len(layout))])
    padding = b"\x80" + (8 * (size_bytes + 1)).to_bytes(_BLOCK_BYTES - 2, "big")
    ends = series("i8", [*tag, *padding])

    def compress(lines: Sequence[Vector]) -> None:
        for number, line in enumerate(lines):
            f.store(line, f.at(blocks, "i8", number * _BLOCK_BYTES))
        f.invoke(compression.helper, f"ptr {state}", f"ptr {blocks}")

    def read(items: Sequence[str], at: Index) -> list[Vector]:
        pointers = [f.at(item, "i8", at) for item in items]
        for pointer in pointers:
            f.prefetch(f.at(pointer, "i8", messages * size_bytes))
        return [f.load(pointer, "i8", _BLOCK_BYTES) for pointer in pointers]

    with f.loop(0, count, messages) as first:
        # Spare messages repeat the last item, so that nothing past the source is read.
        numbers = [f.at_most(f.add(first, each), f.sub(count, 1)) for each in range(messages)]
        items = [f.at(source, "i8", f.mul(number, size_bytes)) for number in numbers]
        f.store(start, state)
        # The tag puts the blocks one byte out of step with the data, whose last byte shares a block with the padding.
        compress([f.shuffle(line, ends, [64, *range(63)]) for line in read(items, 0)])
        with f.loop(_BLOCK_BYTES - 1, size_bytes - 1, _BLOCK_BYTES) as at:
            compress(read(items, at))
        compress([f.shuffle(line, ends, [63, *range(65, 128)]) for line in read(items, size_bytes - _BLOCK_BYTES)])

        words = f.load(state, "i32", len(layout))
        f.store(f.intrinsic("bswap", f.shuffle(words, words, layout)), f.at(result, "i8", f.mul(first, HASH_BYTES)))


def _message_words(f: Function, message: int, first: int, count: int) -> Vector:
    return f.intrinsic("bswap", f.load(f.at("%blocks", "i32", 16 * message + first), "i32", count))


def _in_lanes(target: Target) -> Compression:
    """One message in each lane of a register."""
    fn, lanes = Function(target), target.lanes

    def word(value: int) -> Vector:
        return constant("i32", lanes, value)

    def add(*terms: Vector) -> Vector:
        return reduce(lambda x, y: fn.binary("add", x, y), terms)

    def xor(*terms: Vector) -> Vector:
        return reduce(lambda x, y: fn.binary("xor", x, y), terms)

    def mix(x: Vector, *rotations: int, shift: int = 0) -> Vector:
        shifted = [fn.binary("lshr", x, shift)] if shift else []
        return xor(*(fn.intrinsic("fshr", x, x, word(each)) for each in rotations), *shifted)

    places = [fn.at("%state", "i32", number * lanes) for number in range(8)]
    a, b, c, d, e, f, g, h = (fn.load(place, "i32", lanes) for place in places)
    w: list[Vector] = []
    for t, k in enumerate(ROUND_CONSTANTS):
        if t >= 16:
            w.append(add(w[t - 16], mix(w[t - 15], 7, 18, shift=3), w[t - 7], mix(w[t - 2], 17, 19, shift=10)))
        elif t % lanes == 0:
            w += fn.transpose([_message_words(fn, lane, t, lanes) for lane in range(lanes)])
        choice = xor(g, fn.binary("and", e, xor(f, g)))
        majority = xor(b, fn.binary("and", xor(a, b), xor(b, c)))
        first = add(h, w[t], word(k), choice, mix(e, 6, 11, 25))
        a, b, c, d, e, f, g, h = add(first, majority, mix(a, 2, 13, 22)), a, b, c, add(d, first), e, f, g
    for place, value in zip(places, (a, b, c, d, e, f, g, h), strict=True):
        fn.store(add(fn.load(place, "i32", lanes), value), place)
    layout = [number * lanes + lane for lane in range(lanes) for number in range(8)]
    return Compression(target, fn.define("sha256", _PARAMETERS), layout)


def _with_sha_extensions(target: Target) -> Compression:
    """Each message's state is two registers, which hold the words f, e, b, a and h, g, d, c."""
    f, messages = Function(target), range(_INTERLEAVED)

    def sha256(name: str, *operands: Vector) -> Vector:
        return Vector("i32", 4, f.call("<4 x i32>", f"llvm.x86.sha256{name}", *operands))

    def next_words(w: Sequence[Vector]) -> Vector:
        partial = f.binary("add", sha256("msg1", w[-4], w[-3]), f.shuffle(w[-2], w[-1], range(1, 5)))
        return sha256("msg2", partial, w[-1])

    places = [[f.at("%state", "i32", 8 * message + half) for half in (0, 4)] for message in messages]
    states = [[f.load(place, "i32", 4) for place in halves] for halves in places]
    schedules: list[list[Vector]] = [[] for _ in messages]
    for t in range(0, len(ROUND_CONSTANTS), 4):
        for message, w in enumerate(schedules):
            w.append(_message_words(f, message, t, 4) if t < 16 else next_words(w))
            sums = f.binary("add", w[-1], series("i32", ROUND_CONSTANTS[t : t + 4]))
            abef, cdgh = states[message]
            for two_rounds in (sums, f.shuffle(sums, sums, [2, 3, 2, 3])):
                abef, cdgh = sha256("rnds2", cdgh, abef, two_rounds), abef
            states[message] = [abef, cdgh]
    for halves, state in zip(places, states, strict=True):
        for place, value in zip(halves, state, strict=True):
            f.store(f.binary("add", f.load(place, "i32", 4), value), place)
    layout = [8 * message + "febahgdc".index(word) for message in messages for word in "abcdefgh"]
    return Compression(target, f.define("sha256", _PARAMETERS), layout)
