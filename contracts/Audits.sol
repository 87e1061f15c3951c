// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Market} from "./Market.sol";
import {Seats} from "./Seats.sol";
import {BASIS_POINTS, ClaimId, Status} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {IDisputes} from "./interfaces/IPeers.sol";
import {Witness} from "./interfaces/IReferee.sol";
import {Branch} from "./libraries/Branch.sol";

/// @notice Draws verifiers to replay sampled segments of claims, and holds them to what they attest.
contract Audits is Seats {
    enum Stage {
        /// @dev Nothing is stored for a claim that awaits its first draw, or that the draw passed over.
        None,
        /// @dev It will be audited, whatever the next seed says.
        Pending,
        Drawn,
        Attested,
        Closed
    }

    struct Audit {
        Stage stage;
        /// @dev Set once a seed was missed: the audit then covers every segment.
        bool full;
        /// @dev Draws that ended in an absence or a conviction. An attestation's number is one more.
        uint8 failures;
        /// @dev While drawn, the last second to answer. Then, the last second to challenge the attestation.
        uint40 deadline;
        address verifier;
        /// @dev While pending, the seed's block.
        bytes32 seed;
        /// @dev Bit i is set if segment i is sampled.
        uint256 sample;
        bytes32 witnessesHash;
    }

    /// @notice After this many draws have failed, a claim settles unaudited: pay never waits on others for good.
    uint256 public constant MAX_FAILURES = 3;

    IDisputes public immutable disputes;
    address public immutable hearings;

    mapping(ClaimId => Audit) public audits;

    event Seeded(ClaimId indexed claim, uint256 seedBlock);
    /// @param verifier Zero if every seat tried was retired. The audit is then drawn again after its deadline.
    event Drawn(ClaimId indexed claim, address indexed verifier, bytes32 seed, uint256 sample, uint256 deadline);
    event Adjourned(ClaimId indexed claim, uint256 deadline);
    event Attested(ClaimId indexed claim, uint8 attestation, uint256 deadline, bytes32[] witnesses);
    event AuditClosed(ClaimId indexed claim, address paid);
    event AttesterConvicted(ClaimId indexed claim, address indexed verifier, uint256 slashed);

    error NotPeer(address caller);
    error WrongStage(Stage stage);
    error SeedNotMined(uint256 seedBlock);
    error ClaimFallen();
    error WrongWitnesses();
    error NotSampled(uint256 segment);
    error NotOver();

    constructor(Vault vault_, Market market_, IDisputes disputes_, address hearings_) Seats(vault_, market_) {
        (disputes, hearings) = (disputes_, hearings_);
    }

    /// @notice Decides, from a block that did not exist at the claim, whether and by whom it is audited.
    /// @dev Anyone may call it, and the solver must: its claim cannot settle before, and a seed that expires
    /// undrawn costs it the lease's deposit.
    function draw(ClaimId claim) external {
        Audit storage audit = audits[claim];
        (uint256 seedBlock, uint256 auditRate) = _odds(claim);
        if (seedBlock == 0) revert WrongStage(audit.stage);
        if (block.number <= seedBlock) revert SeedNotMined(seedBlock);
        bytes32 blockHash = blockhash(seedBlock);
        bytes32 seed = keccak256(abi.encode(blockHash, claim));
        if (blockHash != 0 && uint256(seed) % BASIS_POINTS >= auditRate) return _close(claim, address(0));

        (uint256 segments, uint256 sampled,) = _scope(claim);
        uint256 panel = _panelOf(claim.jobOf(), claim.taskOf(), seedBlock);
        if (panel == 0) return _close(claim, address(0));
        if (blockHash == 0) {
            // Letting an unwelcome seed expire must never be the better choice.
            audit.full = true;
            _seed(claim);
            return market.burnDeposit(claim);
        }

        uint256 sample = _sample(seed, segments, audit.full ? segments : sampled);
        uint256 allowed = Math.ceilDiv(_countBits(sample), sampled) * market.auditTimeOf(claim.jobOf());
        (audit.stage, audit.seed, audit.sample) = (Stage.Drawn, seed, sample);
        audit.verifier = _drawFrom(panel, claim.jobOf(), seedBlock, seed);
        audit.deadline = uint40(Math.max(audit.deadline, block.timestamp + allowed));
        emit Drawn(claim, audit.verifier, seed, sample, audit.deadline);
        market.extend(claim, audit.deadline);
    }

    /// @notice The drawn verifier vouches for the sampled segments, with as much stake as the solver has on them.
    /// @param witnesses One for each sampled segment, in order.
    function attest(ClaimId claim, bytes32[] calldata witnesses) external {
        Branch.check();
        Audit storage audit = _inStage(claim, Stage.Drawn);
        (,, uint256 window) = _scope(claim);
        vault.checkWorker(msg.sender, audit.verifier);
        if (witnesses.length != _countBits(audit.sample)) revert WrongWitnesses();

        (audit.stage, audit.witnessesHash) = (Stage.Attested, keccak256(abi.encode(witnesses)));
        uint256 deadline = block.timestamp + window;
        // A hearing's adjournment stands, or the window could pass while the data is withheld. It is at most two audit
        // times away. The rest of a full audit's allowance lapses, as it could lock this stake for years.
        if (audit.deadline > deadline) {
            uint256 latest = block.timestamp + 2 * market.auditTimeOf(claim.jobOf());
            deadline = Math.max(deadline, Math.min(audit.deadline, latest));
        }
        audit.deadline = uint40(deadline);
        emit Attested(claim, audit.failures + 1, audit.deadline, witnesses);
        market.extend(claim, audit.deadline);
        vault.lock(audit.verifier, market.amountsOf(claim).stake);
    }

    /// @notice Fines and retires a verifier who has not answered in time, and draws again.
    /// @dev Not while the claim is in dispute, as a challenge is an answer too.
    function redraw(ClaimId claim) external {
        Audit storage audit = _inStage(claim, Stage.Drawn);
        _scope(claim);
        if (block.timestamp <= audit.deadline || disputes.isDisputed(claim, 0)) revert NotOver();
        address absentee = audit.verifier;
        _fail(claim, true);
        _retire(claim.jobOf(), absentee, Math.ceilDiv(market.amountsOf(claim).price, 4), market.attemptOf(claim).raises);
    }

    /// @notice Pays an attestation that has outlasted its window, or ends the audit of a claim that has fallen.
    function conclude(ClaimId claim) external {
        Audit storage audit = audits[claim];
        if (audit.stage == Stage.Attested) {
            if (block.timestamp <= audit.deadline || disputes.isDisputed(claim, audit.failures + 1)) revert NotOver();
            _close(claim, _payee(claim));
            vault.unlock(audit.verifier, market.amountsOf(claim).stake);
            return;
        }
        (uint256 seedBlock,) = _odds(claim);
        if (audit.stage != Stage.Drawn && seedBlock == 0) revert WrongStage(audit.stage);
        if (market.attemptOf(claim).status == Status.Claimed) revert NotOver();
        _close(claim, _payee(claim));
    }

    /// @notice The verifier who is drawn for a claim and has not yet answered, or zero.
    function drawnVerifier(ClaimId claim) external view returns (address) {
        return audits[claim].stage == Stage.Drawn ? audits[claim].verifier : address(0);
    }

    /// @notice The number of the claim's attestation that is neither paid nor convicted yet, or zero.
    function liveAttestation(ClaimId claim) public view returns (uint8) {
        return audits[claim].stage == Stage.Attested ? audits[claim].failures + 1 : 0;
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
        uint128 stake = market.amountsOf(claim).stake;
        bounty = stake / 4;
        emit AttesterConvicted(claim, verifier, stake);
        _fail(claim, market.attemptOf(claim).status == Status.Claimed);
        _retire(claim.jobOf(), verifier, 0, 0);
        vault.seize(verifier, stake);
        vault.burn(stake - bounty);
    }

    /// @dev A verifier is neither absent nor paid while a hearing decides whether the data can be had.
    function adjourn(ClaimId claim, uint40 deadline) external {
        if (msg.sender != hearings) revert NotPeer(msg.sender);
        Audit storage audit = audits[claim];
        if (audit.stage == Stage.Closed || deadline <= audit.deadline) return;
        audit.deadline = deadline;
        emit Adjourned(claim, deadline);
    }

    // Rules

    /// @return seedBlock Zero unless a draw is due.
    function _odds(ClaimId claim) private view returns (uint256 seedBlock, uint256 auditRate) {
        Audit storage audit = audits[claim];
        if (audit.stage == Stage.None) return market.oddsOf(claim);
        return (audit.stage == Stage.Pending ? uint256(audit.seed) : 0, BASIS_POINTS);
    }

    /// @dev The drawn verifier has its fee whoever convicts: it may have replayed, and been outrun. A dropped claim
    /// pays none, as its rerun needs the fee, and a solver could drop its own claim to get its verifier two.
    function _payee(ClaimId claim) private view returns (address) {
        (Status status,,,) = market.scopeOf(claim);
        return status == Status.Dropped ? address(0) : audits[claim].verifier;
    }

    function _seed(ClaimId claim) private {
        Audit storage audit = audits[claim];
        (audit.stage, audit.verifier, audit.seed) = (Stage.Pending, address(0), bytes32(block.number + 1));
        emit Seeded(claim, block.number + 1);
    }

    function _fail(ClaimId claim, bool isWorthAnother) private {
        if (++audits[claim].failures < MAX_FAILURES && isWorthAnother) _seed(claim);
        else _close(claim, address(0));
    }

    function _close(ClaimId claim, address paid) private {
        if (audits[claim].stage != Stage.None) audits[claim].stage = Stage.Closed;
        emit AuditClosed(claim, paid);
        market.endAudit(claim, paid);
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
    function _scope(ClaimId claim) private view returns (uint256 segments, uint256 sampled, uint256 window) {
        Status status;
        (status, segments, sampled, window) = market.scopeOf(claim);
        if (status != Status.Claimed) revert ClaimFallen();
    }
}
