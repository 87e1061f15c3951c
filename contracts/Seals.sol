// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ClaimId} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice A finder posts its bond under a hash before it challenges. The bounty goes to the earliest seal, so a
/// copy of the challenge gains nothing by being mined first.
/// @dev A seal that is never used is burned. Otherwise sealing every claim, in case, would cost nothing.
abstract contract Seals {
    struct Seal {
        uint128 bond;
        /// @dev Seals and unsealed challenges are numbered in the order that they were mined, from 1.
        uint64 rank;
        uint40 sealedAt;
        bool fromStake;
    }

    uint256 public constant SEAL_LIFE = 7 days;

    Vault public immutable vault;

    /// @dev Kept by owner, so that a copy of the hash takes no place of the finder's.
    mapping(address owner => mapping(bytes32 digest => Seal)) public seals;
    uint64 private _lastRank;

    event Sealed(address indexed owner, bytes32 digest, uint256 time);
    event Unsealed(address indexed owner, bytes32 digest);

    error AlreadySealed();
    error NoSeal();
    error SealAlive();

    constructor(Vault vault_) {
        vault = vault_;
    }

    /// @param digest The `digestOf` what will be challenged.
    /// @param bond At least the challenge's bond. Any more comes back at the challenge, so the sum need not tell.
    function seal(address owner, bytes32 digest, uint128 bond) external {
        Branch.check();
        vault.checkWorker(msg.sender, owner);
        if (seals[owner][digest].rank != 0) revert AlreadySealed();
        bool fromStake = vault.covers(owner, bond);
        seals[owner][digest] = Seal(bond, _nextRank(), uint40(block.timestamp), fromStake);
        emit Sealed(owner, digest, block.timestamp);
        vault.takeBond(owner, msg.sender, bond, fromStake);
    }

    /// @notice Burns the bond of a seal that was never used. Anyone may call it.
    function discard(address owner, bytes32 digest) external {
        Seal memory unused = _break(owner, digest);
        if (block.timestamp <= unused.sealedAt + SEAL_LIFE) revert SealAlive();
        vault.keepBond(owner, unused.bond, unused.fromStake);
        vault.burn(unused.bond);
    }

    /// @param attestation Zero for the claim itself, or else the number of one of its attestations.
    function digestOf(address owner, ClaimId claim, uint8 attestation, bytes32 salt) public pure returns (bytes32) {
        return keccak256(abi.encode(owner, claim, attestation, salt));
    }

    function _break(address owner, bytes32 digest) internal returns (Seal memory found) {
        found = seals[owner][digest];
        if (found.rank == 0) revert NoSeal();
        delete seals[owner][digest];
        emit Unsealed(owner, digest);
    }

    function _nextRank() internal returns (uint64) {
        return ++_lastRank;
    }
}
