// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

/// @notice Converts between amounts, which have 18 decimals whatever the token, and the token's own units.
/// @dev So a rate can be far below what the token can transfer. `unit` is the amount that its smallest transfer moves.
library Units {
    using SafeERC20 for IERC20;

    uint8 internal constant DECIMALS = 18;

    error TooManyDecimals(uint8 decimals);
    error InexactTransfer(uint256 sent, uint256 received);

    function unitOf(uint8 decimals) internal pure returns (uint256) {
        if (decimals > DECIMALS) revert TooManyDecimals(decimals);
        return 10 ** (DECIMALS - decimals);
    }

    /// @notice For what comes in, so that nobody is credited with more than it paid.
    function roundUp(uint256 amount, uint256 unit) internal pure returns (uint256) {
        return Math.ceilDiv(amount, unit) * unit;
    }

    /// @notice For what goes out, so that nobody takes more than it is owed.
    function roundDown(uint256 amount, uint256 unit) internal pure returns (uint256) {
        return amount - amount % unit;
    }

    function heldBy(IERC20 token, uint256 unit, address account) internal view returns (uint256) {
        return token.balanceOf(account) * unit;
    }

    // Each of these takes an amount that its caller has rounded and booked.

    /// @notice Refuses a token that delivers less than was sent, as the books would then be short.
    function pull(IERC20 token, uint256 unit, address from, uint256 amount) internal {
        uint256 held = heldBy(token, unit, address(this));
        move(token, unit, from, address(this), amount);
        uint256 received = heldBy(token, unit, address(this)) - held;
        if (received != amount) revert InexactTransfer(amount, received);
    }

    /// @dev Some tokens refuse a transfer of nothing, so none is made.
    function move(IERC20 token, uint256 unit, address from, address to, uint256 amount) internal {
        if (amount != 0) token.safeTransferFrom(from, to, amount / unit);
    }

    function send(IERC20 token, uint256 unit, address to, uint256 amount) internal {
        if (amount != 0) token.safeTransfer(to, amount / unit);
    }

    function allow(IERC20 token, uint256 unit, address spender, uint256 amount) internal {
        token.forceApprove(spender, amount / unit);
    }
}
