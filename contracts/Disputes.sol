// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Audits} from "./Audits.sol";
import {Market} from "./Market.sol";
import {Attempt, ClaimId, Status, Terms, assignmentHash, statementHash} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {IDisputes} from "./interfaces/IPeers.sol";
import {IReferee, Statement, Verdict, Witness} from "./interfaces/IReferee.sol";

/// @notice Keeps the turns, clocks and bonds of disputes. The job's referee supplies the rules.
/// @dev Disputes are independent: a defender's win clears nothing, and stake is lost only by who defends it.
contract Disputes is IDisputes {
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
        IReferee referee;
        Turn turn;
        bool onAttestation;
        uint40 deadline;
        /// @dev The time that the waiting side has left.
        uint32 waitingClock;
        address challenger;
        uint96 bond;
        address defender;
    }

    Vault public immutable vault;
    Market public immutable market;
    Audits public immutable audits;
    /// @notice A side that has used up its clock still has this long for each move.
    uint32 public immutable moveTime;

    uint256 public disputeCount;
    mapping(uint256 id => Dispute) public disputes;
    mapping(ClaimId => mapping(bool onAttestation => uint256)) private _openCount;

    event Challenged(
        uint256 indexed dispute,
        ClaimId indexed claim,
        bool onAttestation,
        uint256 segment,
        address challenger,
        address defender,
        uint256 bond
    );
    event Moved(uint256 indexed dispute, Turn turn, uint256 deadline, bytes position);
    /// @param finding The referee's account of its verdict, if it gave one.
    event Ended(uint256 indexed dispute, Outcome outcome, bytes finding);

    error NotChallengeable();
    error WrongStatement();
    error NotYourTurn();
    error WrongPosition();
    error ClockRanOut(uint256 deadline);
    error ClockRunning(uint256 deadline);
    error NotOpen();

    constructor(Vault vault_, Market market_, Audits audits_, uint32 moveTime_) {
        (vault, market, audits, moveTime) = (vault_, market_, audits_, moveTime_);
    }

    /// @notice Disputes one segment of a claim. Anyone may, with a bond.
    function challenge(ClaimId claim, Statement calldata statement, uint256 segment) external returns (uint256) {
        Attempt memory attempt = market.attemptOf(claim);
        if (attempt.status != Status.Claimed || block.timestamp > attempt.deadline) revert NotChallengeable();
        return _start(claim, attempt, statement, segment, attempt.solver, Witness(false, 0, 0));
    }

    /// @notice Disputes one segment of an attestation: its result, or its witness.
    function challengeAttestation(
        ClaimId claim,
        Statement calldata statement,
        uint256 segment,
        bytes32[] calldata witnesses
    ) external returns (uint256) {
        (address verifier, uint256 deadline, Witness memory witness) = audits.attestationOf(claim, segment, witnesses);
        if (block.timestamp > deadline) revert NotChallengeable();
        return _start(claim, market.attemptOf(claim), statement, segment, verifier, witness);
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
        _pass(id, Turn.Defender, dispute.referee.pick(position, child));
    }

    /// @notice Ends a dispute whose player to move ran out of time, or that has become moot. Anyone may call it.
    function finish(uint256 id) external {
        Dispute storage dispute = disputes[id];
        if (dispute.turn == Turn.Nobody) revert NotOpen();
        if (block.timestamp <= dispute.deadline && !_isMoot(dispute)) revert ClockRunning(dispute.deadline);
        _end(id, dispute.turn == Turn.Defender ? Outcome.DefenderLate : Outcome.ChallengerLate, "");
    }

    function isDisputed(ClaimId claim, bool onAttestation) external view returns (bool) {
        return _openCount[claim][onAttestation] > 0;
    }

    function _start(
        ClaimId claim,
        Attempt memory attempt,
        Statement calldata statement,
        uint256 segment,
        address defender,
        Witness memory witness
    ) private returns (uint256 id) {
        bytes32 assignment = assignmentHash(statement.recipe, statement.inputs, statement.presence);
        if (statementHash(assignment, statement.checkpoints, statement.outputs) != attempt.statementHash) {
            revert WrongStatement();
        }
        Terms memory terms = market.termsOf(claim.jobOf());
        bytes memory position = terms.referee.start(statement, segment, witness);

        id = ++disputeCount;
        Dispute storage dispute = disputes[id];
        (dispute.claim, dispute.onAttestation, dispute.referee) = (claim, witness.exists, terms.referee);
        (dispute.challenger, dispute.defender) = (msg.sender, defender);
        // Capped, so that no choice of terms makes a claim impossible to challenge by overflow.
        dispute.bond = uint96(Math.min(2 * (uint256(terms.bond) + attempt.price), type(uint96).max));
        (dispute.deadline, dispute.waitingClock) = (uint40(block.timestamp + terms.clock), terms.clock);
        ++_openCount[claim][witness.exists];

        emit Challenged(id, claim, witness.exists, segment, msg.sender, defender, dispute.bond);
        _pass(id, Turn.Defender, position);
        vault.collect(msg.sender, dispute.bond);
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
        uint32 moverClock = uint32(dispute.deadline - block.timestamp);
        dispute.deadline = uint40(block.timestamp + Math.max(dispute.waitingClock, moveTime));
        (dispute.turn, dispute.waitingClock, dispute.positionHash) = (turn, moverClock, keccak256(position));
        emit Moved(id, turn, dispute.deadline, position);
    }

    function _end(uint256 id, Outcome outcome, bytes memory finding) private {
        Dispute memory dispute = disputes[id];
        if (_isMoot(disputes[id])) outcome = Outcome.Moot;
        delete disputes[id];
        --_openCount[dispute.claim][dispute.onAttestation];
        emit Ended(id, outcome, finding);

        if (outcome == Outcome.DefenderRight || outcome == Outcome.ChallengerLate) {
            // Half is burned, so a defender who challenges itself to stall a job pays for it.
            vault.reward(dispute.defender, dispute.bond / 2);
            vault.burn(dispute.bond - dispute.bond / 2);
            return;
        }
        vault.refund(dispute.challenger, dispute.bond);
        if (outcome == Outcome.Moot) return;
        if (dispute.onAttestation) audits.convict(dispute.claim, dispute.challenger);
        else market.convict(dispute.claim, dispute.challenger);
    }

    function _isMoot(Dispute storage dispute) private view returns (bool) {
        if (dispute.onAttestation) return audits.isConvicted(dispute.claim);
        return market.attemptOf(dispute.claim).status == Status.Convicted;
    }
}
