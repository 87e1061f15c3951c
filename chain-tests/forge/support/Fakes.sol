// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {Address} from "@openzeppelin/contracts/utils/Address.sol";

import {IGate, Role} from "../../../contracts/interfaces/IGate.sol";
import {IReferee, Statement, Verdict, Witness} from "../../../contracts/interfaces/IReferee.sol";

/// @notice Gives whichever verdict the defender's opening names. Every move makes a new position.
contract ScriptedReferee is IReferee {
    error IllegalMove();

    function start(Statement calldata statement, uint256 segment, Witness calldata witness)
        external
        pure
        returns (bytes memory)
    {
        if (segment > statement.checkpoints.length) revert IllegalMove();
        return abi.encode(keccak256(abi.encode(segment, witness.root)));
    }

    function open(bytes calldata position, bytes calldata opening) external pure returns (bytes memory, Verdict) {
        if (opening.length != 32) revert IllegalMove();
        return (abi.encode(keccak256(position)), abi.decode(opening, (Verdict)));
    }

    function pick(bytes calldata position, uint256 child) external pure returns (bytes memory) {
        if (child != 0) revert IllegalMove();
        return abi.encode(keccak256(position));
    }
}

contract ListGate is IGate {
    mapping(uint256 job => mapping(address owner => mapping(Role => bool))) public admits;

    function set(uint256 job, address owner, Role role, bool admitted) external {
        admits[job][owner][role] = admitted;
    }
}

/// @notice An account that is a contract. It makes the calls that it is given, and answers no others.
contract Wallet {
    function run(address target, bytes calldata data) external {
        Address.functionCall(target, data);
    }
}

/// @notice A token that can be told to take a fee, to refuse a recipient, or to call out during a transfer.
contract OddToken is ERC20("Odd", "ODD") {
    uint256 private _fee;
    address private _blocked;
    address private _target;
    bytes private _call;

    error Blocked();

    constructor(address holder, uint256 supply) {
        _mint(holder, supply);
    }

    function setFee(uint256 fee) external {
        _fee = fee;
    }

    function setBlocked(address blocked) external {
        _blocked = blocked;
    }

    function setCallback(address target, bytes calldata data) external {
        (_target, _call) = (target, data);
    }

    function _update(address from, address to, uint256 amount) internal override {
        if (to == _blocked) revert Blocked();
        if (_target != address(0)) Address.functionCall(_target, _call);
        if (_fee > 0) super._update(from, address(0), _fee);
        super._update(from, to, amount - _fee);
    }
}
