// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Admissions} from "../../contracts/Admissions.sol";
import {Bonuses} from "../../contracts/Bonuses.sol";
import {ClaimId} from "../../contracts/Types.sol";
import {Branch} from "../../contracts/libraries/Branch.sol";
import {deployed, holds, vm} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

interface Mocks {
    function etch(address target, bytes calldata code) external;
    function mockCall(address target, bytes calldata data, bytes calldata returned) external;
}

/// @dev Every test starts in the block after `SEEN`, which the sender pins.
contract BranchTest is Staged {
    uint256 private constant SEEN = 1000;
    address private constant HISTORY = 0x0000F90827F1C53a10cb7A02335B175320002935;
    Mocks private constant MOCKS = Mocks(address(vm));

    ClaimId private id;
    bytes16 private pin;

    function setUp() external {
        _deploy(1);
        scene.setAudits(10_000, 1, 1);
        scene.start();
        id = scene.solve(0, SOLVER);
        pin = bytes16(bytes.concat(bytes11(_mine(1)), bytes5(uint40(SEEN))));
    }

    function test_Attack_Reorganisation_ACallPinnedToAnotherBranchIsRefused() external {
        // The pin is checked before the arguments matter, so zeros do for most.
        bytes memory zeros = new bytes(16 * 32);
        for (uint256 luck = 1; luck <= 2; ++luck) {
            _mine(luck);
            bool[11] memory refused = [
                _isRefused(address(market), _lease()),
                _isRefused(address(market), bytes.concat(market.solve.selector, zeros)),
                _isRefused(address(market), bytes.concat(market.appeal.selector, zeros)),
                _isRefused(address(market), bytes.concat(market.fund.selector, zeros)),
                _isRefused(address(market), bytes.concat(market.claim.selector, zeros)),
                _isRefused(address(market), bytes.concat(market.expire.selector, zeros)),
                _isRefused(address(audits), bytes.concat(audits.enlist.selector, zeros)),
                _isRefused(address(audits), bytes.concat(audits.attest.selector, zeros)),
                _isRefused(address(availability), bytes.concat(availability.report.selector, zeros)),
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
            _mine(luck);
            holds(_isRefused(admissions, bytes.concat(Admissions.admit.selector, zeros)) == (luck == 2));
            holds(_isRefused(bonuses, bytes.concat(Bonuses.nameJob.selector, zeros)) == (luck == 2));
        }
    }

    function test_WithNoHistoryContractAPinLasts256Blocks() external {
        bytes memory call = _lease();
        // The second is code that reverts.
        bytes[2] memory codes = [bytes(""), hex"5f5ffd"];
        for (uint256 i; i < codes.length; ++i) {
            vm.roll(SEEN + 257);
            MOCKS.etch(HISTORY, codes[i]);
            holds(_isRefused(address(market), call));
            vm.roll(SEEN + 256);
            holds(!_isRefused(address(market), call));
        }
    }

    function test_TheHistoryContractDecidesWhereBlockhashCannot() external {
        bytes memory call = _lease();
        // The EVM's number is far behind the pin's, as on Arbitrum, or far ahead of it.
        uint256[2] memory numbers = [uint256(10), SEEN + 5000];
        for (uint256 i; i < numbers.length; ++i) {
            vm.roll(numbers[i]);
            for (uint256 luck = 1; luck <= 2; ++luck) {
                MOCKS.mockCall(HISTORY, abi.encode(SEEN), abi.encode(keccak256(abi.encode(luck))));
                holds(_isRefused(address(market), call) == (luck == 2));
            }
        }
    }

    /// @dev A bid in job 1, and otherwise zeros.
    function _lease() private view returns (bytes memory) {
        return bytes.concat(market.lease.selector, abi.encode(32, 1), new bytes(16 * 32));
    }

    function _mine(uint256 luck) private returns (bytes32 blockHash) {
        vm.roll(SEEN + 1);
        vm.setBlockhash(SEEN, blockHash = keccak256(abi.encode(luck)));
    }

    function _isRefused(address target, bytes memory call) private returns (bool) {
        vm.prank(RIVAL);
        (bool done, bytes memory reason) = target.call(bytes.concat(call, pin));
        return !done && bytes4(reason) == Branch.OtherBranch.selector;
    }
}
