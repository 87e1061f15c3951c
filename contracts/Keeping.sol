// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Market} from "./Market.sol";
import {Seats} from "./Seats.sol";
import {Attempt, Standing, Status, Terms, digestOfShown} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Role} from "./interfaces/IGate.sol";
import {IBeacon, IKeeping} from "./interfaces/IPeers.sol";
import {Merkle} from "./libraries/Merkle.sol";
import {Race} from "./libraries/Race.sol";
import {Roots} from "./referee/Roots.sol";

/// @notice Pays three keepers to hold a finished job's results, in arrears, against proofs of drawn chunks.
/// @dev A keeper locks nothing, so all that it can lose is pay. One chunk is drawn from all the bytes, so a keeper that
/// drops a part of them loses that part of its pay, and its place too. Check 0 begins when the job finishes, and is
/// not paid. The others cut the period evenly, and the last begins at its end.
contract Keeping is IKeeping {
    struct Kept {
        uint96 pay;
        /// @dev Zero until the job has finished, and again once the keeping has ended.
        uint40 start;
        uint32 period;
        /// @dev How often the job's seats had changed when it finished. No later seat draws a lot.
        uint32 roster;
        /// @dev Summed over the places.
        uint40 paidSeconds;
        /// @dev Zero behind a gate, where results may be private. Keepers then prove chunks of an encrypted copy.
        bytes32 layoutRoot;
    }

    struct Place {
        address owner;
        /// @dev Its next proof pays for the time from this second on.
        uint40 since;
        /// @dev Until then, it gives way to a higher score.
        uint40 contestedUntil;
        /// @dev The check that it must answer next.
        uint16 check;
        uint256 score;
        /// @dev Behind a gate, the root of the keeper's encrypted copy.
        bytes32 root;
    }

    /// @notice A leaf of a layout: one tensor of one output, and its place among all the bytes that are kept.
    struct Extent {
        uint32 task;
        uint8 output;
        uint32 tensor;
        uint64 first;
        uint64 size;
        uint64 total;
    }

    /// @notice A chunk, and its way to the roots. An encrypted copy is one extent, and needs only the first three fields.
    struct Proof {
        bytes chunk;
        bytes32[] chunkPath;
        Extent extent;
        uint32 extentIndex;
        uint32 extents;
        bytes32[] extentPath;
        bytes spec;
        uint32 tensors;
        bytes32[] tensorPath;
        bytes32[] outputs;
    }

    uint256 public constant PLACES = 3;
    /// @notice Checks are less than this far apart.
    uint256 public constant INTERVAL = 8 days;
    /// @notice From a check's round to its last answer. It is short, as a keeper could fetch its chunk from the others
    /// in this time, and it still has an hour to spare for a chain or a beacon that stops.
    uint256 public constant ANSWER_TIME = 2 hours;
    /// @notice How long a place that was empty stays open to a higher score, so that being first wins nothing.
    uint256 public constant CONTEST_TIME = 6 hours;
    uint256 private constant SEATED = 2 ** 255;

    Vault public immutable vault;
    Market public immutable market;
    Seats public immutable seats;
    IBeacon public immutable beacon;

    mapping(uint256 job => Kept) public kept;
    mapping(uint256 job => Place[PLACES]) public places;

    event KeepingBegan(uint256 indexed job, uint256 pay, uint256 time);
    event KeeperJoined(
        uint256 indexed job,
        address indexed keeper,
        uint256 place,
        uint256 check,
        uint256 contestedUntil,
        uint256 score,
        bytes cid
    );
    event KeeperPaid(uint256 indexed job, address indexed keeper, uint256 place, uint256 reward);
    event KeepingEnded(uint256 indexed job, uint256 refund);

    error NotMarket(address caller);
    error NotKept(uint256 job);
    error NoSeed(uint64 round);
    error NotSeated();
    error AlreadyKeeper();
    error NoPlace();
    error NotKeeper();
    error NotDrawn(uint256 position);
    error NotTheResult();
    error Outvoted();
    error StillKept();

    constructor(Vault vault_, Market market_, Seats seats_, IBeacon beacon_) {
        (vault, market, seats, beacon) = (vault_, market_, seats_, beacon_);
    }

    /// @dev The market calls it once, within a job's last settlement, so no terms may make it revert.
    function begin(uint256 job, uint128 pay) external {
        if (msg.sender != address(market)) revert NotMarket(msg.sender);
        Terms memory terms = market.termsOf(job);
        (, uint32 roster,) = seats.rosters(job);
        bytes32 layoutRoot = address(terms.gate) == address(0) ? terms.layoutRoot : bytes32(0);
        // The pay is at most `terms.keepPay`, which has 96 bits.
        kept[job] = Kept(uint96(pay), uint40(block.timestamp), terms.keep, roster, 0, layoutRoot);
        emit KeepingBegan(job, pay, block.timestamp);
    }

    /// @notice Takes a place that is empty, whose keeper has missed a check, or that a lower score has just taken.
    /// @param seat One more than the index of the seat that the owner had when the job finished, or zero.
    /// @param proof Of the owner's chunk in the latest check. It earns nothing, as there was time to fetch the chunk.
    /// @param cid Where the keeper lists the results. Their solver's list may name bytes that nobody else serves.
    function join(uint256 job, address owner, uint256 seat, Proof calldata proof, bytes calldata cid) external {
        vault.checkWorker(msg.sender, owner);
        uint256 index = _take(job, owner, seat, proof);
        Place storage place = places[job][index];
        emit KeeperJoined(job, owner, index, place.check, place.contestedUntil, place.score, cid);
    }

    /// @notice Answers a keeper's next check, and pays it for the time up to that check.
    /// @dev Each keeper has its own chunk, so none can copy another's answer. The last answer ends the keeping.
    function prove(uint256 job, uint256 index, Proof calldata proof) external {
        Kept memory state = _kept(job);
        Place storage place = places[job][index];
        if (!_isHeld(state, place)) revert NotKeeper();
        address owner = place.owner;
        vault.checkWorker(msg.sender, owner);
        bytes32 root = _open(job, state.layoutRoot, _seed(job, state, place.check, owner), proof);
        if (state.layoutRoot == 0) _checkAgreed(job, state, index, root);

        uint40 until = uint40(_timeOf(state, place.check));
        uint40 held = until - place.since;
        (place.since, place.check) = (until, place.check + 1);
        kept[job].paidSeconds += held;
        emit KeeperPaid(job, owner, index, _payFor(state, held));
        vault.reward(owner, _payFor(state, held));
        if (place.check > _checks(state) && _isOver(job, state)) _end(job);
    }

    /// @notice Gives the builder what no keeper has earned, once none can earn more. Anyone may call it.
    function end(uint256 job) external {
        if (!_isOver(job, _kept(job))) revert StillKept();
        _end(job);
    }

    function _end(uint256 job) private {
        Kept memory state = kept[job];
        uint256 refund = state.pay - _payFor(state, state.paidSeconds);
        delete kept[job];
        emit KeepingEnded(job, refund);
        address builder = market.jobs(job).builder;
        vault.refund(builder, refund);
    }

    // Places

    function _take(uint256 job, address owner, uint256 seat, Proof calldata proof) private returns (uint256) {
        Kept memory state = kept[job];
        if (block.timestamp >= uint256(state.start) + state.period) revert NotKept(job);
        uint256 check = (block.timestamp - state.start) * _checks(state) / state.period;
        bytes32 seed = _seed(job, state, check, owner);
        bytes32 root = _open(job, state.layoutRoot, seed, proof);
        if (state.layoutRoot == 0) _checkAdmission(job, owner);

        uint256 score = _score(job, state.roster, owner, seat, seed);
        (uint256 index, bool isEmpty) = _placeFor(job, state, owner, score);
        Place storage place = places[job][index];
        if (isEmpty) place.contestedUntil = uint40(block.timestamp + CONTEST_TIME);
        (place.owner, place.since, place.check) = (owner, uint40(block.timestamp), uint16(check + 1));
        (place.score, place.root) = (score, root);
        return index;
    }

    /// @dev The job's seats come first, by lots that are weighted by stake, so splitting a stake gains a crowd nothing.
    /// Anyone else could choose its address once the seed is known, so it draws no lot and is ranked by its stake.
    function _score(uint256 job, uint32 roster, address owner, uint256 seat, bytes32 seed)
        private
        view
        returns (uint256)
    {
        if (seat == 0) return vault.stakeOf(owner);
        (address seated,,, uint32 enlistedAt,,,) = seats.seats(job, seat - 1);
        if (seated != owner || enlistedAt > roster) revert NotSeated();
        return SEATED + Race.score(keccak256(abi.encode(seed)), seats.weightOf(job, seat - 1));
    }

    function _placeFor(uint256 job, Kept memory state, address owner, uint256 score)
        private
        view
        returns (uint256 index, bool isEmpty)
    {
        index = PLACES;
        for (uint256 i; i < PLACES; ++i) {
            Place storage place = places[job][i];
            if (!_isHeld(state, place)) {
                if (!isEmpty) (index, isEmpty) = (i, true);
            } else if (place.owner == owner) {
                revert AlreadyKeeper();
            } else if (!isEmpty && block.timestamp <= place.contestedUntil && place.score < score) {
                (index, score) = (i, place.score);
            }
        }
        if (index == PLACES) revert NoPlace();
    }

    /// @dev Whether its keeper has a check to come, and has missed none.
    function _isHeld(Kept memory state, Place storage place) private view returns (bool) {
        if (place.owner == address(0) || place.check > _checks(state)) return false;
        return block.timestamp <= beacon.timeOf(_roundOf(state, place.check)) + ANSWER_TIME;
    }

    function _isOver(uint256 job, Kept memory state) private view returns (bool) {
        if (block.timestamp < uint256(state.start) + state.period) return false;
        for (uint256 i; i < PLACES; ++i) {
            if (_isHeld(state, places[job][i])) return false;
        }
        return true;
    }

    // Proofs

    /// @return The root of the encrypted copy that holds the chunk, or zero if the chunk is plain.
    function _open(uint256 job, bytes32 layoutRoot, bytes32 seed, Proof calldata proof) private view returns (bytes32) {
        Extent calldata extent = proof.extent;
        uint256 position = uint256(seed) % Math.max(extent.total, 1);
        if (position < extent.first || position - extent.first >= extent.size) revert NotDrawn(position);
        bytes32 top = Merkle.climb(
            Merkle.leaf(proof.chunk),
            (position - extent.first) / Roots.CHUNK_BYTES,
            Math.ceilDiv(extent.size, Roots.CHUNK_BYTES),
            proof.chunkPath
        );
        // The root covers the extent, or a keeper could move the draw onto the one chunk that it has.
        if (layoutRoot == 0) return keccak256(abi.encode(extent, top));

        bytes32 leaf = Merkle.leaf(abi.encode(extent));
        if (Roots.listWith(leaf, proof.extentIndex, proof.extents, proof.extentPath) != layoutRoot) {
            revert NotTheResult();
        }
        _checkSettled(job, Roots.tensor(proof.spec, top), proof);
        return 0;
    }

    function _checkSettled(uint256 job, bytes32 tensor, Proof calldata proof) private view {
        Attempt memory attempt = market.attemptOf(market.latest(job, proof.extent.task));
        if (attempt.status != Status.Settled || attempt.standing != Standing.Current) revert NotTheResult();
        if (digestOfShown(proof.outputs) != attempt.digest) revert NotTheResult();
        bytes32 bundle = Roots.listWith(tensor, proof.extent.tensor, proof.tensors, proof.tensorPath);
        if (bundle != proof.outputs[proof.extent.output]) revert NotTheResult();
    }

    /// @dev No contract can check that a copy is the results under a key that it must not know. So each keeper is held
    /// to the root that it joined with, and is not paid if the other two agree on another.
    function _checkAgreed(uint256 job, Kept memory state, uint256 index, bytes32 root) private view {
        if (root != places[job][index].root) revert NotTheResult();
        Place storage one = places[job][(index + 1) % PLACES];
        Place storage other = places[job][(index + 2) % PLACES];
        if (one.root != root && one.root == other.root && _hasSay(state, one) && _hasSay(state, other)) {
            revert Outvoted();
        }
    }

    function _hasSay(Kept memory state, Place storage place) private view returns (bool) {
        return place.check > _checks(state) || _isHeld(state, place);
    }

    /// @dev A stranger could prove an encrypted copy of anything.
    function _checkAdmission(uint256 job, address owner) private view {
        try market.checkAdmission(job, owner, Role.Verifier, 0) {}
        catch {
            market.checkAdmission(job, owner, Role.Solver, market.termsOf(job).tasks - 1);
        }
    }

    // Times and amounts

    function _seed(uint256 job, Kept memory state, uint256 check, address owner) private view returns (bytes32) {
        uint64 round = _roundOf(state, check);
        bytes32 published = beacon.seeds(round);
        if (published == 0) revert NoSeed(round);
        return keccak256(abi.encode(published, job, owner));
    }

    function _roundOf(Kept memory state, uint256 check) private view returns (uint64) {
        return beacon.roundAfter(_timeOf(state, check));
    }

    function _timeOf(Kept memory state, uint256 check) private pure returns (uint256) {
        return state.start + Math.ceilDiv(state.period * check, _checks(state));
    }

    function _checks(Kept memory state) private pure returns (uint256) {
        return state.period / INTERVAL + 1;
    }

    /// @dev The rate for a second is rounded first, so payments add up exactly.
    function _payFor(Kept memory state, uint256 held) private pure returns (uint256) {
        return state.pay / Math.max(PLACES * state.period, 1) * held;
    }

    function _kept(uint256 job) private view returns (Kept memory state) {
        state = kept[job];
        if (state.start == 0) revert NotKept(job);
    }
}
