// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {
    Amounts,
    Appeals,
    Attempt,
    BASIS_POINTS,
    ClaimId,
    Collateral,
    Extras,
    Form,
    Retries,
    Standing,
    Status,
    Terms,
    claimId,
    depositFor
} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {IAudits, IKeeping} from "./interfaces/IPeers.sol";

/// @notice The market's storage, and the rules that `Market`, `Jobs` and `Settlement` share.
/// @dev The market's code is too large for one address, so `Market` runs the other two's on its own storage. None of
/// them may declare any storage but this.
abstract contract MarketState {
    /// @dev The first slot is all that a claim reads or changes.
    struct Job {
        /// @dev The builder's tokens that no attempt has reserved.
        uint128 escrow;
        /// @dev Attempts that a solver's collateral still backs.
        uint32 unsettled;
        bool closed;
        /// @dev One more than the index of the furthest task that has been begun.
        uint24 reach;
        /// @dev From the seats: how many are active, and how often one has been taken or retired.
        uint8 activeSeats;
        uint32 roster;
        address builder;
        uint40 postedAt;
        /// @dev Slashed stakes, and pay that was not earned. They may pay for reruns, and for nothing else.
        uint128 repairs;
        uint80 settledWork;
    }

    struct Progress {
        /// @dev How many of the job's results have settled.
        uint24 results;
        /// @dev Nothing settles until this second has passed, so that there is time to call `redo`.
        uint40 pausedUntil;
        /// @dev The tasks from the first to just before the second tolerate no change of their inputs.
        uint24 strictFrom;
        uint24 strictTo;
        /// @dev How much more may be paid for displaced work and its audits. Only what cheats lose adds to it.
        uint128 compensation;
        /// @dev Whether a solver has lost a dispute.
        bool hasSlashed;
        /// @dev The tasks that a convicted stake pays to run again, times the rate at which it does.
        uint128 redoBudget;
        /// @dev The end of its pause, whether or not a `redo` has cut it short.
        uint40 budgetUntil;
    }

    struct Binding {
        bytes32 root;
        /// @dev Zero until it is bound.
        uint40 boundAt;
    }

    /// @notice The other contracts are fixed at deployment, and are trusted as this one is.
    struct Peers {
        Vault vault;
        IAudits audits;
        address disputes;
        address availability;
        IKeeping keeping;
    }

    /// @dev No period in a job is longer, so no deadline overflows and no stake is tied up for good.
    uint256 public constant MAX_PERIOD = 365 days;

    /// @notice The least that a job may set for its leases, challenge window, dispute clock and audit time.
    uint32 public immutable minPeriod;
    Vault public immutable vault;
    IAudits public immutable audits;
    address public immutable disputes;
    address public immutable availability;
    IKeeping public immutable keeping;

    uint256 public jobCount;
    mapping(uint256 job => mapping(uint32 slot => Binding)) public bindings;
    mapping(uint256 job => Job) internal _jobs;
    mapping(uint256 job => Terms) internal _terms;
    mapping(uint256 job => Progress) internal _progress;
    mapping(uint256 job => mapping(uint8 raises => uint96)) internal _pastRates;
    mapping(uint256 job => mapping(uint32 task => Retries)) internal _retries;
    mapping(uint256 job => mapping(address solver => Collateral)) internal _collaterals;
    mapping(ClaimId => Attempt) internal _attempts;
    mapping(ClaimId => Extras) internal _extras;
    mapping(ClaimId => Appeals) internal _appeals;

    event Posted(uint256 indexed job, address indexed builder, Terms terms, uint256 time, bytes cid);
    event Funded(uint256 indexed job, uint256 amount);
    event Raised(uint256 indexed job, uint256 rate, uint256 verifierStake);
    event Bound(uint256 indexed job, uint32 slot, bytes32 root, uint256 time, bytes cid);
    event Closed(uint256 indexed job, uint256 refund, bool isEarly, address by);
    event CollateralSet(uint256 indexed job, address indexed solver, uint256 stake, uint256 retained);
    /// @dev All the solver's attempts in the job have ended, and so are cleared.
    event CollateralFreed(uint256 indexed job, address indexed solver);
    /// @dev As in `Audits`, for a packed claim that is forfeited before its draw.
    event AuditClosed(ClaimId indexed claim, address paid);
    /// @dev A fee that `AuditClosed` gave to a verifier is paid, or else goes back to the job.
    event FeeSettled(ClaimId indexed claim, bool isPaid);
    event Unpacked(ClaimId indexed claim);
    event Expired(ClaimId indexed claim);
    event Forfeited(ClaimId indexed claim, uint256 deposit);
    event Demoted(ClaimId indexed claim, Standing standing);
    event Cleared(ClaimId indexed claim);
    event Settled(ClaimId indexed claim, uint256 time, uint256 reward);
    /// @dev The pay of a claim that settles unpaid goes to the repair fund, and not back to where it came from.
    event SetAside(ClaimId indexed claim);
    /// @dev The repair fund gives the escrow this much of a rerun's pay.
    event Reimbursed(ClaimId indexed claim, uint256 amount);
    event Dropped(ClaimId indexed claim);
    event Released(ClaimId indexed claim);
    /// @param slashed Zero unless it lost a dispute, and was the first of its solver's claims in the job to do so.
    /// @param until After it, the conviction may be affirmed.
    event Convicted(ClaimId indexed claim, uint256 slashed, uint256 until);
    /// @param claim The appeal's own number.
    event Appealed(
        ClaimId indexed claim,
        address indexed solver,
        address worker,
        uint256 time,
        uint256 deadline,
        uint256 facts,
        uint256 deposit,
        bytes cid
    );
    event Paused(uint256 indexed job, uint256 until);
    event Redone(uint256 indexed job, uint256 first, uint256 end);
    event Finished(uint256 indexed job, uint256 keepPay);

    error BadTerms();
    error NotBuilder(address caller);
    error NotHigher(uint256 rate);
    error RateFixed();
    error AlreadyBound(uint32 slot);
    error JobNotOpen(uint256 job);
    error NotPeer(address caller);
    error WrongStatus(Status status);
    error WrongEntry();
    error WrongEdges();
    error LeaseRunning(uint256 deadline);
    error StillChallengeable();
    error EarlierUncleared(uint256 sequence);
    error ParentUnsettled(ClaimId parent);
    error RerunUnsettled();
    error NothingToRedo();
    error SolverConvicted();
    error SolverNotConvicted();
    error NotAppealable();

    modifier onlyPeers() {
        _checkPeer();
        _;
    }

    constructor(Peers memory peers, uint32 minPeriod_) {
        minPeriod = minPeriod_;
        (vault, audits, keeping) = (peers.vault, peers.audits, peers.keeping);
        (disputes, availability) = (peers.disputes, peers.availability);
    }

    // A job's money

    function _close(uint256 job, bool isEarly) internal {
        Job storage state = _jobs[job];
        (uint128 escrow, uint128 repairs) = (state.escrow, state.repairs);
        (state.closed, state.escrow, state.repairs) = (true, 0, 0);
        emit Closed(job, escrow, isEarly, msg.sender);
        _restore(job, escrow, repairs);
    }

    /// @dev Puts tokens back in a job's two funds. Repair funds pay only for reruns, and are burned once the job is
    /// closed. A builder can earn them as anyone can: by solving a rerun.
    function _restore(uint256 job, uint128 escrow, uint128 repairs) internal {
        Job storage state = _jobs[job];
        if (state.closed) {
            if (escrow > 0) vault.refund(state.builder, escrow);
            if (repairs > 0) vault.burn(repairs);
        } else {
            state.escrow += escrow;
            if (repairs > 0) state.repairs += repairs;
        }
    }

    function _restoreFee(ClaimId id, Amounts memory amounts) internal {
        uint128 repairs = uint128(Math.saturatingSub(_fromRepairs(id), amounts.pay));
        _restore(id.jobOf(), amounts.auditFee - repairs, repairs);
    }

    function _fromRepairs(ClaimId id) internal view returns (uint128) {
        return id.attemptNumber() == 1 ? 0 : _extras[id].fromRepairs;
    }

    /// @dev No amount but a doubled deposit passes 96 bits, so sums of them cannot overflow. An appeal earns nothing.
    function _amounts(ClaimId id, Attempt memory attempt) internal view returns (Amounts memory amounts) {
        (Terms storage terms, uint256 segments) = (_terms[id.jobOf()], attempt.segments);
        if (segments == 0) return amounts;
        uint96 rate = attempt.raises == terms.raises ? terms.rate : _pastRates[id.jobOf()][attempt.raises];
        // Each product is of at most 144 bits by 16, in 256, and a post refuses an equity above the whole.
        unchecked {
            amounts.stake = SafeCast.toUint96(uint256(attempt.exposure) * rate);
            uint256 price = amounts.price = uint128(attempt.work) * rate;
            amounts.deposit = depositFor(amounts) << (id.attemptNumber() == 1 ? 0 : _extras[id].doublings);
            if (id.isAppeal()) return amounts;
            amounts.auditFee = uint128(price * Math.min(terms.auditSegments, segments) / segments);
            amounts.pay = uint128(price * (BASIS_POINTS - terms.equity) / BASIS_POINTS);
        }
    }

    function _isOpen(uint256 job) internal view returns (bool) {
        return !_jobs[job].closed && block.timestamp <= _terms[job].deadline;
    }

    function _open(uint256 job) internal view returns (Job storage) {
        if (!_isOpen(job)) revert JobNotOpen(job);
        return _jobs[job];
    }

    function _isPeriod(uint256 period) internal view returns (bool) {
        return period >= minPeriod && period <= MAX_PERIOD;
    }

    // Attempts

    /// @dev Puts one more attempt on a solver's collateral, which grows to `stake` if it is less.
    function _back(uint256 job, address solver, uint128 stake, uint96 retained) internal {
        Collateral storage collateral = _collaterals[job][solver];
        if (collateral.isConvicted) revert SolverConvicted();
        uint96 missing = uint96(Math.saturatingSub(stake, collateral.stake));
        ++collateral.begun;
        ++_jobs[job].unsettled;
        if (missing == 0 && retained == collateral.retained) return;
        (collateral.stake, collateral.retained) = (collateral.stake + missing, retained);
        emit CollateralSet(job, solver, collateral.stake, retained);
        if (missing > 0) vault.lock(solver, missing);
    }

    function _latest(uint256 job, uint32 task) internal view returns (ClaimId id, Attempt storage attempt) {
        id = claimId(job, task, 1);
        attempt = _attempts[id];
        // Nothing follows an attempt that stands, so most tasks never need a count.
        if (_stands(attempt)) return (id, attempt);
        id = claimId(job, task, 1 + _retries[job][task].count);
        attempt = _attempts[id];
    }

    function _deadlineOf(ClaimId id, Attempt storage attempt) internal view returns (uint256) {
        return attempt.form == Form.Packed ? uint256(attempt.claimedAt) + _terms[id.jobOf()].window : attempt.deadline;
    }

    /// @dev Whether other tasks may build on it.
    function _stands(Attempt storage attempt) internal view returns (bool stands) {
        // The lowest byte is Claimed or Settled, which are 2 and 3, and the next is Current, which is 0.
        assembly ("memory-safe") {
            stands := eq(and(sload(attempt.slot), 0xfffe), 2)
        }
    }

    function _inStatus(ClaimId id, Status status) internal view returns (Attempt storage attempt) {
        attempt = _attempts[id];
        if (attempt.status != status) revert WrongStatus(attempt.status);
    }

    function _checkWorker(address owner) internal view {
        if (msg.sender != owner) vault.checkWorker(msg.sender, owner);
    }

    function _checkPeer() private view {
        if (msg.sender != address(audits) && msg.sender != disputes && msg.sender != availability) {
            revert NotPeer(msg.sender);
        }
    }
}
