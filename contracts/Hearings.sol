// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Audits} from "./Audits.sol";
import {Market} from "./Market.sol";
import {Attempt, ClaimId, Status, Terms} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice Withheld data cannot be proved, so a drawn committee decides on it. It can drop a claim, which costs the
/// reward and the lease's deposit. It can never touch the stake.
contract Hearings {
    enum Finding {
        Served,
        Withheld,
        /// @dev The claim was convicted meanwhile.
        Moot
    }

    uint256 public constant TICKETS = 15;
    uint256 public constant MAX_HEARINGS = 4;

    struct Hearing {
        /// @dev Zero unless a hearing is open.
        address complainant;
        uint40 seedBlock;
        uint40 deadline;
        /// @dev Hearings of this claim so far.
        uint8 count;
        bool fromStake;
        uint128 deposit;
        /// @dev Bit i is set if ticket i has voted that way.
        uint16 served;
        uint16 withheld;
        /// @dev Zero until it is drawn. Each vote brings the list.
        bytes32 committeeHash;
    }

    Vault public immutable vault;
    Market public immutable market;
    Audits public immutable audits;

    mapping(ClaimId => Hearing) public hearings;

    event Demanded(ClaimId indexed claim, address indexed complainant, uint256 seedBlock, uint256 deadline);
    /// @param committee The holder of each ticket, or zero where no seat was found.
    event Convened(ClaimId indexed claim, address[TICKETS] committee);
    event Voted(ClaimId indexed claim, address indexed member, bool isWithheld);
    event Decided(ClaimId indexed claim, Finding finding);

    error NotChallengeable();
    error HearingOpen();
    error TooManyHearings();
    error NoHearing();
    error NoSeed();
    error AlreadyConvened();
    error WrongCommittee();
    error NoVote();
    error HearingOver();
    error HearingRunning();

    constructor(Vault vault_, Market market_, Audits audits_) {
        (vault, market, audits) = (vault_, market_, audits_);
    }

    /// @notice Says that a claim's data cannot be fetched. Anyone may, with a deposit that doubles each time.
    /// @dev The claim's window and its audit start afresh after the hearing, so serving late gains no time.
    function demand(ClaimId claim, address owner) external {
        Branch.check();
        vault.checkWorker(msg.sender, owner);
        Attempt memory attempt = market.attemptOf(claim);
        if (attempt.status != Status.Claimed || block.timestamp > attempt.deadline) revert NotChallengeable();
        Hearing storage hearing = hearings[claim];
        if (hearing.complainant != address(0)) revert HearingOpen();
        if (hearing.count == MAX_HEARINGS) revert TooManyHearings();

        Terms memory terms = market.termsOf(claim.jobOf());
        // As much as the solver has at risk, or a false complaint would be a cheap bet on the committee.
        uint128 deposit = market.amountsOf(claim).deposit << hearing.count;
        uint40 deadline = uint40(block.timestamp + terms.auditTime);
        // After that the seats may leave, and whoever stayed would be the whole committee.
        if (deadline > terms.deadline + audits.LONGEST_STAY()) revert NotChallengeable();
        bool fromStake = vault.covers(owner, deposit);
        hearings[claim] =
            Hearing(owner, uint40(block.number + 1), deadline, hearing.count + 1, fromStake, deposit, 0, 0, 0);
        emit Demanded(claim, owner, block.number + 1, deadline);
        audits.adjourn(claim, deadline + terms.auditTime);
        market.extend(claim, deadline + uint40(Math.max(terms.window, terms.auditTime)));
        vault.takeBond(owner, msg.sender, deposit, fromStake);
    }

    /// @notice Draws the committee, by stake. Anyone may call it, and the complainant must: a seed that expires is
    /// never replaced, so nobody can draw twice for one deposit.
    function convene(ClaimId claim) external {
        Hearing storage hearing = _running(claim);
        if (hearing.committeeHash != 0) revert AlreadyConvened();
        bytes32 blockHash = blockhash(hearing.seedBlock);
        if (blockHash == 0) revert NoSeed();

        address[TICKETS] memory committee;
        for (uint256 i; i < TICKETS; ++i) {
            bytes32 seed = keccak256(abi.encode(blockHash, claim, i));
            committee[i] = audits.drawSeat(claim.jobOf(), hearing.seedBlock, seed);
        }
        hearing.committeeHash = keccak256(abi.encode(committee));
        emit Convened(claim, committee);
    }

    /// @notice Casts all of a member's tickets. A majority of the committee decides at once.
    function vote(ClaimId claim, address member, bool isWithheld, address[TICKETS] calldata committee) external {
        vault.checkWorker(msg.sender, member);
        Hearing storage hearing = _running(claim);
        if (keccak256(abi.encode(committee)) != hearing.committeeHash) revert WrongCommittee();
        uint16 tickets = 0;
        for (uint256 i; i < TICKETS; ++i) {
            if (committee[i] == member) tickets |= uint16(2 ** i);
        }
        if (tickets == 0 || tickets & (hearing.served | hearing.withheld) != 0) revert NoVote();

        uint16 side = isWithheld ? hearing.withheld |= tickets : hearing.served |= tickets;
        emit Voted(claim, member, isWithheld);
        address[] memory majority = _holders(side, committee);
        if (2 * majority.length > TICKETS) _decide(claim, isWithheld ? Finding.Withheld : Finding.Served, majority);
    }

    /// @notice Ends a hearing that found no majority in time, or that has become moot. Anyone may call it.
    function dismiss(ClaimId claim) external {
        Hearing storage hearing = hearings[claim];
        if (hearing.complainant == address(0)) revert NoHearing();
        if (block.timestamp <= hearing.deadline && !_isMoot(claim)) revert HearingRunning();
        _decide(claim, Finding.Served, new address[](0));
    }

    /// @dev The majority gets a quarter of the loser's deposit whichever way it votes, and a complainant who wins
    /// gets another. A solver who wins gets nothing, or it would pay to serve late. The rest is burned.
    function _decide(ClaimId claim, Finding finding, address[] memory majority) private {
        Hearing memory hearing = hearings[claim];
        hearings[claim].complainant = address(0);
        if (_isMoot(claim)) finding = Finding.Moot;
        emit Decided(claim, finding);

        if (finding != Finding.Served) vault.returnBond(hearing.complainant, hearing.deposit, hearing.fromStake);
        if (finding == Finding.Moot) return;
        uint256 left = finding == Finding.Withheld ? market.drop(claim) : hearing.deposit;
        uint256 quarter = left / 4;
        if (finding == Finding.Withheld) {
            vault.reward(hearing.complainant, quarter);
            left -= quarter;
        }
        for (uint256 i; i < majority.length; ++i) {
            uint256 share = quarter / majority.length;
            vault.reward(majority[i], share);
            left -= share;
        }
        vault.burn(left);
    }

    function _holders(uint16 tickets, address[TICKETS] calldata committee)
        private
        pure
        returns (address[] memory found)
    {
        found = new address[](TICKETS);
        uint256 count = 0;
        for (uint256 i; i < TICKETS; ++i) {
            if ((tickets >> i) & 1 == 1) found[count++] = committee[i];
        }
        assembly ("memory-safe") {
            mstore(found, count)
        }
    }

    function _running(ClaimId claim) private view returns (Hearing storage hearing) {
        hearing = hearings[claim];
        if (hearing.complainant == address(0)) revert NoHearing();
        if (block.timestamp > hearing.deadline) revert HearingOver();
    }

    function _isMoot(ClaimId claim) private view returns (bool) {
        return market.attemptOf(claim).status == Status.Convicted;
    }
}
