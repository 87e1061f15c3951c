// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

/// @notice The same trees as `Merkle`, defined from the top down: the left subtree is the largest full one.
library PlainMerkle {
    function top(bytes32[] memory leaves, uint256 start, uint256 end) internal pure returns (bytes32) {
        if (end - start == 1) return leaves[start];
        uint256 half = 1;
        while (2 * half < end - start) half *= 2;
        return sha256(bytes.concat(hex"01", top(leaves, start, start + half), top(leaves, start + half, end)));
    }

    /// @notice The siblings of the leaves from `first` to `last`, both included.
    function prove(bytes32[] memory leaves, uint256 first, uint256 last) internal pure returns (bytes32[] memory) {
        bytes memory siblings;
        for (uint256 span = 1; span < leaves.length; span *= 2) {
            (uint256 left, uint256 right) = (first / span, last / span + 1);
            if (left % 2 == 1) siblings = bytes.concat(siblings, top(leaves, (left - 1) * span, left * span));
            if (right % 2 == 1 && right * span < leaves.length) {
                uint256 end = (right + 1) * span < leaves.length ? (right + 1) * span : leaves.length;
                siblings = bytes.concat(siblings, top(leaves, right * span, end));
            }
        }
        return abi.decode(bytes.concat(abi.encode(32, siblings.length / 32), siblings), (bytes32[]));
    }
}
