// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {IGate} from "./interfaces/IGate.sol";
import {IReferee} from "./interfaces/IReferee.sol";

/// @notice One attempt at one task of one job: `job << 64 | task << 32 | attempt`. Attempts count from 1.
/// The nth appeal of an attempt has that attempt's number, plus `n << 16`.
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

function isAppeal(ClaimId id) pure returns (bool) {
    return attemptNumber(id) >> 16 != 0;
}

/// @dev The same attempt's nth appeal, or with zero the attempt itself.
function onAppeal(ClaimId id, uint16 number) pure returns (ClaimId) {
    return ClaimId.wrap(ClaimId.unwrap(id) & ~uint256(0xffff0000) | uint256(number) << 16);
}

using {jobOf, taskOf, attemptNumber, isAppeal, onAppeal} for ClaimId global;

uint256 constant MAX_INPUTS = 64;
uint256 constant MAX_OUTPUTS = 15;
uint256 constant MAX_SEGMENTS = 256;
uint256 constant MAX_RECIPE_BYTES = 2048;
uint256 constant MAX_DOUBLINGS = 16;
uint256 constant BASIS_POINTS = 10_000;
/// @dev A set of seats is one 64-bit word, and every draw reads them all.
uint256 constant MAX_SEATS = 64;
/// @dev How long after a job's deadline its seats must stay, its audits wait, and its dropped claims can be challenged.
uint256 constant AFTERMATH = 30 days;

/// @notice What a builder fixes when it posts a job. Only `raise` changes any of it. Times are in seconds.
/// @dev A claim reads three slots: the plan's, the rate's and the gate's.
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
    IReferee referee;
    /// @dev Each side's time for a whole dispute.
    uint32 clock;
    /// @dev A drawn verifier's time to answer, for each `auditSegments` segments that it must replay.
    uint32 auditTime;
    /// @dev How long the job's results are kept once it has finished.
    uint32 keep;
    /// @dev What a seat locks. It pays the seat's fines.
    uint96 verifierStake;
    /// @dev A challenger's bond is raised by twice this, and so a defender who wins gets this much more.
    uint96 bond;
    /// @dev The zero address admits everyone.
    IGate gate;
    /// @dev The plan's rule. After its first `head` leaves, the next `period` are repeated `repeats` more times.
    uint24 head;
    uint24 period;
    uint24 repeats;
    /// @dev The claims in each span of so many seconds wait for its end, and then share one round of the beacon.
    uint16 drawPeriod;
    /// @dev Unless zero, it may close the job as the builder may. It has no other power.
    address guardian;
    /// @dev What goes from the escrow to the results' keepers when the job finishes.
    uint96 keepPay;
    /// @dev The job finishes once the last so many tasks of its plan have settled. With zero it waits to be closed.
    uint24 results;
    /// @dev How many tasks a convicted stake pays to run again, and so how many of the newest `redo` sends back.
    uint16 redoTasks;
    /// @dev The least that it asks of a node, in units of work a second and in Mbit/s. They decide nothing here.
    uint32 speed;
    uint32 bandwidth;
    /// @dev The root of a list of `Keeping.Extent`s over the results' bytes, which keepers are paid to hold.
    bytes32 layoutRoot;
}

enum Origin {
    Constant,
    Bound,
    Output,
    /// @dev One i32 that holds the task's repeat, from which its programs work out its rows and its learning rates.
    Counter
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

/// @notice Where an input comes from, in one word:
/// `source << 16 | output << 8 | moves << 5 | tolerant << 4 | need << 2 | origin`.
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

/// @dev Whether its source advances by a period with each repeat, as its own task does.
function moves(Input input) pure returns (bool) {
    return Input.unwrap(input) & 32 != 0;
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

using {origin, need, isTolerated, moves, isOutput, output, source} for Input global;

/// @notice A leaf of a plan, at `index` in its tree. With a repeat, it is the task `index + repeat * period`.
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
    uint16 segments;
    uint8 outputs;
    uint8 quorum;
    /// @dev Whether another task takes its carry, so that the pay for that one is set aside with its own.
    bool continues;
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
    /// @dev It counts as false, unless it is appealed. It lost a dispute, or was forfeited, or was withheld and no
    /// rerun matched it.
    Convicted,
    /// @dev Its job's seats found its data withheld. It is not paid, and it can still be convicted.
    Dropped,
    /// @dev Dropped, and a rerun has vouched for it, or it was void already. Its stake is free again.
    Released
}

/// @notice What has become of an attempt's inputs. It only ever gets worse.
enum Standing {
    /// @dev It is its task's result.
    Current,
    /// @dev A strict input was replaced. The task is open again, and the work is paid if a cheat's stake covers it.
    Stale,
    /// @dev It rests on a wrong computation. As `Stale`, but it also passes through tolerant edges.
    Void
}

enum Form {
    /// @dev It began with a lease or an appeal, and has a deposit of its own.
    Leased,
    /// @dev It was claimed with no lease. Only its first slot is stored, and an `Entry` shows the rest.
    Packed,
    /// @dev It was claimed with no lease, and has since been stored whole.
    Unpacked
}

/// @dev The first slot is all that a child reads, and all that most attempts ever store. No hash is cut below 160 bits,
/// nor below 200 where the solver chooses what is hashed.
struct Attempt {
    Status status;
    Standing standing;
    Form form;
    uint32 claimedAt;
    /// @dev See `digestOf`.
    bytes25 digest;
    //
    address solver;
    /// @dev While leased, the last second to claim. Then, the last second to challenge.
    uint32 deadline;
    /// @dev How often its job's seats had changed when it began. It fixes which of them judge the claim.
    uint32 roster;
    /// @dev Whether it is claimed, and its audit has not ended.
    bool awaitsAudit;
    bool isDisputed;
    bool lostDeposit;
    /// @dev Whether it was attested, and the fee waits for its end.
    bool owesFee;
    //
    uint48 work;
    uint48 exposure;
    bytes20 edgesHash;
    //
    uint16 segments;
    uint8 outputs;
    /// @dev Its job's count when it began, which fixes its rate.
    uint8 raises;
    /// @dev Its place among its solver's claims in the job, from 1. A lease has none yet.
    uint24 sequence;
    /// @dev `assignmentHash` while leased, then `statementHash`.
    bytes25 statementHash;
}

/// @notice Shows an attempt to the market. One that is stored whole needs only its `id` and its `edges`.
struct Entry {
    ClaimId id;
    address solver;
    /// @dev See `factsOf`.
    uint256 facts;
    bytes25 statementHash;
    bytes32 outputsHash;
    Edge[] edges;
}

/// @notice One stake that backs all of a solver's attempts in one job. A claim changes only the first slot.
struct Collateral {
    /// @dev The greatest stake that any of them asks for.
    uint96 stake;
    /// @dev Escrow that is set aside for the next tasks of its lanes, which it begins with no lease.
    uint96 retained;
    uint24 begun;
    uint24 claimed;
    bool isConvicted;
    /// @dev Those of its last attempt.
    uint8 raises;
    //
    uint80 settledWork;
    uint24 ended;
    /// @dev None of its claims up to this one can be challenged any more, unless it was dropped.
    uint24 cleared;
    /// @dev Whether a claim of its was convicted, or withheld and never vouched for.
    bool isAtFault;
}

/// @notice What the market remembers of a convicted attempt.
struct Appeals {
    uint16 count;
    /// @dev After this second, its last conviction may be affirmed.
    uint40 until;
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

/// @dev Before any doubling. A stake counts the largest task of its job, so a cheap merge is not cheap to hold up.
function depositFor(Amounts memory amounts) pure returns (uint128) {
    return uint128(Math.max(Math.ceilDiv(amounts.price, 4), amounts.stake / 128));
}

/// @notice What only a few attempts need stored.
struct Extras {
    /// @dev How much of the pay, and then of the fee, came from the job's repair fund. The rest was escrow.
    uint128 fromRepairs;
    /// @dev The optional inputs and the carries that it went without.
    uint64 skipped;
    /// @dev How often the deposit was doubled.
    uint8 doublings;
    /// @dev Whether an earlier attempt at its task had been claimed when it began.
    bool isRerun;
}

/// @notice What the market remembers of a task whose first attempt has fallen.
struct Retries {
    uint16 count;
    uint8 doublings;
    bool wasClaimed;
    /// @dev The inputs that its last claim went without. Reruns go without them too.
    uint64 excluded;
    /// @dev Whether a claim of it was dropped. Every later one is then audited in full.
    bool wasDropped;
    /// @dev Whether the pay of a displaced claim of it has gone to the repair fund.
    bool wasUnpaid;
}

function factsOf(Attempt memory attempt) pure returns (uint256) {
    return uint256(attempt.work) << 136 | uint256(attempt.exposure) << 88 | uint256(attempt.roster) << 56
        | uint256(attempt.sequence) << 32 | uint256(attempt.segments) << 16 | uint256(attempt.outputs) << 8
        | attempt.raises;
}

function setFacts(Attempt memory attempt, uint256 facts) pure {
    (attempt.work, attempt.exposure, attempt.roster) = (uint48(facts >> 136), uint48(facts >> 88), uint32(facts >> 56));
    (attempt.sequence, attempt.segments) = (uint24(facts >> 32), uint16(facts >> 16));
    (attempt.outputs, attempt.raises) = (uint8(facts >> 8), uint8(facts));
}

/// @dev All of a packed attempt that its children need not know.
function detailsOf(uint256 facts, bytes25 statement, bytes20 edges) pure returns (bytes32) {
    return keccak256(abi.encode(facts, statement, edges));
}

/// @param details Zero for an attempt that began with a lease.
function digestOf(bytes32 outputsHash, address solver, bytes32 details) pure returns (bytes25) {
    return bytes25(keccak256(abi.encode(outputsHash, solver, details)));
}

/// @param shown An attempt's outputs, and then two more words: its solver and its details. In a bid, the bits above
/// the solver may hold the attempt's number, to name a stale one.
function digestOfShown(bytes32[] calldata shown) pure returns (bytes25) {
    uint256 count = shown.length - 2;
    return digestOf(hashOf(shown[:count]), solverShown(shown), shown[count + 1]);
}

function solverShown(bytes32[] calldata shown) pure returns (address) {
    return address(uint160(uint256(shown[shown.length - 2])));
}

function numberShown(bytes32[] calldata shown) pure returns (uint32) {
    return shown.length < 2 ? 0 : uint16(uint256(shown[shown.length - 2]) >> 160);
}

/// @notice The moment from which a claim's round of the beacon is counted.
function drawTimeOf(uint256 claimedAt, uint256 drawPeriod) pure returns (uint256) {
    return drawPeriod == 0 ? claimedAt : (claimedAt / drawPeriod + 1) * drawPeriod;
}

function seedOf(bytes32 published, ClaimId id) pure returns (bytes32) {
    return keccak256(abi.encode(published, id));
}

/// @param published The seed of the claim's round, or zero if the chain lacks it.
function isSpared(bytes32 published, ClaimId id, uint256 auditRate) pure returns (bool) {
    return published != 0 && uint256(seedOf(published, id)) % BASIS_POINTS >= auditRate;
}

// These three hash an array's words where they lie. `abi.encodePacked` would copy them one by one.

function hashOf(bytes32[] calldata roots) pure returns (bytes32 digest) {
    assembly ("memory-safe") {
        let size := shl(5, roots.length)
        calldatacopy(mload(0x40), roots.offset, size)
        digest := keccak256(mload(0x40), size)
    }
}

function edgesHashOf(Edge[] memory edges) pure returns (bytes20) {
    bytes32 digest;
    assembly ("memory-safe") {
        digest := keccak256(add(edges, 32), shl(5, mload(edges)))
    }
    return bytes20(digest);
}

function assignmentHash(bytes calldata recipe, bytes32[] memory inputs, uint64 presence) pure returns (bytes25) {
    bytes32 digest;
    assembly ("memory-safe") {
        digest := keccak256(add(inputs, 32), shl(5, mload(inputs)))
    }
    return bytes25(keccak256(abi.encode(recipe, digest, presence)));
}

function statementHash(bytes25 assignment, bytes32[] calldata checkpoints, bytes32[] calldata outputs)
    pure
    returns (bytes25)
{
    return bytes25(keccak256(abi.encode(assignment, checkpoints, outputs)));
}
