// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Inputs} from "../../contracts/Inputs.sol";
import {Leases} from "../../contracts/Leases.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Need, Standing, claimId} from "../../contracts/Types.sol";
import {eq, refuses, vm, wait} from "./support/Checks.sol";
import {Scene} from "./support/Scene.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev What protects a round that is in hand with no lease. Tasks 0, 3 and 4 are a lane that `SOLVER` holds. Task 3 also
/// tolerates the merge, task 2, of the update from task 1.
contract LanesTest is Staged {
    uint96 private constant ROUND = PRICE + FEE;

    function setUp() external {
        _deploy(6);
        scene.link(2, 1, Need.Optional, false);
        scene.carry(0, 3);
        scene.link(3, 2, Need.Required, true);
        scene.carry(3, 4);
    }

    // Retained pay

    function test_ALaneRetainsThePayForOneRoundAheadAndNoneAfterItsLast() external {
        _firstRound();
        eq(scene.retained(SOLVER), ROUND);
        _jobHolds(ESCROW - 4 * ROUND, 0);
        scene.pack(3, SOLVER);
        eq(scene.retained(SOLVER), ROUND);
        _jobHolds(ESCROW - 5 * ROUND, 0);
        scene.pack(4, SOLVER);
        eq(scene.retained(SOLVER), 0);
        _jobHolds(ESCROW - 5 * ROUND, 0);
    }

    function test_Attack_CloseToKeepWorkUnpaid_TheRoundInHandIsPaidAndNoOther() external {
        (ClaimId first, ClaimId update, ClaimId merge) = _firstRound();
        scene.close();
        refuses(MarketState.JobNotOpen.selector, 1);
        scene.pack(5, SOLVER);
        refuses(MarketState.JobNotOpen.selector, 1);
        scene.lease(3, SOLVER);
        wait(PATIENCE);
        refuses(MarketState.JobNotOpen.selector, 1);
        scene.pack(3, RIVAL);
        ClaimId second = scene.pack(3, SOLVER);
        refuses(MarketState.JobNotOpen.selector, 1);
        scene.pack(4, SOLVER);

        scene.ripen(first);
        scene.settleAll(_ids(update, merge));
        scene.ripen(second);
        _hasCredit(SOLVER, 2 * PRICE);
        _hasCredit(BUILDER, ESCROW - 4 * PRICE);
        eq(vault.pool(), 0);
    }

    function test_TheRoundInHandIsClaimedThoughTheSeatsHaveGoneAndRetainsNoMore() external {
        _firstRound();
        scene.resign(VERIFIER);
        scene.pack(3, SOLVER);
        refuses(Leases.TooFewVerifiers.selector);
        scene.pack(4, SOLVER);
    }

    function test_AShortEscrowRetainsWhatItHasAndAClosedJobTakesNoRoundThatIsPartlyPaid() external {
        scene.post(4 * ROUND - 1);
        scene.enlist(VERIFIER);
        scene.pack(1, RIVAL);
        scene.pack(2, FINDER);
        scene.pack(0, SOLVER);
        eq(scene.retained(SOLVER), ROUND - 1);
        refuses(Leases.NotEnoughEscrow.selector, ROUND - 1, ROUND);
        scene.pack(3, SOLVER);
        scene.close();
        refuses(MarketState.JobNotOpen.selector, 1);
        scene.pack(3, SOLVER);
    }

    /// @dev So a job that has finished stays so, and a holder takes a lease when its last claim is about to settle.
    function test_RetainedPayGoesBackWithItsSolversLastAttempt() external {
        (ClaimId first,,) = _firstRound();
        scene.close();
        scene.ripen(first);
        _hasCredit(BUILDER, ESCROW - PRICE - 2 * ROUND);
        refuses(MarketState.JobNotOpen.selector, 1);
        scene.pack(3, SOLVER);
    }

    function test_AConvictionReturnsRetainedPayToTheEscrow() external {
        (ClaimId first,,) = _firstRound();
        scene.pack(5, SOLVER);
        scene.convict(first);
        eq(scene.retained(SOLVER), 0);
        _jobHolds(ESCROW - 3 * ROUND - FEE, BOUNTY);
    }

    function test_Attack_RaiseToWasteARound_OnlyAHolderStaysAtItsLastRate() external {
        _firstRound();
        scene.raise(2 * RATE, 0);
        scene.raise(3 * RATE, 0);
        refuses(Leases.RateChanged.selector, 3 * RATE);
        _packAt(3, SOLVER, 2 * RATE);
        refuses(Leases.RateChanged.selector, 3 * RATE);
        _packAt(5, SOLVER, RATE);
        wait(PATIENCE);
        refuses(Leases.RateChanged.selector, 3 * RATE);
        _packAt(3, RIVAL, RATE);

        ClaimId id = _packAt(3, SOLVER, RATE);
        eq(scene.locked(SOLVER), STAKE);
        scene.unpack(id);
        eq(market.amountsOf(id).pay, PRICE);
    }

    function test_Attack_DustStake_AnOldRateLastsForOneRoundOnly() external {
        _firstRound();
        scene.raise(100 * RATE, 0);
        _packAt(3, SOLVER, RATE);
        eq(scene.retained(SOLVER), 0);
        refuses(Leases.RateChanged.selector, 100 * RATE);
        _packAt(4, SOLVER, RATE);
    }

    function test_AHolderThatHasTakenANewRateCannotGoBack() external {
        _firstRound();
        scene.raise(2 * RATE, 0);
        scene.pack(3, SOLVER);
        eq(scene.locked(SOLVER), 2 * STAKE);
        eq(scene.retained(SOLVER), 2 * ROUND);
        refuses(Leases.RateChanged.selector, 2 * RATE);
        _packAt(4, SOLVER, RATE);
    }

    // Stale inputs

    function test_AHolderKeepsAToleratedInputThatWentStaleAndIsPaid() external {
        ClaimId merge = _staleMerge();
        refuses(Inputs.InputMissing.selector, 2);
        scene.pack(3, SOLVER);
        ClaimId id = _keep(3, SOLVER, merge);
        scene.ripen(claimId(1, 0, 1));
        scene.settle(merge);
        scene.settle(id);
        _is(id, Standing.Current);
        _hasCredit(SOLVER, 2 * PRICE);
    }

    function test_AStaleInputThatWasKeptStillVoidsItsRoundIfItIsFalse() external {
        ClaimId merge = _staleMerge();
        ClaimId id = _keep(3, SOLVER, merge);
        scene.convict(merge);
        scene.affirm(merge);
        scene.review(id);
        _is(id, Standing.Void);
    }

    function test_Attack_PickedInput_NobodyButAHolderWithNoLeaseKeepsAStaleInput() external {
        ClaimId merge = _staleMerge();
        Inputs.Bid memory bid = scene.bidOf(Scene.Offer(3, SOLVER, 0, false, 0, merge));
        refuses(Inputs.CannotKeepStale.selector);
        vm.prank(SOLVER);
        market.lease(bid);
        wait(PATIENCE);
        refuses(Inputs.CannotKeepStale.selector);
        _keep(3, FINDER, merge);
    }

    function test_Attack_PickedInput_OnlyAStaleClaimIsKeptAndNeverOneThatHasFallen() external {
        (, ClaimId update, ClaimId merge) = _firstRound();
        refuses(Inputs.CannotKeepStale.selector);
        _keep(3, SOLVER, merge);
        scene.convict(update);
        scene.review(merge);
        uint256 stale = vm.snapshotState();
        for (uint256 way; way < 2; ++way) {
            if (way == 0) scene.drop(merge);
            else scene.convict(merge);
            refuses(Inputs.CannotKeepStale.selector);
            _keep(3, SOLVER, merge);
            vm.revertToState(stale);
        }
    }

    function test_Attack_PickedInput_NoStrictOrOptionalInputOrCarryIsKept() external {
        scene.addTasks(3);
        for (uint32 i; i < 3; ++i) {
            scene.link(6 + i, 0, Need.Carry, false);
            scene.link(6 + i, 2, Need(i), i != 0);
        }
        ClaimId merge = _staleMerge();
        wait(PATIENCE);
        for (uint32 i; i < 3; ++i) {
            refuses(Inputs.CannotKeepStale.selector);
            _keep(6 + i, SOLVER, merge);
        }
    }

    function _firstRound() private returns (ClaimId first, ClaimId update, ClaimId merge) {
        scene.start();
        (first, update, merge) = (scene.pack(0, SOLVER), scene.pack(1, RIVAL), scene.pack(2, FINDER));
    }

    function _staleMerge() private returns (ClaimId) {
        (, ClaimId update, ClaimId merge) = _firstRound();
        scene.convict(update);
        scene.review(merge);
        _is(merge, Standing.Stale);
        return merge;
    }

    function _packAt(uint32 task, address solver, uint96 rate) private returns (ClaimId) {
        return scene.packAs(solver, Scene.Offer(task, solver, 0, false, rate, ClaimId.wrap(0)));
    }

    function _keep(uint32 task, address solver, ClaimId stale) private returns (ClaimId) {
        return scene.packAs(solver, Scene.Offer(task, solver, 0, false, 0, stale));
    }
}
