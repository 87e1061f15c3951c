// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Jobs} from "./Jobs.sol";
import {Leases} from "./Leases.sol";
import {
    AFTERMATH,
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
import {IAudits} from "./interfaces/IPeers.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice What becomes of a lease: its claim, and then its settlement, its drop or its conviction.
contract Market is Leases {
    address public immutable disputes;
    address public immutable hearings;

    mapping(uint256 job => mapping(address owner => uint256)) public settledWork;

    /// @dev Its audit is decided by the hash of `seedBlock`.
    event Claimed(
        ClaimId indexed claim,
        uint256 time,
        uint256 deadline,
        uint256 seedBlock,
        bytes32[] checkpoints,
        bytes32[] outputs,
        bytes cid
    );
    event Extended(ClaimId indexed claim, uint256 deadline);
    event Expired(ClaimId indexed claim);
    event Forfeited(ClaimId indexed claim, uint256 deposit);
    event Demoted(ClaimId indexed claim, Standing standing);
    event Reviewed(ClaimId indexed claim);
    event Fell(uint256 indexed job);
    event Settled(ClaimId indexed claim, uint256 time, uint256 reward);
    event StakeFreed(ClaimId indexed claim, uint256 amount);
    event Dropped(ClaimId indexed claim);
    event Released(ClaimId indexed claim);
    event Convicted(ClaimId indexed claim, uint256 slashed);

    error NotPeer(address caller);
    error WrongStatus(Status status);
    error LeaseOver(uint256 deadline);
    error LeaseRunning(uint256 deadline);
    error WrongRootCount();
    error WrongEdges();
    error StillChallengeable();
    error ParentUnsettled(ClaimId parent);
    error RerunUnsettled();

    /// @dev The other contracts are fixed at deployment, and are trusted as this one is.
    modifier onlyPeers() {
        _checkPeer();
        _;
    }

    constructor(Vault vault_, IAudits audits_, address disputes_, address hearings_, uint32 minPeriod_)
        Jobs(vault_, minPeriod_)
        Leases(audits_)
    {
        (disputes, hearings) = (disputes_, hearings_);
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
        (attempt.deadline, attempt.seedBlock, attempt.holds) = (deadline, uint40(block.number + 1), 1);
        attempt.statementHash = statementHash(attempt.statementHash, checkpoints, outputs);
        emit Claimed(id, block.timestamp, deadline, block.number + 1, checkpoints, outputs, cid);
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
        if (attempt.standing == Standing.Current) vault.burn(_forfeit(id));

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
    /// @dev Its standing does not matter. Otherwise a builder could throw a dispute over a correct parent, and
    /// keep the work built on it for nothing.
    function settle(ClaimId id, Edge[] calldata edges) external {
        Attempt storage attempt = _inStatus(id, Status.Claimed);
        _checkOver(id, attempt, edges);

        Amounts memory amounts = amountsOf(id);
        attempt.deadline = uint40(block.timestamp);
        settledWork[id.jobOf()][attempt.solver] += attempt.work;
        jobs[id.jobOf()].settledWork += attempt.work;
        emit Settled(id, block.timestamp, amounts.pay);
        _end(id, Status.Settled, amounts, 0);
        vault.reward(attempt.solver, amounts.pay);
    }

    /// @notice Frees the stake behind a dropped claim, once its task has been run again or never will be.
    /// @dev Until then, whoever reruns it can compare roots and challenge. Withholding hides no false claim.
    function release(ClaimId id, Edge[] calldata edges) external {
        Attempt storage attempt = _inStatus(id, Status.Dropped);
        _checkOver(id, attempt, edges);
        (, Attempt storage rerun) = _latest(id.jobOf(), id.taskOf());
        if (_awaitsRerun(id.jobOf(), attempt.deadline, rerun.status)) revert RerunUnsettled();
        // Nobody may have been able to replay it, so only a rerun with the same outputs vouches for it.
        if (rerun.status != Status.Settled || rerun.outputsHash != attempt.outputsHash) {
            attempt.standing = Standing.Void;
            emit Demoted(id, Standing.Void);
            _fall(id);
        }
        emit Released(id);
        _end(id, Status.Released, amountsOf(id), 0);
    }

    /// @notice Frees the stake behind a claim that nothing can challenge any more, without waiting for its parents.
    /// @dev A parent's solver can spin out its own disputes, and would hold far more stake than it risks. Anyone may
    /// call it. The pay and the deposit still wait for `settle` or `release`.
    function freeStake(ClaimId id) external {
        Attempt storage attempt = _attempts[id];
        if (!_canFall(attempt.status)) revert WrongStatus(attempt.status);
        if (attempt.holds != 0 || block.timestamp <= attempt.deadline) revert StillChallengeable();
        if (attempt.status == Status.Dropped && block.timestamp <= _terms[id.jobOf()].deadline + AFTERMATH) {
            revert StillChallengeable();
        }

        Amounts memory held = amountsOf(id);
        delete attempt.exposure;
        // A deposit that followed the stake shrinks with it, and `_end` will unlock only what is left.
        uint128 freed = held.stake + (attempt.lostDeposit ? 0 : held.deposit - amountsOf(id).deposit);
        emit StakeFreed(id, freed);
        vault.unlock(attempt.solver, freed);
    }

    /// @notice All that decides whether a claim is audited.
    function oddsOf(ClaimId id) external view returns (uint256 seedBlock, uint256 auditRate) {
        return (_attempts[id].seedBlock, _terms[id.jobOf()].auditRate);
    }

    /// @notice What an audit needs to know, for less gas than `attemptOf` and `termsOf`.
    function scopeOf(ClaimId id) external view returns (Status, uint256 segments, uint256 sampled, uint256 window) {
        Terms storage terms = _terms[id.jobOf()];
        return (_attempts[id].status, _attempts[id].segments, terms.auditSegments, terms.window);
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
        bounty = amounts.stake / 4;
        _fall(id);
        emit Convicted(id, amounts.stake);
        _end(id, Status.Convicted, amounts, amounts.stake);
        _restore(id.jobOf(), 0, bounty);
        vault.burn(amounts.stake - 2 * bounty);
    }

    /// @dev Takes away a claim's place, its pay and its deposit. The caller hands out the deposit. Work already built
    /// on it stands for now: if that work were run again to the same results, a solver could drop its own claim to be
    /// paid twice.
    function drop(ClaimId id) external onlyPeers returns (uint128 deposit) {
        _inStatus(id, Status.Claimed).status = Status.Dropped;
        emit Dropped(id);
        _restorePay(id, amountsOf(id));
        return _forfeit(id);
    }

    /// @dev The cost of letting a claim's seed expire.
    function burnDeposit(ClaimId id) external onlyPeers {
        vault.burn(_forfeit(id));
    }

    /// @dev Keeps a claim open to challenge for as long as its audit or a hearing needs.
    function extend(ClaimId id, uint40 deadline) external onlyPeers {
        if (deadline <= _attempts[id].deadline) return;
        _attempts[id].deadline = deadline;
        emit Extended(id, deadline);
    }

    function hold(ClaimId id, bool isHeld) external onlyPeers {
        if (isHeld) ++_attempts[id].holds;
        else --_attempts[id].holds;
    }

    /// @dev Called once for each claim. The fee goes to `verifier`, or back to the job if that is zero.
    function endAudit(ClaimId id, address verifier) external onlyPeers {
        _attempts[id].seedBlock = 0;
        --_attempts[id].holds;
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
            bool hasChanged = (hasFallen || its == Standing.Stale) && !edge.isTolerant();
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
    function _fall(ClaimId id) private {
        jobs[id.jobOf()].hasFalls = true;
        ++falls[id.jobOf()];
        emit Fell(id.jobOf());
    }

    /// @dev Moves the deposit into the pool, unless it has gone already.
    function _forfeit(ClaimId id) private returns (uint128 deposit) {
        Attempt storage attempt = _attempts[id];
        if (attempt.lostDeposit) return 0;
        attempt.lostDeposit = true;
        deposit = amountsOf(id).deposit;
        emit Forfeited(id, deposit);
        vault.seize(attempt.solver, deposit);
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
        if (block.timestamp <= attempt.deadline || attempt.holds != 0) revert StillChallengeable();
        ClaimId unsettled = _review(id, attempt, edges);
        if (ClaimId.unwrap(unsettled) != 0) revert ParentUnsettled(unsettled);
    }

    function _inStatus(ClaimId id, Status status) private view returns (Attempt storage attempt) {
        attempt = _attempts[id];
        if (attempt.status != status) revert WrongStatus(attempt.status);
    }

    function _checkPeer() private view {
        if (msg.sender != address(audits) && msg.sender != disputes && msg.sender != hearings) {
            revert NotPeer(msg.sender);
        }
    }
}
