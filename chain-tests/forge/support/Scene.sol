// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Inputs} from "../../../contracts/Inputs.sol";
import {Attempt, ClaimId, Edge, Input, Need, Origin, Status, Terms} from "../../../contracts/Types.sol";
import {IGate} from "../../../contracts/interfaces/IGate.sol";
import {Statement, Verdict} from "../../../contracts/interfaces/IReferee.sol";
import {time, vm, wait} from "./Checks.sol";
import {Deployment} from "./Deployment.sol";
import {ScriptedReferee} from "./Fakes.sol";
import {PlainMerkle} from "./PlainMerkle.sol";
import {Planner} from "./Planner.sol";
import "./Values.sol";

/// @notice Each party's moves in a deployment, with what a node would remember between them.
/// @dev Tests call it and do not inherit it, so that its encoders are compiled once.
contract Scene is Deployment, Planner {
    struct Memo {
        uint32 task;
        uint64 presence;
        bytes32[] inputs;
        Edge[] edges;
    }

    Terms private _terms;
    mapping(ClaimId => Memo) private _memos;
    mapping(uint256 dispute => bytes32) public positions;

    constructor(string memory tokenArtifact, uint32 seatingTime) Deployment(tokenArtifact, seatingTime) {
        _terms.referee = ScriptedReferee(vm.deployCode("Fakes.sol:ScriptedReferee", ""));
        (_terms.rate, _terms.bond, _terms.verifierStake) = (RATE, GAS_BOND, SEAT);
        (_terms.window, _terms.clock, _terms.auditTime) = (WINDOW, CLOCK, AUDIT_TIME);
        (_terms.auditSegments, _terms.minVerifiers) = (1, 1);
    }

    // The builder

    function setAudits(uint16 rate, uint16 segments, uint8 minVerifiers) external {
        (_terms.auditRate, _terms.auditSegments, _terms.minVerifiers) = (rate, segments, minVerifiers);
    }

    function setRate(uint96 rate) external {
        _terms.rate = rate;
    }

    function setBond(uint96 bond) external {
        _terms.bond = bond;
    }

    function setGate(IGate gate) external {
        _terms.gate = gate;
    }

    function setEquity(uint16 equity) external {
        _terms.equity = equity;
    }

    function setGuardian(address guardian) external {
        _terms.guardian = guardian;
    }

    function setPeriods(uint32 window, uint32 clock, uint32 auditTime) external {
        (_terms.window, _terms.clock, _terms.auditTime) = (window, clock, auditTime);
    }

    function setRedoes(bool redoes) external {
        _terms.redoes = redoes;
    }

    function setResults(uint24 results, uint96 keepPay, uint32 keep, bytes32 layoutRoot) external {
        (_terms.results, _terms.keepPay, _terms.keep, _terms.layoutRoot) = (results, keepPay, keep, layoutRoot);
    }

    function terms() public view returns (Terms memory draft) {
        draft = _terms;
        (draft.plan, draft.tasks, draft.deadline) = (_planRoot(), uint24(_tasks.length), uint40(time() + LIFETIME));
    }

    function post(uint128 amount) public returns (uint256) {
        Terms memory draft = terms();
        vm.prank(BUILDER);
        return job = market.post(draft, amount, "plan");
    }

    /// @notice Posts the plan and seats one verifier, so that leasing can begin.
    function start() external {
        post(ESCROW);
        enlist(VERIFIER);
    }

    function select(uint256 job_) external {
        job = job_;
    }

    function bind(uint32 slot) external {
        vm.prank(BUILDER);
        market.bind(job, slot, _boundRoot(slot), "data");
    }

    function raise(uint96 rate, uint128 amount) external {
        vm.prank(BUILDER);
        market.raise(job, rate, amount);
    }

    function close() external {
        vm.prank(BUILDER);
        market.close(job);
    }

    // Solvers

    function lease(uint32 task, address solver) public returns (ClaimId) {
        return leaseAs(solver, task, solver, 0, false);
    }

    /// @param missing The inputs that the bid expects to be defaults. The lease reverts if the market disagrees.
    function leaseAs(address worker, uint32 task, address owner, uint64 missing, bool restart)
        public
        returns (ClaimId id)
    {
        (Inputs.Bid memory bid, Edge[] memory edges, bytes32[] memory roots, uint64 presence) = _bid(task, missing);
        (bid.owner, bid.restart) = (owner, restart);
        vm.prank(worker);
        id = market.lease(bid);

        Memo storage memo = _memos[id];
        (memo.task, memo.presence, memo.inputs) = (task, presence, roots);
        for (uint256 i; i < edges.length; ++i) {
            if (Edge.unwrap(edges[i]) != 0) memo.edges.push(edges[i]);
        }
    }

    function bidFor(uint32 task, uint64 missing) external view returns (Inputs.Bid memory bid) {
        (bid,,,) = _bid(task, missing);
    }

    function claim(ClaimId id) public {
        Attempt memory attempt = attemptOf(id);
        claimAs(attempt.solver, id, attempt.segments - 1, attempt.outputs);
    }

    function claimAs(address worker, ClaimId id, uint256 checkpoints, uint256 outputs) public {
        vm.prank(worker);
        market.claim(id, _roots(id, "checkpoint", checkpoints), _roots(id, "output", outputs), "update");
    }

    function solve(uint32 task, address solver) external returns (ClaimId id) {
        claim(id = lease(task, solver));
    }

    function expire(ClaimId id, address caller) external {
        vm.prank(caller);
        market.expire(id, _memos[id].edges);
    }

    function review(ClaimId id) external {
        market.review(id, _memos[id].edges);
    }

    /// @notice Reviews the last attempt of each task before `end` that can be built on, as nodes do after a fall.
    function reviewUpTo(uint32 end) external {
        for (uint32 task; task < end; ++task) {
            ClaimId id = market.latest(job, task);
            if (attemptOf(id).status == Status.Claimed) market.review(id, _memos[id].edges);
        }
    }

    function release(ClaimId id) external {
        market.release(id, _memos[id].edges);
    }

    function settle(ClaimId id) public {
        market.settle(id, _memos[id].edges);
    }

    /// @notice Takes a claim that chance spares through its draw and its window, and settles it.
    function ripen(ClaimId id) external {
        draw(id, 0);
        ripenDrawn(id);
    }

    /// @dev The rerun of a dropped claim has an audit of every segment on the way.
    function ripenDrawn(ClaimId id) public {
        address verifier = auditOf(id).verifier;
        if (verifier != address(0)) attest(id, verifier, attemptOf(id).segments);
        vm.warp(Math.max(time() + _terms.window, attemptOf(id).deadline) + 1);
        if (verifier != address(0)) audits.conclude(id);
        settle(id);
    }

    // Verifiers

    function enlist(address verifier) public {
        uint96 rate = market.termsOf(job).rate;
        vm.prank(verifier);
        audits.enlist(job, verifier, rate);
    }

    /// @notice Adds to an account's stake, and seats it.
    function enlistWith(address verifier, uint128 stake) external {
        endow(verifier, stake);
        enlist(verifier);
    }

    function resume(address verifier) external {
        uint96 rate = market.termsOf(job).rate;
        vm.prank(verifier);
        audits.resume(job, verifier, rate);
    }

    function resign(address verifier) external {
        vm.prank(verifier);
        audits.resign(job, verifier);
    }

    /// @notice Publishes the claim's round, with a seed made from `luck`, and draws. No time passes.
    function draw(ClaimId id, uint256 luck) public {
        publish(id, luck);
        audits.draw(id);
    }

    function publish(ClaimId id, uint256 luck) public {
        beacon.set(roundOf(id), keccak256(abi.encode(luck)));
    }

    /// @notice Draws once the claim's round is an audit time late.
    function missSeed(ClaimId id) external {
        beacon.set(roundOf(id), 0);
        vm.warp(Math.max(time(), roundOf(id) + market.termsOf(id.jobOf()).auditTime + 1));
        audits.draw(id);
    }

    function attest(ClaimId id, address worker, uint256 witnesses) public {
        vm.prank(worker);
        audits.attest(id, _roots(id, "witness", witnesses));
    }

    /// @notice Lets the drawn verifier's time run out, and redraws.
    function absent(ClaimId id) external {
        vm.warp(auditOf(id).deadline + 1);
        audits.redraw(id);
    }

    // Availability

    function report(ClaimId id, address verifier) public {
        vm.prank(verifier);
        availability.report(id, verifier);
    }

    /// @notice The claim's seats report it in turn, until it is dropped.
    function drop(ClaimId id) external {
        uint256[] memory weights = audits.jurors(id.jobOf(), attemptOf(id).roster);
        for (uint256 i; i < weights.length && attemptOf(id).status != Status.Dropped; ++i) {
            (address owner,,,,,,) = audits.seats(id.jobOf(), i);
            if (weights[i] != 0) report(id, owner);
        }
    }

    // Disputes

    function seal(ClaimId id, uint8 attestation, address owner, uint128 bond) external returns (bytes32 digest) {
        digest = disputes.digestOf(owner, id, attestation, SALT);
        vm.prank(owner);
        disputes.seal(owner, digest, bond);
    }

    function challenge(ClaimId id, address challenger, uint256 segment) public returns (uint256) {
        return challengeAs(challenger, id, challenger, segment);
    }

    function challengeAs(address worker, ClaimId id, address owner, uint256 segment) public returns (uint256) {
        return challengePaying(worker, id, owner, segment, prepayment());
    }

    function challengePaying(address worker, ClaimId id, address owner, uint256 segment, uint256 coin)
        public
        returns (uint256 dispute)
    {
        Statement memory statement = _statement(id);
        vm.prank(worker);
        dispute = disputes.challenge{value: coin}(id, statement, segment, owner, SALT);
        positions[dispute] = keccak256(abi.encode(segment, 0, 0));
    }

    /// @notice The coin that a challenge needs. Gas is free until a test sets its price.
    function prepayment() public view returns (uint256) {
        return disputes.DEFENCE_GAS() * Math.max(tx.gasprice, block.basefee);
    }

    /// @param rank Which of the `witnesses` the referee should be given. No move is accepted if it got another,
    /// or a seed that is not the attester's own.
    function challengeAttestation(ClaimId id, address challenger, uint256 segment, uint256 rank, uint256 witnesses)
        external
        returns (uint256)
    {
        (Statement memory statement, bytes32[] memory roots) = (_statement(id), _roots(id, "witness", witnesses));
        bytes32 seed = keccak256(abi.encode(auditOf(id).seed, auditOf(id).verifier, segment));
        positions[disputes.disputeCount() + 1] = keccak256(abi.encode(segment, roots[rank], seed));
        uint256 coin = prepayment();
        vm.prank(challenger);
        return disputes.challengeAttestation{value: coin}(id, statement, segment, roots, challenger, SALT);
    }

    function open(uint256 dispute, address worker, Verdict verdict) public {
        vm.prank(worker, worker);
        disputes.open(dispute, _advance(dispute), abi.encode(verdict));
    }

    function pick(uint256 dispute, address worker, uint256 child) external {
        vm.prank(worker);
        disputes.pick(dispute, _advance(dispute), child);
    }

    function convict(ClaimId id) external {
        open(challenge(id, FINDER, 0), attemptOf(id).solver, Verdict.Wrong);
    }

    function _bid(uint32 task, uint64 missing)
        private
        view
        returns (Inputs.Bid memory bid, Edge[] memory edges, bytes32[] memory roots, uint64 presence)
    {
        (bid.job, bid.task, bid.proof) = (job, _task(task), PlainMerkle.prove(_leaves(), task, task));
        uint256 count = bid.task.inputs.length;
        (bid.parentOutputs, edges, roots) = (new bytes32[][](count), new Edge[](count), new bytes32[](count));
        for (uint256 i; i < count; ++i) {
            Input input = bid.task.inputs[i];
            roots[i] = bid.task.roots[i];
            if ((missing >> i) & 1 == 1) continue;
            presence |= uint64(2 ** i);
            if (input.origin() == Origin.Bound) roots[i] = _boundRoot(input.source());
            if (input.origin() != Origin.Output) continue;

            ClaimId parent = market.latest(job, input.source());
            bid.parentOutputs[i] = _roots(parent, "output", 2);
            roots[i] = bid.parentOutputs[i][input.output()];
            uint256 flags =
                (input.need() == Need.Optional ? 2 : 0) | (input.isTolerated() && input.need() != Need.Carry ? 1 : 0);
            edges[i] = Edge.wrap(ClaimId.unwrap(parent) << 2 | flags);
        }
        bid.rate = market.termsOf(job).rate;
        bid.expected = bytes27(keccak256(abi.encode(bid.task.recipe, keccak256(abi.encodePacked(roots)), presence)));
    }

    function _statement(ClaimId id) private view returns (Statement memory statement) {
        Memo storage memo = _memos[id];
        (statement.recipe, statement.inputs, statement.presence) =
        (_tasks[memo.task].recipe, memo.inputs, memo.presence);
        statement.checkpoints = _roots(id, "checkpoint", _tasks[memo.task].segments - 1);
        statement.outputs = _roots(id, "output", _tasks[memo.task].outputs);
    }

    function _advance(uint256 dispute) private returns (bytes memory position) {
        position = abi.encode(positions[dispute]);
        positions[dispute] = keccak256(position);
    }

    function _boundRoot(uint32 slot) private pure returns (bytes32) {
        return keccak256(abi.encode(slot));
    }

    function _roots(ClaimId id, bytes32 kind, uint256 count) private pure returns (bytes32[] memory roots) {
        roots = new bytes32[](count);
        for (uint256 i; i < count; ++i) {
            roots[i] = keccak256(abi.encode(id, kind, i));
        }
    }
}
