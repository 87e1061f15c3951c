// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../../contracts/Audits.sol";
import {Disputes} from "../../../contracts/Disputes.sol";
import {ClaimId, Need, Status} from "../../../contracts/Types.sol";
import {Verdict} from "../../../contracts/interfaces/IReferee.sol";
import {time, vm, wait} from "./Checks.sol";
import {OddToken} from "./Fakes.sol";
import {Staged} from "./Staged.sol";
import "./Values.sol";

enum Quirk {
    None,
    RevertsAtRandom,
    Reenters
}

/// @notice The rarer things that a crowd can bring about.
enum Feat {
    Settlement,
    Expiry,
    Conviction,
    ConvictionOfADroppedClaim,
    ConvictionOfAnAttester,
    Drop,
    Release,
    Redraw,
    MissedSeed,
    Resumption,
    Report,
    Resignation,
    Redo,
    Finish,
    Repayment,
    Unsealing,
    Discard,
    Demotion,
    Raise,
    RefusedTransfer,
    Reentry
}

/// @notice Parties who make random moves in two jobs, each of two lanes over two rounds.
/// @dev Moves are aimed at the state that they find, as blind ones would hardly ever get past a lease.
abstract contract Crowd is Staged {
    struct Sealing {
        ClaimId claim;
        uint8 attestation;
        address owner;
        bytes32 digest;
    }

    uint32 internal constant TASKS = 6;
    uint256 internal constant JOBS = 2;
    uint256 internal constant PARTIES = 6;
    uint32 internal constant KEEP = 3 days;

    OddToken internal token;
    ClaimId[] internal attempts;
    Sealing[] internal sealings;
    mapping(bytes32 digest => bool) private _isListed;
    uint256 private _random;

    /// @notice Bit i is set once feat i has been done.
    uint256 public feats;

    constructor(Quirk quirk) {
        _deploy(TASKS, "Fakes.sol:OddToken");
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
            // The second job pays partly in shares, and so cannot be raised.
            scene.setEquity(job == 0 ? 0 : 3333);
            scene.setRedoes(job == 0);
            scene.setResults(job == 0 ? 0 : 1, 777, KEEP, 0);
            scene.start();
            scene.enlist(RIVAL);
        }
        token = OddToken(address(scene.token()));
        token.setFlaky(quirk == Quirk.RevertsAtRandom);
        if (quirk == Quirk.Reenters) token.setCallback(address(this), abi.encodeCall(Crowd.intrude, ()));
    }

    /// @notice One random move.
    function step(uint256 seed) public returns (bool isMade) {
        _random = uint256(keccak256(abi.encode(seed, _random)));
        // The price changes between a challenge and its defence, and sometimes the prepaid coin runs out.
        vm.txGasPrice([0, 1, 3, 1000][(_random >> 240) % 4]);
        return _tries(address(this), abi.encodeCall(this.move, (_random)));
    }

    /// @notice More moves, from the middle of a transfer: after its tokens are booked, and before they arrive.
    function intrude() external {
        for (uint256 i; i < 3; ++i) {
            if (step(i)) _did(Feat.Reentry);
        }
    }

    function move(uint256 random) external {
        uint256 kind = random % 100;
        random /= 100;
        if (kind < 18 || attempts.length == 0) return _lease(random);
        uint256 index = _recent(attempts.length, random);
        random >>= 16;
        if (kind < 23) _topple(index, random);
        else if (kind < 26) _catchUp(random);
        else if (kind < 60) advance(attempts[index], random);
        else if (kind < 66) _accuse(attempts[index], random);
        else if (kind < 75 && disputes.disputeCount() > 0) _play(_recent(disputes.disputeCount(), random) + 1, random);
        else if (kind < 80) _report(attempts[index], random);
        else if (kind < 83) _redoOrEndKeeping();
        else if (kind < 88) _seal(attempts[index], random);
        else if (kind < 90) wait(random % 16 == 0 ? 7 days : random % AUDIT_TIME);
        else _manageFunds(random);
    }

    function _lease(uint256 random) private {
        uint256 job = random % JOBS + 1;
        uint32 task = uint32((random >> 8) % 2);
        while (task < TASKS - 1 && (_stands(job, task) || (random >> (16 + 4 * task)) % 8 == 0)) ++task;
        (address solver, bool restart) = (_party((random >> 64) % 5), (random >> 72) % 8 == 0);

        (,,, uint64 missing,) = market.retries(job, task);
        if (task >= 2) {
            uint8[2] memory parents = [[0, 1], [0, 2], [1, 2], [3, 4]][task - 2];
            if (!_stands(job, parents[0]) || (restart && parents[1] == 2)) missing |= 2;
            if (!_stands(job, parents[1])) missing |= 4;
        }
        if (missing != 0 || task > 2) wait(PATIENCE);
        scene.select(job);
        if (scene.activeSeats() == 0) return _resume(VERIFIER);
        ClaimId id = scene.leaseAs(solver, task, solver, missing, restart);
        attempts.push(id);
        if ((random >> 80) % 6 != 0) scene.claim(id);
    }

    /// @dev Convicts or drops a claim, and reviews most of the attempts that could rest on it.
    function _topple(uint256 index, uint256 random) private {
        while (index + 1 < attempts.length && scene.deadline(attempts[index]) < time()) ++index;
        ClaimId id = attempts[index];
        if (random % 2 == 0) {
            scene.convict(id);
        } else {
            scene.drop(id);
            if (_statusOf(id) == Status.Dropped) _did(Feat.Drop);
        }
        while (++index < attempts.length) {
            if (_statusOf(attempts[index]) > Status.Claimed || (random >>= 2) % 4 == 0) continue;
            scene.review(attempts[index]);
            if (scene.standing(attempts[index]) != 0) _did(Feat.Demotion);
        }
    }

    /// @dev Takes the older attempts most of the way, or few reruns would settle and free a dropped claim.
    function _catchUp(uint256 random) private {
        for (uint256 i; i + 2 < attempts.length; ++i) {
            for (uint256 moves; moves < 4; ++moves) {
                Status status = _statusOf(attempts[i]);
                if (status != Status.Claimed && status != Status.Dropped) break;
                random = uint256(keccak256(abi.encode(random)));
                if (!_tries(address(this), abi.encodeCall(this.advance, (attempts[i], random & ~uint256(4))))) break;
            }
        }
    }

    /// @notice The next thing that is due for an attempt, half of the time after waiting for it.
    function advance(ClaimId id, uint256 random) public {
        (Status status, Audits.Stage stage) = (_statusOf(id), Audits.Stage(scene.stage(id)));
        (bool isUsual, bool isPatient) = (random % 4 != 0, (random >> 2) % 2 == 0);
        if (status == Status.Leased) {
            if (isUsual) return scene.claim(id);
            _outlast(id, isPatient);
            scene.expire(id, STRANGER);
            _did(Feat.Expiry);
        } else if (stage == Audits.Stage.Attested && !isUsual) {
            _accuse(id, random >> 8);
            _play(disputes.disputeCount(), random);
        } else if (stage == Audits.Stage.Attested || (status != Status.Claimed && _awaitsAudit(id))) {
            _outlast(id, isPatient && status == Status.Claimed);
            audits.conclude(id);
        } else if (scene.awaitsDraw(id)) {
            if (isUsual) return scene.draw(id, random);
            scene.missSeed(id);
            _did(Feat.MissedSeed);
        } else if (stage == Audits.Stage.Drawn) {
            if (isUsual && scene.drawn(id) != address(0)) return scene.attest(id, scene.drawn(id), _witnesses(id));
            _outlast(id, true);
            audits.redraw(id);
            _did(Feat.Redraw);
        } else if (status == Status.Dropped) {
            _outlast(id, isPatient);
            scene.release(id);
            _did(Feat.Release);
        } else {
            _outlast(id, isPatient);
            scene.settle(id);
            _did(Feat.Settlement);
            if (_keptFor(id.jobOf()) != 0) _did(Feat.Finish);
        }
    }

    function _accuse(ClaimId id, uint256 random) private {
        if (audits.liveAttestation(id) == 0 || random % 4 == 0) scene.challenge(id, _party(random >> 8), 0);
        else scene.challengeAttestation(id, _party(random >> 8), scene.firstSampled(id), 0, _witnesses(id));
    }

    function _play(uint256 id, uint256 random) private {
        Disputes.Dispute memory dispute = scene.disputeOf(id);
        (Status before, bool wasConvicted) = (_statusOf(dispute.claim), _isConvicted(dispute));
        (uint256 kind, uint256 coin) = ((random >> 16) % 4, dispute.defender.balance);
        if (kind == 3 || time() > dispute.deadline) disputes.finish(id);
        else if (dispute.turn == Disputes.Turn.Defender) scene.open(id, dispute.defender, Verdict(kind));
        else scene.pick(id, dispute.challenger, 0);

        if (dispute.defender != dispute.payer && dispute.defender.balance > coin) _did(Feat.Repayment);
        if (wasConvicted || !_isConvicted(dispute)) return;
        if (dispute.attestation != 0) _did(Feat.ConvictionOfAnAttester);
        else _did(before == Status.Dropped ? Feat.ConvictionOfADroppedClaim : Feat.Conviction);
    }

    function _report(ClaimId id, uint256 random) private {
        scene.report(id, _party(random >> 8));
        _did(_statusOf(id) == Status.Dropped ? Feat.Drop : Feat.Report);
    }

    function _redoOrEndKeeping() private {
        if (_tries(address(market), abi.encodeCall(market.redo, (1)))) _did(Feat.Redo);
        else scene.keeping().end(2);
    }

    function _seal(ClaimId id, uint256 random) private {
        if (random % 2 == 0 || sealings.length == 0) {
            (uint8 attestation, address owner) = (audits.liveAttestation(id), _party(random >> 8));
            bytes32 digest = disputes.digestOf(owner, id, attestation, SALT);
            if (!_isListed[digest]) sealings.push(Sealing(id, attestation, owner, digest));
            _isListed[digest] = true;
            scene.seal(id, attestation, owner, uint128(BOND + (random >> 16) % 300));
            if ((random >> 32) % 2 == 0) _accuse(id, random | 1);
            return;
        }
        for (uint256 i; i < sealings.length; ++i) {
            Sealing memory each = sealings[i];
            bytes memory unseal = abi.encodeCall(disputes.unseal, (each.claim, each.attestation, each.owner, SALT));
            if (_tries(address(disputes), unseal)) _did(Feat.Unsealing);
            if (_tries(address(disputes), abi.encodeCall(disputes.discard, (each.owner, each.digest)))) {
                _did(Feat.Discard);
            }
        }
    }

    function _manageFunds(uint256 random) private {
        (uint256 kind, address party, uint256 job) = (random % 16, _party(random >> 8), (random >> 16) % JOBS + 1);
        uint96 amount = uint96((random >> 24) % (2 * SEAT));
        scene.select(job);
        if (kind > 13) return _resume(kind == 14 ? VERIFIER : RIVAL);
        if (kind == 13) {
            scene.raise(market.termsOf(job).rate + 1, amount);
            return _did(Feat.Raise);
        }
        // Closing a job early would leave the rest of the run with nothing to do.
        bool closes = kind < 2 && attempts.length > 3 * TASKS;
        if (kind == 3) return scene.enlist(party);
        if (kind == 4) {
            scene.resign(party);
            return _did(Feat.Resignation);
        }
        vm.prank(closes ? BUILDER : party);
        if (closes) market.close(job);
        else if (kind < 3) market.fund(job, amount);
        else if (kind < 6) audits.vacate(job, party);
        else if (kind < 8) vault.stake(amount / 8);
        else if (kind < 10) vault.requestExit(amount);
        else if (kind < 11) vault.exit();
        else if (kind < 12) vault.setPayee(_party(random >> 64));
        else vault.withdraw(party);
    }

    function _resume(address verifier) private {
        scene.resume(verifier);
        _did(Feat.Resumption);
    }

    function _outlast(ClaimId id, bool isPatient) private {
        uint256 deadline = scene.deadline(id);
        if (isPatient && deadline >= time()) vm.warp(deadline + 1);
    }

    /// @dev A contract may refuse a call with one of its own errors, but never panics.
    function _tries(address target, bytes memory call) private returns (bool) {
        (bool isMade, bytes memory reason) = target.call(call);
        if (isMade) return true;
        assert(reason.length >= 4 && bytes4(reason) != bytes4(keccak256("Panic(uint256)")));
        if (bytes4(reason) == OddToken.Blocked.selector) _did(Feat.RefusedTransfer);
        return false;
    }

    function _did(Feat feat) private {
        feats |= 1 << uint256(feat);
    }

    function _stands(uint256 job, uint32 task) private view returns (bool) {
        ClaimId id = market.latest(job, task);
        Status status = _statusOf(id);
        return (status == Status.Claimed || status == Status.Settled) && scene.standing(id) == 0;
    }

    function _witnesses(ClaimId id) private view returns (uint256) {
        return scene.sample(id) == 15 ? 4 : 1;
    }

    function _recent(uint256 count, uint256 random) private pure returns (uint256) {
        return count - 1 - (random >> 2) % 4096 % (random % 3 == 0 || count < 3 ? count : 3);
    }

    function _isConvicted(Disputes.Dispute memory dispute) internal view returns (bool isConvicted) {
        (,, isConvicted) = disputes.subjects(dispute.claim, dispute.attestation);
    }

    function _awaitsAudit(ClaimId id) internal view returns (bool) {
        return scene.awaitsDraw(id) || scene.stage(id) == uint256(Audits.Stage.Drawn);
    }

    function _keptFor(uint256 job) internal view returns (uint256 pay) {
        (pay,,,,,) = scene.keeping().kept(job);
    }

    function _statusOf(ClaimId id) internal view returns (Status) {
        return Status(scene.status(id));
    }

    function _party(uint256 random) internal pure returns (address) {
        return address(uint160(BUILDER) + uint160(random % PARTIES));
    }
}
