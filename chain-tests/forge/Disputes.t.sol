// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {IERC20Errors} from "@openzeppelin/contracts/interfaces/draft-IERC6093.sol";

import {Audits} from "../../contracts/Audits.sol";
import {Disputes} from "../../contracts/Disputes.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Status} from "../../contracts/Types.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, holds, refuses, time, vm, wait} from "./support/Checks.sol";
import {ScriptedReferee} from "./support/Fakes.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Every test starts from one claim, which awaits its draw. An audit would replay two of its four segments.
contract DisputesTest is Staged {
    ClaimId private id;

    function setUp() external {
        _deploy(2);
        scene.setAudits(10_000, 2, 1);
        scene.start();
        id = scene.solve(0, SOLVER);
    }

    // Challenges

    function test_Promise2_AClaimIsChallengeableForItsWindowAndNoLonger() external {
        ClaimId leased = scene.lease(1, SOLVER);
        refuses(Disputes.NotChallengeable.selector);
        scene.challenge(leased, FINDER, 0);
        wait(WINDOW);
        _challenge();
        _hasStake(FINDER, STAKED - BOND, 0);
        wait(1);
        refuses(Disputes.NotChallengeable.selector);
        _challenge();
    }

    function test_Attack_FalseCheckpoint_AChallengeNamesWhatWasClaimed() external {
        refuses(ScriptedReferee.IllegalMove.selector);
        scene.challenge(id, FINDER, 4);
        uint8[3][3] memory forgeries = [[5, 2, 8], [4, 3, 8], [4, 2, 9]];
        for (uint256 i; i < forgeries.length; ++i) {
            scene.setShape(0, forgeries[i][0], forgeries[i][1], forgeries[i][2], DURATION);
            refuses(Disputes.WrongStatement.selector);
            _challenge();
        }
    }

    function test_ADefenderWhoWinsIsPaidForItsReplay() external {
        scene.open(_challenge(), SOLVER, Verdict.Right);
        _hasCredit(SOLVER, GAS_BOND + PRICE);
        _hasBurned(GAS_BOND + PRICE);
    }

    /// forge-config: default.fuzz.runs = 32
    function testFuzz_ABondIsAQuarterOfTheStakeAndAtLeastTwoPrices(uint16 extra) external {
        scene.setBond(0);
        scene.setWork(0, WORK, WORK + uint48(extra) % 2000 * 4);
        scene.start();
        id = scene.lease(0, SOLVER);
        uint256 quarter = market.amountsOf(id).stake / 4;
        eq(disputes.bondFor(id), quarter > 2 * PRICE ? quarter : 2 * PRICE);
    }

    function test_Promise2_ABondIsCappedAndNeverOverflows() external {
        scene.setBond(2 ** 95);
        scene.start();
        id = scene.solve(0, SOLVER);
        vm.expectRevert(
            abi.encodeWithSelector(IERC20Errors.ERC20InsufficientBalance.selector, FINDER, STAKED, type(uint96).max)
        );
        _challenge();
    }

    function test_ABondComesFromStakeOrElseFromTheCallersTokens() external {
        scene.hire(STRANGER, HOLDER);
        (uint256 staked, uint256 paid) = (_challenge(), scene.challengeAs(HOLDER, id, STRANGER, 0));
        _hasStake(FINDER, STAKED - BOND, 0);
        eq(scene.token().balanceOf(FINDER), STAKED);
        eq(scene.token().balanceOf(HOLDER), STAKED - BOND);

        scene.open(staked, SOLVER, Verdict.Wrong);
        disputes.finish(paid);
        _hasStake(FINDER, STAKED, 0);
        _hasCredit(STRANGER, BOND);
    }

    function test_Promise8_StakeStaysWhileADisputeIsOpen() external {
        _attest();
        wait(AUDIT_TIME);
        uint256 dispute = _challenge();
        wait(1);
        audits.conclude(id);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(id);
        scene.open(dispute, SOLVER, Verdict.Right);
        scene.settle(id);
        _hasStake(SOLVER, STAKED, 0);
    }

    // The defence's gas

    function test_AChallengePrepaysAtItsOwnPriceOrTheBaseFeeAndHasItsChangeBack() external {
        vm.txGasPrice(5);
        refuses(Disputes.GasNotPrepaid.selector, 20_000_000);
        scene.challengePaying(FINDER, id, FINDER, 0, 20_000_000 - 1);
        vm.fee(7);
        refuses(Disputes.GasNotPrepaid.selector, 28_000_000);
        scene.challengePaying(FINDER, id, FINDER, 0, 20_000_000);
        scene.challengePaying(FINDER, id, FINDER, 0, COIN);
        eq(FINDER.balance, COIN - 28_000_000);
        _challengeAttestation(_attest());
        eq(address(disputes).balance, 2 * 28_000_000);
    }

    function test_EachOpeningIsRepaidToItsSenderAndTheRestGoesBackAtTheVerdict() external {
        vm.txGasPrice(5);
        scene.hire(SOLVER, STRANGER);
        uint256 dispute = _challenge();
        bytes memory position = abi.encode(scene.positions(dispute));
        vm.prank(STRANGER, STRANGER);
        uint256 used = gasleft();
        disputes.open(dispute, position, abi.encode(Verdict.Undecided));
        used -= gasleft();
        uint256 first = STRANGER.balance;
        vm.assertLe(first, 5 * (used + 45_000));
        vm.assertLe(5 * 40_000, first);
        eq(scene.disputeOf(dispute).prepaid, scene.prepayment() - first);

        vm.prank(FINDER);
        disputes.pick(dispute, position = abi.encode(keccak256(position)), 0);
        vm.prank(STRANGER, STRANGER);
        disputes.open(dispute, abi.encode(keccak256(position)), abi.encode(Verdict.Wrong));
        holds(STRANGER.balance > first);
        eq(FINDER.balance + STRANGER.balance, COIN);
        eq(address(disputes).balance, 0);
    }

    function test_ADefenderAtAnyPriceTakesNoMoreThanItsOwnDisputesCoin() external {
        vm.txGasPrice(1);
        (uint256 dispute, uint256 other) = (_challenge(), _challenge());
        vm.txGasPrice(1000);
        scene.open(dispute, SOLVER, Verdict.Undecided);
        scene.pick(dispute, FINDER, 0);
        scene.open(dispute, SOLVER, Verdict.Wrong);
        eq(SOLVER.balance, COIN + 4_000_000);
        disputes.finish(other);
        eq(FINDER.balance, COIN - 4_000_000);
    }

    function test_Promise3_AnAccountThatRefusesCoinHoldsUpNoVerdict() external {
        vm.txGasPrice(1);
        address wallet = vm.deployCode("Fakes.sol:Wallet", "");
        scene.endow(wallet, STAKED);
        scene.open(scene.challenge(id, wallet, 0), SOLVER, Verdict.Wrong);
        _is(id, Status.Convicted);
    }

    function test_Attack_StarvedRefund_NoAmountOfGasEndsADisputeWithoutSendingItsCoin() external {
        vm.txGasPrice(1);
        bytes memory finish = abi.encodeCall(disputes.finish, _challenge());
        wait(CLOCK + 1);
        (bool isEnded, bool wasRefused) = (false, false);
        for (uint256 allowed = 50_000; !isEnded; allowed += 10_000) {
            bytes memory reason;
            (isEnded, reason) = address(disputes).call{gas: allowed}(finish);
            if (bytes4(reason) == Disputes.TooLittleGas.selector) wasRefused = true;
        }
        holds(wasRefused);
        eq(FINDER.balance, COIN);
    }

    // Turns and clocks

    function test_Promise11_EachSideMovesOnlyInItsTurn() external {
        uint256 dispute = _challenge();
        _nobodyMoves(dispute, FINDER, FINDER);
        scene.open(dispute, SOLVER, Verdict.Undecided);
        _nobodyMoves(dispute, SOLVER, SOLVER);
        scene.pick(dispute, FINDER, 0);
        scene.open(dispute, SOLVER, Verdict.Right);
        _nobodyMoves(dispute, SOLVER, FINDER);
        refuses(Disputes.NotOpen.selector);
        disputes.finish(dispute);
    }

    function test_Attack_Reorganisation_AMoveAnswersOnlyThePositionThatItNames() external {
        uint256 dispute = _challenge();
        bytes memory earlier = abi.encode(scene.positions(dispute));
        scene.open(dispute, SOLVER, Verdict.Undecided);
        refuses(Disputes.WrongPosition.selector);
        vm.prank(FINDER);
        disputes.pick(dispute, earlier, 0);
    }

    function test_Attack_NoPreimage_AnIllegalMoveRevertsAndIsNeverAVerdict() external {
        uint256 dispute = _challenge();
        bytes memory position = abi.encode(scene.positions(dispute));
        refuses(ScriptedReferee.IllegalMove.selector);
        vm.prank(SOLVER);
        disputes.open(dispute, position, "");
        scene.open(dispute, SOLVER, Verdict.Undecided);
        refuses(ScriptedReferee.IllegalMove.selector);
        scene.pick(dispute, FINDER, 1);
        _is(id, Status.Claimed);
    }

    function testFuzz_Attack_LastSecond_EachSideSpendsOnlyItsOwnClockAndCanAlwaysReply(uint16[8] calldata delays)
        external
    {
        uint256 dispute = _challenge();
        uint256[2] memory left = [uint256(CLOCK), CLOCK];
        for (uint256 move; move < delays.length; ++move) {
            uint256 allowed = left[move % 2] > MOVE_TIME ? left[move % 2] : MOVE_TIME;
            eq(scene.clockOf(dispute), time() + allowed);
            uint256 delay = allowed - delays[move] % (allowed + 1);
            wait(delay);
            left[move % 2] = allowed - delay;
            if (move % 2 == 0) scene.open(dispute, SOLVER, Verdict.Undecided);
            else scene.pick(dispute, FINDER, 0);
        }
    }

    function test_Promise2_ALateDefenderIsConvicted() external {
        uint256 dispute = _challenge();
        _runOutTheClock(dispute);
        scene.open(dispute, SOLVER, Verdict.Right);
        disputes.finish(dispute);
        _is(id, Status.Convicted);
        _hasCredit(FINDER, BOUNTY / 2);
    }

    function test_Promise7_ALateChallengerLosesItsBondHalfOfItBurned() external {
        uint256 dispute = _challenge();
        scene.open(dispute, SOLVER, Verdict.Undecided);
        _runOutTheClock(dispute);
        scene.pick(dispute, FINDER, 0);
        disputes.finish(dispute);
        _is(id, Status.Claimed);
        _hasCredit(FINDER, 0);
        _hasCredit(SOLVER, BOND / 2);
        _hasBurned(BOND - BOND / 2);
    }

    // Several disputes

    function test_Attack_ThrownDispute_AThrownDisputeClearsNothing() external {
        (uint256 thrown, uint256 real) = (scene.challenge(id, RIVAL, 0), _challenge());
        scene.open(thrown, SOLVER, Verdict.Right);
        scene.open(real, SOLVER, Verdict.Wrong);
        _is(id, Status.Convicted);
        _hasCredit(FINDER, BOUNTY / 2);
    }

    function test_OneConvictionMakesOtherDisputesMootAndReturnsTheirBonds() external {
        for (uint256 i; i < 4; ++i) {
            scene.challenge(id, RIVAL, i);
        }
        scene.open(4, SOLVER, Verdict.Undecided);
        scene.convict(id);
        refuses(Disputes.NotChallengeable.selector);
        _challenge();

        disputes.finish(1);
        scene.open(2, SOLVER, Verdict.Right);
        scene.open(3, SOLVER, Verdict.Wrong);
        wait(CLOCK + 1);
        disputes.finish(4);
        _hasStake(RIVAL, STAKED, 0);
        _hasCredit(SOLVER, 0);
        _hasStake(SOLVER, STAKED - STAKE, 0);
    }

    // Attestations

    function test_EachSampledSegmentIsDisputedWithItsOwnWitness() external {
        _attest();
        uint256 sample = scene.sample(id);
        uint256 rank;
        for (uint256 segment; segment < 5; ++segment) {
            bool sampled = (sample >> segment) & 1 == 1;
            if (!sampled) refuses(Audits.NotSampled.selector, segment);
            uint256 dispute = scene.challengeAttestation(id, FINDER, segment, sampled ? rank++ : 0, 2);
            if (sampled) scene.open(dispute, VERIFIER, Verdict.Right);
        }
        _hasCredit(VERIFIER, 2 * (BOND / 2));
    }

    function test_Promise8_AnAttestationIsChallengeableAsMadeAndForItsWindow() external {
        refuses(Audits.WrongStage.selector, uint256(Audits.Stage.None));
        scene.challengeAttestation(id, FINDER, 0, 0, 2);
        uint256 segment = _attest();
        refuses(Audits.WrongWitnesses.selector);
        scene.challengeAttestation(id, FINDER, segment, 0, 1);

        wait(WINDOW);
        uint256 dispute = _challengeAttestation(segment);
        wait(1);
        refuses(Disputes.NotChallengeable.selector);
        _challengeAttestation(segment);
        refuses(Audits.NotOver.selector);
        audits.conclude(id);
        _nobodyMoves(dispute, SOLVER, FINDER);
    }

    function test_Promise5_ARubberStampCostsItsAttesterAndNotTheSolver() external {
        uint256 segment = _attest();
        (uint256 first, uint256 second) = (_challengeAttestation(segment), _challengeAttestation(segment));
        scene.open(first, VERIFIER, Verdict.Wrong);
        disputes.finish(second);

        _hasStake(VERIFIER, STAKED - SEAT - STAKE, SEAT);
        _hasCredit(FINDER, BOUNTY);
        _hasBurned(STAKE - STAKE / 4);
        _is(id, Status.Claimed);
        _hasStake(SOLVER, STAKED - STAKE - DEPOSIT, STAKE + DEPOSIT);
    }

    function test_AWrongClaimAndItsAttestationAreEachConvicted() external {
        uint256 dispute = _challengeAttestation(_attest());
        scene.convict(id);
        _runOutTheClock(dispute);
        scene.open(dispute, VERIFIER, Verdict.Right);
        disputes.finish(dispute);
        _is(id, Audits.Stage.Closed);
        _hasCredit(FINDER, 2 * BOUNTY);
        _jobHolds(ESCROW, STAKE / 4);
    }

    function test_AConvictedAttestationIsDrawnAgainAndItsDisputesNeverReachTheNext() external {
        uint256 segment = _attest();
        uint256 stale = _challengeAttestation(segment);
        scene.open(_challengeAttestation(segment), VERIFIER, Verdict.Wrong);
        _is(id, Audits.Stage.Drawn);
        eq(scene.activeSeats(), 0);

        scene.enlist(RIVAL);
        audits.redraw(id);
        eq(scene.firstSampled(id), segment);
        scene.attest(id, RIVAL, 2);
        eq(audits.liveAttestation(id), 2);
        scene.open(stale, VERIFIER, Verdict.Wrong);
        wait(AUDIT_TIME + 1);
        audits.conclude(id);
        _hasStake(RIVAL, STAKED - SEAT, SEAT);
        scene.settle(id);
        _hasCredit(RIVAL, 2 * FEE);
    }

    function test_Promise8_AnAttestersStakeOutlastsItsJobAndItsSeat() external {
        uint256 dispute = _challengeAttestation(_attest());
        scene.convict(id);
        scene.close();
        audits.vacate(1, VERIFIER);
        _hasStake(VERIFIER, STAKED - STAKE, STAKE);
        scene.open(dispute, VERIFIER, Verdict.Wrong);
        _hasStake(VERIFIER, STAKED - STAKE, 0);
    }

    function _challenge() private returns (uint256) {
        return scene.challenge(id, FINDER, 0);
    }

    function _challengeAttestation(uint256 segment) private returns (uint256) {
        return scene.challengeAttestation(id, FINDER, segment, 0, 2);
    }

    function _attest() private returns (uint256 firstSampled) {
        scene.draw(id, 0);
        scene.attest(id, VERIFIER, 2);
        return scene.firstSampled(id);
    }

    /// @dev Leaves the next call expected to be too late.
    function _runOutTheClock(uint256 dispute) private {
        wait(CLOCK);
        refuses(Disputes.ClockRunning.selector, time());
        disputes.finish(dispute);
        wait(1);
        refuses(Disputes.ClockRanOut.selector, time() - 1);
    }

    function _nobodyMoves(uint256 dispute, address opener, address picker) private {
        refuses(Disputes.NotYourTurn.selector);
        scene.open(dispute, opener, Verdict.Right);
        refuses(Disputes.NotYourTurn.selector);
        scene.pick(dispute, picker, 0);
    }
}
