from collections import Counter
from functools import cache

import pytest

from assay_engine.cpu import executable
from assay_engine.cpu.backend import CpuBackend
from assay_engine.cpu.schedule import schedule
from assay_engine.cpu.target import TARGETS, host_targets
from assay_engine.isa import Op
from assay_engine.reference import ReferenceBackend
from assay_engine.scheduler.fusion import ROW_REDUCTIONS
from assay_engine.scheduler.row_fusion import RowFuser, is_transpose
from assay_engine.validation import TYPINGS, validate
from helpers.random_programs import random_program

backend = cache(CpuBackend)


def differing(seed, large=False):
    """The targets and thread counts whose bits are not the interpreter's."""
    sample = random_program(seed, large)
    expected = sample.run(ReferenceBackend())
    setups = [(target, threads) for target in host_targets() for threads in (1, 2 + seed % 2)]
    return [(target.name, threads) for target, threads in setups if sample.run(backend(target, threads)) != expected]


def seeds(quick, full):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(quick, full))]


@pytest.mark.parametrize("seed", seeds(24, 200))
def test_small_programs_match_the_interpreter(seed, monkeypatch):
    # Threads then share kernels with fewer items than there are threads, and ones that end at once.
    monkeypatch.setattr(executable, "SHARED_WORK", 100 * (seed % 3))
    assert differing(seed) == []


@pytest.mark.parametrize("seed", seeds(4, 30))
def test_large_programs_match_the_interpreter(seed):
    assert differing(seed, large=True) == []


def test_large_programs_are_shared_between_threads():
    kernels = [
        each for seed in range(4) for each in schedule(random_program(seed, True).program, TARGETS[0], 2).kernels
    ]
    assert sum(each.items > 2 and each.work >= executable.SHARED_WORK for each in kernels) >= 10


def test_random_programs_are_valid_and_reach_every_kind_of_kernel():
    typings, seen = set(), Counter()
    for seed in range(300):
        program = random_program(seed).program
        validate(program)
        typings |= {(each.op, each.dtype, *(x.dtype for x in each.operands)) for each in program.instructions}
        seen["transposes"] += sum(map(is_transpose, program.body))
        for group in RowFuser(program).groups():
            reads = [read for index in group.members for read in program.instructions[index].trace_reads]
            inner = [program.body[read] for read in reads if read in group.members]
            seen["long chains"] += len(inner) >= 6
            seen["reductions read in their own kernel"] += any(each.op in ROW_REDUCTIONS for each in inner)

    assert typings == {(op, *typing) for op in Op for typing in TYPINGS[op]}
    assert min(seen.values()) >= 20, seen
