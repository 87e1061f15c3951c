// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Jobs} from "./Jobs.sol";
import {Attempt, ClaimId, Edge, Input, Need, Origin, Progress, Standing, Status, Task, claimId} from "./Types.sol";

/// @notice Decides what a task runs on. A solver's only choice is to restart a carry that it cannot fetch.
abstract contract Inputs is Jobs {
    struct Resolution {
        bytes32[] roots;
        Edge[] edges;
        uint64 presence;
        /// @dev The optional inputs that are absent.
        uint64 skipped;
    }

    /// @dev What decides whether a task may start yet.
    struct Tally {
        /// @dev When the last thing that the task cannot go without arrived: its anchor, an input or a carry.
        uint256 readyAt;
        uint256 arrived;
        /// @dev Optional inputs that arrived at least the task's patience ago.
        uint256 seasoned;
        bool mustWait;
        bool lacksOptional;
    }

    mapping(uint256 job => mapping(uint32 task => Progress)) public progress;
    mapping(ClaimId => Attempt) internal _attempts;

    error BadTask();
    error InputMissing(uint256 input);
    error WrongOutputs(uint256 input);
    error NoQuorum(uint256 counted, uint256 quorum);
    error TooEarly(uint256 opensAt);

    /// @param parentOutputs For each input that another task supplies, all of that task's output roots.
    function _resolve(uint256 job, Task calldata task, bytes32[][] calldata parentOutputs, address owner, bool restart)
        internal
        view
        returns (Resolution memory found)
    {
        Tally memory tally = _select(job, task, owner, restart, found);
        _gather(job, task.inputs, parentOutputs, found);
        _checkTiming(task, tally);
    }

    function _latest(uint256 job, uint32 task) internal view returns (ClaimId id, Attempt storage attempt) {
        id = claimId(job, task, progress[job][task].attempts);
        attempt = _attempts[id];
    }

    /// @dev Whether other tasks may build on it.
    function _stands(Attempt storage attempt) internal view returns (bool) {
        Status status = attempt.status;
        return (status == Status.Claimed || status == Status.Settled) && attempt.standing == Standing.Current;
    }

    /// @dev Fills in which inputs are present, and which optional ones are skipped.
    function _select(uint256 job, Task calldata task, address owner, bool restart, Resolution memory found)
        private
        view
        returns (Tally memory tally)
    {
        uint64 excluded = progress[job][task.index].excluded;
        tally.readyAt = _unblockedAt(job, task.anchor);
        for (uint256 i; i < task.inputs.length; ++i) {
            Input calldata input = task.inputs[i];
            // Parents come first in the plan, so it has no cycles.
            if (input.origin == Origin.Output && input.source >= task.index) revert BadTask();
            uint256 arrivedAt = _arrivedAt(job, input);
            uint64 bit = uint64(2 ** i);

            if (input.need == Need.Optional) {
                if (arrivedAt == 0 || excluded & bit != 0) {
                    found.skipped |= bit;
                    continue;
                }
                _countOptional(tally, arrivedAt + task.patience);
            } else {
                // A restarted carry counts too, or a restart would be a way around first refusal.
                if (arrivedAt == 0) revert InputMissing(i);
                tally.readyAt = Math.max(tally.readyAt, arrivedAt);
            }
            if (input.need == Need.Carry) {
                if (restart || _isAnothers(job, input, owner)) tally.mustWait = true;
                if (restart) continue;
            }
            found.presence |= bit;
        }
        tally.lacksOptional = found.skipped != excluded;
    }

    /// @dev Fills in each input's root, and an edge for each present one that another task supplies.
    function _gather(uint256 job, Input[] calldata inputs, bytes32[][] calldata parentOutputs, Resolution memory found)
        private
        view
    {
        found.roots = new bytes32[](inputs.length);
        Edge[] memory edges = new Edge[](inputs.length);
        uint256 count;
        for (uint256 i; i < inputs.length; ++i) {
            Input calldata input = inputs[i];
            if (input.origin == Origin.Constant || (found.presence >> i) & 1 == 0) {
                found.roots[i] = input.root;
            } else if (input.origin == Origin.Bound) {
                found.roots[i] = bindings[job][input.source].root;
            } else {
                (ClaimId id, Attempt storage parent) = _latest(job, input.source);
                if (keccak256(abi.encode(parentOutputs[i])) != parent.outputsHash) revert WrongOutputs(i);
                found.roots[i] = parentOutputs[i][input.output];
                edges[count++] = Edge(id, input.need == Need.Optional, input.tolerant && input.need != Need.Carry);
            }
        }

        found.edges = new Edge[](count);
        for (uint256 i; i < count; ++i) {
            found.edges[i] = edges[i];
        }
    }

    /// @dev When the job was posted, or when the anchor settled. The caller has checked that it did.
    function _unblockedAt(uint256 job, uint32 anchor) private view returns (uint256) {
        if (anchor == 0) return jobs[job].postedAt;
        (, Attempt storage attempt) = _latest(job, anchor - 1);
        return attempt.settledAt;
    }

    /// @dev Zero if the input is not there.
    function _arrivedAt(uint256 job, Input calldata input) private view returns (uint256) {
        if (input.origin == Origin.Constant) return jobs[job].postedAt;
        if (input.origin == Origin.Bound) return bindings[job][input.source].boundAt;
        (, Attempt storage parent) = _latest(job, input.source);
        return _stands(parent) ? parent.claimedAt : 0;
    }

    /// @dev Whether a solver other than `owner` made the input.
    function _isAnothers(uint256 job, Input calldata input, address owner) private view returns (bool) {
        if (input.origin != Origin.Output) return false;
        (, Attempt storage parent) = _latest(job, input.source);
        return parent.solver != owner;
    }

    function _countOptional(Tally memory tally, uint256 seasonedAt) private view {
        ++tally.arrived;
        if (block.timestamp >= seasonedAt) ++tally.seasoned;
    }

    function _checkTiming(Task calldata task, Tally memory tally) private view {
        uint256 counted = tally.lacksOptional ? tally.seasoned : tally.arrived;
        if (counted < task.quorum) revert NoQuorum(counted, task.quorum);
        uint256 opensAt = tally.readyAt + task.patience;
        if ((tally.mustWait || tally.lacksOptional) && block.timestamp < opensAt) revert TooEarly(opensAt);
    }
}
