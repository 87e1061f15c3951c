// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Race} from "../../contracts/libraries/Race.sol";
import {eq, holds, isAbout, vm} from "./support/Checks.sol";

contract RaceTest {
    uint256 private constant ONE = 2 ** 96;
    /// @dev The last of a logarithm's 24 binary places.
    uint256 private constant PLACE = ONE >> 24;

    function testFuzz_ALogarithmIsThePlainOneRoundedDown(uint64 bits, uint8 shift) external pure {
        uint256 value = (bits >> shift % 64) | 1;
        (uint256 found, uint256 plain) = (Race.log2(value) * PLACE, _plainLog2(value));
        // Both sides round, far below the last place.
        vm.assertLe(found, plain + PLACE / 1000);
        vm.assertLe(plain, found + PLACE + PLACE / 1000);
    }

    function testFuzz_AScoreIsItsWeightOverAPlainVariate(bytes32 seed, uint128 weight) external pure {
        bytes32 lot = keccak256(abi.encode(seed));
        uint256 places = (64 * ONE - _plainLog2((uint256(lot) >> 192) | 1)) / PLACE;
        uint256 score = Race.score(lot, weight);
        vm.assertLe((uint256(weight) << 64) / (places + 2), score);
        vm.assertLe(score * places, uint256(weight) << 64);
    }

    function test_AtEitherEndOfTheLotsOnlyAWeightOfZeroScoresZero() external pure {
        bytes32[2] memory lots = [bytes32(0), bytes32(type(uint256).max)];
        for (uint256 i; i < lots.length; ++i) {
            eq(Race.score(lots[i], 0), 0);
            holds(Race.score(lots[i], 1) > 0);
            holds(Race.score(lots[i], type(uint128).max) > Race.score(lots[i], 1));
        }
    }

    /// @dev The first three together win as often as the fourth, so splitting a stake gains nothing.
    function test_EachEntrantWinsItsShareOfTheWeightAtAnyScale() external pure {
        uint8[5] memory weights = [1, 1, 2, 4, 12];
        for (uint256 scale; scale <= 120; scale += 120) {
            uint256[5] memory wins;
            for (uint256 race; race < 2000; ++race) {
                ++wins[_winner(weights, scale, race)];
            }
            for (uint256 i; i < weights.length; ++i) {
                isAbout(wins[i], uint256(weights[i]) * 100);
            }
        }
    }

    function _winner(uint8[5] memory weights, uint256 scale, uint256 race) private pure returns (uint256 winner) {
        uint256 best;
        for (uint256 i; i < weights.length; ++i) {
            uint256 score = Race.score(keccak256(abi.encode(scale, race, i)), uint256(weights[i]) << scale);
            if (score > best) (best, winner) = (score, i);
        }
    }

    function _plainLog2(uint256 value) private pure returns (uint256) {
        uint256 whole;
        while (value >> whole > 1) ++whole;
        return whole * ONE + _ln((value * ONE) >> whole) * ONE / _ln(2 * ONE);
    }

    /// @dev From 1 to 2, by the series of 2 atanh((x - 1) / (x + 1)).
    function _ln(uint256 x) private pure returns (uint256 sum) {
        uint256 ratio = (x - ONE) * ONE / (x + ONE);
        uint256 power = ratio;
        for (uint256 odd = 1; power != 0; odd += 2) {
            sum += 2 * power / odd;
            power = power * ratio / ONE * ratio / ONE;
        }
    }
}
