// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

/// @notice Weighted rendezvous hashing. Each entrant's score is its weight over an exponential variate, so its chance
/// of the highest score is its share of the weight.
library Race {
    uint256 private constant FRACTION_BITS = 24;

    /// @param weight Under 2^128. Only a weight of zero scores zero.
    function score(bytes32 lot, uint256 weight) internal pure returns (uint256) {
        // The lot's first 64 bits are a fraction of one, and the variate is minus its logarithm.
        return (weight << 64) / ((64 << FRACTION_BITS) - log2((uint256(lot) >> 192) | 1));
    }

    /// @notice The logarithm of a number from 1 to under 2^64, rounded down to FRACTION_BITS binary places.
    function log2(uint256 value) internal pure returns (uint256 result) {
        result = Math.log2(value);
        // The mantissa stays from 1 to under 2, with 64 binary places. Squaring it gives the next bit.
        uint256 mantissa = (value << 64) >> result;
        unchecked {
            for (uint256 i; i < FRACTION_BITS; ++i) {
                mantissa = (mantissa * mantissa) >> 64;
                uint256 bit = mantissa >> 65;
                (result, mantissa) = (result << 1 | bit, mantissa >> bit);
            }
        }
    }
}
