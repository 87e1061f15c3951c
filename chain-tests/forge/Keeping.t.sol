// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Keeping} from "../../contracts/Keeping.sol";
import {Leases} from "../../contracts/Leases.sol";
import {ClaimId} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {Role} from "../../contracts/interfaces/IGate.sol";
import {Merkle} from "../../contracts/libraries/Merkle.sol";
import {Roots} from "../../contracts/referee/Roots.sol";
import {eq, holds, isAbout, refuses, time, vm, wait} from "./support/Checks.sol";
import {FakeBeacon, ListGate} from "./support/Fakes.sol";
import {PlainMerkle} from "./support/PlainMerkle.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev The job's one task has a result of two tensors, of 2,500 and of 500 bytes. It is kept for four checks.
contract KeepingTest is Staged {
    uint32 private constant PERIOD = 28 days;
    uint256 private constant INTERVAL = 7 days;
    uint256 private constant ANSWER = BEACON_LEAD + 2 hours;
    uint256 private constant CONTEST = 6 hours;
    /// @dev Two for each second in each place, and a rest that cannot be shared out.
    uint96 private constant PAY = 6 * PERIOD + 5;
    uint64 private constant LARGE = 2500;
    uint64 private constant TOTAL = 3000;

    Keeping private keeping;
    FakeBeacon private beacon;
    ListGate private gate;
    uint256 private start;
    /// @dev Behind a gate, which copy each owner has.
    mapping(address owner => uint256) private copies;

    function setUp() external {
        _deploy(1);
        (keeping, beacon) = (scene.keeping(), scene.beacon());
        scene.setResults(1, PAY, PERIOD, Roots.list(_extentLeaves()));
    }

    // Pay

    function test_ThreeKeepersArePaidInArrearsAndTheLastAnswerRefundsTheBuilder() external {
        _finish();
        uint256 refunded = vault.credits(BUILDER);
        eq(vault.pool(), PAY);
        _joinThree();
        _hasCredit(VERIFIER, 0);
        for (uint256 check = 1; check <= 4; ++check) {
            _reach(check);
            _proveAll();
            _hasCredit(VERIFIER, 2 * (check * INTERVAL - BEACON_LEAD));
        }
        _hasCredit(RIVAL, 2 * (PERIOD - BEACON_LEAD));
        _hasCredit(BUILDER, refunded + 6 * BEACON_LEAD + 5);
        eq(vault.pool(), 0);
        _hasStake(RIVAL, STAKED, 0);
        refuses(Keeping.NotKept.selector, 1);
        keeping.end(1);
    }

    function test_AKeeperThatMissesACheckLosesOnlyItsPayAndItsPlaceGoesToAnother() external {
        _finish();
        _joinThree();
        _reach(1);
        _prove(0, VERIFIER);
        _prove(2, FINDER);
        vm.warp(start + INTERVAL + ANSWER);
        refuses(Keeping.NoPlace.selector);
        this.join(SOLVER, 0, 1);

        wait(1);
        refuses(Keeping.NotKeeper.selector);
        this.prove(1, RIVAL, 1);
        this.join(SOLVER, 0, 1);
        uint256 earned = vault.credits(SOLVER);
        _reach(2);
        _prove(1, SOLVER);
        _hasCredit(SOLVER, earned + 2 * (INTERVAL - ANSWER - 1));
        _hasCredit(RIVAL, 0);
        _hasStake(RIVAL, STAKED, 0);
    }

    function test_AStopOfAnHourCostsNothing() external {
        _finish();
        _joinThree();
        vm.warp(start + INTERVAL + BEACON_LEAD);
        refuses(Keeping.NoSeed.selector, time());
        this.prove(0, VERIFIER, 1);
        wait(1 hours + 50 minutes);
        _publish(1, 0);
        this.prove(0, VERIFIER, 1);
        _hasCredit(VERIFIER, 2 * (INTERVAL - BEACON_LEAD));
    }

    function test_ACheckIsPaidOnce() external {
        _finish();
        _joinThree();
        _reach(1);
        _prove(0, VERIFIER);
        refuses(Keeping.NoSeed.selector, start + 2 * INTERVAL + BEACON_LEAD);
        this.prove(0, VERIFIER, 1);
    }

    function test_WithNoBeaconAndNoKeeperAllThePayGoesBack() external {
        _finish();
        uint256 refunded = vault.credits(BUILDER);
        vm.warp(start + PERIOD - 1);
        refuses(Keeping.StillKept.selector);
        keeping.end(1);
        wait(1);
        refuses(Keeping.NotKept.selector, 1);
        this.join(VERIFIER, 1, 3);
        keeping.end(1);
        _hasCredit(BUILDER, refunded + PAY);
    }

    function test_TheEndWaitsForTheLastAnswer() external {
        _finish();
        _reach(3);
        this.join(VERIFIER, 1, 3);
        vm.warp(start + PERIOD + ANSWER);
        refuses(Keeping.StillKept.selector);
        keeping.end(1);
        wait(1);
        keeping.end(1);
        eq(vault.pool(), 0);
    }

    /// @dev Each step passes some time, and then each party answers or joins if its bit is set.
    function testFuzz_ThePoolPaysOutExactlyThePayWhateverKeepersDo(uint256 luck, uint32 period, uint24 pay) external {
        period %= 40 days;
        scene.setResults(1, uint96(pay) + 1, period, Roots.list(_extentLeaves()));
        _finish();
        address[4] memory parties = [SOLVER, RIVAL, VERIFIER, FINDER];
        uint256 checks = period / 8 days + 1;
        for (uint256 step; step <= 2 * checks + 1; ++step) {
            uint256 begins = start + Math.ceilDiv(uint256(period) * (step / 2), checks) + BEACON_LEAD;
            vm.warp(Math.max(time(), begins + (step % 2) * 3 hours));
            beacon.set(uint64(begins), keccak256(abi.encode(step / 2)));
            for (uint256 i; i < 4; ++i) {
                if ((luck = uint256(keccak256(abi.encode(luck)))) % 4 == 0) continue;
                Keeping.Proof memory proof = _proofFor(parties[i], uint64(begins));
                for (uint256 place; place < 3; ++place) {
                    vm.prank(parties[i]);
                    try keeping.prove(1, place, proof) {} catch {}
                }
                vm.prank(parties[i]);
                try keeping.join(1, parties[i], 0, proof, "") {} catch {}
            }
        }
        (, uint256 began,,,,) = keeping.kept(1);
        if (began != 0) keeping.end(1);
        eq(vault.pool(), 0);
        for (uint256 i = 1; i < 4; ++i) {
            vm.assertLe(vault.credits(parties[i]), (uint256(pay) + 1) / 3);
        }
    }

    // Places

    function test_ASeatTakesThePlaceOfTheSmallestOutsiderUntilTheContestEnds() external {
        _finish();
        _reach(0);
        for (uint160 i = 1; i <= 3; ++i) {
            scene.endow(address(0x100 + i), i == 2 ? 5 : STAKED * 10);
            this.join(address(0x100 + i), 0, 0);
        }
        refuses(Keeping.NoPlace.selector);
        this.join(HOLDER, 0, 0);

        wait(CONTEST);
        uint256 snapshot = vm.snapshotState();
        this.join(VERIFIER, 1, 0);
        holds(_keeperAt(1) == VERIFIER);
        vm.revertToState(snapshot);
        wait(1);
        refuses(Keeping.NoPlace.selector);
        this.join(VERIFIER, 1, 0);
    }

    function test_ACrowdOfSeatsWinsEveryPlaceOnlyAsOftenAsItsStakeAllows() external {
        scene.post(ESCROW + PAY);
        scene.enlist(VERIFIER);
        // Together they weigh as much as the one honest seat, which loses three draws in 1/2 x 5/11 x 4/10 of cases.
        for (uint160 i; i < 6; ++i) {
            scene.enlistWith(address(0x100 + i), STAKED / 6);
        }
        _settle();
        wait(BEACON_LEAD);
        uint256 losses;
        for (uint256 luck; luck < 110; ++luck) {
            uint256 snapshot = vm.snapshotState();
            _publish(0, luck);
            for (uint160 i; i < 6; ++i) {
                try this.join(address(0x100 + i), i + 2, 0) {} catch {}
            }
            try this.join(VERIFIER, 1, 0) {}
            catch {
                ++losses;
            }
            vm.revertToState(snapshot);
        }
        isAbout(losses, 10);
        holds(losses > 0);
    }

    function test_AKeeperHasOnePlaceAndItsSeatIsFree() external {
        _finish();
        audits.vacate(1, VERIFIER);
        _reach(0);
        this.join(VERIFIER, 1, 0);
        _hasStake(VERIFIER, STAKED, 0);
        refuses(Keeping.AlreadyKeeper.selector);
        this.join(VERIFIER, 1, 0);
        refuses(Keeping.NotSeated.selector);
        this.join(RIVAL, 1, 0);
    }

    function test_ASeatFromAfterTheFinishDrawsNoLot() external {
        scene.addTasks(1);
        scene.setGate(gate = new ListGate());
        gate.set(1, SOLVER, Role.Solver, true);
        gate.set(1, VERIFIER, Role.Verifier, true);
        gate.set(1, FINDER, Role.Verifier, true);
        scene.post(ESCROW + PAY);
        scene.enlist(VERIFIER);
        scene.draw(scene.solve(0, SOLVER), 0);
        scene.ripen(scene.solve(1, SOLVER));
        start = time();
        scene.enlist(FINDER);
        _reach(0);
        refuses(Keeping.NotSeated.selector);
        this.join(FINDER, 2, 0);
    }

    function test_OnlyTheMarketBeginsAndOnlyAKeepersWorkersActForIt() external {
        refuses(Keeping.NotMarket.selector, address(this));
        keeping.begin(1, 1);
        _finish();
        _reach(0);
        Keeping.Proof memory proof = _proofFor(RIVAL, _roundOf(0));
        refuses(Vault.NotWorker.selector, address(this), RIVAL);
        keeping.join(1, RIVAL, 0, proof, "");
        this.join(RIVAL, 0, 0);
        _reach(1);
        proof = _proofFor(RIVAL, _roundOf(1));
        refuses(Vault.NotWorker.selector, address(this), RIVAL);
        keeping.prove(1, 0, proof);
        scene.hire(RIVAL, address(this));
        keeping.prove(1, 0, proof);
        _hasCredit(RIVAL, 2 * (INTERVAL - BEACON_LEAD));
    }

    // Proofs

    function test_DroppingTheLargerTensorFailsItsShareOfTheChecks() external {
        _finish();
        wait(BEACON_LEAD);
        scene.hire(RIVAL, address(this));
        (Keeping.Proof memory proof, uint256 passed) = (_proofAt(LARGE), 0);
        for (uint256 luck; luck < 300; ++luck) {
            uint256 snapshot = vm.snapshotState();
            _publish(0, luck);
            try keeping.join(1, RIVAL, 0, proof, "") {
                ++passed;
            } catch (bytes memory reason) {
                holds(bytes4(reason) == Keeping.NotDrawn.selector);
            }
            vm.revertToState(snapshot);
        }
        isAbout(passed, 50);
    }

    function test_EveryPartOfAProofIsHeldToWhatSettled() external {
        _finish();
        _reach(0);
        scene.hire(RIVAL, address(this));
        for (uint256 fault; fault < 7; ++fault) {
            Keeping.Proof memory proof = _proofFor(RIVAL, _roundOf(0));
            if (fault == 0) proof.chunk = "forged";
            if (fault == 1) proof.spec = "forged";
            if (fault == 2) proof.tensorPath[0] = "forged";
            if (fault == 3) proof.outputs[0] = "forged";
            if (fault == 4) proof.extent.output = 0;
            if (fault == 5) proof.extentPath[0] = "forged";
            if (fault == 6) {
                proof = _proofAt(0);
                proof.extent.total = 1;
            }
            refuses(Keeping.NotTheResult.selector);
            keeping.join(1, RIVAL, 0, proof, "");
        }
        keeping.join(1, RIVAL, 0, _proofFor(RIVAL, _roundOf(0)), "");
    }

    function test_AnOutputThatHasNotSettledIsNoResult() external {
        scene.addTasks(1);
        scene.post(ESCROW + PAY);
        scene.enlist(VERIFIER);
        _claim();
        scene.ripen(scene.solve(1, RIVAL));
        start = time();
        _reach(0);
        refuses(Keeping.NotTheResult.selector);
        this.join(RIVAL, 0, 0);
    }

    // Behind a gate

    function test_BehindAGateOnlyTheAdmittedJoinAndTwoOutvoteAnotherCopy() external {
        _finishBehindAGate();
        refuses(Leases.NotAdmitted.selector, FINDER);
        this.join(FINDER, 0, 0);
        copies[RIVAL] = 1;
        this.join(VERIFIER, 1, 0);
        this.join(SOLVER, 0, 0);
        this.join(RIVAL, 0, 0);

        _reach(1);
        _prove(0, VERIFIER);
        refuses(Keeping.Outvoted.selector);
        this.prove(2, RIVAL, 1);
        copies[RIVAL] = 0;
        refuses(Keeping.NotTheResult.selector);
        this.prove(2, RIVAL, 1);
    }

    function test_BehindAGateAKeeperWhoseFellowsHaveGoneIsStillPaid() external {
        _finishBehindAGate();
        (copies[SOLVER], copies[RIVAL]) = (1, 1);
        this.join(VERIFIER, 1, 0);
        this.join(SOLVER, 0, 0);
        this.join(RIVAL, 0, 0);
        _reach(2);
        wait(3 hours);
        this.join(VERIFIER, 1, 2);
        _reach(3);
        _prove(0, VERIFIER);
        _hasCredit(VERIFIER, 2 * (INTERVAL - 3 hours - BEACON_LEAD));
    }

    // External, so that a test can expect them to revert.

    function join(address owner, uint256 seat, uint256 check) external {
        Keeping.Proof memory proof = _proofFor(owner, _roundOf(check));
        vm.prank(owner);
        keeping.join(1, owner, seat, proof, "kept");
    }

    function prove(uint256 place, address owner, uint256 check) external {
        Keeping.Proof memory proof = _proofFor(owner, _roundOf(check));
        vm.prank(owner);
        keeping.prove(1, place, proof);
    }

    function _finish() private {
        scene.post(ESCROW + 2 ** 24);
        scene.enlist(VERIFIER);
        _settle();
    }

    function _finishBehindAGate() private {
        scene.setGate(gate = new ListGate());
        gate.set(1, VERIFIER, Role.Verifier, true);
        gate.set(1, SOLVER, Role.Solver, true);
        gate.set(1, RIVAL, Role.Solver, true);
        _finish();
        _reach(0);
    }

    function _claim() private returns (ClaimId id) {
        id = scene.lease(0, SOLVER);
        bytes32[] memory outputs = _outputs();
        vm.prank(SOLVER);
        market.claim(id, new bytes32[](3), outputs, "result");
    }

    function _settle() private {
        scene.ripen(_claim());
        start = time();
    }

    function _joinThree() private {
        _reach(0);
        this.join(VERIFIER, 1, 0);
        this.join(RIVAL, 0, 0);
        this.join(FINDER, 0, 0);
    }

    function _prove(uint256 place, address owner) private {
        this.prove(place, owner, (time() - start) / INTERVAL);
    }

    function _proveAll() private {
        for (uint256 place; place < 3; ++place) {
            _prove(place, _keeperAt(place));
        }
    }

    function _keeperAt(uint256 place) private view returns (address owner) {
        (owner,,,,,) = keeping.places(1, place);
    }

    function _reach(uint256 check) private {
        vm.warp(_roundOf(check));
        _publish(check, 0);
    }

    function _publish(uint256 check, uint256 luck) private {
        beacon.set(_roundOf(check), keccak256(abi.encode(check, luck)));
    }

    function _roundOf(uint256 check) private view returns (uint64) {
        return uint64(start + check * INTERVAL + BEACON_LEAD);
    }

    function _proofFor(address owner, uint64 round) private view returns (Keeping.Proof memory proof) {
        uint256 position = uint256(keccak256(abi.encode(beacon.seeds(round), 1, owner))) % TOTAL;
        if (address(gate) == address(0)) return _proofAt(position);
        uint256 index = position / 1024;
        proof.extent = Keeping.Extent(0, 0, 0, 0, TOTAL, TOTAL);
        proof.chunk = abi.encode(2 + copies[owner], index);
        proof.chunkPath = PlainMerkle.prove(_chunkLeaves(2 + copies[owner], TOTAL), index, index);
    }

    function _proofAt(uint256 position) private pure returns (Keeping.Proof memory proof) {
        uint32 tensor = position < LARGE ? 0 : 1;
        proof.extent = _extent(tensor);
        uint256 index = (position - proof.extent.first) / 1024;
        proof.chunk = abi.encode(tensor, index);
        proof.chunkPath = PlainMerkle.prove(_chunkLeaves(tensor, proof.extent.size), index, index);
        (proof.extentIndex, proof.extents, proof.spec, proof.tensors) = (tensor, 2, "spec", 2);
        proof.extentPath = PlainMerkle.prove(_extentLeaves(), tensor, tensor);
        proof.tensorPath = PlainMerkle.prove(_tensorRoots(), tensor, tensor);
        proof.outputs = new bytes32[](4);
        (proof.outputs[1], proof.outputs[2]) = (_outputs()[1], bytes32(uint256(uint160(SOLVER))));
    }

    function _extent(uint32 tensor) private pure returns (Keeping.Extent memory) {
        return Keeping.Extent(0, 1, tensor, tensor * LARGE, tensor == 0 ? LARGE : TOTAL - LARGE, TOTAL);
    }

    function _extentLeaves() private pure returns (bytes32[] memory leaves) {
        leaves = new bytes32[](2);
        (leaves[0], leaves[1]) = (Merkle.leaf(abi.encode(_extent(0))), Merkle.leaf(abi.encode(_extent(1))));
    }

    function _chunkLeaves(uint256 name, uint256 size) private pure returns (bytes32[] memory leaves) {
        leaves = new bytes32[](Math.ceilDiv(size, 1024));
        for (uint256 i; i < leaves.length; ++i) {
            leaves[i] = Merkle.leaf(abi.encode(name, i));
        }
    }

    function _tensorRoots() private pure returns (bytes32[] memory roots) {
        roots = new bytes32[](2);
        for (uint32 i; i < 2; ++i) {
            roots[i] = Roots.tensor("spec", Merkle.fold(_chunkLeaves(i, _extent(i).size)));
        }
    }

    function _outputs() private pure returns (bytes32[] memory outputs) {
        outputs = new bytes32[](2);
        outputs[1] = Roots.list(_tensorRoots());
    }
}
