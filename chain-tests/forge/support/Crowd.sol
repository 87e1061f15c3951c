// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../../contracts/Audits.sol";
import {Disputes} from "../../../contracts/Disputes.sol";
import {ClaimId, Need, Standing, Status, claimId} from "../../../contracts/Types.sol";
import {Verdict} from "../../../contracts/interfaces/IReferee.sol";
import {time, vm, wait} from "./Checks.sol";
import {OddToken} from "./Fakes.sol";
import {Scene} from "./Scene.sol";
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
    PackedClaim,
    Unpacking,
    SettlementWithNoDraw,
    Batch,
    Clearing,
    RoundAfterAClose,
    RoundAtAnOldRate,
    RoundOnAStaleInput,
    Forfeit,
    MootDispute,
    Appeal,
    AppealUpheld,
    Affirmation,
    UnmatchedRelease,
    Compensation,
    SettingAside,
    RefusedTransfer,
    Reentry
}

/// @notice Parties who make random moves in two jobs of two lanes. One has five rounds, and the other two.
/// @dev Moves are aimed at the state that they find, as blind ones would hardly ever get past a lease.
abstract contract Crowd is Staged {
    struct Sealing {
        ClaimId claim;
        uint8 attestation;
        address owner;
        bytes32 digest;
    }

    uint32 internal constant LEAVES = 6;
    uint256 internal constant JOBS = 2;
    /// @dev A conviction bars a party from its job, so there are some to spare.
    uint256 internal constant PARTIES = 14;
    address internal constant OUTSIDER = address(0x5F);
    uint32 internal constant KEEP = 3 days;

    OddToken internal token;
    ClaimId[] internal attempts;
    Sealing[] internal sealings;
    mapping(bytes32 digest => bool) private _isListed;
    uint256 private _random;

    /// @notice Bit i is set once feat i has been done.
    uint256 public feats;

    constructor(Quirk quirk) {
        _deploy(LEAVES, "Fakes.sol:OddToken");
        for (uint256 i = _indexOf(STRANGER); i < PARTIES; ++i) {
            scene.endow(_party(i), STAKED);
        }
        for (uint32 lane; lane < 2; ++lane) {
            scene.link(2, lane, Need.Optional, false);
            scene.carry(lane, 3 + lane);
            scene.setContinues(3 + lane);
            scene.link(3 + lane, 2, Need.Required, lane == 0);
            scene.link(5, 3 + lane, Need.Optional, lane == 0);
        }
        for (uint32 i; i < 6; ++i) {
            scene.setMoves(3 + i / 2, 1 + i % 2);
        }
        scene.setQuorum(2, 1);
        scene.setQuorum(5, 1);
        for (uint32 task; task < LEAVES; ++task) {
            // Odd amounts, so that every division leaves a remainder somewhere.
            scene.setWork(task, WORK + task, EXPOSURE - 101 * task);
        }
        for (uint256 job; job < JOBS; ++job) {
            scene.setAudits(6000, 1, 1);
            scene.setRule(3, 3, job == 0 ? 3 : 0);
            scene.setDrawPeriod(job == 0 ? DRAW_PERIOD : 0);
            // The second job pays partly in shares, and so cannot be raised.
            scene.setEquity(job == 0 ? 0 : 3333);
            scene.setRedoTasks(job == 0 ? 3 : 0);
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
        uint256 kind = random % 110;
        random /= 110;
        if (kind < 18 || attempts.length == 0) return _begin(random);
        uint256 index = _recent(attempts.length, random);
        random >>= 16;
        if (kind < 22) _topple(index, random);
        else if (kind < 26) _catchUp(random);
        else if (kind < 60) advance(attempts[index], random);
        else if (kind < 66) _accuse(attempts[index], random);
        else if (kind < 75 && disputes.disputeCount() > 0) _play(_recent(disputes.disputeCount(), random) + 1, random);
        else if (kind < 80) _report(attempts[index], random);
        else if (kind < 83) _redoOrEndKeeping();
        else if (kind < 88) _seal(attempts[index], random);
        else if (kind < 90) wait(random % 16 == 0 ? 7 days : random % AUDIT_TIME);
        else if (kind < 100) _manageFunds(random);
        else if (kind < 104) _surpriseAHolder(random);
        else if (kind < 107) _settleTwo(random);
        else _forfeitAll();
    }

    function _begin(uint256 random) private {
        scene.select(random % JOBS + 1);
        if (scene.activeSeats() == 0) return _staff();
        (uint256 job, uint32 task) = (scene.job(), uint32((random >> 8) % 2));
        uint32 last = market.termsOf(job).tasks - 1;
        while (task < last && (_stands(job, task) || (random >> (100 + 4 * task)) % 8 == 0)) ++task;
        Scene.Offer memory offer = _offer(task, _unconvicted(job, (random >> 64) % 4), (random >> 72) % 8 == 0);
        bool isLater = task >= 3 && task % 3 != 2;
        if (isLater && (random >> 76) % 4 != 0 && _mayWork(job, _holderOf(task))) offer.owner = _holderOf(task);
        if (offer.missing != 0 || task > 2) wait(PATIENCE);
        if (_isFresh(job, task) && (random >> 84) % 3 != 0) return _pack(offer);

        ClaimId id = scene.leaseAs(offer.owner, task, offer.owner, offer.missing, offer.restart);
        attempts.push(id);
        if ((random >> 80) % 6 != 0) scene.claim(id);
    }

    /// @dev A merge takes the two tasks before it. A later round takes its carry, and then the last merge.
    function _offer(uint32 task, address owner, bool restart) private view returns (Scene.Offer memory offer) {
        uint256 job = scene.job();
        (offer.task, offer.owner, offer.restart) = (task, owner, restart);
        offer.missing = market.retries(job, task).excluded;
        if (task % 3 == 2) offer.missing |= (_stands(job, task - 2) ? 0 : 2) | (_stands(job, task - 1) ? 0 : 4);
        else if (task > 2 && restart) offer.missing |= 2;
    }

    function _pack(Scene.Offer memory offer) private {
        attempts.push(scene.packAs(offer.owner, offer));
        _did(Feat.PackedClaim);
    }

    /// @dev The first lane's holder has a round in hand, when the job is raised or closed, or its merge goes stale.
    function _surpriseAHolder(uint256 random) private {
        scene.select(1);
        uint32 task = 3;
        while (task < 12 && !_isFresh(1, task)) task += 3;
        for (uint32 earlier = task - 3; earlier < task; ++earlier) {
            if (!_isFresh(1, earlier)) continue;
            bool isHeld = earlier > 2 && earlier % 3 != 2;
            _pack(_offer(earlier, isHeld ? _holderOf(earlier) : _unconvicted(1, earlier % 3), false));
        }
        Scene.Offer memory offer = _offer(task, _holderOf(task), false);
        Feat feat = random % 2 == 0 ? Feat.RoundOnAStaleInput : Feat.RoundAtAnOldRate;
        if (random % 4 == 1 && task > 6) feat = Feat.RoundAfterAClose;
        if (feat == Feat.RoundAfterAClose) {
            scene.close();
        } else if (feat == Feat.RoundAtAnOldRate) {
            // Each raise is by one.
            offer.rate = RATE + market.collateralOf(1, offer.owner).raises;
            scene.raise(market.termsOf(1).rate + 1, 0);
        } else {
            scene.convict(market.latest(1, task - 2));
            scene.review(offer.stale = market.latest(1, task - 1));
        }
        _pack(offer);
        _did(feat);
    }

    /// @dev Takes the two oldest claims through their audits, as their parents are likeliest to have settled.
    function _settleTwo(uint256 luck) private {
        ClaimId[] memory ids = new ClaimId[](2);
        uint256 next;
        for (uint256 i; i < 2; ++i) {
            while (next < attempts.length && _statusOf(attempts[next]) != Status.Claimed) ++next;
            if (next == attempts.length) return;
            ClaimId id = ids[i] = attempts[next++];
            if (scene.awaitsDraw(id)) scene.draw(id, luck);
            if (scene.stage(id) == uint256(Audits.Stage.Drawn)) scene.attest(id, scene.drawn(id), _witnesses(id));
            _outlast(id, true);
            if (audits.liveAttestation(id) != 0) audits.conclude(id);
        }
        scene.settleAll(ids);
        _did(Feat.Batch);
    }

    function _forfeitAll() private {
        for (uint256 i; i < attempts.length; ++i) {
            ClaimId id = attempts[i];
            if (_statusOf(id) != Status.Claimed || !market.collateralOf(id.jobOf(), scene.solverOf(id)).isConvicted) {
                continue;
            }
            scene.forfeit(id);
            _did(Feat.Forfeit);
        }
    }

    /// @dev Seats the first party that can still attest.
    function _staff() private {
        for (uint256 i = _indexOf(VERIFIER); i < PARTIES; ++i) {
            (,, bool isConvicted) = audits.collaterals(scene.job(), _party(i));
            if (isConvicted || _party(i) == HOLDER) continue;
            if (audits.seatNumber(scene.job(), _party(i)) == 0) return scene.enlist(_party(i));
            return _resume(_party(i));
        }
    }

    /// @dev Convicts or drops a claim, and reviews most of the attempts that could rest on it.
    function _topple(uint256 index, uint256 random) private {
        while (index + 1 < attempts.length && scene.deadline(attempts[index]) < time()) ++index;
        ClaimId id = attempts[index];
        // Drops bring no compensation, so the second job often has none.
        if (id.jobOf() == 1 && random % 4 != 1) {
            _convictBesideADispute(index, random >> 8);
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

    /// @dev If its solver has a later claim, that may be in dispute first. Its forfeit makes the dispute moot.
    function _convictBesideADispute(uint256 index, uint256 random) private {
        (ClaimId id, uint256 other) = (attempts[index], attempts.length - 1);
        while (other > index && !_sharesCollateral(attempts[other], id)) --other;
        bool isDisputed = other > index && random % 2 == 0;
        if (isDisputed) _accuse(attempts[other], random);
        uint256 dispute = disputes.disputeCount();
        scene.convict(id);
        if (!isDisputed) return;
        scene.forfeit(attempts[other]);
        disputes.finish(dispute);
        _did(Feat.MootDispute);
    }

    function _sharesCollateral(ClaimId one, ClaimId other) private view returns (bool) {
        return one.jobOf() == other.jobOf() && scene.solverOf(one) == scene.solverOf(other);
    }

    /// @dev Takes the older attempts most of the way, or few reruns would settle and free a dropped claim.
    function _catchUp(uint256 random) private {
        for (uint256 i; i + 2 < attempts.length; ++i) {
            for (uint256 moves; moves < 5; ++moves) {
                Status status = _statusOf(attempts[i]);
                if (status != Status.Claimed && status != Status.Dropped && !_isAppealable(attempts[i])) break;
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
            scene.expire(id, OUTSIDER);
            _did(Feat.Expiry);
        } else if (stage == Audits.Stage.Attested && !isUsual) {
            _accuse(id, random >> 8);
            _play(disputes.disputeCount(), random);
        } else if (stage == Audits.Stage.Attested || (status != Status.Claimed && _awaitsAudit(id))) {
            _outlast(id, isPatient && status == Status.Claimed);
            audits.conclude(id);
        } else if (scene.awaitsDraw(id)) {
            if (isUsual && (random >> 3) % 2 == 0 && _settlesUndrawn(id, random)) return;
            if (isUsual) return scene.draw(id, random);
            scene.missSeed(id);
            _did(Feat.MissedSeed);
        } else if (stage == Audits.Stage.Drawn) {
            if (isUsual && scene.drawn(id) != address(0)) return scene.attest(id, scene.drawn(id), _witnesses(id));
            _outlast(id, true);
            audits.redraw(id);
            _did(Feat.Redraw);
        } else if (status == Status.Dropped && isUsual && _statusOf(market.latest(id.jobOf(), id.taskOf())) == status) {
            scene.select(id.jobOf());
            attempts.push(scene.rerunAlike(id, _unconvicted(id.jobOf(), (random >> 8) % 4)));
        } else if (status == Status.Dropped) {
            _outlast(id, isPatient);
            scene.release(id);
            _did(_statusOf(id) == Status.Released ? Feat.Release : Feat.UnmatchedRelease);
        } else if (status == Status.Convicted) {
            _answerConviction(id.onAppeal(0), random >> 8);
        } else {
            _outlast(id, isPatient);
            settle(id);
        }
    }

    function settle(ClaimId id) public {
        (uint256 job, address solver) = (id.jobOf(), scene.solverOf(id));
        (uint256 cleared, uint256 work) = (market.collateralOf(job, solver).cleared, market.settledWork(job, solver));
        bool wasUnpaid = market.retries(job, id.taskOf()).wasUnpaid;
        scene.clearBefore(id);
        if (market.collateralOf(job, solver).cleared > cleared) _did(Feat.Clearing);
        scene.settle(id);
        _did(id.isAppeal() ? Feat.AppealUpheld : Feat.Settlement);
        if (scene.standing(id) != 0 && market.settledWork(job, solver) > work) _did(Feat.Compensation);
        if (market.retries(job, id.taskOf()).wasUnpaid != wasUnpaid) _did(Feat.SettingAside);
        if (_keptFor(job) != 0) _did(Feat.Finish);
    }

    function _settlesUndrawn(ClaimId id, uint256 luck) private returns (bool isSettled) {
        scene.publish(id, luck);
        _outlast(id, true);
        isSettled = _tries(address(this), abi.encodeCall(this.settle, (id)));
        if (isSettled) _did(Feat.SettlementWithNoDraw);
    }

    function _answerConviction(ClaimId id, uint256 random) private {
        if (random % 3 == 0) {
            attempts.push(scene.appeal(id, _unconvicted(id.jobOf(), (random >> 8) % 4)));
            return _did(Feat.Appeal);
        }
        scene.affirm(id);
        _did(Feat.Affirmation);
        for (uint256 i; i < attempts.length; ++i) {
            if (_statusOf(attempts[i]) <= Status.Claimed) scene.review(attempts[i]);
        }
    }

    function _accuse(ClaimId id, uint256 random) private {
        _unpack(id);
        if (audits.liveAttestation(id) == 0 || random % 4 == 0) scene.challenge(id, _party(random >> 8), 0);
        else scene.challengeAttestation(id, _party(random >> 8), scene.firstSampled(id), 0, _witnesses(id));
    }

    function _unpack(ClaimId id) private {
        if (scene.isPacked(id)) _did(Feat.Unpacking);
        scene.unpack(id);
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
        _unpack(id);
        scene.report(id, [VERIFIER, RIVAL, _party(random >> 8)][random % 3]);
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
        bool closes = kind < 2 && attempts.length > 4 * LEAVES;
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

    function _isFresh(uint256 job, uint32 task) private view returns (bool) {
        return _statusOf(claimId(job, task, 1)) == Status.None;
    }

    function _holderOf(uint32 task) private view returns (address) {
        return scene.solverOf(market.latest(scene.job(), task - 3));
    }

    function _mayWork(uint256 job, address party) private view returns (bool) {
        return party != address(0) && party != HOLDER && !market.collateralOf(job, party).isConvicted;
    }

    /// @dev The first from `index` on, so that a few parties each have several claims on one collateral.
    function _unconvicted(uint256 job, uint256 index) private view returns (address) {
        while (index + 1 < PARTIES && !_mayWork(job, _party(index))) ++index;
        return _party(index);
    }

    /// @dev Whether it is convicted, and neither appealed since nor affirmed.
    function _isAppealable(ClaimId id) internal view returns (bool) {
        bool isLast = id.attemptNumber() >> 16 == market.appeals(id.onAppeal(0)).count;
        return _statusOf(id) == Status.Convicted && isLast && scene.standing(id) != uint256(Standing.Void);
    }

    function _witnesses(ClaimId id) private view returns (uint256) {
        return scene.sample(id) == 15 ? 4 : 1;
    }

    function _recent(uint256 count, uint256 random) private pure returns (uint256) {
        return count - 1 - (random >> 2) % 4096 % (random % 3 == 0 || count < 3 ? count : 3);
    }

    function _isConvicted(Disputes.Dispute memory dispute) internal view returns (bool isConvicted) {
        if (dispute.attestation == 0) return _statusOf(dispute.claim) == Status.Convicted;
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

    function _indexOf(address party) internal pure returns (uint256) {
        return uint160(party) - uint160(BUILDER);
    }
}
