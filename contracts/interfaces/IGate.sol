// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

enum Role {
    Solver,
    Verifier
}

/// @notice Decides who may work on a job. It has no say over challenges, or over work already taken.
/// @dev It gets 200,000 gas, and any failure counts as a refusal.
interface IGate {
    /// @param task The one that a solver asks for. Zero for a verifier.
    function admits(uint256 job, address owner, Role role, uint32 task) external view returns (bool);
}
