// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Merkle} from "../../contracts/libraries/Merkle.sol";
import {Run, Runs} from "../../contracts/referee/Runs.sol";
import {eq, holds, refuses} from "./support/Checks.sol";
import {PlainMerkle} from "./support/PlainMerkle.sol";

contract MerkleTest {
    function testFuzz_FoldMatchesThePlainTree(bytes32 seed, uint8 last) external pure {
        bytes32[] memory leaves = _leaves(seed, 0, last);
        holds(Merkle.fold(leaves) == PlainMerkle.top(leaves, 0, leaves.length));
    }

    function test_EveryRangeOfEverySmallTreeClimbsToItsTop() external view {
        for (uint256 count = 1; count <= 17; ++count) {
            for (uint256 last; last < count; ++last) {
                for (uint256 first; first <= last; ++first) {
                    this.checkRange(0, count, first, last);
                }
            }
        }
    }

    function testFuzz_ARangeOfALargeTreeClimbsToItsTop(bytes32 seed, uint8 end, uint8 a, uint8 b) external view {
        uint256 last = a % (uint256(end) + 1);
        this.checkRange(seed, uint256(end) + 1, b % (last + 1), last);
    }

    function testFuzz_AProofFixesItsLeafsPlace(bytes32 seed, uint8 end, uint8 a, uint8 b) external view {
        uint256 count = uint256(end) % 64 + 2;
        uint256 index = a % count;
        bytes32[] memory leaves = _leaves(seed, 0, count - 1);
        bytes32[] memory proof = PlainMerkle.prove(leaves, index, index);
        bytes32 top = PlainMerkle.top(leaves, 0, count);
        holds(Merkle.climb(leaves[index], index, count, proof) == top);

        uint256 elsewhere = (index + 1 + b % (count - 1)) % count;
        try this.climbOne(leaves[index], elsewhere, count, proof) returns (bytes32 other) {
            holds(other != top);
        } catch (bytes memory reason) {
            holds(bytes4(reason) == Merkle.BadProof.selector);
        }
    }

    function test_AProofOfTheWrongShapeReverts() external {
        // Leaves, first index and siblings, in a tree of four leaves.
        uint8[3][5] memory shapes = [[1, 0, 1], [1, 0, 3], [1, 4, 2], [2, 3, 2], [0, 0, 0]];
        for (uint256 i; i < shapes.length; ++i) {
            refuses(Merkle.BadProof.selector);
            this.climb(new bytes32[](shapes[i][0]), shapes[i][1], 4, new bytes32[](shapes[i][2]));
            if (shapes[i][0] != 1) continue;
            refuses(Merkle.BadProof.selector);
            this.climbOne(0, shapes[i][1], 4, new bytes32[](shapes[i][2]));
        }
    }

    function test_ALeafCannotPassForANodeOrAnEmptyTree() external pure {
        bytes32[] memory pair = _leaves(0, 0, 1);
        holds(Merkle.leaf(abi.encodePacked(pair)) != Merkle.fold(pair));
        holds(Merkle.leaf("") == sha256(hex"00") && Merkle.fold(new bytes32[](0)) == sha256(""));
    }

    /// @dev External, so that each case starts with empty memory.
    function checkRange(bytes32 seed, uint256 count, uint256 first, uint256 last) external pure {
        (bytes32[] memory leaves, bytes32[] memory range) = (_leaves(seed, 0, count - 1), _leaves(seed, first, last));
        bytes32 top = Merkle.climb(range, first, count, PlainMerkle.prove(leaves, first, last));
        holds(top == PlainMerkle.top(leaves, 0, count));
        holds(keccak256(abi.encode(range)) == keccak256(abi.encode(_leaves(seed, first, last))));
    }

    function climb(bytes32[] memory leaves, uint256 first, uint256 count, bytes32[] memory proof)
        external
        pure
        returns (bytes32)
    {
        return Merkle.climb(leaves, first, count, proof);
    }

    function climbOne(bytes32 node, uint256 index, uint256 count, bytes32[] memory proof)
        external
        pure
        returns (bytes32)
    {
        return Merkle.climb(node, index, count, proof);
    }

    function _leaves(bytes32 seed, uint256 first, uint256 last) private pure returns (bytes32[] memory leaves) {
        leaves = new bytes32[](last - first + 1);
        for (uint256 i; i < leaves.length; ++i) {
            leaves[i] = keccak256(abi.encode(seed, first + i));
        }
    }
}

contract RunsTest {
    function testFuzz_GetSumAndMaxMatchPlainLoops(bytes32 seed, uint8 start, uint8 kind, uint8 last) external pure {
        uint256 count = uint256(last) % 64 + 1;
        Run memory run = _run(seed, start, [1, 4, 8][kind % 3], count);
        (int256 total, int256 greatest) = (0, type(int256).min);
        for (uint256 i; i < count; ++i) {
            int256 value = _plainGet(run, i);
            _same(Runs.get(run, i), value);
            total += value;
            if (value > greatest) greatest = value;
        }
        _same(Runs.sum(run, count), total);
        _same(Runs.max(run, count), greatest);
    }

    function testFuzz_DotMatchesAPlainLoop(bytes32 seed, uint8 startA, uint8 startB, uint8 count) external pure {
        (Run memory a, Run memory b) = (_run(seed, startA, 1, count), _run(~seed, startB, 1, count));
        int256 total;
        for (uint256 i; i < count; ++i) {
            total += _plainGet(a, i) * _plainGet(b, i);
        }
        _same(Runs.dot(a, b, count), total);
    }

    function testFuzz_SumWhereMatchesAPlainLoop(bytes32 seed, uint8 start, uint8 last) external pure {
        uint256 count = uint256(last) % 64 + 1;
        (Run memory values, Run memory keys) = (_run(seed, start, 4, count), _run(~seed, 3, 4, count));
        // Keys of 0, 1 and -1 recur. The last must match no key, not even its own bits.
        for (uint256 i; i < 4 * count; ++i) {
            uint256 kind = uint256(keccak256(abi.encode(seed, i / 4))) % 4;
            if (kind < 3) keys.data[3 + i] = bytes1(uint8(kind == 2 ? 255 : i % 4 == 0 ? kind : 0));
        }
        uint32[3] memory wanted = [0, 1, type(uint32).max];
        for (uint256 k; k < wanted.length; ++k) {
            int256 total;
            for (uint256 i; i < count; ++i) {
                if (_plainGet(keys, i) == int256(uint256(wanted[k]))) total += _plainGet(values, i);
            }
            _same(Runs.sumWhere(values, keys, count, wanted[k]), total);
        }
    }

    /// @dev Half of the bytes are extremes, and more bytes lie on both sides of the run.
    function _run(bytes32 seed, uint256 start, uint256 size, uint256 count) private pure returns (Run memory) {
        bytes memory data = new bytes(start + size * count + 8);
        for (uint256 i; i < data.length; ++i) {
            seed = keccak256(abi.encode(seed));
            data[i] = seed[0] < 0x80 ? seed[1] : bytes4(0x007f80ff)[uint8(seed[1]) % 4];
        }
        return Run(data, start, size);
    }

    function _plainGet(Run memory run, uint256 index) private pure returns (int256 value) {
        for (uint256 place = run.size; place > 0; --place) {
            uint8 digit = uint8(run.data[run.start + index * run.size + place - 1]);
            value = place == run.size ? int256(int8(digit)) : value * 256 + int256(uint256(digit));
        }
    }

    function _same(int256 actual, int256 expected) private pure {
        eq(uint256(actual), uint256(expected));
    }
}
