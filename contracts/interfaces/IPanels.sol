// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

uint256 constant EVERY_SEAT = type(uint256).max;

/// @notice A gate may also say which of a job's seats can audit a task: its panel.
/// @dev It gets 200,000 gas, and any failure means every seat. A gate that answers by the seed picks the auditor, so
/// nodes stake only behind gates whose code they know.
interface IPanels {
    /// @return Bit i is set if seat i may be drawn for a claim that was made at `claimedAt`. Zero leaves the task unaudited.
    function panelOf(uint256 job, uint32 task, uint256 claimedAt) external view returns (uint256);
}
