// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../../contracts/Audits.sol";
import {Disputes} from "../../../contracts/Disputes.sol";
import {Market} from "../../../contracts/Market.sol";
import {Token} from "../../../contracts/Token.sol";
import {Attempt, ClaimId, Edge, Input, Need, Origin, Terms, claimId} from "../../../contracts/Types.sol";
import {Vault} from "../../../contracts/Vault.sol";
import {IGate} from "../../../contracts/interfaces/IGate.sol";
import {Statement, Verdict} from "../../../contracts/interfaces/IReferee.sol";
import {time, vm, wait} from "./Checks.sol";
import {ScriptedReferee} from "./Fakes.sol";
import {PlainMerkle} from "./PlainMerkle.sol";
import {Planner} from "./Planner.sol";
import "./Values.sol";

/// @notice A deployment, and each party's moves in it with what a node would remember between them.
/// @dev Tests call it and do not inherit it, so that its encoders are compiled once.
contract Scene is Planner {
    struct Memo {
        uint32 task;
        uint64 presence;
        bytes32[] inputs;
        Edge[] edges;
    }

    Token public token;
    Vault public vault;
    Market public market;
    Audits public audits;
    Disputes public disputes;

    /// @notice The job that leases go to.
    uint256 public job;
    Terms private _terms;
    mapping(ClaimId => Memo) private _memos;
    mapping(uint256 dispute => bytes32) public positions;

    constructor() {
        vm.warp(1_000_000);
        token = Token(vm.deployCode("Token.sol:Token", abi.encode(this, 100 * STAKED)));
        uint256 nonce = vm.getNonce(address(this));
        vault = Vault(vm.computeCreateAddress(address(this), nonce));
        market = Market(vm.computeCreateAddress(address(this), nonce + 1));
        audits = Audits(vm.computeCreateAddress(address(this), nonce + 2));
        disputes = Disputes(vm.computeCreateAddress(address(this), nonce + 3));
        vm.deployCode("Vault.sol:Vault", abi.encode(token, EXIT_DELAY, market, audits, disputes));
        vm.deployCode("Market.sol:Market", abi.encode(vault, audits, disputes, MIN_PERIOD));
        vm.deployCode("Audits.sol:Audits", abi.encode(vault, market, disputes));
        vm.deployCode("Disputes.sol:Disputes", abi.encode(vault, market, audits, MOVE_TIME));

        _terms.referee = ScriptedReferee(vm.deployCode("Fakes.sol:ScriptedReferee", ""));
        (_terms.rate, _terms.bond, _terms.verifierStake) = (RATE, GAS_BOND, SEAT);
        (_terms.window, _terms.clock, _terms.auditTime) = (WINDOW, CLOCK, AUDIT_TIME);
        (_terms.auditSegments, _terms.minVerifiers) = (1, 1);
        for (uint160 account = uint160(BUILDER); account <= uint160(FINDER); ++account) {
            endow(address(account));
        }
    }

    /// @notice Gives `account` a stake, and as much again in tokens.
    function endow(address account) public {
        token.transfer(account, 2 * STAKED);
        vm.prank(account);
        token.approve(address(vault), type(uint256).max);
        vm.prank(account);
        vault.stake(STAKED);
    }

    // The builder

    function setAudits(uint16 rate, uint16 segments, uint16 minVerifiers) external {
        (_terms.auditRate, _terms.auditSegments, _terms.minVerifiers) = (rate, segments, minVerifiers);
    }

    function setBond(uint96 bond) external {
        _terms.bond = bond;
    }

    function setGate(IGate gate) external {
        _terms.gate = gate;
    }

    function terms() public view returns (Terms memory draft) {
        draft = _terms;
        (draft.plan, draft.tasks, draft.deadline) = (_planRoot(), uint32(_tasks.length), uint40(time() + LIFETIME));
    }

    function post(uint128 amount) public returns (uint256) {
        Terms memory draft = terms();
        vm.prank(BUILDER);
        return job = market.post(draft, amount, "plan");
    }

    /// @notice Posts the plan and seats one verifier, so that leasing can begin.
    function start() external {
        post(ESCROW);
        enlist(VERIFIER, SEAT);
    }

    function select(uint256 job_) external {
        job = job_;
    }

    function bind(uint32 slot) external {
        vm.prank(BUILDER);
        market.bind(job, slot, _boundRoot(slot), "data");
    }

    function close() external {
        vm.prank(BUILDER);
        market.close(job);
    }

    // Solvers

    function lease(uint32 task, address solver) public returns (ClaimId) {
        return leaseAs(solver, task, solver, 0, false);
    }

    /// @param absent The inputs that the bid expects to be defaults. The lease reverts if the market disagrees.
    function leaseAs(address worker, uint32 task, address owner, uint64 absent, bool restart)
        public
        returns (ClaimId id)
    {
        (Market.Bid memory bid, Edge[] memory edges, bytes32[] memory roots, uint64 presence) = _bid(task, absent);
        (bid.owner, bid.restart) = (owner, restart);
        vm.prank(worker);
        id = market.lease(bid);

        Memo storage memo = _memos[id];
        (memo.task, memo.presence, memo.inputs) = (task, presence, roots);
        for (uint256 i; i < edges.length; ++i) {
            if (ClaimId.unwrap(edges[i].parent) != 0) memo.edges.push(edges[i]);
        }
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

    function settle(ClaimId id) public {
        market.settle(id, _memos[id].edges);
    }

    /// @notice Takes an unaudited claim through its draw and its window, and settles it.
    function ripen(ClaimId id) external {
        draw(id, 0);
        wait(WINDOW + 1);
        settle(id);
    }

    // Verifiers

    function enlist(address verifier, uint96 stake) public {
        vm.prank(verifier);
        audits.enlist(job, verifier, stake);
    }

    /// @notice Mines the claim's seed block, with a hash made from `luck`, and draws.
    function draw(ClaimId id, uint256 luck) public {
        uint256 seedBlock = auditOf(id).seedBlock;
        if (vm.getBlockNumber() <= seedBlock) vm.roll(seedBlock + 1);
        vm.setBlockhash(seedBlock, keccak256(abi.encode(luck)));
        audits.draw(id);
    }

    /// @notice Lets the claim's seed expire, and draws.
    function missSeed(ClaimId id) external {
        vm.roll(vm.getBlockNumber() + 10_000);
        audits.draw(id);
    }

    function attest(ClaimId id, address worker, uint256 witnesses) external {
        vm.prank(worker);
        audits.attest(id, _roots(id, "witness", witnesses));
    }

    // Disputes

    function challenge(ClaimId id, address challenger, uint256 segment) public returns (uint256 dispute) {
        Statement memory statement = _statement(id);
        vm.prank(challenger);
        dispute = disputes.challenge(id, statement, segment);
        positions[dispute] = keccak256(abi.encode(segment, 0));
    }

    /// @param rank Which of the `witnesses` the referee should be given. No move is accepted if it got another.
    function challengeAttestation(ClaimId id, address challenger, uint256 segment, uint256 rank, uint256 witnesses)
        external
        returns (uint256 dispute)
    {
        (Statement memory statement, bytes32[] memory roots) = (_statement(id), _roots(id, "witness", witnesses));
        vm.prank(challenger);
        dispute = disputes.challengeAttestation(id, statement, segment, roots);
        positions[dispute] = keccak256(abi.encode(segment, roots[rank]));
    }

    function open(uint256 dispute, address worker, Verdict verdict) public {
        vm.prank(worker);
        disputes.open(dispute, _advance(dispute), abi.encode(verdict));
    }

    function pick(uint256 dispute, address worker, uint256 child) external {
        vm.prank(worker);
        disputes.pick(dispute, _advance(dispute), child);
    }

    function convict(ClaimId id) external {
        open(challenge(id, FINDER, 0), attemptOf(id).solver, Verdict.Wrong);
    }

    // Readings

    function attemptOf(ClaimId id) public view returns (Attempt memory) {
        return market.attemptOf(id);
    }

    function auditOf(ClaimId id) public view returns (Audits.Audit memory) {
        return abi.decode(_read(address(audits), audits.audits.selector, ClaimId.unwrap(id)), (Audits.Audit));
    }

    function disputeOf(uint256 id) public view returns (Disputes.Dispute memory) {
        return abi.decode(_read(address(disputes), disputes.disputes.selector, id), (Disputes.Dispute));
    }

    function status(ClaimId id) external view returns (uint256) {
        return uint256(attemptOf(id).status);
    }

    function standing(ClaimId id) external view returns (uint256) {
        return uint256(attemptOf(id).standing);
    }

    function deadline(ClaimId id) external view returns (uint256) {
        return attemptOf(id).deadline;
    }

    function stage(ClaimId id) external view returns (uint256) {
        return uint256(auditOf(id).stage);
    }

    function sample(ClaimId id) external view returns (uint256) {
        return auditOf(id).sample;
    }

    function drawn(ClaimId id) external view returns (address verifier) {
        (verifier,,) = audits.seats(id.jobOf(), auditOf(id).seat);
    }

    function moveDeadline(uint256 dispute) external view returns (uint256) {
        return disputeOf(dispute).deadline;
    }

    function escrow() external view returns (uint256 amount) {
        (,,,, amount,) = market.jobs(job);
    }

    function repairs() external view returns (uint256 amount) {
        (,,,,, amount) = market.jobs(job);
    }

    function free(address owner) external view returns (uint256 amount) {
        (amount,,,) = vault.stakes(owner);
    }

    function locked(address owner) external view returns (uint256 amount) {
        (, amount,,) = vault.stakes(owner);
    }

    function _bid(uint32 task, uint64 absent)
        private
        view
        returns (Market.Bid memory bid, Edge[] memory edges, bytes32[] memory roots, uint64 presence)
    {
        (bid.job, bid.task, bid.proof) = (job, _task(task), PlainMerkle.prove(_leaves(), task, task));
        uint256 count = bid.task.inputs.length;
        (bid.parentOutputs, edges, roots) = (new bytes32[][](count), new Edge[](count), new bytes32[](count));
        for (uint256 i; i < count; ++i) {
            Input memory input = bid.task.inputs[i];
            roots[i] = input.root;
            if ((absent >> i) & 1 == 1) continue;
            presence |= uint64(2 ** i);
            if (input.origin == Origin.Bound) roots[i] = _boundRoot(input.source);
            if (input.origin != Origin.Output) continue;

            (uint32 attempts,,,,) = market.progress(job, input.source);
            ClaimId parent = claimId(job, input.source, attempts);
            bid.parentOutputs[i] = _roots(parent, "output", 2);
            roots[i] = bid.parentOutputs[i][input.output];
            edges[i] = Edge(parent, input.need == Need.Optional, input.tolerant && input.need != Need.Carry);
        }
        bid.expected = keccak256(abi.encode(bid.task.recipe, roots, presence));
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

    function _read(address target, bytes4 getter, uint256 key) private view returns (bytes memory data) {
        (, data) = target.staticcall(abi.encodeWithSelector(getter, key));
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
