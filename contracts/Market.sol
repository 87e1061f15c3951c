// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Jobs} from "./Jobs.sol";
import {Leases} from "./Leases.sol";
import {
    Amounts,
    Attempt,
    ClaimId,
    Edge,
    Standing,
    Status,
    Terms,
    edgesHashOf,
    outputsHashOf,
    statementHash
} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {IKeeping, ISeats} from "./interfaces/IPeers.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice What becomes of a lease: its claim, and then its settlement, its drop or its conviction.
contract Market is Leases {
    struct Progress {
        /// @dev How many of the job's results have settled.
        uint24 results;
        /// @dev Nothing settles until this second has passed, so that there is time to call `redo`.
        uint40 pausedUntil;
        /// @dev Once set, no edge in the job is tolerant.
        bool isStrict;
    }

    address public immutable disputes;
    address public immutable availability;
    IKeeping public immutable keeping;

    mapping(uint256 job => mapping(address owner => uint256)) public settledWork;
    mapping(uint256 job => Progress) public progress;
    /// @notice Whether a claim of the solver's has been convicted, or withheld and never vouched for.
    mapping(uint256 job => mapping(address solver => bool)) public isAtFault;

    event Claimed(
        ClaimId indexed claim, uint256 time, uint256 deadline, bytes32[] checkpoints, bytes32[] outputs, bytes cid
    );
    event Extended(ClaimId indexed claim, uint256 deadline);
    event Expired(ClaimId indexed claim);
    event Forfeited(ClaimId indexed claim, uint256 deposit);
    event Demoted(ClaimId indexed claim, Standing standing);
    event Reviewed(ClaimId indexed claim);
    event Fell(uint256 indexed job);
    event Settled(ClaimId indexed claim, uint256 time, uint256 reward);
    event Dropped(ClaimId indexed claim);
    event Released(ClaimId indexed claim);
    event Convicted(ClaimId indexed claim, uint256 slashed);
    event Paused(uint256 indexed job, uint256 until);
    event Redone(uint256 indexed job);
    event Finished(uint256 indexed job, uint256 keepPay);

    error NotPeer(address caller);
    error WrongStatus(Status status);
    error LeaseOver(uint256 deadline);
    error LeaseRunning(uint256 deadline);
    error WrongRootCount();
    error WrongEdges();
    error StillChallengeable();
    error ParentUnsettled(ClaimId parent);
    error RerunUnsettled();
    error NothingToRedo();

    /// @dev The other contracts are fixed at deployment, and are trusted as this one is.
    modifier onlyPeers() {
        _checkPeer();
        _;
    }

    constructor(
        Vault vault_,
        ISeats audits_,
        address disputes_,
        address availability_,
        IKeeping keeping_,
        uint32 minPeriod_
    ) Jobs(vault_, minPeriod_) Leases(audits_) {
        (disputes, availability, keeping) = (disputes_, availability_, keeping_);
    }

    /// @notice Commits to a leased task's checkpoints and outputs. Later tasks may start from them at once.
    /// @param cid Where the data behind these roots is listed, with the task's inputs and programs.
    function claim(ClaimId id, bytes32[] calldata checkpoints, bytes32[] calldata outputs, bytes calldata cid)
        external
    {
        Branch.check();
        Attempt storage attempt = _inStatus(id, Status.Leased);
        _checkWorker(attempt.solver);
        if (block.timestamp > attempt.deadline) revert LeaseOver(attempt.deadline);
        if (checkpoints.length + 1 != attempt.segments || outputs.length != attempt.outputs) revert WrongRootCount();

        uint40 deadline = uint40(block.timestamp + _terms[id.jobOf()].window);
        (attempt.status, attempt.claimedAt) = (Status.Claimed, uint40(block.timestamp));
        attempt.outputsHash = outputsHashOf(outputs);
        (attempt.deadline, attempt.awaitsAudit) = (deadline, true);
        attempt.statementHash = statementHash(attempt.statementHash, checkpoints, outputs);
        emit Claimed(id, block.timestamp, deadline, checkpoints, outputs, cid);
    }

    /// @notice Ends a lease that has no claim: by its solver at any time, and by anyone once it is overdue.
    /// @dev It costs the deposit and doubles the next one, unless the lease's inputs have fallen.
    function expire(ClaimId id, Edge[] calldata edges) external {
        Branch.check();
        Attempt storage attempt = _inStatus(id, Status.Leased);
        if (block.timestamp <= attempt.deadline && !vault.worksFor(msg.sender, attempt.solver)) {
            revert LeaseRunning(attempt.deadline);
        }
        _review(id, attempt, edges);
        Amounts memory amounts = amountsOf(id);
        if (attempt.standing == Standing.Current) _forfeit(id);

        emit Expired(id);
        _restorePay(id, amounts);
        _restoreFee(id, amounts);
        _end(id, Status.Expired, amounts, 0);
    }

    /// @notice Passes a parent's fall on to an attempt, which reopens its task. Anyone may call it.
    /// @dev After a fall in its job, nothing is built on a claim until it and all above it have been reviewed.
    /// `settle`, `release` and `expire` make the same check for themselves.
    function review(ClaimId id, Edge[] calldata edges) external {
        Attempt storage attempt = _attempts[id];
        if (attempt.status != Status.Leased && !_canFall(attempt.status)) revert WrongStatus(attempt.status);
        _review(id, attempt, edges);
        if (ClaimId.unwrap(_unreviewed(id.jobOf(), edges)) != 0) return;
        _extras[id].reviewed = falls[id.jobOf()];
        emit Reviewed(id);
    }

    /// @notice Frees a claim's stake and credits its reward, once neither it nor any parent can fall.
    /// @dev Work that has lost its place is still paid, or a builder could throw a dispute over a correct parent and
    /// keep what was built on it for nothing. Only a solver at fault is not paid for it.
    function settle(ClaimId id, Edge[] calldata edges) external {
        Attempt storage attempt = _inStatus(id, Status.Claimed);
        _checkOver(id, attempt, edges);

        (uint256 job, Amounts memory amounts) = (id.jobOf(), amountsOf(id));
        bool isCurrent = attempt.standing == Standing.Current;
        bool isPaid = isCurrent || !isAtFault[job][attempt.solver];
        attempt.deadline = uint40(block.timestamp);
        emit Settled(id, block.timestamp, isPaid ? amounts.pay : 0);
        _end(id, Status.Settled, amounts, 0);
        if (!isPaid) return _restorePay(id, amounts);

        settledWork[job][attempt.solver] += attempt.work;
        jobs[job].settledWork += attempt.work;
        vault.reward(attempt.solver, amounts.pay);
        if (isCurrent) _countResult(job, id.taskOf());
    }

    /// @notice Frees the stake behind a dropped claim, once its task has been run again or never will be.
    /// @dev Until then, whoever reruns it can compare roots and challenge. Withholding hides no false claim.
    function release(ClaimId id, Edge[] calldata edges) external {
        Attempt storage attempt = _inStatus(id, Status.Dropped);
        _checkOver(id, attempt, edges);
        (, Attempt storage rerun) = _latest(id.jobOf(), id.taskOf());
        if (_awaitsRerun(id.jobOf(), attempt.deadline, rerun.status)) revert RerunUnsettled();
        // Nobody may have been able to replay it, so only a rerun with the same outputs vouches for it. None could
        // match a claim whose inputs were replaced, and that has lost its place already.
        bool isVouchedFor = rerun.status == Status.Settled && rerun.outputsHash == attempt.outputsHash;
        if (!isVouchedFor && attempt.standing == Standing.Current) {
            // A builder who closes its job has stopped the rerun itself, and must pay for what was built.
            if (_isOpen(id.jobOf())) isAtFault[id.jobOf()][attempt.solver] = true;
            attempt.standing = Standing.Void;
            emit Demoted(id, Standing.Void);
            _fall(id.jobOf());
        }
        emit Released(id);
        _end(id, Status.Released, amountsOf(id), 0);
    }

    /// @notice After a conviction, sends back all the work that tolerated the false result. Anyone may call it.
    /// @dev No contract can tell whether a fault did harm, so one honest node that finds harm is enough. A needless
    /// call costs only time, as the plan's stakes pay for the reruns.
    function redo(uint256 job) external {
        _open(job);
        if (block.timestamp > progress[job].pausedUntil) revert NothingToRedo();
        (progress[job].pausedUntil, progress[job].isStrict) = (0, true);
        emit Redone(job);
        _fall(job);
    }

    /// @notice All that decides whether a claim is audited, for less gas than `attemptOf` and `termsOf`.
    /// @return claimedAt Zero unless it is claimed, and its audit has not ended.
    function oddsOf(ClaimId id) external view returns (uint256 claimedAt, uint256 auditRate) {
        return (_attempts[id].awaitsAudit ? _attempts[id].claimedAt : 0, _terms[id.jobOf()].auditRate);
    }

    /// @notice Whether a job is closed, with nothing left to audit or settle.
    function isFinished(uint256 job) external view returns (bool) {
        return jobs[job].closed && jobs[job].unsettled == 0;
    }

    // The other contracts

    /// @dev A quarter of the stake goes to the job's repair fund, which pays for the reruns, and the caller hands
    /// out another. The rest is burned, as only that part deters a cheat who challenges itself.
    function convict(ClaimId id) external onlyPeers returns (uint128 bounty) {
        Amounts memory amounts = amountsOf(id);
        if (_attempts[id].status != Status.Dropped) {
            _inStatus(id, Status.Claimed);
            _restorePay(id, amounts);
        }
        uint256 job = id.jobOf();
        bounty = amounts.stake / 4;
        isAtFault[job][_attempts[id].solver] = true;
        _fall(job);
        emit Convicted(id, amounts.stake);
        if (_terms[job].redoes && !progress[job].isStrict) {
            emit Paused(job, progress[job].pausedUntil = uint40(block.timestamp + _terms[job].window));
        }
        _end(id, Status.Convicted, amounts, amounts.stake);
        _restore(job, 0, bounty);
        vault.burn(amounts.stake - 2 * bounty);
    }

    /// @dev Takes away a claim's place, its pay and its deposit. The deposit is burned and the pay is kept for
    /// the rerun, so nobody gains by a drop. Work already built on the claim stands for now: if that work
    /// were run again to the same results, a solver could drop its own claim to be paid twice.
    function drop(ClaimId id) external onlyPeers {
        _inStatus(id, Status.Claimed).status = Status.Dropped;
        emit Dropped(id);
        _restore(id.jobOf(), 0, amountsOf(id).pay);
        _forfeit(id);
    }

    /// @dev Keeps a claim open to challenge for as long as its audit needs.
    function extend(ClaimId id, uint40 deadline) external onlyPeers {
        if (deadline <= _attempts[id].deadline) return;
        _attempts[id].deadline = deadline;
        emit Extended(id, deadline);
    }

    function hold(ClaimId id, bool isDisputed) external onlyPeers {
        _attempts[id].isDisputed = isDisputed;
    }

    /// @dev Called once for each claim. The fee goes to `verifier`, or back to the job if that is zero.
    function endAudit(ClaimId id, address verifier) external onlyPeers {
        _attempts[id].awaitsAudit = false;
        Amounts memory amounts = amountsOf(id);
        if (verifier == address(0)) _restoreFee(id, amounts);
        else vault.reward(verifier, amounts.auditFee);
    }

    // Rules

    /// @return unsettled A parent that can still fall, or zero.
    function _review(ClaimId id, Attempt storage attempt, Edge[] calldata edges) private returns (ClaimId unsettled) {
        if (edgesHashOf(edges) != attempt.edgesHash) revert WrongEdges();
        Standing standing = attempt.standing;
        for (uint256 i; i < edges.length; ++i) {
            Edge edge = edges[i];
            Attempt storage maker = _attempts[edge.parent()];
            if (_isFinal(maker)) continue;
            (Status status, Standing its) = (maker.status, maker.standing);
            if (_canFall(status)) unsettled = edge.parent();

            // A wrong result voids whatever needed it. An optional input was not needed, so its fall
            // is only a change of input, like a stale parent's, and a tolerant edge lets that pass.
            bool hasFallen = status == Status.Convicted || its == Standing.Void;
            if (hasFallen && !edge.isOptional()) standing = Standing.Void;
            bool hasChanged =
                (hasFallen || its == Standing.Stale) && (!edge.isTolerant() || progress[id.jobOf()].isStrict);
            if (hasChanged && standing == Standing.Current) standing = Standing.Stale;
        }
        if (standing != attempt.standing) {
            attempt.standing = standing;
            emit Demoted(id, standing);
        }
    }

    /// @dev A gate may let nobody but the dropped claim's own solver run it again. So a gated job waits one more window
    /// for a rerun to begin, and then goes on without one.
    function _awaitsRerun(uint256 job, uint256 deadline, Status rerun) private view returns (bool) {
        if (rerun == Status.Settled || !_isOpen(job)) return false;
        if (rerun == Status.Leased || rerun == Status.Claimed) return true;
        return address(_terms[job].gate) == address(0) || block.timestamp <= deadline + _terms[job].window;
    }

    /// @dev From now on, each claim in the job needs a review before anything is built on it.
    function _fall(uint256 job) private {
        jobs[job].hasFalls = true;
        ++falls[job];
        emit Fell(job);
    }

    /// @dev With its last result a job closes itself, so neither its escrow nor its seats wait for the builder.
    function _countResult(uint256 job, uint256 task) private {
        Terms storage terms = _terms[job];
        if (task + terms.results < terms.tasks || ++progress[job].results < terms.results) return;
        uint128 keepPay = uint128(Math.min(terms.keepPay, jobs[job].escrow));
        jobs[job].escrow -= keepPay;
        emit Finished(job, keepPay);
        if (!jobs[job].closed) _close(job, false);
        if (keepPay > 0) keeping.begin(job, keepPay);
    }

    function _forfeit(ClaimId id) private {
        _attempts[id].lostDeposit = true;
        uint128 deposit = amountsOf(id).deposit;
        emit Forfeited(id, deposit);
        vault.seize(_attempts[id].solver, deposit);
        vault.burn(deposit);
    }

    function _restorePay(ClaimId id, Amounts memory amounts) private {
        uint128 repairs = uint128(Math.min(_fromRepairs(id), amounts.pay));
        _restore(id.jobOf(), amounts.pay - repairs, repairs);
    }

    function _restoreFee(ClaimId id, Amounts memory amounts) private {
        uint128 repairs = uint128(Math.saturatingSub(_fromRepairs(id), amounts.pay));
        _restore(id.jobOf(), amounts.auditFee - repairs, repairs);
    }

    function _fromRepairs(ClaimId id) private view returns (uint128) {
        return id.attemptNumber() == 1 ? 0 : _extras[id].fromRepairs;
    }

    function _end(ClaimId id, Status status, Amounts memory amounts, uint128 seized) private {
        Attempt storage attempt = _attempts[id];
        attempt.status = status;
        --jobs[id.jobOf()].unsettled;
        if (seized > 0) vault.seize(attempt.solver, seized);
        vault.unlock(attempt.solver, amounts.stake - seized + (attempt.lostDeposit ? 0 : amounts.deposit));
    }

    function _checkOver(ClaimId id, Attempt storage attempt, Edge[] calldata edges) private {
        uint256 job = id.jobOf();
        uint256 last = Math.max(attempt.deadline, jobs[job].hasFalls ? progress[job].pausedUntil : 0);
        if (block.timestamp <= last || attempt.awaitsAudit || attempt.isDisputed) revert StillChallengeable();
        ClaimId unsettled = _review(id, attempt, edges);
        if (ClaimId.unwrap(unsettled) != 0) revert ParentUnsettled(unsettled);
    }

    function _inStatus(ClaimId id, Status status) private view returns (Attempt storage attempt) {
        attempt = _attempts[id];
        if (attempt.status != status) revert WrongStatus(attempt.status);
    }

    function _checkPeer() private view {
        if (msg.sender != address(audits) && msg.sender != disputes && msg.sender != availability) {
            revert NotPeer(msg.sender);
        }
    }
}
