// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Backing} from "../../../contracts/Backing.sol";
import {Backings} from "../../../contracts/Backings.sol";
import {Models} from "../../../contracts/Models.sol";
import {Token} from "../../../contracts/Token.sol";
import {ClaimId} from "../../../contracts/Types.sol";
import {Verdict} from "../../../contracts/interfaces/IReferee.sol";
import {deployed, vm} from "./Checks.sol";
import {Staged} from "./Staged.sol";
import "./Values.sol";

address constant SPONSOR = HOLDER;
/// @dev Neither it nor its worker has a token.
address constant OPERATOR = address(0xC1);
address constant WORKER = address(0xC2);

uint128 constant LIMIT = 20_000;
uint16 constant CUT = 2000;
uint16 constant HOLD_BACK = 5000;
uint32 constant NOTICE = 3 days;

/// @notice A deployment with deals in it, and the moves of a deal's parties.
abstract contract Backed is Staged {
    Token internal token;
    Models internal models;
    Backings internal backings;
    Backing internal deal;

    function _deployBackings(uint256 tasks, string memory tokenArtifact) internal {
        _deploy(tasks, tokenArtifact);
        token = scene.token();
        models = Models(deployed("Models", abi.encode(deployed("Shares", abi.encode(market, token, 18)), market)));
        backings = Backings(deployed("Backings", abi.encode(vault, models)));
        vm.prank(SPONSOR);
        token.approve(address(backings), type(uint256).max);
    }

    function _strike(uint16 cut, uint16 holdBack) internal {
        vm.prank(SPONSOR);
        deal = backings.offer(OPERATOR, LIMIT, cut, holdBack, NOTICE);
        vm.prank(OPERATOR);
        backings.accept(deal, WORKER);
    }

    function _solve(uint32 task) internal returns (ClaimId id) {
        scene.claimAs(WORKER, id = scene.leaseAs(WORKER, task, address(deal), 0, false), 3, 2);
    }

    function _challenge(ClaimId id) internal returns (uint256) {
        return scene.challengeAs(WORKER, id, address(deal), 0);
    }

    /// @dev The defender's move, made through `Backings`.
    function _defend(uint256 dispute, Verdict verdict) internal {
        bytes memory position = abi.encode(scene.positions(dispute));
        vm.prank(WORKER);
        backings.open(deal, dispute, position, abi.encode(verdict));
    }

    function _give(uint256 amount) internal {
        vm.prank(FINDER);
        token.transfer(address(deal), amount);
    }

    function _withdraw(address party) internal returns (uint256) {
        vm.prank(party);
        return backings.withdraw(deal, party);
    }

    function _giveNotice(address party) internal {
        vm.prank(party);
        backings.giveNotice(deal);
    }

    function _position() internal view returns (Backings.Position memory) {
        return backings.positionOf(deal);
    }
}
