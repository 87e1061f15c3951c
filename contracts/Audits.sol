// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {Market} from "./Market.sol";
import {Attempt, BASIS_POINTS, ClaimId, Status, Terms} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Role} from "./interfaces/IGate.sol";
import {IAudits, IDisputes} from "./interfaces/IPeers.sol";
import {Witness} from "./interfaces/IReferee.sol";

/// @notice Draws verifiers to replay sampled segments of claims, and holds them to what they attest.
contract Audits is IAudits {
    /// @notice A verifier's place in one job. Its stake stays until the job ends, so no draw can be dodged.
    struct Seat {
        address owner;
        uint96 stake;
        /// @dev The stake that this seat and all before it enlisted with.
        uint128 cumulative;
    }

    enum Stage {
        None,
        Pending,
        Drawn,
        Attested,
        Closed,
        Convicted
    }

    struct Audit {
        Stage stage;
        /// @dev Set once a seed or a verifier was missed: the claim is then audited whatever the next seed says.
        bool forced;
        /// @dev Set once a seed was missed: the audit then covers every segment.
        bool full;
        uint8 absences;
        uint64 seedBlock;
        /// @dev The seats that existed when the claim was made. Only they are drawn.
        uint32 seats;
        uint32 seat;
        /// @dev While drawn, the last second to answer. Then, the last second to challenge the attestation.
        uint40 deadline;
        bytes32 seed;
        /// @dev Bit i is set if segment i is sampled.
        uint256 sample;
        bytes32 witnessesHash;
    }

    /// @notice After this many verifiers fail to answer, a claim settles unaudited: pay never waits on others.
    uint256 public constant MAX_ABSENCES = 3;

    Vault public immutable vault;
    Market public immutable market;
    IDisputes public immutable disputes;

    mapping(uint256 job => Seat[]) public seats;
    /// @notice One more than the index of an owner's seat, or zero.
    mapping(uint256 job => mapping(address owner => uint256)) public seatNumber;
    mapping(ClaimId => Audit) public audits;

    event Enlisted(uint256 indexed job, address indexed verifier, uint256 stake);
    event Vacated(uint256 indexed job, address indexed verifier);
    event Seeded(ClaimId indexed claim, uint256 seedBlock);
    event Drawn(ClaimId indexed claim, address indexed verifier, bytes32 seed, uint256 sample, uint256 deadline);
    event Absent(ClaimId indexed claim, address indexed verifier, uint256 fine);
    event Attested(ClaimId indexed claim, uint256 deadline, bytes32[] witnesses);
    event AuditClosed(ClaimId indexed claim, address paid);
    event AttesterConvicted(ClaimId indexed claim, address indexed finder, uint256 slashed, uint256 bounty);

    error NotPeer(address caller);
    error NotWorker(address caller, address owner);
    error AlreadyEnlisted();
    error NotEnlisted();
    error StakeTooSmall(uint256 least);
    error JobRunning();
    error WrongStage(Stage stage);
    error SeedNotMined(uint256 seedBlock);
    error ClaimConvicted();
    error WrongWitnesses();
    error NotSampled(uint256 segment);
    error NotOver();

    constructor(Vault vault_, Market market_, IDisputes disputes_) {
        (vault, market, disputes) = (vault_, market_, disputes_);
    }

    // Seats

    /// @notice Opts in to a job. Draws are in proportion to `stake`, which also pays the fines for absence.
    function enlist(uint256 job, address owner, uint96 stake) external {
        _checkWorker(owner);
        market.checkAdmission(job, owner, Role.Verifier);
        if (seatNumber[job][owner] != 0) revert AlreadyEnlisted();
        uint256 least = market.termsOf(job).verifierStake;
        if (stake < least) revert StakeTooSmall(least);

        Seat[] storage taken = seats[job];
        taken.push(Seat(owner, stake, (taken.length == 0 ? 0 : taken[taken.length - 1].cumulative) + stake));
        seatNumber[job][owner] = taken.length;
        emit Enlisted(job, owner, stake);
        vault.lock(owner, stake);
    }

    /// @notice Frees a seat's stake once its job has finished. Anyone may call it.
    function vacate(uint256 job, address owner) external {
        uint256 number = seatNumber[job][owner];
        if (number == 0) revert NotEnlisted();
        if (!market.isFinished(job)) revert JobRunning();
        delete seatNumber[job][owner];
        emit Vacated(job, owner);
        vault.unlock(owner, seats[job][number - 1].stake);
    }

    function seatCount(uint256 job) external view returns (uint256) {
        return seats[job].length;
    }

    // One audit

    function open(ClaimId claim) external {
        if (msg.sender != address(market)) revert NotPeer(msg.sender);
        audits[claim].seats = SafeCast.toUint32(seats[claim.jobOf()].length);
        _seed(claim);
    }

    /// @notice Decides, from a block that did not exist at the claim, whether and by whom it is audited.
    /// @dev Anyone may call it, and the solver must: its claim cannot settle before, and a seed that expires
    /// undrawn costs it the lease's deposit.
    function draw(ClaimId claim) external {
        Audit storage audit = _inStage(claim, Stage.Pending);
        Attempt memory attempt = _unconvicted(claim);
        if (block.number <= audit.seedBlock) revert SeedNotMined(audit.seedBlock);
        bytes32 blockHash = blockhash(audit.seedBlock);
        if (blockHash == 0) {
            // Letting an unwelcome seed expire must never be the better choice.
            (audit.forced, audit.full) = (true, true);
            _seed(claim);
            return market.burnDeposit(claim);
        }

        Terms memory terms = market.termsOf(claim.jobOf());
        bytes32 seed = keccak256(abi.encode(blockHash, claim));
        if (!audit.forced && uint256(seed) % BASIS_POINTS >= terms.auditRate) return _close(claim, address(0));

        (audit.stage, audit.seed) = (Stage.Drawn, seed);
        audit.seat = _pickSeat(seats[claim.jobOf()], audit.seats, uint256(keccak256(abi.encode(seed))));
        audit.sample = _sample(seed, attempt.segments, audit.full ? attempt.segments : terms.auditSegments);
        uint256 periods = Math.ceilDiv(_countBits(audit.sample), terms.auditSegments);
        audit.deadline = uint40(block.timestamp + periods * terms.auditTime);
        emit Drawn(claim, _seatOf(claim).owner, seed, audit.sample, audit.deadline);
        market.extend(claim, audit.deadline);
    }

    /// @notice The drawn verifier vouches for the sampled segments, with as much stake as the solver has on them.
    /// @param witnesses One for each sampled segment, in order.
    function attest(ClaimId claim, bytes32[] calldata witnesses) external {
        Audit storage audit = _inStage(claim, Stage.Drawn);
        Attempt memory attempt = _unconvicted(claim);
        address verifier = _seatOf(claim).owner;
        _checkWorker(verifier);
        if (witnesses.length != _countBits(audit.sample)) revert WrongWitnesses();

        (audit.stage, audit.witnessesHash) = (Stage.Attested, keccak256(abi.encode(witnesses)));
        audit.deadline = uint40(block.timestamp + market.termsOf(claim.jobOf()).window);
        emit Attested(claim, audit.deadline, witnesses);
        market.extend(claim, audit.deadline);
        vault.lock(verifier, attempt.stake);
    }

    /// @notice Fines a verifier who has not answered in time, and draws again.
    /// @dev Not while the claim is in dispute, as a challenge is an answer too.
    function redraw(ClaimId claim) external {
        Audit storage audit = _inStage(claim, Stage.Drawn);
        Attempt memory attempt = _unconvicted(claim);
        if (block.timestamp <= audit.deadline || disputes.isDisputed(claim, false)) revert NotOver();

        Seat storage seat = _seatOf(claim);
        uint96 fine = uint96(Math.min(seat.stake, Math.ceilDiv(attempt.price, 4)));
        seat.stake -= fine;
        audit.forced = true;
        emit Absent(claim, seat.owner, fine);
        if (++audit.absences < MAX_ABSENCES) _seed(claim);
        else _close(claim, address(0));
        vault.seize(seat.owner, fine);
        vault.burn(fine);
    }

    /// @notice Pays an attestation that has outlasted its window, or ends the audit of a convicted claim.
    function conclude(ClaimId claim) external {
        Audit storage audit = audits[claim];
        Attempt memory attempt = market.attemptOf(claim);
        if (audit.stage == Stage.Attested) {
            if (block.timestamp <= audit.deadline || disputes.isDisputed(claim, true)) revert NotOver();
            _close(claim, _seatOf(claim).owner);
            vault.unlock(_seatOf(claim).owner, attempt.stake);
        } else if (audit.stage == Stage.Pending || audit.stage == Stage.Drawn) {
            if (attempt.status != Status.Convicted) revert NotOver();
            // The drawn verifier has its fee whoever was the finder: it may have replayed, and been outrun.
            _close(claim, audit.stage == Stage.Drawn ? _seatOf(claim).owner : address(0));
        } else {
            revert WrongStage(audit.stage);
        }
    }

    function isAnswered(ClaimId claim) external view returns (bool) {
        return audits[claim].stage >= Stage.Attested;
    }

    // The disputes

    /// @notice Who must defend an attestation, until when it can be challenged, and what it says of one segment.
    function attestationOf(ClaimId claim, uint256 segment, bytes32[] calldata witnesses)
        external
        view
        returns (address verifier, uint256 deadline, Witness memory witness)
    {
        Audit storage audit = _inStage(claim, Stage.Attested);
        if (keccak256(abi.encode(witnesses)) != audit.witnessesHash) revert WrongWitnesses();
        if ((audit.sample >> segment) & 1 == 0) revert NotSampled(segment);
        (verifier, deadline) = (_seatOf(claim).owner, audit.deadline);
        bytes32 root = witnesses[_countBits(audit.sample % 2 ** segment)];
        witness = Witness(true, keccak256(abi.encode(audit.seed, verifier, segment)), root);
    }

    function isConvicted(ClaimId claim) external view returns (bool) {
        return audits[claim].stage == Stage.Convicted;
    }

    /// @dev A quarter of the stake goes to the finder, and the rest is burned.
    function convict(ClaimId claim, address finder) external {
        if (msg.sender != address(disputes)) revert NotPeer(msg.sender);
        _inStage(claim, Stage.Attested).stage = Stage.Convicted;
        uint96 stake = market.attemptOf(claim).stake;
        emit AttesterConvicted(claim, finder, stake, stake / 4);
        market.releaseAuditFee(claim, address(0));
        vault.seize(_seatOf(claim).owner, stake);
        vault.reward(finder, stake / 4);
        vault.burn(stake - stake / 4);
    }

    // Rules

    function _seed(ClaimId claim) private {
        (audits[claim].stage, audits[claim].seedBlock) = (Stage.Pending, uint64(block.number + 1));
        emit Seeded(claim, block.number + 1);
    }

    function _close(ClaimId claim, address paid) private {
        audits[claim].stage = Stage.Closed;
        emit AuditClosed(claim, paid);
        market.releaseAuditFee(claim, paid);
    }

    function _pickSeat(Seat[] storage taken, uint32 count, uint256 random) private view returns (uint32 low) {
        uint256 ticket = random % taken[count - 1].cumulative;
        for (uint32 high = count - 1; low < high;) {
            uint32 middle = low + (high - low) / 2;
            if (taken[middle].cumulative > ticket) high = middle;
            else low = middle + 1;
        }
    }

    /// @dev Floyd's algorithm: every set of `wanted` segments is as likely as any other.
    function _sample(bytes32 seed, uint256 segments, uint256 wanted) private pure returns (uint256 sample) {
        for (uint256 last = segments - Math.min(wanted, segments); last < segments; ++last) {
            uint256 bit = 2 ** (uint256(keccak256(abi.encode(seed, last))) % (last + 1));
            sample |= sample & bit == 0 ? bit : 2 ** last;
        }
    }

    function _countBits(uint256 bits) private pure returns (uint256 count) {
        for (; bits != 0; bits &= bits - 1) {
            ++count;
        }
    }

    function _seatOf(ClaimId claim) private view returns (Seat storage) {
        return seats[claim.jobOf()][audits[claim].seat];
    }

    function _inStage(ClaimId claim, Stage stage) private view returns (Audit storage audit) {
        audit = audits[claim];
        if (audit.stage != stage) revert WrongStage(audit.stage);
    }

    /// @dev A claim cannot settle before its audit is answered, so until then it is claimed or convicted.
    function _unconvicted(ClaimId claim) private view returns (Attempt memory attempt) {
        attempt = market.attemptOf(claim);
        if (attempt.status == Status.Convicted) revert ClaimConvicted();
    }

    function _checkWorker(address owner) private view {
        if (!vault.worksFor(msg.sender, owner)) revert NotWorker(msg.sender, owner);
    }
}
