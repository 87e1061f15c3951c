// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Inputs} from "../../contracts/Inputs.sol";
import {Leases} from "../../contracts/Leases.sol";
import {ClaimId, Need, Origin, Standing, Status} from "../../contracts/Types.sol";
import {eq, refuses, refusesAnyValue, time, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev A bid names the roots that it expects, so each lease that succeeds confirms what the task runs on.
/// Task 3 is under test. Its input 0 is a constant, and the masks below name the inputs linked after it.
contract InputsTest is Staged {
    uint64 private constant FIRST = 2;
    uint64 private constant THIRD = 8;

    function setUp() external {
        _deploy(4);
    }

    function test_Promise9_ALeaseOnOtherInputsThanExpectedReverts() external {
        scene.start();
        _changed(1);
        _leases(SOLVER, 0, false);
    }

    function test_ARequiredBindingIsWaitedFor() external {
        scene.addInput(3, Origin.Bound, Need.Required, false, 7);
        scene.start();
        scene.bind(6);
        refuses(Inputs.InputMissing.selector, 1);
        scene.lease(3, SOLVER);
        scene.bind(7);
        _leases(SOLVER, 0, false);
    }

    function test_AnOptionalBindingFallsBackToItsDefault() external {
        scene.addInput(3, Origin.Bound, Need.Optional, false, 7);
        scene.start();
        _opensIn(PATIENCE, SOLVER, FIRST, false);
    }

    function test_AnOptionalBindingIsSeasonedFromWhenItIsBound() external {
        scene.addInput(3, Origin.Bound, Need.Optional, false, 6);
        scene.addInput(3, Origin.Bound, Need.Optional, false, 7);
        scene.setQuorum(3, 1);
        scene.start();
        wait(2 * PATIENCE);
        scene.bind(7);
        wait(PATIENCE - 1);
        refuses(Inputs.NoQuorum.selector, 0, 1);
        scene.leaseAs(SOLVER, 3, SOLVER, FIRST, false);
        wait(1);
        _leases(SOLVER, FIRST, false);
    }

    function test_ARequiredOutputIsUsableFromItsClaimUntilItsConviction() external {
        scene.link(3, 0, Need.Required, false);
        scene.start();
        ClaimId parent = scene.lease(0, RIVAL);
        refuses(Inputs.InputMissing.selector, 1);
        scene.lease(3, SOLVER);
        scene.claim(parent);
        ClaimId child = _leases(SOLVER, 0, false);

        scene.convict(parent);
        scene.affirm(parent);
        scene.review(child);
        refuses(Inputs.InputMissing.selector, 1);
        scene.lease(3, SOLVER);
    }

    function test_Promise9_ABidMustShowItsParentsClaimedOutputs() external {
        scene.link(3, 0, Need.Required, false);
        scene.start();
        scene.solve(0, RIVAL);
        refuses(Inputs.WrongOutputs.selector, 1);
        scene.leaseAs(SOLVER, 3, SOLVER, FIRST, false);
    }

    function test_Attack_HiddenCycles_APlanCannotHoldACycle() external {
        scene.link(1, 1, Need.Optional, false);
        scene.link(2, 3, Need.Required, false);
        scene.start();
        scene.solve(3, RIVAL);
        for (uint32 task = 1; task <= 2; ++task) {
            refuses(Inputs.BadTask.selector);
            scene.lease(task, SOLVER);
        }
    }

    function test_TheLastOfSixtyFourInputsHasItsOwnPresenceBit() external {
        for (uint256 i = 1; i < 64; ++i) {
            scene.addInput(3, i < 63 ? Origin.Constant : Origin.Bound, Need.Optional, false, 0);
        }
        scene.start();
        _opensIn(PATIENCE, SOLVER, 1 << 63, false);
    }

    function test_AMergeStartsAtOnceWhenEveryUpdateIsIn() external {
        _merge(3);
        _leases(SOLVER, 0, false);
    }

    function test_Attack_PickedFriends_AMergeNeverStartsWithoutItsQuorum() external {
        _merge(1);
        wait(10 * PATIENCE);
        refuses(Inputs.NoQuorum.selector, 1, 2);
        scene.leaseAs(SOLVER, 3, SOLVER, 4 | THIRD, false);
    }

    function test_Attack_PickedFriends_AQuorumWaitsOutItsPatienceForStragglers() external {
        _merge(1);
        wait(PATIENCE);
        scene.solve(1, RIVAL);
        wait(PATIENCE - 1);
        refuses(Inputs.NoQuorum.selector, 1, 2);
        scene.leaseAs(SOLVER, 3, SOLVER, THIRD, false);
        wait(1);
        _leases(SOLVER, THIRD, false);
    }

    function test_Attack_PickedFriends_AMergerCannotLeaveOutAStandingUpdate() external {
        _merge(3);
        wait(PATIENCE);
        refuses(Inputs.WrongOutputs.selector, 3);
        scene.leaseAs(SOLVER, 3, SOLVER, THIRD, false);
    }

    function test_Attack_PickedFriends_ARerunReusesTheSetAndNeedNotWait() external {
        _merge(2);
        wait(PATIENCE);
        ClaimId merge = _leases(SOLVER, THIRD, false);
        scene.claim(merge);
        scene.solve(2, RIVAL);
        scene.convict(merge);
        _changed(0);
        _leases(FINDER, THIRD, false);
    }

    function test_ARerunDropsAConvictedUpdateOnlyAfterAPatiencePastItsOwnLastDeadline() external {
        ClaimId first = _merge(3);
        wait(7);
        ClaimId merge = scene.solve(3, SOLVER);
        scene.convict(first);
        scene.review(merge);
        _is(merge, Standing.Stale);
        wait(PATIENCE);
        _opensIn(WINDOW, SOLVER, FIRST, false);
    }

    function test_ARerunAlsoWaitsForTheRerunOfAMissingUpdate() external {
        ClaimId first = _merge(3);
        ClaimId merge = scene.solve(3, SOLVER);
        scene.convict(first);
        scene.review(merge);
        wait(WINDOW);
        scene.lease(0, FINDER);
        _opensIn(DURATION + PATIENCE, SOLVER, FIRST, false);
    }

    function test_ARerunOfARestartedClaimRestartsToo() external {
        _lane();
        wait(PATIENCE);
        ClaimId restarted = _leases(RIVAL, FIRST, true);
        scene.claim(restarted);
        scene.drop(restarted);
        _changed(0);
        _leases(SOLVER, FIRST, false);
    }

    function test_Attack_PickedFriends_AMergerIsNeverBoundToAnUpdateThatItHasNotSeen() external {
        _merge(2);
        wait(PATIENCE);
        Inputs.Bid memory bid = scene.bidFor(3, THIRD);
        scene.solve(2, RIVAL);
        bid.parents = scene.bidFor(3, 0).parents;
        bid.owner = SOLVER;
        refusesAnyValue(Leases.InputsChanged.selector);
        vm.prank(SOLVER);
        market.lease(bid);
    }

    function test_Attack_ServeNothing_ADroppedClaimIsRerunOnTheSameInputs() external {
        _merge(2);
        wait(PATIENCE);
        ClaimId merge = _leases(SOLVER, THIRD, false);
        scene.claim(merge);
        scene.solve(2, RIVAL);
        scene.drop(merge);
        _changed(0);
        _leases(RIVAL, THIRD, false);
    }

    function test_ALeaseThatIsNeverClaimedExcludesNobody() external {
        _merge(2);
        wait(PATIENCE);
        ClaimId merge = _leases(SOLVER, THIRD, false);
        scene.solve(2, RIVAL);
        wait(DURATION + 1);
        scene.expire(merge, STRANGER);
        _leases(SOLVER, 0, false);
    }

    function test_AnOvertakenLeaseDoesNotFixTheSet() external {
        ClaimId first = _merge(3);
        ClaimId overtaken = scene.lease(3, SOLVER);
        wait(PATIENCE);
        scene.convict(first);
        scene.review(overtaken);
        ClaimId successor = _leases(FINDER, FIRST, false);

        wait(DURATION + 1);
        scene.expire(successor, STRANGER);
        scene.solve(0, FINDER);
        _leases(SOLVER, 0, false);
    }

    function test_ALanesHolderTakesItsNextTaskAtOnce() external {
        _lane();
        _leases(SOLVER, 0, false);
    }

    function test_OthersTakeOverALaneOnlyAfterFirstRefusal() external {
        _lane();
        _opensIn(PATIENCE, RIVAL, 0, false);
    }

    function test_AnAbandonedLeaseEndsFirstRefusalAndCostsItsDeposit() external {
        _lane();
        scene.expire(_leases(SOLVER, 0, false), SOLVER);
        _hasBurned(DEPOSIT);
        eq(market.amountsOf(_leases(RIVAL, 0, false)).deposit, 2 * DEPOSIT);
    }

    function test_AnAbandonedLeaseEndsFirstRefusalForOneAttempt() external {
        _lane();
        scene.expire(_leases(SOLVER, 0, false), SOLVER);
        ClaimId takeover = _leases(RIVAL, 0, false);
        scene.claim(takeover);
        scene.drop(takeover);
        _opensIn(PATIENCE, RIVAL, 0, false);
    }

    function test_AnAbandonedLeaseDoesNotHastenARestart() external {
        _lane();
        scene.expire(_leases(SOLVER, 0, false), SOLVER);
        _opensIn(PATIENCE, RIVAL, FIRST, true);
    }

    function test_Attack_PickedFriends_AnAbandonedLeaseDoesNotEndTheWaitForStragglers() external {
        scene.link(3, 0, Need.Optional, false);
        scene.start();
        ClaimId update = scene.solve(0, RIVAL);
        scene.expire(_leases(SOLVER, 0, false), SOLVER);
        scene.convict(update);
        _opensIn(PATIENCE, SOLVER, FIRST, false);
    }

    function test_ALeaseThatEndsForFreeLeavesFirstRefusal() external {
        ClaimId carry = _lane();
        ClaimId voided = _leases(SOLVER, 0, false);
        scene.convict(carry);
        scene.expire(voided, SOLVER);
        scene.solve(0, FINDER);
        _opensIn(PATIENCE, RIVAL, 0, false);
    }

    function test_ADroppedClaimLeavesFirstRefusal() external {
        _lane();
        ClaimId withheld = _leases(SOLVER, 0, false);
        scene.claim(withheld);
        scene.drop(withheld);
        _opensIn(PATIENCE, RIVAL, 0, false);
    }

    function test_ACarryRestartsOnlyAfterFirstRefusal() external {
        _lane();
        _opensIn(PATIENCE, RIVAL, FIRST, true);
    }

    function test_ALanesHolderAlsoWaitsToRestart() external {
        _lane();
        _opensIn(PATIENCE, SOLVER, FIRST, true);
    }

    function test_ALaneWhoseCarryWasConvictedWaitsForItsRerun() external {
        scene.convict(_lane());
        wait(PATIENCE);
        _carryIsMissing();
        scene.solve(0, RIVAL);
        _leases(RIVAL, 0, false);
    }

    function test_ARestartWaitsForTheCarryAndThenForFirstRefusal() external {
        scene.link(3, 0, Need.Carry, false);
        scene.start();
        wait(PATIENCE);
        _carryIsMissing();
        ClaimId carry = scene.lease(0, SOLVER);
        _carryIsMissing();
        scene.claim(carry);
        _opensIn(PATIENCE, RIVAL, FIRST, true);
    }

    function test_ABoundCarryIsWaitedForToo() external {
        scene.addInput(3, Origin.Bound, Need.Carry, false, 7);
        scene.start();
        wait(PATIENCE);
        _carryIsMissing();
        scene.bind(7);
        _opensIn(PATIENCE, RIVAL, FIRST, true);
    }

    function test_RestartingAConstantCarryWaitsToo() external {
        scene.addInput(3, Origin.Constant, Need.Carry, false, 0);
        scene.start();
        _opensIn(PATIENCE, RIVAL, FIRST, true);
    }

    function test_ARestartWithNoCarryChangesNothing() external {
        scene.start();
        _leases(SOLVER, 0, true);
    }

    function test_ARestartedCarryIsNoParent() external {
        ClaimId carry = _lane();
        wait(PATIENCE);
        ClaimId restarted = _leases(RIVAL, FIRST, true);
        scene.convict(carry);
        scene.review(restarted);
        _is(restarted, Standing.Current);
    }

    function test_FirstRefusalRunsFromALateBinding() external {
        scene.link(3, 0, Need.Carry, false);
        scene.addInput(3, Origin.Bound, Need.Required, false, 7);
        scene.start();
        scene.solve(0, SOLVER);
        wait(2 * PATIENCE);
        scene.bind(7);
        _opensIn(PATIENCE, RIVAL, 0, false);
    }

    function test_FirstRefusalAlsoBindsAClaimWithNoLease() external {
        _lane();
        wait(PATIENCE - 1);
        refuses(Inputs.TooEarly.selector, time() + 1);
        scene.pack(3, RIVAL);
        wait(1);
        _is(scene.pack(3, RIVAL), Status.Claimed);
    }

    function test_Attack_StolenLane_ABidCannotPassItselfOffAsTheCarrysMaker() external {
        _lane();
        for (uint256 restart; restart < 2; ++restart) {
            Inputs.Bid memory bid = scene.bidFor(3, 0);
            (bid.owner, bid.restart, bid.parents[1][2]) = (RIVAL, restart == 1, bytes32(uint256(uint160(RIVAL))));
            refuses(Inputs.WrongOutputs.selector, 1);
            vm.prank(RIVAL);
            market.lease(bid);
        }
    }

    function test_NoTaskTakesTheWordsAfterItsParentsOutputs() external {
        scene.setShape(0, 4, 1, 8, DURATION);
        scene.link(3, 0, Need.Required, false);
        scene.start();
        scene.solve(0, RIVAL);
        refuses(Inputs.WrongOutputs.selector, 1);
        scene.lease(3, SOLVER);
    }

    /// @dev Task 3 merges tasks 0 to 2 with a quorum of two, and the first `updates` of them are claimed.
    function _merge(uint32 updates) private returns (ClaimId first) {
        for (uint32 task; task < 3; ++task) {
            scene.link(3, task, Need.Optional, false);
        }
        scene.setQuorum(3, 2);
        scene.start();
        first = scene.solve(0, RIVAL);
        for (uint32 task = 1; task < updates; ++task) {
            scene.solve(task, RIVAL);
        }
    }

    /// @dev Task 3 takes its carry from task 0 and its weights from task 1, which has only now been claimed.
    function _lane() private returns (ClaimId carry) {
        scene.link(3, 0, Need.Carry, false);
        scene.link(3, 1, Need.Required, true);
        scene.start();
        carry = scene.solve(0, SOLVER);
        wait(2 * PATIENCE);
        scene.solve(1, RIVAL);
    }

    function _opensIn(uint256 delay, address solver, uint64 absent, bool restart) private {
        wait(delay - 1);
        refuses(Inputs.TooEarly.selector, time() + 1);
        scene.leaseAs(solver, 3, solver, absent, restart);
        wait(1);
        _leases(solver, absent, restart);
    }

    function _leases(address solver, uint64 absent, bool restart) private returns (ClaimId id) {
        id = scene.leaseAs(solver, 3, solver, absent, restart);
        _is(id, Status.Leased);
    }

    function _carryIsMissing() private {
        for (uint256 restart; restart < 2; ++restart) {
            refuses(Inputs.InputMissing.selector, 1);
            scene.leaseAs(RIVAL, 3, RIVAL, FIRST, restart == 1);
        }
    }

    function _changed(uint64 absent) private {
        refusesAnyValue(Leases.InputsChanged.selector);
        scene.leaseAs(SOLVER, 3, SOLVER, absent, false);
    }
}
