// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {Inputs} from "../../contracts/Inputs.sol";
import {Leases} from "../../contracts/Leases.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Edge, Entry, Need, Origin, Status} from "../../contracts/Types.sol";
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

    function test_Promise9_ATaskCannotBeChangedAfterPosting() external {
        scene.start();
        scene.setWork(0, WORK + 1, EXPOSURE);
        refuses(Leases.NotInPlan.selector);
        scene.lease(0, SOLVER);
    }

    function test_Attack_HiddenTwins_ALeafIsLeasedOnlyUnderItsOwnIndex() external {
        scene.setIndex(1, 0);
        scene.start();
        refuses(Leases.NotInPlan.selector);
        scene.lease(1, SOLVER);
        _is(scene.lease(0, SOLVER), Status.Leased);
    }

    function test_NoStakeIsSoLargeThatItsSumsCouldOverflow() external {
        scene.setRate(2 ** 95);
        scene.setWork(0, 1, 2);
        scene.start();
        refuses(SafeCast.SafeCastOverflowedUintDowncast.selector, 96, 2 ** 96);
        scene.lease(0, SOLVER);
    }

    function test_ATaskBeyondAnyLimitIsRefusedAndOneAtThemIsNot() external {
        scene.addTasks(7);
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
        scene.addRoot(8);
        scene.setShape(9, 256, 15, 2048, 365 days);
        scene.start();
        for (uint32 task; task < 9; ++task) {
            refuses(Inputs.BadTask.selector);
            scene.lease(task, SOLVER);
        }
        _is(scene.solve(9, SOLVER), Status.Claimed);
    }

    function test_Attack_ShortClocks_NoLeaseIsTooShortToMeet() external {
        scene.setShape(0, 1, 1, 8, MIN_PERIOD - 1);
        scene.setShape(1, 1, 1, 8, MIN_PERIOD);
        scene.start();
        refuses(Inputs.BadTask.selector);
        scene.lease(0, SOLVER);
        _is(scene.lease(1, SOLVER), Status.Leased);
    }

    function test_Attack_VoidedWork_AClaimIsBackedByAtLeastItsPrice() external {
        scene.setWork(0, WORK, WORK - 1);
        scene.setWork(1, WORK, WORK);
        scene.start();
        refuses(Inputs.BadTask.selector);
        scene.lease(0, SOLVER);
        scene.lease(1, SOLVER);
        eq(scene.locked(SOLVER), PRICE + DEPOSIT);
    }

    function test_ALeaseNeedsVerifiersAndTheOwnersConsentAndStake() external {
        scene.setAudits(0, 1, 2);
        scene.start();
        refuses(Leases.TooFewVerifiers.selector);
        scene.lease(0, SOLVER);
        scene.enlist(FINDER);
        refuses(Vault.NotWorker.selector, RIVAL, SOLVER);
        scene.leaseAs(RIVAL, 0, SOLVER, 0, false);
        refuses(Vault.NotEnoughStake.selector, 0, STAKE);
        scene.lease(0, STRANGER);
    }

    function test_Attack_Squatting_ATaskHasOneLiveAttempt() external {
        scene.start();
        ClaimId id = scene.lease(0, SOLVER);
        _isTakenBy(id);
        scene.claim(id);
        _isTakenBy(id);
        scene.ripen(id);
        _isTakenBy(id);
    }

    function test_ALaneNeverWaitsForAWindow() external {
        scene.carry(0, 1);
        scene.carry(1, 2);
        scene.start();
        for (uint32 task; task < 3; ++task) {
            _is(scene.solve(task, SOLVER), Status.Claimed);
            wait(DURATION / 4);
        }
        _hasCredit(SOLVER, 0);
    }

    function test_Promise1_AMissedLeaseCostsOnlyItsDeposit() external {
        scene.start();
        ClaimId id = scene.lease(0, SOLVER);
        wait(DURATION);
        refuses(MarketState.LeaseRunning.selector, time());
        scene.expire(id, STRANGER);
        wait(1);
        refuses(Leases.LeaseOver.selector, time() - 1);
        scene.claim(id);

        scene.expire(id, STRANGER);
        _hasStake(SOLVER, STAKED - DEPOSIT, 0);
        _hasBurned(DEPOSIT);
        _jobHolds(ESCROW, 0);
        refuses(MarketState.WrongStatus.selector, uint256(Status.Expired));
        scene.expire(id, STRANGER);
    }

    function test_Attack_Squatting_EachExpiryDoublesTheDepositSixteenTimes() external {
        scene.start();
        for (uint256 expiries; expiries < 18; ++expiries) {
            ClaimId id = scene.lease(0, SOLVER);
            eq(scene.locked(SOLVER), STAKE + (uint256(DEPOSIT) << (expiries < 16 ? expiries : 16)));
            scene.expire(id, SOLVER);
        }
    }

    // Claims

    function test_OnlyItsSolverClaimsALeaseOnceWithEveryRoot() external {
        scene.start();
        ClaimId id = scene.lease(0, SOLVER);
        wait(DURATION);
        refuses(Vault.NotWorker.selector, RIVAL, SOLVER);
        scene.claimAs(RIVAL, id, 3, 2);
        refuses(Leases.WrongRootCount.selector);
        scene.claimAs(SOLVER, id, 4, 2);
        refuses(Leases.WrongRootCount.selector);
        scene.claimAs(SOLVER, id, 3, 1);

        scene.claim(id);
        eq(scene.deadline(id), time() + WINDOW);
        refuses(MarketState.WrongStatus.selector, uint256(Status.Claimed));
        scene.claim(id);
    }

    function test_Promise8_AClaimIsPaidOnceAfterItsDrawAndItsWindow() external {
        scene.start();
        ClaimId id = scene.solve(0, SOLVER);
        scene.draw(id, 0);
        wait(WINDOW);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(id);
        wait(1);

        vm.expectEmit(address(market));
        emit MarketState.Settled(id, time(), PRICE);
        scene.settle(id);
        _hasCredit(SOLVER, PRICE);
        _hasStake(SOLVER, STAKED, 0);
        scene.settle(id);
        _hasCredit(SOLVER, PRICE);
        eq(scene.settledWork(), WORK);

        ClaimId unseeded = scene.solve(1, RIVAL);
        wait(WINDOW + 1);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(unseeded);
    }

    function test_SettledWorkIsCountedForEachSolverAndJob() external {
        scene.setWork(1, 7, EXPOSURE);
        scene.start();
        scene.ripen(scene.solve(0, SOLVER));
        scene.ripen(scene.solve(1, RIVAL));
        scene.solve(2, SOLVER);
        eq(market.settledWork(1, SOLVER), WORK);
        eq(market.settledWork(1, RIVAL), 7);
        eq(scene.settledWork(), WORK + 7);
        eq(market.settledWork(2, SOLVER), 0);
    }

    function test_Promise9_AChildSettlesOnlyAfterItsParentAndOnItsTrueEdges() external {
        scene.link(1, 0, Need.Optional, true);
        scene.start();
        (ClaimId parent, ClaimId child) = (scene.solve(0, RIVAL), scene.solve(1, SOLVER));
        scene.draw(child, 0);
        wait(WINDOW + 1);
        Entry memory orphan = scene.entryOf(child);
        orphan.edges = new Edge[](0);
        refuses(MarketState.WrongEdges.selector);
        scene.settleAs(orphan);
        refuses(MarketState.ParentUnsettled.selector, ClaimId.unwrap(parent));
        scene.settle(child);

        scene.ripen(parent);
        scene.settle(child);
        _hasCredit(SOLVER, PRICE);
        refuses(MarketState.WrongStatus.selector, uint256(Status.Settled));
        scene.review(child);
    }

    function _isTakenBy(ClaimId id) private {
        refuses(Leases.TaskTaken.selector, ClaimId.unwrap(id));
        scene.lease(0, RIVAL);
    }
}
