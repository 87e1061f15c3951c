"""Counts a task's work, memory and disk. Its pay and its deadlines follow from these counts."""

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from assay_engine.program import Program
from assay_engine.reference import interpreting_seconds
from assay_engine.validation import Cost, cost_of, signature_bytes
from assay_protocol.computation import Stages
from assay_protocol.contract_records import BASIS_POINTS
from assay_protocol.keeping import PLACES

OPERATIONS_PER_UNIT = 10**9
# An int8 product counts as one operation. Any other element costs about as much as this many of them.
_ELEMENT_OPERATIONS = 16
# Even an instruction with one element takes time to dispatch.
_INSTRUCTION_OPERATIONS = 10_000
# The memory of Python, the compiler and the interpreter's temporaries.
PROCESS_BYTES = 1 << 29
# A GiB for a month then costs as much as a quarter of an hour on one fast core.
_KEPT_BYTE_SECONDS_PER_UNIT = (2 << 20) * 3600
# So few bytes cost a keeper far less than its gas, for which it is paid twice over.
_FREE_KEPT_BYTES = 64 << 20

# Gas, rounded up from docs/measurements.md.
TASK_GAS, INPUT_GAS, AUDIT_GAS, DISPUTE_GAS = 160_000, 12_500, 220_000, 3_000_000
LEASE_GAS = 280_000
"""What a lease and its claim cost beyond one call that does both, with a settlement that no batch shares."""
SEAT_GAS = 420_000
"""To take a seat, report one claim as withheld, and leave."""
DEFENCE_GAS = 4_000_000
"""What a challenger prepays for, as in contracts/Disputes.sol."""
SAMPLE_GAS = 370_000
"""What its solver spends to draw and to conclude a claim's audit."""

JOIN_GAS, PROOF_GAS, ROUND_GAS = 210_000, 160_000, 280_000
"""To take a keeper's place, to answer a check, and to bring a round of the beacon to the chain."""

_costs: WeakKeyDictionary[Program, Cost] = WeakKeyDictionary()
_tracing_s: WeakKeyDictionary[Program, float] = WeakKeyDictionary()


@dataclass(frozen=True)
class Demand:
    """The work, memory and disk that a task needs."""

    work: int
    dispute_work: int
    """What one side replays in the longest dispute over it."""
    trace_s: float
    """What one recent core takes to trace its slowest step."""
    input_bytes: int
    output_bytes: int
    memory_bytes: int
    disk_bytes: int
    """Its inputs, checkpoints and outputs."""
    products: float = 0
    """The share of its work that is matrix products."""


def solver_gas(inputs: int, audit_rate: int, is_leased: bool = True, sharers: int = 1) -> int:
    """The average gas that a solver spends on a task, up to its settlement. `sharers` claims need one beacon round."""
    calls = TASK_GAS + LEASE_GAS * is_leased + INPUT_GAS * inputs
    return calls + ROUND_GAS // sharers + SAMPLE_GAS * audit_rate // BASIS_POINTS


def keeping_work(size_bytes: int, keep_s: int) -> int:
    """What it is worth, in units of work, for one keeper to go on serving a result."""
    return -(-max(size_bytes - _FREE_KEPT_BYTES, 0) * keep_s // _KEPT_BYTE_SECONDS_PER_UNIT)


def keeper_gas(checks: int) -> int:
    """The average gas that a keeper spends to take a place and answer so many checks. One round serves all keepers."""
    return JOIN_GAS + checks * PROOF_GAS + (checks + 1) * ROUND_GAS // PLACES


def units_of(stages: Stages) -> float:
    return sum(_units(program) * steps for program, steps in stages)


def products_share(stages: Stages) -> float:
    products = sum(_cost(program).products * steps for program, steps in stages) / OPERATIONS_PER_UNIT
    return products / units_of(stages) if products else 0


def demand_of(stages: Stages, segments: int) -> Demand:
    units = [_units(program) for program, _ in stages]
    work = units_of(stages)
    segment_steps = math.ceil(sum(steps for _, steps in stages) / segments)
    # A party that has lost its checkpoints replays up to the segment, and then narrows it.
    dispute_work = work + max(units) * 2 * segment_steps
    # Beside the step itself, a dispute keeps the agreed state and the one that it is advancing.
    memory_bytes = max(_cost(program).peak_bytes + 2 * signature_bytes(program.state) for program, _ in stages)
    results = [signature_bytes(program.result_signature) for program, _ in stages]
    input_bytes = signature_bytes(stages[0][0].inputs)
    disk_bytes = input_bytes + (segments - 1) * max(results) + results[-1]
    return Demand(
        work=math.ceil(work),
        dispute_work=math.ceil(dispute_work),
        trace_s=max(tracing_seconds(program) for program, _ in stages),
        input_bytes=input_bytes,
        output_bytes=results[-1],
        memory_bytes=memory_bytes + PROCESS_BYTES,
        disk_bytes=disk_bytes,
        products=products_share(stages),
    )


def tracing_seconds(program: Program) -> float:
    """About what one recent core takes to trace a step for a dispute, and to hash every value."""
    if program not in _tracing_s:
        _tracing_s[program] = interpreting_seconds(program)
    return _tracing_s[program]


def _cost(program: Program) -> Cost:
    if program not in _costs:
        _costs[program] = cost_of(program)
    return _costs[program]


def _units(program: Program) -> float:
    cost = _cost(program)
    overhead = _INSTRUCTION_OPERATIONS * len(program.instructions)
    return (cost.products + _ELEMENT_OPERATIONS * cost.elements + overhead) / OPERATIONS_PER_UNIT
