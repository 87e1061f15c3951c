// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {IGate} from "./interfaces/IGate.sol";
import {IReferee} from "./interfaces/IReferee.sol";

/// @notice One attempt at one task of one job: `job << 64 | task << 32 | attempt`. Attempts count from 1.
type ClaimId is uint256;

function claimId(uint256 job, uint32 task, uint32 attempt) pure returns (ClaimId) {
    return ClaimId.wrap(job << 64 | uint256(task) << 32 | attempt);
}

function jobOf(ClaimId id) pure returns (uint256) {
    return ClaimId.unwrap(id) >> 64;
}

function taskOf(ClaimId id) pure returns (uint32) {
    return uint32(ClaimId.unwrap(id) >> 32);
}

function attemptNumber(ClaimId id) pure returns (uint32) {
    return uint32(ClaimId.unwrap(id));
}

using {jobOf, taskOf, attemptNumber} for ClaimId global;

uint256 constant MAX_INPUTS = 64;
uint256 constant MAX_OUTPUTS = 15;
uint256 constant MAX_SEGMENTS = 256;
uint256 constant MAX_RECIPE_BYTES = 2048;
uint256 constant BASIS_POINTS = 10_000;
/// @dev A set of seats is one 64-bit word, and every draw reads them all.
uint256 constant MAX_SEATS = 64;
/// @dev How long after a job's deadline its seats must stay, its audits wait, and its dropped claims can be challenged.
uint256 constant AFTERMATH = 30 days;

/// @notice What a builder fixes when it posts a job. Only `raise` changes any of it. Times are in seconds.
/// @dev Every call in a task's life reads the second slot, and most read no other.
struct Terms {
    bytes32 plan;
    /// @dev Tokens for each unit of work.
    uint96 rate;
    uint24 tasks;
    /// @dev No lease starts after this, and anyone may then refund the escrow.
    uint40 deadline;
    /// @dev The chance that a claim is audited, in basis points.
    uint16 auditRate;
    /// @dev How many of a claim's segments an audit replays.
    uint16 auditSegments;
    uint8 minVerifiers;
    /// @dev How long a claim or an attestation can be challenged.
    uint32 window;
    /// @dev How often the rate has been raised. Zero at posting.
    uint8 raises;
    /// @dev The part of each price that is not paid in tokens, in basis points. `Shares` pays it, from `settledWork`.
    uint16 equity;
    /// @dev The zero address admits everyone.
    IGate gate;
    /// @dev What a seat locks. It pays the seat's fines.
    uint96 verifierStake;
    IReferee referee;
    /// @dev Each side's time for a whole dispute.
    uint32 clock;
    /// @dev A drawn verifier's time to answer, for each `auditSegments` segments that it must replay.
    uint32 auditTime;
    /// @dev How long the job's results are kept once it has finished.
    uint32 keep;
    /// @dev A challenger's bond is raised by twice this, and so a defender who wins gets this much more.
    uint96 bond;
    /// @dev Unless zero, it may close the job as the builder may. It has no other power.
    address guardian;
    /// @dev What goes from the escrow to the results' keepers when the job finishes.
    uint96 keepPay;
    /// @dev The job finishes once the last so many tasks of its plan have settled. With zero it waits to be closed.
    uint24 results;
    /// @dev Whether the plan's stakes pay for redoing all that tolerates a convicted claim, so that `redo` may ask it.
    bool redoes;
    /// @dev The root of a list of `Keeping.Extent`s over the results' bytes, which keepers are paid to hold.
    bytes32 layoutRoot;
}

enum Origin {
    Constant,
    Bound,
    Output
}

enum Need {
    /// @dev The task waits for it.
    Required,
    /// @dev Taken if it has arrived. The task goes without it once a quorum has waited out its patience.
    Optional,
    /// @dev A lane's own state. The task waits for it, and its maker has first refusal. After that, a solver who
    /// cannot fetch it may restart from the default.
    Carry
}

/// @notice Where an input comes from, in one word: `source << 16 | output << 8 | tolerant << 4 | need << 2 | origin`.
type Input is uint256;

function origin(Input input) pure returns (Origin) {
    return Origin(Input.unwrap(input) & 3);
}

function need(Input input) pure returns (Need) {
    return Need((Input.unwrap(input) >> 2) & 3);
}

/// @dev Whether the task keeps its place when this input is replaced. It is ignored for a carry.
function isTolerated(Input input) pure returns (bool) {
    return Input.unwrap(input) & 16 != 0;
}

function isOutput(Input input) pure returns (bool) {
    return Input.unwrap(input) & 3 == uint256(Origin.Output);
}

function output(Input input) pure returns (uint8) {
    return uint8(Input.unwrap(input) >> 8);
}

/// @dev The binding's slot, or the index of an earlier task.
function source(Input input) pure returns (uint32) {
    return uint32(Input.unwrap(input) >> 16);
}

using {origin, need, isTolerated, isOutput, output, source} for Input global;

/// @notice A leaf of a plan. Its place in the tree is its index.
struct Task {
    uint32 index;
    /// @dev The price, in units of work.
    uint48 work;
    /// @dev The stake that backs a claim, in units of work. At least `work`.
    uint48 exposure;
    /// @dev Seconds from lease to claim.
    uint32 duration;
    /// @dev Seconds that first refusal lasts, and that a quorum waits for the other optional inputs.
    uint32 patience;
    /// @dev Unless zero, one more than the index of a task that must have settled. It caps unsettled depth.
    uint32 anchor;
    uint16 segments;
    uint8 outputs;
    uint8 quorum;
    /// @dev A program with which verifiers look for harmful outputs, or zero. It decides nothing here.
    bytes32 screen;
    /// @dev What to compute, in the referee's own format.
    bytes recipe;
    Input[] inputs;
    /// @dev For each input, the constant, or the default of one that may be absent.
    bytes32[] roots;
}

/// @notice The attempt that one input really came from, in one word: `parent << 2 | optional << 1 | tolerant`.
type Edge is uint256;

function edgeFrom(ClaimId id, bool optional, bool tolerant) pure returns (Edge) {
    return Edge.wrap(ClaimId.unwrap(id) << 2 | (optional ? 2 : 0) | (tolerant ? 1 : 0));
}

function parent(Edge edge) pure returns (ClaimId) {
    return ClaimId.wrap(Edge.unwrap(edge) >> 2);
}

function isOptional(Edge edge) pure returns (bool) {
    return Edge.unwrap(edge) & 2 != 0;
}

function isTolerant(Edge edge) pure returns (bool) {
    return Edge.unwrap(edge) & 1 != 0;
}

using {parent, isOptional, isTolerant} for Edge global;

enum Status {
    None,
    Leased,
    Claimed,
    Settled,
    Expired,
    Convicted,
    /// @dev Its job's seats found its data withheld. It is not paid, and it can still be convicted.
    Dropped,
    /// @dev Dropped, and its stake is free again.
    Released
}

/// @notice What has become of an attempt's inputs. It only ever gets worse.
enum Standing {
    /// @dev It is its task's result.
    Current,
    /// @dev A strict input was replaced. The work is still paid if it holds, and the task is open again.
    Stale,
    /// @dev It rests on a wrong computation. As `Stale`, but it also passes through tolerant edges.
    Void
}

/// @dev Four slots, as each costs a twentieth of a task's gas. The first is all that a child reads. No hash is cut
/// below 160 bits, nor below 200 where the solver chooses what is hashed.
struct Attempt {
    Status status;
    Standing standing;
    uint40 claimedAt;
    bytes25 outputsHash;
    //
    address solver;
    /// @dev While leased, the last second to claim. Then, the last second to challenge. Then, when it settled.
    uint40 deadline;
    /// @dev How often its job's seats had changed at the lease. It fixes which of them judge the claim.
    uint32 roster;
    /// @dev Whether it is claimed, and its audit has not ended.
    bool awaitsAudit;
    bool isDisputed;
    bool lostDeposit;
    //
    uint48 work;
    uint48 exposure;
    bytes20 edgesHash;
    //
    uint16 segments;
    uint8 outputs;
    /// @dev How often the deposit was doubled.
    uint8 doublings;
    /// @dev Its job's count at the lease, which fixes its rate.
    uint8 raises;
    /// @dev `assignmentHash` while leased, then `statementHash`.
    bytes27 statementHash;
}

/// @notice The tokens that hang on an attempt. They follow from its task and its job's terms.
struct Amounts {
    /// @dev What the work is worth, in tokens and shares together.
    uint128 price;
    uint128 stake;
    uint128 deposit;
    uint128 auditFee;
    /// @dev The part of the price that is paid in tokens.
    uint128 pay;
}

/// @notice What only a few attempts need stored.
struct Extras {
    /// @dev How much of the pay, and then of the fee, came from the job's repair fund. The rest was escrow.
    uint128 fromRepairs;
    /// @dev The optional inputs and the carries that it went without.
    uint64 skipped;
    /// @dev How many of its job's falls its standing takes into account.
    uint64 reviewed;
}

/// @notice What the market remembers of a task whose first attempt has fallen.
struct Retries {
    uint32 count;
    uint8 doublings;
    bool wasClaimed;
    /// @dev The inputs that its last claim went without. Reruns go without them too.
    uint64 excluded;
    /// @dev Whether a claim of it was dropped. Every later one is then audited in full.
    bool wasDropped;
}

// These three hash an array's words where they lie. `abi.encodePacked` would copy them one by one.

function outputsHashOf(bytes32[] calldata outputs) pure returns (bytes25) {
    bytes32 digest;
    assembly ("memory-safe") {
        let size := shl(5, outputs.length)
        calldatacopy(mload(0x40), outputs.offset, size)
        digest := keccak256(mload(0x40), size)
    }
    return bytes25(digest);
}

function edgesHashOf(Edge[] memory edges) pure returns (bytes20) {
    bytes32 digest;
    assembly ("memory-safe") {
        digest := keccak256(add(edges, 32), shl(5, mload(edges)))
    }
    return bytes20(digest);
}

function assignmentHash(bytes calldata recipe, bytes32[] memory inputs, uint64 presence) pure returns (bytes27) {
    bytes32 digest;
    assembly ("memory-safe") {
        digest := keccak256(add(inputs, 32), shl(5, mload(inputs)))
    }
    return bytes27(keccak256(abi.encode(recipe, digest, presence)));
}

function statementHash(bytes27 assignment, bytes32[] calldata checkpoints, bytes32[] calldata outputs)
    pure
    returns (bytes27)
{
    return bytes27(keccak256(abi.encode(assignment, checkpoints, outputs)));
}
