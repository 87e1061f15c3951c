// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {Address} from "@openzeppelin/contracts/utils/Address.sol";

import {Vault} from "./Vault.sol";
import {Units} from "./libraries/Units.sol";

/// @notice The account of one deal: it owns the stake in the vault, and holds what that earns. `Backings` has the rules.
/// @dev Each deal's is a clone, so the tokens of two deals never mix.
contract Backing {
    using Units for IERC20;

    address public immutable backings = msg.sender;

    error NotBackings(address caller);

    modifier onlyBackings() {
        if (msg.sender != backings) revert NotBackings(msg.sender);
        _;
    }

    function stake(Vault vault, uint128 amount) external onlyBackings {
        vault.token().allow(vault.unit(), address(vault), amount);
        vault.stake(amount);
    }

    function pay(Vault vault, address to, uint256 amount) external onlyBackings {
        if (vault.credits(address(this)) > 0) vault.withdraw(address(this));
        vault.token().send(vault.unit(), to, amount);
    }

    function run(address target, bytes calldata data) external onlyBackings {
        Address.functionCall(target, data);
    }
}
