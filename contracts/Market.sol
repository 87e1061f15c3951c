// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Leases} from "./Leases.sol";
import {MarketState} from "./MarketState.sol";
import {Amounts, Appeals, Attempt, ClaimId, Collateral, Edge, Entry, Retries, Terms} from "./Types.sol";

/// @notice The one address of every job and attempt. It has the code for leases and claims. `Jobs` has that for
/// the builder's calls, and `Settlement` that for what follows a claim.
contract Market is Leases {
    /// @notice Both are fixed at deployment, so they are no way to change the rules.
    address public immutable jobsCode;
    address public immutable settlementCode;

    event Extended(ClaimId indexed claim, uint256 deadline);

    constructor(Peers memory peers, uint32 minPeriod_, address jobsCode_, address settlementCode_)
        MarketState(peers, minPeriod_)
    {
        (jobsCode, settlementCode) = (jobsCode_, settlementCode_);
    }

    // Each of these is described in `Jobs`.

    function post(Terms calldata, uint128, bytes calldata) external returns (uint256) {
        _run(jobsCode);
    }

    function fund(uint256, uint128) external {
        _run(jobsCode);
    }

    function raise(uint256, uint96, uint128) external {
        _run(jobsCode);
    }

    function bind(uint256, uint32, bytes32, bytes calldata) external {
        _run(jobsCode);
    }

    function close(uint256) external {
        _run(jobsCode);
    }

    // And each of these in `Settlement`, or in its parts `Standings` and `Faults`.

    function unpack(Entry calldata) external {
        _run(settlementCode);
    }

    function review(Entry[] calldata) external {
        _run(settlementCode);
    }

    function clear(Entry[] calldata) external {
        _run(settlementCode);
    }

    function settle(Entry[] calldata) external {
        _run(settlementCode);
    }

    function expire(ClaimId, Edge[] calldata) external {
        _run(settlementCode);
    }

    function release(ClaimId, Edge[] calldata, bytes32[] calldata) external {
        _run(settlementCode);
    }

    function forfeit(Entry[] calldata) external {
        _run(settlementCode);
    }

    function appeal(ClaimId, address, bytes calldata) external returns (ClaimId) {
        _run(settlementCode);
    }

    function affirm(ClaimId) external {
        _run(settlementCode);
    }

    function redo(uint256) external {
        _run(settlementCode);
    }

    function convict(ClaimId) external returns (uint128) {
        _run(settlementCode);
    }

    function drop(ClaimId) external {
        _run(settlementCode);
    }

    function endAudit(ClaimId, address) external {
        _run(settlementCode);
    }

    // The other contracts

    /// @dev Keeps a claim open to challenge for as long as its audit needs.
    function extend(ClaimId id, uint40 deadline) external onlyPeers {
        if (deadline <= _attempts[id].deadline) return;
        _attempts[id].deadline = uint32(Math.min(deadline, type(uint32).max));
        emit Extended(id, deadline);
    }

    function hold(ClaimId id, bool isDisputed) external onlyPeers {
        _attempts[id].isDisputed = isDisputed;
    }

    function setRoster(uint256 job, uint8 activeSeats, uint32 roster) external onlyPeers {
        (_jobs[job].activeSeats, _jobs[job].roster) = (activeSeats, roster);
    }

    // Readings

    function jobs(uint256 job) external view returns (Job memory) {
        return _jobs[job];
    }

    function termsOf(uint256 job) external view returns (Terms memory) {
        return _terms[job];
    }

    /// @notice Of a packed attempt, only the first slot's fields are set.
    function attemptOf(ClaimId id) public view returns (Attempt memory) {
        return _attempts[id];
    }

    /// @notice Zeros for a packed attempt.
    function amountsOf(ClaimId id) public view returns (Amounts memory) {
        return _amounts(id, attemptOf(id));
    }

    /// @notice A task's last attempt, or its first if it has had none.
    function latest(uint256 job, uint32 task) external view returns (ClaimId id) {
        (id,) = _latest(job, task);
    }

    function retries(uint256 job, uint32 task) external view returns (Retries memory) {
        return _retries[job][task];
    }

    function appeals(ClaimId id) external view returns (Appeals memory) {
        return _appeals[id];
    }

    function progress(uint256 job) external view returns (Progress memory) {
        return _progress[job];
    }

    function collateralOf(uint256 job, address solver) external view returns (Collateral memory) {
        return _collaterals[job][solver];
    }

    function settledWork(uint256 job, address solver) external view returns (uint256) {
        return _collaterals[job][solver].settledWork;
    }

    /// @notice Whether a job is closed, with nothing left to audit or settle.
    function isFinished(uint256 job) external view returns (bool) {
        return _jobs[job].closed && _jobs[job].unsettled == 0;
    }

    /// @dev Ends the call, with whatever the same call returns in `code`.
    function _run(address code) private {
        assembly ("memory-safe") {
            let free := mload(0x40)
            calldatacopy(free, 0, calldatasize())
            let isDone := delegatecall(gas(), code, free, calldatasize(), 0, 0)
            returndatacopy(free, 0, returndatasize())
            if isDone { return(free, returndatasize()) }
            revert(free, returndatasize())
        }
    }
}
