// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";

import {Models} from "../../contracts/Models.sol";
import {Shares} from "../../contracts/Shares.sol";
import {deployed, eq, holds, vm} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @notice Work, claims, transfers, payments and withdrawals in any order, beside a plain model of who is owed what.
contract DividendsTest is Staged {
    struct Target {
        address addr;
        bytes4[] selectors;
    }

    uint32 private constant TASKS = 6;
    uint160 private constant FIRST = uint160(BUILDER);
    uint160 private constant LAST = uint160(STRANGER);

    IERC20 private token;
    Shares private shares;
    uint32 private done;
    bool private isClosed;
    uint256 private paid;
    /// @dev The model walks over every holder at each payment, which the contract cannot.
    mapping(address holder => uint256) private points;
    mapping(address holder => uint256) private taken;

    function setUp() external {
        _deploy(TASKS);
        for (uint32 task; task < TASKS; ++task) {
            scene.setWork(task, 7 + 31 * task, EXPOSURE);
        }
        scene.setEquity(3333);
        scene.start();
        token = scene.token();
        address template = deployed("Shares", abi.encode(market, token, 18));
        Models models = Models(deployed("Models", abi.encode(template, market)));
        vm.prank(BUILDER);
        shares = models.open(1, 0, 1111);
        vm.prank(HOLDER);
        token.approve(address(shares), type(uint256).max);
        _solve(SOLVER, false);
    }

    function targetContracts() external view returns (address[] memory targets) {
        targets = new address[](1);
        targets[0] = address(this);
    }

    function targetSelectors() external view returns (Target[] memory targets) {
        targets = new Target[](1);
        targets[0] = Target(address(this), new bytes4[](1));
        targets[0].selectors[0] = this.step.selector;
    }

    function step(uint256 seed) external {
        uint256 luck = uint256(keccak256(abi.encode(seed, paid, done, shares.totalSupply())));
        (address one, address other) = (_account(luck >> 8), _account(luck >> 24));
        (uint256 kind, uint256 size) = (luck % 32, luck >> 40);
        if (kind < 2) _solve(address(FIRST + uint160(size % 3)), size % 5 == 0);
        else if (kind < 8) _claim(one, other, size % (shares.claimable(one) + 1));
        else if (kind < 16) _transfer(one, other, size % (shares.balanceOf(one) + 1));
        else if (kind < 24) _pay(size % 10 ** (1 + size % 7), kind < 20);
        else if (isClosed) _withdraw(one);
        else if (done == TASKS) _close();
    }

    function invariant_Promise3_NoHolderGetsMoreThanItsPartAndAllThatIsOwedIsHeld() public view {
        (uint256 owed, uint256 earned) = (0, shares.totalSupply());
        for (uint160 each = FIRST; each <= LAST; ++each) {
            address holder = address(each);
            eq(taken[holder] + shares.revenueOf(holder), points[holder] / shares.earnedSupply());
            owed += shares.revenueOf(holder);
            earned += shares.claimable(holder);
        }
        eq(earned, shares.earnedSupply());
        eq(shares.withdrawn() + token.balanceOf(address(shares)), paid);
        vm.assertLe(owed, token.balanceOf(address(shares)));
    }

    /// @notice Everything can be got out, but for under one of the token's smallest units for each holder.
    function afterInvariant() public {
        if (!isClosed) _close();
        for (uint160 each = FIRST; each <= LAST; ++each) {
            _claim(address(each), address(each), shares.claimable(address(each)));
            _withdraw(address(each));
        }
        invariant_Promise3_NoHolderGetsMoreThanItsPartAndAllThatIsOwedIsHeld();
        eq(shares.totalSupply(), shares.earnedSupply());
        vm.assertLe(token.balanceOf(address(shares)), LAST - FIRST);
    }

    /// @dev The invariant says little unless the steps get as far as withdrawals by those who earned nothing.
    function test_Promise3_TheStepsReachWithdrawalsAndNothingGetsStuck() external {
        for (uint256 i; i < 300; ++i) {
            this.step(i);
        }
        holds(taken[STRANGER] > 0 && taken[SOLVER] > 0);
        afterInvariant();
    }

    function _solve(address solver, bool isFalse) private {
        if (done == TASKS) return;
        if (isFalse) {
            // A new account each time, as a conviction bars it from the job.
            address cheat = address(uint160(0x1000 + disputes.disputeCount()));
            scene.endow(cheat, STAKED);
            return scene.convict(scene.solve(done, cheat));
        }
        scene.ripen(scene.solve(done, solver));
        ++done;
    }

    function _close() private {
        scene.close();
        isClosed = true;
    }

    function _claim(address earner, address to, uint256 amount) private {
        vm.prank(earner);
        shares.claim(to, amount);
        points[to] += amount * paid;
    }

    function _transfer(address from, address to, uint256 amount) private {
        vm.prank(from);
        shares.transfer(to, amount);
    }

    function _pay(uint256 amount, bool isPlain) private {
        vm.prank(HOLDER);
        if (isPlain) token.transfer(address(shares), amount);
        else shares.pay(amount, 0);
        paid += amount;
        for (uint160 each = FIRST; each <= LAST; ++each) {
            points[address(each)] += shares.balanceOf(address(each)) * amount;
        }
    }

    function _withdraw(address holder) private {
        uint256 before = token.balanceOf(holder);
        vm.prank(holder);
        shares.withdraw(holder);
        taken[holder] += token.balanceOf(holder) - before;
    }

    function _account(uint256 luck) private pure returns (address) {
        return address(FIRST + uint160(luck % (LAST - FIRST + 1)));
    }
}
