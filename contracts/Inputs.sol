// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {MarketState} from "./MarketState.sol";
import {
    Attempt,
    ClaimId,
    Edge,
    Input,
    Need,
    Origin,
    Task,
    claimId,
    digestOfShown,
    edgeFrom,
    numberShown,
    solverShown
} from "./Types.sol";
import {Merkle} from "./libraries/Merkle.sol";
import {DType} from "./referee/Isa.sol";
import {Roots} from "./referee/Roots.sol";

/// @notice Decides what a task runs on. A solver may restart a carry that it cannot fetch, and a lane's holder may keep
/// an input that has gone stale while it worked. There is no other choice.
abstract contract Inputs is MarketState {
    /// @notice A solver's request for a task.
    struct Bid {
        uint256 job;
        address owner;
        Task task;
        uint24 repeat;
        bytes32[] proof;
        /// @dev For each input that another task supplies, that attempt as `digestOfShown` takes it.
        bytes32[][] parents;
        /// @dev Whether to start every carry from its default, for when one cannot be fetched.
        bool restart;
        /// @dev The `assignmentHash` that the solver has checked and fetched.
        bytes25 expected;
        /// @dev The rate that it has seen, so that no raise locks more of its stake than it meant to risk.
        uint96 rate;
    }

    struct Resolution {
        /// @dev From the bid, as calldata is dear to read again for each input.
        uint256 job;
        address owner;
        bool restart;
        uint24 repeat;
        /// @dev How far the repeat has moved the task from its leaf, and where to.
        uint256 shift;
        uint256 index;
        bytes32[] roots;
        Edge[] edges;
        uint256 presence;
        /// @dev The inputs that it goes without, and those of them that are barred from the start.
        uint256 skipped;
        uint256 excluded;
        /// @dev When the last thing that the task cannot go without arrived: an input or a carry.
        uint256 readyAt;
        /// @dev For a rerun, the last deadline of an attempt at this task, or at a missing input's. Otherwise zero.
        uint256 reopenedAt;
        /// @dev Optional inputs that arrived, and those that did so at least the task's patience ago.
        uint256 arrived;
        uint256 seasoned;
        uint256 seasonedBy;
        /// @dev Whether another solver made the carry, and so has first refusal.
        bool mustWait;
        /// @dev Whether the bidder made it.
        bool isHolder;
        bool keepsStale;
    }

    /// @dev When a constant arrived. The job's own time is dear to read, and is needed only by a task that must wait.
    uint256 private constant ALWAYS = 1;

    error BadTask();
    error InputMissing(uint256 input);
    error WrongOutputs(uint256 input);
    error NoQuorum(uint256 counted, uint256 quorum);
    error TooEarly(uint256 opensAt);
    error CannotKeepStale();

    /// @param reopenedAt For a rerun, the deadline of the attempt before it. Otherwise zero.
    /// @param isAbandoned Whether the task's last lease ended with no claim, which ends any first refusal.
    function _resolve(Bid calldata bid, uint64 excluded, uint256 reopenedAt, bool isAbandoned)
        internal
        view
        returns (Resolution memory found)
    {
        Task calldata task = bid.task;
        (found.job, found.owner, found.restart) = (bid.job, bid.owner, bid.restart);
        (found.roots, found.excluded, found.reopenedAt) = (task.roots, excluded, reopenedAt);
        (found.repeat, found.shift) = (bid.repeat, uint256(bid.repeat) * _terms[bid.job].period);
        found.index = task.index + found.shift;
        found.seasonedBy = Math.saturatingSub(block.timestamp, task.patience);
        found.edges = _takeAll(task.inputs, bid.parents, found);
        if (isAbandoned) found.mustWait = false;
        _checkTiming(task, found);
    }

    /// @dev A wide merge spends most of its gas in this loop. `found.roots` and `edges` are as long as `inputs`.
    function _takeAll(Input[] calldata inputs, bytes32[][] calldata parents, Resolution memory found)
        private
        view
        returns (Edge[] memory edges)
    {
        edges = new Edge[](inputs.length);
        assembly ("memory-safe") {
            mstore(edges, 0)
        }
        for (uint256 i; i < inputs.length; ++i) {
            Input input = inputs[i];
            if (!input.isOutput()) {
                _takeGiven(input, i, found);
                continue;
            }
            // Parents come first in the plan, so it has no cycles.
            uint256 task = input.source() + (input.moves() ? found.shift : 0);
            if (task >= found.index) revert BadTask();
            bytes32[] calldata shown = parents[i];
            (ClaimId id, Attempt storage maker, bool stands) = _maker(input, uint32(task), numberShown(shown), found);
            if (!stands && found.reopenedAt != 0 && (found.excluded >> i) & 1 == 0) {
                found.reopenedAt = Math.max(found.reopenedAt, _deadlineOf(id, maker));
            }
            Need needed = input.need();
            bool isTaken = _admit(needed, i, stands ? maker.claimedAt : 0, found);
            if (!isTaken && needed != Need.Carry) continue;

            if (shown.length < 3 + uint256(input.output()) || digestOfShown(shown) != maker.digest) {
                revert WrongOutputs(i);
            }
            if (needed == Need.Carry) {
                if (solverShown(shown) == found.owner) found.isHolder = true;
                else found.mustWait = true;
            }
            if (!isTaken) continue;
            (bytes32 root, bytes32[] memory roots) = (shown[input.output()], found.roots);
            Edge edge = edgeFrom(id, needed == Need.Optional, needed != Need.Carry && input.isTolerated());
            assembly ("memory-safe") {
                mstore(add(roots, shl(5, add(i, 1))), root)
                mstore(edges, add(mload(edges), 1))
                mstore(add(edges, shl(5, mload(edges))), edge)
            }
        }
    }

    /// @dev A task that was leased keeps its place when a tolerated input goes stale. One that needs no lease must too,
    /// or each conviction would waste a round of every lane's work.
    function _maker(Input input, uint32 task, uint32 stale, Resolution memory found)
        private
        view
        returns (ClaimId id, Attempt storage maker, bool stands)
    {
        if (stale == 0) {
            (id, maker) = _latest(found.job, task);
            return (id, maker, _stands(maker));
        }
        id = claimId(found.job, task, stale);
        (maker, stands, found.keepsStale) = (_attempts[id], true, true);
        if (input.need() != Need.Required || !input.isTolerated() || !_isStale(maker)) revert CannotKeepStale();
    }

    function _isStale(Attempt storage attempt) private view returns (bool isStale) {
        // The lowest byte is Claimed or Settled, and the next is Stale.
        assembly ("memory-safe") {
            isStale := eq(and(sload(attempt.slot), 0xfffe), 0x102)
        }
    }

    function _takeGiven(Input input, uint256 i, Resolution memory found) private view {
        Origin origin = input.origin();
        if (origin == Origin.Bound) {
            Binding storage binding = bindings[found.job][input.source()];
            if (_admit(input.need(), i, binding.boundAt, found)) found.roots[i] = binding.root;
        } else if (_admit(input.need(), i, ALWAYS, found) && origin == Origin.Counter) {
            found.roots[i] = _counterRoot(found.repeat);
        }
    }

    /// @dev A bundle of one scalar, whose bytes are little-endian.
    function _counterRoot(uint24 repeat) private pure returns (bytes32) {
        bytes memory value = abi.encodePacked(uint8(repeat), uint8(repeat >> 8), uint8(repeat >> 16), uint8(0));
        return Roots.list(1, Roots.tensor(abi.encodePacked(DType.I32, uint8(0)), Merkle.leaf(value)));
    }

    /// @dev Counts input `i`, and says whether the task takes it.
    /// @param arrivedAt Zero if the input is not there.
    function _admit(Need needed, uint256 i, uint256 arrivedAt, Resolution memory found) private pure returns (bool) {
        uint256 bit = uint256(1) << i;
        if (needed == Need.Optional) {
            if (arrivedAt == 0 || found.excluded & bit != 0) {
                found.skipped |= bit;
                return false;
            }
            unchecked {
                ++found.arrived;
                if (arrivedAt <= found.seasonedBy) ++found.seasoned;
            }
        } else {
            // A restarted carry counts too, or a restart would be a way around first refusal.
            if (arrivedAt == 0) revert InputMissing(i);
            found.readyAt = Math.max(found.readyAt, arrivedAt);
            if (needed == Need.Carry && (found.restart || found.excluded & bit != 0)) {
                found.skipped |= bit;
                return false;
            }
        }
        found.presence |= bit;
        return true;
    }

    /// @dev A rerun goes without an input only after everyone has had the patience to run it with that input. Otherwise
    /// a saboteur could have its own claim dropped, rerun it to other outputs, and so void all that was built on it.
    function _checkTiming(Task calldata task, Resolution memory found) private view {
        bool goesWithout = found.skipped != found.excluded;
        uint256 counted = goesWithout ? found.seasoned : found.arrived;
        if (counted < task.quorum) revert NoQuorum(counted, task.quorum);
        if (!found.mustWait && !goesWithout) return;
        uint256 readyAt = Math.max(found.readyAt, _jobs[found.job].postedAt);
        uint256 opensAt = Math.max(readyAt, goesWithout ? found.reopenedAt : 0) + task.patience;
        if (block.timestamp < opensAt) revert TooEarly(opensAt);
    }
}
