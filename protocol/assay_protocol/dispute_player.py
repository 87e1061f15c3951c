"""Computes the defender's and the challenger's moves in the bisection of a segment, by running it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import eth_abi

from assay_engine.commitments import ProgramCommitment, chunk_hashes, list_root, state_root
from assay_engine.encoding import encode_instruction
from assay_engine.merkle import CHUNK_BYTES, Root, Tree
from assay_engine.reference import Executed, tensor_behind
from assay_engine.tensor import Bundles, raw_bytes
from assay_protocol.claims import witness_index
from assay_protocol.computation import Computation, Machine
from assay_protocol.dispute_position import DisputePosition, Phase, span_of
from assay_protocol.evidence import PROOFS_ABI, Commitments, prove_operands


class Player:
    """Each method takes a dispute's positions and answers the last. The earlier ones say which step it is in."""

    def __init__(self, machine: Machine, computation: Computation, first_step: int, state: Bundles) -> None:
        self._machine, self._computation = machine, computation
        self._first = self._latest = first_step, state
        self._step: _Step | None = None

    def open(self, history: Sequence[DisputePosition]) -> bytes:
        """The defender's move."""
        position = history[-1]
        if position.phase is Phase.STEPS:
            return eth_abi.encode(["bytes32[]"], [self._states_within(position)])
        step = self._step_of(history)
        match position.phase:
            case Phase.STEP:
                return step.opening(position.witness.seed if position.witness else None)
            case Phase.TENSOR:
                instruction = encode_instruction(step.program.instructions[position.index])
                parts = [instruction, step.code.instructions.proof(position.index), step.children(position)]
                return eth_abi.encode(["bytes", "bytes32[]", "bytes32[]"], parts)
            case Phase.CHUNK:
                return step.chunk(position)
            case Phase.ELEMENT:
                return step.evidence(position)
            case _:
                return eth_abi.encode(["bytes32[]"], [step.children(position)])

    def pick(self, history: Sequence[DisputePosition]) -> int:
        """The challenger's move: the first child that differs. If none does, the fault can only be in the last."""
        position = history[-1]
        if position.phase is Phase.STEPS:
            return self._pick_steps(position)
        step = self._step_of(history)
        if position.phase is Phase.CHUNK:
            size = step.program.instructions[position.index].dtype.size_bytes
            return _first_difference(step.chunk(position), position.chunk, len(position.chunk) - 1) // size
        return _first_difference(step.children(position), position.children, len(position.children) - 1)

    def _pick_steps(self, position: DisputePosition) -> int:
        last = len(position.children)
        child = _first_difference(self._states_within(position), position.children, last)
        witnessed = (position.witness.step - position.start) // span_of(position.count) if position.witness else last
        if child < last or witnessed == last:
            return child
        # If the steps end where they should too, all that is left to be false is the witness.
        return witnessed if state_root(self._state_at(position.start + position.count)) == position.result else last

    def _state_at(self, step: int) -> Bundles:
        # A reorganisation can send a dispute back.
        start, state = self._latest if self._latest[0] <= step else self._first
        self._latest = step, self._machine.advance(self._computation, state, range(start, step))
        return self._latest[1]

    def _states_within(self, position: DisputePosition) -> list[Root]:
        state, roots = self._state_at(position.start), []
        for start, stop in pairwise(range(position.start, position.start + position.count, span_of(position.count))):
            state = self._machine.advance(self._computation, state, range(start, stop))
            roots.append(state_root(state))
        return roots

    def _step_of(self, history: Sequence[DisputePosition]) -> "_Step":
        number = next(position.start for position in history if position.phase is Phase.STEP)
        if self._step is None or self._step.number != number:
            self._step = _Step(self._machine, self._computation, self._state_at(number), number)
        return self._step


class _Step:
    """Keeps the root of every value in one step, and the values themselves of one instruction."""

    def __init__(self, machine: Machine, computation: Computation, state: Bundles, number: int) -> None:
        self._machine, self._computation, self._state, self.number = machine, computation, state, number
        self.program = computation.program_at(number)
        self.code = ProgramCommitment.of(self.program)
        self._bounds = list(pairwise(accumulate(self.code.sizes, initial=0)))
        self._held: Executed | None = None

    @cached_property
    def _lists(self) -> list[list[Root]]:
        """The roots of the trace, then of each result bundle."""
        roots = [each.root for each in self._machine.trace(self._computation, self._state, self.number)]
        return [roots[start:stop] for start, stop in self._bounds]

    def opening(self, witness_seed: bytes | None) -> bytes:
        trace = self._lists[0]
        path = Tree(trace).proof(witness_index(witness_seed, len(trace))) if witness_seed else []
        parts = [self.code.signature, self.code.instructions.top, self.code.sizes, self._list_roots(), path]
        return eth_abi.encode(["bytes32", "bytes32", "uint256[]", "bytes32[]", "bytes32[]"], parts)

    def children(self, position: DisputePosition) -> list[Root]:
        if position.phase is Phase.STEP:
            return self._list_roots()
        start, count = position.start, position.count
        if position.phase in (Phase.LIST, Phase.INSTRUCTIONS):
            number, first = next((n, first) for n, (first, stop) in enumerate(self._bounds) if start < stop)
            return Tree(self._lists[number]).subtrees(start - first, count, span_of(count))
        chunks = chunk_hashes(self._executed(position.index).result)
        if position.phase is Phase.TENSOR:
            start, count = 0, len(chunks)
        return Tree(chunks).subtrees(start, count, span_of(count))

    def chunk(self, position: DisputePosition) -> bytes:
        data = raw_bytes(self._executed(position.index).result)
        return bytes(data[position.start * CHUNK_BYTES : (position.start + 1) * CHUNK_BYTES])

    def evidence(self, position: DisputePosition) -> bytes:
        commitments = Commitments.of(self._lists[0], self._state, self._computation.inputs)
        instruction, tensors = self.program.instructions[position.index], self._executed(position.index).tensors
        return eth_abi.encode([PROOFS_ABI], [prove_operands(instruction, tensors, position.start, commitments)])

    def _list_roots(self) -> list[Root]:
        return [list_root(roots) for roots in self._lists]

    def _executed(self, index: int) -> Executed:
        if self._held is None or self._held.index != index:
            self._held = self._execute(index)
        return self._held

    def _execute(self, index: int) -> Executed:
        instruction = self.program.instructions[index]
        wanted = [index, *instruction.trace_reads]
        result, *traced = self._machine.probe(self._computation, self._state, self.number, wanted)
        values = dict(zip(instruction.trace_reads, traced, strict=True))
        tensors = [tensor_behind(each, values, self._state, self._computation.inputs) for each in instruction.operands]
        return Executed(index, tensors, result)


def _first_difference(ours: Sequence[object], theirs: Sequence[object], otherwise: int) -> int:
    return next((index for index, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b), otherwise)
