// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Inputs} from "../../contracts/Inputs.sol";
import {Market} from "../../contracts/Market.sol";
import {ClaimId, Edge, Need, Origin, Standing, Status, claimId} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {eq, refuses, time, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

contract MarketTest is Staged {
    function setUp() external {
        _deploy(3);
    }

    // Leases

    function test_ALeaseReservesItsPayAndLocksItsStake() external {
        scene.start();
        ClaimId id = scene.lease(2, SOLVER);
        eq(ClaimId.unwrap(id), 1 << 64 | 2 << 32 | 1);
        eq(scene.deadline(id), time() + DURATION);
        _jobHolds(ESCROW - PRICE - FEE, 0);
        _hasStake(SOLVER, STAKED - STAKE - DEPOSIT, STAKE + DEPOSIT);
    }

    function test_ATaskCannotBeChangedAfterPosting() external {
        scene.start();
        scene.setWork(0, WORK + 1, EXPOSURE);
        refuses(Market.NotInPlan.selector);
        scene.lease(0, SOLVER);
    }

    function test_ATaskBeyondAnyLimitIsRefusedAndOneAtThemIsNot() external {
        scene.addTasks(6);
        scene.setShape(0, 0, 2, 8, DURATION);
        scene.setShape(1, 257, 2, 8, DURATION);
        scene.setShape(2, 4, 0, 8, DURATION);
        scene.setShape(3, 4, 16, 8, DURATION);
        scene.setShape(4, 4, 2, 2049, DURATION);
        scene.setShape(5, 4, 2, 8, 365 days + 1);
        scene.dropInput(6);
        for (uint256 i; i < 64; ++i) {
            scene.addInput(7, Origin.Constant, Need.Required, false, 0);
        }
        scene.setShape(8, 256, 15, 2048, 365 days);
        scene.start();
        for (uint32 task; task < 8; ++task) {
            refuses(Inputs.BadTask.selector);
            scene.lease(task, SOLVER);
        }
        _is(scene.solve(8, SOLVER), Status.Claimed);
    }

    function test_ALeaseNeedsVerifiersAndTheOwnersConsentAndStake() external {
        scene.setAudits(0, 1, 2);
        scene.start();
        refuses(Market.TooFewVerifiers.selector);
        scene.lease(0, SOLVER);
        scene.enlist(FINDER, SEAT);
        refuses(Market.NotWorker.selector, uint160(RIVAL), uint160(SOLVER));
        scene.leaseAs(RIVAL, 0, SOLVER, 0, false);
        refuses(Vault.NotEnoughStake.selector, 0, STAKE + DEPOSIT);
        scene.lease(0, STRANGER);
    }

    function test_ATaskHasOneLiveAttempt() external {
        scene.start();
        ClaimId id = scene.lease(0, SOLVER);
        _isTakenBy(id);
        scene.claim(id);
        _isTakenBy(id);
        scene.ripen(id);
        _isTakenBy(id);
    }

    function test_AnAnchorMustHaveSettled() external {
        scene.setAnchor(2, 1);
        scene.start();
        ClaimId anchor = scene.solve(1, SOLVER);
        refuses(Market.AnchorUnsettled.selector, 1);
        scene.lease(2, SOLVER);
        scene.ripen(anchor);
        _is(scene.lease(2, SOLVER), Status.Leased);
    }

    function test_AMissedLeaseCostsOnlyItsDeposit() external {
        scene.start();
        ClaimId id = scene.lease(0, SOLVER);
        wait(DURATION);
        refuses(Market.LeaseRunning.selector, time());
        market.expire(id);
        wait(1);
        refuses(Market.LeaseOver.selector, time() - 1);
        scene.claim(id);

        market.expire(id);
        _hasStake(SOLVER, STAKED - DEPOSIT, 0);
        _hasBurned(DEPOSIT);
        _jobHolds(ESCROW, 0);
        refuses(Market.WrongStatus.selector, uint256(Status.Expired));
        market.expire(id);
    }

    function test_EachExpiryDoublesTheDepositSixteenTimes() external {
        scene.start();
        for (uint256 expiries; expiries < 18; ++expiries) {
            ClaimId id = scene.lease(0, SOLVER);
            eq(scene.locked(SOLVER), STAKE + (uint256(DEPOSIT) << (expiries < 16 ? expiries : 16)));
            vm.prank(SOLVER);
            market.expire(id);
        }
    }

    // Claims

    function test_OnlyItsSolverClaimsALeaseOnceWithEveryRoot() external {
        scene.start();
        ClaimId id = scene.lease(0, SOLVER);
        wait(DURATION);
        refuses(Market.NotWorker.selector, uint160(RIVAL), uint160(SOLVER));
        scene.claimAs(RIVAL, id, 3, 2);
        refuses(Market.WrongRootCount.selector);
        scene.claimAs(SOLVER, id, 4, 2);
        refuses(Market.WrongRootCount.selector);
        scene.claimAs(SOLVER, id, 3, 1);

        scene.claim(id);
        eq(scene.deadline(id), time() + WINDOW);
        refuses(Market.WrongStatus.selector, uint256(Status.Claimed));
        scene.claim(id);
    }

    function test_AClaimIsPaidOnceAfterItsDrawAndItsWindow() external {
        scene.start();
        (ClaimId id, ClaimId undrawn) = (scene.solve(0, SOLVER), scene.solve(1, RIVAL));
        scene.draw(id, 0);
        wait(WINDOW);
        refuses(Market.StillChallengeable.selector);
        scene.settle(id);
        wait(1);
        refuses(Market.StillChallengeable.selector);
        scene.settle(undrawn);

        scene.settle(id);
        _hasCredit(SOLVER, PRICE);
        _hasStake(SOLVER, STAKED, 0);
        refuses(Market.WrongStatus.selector, uint256(Status.Settled));
        scene.settle(id);
    }

    function test_SettledWorkIsCountedForEachSolverAndJob() external {
        scene.setWork(1, 7, EXPOSURE);
        scene.start();
        scene.ripen(scene.solve(0, SOLVER));
        scene.ripen(scene.solve(1, RIVAL));
        scene.solve(2, SOLVER);
        eq(market.settledWork(1, SOLVER), WORK);
        eq(market.settledWork(1, RIVAL), 7);
        eq(market.totalSettledWork(1), WORK + 7);
        eq(market.totalSettledWork(2), 0);
    }

    function test_AChildSettlesOnlyAfterItsParentAndOnItsTrueEdges() external {
        scene.link(1, 0, Need.Optional, true);
        scene.start();
        (ClaimId parent, ClaimId child) = (scene.solve(0, RIVAL), scene.solve(1, SOLVER));
        scene.draw(child, 0);
        wait(WINDOW + 1);
        refuses(Market.WrongEdges.selector);
        market.settle(child, new Edge[](0));
        refuses(Market.ParentUnsettled.selector, ClaimId.unwrap(parent));
        scene.settle(child);

        scene.ripen(parent);
        scene.settle(child);
        _hasCredit(SOLVER, PRICE);
        refuses(Market.WrongStatus.selector, uint256(Status.Settled));
        scene.review(child);
    }

    function test_OnlyPeersConvictExtendOrReleaseFees() external {
        scene.start();
        ClaimId id = scene.solve(0, SOLVER);
        _callsAs(address(audits));
        market.convict(id, FINDER);
        _callsAs(address(disputes));
        market.extend(id, type(uint40).max);
        _callsAs(STRANGER);
        market.releaseAuditFee(id, STRANGER);
    }

    // Convictions

    function test_AConvictionBurnsHalfPaysTheFinderAndFundsTheRerun() external {
        scene.start();
        ClaimId wrong = scene.solve(0, RIVAL);
        scene.convict(wrong);
        audits.conclude(wrong);
        _hasStake(RIVAL, STAKED - STAKE, 0);
        _hasCredit(FINDER, BOND + STAKE / 4);
        _hasBurned(STAKE / 2);
        _jobHolds(ESCROW, STAKE / 4);

        scene.ripen(scene.solve(0, SOLVER));
        _jobHolds(ESCROW, STAKE / 4 - PRICE);
        _hasCredit(SOLVER, PRICE);
        eq(market.settledWork(1, RIVAL), 0);
    }

    function test_RepairsPayOnlyForRerunsAndAreNeverRefunded() external {
        scene.start();
        scene.convict(scene.solve(0, RIVAL));
        scene.lease(1, SOLVER);
        _jobHolds(ESCROW - FEE - PRICE - FEE, STAKE / 4);

        ClaimId rerun = scene.lease(0, SOLVER);
        scene.close();
        wait(DURATION + 1);
        market.expire(rerun);
        _hasCredit(BUILDER, ESCROW - FEE - PRICE - FEE);
        _hasBurned(STAKE / 2 + STAKE / 4 + DEPOSIT);
    }

    function test_AConvictionInAClosedJobBurnsTheRepairShare() external {
        scene.start();
        ClaimId wrong = scene.solve(0, RIVAL);
        scene.close();
        scene.convict(wrong);
        audits.conclude(wrong);
        _hasCredit(BUILDER, ESCROW);
        _hasBurned(STAKE - STAKE / 4);
        eq(vault.pool(), 0);
    }

    // Healing

    function test_AConvictionReachesAChildAsItsEdgeSays() external {
        _fanOut(0);
        ClaimId wrong = scene.solve(0, RIVAL);
        _leaseFan();
        scene.convict(wrong);
        _fanIs([Standing.Void, Standing.Void, Standing.Stale, Standing.Current, Standing.Void, Standing.Void]);
    }

    function test_AVoidParentReachesAChildAsAConvictionDoes() external {
        _fallOfAGrandparent(Need.Required);
        _fanIs([Standing.Void, Standing.Void, Standing.Stale, Standing.Current, Standing.Void, Standing.Void]);
    }

    function test_AStaleParentPassesOnlyAlongStrictEdgesAndCarries() external {
        _fallOfAGrandparent(Need.Optional);
        _fanIs([Standing.Stale, Standing.Current, Standing.Stale, Standing.Current, Standing.Stale, Standing.Stale]);
    }

    function test_VoidWorkIsUnpaidEvenUnreviewedAndLosesNoStake() external {
        ClaimId child = _orphan(Need.Required, true);
        scene.ripen(child);
        _is(child, Standing.Void);
        _hasCredit(SOLVER, 0);
        _hasStake(SOLVER, STAKED, 0);
        eq(market.totalSettledWork(1), 0);
    }

    function test_AVoidPriceReturnsToTheJobOnlyOnce() external {
        ClaimId child = _orphan(Need.Required, true);
        scene.review(child);
        scene.review(child);
        eq(scene.escrow() + scene.repairs(), ESCROW - 2 * FEE + STAKE / 4);
        scene.convict(child);
        eq(scene.escrow() + scene.repairs(), ESCROW - 2 * FEE + STAKE / 2);
    }

    function test_StaleWorkIsPaidAndRunsAgainAndIsNoAnchor() external {
        scene.setAnchor(2, 1);
        ClaimId child = _orphan(Need.Optional, true);
        scene.ripen(child);
        _hasCredit(SOLVER, PRICE);
        refuses(Market.AnchorUnsettled.selector, 1);
        scene.lease(2, SOLVER);
        _is(scene.leaseAs(SOLVER, 1, SOLVER, 2, false), Status.Leased);
    }

    function test_ALeaseWhoseInputFellEndsForFree() external {
        ClaimId child = _orphan(Need.Required, false);
        scene.review(child);
        vm.prank(SOLVER);
        market.expire(child);
        _hasStake(SOLVER, STAKED, 0);
        _jobHolds(ESCROW - FEE, STAKE / 4);

        scene.solve(0, RIVAL);
        scene.lease(1, SOLVER);
        eq(scene.locked(SOLVER), STAKE + DEPOSIT);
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
        scene.review(parent);
    }

    function _fanIs(Standing[6] memory expected) private {
        for (uint32 i; i < 6; ++i) {
            ClaimId child = claimId(1, 3 + i, 1);
            scene.review(child);
            _is(child, expected[i]);
        }
    }

    function _isTakenBy(ClaimId id) private {
        refuses(Market.TaskTaken.selector, ClaimId.unwrap(id));
        scene.lease(0, RIVAL);
    }

    function _callsAs(address impostor) private {
        refuses(Market.NotPeer.selector, uint160(impostor));
        vm.prank(impostor);
    }
}
