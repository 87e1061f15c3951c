// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ClaimId} from "../Types.sol";

/// @notice What the market needs of the seats.
interface ISeats {
    function rosters(uint256 job) external view returns (uint32 active, uint32 changes);
}

/// @notice What the market needs of the keepers' contract.
interface IKeeping {
    /// @param pay What the job has left in the vault's pool for its keepers.
    function begin(uint256 job, uint128 pay) external;
}

/// @notice What the audits need of the disputes.
interface IDisputes {
    /// @param attestation Zero for the claim itself, or else the number of one of its attestations.
    function isDisputed(ClaimId claim, uint8 attestation) external view returns (bool);
}

/// @notice What the audits need of the beacon.
interface IBeacon {
    function roundAfter(uint256 time) external view returns (uint64 round);

    function timeOf(uint64 round) external view returns (uint256);

    /// @notice Zero until the round is submitted.
    function seeds(uint64 round) external view returns (bytes32);
}
