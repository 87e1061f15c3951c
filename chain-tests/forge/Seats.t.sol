// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {Availability} from "../../contracts/Availability.sol";
import {Leases} from "../../contracts/Leases.sol";
import {Seats} from "../../contracts/Seats.sol";
import {AFTERMATH, ClaimId, MAX_SEATS, Status} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {IGate} from "../../contracts/interfaces/IGate.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, holds, refuses, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Every test starts from one seat, and one claim that will be audited.
contract SeatsTest is Staged {
    uint160 private constant CROWD = 0x1000;

    ClaimId private id;

    function setUp() external {
        _deploy(3);
        scene.setAudits(10_000, 1, 1);
        scene.start();
        id = scene.solve(0, SOLVER);
    }

    function test_ASeatNeedsItsOwnersConsentAndEnoughStake() external {
        refuses(Vault.NotWorker.selector, address(this), RIVAL);
        audits.enlist(1, RIVAL, RATE);
        refuses(Vault.NotEnoughStake.selector, 0, SEAT);
        scene.enlist(STRANGER);
        refuses(Seats.AlreadyEnlisted.selector);
        scene.enlist(VERIFIER);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT);
    }

    function test_Promise8_ASeatsStakeStaysUntilTheJobHasFinished() external {
        refuses(Seats.JobRunning.selector);
        audits.vacate(1, VERIFIER);
        scene.close();
        refuses(Seats.JobRunning.selector);
        audits.vacate(1, VERIFIER);
        scene.convict(id);
        audits.vacate(1, VERIFIER);
        _hasStake(VERIFIER, STAKED, 0);
        refuses(Seats.NotEnlisted.selector);
        audits.vacate(1, VERIFIER);
    }

    function test_Attack_Resigning_NoSeatLeavesBeforeItCanBeFinedForAFullAudit() external {
        scene.missSeed(id);
        scene.resign(VERIFIER);
        wait(4 * AUDIT_TIME + WINDOW);
        refuses(Seats.JobRunning.selector);
        scene.leave(VERIFIER);
        audits.redraw(id);
        wait(1);
        scene.leave(VERIFIER);
        _hasStake(VERIFIER, STAKED - FINE, 0);
    }

    function test_ARetiredSeatCountsForNoLeaseUntilItMakesUpItsFines() external {
        refuses(Seats.NotRetired.selector);
        scene.resume(VERIFIER);
        _retire();
        refuses(Leases.TooFewVerifiers.selector);
        scene.lease(1, SOLVER);
        refuses(Vault.NotWorker.selector, address(this), VERIFIER);
        audits.resume(1, VERIFIER, RATE);
        refuses(Seats.NotEnlisted.selector);
        scene.resume(RIVAL);

        scene.resume(VERIFIER);
        _hasStake(VERIFIER, STAKED - SEAT - FINE, SEAT);
        scene.lease(1, SOLVER);
    }

    function test_AClosedJobTakesSeatsUntilItHasEnded() external {
        _retire();
        scene.close();
        scene.enlist(RIVAL);
        uint256 closed = vm.snapshotState();
        scene.resume(VERIFIER);
        for (uint256 way; way < 2; ++way) {
            vm.revertToState(closed);
            if (way == 0) scene.convict(id);
            else wait(LIFETIME + AFTERMATH);
            refuses(Seats.JobEnded.selector);
            scene.enlist(FINDER);
            refuses(Seats.JobEnded.selector);
            scene.resume(VERIFIER);
        }
    }

    function test_ASeatWeighsItsOwnersWholeStakeAtEnlistingAsFarAsThatIsStillThere() external {
        scene.enlist(SOLVER);
        eq(_weight(1), STAKED);
        scene.endow(SOLVER, STAKED);
        eq(_weight(1), STAKED);
        vm.prank(SOLVER);
        vault.requestExit(7);
        eq(_weight(1), STAKED - 7);
    }

    function test_Attack_MovedStake_AStakeThatLeavesASeatNeverWeighsThereAgain() external {
        vm.prank(VERIFIER);
        vault.requestExit(STAKED - SEAT);
        scene.endow(VERIFIER, STAKED);
        eq(_weight(0), SEAT);

        // A new seat has the whole stake, and a slashed stake weighs nothing.
        scene.start();
        eq(_weight(0), STAKED + SEAT);
        scene.convict(scene.solve(0, VERIFIER));
        eq(_weight(0), STAKED + SEAT - STAKE);
    }

    function test_Attack_BaitClaims_ABondKeepsItsWeightUntilItIsLost() external {
        uint256 dispute = scene.challenge(id, VERIFIER, 0);
        bytes32 digest = scene.seal(id, 0, VERIFIER, 7);
        eq(_weight(0), STAKED);
        uint256 bonded = vm.snapshotState();
        scene.open(dispute, SOLVER, Verdict.Right);
        wait(disputes.SEAL_LIFE() + 1);
        disputes.discard(VERIFIER, digest);
        eq(_weight(0), STAKED - disputes.bondFor(id) - 7);

        vm.revertToState(bonded);
        scene.convict(id);
        disputes.finish(dispute);
        eq(vault.bonded(VERIFIER), 7);
        eq(_weight(0), STAKED);
    }

    function test_Attack_BaitClaims_OneChallengeSparesASeatTheFinesForItsSolversOtherClaims() external {
        (ClaimId other, ClaimId strangers) = (scene.solve(1, SOLVER), scene.solve(2, RIVAL));
        scene.draw(other, 0);
        scene.draw(strangers, 0);
        uint256 dispute = scene.challenge(id, VERIFIER, 0);
        uint256 challenged = vm.snapshotState();
        for (uint256 way; way < 3; ++way) {
            vm.revertToState(challenged);
            if (way > 0) scene.open(dispute, SOLVER, way == 1 ? Verdict.Wrong : Verdict.Right);
            uint256 burned = vault.burned();
            scene.absent(other);
            eq(vault.burned() - burned, way == 2 ? FINE : 0);
            audits.redraw(strangers);
            eq(vault.burned() - burned, way == 2 ? 2 * FINE : FINE);
        }
    }

    function test_Attack_IdleJob_ASeatResignsAndLeavesAfterItsNotice() external {
        refuses(Vault.NotWorker.selector, address(this), VERIFIER);
        audits.resign(1, VERIFIER);
        scene.resign(VERIFIER);
        eq(scene.activeSeats(), 0);
        refuses(Seats.CannotResign.selector);
        scene.resign(VERIFIER);
        wait(2 * AUDIT_TIME);
        refuses(Seats.JobRunning.selector);
        scene.leave(VERIFIER);
        wait(1);
        refuses(Seats.JobRunning.selector);
        audits.vacate(1, VERIFIER);
        scene.leave(VERIFIER);
        _hasStake(VERIFIER, STAKED, 0);
        eq(audits.jurors(1, 1)[0], 0);
    }

    function test_ASeatThatResignsStillAnswersForItsAuditAndResumingEndsItsNotice() external {
        scene.draw(id, 0);
        scene.resign(VERIFIER);
        scene.absent(id);
        _hasBurned(FINE);
        scene.resume(VERIFIER);
        wait(2 * AUDIT_TIME);
        refuses(Seats.JobRunning.selector);
        scene.leave(VERIFIER);
    }

    function test_ASeatThatIsAbsentTwiceIsFinedTwiceAndRetiredOnce() external {
        ClaimId other = scene.solve(1, SOLVER);
        scene.draw(other, 0);
        _retire();
        scene.enlist(RIVAL);
        audits.redraw(other);
        eq(scene.activeSeats(), 1);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT - 2 * FINE);
    }

    function test_ADrawPassesOverARetiredSeat() external {
        _retire();
        scene.enlist(RIVAL);
        for (uint256 seed; seed < 32; ++seed) {
            holds(audits.drawSeat(1, type(uint256).max, type(uint32).max, bytes32(seed)) == RIVAL);
        }
    }

    function test_AnAuditWithNoSeatFinesNobodyAndWaitsForOne() external {
        _retire();
        holds(scene.drawn(id) == address(0));
        refuses(Vault.NotWorker.selector, VERIFIER, address(0));
        scene.attest(id, VERIFIER, 1);
        refuses(Audits.NoSeat.selector);
        scene.absent(id);

        scene.enlist(RIVAL);
        audits.redraw(id);
        scene.attest(id, RIVAL, 1);
        _hasBurned(FINE);
    }

    function test_Attack_MovedStake_ASeatFromAfterTheLeaseIsDrawnOnlyWhenNoOtherIsLeft() external {
        scene.enlistWith(RIVAL, 100 * STAKED);
        uint256 seated = vm.snapshotState();
        for (uint256 luck; luck < 16; ++luck) {
            vm.revertToState(seated);
            scene.draw(id, luck);
            holds(scene.drawn(id) == VERIFIER);
        }
        wait(AUDIT_TIME + 1);
        vm.expectEmit(address(audits));
        emit Audits.Foreseeable(id);
        audits.redraw(id);
        holds(scene.drawn(id) == RIVAL);
    }

    function test_Attack_RepeatedAbsence_ASeatThatFailedAnAuditWaitsForAllTheOthers() external {
        scene.enlist(FINDER);
        scene.enlistWith(RIVAL, 500 * STAKED);
        id = scene.solve(1, SOLVER);
        scene.draw(id, 0);
        holds(scene.drawn(id) == RIVAL);
        scene.absent(id);
        address second = scene.drawn(id);
        scene.resume(RIVAL);
        scene.absent(id);
        holds(scene.drawn(id) == (second == FINDER ? VERIFIER : FINDER));
    }

    // Full jobs

    function test_Attack_SmallSeats_TheLightestOfAFullJobGivesWayToTwiceItsWeight() external {
        address lightest = _fill();
        scene.endow(HOLDER, 2 * SEAT - 1);
        refuses(Seats.SeatsFull.selector);
        scene.enlist(HOLDER);
        scene.enlistWith(HOLDER, 1);
        eq(audits.seatNumber(1, HOLDER), 2 * MAX_SEATS);
        eq(scene.activeSeats(), MAX_SEATS);

        scene.resign(lightest);
        refuses(Seats.PlaceLost.selector);
        scene.resume(lightest);
        wait(2 * AUDIT_TIME + 1);
        scene.leave(lightest);
        eq(scene.activeSeats(), MAX_SEATS);
        _hasStake(lightest, SEAT, 0);
    }

    function test_Attack_Eviction_AReplacedSeatStillAuditsAndJudgesTheWorkFromBefore() external {
        _crowdOut();
        for (uint256 seed; seed < 8; ++seed) {
            holds(audits.drawSeat(1, type(uint256).max, scene.attemptOf(id).roster, bytes32(seed)) == VERIFIER);
        }
        refuses(Availability.NoSay.selector);
        scene.report(id, RIVAL);
        uint256 replaced = vm.snapshotState();
        scene.report(id, VERIFIER);
        _is(id, Status.Dropped);

        vm.revertToState(replaced);
        _retire();
        _hasBurned(FINE);
        eq(scene.activeSeats(), MAX_SEATS);
    }

    function test_AReplacedSeatHasNoSayInLaterWorkAndEachSuccessorHasItsOwnSpan() external {
        _crowdOut();
        ClaimId second = scene.solve(1, SOLVER);
        vm.prank(RIVAL);
        vault.requestExit(STAKED);
        scene.enlistWith(FINDER, 4 * STAKED);
        ClaimId third = scene.solve(2, SOLVER);

        address[3] memory holders = [VERIFIER, RIVAL, FINDER];
        ClaimId[3] memory claims = [id, second, third];
        for (uint256 i; i < 3; ++i) {
            holds(audits.drawSeat(1, 1, scene.attemptOf(claims[i]).roster, 0) == holders[i]);
            for (uint256 other = 1; other < 3; ++other) {
                refuses(Availability.NoSay.selector);
                scene.report(claims[i], holders[(i + other) % 3]);
            }
            scene.report(claims[i], holders[i]);
            eq(availability.reports(claims[i]), 1);
        }
    }

    function test_ASeatThatGivesWayInTheSeatingTimeLeavesAtOnce() external {
        _deploy(2, ".forge/out/Token.sol/Token.json", 10 minutes);
        scene.start();
        address lightest = _fill();
        scene.enlist(RIVAL);
        eq(audits.seatNumber(1, lightest), 0);
        eq(scene.activeSeats(), MAX_SEATS);
        holds(audits.drawSeat(1, 2 ** (MAX_SEATS - 1), 0, 0) == RIVAL);
        _hasStake(lightest, SEAT, 0);
    }

    function test_ARetiredSeatKeepsItsPlaceAndOneThatHasLeftIsAnyonesToTake() external {
        _fill();
        scene.resign(VERIFIER);
        scene.endow(HOLDER, SEAT);
        refuses(Seats.SeatsFull.selector);
        scene.enlist(HOLDER);
        wait(2 * AUDIT_TIME + 1);
        scene.leave(VERIFIER);
        scene.enlist(HOLDER);
        eq(audits.seatNumber(1, HOLDER), MAX_SEATS + 1);
        eq(scene.activeSeats(), MAX_SEATS);
        _hasStake(VERIFIER, STAKED, 0);
    }

    function test_ANewcomerInheritsNeitherTheSayNorTheReportOfTheSeatThatItReplaces() external {
        address lightest = _fill();
        id = scene.solve(1, SOLVER);
        scene.report(id, lightest);
        scene.enlistWith(RIVAL, 100 * STAKED);
        refuses(Availability.NoSay.selector);
        scene.report(id, RIVAL);
        scene.report(id, address(CROWD + 1));
        _is(id, Status.Claimed);
    }

    function test_NoSeatGivesWayOrResignsBehindAGate() external {
        scene.setGate(IGate(vm.deployCode("Fakes.sol:HostileGate", "")));
        scene.start();
        _fill();
        refuses(Seats.SeatsFull.selector);
        scene.enlist(RIVAL);
        refuses(Seats.CannotResign.selector);
        scene.resign(VERIFIER);
    }

    /// @dev Fills the job with small seats, of which the last is the lightest.
    function _fill() private returns (address lightest) {
        for (uint160 i = 1; i < MAX_SEATS; ++i) {
            scene.enlistWith(lightest = address(CROWD + i), uint128(SEAT + MAX_SEATS - 1 - i));
        }
    }

    /// @dev Fills the job with heavier seats than the first, and has a rival take that one's place.
    function _crowdOut() private {
        for (uint160 i = 1; i < MAX_SEATS; ++i) {
            scene.enlistWith(address(CROWD + i), 2 * STAKED);
        }
        scene.enlistWith(RIVAL, STAKED);
    }

    function _weight(uint256 seat) private view returns (uint256) {
        return audits.weightOf(scene.job(), seat);
    }

    function _retire() private {
        scene.draw(id, 0);
        scene.absent(id);
    }
}
