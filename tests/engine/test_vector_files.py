import subprocess
import sys

import pytest

from assay_engine.cpu.backend import CpuBackend
from assay_engine.cpu.target import host_targets
from assay_engine.isa import Op
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import Spec
from assay_engine.validation import TYPINGS, validate
from helpers.paths import ROOT
from helpers.vector_files import FOLDER, load

SCRIPT = ROOT / "scripts" / "write_vectors.py"


@pytest.fixture(scope="module", params=[None, *host_targets()], ids=lambda each: each.name if each else "reference")
def backend(request):
    return CpuBackend(request.param) if request.param else ReferenceBackend()


@pytest.mark.parametrize("op", Op, ids=lambda op: op.name)
def test_every_back_end_gives_the_stored_bits(backend, op):
    for case, expected in load(op):
        ((actual,),) = backend.run(case.program, [], case.inputs)
        assert (Spec.of(actual), actual.tobytes()) == (Spec.of(expected), expected.tobytes()), case.instruction


@pytest.mark.parametrize("op", Op, ids=lambda op: op.name)
def test_the_vectors_are_valid_and_cover_every_typing(op):
    typings = set()
    for case, _ in load(op):
        validate(case.program)
        assert case.instruction.op is op
        typings.add((case.instruction.dtype, *(operand.dtype for operand in case.instruction.operands)))
    assert typings == set(TYPINGS[op])


def test_the_files_are_what_the_script_writes(tmp_path):
    subprocess.run([sys.executable, SCRIPT, tmp_path], check=True)

    written, stored = ({path.name: path.read_bytes() for path in each.glob("*.json")} for each in (tmp_path, FOLDER))
    assert sorted(written) == sorted(stored)
    assert [name for name in stored if stored[name] != written[name]] == []
