// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

/// @notice Binary SHA-256 trees in which a node with no right sibling moves up unchanged.
/// @dev The number of leaves fixes a tree's shape, so there is no padding to forge. Callers take that
/// number from something already committed, never from the prover alone.
library Merkle {
    error BadProof();

    function leaf(bytes memory data) internal pure returns (bytes32) {
        return sha256(bytes.concat(hex"00", data));
    }

    /// @notice The top of the tree over all of `leaves`.
    function fold(bytes32[] memory leaves) internal pure returns (bytes32) {
        if (leaves.length == 0) return sha256("");
        return climb(leaves, 0, leaves.length, new bytes32[](0));
    }

    /// @notice The top of a tree of `count` leaves that has `node` at `index`.
    function climb(bytes32 node, uint256 index, uint256 count, bytes32[] memory proof) internal pure returns (bytes32) {
        if (index >= count) revert BadProof();
        uint256 used;
        bytes memory pair = abi.encodePacked(hex"01", node, node);
        unchecked {
            for (; count > 1; (index, count) = (index / 2, (count + 1) / 2)) {
                if (index % 2 == 0 && index + 1 == count) continue;
                bytes32 sibling = _sibling(proof, used++);
                (bytes32 left, bytes32 right) = index % 2 == 0 ? (node, sibling) : (sibling, node);
                // Every lease climbs a plan, so one buffer serves all levels.
                assembly ("memory-safe") {
                    mstore(add(pair, 33), left)
                    mstore(add(pair, 65), right)
                }
                node = sha256(pair);
            }
        }
        if (used != proof.length) revert BadProof();
        return node;
    }

    /// @notice The top of a tree of `count` leaves that has `leaves` from `first` on.
    /// @param proof The siblings of the range, level by level from the bottom, left before right.
    function climb(bytes32[] memory leaves, uint256 first, uint256 count, bytes32[] memory proof)
        internal
        pure
        returns (bytes32)
    {
        uint256 width = leaves.length;
        if (width == 0 || first + width > count) revert BadProof();
        bytes32[] memory level = leaves;
        bytes32[] memory parents = new bytes32[](width);
        uint256 used;
        // Every counter is bounded by `count` or by the length of an array.
        unchecked {
            for (; count > 1; count = (count + 1) / 2) {
                uint256 read;
                uint256 written;
                if (first % 2 == 1) parents[written++] = _node(_sibling(proof, used++), level[read++]);
                for (; read + 1 < width; read += 2) {
                    parents[written++] = _node(level[read], level[read + 1]);
                }
                if (read < width) {
                    bool isLast = first + width == count;
                    parents[written++] = isLast ? level[read] : _node(level[read], _sibling(proof, used++));
                }
                (level, width, first) = (parents, written, first / 2);
            }
        }
        if (used != proof.length) revert BadProof();
        return level[0];
    }

    function _sibling(bytes32[] memory proof, uint256 index) private pure returns (bytes32) {
        if (index >= proof.length) revert BadProof();
        return proof[index];
    }

    function _node(bytes32 left, bytes32 right) private pure returns (bytes32) {
        return sha256(abi.encodePacked(hex"01", left, right));
    }
}
