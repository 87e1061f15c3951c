// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Disputes} from "../../../contracts/Disputes.sol";
import {AFTERMATH, Amounts, Attempt, ClaimId, Status} from "../../../contracts/Types.sol";
import {vm, wait} from "./Checks.sol";
import {Crowd, Quirk} from "./Crowd.sol";
import "./Values.sol";

/// @notice Works out what the vault should hold from the records of the other contracts, and winds a crowd up.
contract Books is Crowd {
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
            (uint256 escrow,,,,,,, uint256 repairs) = market.jobs(job);
            owed += escrow + repairs + _keptFor(job);
        }
        for (uint256 i; i < attempts.length; ++i) {
            ClaimId id = attempts[i];
            (Status status, Amounts memory amounts) = (_statusOf(id), market.amountsOf(id));
            if (status <= Status.Claimed) owed += amounts.pay;
            if (status == Status.Leased || _awaitsAudit(id) || audits.liveAttestation(id) != 0) {
                owed += amounts.auditFee;
            }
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
            (uint256 active,) = audits.rosters(job);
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
            ClaimId id = attempts[i];
            (Attempt memory attempt, Amounts memory amounts) = (market.attemptOf(id), market.amountsOf(id));
            if (attempt.status <= Status.Claimed || attempt.status == Status.Dropped) {
                backing[_indexOf(attempt.solver)] += amounts.stake + (attempt.lostDeposit ? 0 : amounts.deposit);
            }
            if (audits.liveAttestation(id) != 0) backing[_indexOf(scene.drawn(id))] += amounts.stake;
            if (attempt.status == Status.Settled) vm.assertLe(attempt.claimedAt + WINDOW + 1, attempt.deadline);
        }
        for (uint256 i; i < PARTIES; ++i) {
            for (uint256 job = 1; job <= JOBS; ++job) {
                uint256 number = audits.seatNumber(job, _party(i));
                if (number == 0) continue;
                (, uint256 stake,,,,,) = audits.seats(job, number - 1);
                backing[i] += stake;
            }
            vm.assertEq(scene.locked(_party(i)), backing[i], "locked stake");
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
        // Attempts are in the order of their leases, so parents come first.
        for (uint256 i; i < attempts.length; ++i) {
            _windUp(attempts[i]);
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

    function _windUp(ClaimId id) private {
        for (uint256 moves; moves < 12; ++moves) {
            wait(4 * AUDIT_TIME + 1);
            (Status status, bool isDue) = (_statusOf(id), _awaitsAudit(id));
            if (status == Status.Leased) scene.expire(id, STRANGER);
            else if (audits.liveAttestation(id) != 0 || (isDue && status != Status.Claimed)) audits.conclude(id);
            else if (scene.awaitsDraw(id)) scene.draw(id, moves);
            else if (isDue) audits.redraw(id);
            else if (status == Status.Claimed) scene.settle(id);
            else if (status == Status.Dropped) scene.release(id);
            else return;
        }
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

    function _indexOf(address party) private pure returns (uint256) {
        return uint160(party) - uint160(BUILDER);
    }
}
