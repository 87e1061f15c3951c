// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

/// @notice Ties a call to the chain that its sender saw. After a reorganisation a signed call can be mined again,
/// where the same numbers name another job, claim or draw, and an honest attestation would be a false one.
/// @dev A caller may follow its arguments with a pin of 16 bytes: the first 11 of a recent block's hash, and then that
/// block's number in 5. Every call that puts tokens at risk checks it.
library Branch {
    uint256 private constant PIN_BYTES = 16;
    /// @dev EIP-2935's contract. It outlasts BLOCKHASH, and on Arbitrum it alone has the chain's own hashes.
    address private constant HISTORY = 0x0000F90827F1C53a10cb7A02335B175320002935;

    error OtherBranch();

    function check() internal view {
        // A selector and arguments come to four bytes more than whole words.
        if (msg.data.length % 32 != 4 + PIN_BYTES) return;
        uint256 difference;
        assembly ("memory-safe") {
            let pin := calldataload(sub(calldatasize(), PIN_BYTES))
            let seen := shr(216, shl(88, pin))
            difference := shr(168, xor(pin, blockhash(seen)))
            if difference {
                // A call that fails, or finds no code, leaves a word that is no block's hash.
                mstore(0, seen)
                pop(staticcall(gas(), HISTORY, 0, 32, 0, 32))
                difference := shr(168, xor(pin, mload(0)))
            }
        }
        if (difference != 0) revert OtherBranch();
    }
}
