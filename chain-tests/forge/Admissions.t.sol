// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Admissions} from "../../contracts/Admissions.sol";
import {Leases} from "../../contracts/Leases.sol";
import {ClaimId, Status} from "../../contracts/Types.sol";
import {Role} from "../../contracts/interfaces/IGate.sol";
import {Recorder} from "./Events.t.sol";
import {deployed, eq, holds, refuses, vm} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

contract AdmissionsTest is Staged {
    bytes32 private constant COMMITMENT = "commitment";
    uint8 private constant SOLVES = 1;
    uint8 private constant VERIFIES = 2;
    uint8 private constant READS = 4;

    Admissions private gate;

    function setUp() external {
        _deploy(2);
        gate = Admissions(deployed("Admissions", abi.encode(market)));
        scene.setGate(gate);
        scene.post(ESCROW);
    }

    function test_AnyKeyEnrolsForItselfAlone() external {
        vm.prank(STRANGER);
        gate.enrol("key");
        holds(gate.publicKeys(STRANGER) == "key" && gate.publicKeys(SOLVER) == 0);
    }

    function test_EachRoleOpensOnlyItsOwnGate() external {
        for (uint8 roles; roles < 8; ++roles) {
            _admit(SOLVER, roles);
            holds(gate.admits(1, SOLVER, Role.Solver, 0) == (roles & SOLVES != 0));
            holds(gate.admits(1, SOLVER, Role.Verifier, 0) == (roles & VERIFIES != 0));
            holds(!gate.admits(2, SOLVER, Role.Solver, 0) && !gate.admits(1, RIVAL, Role.Solver, 0));
        }
    }

    function test_TheMarketSeatsOnlyAnAdmittedVerifier() external {
        _admit(VERIFIER, SOLVES | READS);
        refuses(Leases.NotAdmitted.selector, VERIFIER);
        scene.enlist(VERIFIER);
        _admit(VERIFIER, VERIFIES);
        scene.enlist(VERIFIER);
    }

    function test_ABarredSolverFinishesItsLeaseAndTakesNoOther() external {
        _admit(VERIFIER, VERIFIES);
        _admit(SOLVER, SOLVES);
        scene.enlist(VERIFIER);
        ClaimId id = scene.lease(0, SOLVER);
        _admit(SOLVER, 0);
        scene.claim(id);
        _is(id, Status.Claimed);
        refuses(Leases.NotAdmitted.selector, SOLVER);
        scene.lease(1, SOLVER);
    }

    function test_AReaderCanBeAdmittedAfterTheJobHasClosed() external {
        scene.close();
        _admit(HOLDER, READS);
        eq(gate.rolesOf(1, HOLDER), READS);
    }

    function test_OnlyItsBuilderAdmitsToAJobThatExists() external {
        refuses(Admissions.NotBuilder.selector, STRANGER);
        _call(STRANGER, 1, COMMITMENT, SOLVES, 80);
        refuses(Admissions.NotBuilder.selector, BUILDER);
        _call(BUILDER, 2, COMMITMENT, SOLVES, 80);
    }

    function test_Attack_TwoKeys_TheCommitmentNeverChanges() external {
        refuses(Admissions.WrongCommitment.selector, 0);
        _call(BUILDER, 1, 0, SOLVES, 80);
        _call(BUILDER, 1, COMMITMENT, SOLVES, 80);
        refuses(Admissions.WrongCommitment.selector, uint256(COMMITMENT));
        _call(BUILDER, 1, "another", SOLVES, 80);
    }

    function test_Attack_TakingTheKeyBack_AFirstEnvelopeStands() external {
        Recorder recorder = Recorder(address(vm));
        recorder.recordLogs();
        _call(BUILDER, 1, COMMITMENT, SOLVES, 80);
        eq(recorder.getRecordedLogs().length, 3);
        _call(BUILDER, 1, COMMITMENT, SOLVES, 80);
        Recorder.Log[] memory logs = recorder.getRecordedLogs();
        eq(logs.length, 1);
        holds(logs[0].topics[0] == Admissions.Admitted.selector);
    }

    function test_UnknownRolesAndBoxesOfAnotherSizeAreRefused() external {
        refuses(Admissions.UnknownRoles.selector, 8);
        _call(BUILDER, 1, COMMITMENT, 8, 80);
        for (uint256 size = 79; size <= 81; size += 2) {
            refuses(Admissions.BadEnvelope.selector, SOLVER);
            _call(BUILDER, 1, COMMITMENT, SOLVES, size);
        }
    }

    function _admit(address owner, uint8 roles) private {
        Admissions.Admission[] memory admissions = new Admissions.Admission[](1);
        admissions[0] = Admissions.Admission(owner, roles);
        vm.prank(BUILDER);
        gate.admit(1, COMMITMENT, admissions, new Admissions.Envelope[](0));
    }

    function _call(address caller, uint256 job, bytes32 commitment, uint8 roles, uint256 boxBytes) private {
        Admissions.Admission[] memory admissions = new Admissions.Admission[](1);
        Admissions.Envelope[] memory envelopes = new Admissions.Envelope[](1);
        admissions[0] = Admissions.Admission(SOLVER, roles);
        envelopes[0] = Admissions.Envelope(SOLVER, new bytes(boxBytes));
        vm.prank(caller);
        gate.admit(job, commitment, admissions, envelopes);
    }
}
