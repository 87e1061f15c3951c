// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {Availability} from "../../contracts/Availability.sol";
import {Disputes} from "../../contracts/Disputes.sol";
import {Inputs} from "../../contracts/Inputs.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Need, Standing, Status} from "../../contracts/Types.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, holds, refuses, refusesAnyValue, time, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Whole attacks, against three honest seats of equal weight and terms like those that nodes take. `RIVAL` attacks,
/// and `SOLVER` is honest. A task is audited one time in ten, and has a stake of 32 prices.
contract CheatsTest is Staged {
    address private constant SECOND = address(0xC2);
    address private constant THIRD = address(0xC3);
    uint32 private constant TASKS = 10;
    uint32 private constant SEATING_TIME = 10 minutes;
    uint96 private constant LANE_STAKE = 32 * PRICE;
    /// @dev Of a merge, whose price is a hundredth of a lane's, and on which 400 lanes' rounds may wait.
    uint96 private constant MERGE_STAKE = 2000 * PRICE;

    /// @dev The least that nodes take: for a window, and for any other period.
    uint32 private constant LEAST_WINDOW = 2 hours;
    uint32 private constant PERIOD = 70 minutes;

    function setUp() external {
        _deploy(TASKS, ".forge/out/Token.sol/Token.json", SEATING_TIME);
        for (uint32 task; task < TASKS; ++task) {
            scene.setWork(task, WORK, 32 * WORK);
            scene.setShape(task, 4, 2, 8, PERIOD);
        }
        scene.setBond(0);
        scene.setAudits(1000, 1, 3);
        scene.setPeriods(LEAST_WINDOW, PERIOD, PERIOD);
        scene.endow(SECOND, STAKED);
        scene.endow(THIRD, STAKED);
    }

    // Withholding

    /// @dev It hides a false carry and skips seven rounds, and no draw picks any. The seats would report all eight, as
    /// each lists the carry before it. Here they report only the first.
    function test_Attack_HiddenCarry_NoRoundOfTheLaneIsPaid() external {
        for (uint32 task = 1; task < 8; ++task) {
            scene.link(task, task - 1, Need.Carry, false);
        }
        _start();
        ClaimId[8] memory rounds;
        for (uint32 task; task < 8; ++task) {
            _draw(rounds[task] = scene.solve(task, RIVAL), false);
        }
        _dropAsNodesDo(rounds[0]);
        vm.warp(scene.deadline(rounds[7]) + 1);
        refuses(MarketState.EarlierUncleared.selector, 1);
        scene.settle(rounds[1]);

        // Nobody even challenges the false root, which would cost the stake too.
        _ripen(scene.solve(0, SOLVER));
        scene.release(rounds[0]);
        scene.affirm(rounds[0]);
        scene.clear(rounds[0]);
        for (uint256 i = 1; i < 8; ++i) {
            scene.settle(rounds[i]);
        }
        eq(scene.worth(RIVAL), STAKED - DEPOSIT);
        _jobHolds(ESCROW - PRICE, 0);
    }

    function test_Attack_HiddenCarry_TheReportersReplayConvictsIt() external {
        _start();
        ClaimId hidden = scene.solve(0, RIVAL);
        _draw(hidden, false);
        _dropAsNodesDo(hidden);
        wait(LEAST_WINDOW);
        scene.open(scene.challenge(hidden, VERIFIER, 3), RIVAL, Verdict.Wrong);
        eq(scene.worth(RIVAL), STAKED - LANE_STAKE - DEPOSIT);
    }

    function test_Attack_LateServing_AReportCostsItsMakerNothingAndDelaysNothing() external {
        _start();
        ClaimId id = scene.solve(0, RIVAL);
        uint256 due = scene.deadline(id);
        _draw(id, false);
        wait(LEAST_WINDOW / 4);
        scene.report(id, VERIFIER);
        vm.warp(due + 1);
        scene.settle(id);
        eq(scene.worth(VERIFIER), STAKED);
    }

    /// @dev It withholds a true round, and would rerun it from a restarted carry to void the rounds that follow.
    function test_Attack_SaboteursDrop_TheRerunHasTheSameInputsAndTheBuilderPaysOnce() external {
        scene.link(1, 0, Need.Carry, false);
        scene.link(2, 1, Need.Required, false);
        _start();
        _ripen(scene.solve(0, RIVAL));
        (ClaimId withheld, ClaimId child) = (scene.solve(1, RIVAL), scene.solve(2, SOLVER));
        _draw(child, false);
        _dropAsNodesDo(withheld);
        audits.conclude(withheld);
        refuses(Inputs.TooEarly.selector, scene.deadline(withheld) + PATIENCE);
        scene.leaseAs(RIVAL, 1, RIVAL, 2, true);

        _ripen(scene.rerunAlike(withheld, SOLVER));
        scene.release(withheld);
        scene.settle(child);
        _is(child, Standing.Current);
        _jobHolds(ESCROW - 3 * PRICE, 0);
        eq(scene.worth(RIVAL), STAKED + PRICE - DEPOSIT);
    }

    // Weight

    function test_Attack_BoughtSeats_NoStakeThatComesAfterTheLeaseDropsAClaim() external {
        _start();
        scene.enlist(FINDER);
        ClaimId id = scene.lease(0, SOLVER);
        scene.enlistWith(RIVAL, 100 * STAKED);
        scene.endow(FINDER, 100 * STAKED);
        scene.claim(id);
        refuses(Availability.NoSay.selector);
        scene.report(id, RIVAL);
        scene.report(id, FINDER);
        _ripen(id);
        eq(scene.worth(SOLVER), STAKED + PRICE);
    }

    /// @dev The builder has matched all that the honest seats have staked, before the lease.
    function test_Attack_UnpaidWork_ABuilderWhoDropsAClaimAndClosesGetsNoneOfItsPayBack() external {
        _start();
        scene.enlistWith(BUILDER, 3 * STAKED);
        ClaimId id = scene.solve(0, SOLVER);
        scene.report(id, BUILDER);
        audits.conclude(id);
        scene.close();
        _hasCredit(BUILDER, ESCROW - PRICE);
    }

    function test_Attack_BoughtSeats_AMajorityThatCopiesAClaimAndStampsTheCopyLosesAStake() external {
        (, ClaimId copy) = _dropAndCopy();
        _draw(copy, false);
        scene.attest(copy, RIVAL, 4);
        uint256 dispute = scene.challengeAttestation(copy, SOLVER, 0, 0, 4);
        wait(PERIOD + 1);
        disputes.finish(dispute);
        _is(copy, Status.Dropped);
        eq(scene.worth(RIVAL), 300 * STAKED - LANE_STAKE - 2 * DEPOSIT);
    }

    function test_Attack_BoughtSeats_AMajorityCannotLeaveItsCopysAuditToAnHonestSeat() external {
        (, ClaimId copy) = _dropAndCopy();
        scene.resign(RIVAL);
        _draw(copy, false);
        scene.absent(copy);
        _is(copy, Status.Dropped);
        eq(scene.worth(RIVAL), 300 * STAKED - 2 * DEPOSIT);
    }

    /// @dev A known limit. It earns the price by doing the work again, and the first solver goes unpaid.
    function test_AMajorityFromBeforeTheLeaseCanTakeAClaimsTaskButNeverItsStake() external {
        (ClaimId id, ClaimId rerun) = _dropAndCopy();
        _ripen(rerun);
        scene.release(id);
        eq(scene.worth(RIVAL), 300 * STAKED + PRICE);
        eq(scene.worth(SOLVER), STAKED - DEPOSIT);
    }

    /// @dev It takes the three seats that a lease needs in the post's own block, and claims at once.
    function test_Attack_FirstToAJob_SeatsFromTheSeatingTimeJudgeEveryClaim() external {
        scene.post(ESCROW);
        for (uint160 puppet = 0x1000; puppet < 0x1003; ++puppet) {
            scene.enlistWith(address(puppet), SEAT);
        }
        ClaimId id = scene.solve(0, RIVAL);
        scene.beacon().set(uint64(time() + BEACON_LEAD), "early");
        wait(SEATING_TIME - 1);
        refuses(Audits.NoSeed.selector, time() + 1 + BEACON_LEAD);
        scene.draw(id);
        refuses(Availability.StillSeating.selector);
        scene.report(id, address(0x1000));

        scene.enlist(VERIFIER);
        wait(1);
        scene.enlist(SECOND);
        _draw(id, true);
        holds(scene.drawn(id) == VERIFIER);
        refuses(Availability.NoSay.selector);
        scene.report(id, SECOND);
        scene.report(id, VERIFIER);
        _is(id, Status.Dropped);
    }

    function test_Attack_RetiredWeight_EveryAuditReachesAnHonestSeat() external {
        _start();
        scene.enlistWith(RIVAL, 300 * STAKED);
        uint256 absences;
        for (uint32 task; task < TASKS; ++task) {
            address cheat = address(uint160(0x1000 + task));
            scene.endow(cheat, LANE_STAKE + DEPOSIT);
            ClaimId id = scene.solve(task, cheat);
            _draw(id, true);
            if (scene.drawn(id) == RIVAL) {
                scene.absent(id);
                ++absences;
                // For half of the claims it pays up at once, and then it stays retired.
                if (task < TASKS / 2) scene.resume(RIVAL);
            }
            address drawn = scene.drawn(id);
            holds(drawn == VERIFIER || drawn == SECOND || drawn == THIRD);
            scene.open(scene.challenge(id, drawn, scene.firstSampled(id)), cheat, Verdict.Wrong);
            eq(scene.worth(cheat), DEPOSIT);
        }
        holds(absences > 1);
        eq(scene.worth(RIVAL), 301 * STAKED - absences * DEPOSIT);
    }

    // Chance

    function test_Attack_GroundSeed_NoChoiceOfBlockChangesADraw() external {
        _start();
        ClaimId id = scene.solve(0, RIVAL);
        uint256 claimed = vm.snapshotState();
        uint256 luck = _draw(id, true);
        (address drawn, uint256 sample) = (scene.drawn(id), scene.sample(id));
        for (uint256 tries = 1; tries <= 50; ++tries) {
            vm.revertToState(claimed);
            vm.roll(vm.getBlockNumber() + tries);
            vm.setBlockhash(vm.getBlockNumber() - 1, keccak256(abi.encode(tries)));
            wait(tries * 5 minutes);
            scene.draw(id, luck);
            holds(scene.drawn(id) == drawn && scene.sample(id) == sample);
        }

        // All that is left to a sequencer is to keep the round off the chain.
        vm.revertToState(claimed);
        scene.missSeed(id);
        eq(scene.sample(id), 15);
    }

    function test_Attack_StoppedBeacon_HonestWorkIsAuditedInFullAndPaid() external {
        _start();
        ClaimId id = scene.solve(0, SOLVER);
        scene.missSeed(id);
        scene.attest(id, scene.drawn(id), 4);
        vm.warp(scene.deadline(id) + 1);
        audits.conclude(id);
        scene.settle(id);
        eq(scene.worth(SOLVER), STAKED + PRICE);
        _hasBurned(0);
    }

    /// @dev With no seed it can foresee the draw, and so it cheats only where its accomplice is drawn.
    function test_Attack_StoppedBeacon_AForeseenAccompliceIsConvictedBesideItsSolver() external {
        _start();
        scene.enlist(FINDER);
        ClaimId id;
        for (uint32 task; scene.drawn(id) != FINDER; ++task) {
            scene.missSeed(id = scene.solve(task, RIVAL));
        }
        scene.attest(id, FINDER, 4);
        wait(LEAST_WINDOW);
        scene.open(scene.challengeAttestation(id, VERIFIER, 2, 2, 4), FINDER, Verdict.Wrong);
        scene.open(scene.challenge(id, VERIFIER, 2), RIVAL, Verdict.Wrong);
        eq(scene.worth(RIVAL) + scene.worth(FINDER), 2 * (STAKED - LANE_STAKE));
    }

    // Crowds

    function test_Attack_OutspentGas_TheCrowdPaysForEveryMoveOfTheDefence() external {
        ClaimId id = _merge(SOLVER);
        vm.txGasPrice(1 gwei);
        for (uint256 i; i < 20; ++i) {
            scene.challenge(id, RIVAL, 0);
        }
        // The defence is repaid even if fees have risen tenfold, and each move costs it 21,000 gas at least.
        vm.txGasPrice(10 gwei);
        for (uint256 dispute = 1; dispute <= 20; ++dispute) {
            uint256 before = SOLVER.balance;
            scene.open(dispute, SOLVER, Verdict.Right);
            holds(SOLVER.balance > before + 21_000 * 10 gwei);
        }
        eq(SOLVER.balance + RIVAL.balance, 2 * COIN);
        eq(scene.worth(RIVAL), STAKED - 20 * MERGE_STAKE / 4);
    }

    /// @dev The defender is as slow as nodes allow, and needs a whole clock for each dispute.
    function test_Attack_Swamping_ACrowdThatWinsOnTimeHasFirstPaidForTheStake() external {
        ClaimId id = _merge(SOLVER);
        _draw(id, false);
        for (uint256 i; i < 50; ++i) {
            scene.challenge(id, RIVAL, 0);
        }
        uint256 dispute = 1;
        for (; time() + PERIOD <= scene.clockOf(dispute); ++dispute) {
            wait(PERIOD);
            scene.open(dispute, SOLVER, Verdict.Right);
        }
        wait(1);
        for (; dispute <= 50; ++dispute) {
            disputes.finish(dispute);
        }
        _is(id, Status.Convicted);
        vm.assertLe(STAKED + market.amountsOf(id).pay, scene.worth(SOLVER));
        eq(scene.worth(RIVAL), STAKED - 2 * MERGE_STAKE);
    }

    // Delay

    function test_Attack_Stalling_AMinoritysReportInTheLastSecondDelaysNoPay() external {
        _start();
        scene.enlistWith(RIVAL, 2 * STAKED);
        ClaimId id = scene.solve(0, SOLVER);
        _draw(id, false);
        wait(LEAST_WINDOW);
        scene.report(id, RIVAL);
        wait(1);
        scene.settle(id);
        _hasCredit(SOLVER, PRICE);
    }

    /// @dev It challenges itself as often as it likes in the window's last second, and uses up both sides' clocks.
    /// forge-config: default.fuzz.runs = 32
    function testFuzz_Attack_Stalling_AMergerBuysTenClocksAtMostAndBurnsAnEighthOfItsStakeForEach(uint8 extra)
        external
    {
        uint256 challenges = 1 + extra % 12;
        ClaimId id = _merge(RIVAL);
        _draw(id, false);
        wait(LEAST_WINDOW);
        uint256 due = time();
        for (uint256 i; i < challenges; ++i) {
            scene.challenge(id, RIVAL, 0);
        }
        for (uint256 dispute = 1; dispute < challenges; ++dispute) {
            scene.open(dispute, RIVAL, Verdict.Right);
        }
        vm.warp(scene.clockOf(challenges));
        scene.open(challenges, RIVAL, Verdict.Undecided);
        vm.warp(scene.clockOf(challenges) + 1);
        disputes.finish(challenges);
        scene.settle(id);
        eq(time() - due - 1, (challenges < 9 ? challenges + 1 : 10) * PERIOD);
        _hasBurned(challenges * MERGE_STAKE / 8);
    }

    /// @dev Next to nothing is staked behind the builder's own task, so its challenges are all but free.
    function test_Attack_Hostage_AParentThatIsSpunOutHoldsItsChildForNineClocksAndAnAppeal() external {
        scene.setWork(0, 0, 1);
        scene.link(1, 0, Need.Required, false);
        _start();
        (ClaimId parent, ClaimId child) = (scene.solve(0, BUILDER), scene.solve(1, SOLVER));
        _draw(child, false);
        wait(LEAST_WINDOW);
        for (uint256 i; i < 50; ++i) {
            scene.challenge(parent, BUILDER, 0);
        }
        wait(9 * PERIOD + 1);
        disputes.finish(50);
        scene.ripen(scene.appeal(parent, SOLVER));
        scene.settle(child);
        _hasStake(SOLVER, STAKED, 0);
        _hasCredit(SOLVER, PRICE);
    }

    function test_Attack_ForgottenJob_SeatsLeaveAsSoonAsTheLastResultSettles() external {
        scene.setResults(1, 0, 0, 0);
        _start();
        _ripen(scene.solve(TASKS - 1, SOLVER));
        audits.vacate(1, VERIFIER);
        _hasStake(VERIFIER, STAKED, 0);
        _hasCredit(BUILDER, ESCROW - PRICE);
    }

    /// @dev The stop finds a duty of each kind open, and the attacker has the first block after it to itself.
    function test_Attack_StoppedChain_AnHourCostsTheHonestNothingAndHidesNoCheat() external {
        _start();
        (ClaimId lie, ClaimId withheld) = (scene.solve(0, RIVAL), scene.solve(1, RIVAL));
        _draw(lie, false);
        _draw(withheld, false);
        wait(LEAST_WINDOW / 4);
        ClaimId leased = scene.lease(2, SOLVER);
        ClaimId audited = scene.solve(3, SOLVER);
        _draw(audited, true);
        wait(1);
        ClaimId undrawn = scene.solve(4, SOLVER);
        uint256 dispute = scene.challenge(undrawn, RIVAL, 0);

        wait(1 hours + 5 minutes);
        vm.roll(vm.getBlockNumber() + 2000);
        refusesAnyValue(MarketState.LeaseRunning.selector);
        scene.expire(leased, RIVAL);
        refusesAnyValue(Audits.NoSeed.selector);
        scene.draw(undrawn);
        refuses(Audits.NotOver.selector);
        audits.redraw(audited);
        refusesAnyValue(Disputes.ClockRunning.selector);
        disputes.finish(dispute);
        refuses(MarketState.StillChallengeable.selector);
        scene.settle(lie);

        scene.claim(leased);
        _draw(undrawn, false);
        scene.attest(audited, scene.drawn(audited), 1);
        scene.open(dispute, SOLVER, Verdict.Right);
        scene.convict(lie);
        scene.drop(withheld);
        _is(lie, Status.Convicted);
        _is(withheld, Status.Dropped);
        eq(scene.worth(SOLVER), STAKED + LANE_STAKE / 8);
        eq(scene.activeSeats(), 3);
    }

    function _start() private {
        scene.start();
        scene.enlist(SECOND);
        scene.enlist(THIRD);
        wait(SEATING_TIME);
    }

    function _merge(address merger) private returns (ClaimId) {
        scene.setWork(0, 1, uint48(MERGE_STAKE / RATE));
        _start();
        return scene.solve(0, merger);
    }

    /// @dev Finds a round in which chance picks the claim, or one in which it does not.
    function _draw(ClaimId id, bool isAudited) private returns (uint256 luck) {
        uint256 undrawn = vm.snapshotState();
        for (;; ++luck) {
            scene.draw(id, luck);
            if ((scene.sample(id) != 0 && !scene.auditOf(id).isOwn) == isAudited) return luck;
            vm.revertToState(undrawn);
        }
    }

    function _ripen(ClaimId id) private {
        _draw(id, false);
        scene.ripenDrawn(id);
    }

    function _dropAsNodesDo(ClaimId id) private {
        wait(LEAST_WINDOW / 4);
        scene.report(id, VERIFIER);
        scene.report(id, SECOND);
        _is(id, Status.Dropped);
    }

    /// @dev With a hundred times the honest weight, it drops a claim that was served, and claims the same roots.
    function _dropAndCopy() private returns (ClaimId id, ClaimId copy) {
        _start();
        scene.enlistWith(RIVAL, 299 * STAKED);
        scene.report(id = scene.solve(0, SOLVER), RIVAL);
        audits.conclude(id);
        copy = scene.rerunAlike(id, RIVAL);
    }
}
