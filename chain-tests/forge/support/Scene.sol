// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Inputs} from "../../../contracts/Inputs.sol";
import {
    Attempt,
    ClaimId,
    Collateral,
    Edge,
    Entry,
    Input,
    Need,
    Origin,
    Status,
    Terms,
    claimId
} from "../../../contracts/Types.sol";
import {IGate} from "../../../contracts/interfaces/IGate.sol";
import {Statement, Verdict} from "../../../contracts/interfaces/IReferee.sol";
import {DType} from "../../../contracts/referee/Isa.sol";
import {time, vm} from "./Checks.sol";
import {Deployment} from "./Deployment.sol";
import {ScriptedReferee} from "./Fakes.sol";
import {PlainMerkle} from "./PlainMerkle.sol";
import {Planner} from "./Planner.sol";
import "./Values.sol";

/// @notice Each party's moves in a deployment, with what a node would remember between them.
/// @dev Tests call it and do not inherit it, so that its encoders are compiled once.
contract Scene is Deployment, Planner {
    struct Memo {
        uint32 leaf;
        uint64 presence;
        address solver;
        uint96 rate;
        /// @dev The attempt whose roots it claims: itself, unless it is an appeal, or a rerun that matches.
        ClaimId like;
        /// @dev These three are zero for one that began with a lease.
        uint256 facts;
        bytes25 statement;
        bytes32 details;
        bytes32[] inputs;
        Edge[] edges;
    }

    struct Offer {
        uint32 task;
        address owner;
        /// @dev The inputs that the bid expects to be defaults. It reverts if the market disagrees.
        uint64 missing;
        bool restart;
        /// @dev Zero for the job's own.
        uint96 rate;
        /// @dev Unless zero, an attempt that the bid names in place of its task's last.
        ClaimId stale;
    }

    /// @dev A bid, and what the market should make of it.
    struct Draft {
        Inputs.Bid bid;
        Edge[] edges;
        bytes32[] roots;
        uint64 presence;
    }

    Terms private _terms;
    mapping(ClaimId => Memo) private _memos;
    mapping(uint256 job => mapping(address solver => mapping(uint256 sequence => ClaimId))) private _claims;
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

    function setRedoTasks(uint16 redoTasks) external {
        _terms.redoTasks = redoTasks;
    }

    function setDrawPeriod(uint16 drawPeriod) external {
        _terms.drawPeriod = drawPeriod;
    }

    function setRule(uint24 head, uint24 period, uint24 repeats) external {
        (_terms.head, _terms.period, _terms.repeats) = (head, period, repeats);
    }

    function setResults(uint24 results, uint96 keepPay, uint32 keep, bytes32 layoutRoot) external {
        (_terms.results, _terms.keepPay, _terms.keep, _terms.layoutRoot) = (results, keepPay, keep, layoutRoot);
    }

    function terms() public view returns (Terms memory draft) {
        draft = _terms;
        (draft.plan, draft.deadline) = (_planRoot(), uint40(time() + LIFETIME));
        draft.tasks = uint24(_tasks.length) + draft.repeats * draft.period;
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

    /// @notice The root of a list of one tensor: an i32 with no dimensions.
    function counterRoot(uint24 repeat) public pure returns (bytes32) {
        bytes32 chunk =
            sha256(abi.encodePacked(hex"00", uint8(repeat), uint8(repeat >> 8), uint8(repeat >> 16), hex"00"));
        return
            sha256(abi.encodePacked(hex"02", uint64(1), sha256(abi.encodePacked(hex"03", DType.I32, hex"00", chunk))));
    }

    // Solvers

    function lease(uint32 task, address solver) public returns (ClaimId) {
        return leaseAs(solver, task, solver, 0, false);
    }

    function leaseAs(address worker, uint32 task, address owner, uint64 missing, bool restart)
        public
        returns (ClaimId id)
    {
        Draft memory draft = _draft(Offer(task, owner, missing, restart, 0, ClaimId.wrap(0)));
        vm.prank(worker);
        id = market.lease(draft.bid);
        _remember(id, draft);
    }

    function bidFor(uint32 task, uint64 missing) external view returns (Inputs.Bid memory) {
        return _draft(Offer(task, address(0), missing, false, 0, ClaimId.wrap(0))).bid;
    }

    function bidOf(Offer calldata offer) external view returns (Inputs.Bid memory) {
        return _draft(offer).bid;
    }

    function claim(ClaimId id) public {
        Attempt memory attempt = attemptOf(id);
        claimAs(attempt.solver, id, attempt.segments - 1, attempt.outputs);
    }

    function claimAs(address worker, ClaimId id, uint256 checkpoints, uint256 outputs) public {
        vm.prank(worker);
        market.claim(id, _roots(id, "checkpoint", checkpoints), _roots(id, "output", outputs), "update");
        _queue(id);
    }

    /// @notice A lease, and then its claim.
    function solve(uint32 task, address solver) external returns (ClaimId id) {
        claim(id = lease(task, solver));
    }

    /// @notice Runs a claim's task again, to the same roots.
    function rerunAlike(ClaimId first, address solver) external returns (ClaimId id) {
        id = lease(first.taskOf(), solver);
        _memos[id].like = first;
        claim(id);
    }

    /// @notice A claim with no lease.
    function pack(uint32 task, address solver) external returns (ClaimId) {
        return packAs(solver, Offer(task, solver, 0, false, 0, ClaimId.wrap(0)));
    }

    function packAs(address worker, Offer memory offer) public returns (ClaimId id) {
        Draft memory draft = _draft(offer);
        id = claimId(job, offer.task, 1);
        bytes32[] memory checkpoints = _roots(id, "checkpoint", draft.bid.task.segments - 1);
        bytes32[] memory outputs = _roots(id, "output", draft.bid.task.outputs);
        vm.prank(worker);
        id = market.solve(draft.bid, checkpoints, outputs, "update");

        Memo storage memo = _remember(id, draft);
        memo.facts = _factsOf(draft.bid);
        memo.statement = bytes25(keccak256(abi.encode(draft.bid.expected, checkpoints, outputs)));
        bytes20 edges = bytes20(keccak256(abi.encodePacked(memo.edges)));
        memo.details = keccak256(abi.encode(memo.facts, memo.statement, edges));
        _queue(id);
    }

    function solverOf(ClaimId id) public view returns (address) {
        return _memos[id].solver;
    }

    function rateOf(ClaimId id) external view returns (uint256) {
        return _memos[id].rate;
    }

    function entryOf(ClaimId id) public view returns (Entry memory) {
        Memo storage memo = _memos[id];
        bytes32 outputs = keccak256(abi.encodePacked(_outputsOf(id)));
        return Entry(id, memo.solver, memo.facts, memo.statement, outputs, memo.edges);
    }

    /// @notice An attempt as a child's bid shows it.
    function shown(ClaimId id) public view returns (bytes32[] memory words) {
        bytes32[] memory outputs = _outputsOf(id);
        words = new bytes32[](outputs.length + 2);
        for (uint256 i; i < outputs.length; ++i) {
            words[i] = outputs[i];
        }
        // An appeal keeps the digest of the claim that it backs.
        words[outputs.length] = bytes32(uint256(uint160(solverOf(id.onAppeal(0)))));
        words[outputs.length + 1] = _memos[id].details;
    }

    function unpack(ClaimId id) public {
        market.unpack(entryOf(id));
    }

    function expire(ClaimId id, address caller) external {
        vm.prank(caller);
        market.expire(id, _memos[id].edges);
    }

    function review(ClaimId id) external {
        market.review(_only(id));
    }

    function reviewAll(ClaimId[] calldata ids) external {
        market.review(_entriesOf(ids));
    }

    function release(ClaimId id) external {
        market.release(id, _memos[id].edges, shown(id));
    }

    function forfeit(ClaimId id) external {
        market.forfeit(_only(id));
    }

    function appeal(ClaimId id, address owner) external returns (ClaimId appealed) {
        vm.prank(owner);
        appealed = market.appeal(id, owner, "appeal");
        _memos[appealed] = _memos[id];
        _memos[appealed].solver = owner;
        _queue(appealed);
    }

    /// @notice Lets the time to appeal run out, and affirms the conviction.
    function affirm(ClaimId id) external {
        vm.warp(Math.max(time(), market.appeals(id).until + 1));
        market.affirm(id);
    }

    function clear(ClaimId id) public {
        market.clear(_only(id));
    }

    /// @notice Clears all that its solver claimed before it.
    function clearBefore(ClaimId id) public {
        uint256 end = isPacked(id) ? uint24(_memos[id].facts >> 32) : attemptOf(id).sequence;
        Collateral memory collateral = market.collateralOf(id.jobOf(), solverOf(id));
        for (uint256 sequence = collateral.cleared + 1; sequence < end && !collateral.isConvicted; ++sequence) {
            clear(_claims[id.jobOf()][solverOf(id)][sequence]);
        }
    }

    function settle(ClaimId id) public {
        market.settle(_only(id));
    }

    function settleAll(ClaimId[] calldata ids) external {
        market.settle(_entriesOf(ids));
    }

    /// @notice Settles an entry that a test may have changed.
    function settleAs(Entry calldata entry) external {
        Entry[] memory entries = new Entry[](1);
        entries[0] = entry;
        market.settle(entries);
    }

    /// @notice Takes a claim that chance spares through its draw and its window, and settles it. A packed claim needs
    /// only its seed, and an appeal has no audit.
    function ripen(ClaimId id) external {
        if (isPacked(id)) publish(id, 0);
        else if (!id.isAppeal()) draw(id, 0);
        ripenDrawn(id);
    }

    /// @dev The rerun of a dropped claim has an audit of every segment on the way.
    function ripenDrawn(ClaimId id) public {
        address verifier = auditOf(id).verifier;
        if (verifier != address(0)) attest(id, verifier, attemptOf(id).segments);
        vm.warp(Math.max(time() + _terms.window, deadline(id)) + 1);
        if (verifier != address(0)) audits.conclude(id);
        clearBefore(id);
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

    function leave(address verifier) external {
        vm.prank(verifier);
        audits.vacate(job, verifier);
    }

    function resign(address verifier) external {
        vm.prank(verifier);
        audits.resign(job, verifier);
    }

    /// @notice Publishes the claim's round, with a seed made from `luck`, and draws. No time passes.
    function draw(ClaimId id, uint256 luck) public {
        publish(id, luck);
        draw(id);
    }

    /// @notice Draws with whatever the beacon has.
    function draw(ClaimId id) public {
        audits.draw(entryOf(id));
    }

    function publish(ClaimId id, uint256 luck) public {
        beacon.set(roundOf(id), keccak256(abi.encode(luck)));
    }

    /// @notice Draws once the claim's round is an audit time late.
    function missSeed(ClaimId id) external {
        beacon.set(roundOf(id), 0);
        vm.warp(Math.max(time(), roundOf(id) + market.termsOf(id.jobOf()).auditTime + 1));
        draw(id);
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
        unpack(id);
        uint256[] memory weights = audits.jurors(id.jobOf(), attemptOf(id).roster);
        for (uint256 i; i < weights.length && attemptOf(id).status != Status.Dropped; ++i) {
            (address owner,,,,,,) = audits.seats(id.jobOf(), audits.indexAt(id.jobOf(), i, attemptOf(id).roster));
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
        unpack(id);
        open(challenge(id, FINDER, 0), attemptOf(id).solver, Verdict.Wrong);
    }

    function _draft(Offer memory offer) private view returns (Draft memory draft) {
        (Inputs.Bid memory bid, Terms memory posted) = (draft.bid, market.termsOf(job));
        if (posted.period != 0 && offer.task >= posted.head) {
            bid.repeat = uint24(Math.min((offer.task - posted.head) / posted.period, posted.repeats));
        }
        uint32 leaf = offer.task - bid.repeat * posted.period;
        (bid.job, bid.task, bid.proof) = (job, _task(leaf), PlainMerkle.prove(_leaves(), leaf, leaf));
        (bid.owner, bid.restart, bid.rate) = (offer.owner, offer.restart, offer.rate == 0 ? posted.rate : offer.rate);
        uint256 count = bid.task.inputs.length;
        (bid.parents, draft.edges, draft.roots) = (new bytes32[][](count), new Edge[](count), new bytes32[](count));
        for (uint256 i; i < count; ++i) {
            _resolve(draft, offer, i, offer.task - leaf);
        }
        bytes32 inputs = keccak256(abi.encodePacked(draft.roots));
        bid.expected = bytes25(keccak256(abi.encode(bid.task.recipe, inputs, draft.presence)));
    }

    function _resolve(Draft memory draft, Offer memory offer, uint256 i, uint32 shift) private view {
        (Input input, bool isMissing) = (draft.bid.task.inputs[i], (offer.missing >> i) & 1 == 1);
        draft.roots[i] = draft.bid.task.roots[i];
        if (isMissing && input.need() != Need.Carry) return;
        ClaimId parent;
        if (input.origin() == Origin.Output) {
            parent = _show(draft, offer, i, input.source() + (input.moves() ? shift : 0));
        }
        if (isMissing) return;
        draft.presence |= uint64(2 ** i);
        if (input.origin() == Origin.Bound) draft.roots[i] = _boundRoot(input.source());
        if (input.origin() == Origin.Counter) draft.roots[i] = counterRoot(draft.bid.repeat);
        if (input.origin() != Origin.Output) return;

        draft.roots[i] = draft.bid.parents[i][input.output()];
        uint256 flags = input.need() == Need.Optional ? 2 : 0;
        if (input.isTolerated() && input.need() != Need.Carry) flags |= 1;
        draft.edges[i] = Edge.wrap(ClaimId.unwrap(parent) << 2 | flags);
    }

    function _show(Draft memory draft, Offer memory offer, uint256 i, uint32 task) private view returns (ClaimId id) {
        bool isStale = ClaimId.unwrap(offer.stale) != 0 && offer.stale.taskOf() == task;
        id = isStale ? offer.stale : market.latest(job, task);
        bytes32[] memory words = draft.bid.parents[i] = shown(id);
        if (isStale) words[words.length - 2] |= bytes32(uint256(id.attemptNumber()) << 160);
    }

    function _remember(ClaimId id, Draft memory draft) private returns (Memo storage memo) {
        memo = _memos[id];
        (memo.leaf, memo.presence, memo.inputs) = (draft.bid.task.index, draft.presence, draft.roots);
        (memo.solver, memo.rate, memo.like) = (draft.bid.owner, draft.bid.rate, id);
        for (uint256 i; i < draft.edges.length; ++i) {
            if (Edge.unwrap(draft.edges[i]) != 0) memo.edges.push(draft.edges[i]);
        }
    }

    /// @dev Notes the claim that has just been made as its solver's last.
    function _queue(ClaimId id) private {
        _claims[id.jobOf()][solverOf(id)][market.collateralOf(id.jobOf(), solverOf(id)).claimed] = id;
    }

    /// @dev Of the attempt that this bid has just begun.
    function _factsOf(Inputs.Bid memory bid) private view returns (uint256 facts) {
        Collateral memory collateral = market.collateralOf(job, bid.owner);
        facts = uint256(bid.task.work) << 48 | bid.task.exposure;
        facts = (facts << 32 | market.jobs(job).roster) << 24 | collateral.claimed;
        facts = ((facts << 16 | bid.task.segments) << 8 | bid.task.outputs) << 8 | collateral.raises;
    }

    function _only(ClaimId id) private view returns (Entry[] memory entries) {
        entries = new Entry[](1);
        entries[0] = entryOf(id);
    }

    function _entriesOf(ClaimId[] calldata ids) private view returns (Entry[] memory entries) {
        entries = new Entry[](ids.length);
        for (uint256 i; i < ids.length; ++i) {
            entries[i] = entryOf(ids[i]);
        }
    }

    function _outputsOf(ClaimId id) private view returns (bytes32[] memory) {
        return _roots(id, "output", _tasks[_memos[id].leaf].outputs);
    }

    function _statement(ClaimId id) private view returns (Statement memory statement) {
        Memo storage memo = _memos[id];
        (statement.recipe, statement.inputs, statement.presence) =
        (_tasks[memo.leaf].recipe, memo.inputs, memo.presence);
        statement.checkpoints = _roots(id, "checkpoint", _tasks[memo.leaf].segments - 1);
        statement.outputs = _outputsOf(id);
    }

    function _advance(uint256 dispute) private returns (bytes memory position) {
        position = abi.encode(positions[dispute]);
        positions[dispute] = keccak256(position);
    }

    function _boundRoot(uint32 slot) private pure returns (bytes32) {
        return keccak256(abi.encode(slot));
    }

    function _roots(ClaimId id, bytes32 kind, uint256 count) private view returns (bytes32[] memory roots) {
        if (ClaimId.unwrap(_memos[id].like) != 0) id = _memos[id].like;
        roots = new bytes32[](count);
        for (uint256 i; i < count; ++i) {
            roots[i] = keccak256(abi.encode(id, kind, i));
        }
    }
}
