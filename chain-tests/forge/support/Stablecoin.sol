// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

/// @notice A token with the habits of real stablecoins: 6 decimals, no return values, a block list, no change to an
/// allowance that is not zero, and no transfer of nothing. The Python tests deploy it too.
contract Stablecoin {
    string public constant symbol = "USDX";
    uint8 public constant decimals = 6;

    uint256 public totalSupply;
    mapping(address holder => uint256) public balanceOf;
    mapping(address holder => mapping(address spender => uint256)) public allowance;
    mapping(address account => bool) private _isBlocked;

    constructor(address holder, uint256 supply) {
        balanceOf[holder] = totalSupply = supply;
    }

    function setBlocked(address account, bool isBlocked) external {
        _isBlocked[account] = isBlocked;
    }

    function approve(address spender, uint256 amount) external {
        require(amount == 0 || allowance[msg.sender][spender] == 0);
        allowance[msg.sender][spender] = amount;
    }

    function transfer(address to, uint256 amount) external {
        _move(msg.sender, to, amount);
    }

    function transferFrom(address from, address to, uint256 amount) external {
        allowance[from][msg.sender] -= amount;
        _move(from, to, amount);
    }

    function _move(address from, address to, uint256 amount) private {
        require(amount != 0);
        require(!_isBlocked[from] && !_isBlocked[to], "account is on the block list");
        balanceOf[from] -= amount;
        balanceOf[to] += amount;
    }
}
