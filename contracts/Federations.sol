// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Admissions} from "./Admissions.sol";
import {Market} from "./Market.sol";
import {Seats} from "./Seats.sol";
import {Vault} from "./Vault.sol";
import {IGate, Role} from "./interfaces/IGate.sol";
import {EVERY_SEAT, IPanels} from "./interfaces/IPanels.sol";
import {Branch} from "./libraries/Branch.sol";

uint256 constant MAX_READERS = 4;

/// @notice The gate of private jobs whose lanes each belong to the holder of their data. Only the holder leases a
/// lane's tasks, and only the verifiers that it lets read are drawn to audit them. It holds no tokens.
/// @dev In each round a plan has one task for each lane, in order, and then a merge, which is anyone's.
contract Federations is IGate, IPanels {
    struct Card {
        address holder;
        bytes32 data;
        /// @dev With none, the lane is unaudited.
        address[] readers;
    }

    struct Reader {
        address owner;
        /// @dev When it accepted, or zero.
        uint40 acceptedAt;
        /// @dev The index of its seat, once it has.
        uint8 seat;
        /// @dev How many of its keys have asked for the data. Each costs the holder a transaction.
        uint8 keys;
    }

    struct Lane {
        address holder;
        uint8 readerCount;
        Reader[MAX_READERS] readers;
    }

    enum Request {
        None,
        Asked,
        Shared
    }

    uint256 public constant MAX_LANES = 59;
    uint256 public constant MAX_KEYS = 4;
    uint256 public constant BOX_BYTES = 80;
    uint256 public constant MAX_CID_BYTES = 128;

    Vault public immutable vault;
    Market public immutable market;
    Seats public immutable audits;
    Admissions public immutable admissions;

    mapping(uint256 job => Lane[]) private _lanes;
    mapping(uint256 job => mapping(uint256 lane => mapping(address key => Request))) public requests;

    event LaneFormed(uint256 indexed job, uint256 lane, address indexed holder, bytes32 data, address[] readers);
    event LaneAsked(uint256 indexed job, uint256 lane, address indexed key, bytes32 publicKey);
    event LaneShared(uint256 indexed job, uint256 lane, address indexed key, bytes32 commitment, bytes box, bytes cid);
    event LaneAccepted(uint256 indexed job, uint256 lane, address indexed reader);

    error NotBuilder(address caller);
    error OtherGate();
    error TooLate();
    error BadCards();
    error NoSuchLane(uint256 lane);
    error NotReader(address owner);
    error TooManyKeys();
    error WrongRequest(Request request);
    error BadEnvelope();
    error AlreadyAccepted();
    error NoSeat();

    constructor(Vault vault_, Market market_, Seats audits_, Admissions admissions_) {
        (vault, market, audits, admissions) = (vault_, market_, audits_, admissions_);
    }

    /// @notice Fixes a job's lanes. That must come before anyone is admitted, so that nobody's duties change.
    function form(uint256 job, Card[] calldata cards) external {
        Branch.check();
        address builder = market.jobs(job).builder;
        if (msg.sender != builder) revert NotBuilder(msg.sender);
        if (address(market.termsOf(job).gate) != address(this)) revert OtherGate();
        if (_lanes[job].length != 0 || admissions.commitments(job) != 0) revert TooLate();
        if (cards.length == 0 || cards.length > MAX_LANES) revert BadCards();

        for (uint256 i; i < cards.length; ++i) {
            _add(_lanes[job].push(), cards[i]);
            emit LaneFormed(job, i, cards[i].holder, cards[i].data, cards[i].readers);
        }
    }

    /// @notice A reader's key asks for a lane's data, and says what to seal it to.
    function ask(uint256 job, uint256 lane, address owner, bytes32 publicKey) external {
        vault.checkWorker(msg.sender, owner);
        Reader storage reader = _reader(job, lane, owner);
        _expect(job, lane, msg.sender, Request.None);
        if (reader.keys == MAX_KEYS) revert TooManyKeys();

        ++reader.keys;
        requests[job][lane][msg.sender] = Request.Asked;
        emit LaneAsked(job, lane, msg.sender, publicKey);
    }

    /// @notice The holder answers, once. If it could replace an answer, a reader that restarts might lose the data.
    /// @param commitment Covers the job, the lane and the lane's key, so that a copied box opens nothing elsewhere.
    /// @param cid The catalogue of the data, sealed under the key that is in `box`.
    function share(uint256 job, uint256 lane, address key, bytes32 commitment, bytes calldata box, bytes calldata cid)
        external
    {
        Branch.check();
        vault.checkWorker(msg.sender, _lane(job, lane).holder);
        _expect(job, lane, key, Request.Asked);
        if (box.length != BOX_BYTES || cid.length > MAX_CID_BYTES) revert BadEnvelope();

        requests[job][lane][key] = Request.Shared;
        emit LaneShared(job, lane, key, commitment, box, cid);
    }

    /// @notice A reader who has stored the data enters the lane's draws, and is fined from then on if it is absent.
    function accept(uint256 job, uint256 lane, address owner) external {
        Branch.check();
        vault.checkWorker(msg.sender, owner);
        Reader storage reader = _reader(job, lane, owner);
        _expect(job, lane, msg.sender, Request.Shared);
        if (reader.acceptedAt != 0) revert AlreadyAccepted();
        uint256 number = audits.seatNumber(job, owner);
        if (number == 0) revert NoSeat();

        (reader.acceptedAt, reader.seat) = (uint40(block.timestamp), uint8(number - 1));
        emit LaneAccepted(job, lane, owner);
    }

    function admits(uint256 job, address owner, Role role, uint32 task) external view returns (bool) {
        if (!admissions.admits(job, owner, role, task)) return false;
        Lane[] storage lanes = _lanes[job];
        uint256 place = task % (lanes.length + 1);
        if (role != Role.Solver || place == lanes.length) return true;

        Lane storage lane = lanes[place];
        if (owner != lane.holder) return false;
        for (uint256 i; i < lane.readerCount; ++i) {
            if (lane.readers[i].acceptedAt == 0) continue;
            (,,,, uint32 retiredAt,,) = audits.seats(job, lane.readers[i].seat);
            if (retiredAt == 0) return true;
        }
        return lane.readerCount == 0;
    }

    /// @dev It is empty only for an unaudited lane, as any other had a reader before its lease. No acceptance is ever
    /// undone, and none counts from after the claim, so nothing done after the seed is known can change it.
    function panelOf(uint256 job, uint32 task, uint256 claimedAt) external view returns (uint256 panel) {
        Lane[] storage lanes = _lanes[job];
        uint256 place = task % (lanes.length + 1);
        if (place == lanes.length) return EVERY_SEAT;

        Lane storage lane = lanes[place];
        for (uint256 i; i < lane.readerCount; ++i) {
            Reader storage reader = lane.readers[i];
            if (reader.acceptedAt != 0 && reader.acceptedAt <= claimedAt) panel |= uint256(1) << reader.seat;
        }
    }

    function _add(Lane storage lane, Card calldata card) private {
        if (card.readers.length > MAX_READERS) revert BadCards();
        (lane.holder, lane.readerCount) = (card.holder, uint8(card.readers.length));
        for (uint256 i; i < card.readers.length; ++i) {
            // A lane that its own holder audits must not pass for an audited one.
            if (card.readers[i] == card.holder) revert BadCards();
            lane.readers[i].owner = card.readers[i];
        }
    }

    function _expect(uint256 job, uint256 lane, address key, Request request) private view {
        if (requests[job][lane][key] != request) revert WrongRequest(requests[job][lane][key]);
    }

    function _lane(uint256 job, uint256 lane) private view returns (Lane storage) {
        if (lane >= _lanes[job].length) revert NoSuchLane(lane);
        return _lanes[job][lane];
    }

    function _reader(uint256 job, uint256 index, address owner) private view returns (Reader storage) {
        Lane storage lane = _lane(job, index);
        for (uint256 i; i < lane.readerCount; ++i) {
            if (lane.readers[i].owner == owner) return lane.readers[i];
        }
        revert NotReader(owner);
    }
}
