// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {BLS} from "@kevincharm/bls-bn254/contracts/BLS.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

/// @notice Seeds that nobody on this chain can choose or foresee: the rounds of a drand beacon, whose scheme is
/// bls-bn254-unchained-on-g1. A round has one signature, so whoever submits it has no say in the seed.
contract Beacon {
    bytes private constant DOMAIN = "BLS_SIG_BN254G1_XMD:KECCAK-256_SVDW_RO_NUL_";

    /// @notice The time of round 1.
    uint64 public immutable genesis;
    /// @notice The seconds between rounds.
    uint32 public immutable period;
    /// @notice Only rounds that are multiples of this are used, so that one verification serves many draws.
    uint32 public immutable epoch;
    /// @notice The least seconds from a moment to its round. A block's time may be behind the beacon's clock, and a
    /// round that was already out would let a caller choose its draw.
    uint32 public immutable lead;

    uint256 private immutable xImaginary;
    uint256 private immutable xReal;
    uint256 private immutable yImaginary;
    uint256 private immutable yReal;

    /// @notice What drand calls a round's randomness, or zero until the round is submitted.
    mapping(uint64 round => bytes32) public seeds;

    event Published(uint64 round, bytes32 seed);

    error BadSchedule();
    error BadPublicKey();
    error BadRoundSignature(uint64 round);
    error AlreadyPublished(uint64 round);

    /// @param key The beacon's public key, in the 128 bytes that drand publishes.
    constructor(bytes memory key, uint64 genesis_, uint32 period_, uint32 epoch_, uint32 lead_) {
        if (period_ == 0 || epoch_ == 0 || lead_ == 0) revert BadSchedule();
        if (key.length != 128) revert BadPublicKey();
        (genesis, period, epoch, lead) = (genesis_, period_, epoch_, lead_);
        (xImaginary, xReal, yImaginary, yReal) = abi.decode(key, (uint256, uint256, uint256, uint256));
        if (!BLS.isValidPublicKey(_key())) revert BadPublicKey();
        // Only the pairing checks the key's subgroup. This also fails on a chain that has no pairing.
        (bool isPaired, bool hasRun) = BLS.verifySingle([uint256(0), 0], _key(), [uint256(0), 0]);
        if (!isPaired || !hasRun) revert BadPublicKey();
    }

    /// @notice Records a round's seed. Anyone may, so nobody can hold back a seed that they dislike.
    function submit(uint64 round, bytes calldata signature) external {
        if (seeds[round] != 0) revert AlreadyPublished(round);
        if (!verify(round, signature)) revert BadRoundSignature(round);
        bytes32 seed = sha256(signature);
        seeds[round] = seed;
        emit Published(round, seed);
    }

    /// @notice Whether this is the round's signature. Its length is exact and its coordinates are reduced, as a
    /// second encoding would be a second seed.
    function verify(uint64 round, bytes calldata signature) public view returns (bool) {
        if (signature.length != 64) return false;
        uint256[2] memory point = abi.decode(signature, (uint256[2]));
        if (!BLS.isValidSignature(point)) return false;
        uint256[2] memory message = BLS.hashToPoint(DOMAIN, abi.encodePacked(keccak256(abi.encodePacked(round))));
        (bool isPaired, bool hasRun) = BLS.verifySingle(point, _key(), message);
        return isPaired && hasRun;
    }

    /// @notice The first used round that is published at least `lead` seconds after `time`.
    function roundAfter(uint256 time) external view returns (uint64 round) {
        uint256 first = Math.ceilDiv(Math.saturatingSub(time + lead, genesis), period) + 1;
        return SafeCast.toUint64(Math.ceilDiv(first, epoch) * epoch);
    }

    /// @notice When a round is published. Rounds count from 1.
    function timeOf(uint64 round) external view returns (uint256) {
        return genesis + (uint256(round) - 1) * period;
    }

    function publicKey() external view returns (bytes memory) {
        return abi.encode(xImaginary, xReal, yImaginary, yReal);
    }

    function _key() private view returns (uint256[4] memory) {
        return [xReal, xImaginary, yReal, yImaginary];
    }
}
