// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Books} from "./support/Books.sol";
import {vm} from "./support/Checks.sol";
import {Crowd, Feat, Quirk} from "./support/Crowd.sol";

abstract contract Solvency {
    struct Target {
        address addr;
        bytes4[] selectors;
    }

    Books private books;

    function setUp() external {
        books = Books(vm.deployCode("Books.sol:Books", abi.encode(_quirk())));
    }

    /// @dev Forge reads this and `targetSelectors` to learn what to call.
    function targetContracts() external view returns (address[] memory targets) {
        targets = new address[](1);
        targets[0] = address(books);
    }

    /// @dev Forge changes its sender's coin, so that must be none of the parties.
    function targetSenders() external pure returns (address[] memory senders) {
        senders = new address[](1);
        senders[0] = address(0x5E);
    }

    function targetSelectors() external view returns (Target[] memory targets) {
        targets = new Target[](1);
        targets[0] = Target(address(books), new bytes4[](1));
        targets[0].selectors[0] = Crowd.step.selector;
    }

    /// @dev Forge runs each invariant on sequences of its own, so these share one.
    function invariant_Promise3_Promise8_EveryTokenAndEveryLockedStakeIsAccountedFor() public view {
        books.checkHoldings();
        books.checkPool();
        books.checkCoin();
        books.checkRosters();
        books.checkLockedStake();
        books.checkCollateral();
        books.checkDisputes();
    }

    /// @notice Nothing gets stuck, wherever a sequence ends.
    function afterInvariant() public {
        books.windUp();
    }

    /// @dev The invariant says little unless the crowd gets everywhere. Feats count only before the winding up.
    function test_Promise3_TheCrowdGetsEverywhereAndNothingGetsStuck() external {
        uint256 expected = (1 << uint256(Feat.RefusedTransfer)) - 1;
        if (_quirk() == Quirk.RevertsAtRandom) expected |= 1 << uint256(Feat.RefusedTransfer);
        if (_quirk() == Quirk.Reenters) expected |= 1 << uint256(Feat.Reentry);

        uint256 feats;
        uint256 fresh = vm.snapshotState();
        for (uint256 run; run < 32 && feats != expected; ++run) {
            for (uint256 i; i < 300; ++i) {
                books.step(run);
            }
            feats |= books.feats();
            invariant_Promise3_Promise8_EveryTokenAndEveryLockedStakeIsAccountedFor();
            afterInvariant();
            vm.revertToState(fresh);
        }
        vm.assertEq(feats, expected, "feats");
    }

    function _quirk() internal pure virtual returns (Quirk);
}

contract PlainTokenSolvencyTest is Solvency {
    function _quirk() internal pure override returns (Quirk) {
        return Quirk.None;
    }
}

contract RevertingTokenSolvencyTest is Solvency {
    function _quirk() internal pure override returns (Quirk) {
        return Quirk.RevertsAtRandom;
    }
}

contract ReenteringTokenSolvencyTest is Solvency {
    function _quirk() internal pure override returns (Quirk) {
        return Quirk.Reenters;
    }
}
