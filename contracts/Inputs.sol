// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Jobs} from "./Jobs.sol";
import {
    Attempt,
    ClaimId,
    Edge,
    Input,
    Need,
    Origin,
    Retries,
    Task,
    claimId,
    edgeFrom,
    outputsHashOf
} from "./Types.sol";

/// @notice Decides what a task runs on. A solver's only choice is to restart a carry that it cannot fetch.
abstract contract Inputs is Jobs {
    /// @notice A solver's request for a task.
    struct Bid {
        uint256 job;
        address owner;
        Task task;
        bytes32[] proof;
        /// @dev For each input that another task supplies, all of that task's output roots.
        bytes32[][] parentOutputs;
        /// @dev Whether to start every carry from its default, for when one cannot be fetched.
        bool restart;
        /// @dev The `assignmentHash` that the solver has checked and fetched.
        bytes27 expected;
        /// @dev The rate that it has seen, so that no raise locks more of its stake than it meant to risk.
        uint96 rate;
    }

    struct Resolution {
        /// @dev From the bid, as calldata is dear to read again for each input.
        uint256 job;
        address owner;
        bool restart;
        bytes32[] roots;
        Edge[] edges;
        uint256 presence;
        /// @dev The inputs that it goes without, and those of them that are barred from the start.
        uint256 skipped;
        uint256 excluded;
        /// @dev When the last thing that the task cannot go without arrived: its anchor, an input or a carry.
        uint256 readyAt;
        /// @dev For a rerun, the last deadline of an attempt at this task, or at a missing input's. Otherwise zero.
        uint256 reopenedAt;
        /// @dev Optional inputs that arrived, and those that did so at least the task's patience ago.
        uint256 arrived;
        uint256 seasoned;
        uint256 seasonedBy;
        /// @dev Whether another solver made the carry, and so has first refusal.
        bool mustWait;
    }

    mapping(uint256 job => mapping(uint32 task => Retries)) public retries;
    mapping(ClaimId => Attempt) internal _attempts;

    error BadTask();
    error InputMissing(uint256 input);
    error WrongOutputs(uint256 input);
    error NoQuorum(uint256 counted, uint256 quorum);
    error TooEarly(uint256 opensAt);
    error AnchorUnsettled(uint32 task);

    /// @notice A task's last attempt, or its first if it has had none.
    function latest(uint256 job, uint32 task) public view returns (ClaimId id) {
        (id,) = _latest(job, task);
    }

    function _latest(uint256 job, uint32 task) internal view returns (ClaimId id, Attempt storage attempt) {
        id = claimId(job, task, 1);
        attempt = _attempts[id];
        // Nothing follows an attempt that stands, so most tasks never need a count.
        if (_stands(attempt)) return (id, attempt);
        id = claimId(job, task, 1 + retries[job][task].count);
        attempt = _attempts[id];
    }

    /// @dev Whether other tasks may build on it.
    function _stands(Attempt storage attempt) internal view returns (bool stands) {
        // The lowest byte is Claimed or Settled, which are 2 and 3, and the next is Current, which is 0.
        assembly ("memory-safe") {
            stands := eq(and(sload(attempt.slot), 0xfffe), 2)
        }
    }

    /// @dev Whether it stands for good.
    function _isFinal(Attempt storage attempt) internal view returns (bool isFinal) {
        assembly ("memory-safe") {
            isFinal := eq(and(sload(attempt.slot), 0xffff), 3)
        }
    }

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
        found.readyAt = _unblockedAt(bid.job, task.anchor);
        found.seasonedBy = Math.saturatingSub(block.timestamp, task.patience);
        found.edges = _takeAll(task.index, task.inputs, bid.parentOutputs, found);
        if (isAbandoned) found.mustWait = false;
        _checkTiming(task, found);
    }

    /// @dev A wide merge spends most of its gas in this loop. `found.roots` and `edges` are as long as `inputs`.
    function _takeAll(
        uint256 index,
        Input[] calldata inputs,
        bytes32[][] calldata parentOutputs,
        Resolution memory found
    ) private view returns (Edge[] memory edges) {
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
            uint32 task = input.source();
            if (task >= index) revert BadTask();
            ClaimId id = claimId(found.job, task, 1);
            Attempt storage maker = _attempts[id];
            bool stands = _stands(maker);
            if (!stands) {
                (id, maker) = _latest(found.job, task);
                stands = _stands(maker);
                if (!stands && found.reopenedAt != 0 && (found.excluded >> i) & 1 == 0) {
                    found.reopenedAt = Math.max(found.reopenedAt, maker.deadline);
                }
            }
            (uint256 claimedAt, bytes25 outputsHash) = (maker.claimedAt, maker.outputsHash);
            Need needed = input.need();
            if (needed == Need.Carry && maker.solver != found.owner) found.mustWait = true;
            if (!_admit(needed, i, stands ? claimedAt : 0, found)) continue;

            bytes32[] calldata outputs = parentOutputs[i];
            if (outputsHashOf(outputs) != outputsHash) revert WrongOutputs(i);
            (bytes32 root, bytes32[] memory roots) = (outputs[input.output()], found.roots);
            Edge edge = edgeFrom(id, needed == Need.Optional, needed != Need.Carry && input.isTolerated());
            assembly ("memory-safe") {
                mstore(add(roots, shl(5, add(i, 1))), root)
                mstore(edges, add(mload(edges), 1))
                mstore(add(edges, shl(5, mload(edges))), edge)
            }
        }
    }

    function _takeGiven(Input input, uint256 i, Resolution memory found) private view {
        if (input.origin() == Origin.Constant) {
            _admit(input.need(), i, jobs[found.job].postedAt, found);
            return;
        }
        Binding storage binding = bindings[found.job][input.source()];
        if (_admit(input.need(), i, binding.boundAt, found)) found.roots[i] = binding.root;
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

    /// @dev When the job was posted, or when the anchor settled.
    function _unblockedAt(uint256 job, uint32 anchor) private view returns (uint256) {
        if (anchor == 0) return jobs[job].postedAt;
        (, Attempt storage attempt) = _latest(job, anchor - 1);
        if (!_isFinal(attempt)) revert AnchorUnsettled(anchor - 1);
        return attempt.deadline;
    }

    /// @dev A rerun goes without an input only after everyone has had the patience to run it with that input. Otherwise
    /// a saboteur could have its own claim dropped, rerun it to other outputs, and so void all that was built on it.
    function _checkTiming(Task calldata task, Resolution memory found) private view {
        bool goesWithout = found.skipped != found.excluded;
        uint256 counted = goesWithout ? found.seasoned : found.arrived;
        if (counted < task.quorum) revert NoQuorum(counted, task.quorum);
        uint256 opensAt = Math.max(found.readyAt, goesWithout ? found.reopenedAt : 0) + task.patience;
        if ((found.mustWait || goesWithout) && block.timestamp < opensAt) revert TooEarly(opensAt);
    }
}
