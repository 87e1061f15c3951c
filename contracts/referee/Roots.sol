// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Merkle} from "../libraries/Merkle.sol";

/// @notice Roots of lists, tensors and programs, as in assay_engine/commitments.py.
/// @dev Each has its own tag and seals the shape of its tree, so a root opens in only one way.
library Roots {
    uint256 internal constant CHUNK_BYTES = 1024;

    function list(uint256 count, bytes32 top) internal pure returns (bytes32) {
        if (count > type(uint64).max) revert Merkle.BadProof();
        return sha256(abi.encodePacked(hex"02", uint64(count), top));
    }

    function list(bytes32[] memory roots) internal pure returns (bytes32) {
        return list(roots.length, Merkle.fold(roots));
    }

    /// @notice The root of a list of `count` entries that has `entry` at `index`.
    function listWith(bytes32 entry, uint256 index, uint256 count, bytes32[] memory proof)
        internal
        pure
        returns (bytes32)
    {
        return list(count, Merkle.climb(entry, index, count, proof));
    }

    function tensor(bytes memory spec, bytes32 top) internal pure returns (bytes32) {
        return sha256(abi.encodePacked(hex"03", spec, top));
    }

    function program(bytes32 signature, bytes32 instructions, uint256[] memory sizes) internal pure returns (bytes32) {
        return sha256(abi.encodePacked(hex"04", signature, instructions, sizes));
    }
}
