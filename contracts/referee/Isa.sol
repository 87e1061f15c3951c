// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

enum DType {
    F32,
    I8,
    I32,
    I64
}

enum Op {
    Copy,
    Iota,
    Add,
    Sub,
    Mul,
    Div,
    Sqrt,
    Less,
    Equal,
    Select,
    Convert,
    Bitcast,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Xor,
    Gather,
    Update,
    Sum,
    Max,
    Dot,
    ScatterAdd
}

enum Source {
    Literal,
    Trace,
    State,
    Input
}

/// @notice The type and shape of a tensor.
struct Spec {
    DType dtype;
    uint256[] shape;
}

/// @notice A strided view of a tensor, or a literal whose bits are `offset`.
struct Operand {
    Source source;
    DType dtype;
    uint256 bundle;
    uint256 index;
    uint256 offset;
    uint256[] strides;
}

struct Instruction {
    Spec result;
    Op op;
    uint256 axis;
    uint256 extent;
    uint256 pitch;
    Operand[] operands;
}

/// @notice Decodes instructions and specs, as assay_engine/encoding.py writes them.
/// @dev Nodes validate a program before they stake on it. One that is invalid has no right answer, and here it
/// reverts or gives some result; only someone who chose to claim or attest it can lose by that.
library Isa {
    error Malformed();

    struct Cursor {
        bytes data;
        uint256 position;
    }

    function decodeSpec(bytes memory data) internal pure returns (Spec memory spec) {
        Cursor memory cursor = Cursor(data, 0);
        spec = _spec(cursor);
        if (cursor.position != data.length) revert Malformed();
    }

    function decodeInstruction(bytes memory data) internal pure returns (Instruction memory instruction) {
        Cursor memory cursor = Cursor(data, 0);
        instruction.result = _spec(cursor);
        instruction.op = Op(_number(cursor, 1));
        instruction.operands = new Operand[](_number(cursor, 1));
        instruction.axis = _number(cursor, 1);
        instruction.extent = _number(cursor, 8);
        instruction.pitch = _number(cursor, 8);
        for (uint256 i; i < instruction.operands.length; ++i) {
            Operand memory operand = instruction.operands[i];
            operand.source = Source(_number(cursor, 1));
            operand.dtype = DType(_number(cursor, 1));
            operand.bundle = _number(cursor, 1);
            operand.index = _number(cursor, 4);
            operand.offset = _number(cursor, 8);
            operand.strides = _numbers(cursor, instruction.result.shape.length);
        }
        if (cursor.position != data.length) revert Malformed();
    }

    function encode(Spec memory spec) internal pure returns (bytes memory data) {
        data = abi.encodePacked(uint8(spec.dtype), uint8(spec.shape.length));
        for (uint256 axis; axis < spec.shape.length; ++axis) {
            data = abi.encodePacked(data, uint64(spec.shape[axis]));
        }
    }

    function sizeBytes(DType dtype) internal pure returns (uint256) {
        return dtype == DType.I8 ? 1 : dtype == DType.I64 ? 8 : 4;
    }

    function sizeBytes(Spec memory spec) internal pure returns (uint256 size) {
        size = sizeBytes(spec.dtype);
        for (uint256 axis; axis < spec.shape.length; ++axis) {
            size *= spec.shape[axis];
        }
    }

    function _spec(Cursor memory cursor) private pure returns (Spec memory spec) {
        spec.dtype = DType(_number(cursor, 1));
        spec.shape = _numbers(cursor, _number(cursor, 1));
    }

    function _numbers(Cursor memory cursor, uint256 count) private pure returns (uint256[] memory numbers) {
        numbers = new uint256[](count);
        for (uint256 i; i < count; ++i) {
            numbers[i] = _number(cursor, 8);
        }
    }

    function _number(Cursor memory cursor, uint256 size) private pure returns (uint256 value) {
        (bytes memory data, uint256 position) = (cursor.data, cursor.position);
        if (position + size > data.length) revert Malformed();
        cursor.position = position + size;
        assembly ("memory-safe") {
            value := shr(sub(256, shl(3, size)), mload(add(add(data, 32), position)))
        }
    }
}
