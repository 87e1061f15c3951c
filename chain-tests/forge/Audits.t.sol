// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {AFTERMATH, ClaimId, Entry, Status} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, holds, isAbout, refuses, time, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

contract AuditsTest is Staged {
    ClaimId private id;

    function setUp() external {
        _deploy(1);
    }

    // Draws

    function test_Promise4_TheSeedComesFromALaterRoundAndIsDrawnOnce() external {
        _claim(10_000, 1);
        for (uint256 round = time(); round < time() + BEACON_LEAD; ++round) {
            scene.beacon().set(uint64(round), "earlier");
        }
        refuses(Audits.NoSeed.selector, time() + BEACON_LEAD);
        scene.draw(id);
        scene.draw(id, 0);
        refuses(Audits.WrongStage.selector, uint256(Audits.Stage.Drawn));
        scene.draw(id, 1);
    }

    function test_Promise4_ALaterDrawGivesTheSameSample() external {
        scene.setShape(0, 256, 2, 8, DURATION);
        _claim(10_000, 8);
        scene.publish(id, 7);
        uint256 published = vm.snapshotState();
        scene.draw(id);
        uint256 sample = scene.sample(id);

        vm.revertToState(published);
        vm.roll(vm.getBlockNumber() + 100_000);
        wait(10 * AUDIT_TIME);
        Entry memory entry = scene.entryOf(id);
        vm.prank(SOLVER);
        audits.draw(entry);
        eq(scene.sample(id), sample);
    }

    function test_AnUnauditedClaimReturnsItsFee() external {
        _claim(0, 1);
        scene.draw(id, 0);
        _jobHolds(ESCROW - PRICE, 0);
        refuses(Audits.WrongStage.selector, uint256(Audits.Stage.None));
        audits.conclude(id);
        refuses(Audits.WrongStage.selector, uint256(Audits.Stage.Closed));
        scene.draw(id);
    }

    function test_Attack_WithheldRound_ARoundThatIsAnAuditTimeLateMeansAFullAudit() external {
        _claim(0, 1);
        wait(BEACON_LEAD + AUDIT_TIME);
        refuses(Audits.NoSeed.selector, time() - AUDIT_TIME);
        scene.draw(id);
        wait(1);
        vm.expectEmit(address(audits));
        emit Audits.Foreseeable(id);
        scene.draw(id);
        eq(scene.sample(id), 15);
        refuses(Audits.WrongStage.selector, uint256(Audits.Stage.Drawn));
        scene.draw(id, 0);
    }

    function test_AFullAuditsAllowanceDoesNotHoldAnEarlyAttestersStake() external {
        _claim(0, 1);
        scene.missSeed(id);
        scene.attest(id, VERIFIER, 4);
        wait(WINDOW + 1);
        audits.conclude(id);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT);
    }

    function test_AFullAuditHasTimeForEverySegment() external {
        uint8[5] memory periods = [4, 2, 2, 1, 1];
        for (uint16 wanted = 1; wanted <= periods.length; ++wanted) {
            _claim(0, wanted);
            scene.missSeed(id);
            eq(scene.deadline(id), time() + uint256(periods[wanted - 1]) * AUDIT_TIME);
            wait(scene.deadline(id) - time());
            refuses(Audits.NotOver.selector);
            audits.redraw(id);
            wait(1);
            audits.redraw(id);
        }
    }

    function test_Attack_MovedStake_DrawsFollowTheRateAndTheStakeSeatedAtTheLease() external {
        scene.setAudits(5000, 1, 1);
        scene.start();
        scene.enlistWith(RIVAL, 2 * STAKED);
        scene.enlistWith(BUILDER, 3 * STAKED);
        id = scene.lease(0, SOLVER);
        scene.enlistWith(FINDER, 100 * STAKED);
        scene.claim(id);

        uint256[5] memory draws;
        uint256[9] memory samples;
        uint256 claimed = vm.snapshotState();
        for (uint256 luck; luck < 800; ++luck) {
            scene.draw(id, luck);
            uint256 sample = scene.sample(id);
            ++samples[sample];
            if (sample != 0) ++draws[uint160(scene.drawn(id)) - uint160(BUILDER)];
            vm.revertToState(claimed);
        }
        isAbout(samples[0], 400);
        for (uint256 segment; segment < 4; ++segment) {
            isAbout(samples[1 << segment], 100);
        }
        isAbout(draws[0], 200);
        isAbout(draws[2], 150);
        isAbout(draws[3], 50);
        eq(draws[4], 0);
    }

    /// forge-config: default.fuzz.runs = 64
    function testFuzz_ASampleHasAsManySegmentsAsItsFeePaysFor(uint8 lastSegment, uint8 extra, uint256 luck) external {
        (uint16 segments, uint16 wanted) = (uint16(lastSegment) + 1, uint16(extra) + 1);
        scene.setShape(0, segments, 2, 8, DURATION);
        _claim(10_000, wanted);
        scene.draw(id, luck);

        uint256 sample = scene.sample(id);
        uint256 count;
        for (uint256 segment; segment < segments; ++segment) {
            count += (sample >> segment) & 1;
        }
        eq(sample >> segments, 0);
        eq(count, wanted < segments ? wanted : segments);
        _jobHolds(ESCROW - PRICE - PRICE * count / segments, 0);
    }

    function test_Promise2_ALateDrawStillGivesTheVerifierTimeToChallenge() external {
        _claim(10_000, 1);
        wait(2 * WINDOW);
        scene.draw(id, 0);
        eq(scene.deadline(id), time() + AUDIT_TIME);
        wait(AUDIT_TIME);
        scene.convict(id);
        _is(id, Status.Convicted);
    }

    function test_Attack_FalseRerun_EveryClaimAfterADropIsAttestedInFullByItsOwnSolverForNoFee() external {
        _claim(0, 1);
        scene.drop(id);
        scene.expire(scene.lease(0, RIVAL), RIVAL);
        id = scene.solve(0, RIVAL);
        scene.draw(id, 0);
        eq(scene.sample(id), 15);
        holds(scene.drawn(id) == RIVAL && audits.drawnVerifier(id) == address(0));
        scene.ripenDrawn(id);
        _hasCredit(RIVAL, PRICE);
    }

    function test_ARerunThatItsSolverDoesNotAttestInTimeIsDroppedToo() external {
        _claim(0, 1);
        scene.drop(id);
        id = scene.solve(0, RIVAL);
        scene.draw(id, 0);
        scene.absent(id);
        _is(id, Status.Dropped);
        _hasStake(RIVAL, STAKED - STAKE - 2 * DEPOSIT, STAKE);
    }

    // Attestations

    function test_OnlyTheDrawnVerifierAttestsWithAWitnessForEachSegment() external {
        _claim(10_000, 2);
        refuses(Audits.WrongStage.selector, uint256(Audits.Stage.None));
        scene.attest(id, VERIFIER, 2);
        scene.draw(id, 0);
        refuses(Vault.NotWorker.selector, SOLVER, VERIFIER);
        scene.attest(id, SOLVER, 2);
        refuses(Audits.WrongWitnesses.selector);
        scene.attest(id, VERIFIER, 1);

        scene.attest(id, VERIFIER, 2);
        _hasStake(VERIFIER, STAKED - SEAT - STAKE, SEAT + STAKE);
        eq(scene.deadline(id), time() + AUDIT_TIME);
    }

    function test_Promise8_AnAttestationIsPaidOnceAfterAWindowOfItsOwn() external {
        _drawn();
        wait(AUDIT_TIME);
        scene.attest(id, VERIFIER, 1);
        wait(WINDOW);
        refuses(Audits.NotOver.selector);
        audits.conclude(id);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(id);

        wait(1);
        audits.conclude(id);
        scene.settle(id);
        _hasCredit(VERIFIER, FEE);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT);
        refuses(Audits.WrongStage.selector, uint256(Audits.Stage.Closed));
        audits.conclude(id);
    }

    function test_Attack_ThrownDispute_AnAttesterLosesNothingInADisputeThatItDidNotDefend() external {
        _drawn();
        scene.attest(id, VERIFIER, 1);
        scene.convict(id);
        wait(AUDIT_TIME + 1);
        audits.conclude(id);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT);
    }

    // Absences

    function test_Promise7_AnAbsentVerifierIsFinedAndTheAuditPassesOn() external {
        _drawn();
        wait(AUDIT_TIME);
        refuses(Audits.NotOver.selector);
        audits.redraw(id);
        wait(1);
        refuses(Audits.NotOver.selector);
        audits.conclude(id);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(id);

        audits.redraw(id);
        _is(id, Audits.Stage.Drawn);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT - FINE);
        _hasBurned(FINE);
    }

    function test_Promise4_AnAbsencePassesTheSameSampleToAnotherSeatAtOnce() external {
        scene.setShape(0, 256, 2, 8, DURATION);
        scene.setAudits(10_000, 8, 1);
        scene.start();
        scene.enlist(RIVAL);
        id = scene.solve(0, SOLVER);
        scene.draw(id, 0);
        (uint256 sample, address first) = (scene.sample(id), scene.drawn(id));
        scene.absent(id);
        eq(scene.sample(id), sample);
        holds(scene.drawn(id) == (first == RIVAL ? VERIFIER : RIVAL));
        eq(scene.deadline(id), time() + AUDIT_TIME);
    }

    function test_Promise4_NoNumberOfAbsencesLetsAClaimEscapeItsAudit() external {
        _drawn();
        for (uint256 absences; absences < 10; ++absences) {
            scene.absent(id);
            wait(2 * AUDIT_TIME);
            refuses(MarketState.StillChallengeable.selector);
            scene.settle(id);
            scene.resume(VERIFIER);
            audits.redraw(id);
            holds(scene.drawn(id) == VERIFIER);
        }
        _hasBurned(10 * FINE);
    }

    function test_Promise3_AnAuditThatNoSeatTakesEndsThirtyDaysAfterTheDeadline() external {
        _drawn();
        scene.absent(id);
        scene.close();
        vm.warp(market.termsOf(1).deadline + AFTERMATH);
        refuses(Audits.NoSeat.selector);
        audits.redraw(id);
        wait(1);
        audits.redraw(id);
        scene.settle(id);
        audits.vacate(1, VERIFIER);
        _hasCredit(SOLVER, PRICE);
        _hasCredit(BUILDER, ESCROW - PRICE);
        _hasStake(VERIFIER, STAKED - FINE, 0);
    }

    function test_Promise7_AFineCountsTheWorkThatWaitsAndNotOthersFailures() external {
        scene.setWork(0, 1, 128 * WORK);
        scene.setAudits(10_000, 1, 1);
        scene.start();
        scene.expire(scene.lease(0, RIVAL), RIVAL);
        id = scene.solve(0, SOLVER);
        eq(market.amountsOf(id).deposit, 2 * PRICE);
        scene.draw(id, 0);
        scene.absent(id);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT - PRICE);
    }

    function test_AFineNeverReachesBeyondTheSeat() external {
        scene.setWork(0, 50 * WORK, EXPOSURE * 50);
        _drawn();
        scene.absent(id);
        _hasStake(VERIFIER, STAKED - SEAT, 0);
    }

    function test_AVerifierWhoChallengesIsNotAbsent() external {
        _drawn();
        wait(AUDIT_TIME);
        uint256 dispute = scene.challenge(id, VERIFIER, 0);
        wait(CLOCK + 1);
        refuses(Audits.NotOver.selector);
        audits.redraw(id);
        disputes.finish(dispute);
        refuses(Audits.ClaimFallen.selector);
        audits.redraw(id);
        audits.conclude(id);
        _hasCredit(VERIFIER, BOUNTY + FEE);
    }

    // Convicted claims

    function test_ADrawnVerifierKeepsItsFeeAndHalfTheBountyWhenAnotherFindsTheFault() external {
        _drawn();
        scene.convict(id);
        refuses(Audits.ClaimFallen.selector);
        scene.attest(id, VERIFIER, 1);
        audits.conclude(id);
        _hasCredit(VERIFIER, FEE + BOUNTY / 2);
        _hasCredit(FINDER, BOUNTY / 2);
    }

    function test_Attack_SelfChallenge_AConvictionBeforeTheDrawBurnsHalfOfTheBountyAndReturnsTheFee() external {
        _claim(10_000, 1);
        scene.convict(id);
        _hasCredit(FINDER, BOUNTY / 2);
        _hasBurned(STAKE / 2 + BOUNTY / 2);
        refuses(Audits.ClaimFallen.selector);
        scene.draw(id, 0);
        audits.conclude(id);
        _jobHolds(ESCROW, STAKE / 4);
    }

    function test_AFallenClaimIsNotAuditedWithoutASeedEither() external {
        _claim(10_000, 1);
        scene.convict(id);
        refuses(Audits.ClaimFallen.selector);
        scene.missSeed(id);
    }

    function test_Attack_SelfChallenge_TheDrawnVerifiersShareIsReserved() external {
        _drawn();
        scene.open(scene.challenge(id, SOLVER, 0), SOLVER, Verdict.Wrong);
        audits.conclude(id);
        _hasCredit(VERIFIER, FEE + BOUNTY / 2);
        _hasCredit(SOLVER, BOUNTY / 2);
        _hasBurned(STAKE / 2);
    }

    function _claim(uint16 rate, uint16 segments) private {
        scene.setAudits(rate, segments, 1);
        scene.start();
        id = scene.solve(0, SOLVER);
    }

    function _drawn() private {
        _claim(10_000, 1);
        scene.draw(id, 0);
    }
}
