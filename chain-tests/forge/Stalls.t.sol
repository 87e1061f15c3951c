// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Disputes} from "../../contracts/Disputes.sol";
import {Market} from "../../contracts/Market.sol";
import {ClaimId, Need, Standing, Status} from "../../contracts/Types.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, refuses, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev An honest `child` waits on the builder's own `parent`, a task of no work, behind which nothing is staked.
contract StallsTest is Staged {
    ClaimId private parent;
    ClaimId private child;

    function setUp() external {
        _deploy(2);
        scene.setWork(0, 0, 0);
        scene.link(1, 0, Need.Required, false);
    }

    function test_Attack_Hostage_AParentThatIsSpunOutDoesNotHoldItsChildsStake() external {
        _claimBoth();
        scene.draw(child, 0);
        for (uint256 i; i < 50; ++i) {
            scene.challenge(parent, BUILDER, 0);
        }
        for (uint256 dispute = 1; dispute < 50; ++dispute) {
            scene.open(dispute, BUILDER, Verdict.Right);
        }
        _hasBurned(49 * GAS_BOND);

        wait(50 * CLOCK);
        refuses(Market.ParentUnsettled.selector, ClaimId.unwrap(parent));
        scene.settle(child);
        market.freeStake(child);
        _hasStake(SOLVER, STAKED - DEPOSIT, DEPOSIT);

        wait(1);
        disputes.finish(50);
        scene.settle(child);
        _is(child, Standing.Void);
        _hasStake(SOLVER, STAKED, 0);
        _hasCredit(SOLVER, PRICE);
    }

    function test_Promise8_AStakeIsFreedOnlyOnceNothingCanChallengeIt() external {
        scene.start();
        parent = scene.solve(0, BUILDER);
        child = scene.lease(1, SOLVER);
        _isRefusedAs(Status.Leased);
        scene.claim(child);
        uint256 claimed = vm.snapshotState();
        wait(WINDOW + 1);
        _staysLocked();

        vm.revertToState(claimed);
        scene.draw(child, 0);
        wait(WINDOW);
        _staysLocked();
        uint256 dispute = scene.challenge(child, FINDER, 0);
        wait(1);
        _staysLocked();
        scene.open(dispute, SOLVER, Verdict.Right);
        market.freeStake(child);
        refuses(Disputes.NotChallengeable.selector);
        scene.challenge(child, FINDER, 0);

        scene.ripen(parent);
        scene.settle(child);
        _isRefusedAs(Status.Settled);
    }

    function test_Promise8_ADroppedClaimsStakeIsFreedOnlyOnceTheSeatsMayLeave() external {
        _claimBoth();
        scene.drop(child);
        audits.conclude(child);
        wait(LIFETIME + audits.LONGEST_STAY());
        _staysLocked();
        wait(1);
        refuses(Market.ParentUnsettled.selector, ClaimId.unwrap(parent));
        scene.release(child);
        market.freeStake(child);
        _hasStake(SOLVER, STAKED - DEPOSIT, 0);

        scene.settle(parent);
        scene.release(child);
        _hasStake(SOLVER, STAKED - DEPOSIT, 0);
    }

    /// @dev Up to 3,200 units the deposit follows the price, and from there the stake.
    function testFuzz_FreeingAStakeUnlocksEachTokenOnce(uint16 extra, bool missesSeed) external {
        scene.setWork(1, WORK, WORK + extra);
        _claimBoth();
        uint256 lost = missesSeed ? market.amountsOf(child).deposit : 0;
        if (missesSeed) scene.missSeed(child);
        scene.draw(child, 0);
        if (missesSeed) scene.attest(child, VERIFIER, 4);
        wait(4 * AUDIT_TIME + 1);
        if (missesSeed) audits.conclude(child);

        market.freeStake(child);
        market.freeStake(child);
        eq(scene.locked(SOLVER), missesSeed ? 0 : DEPOSIT);
        scene.settle(parent);
        scene.settle(child);
        _hasStake(SOLVER, STAKED - lost, 0);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT);
    }

    function _claimBoth() private {
        scene.start();
        parent = scene.solve(0, BUILDER);
        child = scene.solve(1, SOLVER);
        scene.draw(parent, 0);
    }

    function _staysLocked() private {
        refuses(Market.StillChallengeable.selector);
        market.freeStake(child);
    }

    function _isRefusedAs(Status status) private {
        refuses(Market.WrongStatus.selector, uint256(status));
        market.freeStake(child);
    }
}
