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

using {jobOf} for ClaimId global;

uint256 constant MAX_INPUTS = 64;
uint256 constant MAX_OUTPUTS = 15;
uint256 constant MAX_SEGMENTS = 256;
uint256 constant MAX_RECIPE_BYTES = 2048;
uint256 constant BASIS_POINTS = 10_000;

/// @notice What a builder fixes when it posts a job. Times are in seconds.
struct Terms {
    bytes32 plan;
    IReferee referee;
    /// @dev Tokens for each unit of work.
    uint96 rate;
    /// @dev The zero address admits everyone.
    IGate gate;
    uint32 tasks;
    /// @dev No lease starts after this, and anyone may then refund the escrow.
    uint40 deadline;
    /// @dev The chance that a claim is audited, in basis points.
    uint16 auditRate;
    /// @dev How many of a claim's segments an audit replays.
    uint16 auditSegments;
    uint16 minVerifiers;
    /// @dev The least stake that a verifier enlists with.
    uint96 verifierStake;
    /// @dev How long a claim or an attestation can be challenged.
    uint32 window;
    /// @dev Each side's time for a whole dispute.
    uint32 clock;
    /// @dev A drawn verifier's time to answer, for each `auditSegments` segments that it must replay.
    uint32 auditTime;
    /// @dev A defender who wins gets this, for its gas, plus the task's price, for its replay. The challenger's
    /// bond is twice that sum.
    uint96 bond;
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

struct Input {
    Origin origin;
    Need need;
    /// @dev Whether the task keeps its place when this input is replaced. A carry is never tolerant.
    bool tolerant;
    /// @dev The binding's slot, or the index of an earlier task.
    uint32 source;
    uint8 output;
    /// @dev The constant, or the default of an input that may be absent.
    bytes32 root;
}

/// @notice A leaf of a plan. Its place in the tree is its index.
struct Task {
    uint32 index;
    /// @dev The price, in units of work.
    uint64 work;
    /// @dev The stake that backs a claim, in units of work. At least `work`.
    uint64 exposure;
    /// @dev Seconds from lease to claim.
    uint32 duration;
    /// @dev Seconds that first refusal lasts, and that a quorum waits for the other optional inputs.
    uint32 patience;
    /// @dev Unless zero, one more than the index of a task that must have settled. It caps unsettled depth.
    uint32 anchor;
    uint16 segments;
    uint8 outputs;
    uint8 quorum;
    /// @dev What to compute, in the referee's own format.
    bytes recipe;
    Input[] inputs;
}

/// @notice The attempt that one input really came from.
struct Edge {
    ClaimId parent;
    bool optional;
    bool tolerant;
}

enum Status {
    None,
    Leased,
    Claimed,
    Settled,
    Expired,
    Convicted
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

struct Attempt {
    address solver;
    Status status;
    Standing standing;
    /// @dev While leased, the last second to claim. Then, the last second to challenge.
    uint40 deadline;
    uint40 claimedAt;
    uint96 price;
    uint96 stake;
    uint64 work;
    /// @dev Zero once a missed seed has burned it.
    uint96 deposit;
    uint96 auditFee;
    uint16 segments;
    uint8 outputs;
    uint40 settledAt;
    /// @dev How much of the price, and then of the fee, came from the job's repair fund. The rest was escrow.
    uint128 fromRepairs;
    bytes32 edgesHash;
    /// @dev `assignmentHash` while leased, then `statementHash`.
    bytes32 statementHash;
    bytes32 outputsHash;
}

/// @notice What the market remembers of a task across its attempts.
struct Progress {
    uint32 attempts;
    uint8 expiries;
    bool wasClaimed;
    /// @dev The optional inputs that its last claim went without. Reruns go without them too.
    uint64 excluded;
    /// @dev The same for its last lease, which may never be claimed.
    uint64 skipped;
}

function assignmentHash(bytes calldata recipe, bytes32[] memory inputs, uint64 presence) pure returns (bytes32) {
    return keccak256(abi.encode(recipe, inputs, presence));
}

function statementHash(bytes32 assignment, bytes32[] calldata checkpoints, bytes32[] calldata outputs)
    pure
    returns (bytes32)
{
    return keccak256(abi.encode(assignment, checkpoints, outputs));
}
