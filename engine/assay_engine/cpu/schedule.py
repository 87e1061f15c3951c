"""Turns a program into a list of kernels for one instruction set."""

from collections.abc import Container
from dataclasses import dataclass

from assay_engine.cpu.ir import CpuKernel
from assay_engine.cpu.products import product_kernel
from assay_engine.cpu.rows import row_kernel
from assay_engine.cpu.scatter import scatter_add_kernel
from assay_engine.cpu.target import Target
from assay_engine.cpu.transposes import transpose_kernel, transposed_rows_kernel
from assay_engine.isa import Op
from assay_engine.program import Program
from assay_engine.scheduler.fusion import Group
from assay_engine.scheduler.kernel_plan import KernelPlan, plan
from assay_engine.scheduler.rewrites import join_reductions
from assay_engine.scheduler.row_fusion import RowFuser

ALIGNMENT = 64


@dataclass(frozen=True)
class CpuSchedule(KernelPlan):
    """The kernels' places are in the numbering of the program as rewritten."""

    kernels: list[CpuKernel]


def schedule(program: Program, target: Target, threads: int) -> CpuSchedule:
    planned = plan(RowFuser(join_reductions(program)), ALIGNMENT)
    pairs = zip(planned.groups, map(set, planned.stored), strict=True)
    return CpuSchedule(**vars(planned), kernels=[_kernel(planned.program, *each, target, threads) for each in pairs])


def _kernel(program: Program, group: Group, stored: Container[int], target: Target, threads: int) -> CpuKernel:
    index = (group.staged or group.members)[0]
    instruction = program.instructions[index]
    if instruction.op is Op.DOT:
        return product_kernel(program, group, stored, target, threads)
    if group.width:
        return (transposed_rows_kernel if group.staged else row_kernel)(program, group, stored, target)
    return (scatter_add_kernel if instruction.op is Op.SCATTER_ADD else transpose_kernel)(instruction, index, target)
