// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {TransientSlot} from "@openzeppelin/contracts/utils/TransientSlot.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Faults} from "./Faults.sol";
import {MarketState} from "./MarketState.sol";
import {
    Amounts,
    Attempt,
    ClaimId,
    Collateral,
    Entry,
    Form,
    Retries,
    Standing,
    Status,
    Terms,
    drawTimeOf,
    isSpared
} from "./Types.sol";

/// @notice Pays claims, many at a time. `Market` runs this code on its own storage.
contract Settlement is Faults {
    using TransientSlot for *;

    /// @dev The last seed that a call has asked for. Claims that are settled together mostly share one.
    struct Draw {
        uint256 job;
        uint256 time;
        bytes32 seed;
    }

    constructor(Peers memory peers, uint32 minPeriod_) MarketState(peers, minPeriod_) {}

    /// @notice Pays these claims in order, once neither they nor any parent can fall. Anyone may call it.
    /// @dev One collateral backs many claims, so a solver is paid in the order in which it made them. It cannot take
    /// the pay for those that chance spares, and leave the others. Any that has settled already is passed over.
    function settle(Entry[] calldata entries) external {
        Draw memory draw;
        address[] memory solvers = new address[](entries.length);
        for (uint256 i; i < entries.length; ++i) {
            Entry calldata entry = entries[i];
            Status status = _attempts[entry.id].status;
            if (status == Status.Settled) continue;
            if (status != Status.Claimed) revert WrongStatus(status);
            Attempt memory attempt = _load(entry);
            bool needsNoDraw = _clear(entry.id, attempt, draw);
            _checkParents(entry.id, attempt, entry.edges);
            TransientSlot.Uint256Slot owed = _owedTo(solvers[i] = attempt.solver);
            owed.tstore(owed.tload() + _settle(entry.id, attempt, needsNoDraw));
        }
        for (uint256 i; i < solvers.length; ++i) {
            uint256 owed = _owedTo(solvers[i]).tload();
            if (owed == 0) continue;
            _owedTo(solvers[i]).tstore(0);
            vault.reward(solvers[i], owed);
        }
    }

    /// @notice Lets a solver's later claims settle before these ones, which have outlasted their own windows and
    /// audits, and have ended unpaid or wait for something else. Anyone may call it.
    function clear(Entry[] calldata entries) external {
        Draw memory draw;
        for (uint256 i; i < entries.length; ++i) {
            Attempt memory attempt = _load(entries[i]);
            if (attempt.status <= Status.Leased) revert WrongStatus(attempt.status);
            _clear(entries[i].id, attempt, draw);
            emit Cleared(entries[i].id);
        }
    }

    /// @dev Called once for each claim that is drawn. The fee is owed to `verifier`, or goes back if that is zero.
    function endAudit(ClaimId id, address verifier) external onlyPeers {
        Attempt storage stored = _attempts[id];
        stored.awaitsAudit = false;
        if (verifier != address(0) && _canFall(stored.status)) {
            stored.owesFee = true;
            return;
        }
        Attempt memory attempt = _read(id);
        if (verifier == address(0)) _restoreFee(id, _amounts(id, attempt));
        else _settleFee(id, attempt, verifier, _amounts(id, attempt));
    }

    /// @return needsNoDraw Whether its seed spares it, and it has had no draw.
    function _clear(ClaimId id, Attempt memory attempt, Draw memory draw) private returns (bool needsNoDraw) {
        uint256 job = id.jobOf();
        if (attempt.awaitsAudit && attempt.status == Status.Claimed && id.attemptNumber() == 1) {
            uint256 time = drawTimeOf(attempt.claimedAt, _terms[job].drawPeriod);
            if (draw.job != job || draw.time != time) {
                (draw.job, draw.time, draw.seed) = (job, time, audits.seedAt(job, time));
            }
            // An audit that began while the beacon was late goes on, whatever the seed says.
            needsNoDraw =
                isSpared(draw.seed, id, _terms[job].auditRate) && (attempt.form == Form.Packed || audits.isUndrawn(id));
            attempt.awaitsAudit = !needsNoDraw;
        }
        if (_canFall(attempt.status)) _checkOver(id, attempt);
        if (attempt.status == Status.Dropped) _checkCompared(id, attempt);
        Collateral storage collateral = _collaterals[job][attempt.solver];
        uint24 next = collateral.cleared + 1;
        if (attempt.sequence == next) collateral.cleared = next;
        else if (attempt.sequence > next && !collateral.isConvicted) revert EarlierUncleared(next);
    }

    /// @dev Or a cheat could withhold the claims that are drawn, and be paid for the rest before any was found false.
    function _checkCompared(ClaimId id, Attempt memory attempt) private view {
        (, Attempt storage rerun) = _latest(id.jobOf(), id.taskOf());
        bool hasHadTime = rerun.status == Status.Claimed && !rerun.awaitsAudit && !rerun.isDisputed
            && block.timestamp > rerun.deadline;
        if (!hasHadTime && _awaitsRerun(id.jobOf(), attempt.deadline, rerun.status)) revert RerunUnsettled();
    }

    /// @return pay What its solver is owed.
    function _settle(ClaimId id, Attempt memory attempt, bool needsNoDraw) private returns (uint256 pay) {
        (uint256 job, Amounts memory amounts) = (id.jobOf(), _amounts(id, attempt));
        if (needsNoDraw) {
            if (attempt.form != Form.Packed) _attempts[id].awaitsAudit = false;
            _restoreFee(id, amounts);
        }
        if (!id.isAppeal() && _earns(id, attempt, amounts)) {
            pay = amounts.pay;
            _collaterals[job][attempt.solver].settledWork += attempt.work;
            _jobs[job].settledWork += attempt.work;
            if (id.attemptNumber() != 1) _reimburse(id, amounts.pay);
        }
        emit Settled(id, block.timestamp, pay);
        _end(id, attempt, Status.Settled, amounts);
        if (attempt.standing == Standing.Current && !id.isAppeal()) _countResult(job, id.taskOf());
    }

    /// @dev Reruns that begin together can empty the repair fund with fees that mostly come back. So the fund repays what
    /// the escrow gave to a rerun's pay meanwhile, or the builder would bear a cheat's cost while the fund was burned.
    function _reimburse(ClaimId id, uint128 pay) private {
        Job storage state = _jobs[id.jobOf()];
        uint128 amount = uint128(Math.min(state.repairs, Math.saturatingSub(pay, _fromRepairs(id))));
        if (amount == 0 || !_extras[id].isRerun) return;
        (state.escrow, state.repairs) = (state.escrow + amount, state.repairs - amount);
        emit Reimbursed(id, amount);
    }

    /// @dev Work that has lost its place is paid only as far as cheats have paid for it. Otherwise a false result that
    /// makes later tasks trivial would earn their whole price, for one stake. What is not earned is disposed of here.
    function _earns(ClaimId id, Attempt memory attempt, Amounts memory amounts) private returns (bool) {
        if (_isSound(id, attempt)) return true;
        uint256 job = id.jobOf();
        Collateral storage collateral = _collaterals[job][attempt.solver];
        if (!collateral.isAtFault && _progress[job].compensation >= amounts.price) {
            _progress[job].compensation -= amounts.price;
            return true;
        }
        // An innocent solver's pay is kept for the rerun, so a builder gains nothing by displacing it. That is done once
        // for each task, so nobody can drain the escrow with claims that are doomed already.
        Retries storage past = _retries[job][id.taskOf()];
        if (collateral.isAtFault || past.wasUnpaid) {
            _restorePay(id, amounts);
        } else {
            past.wasUnpaid = true;
            emit SetAside(id);
            _restore(job, 0, amounts.pay);
        }
        return false;
    }

    /// @dev With its last result a job closes itself, so neither its escrow nor its seats wait for the builder.
    function _countResult(uint256 job, uint256 task) private {
        Terms storage terms = _terms[job];
        if (task + terms.results < terms.tasks || ++_progress[job].results < terms.results) return;
        uint128 keepPay = uint128(Math.min(terms.keepPay, _jobs[job].escrow));
        _jobs[job].escrow -= keepPay;
        emit Finished(job, keepPay);
        if (!_jobs[job].closed) _close(job, false);
        if (keepPay > 0) keeping.begin(job, keepPay);
    }

    function _owedTo(address solver) private pure returns (TransientSlot.Uint256Slot) {
        return bytes32(uint256(uint160(solver))).asUint256();
    }
}
