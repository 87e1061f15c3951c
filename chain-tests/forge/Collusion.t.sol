// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Disputes} from "../../contracts/Disputes.sol";
import {Market} from "../../contracts/Market.sol";
import {ClaimId, Status} from "../../contracts/Types.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, holds, refuses, time, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Several parties against one, and what each kind of cheating nets. `RIVAL` is `SOLVER`'s accomplice in the
/// tests of a cheat, and its enemy in the others.
contract CollusionTest is Staged {
    ClaimId private id;

    function setUp() external {
        _deploy(2);
    }

    // Clocks

    function test_Attack_FiftyChallengers_ADefenderHasAClockForEach() external {
        _claim(0);
        ClaimId other = scene.solve(1, SOLVER);
        for (uint256 i; i < 50; ++i) {
            scene.challenge(i % 2 == 0 ? id : other, RIVAL, 0);
        }
        for (uint256 dispute = 1; dispute <= 50; ++dispute) {
            wait(CLOCK);
            refuses(Disputes.ClockRunning.selector, time());
            disputes.finish(dispute);
            scene.open(dispute, SOLVER, Verdict.Right);
        }
        _hasCredit(SOLVER, 50 * (GAS_BOND + PRICE));
    }

    function test_TheAllowanceIsTheDefendersAndLastsWhileItsDisputesAreOpen() external {
        _claim(0);
        (uint256 first, uint256 second) = (scene.challenge(id, RIVAL, 0), scene.challenge(id, RIVAL, 0));
        eq(disputes.deadlineOf(scene.challenge(scene.solve(1, FINDER), RIVAL, 0)), time() + CLOCK);
        scene.open(second, SOLVER, Verdict.Undecided);
        eq(disputes.deadlineOf(second), time() + CLOCK);

        scene.open(first, SOLVER, Verdict.Right);
        scene.pick(second, RIVAL, 0);
        eq(disputes.deadlineOf(second), time() + 2 * CLOCK);
        scene.open(second, SOLVER, Verdict.Right);
        eq(disputes.deadlineOf(scene.challenge(id, RIVAL, 0)), time() + CLOCK);
    }

    function test_Promise7_ACheatBuysNoTimeWithChallengesWhoseBondsComeBack() external {
        _claim(0);
        ClaimId decoy = scene.solve(1, SOLVER);
        for (uint256 i; i < 10; ++i) {
            scene.challenge(decoy, RIVAL, 0);
        }
        uint256 real = scene.challenge(id, FINDER, 0);
        eq(disputes.deadlineOf(real), time() + 11 * CLOCK);
        wait(CLOCK + 1);
        disputes.finish(1);
        disputes.finish(real);
        _is(id, Status.Convicted);
    }

    function test_Promise7_ASolverWhoStallsByChallengingItselfPaysEachTime() external {
        _claim(0);
        for (uint256 stalls = 1; stalls <= 3; ++stalls) {
            scene.open(scene.challenge(id, RIVAL, 0), SOLVER, Verdict.Right);
            eq(_worthOfThePair(), 2 * STAKED - stalls * BOND / 2);
        }
    }

    // One honest party

    function test_Promise1_ADefenderWhoAnswersInItsLastSecondNeverLoses() external {
        _claim(0);
        uint256 dispute = scene.challenge(id, BUILDER, 0);
        for (uint256 move; move <= 10; ++move) {
            vm.warp(disputes.deadlineOf(dispute));
            refuses(Disputes.ClockRunning.selector, time());
            disputes.finish(dispute);
            if (move % 2 == 1) scene.pick(dispute, BUILDER, 0);
            else scene.open(dispute, SOLVER, move == 10 ? Verdict.Right : Verdict.Undecided);
        }
        scene.ripen(id);
        _hasStake(SOLVER, STAKED, 0);
        _hasCredit(SOLVER, PRICE + BOND / 2);
    }

    function test_Promise2_OneChallengerConvictsThoughTheBuilderAndEveryVerifierCollude() external {
        _claim(10_000);
        scene.draw(id, 0);
        scene.attest(id, VERIFIER, 1);
        scene.demand(id, RIVAL);
        scene.convene(id, 0);
        scene.vote(id, VERIFIER, VERIFIER, false);
        scene.open(scene.challenge(id, RIVAL, 0), SOLVER, Verdict.Right);
        scene.close();

        vm.warp(scene.deadline(id));
        (uint256 thrown, uint256 real) = (scene.challenge(id, RIVAL, 0), scene.challenge(id, HOLDER, 0));
        scene.open(thrown, SOLVER, Verdict.Right);
        wait(2 * CLOCK + 1);
        audits.conclude(id);
        refuses(Market.StillChallengeable.selector);
        scene.settle(id);
        disputes.finish(real);
        _is(id, Status.Convicted);
        _hasCredit(HOLDER, BOND + BOUNTY);
    }

    // Profit

    /// @dev Half of claims are audited and a quarter of the seats collude, so the burn of four prices is above
    /// the 1 / (p (1 - f)) = 2.7 that deters. The cheat does no work, and convicts itself once it sees a bad draw.
    function test_Promise5_WrongResultsLoseOnAverageBesideAColludingVerifier() external {
        scene.setAudits(5000, 1, 1);
        scene.post(ESCROW);
        scene.enlist(VERIFIER, 3 * SEAT);
        scene.enlist(RIVAL, SEAT);
        id = scene.solve(0, SOLVER);
        (uint256 claimed, uint256 total, uint256 wins) = (vm.snapshotState(), 0, 0);
        for (uint256 luck; luck < 100; ++luck) {
            scene.draw(id, luck);
            address drawn = scene.drawn(id);
            if (drawn == RIVAL) scene.attest(id, RIVAL, 1);
            if (drawn == VERIFIER) scene.open(scene.challenge(id, RIVAL, 0), SOLVER, Verdict.Wrong);
            wait(AUDIT_TIME + 1);
            if (drawn != address(0)) audits.conclude(id);
            if (drawn != VERIFIER) scene.settle(id);
            total += _worthOfThePair();
            if (_worthOfThePair() > 2 * STAKED) ++wins;
            vm.revertToState(claimed);
        }
        holds(wins > 50 && total < 100 * 2 * uint256(STAKED));
    }

    function test_Attack_SelfChallenge_ACheatWhoIsAlsoFinderAndRerunnerStillLosesTheBurn() external {
        _claim(0);
        scene.open(scene.challenge(id, RIVAL, 0), SOLVER, Verdict.Wrong);
        eq(_worthOfThePair() + scene.repairs(), 2 * STAKED - STAKE / 2);
    }

    function test_Promise5_WithholdingLosesEvenAsItsOwnComplainantAndCommittee() external {
        scene.post(ESCROW);
        scene.enlist(RIVAL, SEAT);
        id = scene.solve(0, SOLVER);
        scene.demand(id, RIVAL);
        scene.convene(id, 0);
        scene.vote(id, RIVAL, RIVAL, true);
        vm.assertLe(_worthOfThePair(), 2 * STAKED - DEPOSIT / 2);
    }

    function test_Promise5_ARubberStampLosesEvenIfItsAccompliceIsTheFinder() external {
        scene.setAudits(10_000, 1, 1);
        scene.post(ESCROW);
        scene.enlist(SOLVER, SEAT);
        id = scene.solve(0, FINDER);
        scene.draw(id, 0);
        scene.attest(id, SOLVER, 1);
        scene.open(scene.challengeAttestation(id, RIVAL, scene.firstSampled(id), 0, 1), SOLVER, Verdict.Wrong);
        eq(_worthOfThePair(), 2 * STAKED - STAKE + BOUNTY);
    }

    function _claim(uint16 auditRate) private {
        scene.setAudits(auditRate, 1, 1);
        scene.start();
        id = scene.solve(0, SOLVER);
    }

    function _worthOfThePair() private view returns (uint256 worth) {
        for (uint160 party = uint160(SOLVER); party <= uint160(RIVAL); ++party) {
            worth += scene.free(address(party)) + scene.locked(address(party)) + vault.credits(address(party));
        }
    }
}
