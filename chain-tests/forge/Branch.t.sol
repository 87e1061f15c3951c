// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Admissions} from "../../contracts/Admissions.sol";
import {Bonuses} from "../../contracts/Bonuses.sol";
import {ClaimId} from "../../contracts/Types.sol";
import {Branch} from "../../contracts/libraries/Branch.sol";
import {deployed, eq, holds, vm} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Every test starts in the block after `SEEN`, which the sender pins.
contract BranchTest is Staged {
    uint256 private constant SEEN = 1000;

    ClaimId private id;
    bytes12 private pin;

    function setUp() external {
        _deploy(1);
        scene.setAudits(10_000, 1, 1);
        scene.start();
        id = scene.solve(0, SOLVER);
        pin = bytes12(bytes.concat(bytes11(scene.mine(SEEN, 1)), bytes1(uint8(SEEN % 256))));
    }

    function test_Attack_Reorganisation_ACallPinnedToAnotherBranchIsRefused() external {
        // The pin is checked before the arguments matter, so zeros do for most.
        bytes memory zeros = new bytes(16 * 32);
        for (uint256 luck = 1; luck <= 2; ++luck) {
            scene.mine(SEEN, luck);
            bool[8] memory refused = [
                _isRefused(address(market), bytes.concat(market.lease.selector, zeros)),
                _isRefused(address(market), bytes.concat(market.claim.selector, zeros)),
                _isRefused(address(market), bytes.concat(market.expire.selector, zeros)),
                _isRefused(address(audits), bytes.concat(audits.enlist.selector, zeros)),
                _isRefused(address(audits), bytes.concat(audits.attest.selector, zeros)),
                _isRefused(address(hearings), bytes.concat(hearings.demand.selector, zeros)),
                _isRefused(address(disputes), bytes.concat(disputes.seal.selector, zeros)),
                _isRefused(address(disputes), bytes.concat(disputes.challenge.selector, abi.encode(id), zeros))
            ];
            for (uint256 i; i < refused.length; ++i) {
                holds(refused[i] == (luck == 2));
            }
        }
    }

    function test_Attack_Reorganisation_NoKeyOrBonusGoesToAnotherBranchsJob() external {
        address admissions = deployed("Admissions", abi.encode(market));
        address bonuses = deployed("Bonuses", abi.encode(vault, market));
        bytes memory zeros = new bytes(16 * 32);
        for (uint256 luck = 1; luck <= 2; ++luck) {
            scene.mine(SEEN, luck);
            holds(_isRefused(admissions, bytes.concat(Admissions.admit.selector, zeros)) == (luck == 2));
            holds(_isRefused(bonuses, bytes.concat(Bonuses.nameJob.selector, zeros)) == (luck == 2));
        }
    }

    function test_APinLastsAsLongAsItsBlocksHashCanBeRead() external {
        bytes memory enlist = abi.encodeCall(audits.enlist, (1, RIVAL, SEAT));
        vm.roll(SEEN + 257);
        holds(_isRefused(address(audits), enlist));
        vm.roll(SEEN + 256);
        holds(!_isRefused(address(audits), enlist));
        eq(scene.locked(RIVAL), SEAT);
    }

    function _isRefused(address target, bytes memory call) private returns (bool) {
        vm.prank(RIVAL);
        (bool done, bytes memory reason) = target.call(bytes.concat(call, pin));
        return !done && bytes4(reason) == Branch.OtherBranch.selector;
    }
}
