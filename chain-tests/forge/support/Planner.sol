// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Input, Need, Origin, Task} from "../../../contracts/Types.sol";
import {PlainMerkle} from "./PlainMerkle.sol";
import "./Values.sol";

/// @notice Writes a plan. Every task starts with one constant input, and `link` adds more.
abstract contract Planner {
    Task[] internal _tasks;

    function addTasks(uint256 count) public {
        for (uint256 i; i < count; ++i) {
            uint32 index = uint32(_tasks.length);
            Task storage task = _tasks.push();
            (task.index, task.work, task.exposure, task.patience) = (index, WORK, EXPOSURE, PATIENCE);
            setShape(index, 4, 2, 8, DURATION);
            addInput(index, Origin.Constant, Need.Required, false, 0);
        }
    }

    /// @notice Feeds the second output of `parent` to `task`.
    function link(uint32 task, uint32 parent, Need need, bool tolerant) external {
        addInput(task, Origin.Output, need, tolerant, parent);
    }

    function addInput(uint32 task, Origin origin, Need need, bool tolerant, uint32 source) public {
        uint256 flags = (tolerant ? 16 : 0) | uint256(need) << 2 | uint256(origin);
        _tasks[task].inputs.push(Input.wrap(uint256(source) << 16 | 1 << 8 | flags));
        _tasks[task].roots.push(keccak256(abi.encode(task, _tasks[task].roots.length)));
    }

    function dropInput(uint32 task) external {
        _tasks[task].inputs.pop();
        _tasks[task].roots.pop();
    }

    function addRoot(uint32 task) external {
        _tasks[task].roots.push();
    }

    /// @notice Makes the leaf at one place claim to be the task at another.
    function setIndex(uint32 task, uint32 index) external {
        _tasks[task].index = index;
    }

    function setShape(uint32 task, uint16 segments, uint8 outputs, uint256 recipeBytes, uint32 duration) public {
        Task storage entry = _tasks[task];
        (entry.segments, entry.outputs, entry.duration) = (segments, outputs, duration);
        entry.recipe = new bytes(recipeBytes);
    }

    function setWork(uint32 task, uint48 work, uint48 exposure) external {
        (_tasks[task].work, _tasks[task].exposure) = (work, exposure);
    }

    function setQuorum(uint32 task, uint8 quorum) external {
        _tasks[task].quorum = quorum;
    }

    /// @notice Makes `next` the task after `task` in a lane.
    function carry(uint32 task, uint32 next) external {
        addInput(next, Origin.Output, Need.Carry, false, task);
        _tasks[task].continues = true;
    }

    function setContinues(uint32 task) external {
        _tasks[task].continues = true;
    }

    /// @notice Makes the source of a leaf's input advance with each repeat.
    function setMoves(uint32 task, uint256 input) external {
        _tasks[task].inputs[input] = Input.wrap(Input.unwrap(_tasks[task].inputs[input]) | 32);
    }

    function _planRoot() internal view returns (bytes32) {
        return PlainMerkle.top(_leaves(), 0, _tasks.length);
    }

    function _leaves() internal view returns (bytes32[] memory leaves) {
        leaves = new bytes32[](_tasks.length);
        for (uint32 i; i < leaves.length; ++i) {
            leaves[i] = sha256(bytes.concat(hex"00", abi.encode(_task(i))));
        }
    }

    function _task(uint32 index) internal view returns (Task memory) {
        return _tasks[index];
    }
}
