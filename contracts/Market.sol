// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {Inputs} from "./Inputs.sol";
import {Jobs} from "./Jobs.sol";
import {
    Attempt,
    ClaimId,
    Edge,
    MAX_INPUTS,
    MAX_OUTPUTS,
    MAX_RECIPE_BYTES,
    MAX_SEGMENTS,
    Progress,
    Standing,
    Status,
    Task,
    Terms,
    assignmentHash,
    claimId,
    statementHash
} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Role} from "./interfaces/IGate.sol";
import {IAudits, IDisputes} from "./interfaces/IPeers.sol";
import {Merkle} from "./libraries/Merkle.sol";

/// @notice The life of a task: lease, claim, and then settlement or conviction.
contract Market is Inputs {
    using SafeCast for uint256;

    /// @notice A solver's request for a task.
    struct Bid {
        uint256 job;
        address owner;
        Task task;
        bytes32[] proof;
        bytes32[][] parentOutputs;
        /// @dev Whether to start every carry from its default, for when one cannot be fetched.
        bool restart;
        /// @dev The `assignmentHash` that the solver has checked and fetched.
        bytes32 expected;
    }

    uint256 private constant MAX_DOUBLINGS = 16;

    IAudits public immutable audits;
    IDisputes public immutable disputes;

    mapping(uint256 job => mapping(address owner => uint256)) public settledWork;
    mapping(uint256 job => uint256) public totalSettledWork;

    event Leased(
        ClaimId indexed claim,
        address indexed solver,
        address worker,
        uint256 deadline,
        bytes recipe,
        bytes32[] inputs,
        uint64 presence,
        Edge[] edges
    );
    event Claimed(
        ClaimId indexed claim, uint256 time, uint256 deadline, bytes32[] checkpoints, bytes32[] outputs, bytes cid
    );
    event Extended(ClaimId indexed claim, uint256 deadline);
    event Expired(ClaimId indexed claim, uint256 forfeit);
    event Demoted(ClaimId indexed claim, Standing standing);
    event Settled(ClaimId indexed claim, uint256 time, uint256 reward);
    event Convicted(ClaimId indexed claim, address indexed finder, uint256 slashed, uint256 bounty);

    error NotInPlan();
    error NotWorker(address caller, address owner);
    error NotPeer(address caller);
    error TooFewVerifiers();
    error TaskTaken(ClaimId claim);
    error AnchorUnsettled(uint32 task);
    error InputsChanged(bytes32 actual);
    error WrongStatus(Status status);
    error LeaseOver(uint256 deadline);
    error LeaseRunning(uint256 deadline);
    error WrongRootCount();
    error WrongEdges();
    error StillChallengeable();
    error ParentUnsettled(ClaimId parent);

    modifier only(address peer) {
        if (msg.sender != peer) revert NotPeer(msg.sender);
        _;
    }

    constructor(Vault vault_, IAudits audits_, IDisputes disputes_, uint32 minPeriod_) Jobs(vault_, minPeriod_) {
        (audits, disputes) = (audits_, disputes_);
    }

    /// @notice Takes a task, fixing its inputs, reserving its pay, and locking the owner's stake and deposit.
    function lease(Bid calldata bid) external returns (ClaimId id) {
        (uint256 job, Task calldata task) = (bid.job, bid.task);
        _checkWorker(bid.owner);
        checkAdmission(job, bid.owner, Role.Solver);
        _checkTask(job, task, bid.proof);
        Resolution memory inputs = _resolve(job, task, bid.parentOutputs, bid.owner, bid.restart);
        bytes32 assignment = assignmentHash(task.recipe, inputs.roots, inputs.presence);
        if (assignment != bid.expected) revert InputsChanged(assignment);

        Progress storage record = progress[job][task.index];
        record.skipped = inputs.skipped;
        id = claimId(job, task.index, ++record.attempts);
        Attempt storage attempt = _attempts[id];
        (attempt.solver, attempt.status) = (bid.owner, Status.Leased);
        attempt.deadline = uint40(block.timestamp + task.duration);
        (attempt.edgesHash, attempt.statementHash) = (keccak256(abi.encode(inputs.edges)), assignment);
        _price(attempt, _terms[job], task, record.expiries);
        attempt.fromRepairs = _reserve(job, uint128(attempt.price) + attempt.auditFee, record.wasClaimed);
        ++jobs[job].unsettled;

        emit Leased(
            id, bid.owner, msg.sender, attempt.deadline, task.recipe, inputs.roots, inputs.presence, inputs.edges
        );
        vault.lock(bid.owner, uint128(attempt.stake) + attempt.deposit);
    }

    /// @notice Commits to a leased task's checkpoints and outputs. Later tasks may start from them at once.
    /// @param cid Where the data behind these roots is listed.
    function claim(ClaimId id, bytes32[] calldata checkpoints, bytes32[] calldata outputs, bytes calldata cid)
        external
    {
        Attempt storage attempt = _inStatus(id, Status.Leased);
        _checkWorker(attempt.solver);
        if (block.timestamp > attempt.deadline) revert LeaseOver(attempt.deadline);
        if (checkpoints.length + 1 != attempt.segments || outputs.length != attempt.outputs) revert WrongRootCount();

        (attempt.status, attempt.claimedAt) = (Status.Claimed, uint40(block.timestamp));
        attempt.deadline = uint40(block.timestamp + _terms[id.jobOf()].window);
        attempt.statementHash = statementHash(attempt.statementHash, checkpoints, outputs);
        attempt.outputsHash = keccak256(abi.encode(outputs));
        Progress storage record = _progressOf(id);
        record.wasClaimed = true;
        // A demoted lease may have been overtaken, and then `skipped` is its successor's.
        if (attempt.standing == Standing.Current) record.excluded = record.skipped;

        emit Claimed(id, block.timestamp, attempt.deadline, checkpoints, outputs, cid);
        audits.open(id);
    }

    /// @notice Ends a lease that has no claim: by its solver at any time, and by anyone once it is overdue.
    /// @dev It costs the deposit and doubles the next one, unless the lease's inputs have fallen.
    function expire(ClaimId id, Edge[] calldata edges) external {
        Attempt storage attempt = _inStatus(id, Status.Leased);
        if (block.timestamp <= attempt.deadline && !vault.worksFor(msg.sender, attempt.solver)) {
            revert LeaseRunning(attempt.deadline);
        }
        review(id, edges);
        uint96 forfeit;
        if (attempt.standing == Standing.Current) {
            forfeit = attempt.deposit;
            Progress storage record = _progressOf(id);
            if (record.expiries < MAX_DOUBLINGS) ++record.expiries;
        }

        emit Expired(id, forfeit);
        _end(id, attempt, Status.Expired, forfeit);
        _restorePrice(id, attempt);
        _restoreFee(id, attempt);
        vault.burn(forfeit);
    }

    /// @notice Passes a parent's fall on to an attempt, which reopens its task. Anyone may call it.
    /// @dev Only speed depends on this call: `settle` and `expire` make the same check.
    function review(ClaimId id, Edge[] calldata edges) public {
        Attempt storage attempt = _attempts[id];
        if (attempt.status != Status.Leased && attempt.status != Status.Claimed) revert WrongStatus(attempt.status);
        if (keccak256(abi.encode(edges)) != attempt.edgesHash) revert WrongEdges();

        Standing standing = attempt.standing;
        for (uint256 i; i < edges.length; ++i) {
            Standing inherited = _inherit(edges[i]);
            if (inherited > standing) standing = inherited;
        }
        if (standing == attempt.standing) return;

        attempt.standing = standing;
        emit Demoted(id, standing);
    }

    /// @notice Frees a claim's stake and credits its reward, once neither it nor any parent can be convicted.
    /// @dev Its standing does not matter. Otherwise a builder could throw a dispute over a correct parent, and
    /// keep the work built on it for nothing.
    function settle(ClaimId id, Edge[] calldata edges) external {
        Attempt storage attempt = _inStatus(id, Status.Claimed);
        if (block.timestamp <= attempt.deadline || !audits.isAnswered(id) || disputes.isDisputed(id, false)) {
            revert StillChallengeable();
        }
        review(id, edges);
        for (uint256 i; i < edges.length; ++i) {
            if (_attempts[edges[i].parent].status == Status.Claimed) revert ParentUnsettled(edges[i].parent);
        }

        attempt.settledAt = uint40(block.timestamp);
        settledWork[id.jobOf()][attempt.solver] += attempt.work;
        totalSettledWork[id.jobOf()] += attempt.work;
        emit Settled(id, block.timestamp, attempt.price);
        _end(id, attempt, Status.Settled, 0);
        vault.reward(attempt.solver, attempt.price);
    }

    function attemptOf(ClaimId id) external view returns (Attempt memory) {
        return _attempts[id];
    }

    /// @notice Whether a job is closed, with nothing left to audit or settle.
    function isFinished(uint256 job) external view returns (bool) {
        return jobs[job].closed && jobs[job].unsettled == 0;
    }

    // The other contracts

    /// @dev A quarter of the stake goes to the finder and a quarter to the job's repair fund, which pays for the
    /// reruns. The rest is burned, as only that part deters a cheat who challenges itself.
    function convict(ClaimId id, address finder) external only(address(disputes)) {
        Attempt storage attempt = _inStatus(id, Status.Claimed);
        uint96 quarter = attempt.stake / 4;
        emit Convicted(id, finder, attempt.stake, quarter);
        _end(id, attempt, Status.Convicted, attempt.stake);
        _restorePrice(id, attempt);
        _restore(id.jobOf(), 0, quarter);
        vault.reward(finder, quarter);
        vault.burn(attempt.stake - 2 * quarter);
    }

    /// @dev Keeps a claim open to challenge for as long as its audit needs.
    function extend(ClaimId id, uint40 deadline) external only(address(audits)) {
        if (deadline <= _attempts[id].deadline) return;
        _attempts[id].deadline = deadline;
        emit Extended(id, deadline);
    }

    /// @dev The cost of letting a claim's seed expire. After the first time there is nothing left to burn.
    function burnDeposit(ClaimId id) external only(address(audits)) {
        Attempt storage attempt = _inStatus(id, Status.Claimed);
        uint96 deposit = attempt.deposit;
        if (deposit == 0) return;
        attempt.deposit = 0;
        vault.seize(attempt.solver, deposit);
        vault.burn(deposit);
    }

    /// @dev Called once for each claim. The fee goes to `verifier`, or back to the job if that is zero.
    function releaseAuditFee(ClaimId id, address verifier) external only(address(audits)) {
        Attempt storage attempt = _attempts[id];
        if (verifier == address(0)) _restoreFee(id, attempt);
        else vault.reward(verifier, attempt.auditFee);
    }

    // Rules

    function _checkTask(uint256 job, Task calldata task, bytes32[] calldata proof) private view {
        Terms storage terms = _terms[job];
        // A proof fixes its leaf's place, so a plan cannot hold two tasks with one index.
        if (Merkle.climb(Merkle.leaf(abi.encode(task)), task.index, terms.tasks, proof) != terms.plan) {
            revert NotInPlan();
        }
        if (task.inputs.length == 0 || task.inputs.length > MAX_INPUTS) revert BadTask();
        if (task.outputs == 0 || task.outputs > MAX_OUTPUTS) revert BadTask();
        if (task.segments == 0 || task.segments > MAX_SEGMENTS) revert BadTask();
        if (task.recipe.length > MAX_RECIPE_BYTES || !_isPeriod(task.duration)) revert BadTask();
        if (task.exposure < task.work) revert BadTask();
        if (audits.seatCount(job) < terms.minVerifiers) revert TooFewVerifiers();

        (ClaimId id, Attempt storage last) = _latest(job, task.index);
        if (_stands(last) || (last.status == Status.Leased && last.standing == Standing.Current)) {
            revert TaskTaken(id);
        }
        if (task.anchor != 0) {
            (, Attempt storage anchor) = _latest(job, task.anchor - 1);
            if (anchor.status != Status.Settled || !_stands(anchor)) revert AnchorUnsettled(task.anchor - 1);
        }
    }

    function _price(Attempt storage attempt, Terms storage terms, Task calldata task, uint8 expiries) private {
        uint256 price = uint256(task.work) * terms.rate;
        (attempt.price, attempt.work) = (price.toUint96(), task.work);
        attempt.stake = (uint256(task.exposure) * terms.rate).toUint96();
        attempt.deposit = (Math.ceilDiv(price, 4) << expiries).toUint96();
        attempt.auditFee = uint96(price * Math.min(terms.auditSegments, task.segments) / task.segments);
        (attempt.segments, attempt.outputs) = (task.segments, task.outputs);
    }

    /// @dev A wrong computation voids whatever needed it. An optional input was not needed, so its fall is only
    /// a change of input, like a stale parent's, and a tolerant edge lets that pass.
    function _inherit(Edge calldata edge) private view returns (Standing) {
        Attempt storage parent = _attempts[edge.parent];
        bool isWrong = parent.status == Status.Convicted || parent.standing == Standing.Void;
        if (isWrong && !edge.optional) return Standing.Void;
        if ((isWrong || parent.standing == Standing.Stale) && !edge.tolerant) return Standing.Stale;
        return Standing.Current;
    }

    function _restorePrice(ClaimId id, Attempt storage attempt) private {
        uint128 repairs = uint128(Math.min(attempt.fromRepairs, attempt.price));
        _restore(id.jobOf(), attempt.price - repairs, repairs);
    }

    function _restoreFee(ClaimId id, Attempt storage attempt) private {
        uint128 repairs = uint128(Math.saturatingSub(attempt.fromRepairs, attempt.price));
        _restore(id.jobOf(), attempt.auditFee - repairs, repairs);
    }

    function _end(ClaimId id, Attempt storage attempt, Status status, uint96 seized) private {
        attempt.status = status;
        --jobs[id.jobOf()].unsettled;
        if (seized > 0) vault.seize(attempt.solver, seized);
        vault.unlock(attempt.solver, uint128(attempt.stake) + attempt.deposit - seized);
    }

    function _inStatus(ClaimId id, Status status) private view returns (Attempt storage attempt) {
        attempt = _attempts[id];
        if (attempt.status != status) revert WrongStatus(attempt.status);
    }

    function _progressOf(ClaimId id) private view returns (Progress storage) {
        return progress[id.jobOf()][uint32(ClaimId.unwrap(id) >> 32)];
    }

    function _checkWorker(address owner) private view {
        if (!vault.worksFor(msg.sender, owner)) revert NotWorker(msg.sender, owner);
    }
}
