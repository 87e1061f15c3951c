// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Vault} from "./Vault.sol";

/// @notice Where each key can be reached, so that a draw or a lease is enough to ask for data. It decides nothing.
contract Directory {
    /// @notice What a node has measured of itself, or zeros. Nothing checks them.
    struct Figures {
        /// @dev In units of work a second.
        uint32 speed;
        /// @dev In Mbit/s.
        uint32 bandwidth;
        /// @dev The share of its time that goes on matrix products, in hundredths.
        uint8 productPercent;
        bool verifies;
    }

    uint256 public constant MAX_ADDRESS_BYTES = 160;

    Vault public immutable vault;

    event Announced(
        address indexed owner, address indexed worker, bytes32 gossipKey, bytes ipfs, bytes gossip, Figures figures
    );

    error AddressTooLong(uint256 most);

    constructor(Vault vault_) {
        vault = vault_;
    }

    /// @notice Replaces what the caller last announced for `owner`.
    /// @param gossipKey The Ed25519 key that signs the caller's gossip, or zero.
    /// @param ipfs The multiaddress of its IPFS peer. It is empty if that only dials out, and so is `gossip`.
    function announce(
        address owner,
        bytes32 gossipKey,
        bytes calldata ipfs,
        bytes calldata gossip,
        Figures calldata figures
    ) external {
        if (ipfs.length > MAX_ADDRESS_BYTES || gossip.length > MAX_ADDRESS_BYTES) {
            revert AddressTooLong(MAX_ADDRESS_BYTES);
        }
        vault.checkWorker(msg.sender, owner);
        emit Announced(owner, msg.sender, gossipKey, ipfs, gossip, figures);
    }
}
