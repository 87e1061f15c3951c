// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Jobs} from "./Jobs.sol";
import {Attempt, ClaimId, Edge, Input, Need, Origin, Progress, Standing, Status, Task, claimId} from "./Types.sol";

/// @notice Decides what a task runs on. A solver chooses nothing but whether to restart a carry that is overdue.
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
        uint256 readyAt;
        uint256 arrived;
        /// @dev Optional inputs that arrived at least the task's patience ago.
        uint256 seasoned;
        bool mustWait;
        bool lacksOptional;
        uint256 edges;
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
        found.roots = new bytes32[](task.inputs.length);
        Edge[] memory edges = new Edge[](task.inputs.length);
        uint64 excluded = progress[job][task.index].excluded;
        Tally memory tally;
        tally.readyAt = jobs[job].postedAt;

        for (uint256 i; i < task.inputs.length; ++i) {
            Input calldata input = task.inputs[i];
            uint64 bit = uint64(2 ** i);
            bool present = excluded & bit == 0 && !(restart && input.need == Need.Carry);
            uint256 arrivedAt = jobs[job].postedAt;
            found.roots[i] = input.root;

            if (input.origin == Origin.Bound) {
                Binding storage binding = bindings[job][input.source];
                present = present && binding.exists;
                if (present) found.roots[i] = binding.root;
            } else if (input.origin == Origin.Output) {
                // Parents come first in the plan, so it has no cycles.
                if (input.source >= task.index) revert BadTask();
                (ClaimId id, Attempt storage parent) = _latest(job, input.source);
                present = present && _stands(parent);
                if (present) {
                    if (keccak256(abi.encode(parentOutputs[i])) != parent.outputsHash) revert WrongOutputs(i);
                    (found.roots[i], arrivedAt) = (parentOutputs[i][input.output], parent.claimedAt);
                    bool isCarry = input.need == Need.Carry;
                    edges[tally.edges++] = Edge(id, input.need == Need.Optional, input.tolerant && !isCarry);
                    if (isCarry && parent.solver != owner) tally.mustWait = true;
                }
            }

            if (present) found.presence |= bit;
            if (input.need == Need.Optional) {
                if (present) _countOptional(tally, arrivedAt + task.patience);
                else found.skipped |= bit;
            } else if (present) {
                tally.readyAt = Math.max(tally.readyAt, arrivedAt);
            } else if (input.need == Need.Carry) {
                tally.mustWait = true;
            } else {
                revert InputMissing(i);
            }
        }

        tally.lacksOptional = found.skipped != excluded;
        _checkTiming(task, tally);
        found.edges = new Edge[](tally.edges);
        for (uint256 i; i < tally.edges; ++i) {
            found.edges[i] = edges[i];
        }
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
