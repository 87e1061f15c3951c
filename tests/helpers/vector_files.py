"""Reads the shared vectors that scripts/write_vectors.py writes."""

import json

import numpy as np

from assay_engine.edge_cases import Case
from assay_engine.encoding import decode_bundles, decode_instruction
from assay_engine.isa import Op
from assay_engine.tensor import Array
from helpers.paths import ROOT

FOLDER = ROOT / "tests" / "vectors"


def load(op: Op) -> list[tuple[Case, Array]]:
    """Each case of a primitive, with its expected result."""
    return [_decode(entry) for entry in json.loads((FOLDER / f"{op.name.lower()}.json").read_text())]


def _decode(entry: dict[str, str]) -> tuple[Case, Array]:
    instruction = decode_instruction(bytes.fromhex(entry["instruction"]))
    tensors = [tensor for bundle in decode_bundles(bytes.fromhex(entry["inputs"])) for tensor in bundle]
    result = np.frombuffer(bytes.fromhex(entry["result"]), instruction.dtype.numpy).reshape(instruction.shape)
    return Case(instruction, tensors), result
