// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Market} from "./Market.sol";
import {AFTERMATH, Terms} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Role} from "./interfaces/IGate.sol";
import {EVERY_SEAT, IPanels} from "./interfaces/IPanels.sol";
import {IAudits} from "./interfaces/IPeers.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice The verifiers who have opted in to each job, and the draw among them by stake.
abstract contract Seats is IAudits {
    /// @notice A verifier's place in one job. Its stake stays until the job ends, so no draw can be dodged.
    struct Seat {
        address owner;
        /// @dev What it enlisted with, less its fines.
        uint96 stake;
        /// @dev The stake that this seat and all before it enlisted with.
        uint128 cumulative;
        uint40 enlistedIn;
        /// @dev The block since which it has been active, or zero while it is retired.
        uint40 activeSince;
        /// @dev How many of its job's raises it has agreed to.
        uint8 raises;
    }

    /// @dev A draw that lands on a retired seat is made again, this often at most.
    uint256 private constant MAX_TRIES = 16;
    uint256 private constant PANEL_GAS = 200_000;

    /// @notice A seat may leave this long after its job's deadline, however long the job's disputes are spun out.
    uint256 public constant LONGEST_STAY = AFTERMATH;

    Vault public immutable vault;
    Market public immutable market;

    mapping(uint256 job => Seat[]) public seats;
    /// @notice One more than the index of an owner's seat, or zero.
    mapping(uint256 job => mapping(address owner => uint256)) public seatNumber;
    mapping(uint256 job => uint256) public activeSeats;

    event Enlisted(uint256 indexed job, address indexed verifier, uint256 stake);
    event Retired(uint256 indexed job, address indexed verifier, uint256 fine);
    event Resumed(uint256 indexed job, address indexed verifier);
    event Vacated(uint256 indexed job, address indexed verifier);

    error AlreadyEnlisted();
    error NotEnlisted();
    error NotRetired();
    error StakeTooSmall(uint256 least);
    error RateChanged(uint256 rate);
    error JobRunning();

    constructor(Vault vault_, Market market_) {
        (vault, market) = (vault_, market_);
    }

    /// @notice Opts in to a job. Draws are in proportion to `stake`, which also pays the fines for absence.
    function enlist(uint256 job, address owner, uint96 stake) external {
        Branch.check();
        vault.checkWorker(msg.sender, owner);
        market.checkAdmission(job, owner, Role.Verifier, 0);
        if (seatNumber[job][owner] != 0) revert AlreadyEnlisted();
        Terms memory terms = market.termsOf(job);
        if (stake < terms.verifierStake) revert StakeTooSmall(terms.verifierStake);

        Seat[] storage taken = seats[job];
        uint128 cumulative = _cumulative(taken, taken.length) + stake;
        taken.push(Seat(owner, stake, cumulative, uint40(block.number), uint40(block.number), terms.raises));
        seatNumber[job][owner] = taken.length;
        ++activeSeats[job];
        emit Enlisted(job, owner, stake);
        vault.lock(owner, stake);
    }

    /// @notice Makes up a retired seat's fines, and puts it back in the draw for seeds that are still to come.
    /// @param rate The job's, which the seat thereby agrees to.
    function resume(uint256 job, address owner, uint96 rate) external {
        Branch.check();
        vault.checkWorker(msg.sender, owner);
        market.checkAdmission(job, owner, Role.Verifier, 0);
        uint256 index = _indexOf(job, owner);
        Seat storage seat = seats[job][index];
        if (seat.activeSince != 0) revert NotRetired();
        Terms memory terms = market.termsOf(job);
        if (rate != terms.rate) revert RateChanged(terms.rate);

        uint96 fines = uint96(seat.cumulative - _cumulative(seats[job], index)) - seat.stake;
        seat.stake += fines;
        (seat.activeSince, seat.raises) = (uint40(block.number), terms.raises);
        ++activeSeats[job];
        emit Resumed(job, owner);
        vault.lock(owner, fines);
    }

    /// @notice Frees a seat's stake once its job has finished, or is long past its deadline. Anyone may call it.
    function vacate(uint256 job, address owner) external {
        uint256 index = _indexOf(job, owner);
        if (!market.isFinished(job) && block.timestamp <= market.termsOf(job).deadline + LONGEST_STAY) {
            revert JobRunning();
        }
        _deactivate(job, seats[job][index]);
        delete seatNumber[job][owner];
        emit Vacated(job, owner);
        vault.unlock(owner, seats[job][index].stake);
    }

    /// @notice Draws among the seats that were active before `seedBlock`, so stake that has seen the seed has no say.
    /// @return The seat's owner, or zero if none was found.
    function drawSeat(uint256 job, uint256 seedBlock, bytes32 seed) public view returns (address) {
        Seat[] storage taken = seats[job];
        uint256 count = _enlistedBefore(taken, seedBlock);
        for (uint256 tries; count > 0 && tries < MAX_TRIES; ++tries) {
            uint256 ticket = uint256(keccak256(abi.encode("seat", seed, tries))) % _cumulative(taken, count);
            Seat storage seat = taken[_holderOf(taken, count, ticket)];
            if (seat.activeSince != 0 && seat.activeSince < seedBlock) return seat.owner;
        }
        return address(0);
    }

    /// @dev A caller who starves the gate of gas keeps a 64th of too little, and so cannot finish the draw.
    function _panelOf(uint256 job, uint32 task, uint256 seedBlock) internal view returns (uint256 panel) {
        address gate = address(market.gateOf(job));
        panel = EVERY_SEAT;
        if (gate == address(0)) return panel;

        bytes memory question = abi.encodeCall(IPanels.panelOf, (job, task, seedBlock));
        assembly ("memory-safe") {
            let answered := staticcall(PANEL_GAS, gate, add(question, 32), mload(question), 0, 32)
            if and(answered, eq(returndatasize(), 32)) { panel := mload(0) }
        }
    }

    /// @dev As `drawSeat`, among the seats of `panel`. They are few, so each is read and none is missed by chance.
    function _drawFrom(uint256 panel, uint256 job, uint256 seedBlock, bytes32 seed)
        internal
        view
        returns (address drawn)
    {
        if (panel == EVERY_SEAT) return drawSeat(job, seedBlock, seed);
        Seat[] storage taken = seats[job];
        uint256 total;
        for (uint256 i; panel >> i != 0 && i < taken.length; ++i) {
            if ((panel >> i) & 1 == 0 || taken[i].activeSince == 0 || taken[i].activeSince >= seedBlock) continue;
            // Each takes the place of those before it in proportion to its stake, so one pass is a fair draw.
            uint256 stake = taken[i].cumulative - _cumulative(taken, i);
            total += stake;
            if (uint256(keccak256(abi.encode("panel", seed, i))) % total < stake) drawn = taken[i].owner;
        }
    }

    /// @dev Takes a seat out of the draw, so that a verifier who has gone holds up few audits and pays few fines.
    /// There is no fine for a claim with more `raises` than the seat agreed to, whose stake it may be unable to match.
    function _retire(uint256 job, address owner, uint256 fine, uint8 raises) internal {
        // The draw may have found no seat, or the seat may have left.
        if (seatNumber[job][owner] == 0) return;
        Seat storage seat = seats[job][_indexOf(job, owner)];
        uint96 paid = raises > seat.raises ? 0 : uint96(Math.min(seat.stake, fine));
        seat.stake -= paid;
        _deactivate(job, seat);
        emit Retired(job, owner, paid);
        vault.seize(owner, paid);
        vault.burn(paid);
    }

    function _deactivate(uint256 job, Seat storage seat) private {
        if (seat.activeSince != 0) --activeSeats[job];
        seat.activeSince = 0;
    }

    function _indexOf(uint256 job, address owner) private view returns (uint256) {
        uint256 number = seatNumber[job][owner];
        if (number == 0) revert NotEnlisted();
        return number - 1;
    }

    function _cumulative(Seat[] storage taken, uint256 count) private view returns (uint128) {
        return count == 0 ? 0 : taken[count - 1].cumulative;
    }

    function _enlistedBefore(Seat[] storage taken, uint256 seedBlock) private view returns (uint256 low) {
        for (uint256 high = taken.length; low < high;) {
            uint256 middle = (low + high) / 2;
            if (taken[middle].enlistedIn < seedBlock) low = middle + 1;
            else high = middle;
        }
    }

    function _holderOf(Seat[] storage taken, uint256 count, uint256 ticket) private view returns (uint256 low) {
        for (uint256 high = count - 1; low < high;) {
            uint256 middle = (low + high) / 2;
            if (taken[middle].cumulative > ticket) high = middle;
            else low = middle + 1;
        }
    }
}
