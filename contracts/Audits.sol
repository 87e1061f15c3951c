// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Market} from "./Market.sol";
import {Seats} from "./Seats.sol";
import {Attempt, ClaimId, Entry, Status, Terms, depositFor, drawTimeOf, isSpared, seedOf} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {EVERY_SEAT, IPanels} from "./interfaces/IPanels.sol";
import {IBeacon, IDisputes} from "./interfaces/IPeers.sol";
import {Witness} from "./interfaces/IReferee.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice Draws verifiers to replay sampled segments of claims, and holds them to what they attest.
/// @dev An audit that is drawn ends in an attestation or in the claim's fall. Absences only pass it on.
contract Audits is Seats {
    enum Stage {
        /// @dev Nothing is stored for a claim that awaits its draw, or that the draw passed over.
        None,
        Drawn,
        Attested,
        Closed
    }

    struct Audit {
        Stage stage;
        /// @dev The number of its last attestation.
        uint8 attestation;
        /// @dev Verifiers who were absent or convicted.
        uint32 failures;
        /// @dev While drawn, the last second to answer. Then, the last second to challenge the attestation.
        uint40 deadline;
        /// @dev Zero while the job has no seat to draw.
        address verifier;
        bytes32 seed;
        /// @dev Bit i is set if segment i is sampled. No failure changes it, so none is a way to sample again.
        uint256 sample;
        bytes32 witnessesHash;
        /// @dev Bit i is set if the seat that had place i at the lease has failed this audit.
        uint64 failed;
        /// @dev Whether it is the rerun of a dropped claim, which its own solver must attest, for no fee.
        bool isOwn;
    }

    /// @notice One stake that backs all of a verifier's attestations in one job.
    struct Collateral {
        /// @dev The greatest stake behind any of their claims.
        uint96 stake;
        uint32 open;
        bool isConvicted;
    }

    uint256 private constant PANEL_GAS = 200_000;

    IDisputes public immutable disputes;
    IBeacon public immutable beacon;

    mapping(ClaimId => Audit) public audits;
    mapping(uint256 job => mapping(address verifier => Collateral)) public collaterals;

    /// @param verifier Zero if the job has no active seat. The audit then waits for one.
    event Drawn(ClaimId indexed claim, address indexed verifier, bytes32 seed, uint256 sample, uint256 deadline);
    /// @dev A seat could have chosen its address so as to be drawn, as it knew the seed. Other seats check its answer.
    event Foreseeable(ClaimId indexed claim);
    event Attested(ClaimId indexed claim, uint8 attestation, uint256 deadline, bytes32[] witnesses);
    /// @param paid Who is owed the fee, or zero. The market's `FeeSettled` says whether it gets it.
    event AuditClosed(ClaimId indexed claim, address paid);
    event AttesterConvicted(ClaimId indexed claim, address indexed verifier, uint256 slashed);

    error NotPeer(address caller);
    error WrongStage(Stage stage);
    error NoSeed(uint64 round);
    error NoSeat();
    error ClaimFallen();
    error WrongWitnesses();
    error NotSampled(uint256 segment);
    error NotOver();
    error Barred();

    constructor(Vault vault_, Market market_, IDisputes disputes_, IBeacon beacon_, uint32 seatingTime_)
        Seats(vault_, market_, seatingTime_)
    {
        (disputes, beacon) = (disputes_, beacon_);
    }

    /// @notice Decides, from a round of the beacon that did not exist at the claim, whether and by whom it is audited.
    /// @dev Anyone may call it. A task's first claim needs no call if its seed spares it. No other settles without one.
    /// If the round is an audit time late, the claim is audited in full. So a beacon that stops costs nobody a deposit,
    /// and spares no cheat.
    /// The rerun of a dropped claim is attested in full by its own solver instead. So seats that drop a served claim to
    /// copy it must still do its work, for witnesses that the first solver can check.
    function draw(Entry calldata entry) external {
        ClaimId claim = entry.id;
        Audit storage audit = _inStage(claim, Stage.None);
        market.unpack(entry);
        (Attempt memory attempt, Terms memory terms) = (market.attemptOf(claim), market.termsOf(claim.jobOf()));
        if (!attempt.awaitsAudit) revert WrongStage(Stage.Closed);
        uint64 round = _roundAt(claim.jobOf(), drawTimeOf(attempt.claimedAt, terms.drawPeriod));
        bytes32 published = beacon.seeds(round);
        bytes32 seed = seedOf(published, claim);
        bool isOwn = _followsDrop(claim);
        if (!isOwn && isSpared(published, claim, terms.auditRate)) return _close(claim, address(0));

        if (attempt.status != Status.Claimed) revert ClaimFallen();
        if (published == 0 && block.timestamp <= beacon.timeOf(round) + terms.auditTime) revert NoSeed(round);
        if (_panelOf(claim, attempt, terms) == 0) return _close(claim, address(0));
        if (published == 0) emit Foreseeable(claim);
        (audit.seed, audit.isOwn) = (seed, isOwn);
        bool isFull = published == 0 || isOwn;
        audit.sample = _sample(seed, attempt.segments, isFull ? attempt.segments : terms.auditSegments);
        _assign(claim, terms, isOwn ? attempt.solver : _nextSeat(claim, attempt, terms));
    }

    /// @notice The drawn verifier vouches for the sampled segments, with as much stake as the solver has on them.
    /// One stake backs all its attestations in the job.
    /// @param witnesses One for each sampled segment, in order.
    function attest(ClaimId claim, bytes32[] calldata witnesses) external {
        Branch.check();
        Audit storage audit = _inStage(claim, Stage.Drawn);
        (, Terms memory terms) = _stillClaimed(claim);
        vault.checkWorker(msg.sender, audit.verifier);
        Collateral storage collateral = collaterals[claim.jobOf()][audit.verifier];
        if (collateral.isConvicted) revert Barred();
        if (witnesses.length != _countBits(audit.sample)) revert WrongWitnesses();

        (audit.stage, audit.witnessesHash) = (Stage.Attested, keccak256(abi.encode(witnesses)));
        audit.deadline = uint40(block.timestamp + terms.window);
        emit Attested(claim, ++audit.attestation, audit.deadline, witnesses);
        market.extend(claim, audit.deadline);
        uint96 missing = uint96(Math.saturatingSub(market.amountsOf(claim).stake, collateral.stake));
        (collateral.stake, collateral.open) = (collateral.stake + missing, collateral.open + 1);
        if (missing > 0) vault.lock(audit.verifier, missing);
    }

    /// @notice Fines and retires a verifier who has not answered in time, and draws another. It also starts an audit
    /// that was waiting for a seat.
    /// @dev Not while the claim is in dispute, as a challenge is an answer too. Once the seats may leave, the audit
    /// ends: nobody has come in a month, and the solver's stake must not be held for good.
    function redraw(ClaimId claim) external {
        Audit storage audit = _inStage(claim, Stage.Drawn);
        (Attempt memory attempt, Terms memory terms) = _stillClaimed(claim);
        address absentee = audit.verifier;
        if (absentee != address(0)) {
            if (block.timestamp <= audit.deadline || attempt.isDisputed) revert NotOver();
            if (audit.isOwn) return _dropCopy(claim);
            _fail(claim, _fineFor(claim, attempt.solver, absentee), attempt);
        }
        if (_hasEnded(claim.jobOf(), terms)) return _close(claim, address(0));
        _assign(claim, terms, _nextSeat(claim, attempt, terms));
        if (absentee == address(0) && audit.verifier == address(0)) revert NoSeat();
    }

    /// @notice Ends an attestation that has outlasted its window, which earns its fee, or ends the audit of a claim that has fallen.
    /// @dev None ends while any of the verifier's attestations in the job is in dispute, as one stake backs them
    /// all. Once that stake is lost they count for nothing, and each audit passes on.
    function conclude(ClaimId claim) external {
        (Audit storage audit, Attempt memory attempt) = (audits[claim], market.attemptOf(claim));
        if (!attempt.awaitsAudit) revert WrongStage(audit.stage);
        (uint256 job, address verifier, bool isAttested) =
            (claim.jobOf(), audit.verifier, audit.stage == Stage.Attested);
        bool isRunning = isAttested
            ? block.timestamp <= audit.deadline || disputes.openAgainst(job, verifier) > 0
            : attempt.status == Status.Claimed;
        if (isRunning) revert NotOver();
        Collateral storage collateral = collaterals[job][verifier];
        if (isAttested && collateral.isConvicted) return _passOn(claim);

        // The drawn verifier has its fee whoever convicts: it may have replayed, and been outrun. A dropped claim
        // pays none, as its rerun needs the fee, and a solver could drop its own claim to get its verifier two.
        bool isOwed = attempt.status != Status.Dropped && !audit.isOwn && (isAttested || disputes.hasLost(claim));
        _close(claim, isOwed ? verifier : address(0));
        if (!isAttested || --collateral.open > 0) return;
        uint96 stake = collateral.stake;
        collateral.stake = 0;
        vault.unlock(verifier, stake);
    }

    /// @notice The seed for a job's claims of one draw time, or zero until the chain has their round.
    function seedAt(uint256 job, uint256 drawTime) external view returns (bytes32) {
        return beacon.seeds(_roundAt(job, drawTime));
    }

    function isUndrawn(ClaimId claim) external view returns (bool) {
        return audits[claim].stage == Stage.None;
    }

    function verifierOf(ClaimId claim) external view returns (address) {
        return audits[claim].verifier;
    }

    /// @notice The seat that is drawn for a claim and has not yet answered, or zero.
    function drawnVerifier(ClaimId claim) external view returns (address) {
        return audits[claim].stage == Stage.Drawn && !audits[claim].isOwn ? audits[claim].verifier : address(0);
    }

    /// @notice The number of the claim's attestation that is neither paid nor convicted yet, or zero.
    function liveAttestation(ClaimId claim) public view returns (uint8) {
        return audits[claim].stage == Stage.Attested ? audits[claim].attestation : 0;
    }

    /// @notice Who must defend an attestation, until when it can be challenged, and what it says of one segment.
    function attestationOf(ClaimId claim, uint256 segment, bytes32[] calldata witnesses)
        external
        view
        returns (address verifier, uint256 deadline, Witness memory witness)
    {
        Audit storage audit = _inStage(claim, Stage.Attested);
        if (keccak256(abi.encode(witnesses)) != audit.witnessesHash) revert WrongWitnesses();
        if ((audit.sample >> segment) & 1 == 0) revert NotSampled(segment);
        (verifier, deadline) = (audit.verifier, audit.deadline);
        bytes32 root = witnesses[_countBits(audit.sample % 2 ** segment)];
        witness = Witness(true, keccak256(abi.encode(audit.seed, verifier, segment)), root);
    }

    // The other contracts

    /// @dev The caller hands out a quarter of the stake, and the rest is burned. The claim has still had no audit.
    function convict(ClaimId claim) external returns (uint128 bounty) {
        if (msg.sender != address(disputes)) revert NotPeer(msg.sender);
        address verifier = _inStage(claim, Stage.Attested).verifier;
        Collateral storage collateral = collaterals[claim.jobOf()][verifier];
        uint128 stake = collateral.stake;
        (collateral.stake, collateral.isConvicted, bounty) = (0, true, stake / 4);
        emit AttesterConvicted(claim, verifier, stake);
        vault.seize(verifier, stake);
        vault.burn(stake - bounty);
        _passOn(claim);
    }

    // Rules

    /// @dev Sets aside an attestation that no stake backs.
    function _passOn(ClaimId claim) private {
        Attempt memory attempt = market.attemptOf(claim);
        _fail(claim, 0, attempt);
        if (attempt.status != Status.Claimed) {
            _close(claim, address(0));
        } else if (audits[claim].isOwn) {
            _dropCopy(claim);
        } else {
            Terms memory terms = market.termsOf(claim.jobOf());
            _assign(claim, terms, _nextSeat(claim, attempt, terms));
        }
    }

    /// @dev Seats from before the lease come first, each once. Any other is drawn only when none of those is left.
    function _nextSeat(ClaimId claim, Attempt memory attempt, Terms memory terms) private returns (address verifier) {
        Audit storage audit = audits[claim];
        (uint256 panel, bytes32 seed) = (_panelOf(claim, attempt, terms), audit.seed);
        verifier = drawSeat(claim.jobOf(), panel & ~uint256(audit.failed), attempt.roster, seed);
        if (verifier != address(0)) return verifier;
        emit Foreseeable(claim);
        return drawSeat(claim.jobOf(), panel, type(uint32).max, keccak256(abi.encode(seed, audit.failures)));
    }

    function _assign(ClaimId claim, Terms memory terms, address verifier) private {
        Audit storage audit = audits[claim];
        uint256 allowed = Math.ceilDiv(_countBits(audit.sample), terms.auditSegments) * terms.auditTime;
        (audit.stage, audit.verifier, audit.deadline) = (Stage.Drawn, verifier, uint40(block.timestamp + allowed));
        if (allowed > terms.auditTime) _detain(claim.jobOf(), verifier, audit.deadline);
        emit Drawn(claim, verifier, audit.seed, audit.sample, audit.deadline);
        market.extend(claim, audit.deadline);
    }

    /// @dev A rerun whose solver has not shown that it did the work may be a mere copy, and is not paid.
    function _dropCopy(ClaimId claim) private {
        market.drop(claim);
        _close(claim, address(0));
    }

    function _followsDrop(ClaimId claim) private view returns (bool) {
        return claim.attemptNumber() > 1 && market.retries(claim.jobOf(), claim.taskOf()).wasDropped;
    }

    function _roundAt(uint256 job, uint256 drawTime) private view returns (uint64) {
        return beacon.roundAfter(Math.max(drawTime, seatedAt(job)));
    }

    /// @dev One challenge answers for all the claims on one stake, or a flood of false ones would cost their verifier a
    /// bond or a fine each. The deposit counts the work that waits on the claim. Its doublings are for others' failures.
    function _fineFor(ClaimId claim, address solver, address absentee) private view returns (uint256) {
        uint256 job = claim.jobOf();
        if (disputes.openBetween(job, solver, absentee) > 0 || market.collateralOf(job, solver).isConvicted) return 0;
        return depositFor(market.amountsOf(claim));
    }

    function _fail(ClaimId claim, uint256 fine, Attempt memory attempt) private {
        Audit storage audit = audits[claim];
        ++audit.failures;
        audit.failed |= _retire(claim.jobOf(), audit.verifier, fine, attempt);
    }

    function _close(ClaimId claim, address paid) private {
        if (audits[claim].stage != Stage.None) audits[claim].stage = Stage.Closed;
        emit AuditClosed(claim, paid);
        market.endAudit(claim, paid);
    }

    /// @dev A caller who starves the gate of gas keeps a 64th of too little, and so cannot finish the draw.
    function _panelOf(ClaimId claim, Attempt memory attempt, Terms memory terms) private view returns (uint256 panel) {
        address gate = address(terms.gate);
        panel = EVERY_SEAT;
        if (gate == address(0)) return panel;

        bytes memory question = abi.encodeCall(IPanels.panelOf, (claim.jobOf(), claim.taskOf(), attempt.claimedAt));
        assembly ("memory-safe") {
            let answered := staticcall(PANEL_GAS, gate, add(question, 32), mload(question), 0, 32)
            if and(answered, eq(returndatasize(), 32)) { panel := mload(0) }
        }
    }

    /// @dev Floyd's algorithm: every set of `wanted` segments is as likely as any other.
    function _sample(bytes32 seed, uint256 segments, uint256 wanted) private pure returns (uint256 sample) {
        // There are at most 256 segments.
        unchecked {
            for (uint256 last = segments - Math.min(wanted, segments); last < segments; ++last) {
                uint256 bit = 2 ** (uint256(keccak256(abi.encode(seed, last))) % (last + 1));
                sample |= sample & bit == 0 ? bit : 2 ** last;
            }
        }
    }

    function _countBits(uint256 bits) private pure returns (uint256 count) {
        unchecked {
            for (; bits != 0; bits &= bits - 1) {
                ++count;
            }
        }
    }

    function _inStage(ClaimId claim, Stage stage) private view returns (Audit storage audit) {
        audit = audits[claim];
        if (audit.stage != stage) revert WrongStage(audit.stage);
    }

    /// @dev A claim cannot settle before its audit has ended, so until then it is claimed, dropped or convicted.
    function _stillClaimed(ClaimId claim) private view returns (Attempt memory attempt, Terms memory terms) {
        attempt = market.attemptOf(claim);
        if (attempt.status != Status.Claimed) revert ClaimFallen();
        terms = market.termsOf(claim.jobOf());
    }
}
