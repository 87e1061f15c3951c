// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Beacon} from "../../contracts/Beacon.sol";
import {deployed, eq, holds, refuses, vm} from "./support/Checks.sol";

/// @dev The key and the signature are drand's evmnet's. chain-tests/contracts/test_beacon.py tries more forgeries.
contract BeaconTest {
    bytes private constant KEY = hex"07e1d1d335df83fa98462005690372c643340060d205306a9aa8106b6bd0b382"
        hex"0557ec32c2ad488e4d4f6008f89a346f18492092ccc0d594610de2732c8b808f"
        hex"0095685ae3a85ba243747b1b2f426049010f6b73a0cf1d389351d5aaaa1047f6"
        hex"297d3a4f9749b33eb2d904c9d9ebf17224150ddd7abd7567a9bec6c74480ee0b";
    bytes private constant FIRST = hex"11f812d738a36b2210dc88c2d635ad8039588205f42445d6de09e6530165c346"
        hex"2a23aca348c84badcf8df5321ac24577b7963d5b0d780bc4626baedb45cde373";
    uint256 private constant GENESIS = 1_727_521_075;

    Beacon private beacon;

    function setUp() external {
        beacon = deploy(KEY, 3, 20, 120);
    }

    function deploy(bytes memory key, uint32 period, uint32 epoch, uint32 lead) public returns (Beacon) {
        return Beacon(deployed("Beacon", abi.encode(key, GENESIS, period, epoch, lead)));
    }

    function test_Promise4_OnlyARoundsOwnSignatureIsItsSeedAndOnlyOnce() external {
        refuses(Beacon.BadRoundSignature.selector, 2);
        beacon.submit(2, FIRST);
        beacon.submit(1, FIRST);
        holds(beacon.seeds(1) == sha256(FIRST));
        refuses(Beacon.AlreadyPublished.selector, 1);
        beacon.submit(1, FIRST);
    }

    function testFuzz_AMomentsRoundIsTheFirstOfAnEpochThatIsALeadAway(uint32 sinceGenesis) external view {
        uint256 earliest = GENESIS + sinceGenesis + 120;
        uint64 round = beacon.roundAfter(GENESIS + sinceGenesis);
        eq(round % 20, 0);
        vm.assertLe(earliest, beacon.timeOf(round));
        holds(beacon.timeOf(round - 20) < earliest);
    }

    function test_ABeaconNeedsAScheduleAndAKey() external {
        for (uint256 fault; fault < 3; ++fault) {
            refuses(Beacon.BadSchedule.selector);
            this.deploy(KEY, fault == 0 ? 0 : 3, fault == 1 ? 0 : 20, fault == 2 ? 0 : 120);
        }
        for (uint256 size = 127; size <= 128; ++size) {
            refuses(Beacon.BadPublicKey.selector);
            this.deploy(new bytes(size), 3, 20, 120);
        }
    }
}
