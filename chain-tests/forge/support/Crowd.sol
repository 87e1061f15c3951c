// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../../contracts/Audits.sol";
import {Disputes} from "../../../contracts/Disputes.sol";
import {ClaimId, Need, Status, claimId} from "../../../contracts/Types.sol";
import {Verdict} from "../../../contracts/interfaces/IReferee.sol";
import {holds, time, vm, wait} from "./Checks.sol";
import {Staged} from "./Staged.sol";
import "./Values.sol";

/// @notice Parties who make random moves in two jobs, each of two lanes over two rounds.
/// @dev Moves are aimed at the state that they find, as blind ones would hardly ever get past a lease.
abstract contract Crowd is Staged {
    uint32 internal constant TASKS = 6;
    uint256 internal constant JOBS = 2;

    ClaimId[] internal attempts;

    function _gather() internal {
        _deploy(TASKS);
        for (uint32 lane; lane < 2; ++lane) {
            scene.link(2, lane, Need.Optional, false);
            scene.link(3 + lane, lane, Need.Carry, false);
            scene.link(3 + lane, 2, Need.Required, lane == 0);
            scene.link(5, 3 + lane, Need.Optional, lane == 0);
        }
        scene.setQuorum(2, 1);
        scene.setQuorum(5, 1);
        for (uint32 task; task < TASKS; ++task) {
            // Odd amounts, so that every division leaves a remainder somewhere.
            scene.setWork(task, WORK + task, EXPOSURE - 101 * task);
        }
        for (uint256 job; job < JOBS; ++job) {
            scene.setAudits(7000, 1, 1);
            scene.start();
            scene.enlist(RIVAL, SEAT);
        }
    }

    /// @notice One move. A contract may refuse it with one of its own errors, but never panics.
    function step(uint256 seed) public {
        try this.move(uint256(keccak256(abi.encode(seed, attempts.length)))) {}
        catch (bytes memory reason) {
            holds(reason.length >= 4 && bytes4(reason) != bytes4(keccak256("Panic(uint256)")));
        }
    }

    function move(uint256 random) external {
        uint256 kind = random % 100;
        random /= 100;
        if (kind < 25 || attempts.length == 0) _lease(random);
        else if (kind < 30) _topple(random);
        else if (kind < 75) _advance(_recent(attempts.length, random), random >> 16);
        else if (kind < 88 && disputes.disputeCount() > 0) _play(random);
        else if (kind < 93) wait(random % AUDIT_TIME);
        else _manageFunds(random);
    }

    function _lease(uint256 random) private {
        uint256 job = random % JOBS + 1;
        uint32 task = uint32((random >> 8) % 2);
        while (task < TASKS - 1 && (_stands(job, task) || (random >> (16 + 4 * task)) % 8 == 0)) ++task;
        (address solver, bool restart) = (_party(random >> 64), (random >> 72) % 8 == 0);

        (,,, uint64 absent,) = market.progress(job, task);
        if (task >= 2) {
            uint8[2] memory parents = [[0, 1], [0, 2], [1, 2], [3, 4]][task - 2];
            if (!_stands(job, parents[0]) || (restart && parents[1] == 2)) absent |= 2;
            if (!_stands(job, parents[1])) absent |= 4;
        }
        if (absent != 0 || task > 2) wait(PATIENCE);
        scene.select(job);
        ClaimId id = scene.leaseAs(solver, task, solver, absent, restart);
        attempts.push(id);
        if ((random >> 80) % 6 != 0) scene.claim(id);
    }

    /// @dev Convicts a claim, and reviews most of the attempts that could rest on it.
    function _topple(uint256 random) private {
        uint256 index = random % attempts.length;
        while (index + 1 < attempts.length && scene.deadline(attempts[index]) < time()) ++index;
        scene.convict(attempts[index]);
        while (++index < attempts.length) {
            Status status = Status(scene.status(attempts[index]));
            if (status <= Status.Claimed && (random >>= 2) % 4 != 0) scene.review(attempts[index]);
        }
    }

    function _advance(uint256 index, uint256 random) private {
        ClaimId id = attempts[index];
        (uint256 kind, Audits.Stage stage) = (random % 8, Audits.Stage(scene.stage(id)));
        random >>= 8;
        if (kind == 0) {
            scene.review(id);
        } else if (stage == Audits.Stage.None) {
            if (kind < 4) scene.claim(id);
            else scene.expire(id, STRANGER);
        } else if (kind < 3) {
            scene.challenge(id, _party(random), 0);
        } else if (scene.status(id) == uint256(Status.Convicted) && stage < Audits.Stage.Attested) {
            audits.conclude(id);
        } else if (stage == Audits.Stage.Pending) {
            if (kind > 3) scene.draw(id, random);
            else scene.missSeed(id);
        } else if (stage == Audits.Stage.Drawn) {
            if (kind < 5) audits.redraw(id);
            else scene.attest(id, scene.drawn(id), _witnesses(id));
        } else if (stage == Audits.Stage.Attested && kind < 7) {
            if (kind == 3) return audits.conclude(id);
            uint256 segment;
            while ((scene.sample(id) >> segment) & 1 == 0) ++segment;
            scene.challengeAttestation(id, _party(random), segment, 0, _witnesses(id));
        } else {
            scene.settle(id);
        }
    }

    function _play(uint256 random) private {
        uint256 id = _recent(disputes.disputeCount(), random) + 1;
        Disputes.Dispute memory dispute = scene.disputeOf(id);
        uint256 kind = (random >> 16) % 4;
        if (kind == 3) disputes.finish(id);
        else if (dispute.turn == Disputes.Turn.Defender) scene.open(id, dispute.defender, Verdict(kind));
        else scene.pick(id, dispute.challenger, 0);
    }

    function _manageFunds(uint256 random) private {
        (uint256 kind, address party, uint256 job) = (random % 16, _party(random >> 8), (random >> 16) % JOBS + 1);
        uint96 amount = uint96((random >> 24) % (2 * SEAT));
        // Closing a job early would leave the rest of the run with nothing to do.
        bool closes = kind < 2 && attempts.length > 3 * TASKS;
        vm.prank(closes ? BUILDER : party);
        if (closes) market.close(job);
        else if (kind < 3) market.fund(job, amount);
        else if (kind < 5) audits.enlist(job, party, SEAT + amount);
        else if (kind < 7) audits.vacate(job, party);
        else if (kind < 8) vault.stake(amount);
        else if (kind < 10) vault.requestExit(amount);
        else if (kind < 12) vault.exit();
        else if (kind < 13) vault.setPayee(_party(random >> 64));
        else vault.withdraw(party);
    }

    function _stands(uint256 job, uint32 task) private view returns (bool) {
        (uint32 count,,,,) = market.progress(job, task);
        ClaimId id = claimId(job, task, count);
        Status status = Status(scene.status(id));
        return (status == Status.Claimed || status == Status.Settled) && scene.standing(id) == 0;
    }

    function _witnesses(ClaimId id) private view returns (uint256) {
        return scene.sample(id) == 15 ? 4 : 1;
    }

    function _recent(uint256 count, uint256 random) private pure returns (uint256) {
        return count - 1 - (random >> 2) % 4096 % (random % 4 == 0 || count < 3 ? count : 3);
    }

    function _party(uint256 random) internal pure returns (address) {
        return address(uint160(BUILDER) + uint160(random % 5));
    }
}
