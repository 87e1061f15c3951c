// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {Disputes} from "../../contracts/Disputes.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Entry, Status} from "../../contracts/Types.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, holds, refuses, refusesAnyValue, time, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev One stake backs all of a solver's attempts in a job, and one all of a verifier's attestations.
/// Task 2 asks for twice the stake of the others.
contract CollateralTest is Staged {
    function setUp() external {
        _deploy(4);
        scene.setWork(2, WORK, 2 * EXPOSURE);
    }

    // Solvers

    function test_ASolversCollateralIsItsGreatestStakeInEachJob() external {
        scene.start();
        scene.pack(0, SOLVER);
        scene.pack(1, SOLVER);
        eq(scene.locked(SOLVER), STAKE);
        scene.pack(2, SOLVER);
        scene.lease(3, SOLVER);
        eq(scene.locked(SOLVER), 2 * STAKE + DEPOSIT);
        scene.start();
        scene.pack(0, SOLVER);
        eq(scene.locked(SOLVER), 3 * STAKE + DEPOSIT);
    }

    function test_Promise8_CollateralStaysUntilItsLastAttemptHasEnded() external {
        scene.start();
        (ClaimId great, ClaimId small) = (scene.pack(2, SOLVER), scene.pack(0, SOLVER));
        scene.ripen(great);
        eq(scene.locked(SOLVER), 2 * STAKE);
        vm.expectEmit(address(market));
        emit MarketState.CollateralFreed(1, SOLVER);
        scene.settle(small);
        _hasStake(SOLVER, STAKED, 0);
        scene.pack(1, SOLVER);
        eq(scene.locked(SOLVER), STAKE);
    }

    function test_Promise5_AConvictionOfAnyClaimTakesTheWholeCollateralOnce() external {
        scene.start();
        (ClaimId small, ClaimId great) = (scene.solve(0, RIVAL), scene.solve(2, RIVAL));
        scene.draw(small, 0);
        scene.draw(great, 0);
        scene.convict(small);
        _hasStake(RIVAL, STAKED - 2 * STAKE - DEPOSIT, DEPOSIT);
        scene.convict(great);
        _hasStake(RIVAL, STAKED - 2 * STAKE, 0);
        _hasCredit(FINDER, 2 * BOUNTY);
        _hasBurned(STAKE);
        _jobHolds(ESCROW, 2 * BOUNTY);
        eq(scene.compensation(), 2 * BOUNTY);
    }

    function test_Attack_NoStakeLeft_AConvictedSolverBeginsAndClaimsNothingMoreInThatJob() external {
        scene.start();
        ClaimId leased = scene.lease(1, RIVAL);
        scene.convict(scene.pack(0, RIVAL));
        refuses(MarketState.SolverConvicted.selector);
        scene.claim(leased);
        refuses(MarketState.SolverConvicted.selector);
        scene.lease(0, RIVAL);
        refuses(MarketState.SolverConvicted.selector);
        scene.pack(3, RIVAL);

        // Its lease holds the task no longer.
        scene.expire(leased, STRANGER);
        _hasStake(RIVAL, STAKED - STAKE - DEPOSIT, 0);
        scene.start();
        _is(scene.pack(0, RIVAL), Status.Claimed);
    }

    function test_DropsOfClaimsWithNoDepositTakeAnEighthOfTheCollateralAtMost() external {
        scene.addTasks(4);
        scene.start();
        ClaimId[5] memory ids;
        for (uint32 i; i < 5; ++i) {
            ids[i] = scene.pack(3 + i, RIVAL);
        }
        for (uint256 i; i < 5; ++i) {
            scene.drop(ids[i]);
            _hasBurned(i < 4 ? (i + 1) * DEPOSIT : STAKE / 8);
        }
        _hasStake(RIVAL, STAKED - STAKE, STAKE - STAKE / 8);
        scene.pack(0, RIVAL);
        _hasStake(RIVAL, STAKED - STAKE - STAKE / 8, STAKE);
    }

    // Forfeits

    function test_AnyoneForfeitsTheOtherClaimsOfAConvictedSolverAndOfNoOther() external {
        scene.start();
        (ClaimId wrong, ClaimId packed, ClaimId leased) =
            (scene.pack(0, RIVAL), scene.pack(1, RIVAL), scene.solve(3, RIVAL));
        ClaimId honest = scene.pack(2, SOLVER);
        refuses(MarketState.SolverNotConvicted.selector);
        scene.forfeit(packed);
        scene.convict(wrong);
        refuses(MarketState.SolverNotConvicted.selector);
        scene.forfeit(honest);

        vm.expectEmit(address(market));
        emit MarketState.Convicted(packed, 0, time() + WINDOW);
        scene.forfeit(packed);
        scene.forfeit(leased);
        refuses(MarketState.WrongStatus.selector, uint256(Status.Convicted));
        scene.forfeit(packed);
        refuses(Audits.WrongStage.selector, uint256(Audits.Stage.None));
        audits.conclude(packed);
        audits.conclude(wrong);
        audits.conclude(leased);
        _jobHolds(ESCROW - PRICE - FEE, BOUNTY);
        _hasStake(RIVAL, STAKED - STAKE, 0);
        _is(scene.lease(1, SOLVER), Status.Leased);
    }

    function test_Attack_ForfeitedRival_AForgedEntryForfeitsNobodyElsesClaim() external {
        scene.start();
        Entry[] memory entries = new Entry[](1);
        entries[0] = scene.entryOf(scene.pack(1, SOLVER));
        entries[0].solver = RIVAL;
        scene.convict(scene.pack(0, RIVAL));
        refuses(MarketState.WrongEntry.selector);
        market.forfeit(entries);
    }

    /// @dev A known limit: so a cheat takes its own bounty, and its finder has only the bond back.
    function test_ADisputeOverAForfeitedClaimIsMootAndItsSealsComeBack() external {
        scene.start();
        (ClaimId found, ClaimId thrown) = (scene.solve(0, SOLVER), scene.solve(1, SOLVER));
        scene.draw(thrown, 0);
        scene.seal(found, 0, BUILDER, BOND);
        uint256 dispute = scene.challenge(found, FINDER, 0);
        scene.open(scene.challenge(thrown, RIVAL, 0), SOLVER, Verdict.Wrong);
        refusesAnyValue(Disputes.ClockRunning.selector);
        disputes.finish(dispute);

        scene.forfeit(found);
        vm.expectEmit(address(disputes));
        emit Disputes.Ended(dispute, Disputes.Outcome.Moot, "");
        disputes.finish(dispute);
        disputes.unseal(found, 0, BUILDER, SALT);
        eq(scene.worth(FINDER) + scene.worth(BUILDER), 2 * STAKED);
        eq(scene.worth(SOLVER) + scene.worth(RIVAL), 2 * STAKED - STAKE + BOUNTY);
    }

    // Verifiers

    function test_Promise8_AVerifiersCollateralIsItsGreatestStakeUntilItsLastAttestationHasEnded() external {
        _startAudited();
        ClaimId small = _attested(0);
        ClaimId other = _attested(1);
        eq(scene.locked(VERIFIER), SEAT + STAKE);
        ClaimId great = _attested(2);
        wait(WINDOW + 1);
        audits.conclude(great);
        audits.conclude(other);
        eq(scene.locked(VERIFIER), SEAT + 2 * STAKE);
        audits.conclude(small);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT);
    }

    /// @dev So a verifier who challenges its own attestations delays settlement, at half a bond each time.
    function test_NoAttestationEndsWhileAnotherOfItsVerifiersIsInDispute() external {
        _startAudited();
        ClaimId older = _attested(0);
        wait(WINDOW + 1);
        uint256 dispute = _accuse(_attested(1));
        refuses(Audits.NotOver.selector);
        audits.conclude(older);
        scene.open(dispute, VERIFIER, Verdict.Right);
        audits.conclude(older);
        _hasBurned(BOND / 2);
    }

    function test_Promise5_OneRubberStampCostsTheWholeCollateralAndEveryOtherAuditPassesOn() external {
        _startAudited();
        (ClaimId stamped, ClaimId great) = (_attested(0), _attested(2));
        ClaimId unanswered = scene.pack(1, SOLVER);
        scene.draw(unanswered, 0);
        scene.enlist(RIVAL);
        scene.open(_accuse(stamped), VERIFIER, Verdict.Wrong);
        _hasStake(VERIFIER, STAKED - SEAT - 2 * STAKE, SEAT);
        _hasCredit(FINDER, 2 * BOUNTY);
        refuses(Audits.Barred.selector);
        scene.attest(unanswered, VERIFIER, 1);

        wait(AUDIT_TIME + 1);
        audits.conclude(great);
        holds(scene.drawn(great) == RIVAL);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(great);
        _hasCredit(VERIFIER, 0);
    }

    function _startAudited() private {
        scene.setAudits(10_000, 1, 1);
        scene.start();
    }

    function _attested(uint32 task) private returns (ClaimId id) {
        scene.draw(id = scene.pack(task, SOLVER), 0);
        scene.attest(id, VERIFIER, 1);
    }

    function _accuse(ClaimId id) private returns (uint256) {
        return scene.challengeAttestation(id, FINDER, scene.firstSampled(id), 0, 1);
    }
}
