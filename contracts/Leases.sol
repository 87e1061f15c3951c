// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {Inputs} from "./Inputs.sol";
import {
    Amounts,
    Attempt,
    BASIS_POINTS,
    ClaimId,
    Edge,
    Extras,
    MAX_INPUTS,
    MAX_OUTPUTS,
    MAX_RECIPE_BYTES,
    MAX_SEGMENTS,
    Retries,
    Standing,
    Status,
    Task,
    Terms,
    assignmentHash,
    claimId,
    edgesHashOf
} from "./Types.sol";
import {Role} from "./interfaces/IGate.sol";
import {ISeats} from "./interfaces/IPeers.sol";
import {Branch} from "./libraries/Branch.sol";
import {Merkle} from "./libraries/Merkle.sol";

/// @notice How an attempt begins: who may take which task, and what is set aside for it.
abstract contract Leases is Inputs {
    using SafeCast for uint256;

    uint256 private constant MAX_DOUBLINGS = 16;

    ISeats public immutable audits;

    /// @notice How often something has happened in a job that its claims may inherit.
    mapping(uint256 job => uint64) public falls;
    mapping(ClaimId => Extras) internal _extras;

    event Leased(
        ClaimId indexed claim,
        address indexed solver,
        address worker,
        uint256 deadline,
        bytes recipe,
        bytes32[] inputs,
        uint64 presence,
        Edge[] edges,
        Amounts amounts
    );

    error NotInPlan();
    error RateChanged(uint256 rate);
    error TooFewVerifiers();
    error TaskTaken(ClaimId claim);
    error ParentUnreviewed(ClaimId parent);
    error InputsChanged(bytes27 actual);

    constructor(ISeats audits_) {
        audits = audits_;
    }

    /// @notice Takes a task, fixing its inputs, reserving its pay, and locking the owner's stake and deposit.
    function lease(Bid calldata bid) external returns (ClaimId id) {
        Branch.check();
        (uint256 job, Task calldata task) = (bid.job, bid.task);
        _checkWorker(bid.owner);
        _open(job);
        checkAdmission(job, bid.owner, Role.Solver, task.index);
        _checkTask(job, task, bid.proof);
        if (bid.rate != _terms[job].rate) revert RateChanged(_terms[job].rate);
        Retries memory past;
        Resolution memory inputs;
        (id, past, inputs) = _nextAttempt(bid);
        bytes27 assignment = assignmentHash(task.recipe, inputs.roots, uint64(inputs.presence));
        if (assignment != bid.expected) revert InputsChanged(assignment);

        Attempt storage attempt = _attempts[id];
        attempt.status = Status.Leased;
        (attempt.solver, attempt.deadline) = (bid.owner, uint40(block.timestamp + task.duration));
        attempt.roster = _rosterOf(job);
        (attempt.work, attempt.exposure) = (task.work, task.exposure);
        attempt.edgesHash = edgesHashOf(inputs.edges);
        (attempt.segments, attempt.outputs, attempt.doublings) = (task.segments, task.outputs, past.doublings);
        (attempt.raises, attempt.statementHash) = (_terms[job].raises, assignment);

        Amounts memory amounts = amountsOf(id);
        uint128 fromRepairs = _reserve(job, amounts.pay + amounts.auditFee, past.wasClaimed);
        uint64 reviewed = jobs[job].hasFalls ? _checkReviewed(job, inputs.edges) : 0;
        if (fromRepairs != 0 || inputs.skipped != 0 || reviewed != 0) {
            _extras[id] = Extras(fromRepairs, uint64(inputs.skipped), reviewed);
        }
        ++jobs[job].unsettled;
        _announce(id, bid, inputs, amounts);
        vault.lock(bid.owner, amounts.stake + amounts.deposit);
    }

    function attemptOf(ClaimId id) external view returns (Attempt memory) {
        return _attempts[id];
    }

    /// @dev No amount but a doubled deposit passes 96 bits, so sums of them cannot overflow.
    function amountsOf(ClaimId id) public view returns (Amounts memory amounts) {
        (Attempt storage attempt, Terms storage terms) = (_attempts[id], _terms[id.jobOf()]);
        uint256 segments = attempt.segments;
        if (segments == 0) return amounts;
        uint96 rate = attempt.raises == terms.raises ? terms.rate : _pastRates[id.jobOf()][attempt.raises];
        uint256 price = amounts.price = uint128(attempt.work) * rate;
        // Each product is of at most 128 bits by 96, in 256, and a post refuses an equity above the whole.
        unchecked {
            amounts.stake = (uint256(attempt.exposure) * rate).toUint96();
            // The stake counts the work that waits on a task, so a cheap merge is not cheap to hold up.
            amounts.deposit = uint128(Math.max((price + 3) / 4, amounts.stake / 128) << attempt.doublings);
            amounts.auditFee = uint128(price * Math.min(terms.auditSegments, segments) / segments);
            amounts.pay = uint128(price * (BASIS_POINTS - terms.equity) / BASIS_POINTS);
        }
    }

    /// @dev A parent whose standing may be out of date, or zero.
    function _unreviewed(uint256 job, Edge[] memory edges) internal view returns (ClaimId) {
        uint64 count = falls[job];
        for (uint256 i; i < edges.length; ++i) {
            ClaimId id = edges[i].parent();
            if (_canFall(_attempts[id].status) && _extras[id].reviewed != count) return id;
        }
        return ClaimId.wrap(0);
    }

    function _canFall(Status status) internal pure returns (bool) {
        return status == Status.Claimed || status == Status.Dropped;
    }

    function _checkWorker(address owner) internal view {
        if (msg.sender != owner) vault.checkWorker(msg.sender, owner);
    }

    /// @dev Work that is doomed already would be paid, and paid again for its rerun, as often as its solver liked.
    function _checkReviewed(uint256 job, Edge[] memory edges) private view returns (uint64) {
        ClaimId unreviewed = _unreviewed(job, edges);
        if (ClaimId.unwrap(unreviewed) != 0) revert ParentUnreviewed(unreviewed);
        return falls[job];
    }

    function _checkTask(uint256 job, Task calldata task, bytes32[] calldata proof) private view {
        Terms storage terms = _terms[job];
        // A proof fixes its leaf's place, so a plan cannot hold two tasks with one index.
        if (Merkle.climb(Merkle.leaf(abi.encode(task)), task.index, terms.tasks, proof) != terms.plan) {
            revert NotInPlan();
        }
        uint256 inputs = task.inputs.length;
        if (inputs == 0 || inputs > MAX_INPUTS || inputs != task.roots.length) revert BadTask();
        if (task.outputs == 0 || task.outputs > MAX_OUTPUTS) revert BadTask();
        if (task.segments == 0 || task.segments > MAX_SEGMENTS) revert BadTask();
        if (task.recipe.length > MAX_RECIPE_BYTES || !_isPeriod(task.duration)) revert BadTask();
        if (task.exposure < task.work) revert BadTask();
    }

    function _rosterOf(uint256 job) private view returns (uint32) {
        (uint32 active, uint32 changes) = audits.rosters(job);
        if (active < _terms[job].minVerifiers) revert TooFewVerifiers();
        return changes;
    }

    /// @dev Numbers a new attempt, and works out its inputs and what it inherits from the one that fell before it.
    function _nextAttempt(Bid calldata bid) private returns (ClaimId id, Retries memory past, Resolution memory) {
        (uint256 job, uint32 task) = (bid.job, bid.task.index);
        id = claimId(job, task, 1);
        (uint256 reopenedAt, bool isAbandoned) = (0, false);
        if (_attempts[id].status != Status.None) {
            Attempt storage last;
            (id, last) = _latest(job, task);
            if (_stands(last) || (last.status == Status.Leased && last.standing == Standing.Current)) {
                revert TaskTaken(id);
            }
            past = retries[job][task];
            if (last.claimedAt != 0) (past.wasClaimed, past.excluded) = (true, _extras[id].skipped);
            if (last.status >= Status.Dropped) past.wasDropped = true;
            // Whoever holds a task up again pays twice what the last did.
            if (last.lostDeposit && past.doublings < MAX_DOUBLINGS) ++past.doublings;
            ++past.count;
            retries[job][task] = past;
            id = claimId(job, task, 1 + past.count);
            if (past.wasClaimed) reopenedAt = last.deadline;
            isAbandoned = last.status == Status.Expired && last.lostDeposit;
        }
        return (id, past, _resolve(bid, past.excluded, reopenedAt, isAbandoned));
    }

    function _announce(ClaimId id, Bid calldata bid, Resolution memory inputs, Amounts memory amounts) private {
        uint256 deadline = _attempts[id].deadline;
        emit Leased(
            id,
            bid.owner,
            msg.sender,
            deadline,
            bid.task.recipe,
            inputs.roots,
            uint64(inputs.presence),
            inputs.edges,
            amounts
        );
    }
}
