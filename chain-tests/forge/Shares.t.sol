// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {IERC20Errors} from "@openzeppelin/contracts/interfaces/draft-IERC6093.sol";
import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";

import {MarketState} from "../../contracts/MarketState.sol";
import {Models} from "../../contracts/Models.sol";
import {Shares} from "../../contracts/Shares.sol";
import {ClaimId, Need, Standing} from "../../contracts/Types.sol";
import {deployed, eq, holds, refuses, vm} from "./support/Checks.sol";
import {OddToken} from "./support/Fakes.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

contract SharesTest is Staged {
    /// @dev The shares that the usual task makes.
    uint256 private constant TASK = uint256(WORK) * 1e18;

    OddToken private token;
    Models private models;
    Shares private shares;

    function setUp() external {
        _deploy(4, "Fakes.sol:OddToken");
        token = OddToken(address(scene.token()));
        models = Models(deployed("Models", abi.encode(deployed("Shares", abi.encode(market, token, 18)), market)));
        scene.setEquity(5000);
    }

    function test_SharesAreOpenedOnceByTheBuilderOnTermsThatFit() external {
        scene.start();
        refuses(Models.NotBuilder.selector, address(this));
        models.open(1, 0, 0);
        refuses(Models.NotBuilder.selector, BUILDER);
        _open(2, 0, 0);
        refuses(Models.OverTheWhole.selector);
        _open(1, 10_001, 0);
        refuses(Models.OverTheWhole.selector);
        _open(1, 0, 10_001);

        shares = _open(1, 700, 10_000);
        holds(models.sharesOf(1) == shares && keccak256(bytes(shares.symbol())) == keccak256("MODEL1"));
        eq(shares.royalty(), 700);
        eq(shares.founder(), 10_000);
        refuses(Models.AlreadyOpened.selector, address(shares));
        _open(1, 0, 0);
    }

    function test_Promise3_AnyoneOpensSharesThatAreOwedButSetsNoTerms() external {
        scene.start();
        ClaimId id = scene.solve(0, SOLVER);
        refuses(Models.NotBuilder.selector, address(this));
        models.open(1, 0, 0);
        scene.ripen(id);
        refuses(Models.NotBuilder.selector, address(this));
        models.open(1, 1, 0);
        refuses(Models.NotBuilder.selector, address(this));
        models.open(1, 0, 1);
        eq(models.open(1, 0, 0).claimable(SOLVER), TASK / 2);
    }

    function test_AJobPaidInTokensLeavesItsSharesToItsBuilder() external {
        scene.setEquity(0);
        scene.start();
        _work(0, SOLVER);
        refuses(Models.NotBuilder.selector, address(this));
        models.open(1, 0, 0);
        shares = _open(1, 500, 0);
        eq(shares.claimable(SOLVER), 0);
        eq(shares.claimable(BUILDER), TASK);
    }

    function testFuzz_EveryShareHasExactlyOneEarner(uint16 equity, uint16 founder, uint8 work) external {
        (equity, founder) = (equity % 10_001, founder % 10_001);
        scene.setEquity(equity);
        scene.setWork(0, work, EXPOSURE);
        _start(founder);
        _work(0, SOLVER);
        _work(1, RIVAL);
        _work(2, BUILDER);
        uint256 supply = uint256(work) * 1e18 + 2 * TASK;
        eq(shares.earnedSupply(), supply);
        eq(shares.founderShares() * 10_000, supply * founder);
        eq(shares.claimable(RIVAL) * 1e8, TASK * equity * (10_000 - founder));
        eq(shares.claimable(SOLVER) + shares.claimable(RIVAL) + shares.claimable(BUILDER), supply);
    }

    function test_OnlySettledWorkEarnsShares() external {
        _start(0);
        scene.drop(scene.solve(1, RIVAL));
        scene.expire(scene.lease(2, RIVAL), RIVAL);
        scene.convict(scene.solve(0, RIVAL));
        ClaimId rerun = scene.solve(0, SOLVER);
        eq(shares.earnedSupply(), 0);
        scene.ripen(rerun);
        eq(shares.claimable(SOLVER), TASK / 2);
        eq(shares.claimable(RIVAL), 0);
    }

    function test_Attack_Dilution_ABuilderCannotEarnSharesAtNoRateAndThenRaiseIt() external {
        scene.setRate(0);
        _start(0);
        _work(0, SOLVER);
        refuses(MarketState.RateFixed.selector);
        scene.raise(RATE, 0);
    }

    function test_AnEarnerClaimsInPartsForAnyoneAndNoMoreThanItEarned() external {
        _start(2000);
        _work(0, SOLVER);
        scene.hire(SOLVER, STRANGER);
        refuses(Shares.NotEarned.selector, uint256(0));
        _claim(STRANGER, STRANGER, 1);
        _claim(SOLVER, HOLDER, TASK / 10);
        refuses(Shares.NotEarned.selector, TASK * 3 / 10);
        _claim(SOLVER, SOLVER, TASK * 3 / 10 + 1);
        refuses(IERC20Errors.ERC20InvalidReceiver.selector, address(shares));
        _claim(SOLVER, address(shares), 1);
        eq(shares.balanceOf(HOLDER), TASK / 10);
        eq(shares.totalSupply(), TASK / 10);
    }

    function test_RevenueWaitsUntilTheSupplyIsFinalAndALateClaimMissesNone() external {
        _start(0);
        _pay(400, 0);
        _work(0, SOLVER);
        _claim(SOLVER, SOLVER, TASK / 2);
        ClaimId last = scene.solve(1, RIVAL);
        scene.close();
        refuses(Shares.JobUnfinished.selector, 1);
        _withdraw(SOLVER);

        scene.ripen(last);
        _pay(400, 0);
        eq(_withdraw(SOLVER), 200);
        eq(_withdraw(RIVAL), 0);
        _claim(RIVAL, RIVAL, TASK / 2);
        _claim(BUILDER, HOLDER, TASK);
        eq(_withdraw(RIVAL), 200);
        eq(_withdraw(HOLDER), 400);
        eq(token.balanceOf(address(shares)), 0);
    }

    function test_RevenueFollowsTransfersAndWhatCameBeforeStaysWithTheSender() external {
        _finish();
        _pay(1000, 0);
        _transfer(SOLVER, STRANGER, TASK / 10);
        _transfer(SOLVER, SOLVER, TASK / 10);
        // A plain transfer is revenue too.
        vm.prank(HOLDER);
        token.transfer(address(shares), 100);
        _transfer(STRANGER, RIVAL, TASK / 10);
        eq(_withdraw(SOLVER), 500 + 40);
        eq(_withdraw(STRANGER), 10);
        eq(_withdraw(RIVAL), 0);
        eq(_withdraw(BUILDER), 550);
        eq(_withdraw(SOLVER), 0);
        eq(token.balanceOf(STRANGER), 10);
    }

    function test_AWithdrawalRoundsDownAndKeepsTheRemainderForLater() external {
        _finish();
        for (uint256 i; i < 6; ++i) {
            _pay(1, 0);
            eq(_withdraw(SOLVER), i % 2);
        }
        eq(_withdraw(BUILDER), 3);
    }

    function test_APayerPaysForAnInferenceOnceAndNobodyElseCanUseThatUp() external {
        _finish();
        vm.prank(RIVAL);
        token.approve(address(shares), 1);
        vm.prank(RIVAL);
        shares.pay(1, 7);
        _pay(30, 7);
        eq(shares.paidFor(HOLDER, 7), 30);
        refuses(Shares.AlreadyPaid.selector, 7);
        _pay(30, 7);
        _pay(30, 8);
        eq(shares.revenue(), 61);
    }

    function test_Promise3_WithNoSettledWorkWhatWasPaidGoesToTheBuilder() external {
        _start(0);
        _pay(90, 0);
        scene.close();
        refuses(Shares.NoWorkSettled.selector);
        _pay(1, 0);
        eq(_withdraw(SOLVER), 0);
        eq(_withdraw(BUILDER), 90);
        eq(_withdraw(BUILDER), 0);
    }

    function test_OnlyWhatArrivesOfATokenWithAFeeIsSharedOut() external {
        _finish();
        token.setFee(10);
        _pay(110, 0);
        eq(_withdraw(SOLVER), 50);
        eq(_withdraw(BUILDER), 50);
    }

    function test_SharesStillMoveIfTheTokensBalancesShrink() external {
        _finish();
        _pay(100, 0);
        _transfer(SOLVER, RIVAL, 0);
        vm.prank(address(shares));
        token.transfer(STRANGER, 40);
        _transfer(SOLVER, RIVAL, TASK / 2);
        eq(_withdraw(SOLVER), 50);
    }

    function test_Attack_Reentry_ATokenThatCallsOutCannotHaveRevenueCountedTwice() external {
        _finish();
        _pay(100, 0);
        token.setCallback(address(shares), abi.encodeCall(IERC20.transfer, (RIVAL, 0)));
        refuses(ReentrancyGuardTransient.ReentrancyGuardReentrantCall.selector);
        _withdraw(SOLVER);
        token.setCallback(address(shares), abi.encodeCall(Shares.withdraw, (RIVAL)));
        refuses(ReentrancyGuardTransient.ReentrancyGuardReentrantCall.selector);
        _withdraw(SOLVER);
    }

    function test_TheLargestTasksAndTheMostRevenueOverflowNothing() external {
        scene.setRate(0);
        scene.setWork(0, type(uint48).max, type(uint48).max);
        _start(0);
        _work(0, SOLVER);
        scene.close();
        uint256 most = shares.MAX_REVENUE();
        holds(type(uint256).max / most >= type(uint80).max * shares.SHARES_PER_WORK());

        token = OddToken(vm.deployCode("Fakes.sol:OddToken", abi.encode(HOLDER, 2 * most)));
        models = Models(deployed("Models", abi.encode(deployed("Shares", abi.encode(market, token, 18)), market)));
        _approve(shares = _open(1, 0, 0));
        _pay(most, 0);
        refuses(Shares.TooMuchRevenue.selector);
        _pay(1, 0);
        vm.prank(HOLDER);
        token.transfer(address(shares), most);
        _claim(SOLVER, SOLVER, shares.claimable(SOLVER));
        eq(_withdraw(SOLVER), most / 2);
    }

    /// @dev Void work earns shares only as far as a quarter of the convicted stake goes.
    function test_Attack_ForcedReruns_MintFewerSharesThanTheyBurnAtTheJobsPrice() external {
        scene.setEquity(10_000);
        scene.setWork(0, 1, 32 + 5 * WORK);
        scene.link(1, 0, Need.Required, false);
        _start(0);
        // A solver at fault earns nothing for void work, so an accomplice throws the dispute.
        ClaimId thrown = scene.solve(0, RIVAL);
        ClaimId voided = scene.solve(1, SOLVER);
        scene.convict(thrown);
        scene.affirm(thrown);
        scene.ripen(voided);
        _is(voided, Standing.Void);
        _work(0, SOLVER);
        _work(1, SOLVER);

        uint256 extra = shares.claimable(SOLVER) / 1e18 - (1 + WORK);
        eq(extra, WORK);
        vm.assertLe(5 * extra * RATE, 2 * vault.burned());
    }

    function test_Attack_ABuilderWhoSolvesItsOwnJobTakesNothingFromWorkDoneByOthers() external {
        _start(0);
        _work(0, SOLVER);
        for (uint32 task = 1; task < 4; ++task) {
            _work(task, BUILDER);
        }
        // As if four strangers had done a task each.
        eq(shares.claimable(SOLVER) * 8, shares.earnedSupply());
    }

    function _start(uint16 founder) private {
        scene.start();
        _approve(shares = _open(1, 0, founder));
    }

    /// @dev A finished job, of which the solver and the builder hold half each.
    function _finish() private {
        _start(0);
        _work(0, SOLVER);
        scene.close();
        _claim(SOLVER, SOLVER, TASK / 2);
        _claim(BUILDER, BUILDER, TASK / 2);
    }

    function _open(uint256 job, uint16 royalty, uint16 founder) private returns (Shares) {
        vm.prank(BUILDER);
        return models.open(job, royalty, founder);
    }

    function _work(uint32 task, address solver) private {
        scene.ripen(scene.solve(task, solver));
    }

    function _approve(Shares spender) private {
        vm.prank(HOLDER);
        token.approve(address(spender), type(uint256).max);
    }

    function _pay(uint256 amount, uint256 inference) private {
        vm.prank(HOLDER);
        shares.pay(amount, inference);
    }

    function _claim(address earner, address to, uint256 amount) private {
        vm.prank(earner);
        shares.claim(to, amount);
    }

    function _transfer(address from, address to, uint256 amount) private {
        vm.prank(from);
        shares.transfer(to, amount);
    }

    function _withdraw(address holder) private returns (uint256) {
        vm.prank(holder);
        return shares.withdraw(holder);
    }
}
