// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {Availability} from "../../contracts/Availability.sol";
import {Disputes} from "../../contracts/Disputes.sol";
import {Inputs} from "../../contracts/Inputs.sol";
import {Leases} from "../../contracts/Leases.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Edge, Entry, Need, Standing, Status} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {eq, holds, isAbout, refuses, time, vm, wait} from "./support/Checks.sol";
import {Scene} from "./support/Scene.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Claims that had no lease, the entries that show them, and draws that wait until they are needed.
contract PackedTest is Staged {
    function setUp() external {
        _deploy(3);
        scene.link(2, 0, Need.Required, false);
    }

    function test_OneCallReservesThePayLocksTheStakeAndClaims() external {
        scene.start();
        ClaimId id = scene.pack(0, SOLVER);
        _is(id, Status.Claimed);
        _jobHolds(ESCROW - PRICE - FEE, 0);
        _hasStake(SOLVER, STAKED - STAKE, STAKE);
        holds(market.attemptOf(id).solver == address(0));
        _is(scene.lease(2, RIVAL), Status.Leased);
    }

    function test_AClaimWithNoLeaseNeedsAllThatALeaseAndAClaimNeed() external {
        scene.post(PRICE + FEE);
        refuses(Leases.TooFewVerifiers.selector);
        scene.pack(0, SOLVER);
        scene.enlist(VERIFIER);
        refuses(Vault.NotWorker.selector, RIVAL, SOLVER);
        scene.packAs(RIVAL, Scene.Offer(0, SOLVER, 0, false, 0, ClaimId.wrap(0)));
        refuses(Vault.NotEnoughStake.selector, 0, STAKE);
        scene.pack(0, STRANGER);
        refuses(Inputs.InputMissing.selector, 1);
        scene.pack(2, SOLVER);

        Inputs.Bid memory bid = scene.bidFor(0, 0);
        bid.owner = SOLVER;
        for (uint256 extra; extra < 2; ++extra) {
            refuses(Leases.WrongRootCount.selector);
            vm.prank(SOLVER);
            market.solve(bid, new bytes32[](3 + extra), new bytes32[](3 - extra), "");
        }
        scene.pack(0, SOLVER);
        refuses(Leases.NotEnoughEscrow.selector, 0, PRICE + FEE);
        scene.pack(1, SOLVER);
    }

    function test_Attack_CopiedRerun_OnlyATasksFirstAttemptGoesWithoutALease() external {
        scene.start();
        (ClaimId packed, ClaimId leased) = (scene.pack(0, RIVAL), scene.lease(1, SOLVER));
        _isTaken(packed);
        _isTaken(leased);
        refuses(Leases.TaskTaken.selector, ClaimId.unwrap(packed));
        scene.lease(0, SOLVER);
        scene.convict(packed);
        scene.expire(leased, SOLVER);
        _isTaken(packed);
        _isTaken(leased);
    }

    // Entries

    function test_Attack_ForgedEntry_EveryFieldIsHeldToWhatWasClaimed() external {
        scene.start();
        ClaimId parent = scene.pack(0, RIVAL);
        ClaimId id = scene.pack(2, SOLVER);
        ClaimId other = scene.pack(1, SOLVER);
        scene.ripen(parent);
        Entry[] memory entries = new Entry[](1);
        for (uint256 fault; fault < 8; ++fault) {
            Entry memory entry = entries[0] = scene.entryOf(id);
            if (fault == 0) entry.solver = RIVAL;
            if (fault == 1) entry.facts += 1 << 136;
            if (fault == 2) entry.facts ^= 1 << 32;
            if (fault == 3) entry.statementHash = 0;
            if (fault == 4) entry.outputsHash = 0;
            if (fault == 5) entry.edges = new Edge[](0);
            if (fault == 6) entry.edges[0] = Edge.wrap(Edge.unwrap(entry.edges[0]) | 1);
            if (fault == 7) entry.id = other;
            refuses(MarketState.WrongEntry.selector);
            market.unpack(entry);
            refuses(MarketState.WrongEntry.selector);
            audits.draw(entry);
            refuses(MarketState.WrongEntry.selector);
            market.review(entries);
            refuses(MarketState.WrongEntry.selector);
            market.clear(entries);
            refuses(MarketState.WrongEntry.selector);
            market.settle(entries);
        }
        scene.settle(id);
        _hasCredit(SOLVER, PRICE);
    }

    function test_AChallengeOrAReportNeedsTheClaimUnpackedWhichAnyoneMayDoOnce() external {
        scene.start();
        ClaimId id = scene.pack(0, SOLVER);
        wait(WINDOW);
        refuses(Disputes.NotChallengeable.selector);
        scene.challenge(id, FINDER, 0);
        refuses(Availability.NotChallengeable.selector);
        scene.report(id, VERIFIER);

        scene.unpack(id);
        eq(market.attemptOf(id).deadline, time());
        eq(market.amountsOf(id).stake, STAKE);
        scene.challenge(id, FINDER, 0);
        scene.unpack(id);
        holds(market.attemptOf(id).isDisputed);
        scene.report(id, VERIFIER);
        _is(id, Status.Dropped);
    }

    function test_UnpackingKeepsAClaimsStandingItsRateAndItsSeats() external {
        scene.link(1, 0, Need.Optional, false);
        scene.start();
        (ClaimId parent, ClaimId id) = (scene.pack(0, RIVAL), scene.pack(1, SOLVER));
        scene.convict(parent);
        scene.review(id);
        scene.raise(2 * RATE, 0);
        scene.enlist(FINDER);
        scene.unpack(id);
        _is(id, Standing.Stale);
        eq(market.amountsOf(id).price, PRICE);
        refuses(Availability.NoSay.selector);
        scene.report(id, FINDER);
    }

    function test_Attack_FeeTwice_AClaimThatHasSettledIsNeitherUnpackedNorDrawn() external {
        scene.start();
        ClaimId id = scene.pack(0, SOLVER);
        scene.ripen(id);
        refuses(MarketState.WrongStatus.selector, uint256(Status.Settled));
        scene.unpack(id);
        refuses(MarketState.WrongStatus.selector, uint256(Status.Settled));
        scene.draw(id);
        refuses(Audits.WrongStage.selector, uint256(Audits.Stage.None));
        audits.conclude(id);
        _jobHolds(ESCROW - PRICE, 0);
    }

    // Lazy draws

    function test_AClaimThatItsSeedSparesSettlesWithNoDrawOnceItsWindowIsOver() external {
        scene.start();
        ClaimId id = scene.pack(0, SOLVER);
        uint256 claimed = vm.snapshotState();
        wait(WINDOW + 1);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(id);

        vm.revertToState(claimed);
        scene.publish(id, 0);
        wait(WINDOW);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(id);
        wait(1);
        scene.settle(id);
        holds(scene.isPacked(id));
        _hasCredit(SOLVER, PRICE);
        _jobHolds(ESCROW - PRICE, 0);
    }

    function test_Promise4_AClaimSettlesUndrawnJustWhenADrawWouldSpareIt() external {
        scene.setAudits(5000, 1, 1);
        scene.start();
        ClaimId[2] memory ids = [scene.pack(0, SOLVER), scene.solve(1, RIVAL)];
        wait(WINDOW + 1);
        (uint256 claimed, uint256 spared) = (vm.snapshotState(), 0);
        for (uint256 luck; luck < 60; ++luck) {
            ClaimId id = ids[luck % 2];
            scene.draw(id, luck);
            bool isSpared = scene.sample(id) == 0;
            vm.revertToState(claimed);
            scene.publish(id, luck);
            if (isSpared) ++spared;
            else refuses(MarketState.StillChallengeable.selector);
            scene.settle(id);
            vm.revertToState(claimed);
        }
        isAbout(spared, 30);
    }

    function test_Attack_WithheldRound_ASeedThatComesAfterAFullAuditIsDrawnSparesNothing() external {
        scene.start();
        ClaimId id = scene.pack(0, SOLVER);
        scene.missSeed(id);
        scene.publish(id, 0);
        vm.warp(scene.deadline(id) + 1);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(id);
    }

    function test_Attack_FalseRerun_NoSeedSparesTheRerunOfADroppedClaim() external {
        scene.start();
        scene.drop(scene.pack(0, SOLVER));
        ClaimId rerun = scene.solve(0, RIVAL);
        scene.publish(rerun, 0);
        wait(WINDOW + 1);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(rerun);
    }

    function test_Promise4_TheClaimsOfADrawPeriodShareARoundThatComesAfterItsEnd() external {
        scene.setDrawPeriod(DRAW_PERIOD);
        scene.start();
        uint256 end = (time() / DRAW_PERIOD + 2) * DRAW_PERIOD;
        vm.warp(end - DRAW_PERIOD);
        ClaimId first = scene.pack(0, SOLVER);
        vm.warp(end - 1);
        ClaimId last = scene.pack(1, SOLVER);
        vm.warp(end);
        ClaimId next = scene.pack(2, SOLVER);
        refuses(Audits.NoSeed.selector, end + BEACON_LEAD);
        scene.draw(first);
        refuses(Audits.NoSeed.selector, end + BEACON_LEAD);
        scene.draw(last);
        refuses(Audits.NoSeed.selector, end + DRAW_PERIOD + BEACON_LEAD);
        scene.draw(next);

        wait(WINDOW + 1);
        scene.publish(first, 0);
        scene.settle(first);
        refuses(MarketState.StillChallengeable.selector);
        scene.settleAll(_ids(last, next));
        scene.publish(next, 0);
        scene.settleAll(_ids(last, next));
        _hasCredit(SOLVER, 3 * PRICE);
    }

    function test_Attack_BorrowedSeed_ABatchNeverUsesOneJobsSeedForAnother() external {
        _deploy(1, ".forge/out/Token.sol/Token.json", 10 minutes);
        scene.start();
        wait(10 minutes);
        ClaimId seated = scene.pack(0, SOLVER);
        scene.start();
        ClaimId seating = scene.pack(0, SOLVER);
        scene.publish(seated, 0);
        wait(WINDOW + 1);
        refuses(MarketState.StillChallengeable.selector);
        scene.settleAll(_ids(seated, seating));
    }

    function _isTaken(ClaimId id) private {
        refuses(Leases.TaskTaken.selector, ClaimId.unwrap(id));
        scene.pack(id.taskOf(), FINDER);
    }
}
