// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Backers} from "./support/Backers.sol";
import {vm} from "./support/Checks.sol";

contract CampaignSolvencyTest {
    struct Target {
        address addr;
        bytes4[] selectors;
    }

    Backers private backers;

    function setUp() external {
        backers = Backers(vm.deployCode("Backers.sol:Backers", ""));
    }

    function targetContracts() external view returns (address[] memory targets) {
        targets = new address[](1);
        targets[0] = address(backers);
    }

    function targetSelectors() external view returns (Target[] memory targets) {
        targets = new Target[](1);
        targets[0] = Target(address(backers), new bytes4[](1));
        targets[0].selectors[0] = Backers.step.selector;
    }

    function invariant_NoBackerIsOverpaid() external view {
        backers.check();
    }

    /// @notice Nothing gets stuck, wherever a sequence ends.
    function afterInvariant() external {
        backers.windUp();
    }

    /// @dev The invariant says little unless every move is made. These runs also end at each stage of a campaign.
    function test_BackersGetEverywhereAndNoneOfTheirFundsGetStuck() external {
        uint256 feats;
        uint256 fresh = vm.snapshotState();
        for (uint256 run; run < 24; ++run) {
            for (uint256 i; i < 8 * run; ++i) {
                backers.step(run);
            }
            feats |= backers.feats();
            backers.check();
            backers.windUp();
            vm.revertToState(fresh);
        }
        vm.assertEq(feats, (4 << uint256(Backers.Move.Wait)) - 1, "feats");
    }
}
