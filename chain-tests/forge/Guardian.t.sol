// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {MarketState} from "../../contracts/MarketState.sol";
import {Seats} from "../../contracts/Seats.sol";
import {ClaimId, Need, Status, Terms} from "../../contracts/Types.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, refuses, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Every test starts from a job of four tasks with a guardian, in which each claim is audited.
contract GuardianTest is Staged {
    address private constant GUARDIAN = address(0x6A);

    function setUp() external {
        _deploy(4);
        scene.link(3, 0, Need.Required, false);
        scene.setAudits(10_000, 1, 1);
        Terms memory terms = scene.terms();
        terms.guardian = GUARDIAN;
        vm.prank(BUILDER);
        scene.select(market.post(terms, ESCROW, "plan"));
        scene.enlist(VERIFIER);
    }

    function test_AHaltInMidRoundWithADisputeOpenEndsWithEveryBalanceRight() external {
        (ClaimId lie, ClaimId claimed, ClaimId leased) =
            (scene.solve(0, SOLVER), scene.solve(1, RIVAL), scene.lease(2, RIVAL));
        scene.draw(lie, 0);
        uint256 dispute = scene.challenge(lie, FINDER, 0);

        _halt();
        _hasCredit(BUILDER, ESCROW - 3 * (PRICE + FEE));
        refuses(MarketState.JobNotOpen.selector, 1);
        scene.lease(3, RIVAL);

        scene.claim(leased);
        _audit(claimed);
        _audit(leased);
        scene.open(dispute, SOLVER, Verdict.Wrong);
        audits.conclude(lie);
        wait(AUDIT_TIME + 1);
        _settle(claimed);
        refuses(Seats.JobRunning.selector);
        audits.vacate(1, VERIFIER);
        _settle(leased);
        audits.vacate(1, VERIFIER);

        _hasCredit(BUILDER, ESCROW - 2 * PRICE - 3 * FEE);
        _hasCredit(RIVAL, 2 * PRICE);
        _hasCredit(VERIFIER, 3 * FEE + BOUNTY / 2);
        _hasCredit(FINDER, BOUNTY / 2);
        _hasCredit(SOLVER, 0);
        _hasCredit(GUARDIAN, 0);
        _hasStake(SOLVER, STAKED - STAKE, 0);
        _hasStake(RIVAL, STAKED, 0);
        _hasStake(VERIFIER, STAKED, 0);
        _hasStake(FINDER, STAKED, 0);
        // There will be no rerun, so the quarter that would have paid for one is burned too.
        _hasBurned(STAKE - BOUNTY);
        eq(vault.pool(), 0);
    }

    function test_Attack_HaltToShieldACheat_AClaimCanStillBeChallenged() external {
        ClaimId lie = scene.solve(0, SOLVER);
        _halt();
        wait(WINDOW);
        scene.convict(lie);
        _hasStake(SOLVER, STAKED - STAKE, 0);
    }

    function test_Attack_HaltToKeepWorkUnpaid_AnHonestDefenderStillWinsAndIsPaid() external {
        ClaimId id = scene.solve(0, SOLVER);
        uint256 dispute = scene.challenge(id, FINDER, 0);
        _halt();
        scene.open(dispute, SOLVER, Verdict.Right);
        _audit(id);
        wait(AUDIT_TIME + 1);
        _settle(id);
        _hasCredit(SOLVER, PRICE + GAS_BOND + PRICE);
        _hasStake(SOLVER, STAKED, 0);
    }

    function test_AGuardianCanOnlyCloseItsOwnJobAndOnlyOnce() external {
        vm.prank(GUARDIAN);
        refuses(MarketState.NotBuilder.selector, GUARDIAN);
        market.raise(1, RATE + 1, 0);
        vm.prank(GUARDIAN);
        refuses(MarketState.NotBuilder.selector, GUARDIAN);
        market.bind(1, 0, "root", "data");

        uint256 other = scene.post(ESCROW);
        vm.prank(GUARDIAN);
        refuses(MarketState.NotBuilder.selector, GUARDIAN);
        market.close(other);
        vm.prank(STRANGER);
        refuses(MarketState.NotBuilder.selector, STRANGER);
        market.close(1);

        _halt();
        refuses(MarketState.JobNotOpen.selector, 1);
        _halt();
        _hasCredit(BUILDER, ESCROW);
    }

    function test_AHaltFreesADroppedClaimWithNoRerunAndItsChildIsPaidOnAppeal() external {
        (ClaimId withheld, ClaimId child) = (scene.solve(0, SOLVER), scene.solve(3, RIVAL));
        scene.drop(withheld);
        audits.conclude(withheld);
        _audit(child);
        vm.warp(scene.deadline(withheld) + WINDOW + 1);
        refuses(MarketState.RerunUnsettled.selector);
        scene.release(withheld);

        _halt();
        scene.release(withheld);
        audits.conclude(child);
        scene.ripen(scene.appeal(withheld, RIVAL));
        scene.settle(child);
        _hasStake(SOLVER, STAKED - DEPOSIT, 0);
        _hasCredit(RIVAL, PRICE);
        _hasCredit(BUILDER, ESCROW - 2 * PRICE - FEE);
    }

    function test_AfterAHaltAnAbsentSeatIsStillFinedAndANewOneTakesItsAudit() external {
        ClaimId id = scene.solve(0, SOLVER);
        scene.draw(id, 0);
        _halt();
        scene.enlist(RIVAL);
        scene.absent(id);
        _hasBurned(FINE);
        scene.attest(id, RIVAL, 1);
    }

    function test_ALeaseThatIsMissedAfterAHaltGoesBackToTheBuilder() external {
        ClaimId id = scene.lease(0, SOLVER);
        _halt();
        wait(DURATION + 1);
        scene.expire(id, STRANGER);
        _is(id, Status.Expired);
        _hasCredit(BUILDER, ESCROW);
    }

    function _halt() private {
        vm.prank(GUARDIAN);
        market.close(1);
    }

    function _audit(ClaimId id) private {
        scene.draw(id, 0);
        scene.attest(id, VERIFIER, 1);
    }

    function _settle(ClaimId id) private {
        audits.conclude(id);
        scene.settle(id);
    }
}
