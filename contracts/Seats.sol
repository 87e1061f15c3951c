// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";
import {Checkpoints} from "@openzeppelin/contracts/utils/structs/Checkpoints.sol";

import {Market} from "./Market.sol";
import {AFTERMATH, Attempt, MAX_SEATS, Terms} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Role} from "./interfaces/IGate.sol";
import {Branch} from "./libraries/Branch.sol";
import {Race} from "./libraries/Race.sol";

/// @notice The verifiers who have opted in to each job, and the draw among them by stake.
/// @dev A seat weighs its owner's whole stake, in every job that it joins. So whoever would outweigh a job's verifiers
/// must match all that they have staked, and must do so before the lease, as no later seat judges a claim.
/// A job has `MAX_SEATS` places. A seat's index is its place, plus `MAX_SEATS` for each seat that had the place before.
abstract contract Seats {
    using Checkpoints for Checkpoints.Trace224;

    /// @notice A verifier's part in one job. It leaves only after notice, so no draw can be dodged.
    struct Seat {
        address owner;
        /// @dev What it has locked, less its fines.
        uint96 stake;
        /// @dev Its owner's whole stake when it enlisted, plus all that it had asked back by then. See `weightOf`.
        uint144 ceiling;
        /// @dev The numbers of the roster's changes that seated it, and that retired it. The first is 0 for a seat
        /// from the seating time, and the second while it is active.
        uint32 enlistedAt;
        uint32 retiredAt;
        /// @dev How many of its job's raises it has agreed to.
        uint8 raises;
        /// @dev Unless zero, the second after which it may leave a job that is still running.
        uint40 leavesAt;
    }

    struct Roster {
        /// @dev The seats that would judge a lease taken now.
        uint32 active;
        /// @dev How often a seat has been taken or retired. It orders those among the job's leases.
        uint32 changes;
        /// @dev How many of its places have had a seat.
        uint8 places;
    }

    Vault public immutable vault;
    Market public immutable market;
    /// @notice Seats that are taken this soon after a job's post count as taken before all its leases, and nothing is
    /// drawn or reported until then. Otherwise whoever was first to a job would be the only judge of its own claims.
    uint32 public immutable seatingTime;

    mapping(uint256 job => mapping(uint256 index => Seat)) public seats;
    /// @notice One more than the index of an owner's seat, or zero.
    mapping(uint256 job => mapping(address owner => uint256)) public seatNumber;
    mapping(uint256 job => Roster) public rosters;
    /// @dev The index of each seat that has taken a place over, by its `enlistedAt`.
    mapping(uint256 job => mapping(uint256 place => Checkpoints.Trace224)) private _successors;
    /// @dev The last deadline of a seat's audits that have more than one audit time.
    mapping(uint256 job => mapping(address owner => uint256)) private _dueAt;

    event Enlisted(uint256 indexed job, address indexed verifier, uint256 index, uint256 weight, uint32 enlistedAt);
    /// @param change The roster's change from which it judges no lease.
    event Replaced(uint256 indexed job, address indexed verifier, uint32 change);
    event Retired(uint256 indexed job, address indexed verifier, uint256 fine);
    event Resumed(uint256 indexed job, address indexed verifier);
    event Resigned(uint256 indexed job, address indexed verifier, uint256 leavesAt);
    event Vacated(uint256 indexed job, address indexed verifier);

    error AlreadyEnlisted();
    error NotEnlisted();
    error NotRetired();
    error PlaceLost();
    error SeatsFull();
    error RateChanged(uint256 rate);
    error JobRunning();
    error JobEnded();
    error CannotResign();

    constructor(Vault vault_, Market market_, uint32 seatingTime_) {
        (vault, market, seatingTime) = (vault_, market_, seatingTime_);
    }

    /// @notice Opts in to a job, and locks the stake that pays its fines. A closed job takes seats until it has ended,
    /// as its last claims still need their audits.
    /// @param rate The job's, which the seat thereby agrees to.
    function enlist(uint256 job, address owner, uint96 rate) external {
        Terms memory terms = _checkEntry(job, owner, rate);
        if (seatNumber[job][owner] != 0) revert AlreadyEnlisted();
        uint256 weight = vault.stakeOf(owner);
        Roster storage roster = rosters[job];
        uint32 enlistedAt = block.timestamp < seatedAt(job) ? 0 : ++roster.changes;
        uint256 index = roster.places < MAX_SEATS ? roster.places++ : _replace(job, terms, weight, enlistedAt);

        ++roster.active;
        uint144 ceiling = SafeCast.toUint144(weight + vault.exited(owner));
        seats[job][index] = Seat(owner, terms.verifierStake, ceiling, enlistedAt, 0, terms.raises, 0);
        seatNumber[job][owner] = index + 1;
        emit Enlisted(job, owner, index, weight, enlistedAt);
        _tellMarket(job);
        vault.lock(owner, terms.verifierStake);
    }

    /// @notice Makes up a retired seat's stake, and puts it back in the draws.
    /// @param rate The job's, which the seat thereby agrees to.
    function resume(uint256 job, address owner, uint96 rate) external {
        Terms memory terms = _checkEntry(job, owner, rate);
        Seat storage seat = seats[job][_indexOf(job, owner)];
        if (seat.retiredAt == 0) revert NotRetired();
        if (!_hasPlace(job, owner)) revert PlaceLost();

        // A job's least stake never falls, and a seat never holds more.
        uint96 missing = terms.verifierStake - seat.stake;
        (seat.stake, seat.retiredAt, seat.raises, seat.leavesAt) = (terms.verifierStake, 0, terms.raises, 0);
        ++rosters[job].active;
        emit Resumed(job, owner);
        _tellMarket(job);
        vault.lock(owner, missing);
    }

    /// @notice Takes a seat out of the draws, and starts its notice. Otherwise a job that never moves could hold it for
    /// months. The notice outlasts any audit that it has been drawn for, and any claim that it should still report.
    /// @dev Not behind a gate, where seats are never replaced.
    function resign(uint256 job, address owner) external {
        vault.checkWorker(msg.sender, owner);
        (Seat storage seat, Terms memory terms) = (seats[job][_indexOf(job, owner)], market.termsOf(job));
        if (seat.leavesAt != 0 || address(terms.gate) != address(0)) revert CannotResign();
        _deactivate(job, seat);
        uint256 notice = 2 * Math.max(terms.auditTime, terms.window);
        seat.leavesAt = uint40(Math.max(block.timestamp + notice, _dueAt[job][owner] + terms.window));
        emit Resigned(job, owner, seat.leavesAt);
    }

    /// @notice Frees a seat's stake once its job has ended, or at its worker's call once its notice is over.
    /// @dev A seat may be staying for a lease that outlasts its notice, so nobody else can hurry it.
    function vacate(uint256 job, address owner) external {
        Seat storage seat = seats[job][_indexOf(job, owner)];
        bool hasLeft = seat.leavesAt != 0 && block.timestamp > seat.leavesAt && vault.worksFor(msg.sender, owner);
        if (!hasLeft && !_hasEnded(job, market.termsOf(job))) revert JobRunning();
        _vacate(job, seat);
    }

    /// @notice When a job's seating time ends.
    function seatedAt(uint256 job) public view returns (uint256) {
        return uint256(market.jobs(job).postedAt) + seatingTime;
    }

    /// @notice A seat's weight: its owner's whole stake when it enlisted, less all that it has asked back since.
    /// @dev Staking again restores nothing. Otherwise one stake could open many seats, and go to the luckiest once the
    /// seed was known.
    function weightOf(uint256 job, uint256 index) external view returns (uint256) {
        return _weightOf(seats[job][index]);
    }

    /// @notice The index of the seat that had a place at a change of the roster.
    function indexAt(uint256 job, uint256 place, uint32 roster) public view returns (uint256) {
        return Math.max(place, _successors[job][place].upperLookupRecent(roster));
    }

    /// @notice By their place, the weights of the seats that judge whether a claim's data is served, and zero for the
    /// others. They are those that had enlisted by its lease, less any that had retired by then and has not resumed.
    /// @dev One that has been retired or replaced since still counts, or removing the honest would hand the claim to the rest.
    function jurors(uint256 job, uint32 roster) external view returns (uint256[] memory weights) {
        weights = new uint256[](rosters[job].places);
        for (uint256 i; i < weights.length; ++i) {
            uint256 index = indexAt(job, i, roster);
            Seat storage seat = seats[job][index];
            bool wasActive = seat.enlistedAt <= roster && (seat.retiredAt == 0 || seat.retiredAt > roster);
            if (wasActive && seatNumber[job][seat.owner] == index + 1) weights[i] = _weightOf(seat);
        }
    }

    /// @notice Draws by weight among the seats that had the places of `panel` at `roster`, and have not retired.
    /// @dev Each seat's lot depends on that seat alone. So once the seed is known, nothing that a loser does changes
    /// the winner, and a winner can only step aside.
    /// @return drawn The seat's owner, or zero if there is none.
    function drawSeat(uint256 job, uint256 panel, uint32 roster, bytes32 seed) public view returns (address drawn) {
        (uint256 places, uint256 best) = (rosters[job].places, 0);
        for (uint256 i; i < places; ++i) {
            Seat storage seat = seats[job][indexAt(job, i, roster)];
            if ((panel >> i) & 1 == 0 || seat.retiredAt != 0 || seat.enlistedAt > roster) continue;
            uint256 score = Race.score(keccak256(abi.encode(seed, seat.owner)), _weightOf(seat));
            if (score > best) (best, drawn) = (score, seat.owner);
        }
    }

    /// @dev Takes a seat out of the draws, so that a verifier who has gone holds up few audits and pays few fines.
    /// There is no fine for a claim with more `raises` than the seat agreed to, whose stake it may be unable to match.
    /// @return Its place as a set of one, or an empty set if it had none at the claim's lease.
    function _retire(uint256 job, address owner, uint256 fine, Attempt memory attempt) internal returns (uint64) {
        uint256 number = seatNumber[job][owner];
        if (number == 0) return 0;
        Seat storage seat = seats[job][number - 1];
        uint96 paid = attempt.raises > seat.raises ? 0 : uint96(Math.min(seat.stake, fine));
        seat.stake -= paid;
        _deactivate(job, seat);
        emit Retired(job, owner, paid);
        vault.seize(owner, paid);
        vault.burn(paid);
        return seat.enlistedAt > attempt.roster ? 0 : uint64(2 ** ((number - 1) % MAX_SEATS));
    }

    /// @dev A full audit may outlast the usual notice, and a seat that left in between would dodge its fine.
    function _detain(uint256 job, address owner, uint256 deadline) internal {
        _dueAt[job][owner] = Math.max(_dueAt[job][owner], deadline);
    }

    function _hasEnded(uint256 job, Terms memory terms) internal view returns (bool) {
        return block.timestamp > terms.deadline + AFTERMATH || market.isFinished(job);
    }

    function _checkEntry(uint256 job, address owner, uint96 rate) private view returns (Terms memory terms) {
        Branch.check();
        vault.checkWorker(msg.sender, owner);
        terms = market.termsOf(job);
        if (_hasEnded(job, terms)) revert JobEnded();
        if (rate != terms.rate) revert RateChanged(terms.rate);
        market.checkAdmission(job, owner, Role.Verifier, 0);
    }

    /// @dev A crowd of small seats must not keep others out, so the lightest gives way to twice its weight. Behind a
    /// gate there is no crowd, and panels name seats by their place.
    /// It gives way only for later leases, so no stake can buy a claim's judges out. It stays until it resigns.
    /// @return index The newcomer's.
    function _replace(uint256 job, Terms memory terms, uint256 weight, uint32 change) private returns (uint256 index) {
        (uint256 least, uint256 lightest) = (type(uint256).max, 0);
        for (uint256 i; i < MAX_SEATS; ++i) {
            uint256 held = indexAt(job, i, type(uint32).max);
            Seat storage seat = seats[job][held];
            // A retired seat may resume, so only the place of one that has left is there for the taking.
            uint256 its = seatNumber[job][seat.owner] == held + 1 ? _weightOf(seat) : 0;
            if (its < least) (least, lightest) = (its, held);
        }
        if (address(terms.gate) != address(0) || weight < 2 * least) revert SeatsFull();

        Seat storage former = seats[job][lightest];
        if (seatNumber[job][former.owner] == lightest + 1) {
            if (change == 0) {
                // Its successor counts as earlier than every lease, so it has nothing to judge.
                _vacate(job, former);
            } else {
                if (former.retiredAt == 0) --rosters[job].active;
                emit Replaced(job, former.owner, change);
            }
        }
        index = lightest + MAX_SEATS;
        _successors[job][lightest % MAX_SEATS].push(change, uint224(index));
    }

    function _vacate(uint256 job, Seat storage seat) private {
        _deactivate(job, seat);
        delete seatNumber[job][seat.owner];
        emit Vacated(job, seat.owner);
        vault.unlock(seat.owner, seat.stake);
    }

    function _deactivate(uint256 job, Seat storage seat) private {
        if (seat.retiredAt != 0) return;
        if (_hasPlace(job, seat.owner)) --rosters[job].active;
        seat.retiredAt = ++rosters[job].changes;
        _tellMarket(job);
    }

    /// @dev The market keeps a copy in a slot that every claim reads anyway.
    function _tellMarket(uint256 job) private {
        market.setRoster(job, uint8(rosters[job].active), rosters[job].changes);
    }

    function _hasPlace(uint256 job, address owner) private view returns (bool) {
        uint256 index = _indexOf(job, owner);
        return indexAt(job, index % MAX_SEATS, type(uint32).max) == index;
    }

    function _weightOf(Seat storage seat) private view returns (uint256) {
        return Math.min(Math.saturatingSub(seat.ceiling, vault.exited(seat.owner)), vault.stakeOf(seat.owner));
    }

    function _indexOf(uint256 job, address owner) private view returns (uint256) {
        uint256 number = seatNumber[job][owner];
        if (number == 0) revert NotEnlisted();
        return number - 1;
    }
}
