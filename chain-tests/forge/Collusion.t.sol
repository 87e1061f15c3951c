// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Disputes} from "../../contracts/Disputes.sol";
import {MarketState} from "../../contracts/MarketState.sol";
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

    function test_Attack_Swamping_ADefenderHasAClockForEachOfNineDisputesInAnyJobs() external {
        for (uint256 i; i < 9; ++i) {
            if (i % 3 == 0) _claim(0);
            scene.challenge(id, RIVAL, 0);
        }
        for (uint256 dispute = 1; dispute <= 9; ++dispute) {
            wait(CLOCK);
            refuses(Disputes.ClockRunning.selector, time());
            disputes.finish(dispute);
            scene.open(dispute, SOLVER, Verdict.Right);
        }
        _hasCredit(SOLVER, 9 * BOND / 2);
        eq(disputes.backlog(SOLVER), 0);
    }

    function test_TheAllowanceIsTheDefendersAndCountsOnlyItsOpenDisputes() external {
        _claim(0);
        (uint256 first, uint256 second) = (scene.challenge(id, RIVAL, 0), scene.challenge(id, RIVAL, 0));
        eq(scene.clockOf(scene.challenge(scene.solve(1, FINDER), RIVAL, 0)), time() + CLOCK);
        scene.open(second, SOLVER, Verdict.Undecided);
        eq(scene.clockOf(second), time() + CLOCK);

        scene.open(first, SOLVER, Verdict.Right);
        scene.pick(second, RIVAL, 0);
        eq(scene.clockOf(second), time() + 2 * CLOCK);
        scene.open(second, SOLVER, Verdict.Right);
        eq(scene.clockOf(scene.challenge(id, RIVAL, 0)), time() + CLOCK);
    }

    function test_Promise7_ACheatBuysEightClocksAtMostWithChallengesOfItsOwn() external {
        _claim(0);
        for (uint256 i; i < 20; ++i) {
            scene.challenge(id, RIVAL, 0);
        }
        uint256 real = scene.challenge(id, FINDER, 0);
        wait(9 * CLOCK + 1);
        disputes.finish(real);
        _is(id, Status.Convicted);
    }

    function test_Promise7_DisputesOverSmallStakesBuyTimeOnlyInProportion() external {
        scene.setWork(1, 1, EXPOSURE / 100);
        _claim(0);
        ClaimId dust = scene.solve(1, SOLVER);
        for (uint256 i; i < 10; ++i) {
            scene.challenge(dust, RIVAL, 0);
        }
        eq(scene.clockOf(scene.challenge(id, FINDER, 0)), time() + CLOCK + CLOCK / 10);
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
            vm.warp(scene.clockOf(dispute));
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
        scene.open(scene.challenge(id, RIVAL, 0), SOLVER, Verdict.Right);
        scene.close();

        vm.warp(scene.deadline(id));
        (uint256 thrown, uint256 real) = (scene.challenge(id, RIVAL, 0), scene.challenge(id, HOLDER, 0));
        scene.open(thrown, SOLVER, Verdict.Right);
        wait(2 * CLOCK + 1);
        audits.conclude(id);
        refuses(MarketState.StillChallengeable.selector);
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
        scene.enlistWith(VERIFIER, 2 * STAKED);
        scene.enlist(RIVAL);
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
        scene.draw(id, 0);
        scene.open(scene.challenge(id, RIVAL, 0), SOLVER, Verdict.Wrong);
        eq(_worthOfThePair() + scene.repairs(), 2 * STAKED - STAKE / 2);
    }

    function test_Promise5_WithholdingLosesEvenAsItsOwnReporter() external {
        scene.post(ESCROW);
        scene.enlist(RIVAL);
        id = scene.solve(0, SOLVER);
        scene.report(id, RIVAL);
        eq(_worthOfThePair(), 2 * STAKED - DEPOSIT);
    }

    function test_Promise5_ARubberStampLosesEvenIfItsAccompliceIsTheFinder() external {
        scene.setAudits(10_000, 1, 1);
        scene.post(ESCROW);
        scene.enlist(SOLVER);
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
