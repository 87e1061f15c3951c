// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";

/// @notice A fixed-supply token, for deployments that do not use an existing ERC-20.
contract Token is ERC20 {
    constructor(address holder, uint256 supply) ERC20("Assay", "ASY") {
        _mint(holder, supply);
    }
}
