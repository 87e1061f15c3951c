// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {Inputs} from "./Inputs.sol";
import {
    Amounts,
    Attempt,
    ClaimId,
    Collateral,
    Edge,
    Form,
    MAX_DOUBLINGS,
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
    detailsOf,
    digestOf,
    edgesHashOf,
    factsOf,
    hashOf,
    statementHash
} from "./Types.sol";
import {IGate, Role} from "./interfaces/IGate.sol";
import {Branch} from "./libraries/Branch.sol";
import {Merkle} from "./libraries/Merkle.sol";

/// @notice How an attempt begins: who may take which task, what is set aside for it, and its claim.
abstract contract Leases is Inputs {
    uint256 public constant GATE_GAS = 200_000;

    /// @param deadline The last second to claim, or zero for a packed attempt, which is claimed already.
    /// @param facts See `factsOf`.
    event Leased(
        ClaimId indexed claim,
        address indexed solver,
        address worker,
        uint256 deadline,
        uint256 facts,
        bytes recipe,
        bytes32[] inputs,
        uint64 presence,
        Edge[] edges,
        Amounts amounts
    );
    event Claimed(
        ClaimId indexed claim,
        uint256 time,
        uint256 deadline,
        uint256 sequence,
        bytes32[] checkpoints,
        bytes32[] outputs,
        bytes cid
    );

    error NotAdmitted(address owner);
    error NotInPlan();
    error RateChanged(uint256 rate);
    error TooFewVerifiers();
    error TaskTaken(ClaimId claim);
    error InputsChanged(bytes25 actual);
    error NotEnoughEscrow(uint256 escrow, uint256 needed);
    error LeaseOver(uint256 deadline);
    error WrongRootCount();

    /// @notice Takes a task, fixing its inputs, reserving its pay, and locking the owner's collateral and a deposit.
    function lease(Bid calldata bid) external returns (ClaimId) {
        _open(bid.job);
        (ClaimId id, Attempt memory attempt, uint128 deposit) = _begin(bid, false);
        _attempts[id] = attempt;
        vault.lock(bid.owner, deposit);
        return id;
    }

    /// @notice Commits to a leased task's checkpoints and outputs. Later tasks may start from them at once.
    /// @param cid Where the data behind these roots is listed, with the task's inputs and programs.
    function claim(ClaimId id, bytes32[] calldata checkpoints, bytes32[] calldata outputs, bytes calldata cid)
        external
    {
        Branch.check();
        Attempt storage attempt = _inStatus(id, Status.Leased);
        _checkWorker(attempt.solver);
        Collateral storage collateral = _collaterals[id.jobOf()][attempt.solver];
        if (collateral.isConvicted) revert SolverConvicted();
        if (block.timestamp > attempt.deadline) revert LeaseOver(attempt.deadline);
        if (attempt.standing != Standing.Current) {
            // The attempt after it has been reserved from the escrow, as no rerun, so the builder would pay for both.
            (ClaimId last,) = _latest(id.jobOf(), id.taskOf());
            if (last.attemptNumber() != id.attemptNumber()) revert TaskTaken(last);
        }
        if (checkpoints.length + 1 != attempt.segments || outputs.length != attempt.outputs) revert WrongRootCount();

        (attempt.status, attempt.claimedAt) = (Status.Claimed, uint32(block.timestamp));
        attempt.digest = digestOf(hashOf(outputs), attempt.solver, 0);
        attempt.statementHash = statementHash(attempt.statementHash, checkpoints, outputs);
        (attempt.sequence, attempt.awaitsAudit) = (++collateral.claimed, true);
        attempt.deadline = _announceClaim(id, attempt.sequence, checkpoints, outputs, cid);
    }

    /// @notice A lease and its claim at once, for a task that has had no attempt. It stores one slot.
    /// @dev Anyone can copy a claim that is not yet mined. So this suits a lane's holder, who has first refusal and
    /// whose pay is set aside, and a merge, which pays too little to steal.
    function solve(Bid calldata bid, bytes32[] calldata checkpoints, bytes32[] calldata outputs, bytes calldata cid)
        external
        returns (ClaimId)
    {
        (ClaimId id, Attempt memory attempt,) = _begin(bid, true);
        if (checkpoints.length + 1 != attempt.segments || outputs.length != attempt.outputs) revert WrongRootCount();
        bytes25 statement = statementHash(attempt.statementHash, checkpoints, outputs);
        bytes25 digest = digestOf(hashOf(outputs), bid.owner, detailsOf(factsOf(attempt), statement, attempt.edgesHash));

        Attempt storage stored = _attempts[id];
        (stored.status, stored.form) = (Status.Claimed, Form.Packed);
        (stored.claimedAt, stored.digest) = (uint32(block.timestamp), digest);
        _announceClaim(id, attempt.sequence, checkpoints, outputs, cid);
        return id;
    }

    /// @notice Reverts unless the job's gate admits `owner`.
    function checkAdmission(uint256 job, address owner, Role role, uint32 task) public view {
        address gate = address(_terms[job].gate);
        if (gate == address(0)) return;

        // A gate is a stranger's code. It may not spend the caller's gas, or choose what the caller's error says.
        bytes memory question = abi.encodeCall(IGate.admits, (job, owner, role, task));
        bool admits;
        assembly ("memory-safe") {
            mstore(0, 0)
            let answered := staticcall(GATE_GAS, gate, add(question, 32), mload(question), 0, 32)
            admits := and(answered, eq(mload(0), 1))
        }
        if (!admits) revert NotAdmitted(owner);
    }

    function _begin(Bid calldata bid, bool isPacked)
        private
        returns (ClaimId id, Attempt memory attempt, uint128 deposit)
    {
        Branch.check();
        _checkWorker(bid.owner);
        Resolution memory inputs;
        Retries memory past;
        (id, past, inputs) = _nextAttempt(bid, _checkTask(bid), isPacked);
        if (inputs.keepsStale && !(isPacked && inputs.isHolder)) revert CannotKeepStale();
        Task calldata task = bid.task;
        attempt.statementHash = assignmentHash(task.recipe, inputs.roots, uint64(inputs.presence));
        if (attempt.statementHash != bid.expected) revert InputsChanged(attempt.statementHash);

        (attempt.status, attempt.solver, attempt.roster) = (Status.Leased, bid.owner, _jobs[bid.job].roster);
        if (!isPacked) attempt.deadline = uint32(block.timestamp + task.duration);
        (attempt.work, attempt.exposure, attempt.edgesHash) = (task.work, task.exposure, edgesHashOf(inputs.edges));
        (attempt.segments, attempt.outputs, attempt.raises) = (task.segments, task.outputs, _raises(bid, inputs));
        if (inputs.skipped != 0 || past.doublings != 0) {
            (_extras[id].skipped, _extras[id].doublings) = (uint64(inputs.skipped), past.doublings);
        }

        Amounts memory amounts = _amounts(id, attempt);
        uint96 retained = _reserve(id, bid, amounts.pay + amounts.auditFee, past.wasClaimed, inputs.isHolder);
        _back(bid.job, bid.owner, amounts.stake, retained);
        if (isPacked) attempt.sequence = ++_collaterals[bid.job][bid.owner].claimed;
        _announce(id, attempt, task.recipe, inputs, amounts);
        deposit = amounts.deposit;
    }

    /// @dev A lane's holder may stay at the rate of its last attempt, for which its pay is set aside. Otherwise a raise
    /// that the escrow or its stake could not meet would waste the task that it has in hand.
    function _raises(Bid calldata bid, Resolution memory inputs) private returns (uint8 raises) {
        (Terms storage terms, Collateral storage collateral) = (_terms[bid.job], _collaterals[bid.job][bid.owner]);
        raises = collateral.raises;
        if (bid.rate == terms.rate) {
            if (raises != terms.raises) raises = collateral.raises = terms.raises;
        } else if (
            !inputs.isHolder || collateral.retained == 0 || raises == terms.raises
                || _pastRates[bid.job][raises] != bid.rate
        ) {
            revert RateChanged(terms.rate);
        }
    }

    /// @dev Sets tokens aside for one attempt, and as much again if its lane continues. The lane's holder has by then
    /// done its next task with no lease, so that one is paid even if the job has closed or lost its seats.
    /// A rerun is paid from the repair fund as far as that goes.
    /// @return What the owner's collateral now retains.
    function _reserve(ClaimId id, Bid calldata bid, uint128 amount, bool isRerun, bool isHolder)
        private
        returns (uint96)
    {
        (Job storage state, uint256 retained) = (_jobs[bid.job], _collaterals[bid.job][bid.owner].retained);
        if (id.taskOf() >= state.reach) state.reach = uint24(id.taskOf() + 1);
        uint256 kept = isHolder ? Math.min(retained, amount) : 0;
        bool isOpen = _isOpen(bid.job);
        bool isStaffed = state.activeSeats >= _terms[bid.job].minVerifiers;
        if (kept == 0 || kept < amount || id.attemptNumber() != 1) {
            if (!isOpen) revert JobNotOpen(bid.job);
            if (!isStaffed) revert TooFewVerifiers();
        }

        uint256 needed = amount;
        if (isRerun) {
            uint128 fromRepairs = _extras[id].fromRepairs = uint128(Math.min(state.repairs, amount));
            _extras[id].isRerun = true;
            state.repairs -= fromRepairs;
            needed -= fromRepairs;
        }
        uint256 escrow = state.escrow + kept;
        if (needed > escrow) revert NotEnoughEscrow(escrow, needed);
        // An old rate has a smaller stake, so nothing more is retained at it.
        bool goesOn = bid.task.continues && isOpen && isStaffed && bid.rate == _terms[bid.job].rate;
        uint256 next = goesOn ? Math.min(escrow - needed, amount) : 0;
        state.escrow = SafeCast.toUint128(escrow - needed - next);
        return SafeCast.toUint96(retained - kept + next);
    }

    /// @dev A proof fixes its leaf's place, and each index has one leaf and one repeat. So no two tasks have one index.
    function _checkTask(Bid calldata bid) private view returns (uint32 index) {
        (Terms storage terms, Task calldata task, uint256 repeat) = (_terms[bid.job], bid.task, bid.repeat);
        (uint256 head, uint256 period, uint256 repeats) = (terms.head, terms.period, terms.repeats);
        uint256 place = task.index;
        bool isInRule = place < head ? repeat == 0 : place < head + period ? repeat <= repeats : repeat == repeats;
        bytes32 top = Merkle.climb(_leafOf(task), place, terms.tasks - repeats * period, bid.proof);
        if (!isInRule || top != terms.plan) revert NotInPlan();
        index = uint32(place + repeat * period);

        uint256 inputs = task.inputs.length;
        if (inputs == 0 || inputs > MAX_INPUTS || inputs != task.roots.length) revert BadTask();
        if (task.outputs == 0 || task.outputs > MAX_OUTPUTS) revert BadTask();
        if (task.segments == 0 || task.segments > MAX_SEGMENTS) revert BadTask();
        if (task.recipe.length > MAX_RECIPE_BYTES || !_isPeriod(task.duration)) revert BadTask();
        if (task.exposure < task.work) revert BadTask();
        checkAdmission(bid.job, bid.owner, Role.Solver, index);
    }

    /// @dev The leaf of `abi.encode(task)`, hashed where it lies. Nodes take only plans whose leaves are so encoded, and
    /// all that such a leaf points to is inside it.
    function _leafOf(Task calldata task) private pure returns (bytes32) {
        bytes32[] calldata roots = task.roots;
        bytes calldata encoded;
        assembly ("memory-safe") {
            encoded.offset := task
            encoded.length := sub(add(roots.offset, shl(5, roots.length)), task)
        }
        return sha256(abi.encodePacked(hex"00", uint256(32), encoded));
    }

    /// @dev Numbers a new attempt, and works out its inputs and what it inherits from the one that fell before it.
    function _nextAttempt(Bid calldata bid, uint32 task, bool isPacked)
        private
        returns (ClaimId id, Retries memory past, Resolution memory)
    {
        uint256 job = bid.job;
        id = claimId(job, task, 1);
        (uint256 reopenedAt, bool isAbandoned) = (0, false);
        if (_attempts[id].status != Status.None) {
            Attempt storage last;
            (id, last) = _latest(job, task);
            if (isPacked || _stands(last) || (last.status == Status.Leased && last.standing == Standing.Current)) {
                revert TaskTaken(id);
            }
            past = _retries[job][task];
            if (last.claimedAt != 0) (past.wasClaimed, past.excluded) = (true, _extras[id].skipped);
            if (last.claimedAt != 0 && last.lostDeposit) past.wasDropped = true;
            // Whoever holds a task up again pays twice what the last did.
            if (last.lostDeposit && past.doublings < MAX_DOUBLINGS) ++past.doublings;
            ++past.count;
            _retries[job][task] = past;
            if (past.wasClaimed) reopenedAt = _deadlineOf(id, last);
            id = claimId(job, task, 1 + past.count);
            isAbandoned = last.status == Status.Expired && last.lostDeposit;
        }
        return (id, past, _resolve(bid, past.excluded, reopenedAt, isAbandoned));
    }

    function _announce(
        ClaimId id,
        Attempt memory attempt,
        bytes calldata recipe,
        Resolution memory inputs,
        Amounts memory amounts
    ) private {
        emit Leased(
            id,
            attempt.solver,
            msg.sender,
            attempt.deadline,
            factsOf(attempt),
            recipe,
            inputs.roots,
            uint64(inputs.presence),
            inputs.edges,
            amounts
        );
    }

    function _announceClaim(
        ClaimId id,
        uint256 sequence,
        bytes32[] calldata checkpoints,
        bytes32[] calldata outputs,
        bytes calldata cid
    ) private returns (uint32 deadline) {
        deadline = uint32(block.timestamp + _terms[id.jobOf()].window);
        emit Claimed(id, block.timestamp, deadline, sequence, checkpoints, outputs, cid);
    }
}
