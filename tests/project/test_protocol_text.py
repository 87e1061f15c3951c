"""A second reader of format 1, which follows docs/protocol.md and docs/instructions.md and imports nothing of Assay's.

When it needs a fact that those pages lack, add the fact there.
"""

import base64
import hmac
import io
import json
import math
import tarfile
from collections import namedtuple
from functools import cache
from hashlib import sha256
from pathlib import Path

import eth_abi
import numpy as np
import pytest

from helpers.paths import ROOT

TESTS = ROOT / "tests"
GOLDEN = TESTS / "golden" / "1"
PINNED = json.loads((GOLDEN / "roots.json").read_text())

TYPES = [np.dtype(each) for each in ("<f4", "i1", "<i4", "<i8")]
TASK = "(uint32,uint48,uint48,uint32,uint32,uint32,uint16,uint8,uint8,bytes32,bytes,uint256[],bytes32[])"

Task = namedtuple(
    "Task", "index work exposure duration patience anchor segments outputs quorum screen recipe inputs roots"
)
Operand = namedtuple("Operand", "source type bundle index offset strides")
Instruction = namedtuple("Instruction", "type shape primitive axis extent pitch operands encoding")
Program = namedtuple("Program", "signatures body results")


# Commitments


def tagged(tag, *parts):
    return sha256(bytes([tag]) + b"".join(parts)).digest()


def top(row):
    while len(row) > 1:
        row = [tagged(1, *row[at : at + 2]) if at + 1 < len(row) else row[at] for at in range(0, len(row), 2)]
    return row[0] if row else sha256().digest()


def list_root(roots):
    return tagged(2, len(roots).to_bytes(8), top(roots))


def tensor_root(tensor):
    spec = bytes([TYPES.index(tensor.dtype), tensor.ndim]) + b"".join(size.to_bytes(8) for size in tensor.shape)
    data = tensor.tobytes()
    return tagged(3, spec, top([tagged(0, data[at : at + 1024]) for at in range(0, len(data), 1024)]))


def bundle_root(bundle):
    return list_root([tensor_root(each) for each in bundle])


def program_root(program):
    lists = [program.body, *program.results]
    leaves = [tagged(0, each.encoding) for listed in lists for each in listed]
    return tagged(4, tagged(0, program.signatures), top(leaves), *(len(each).to_bytes(32) for each in lists))


# Encodings


class Reader(io.BytesIO):
    def number(self, bits):
        data = self.read(bits // 8)
        assert len(data) == bits // 8
        return int.from_bytes(data)

    def since(self, start):
        return bytes(self.getbuffer()[start : self.tell()])

    def listed(self, entry):
        return [entry() for _ in range(self.number(32))]

    def spec(self):
        return TYPES[self.number(8)], tuple(self.number(64) for _ in range(self.number(8)))

    def signature(self):
        return self.listed(lambda: self.listed(self.spec))

    def operand(self, rank):
        source, code, bundle, index, offset = map(self.number, (8, 8, 8, 32, 64))
        return Operand(source, TYPES[code], bundle, index, offset, [self.number(64) for _ in range(rank)])

    def instruction(self):
        start, (dtype, shape) = self.tell(), self.spec()
        primitive, count, axis, extent, pitch = map(self.number, (8, 8, 8, 64, 64))
        operands = [self.operand(len(shape)) for _ in range(count)]
        return Instruction(dtype, shape, primitive, axis, extent, pitch, operands, self.since(start))

    def program(self):
        self.signature(), self.signature()
        return Program(self.since(0), self.listed(self.instruction), self.listed(lambda: self.listed(self.instruction)))

    def tensor(self, dtype, shape):
        return np.frombuffer(self.read(dtype.itemsize * math.prod(shape)), dtype).reshape(shape)

    def bundles(self):
        return [[self.tensor(*spec) for spec in bundle] for bundle in self.signature()]

    def plan(self):
        return [self.read(int.from_bytes(length)) for length in iter(lambda: self.read(2), b"")]


def decode(kind, data):
    reader = Reader(data)
    value = kind(reader)
    assert reader.read() == b""
    return value


def content(stored, transform=0):
    assert stored[:7] == b"ASSAY" + bytes([1, transform])
    return stored[7:]


def cid_of(stored):
    assert len(stored) <= 1 << 20
    return "b" + base64.b32encode(bytes.fromhex("01551220") + sha256(stored).digest()).decode().lower().rstrip("=")


# Primitives


def canonical(values):
    if values.dtype != TYPES[0]:
        return values
    return np.where(np.isnan(values), np.int32(0x7FC00000), values.view("<i4")).view("<f4")


def exactly(function, dtype, *arrays):
    """In Python's integers, wrapped to the type."""
    results = [function(*each) % 2**64 for each in zip(*(array.ravel().tolist() for array in arrays), strict=True)]
    return np.array(results, np.uint64).astype(dtype).reshape(arrays[0].shape)


def divide(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def convert(a, dtype):
    if a.dtype != TYPES[0]:
        return a.astype(dtype)
    limits = np.iinfo(dtype)
    return exactly(lambda x: 0 if math.isnan(x) else round(max(limits.min, min(limits.max, x))), dtype, a)


def evaluate(instruction, tensors):
    """`tensors` has what each source holds: nothing for literals, then the trace as one bundle, state and inputs."""
    dtype, shape, primitive, axis, extent, pitch, operands, _ = instruction
    points = list(np.indices(shape, sparse=True))

    def read(position, points=points, further=0, is_run=False):
        source, its_type, bundle, index, offset, strides = operands[position]
        if source == 0:
            return np.broadcast_to(np.frombuffer(offset.to_bytes(8, "little"), its_type)[0], shape)
        at = np.broadcast_to(offset + further + sum(p * s for p, s in zip(points, strides, strict=True)), shape)
        return np.asarray(tensors[source][bundle][index].ravel()[at[..., None] + np.arange(extent) if is_run else at])

    if primitive == 17:
        b = read(1).astype(np.int64)
        is_inside = (b >= 0) & (b < extent)
        return np.where(is_inside, read(0, further=np.where(is_inside, b, 0) * pitch), dtype.type(0))
    if primitive == 18:
        within = points[axis].astype(object) - int(read(2).flat[0])
        is_inside = (within >= 0) & (within < extent)
        moved = [*points[:axis], np.where(is_inside, within, 0).astype(np.int64), *points[axis + 1 :]]
        return np.where(is_inside, read(1, moved), read(0))
    a, b, c = [read(each, is_run=primitive >= 19) if each < len(operands) else None for each in range(3)]
    return {
        0: lambda: a,
        1: lambda: np.arange(math.prod(shape), dtype=dtype).reshape(shape),
        2: lambda: a + b,
        3: lambda: a - b,
        4: lambda: a * b,
        5: lambda: a / b if dtype == TYPES[0] else exactly(divide, dtype, a, b),
        6: lambda: np.sqrt(a),
        7: lambda: a < b,
        8: lambda: a == b,
        9: lambda: np.where(a != 0, b, c),
        10: lambda: convert(a, dtype),
        11: lambda: canonical(a).view(dtype),
        12: lambda: a << (b & (8 * dtype.itemsize - 1)),
        13: lambda: a >> (b & (8 * dtype.itemsize - 1)),
        14: lambda: a & b,
        15: lambda: a | b,
        16: lambda: a ^ b,
        19: lambda: a.sum(-1, np.int64),
        20: lambda: a.max(-1),
        21: lambda: (a.astype(np.int32) * b).sum(-1),
        22: lambda: np.where(b == points[axis][..., None], a, 0).sum(-1, np.int64),
    }[primitive]()


def execute(instruction, tensors):
    with np.errstate(all="ignore"):
        return canonical(np.asarray(evaluate(instruction, tensors), instruction.type))


def step(program, state, inputs):
    """Its trace, and its results."""
    trace = []
    tensors = [None, [trace], state, inputs]
    for instruction in program.body:
        trace.append(execute(instruction, tensors))
    return trace, [[execute(each, tensors) for each in bundle] for bundle in program.results]


# The stored job


@cache
def files():
    with tarfile.open(GOLDEN / "stored.tar.xz") as archive:
        return {Path(each.name).name: archive.extractfile(each).read() for each in archive if each.isfile()}


@cache
def catalogue():
    (cid,) = (name for name, stored in files().items() if name == cid_of(stored))
    return json.loads(content(files()[cid]))


def fetch(root):
    """By its CID, as from IPFS."""
    link = catalogue()[root.hex()]
    (stored,) = (each for each in files().values() if cid_of(each) == link["cid"])
    assert len(stored) == link["size"]
    return content(stored)


@cache
def program_at(root):
    return decode(Reader.program, fetch(root))


def bundle_at(root):
    (bundle,) = decode(Reader.bundles, fetch(root))
    return bundle


def plan():
    return decode(Reader.plan, fetch(bytes.fromhex(PINNED["plan"])))


def tasks():
    return [Task(*eth_abi.decode([TASK], each)[0]) for each in plan()]


def stages(task):
    return eth_abi.decode(["(bytes32,uint64)[]"], task.recipe)[0]


def file_root(data):
    return sha256(b"file:" + data).digest()


def test_the_plan_has_its_pinned_root():
    assert top([tagged(0, each) for each in plan()]).hex() == PINNED["plan"]
    assert [eth_abi.encode([TASK], [task]) for task in tasks()] == plan()
    assert [task.index for task in tasks()] == list(range(6))


def test_all_that_the_catalogue_lists_has_the_root_that_the_plan_or_the_manifest_gives():
    programs = {root for task in tasks() for root, _ in [*stages(task), (task.screen, 1)]} - {bytes(32)}
    bundles = {root for task in tasks() for root in task.roots} - {bytes(32)}
    manifest = (GOLDEN / "manifest.json").read_bytes()
    sizes = {bytes.fromhex(root[2:]): size for root, size in json.loads(manifest)["files"].values()}
    sizes[file_root(manifest)] = len(manifest)

    assert {root.hex() for root in (*programs, *bundles, *sizes)} == catalogue().keys() - {PINNED["plan"]}
    assert all(program_root(program_at(root)) == root for root in programs)
    assert all(bundle_root(bundle_at(root)) == root for root in bundles)
    assert all((file_root(fetch(root)), len(fetch(root))) == (root, size) for root, size in sizes.items())


def test_running_the_plan_gives_the_pinned_model():
    outputs = []
    for task in tasks():
        inputs = [
            outputs[word >> 16][word >> 8 & 255] if word & 3 == 2 else bundle_at(root)
            for word, root in zip(task.inputs, task.roots, strict=True)
        ]
        inputs, state = [*inputs, [np.ones(len(inputs), np.int8)]], []
        for root, steps in stages(task):
            for _ in range(steps):
                _, state = step(program_at(root), state, inputs)
        assert len(state) == task.outputs
        outputs.append(state)
    ((task, output),) = json.loads((GOLDEN / "manifest.json").read_text())["model"]
    assert f"0x{bundle_root(outputs[task][output]).hex()}" == PINNED["model"]


@pytest.mark.parametrize("path", sorted((TESTS / "vectors").glob("*.json")), ids=lambda path: path.stem)
def test_each_primitive_gives_its_vectors(path):
    cases = json.loads(path.read_text())
    assert cases
    for case in cases:
        instruction = decode(Reader.instruction, bytes.fromhex(case["instruction"]))
        inputs = decode(Reader.bundles, bytes.fromhex(case["inputs"]))
        assert execute(instruction, [None, None, None, inputs]).tobytes().hex() == case["result"]


def test_a_lanes_data_has_the_root_on_its_card():
    (bundle,) = decode(Reader.bundles, content((GOLDEN / "lane/data").read_bytes()))
    assert f"0x{bundle_root(bundle).hex()}" == json.loads((GOLDEN / "lane/card.json").read_text())["data_root"]


def test_a_sealed_value_has_its_name_and_one_tag():
    key, plain, sealed = bytes(range(32)), b"a sealed value", content((GOLDEN / "sealed").read_bytes(), transform=1)
    assert sealed[:16] == hmac.digest(hmac.digest(key, b"assay sealed names", "sha256"), plain, "sha256")[:16]
    assert len(sealed) == 16 + len(plain) + 16
