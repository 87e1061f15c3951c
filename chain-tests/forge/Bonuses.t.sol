// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Bonuses} from "../../contracts/Bonuses.sol";
import {ClaimId, Need} from "../../contracts/Types.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {Units} from "../../contracts/libraries/Units.sol";
import "./support/Backed.sol";
import {deployed, eq, holds, refuses, time, vm, wait} from "./support/Checks.sol";

address constant FUNDER = FINDER;
uint128 constant POOL = 10_000;
uint16 constant HALF = 5000;
uint32 constant SCHEDULE = 100 days;

interface ITakesFees {
    function setFee(uint256 fee) external;
}

/// @dev Every test starts from a new pool that adds half, and an open job of two tasks.
contract BonusesTest is Backed {
    Bonuses private bonuses;

    function setUp() external {
        _open(".forge/out/Token.sol/Token.json");
        _create(POOL, HALF, SCHEDULE);
    }

    function testFuzz_TheBonusTapersToNothing(uint32 earlier, uint32 more) external {
        eq(bonuses.bonusOn(1, 2000), 1000);
        wait(earlier %= SCHEDULE);
        uint256 bonus = bonuses.bonusOn(1, 2000);
        eq(bonus, uint256(1000) * (SCHEDULE - earlier) / SCHEDULE);
        wait(more);
        vm.assertLe(bonuses.bonusOn(1, 2000), uint256(earlier) + more < SCHEDULE ? bonus : 0);
    }

    function test_SolversShareANamedJobsBonusByWorkAtThePartOfTheDayItWasNamed() external {
        _name(2 * WORK);
        wait(10 days);
        scene.ripen(scene.solve(0, SOLVER));
        scene.ripen(scene.solve(1, RIVAL));
        scene.close();
        vm.prank(RIVAL);
        vault.setPayee(STRANGER);
        eq(bonuses.pay(1, 1, SOLVER), 500);
        bonuses.pay(1, 1, RIVAL);
        eq(token.balanceOf(SOLVER), STAKED + 500);
        eq(token.balanceOf(STRANGER), 500);
        eq(_reclaim(), POOL - 1000);
    }

    function test_APromiseOutlastsThePoolAndWhatIsNotEarnedGoesBack() external {
        _name(2 * WORK);
        scene.ripen(scene.solve(0, SOLVER));
        scene.convict(scene.solve(1, RIVAL));
        audits.conclude(market.latest(1, 1));
        eq(_reclaim(), POOL - 1000);
        scene.close();
        refuses(Bonuses.NothingOwed.selector, RIVAL);
        bonuses.pay(1, 1, RIVAL);
        bonuses.finalise(1, 1);
        bonuses.finalise(1, 1);
        eq(_reclaim(), 500);
        eq(bonuses.pay(1, 1, SOLVER), 500);
        refuses(Bonuses.NothingOwed.selector, SOLVER);
        bonuses.pay(1, 1, SOLVER);
    }

    function test_ABackedWorkersBonusIsIncomeOfItsDeal() external {
        _strike(CUT, 0);
        _name(2 * WORK);
        scene.ripen(_solve(0));
        scene.close();
        bonuses.pay(1, 1, address(deal));
        eq(_withdraw(SPONSOR), 300);
        eq(_withdraw(OPERATOR), 1200);
    }

    function test_Attack_ShamJob_AJobThatIsNotNamedEarnsNothing() external {
        uint256 worth = _worth(BUILDER);
        _workAlone();
        refuses(Bonuses.NotFunder.selector, BUILDER);
        vm.prank(BUILDER);
        bonuses.nameJob(1, 1, WORK, RATE);
        refuses(Bonuses.NotNamed.selector, 1);
        bonuses.pay(1, 1, BUILDER);
        eq(_worth(BUILDER), worth + ESCROW);
    }

    function test_Attack_ShamJob_AFunderWhoNamesItsOwnGetsOnlyItsOwnTokensBack() external {
        uint256 worth = _worth(BUILDER);
        vm.prank(BUILDER);
        token.approve(address(bonuses), POOL);
        vm.prank(BUILDER);
        bonuses.create(POOL, HALF, SCHEDULE);
        vm.prank(BUILDER);
        bonuses.nameJob(2, 1, 2 * WORK, RATE);
        _workAlone();
        eq(bonuses.pay(2, 1, BUILDER), 1000);
        wait(SCHEDULE);
        vm.prank(BUILDER);
        bonuses.reclaim(2, BUILDER);
        eq(_worth(BUILDER), worth + ESCROW);
        eq(token.balanceOf(address(bonuses)), POOL);
    }

    function test_Attack_InflatedJob_ARaiseOrMoreWorkAddsNothingToABonus() external {
        _name(WORK);
        scene.raise(5 * RATE, 0);
        _workAlone();
        eq(bonuses.pay(1, 1, BUILDER), 500);
    }

    function test_Attack_CheapWork_AJobThatHasBeenRaisedCannotBeNamed() external {
        scene.raise(5 * RATE, 0);
        refuses(Bonuses.JobRaised.selector, uint256(1));
        _name(WORK);
    }

    /// @dev Its accomplice throws a dispute over a parent. It takes the bounty, and is paid twice for the child.
    function test_Attack_ForcedRerun_RerunsShareTheBonusAndCostMoreThanTheyBring() external {
        scene.link(1, 0, Need.Required, false);
        scene.start();
        vm.prank(FUNDER);
        bonuses.nameJob(1, 2, 2 * WORK, RATE);
        uint256 worth = _worth(RIVAL) + _worth(SOLVER);
        (ClaimId parent, ClaimId child) = (scene.solve(0, SOLVER), scene.solve(1, RIVAL));
        scene.open(scene.challenge(parent, RIVAL, 0), SOLVER, Verdict.Wrong);
        scene.affirm(parent);
        scene.ripen(child);
        scene.ripen(scene.solve(0, RIVAL));
        scene.ripen(scene.solve(1, RIVAL));
        scene.close();
        eq(market.settledWork(2, RIVAL), 3 * WORK);
        eq(bonuses.pay(1, 2, RIVAL), 1000);
        holds(_worth(RIVAL) + _worth(SOLVER) < worth);
    }

    function testFuzz_APoolPaysOutJustWhatItTookIn(uint256 luck, uint16 work, uint8 rate) external {
        for (uint32 task; task < 2; ++task) {
            scene.setWork(task, uint48(1 + (luck >> 8 * task) % 251), EXPOSURE);
        }
        scene.addTasks(1);
        scene.start();
        wait((luck >> 16) % 20 days);
        vm.prank(FUNDER);
        bonuses.nameJob(1, 2, 3 + work % 900, 1 + rate % RATE);
        address[3] memory solvers = [SOLVER, RIVAL, BUILDER];
        for (uint32 task; task < 3; ++task) {
            scene.ripen(scene.solve(task, solvers[task]));
        }
        scene.close();

        (uint256 promised,,,,) = bonuses.grants(1, 2);
        uint256 paid;
        for (uint256 i; i < 3; ++i) {
            paid += bonuses.pay(1, 2, solvers[(i + (luck >> 64)) % 3]);
        }
        vm.assertLe(paid, promised);
        eq(paid + _reclaim(), POOL);
        eq(token.balanceOf(address(bonuses)), 0);
    }

    function test_BadSchedulesAreRefused() external {
        _refusesSchedule(0, HALF, SCHEDULE);
        _refusesSchedule(POOL, 0, SCHEDULE);
        _refusesSchedule(POOL, HALF + 1, SCHEDULE);
        _refusesSchedule(POOL, HALF, 0);
        _refusesSchedule(POOL, HALF, 4 * 365 days + 1);
    }

    function test_ATokenThatTakesAFeeIsRefused() external {
        _open("Fakes.sol:OddToken");
        ITakesFees(address(token)).setFee(1);
        refuses(Units.InexactTransfer.selector, POOL, POOL - 1);
        _create(POOL, HALF, SCHEDULE);
    }

    function test_OnlyAnOpenJobIsNamedAndOnceWithinItsRateAndThePool() external {
        refuses(Bonuses.JobNotOpen.selector, 2);
        vm.prank(FUNDER);
        bonuses.nameJob(1, 2, WORK, RATE);
        refuses(Bonuses.AboveTheJobsRate.selector, RATE);
        vm.prank(FUNDER);
        bonuses.nameJob(1, 1, WORK, RATE + 1);
        refuses(Bonuses.NoBonus.selector);
        _name(0);
        refuses(Bonuses.NotEnoughInPool.selector, POOL, POOL + 5);
        _name(2001);
        _name(2000);
        refuses(Bonuses.AlreadyNamed.selector, 1);
        _name(1);
        scene.close();
        refuses(Bonuses.JobNotOpen.selector, 1);
        _name(1);
    }

    function test_NothingLeavesBeforeItsTime() external {
        _name(WORK);
        scene.ripen(scene.solve(0, SOLVER));
        refuses(Bonuses.JobUnfinished.selector, 1);
        bonuses.pay(1, 1, SOLVER);
        refuses(Bonuses.PoolRunning.selector, time() - WINDOW - 1 + SCHEDULE);
        vm.prank(FUNDER);
        bonuses.reclaim(1, FUNDER);
        wait(SCHEDULE);
        refuses(Bonuses.NotFunder.selector, address(this));
        bonuses.reclaim(1, FUNDER);
    }

    function _open(string memory tokenArtifact) private {
        _deployBackings(2, tokenArtifact);
        bonuses = Bonuses(deployed("Bonuses", abi.encode(vault, market)));
        vm.prank(FUNDER);
        token.approve(address(bonuses), type(uint256).max);
        scene.start();
    }

    function _create(uint128 amount, uint16 firstPart, uint32 duration) private {
        vm.prank(FUNDER);
        bonuses.create(amount, firstPart, duration);
    }

    function _refusesSchedule(uint128 amount, uint16 firstPart, uint32 duration) private {
        refuses(Bonuses.BadSchedule.selector);
        _create(amount, firstPart, duration);
    }

    function _name(uint80 work) private {
        vm.prank(FUNDER);
        bonuses.nameJob(1, 1, work, RATE);
    }

    function _reclaim() private returns (uint256) {
        wait(SCHEDULE);
        vm.prank(FUNDER);
        return bonuses.reclaim(1, FUNDER);
    }

    /// @dev The builder pays itself for the whole job.
    function _workAlone() private {
        scene.ripen(scene.solve(0, BUILDER));
        scene.ripen(scene.solve(1, BUILDER));
        scene.close();
    }

    function _worth(address owner) private view returns (uint256) {
        return token.balanceOf(owner) + vault.credits(owner) + scene.free(owner) + scene.locked(owner);
    }
}
