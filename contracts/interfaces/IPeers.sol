// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ClaimId} from "../Types.sol";

/// @notice What the market needs of the audits.
interface IAudits {
    function activeSeats(uint256 job) external view returns (uint256);
}

/// @notice What the audits need of the disputes.
interface IDisputes {
    /// @param attestation Zero for the claim itself, or else the number of one of its attestations.
    function isDisputed(ClaimId claim, uint8 attestation) external view returns (bool);
}
