// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Backing} from "../../contracts/Backing.sol";
import {Backings} from "../../contracts/Backings.sol";
import {Bonuses} from "../../contracts/Bonuses.sol";
import {Campaign, Charter} from "../../contracts/Campaign.sol";
import {Campaigns} from "../../contracts/Campaigns.sol";
import {Vault} from "../../contracts/Vault.sol";
import {Units} from "../../contracts/libraries/Units.sol";
import {deployed, eq, refuses, time, vm, wait} from "./support/Checks.sol";
import {Stablecoin} from "./support/Stablecoin.sol";
import "./support/Values.sol";

/// @dev The token has 6 decimals. The test contract holds all of it, and stands in for the market.
contract UnitsTest {
    uint128 private constant UNIT = 1e12;
    uint256 private constant SUPPLY = 1e18;

    Stablecoin private token;
    Vault private vault;

    function setUp() external {
        token = new Stablecoin(address(this), SUPPLY);
        vault = deployVault(6);
        token.approve(address(vault), type(uint256).max);
    }

    function deployVault(uint8 decimals) public returns (Vault) {
        return Vault(deployed("Vault", abi.encode(token, decimals, EXIT_DELAY, this, this, this, this, this)));
    }

    function test_ATokenHasUpTo18Decimals() external {
        eq(deployVault(0).unit(), 1e18);
        eq(deployVault(18).unit(), 1);
        refuses(Units.TooManyDecimals.selector, 19);
        this.deployVault(19);
    }

    function testFuzz_TheVaultHoldsExactlyWhatItOwes(uint64 staked, uint64 escrow, uint64 bond, uint64 pay) external {
        vault.stake(staked);
        vault.collect(address(this), escrow);
        vault.takeBond(SOLVER, address(this), bond, false);
        uint256 paid = pay % (uint256(escrow) + 1);
        vault.reward(SOLVER, paid);
        vm.prank(SOLVER);
        vault.withdraw(SOLVER);
        vault.withdraw(address(this));

        eq(token.balanceOf(SOLVER) * UNIT + vault.credits(SOLVER), paid);
        vm.assertLe(vault.credits(SOLVER), UNIT - 1);
        uint256 spent = (SUPPLY - token.balanceOf(address(this))) * UNIT - vault.credits(address(this));
        eq(spent, uint256(staked) + escrow + bond);
        uint256 credits = vault.credits(SOLVER) + vault.credits(address(this));
        eq(token.balanceOf(address(vault)) * UNIT, staked + vault.pool() + credits);
    }

    function test_PaymentsTooSmallToTransferAddUp() external {
        vault.collect(address(this), UNIT);
        for (uint256 i; i < 4; ++i) {
            eq(token.balanceOf(SOLVER), 0);
            vault.reward(SOLVER, UNIT / 4);
            vm.prank(SOLVER);
            vault.withdraw(SOLVER);
        }
        eq(token.balanceOf(SOLVER), 1);
    }

    function test_Promise3_ABlockedAccountIsStillCreditedAndHoldsUpNobody() external {
        vault.collect(address(this), 5 * UNIT);
        token.setBlocked(SOLVER, true);
        vault.reward(SOLVER, 2 * UNIT);
        vault.reward(RIVAL, 3 * UNIT);
        vm.expectRevert(abi.encodeWithSignature("Error(string)", "account is on the block list"));
        vm.prank(SOLVER);
        vault.withdraw(SOLVER);
        vm.prank(RIVAL);
        vault.withdraw(RIVAL);
        eq(token.balanceOf(RIVAL), 3);

        token.setBlocked(SOLVER, false);
        vm.prank(SOLVER);
        vault.withdraw(SOLVER);
        eq(token.balanceOf(SOLVER), 2);
    }

    function test_ADealStakesWholeUnitsAndKeepsWhatItCannotSendYet() external {
        Backings backings = Backings(deployed("Backings", abi.encode(vault, address(0))));
        token.approve(address(backings), type(uint256).max);
        Backing deal = backings.offer(SOLVER, 9 * UNIT + 1, 2500, 0, 1 days);
        backings.raiseLimit(deal, 1);
        eq(backings.dealOf(deal).limit, 11 * UNIT);
        eq(token.balanceOf(address(vault)), 11);

        // The sponsor has a quarter of 2.5 units, and then of 4.
        _earn(address(deal), 5 * UNIT / 2);
        eq(backings.withdraw(deal, RIVAL), 0);
        vm.prank(SOLVER);
        eq(backings.withdraw(deal, SOLVER), UNIT);
        _earn(address(deal), 3 * UNIT / 2);
        backings.withdraw(deal, RIVAL);
        vm.prank(SOLVER);
        backings.withdraw(deal, SOLVER);
        eq(token.balanceOf(RIVAL), 1);
        eq(token.balanceOf(SOLVER), 3);
    }

    function test_APoolTakesAndPromisesWholeUnits() external {
        Bonuses bonuses = Bonuses(deployed("Bonuses", abi.encode(vault, this)));
        token.approve(address(bonuses), type(uint256).max);
        bonuses.create(6 * UNIT + 1, 5000, 1 days);
        eq(bonuses.bonusOn(1, 5 * UNIT), 2 * UNIT);
        wait(1 days);
        eq(bonuses.reclaim(1, RIVAL), 7 * UNIT);
        eq(token.balanceOf(RIVAL), 7);
    }

    function test_ACampaignsGoalAndPledgesAreWholeUnits() external {
        address template = deployed("Campaign", abi.encode(token, vault, this, this));
        Campaigns campaigns = Campaigns(deployed("Campaigns", abi.encode(template)));
        Charter memory charter;
        (charter.organiser, charter.closesAt, charter.terms.results) = (address(this), uint40(time() + 1), 1);
        charter.goal = 10 * UNIT + 1;
        refuses(Campaign.GoalNotWhole.selector, UNIT);
        campaigns.start(charter);
        charter.goal = 10 * UNIT;
        Campaign campaign = campaigns.start(charter);
        token.approve(address(campaign), type(uint256).max);

        campaign.pledge(2 * UNIT + 1);
        campaign.unpledge(SOLVER);
        eq(token.balanceOf(SOLVER), 3);
        campaign.pledge(4 * UNIT);
        _earn(address(campaign), 3 * UNIT / 2);
        wait(2);
        campaign.refund(RIVAL);
        eq(token.balanceOf(RIVAL), 5);
        eq(vault.credits(address(campaign)), UNIT / 2);
    }

    function _earn(address owner, uint256 amount) private {
        vault.collect(address(this), amount);
        vault.reward(owner, amount);
    }
}
