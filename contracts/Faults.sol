// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Standings} from "./Standings.sol";
import {
    AFTERMATH,
    Amounts,
    Attempt,
    ClaimId,
    Collateral,
    Edge,
    Entry,
    Form,
    MAX_DOUBLINGS,
    Standing,
    Status,
    Terms,
    digestOf,
    digestOfShown,
    factsOf,
    hashOf
} from "./Types.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice The ends of an attempt other than its pay: expiry, a drop, and conviction, with its appeal.
abstract contract Faults is Standings {
    /// @notice Ends a lease that has no claim: by its solver at any time, and by anyone once it is overdue, or its
    /// solver is convicted.
    /// @dev It costs the deposit and doubles the next one, unless the lease's inputs have fallen.
    function expire(ClaimId id, Edge[] calldata edges) external {
        Branch.check();
        _inStatus(id, Status.Leased);
        Attempt memory attempt = _read(id);
        bool isOver = block.timestamp > attempt.deadline || _collaterals[id.jobOf()][attempt.solver].isConvicted;
        if (!isOver && !vault.worksFor(msg.sender, attempt.solver)) revert LeaseRunning(attempt.deadline);
        _review(id, attempt, edges);
        Amounts memory amounts = _amounts(id, attempt);
        if (attempt.standing == Standing.Current && !_hasConvicted(edges)) _burnDeposit(id, attempt, amounts);

        emit Expired(id);
        _restorePay(id, amounts);
        _restoreFee(id, amounts);
        _end(id, attempt, Status.Expired, amounts);
    }

    /// @notice Ends a dropped claim, once its task has been run again or never will be.
    /// @dev Until then, whoever reruns it can compare roots and challenge. Withholding hides no false claim. One that no
    /// rerun matches counts as convicted, with no stake lost, so whoever has built on it can still appeal.
    /// @param shown The claim, as `digestOfShown` takes it.
    function release(ClaimId id, Edge[] calldata edges, bytes32[] calldata shown) external {
        _inStatus(id, Status.Dropped);
        (uint256 job, Attempt memory attempt) = (id.jobOf(), _read(id));
        if (digestOfShown(shown) != attempt.digest) revert WrongEntry();
        _checkOver(id, attempt);
        _checkParents(id, attempt, edges);
        (, Attempt storage rerun) = _latest(job, id.taskOf());
        if (_awaitsRerun(job, attempt.deadline, rerun.status)) revert RerunUnsettled();

        // Nobody may have been able to replay it, so only a rerun with the same outputs vouches for it.
        bytes25 matching = digestOf(hashOf(shown[:shown.length - 2]), rerun.solver, 0);
        if ((rerun.status == Status.Settled && rerun.digest == matching) || attempt.standing == Standing.Void) {
            emit Released(id);
            return _end(id, attempt, Status.Released, _amounts(id, attempt));
        }
        // No rerun could match a claim whose inputs were replaced, nor begin in a job that is closed.
        if (attempt.standing == Standing.Current && _isOpen(job)) _collaterals[job][attempt.solver].isAtFault = true;
        _convict(id, attempt, 0);
    }

    /// @notice Convicts further claims of a convicted solver, with no dispute, as no stake backs them any more. Anyone
    /// may call it. Those that are left standing are not paid either.
    function forfeit(Entry[] calldata entries) external {
        for (uint256 i; i < entries.length; ++i) {
            (ClaimId id, Attempt memory attempt) = (entries[i].id, _load(entries[i]));
            if (attempt.status != Status.Claimed) revert WrongStatus(attempt.status);
            if (!_collaterals[id.jobOf()][attempt.solver].isConvicted) revert SolverNotConvicted();
            if (attempt.form == Form.Packed) {
                attempt.awaitsAudit = false;
                _store(id, attempt);
                emit AuditClosed(id, address(0));
                _restoreFee(id, _amounts(id, attempt));
            }
            _convict(id, attempt, 0);
        }
    }

    /// @notice Backs a convicted claim anew with the owner's collateral and a deposit, for no pay. Anyone who has found it true may.
    /// @dev A solver can lose a dispute on purpose. Work that needed its claim is void only if nobody will defend it.
    /// @param cid Where the owner serves the claim's data.
    function appeal(ClaimId id, address owner, bytes calldata cid) external returns (ClaimId appealed) {
        Branch.check();
        _checkWorker(owner);
        (uint256 job, ClaimId last) = (id.jobOf(), _appealable(id));
        Attempt memory attempt = _read(last);
        if (block.timestamp > _terms[job].deadline + AFTERMATH) revert NotAppealable();
        appealed = id.onAppeal(++_appeals[id].count);

        (attempt.status, attempt.claimedAt, attempt.solver) = (Status.Claimed, uint32(block.timestamp), owner);
        (attempt.deadline, attempt.roster) = (uint32(block.timestamp + _terms[job].window), _jobs[job].roster);
        // Whoever holds the job up again, with an appeal that it does not serve, pays twice what the last did.
        uint8 doublings = _extras[last].doublings;
        _extras[appealed].doublings = attempt.lostDeposit && doublings < MAX_DOUBLINGS ? doublings + 1 : doublings;
        (attempt.form, attempt.awaitsAudit, attempt.owesFee) = (Form.Leased, false, false);
        (attempt.isDisputed, attempt.lostDeposit) = (false, false);
        // A job that has finished must stay so, as its shares and bonuses are being paid out.
        if (_jobs[job].closed && _jobs[job].unsettled == 0) revert NotAppealable();
        Amounts memory amounts = _amounts(appealed, attempt);
        _back(job, owner, amounts.stake, _collaterals[job][owner].retained);
        attempt.sequence = ++_collaterals[job][owner].claimed;
        _attempts[appealed] = attempt;
        emit Appealed(
            appealed, owner, msg.sender, block.timestamp, attempt.deadline, factsOf(attempt), amounts.deposit, cid
        );
        vault.lock(owner, amounts.deposit);
    }

    /// @notice Makes a conviction final, once a window has passed with no appeal. It voids the work that needed the claim.
    function affirm(ClaimId id) external {
        ClaimId last = _appealable(id);
        if (block.timestamp <= _appeals[id].until) revert StillChallengeable();
        _demote(last, Standing.Void);
    }

    /// @notice After a conviction, sends back the newest work that tolerated the false result. Anyone may call it.
    /// @dev No contract can tell whether a fault did harm, so one honest node that finds harm is enough. A needless
    /// call costs only time, as it reaches no further than the convicted stake pays for.
    function redo(uint256 job) external {
        (uint24 end, Progress storage progress) = (_open(job).reach, _progress[job]);
        if (block.timestamp > progress.pausedUntil) revert NothingToRedo();
        Terms storage terms = _terms[job];
        uint256 paidFor = progress.redoBudget / Math.max(terms.rate, 1);
        uint24 first = uint24(Math.saturatingSub(end, Math.min(terms.redoTasks, paidFor)));
        (progress.pausedUntil, progress.strictFrom, progress.strictTo) = (0, first, end);
        emit Redone(job, first, end);
    }

    // The other contracts

    /// @dev The solver loses its whole collateral. A quarter goes to the job's repair fund, which pays for the reruns,
    /// and the caller hands out another. The rest is burned, as only that part deters a cheat who challenges itself.
    function convict(ClaimId id) external onlyPeers returns (uint128 bounty) {
        (uint256 job, Attempt memory attempt) = (id.jobOf(), _read(id));
        if (!_canFall(attempt.status)) revert WrongStatus(attempt.status);
        Collateral storage collateral = _collaterals[job][attempt.solver];
        (uint128 stake, uint128 retained) = (collateral.stake, collateral.retained);
        (collateral.stake, collateral.retained, collateral.isConvicted, collateral.isAtFault) = (0, 0, true, true);
        emit CollateralSet(job, attempt.solver, 0, 0);
        Progress storage progress = _progress[job];
        progress.compensation += bounty = stake / 4;
        progress.hasSlashed = true;
        _convict(id, attempt, stake);
        if (stake == 0) return 0;

        if (_terms[job].redoTasks > 0) {
            bool hasLapsed = block.timestamp > Math.max(progress.budgetUntil, progress.pausedUntil);
            // An earlier `redo` was paid for by another stake, and must not spread this fall too.
            (progress.pausedUntil, progress.strictTo) = (uint40(block.timestamp + _terms[job].window), 0);
            emit Paused(job, progress.pausedUntil);
            // A stake from before a raise pays for less. A small one neither shortens another's reach nor renews it.
            uint128 budget = _terms[job].redoTasks * stake / uint128(Math.max(attempt.exposure, 1));
            if (budget >= progress.redoBudget || hasLapsed) {
                (progress.redoBudget, progress.budgetUntil) = (budget, progress.pausedUntil);
            }
        }
        vault.seize(attempt.solver, stake);
        _restore(job, retained, bounty);
        vault.burn(stake - 2 * bounty);
    }

    /// @dev Takes away a claim's place, its pay and its deposit. The deposit is burned and the pay is kept for
    /// the rerun, so nobody gains by a drop. Work already built on the claim stands for now: if that work
    /// were run again to the same results, a solver could drop its own claim to be paid twice.
    function drop(ClaimId id) external onlyPeers {
        _inStatus(id, Status.Claimed).status = Status.Dropped;
        Attempt memory attempt = _read(id);
        Amounts memory amounts = _amounts(id, attempt);
        emit Dropped(id);
        _restore(id.jobOf(), 0, amounts.pay);
        _burnDeposit(id, attempt, amounts);
    }

    // Rules

    /// @dev Takes an attempt off its solver's collateral, which is freed with the last.
    function _end(ClaimId id, Attempt memory attempt, Status status, Amounts memory amounts) internal {
        (uint256 job, address solver) = (id.jobOf(), attempt.solver);
        _attempts[id].status = attempt.status = status;
        --_jobs[job].unsettled;
        uint128 freed = attempt.form == Form.Leased && !attempt.lostDeposit ? amounts.deposit : 0;
        if (attempt.owesFee) _settleFee(id, attempt, audits.verifierOf(id), amounts);
        Collateral storage collateral = _collaterals[job][solver];
        if (++collateral.ended == collateral.begun) {
            uint128 retained = collateral.retained;
            freed += collateral.stake;
            (collateral.stake, collateral.retained, collateral.cleared) = (0, 0, collateral.claimed);
            emit CollateralFreed(job, solver);
            _restore(job, retained, 0);
        }
        if (freed > 0) vault.unlock(solver, freed);
    }

    /// @dev One stake backs any number of claims. If each that it doomed paid its verifier, a cheat with a seat could
    /// drain the escrow. So those fees are paid only as far as cheats have paid for them.
    function _settleFee(ClaimId id, Attempt memory attempt, address verifier, Amounts memory amounts) internal {
        Progress storage progress = _progress[id.jobOf()];
        bool isPaid = attempt.status == Status.Settled && _isSound(id, attempt);
        if (!isPaid && progress.compensation >= amounts.auditFee) {
            progress.compensation -= amounts.auditFee;
            isPaid = true;
        }
        emit FeeSettled(id, isPaid);
        if (isPaid) vault.reward(verifier, amounts.auditFee);
        else _restoreFee(id, amounts);
    }

    /// @dev Whether a stake has backed it throughout, and it has kept its place or is the only work that its task will
    /// ever have. The pay for stale work is kept only for a rerun. If it were burned where none can come, a builder could
    /// withhold a claim of its own, close the job, and leave all later work unpaid. After a proven false result
    /// that work may have been trivial, and there is compensation for it.
    function _isSound(ClaimId id, Attempt memory attempt) internal view returns (bool) {
        Collateral storage collateral = _collaterals[id.jobOf()][attempt.solver];
        if (attempt.standing == Standing.Current) return !collateral.isConvicted;
        if (attempt.standing == Standing.Void || collateral.isAtFault || _progress[id.jobOf()].hasSlashed) {
            return false;
        }
        return !_isOpen(id.jobOf()) && !_extras[id].isRerun
            && id.attemptNumber() == 1 + _retries[id.jobOf()][id.taskOf()].count;
    }

    function _restorePay(ClaimId id, Amounts memory amounts) internal {
        uint128 repairs = uint128(Math.min(_fromRepairs(id), amounts.pay));
        _restore(id.jobOf(), amounts.pay - repairs, repairs);
    }

    function _checkOver(ClaimId id, Attempt memory attempt) internal view {
        uint256 last = Math.max(attempt.deadline, _progress[id.jobOf()].pausedUntil);
        if (block.timestamp <= last || attempt.awaitsAudit || attempt.isDisputed) revert StillChallengeable();
    }

    function _checkParents(ClaimId id, Attempt memory attempt, Edge[] calldata edges) internal {
        ClaimId unsettled = _review(id, attempt, edges);
        if (ClaimId.unwrap(unsettled) != 0) revert ParentUnsettled(unsettled);
    }

    function _convict(ClaimId id, Attempt memory attempt, uint128 slashed) private {
        Amounts memory amounts = _amounts(id, attempt);
        // A dropped claim's pay is in the repair fund already.
        if (attempt.status == Status.Claimed) _restorePay(id, amounts);
        uint40 until = _appeals[id.onAppeal(0)].until = uint40(block.timestamp + _terms[id.jobOf()].window);
        emit Convicted(id, slashed, until);
        _end(id, attempt, Status.Convicted, amounts);
    }

    /// @dev A claim that had no lease has no deposit of its own. As much comes out of its solver's collateral, but no
    /// run of drops takes over an eighth of that.
    function _burnDeposit(ClaimId id, Attempt memory attempt, Amounts memory amounts) private {
        uint128 burned = amounts.deposit;
        attempt.lostDeposit = _attempts[id].lostDeposit = true;
        if (attempt.form != Form.Leased) {
            Collateral storage collateral = _collaterals[id.jobOf()][attempt.solver];
            burned = uint128(Math.min(burned, Math.saturatingSub(collateral.stake, amounts.stake - amounts.stake / 8)));
            collateral.stake -= uint96(burned);
            emit CollateralSet(id.jobOf(), attempt.solver, collateral.stake, collateral.retained);
        }
        emit Forfeited(id, burned);
        vault.seize(attempt.solver, burned);
        vault.burn(burned);
    }

    /// @dev Whether a parent is convicted. Its child's standing may wait for an appeal, and a lease need not.
    function _hasConvicted(Edge[] calldata edges) private view returns (bool found) {
        for (uint256 i; i < edges.length && !found; ++i) {
            found = _attempts[edges[i].parent()].status == Status.Convicted;
        }
    }

    /// @return last The attempt's last appeal, or itself. It is convicted, and that is not yet final.
    function _appealable(ClaimId id) private view returns (ClaimId last) {
        last = id.onAppeal(_appeals[id].count);
        Attempt storage attempt = _attempts[last];
        if (id.isAppeal() || attempt.status != Status.Convicted || attempt.standing == Standing.Void) {
            revert NotAppealable();
        }
    }

    /// @dev A gate may let nobody but the dropped claim's own solver run it again. So a gated job waits one more window
    /// for a rerun to begin, and then goes on without one.
    function _awaitsRerun(uint256 job, uint256 deadline, Status rerun) internal view returns (bool) {
        if (rerun == Status.Settled || !_isOpen(job)) return false;
        if (rerun == Status.Leased || rerun == Status.Claimed) return true;
        return address(_terms[job].gate) == address(0) || block.timestamp <= deadline + _terms[job].window;
    }
}
