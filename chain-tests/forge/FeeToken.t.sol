// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ClaimId} from "../../contracts/Types.sol";
import {Units} from "../../contracts/libraries/Units.sol";
import {refuses, vm} from "./support/Checks.sol";
import {OddToken} from "./support/Fakes.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev A token that takes a fee would leave the vault short, so no way in accepts it.
contract FeeTokenTest is Staged {
    function test_Promise3_AFeeOnTransferIsRefusedAtEveryWayIn() external {
        _deploy(1, "Fakes.sol:OddToken");
        scene.setAudits(10_000, 1, 1);
        scene.start();
        ClaimId id = scene.solve(0, SOLVER);
        scene.draw(id, 0);
        scene.attest(id, VERIFIER, 1);
        uint256 segment = scene.firstSampled(id);
        OddToken(address(scene.token())).setFee(1);

        _isShortOf(10);
        vm.prank(HOLDER);
        vault.stake(10);
        _isShortOf(ESCROW);
        scene.post(ESCROW);
        _isShortOf(10);
        vm.prank(HOLDER);
        market.fund(1, 10);
        _isShortOf(BOND);
        scene.challenge(id, HOLDER, 0);
        _isShortOf(BOND);
        scene.challengeAttestation(id, HOLDER, segment, 0, 1);
        _isShortOf(10);
        scene.seal(id, 0, HOLDER, 10);
    }

    function _isShortOf(uint256 sent) private {
        refuses(Units.InexactTransfer.selector, sent, sent - 1);
    }
}
