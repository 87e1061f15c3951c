// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../../contracts/Audits.sol";
import {Availability} from "../../../contracts/Availability.sol";
import {Disputes} from "../../../contracts/Disputes.sol";
import {Market} from "../../../contracts/Market.sol";
import {ClaimId, Standing, Status} from "../../../contracts/Types.sol";
import {Vault} from "../../../contracts/Vault.sol";
import {eq, vm} from "./Checks.sol";
import {Scene} from "./Scene.sol";

/// @notice The base of a test that needs a whole deployment.
abstract contract Staged {
    Scene internal scene;
    Vault internal vault;
    Market internal market;
    Audits internal audits;
    Disputes internal disputes;
    Availability internal availability;

    function _deploy(uint256 tasks) internal {
        _deploy(tasks, ".forge/out/Token.sol/Token.json");
    }

    function _deploy(uint256 tasks, string memory token) internal {
        _deploy(tasks, token, 0);
    }

    /// @param seatingTime Most tests have none, so that they can draw and report as soon as they have posted.
    function _deploy(uint256 tasks, string memory token, uint32 seatingTime) internal {
        scene = Scene(vm.deployCode("Scene.sol:Scene", abi.encode(token, seatingTime)));
        (vault, market, audits, disputes, availability) = scene.contracts();
        scene.addTasks(tasks);
    }

    function _is(ClaimId id, Status status) internal view {
        eq(scene.status(id), uint256(status));
    }

    function _is(ClaimId id, Standing standing) internal view {
        eq(scene.standing(id), uint256(standing));
    }

    function _is(ClaimId id, Audits.Stage stage) internal view {
        eq(scene.stage(id), uint256(stage));
    }

    function _hasCredit(address account, uint256 amount) internal view {
        eq(vault.credits(account), amount);
    }

    function _hasStake(address owner, uint256 free, uint256 locked) internal view {
        eq(scene.free(owner), free);
        eq(scene.locked(owner), locked);
    }

    function _jobHolds(uint256 escrow, uint256 repairs) internal view {
        eq(scene.escrow(), escrow);
        eq(scene.repairs(), repairs);
    }

    function _hasBurned(uint256 amount) internal view {
        eq(vault.burned(), amount);
    }

    function _ids(ClaimId first, ClaimId second) internal pure returns (ClaimId[] memory ids) {
        ids = new ClaimId[](2);
        (ids[0], ids[1]) = (first, second);
    }
}
