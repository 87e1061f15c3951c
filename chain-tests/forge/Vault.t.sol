// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {IERC20Errors} from "@openzeppelin/contracts/interfaces/draft-IERC6093.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";

import {Vault} from "../../contracts/Vault.sol";
import {deployed, eq, holds, refuses, time, vm, wait} from "./support/Checks.sol";
import {OddToken} from "./support/Fakes.sol";
import "./support/Values.sol";

/// @dev The test contract stands in for the market, and owns a stake of 100.
contract VaultTest {
    OddToken private token;
    Vault private vault;

    function setUp() external {
        token = OddToken(vm.deployCode("Fakes.sol:OddToken", abi.encode(this, 1000)));
        vault = Vault(deployed("Vault", abi.encode(token, 18, EXIT_DELAY, this, 1, 2, 3, 4)));
        token.approve(address(vault), type(uint256).max);
        vault.stake(100);
    }

    function test_StakeIsBackedByTokens() external {
        _hasStake(100, 0, 0);
        eq(token.balanceOf(address(vault)), 100);
        vm.expectRevert(abi.encodeWithSelector(IERC20Errors.ERC20InsufficientAllowance.selector, vault, 0, 1));
        vm.prank(STRANGER);
        vault.stake(1);
    }

    function test_StakeLeavesOnlyAfterTheDelayAndOnlyOnce() external {
        vault.requestExit(40);
        _hasStake(60, 0, 40);
        wait(EXIT_DELAY - 1);
        refuses(Vault.ExitPending.selector, time() + 1);
        vault.exit();

        wait(1);
        vault.exit();
        vault.exit();
        _hasStake(60, 0, 0);
        vault.withdraw(RIVAL);
        vault.withdraw(RIVAL);
        eq(token.balanceOf(RIVAL), 40);
    }

    function test_ASecondRequestRestartsTheDelay() external {
        vault.requestExit(40);
        wait(EXIT_DELAY);
        vault.requestExit(10);
        refuses(Vault.ExitPending.selector, time() + EXIT_DELAY);
        vault.exit();
        _hasStake(50, 0, 50);
    }

    function test_Promise8_LockedStakeCannotLeaveAndLeavingStakeCannotBeLocked() external {
        vault.lock(address(this), 70);
        refuses(Vault.NotEnoughStake.selector, 30, 31);
        vault.requestExit(31);
        vault.requestExit(30);
        refuses(Vault.NotEnoughStake.selector, 0, 1);
        vault.lock(address(this), 1);
        vault.unlock(address(this), 20);
        _hasStake(20, 50, 30);
    }

    function test_SeizedAndBurnedTokensStayInTheVault() external {
        vault.lock(address(this), 70);
        vault.seize(address(this), 50);
        vault.burn(20);
        _hasStake(30, 20, 0);
        eq(vault.pool(), 30);
        eq(vault.burned(), 20);
        eq(token.balanceOf(address(vault)), 100);
    }

    function test_ABondGoesBackToTheStakeOrToItsOwnersCredit() external {
        vault.setPayee(RIVAL);
        holds(vault.covers(address(this), 100) && !vault.covers(address(this), 101));
        vault.takeBond(address(this), STRANGER, 30, true);
        vault.takeBond(STRANGER, address(this), 7, false);
        _hasStake(70, 0, 0);
        eq(token.balanceOf(address(vault)), 107);

        vault.returnBond(address(this), 30, true);
        vault.returnBond(address(this), 7, false);
        _hasStake(100, 0, 0);
        eq(vault.credits(address(this)), 7);
        eq(vault.pool(), 0);
    }

    function test_AWorkerCannotWithdrawAndCanBeDismissed() external {
        vault.setWorker(RIVAL, true);
        holds(vault.worksFor(RIVAL, address(this)) && !vault.worksFor(address(this), RIVAL));
        _earn(50);
        vm.prank(RIVAL);
        vault.withdraw(RIVAL);
        eq(token.balanceOf(RIVAL), 0);
        refuses(Vault.NotEnoughStake.selector, 0, 1);
        vm.prank(RIVAL);
        vault.requestExit(1);

        vault.setWorker(RIVAL, false);
        holds(!vault.worksFor(RIVAL, address(this)));
    }

    function test_APayeeGetsEarningsButNeverStakeOrRefunds() external {
        vault.setPayee(RIVAL);
        _earn(50);
        vault.collect(address(this), 7);
        vault.refund(address(this), 7);
        vault.requestExit(100);
        wait(EXIT_DELAY);
        vault.exit();
        eq(vault.credits(RIVAL), 50);
        eq(vault.credits(address(this)), 107);

        vault.setPayee(address(0));
        _earn(3);
        eq(vault.credits(address(this)), 110);
    }

    function test_Promise3_ARefusedTransferKeepsTheCredit() external {
        token.setBlocked(address(this));
        _earn(50);
        refuses(OddToken.Blocked.selector);
        vault.withdraw(address(this));
        vault.withdraw(RIVAL);
        eq(token.balanceOf(RIVAL), 50);
    }

    function test_Promise3_ATokenCannotReenterADepositOrAWithdrawal() external {
        bytes[2] memory calls = [abi.encodeCall(Vault.withdraw, (RIVAL)), abi.encodeCall(Vault.stake, (0))];
        _earn(50);
        for (uint256 i; i < calls.length; ++i) {
            token.setCallback(address(vault), calls[i]);
            refuses(ReentrancyGuardTransient.ReentrancyGuardReentrantCall.selector);
            vault.stake(10);
            refuses(ReentrancyGuardTransient.ReentrancyGuardReentrantCall.selector);
            vault.withdraw(RIVAL);
        }
    }

    function _earn(uint256 amount) private {
        vault.collect(address(this), amount);
        vault.reward(address(this), amount);
    }

    function _hasStake(uint256 free, uint256 locked, uint256 exiting) private view {
        (uint256 actualFree, uint256 actualLocked, uint256 actualExiting,) = vault.stakes(address(this));
        eq(actualFree, free);
        eq(actualLocked, locked);
        eq(actualExiting, exiting);
    }
}
