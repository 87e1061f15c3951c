// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Audits} from "./Audits.sol";
import {Market} from "./Market.sol";
import {Seals} from "./Seals.sol";
import {Attempt, ClaimId, Status, Terms, assignmentHash, statementHash} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {IDisputes} from "./interfaces/IPeers.sol";
import {IReferee, Statement, Verdict, Witness} from "./interfaces/IReferee.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice Keeps the turns, clocks and bonds of disputes. The job's referee supplies the rules.
/// @dev Disputes are independent: a defender's win clears nothing, and stake is lost only by who defends it.
contract Disputes is Seals, IDisputes {
    enum Turn {
        Nobody,
        Defender,
        Challenger
    }

    enum Outcome {
        /// @dev The referee recomputed the element.
        DefenderRight,
        DefenderWrong,
        /// @dev A clock ran out.
        ChallengerLate,
        DefenderLate,
        /// @dev Another dispute had already convicted.
        Moot
    }

    struct Dispute {
        ClaimId claim;
        /// @dev Only the hash is stored. Each move brings the position that it answers, from the last event.
        bytes32 positionHash;
        Turn turn;
        /// @dev Zero for the claim itself, or else the number of one of its attestations.
        uint8 attestation;
        uint40 movedAt;
        uint40 deadline;
        /// @dev The time that the waiting side has left.
        uint40 waitingClock;
        /// @dev Its seal's, or its own if it had none.
        uint64 rank;
        bool fromStake;
        IReferee referee;
        uint32 clock;
        address challenger;
        uint96 bond;
        address defender;
    }

    /// @notice A claim or an attestation that has been challenged.
    struct Subject {
        uint64 open;
        /// @dev The open dispute with the earliest rank, as far as is known. Its challenger is the finder.
        uint64 leader;
        bool convicted;
        /// @dev Its first MAX_HEIRS disputes. When the leader loses, the earliest of them that is open takes the lead.
        uint64[] heirs;
    }

    /// @notice What one account has to answer in one job.
    struct Docket {
        uint64 open;
        bool convicted;
    }

    /// @dev No clock is longer, however many disputes are open.
    uint256 private constant MAX_CLOCK = type(uint32).max;
    /// @dev Bounded, so that no crowd can make a defender's last move too dear to send.
    uint256 private constant MAX_HEIRS = 16;

    Market public immutable market;
    Audits public immutable audits;
    /// @notice A side that has used up its clock still has this long for each move.
    uint32 public immutable moveTime;

    uint64 public disputeCount;
    mapping(uint256 id => Dispute) public disputes;
    mapping(ClaimId => mapping(uint8 attestation => Subject)) public subjects;
    mapping(uint256 job => mapping(address defender => Docket)) public dockets;

    event Challenged(
        uint256 indexed dispute,
        ClaimId indexed claim,
        uint8 attestation,
        uint256 segment,
        address challenger,
        address defender,
        uint256 bond
    );
    event Moved(uint256 indexed dispute, Turn turn, uint256 time, uint256 deadline, bytes position);
    /// @param finding The referee's account of its verdict, if it gave one.
    event Ended(uint256 indexed dispute, Outcome outcome, bytes finding);
    event Rewarded(uint256 indexed dispute, address indexed finder, uint256 bounty);

    error NotChallengeable();
    error WrongStatement();
    error SealTooSmall(uint256 bond);
    error NotConvicted();
    error NotYourTurn();
    error WrongPosition();
    error ClockRanOut(uint256 deadline);
    error ClockRunning(uint256 deadline);
    error NotOpen();

    constructor(Vault vault_, Market market_, Audits audits_, uint32 moveTime_) Seals(vault_) {
        (market, audits, moveTime) = (market_, audits_, moveTime_);
    }

    /// @notice Disputes one segment of a claim. Anyone may, with a bond.
    /// @param salt That of the owner's seal on the claim. If it has no such seal, the bond is taken now.
    function challenge(ClaimId claim, Statement calldata statement, uint256 segment, address owner, bytes32 salt)
        external
        returns (uint256 id)
    {
        Attempt memory attempt = market.attemptOf(claim);
        uint256 deadline = attempt.deadline;
        if (attempt.status == Status.Dropped) {
            // With no end, its solver could challenge it for ever, and the job would never finish.
            deadline = Math.max(deadline, market.termsOf(claim.jobOf()).deadline + audits.LONGEST_STAY());
        } else if (attempt.status != Status.Claimed) {
            revert NotChallengeable();
        }
        if (block.timestamp > deadline) revert NotChallengeable();
        id = _file(claim, 0, owner, attempt.solver);
        _start(id, statement, segment, Witness(false, 0, 0), salt);
    }

    /// @notice Disputes one segment of an attestation: its result, or its witness.
    function challengeAttestation(
        ClaimId claim,
        Statement calldata statement,
        uint256 segment,
        bytes32[] calldata witnesses,
        address owner,
        bytes32 salt
    ) external returns (uint256 id) {
        (address verifier, uint256 deadline, Witness memory witness) = audits.attestationOf(claim, segment, witnesses);
        if (block.timestamp > deadline) revert NotChallengeable();
        id = _file(claim, audits.liveAttestation(claim), owner, verifier);
        _start(id, statement, segment, witness, salt);
    }

    /// @notice Returns the bond of a seal whose subject another dispute has convicted. Anyone may call it.
    function unseal(ClaimId claim, uint8 attestation, address owner, bytes32 salt) external {
        if (!subjects[claim][attestation].convicted) revert NotConvicted();
        Seal memory unused = _break(owner, digestOf(owner, claim, attestation, salt));
        vault.returnBond(owner, unused.bond, unused.fromStake);
    }

    /// @notice The defender's move. A malformed one reverts: it is never a verdict.
    function open(uint256 id, bytes calldata position, bytes calldata opening) external {
        Dispute storage dispute = _toMove(id, Turn.Defender, position);
        if (!vault.worksFor(msg.sender, dispute.defender)) revert NotYourTurn();
        (bytes memory next, Verdict verdict) = dispute.referee.open(position, opening);
        if (verdict == Verdict.Undecided) _pass(id, Turn.Challenger, next);
        else _end(id, verdict == Verdict.Right ? Outcome.DefenderRight : Outcome.DefenderWrong, next);
    }

    /// @notice The challenger's move.
    function pick(uint256 id, bytes calldata position, uint256 child) external {
        Dispute storage dispute = _toMove(id, Turn.Challenger, position);
        if (!vault.worksFor(msg.sender, dispute.challenger)) revert NotYourTurn();
        _contend(id);
        _pass(id, Turn.Defender, dispute.referee.pick(position, child));
    }

    /// @notice Ends a dispute whose player to move ran out of time, or that has become moot. Anyone may call it.
    function finish(uint256 id) external {
        Dispute storage dispute = disputes[id];
        if (dispute.turn == Turn.Nobody) revert NotOpen();
        uint256 deadline = deadlineOf(id);
        if (block.timestamp <= deadline && !_subjectOf(dispute).convicted) revert ClockRunning(deadline);
        _end(id, dispute.turn == Turn.Defender ? Outcome.DefenderLate : Outcome.ChallengerLate, "");
    }

    function isDisputed(ClaimId claim, uint8 attestation) external view returns (bool) {
        return subjects[claim][attestation].open > 0;
    }

    /// @notice The last second for the next move.
    /// @dev A conviction in the job ends a defender's allowance. Otherwise a cheat could buy time for one false
    /// claim with challenges against another, and have their bonds back when that one falls.
    function deadlineOf(uint256 id) public view returns (uint256) {
        Dispute storage dispute = disputes[id];
        bool isCapped = dispute.turn == Turn.Defender && _docketOf(dispute).convicted;
        return isCapped ? Math.min(dispute.deadline, uint256(dispute.movedAt) + dispute.clock) : dispute.deadline;
    }

    function bondFor(ClaimId claim) public view returns (uint96) {
        uint256 covered = uint256(market.termsOf(claim.jobOf()).bond) + market.amountsOf(claim).price;
        // Capped, so that no choice of terms makes a claim impossible to challenge by overflow.
        return uint96(Math.min(2 * covered, type(uint96).max));
    }

    function _file(ClaimId claim, uint8 attestation, address challenger, address defender)
        private
        returns (uint256 id)
    {
        Branch.check();
        vault.checkWorker(msg.sender, challenger);
        id = ++disputeCount;
        Dispute storage dispute = disputes[id];
        (dispute.claim, dispute.attestation, dispute.bond) = (claim, attestation, bondFor(claim));
        (dispute.challenger, dispute.defender) = (challenger, defender);
        if (_subjectOf(dispute).heirs.length < MAX_HEIRS) _subjectOf(dispute).heirs.push(uint64(id));
        if (++_subjectOf(dispute).open == 1 && attestation == 0) market.hold(claim, true);

        // One more clock for each dispute that the defender already has in this job, so a crowd cannot swamp it.
        Terms memory terms = market.termsOf(claim.jobOf());
        (dispute.referee, dispute.clock) = (terms.referee, terms.clock);
        dispute.waitingClock = uint40(Math.min(uint256(terms.clock) * ++_docketOf(dispute).open, MAX_CLOCK));
        dispute.deadline = uint40(block.timestamp + terms.clock);
    }

    function _start(uint256 id, Statement calldata statement, uint256 segment, Witness memory witness, bytes32 salt)
        private
    {
        Dispute storage dispute = disputes[id];
        (ClaimId claim, address owner, uint96 bond) = (dispute.claim, dispute.challenger, dispute.bond);
        _checkStatement(claim, statement);
        emit Challenged(id, claim, dispute.attestation, segment, owner, dispute.defender, bond);
        _pass(id, Turn.Defender, dispute.referee.start(statement, segment, witness));

        bytes32 digest = digestOf(owner, claim, dispute.attestation, salt);
        if (seals[owner][digest].rank == 0) {
            (dispute.rank, dispute.fromStake) = (_nextRank(), vault.covers(owner, bond));
            _contend(id);
            return vault.takeBond(owner, msg.sender, bond, dispute.fromStake);
        }
        Seal memory used = _break(owner, digest);
        if (used.bond < bond) revert SealTooSmall(bond);
        (dispute.rank, dispute.fromStake) = (used.rank, used.fromStake);
        _contend(id);
        if (used.bond > bond) vault.returnBond(owner, used.bond - bond, used.fromStake);
    }

    function _checkStatement(ClaimId claim, Statement calldata statement) private view {
        bytes27 assignment = assignmentHash(statement.recipe, statement.inputs, statement.presence);
        if (
            statementHash(assignment, statement.checkpoints, statement.outputs) != market.attemptOf(claim).statementHash
        ) {
            revert WrongStatement();
        }
    }

    /// @dev Takes the lead if it is free, or held by a later rank.
    function _contend(uint256 id) private {
        Subject storage subject = _subjectOf(disputes[id]);
        if (subject.leader == 0 || disputes[id].rank < disputes[subject.leader].rank) subject.leader = uint64(id);
    }

    function _passLead(Subject storage subject) private {
        uint64[] memory heirs = subject.heirs;
        for (uint256 i; i < heirs.length; ++i) {
            if (disputes[heirs[i]].turn != Turn.Nobody) _contend(heirs[i]);
        }
    }

    /// @dev A move names the position that it answers, so a reorganisation cannot aim it at another.
    function _toMove(uint256 id, Turn turn, bytes calldata position) private view returns (Dispute storage dispute) {
        dispute = disputes[id];
        if (dispute.turn != turn) revert NotYourTurn();
        if (block.timestamp > dispute.deadline) revert ClockRanOut(dispute.deadline);
        if (keccak256(position) != dispute.positionHash) revert WrongPosition();
    }

    /// @dev Stops the mover's clock and starts the other's.
    function _pass(uint256 id, Turn turn, bytes memory position) private {
        Dispute storage dispute = disputes[id];
        uint40 moverClock = uint40(dispute.deadline - block.timestamp);
        dispute.deadline = uint40(block.timestamp + Math.max(dispute.waitingClock, moveTime));
        (dispute.turn, dispute.movedAt, dispute.waitingClock) = (turn, uint40(block.timestamp), moverClock);
        dispute.positionHash = keccak256(position);
        emit Moved(id, turn, block.timestamp, dispute.deadline, position);
    }

    function _end(uint256 id, Outcome outcome, bytes memory finding) private {
        (Subject storage subject, Docket storage docket) = (_subjectOf(disputes[id]), _docketOf(disputes[id]));
        if (subject.convicted) outcome = Outcome.Moot;
        _contend(id);
        (Dispute memory dispute, address finder) = (disputes[id], disputes[subject.leader].challenger);
        delete disputes[id];
        if (subject.leader == id) subject.leader = 0;
        if (subject.leader == 0) _passLead(subject);
        --docket.open;
        emit Ended(id, outcome, finding);
        if (--subject.open == 0 && dispute.attestation == 0) market.hold(dispute.claim, false);

        if (outcome == Outcome.DefenderRight || outcome == Outcome.ChallengerLate) {
            // Half is burned, so a defender who challenges itself to stall a job pays for it.
            vault.reward(dispute.defender, dispute.bond / 2);
            return vault.burn(dispute.bond - dispute.bond / 2);
        }
        vault.returnBond(dispute.challenger, dispute.bond, dispute.fromStake);
        if (outcome == Outcome.Moot) return;
        (subject.convicted, docket.convicted) = (true, true);
        _convict(id, dispute, finder);
    }

    /// @dev Half of a claim's bounty is kept for its drawn verifier, so a cheat who sees the draw and convicts itself
    /// first does not leave the audit unpaid.
    function _convict(uint256 id, Dispute memory dispute, address finder) private {
        address drawn = dispute.attestation == 0 ? audits.drawnVerifier(dispute.claim) : address(0);
        uint256 bounty = dispute.attestation == 0 ? market.convict(dispute.claim) : audits.convict(dispute.claim);
        uint256 reserved = drawn == address(0) || drawn == finder ? 0 : bounty / 2;
        _reward(id, finder, bounty - reserved);
        if (reserved > 0) _reward(id, drawn, reserved);
    }

    function _reward(uint256 id, address finder, uint256 bounty) private {
        emit Rewarded(id, finder, bounty);
        vault.reward(finder, bounty);
    }

    function _subjectOf(Dispute storage dispute) private view returns (Subject storage) {
        return subjects[dispute.claim][dispute.attestation];
    }

    function _docketOf(Dispute storage dispute) private view returns (Docket storage) {
        return dockets[dispute.claim.jobOf()][dispute.defender];
    }
}
