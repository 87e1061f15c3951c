"""A program's tensors in one numbering: its state, its inputs, its body, and then its results."""

from itertools import accumulate

from assay_engine.isa import Instruction, Operand, OperandSource
from assay_engine.program import Program


class Dataflow:
    """Body values that no result needs are left out."""

    def __init__(self, program: Program) -> None:
        program, _ = program.pruned()
        bundles = (*program.state, *program.inputs)
        starts = list(accumulate(map(len, bundles), initial=0))
        self._starts = {
            OperandSource.STATE: starts,
            OperandSource.INPUT: starts[len(program.state) :],
            OperandSource.TRACE: starts[-1:],
        }
        self._code = program.instructions
        self.specs = [*(spec for bundle in bundles for spec in bundle), *(each.spec for each in self._code)]
        self.sizes = [spec.size_bytes for spec in self.specs]
        self.state = range(starts[len(program.state)])
        self.inputs = range(self.state.stop, starts[-1])
        self.body = range(self.inputs.stop, self.inputs.stop + len(program.body))
        self.results = range(self.body.stop, len(self.specs))
        self.computed = range(self.body.start, self.results.stop)
        self.reads: list[list[int]] = [[] for _ in range(self.body.start)]
        self.reads += [
            [self.number(x) for x in each.operands if x.source is not OperandSource.LITERAL] for each in self._code
        ]
        loops = program.result_signature == program.state
        self.replaces = dict(zip(self.results, self.state, strict=True)) if loops else {}
        """For each result, the tensor of the state that it is in the next step."""

    def number(self, operand: Operand) -> int:
        return self._starts[operand.source][operand.bundle] + operand.index

    def instruction(self, tensor: int) -> Instruction:
        return self._code[tensor - self.body.start]
