// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {IReferee, Statement, Verdict, Witness} from "../interfaces/IReferee.sol";
import {Merkle} from "../libraries/Merkle.sol";
import {Commitments, OperandProof} from "./Evidence.sol";
import {DType, Instruction, Isa, Spec} from "./Isa.sol";
import {Primitives} from "./Primitives.sol";
import {Roots} from "./Roots.sol";
import {Run, Runs} from "./Runs.sol";

/// @notice Narrows a disputed segment to one element of one instruction, and recomputes it.
/// @dev An honest challenger always points at the first thing that it rejects, so by the end everything that the
/// element reads is agreed. An honest defender's commitments are right everywhere, wherever it is led.
contract Referee is IReferee {
    /// @notice What is in dispute, and so what the defender opens next.
    enum Phase {
        Steps, // several steps: the states between them
        Step, // one step: its program, its trace and its result bundles
        List, // the trace or one bundle: the top of its tree
        Instructions, // part of that tree
        Tensor, // one instruction's result: the instruction, and the top of its tree
        Chunks, // part of that tree
        Chunk, // one chunk: its bytes
        Element // one element: the operands that it reads
    }

    /// @notice A recipe is a list of these: a program, and how many steps it runs for.
    struct Stage {
        bytes32 program;
        uint64 steps;
    }

    struct Position {
        Phase phase;
        // The steps, instructions or chunks in dispute, and the hash over the last two kinds.
        uint256 start;
        uint256 count;
        bytes32 node;
        // The defender's last opening.
        bytes32[] children;
        bytes chunk;
        // What the disputed steps start from, and claim to end in.
        Commitments roots;
        bytes32 result;
        Stage[] stages;
        Witness witness;
        uint256 witnessStep;
        // Found on the way down.
        bytes32 code;
        uint256[] sizes;
        uint256 index;
        bytes instruction;
        uint256 claimed;
    }

    /// @notice The instruction set, commitments and moves that these rules are for. A node plays only those it knows.
    uint256 public constant RUNTIME = 1;

    uint256 internal constant FAN_OUT = 16;

    error NoSuchSegment();
    error NoSuchChild();
    error WrongOpening();

    /// @inheritdoc IReferee
    function start(Statement calldata statement, uint256 segment, Witness calldata witness)
        external
        pure
        returns (bytes memory)
    {
        Position memory p;
        p.stages = abi.decode(statement.recipe, (Stage[]));
        uint256 steps;
        for (uint256 i; i < p.stages.length; ++i) {
            steps += p.stages[i].steps;
        }
        uint256 segments = statement.checkpoints.length + 1;
        if (segment >= segments || segments > steps) revert NoSuchSegment();

        p.start = segment * steps / segments;
        p.count = (segment + 1) * steps / segments - p.start;
        p.phase = p.count == 1 ? Phase.Step : Phase.Steps;
        p.roots.inputs = _inputsRoot(statement);
        p.roots.state = segment == 0 ? Roots.list(new bytes32[](0)) : statement.checkpoints[segment - 1];
        p.result = segment + 1 == segments ? Roots.list(statement.outputs) : statement.checkpoints[segment];
        (p.witness, p.witnessStep) = (witness, _witnessStep(p.stages, p.start, p.start + p.count));
        return abi.encode(p);
    }

    /// @inheritdoc IReferee
    function open(bytes calldata position, bytes calldata opening) external pure returns (bytes memory, Verdict) {
        Position memory p = abi.decode(position, (Position));
        if (p.phase == Phase.Element) {
            uint256 bits = recompute(p.instruction, p.start, p.roots, abi.decode(opening, (OperandProof[])));
            return (abi.encode(p.claimed, bits), bits == p.claimed ? Verdict.Right : Verdict.Wrong);
        }

        if (p.phase == Phase.Steps) _openSteps(p, opening);
        else if (p.phase == Phase.Step) _openStep(p, opening);
        else if (p.phase == Phase.Tensor) _openTensor(p, opening);
        else if (p.phase == Phase.Chunk) _openChunk(p, opening);
        else _openTree(p, opening);
        return (abi.encode(p), Verdict.Undecided);
    }

    /// @inheritdoc IReferee
    function pick(bytes calldata position, uint256 child) external pure returns (bytes memory) {
        Position memory p = abi.decode(position, (Position));
        if (p.phase == Phase.Steps) _pickSteps(p, child);
        else if (p.phase == Phase.Step) _pickList(p, child);
        else if (p.phase == Phase.Chunk) _pickElement(p, child);
        else _pickSubtree(p, child);
        delete p.children;
        delete p.chunk;
        return abi.encode(p);
    }

    /// @notice The bits of one element of an instruction's result, from operands proved against `roots`.
    function recompute(
        bytes memory instruction,
        uint256 element,
        Commitments memory roots,
        OperandProof[] memory proofs
    ) public pure returns (uint256) {
        return Primitives.compute(Isa.decodeInstruction(instruction), element, roots, proofs);
    }

    // The defender's moves

    function _openSteps(Position memory p, bytes calldata opening) private pure {
        p.children = abi.decode(opening, (bytes32[]));
        _require(p.children.length + 1 == _childCount(p.count));
    }

    function _openStep(Position memory p, bytes calldata opening) private pure {
        bytes32 signature;
        bytes32[] memory witnessPath;
        (signature, p.code, p.sizes, p.children, witnessPath) =
            abi.decode(opening, (bytes32, bytes32, uint256[], bytes32[], bytes32[]));
        _require(Roots.program(signature, p.code, p.sizes) == _programAt(p.stages, p.start));
        _require(p.children.length == p.sizes.length);

        // The first child is the trace. The rest are the state that this step was already claimed to end in.
        p.roots.trace = p.children[0];
        bytes32[] memory bundles = new bytes32[](p.children.length - 1);
        for (uint256 i; i < bundles.length; ++i) {
            bundles[i] = p.children[i + 1];
        }
        _require(Roots.list(bundles) == p.result);

        if (p.witness.exists && p.start == p.witnessStep) {
            uint256 index = uint256(p.witness.seed) % p.sizes[0];
            _require(Roots.listWith(p.witness.root, index, p.sizes[0], witnessPath) == p.roots.trace);
        }
        delete p.stages;
        delete p.witness;
    }

    function _openTree(Position memory p, bytes calldata opening) private pure {
        bytes32 top = _adopt(p, abi.decode(opening, (bytes32[])));
        _require((p.phase == Phase.List ? Roots.list(p.count, top) : top) == p.node);
    }

    function _openTensor(Position memory p, bytes calldata opening) private pure {
        (bytes memory instruction, bytes32[] memory path, bytes32[] memory children) =
            abi.decode(opening, (bytes, bytes32[], bytes32[]));
        _require(Merkle.climb(Merkle.leaf(instruction), p.index, _sum(p.sizes, p.sizes.length), path) == p.code);

        // The instruction, not the defender, says what type and shape the tensor has.
        Spec memory spec = Isa.decodeInstruction(instruction).result;
        (p.instruction, p.start, p.count) = (instruction, 0, Math.ceilDiv(Isa.sizeBytes(spec), Roots.CHUNK_BYTES));
        _require(Roots.tensor(Isa.encode(spec), _adopt(p, children)) == p.node);
        delete p.sizes;
    }

    function _openChunk(Position memory p, bytes calldata opening) private pure {
        uint256 remaining = Isa.sizeBytes(Isa.decodeInstruction(p.instruction).result) - p.start * Roots.CHUNK_BYTES;
        _require(opening.length == Math.min(remaining, Roots.CHUNK_BYTES) && Merkle.leaf(opening) == p.node);
        p.chunk = opening;
    }

    function _adopt(Position memory p, bytes32[] memory children) private pure returns (bytes32 top) {
        _require(children.length == _childCount(p.count));
        p.children = children;
        return Merkle.fold(children);
    }

    // The challenger's moves

    function _pickSteps(Position memory p, uint256 child) private pure {
        _narrow(p, child);
        if (child > 0) p.roots.state = p.children[child - 1];
        if (child < p.children.length) p.result = p.children[child];
        if (p.count == 1) p.phase = Phase.Step;
    }

    function _pickList(Position memory p, uint256 child) private pure {
        if (child >= p.children.length) revert NoSuchChild();
        (p.phase, p.node, p.start, p.count) = (Phase.List, p.children[child], _sum(p.sizes, child), p.sizes[child]);
    }

    function _pickSubtree(Position memory p, uint256 child) private pure {
        _narrow(p, child);
        p.node = p.children[child];
        if (p.phase >= Phase.Tensor) p.phase = p.count == 1 ? Phase.Chunk : Phase.Chunks;
        else (p.phase, p.index) = (p.count == 1 ? Phase.Tensor : Phase.Instructions, p.start);
    }

    function _pickElement(Position memory p, uint256 child) private pure {
        DType dtype = Isa.decodeInstruction(p.instruction).result.dtype;
        uint256 size = Isa.sizeBytes(dtype);
        if (child >= p.chunk.length / size) revert NoSuchChild();
        p.claimed = Primitives.wrap(Runs.get(Run(p.chunk, 0, size), child), dtype);
        (p.phase, p.start) = (Phase.Element, p.start * (Roots.CHUNK_BYTES / size) + child);
    }

    function _narrow(Position memory p, uint256 child) private pure {
        if (child >= _childCount(p.count)) revert NoSuchChild();
        uint256 span = _span(p.count);
        (p.start, p.count) = (p.start + child * span, Math.min(span, p.count - child * span));
    }

    // Shapes

    /// @dev How much each child covers. A power of two, so the children are whole subtrees.
    function _span(uint256 count) private pure returns (uint256 span) {
        for (span = 1; span * FAN_OUT < count;) {
            span *= FAN_OUT;
        }
    }

    function _childCount(uint256 count) private pure returns (uint256) {
        return Math.ceilDiv(count, _span(count));
    }

    function _sum(uint256[] memory sizes, uint256 end) private pure returns (uint256 total) {
        for (uint256 i; i < end; ++i) {
            total += sizes[i];
        }
    }

    /// @dev The last step of the stage that runs longest in the segment. A short closing stage would not do: its
    /// values can be worked out from the published outputs.
    function _witnessStep(Stage[] memory stages, uint256 from, uint256 to) private pure returns (uint256 step) {
        (uint256 first, uint256 longest) = (0, 1);
        for (uint256 i; i < stages.length; ++i) {
            uint256 end = Math.min(first + stages[i].steps, to);
            uint256 length = Math.saturatingSub(end, Math.max(first, from));
            if (length >= longest) (longest, step) = (length, end - 1);
            first += stages[i].steps;
        }
    }

    function _programAt(Stage[] memory stages, uint256 step) private pure returns (bytes32) {
        uint256 i;
        for (; step >= stages[i].steps; ++i) {
            step -= stages[i].steps;
        }
        return stages[i].program;
    }

    /// @dev Programs see the task's inputs and then one more bundle: an i8 tensor of the presence bits.
    function _inputsRoot(Statement calldata statement) private pure returns (bytes32) {
        uint256 count = statement.inputs.length;
        bytes32[] memory bundles = new bytes32[](count + 1);
        bytes memory flags = new bytes(count);
        for (uint256 i; i < count; ++i) {
            bundles[i] = statement.inputs[i];
            flags[i] = bytes1(uint8((statement.presence >> i) & 1));
        }
        bytes memory spec = abi.encodePacked(uint8(DType.I8), uint8(1), uint64(count));
        bundles[count] = Roots.list(1, Roots.tensor(spec, Merkle.leaf(flags)));
        return Roots.list(bundles);
    }

    function _require(bool matches) private pure {
        if (!matches) revert WrongOpening();
    }
}
