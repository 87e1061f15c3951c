// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

/// @notice IEEE-754 binary32 on its bit patterns: ties to even, subnormals kept, and one NaN.
/// @dev Each operation finds its exact result as an integer times a power of two, and `_round` rounds it
/// once. Where the exact result has no end, a last set bit far below the rounding point stands for the rest.
library Float32 {
    uint256 internal constant NAN = 0x7fc00000;
    uint256 private constant INFINITY = 0x7f800000;
    uint256 private constant SIGN = 0x80000000;
    uint256 private constant MAGNITUDE = 0x7fffffff;
    uint256 private constant HIDDEN_BIT = 1 << 23;
    /// @dev The least subnormal is 2^LEAST_EXPONENT.
    int256 private constant LEAST_EXPONENT = -149;
    uint256 private constant GUARD_BITS = 100;

    function canonical(uint256 a) internal pure returns (uint256) {
        return _isNan(a) ? NAN : a;
    }

    function add(uint256 a, uint256 b) internal pure returns (uint256) {
        if (a & MAGNITUDE < b & MAGNITUDE) (a, b) = (b, a);
        if (_isNan(a)) return NAN;
        if (_isInfinite(a)) return a ^ b == SIGN ? NAN : a;
        if (a ^ b == SIGN) return 0;

        (uint256 large, int256 largeExponent) = _unpack(a);
        (uint256 small, int256 exponent) = _unpack(b);
        uint256 gap = uint256(largeExponent - exponent);
        if (gap > GUARD_BITS) return a;
        large <<= gap;
        return _round(a & SIGN, (a ^ b) & SIGN == 0 ? large + small : large - small, exponent);
    }

    function sub(uint256 a, uint256 b) internal pure returns (uint256) {
        return add(a, b ^ SIGN);
    }

    function mul(uint256 a, uint256 b) internal pure returns (uint256) {
        if (_isNan(a) || _isNan(b)) return NAN;
        uint256 sign = (a ^ b) & SIGN;
        if (_isInfinite(a) || _isInfinite(b)) return _isZero(a) || _isZero(b) ? NAN : sign | INFINITY;

        (uint256 x, int256 xExponent) = _unpack(a);
        (uint256 y, int256 yExponent) = _unpack(b);
        return _round(sign, x * y, xExponent + yExponent);
    }

    function div(uint256 a, uint256 b) internal pure returns (uint256) {
        if (_isNan(a) || _isNan(b)) return NAN;
        uint256 sign = (a ^ b) & SIGN;
        if (_isInfinite(a)) return _isInfinite(b) ? NAN : sign | INFINITY;
        if (_isInfinite(b)) return sign;
        if (_isZero(b)) return _isZero(a) ? NAN : sign | INFINITY;

        (uint256 x, int256 xExponent) = _unpack(a);
        (uint256 y, int256 yExponent) = _unpack(b);
        x <<= GUARD_BITS;
        return _round(sign, (x / y) | (x % y == 0 ? 0 : 1), xExponent - yExponent - int256(GUARD_BITS));
    }

    function sqrt(uint256 a) internal pure returns (uint256) {
        if (_isZero(a) || a == INFINITY) return a;
        if (a > INFINITY) return NAN;

        (uint256 x, int256 exponent) = _unpack(a);
        uint256 shift = GUARD_BITS + uint256(exponent & 1);
        x <<= shift;
        uint256 root = Math.sqrt(x);
        return _round(0, root | (root * root == x ? 0 : 1), (exponent - int256(shift)) / 2);
    }

    function less(uint256 a, uint256 b) internal pure returns (bool) {
        return !_isNan(a) && !_isNan(b) && _rank(a) < _rank(b);
    }

    function equal(uint256 a, uint256 b) internal pure returns (bool) {
        return !_isNan(a) && _rank(a) == _rank(b);
    }

    function fromInt(int256 value) internal pure returns (uint256) {
        return value < 0 ? _round(SIGN, uint256(-value), 0) : _round(0, uint256(value), 0);
    }

    /// @notice The nearest integer of `bits` bits: ties go to even, the range saturates, and NaN gives zero.
    function toInt(uint256 a, uint256 bits) internal pure returns (int256) {
        if (_isNan(a)) return 0;
        (uint256 x, int256 exponent) = _unpack(a);
        uint256 magnitude = exponent >= 0 ? x << uint256(exponent) : _shiftToEven(x, uint256(-exponent));
        uint256 limit = 2 ** (bits - 1);
        return a & SIGN == 0 ? int256(Math.min(magnitude, limit - 1)) : -int256(Math.min(magnitude, limit));
    }

    /// @dev The float nearest to `x` · 2^`exponent`.
    function _round(uint256 sign, uint256 x, int256 exponent) private pure returns (uint256) {
        if (x == 0) return sign;
        int256 lastPlace = exponent + int256(Math.log2(x)) - 23;
        if (lastPlace < LEAST_EXPONENT) lastPlace = LEAST_EXPONENT;
        uint256 significand =
            lastPlace <= exponent ? x << uint256(exponent - lastPlace) : _shiftToEven(x, uint256(lastPlace - exponent));
        // The hidden bit, and any carry out of the significand, add themselves to the exponent field.
        return sign | Math.min((uint256(lastPlace - LEAST_EXPONENT) << 23) + significand, INFINITY);
    }

    /// @dev `x` / 2^`shift`, to nearest with ties to even, for `x` under 2^200 and a positive shift.
    function _shiftToEven(uint256 x, uint256 shift) private pure returns (uint256) {
        if (shift > 200) return 0;
        return (x + 2 ** (shift - 1) - 1 + ((x >> shift) & 1)) >> shift;
    }

    function _unpack(uint256 a) private pure returns (uint256 significand, int256 exponent) {
        uint256 field = (a & MAGNITUDE) >> 23;
        if (field == 0) return (a % HIDDEN_BIT, LEAST_EXPONENT);
        return (a % HIDDEN_BIT + HIDDEN_BIT, int256(field - 1) + LEAST_EXPONENT);
    }

    function _rank(uint256 a) private pure returns (int256) {
        return a & SIGN == 0 ? int256(a) : -int256(a & MAGNITUDE);
    }

    function _isNan(uint256 a) private pure returns (bool) {
        return a & MAGNITUDE > INFINITY;
    }

    function _isInfinite(uint256 a) private pure returns (bool) {
        return a & MAGNITUDE == INFINITY;
    }

    function _isZero(uint256 a) private pure returns (bool) {
        return a & MAGNITUDE == 0;
    }
}
