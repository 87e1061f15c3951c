// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {Audits} from "./Audits.sol";
import {Market} from "./Market.sol";
import {Seals} from "./Seals.sol";
import {
    AFTERMATH,
    Amounts,
    Attempt,
    ClaimId,
    Standing,
    Status,
    Terms,
    assignmentHash,
    statementHash
} from "./Types.sol";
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
        /// @dev Another dispute had already convicted, or the claim was forfeited.
        Moot
    }

    struct Dispute {
        ClaimId claim;
        /// @dev Only the hash is stored. Each move brings the position that it answers, from the last event.
        bytes32 positionHash;
        Turn turn;
        /// @dev Zero for the claim itself, or else the number of one of its attestations.
        uint8 attestation;
        uint40 deadline;
        /// @dev The time that the waiting side has left.
        uint40 waitingClock;
        /// @dev Its seal's, or its own if it had none.
        uint64 rank;
        bool fromStake;
        IReferee referee;
        /// @dev What the defender would lose.
        uint96 stake;
        address challenger;
        uint96 bond;
        address defender;
        /// @dev The coin that is held for the defence's gas, and who sent it.
        uint96 prepaid;
        address payer;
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

    /// @notice The gas that a challenger pays for in advance, at its own price. What the defence does not use goes back.
    uint256 public constant DEFENCE_GAS = 4_000_000;
    /// @notice The most clocks that a defender's other disputes add to its own. A win pays it an eighth of its stake, so
    /// a crowd that uses them all up has first lost enough to repay that stake.
    uint256 public constant MAX_EXTRA_CLOCKS = 8;
    /// @dev What a move costs beside the part that can be metered: the transaction itself, and each byte in it.
    uint256 private constant MOVE_GAS = 40_000;
    uint256 private constant BYTE_GAS = 16;
    uint256 private constant TRANSFER_GAS = 30_000;
    /// @dev Bounded, so that no crowd can make a defender's last move too dear to send.
    uint256 private constant MAX_HEIRS = 16;

    Market public immutable market;
    Audits public immutable audits;
    /// @notice A side that has used up its clock still has this long for each move.
    uint32 public immutable moveTime;

    uint64 public disputeCount;
    mapping(uint256 id => Dispute) public disputes;
    mapping(ClaimId => mapping(uint8 attestation => Subject)) public subjects;
    /// @notice The sum of the stakes in the open disputes against each account, in every job.
    mapping(address defender => uint256) public backlog;
    /// @inheritdoc IDisputes
    mapping(uint256 job => mapping(address verifier => uint256)) public openAgainst;
    /// @inheritdoc IDisputes
    mapping(uint256 job => mapping(address solver => mapping(address challenger => uint256))) public openBetween;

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
    error GasNotPrepaid(uint256 needed);
    error TooLittleGas();
    error NotConvicted();
    error NotYourTurn();
    error WrongPosition();
    error ClockRanOut(uint256 deadline);
    error ClockRunning(uint256 deadline);
    error NotOpen();

    constructor(Vault vault_, Market market_, Audits audits_, uint32 moveTime_) Seals(vault_) {
        (market, audits, moveTime) = (market_, audits_, moveTime_);
    }

    /// @notice Disputes one segment of a claim. Anyone may, with a bond, and with coin for DEFENCE_GAS.
    /// @dev A packed claim must be unpacked first.
    /// @param salt That of the owner's seal on the claim. If it has no such seal, the bond is taken now.
    function challenge(ClaimId claim, Statement calldata statement, uint256 segment, address owner, bytes32 salt)
        external
        payable
        returns (uint256 id)
    {
        Attempt memory attempt = market.attemptOf(claim);
        uint256 deadline = attempt.deadline;
        if (attempt.status == Status.Dropped) {
            // With no end, its solver could challenge it for ever, and the job would never finish.
            deadline = Math.max(deadline, market.termsOf(claim.jobOf()).deadline + AFTERMATH);
        } else if (attempt.status != Status.Claimed) {
            revert NotChallengeable();
        }
        if (block.timestamp > deadline) revert NotChallengeable();
        id = _file(claim, 0, owner, attempt.solver);
        _start(id, statement, segment, Witness(false, 0, 0), salt);
        _prepay(id);
    }

    /// @notice Disputes one segment of an attestation: its result, or its witness.
    function challengeAttestation(
        ClaimId claim,
        Statement calldata statement,
        uint256 segment,
        bytes32[] calldata witnesses,
        address owner,
        bytes32 salt
    ) external payable returns (uint256 id) {
        (address verifier, uint256 deadline, Witness memory witness) = audits.attestationOf(claim, segment, witnesses);
        if (block.timestamp > deadline) revert NotChallengeable();
        id = _file(claim, audits.liveAttestation(claim), owner, verifier);
        _start(id, statement, segment, witness, salt);
        _prepay(id);
    }

    /// @notice Returns the bond of a seal whose subject has been convicted or forfeited. Anyone may call it.
    /// @dev So it does for a void claim that has been released, which a builder can bring about at once by closing.
    function unseal(ClaimId claim, uint8 attestation, address owner, bytes32 salt) external {
        Attempt memory attempt = market.attemptOf(claim);
        bool isGone = attestation == 0 && attempt.status == Status.Released && attempt.standing == Standing.Void;
        if (!isGone && !_isConvicted(claim, attestation)) revert NotConvicted();
        Seal memory unused = _break(owner, digestOf(owner, claim, attestation, salt));
        vault.returnBond(owner, unused.bond, unused.fromStake);
    }

    /// @notice The defender's move. A malformed one reverts: it is never a verdict.
    /// @dev Its gas is repaid from the challenger's coin, so no crowd can run a defender out of gas. That goes to the key
    /// that pays for the transaction, which may be calling through a sponsor's deal.
    function open(uint256 id, bytes calldata position, bytes calldata opening) external {
        uint256 allowed = gasleft() + MOVE_GAS + BYTE_GAS * (position.length + opening.length);
        Dispute storage dispute = _toMove(id, Turn.Defender, position);
        if (!vault.worksFor(msg.sender, dispute.defender)) revert NotYourTurn();
        (address payer, uint256 prepaid) = (dispute.payer, dispute.prepaid);
        (bytes memory next, Verdict verdict) = dispute.referee.open(position, opening);
        if (verdict == Verdict.Undecided) _pass(id, Turn.Challenger, next);
        else _end(id, verdict == Verdict.Right ? Outcome.DefenderRight : Outcome.DefenderWrong, next);

        uint256 repaid = Math.min(prepaid, (allowed - gasleft()) * tx.gasprice);
        if (verdict == Verdict.Undecided) dispute.prepaid = uint96(prepaid - repaid);
        else _send(payer, prepaid - repaid);
        _send(tx.origin, repaid);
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
        if (block.timestamp <= dispute.deadline && !_isConvicted(dispute.claim, dispute.attestation)) {
            revert ClockRunning(dispute.deadline);
        }
        (address payer, uint256 unspent) = (dispute.payer, dispute.prepaid);
        _end(id, dispute.turn == Turn.Defender ? Outcome.DefenderLate : Outcome.ChallengerLate, "");
        _send(payer, unspent);
    }

    /// @inheritdoc IDisputes
    function hasLost(ClaimId claim) external view returns (bool) {
        return subjects[claim][0].convicted;
    }

    function isDisputed(ClaimId claim, uint8 attestation) external view returns (bool) {
        return subjects[claim][attestation].open > 0;
    }

    /// @dev A challenger risks as much as the bounty that it could win. A stake counts the work that waits on it, so
    /// this also prices the delay. A defender who wins gets half, which is at least the price of its replay.
    function bondFor(ClaimId claim) public view returns (uint96) {
        Amounts memory amounts = market.amountsOf(claim);
        uint256 covered = market.termsOf(claim.jobOf()).bond + Math.max(amounts.stake / 8, amounts.price);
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
        if (attestation != 0) ++openAgainst[claim.jobOf()][defender];
        else ++openBetween[claim.jobOf()][defender][challenger];

        // A defender answers for its greatest stakes first. So it gains a clock for each time that this stake goes into
        // those already in dispute, up to a cap. Disputes over dust buy no time.
        Terms memory terms = market.termsOf(claim.jobOf());
        (dispute.referee, dispute.stake) = (terms.referee, uint96(market.amountsOf(claim).stake));
        uint256 extra = backlog[defender] * terms.clock / Math.max(dispute.stake, 1);
        dispute.waitingClock = uint40(terms.clock + Math.min(extra, MAX_EXTRA_CLOCKS * terms.clock));
        backlog[defender] += dispute.stake;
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

    /// @dev A transaction that a rollup takes from its parent chain has no gas price of its own.
    function _prepay(uint256 id) private {
        uint256 needed = DEFENCE_GAS * Math.max(tx.gasprice, block.basefee);
        if (msg.value < needed) revert GasNotPrepaid(needed);
        (disputes[id].prepaid, disputes[id].payer) = (SafeCast.toUint96(needed), msg.sender);
        _send(msg.sender, msg.value - needed);
    }

    /// @dev Only once a call has made all its changes. An account that refuses the coin goes without, and holds nothing up.
    function _send(address to, uint256 amount) private {
        // Or a caller could leave a wallet too little gas to accept it. An estimate at no price must allow for it too.
        if (gasleft() < 2 * TRANSFER_GAS) revert TooLittleGas();
        if (amount == 0) return;
        assembly ("memory-safe") {
            pop(call(TRANSFER_GAS, to, amount, 0, 0, 0, 0))
        }
    }

    function _checkStatement(ClaimId claim, Statement calldata statement) private view {
        bytes25 assignment = assignmentHash(statement.recipe, statement.inputs, statement.presence);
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
        (dispute.turn, dispute.waitingClock) = (turn, moverClock);
        dispute.positionHash = keccak256(position);
        emit Moved(id, turn, block.timestamp, dispute.deadline, position);
    }

    function _end(uint256 id, Outcome outcome, bytes memory finding) private {
        Subject storage subject = _subjectOf(disputes[id]);
        if (_isConvicted(disputes[id].claim, disputes[id].attestation)) outcome = Outcome.Moot;
        _contend(id);
        (Dispute memory dispute, address finder) = (disputes[id], disputes[subject.leader].challenger);
        delete disputes[id];
        if (subject.leader == id) subject.leader = 0;
        if (subject.leader == 0) _passLead(subject);
        backlog[dispute.defender] -= dispute.stake;
        emit Ended(id, outcome, finding);
        if (--subject.open == 0 && dispute.attestation == 0) market.hold(dispute.claim, false);
        if (dispute.attestation != 0) --openAgainst[dispute.claim.jobOf()][dispute.defender];
        else --openBetween[dispute.claim.jobOf()][dispute.defender][dispute.challenger];

        if (outcome == Outcome.DefenderRight || outcome == Outcome.ChallengerLate) {
            vault.keepBond(dispute.challenger, dispute.bond, dispute.fromStake);
            // Half is burned, so a defender who challenges itself to stall a job pays for it.
            vault.reward(dispute.defender, dispute.bond / 2);
            return vault.burn(dispute.bond - dispute.bond / 2);
        }
        vault.returnBond(dispute.challenger, dispute.bond, dispute.fromStake);
        if (outcome == Outcome.Moot) return;
        subject.convicted = true;
        _convict(id, dispute, finder);
    }

    /// @dev While a claim's audit is unanswered, half of its bounty goes to the drawn verifier, or is burned if there is
    /// none yet. So a cheat who reads the seed and convicts itself first neither saves that half nor leaves the audit
    /// unpaid.
    function _convict(uint256 id, Dispute memory dispute, address finder) private {
        ClaimId claim = dispute.claim;
        if (dispute.attestation != 0) return _reward(id, finder, audits.convict(claim));
        bool isUnanswered = market.attemptOf(claim).awaitsAudit && audits.liveAttestation(claim) == 0;
        address drawn = audits.drawnVerifier(claim);
        uint256 bounty = market.convict(claim);
        uint256 reserved = isUnanswered && drawn != finder ? bounty / 2 : 0;
        _reward(id, finder, bounty - reserved);
        if (reserved == 0) return;
        if (drawn == address(0)) vault.burn(reserved);
        else _reward(id, drawn, reserved);
    }

    function _reward(uint256 id, address finder, uint256 bounty) private {
        emit Rewarded(id, finder, bounty);
        vault.reward(finder, bounty);
    }

    /// @dev A claim can be forfeited with no dispute of its own.
    function _isConvicted(ClaimId claim, uint8 attestation) private view returns (bool) {
        if (attestation != 0) return subjects[claim][attestation].convicted;
        return market.attemptOf(claim).status == Status.Convicted;
    }

    function _subjectOf(Dispute storage dispute) private view returns (Subject storage) {
        return subjects[dispute.claim][dispute.attestation];
    }
}
