// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Clones} from "@openzeppelin/contracts/proxy/Clones.sol";

import {Market} from "./Market.sol";
import {Shares} from "./Shares.sol";
import {BASIS_POINTS} from "./Types.sol";

/// @notice Makes the shares of each job's model, and says where they are. The market does not know of it.
contract Models {
    Market public immutable market;
    /// @notice The code that every model's shares run.
    Shares public immutable template;

    /// @notice Zero until a job's shares are opened.
    mapping(uint256 job => Shares) public sharesOf;

    event SharesOpened(uint256 indexed job, address shares, uint16 royalty, uint16 founder);

    error AlreadyOpened(address shares);
    error NotBuilder(address caller);
    error OverTheWhole();

    constructor(Shares template_, Market market_) {
        (template, market) = (template_, market_);
    }

    /// @notice Opens a job's shares, on terms that never change. Once work that earns shares has settled, anyone may
    /// open them with no royalty and no founder's part, so that no solver waits on the builder.
    /// @param royalty What an inference is asked to pay the holders, in basis points of its price.
    /// @param founder The builder's part of all shares for the idea and the data, in basis points.
    function open(uint256 job, uint16 royalty, uint16 founder) external returns (Shares shares) {
        if (address(sharesOf[job]) != address(0)) revert AlreadyOpened(address(sharesOf[job]));
        if (royalty > BASIS_POINTS || founder > BASIS_POINTS) revert OverTheWhole();
        (uint256 settledWork, address builder) = (market.jobs(job).settledWork, market.jobs(job).builder);
        if (msg.sender != builder) {
            bool isOwed = settledWork != 0 && market.termsOf(job).equity != 0;
            if (!isOwed || royalty != 0 || founder != 0) revert NotBuilder(msg.sender);
        }

        // The address follows from the job, so no reorganisation sends a payment to another model.
        (bytes memory terms, bytes32 plan) = (abi.encode(job, royalty, founder), market.termsOf(job).plan);
        bytes32 salt = keccak256(abi.encode(builder, plan));
        shares = Shares(Clones.cloneDeterministicWithImmutableArgs(address(template), terms, salt));
        sharesOf[job] = shares;
        emit SharesOpened(job, address(shares), royalty, founder);
    }
}
