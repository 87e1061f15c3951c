// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Market} from "./Market.sol";
import {Seats} from "./Seats.sol";
import {Attempt, ClaimId, MAX_SEATS, Status} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice Withheld data cannot be proved, so a claim's seats decide on it, by a majority of their whole weight. They
/// can drop the claim, which costs its pay and its deposit. They gain nothing by that, and can never convict it.
/// @dev Nothing happens short of that majority. So a report needs no deposit, holds nothing up, and is never wrong in
/// a way that costs its maker. No committee is drawn, so a minority never decides by luck.
contract Availability {
    Vault public immutable vault;
    Market public immutable market;
    Seats public immutable seats;

    /// @notice Bit i is set if the seat that had place i at the claim's lease has reported it.
    mapping(ClaimId => uint256) public reports;

    event Reported(ClaimId indexed claim, address indexed verifier);

    error NotChallengeable();
    error StillSeating();
    error NoSay();

    constructor(Vault vault_, Market market_, Seats seats_) {
        (vault, market, seats) = (vault_, market_, seats_);
    }

    /// @notice Says that the owner cannot fetch a claim's outputs, inputs or programs.
    /// @dev A packed claim must be unpacked first.
    function report(ClaimId claim, address owner) external {
        Branch.check();
        vault.checkWorker(msg.sender, owner);
        Attempt memory attempt = market.attemptOf(claim);
        if (attempt.status != Status.Claimed || block.timestamp > attempt.deadline) revert NotChallengeable();
        if (block.timestamp < seats.seatedAt(claim.jobOf())) revert StillSeating();
        uint256[] memory weights = seats.jurors(claim.jobOf(), attempt.roster);
        uint256 number = seats.seatNumber(claim.jobOf(), owner);
        if (number == 0) revert NoSay();
        uint256 place = (number - 1) % MAX_SEATS;
        if (weights[place] == 0 || seats.indexAt(claim.jobOf(), place, attempt.roster) + 1 != number) revert NoSay();

        uint256 reporters = reports[claim] |= 2 ** place;
        emit Reported(claim, owner);
        (uint256 total, uint256 reported) = (0, 0);
        for (uint256 i; i < weights.length; ++i) {
            total += weights[i];
            if ((reporters >> i) & 1 == 1) reported += weights[i];
        }
        if (2 * reported > total) market.drop(claim);
    }
}
