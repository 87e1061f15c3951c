// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {Disputes} from "../../contracts/Disputes.sol";
import {Attempt, ClaimId, Standing, Status} from "../../contracts/Types.sol";
import {eq, holds, vm, wait} from "./support/Checks.sol";
import {Crowd} from "./support/Crowd.sol";
import "./support/Values.sol";

contract SolvencyTest is Crowd {
    struct Target {
        address addr;
        bytes4[] selectors;
    }

    function setUp() external {
        _gather();
    }

    /// @dev Forge reads this and `targetSelectors` to learn what to call.
    function targetContracts() external view returns (address[] memory targets) {
        targets = new address[](1);
        targets[0] = address(this);
    }

    function targetSelectors() external view returns (Target[] memory targets) {
        targets = new Target[](1);
        targets[0] = Target(address(this), new bytes4[](1));
        targets[0].selectors[0] = this.step.selector;
    }

    /// forge-config: default.invariant.runs = 16
    function invariant_EveryTokenHeldAndEveryStakeLockedIsAccountedFor() public view {
        _checkHoldings();
        _checkPool();
        _checkLockedStake();
    }

    /// @notice Nothing gets stuck: from any state, an outsider alone empties the pool and unlocks every stake.
    function afterInvariant() public {
        wait(LIFETIME + 1);
        for (uint256 id = disputes.disputeCount(); id > 0; --id) {
            if (scene.disputeOf(id).turn != Disputes.Turn.Nobody) disputes.finish(id);
        }
        // Attempts are in the order of their leases, so parents come first.
        for (uint256 i; i < attempts.length; ++i) {
            _windUp(attempts[i]);
        }
        for (uint256 job = 1; job <= JOBS; ++job) {
            if (!market.isFinished(job)) market.close(job);
            for (uint256 i; i < 5; ++i) {
                if (audits.seatNumber(job, _party(i)) != 0) audits.vacate(job, _party(i));
            }
        }

        eq(vault.pool(), 0);
        for (uint256 i; i < 5; ++i) {
            eq(scene.locked(_party(i)), 0);
        }
        _checkHoldings();
    }

    /// @dev The invariants say little unless the crowd gets everywhere.
    function test_TheCrowdReachesEveryStatusStandingAndStage() external {
        uint256[3] memory seen;
        uint256 fresh = vm.snapshotState();
        for (uint256 seed; seed < 800; ++seed) {
            if (seed % 200 == 0) vm.revertToState(fresh);
            step(seed);
            if (seed % 4 != 0) continue;
            for (uint256 i; i < attempts.length; ++i) {
                seen[0] |= 1 << scene.status(attempts[i]);
                seen[1] |= 1 << scene.standing(attempts[i]);
                seen[2] |= 1 << scene.stage(attempts[i]);
            }
        }
        eq(seen[0], (2 << uint256(type(Status).max)) - 2);
        eq(seen[1], (2 << uint256(type(Standing).max)) - 1);
        eq(seen[2], (2 << uint256(type(Audits.Stage).max)) - 1);
        invariant_EveryTokenHeldAndEveryStakeLockedIsAccountedFor();
        afterInvariant();
    }

    function _checkHoldings() private view {
        uint256 owed = vault.pool() + vault.burned();
        for (uint256 i; i < 5; ++i) {
            (uint256 free, uint256 locked, uint256 exiting,) = vault.stakes(_party(i));
            owed += free + locked + exiting + vault.credits(_party(i));
        }
        eq(scene.token().balanceOf(address(vault)), owed);
    }

    function _checkPool() private view {
        uint256 owed;
        for (uint256 job = 1; job <= JOBS; ++job) {
            (,,,, uint256 escrow, uint256 repairs) = market.jobs(job);
            owed += escrow + repairs;
        }
        for (uint256 i; i < attempts.length; ++i) {
            (Attempt memory attempt, Audits.Stage stage) = _read(attempts[i]);
            if (_isLive(attempt)) owed += attempt.price;
            if (attempt.status != Status.Expired && stage <= Audits.Stage.Attested) owed += attempt.auditFee;
        }
        for (uint256 id = disputes.disputeCount(); id > 0; --id) {
            owed += scene.disputeOf(id).bond;
        }
        eq(vault.pool(), owed);
    }

    function _checkLockedStake() private view {
        uint256[5] memory backing;
        for (uint256 i; i < attempts.length; ++i) {
            (Attempt memory attempt, Audits.Stage stage) = _read(attempts[i]);
            if (_isLive(attempt)) backing[_indexOf(attempt.solver)] += attempt.stake + attempt.deposit;
            if (stage == Audits.Stage.Attested) backing[_indexOf(scene.drawn(attempts[i]))] += attempt.stake;
            if (disputes.isDisputed(attempts[i], false)) holds(attempt.status != Status.Settled);
            if (disputes.isDisputed(attempts[i], true)) holds(stage != Audits.Stage.Closed);
        }
        for (uint256 i; i < 5; ++i) {
            for (uint256 job = 1; job <= JOBS; ++job) {
                uint256 number = audits.seatNumber(job, _party(i));
                if (number == 0) continue;
                (, uint256 stake,) = audits.seats(job, number - 1);
                backing[i] += stake;
            }
            eq(scene.locked(_party(i)), backing[i]);
        }
    }

    function _windUp(ClaimId id) private {
        for (uint256 moves; moves < 12; ++moves) {
            wait(4 * AUDIT_TIME + 1);
            (Attempt memory attempt, Audits.Stage stage) = _read(id);
            bool isCutShort = attempt.status == Status.Convicted && stage < Audits.Stage.Attested;
            if (attempt.status == Status.Leased) scene.expire(id, STRANGER);
            else if (stage == Audits.Stage.Attested || isCutShort) audits.conclude(id);
            else if (stage == Audits.Stage.Pending) scene.draw(id, moves);
            else if (stage == Audits.Stage.Drawn) audits.redraw(id);
            else if (attempt.status == Status.Claimed) scene.settle(id);
            else return;
        }
    }

    function _read(ClaimId id) private view returns (Attempt memory, Audits.Stage) {
        return (market.attemptOf(id), Audits.Stage(scene.stage(id)));
    }

    function _isLive(Attempt memory attempt) private pure returns (bool) {
        return attempt.status == Status.Leased || attempt.status == Status.Claimed;
    }

    function _indexOf(address party) private pure returns (uint256) {
        return uint160(party) - uint160(BUILDER);
    }
}
