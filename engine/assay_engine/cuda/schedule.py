"""Turns a program into kernel calls on one block of a GPU's memory. This needs no GPU."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from assay_engine.cuda.groups import GroupWork
from assay_engine.cuda.rows import row_kernel
from assay_engine.cuda.scatter import scatter_add_kernel
from assay_engine.cuda.source import ALIGNMENT, CudaAddress, CudaKernel, KernelCall, Layout
from assay_engine.cuda.tiles import Tiling
from assay_engine.cuda.tilings import tilings
from assay_engine.isa import Instruction, Name, Op, Operand, OperandSource, name_of, traced
from assay_engine.program import Program, with_operands
from assay_engine.scheduler.arena import rounded_up
from assay_engine.scheduler.kernel_plan import plan
from assay_engine.scheduler.products import fold_transposes, roll_products
from assay_engine.scheduler.rematerialise import rematerialise
from assay_engine.scheduler.rewrites import join_reductions, join_runs
from assay_engine.scheduler.tile_fusion import TileFuser
from assay_engine.tensor import Signature, Spec

TENSOR_ALIGNMENT = 256
# For this many kernels after its last read, a small place is left empty, so that they can run beside that read.
LINGER = 16


@dataclass(frozen=True)
class ScheduleStage:
    work: GroupWork
    call: KernelCall

    def tiled(self, tiling: Tiling) -> "ScheduleStage":
        return ScheduleStage(self.work, row_kernel(self.work, tiling))


@dataclass(frozen=True)
class CudaSchedule:
    """The block holds the state, the results that cannot overwrite it, the inputs that are read, and the arena."""

    stages: Sequence[ScheduleStage]
    places: Layout
    results: Sequence[Sequence[tuple[int, Spec]]]
    """Where a step leaves them. If they can be its next state, that is where it finds the state."""
    copies: Sequence[tuple[Name, Name]]
    """The results that are moved there at the end of each step, each with the state that it replaces."""
    size_bytes: int

    @cached_property
    def calls(self) -> list[tuple[KernelCall, Sequence[Name]]]:
        """With the tensors that each writes."""
        calls: list[tuple[KernelCall, Sequence[Name]]] = []
        for stage in self.stages:
            written = list(map(traced, stage.work.stored))
            if stage.work.is_scatter:
                calls.append((filled(written[0], self.places[written[0]][1], None), written))
            calls.append((stage.call, written))
        return calls + [(filled(state, self.places[state][1], result), [state]) for result, state in self.copies]

    @property
    def bytes_moved(self) -> int:
        zeroed = (stage.work.code[stage.work.stored[0]].spec for stage in self.stages if stage.work.is_scatter)
        copied = (self.places[state][1] for _, state in self.copies)
        extra = sum(each.size_bytes for each in zeroed) + sum(2 * each.size_bytes for each in copied)
        return extra + sum(stage.work.bytes_moved for stage in self.stages)


def schedule(program: Program) -> CudaSchedule:
    program = rematerialise(fold_transposes(roll_products(join_runs(join_reductions(program)))))
    planned = plan(TileFuser(program), TENSOR_ALIGNMENT, LINGER)
    works = [GroupWork(program, group, stored) for group, stored in zip(planned.groups, planned.stored, strict=True)]
    state, read = dict(_named(OperandSource.STATE, program.state)), {name for work in works for name in work.reads}
    results = {
        traced(index): each.spec for index, each in enumerate(program.instructions) if index >= len(program.body)
    }
    replaced = dict(zip(results, state, strict=False))
    in_place = {name for name, may in zip(results, planned.in_place, strict=True) if may}
    apart = {name: spec for name, spec in results.items() if name not in in_place}
    inputs = {name: spec for name, spec in _named(OperandSource.INPUT, program.inputs) if name in read}
    places, start = laid_out(state | apart | inputs)
    places |= {name: places[replaced[name]] for name in in_place}
    places |= {
        traced(index): (start + offset, program.body[index].spec) for index, offset in planned.arena_offsets.items()
    }
    repeats = program.result_signature == program.state
    ends = iter(state if repeats else results)
    return CudaSchedule(
        stages=[ScheduleStage(work, _call(work)) for work in works],
        places=places,
        results=[[places[next(ends)] for _ in bundle] for bundle in program.results],
        copies=[(name, replaced[name]) for name in apart if repeats],
        size_bytes=start + planned.arena_bytes,
    )


def laid_out(specs: Mapping[Name, Spec]) -> tuple[dict[Name, tuple[int, Spec]], int]:
    """Each tensor's place when they lie one after another, and the bytes that they take."""
    places, offset = {}, 0
    for name, spec in specs.items():
        places[name] = offset, spec
        offset += rounded_up(spec.size_bytes, TENSOR_ALIGNMENT)
    return places, offset


def lone_call(instruction: Instruction, specs: Sequence[Spec | None], result: Name) -> KernelCall:
    """One instruction with nothing fused, given the spec behind each operand. Any NaN that it writes is canonical."""
    operands, moved = [], {traced(0): CudaAddress(result, 0)}
    for at, x in enumerate(instruction.operands):
        if x.source is OperandSource.LITERAL:
            operands.append(x)
            continue
        # Instructions that differ only in where their operands start then have one form.
        skipped = x.offset // ALIGNMENT * ALIGNMENT
        operands.append(Operand(OperandSource.INPUT, x.dtype, 0, at, x.offset - skipped, x.strides))
        moved[OperandSource.INPUT, 0, at] = CudaAddress(name_of(x), skipped * x.dtype.size_bytes)
    call = _call_of_form(with_operands(instruction, operands), tuple(each or instruction.spec for each in specs))
    places = [CudaAddress(moved[name].tensor, moved[name].offset_bytes + offset) for name, offset in call.places]
    return replace(call, places=tuple(places))


def filled(target: Name, spec: Spec, source: Name | None) -> KernelCall:
    """The call that copies a result to `target`, or else zeros."""
    zero = Operand(OperandSource.LITERAL, spec.dtype, 0, 0, 0, (0,))
    operand = Operand(source[0], spec.dtype, *source[1:], 0, (1,)) if source else zero
    return lone_call(Instruction(Op.COPY, spec.dtype, (spec.count,), (operand,)), [spec], target)


def kernels_of(calls: Sequence[tuple[KernelCall, object]]) -> list[CudaKernel]:
    return list(dict.fromkeys(call.kernel for call, _ in calls))


@lru_cache(maxsize=1 << 12)
def _call_of_form(instruction: Instruction, specs: tuple[Spec, ...]) -> KernelCall:
    program = Program((), (specs,), (), ((instruction,),))
    (group,) = TileFuser(program).groups()
    return _call(GroupWork(program, group, [0]))


def _call(work: GroupWork) -> KernelCall:
    return scatter_add_kernel(work) if work.is_scatter else row_kernel(work, tilings(work)[0])


def _named(source: OperandSource, signature: Signature) -> Iterator[tuple[Name, Spec]]:
    return (((source, at, index), spec) for at, specs in enumerate(signature) for index, spec in enumerate(specs))
