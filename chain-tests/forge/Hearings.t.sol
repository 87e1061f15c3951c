// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {Disputes} from "../../contracts/Disputes.sol";
import {Hearings} from "../../contracts/Hearings.sol";
import {Market} from "../../contracts/Market.sol";
import {ClaimId, Status} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, refuses, time, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Every test starts from one claim, and one seat that therefore holds every ticket.
contract HearingsTest is Staged {
    uint256 private constant QUARTER = DEPOSIT / 4;
    uint256 private constant FIFTEEN_SHARES = QUARTER / 15 * 15;

    ClaimId private id;

    function setUp() external {
        _deploy(2);
        scene.setAudits(10_000, 1, 1);
        scene.start();
        id = scene.solve(0, SOLVER);
    }

    // Demands

    function test_OnlyAClaimInItsWindowIsHeardAndOneHearingAtATime() external {
        ClaimId leased = scene.lease(1, SOLVER);
        refuses(Hearings.NotChallengeable.selector);
        scene.demand(leased, FINDER);
        refuses(Vault.NotWorker.selector, address(this), FINDER);
        hearings.demand(id, FINDER);

        wait(WINDOW + 1);
        refuses(Hearings.NotChallengeable.selector);
        scene.demand(id, FINDER);
        vm.warp(time() - 1);
        scene.demand(id, FINDER);
        refuses(Hearings.HearingOpen.selector);
        scene.demand(id, RIVAL);
    }

    function test_Promise7_EachHearingCostsTwiceTheLastAndThereAreFourAtMost() external {
        for (uint256 count = 1; count <= 4; ++count) {
            scene.demand(id, FINDER);
            wait(AUDIT_TIME + 1);
            hearings.dismiss(id);
            _hasBurned(DEPOSIT * (2 ** count - 1));
        }
        _hasStake(FINDER, STAKED - 15 * DEPOSIT, 0);
        _is(id, Status.Claimed);
        refuses(Hearings.TooManyHearings.selector);
        scene.demand(id, FINDER);
    }

    function test_Promise2_ServingLateTakesNoTimeFromTheVerifierOrTheWindow() external {
        scene.draw(id, 0);
        wait(AUDIT_TIME);
        scene.demand(id, VERIFIER);
        scene.convene(id, 0);
        wait(AUDIT_TIME);
        scene.vote(id, VERIFIER, VERIFIER, false);

        wait(AUDIT_TIME);
        refuses(Audits.NotOver.selector);
        audits.redraw(id);
        scene.convict(id);
        _is(id, Status.Convicted);
    }

    function test_AHearingBeforeTheDrawAdjournsTheAuditToo() external {
        scene.demand(id, FINDER);
        scene.draw(id, 0);
        eq(scene.auditOf(id).deadline, time() + 2 * AUDIT_TIME);
    }

    function test_AnAttestationIsNotPaidBeforeAHearingHasEnded() external {
        scene.draw(id, 0);
        scene.attest(id, VERIFIER, 1);
        scene.demand(id, FINDER);
        wait(WINDOW + 1);
        refuses(Audits.NotOver.selector);
        audits.conclude(id);
        wait(2 * AUDIT_TIME);
        audits.conclude(id);
        _hasCredit(VERIFIER, FEE);
    }

    function test_Attack_HastyStamp_AttestingDuringAHearingDoesNotUndoTheAdjournment() external {
        scene.draw(id, 0);
        scene.demand(id, FINDER);
        scene.attest(id, VERIFIER, 1);
        wait(2 * AUDIT_TIME);
        refuses(Audits.NotOver.selector);
        audits.conclude(id);
        scene.open(scene.challengeAttestation(id, FINDER, scene.firstSampled(id), 0, 1), VERIFIER, Verdict.Wrong);
        _hasStake(VERIFIER, STAKED - SEAT - STAKE, SEAT);
    }

    // Committees

    function test_Promise4_ACommitteeIsDrawnOnceFromALaterBlock() external {
        refuses(Hearings.NoHearing.selector);
        hearings.convene(id);
        scene.mine(vm.getBlockNumber(), 1);
        scene.mine(vm.getBlockNumber(), 2);
        scene.demand(id, FINDER);
        vm.roll(vm.getBlockNumber() + 1);
        refuses(Hearings.NoSeed.selector);
        hearings.convene(id);
        scene.convene(id, 0);
        refuses(Hearings.AlreadyConvened.selector);
        hearings.convene(id);
    }

    function test_Attack_ExpiredSeed_ACommitteesSeedIsNeverReplaced() external {
        scene.demand(id, FINDER);
        vm.roll(vm.getBlockNumber() + 10_000);
        refuses(Hearings.NoSeed.selector);
        hearings.convene(id);
        wait(AUDIT_TIME + 1);
        hearings.dismiss(id);
        _hasBurned(DEPOSIT);
    }

    function test_OnlyAMemberVotesOnceAndInTime() external {
        _split();
        address[15] memory packed;
        packed[0] = FINDER;
        refuses(Hearings.WrongCommittee.selector);
        vm.prank(FINDER);
        hearings.vote(id, FINDER, true, packed);
        refuses(Vault.NotWorker.selector, FINDER, RIVAL);
        scene.vote(id, FINDER, RIVAL, true);
        refuses(Hearings.NoVote.selector);
        scene.vote(id, FINDER, FINDER, true);

        wait(AUDIT_TIME);
        scene.vote(id, VERIFIER, VERIFIER, true);
        refuses(Hearings.NoVote.selector);
        scene.vote(id, VERIFIER, VERIFIER, false);
        refuses(Hearings.HearingRunning.selector);
        hearings.dismiss(id);
        wait(1);
        refuses(Hearings.HearingOver.selector);
        scene.vote(id, RIVAL, RIVAL, true);
        hearings.dismiss(id);
        refuses(Hearings.NoHearing.selector);
        hearings.dismiss(id);
    }

    function test_Promise1_SevenTicketsDropNothingAndEightDecide() external {
        _split();
        scene.vote(id, VERIFIER, VERIFIER, true);
        _is(id, Status.Claimed);
        scene.vote(id, RIVAL, RIVAL, false);
        _is(id, Status.Claimed);
        _hasCredit(RIVAL, QUARTER / 8 * 8);
        _hasCredit(VERIFIER, 0);
        refuses(Hearings.NoHearing.selector);
        scene.vote(id, RIVAL, RIVAL, true);
    }

    // Findings

    function test_Promise7_AFalseComplaintLosesItsDepositAndTheSolverGainsNothing() external {
        scene.demand(id, HOLDER);
        scene.convene(id, 0);
        scene.vote(id, VERIFIER, VERIFIER, false);
        eq(scene.token().balanceOf(HOLDER), STAKED - DEPOSIT);
        _hasCredit(HOLDER, 0);
        _hasCredit(SOLVER, 0);
        _hasCredit(VERIFIER, FIFTEEN_SHARES);
        _hasBurned(DEPOSIT - FIFTEEN_SHARES);
    }

    function test_Promise1_ADroppedClaimCostsOnlyItsDeposit() external {
        _drop();
        _is(id, Status.Dropped);
        _jobHolds(ESCROW, 0);
        _hasStake(FINDER, STAKED, 0);
        _hasCredit(FINDER, QUARTER);
        _hasCredit(VERIFIER, FIFTEEN_SHARES);
        _hasBurned(DEPOSIT - QUARTER - FIFTEEN_SHARES);

        wait(LIFETIME + 1);
        refuses(Market.WrongStatus.selector, uint256(Status.Dropped));
        scene.settle(id);
        scene.release(id);
        _hasStake(SOLVER, STAKED - DEPOSIT, 0);
        _hasCredit(SOLVER, 0);
    }

    function test_ADepositThatAMissedSeedBurnedIsNotTakenAgain() external {
        scene.missSeed(id);
        _drop();
        _hasStake(SOLVER, STAKED - STAKE - DEPOSIT, STAKE);
        _hasCredit(FINDER, 0);
    }

    function test_AConvictionMakesAHearingMootAndReturnsItsDeposit() external {
        scene.demand(id, HOLDER);
        scene.convene(id, 0);
        scene.convict(id);
        uint256 convicted = vm.snapshotState();
        for (uint256 way; way < 3; ++way) {
            if (way == 2) hearings.dismiss(id);
            else scene.vote(id, VERIFIER, VERIFIER, way == 1);
            _hasCredit(HOLDER, DEPOSIT);
            _hasCredit(VERIFIER, 0);
            vm.revertToState(convicted);
        }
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
        _hasCredit(VERIFIER, FIFTEEN_SHARES);
        _jobHolds(ESCROW, 0);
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
        refuses(Market.WrongStatus.selector, uint256(Status.Claimed));
        scene.release(id);
        _drop();
        ClaimId rerun = scene.solve(0, RIVAL);
        scene.draw(rerun, 0);
        scene.attest(rerun, VERIFIER, 1);
        wait(2 * AUDIT_TIME + 1);
        audits.conclude(rerun);
        scene.settle(rerun);

        uint256 dispute = scene.challenge(id, FINDER, 0);
        refuses(Market.StillChallengeable.selector);
        scene.release(id);
        scene.open(dispute, SOLVER, Verdict.Right);
        scene.release(id);
        _is(id, Status.Released);
        refuses(Disputes.NotChallengeable.selector);
        scene.challenge(id, FINDER, 0);
    }

    function test_Promise8_ClosingAJobDoesNotCutADroppedClaimsWindowShort() external {
        _drop();
        scene.close();
        wait(2 * AUDIT_TIME);
        refuses(Market.StillChallengeable.selector);
        scene.release(id);
        wait(1);
        scene.release(id);
        eq(scene.locked(SOLVER), 0);
    }

    function test_Attack_EndlessJob_ADroppedClaimCannotBeChallengedOnceTheSeatsMayLeave() external {
        _drop();
        wait(LIFETIME + audits.LONGEST_STAY());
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
        refuses(Market.RerunUnsettled.selector);
        scene.release(id);
    }

    /// @dev Convenes a committee in which `VERIFIER` holds seven tickets, and `RIVAL` eight.
    function _split() private {
        scene.enlist(RIVAL, SEAT);
        scene.demand(id, FINDER);
        uint256 demanded = vm.snapshotState();
        for (uint256 luck;; ++luck) {
            scene.convene(id, luck);
            uint256 tickets;
            for (uint256 i; i < 15; ++i) {
                if (scene.committees(id, i) == VERIFIER) ++tickets;
            }
            if (tickets == 7) return;
            vm.revertToState(demanded);
        }
    }
}
