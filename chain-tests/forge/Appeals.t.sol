// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {MarketState} from "../../contracts/MarketState.sol";
import {AFTERMATH, ClaimId, Need, Standing, Status} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {eq, refuses, time, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Every test starts from a claim of `RIVAL`'s that has just been convicted, and one of `SOLVER`'s that needed it.
/// Task 2 takes the convicted one as an optional input.
contract AppealsTest is Staged {
    ClaimId private thrown;
    ClaimId private child;
    ClaimId private merge;

    function setUp() external {
        _deploy(3);
        scene.link(1, 0, Need.Required, true);
        scene.link(2, 0, Need.Optional, false);
        scene.start();
        (thrown, child, merge) = (scene.pack(0, RIVAL), scene.pack(1, SOLVER), scene.pack(2, BUILDER));
        scene.draw(thrown, 0);
        scene.convict(thrown);
    }

    function test_WorkThatNeededAConvictedClaimWaitsUntilAWindowHasPassedAndItIsAffirmed() external {
        wait(WINDOW);
        refuses(MarketState.StillChallengeable.selector);
        market.affirm(thrown);
        wait(1);
        _childWaits();
        market.affirm(thrown);
        scene.settle(child);
        _is(child, Standing.Void);
    }

    function test_Attack_ThrownDispute_AnAppealKeepsWhatNeededTheClaimAndEarnsNothing() external {
        ClaimId appealed = scene.appeal(thrown, FINDER);
        eq(ClaimId.unwrap(appealed), ClaimId.unwrap(thrown) | 1 << 16);
        eq(scene.locked(FINDER), STAKE + DEPOSIT);
        _jobHolds(ESCROW - 2 * (PRICE + FEE), BOUNTY);
        wait(WINDOW);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(appealed);
        wait(1);
        _childWaits();

        scene.settleAll(_ids(appealed, child));
        _is(child, Standing.Current);
        _hasCredit(SOLVER, PRICE);
        eq(scene.compensation(), BOUNTY);
        eq(scene.worth(FINDER), STAKED + BOUNTY);
        eq(market.settledWork(1, FINDER), 0);
        _isNotAppealable(thrown);
    }

    function test_AnAppealGivesBackNoStakeNoTaskAndNoOptionalInput() external {
        scene.ripen(scene.appeal(thrown, FINDER));
        _hasStake(RIVAL, STAKED - STAKE, 0);
        scene.review(merge);
        _is(merge, Standing.Stale);
        eq(scene.lease(0, SOLVER).attemptNumber(), 2);
    }

    function test_ASolverAppealsForItsOwnWorkThoughThatWasClaimedFirst() external {
        ClaimId appealed = scene.appeal(thrown, SOLVER);
        eq(scene.locked(SOLVER), STAKE + DEPOSIT);
        wait(WINDOW + 1);
        refuses(MarketState.EarlierUncleared.selector, 1);
        scene.settle(appealed);
        scene.clear(child);
        scene.settleAll(_ids(appealed, child));
        _hasStake(SOLVER, STAKED, 0);
        _hasCredit(SOLVER, PRICE);
    }

    function test_Attack_FalseAppeal_ItIsConvictedAsAnyClaimIsAndOpensANewWindow() external {
        ClaimId appealed = scene.appeal(thrown, BUILDER);
        wait(WINDOW);
        scene.convict(appealed);
        _hasStake(BUILDER, STAKED - STAKE, 0);
        _hasCredit(FINDER, 2 * BOUNTY);
        wait(WINDOW);
        refuses(MarketState.StillChallengeable.selector);
        market.affirm(thrown);
        _childWaits();
        scene.affirm(thrown);
        scene.review(child);
        _is(child, Standing.Void);
    }

    function test_Attack_ThrownAppeal_AnotherMayFollowIt() external {
        scene.convict(scene.appeal(thrown, BUILDER));
        ClaimId second = scene.appeal(thrown, FINDER);
        eq(ClaimId.unwrap(second), ClaimId.unwrap(thrown) | 2 << 16);
        scene.ripen(second);
        scene.settle(child);
        _is(child, Standing.Current);
    }

    function test_Attack_EndlessAppeals_EachThatIsWithheldDoublesTheNextDeposit() external {
        scene.ripen(scene.solve(0, FINDER));
        for (uint256 drops; drops < 3; ++drops) {
            ClaimId appealed = scene.appeal(thrown, BUILDER);
            eq(scene.locked(BUILDER), STAKE + (uint256(DEPOSIT) << drops));
            scene.drop(appealed);
            wait(WINDOW + 1);
            scene.release(appealed);
            _is(appealed, Status.Convicted);
        }
        eq(scene.worth(BUILDER), STAKED - 7 * DEPOSIT);
    }

    function test_OnlyAConvictionThatIsNeitherAffirmedNorUnderAppealIsAppealed() external {
        _isNotAppealable(child);
        ClaimId appealed = scene.appeal(thrown, BUILDER);
        _isNotAppealable(thrown);
        scene.convict(appealed);
        _isNotAppealable(appealed);
        scene.affirm(thrown);
        _isNotAppealable(thrown);
    }

    function test_AnAppealNeedsItsOwnersConsentAndAStakeThatWasNotConvicted() external {
        refuses(Vault.NotWorker.selector, address(this), FINDER);
        market.appeal(thrown, FINDER, "");
        refuses(Vault.NotEnoughStake.selector, 0, STAKE);
        scene.appeal(thrown, STRANGER);
        refuses(MarketState.SolverConvicted.selector);
        scene.appeal(thrown, RIVAL);
    }

    function test_Attack_EndlessJob_NoAppealComesOnceTheSeatsMayLeave() external {
        vm.warp(market.termsOf(1).deadline + AFTERMATH + 1);
        refuses(MarketState.NotAppealable.selector);
        scene.appeal(thrown, FINDER);
        vm.warp(time() - 1);
        _is(scene.appeal(thrown, FINDER), Status.Claimed);
    }

    function test_Attack_EndlessJob_NoAppealReopensAJobThatHasFinished() external {
        scene.start();
        ClaimId id = scene.pack(0, RIVAL);
        scene.convict(id);
        scene.close();
        refuses(MarketState.NotAppealable.selector);
        scene.appeal(id, FINDER);
    }

    function test_AnAppealIsNoResultOfItsJob() external {
        scene.setResults(3, 0, 0, 0);
        scene.start();
        ClaimId id = scene.pack(0, RIVAL);
        scene.convict(id);
        scene.ripen(scene.appeal(id, FINDER));
        eq(market.progress(2).results, 0);
    }

    function test_Attack_LaunderedClaim_AnAppealFallsWithTheClaimsOwnParents() external {
        scene.convict(child);
        ClaimId appealed = scene.appeal(child, FINDER);
        wait(WINDOW + 1);
        refuses(MarketState.ParentUnsettled.selector, ClaimId.unwrap(thrown));
        scene.settle(appealed);
        market.affirm(thrown);
        scene.settle(appealed);
        _is(appealed, Standing.Void);
    }

    function _childWaits() private {
        refuses(MarketState.ParentUnsettled.selector, ClaimId.unwrap(thrown));
        scene.settle(child);
    }

    function _isNotAppealable(ClaimId id) private {
        refuses(MarketState.NotAppealable.selector);
        scene.appeal(id, SOLVER);
        refuses(MarketState.NotAppealable.selector);
        market.affirm(id);
    }
}
