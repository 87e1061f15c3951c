// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

/// @notice Consecutive little-endian elements of `size` bytes, from byte `start` of `data`.
/// @dev Whoever makes a run checks that it lies inside `data`.
struct Run {
    bytes data;
    uint256 start;
    uint256 size;
}

/// @notice Reads and reduces runs. Values are sign-extended; a float's are the low 32 bits.
library Runs {
    function get(Run memory run, uint256 index) internal pure returns (int256) {
        unchecked {
            return _load(_pointer(run) + index * run.size, run.size);
        }
    }

    // No sum below can overflow: a run has at most 1,024 elements of 64 bits.

    function sum(Run memory run, uint256 count) internal pure returns (int256 total) {
        (uint256 pointer, uint256 size) = (_pointer(run), run.size);
        unchecked {
            for (uint256 end = pointer + count * size; pointer < end; pointer += size) {
                total += _load(pointer, size);
            }
        }
    }

    function max(Run memory run, uint256 count) internal pure returns (int256 greatest) {
        (uint256 pointer, uint256 size) = (_pointer(run), run.size);
        greatest = type(int256).min;
        unchecked {
            for (uint256 end = pointer + count * size; pointer < end; pointer += size) {
                int256 value = _load(pointer, size);
                if (value > greatest) greatest = value;
            }
        }
    }

    /// @dev Both runs hold single bytes.
    function dot(Run memory a, Run memory b, uint256 count) internal pure returns (int256 total) {
        (uint256 left, uint256 right) = (_pointer(a), _pointer(b));
        assembly ("memory-safe") {
            for { let i := 0 } lt(i, count) { i := add(i, 1) } {
                total := add(total, mul(sar(248, mload(add(left, i))), sar(248, mload(add(right, i)))))
            }
        }
    }

    /// @notice The sum of the values whose key is `key`. Both runs hold four-byte elements.
    function sumWhere(Run memory values, Run memory keys, uint256 count, uint256 key)
        internal
        pure
        returns (int256 total)
    {
        (uint256 valuePointer, uint256 keyPointer) = (_pointer(values), _pointer(keys));
        unchecked {
            for (uint256 offset; offset < 4 * count; offset += 4) {
                if (_load4(keyPointer + offset) == int256(key)) total += _load4(valuePointer + offset);
            }
        }
    }

    function _pointer(Run memory run) private pure returns (uint256 pointer) {
        (bytes memory data, uint256 start) = (run.data, run.start);
        assembly ("memory-safe") {
            pointer := add(add(data, 32), start)
        }
    }

    function _load(uint256 pointer, uint256 size) private pure returns (int256 value) {
        if (size == 4) return _load4(pointer);
        unchecked {
            if (size == 8) return (_load4(pointer + 4) << 32) | (_load4(pointer) & 0xffffffff);
        }
        assembly ("memory-safe") {
            value := sar(248, mload(pointer))
        }
    }

    function _load4(uint256 pointer) private pure returns (int256 value) {
        assembly ("memory-safe") {
            let word := mload(pointer)
            let low := or(byte(0, word), shl(8, byte(1, word)))
            value := signextend(3, or(low, or(shl(16, byte(2, word)), shl(24, byte(3, word)))))
        }
    }
}
