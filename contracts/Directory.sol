// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Vault} from "./Vault.sol";

/// @notice Where each key can be reached, so that a draw or a lease is enough to ask for data. It decides nothing.
contract Directory {
    uint256 public constant MAX_ADDRESS_BYTES = 160;

    Vault public immutable vault;

    event Announced(
        address indexed owner,
        address indexed worker,
        bytes32 gossipKey,
        bytes ipfs,
        bytes gossip,
        uint32 speed,
        uint32 bandwidth
    );

    error AddressTooLong(uint256 most);

    constructor(Vault vault_) {
        vault = vault_;
    }

    /// @notice Replaces what the caller last announced for `owner`.
    /// @param gossipKey The Ed25519 key that signs the caller's gossip, or zero.
    /// @param ipfs The multiaddress of its IPFS peer. It is empty if that only dials out, and so is `gossip`.
    /// @param speed What it has measured, in units of work a second, or zero. `bandwidth` is in Mbit/s.
    function announce(
        address owner,
        bytes32 gossipKey,
        bytes calldata ipfs,
        bytes calldata gossip,
        uint32 speed,
        uint32 bandwidth
    ) external {
        if (ipfs.length > MAX_ADDRESS_BYTES || gossip.length > MAX_ADDRESS_BYTES) {
            revert AddressTooLong(MAX_ADDRESS_BYTES);
        }
        vault.checkWorker(msg.sender, owner);
        emit Announced(owner, msg.sender, gossipKey, ipfs, gossip, speed, bandwidth);
    }
}
