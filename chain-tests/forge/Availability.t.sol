// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {Availability} from "../../contracts/Availability.sol";
import {Disputes} from "../../contracts/Disputes.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {AFTERMATH, ClaimId, Edge, Status} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, refuses, time, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Every test starts from one claim, which one seat judges.
contract AvailabilityTest is Staged {
    ClaimId private id;

    function setUp() external {
        _deploy(2);
        scene.setAudits(10_000, 1, 1);
        scene.start();
        id = scene.solve(0, SOLVER);
    }

    // Reports

    function test_OnlyAClaimInItsWindowIsReportedAndOnlyByItsOwnSeats() external {
        ClaimId leased = scene.lease(1, SOLVER);
        refuses(Availability.NotChallengeable.selector);
        scene.report(leased, VERIFIER);
        refuses(Vault.NotWorker.selector, address(this), VERIFIER);
        availability.report(id, VERIFIER);
        refuses(Availability.NoSay.selector);
        scene.report(id, FINDER);

        wait(WINDOW + 1);
        refuses(Availability.NotChallengeable.selector);
        scene.report(id, VERIFIER);
        vm.warp(time() - 1);
        scene.report(id, VERIFIER);
        refuses(Availability.NotChallengeable.selector);
        scene.report(id, VERIFIER);
    }

    function test_Promise1_HalfOfTheWeightDropsNothingAndOneTokenMoreDoes() external {
        scene.enlistWith(RIVAL, SEAT);
        scene.enlistWith(HOLDER, SEAT);
        id = scene.solve(1, SOLVER);
        scene.report(id, RIVAL);
        scene.report(id, RIVAL);
        _is(id, Status.Claimed);

        vm.prank(VERIFIER);
        vault.requestExit(1);
        scene.report(id, RIVAL);
        _is(id, Status.Dropped);
    }

    function test_ASeatThatWasRetiredAtTheLeaseHasNoSayAndOneRetiredSinceKeepsIt() external {
        scene.draw(id, 0);
        scene.absent(id);
        scene.enlist(RIVAL);
        ClaimId later = scene.solve(1, SOLVER);
        refuses(Availability.NoSay.selector);
        scene.report(later, VERIFIER);
        scene.report(later, RIVAL);
        _is(later, Status.Dropped);
        scene.report(id, VERIFIER);
        _is(id, Status.Dropped);
    }

    function test_ReportsAddUpByWeightAndEarnNothing() external {
        scene.enlistWith(RIVAL, STAKED);
        scene.enlist(FINDER);
        id = scene.solve(1, SOLVER);
        scene.report(id, VERIFIER);
        scene.report(id, FINDER);
        _is(id, Status.Claimed);
        scene.report(id, RIVAL);
        _hasCredit(RIVAL, 0);
        _hasBurned(DEPOSIT);
    }

    function test_Promise1_ADroppedClaimCostsOnlyItsDeposit() external {
        _drop();
        _is(id, Status.Dropped);
        _jobHolds(ESCROW - PRICE, PRICE);

        wait(LIFETIME + 1);
        refuses(MarketState.WrongStatus.selector, uint256(Status.Dropped));
        scene.settle(id);
        scene.release(id);
        _hasStake(SOLVER, STAKED - DEPOSIT, 0);
        _hasCredit(SOLVER, 0);
    }

    // Dropped claims

    function test_ADropDoublesTheNextDeposit() external {
        _drop();
        scene.lease(0, RIVAL);
        eq(scene.locked(RIVAL), STAKE + 2 * DEPOSIT);
    }

    function test_ADrawnVerifierIsNeitherPaidNorFinedForADroppedClaim() external {
        scene.draw(id, 0);
        scene.drop(id);
        refuses(Audits.ClaimFallen.selector);
        scene.absent(id);
        audits.conclude(id);
        _hasCredit(VERIFIER, 0);
        _jobHolds(ESCROW - PRICE, PRICE);
    }

    function test_AVerifierWhoHasAttestedIsNotPaidForADroppedClaimEither() external {
        scene.draw(id, 0);
        scene.attest(id, VERIFIER, 1);
        scene.drop(id);
        wait(WINDOW + 1);
        audits.conclude(id);
        _hasCredit(VERIFIER, 0);
        _jobHolds(ESCROW - PRICE, PRICE);
    }

    function test_Attack_ServeNothing_TheRerunnerConvictsADroppedClaimLongAfterItsWindow() external {
        _drop();
        wait(10 * WINDOW);
        _awaitsItsRerun();
        scene.solve(0, RIVAL);
        _awaitsItsRerun();

        scene.open(scene.challenge(id, RIVAL, 0), SOLVER, Verdict.Wrong);
        _hasStake(SOLVER, STAKED - STAKE - DEPOSIT, 0);
        _hasCredit(RIVAL, BOUNTY);
        _jobHolds(ESCROW - PRICE - FEE, BOUNTY);
    }

    function test_Promise8_ADroppedClaimIsReleasedOnceItsRerunHasSettledAndNoDisputeIsOpen() external {
        refuses(MarketState.WrongStatus.selector, uint256(Status.Claimed));
        scene.release(id);
        _drop();
        ClaimId rerun = scene.rerunAlike(id, RIVAL);
        scene.ripen(rerun);

        uint256 dispute = scene.challenge(id, FINDER, 0);
        refuses(MarketState.StillChallengeable.selector);
        scene.release(id);
        scene.open(dispute, SOLVER, Verdict.Right);
        scene.release(id);
        _is(id, Status.Released);
        refuses(Disputes.NotChallengeable.selector);
        scene.challenge(id, FINDER, 0);
    }

    function test_Attack_FalseMatch_AReleaseShowsTheOutputsThatWereClaimed() external {
        _drop();
        ClaimId rerun = scene.solve(0, RIVAL);
        scene.ripen(rerun);
        bytes32[] memory forged = scene.shown(rerun);
        refuses(MarketState.WrongEntry.selector);
        market.release(id, new Edge[](0), forged);
        scene.release(id);
        _is(id, Status.Convicted);
    }

    function test_Promise8_ClosingAJobDoesNotCutADroppedClaimsWindowShort() external {
        _drop();
        scene.close();
        wait(WINDOW);
        refuses(MarketState.StillChallengeable.selector);
        scene.release(id);
        wait(1);
        scene.release(id);
        eq(scene.locked(SOLVER), 0);
    }

    function test_Attack_EndlessJob_ADroppedClaimCannotBeChallengedOnceTheSeatsMayLeave() external {
        _drop();
        wait(LIFETIME + AFTERMATH);
        scene.open(scene.challenge(id, SOLVER, 0), SOLVER, Verdict.Right);
        wait(1);
        refuses(Disputes.NotChallengeable.selector);
        scene.challenge(id, SOLVER, 0);
        scene.release(id);
    }

    function _drop() private {
        scene.drop(id);
        audits.conclude(id);
    }

    function _awaitsItsRerun() private {
        refuses(MarketState.RerunUnsettled.selector);
        scene.release(id);
    }
}
