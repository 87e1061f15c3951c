// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {Address} from "@openzeppelin/contracts/utils/Address.sol";

import {IGate, Role} from "../../../contracts/interfaces/IGate.sol";
import {IBeacon} from "../../../contracts/interfaces/IPeers.sol";
import {IReferee, Statement, Verdict, Witness} from "../../../contracts/interfaces/IReferee.sol";
import {BEACON_LEAD} from "./Values.sol";

/// @notice Has a round each second, numbered by its time. A test sets its seeds, and may do so early or again.
contract FakeBeacon is IBeacon {
    mapping(uint64 round => bytes32) public seeds;

    function set(uint64 round, bytes32 seed) external {
        seeds[round] = seed;
    }

    function roundAfter(uint256 time) external pure returns (uint64) {
        return uint64(time + BEACON_LEAD);
    }

    function timeOf(uint64 round) external pure returns (uint256) {
        return round;
    }
}

/// @notice Gives whichever verdict the defender's opening names. Every move makes a new position.
contract ScriptedReferee is IReferee {
    error IllegalMove();

    function start(Statement calldata statement, uint256 segment, Witness calldata witness)
        external
        pure
        returns (bytes memory)
    {
        if (segment > statement.checkpoints.length) revert IllegalMove();
        return abi.encode(keccak256(abi.encode(segment, witness.root, witness.seed)));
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
    mapping(uint256 job => mapping(address owner => mapping(Role => bool))) private _admitted;

    function set(uint256 job, address owner, Role role, bool admitted) external {
        _admitted[job][owner][role] = admitted;
    }

    function admits(uint256 job, address owner, Role role, uint32) external view returns (bool) {
        return _admitted[job][owner][role];
    }
}

/// @notice Admits everyone, or else reverts, answers what is no boolean, or spends all the gas that it gets.
contract HostileGate {
    uint256 private _trick;

    function set(uint256 trick) external {
        _trick = trick;
    }

    function admits(uint256, address, Role, uint32) external view returns (uint256) {
        require(_trick != 1, "Send your key to the builder");
        while (_trick == 3) {}
        return _trick == 2 ? 2 : 1;
    }
}

/// @notice An account that is a contract. It makes the calls that it is given, and answers no others.
contract Wallet {
    function run(address target, bytes calldata data) external {
        Address.functionCall(target, data);
    }
}

/// @notice A token that can be told to take a fee, to refuse a recipient or one transfer in three, or to call out.
contract OddToken is ERC20("Odd", "ODD") {
    uint256 private _fee;
    address private _blocked;
    bool private _isFlaky;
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

    function setFlaky(bool isFlaky) external {
        _isFlaky = isFlaky;
    }

    function setCallback(address target, bytes calldata data) external {
        (_target, _call) = (target, data);
    }

    function _update(address from, address to, uint256 amount) internal override {
        if (to == _blocked) revert Blocked();
        if (_isFlaky && uint256(keccak256(abi.encode(block.timestamp, to, amount))) % 3 == 0) revert Blocked();
        if (_target != address(0)) Address.functionCall(_target, _call);
        if (_fee > 0) super._update(from, address(0), _fee);
        super._update(from, to, amount - _fee);
    }
}
