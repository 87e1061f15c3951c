// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {Jobs} from "../../contracts/Jobs.sol";
import {Leases} from "../../contracts/Leases.sol";
import {Seats} from "../../contracts/Seats.sol";
import {ClaimId} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {eq, holds, refuses, vm} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Every test starts from one seat, and one claim that will be audited.
contract SeatsTest is Staged {
    ClaimId private id;

    function setUp() external {
        _deploy(2);
        scene.setAudits(10_000, 1, 1);
        scene.start();
        id = scene.solve(0, SOLVER);
    }

    function test_ASeatNeedsItsOwnersConsentAndEnoughStake() external {
        refuses(Vault.NotWorker.selector, address(this), RIVAL);
        audits.enlist(1, RIVAL, SEAT);
        refuses(Seats.StakeTooSmall.selector, SEAT);
        scene.enlist(RIVAL, SEAT - 1);
        refuses(Vault.NotEnoughStake.selector, 0, SEAT);
        scene.enlist(STRANGER, SEAT);
        refuses(Seats.AlreadyEnlisted.selector);
        scene.enlist(VERIFIER, SEAT);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT);
    }

    function test_Promise8_ASeatsStakeStaysUntilTheJobHasFinished() external {
        refuses(Seats.JobRunning.selector);
        audits.vacate(1, VERIFIER);
        scene.close();
        refuses(Seats.JobRunning.selector);
        audits.vacate(1, VERIFIER);
        scene.convict(id);
        audits.vacate(1, VERIFIER);
        _hasStake(VERIFIER, STAKED, 0);
        refuses(Seats.NotEnlisted.selector);
        audits.vacate(1, VERIFIER);
    }

    function test_ARetiredSeatCountsForNoLeaseUntilItMakesUpItsFines() external {
        refuses(Seats.NotRetired.selector);
        scene.resume(VERIFIER);
        _retire();
        refuses(Leases.TooFewVerifiers.selector);
        scene.lease(1, SOLVER);
        refuses(Vault.NotWorker.selector, address(this), VERIFIER);
        audits.resume(1, VERIFIER, RATE);
        refuses(Seats.NotEnlisted.selector);
        scene.resume(RIVAL);

        scene.resume(VERIFIER);
        _hasStake(VERIFIER, STAKED - SEAT - FINE, SEAT);
        scene.lease(1, SOLVER);
    }

    function test_NoSeatResumesInAClosedJob() external {
        _retire();
        scene.close();
        refuses(Jobs.JobNotOpen.selector, 1);
        scene.resume(VERIFIER);
    }

    function test_ASeatThatIsAbsentTwiceIsFinedTwiceAndRetiredOnce() external {
        ClaimId other = scene.solve(1, SOLVER);
        scene.draw(other, 0);
        _retire();
        scene.enlist(RIVAL, SEAT);
        audits.redraw(other);
        eq(audits.activeSeats(1), 1);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT - 2 * FINE);
    }

    function test_ADrawPassesOverARetiredSeat() external {
        _retire();
        scene.enlist(RIVAL, SEAT);
        for (uint256 seed; seed < 32; ++seed) {
            holds(audits.drawSeat(1, vm.getBlockNumber() + 1, bytes32(seed)) == RIVAL);
        }
    }

    function test_ADrawThatFindsNoSeatFinesNobodyAndIsMadeAgain() external {
        _retire();
        scene.draw(id, 1);
        holds(scene.drawn(id) == address(0));
        refuses(Vault.NotWorker.selector, VERIFIER, address(0));
        scene.attest(id, VERIFIER, 1);
        scene.absent(id);
        _is(id, Audits.Stage.Pending);
        _hasBurned(FINE);
    }

    function test_Attack_MovedStake_ASeatThatEnlistsAfterTheSeedChangesNoDraw() external {
        scene.enlist(RIVAL, SEAT);
        uint256 seedBlock = scene.seedBlock(id);
        vm.roll(seedBlock);
        address[32] memory before;
        for (uint256 seed; seed < before.length; ++seed) {
            before[seed] = audits.drawSeat(1, seedBlock, bytes32(seed));
        }
        scene.enlist(SOLVER, 1000 * SEAT);
        for (uint256 seed; seed < before.length; ++seed) {
            holds(audits.drawSeat(1, seedBlock, bytes32(seed)) == before[seed]);
        }
    }

    function test_Attack_MovedStake_ASeatThatResumesAfterTheSeedIsNotDrawn() external {
        _retire();
        uint256 seedBlock = scene.seedBlock(id);
        vm.roll(seedBlock);
        scene.resume(VERIFIER);
        holds(audits.drawSeat(1, seedBlock, 0) == address(0));
        holds(audits.drawSeat(1, seedBlock + 1, 0) == VERIFIER);
    }

    function _retire() private {
        scene.draw(id, 0);
        scene.absent(id);
    }
}
