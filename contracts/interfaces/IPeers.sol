// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ClaimId} from "../Types.sol";

/// @notice What the market needs of the audits.
interface IAudits {
    function open(ClaimId claim) external;
    function isAnswered(ClaimId claim) external view returns (bool);
    function seatCount(uint256 job) external view returns (uint256);
}

/// @notice What the market and the audits need of the disputes.
interface IDisputes {
    function isDisputed(ClaimId claim, bool onAttestation) external view returns (bool);
}
