// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ClaimId, Edge, Entry, Need, Status} from "../../contracts/Types.sol";
import {Statement, Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, holds, vm} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

interface Recorder {
    struct Log {
        bytes32[] topics;
        bytes data;
        address emitter;
    }

    function getRecordedLogs() external returns (Log[] memory);
    function recordLogs() external;
}

/// @dev What someone who reads nothing but the chain's events can do.
contract EventsTest is Staged {
    Recorder private constant RECORDER = Recorder(address(vm));
    bytes private constant LEASED =
        "Leased(uint256,address,address,uint256,uint256,bytes,bytes32[],uint64,uint256[],(uint128,uint128,uint128,uint128,uint128))";
    bytes private constant CLAIMED = "Claimed(uint256,uint256,uint256,uint256,bytes32[],bytes32[],bytes)";

    function setUp() external {
        _deploy(2);
        scene.link(1, 0, Need.Required, false);
        scene.start();
    }

    function test_Promise9_EventsShowThatAChildRanOnItsParentsOutput() external {
        (ClaimId parent, Statement memory made,) = _watch(0);
        (, Statement memory taken, Edge[] memory edges) = _watch(1);
        holds(taken.inputs[1] == made.outputs[1]);
        eq(edges.length, 1);
        eq(ClaimId.unwrap(edges[0].parent()), ClaimId.unwrap(parent));
    }

    function test_Promise10_EventsAloneAreEnoughToChallengeAndToMove() external {
        (ClaimId id, Statement memory statement,) = _watch(0);
        vm.prank(FINDER);
        uint256 dispute = disputes.challenge(id, statement, 2, FINDER, 0);
        for (uint256 move; move < 3; ++move) {
            (,,, bytes memory position) =
                abi.decode(_last("Moved(uint256,uint8,uint256,uint256,bytes)"), (uint8, uint256, uint256, bytes));
            vm.prank(move == 1 ? FINDER : SOLVER);
            if (move == 1) disputes.pick(dispute, position, 0);
            else disputes.open(dispute, position, abi.encode(move == 2 ? Verdict.Wrong : Verdict.Undecided));
        }
        _is(id, Status.Convicted);
    }

    function test_Promise10_EventsAloneAreEnoughToUnpackAndChallengeAClaimThatHadNoLease() external {
        scene.pack(0, RIVAL);
        RECORDER.recordLogs();
        scene.pack(1, SOLVER);
        Recorder.Log[] memory logs = RECORDER.getRecordedLogs();
        Recorder.Log memory leased = _lastOf(logs, LEASED);
        Entry memory entry;
        Statement memory told;
        (entry.id, entry.solver) =
        (ClaimId.wrap(uint256(leased.topics[1])), address(uint160(uint256(leased.topics[2]))));
        (,, entry.facts, told.recipe, told.inputs, told.presence, entry.edges) =
            abi.decode(leased.data, (address, uint256, uint256, bytes, bytes32[], uint64, Edge[]));
        (,,, told.checkpoints, told.outputs) =
            abi.decode(_lastOf(logs, CLAIMED).data, (uint256, uint256, uint256, bytes32[], bytes32[]));

        bytes32 assignment = keccak256(abi.encode(told.recipe, keccak256(abi.encodePacked(told.inputs)), told.presence));
        entry.statementHash = bytes25(keccak256(abi.encode(bytes25(assignment), told.checkpoints, told.outputs)));
        entry.outputsHash = keccak256(abi.encodePacked(told.outputs));
        market.unpack(entry);
        vm.prank(FINDER);
        disputes.challenge(entry.id, told, 2, FINDER, 0);
        holds(disputes.isDisputed(entry.id, 0));
    }

    function _watch(uint32 task) private returns (ClaimId id, Statement memory statement, Edge[] memory edges) {
        RECORDER.recordLogs();
        id = scene.lease(task, SOLVER);
        (,,, statement.recipe, statement.inputs, statement.presence, edges) =
            abi.decode(_last(LEASED), (address, uint256, uint256, bytes, bytes32[], uint64, Edge[]));
        scene.claim(id);
        (,,, statement.checkpoints, statement.outputs) =
            abi.decode(_last(CLAIMED), (uint256, uint256, uint256, bytes32[], bytes32[]));
    }

    function _last(bytes memory signature) private returns (bytes memory) {
        return _lastOf(RECORDER.getRecordedLogs(), signature).data;
    }

    function _lastOf(Recorder.Log[] memory logs, bytes memory signature)
        private
        pure
        returns (Recorder.Log memory log)
    {
        for (uint256 i; i < logs.length; ++i) {
            if (logs[i].topics[0] == keccak256(signature)) log = logs[i];
        }
    }
}
