"""Runs a program on a torch device one instruction at a time, and lets go of each value after its last use."""

import torch

from assay_engine.eager.floats import NATIVE, Floats
from assay_engine.eager.primitives import canonical, evaluate
from assay_engine.eager.resident import STORAGE, Memory, ResidentBackend, Step
from assay_engine.isa import OperandSource, name_of, traced
from assay_engine.program import Program
from assay_engine.tensor import DType


def gpu() -> torch.device | None:
    """The accelerator that this build of torch can use here, of any make."""
    return torch.accelerator.current_accelerator(check_available=True)


class TorchBackend(ResidentBackend):
    def __init__(self, device: torch.device, floats: Floats = NATIVE) -> None:
        super().__init__(device)
        self.floats = floats

    def _compile(self, program: Program) -> Step:
        code, body_size, last_reads = program.instructions, len(program.body), program.last_reads
        device, floats = self.device, self.floats
        # Literals live on the device, as CUDA divides by a number from the host through its reciprocal.
        literals = {
            operand: torch.tensor([operand.signed_bits], dtype=STORAGE[operand.dtype], device=device)
            for operand in {each for instruction in code for each in instruction.operands}
            if operand.source is OperandSource.LITERAL
        }

        def step(memory: Memory) -> None:
            for index, instruction in enumerate(code):
                tensors = [
                    literals[each] if each.source is OperandSource.LITERAL else memory[name_of(each)]
                    for each in instruction.operands
                ]
                memory[traced(index)] = evaluate(instruction, tensors, floats, device)
                # Only a bitcast or a result can show the bits of a NaN.
                if index >= body_size and instruction.dtype is DType.F32:
                    memory[traced(index)] = canonical(memory[traced(index)])
                for dead in last_reads[index]:
                    del memory[traced(dead)]

        return step
