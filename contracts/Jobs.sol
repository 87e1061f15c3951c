// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {BASIS_POINTS, Terms} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {IGate, Role} from "./interfaces/IGate.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice The builder's side of the market: a job's terms, its late-bound inputs and its money.
abstract contract Jobs {
    /// @dev The first slot is all that a task's life changes.
    struct Job {
        /// @dev The builder's tokens that no lease has reserved.
        uint128 escrow;
        uint80 settledWork;
        /// @dev Attempts that still have stake locked.
        uint32 unsettled;
        bool closed;
        /// @dev Spares most jobs the reading of their count of falls.
        bool hasFalls;
        address builder;
        uint40 postedAt;
        /// @dev Slashed stakes and the pay of dropped claims. They may pay for reruns, and for nothing else.
        uint128 repairs;
    }

    struct Binding {
        bytes32 root;
        /// @dev Zero until it is bound.
        uint40 boundAt;
    }

    /// @dev No period in a job is longer, so no deadline overflows and no stake is tied up for good.
    uint256 public constant MAX_PERIOD = 365 days;
    uint256 public constant GATE_GAS = 200_000;

    Vault public immutable vault;
    /// @notice The least that a job may set for its leases, challenge window, dispute clock and audit time.
    uint32 public immutable minPeriod;

    uint256 public jobCount;
    mapping(uint256 job => Job) public jobs;
    mapping(uint256 job => mapping(uint32 slot => Binding)) public bindings;
    mapping(uint256 job => Terms) internal _terms;
    mapping(uint256 job => mapping(uint8 raises => uint96)) internal _pastRates;

    event Posted(uint256 indexed job, address indexed builder, Terms terms, uint256 time, bytes cid);
    event Funded(uint256 indexed job, uint256 amount);
    event Raised(uint256 indexed job, uint256 rate, uint256 verifierStake);
    event Bound(uint256 indexed job, uint32 slot, bytes32 root, uint256 time, bytes cid);
    event Closed(uint256 indexed job, uint256 refund, bool isEarly, address by);

    error BadTerms();
    error NotBuilder(address caller);
    error JobNotOpen(uint256 job);
    error NotHigher(uint256 rate);
    error RateFixed();
    error AlreadyBound(uint32 slot);
    error NotAdmitted(address owner);
    error NotEnoughEscrow(uint256 escrow, uint256 needed);

    constructor(Vault vault_, uint32 minPeriod_) {
        (vault, minPeriod) = (vault_, minPeriod_);
    }

    /// @notice Posts a plan by its root, so the cost does not depend on the plan's size. Jobs count from 1.
    /// @param cid Where nodes find the plan, its programs and its constants. After it may come "#" and the root,
    /// in hex, of a description that is listed there too.
    function post(Terms calldata terms, uint128 escrow, bytes calldata cid) external returns (uint256 job) {
        if (!_isPeriod(terms.window) || !_isPeriod(terms.clock) || !_isPeriod(terms.auditTime)) revert BadTerms();
        if (terms.deadline <= block.timestamp || terms.deadline > block.timestamp + MAX_PERIOD) revert BadTerms();
        if (terms.auditRate > BASIS_POINTS || terms.auditSegments == 0) revert BadTerms();
        if (terms.minVerifiers == 0 || terms.verifierStake == 0) revert BadTerms();
        if (terms.raises != 0 || terms.equity > BASIS_POINTS) revert BadTerms();
        if (terms.tasks == 0 || terms.results > terms.tasks) revert BadTerms();
        if (address(terms.referee).code.length == 0) revert BadTerms();

        job = ++jobCount;
        _terms[job] = terms;
        (jobs[job].builder, jobs[job].postedAt) = (msg.sender, uint40(block.timestamp));
        emit Posted(job, msg.sender, terms, block.timestamp, cid);
        fund(job, escrow);
    }

    /// @notice Adds to a job's escrow. Whatever is left over goes to its builder.
    function fund(uint256 job, uint128 amount) public {
        Branch.check();
        _open(job).escrow += amount;
        emit Funded(job, amount);
        vault.collect(msg.sender, amount);
    }

    /// @notice Lifts the rate of leases to come, and adds to the escrow. Stakes rise with it, as a cheat's gain does.
    /// @dev Nobody's risk grows unasked: an attempt keeps its rate, and a seat is fined only at one that it agreed to.
    function raise(uint256 job, uint96 rate, uint128 amount) external {
        if (msg.sender != _open(job).builder) revert NotBuilder(msg.sender);
        Terms storage terms = _terms[job];
        if (rate <= terms.rate) revert NotHigher(terms.rate);
        // Shares go by work. A builder could earn them at a rate that puts no stake at risk, and then raise it.
        if (terms.equity != 0) revert RateFixed();

        uint256 verifierStake = Math.ceilDiv(uint256(terms.verifierStake) * rate, Math.max(terms.rate, 1));
        _pastRates[job][terms.raises++] = terms.rate;
        (terms.rate, terms.verifierStake) = (rate, SafeCast.toUint96(verifierStake));
        emit Raised(job, rate, verifierStake);
        fund(job, amount);
    }

    /// @notice Supplies, once, an input that was not known at posting.
    function bind(uint256 job, uint32 slot, bytes32 root, bytes calldata cid) external {
        if (msg.sender != _open(job).builder) revert NotBuilder(msg.sender);
        if (bindings[job][slot].boundAt != 0) revert AlreadyBound(slot);
        bindings[job][slot] = Binding(root, uint40(block.timestamp));
        emit Bound(job, slot, root, block.timestamp, cid);
    }

    /// @notice Ends leasing and refunds the escrow. Work already leased is still paid.
    /// @dev The builder and the guardian may at any time, and anyone after the deadline.
    function close(uint256 job) external {
        Job storage state = jobs[job];
        if (state.builder == address(0) || state.closed) revert JobNotOpen(job);
        bool isEarly = block.timestamp <= _terms[job].deadline;
        if (isEarly && msg.sender != state.builder && msg.sender != _terms[job].guardian) {
            revert NotBuilder(msg.sender);
        }
        _close(job, isEarly);
    }

    function termsOf(uint256 job) external view returns (Terms memory) {
        return _terms[job];
    }

    /// @notice Reverts unless the job's gate admits `owner`.
    function checkAdmission(uint256 job, address owner, Role role, uint32 task) public view {
        address gate = address(_terms[job].gate);
        if (gate == address(0)) return;

        // A gate is a stranger's code. It may not spend the caller's gas, or choose what the caller's error says.
        bytes memory question = abi.encodeCall(IGate.admits, (job, owner, role, task));
        bool admits;
        assembly ("memory-safe") {
            mstore(0, 0)
            let answered := staticcall(GATE_GAS, gate, add(question, 32), mload(question), 0, 32)
            admits := and(answered, eq(mload(0), 1))
        }
        if (!admits) revert NotAdmitted(owner);
    }

    function _close(uint256 job, bool isEarly) internal {
        Job storage state = jobs[job];
        (uint128 escrow, uint128 repairs) = (state.escrow, state.repairs);
        (state.closed, state.escrow, state.repairs) = (true, 0, 0);
        emit Closed(job, escrow, isEarly, msg.sender);
        _restore(job, escrow, repairs);
    }

    /// @dev Sets tokens aside for one attempt. A rerun is paid from the repair fund as far as that goes.
    function _reserve(uint256 job, uint128 amount, bool isRerun) internal returns (uint128 fromRepairs) {
        Job storage state = jobs[job];
        if (isRerun) {
            fromRepairs = uint128(Math.min(state.repairs, amount));
            state.repairs -= fromRepairs;
        }
        uint128 fromEscrow = amount - fromRepairs;
        if (fromEscrow > state.escrow) revert NotEnoughEscrow(state.escrow, fromEscrow);
        state.escrow -= fromEscrow;
    }

    /// @dev Puts tokens back in a job's two funds. Repair funds are never refunded, even after closing, though a
    /// builder can earn them as anyone can: by solving a rerun.
    function _restore(uint256 job, uint128 escrow, uint128 repairs) internal {
        Job storage state = jobs[job];
        if (state.closed) {
            if (escrow > 0) vault.refund(state.builder, escrow);
            if (repairs > 0) vault.burn(repairs);
        } else {
            state.escrow += escrow;
            if (repairs > 0) state.repairs += repairs;
        }
    }

    function _isOpen(uint256 job) internal view returns (bool) {
        return !jobs[job].closed && block.timestamp <= _terms[job].deadline;
    }

    function _open(uint256 job) internal view returns (Job storage) {
        if (!_isOpen(job)) revert JobNotOpen(job);
        return jobs[job];
    }

    function _isPeriod(uint256 period) internal view returns (bool) {
        return period >= minPeriod && period <= MAX_PERIOD;
    }
}
