// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Disputes} from "../../../contracts/Disputes.sol";
import {AFTERMATH, Amounts, Attempt, ClaimId, Collateral, Form, Status} from "../../../contracts/Types.sol";
import {time, vm, wait} from "./Checks.sol";
import {Crowd, Quirk} from "./Crowd.sol";
import "./Values.sol";

/// @notice Works out what the vault should hold from the records of the other contracts, and winds a crowd up.
contract Books is Crowd {
    /// @dev What one party has open in one job, and the greatest stake that any of it asks for.
    struct Tally {
        uint256 attempts;
        uint256 stake;
        uint256 burned;
        uint256 attestations;
        uint256 attested;
    }

    constructor(Quirk quirk) Crowd(quirk) {}

    function checkHoldings() external view {
        uint256 owed = vault.pool() + vault.burned();
        for (uint256 i; i < PARTIES; ++i) {
            (uint256 free, uint256 locked, uint256 exiting,) = vault.stakes(_party(i));
            owed += free + locked + exiting + vault.credits(_party(i));
        }
        vm.assertEq(token.balanceOf(address(vault)), owed, "tokens held");
    }

    function checkPool() external view {
        uint256 owed;
        for (uint256 job = 1; job <= JOBS; ++job) {
            owed += market.jobs(job).escrow + market.jobs(job).repairs + _keptFor(job);
            for (uint256 i; i < PARTIES; ++i) {
                owed += market.collateralOf(job, _party(i)).retained;
            }
        }
        for (uint256 i; i < attempts.length; ++i) {
            owed += _reservedFor(attempts[i]);
        }
        for (uint256 id = disputes.disputeCount(); id > 0; --id) {
            owed += scene.disputeOf(id).bond;
        }
        for (uint256 i; i < sealings.length; ++i) {
            (uint256 bond,,,) = disputes.seals(sealings[i].owner, sealings[i].digest);
            owed += bond;
        }
        vm.assertEq(vault.pool(), owed, "pool");
    }

    /// @notice `Disputes` holds just the coin that open disputes have left, and the parties have all the rest.
    function checkCoin() public view {
        uint256 coin;
        for (uint256 id = disputes.disputeCount(); id > 0; --id) {
            coin += scene.disputeOf(id).prepaid;
        }
        vm.assertEq(address(disputes).balance, coin, "coin held");
        for (uint256 i; i < PARTIES; ++i) {
            coin += _party(i).balance;
        }
        vm.assertEq(coin, PARTIES * COIN, "coin in all");
    }

    function checkRosters() external view {
        for (uint256 job = 1; job <= JOBS; ++job) {
            (uint256 active,,) = audits.rosters(job);
            for (uint256 i; i < PARTIES; ++i) {
                uint256 number = audits.seatNumber(job, _party(i));
                if (number == 0) continue;
                (,,,, uint256 retiredAt,,) = audits.seats(job, number - 1);
                if (retiredAt == 0) --active;
            }
            vm.assertEq(active, 0, "active seats");
        }
    }

    function checkLockedStake() external view {
        uint256[PARTIES] memory backing;
        for (uint256 i; i < attempts.length; ++i) {
            (ClaimId id, Attempt memory attempt) = (attempts[i], market.attemptOf(attempts[i]));
            if (_isLive(attempt.status) && attempt.form == Form.Leased && !attempt.lostDeposit) {
                backing[_indexOf(attempt.solver)] += market.amountsOf(id).deposit;
            }
            if (attempt.status == Status.Settled) vm.assertLe(scene.deadline(id) + 1, time());
        }
        for (uint256 i; i < PARTIES; ++i) {
            for (uint256 job = 1; job <= JOBS; ++job) {
                (uint256 attested,,) = audits.collaterals(job, _party(i));
                backing[i] += market.collateralOf(job, _party(i)).stake + attested;
                uint256 number = audits.seatNumber(job, _party(i));
                if (number == 0) continue;
                (, uint256 stake,,,,,) = audits.seats(job, number - 1);
                backing[i] += stake;
            }
            vm.assertEq(scene.locked(_party(i)), backing[i], "locked stake");
        }
    }

    /// @notice Until it is convicted, a collateral backs each open attempt or attestation in full, but for deposits that
    /// were burned from it. With none open, it holds nothing.
    function checkCollateral() external view {
        for (uint256 job = 1; job <= JOBS; ++job) {
            Tally[PARTIES] memory tallies = _tally(job);
            uint256 unsettled;
            for (uint256 i; i < PARTIES; ++i) {
                (Tally memory tally, Collateral memory collateral) = (tallies[i], market.collateralOf(job, _party(i)));
                unsettled += tally.attempts;
                vm.assertEq(collateral.begun - collateral.ended, tally.attempts, "open attempts");
                if (tally.attempts == 0 || collateral.isConvicted) {
                    vm.assertEq(collateral.stake + collateral.retained, 0);
                } else {
                    vm.assertLe(tally.stake, collateral.stake + tally.burned);
                }

                (uint256 stake, uint256 open, bool isConvicted) = audits.collaterals(job, _party(i));
                if (tally.attestations == 0 || isConvicted) vm.assertEq(stake, 0, "a verifier's idle stake");
                else vm.assertLe(tally.attested, stake);
                if (!isConvicted) vm.assertEq(open, tally.attestations, "open attestations");
            }
            vm.assertEq(market.jobs(job).unsettled, unsettled, "unsettled attempts");
            vm.assertLe(market.progress(job).compensation, vault.burned());
        }
    }

    /// @notice What an open dispute could still convict is among the things that the stake above backs.
    function checkDisputes() external view {
        for (uint256 id = disputes.disputeCount(); id > 0; --id) {
            Disputes.Dispute memory dispute = scene.disputeOf(id);
            if (dispute.turn == Disputes.Turn.Nobody || _isConvicted(dispute)) continue;
            Status status = _statusOf(dispute.claim);
            if (dispute.attestation == 0) vm.assertTrue(status == Status.Claimed || status == Status.Dropped);
            else vm.assertEq(audits.liveAttestation(dispute.claim), dispute.attestation, "disputed attestation");
            vm.assertTrue(market.amountsOf(dispute.claim).stake > 0);
        }
    }

    /// @notice An outsider alone empties the pool and unlocks every stake, whatever the token does. Each owner can
    /// then take out what is its own, which leaves only what was burned.
    function windUp() external {
        wait(LIFETIME + AFTERMATH + 1);
        for (uint256 id = disputes.disputeCount(); id > 0; --id) {
            if (scene.disputeOf(id).turn != Disputes.Turn.Nobody) disputes.finish(id);
        }
        for (uint256 i; i < sealings.length; ++i) {
            (, uint256 rank,,) = disputes.seals(sealings[i].owner, sealings[i].digest);
            if (rank != 0) disputes.discard(sealings[i].owner, sealings[i].digest);
        }
        for (uint256 i; i < attempts.length; ++i) {
            _endAudit(attempts[i]);
        }
        wait(4 * AUDIT_TIME + 1);
        // Parents come first in the plan, and an appeal after its claim.
        for (uint32 task; task < market.termsOf(1).tasks; ++task) {
            for (uint256 i; i < attempts.length; ++i) {
                if (attempts[i].taskOf() == task) _end(attempts[i]);
            }
        }
        for (uint256 job = 1; job <= JOBS; ++job) {
            if (!market.isFinished(job)) market.close(job);
            for (uint256 i; i < PARTIES; ++i) {
                if (audits.seatNumber(job, _party(i)) != 0) audits.vacate(job, _party(i));
            }
        }
        wait(KEEP + 1 days);
        if (_keptFor(2) != 0) scene.keeping().end(2);
        vm.assertEq(vault.pool(), 0, "pool at the end");
        vm.assertEq(address(disputes).balance, 0, "coin at the end");
        checkCoin();

        token.setFlaky(false);
        token.setCallback(address(0), "");
        for (uint256 i; i < PARTIES; ++i) {
            _cashOut(_party(i));
        }
        vm.assertEq(token.balanceOf(address(vault)), vault.burned(), "tokens at the end");
    }

    function _endAudit(ClaimId id) private {
        for (uint256 moves; moves < 12; ++moves) {
            wait(4 * AUDIT_TIME + 1);
            (Status status, bool isDue) = (_statusOf(id), _awaitsAudit(id));
            if (status == Status.Leased) scene.expire(id, OUTSIDER);
            else if (audits.liveAttestation(id) != 0 || (isDue && status != Status.Claimed)) audits.conclude(id);
            else if (scene.awaitsDraw(id)) scene.draw(id, moves);
            else if (isDue) audits.redraw(id);
            else return;
        }
    }

    function _end(ClaimId id) private {
        if (_statusOf(id) == Status.Claimed) settle(id);
        if (_statusOf(id) == Status.Dropped) scene.release(id);
        if (_isAppealable(id)) scene.affirm(id.onAppeal(0));
    }

    /// @dev The market gives no amounts for a packed claim, whose audit would replay one of its four segments.
    function _reservedFor(ClaimId id) private view returns (uint256 owed) {
        (Attempt memory attempt, Amounts memory amounts) = (market.attemptOf(id), market.amountsOf(id));
        if (attempt.form == Form.Packed) {
            if (attempt.status != Status.Claimed) return 0;
            uint256 price = (WORK + _leafOf(id)) * scene.rateOf(id);
            return price * (10_000 - market.termsOf(id.jobOf()).equity) / 10_000 + price / 4;
        }
        if (attempt.status <= Status.Claimed) owed = amounts.pay;
        bool isOwed = attempt.owesFee && _isLive(attempt.status);
        if (attempt.status == Status.Leased || attempt.awaitsAudit || isOwed) owed += amounts.auditFee;
    }

    function _tally(uint256 job) private view returns (Tally[PARTIES] memory tallies) {
        for (uint256 i; i < attempts.length; ++i) {
            ClaimId id = attempts[i];
            if (id.jobOf() != job) continue;
            (Attempt memory attempt, uint256 stake) =
                (market.attemptOf(id), (EXPOSURE - 101 * _leafOf(id)) * scene.rateOf(id));
            Tally memory tally = tallies[_indexOf(scene.solverOf(id))];
            if (attempt.lostDeposit && attempt.form != Form.Leased) tally.burned += market.amountsOf(id).deposit;
            if (_isLive(attempt.status)) {
                (tally.attempts, tally.stake) = (tally.attempts + 1, Math.max(tally.stake, stake));
            }
            if (audits.liveAttestation(id) == 0) continue;
            tally = tallies[_indexOf(scene.drawn(id))];
            (tally.attestations, tally.attested) = (tally.attestations + 1, Math.max(tally.attested, stake));
        }
    }

    function _leafOf(ClaimId id) private pure returns (uint256) {
        return id.taskOf() < 3 ? id.taskOf() : 3 + id.taskOf() % 3;
    }

    function _isLive(Status status) private pure returns (bool) {
        return status <= Status.Claimed || status == Status.Dropped;
    }

    function _cashOut(address party) private {
        vm.assertEq(scene.locked(party), 0, "locked stake at the end");
        uint128 free = uint128(scene.free(party));
        vm.prank(party);
        vault.requestExit(free);
        wait(EXIT_DELAY);
        vm.prank(party);
        vault.exit();
        vm.prank(party);
        vault.withdraw(party);
    }
}
