// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {MarketState} from "./MarketState.sol";
import {BASIS_POINTS, Terms} from "./Types.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice The builder's side of the market: a job's terms, its late-bound inputs and its money.
/// @dev `Market` runs this code on its own storage.
contract Jobs is MarketState {
    constructor(Peers memory peers, uint32 minPeriod_) MarketState(peers, minPeriod_) {}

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
        if (terms.head + uint256(terms.period) * (uint256(terms.repeats) + 1) > terms.tasks) revert BadTerms();
        if (address(terms.referee).code.length == 0) revert BadTerms();

        job = ++jobCount;
        _terms[job] = terms;
        (_jobs[job].builder, _jobs[job].postedAt) = (msg.sender, uint40(block.timestamp));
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

    /// @notice Ends leasing and refunds the escrow. Work already leased is still paid, and so is each lane's next task.
    /// @dev The builder and the guardian may at any time, and anyone after the deadline.
    function close(uint256 job) external {
        Job storage state = _jobs[job];
        if (state.builder == address(0) || state.closed) revert JobNotOpen(job);
        bool isEarly = block.timestamp <= _terms[job].deadline;
        if (isEarly && msg.sender != state.builder && msg.sender != _terms[job].guardian) {
            revert NotBuilder(msg.sender);
        }
        _close(job, isEarly);
    }
}
