// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Inputs} from "../../contracts/Inputs.sol";
import {Leases} from "../../contracts/Leases.sol";
import {ClaimId, Edge, Need, Origin, Status} from "../../contracts/Types.sol";
import {eq, holds, refuses, refusesAnyValue, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev A plan of four leaves: one in its head, two in its period, and one after that. Leaf 1 takes the task before it
/// and task 0, and leaf 2 a counter. The last leaf takes the last task of the period.
contract RuleTest is Staged {
    function setUp() external {
        _deploy(4);
        scene.link(1, 0, Need.Required, false);
        scene.setMoves(1, 1);
        scene.link(1, 0, Need.Required, false);
        scene.addInput(2, Origin.Counter, Need.Required, false, 0);
        scene.link(3, 2, Need.Required, false);
        scene.setMoves(3, 1);
    }

    function test_Promise9_EachRepeatIsATaskOfItsOwnWhoseMovingInputsAdvanceWithIt() external {
        scene.setResults(1, 0, 0, 0);
        _start(2);
        ClaimId[] memory ids = new ClaimId[](8);
        for (uint32 task = 1; task < 8; task += 2) {
            refuses(Inputs.InputMissing.selector, 1);
            scene.pack(task, SOLVER);
            (ids[task - 1], ids[task]) = (scene.pack(task - 1, SOLVER), scene.pack(task, SOLVER));
            eq(ids[task].taskOf(), task);
        }
        Edge[] memory edges = scene.entryOf(ids[5]).edges;
        holds(edges[0].parent().taskOf() == 4 && edges[1].parent().taskOf() == 0);
        scene.publish(ids[0], 0);
        wait(WINDOW + 1);
        scene.settleAll(ids);
        holds(market.isFinished(1));
        _hasCredit(SOLVER, 8 * PRICE);
    }

    function test_Attack_HiddenTwins_ALeafHasOnlyTheRepeatsThatItsPlaceAllows() external {
        _start(2);
        uint8[2][4] memory forgeries = [[0, 1], [2, 3], [7, 1], [7, 3]];
        for (uint256 i; i < forgeries.length; ++i) {
            Inputs.Bid memory bid = scene.bidFor(forgeries[i][0], 0);
            (bid.owner, bid.repeat) = (SOLVER, forgeries[i][1]);
            refuses(Leases.NotInPlan.selector);
            vm.prank(SOLVER);
            market.lease(bid);
        }
    }

    function test_Attack_HiddenCycles_AnInputThatMovesStaysBeforeItsTask() external {
        scene.link(2, 2, Need.Optional, false);
        scene.setMoves(2, 2);
        _start(2);
        refuses(Inputs.BadTask.selector);
        scene.lease(4, SOLVER);
    }

    /// @dev The two roots are those that `counter_root` gives in Python.
    function test_Promise9_ACounterIsTheRootOfItsRepeatInAPlanOfAnyLength() external {
        holds(scene.counterRoot(0) == 0x2d15fc3a8bb7fe3fd1da798f247a06213bffa6d55e92ad1231240df6db077e46);
        holds(scene.counterRoot(0x030201) == 0x436a00e778d0cbfb219d63a36262d02f24c69b6087a686fcd6cc5083f2995986);
        _start((type(uint24).max - 4) / 2);
        _is(scene.lease(2, SOLVER), Status.Leased);
        _is(scene.lease(2 + 2 * 0x030201, SOLVER), Status.Leased);
        _is(scene.lease(type(uint24).max - 3, SOLVER), Status.Leased);
    }

    function test_Attack_RepeatedRound_OneRepeatsInputsAreNoOthers() external {
        _start(2);
        Inputs.Bid memory bid = scene.bidFor(2, 0);
        (bid.owner, bid.repeat) = (SOLVER, 1);
        refusesAnyValue(Leases.InputsChanged.selector);
        vm.prank(SOLVER);
        market.lease(bid);
    }

    function _start(uint24 repeats) private {
        scene.setRule(1, 2, repeats);
        scene.start();
    }
}
