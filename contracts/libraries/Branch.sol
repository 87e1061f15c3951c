// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

/// @notice Ties a call to the chain that its sender saw. After a reorganisation a signed call can be mined again,
/// where the same numbers name another job, claim or draw, and an honest attestation would be a false one.
/// @dev A caller may follow its arguments with a pin of 12 bytes: the first 11 of a recent block's hash, and then the
/// last of that block's number. Every call that puts tokens at risk checks it.
library Branch {
    uint256 private constant PIN_BYTES = 12;

    error OtherBranch();

    function check() internal view {
        // A selector and arguments come to four bytes more than whole words.
        if (msg.data.length % 32 != 4 + PIN_BYTES) return;
        bool isSeen;
        assembly ("memory-safe") {
            let pin := calldataload(sub(calldatasize(), PIN_BYTES))
            let last := sub(number(), 1)
            let seen := sub(last, and(sub(last, byte(11, pin)), 0xff))
            isSeen := iszero(shr(168, xor(pin, blockhash(seen))))
        }
        if (!isSeen) revert OtherBranch();
    }
}
