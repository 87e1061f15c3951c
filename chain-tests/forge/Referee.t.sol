// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Statement, Verdict, Witness} from "../../contracts/interfaces/IReferee.sol";
import {Merkle} from "../../contracts/libraries/Merkle.sol";
import {Commitments, OperandProof} from "../../contracts/referee/Evidence.sol";
import {DType, Isa, Op, Source} from "../../contracts/referee/Isa.sol";
import {Referee} from "../../contracts/referee/Referee.sol";
import {Roots} from "../../contracts/referee/Roots.sol";
import {deployed, eq, refuses} from "./support/Checks.sol";

/// @dev Each way that the real referee refuses a move. Every step of the program here counts [0, 1] into its trace,
/// and adds five to that for its one bundle. Its verdicts on each primitive are tested from Python.
contract RefereeTest {
    bytes private constant PAIR = hex"02010000000000000002"; // i32[2]
    bytes private constant COUNTED = hex"0000000001000000";
    bytes private constant RIGHT = hex"0500000006000000";
    bytes private constant WRONG = hex"0500000007000000";

    // The defender's openings, in order.
    uint256 private constant STEPS = 0;
    uint256 private constant STEP = 1;
    uint256 private constant LIST = 2;
    uint256 private constant TENSOR = 3;
    uint256 private constant CHUNK = 4;
    uint256 private constant ELEMENT = 5;

    Referee private referee;
    bytes private position;
    bytes private claimed = RIGHT;

    function setUp() external {
        referee = Referee(deployed("Referee", ""));
    }

    function test_Promise1_TheRefereeUpholdsARightElement() external {
        _reach(ELEMENT);
        _rules(Verdict.Right);
    }

    function test_Promise2_TheRefereeConvictsAWrongElement() external {
        claimed = WRONG;
        _reach(ELEMENT);
        _rules(Verdict.Wrong);
    }

    function test_OnlyASegmentWithStepsIsDisputed() external {
        refuses(Referee.NoSuchSegment.selector);
        this.start(2, 0, 0, 1, false);
        refuses(Referee.NoSuchSegment.selector);
        this.start(2, 0, 2, 0, false);
    }

    function test_TheChallengerPicksOnlyAChildThatIsThere() external {
        uint8[5] memory children = [2, 2, 1, 1, 2];
        for (uint256 phase; phase < ELEMENT; ++phase) {
            _reach(phase);
            _open(this.opening(phase, claimed));
            refuses(Referee.NoSuchChild.selector);
            referee.pick(position, children[phase]);
        }
    }

    function test_Attack_FalseCheckpoint_TheHonestTraceOpensNothingOfAFalseClaim() external {
        claimed = WRONG;
        for (uint256 phase = STEP; phase <= CHUNK; ++phase) {
            _reach(phase);
            _refusesOpening(this.opening(phase, RIGHT));
        }
    }

    function test_Attack_FalseCheckpoint_TheContractDerivesEveryShape() external {
        _reach(STEPS);
        _refusesOpening(abi.encode(new bytes32[](2)));

        // Claims that commit to the wrong number of bundles, or of bytes, and open to what they committed to.
        _reach(STEP, new bytes32[](0));
        _refusesOpening(_stepOpening(0, _one(_list(COUNTED))));
        claimed = bytes.concat(RIGHT, hex"00");
        _reach(CHUNK);
        _refusesOpening(claimed);

        // A pair of children has a top too, which is not the one tensor that the program has here.
        bytes32[] memory pair = new bytes32[](2);
        bytes32 bundle = Roots.list(1, Merkle.fold(pair));
        _reach(STEP, _one(bundle));
        _open(_stepOpening(0, _two(_list(COUNTED), bundle)));
        position = referee.pick(position, 1);
        _refusesOpening(abi.encode(pair));
    }

    function test_Attack_FalseCheckpoint_TheDefenderChoosesNeitherProgramNorInstruction() external {
        _reach(STEP);
        _refusesOpening(_stepOpening("another", _two(_list(COUNTED), _list(RIGHT))));
        _reach(TENSOR);
        _refusesOpening(abi.encode(_add(Op.Sub, DType.I32), _one(Merkle.leaf(_iota())), _one(Merkle.leaf(RIGHT))));
    }

    function test_Attack_NoPreimage_ABadOperandProofRevertsAndIsNeverAVerdict() external {
        claimed = WRONG;
        _reach(ELEMENT);
        for (uint256 fault; fault < 3; ++fault) {
            OperandProof[] memory proofs = _proofs(COUNTED);
            if (fault == 0) proofs[0].chunks = hex"0000000002000000";
            else if (fault == 1) proofs[0].tensors = 2;
            else proofs[0].chunkPath = _one(0);
            refuses(Merkle.BadProof.selector);
            referee.open(position, abi.encode(proofs));
        }
    }

    /// @dev Each proof does climb to the trace's root, so only the check in question can refuse it.
    function test_AnOperandIsReadOnlyAsItsTypeAndWithinItsLength() external {
        OperandProof[] memory proofs = _proofs(COUNTED);
        Commitments memory roots = Commitments(_list(COUNTED), 0, 0);
        refuses(Merkle.BadProof.selector);
        referee.recompute(_add(Op.Add, DType.F32), 1, roots, proofs);

        (proofs[0].spec, proofs[0].chunks) = (hex"02010000000000000001", hex"00000000");
        roots.trace = Roots.list(1, Roots.tensor(proofs[0].spec, Merkle.leaf(proofs[0].chunks)));
        _refusesToAdd(Merkle.BadProof.selector, roots, proofs);
        proofs[0].spec = PAIR;
        roots.trace = _list(proofs[0].chunks);
        _refusesToAdd(Merkle.BadProof.selector, roots, proofs);
    }

    function test_AListsLengthCannotWrapRound() external {
        OperandProof[] memory proofs = _proofs(COUNTED);
        (proofs[0].tensors, proofs[0].tensorPath) = (2 ** 64 + 1, new bytes32[](65));
        bytes32 top = Merkle.climb(_tensor(COUNTED), 0, proofs[0].tensors, proofs[0].tensorPath);
        _refusesToAdd(Merkle.BadProof.selector, Commitments(Roots.list(1, top), 0, 0), proofs);
    }

    function test_AMalformedInstructionOrSpecIsRefused() external {
        (Commitments memory roots, OperandProof[] memory proofs) = (Commitments(_list(COUNTED), 0, 0), _proofs(COUNTED));
        bytes memory xorOfFloats = bytes.concat(_head(Op.Xor, 1), _operand(Source.Literal, DType.F32, 0, 0));
        bytes[4] memory instructions = [PAIR, bytes.concat(_iota(), hex"00"), _add(Op.Sqrt, DType.I32), xorOfFloats];
        for (uint256 i; i < instructions.length; ++i) {
            refuses(Isa.Malformed.selector);
            referee.recompute(instructions[i], 1, roots, proofs);
        }
        proofs[0].spec = bytes.concat(PAIR, hex"00");
        _refusesToAdd(Isa.Malformed.selector, roots, proofs);
    }

    /// @dev A stage of three steps and a closing stage of one, attested with a witness that is in no trace.
    function test_Promise5_AWitnessIsDueAtTheLastStepOfTheLongestStage() external {
        bytes32[] memory states = new bytes32[](3);
        states[0] = states[1] = states[2] = Roots.list(_one(_list(RIGHT)));
        for (uint256 step; step < 4; ++step) {
            this.start(3, 1, 0, 0, true);
            _open(abi.encode(states));
            position = referee.pick(position, step);
            if (step == 2) _refusesOpening(this.opening(STEP, RIGHT));
            else _open(this.opening(STEP, RIGHT));
        }
    }

    // External, so that each is compiled once and a revert inside can be expected.

    function start(uint64 steps, uint64 closing, uint256 checkpoints, uint256 segment, bool isAttested) external {
        _start(steps, closing, checkpoints, segment, isAttested, _one(_list(claimed)));
    }

    /// @notice The opening of a defender who says that the bundle holds `data`.
    function opening(uint256 phase, bytes memory data) external pure returns (bytes memory) {
        if (phase == STEPS) return abi.encode(_one(Roots.list(_one(_list(RIGHT)))));
        if (phase == STEP) return _stepOpening(0, _two(_list(COUNTED), _list(data)));
        if (phase == LIST) return abi.encode(_one(_tensor(data)));
        if (phase == CHUNK) return data;
        if (phase == ELEMENT) return abi.encode(_proofs(COUNTED));
        return abi.encode(_add(Op.Add, DType.I32), _one(Merkle.leaf(_iota())), _one(Merkle.leaf(data)));
    }

    function _start(
        uint64 steps,
        uint64 closing,
        uint256 checkpoints,
        uint256 segment,
        bool isAttested,
        bytes32[] memory outputs
    ) private {
        Referee.Stage[] memory stages = new Referee.Stage[](2);
        bytes32 program = Roots.program(0, _code(), _sizes());
        (stages[0], stages[1]) = (Referee.Stage(program, steps), Referee.Stage(program, closing));
        Statement memory statement = Statement(abi.encode(stages), _one(0), 1, new bytes32[](checkpoints), outputs);
        position = referee.start(statement, segment, Witness(isAttested, 0, "a guess"));
    }

    function _reach(uint256 phase) private {
        _reach(phase, _one(_list(claimed)));
    }

    /// @dev Plays towards the second element of the second step's bundle, until `phase` is the next to open.
    function _reach(uint256 phase, bytes32[] memory outputs) private {
        _start(2, 0, 0, 0, false, outputs);
        for (uint256 done; done < phase; ++done) {
            _open(this.opening(done, claimed));
            position = referee.pick(position, done == LIST || done == TENSOR ? 0 : 1);
        }
    }

    function _open(bytes memory move) private returns (Verdict verdict) {
        (position, verdict) = referee.open(position, move);
    }

    function _rules(Verdict verdict) private {
        eq(uint256(_open(this.opening(ELEMENT, claimed))), uint256(verdict));
    }

    function _refusesOpening(bytes memory move) private {
        refuses(Referee.WrongOpening.selector);
        referee.open(position, move);
    }

    function _refusesToAdd(bytes4 refusal, Commitments memory roots, OperandProof[] memory proofs) private {
        bytes memory instruction = _add(Op.Add, DType.I32);
        refuses(refusal);
        referee.recompute(instruction, 1, roots, proofs);
    }

    function _stepOpening(bytes32 signature, bytes32[] memory lists) private pure returns (bytes memory) {
        return abi.encode(signature, _code(), _sizes(), lists, new bytes32[](0));
    }

    function _proofs(bytes memory data) private pure returns (OperandProof[] memory proofs) {
        proofs = new OperandProof[](2);
        (proofs[0].spec, proofs[0].chunks, proofs[0].tensors) = (PAIR, data, 1);
    }

    function _code() private pure returns (bytes32) {
        return Merkle.fold(_two(Merkle.leaf(_iota()), Merkle.leaf(_add(Op.Add, DType.I32))));
    }

    function _sizes() private pure returns (uint256[] memory sizes) {
        sizes = new uint256[](2);
        sizes[0] = sizes[1] = 1;
    }

    function _iota() private pure returns (bytes memory) {
        return _head(Op.Iota, 0);
    }

    function _add(Op op, DType dtype) private pure returns (bytes memory) {
        return bytes.concat(_head(op, 2), _operand(Source.Trace, dtype, 0, 1), _operand(Source.Literal, dtype, 5, 0));
    }

    function _head(Op op, uint8 operands) private pure returns (bytes memory) {
        return abi.encodePacked(PAIR, op, operands, uint8(0), uint128(0));
    }

    function _operand(Source source, DType dtype, uint64 offset, uint64 stride) private pure returns (bytes memory) {
        return abi.encodePacked(source, dtype, uint40(0), offset, stride);
    }

    function _tensor(bytes memory data) private pure returns (bytes32) {
        return Roots.tensor(PAIR, Merkle.leaf(data));
    }

    function _list(bytes memory data) private pure returns (bytes32) {
        return Roots.list(1, _tensor(data));
    }

    function _one(bytes32 root) private pure returns (bytes32[] memory roots) {
        roots = new bytes32[](1);
        roots[0] = root;
    }

    function _two(bytes32 first, bytes32 second) private pure returns (bytes32[] memory roots) {
        roots = new bytes32[](2);
        (roots[0], roots[1]) = (first, second);
    }
}
