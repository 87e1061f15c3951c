// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Inputs} from "../../contracts/Inputs.sol";
import {Leases} from "../../contracts/Leases.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Edge, Need, Standing, Status, claimId} from "../../contracts/Types.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, holds, refuses, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev What a conviction costs, who pays for the rerun, and what becomes of the work built on it.
contract HealingTest is Staged {
    /// @dev The first attempt at task 0.
    ClaimId private constant FIRST = ClaimId.wrap(1 << 64 | 1);

    function setUp() external {
        _deploy(3);
    }

    // Convictions

    function test_Promise5_AConvictionBurnsHalfPaysTheFinderAndFundsTheRerun() external {
        scene.start();
        ClaimId wrong = scene.solve(0, RIVAL);
        scene.draw(wrong, 0);
        scene.convict(wrong);
        _hasStake(RIVAL, STAKED - STAKE, 0);
        _hasCredit(FINDER, BOUNTY);
        _hasBurned(STAKE / 2);
        _jobHolds(ESCROW, STAKE / 4);

        scene.ripen(scene.solve(0, SOLVER));
        _jobHolds(ESCROW, STAKE / 4 - PRICE);
        _hasCredit(SOLVER, PRICE);
        eq(market.settledWork(1, RIVAL), 0);
    }

    function test_Attack_BuilderSlashes_RepairsPayOnlyForRerunsAndAreNeverRefunded() external {
        scene.start();
        scene.convict(scene.solve(0, RIVAL));
        scene.lease(1, SOLVER);
        _jobHolds(ESCROW - FEE - PRICE - FEE, STAKE / 4);

        ClaimId rerun = scene.lease(0, SOLVER);
        scene.close();
        wait(DURATION + 1);
        scene.expire(rerun, STRANGER);
        _hasCredit(BUILDER, ESCROW - FEE - PRICE - FEE);
        _hasBurned(STAKE / 2 + BOUNTY / 2 + STAKE / 4 + DEPOSIT);
    }

    function test_Attack_BuilderSlashes_AConvictionInAClosedJobBurnsTheRepairShare() external {
        scene.start();
        ClaimId wrong = scene.solve(0, RIVAL);
        scene.draw(wrong, 0);
        scene.close();
        scene.convict(wrong);
        _hasCredit(BUILDER, ESCROW);
        _hasBurned(STAKE - STAKE / 4);
        eq(vault.pool(), 0);
    }

    function test_AWorkerCanGetItsOwnersStakeSlashedAndBeTheFinder() external {
        scene.hire(SOLVER, RIVAL);
        scene.start();
        ClaimId id = scene.leaseAs(RIVAL, 0, SOLVER, 0, false);
        scene.claimAs(RIVAL, id, 3, 2);
        scene.draw(id, 0);
        scene.open(scene.challenge(id, RIVAL, 0), RIVAL, Verdict.Wrong);
        _hasStake(SOLVER, STAKED - STAKE, 0);
        _hasCredit(RIVAL, BOUNTY);
    }

    // Reruns

    function test_ARerunTakesWhatRepairsLackFromEscrow() external {
        scene.setWork(0, WORK, 4 * WORK);
        scene.setAudits(10_000, 1, 1);
        scene.post(PRICE + FEE);
        scene.enlist(VERIFIER);
        ClaimId wrong = scene.solve(0, RIVAL);
        scene.draw(wrong, 0);
        scene.convict(wrong);
        audits.conclude(wrong);
        _jobHolds(PRICE, PRICE);
        scene.lease(0, SOLVER);
        _jobHolds(PRICE - FEE, 0);
    }

    function test_ARerunThatBothFundsCannotCoverIsRefused() external {
        scene.setWork(0, WORK, 2 * WORK);
        scene.setWork(1, 60, EXPOSURE);
        scene.post(PRICE + FEE);
        scene.enlist(VERIFIER);
        scene.convict(scene.solve(0, RIVAL));
        scene.lease(1, SOLVER);
        _jobHolds(250, PRICE / 2);
        refuses(Leases.NotEnoughEscrow.selector, 250, PRICE / 2 + FEE);
        scene.lease(0, SOLVER);
    }

    function test_WhatARerunDoesNotSpendGoesBackWhereItCameFrom() external {
        // Repairs that cover part of the price, the price exactly, part of the fee too, and more than both.
        uint48[4] memory exposures = [uint48(200), 400, 440, 800];
        for (uint256 i; i < exposures.length; ++i) {
            uint256 repairs = exposures[i] * RATE / 4;
            scene.setWork(0, WORK, exposures[i]);
            scene.start();
            _convictUndrawn(RIVAL);
            _jobHolds(ESCROW, repairs);
            scene.expire(scene.lease(0, SOLVER), SOLVER);
            _jobHolds(ESCROW, repairs);
            _convictUndrawn(BUILDER);
            _jobHolds(ESCROW, 2 * repairs);
        }
    }

    function test_RepairsGoToARerunsPriceBeforeItsFee() external {
        scene.setWork(0, WORK, 2 * WORK);
        scene.start();
        _convictUndrawn(RIVAL);
        scene.ripen(scene.solve(0, SOLVER));
        _jobHolds(ESCROW - PRICE / 2, 0);
    }

    function test_RepairsThatComeLaterRepayWhatARerunTookFromEscrow() external {
        scene.setWork(0, WORK, 2 * WORK);
        scene.setWork(1, WORK, 4 * WORK);
        scene.start();
        _convictUndrawn(RIVAL);
        ClaimId rerun = scene.solve(0, SOLVER);
        ClaimId wrong = scene.solve(1, BUILDER);
        scene.convict(wrong);
        audits.conclude(wrong);
        _jobHolds(ESCROW - PRICE / 2 - FEE, PRICE);
        scene.ripen(rerun);
        _jobHolds(ESCROW, PRICE / 2);
    }

    function test_Attack_BuilderSlashes_ATaskThatWasOnlyLeasedBeforeIsNoRerun() external {
        scene.setWork(0, WORK, 4 * WORK);
        scene.start();
        _convictUndrawn(RIVAL);
        scene.expire(scene.lease(1, BUILDER), BUILDER);
        scene.ripen(scene.solve(1, SOLVER));
        _jobHolds(ESCROW - PRICE, PRICE);
    }

    function test_Attack_BuilderSlashes_ALaterRerunDoesNotMakeAFirstClaimOne() external {
        scene.setWork(0, WORK, 20 * WORK);
        scene.link(1, 0, Need.Optional, false);
        scene.start();
        ClaimId parent = scene.solve(0, RIVAL);
        scene.expire(scene.lease(1, BUILDER), BUILDER);
        ClaimId stale = scene.solve(1, SOLVER);
        scene.convict(parent);
        scene.review(stale);
        scene.solve(0, FINDER);
        scene.lease(1, FINDER);
        uint256 repairs = market.jobs(1).repairs;
        holds(repairs > 0);
        scene.ripen(stale);
        _hasCredit(SOLVER, PRICE);
        eq(market.jobs(1).repairs, repairs);
    }

    function test_Attack_LateClaim_ADisplacedLeaseCannotClaimOnceItsTaskIsTakenAgain() external {
        ClaimId displaced = _orphan(Need.Optional, false);
        scene.review(displaced);
        scene.solve(0, FINDER);
        ClaimId next = scene.lease(1, FINDER);
        refuses(Leases.TaskTaken.selector, ClaimId.unwrap(next));
        scene.claim(displaced);
    }

    function test_ASealComesBackWhenItsClaimIsReleasedAsVoid() external {
        ClaimId child = _orphan(Need.Required, true);
        scene.drop(child);
        scene.seal(child, 0, FINDER, BOND);
        wait(WINDOW + 1);
        scene.affirm(FIRST);
        audits.conclude(child);
        scene.close();
        scene.release(child);
        _is(child, Status.Released);
        disputes.unseal(child, 0, FINDER, SALT);
        _hasStake(FINDER, STAKED, 0);
    }

    function test_AClosedJobRefundsOnlyTheEscrowThatARerunHeld() external {
        scene.setWork(0, WORK, 2 * WORK);
        scene.start();
        _convictUndrawn(RIVAL);
        ClaimId rerun = scene.lease(0, SOLVER);
        scene.close();
        scene.expire(rerun, SOLVER);
        _hasCredit(BUILDER, ESCROW);
        // Of a stake of two prices: half, half of the bounty, and the repairs.
        _hasBurned(PRICE + PRICE / 4 + PRICE / 2 + DEPOSIT);
    }

    // Descendants

    function test_Attack_FalseMerge_AConvictionReachesAChildAsItsEdgeSays() external {
        _fanOut(0);
        ClaimId wrong = scene.solve(0, RIVAL);
        _leaseFan();
        scene.convict(wrong);
        Standing same = Standing.Current;
        _fanIs([same, same, Standing.Stale, same, same, same]);
        scene.affirm(wrong);
        _fanIs([Standing.Void, Standing.Void, Standing.Stale, Standing.Current, Standing.Void, Standing.Void]);
    }

    function test_Attack_SelfDrop_ADropReachesNoChildUntilItIsConvicted() external {
        _fanOut(0);
        ClaimId withheld = scene.solve(0, RIVAL);
        _leaseFan();
        scene.drop(withheld);
        Standing same = Standing.Current;
        _fanIs([same, same, same, same, same, same]);
        scene.convict(withheld);
        scene.affirm(withheld);
        _fanIs([Standing.Void, Standing.Void, Standing.Stale, Standing.Current, Standing.Void, Standing.Void]);
    }

    function test_Promise9_ADroppedClaimHoldsItsChildAndPassesOnItsParentsFall() external {
        _row();
        (ClaimId first, ClaimId withheld) = (scene.solve(0, RIVAL), scene.solve(1, RIVAL));
        ClaimId child = scene.solve(2, SOLVER);
        scene.draw(child, 0);
        scene.drop(withheld);
        audits.conclude(withheld);
        scene.convict(first);
        scene.close();
        scene.affirm(first);

        refuses(MarketState.ParentUnsettled.selector, ClaimId.unwrap(withheld));
        scene.settle(child);
        scene.release(withheld);
        _is(withheld, Status.Released);
        scene.settle(child);
        eq(scene.standing(child), uint256(Standing.Void));
    }

    function test_Attack_DoomedWork_NothingIsBuiltOnAClaimOnceItIsReviewed() external {
        _row();
        (ClaimId first, ClaimId second) = (scene.solve(0, RIVAL), scene.solve(1, SOLVER));
        scene.convict(first);
        scene.affirm(first);
        scene.review(second);
        refuses(Inputs.InputMissing.selector, 1);
        scene.lease(2, SOLVER);
    }

    function test_Attack_DoomedWork_OneReviewPassesAFallDownInItsOrderAndNoSettlementOutrunsIt() external {
        _row();
        (ClaimId first, ClaimId second, ClaimId third) =
            (scene.pack(0, RIVAL), scene.pack(1, SOLVER), scene.pack(2, FINDER));
        scene.convict(first);
        scene.affirm(first);
        scene.publish(third, 0);
        refuses(MarketState.ParentUnsettled.selector, ClaimId.unwrap(second));
        scene.settle(third);

        uint256 affirmed = vm.snapshotState();
        scene.reviewAll(_ids(third, second));
        _is(third, Standing.Current);
        vm.revertToState(affirmed);
        scene.reviewAll(_ids(second, third));
        _is(third, Standing.Void);
    }

    function test_Attack_ServeNothing_ADroppedClaimThatNoRerunMatchesVoidsItsChild() external {
        _row();
        ClaimId withheld = scene.solve(0, RIVAL);
        ClaimId child = scene.solve(1, SOLVER);
        scene.drop(withheld);
        audits.conclude(withheld);
        scene.ripen(scene.solve(0, FINDER));
        wait(2 * AUDIT_TIME);
        scene.release(withheld);
        _is(withheld, Status.Convicted);
        _hasStake(RIVAL, STAKED - DEPOSIT, 0);
        holds(scene.isAtFault(RIVAL));
        scene.affirm(withheld);
        scene.review(child);
        eq(scene.standing(child), uint256(Standing.Void));
    }

    function test_Attack_FalseMerge_AVoidParentReachesAChildAsAConvictionDoes() external {
        _fallOfAGrandparent(Need.Required);
        _fanIs([Standing.Void, Standing.Void, Standing.Stale, Standing.Current, Standing.Void, Standing.Void]);
    }

    function test_Attack_PoisonedCarry_AStaleParentPassesOnlyAlongStrictEdgesAndCarries() external {
        _fallOfAGrandparent(Need.Optional);
        _fanIs([Standing.Stale, Standing.Current, Standing.Stale, Standing.Current, Standing.Stale, Standing.Stale]);
    }

    function test_Attack_BuilderSlashes_AThrownDisputeDoesNotGetABuilderWorkForNothing() external {
        scene.link(1, 0, Need.Required, true);
        scene.start();
        (ClaimId own, ClaimId honest) = (scene.solve(0, BUILDER), scene.solve(1, SOLVER));
        uint256 dispute = scene.challenge(own, BUILDER, 0);
        wait(CLOCK + 1);
        disputes.finish(dispute);
        scene.affirm(own);
        scene.ripen(honest);
        _is(honest, Standing.Void);
        _hasCredit(SOLVER, PRICE);
        _hasStake(SOLVER, STAKED, 0);
        eq(market.settledWork(1, SOLVER), WORK);
        eq(scene.settledWork(), WORK);
    }

    function test_AVoidPriceStaysReservedUntilItsOwnConviction() external {
        ClaimId child = _orphan(Need.Required, true);
        uint256 dispute = scene.challenge(child, FINDER, 0);
        scene.affirm(FIRST);
        scene.review(child);
        _is(child, Standing.Void);
        _jobHolds(ESCROW - PRICE - 2 * FEE, STAKE / 4);
        disputes.finish(dispute);
        _jobHolds(ESCROW - 2 * FEE, STAKE / 2);
    }

    function test_AVoidLeaseMayStillClaimAndRepairsPayForItsRerun() external {
        scene.setShape(1, 4, 2, 8, 2 * WINDOW);
        ClaimId child = _orphan(Need.Required, false);
        scene.affirm(FIRST);
        scene.review(child);
        _is(child, Standing.Void);
        scene.claim(child);
        scene.ripen(child);
        _hasCredit(SOLVER, PRICE);
        _jobHolds(ESCROW - FEE - PRICE, STAKE / 4);

        scene.ripen(scene.solve(0, BUILDER));
        scene.ripen(scene.solve(1, BUILDER));
        _jobHolds(ESCROW - FEE - PRICE, 0);
        _hasCredit(BUILDER, 2 * PRICE);
    }

    function test_StaleWorkIsPaidAndRunsAgainAndIsNoInput() external {
        scene.link(2, 1, Need.Required, true);
        ClaimId child = _orphan(Need.Optional, true);
        scene.ripen(child);
        _hasCredit(SOLVER, PRICE);
        refuses(Inputs.InputMissing.selector, 1);
        scene.lease(2, SOLVER);
        wait(PATIENCE);
        _is(scene.leaseAs(SOLVER, 1, SOLVER, 2, false), Status.Leased);
    }

    function test_Promise1_ALeaseWhoseInputFellEndsForFreeEvenUnreviewed() external {
        ClaimId child = _orphan(Need.Required, false);
        wait(DURATION + 1);
        refuses(MarketState.WrongEdges.selector);
        market.expire(child, new Edge[](0));
        scene.expire(child, STRANGER);
        _hasStake(SOLVER, STAKED, 0);
        _jobHolds(ESCROW - FEE, STAKE / 4);

        scene.solve(0, FINDER);
        scene.lease(1, SOLVER);
        eq(scene.locked(SOLVER), STAKE + DEPOSIT);
    }

    // Fault

    function test_Promise5_AConvictedSolverIsPaidForNothingThatHasNotSettled() external {
        scene.addTasks(1);
        scene.link(1, 0, Need.Required, false);
        scene.link(2, 0, Need.Optional, false);
        scene.start();
        ClaimId wrong = scene.solve(0, RIVAL);
        ClaimId[3] memory others = [scene.solve(1, RIVAL), scene.solve(2, RIVAL), scene.solve(3, RIVAL)];
        scene.convict(wrong);
        audits.conclude(wrong);
        scene.affirm(wrong);
        for (uint256 i; i < others.length; ++i) {
            scene.ripen(others[i]);
        }
        _is(others[2], Standing.Current);
        _hasCredit(RIVAL, 0);
        _hasStake(RIVAL, STAKED - STAKE, 0);
        _jobHolds(ESCROW, STAKE / 4);
        eq(market.settledWork(1, RIVAL), 0);
        holds(scene.isAtFault(RIVAL) && !market.collateralOf(2, RIVAL).isAtFault);
    }

    function test_Attack_CloseToKeepWorkUnpaid_ASolverIsNotAtFaultWhenNoRerunWasAllowed() external {
        _row();
        (ClaimId dropped, ClaimId child) = (scene.solve(0, SOLVER), scene.solve(1, SOLVER));
        scene.draw(child, 0);
        scene.drop(dropped);
        audits.conclude(dropped);
        scene.close();
        wait(WINDOW + 1);
        scene.release(dropped);
        holds(!scene.isAtFault(SOLVER));
        scene.ripen(scene.appeal(dropped, SOLVER));
        scene.settle(child);
        _hasCredit(SOLVER, PRICE);
    }

    // Redoing

    function test_AConvictionPausesSettlementForAWindowAndThenToleratedWorkStands() external {
        ClaimId child = _tolerate(true);
        wait(WINDOW);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(child);
        wait(1);
        refuses(MarketState.NothingToRedo.selector);
        market.redo(1);
        scene.settle(child);
        _is(child, Standing.Current);
    }

    function test_Attack_ToleratedPoison_AnyoneSendsBackWhatToleratedAConvictedClaim() external {
        ClaimId child = _tolerate(true);
        scene.review(child);
        wait(WINDOW);
        vm.prank(STRANGER);
        market.redo(1);
        refuses(MarketState.NothingToRedo.selector);
        market.redo(1);
        scene.settle(child);
        _is(child, Standing.Stale);
        _hasCredit(SOLVER, PRICE);
    }

    function test_ARedoReachesOnlyTheNewestTasksThatTheStakePaysFor() external {
        ClaimId[4] memory lanes = _tolerateFourTimes();
        vm.expectEmit(address(market));
        emit MarketState.Redone(1, 3, 5);
        market.redo(1);
        for (uint256 i; i < 4; ++i) {
            scene.review(lanes[i]);
            _is(lanes[i], i < 2 ? Standing.Current : Standing.Stale);
        }
    }

    function test_Attack_CheapRedo_AStakeFromBeforeARaiseReachesOnlyAsFarAsItPays() external {
        _tolerateFourTimes();
        scene.raise(2 * RATE, 0);
        vm.expectEmit(address(market));
        emit MarketState.Redone(1, 4, 5);
        market.redo(1);
    }

    function test_Attack_CheapRedo_ASmallStakeShortensNoReachThatAnotherHasPaidFor() external {
        scene.setRedoTasks(2);
        scene.start();
        ClaimId small = scene.solve(0, BUILDER);
        scene.raise(2 * RATE, 0);
        scene.convict(scene.solve(2, RIVAL));
        market.redo(1);
        scene.convict(small);
        vm.expectEmit(address(market));
        emit MarketState.Redone(1, 1, 3);
        market.redo(1);
    }

    function test_Attack_CheapRedo_AnUnusedReachLastsAsLongAsThePauseAndAUsedOneIsNotRenewed() external {
        scene.setRedoTasks(2);
        scene.start();
        ClaimId[2] memory small = [scene.solve(0, BUILDER), scene.solve(1, SOLVER)];
        scene.raise(2 * RATE, 0);
        scene.convict(scene.solve(2, RIVAL));
        uint256 paused = vm.snapshotState();
        for (uint256 used; used < 2; ++used) {
            vm.revertToState(paused);
            wait(WINDOW);
            _convictNow(small[0]);
            if (used == 1) market.redo(1);
            wait(1);
            _convictNow(small[1]);
            vm.expectEmit(address(market));
            emit MarketState.Redone(1, 1 + used, 3);
            market.redo(1);
        }
    }

    function test_ATaskThatBeginsAfterARedoToleratesAgain() external {
        _tolerateFourTimes();
        market.redo(1);
        ClaimId parent = scene.solve(0, BUILDER);
        ClaimId later = scene.solve(5, SOLVER);
        // A claim that is withheld and never rerun falls with no new conviction by a dispute.
        scene.drop(parent);
        audits.conclude(parent);
        wait(LIFETIME + 1);
        scene.release(parent);
        scene.review(later);
        _is(later, Standing.Current);
    }

    function test_Attack_CheapRedo_TheNextConvictionEndsARedoAndAllowsItsOwn() external {
        ClaimId[4] memory lanes = _tolerateFourTimes();
        market.redo(1);
        scene.convict(scene.solve(0, BUILDER));
        scene.review(lanes[3]);
        _is(lanes[3], Standing.Current);
        market.redo(1);
        scene.review(lanes[3]);
        _is(lanes[3], Standing.Stale);
    }

    function test_AConvictionThatTakesNoStakeNeitherPausesNorAllowsARedo() external {
        scene.setRedoTasks(2);
        scene.start();
        (ClaimId first, ClaimId second, ClaimId third) =
            (scene.solve(0, RIVAL), scene.solve(1, RIVAL), scene.pack(2, RIVAL));
        scene.convict(first);
        market.redo(1);
        scene.convict(second);
        scene.forfeit(third);
        refuses(MarketState.NothingToRedo.selector);
        market.redo(1);
    }

    function test_OnlyAnOpenJobWhoseTermsSaySoIsRedone() external {
        ClaimId child = _tolerate(false);
        refuses(MarketState.NothingToRedo.selector);
        market.redo(1);
        wait(1);
        scene.settle(child);
        scene.close();
        refuses(MarketState.JobNotOpen.selector, 1);
        market.redo(1);
    }

    /// @dev A claim on task 1 in its window's last second, which tolerates a parent that has just been convicted.
    function _tolerate(bool redoes) private returns (ClaimId child) {
        scene.link(1, 0, Need.Optional, true);
        scene.link(2, 1, Need.Required, false);
        scene.setRedoTasks(redoes ? 2 : 0);
        scene.start();
        ClaimId parent = scene.solve(0, RIVAL);
        scene.draw(child = scene.solve(1, SOLVER), 0);
        refuses(MarketState.NothingToRedo.selector);
        market.redo(1);
        wait(WINDOW);
        scene.convict(parent);
    }

    /// @dev As the end of a dispute that has outlasted the claim's window.
    function _convictNow(ClaimId id) private {
        vm.prank(address(disputes));
        market.convict(id);
    }

    /// @dev Tasks 1 to 5 tolerate task 0, which has just been convicted. All but the last are claimed.
    function _tolerateFourTimes() private returns (ClaimId[4] memory lanes) {
        scene.addTasks(3);
        for (uint32 task = 1; task <= 5; ++task) {
            scene.link(task, 0, Need.Optional, true);
        }
        scene.setRedoTasks(2);
        scene.start();
        ClaimId parent = scene.solve(0, RIVAL);
        for (uint32 i; i < 4; ++i) {
            lanes[i] = scene.pack(i + 1, SOLVER);
        }
        scene.convict(parent);
    }

    /// @dev Convicts a new claim on task 0, so that both its price and its fee go back to the job.
    function _convictUndrawn(address cheat) private {
        ClaimId wrong = scene.solve(0, cheat);
        scene.convict(wrong);
        audits.conclude(wrong);
    }

    /// @dev An attempt at task 1, whose strict parent has just been convicted.
    function _orphan(Need need, bool claimed) private returns (ClaimId child) {
        scene.link(1, 0, need, false);
        scene.start();
        ClaimId parent = scene.solve(0, RIVAL);
        child = scene.lease(1, SOLVER);
        if (claimed) scene.claim(child);
        scene.convict(parent);
    }

    /// @dev Tasks 3 to 8 take `parent` as required, optional and carry, each strict and then tolerant.
    function _fanOut(uint32 parent) private {
        scene.addTasks(6);
        for (uint32 i; i < 6; ++i) {
            scene.link(3 + i, parent, Need(i / 2), i % 2 == 1);
        }
        scene.start();
    }

    function _leaseFan() private {
        for (uint32 i; i < 6; ++i) {
            scene.lease(3 + i, RIVAL);
        }
    }

    function _fallOfAGrandparent(Need need) private {
        scene.link(1, 0, need, false);
        _fanOut(1);
        (ClaimId wrong, ClaimId parent) = (scene.solve(0, SOLVER), scene.solve(1, RIVAL));
        _leaseFan();
        scene.convict(wrong);
        scene.affirm(wrong);
        scene.review(parent);
    }

    function _fanIs(Standing[6] memory expected) private {
        for (uint32 i; i < 6; ++i) {
            ClaimId child = claimId(1, 3 + i, 1);
            scene.review(child);
            _is(child, expected[i]);
        }
    }

    function _row() private {
        scene.link(1, 0, Need.Required, false);
        scene.link(2, 1, Need.Required, false);
        scene.start();
    }
}
