// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Commitments, Evidence, OperandProof} from "./Evidence.sol";
import {Float32} from "./Float32.sol";
import {DType, Instruction, Isa, Op, Operand, Source} from "./Isa.sol";
import {Run, Runs} from "./Runs.sol";

/// @notice One element of one instruction, computed as assay_engine/reference.py defines it.
library Primitives {
    using Runs for Run;

    struct Work {
        Instruction instruction;
        uint256[] coordinates;
        Commitments roots;
        OperandProof[] proofs;
    }

    /// @param proofs One for each operand. Those of literals, and of operands that go unread, are ignored.
    /// @return The bits of element `element` of the result, in row-major order.
    function compute(
        Instruction memory instruction,
        uint256 element,
        Commitments memory roots,
        OperandProof[] memory proofs
    ) internal pure returns (uint256) {
        Work memory work = Work(instruction, _coordinates(instruction.result.shape, element), roots, proofs);
        DType dtype = instruction.result.dtype;
        uint256 bits = wrap(instruction.op == Op.Iota ? int256(element) : _value(work), dtype);
        return dtype == DType.F32 ? Float32.canonical(bits) : bits;
    }

    /// @notice The low bits of `value` that fit the type.
    function wrap(int256 value, DType dtype) internal pure returns (uint256) {
        return uint256(value) % 256 ** Isa.sizeBytes(dtype);
    }

    function _value(Work memory work) private pure returns (int256) {
        Instruction memory instruction = work.instruction;
        (Op op, uint256 extent) = (instruction.op, instruction.extent);
        if (op == Op.Copy) return _read(work, 0);
        if (op == Op.Select) return _read(work, 0) != 0 ? _read(work, 1) : _read(work, 2);
        if (op == Op.Gather) return _gather(work);
        if (op == Op.Update) return _update(work);
        if (op == Op.Sum) return _run(work, 0).sum(extent);
        if (op == Op.Max) return _run(work, 0).max(extent);
        if (op == Op.Dot) return _run(work, 0).dot(_run(work, 1), extent);
        if (op == Op.ScatterAdd) {
            return _run(work, 0).sumWhere(_run(work, 1), extent, work.coordinates[instruction.axis]);
        }

        DType from = instruction.operands[0].dtype;
        int256 a = _read(work, 0);
        int256 b = instruction.operands.length > 1 ? _read(work, 1) : int256(0);
        if (from == DType.F32) return _onFloats(op, instruction.result.dtype, wrap(a, from), wrap(b, from));
        return _onIntegers(op, instruction.result.dtype, a, b);
    }

    function _onFloats(Op op, DType result, uint256 a, uint256 b) private pure returns (int256) {
        if (op == Op.Add) return int256(Float32.add(a, b));
        if (op == Op.Sub) return int256(Float32.sub(a, b));
        if (op == Op.Mul) return int256(Float32.mul(a, b));
        if (op == Op.Div) return int256(Float32.div(a, b));
        if (op == Op.Sqrt) return int256(Float32.sqrt(a));
        if (op == Op.Less) return _flag(Float32.less(a, b));
        if (op == Op.Equal) return _flag(Float32.equal(a, b));
        if (op == Op.Convert) return Float32.toInt(a, 8 * Isa.sizeBytes(result));
        if (op == Op.Bitcast) return int256(Float32.canonical(a));
        revert Isa.Malformed();
    }

    /// @dev Exact in 256 bits; the caller wraps the result.
    function _onIntegers(Op op, DType result, int256 a, int256 b) private pure returns (int256) {
        if (op == Op.Add) return a + b;
        if (op == Op.Sub) return a - b;
        if (op == Op.Mul) return a * b;
        if (op == Op.Div) return b == 0 ? int256(0) : a / b;
        if (op == Op.Less) return _flag(a < b);
        if (op == Op.Equal) return _flag(a == b);
        if (op == Op.Convert) return result == DType.F32 ? int256(Float32.fromInt(a)) : a;
        if (op == Op.Bitcast) return a;
        if (op == Op.ShiftLeft) return a << (uint256(b) % (8 * Isa.sizeBytes(result)));
        if (op == Op.ShiftRight) return a >> (uint256(b) % (8 * Isa.sizeBytes(result)));
        if (op == Op.And) return a & b;
        if (op == Op.Or) return a | b;
        if (op == Op.Xor) return a ^ b;
        revert Isa.Malformed();
    }

    function _gather(Work memory work) private pure returns (int256) {
        int256 index = _read(work, 1);
        if (index < 0 || uint256(index) >= work.instruction.extent) return 0;
        return _prove(work, 0, _address(work, 0) + uint256(index) * work.instruction.pitch, 1).get(0);
    }

    function _update(Work memory work) private pure returns (int256) {
        uint256 axis = work.instruction.axis;
        int256 within = int256(work.coordinates[axis]) - _read(work, 2);
        if (within < 0 || uint256(within) >= work.instruction.extent) return _read(work, 0);
        work.coordinates[axis] = uint256(within);
        return _read(work, 1);
    }

    function _read(Work memory work, uint256 position) private pure returns (int256) {
        Operand memory operand = work.instruction.operands[position];
        if (operand.source != Source.Literal) return _prove(work, position, _address(work, position), 1).get(0);
        uint256 unusedBits = 256 - 8 * Isa.sizeBytes(operand.dtype);
        return int256(operand.offset << unusedBits) >> unusedBits;
    }

    function _run(Work memory work, uint256 position) private pure returns (Run memory) {
        return _prove(work, position, _address(work, position), work.instruction.extent);
    }

    function _prove(Work memory work, uint256 position, uint256 first, uint256 count)
        private
        pure
        returns (Run memory)
    {
        return Evidence.read(work.roots, work.instruction.operands[position], work.proofs[position], first, count);
    }

    function _address(Work memory work, uint256 position) private pure returns (uint256 element) {
        Operand memory operand = work.instruction.operands[position];
        element = operand.offset;
        for (uint256 axis; axis < operand.strides.length; ++axis) {
            element += work.coordinates[axis] * operand.strides[axis];
        }
    }

    function _coordinates(uint256[] memory shape, uint256 element) private pure returns (uint256[] memory result) {
        result = new uint256[](shape.length);
        for (uint256 axis = shape.length; axis > 0; --axis) {
            (result[axis - 1], element) = (element % shape[axis - 1], element / shape[axis - 1]);
        }
    }

    function _flag(bool condition) private pure returns (int256) {
        return condition ? int256(1) : int256(0);
    }
}
