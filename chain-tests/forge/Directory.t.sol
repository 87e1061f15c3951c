// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Directory} from "../../contracts/Directory.sol";
import {Vault} from "../../contracts/Vault.sol";
import {deployed, refuses, vm} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

contract DirectoryTest is Staged {
    bytes32 private constant KEY = "gossip key";
    uint256 private constant LONGEST = 160;

    Directory private directory;
    Directory.Figures private figures = Directory.Figures(7, 100, 80, true);

    function setUp() external {
        _deploy(1);
        directory = Directory(deployed("Directory", abi.encode(vault)));
    }

    function test_AnOwnerNeedsNoStakeToAnnounceItself() external {
        _announces(HOLDER, HOLDER, "ipfs", "gossip");
    }

    function test_AWorkerAnnouncesOnlyWhileItIsAuthorised() external {
        scene.hire(SOLVER, STRANGER);
        _announces(STRANGER, SOLVER, "ipfs", "gossip");
        vm.prank(SOLVER);
        vault.setWorker(STRANGER, false);
        _cannotAnnounce(STRANGER, SOLVER);
    }

    function test_Attack_Impersonation_NobodyAnnouncesForAnotherOwner() external {
        _cannotAnnounce(RIVAL, SOLVER);
        // Naming a worker needs no consent, so it must give no rights over that worker.
        scene.hire(RIVAL, SOLVER);
        _cannotAnnounce(RIVAL, SOLVER);
    }

    function test_AnAnnouncedAddressMayBeEmptyButNotLong() external {
        _announces(SOLVER, SOLVER, "", "");
        _announces(SOLVER, SOLVER, new bytes(LONGEST), new bytes(LONGEST));
        for (uint256 extra; extra < 2; ++extra) {
            refuses(Directory.AddressTooLong.selector, LONGEST);
            vm.prank(SOLVER);
            directory.announce(SOLVER, KEY, new bytes(LONGEST + extra), new bytes(LONGEST + 1 - extra), figures);
        }
    }

    function _announces(address worker, address owner, bytes memory ipfs, bytes memory gossip) private {
        vm.expectEmit(address(directory));
        emit Directory.Announced(owner, worker, KEY, ipfs, gossip, figures);
        vm.prank(worker);
        directory.announce(owner, KEY, ipfs, gossip, figures);
    }

    function _cannotAnnounce(address worker, address owner) private {
        refuses(Vault.NotWorker.selector, worker, owner);
        vm.prank(worker);
        directory.announce(owner, KEY, "ipfs", "gossip", figures);
    }
}
