// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Bytes} from "@openzeppelin/contracts/utils/Bytes.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Merkle} from "../libraries/Merkle.sol";
import {Isa, Operand, Source, Spec} from "./Isa.sol";
import {Roots} from "./Roots.sol";
import {Run} from "./Runs.sol";

/// @notice The three roots that one step's operands resolve into.
struct Commitments {
    bytes32 trace;
    bytes32 state;
    bytes32 inputs;
}

/// @notice The chunks that one operand reads, and their way up: to the tensor, its list, and that list's list.
/// @dev The trace is a plain list of tensors, so it has no use for the last two fields.
struct OperandProof {
    bytes spec;
    bytes chunks;
    bytes32[] chunkPath;
    uint256 tensors;
    bytes32[] tensorPath;
    uint256 bundles;
    bytes32[] bundlePath;
}

/// @notice Checks elements that the defender supplies against what it had committed to.
library Evidence {
    /// @notice `count` elements from `first` of the tensor behind `operand`.
    function read(
        Commitments memory roots,
        Operand memory operand,
        OperandProof memory proof,
        uint256 first,
        uint256 count
    ) internal pure returns (Run memory run) {
        Spec memory spec = Isa.decodeSpec(proof.spec);
        uint256 size = Isa.sizeBytes(operand.dtype);
        (uint256 start, uint256 end, uint256 total) = (first * size, (first + count) * size, Isa.sizeBytes(spec));
        if (spec.dtype != operand.dtype || end > total) revert Merkle.BadProof();

        uint256 firstChunk = start / Roots.CHUNK_BYTES;
        uint256 endChunk = Math.ceilDiv(end, Roots.CHUNK_BYTES);
        uint256 skipped = firstChunk * Roots.CHUNK_BYTES;
        if (skipped + proof.chunks.length != Math.min(endChunk * Roots.CHUNK_BYTES, total)) {
            revert Merkle.BadProof();
        }
        bytes32[] memory leaves = new bytes32[](endChunk - firstChunk);
        for (uint256 i; i < leaves.length; ++i) {
            leaves[i] = Merkle.leaf(Bytes.slice(proof.chunks, i * Roots.CHUNK_BYTES, (i + 1) * Roots.CHUNK_BYTES));
        }
        bytes32 top = Merkle.climb(leaves, firstChunk, Math.ceilDiv(total, Roots.CHUNK_BYTES), proof.chunkPath);
        _checkPlace(roots, operand, proof, Roots.tensor(proof.spec, top));
        return Run(proof.chunks, start - skipped, size);
    }

    function _checkPlace(Commitments memory roots, Operand memory operand, OperandProof memory proof, bytes32 tensor)
        private
        pure
    {
        bytes32 root = Roots.listWith(tensor, operand.index, proof.tensors, proof.tensorPath);
        bytes32 expected = roots.trace;
        if (operand.source != Source.Trace) {
            root = Roots.listWith(root, operand.bundle, proof.bundles, proof.bundlePath);
            expected = operand.source == Source.State ? roots.state : roots.inputs;
        }
        if (root != expected) revert Merkle.BadProof();
    }
}
