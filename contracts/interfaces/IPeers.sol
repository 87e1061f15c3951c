// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ClaimId} from "../Types.sol";

/// @notice What the market needs of the audits.
interface IAudits {
    /// @notice Zero until the round of the beacon is submitted.
    function seedAt(uint256 job, uint256 drawTime) external view returns (bytes32);

    function isUndrawn(ClaimId claim) external view returns (bool);

    /// @notice The verifier who was last drawn for a claim.
    function verifierOf(ClaimId claim) external view returns (address);
}

/// @notice What the market needs of the keepers' contract.
interface IKeeping {
    /// @param pay What the job has left in the vault's pool for its keepers.
    function begin(uint256 job, uint128 pay) external;
}

/// @notice What the audits need of the disputes.
interface IDisputes {
    /// @notice How many disputes are open over a verifier's attestations in a job.
    function openAgainst(uint256 job, address verifier) external view returns (uint256);

    /// @notice How many of a solver's claims in a job one challenger is disputing.
    function openBetween(uint256 job, address solver, address challenger) external view returns (uint256);

    /// @notice Whether a claim was convicted in a dispute of its own.
    function hasLost(ClaimId claim) external view returns (bool);
}

/// @notice What the audits need of the beacon.
interface IBeacon {
    function roundAfter(uint256 time) external view returns (uint64 round);

    function timeOf(uint64 round) external view returns (uint256);

    /// @notice Zero until the round is submitted.
    function seeds(uint64 round) external view returns (bytes32);
}
