// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Need, Status} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {eq, refuses, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev The order in which a solver is paid, and who is paid for work that has lost its place.
contract SettlementTest is Staged {
    function setUp() external {
        _deploy(5);
    }

    // Order

    function test_ABatchPaysEachSolverOnceAndPassesOverWhatHasSettled() external {
        scene.link(3, 1, Need.Required, false);
        scene.start();
        ClaimId[] memory ids = new ClaimId[](5);
        for (uint32 task; task < 4; ++task) {
            ids[task] = task == 3 ? scene.solve(task, SOLVER) : scene.pack(task, task == 1 ? RIVAL : SOLVER);
        }
        ids[4] = ids[2];
        scene.ripen(ids[0]);
        vm.expectEmit(address(vault));
        emit Vault.Credited(SOLVER, 2 * PRICE);
        scene.settleAll(ids);
        scene.settleAll(ids);
        _hasCredit(SOLVER, 3 * PRICE);
        _hasCredit(RIVAL, PRICE);
        _hasStake(SOLVER, STAKED, 0);
        _jobHolds(ESCROW - 4 * PRICE, 0);
        refuses(Audits.WrongStage.selector, uint256(Audits.Stage.Closed));
        scene.draw(ids[3]);
    }

    function test_Promise5_NoClaimIsPaidWhileAnEarlierOneOfItsSolversCanFall() external {
        scene.start();
        (ClaimId drawn, ClaimId spared) = (scene.pack(0, RIVAL), scene.pack(1, RIVAL));
        scene.missSeed(drawn);
        scene.publish(spared, 0);
        refuses(MarketState.EarlierUncleared.selector, 1);
        scene.settle(spared);
        refuses(MarketState.EarlierUncleared.selector, 1);
        scene.clear(spared);
        refuses(MarketState.StillChallengeable.selector);
        scene.clear(drawn);

        scene.convict(drawn);
        scene.settle(spared);
        _hasCredit(RIVAL, 0);
    }

    function test_TheOrderIsThatOfClaimsSoNoLeaseHoldsUpPay() external {
        scene.start();
        (ClaimId late, ClaimId missed) = (scene.lease(0, SOLVER), scene.lease(1, SOLVER));
        ClaimId early = scene.pack(2, SOLVER);
        scene.claim(late);
        refuses(MarketState.WrongStatus.selector, uint256(Status.Leased));
        scene.clear(missed);
        scene.publish(late, 0);
        wait(WINDOW + 1);
        refuses(MarketState.EarlierUncleared.selector, 1);
        scene.settle(late);
        scene.settleAll(_ids(early, late));
        _hasCredit(SOLVER, 2 * PRICE);
    }

    function test_ClearingStepsOverAClaimThatWaitsForItsParentAndPaysNothing() external {
        scene.link(1, 0, Need.Required, false);
        scene.start();
        (ClaimId parent, ClaimId waiting, ClaimId later) =
            (scene.pack(0, RIVAL), scene.pack(1, SOLVER), scene.pack(2, SOLVER));
        scene.publish(later, 0);
        wait(WINDOW + 1);
        scene.clear(waiting);
        scene.clear(waiting);
        _hasCredit(SOLVER, 0);
        scene.settle(later);
        eq(scene.locked(SOLVER), STAKE);
        scene.settleAll(_ids(parent, waiting));
        _hasCredit(SOLVER, 2 * PRICE);
        _jobHolds(ESCROW - 3 * PRICE, 0);
    }

    function test_Attack_WithheldDraws_NoLaterClaimIsPaidBeforeARerunHasHadItsWindow() external {
        (ClaimId withheld, ClaimId spared) = _withholdTheFirstOfTwo();
        _isUncompared(withheld);
        ClaimId rerun = scene.rerunAlike(withheld, SOLVER);
        scene.draw(rerun, 0);
        scene.attest(rerun, SOLVER, 4);
        wait(WINDOW + 1);
        audits.conclude(rerun);
        vm.warp(scene.deadline(rerun));
        _isUncompared(withheld);
        wait(1);
        scene.clear(withheld);
        scene.settle(spared);
        _hasCredit(RIVAL, PRICE);
    }

    function test_Attack_WithheldDraws_ACopyThatIsNeverAttestedClearsNothing() external {
        (ClaimId withheld,) = _withholdTheFirstOfTwo();
        ClaimId copy = scene.rerunAlike(withheld, BUILDER);
        scene.draw(copy, 0);
        vm.warp(scene.deadline(copy) + 1);
        _isUncompared(withheld);
    }

    function test_Promise3_ASolverWhoRerunsItsOwnDroppedClaimIsPaidAndFreed() external {
        (ClaimId withheld, ClaimId spared) = _withholdTheFirstOfTwo();
        scene.ripen(scene.rerunAlike(withheld, RIVAL));
        scene.settle(spared);
        scene.release(withheld);
        _hasCredit(RIVAL, 2 * PRICE);
        _hasStake(RIVAL, STAKED - DEPOSIT, 0);
    }

    // Displaced work

    function test_Attack_TrivialWork_DisplacedWorkIsPaidAsFarAsCheatsHavePaidAndTheRestIsSetAside() external {
        ClaimId[4] memory ids = _displaceFour();
        for (uint256 i; i < 4; ++i) {
            if (i >= 2) {
                vm.expectEmit(address(market));
                emit MarketState.SetAside(ids[i]);
            }
            scene.settle(ids[i]);
        }
        _hasCredit(SOLVER, BOUNTY);
        eq(market.settledWork(1, SOLVER), 2 * WORK);
        eq(scene.compensation(), 0);
        _jobHolds(ESCROW - 4 * PRICE, BOUNTY + 2 * PRICE);
        _hasStake(SOLVER, STAKED, 0);

        // The builder has paid for each task once, and has nothing back by closing.
        scene.close();
        _hasCredit(BUILDER, ESCROW - 4 * PRICE);
    }

    function test_Attack_WithholdAndClose_StaleWorkThatNobodyWillRunAgainIsPaid() external {
        scene.link(1, 0, Need.Optional, false);
        scene.link(2, 0, Need.Required, false);
        scene.start();
        ClaimId withheld = scene.pack(0, BUILDER);
        ClaimId[2] memory ids = [scene.pack(1, SOLVER), scene.pack(2, SOLVER)];
        scene.drop(withheld);
        audits.conclude(withheld);
        scene.publish(ids[0], 0);
        scene.close();
        wait(WINDOW + 1);
        scene.release(withheld);
        scene.affirm(withheld);

        scene.settle(ids[0]);
        _hasCredit(SOLVER, PRICE);
        // Void work may have been trivial.
        scene.settle(ids[1]);
        _hasCredit(SOLVER, PRICE);
    }

    function test_InAClosedJobStaleWorkIsNotPaidBesideItsRerun() external {
        scene.link(1, 0, Need.Optional, false);
        scene.start();
        ClaimId withheld = scene.pack(0, BUILDER);
        ClaimId child = scene.pack(1, SOLVER);
        scene.drop(withheld);
        audits.conclude(withheld);
        scene.publish(child, 0);
        scene.ripen(scene.solve(0, RIVAL));
        wait(2 * AUDIT_TIME);
        scene.release(withheld);
        scene.review(child);

        uint256 stale = vm.snapshotState();
        for (uint256 reruns; reruns < 2; ++reruns) {
            vm.revertToState(stale);
            if (reruns == 1) scene.lease(1, FINDER);
            scene.close();
            scene.settle(child);
            _hasCredit(SOLVER, reruns == 0 ? PRICE : 0);
        }
    }

    function test_Attack_TrivialWork_ClosingTheJobAfterAConvictionPaysNoMoreOfIt() external {
        ClaimId[4] memory ids = _displaceFour();
        scene.close();
        for (uint256 i; i < 4; ++i) {
            scene.settle(ids[i]);
        }
        _hasCredit(SOLVER, BOUNTY);
    }

    function test_Attack_DoomedWork_ATasksPayIsSetAsideOnlyOnce() external {
        scene.setWork(0, 1, 4);
        scene.link(1, 0, Need.Optional, false);
        scene.start();
        for (uint256 falls = 1; falls <= 2; ++falls) {
            ClaimId parent = scene.solve(0, falls == 1 ? RIVAL : BUILDER);
            ClaimId child = scene.solve(1, SOLVER);
            scene.convict(parent);
            audits.conclude(parent);
            scene.ripen(child);
            eq(scene.escrow() + scene.repairs(), ESCROW + falls * RATE);
            eq(scene.repairs(), PRICE + falls * RATE);
        }
        _hasCredit(SOLVER, 0);
    }

    function test_Attack_DrainedEscrow_TheAuditsOfDisplacedWorkArePaidOnlyFromCompensation() external {
        // A quarter of this stake pays for one fee and a half.
        scene.setWork(0, WORK, 150);
        scene.setAudits(10_000, 1, 1);
        scene.link(1, 0, Need.Optional, false);
        scene.link(2, 0, Need.Optional, false);
        scene.start();
        ClaimId wrong = scene.pack(0, RIVAL);
        ClaimId[] memory ids = _ids(scene.pack(1, SOLVER), scene.pack(2, SOLVER));
        for (uint256 i; i < 2; ++i) {
            scene.draw(ids[i], 0);
            scene.attest(ids[i], VERIFIER, 1);
        }
        scene.convict(wrong);
        audits.conclude(wrong);
        wait(AUDIT_TIME + 1);
        audits.conclude(ids[0]);
        audits.conclude(ids[1]);
        _hasCredit(VERIFIER, 0);
        scene.settleAll(ids);
        _hasCredit(VERIFIER, FEE);
        eq(scene.compensation(), FEE / 2);
        eq(scene.escrow(), ESCROW - 2 * PRICE - FEE);
    }

    function test_Attack_DrainedEscrow_AForfeitedClaimPaysNoFeeForAnAuditThatWasNotDone() external {
        scene.setAudits(10_000, 1, 1);
        scene.start();
        (ClaimId wrong, ClaimId other) = (scene.pack(0, RIVAL), scene.pack(1, RIVAL));
        scene.draw(wrong, 0);
        scene.draw(other, 0);
        scene.convict(wrong);
        scene.forfeit(other);
        audits.conclude(wrong);
        audits.conclude(other);
        _hasCredit(VERIFIER, BOUNTY / 2 + FEE);
        eq(scene.compensation(), BOUNTY - FEE);
        _jobHolds(ESCROW - FEE, BOUNTY);
    }

    function _withholdTheFirstOfTwo() private returns (ClaimId withheld, ClaimId spared) {
        scene.start();
        (withheld, spared) = (scene.pack(0, RIVAL), scene.pack(1, RIVAL));
        scene.drop(withheld);
        audits.conclude(withheld);
        scene.publish(spared, 0);
        wait(WINDOW + 1);
    }

    function _isUncompared(ClaimId withheld) private {
        refuses(MarketState.RerunUnsettled.selector);
        scene.clear(withheld);
    }

    /// @dev Two are void and two stale, for a conviction whose compensation is two prices.
    function _displaceFour() private returns (ClaimId[4] memory ids) {
        for (uint32 i; i < 4; ++i) {
            scene.link(i + 1, 0, Need(i % 2), false);
        }
        scene.start();
        ClaimId wrong = scene.pack(0, RIVAL);
        for (uint32 i; i < 4; ++i) {
            ids[i] = scene.pack(i + 1, SOLVER);
        }
        scene.draw(wrong, 0);
        scene.convict(wrong);
        scene.affirm(wrong);
    }
}
