// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Admissions} from "../../contracts/Admissions.sol";
import {Audits} from "../../contracts/Audits.sol";
import {Federations} from "../../contracts/Federations.sol";
import {Leases} from "../../contracts/Leases.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Status} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {IGate, Role} from "../../contracts/interfaces/IGate.sol";
import {deployed, eq, holds, refuses, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @notice Admits everyone. For a panel it reverts, spends all its gas, says too much, or names seats that none has.
contract HostilePanels is IGate {
    uint256 private _trick;

    function set(uint256 trick) external {
        _trick = trick;
    }

    function admits(uint256, address, Role, uint32) external pure returns (bool) {
        return true;
    }

    function panelOf(uint256, uint32, uint256) external view returns (uint256, uint256) {
        require(_trick != 0, "No");
        while (_trick == 1) {}
        if (_trick == 2) return (0, 0);
        assembly ("memory-safe") {
            mstore(0, not(1))
            return(0, 32)
        }
    }
}

/// @dev Two rounds of two lanes and a merge. SOLVER holds lane 0, which READER and SECOND may read. RIVAL holds lane 1,
/// which is unaudited. VERIFIER has the first and largest seat, and reads nothing.
contract FederationsTest is Staged {
    address private constant READER = address(0xC0);
    address private constant SECOND = address(0xC1);

    Admissions private admissions;
    Federations private federations;

    function setUp() external {
        _deploy(6);
        admissions = Admissions(deployed("Admissions", abi.encode(market)));
        federations = Federations(deployed("Federations", abi.encode(vault, market, audits, admissions)));
        scene.endow(READER, STAKED);
        scene.endow(SECOND, STAKED);
        scene.setAudits(10_000, 1, 1);
        scene.setGate(federations);
        scene.post(ESCROW);
        _form(1, _cards(2, 2));
        _admit(1);
        scene.enlistWith(VERIFIER, 99 * STAKED);
        scene.enlist(READER);
    }

    function test_Attack_FrozenJob_AHoldersDroppedClaimIsReleasedIfNoRerunBeginsWithinAWindow() external {
        ClaimId id = scene.solve(1, RIVAL);
        scene.drop(id);
        audits.conclude(id);
        vm.warp(market.attemptOf(id).deadline + WINDOW);
        refuses(MarketState.RerunUnsettled.selector);
        scene.release(id);

        ClaimId rerun = scene.lease(1, RIVAL);
        vm.warp(market.attemptOf(id).deadline + WINDOW + 1);
        refuses(MarketState.RerunUnsettled.selector);
        scene.release(id);
        scene.expire(rerun, RIVAL);
        scene.release(id);
        _is(id, Status.Convicted);
        _hasStake(RIVAL, STAKED - 3 * DEPOSIT, 0);
    }

    function test_OnlyItsBuilderFormsAJobOnceAndBeforeAnyoneIsAdmitted() external {
        Federations.Card[] memory cards = _cards(2, 2);
        uint256 job = scene.post(ESCROW);
        refuses(Federations.NotBuilder.selector, address(this));
        federations.form(job, cards);
        _form(job, cards);
        refuses(Federations.TooLate.selector);
        _form(job, cards);

        _admit(job = scene.post(ESCROW));
        refuses(Federations.TooLate.selector);
        _form(job, cards);

        scene.setGate(admissions);
        job = scene.post(ESCROW);
        refuses(Federations.OtherGate.selector);
        _form(job, cards);
    }

    function test_CardsKeepToTheirLimitsAndNoHolderAuditsItself() external {
        uint256 job = scene.post(ESCROW);
        Federations.Card[][4] memory bad = [_cards(0, 0), _cards(60, 1), _cards(1, 5), _cards(1, 2)];
        bad[3][0].readers[1] = SOLVER;
        for (uint256 i; i < bad.length; ++i) {
            refuses(Federations.BadCards.selector);
            _form(job, bad[i]);
        }
        _form(job, _cards(59, 4));
    }

    function test_OnlyAReadersOwnKeysAskAndOnlyFourOfThem() external {
        refuses(Vault.NotWorker.selector, address(this), READER);
        federations.ask(1, 0, READER, "key");
        refuses(Federations.NotReader.selector, VERIFIER);
        _ask(VERIFIER, 0, VERIFIER);
        refuses(Federations.NotReader.selector, READER);
        _ask(READER, 1, READER);
        refuses(Federations.NoSuchLane.selector, 2);
        _ask(READER, 2, READER);

        for (uint160 key = 1000; key < 1005; ++key) {
            scene.hire(READER, address(key));
            if (key == 1004) refuses(Federations.TooManyKeys.selector);
            _ask(address(key), 0, READER);
        }
        refuses(Federations.WrongRequest.selector, uint256(Federations.Request.Asked));
        _ask(address(1000), 0, READER);
    }

    function test_OnlyTheHolderSharesAndOnlyOnceWithAKeyThatAsked() external {
        refuses(Federations.WrongRequest.selector, uint256(Federations.Request.None));
        _share(SOLVER, READER, 80, 128);
        _ask(READER, 0, READER);
        refuses(Vault.NotWorker.selector, BUILDER, SOLVER);
        _share(BUILDER, READER, 80, 128);
        refuses(Federations.BadEnvelope.selector);
        _share(SOLVER, READER, 81, 128);
        refuses(Federations.BadEnvelope.selector);
        _share(SOLVER, READER, 80, 129);
        _share(SOLVER, READER, 80, 128);
        refuses(Federations.WrongRequest.selector, uint256(Federations.Request.Shared));
        _share(SOLVER, READER, 80, 128);
    }

    function test_AReaderAcceptsForItselfOnceItHasTheDataAndASeat() external {
        _ask(SECOND, 0, SECOND);
        refuses(Federations.WrongRequest.selector, uint256(Federations.Request.Asked));
        _accept(SECOND);
        _share(SOLVER, SECOND, 80, 46);
        refuses(Vault.NotWorker.selector, address(this), SECOND);
        federations.accept(1, 0, SECOND);
        refuses(Federations.NoSeat.selector);
        _accept(SECOND);
        scene.enlist(SECOND);
        _accept(SECOND);
        refuses(Federations.AlreadyAccepted.selector);
        _accept(SECOND);
    }

    function test_OnlyItsHolderLeasesALaneAndAnyoneAdmittedAMerge() external {
        _read(READER);
        for (uint32 first; first < 6; first += 3) {
            refuses(Leases.NotAdmitted.selector, RIVAL);
            scene.lease(first, RIVAL);
            refuses(Leases.NotAdmitted.selector, SOLVER);
            scene.lease(first + 1, SOLVER);
            refuses(Leases.NotAdmitted.selector, FINDER);
            scene.lease(first + 2, FINDER);
            scene.lease(first, SOLVER);
            scene.lease(first + 1, RIVAL);
            scene.lease(first + 2, first == 0 ? SOLVER : RIVAL);
        }
        refuses(Leases.NotAdmitted.selector, FINDER);
        scene.enlist(FINDER);
    }

    function test_AnAuditedLaneIsLeasedOnlyWhileAReaderHasAcceptedAndIsActive() external {
        refuses(Leases.NotAdmitted.selector, SOLVER);
        scene.lease(0, SOLVER);
        _read(READER);
        ClaimId id = scene.solve(0, SOLVER);
        scene.draw(id, 0);
        scene.absent(id);
        refuses(Leases.NotAdmitted.selector, SOLVER);
        scene.lease(3, SOLVER);

        // With its one reader retired, the lane's audit finds nobody, and never a verifier who cannot read.
        _is(id, Audits.Stage.Drawn);
        holds(scene.drawn(id) == address(0));
        scene.resume(READER);
        scene.lease(3, SOLVER);
    }

    function test_ALanesAuditIsDrawnAmongItsReadersByStakeAndAMergesAmongAll() external {
        scene.enlistWith(SECOND, 2 * STAKED);
        _read(READER);
        _read(SECOND);
        (ClaimId lane, ClaimId merge) = (scene.solve(0, SOLVER), scene.solve(2, SOLVER));
        uint256 second = _wins(lane, SECOND, 200);
        holds(second > 130 && second < 170);
        eq(_wins(lane, READER, 200), 200 - second);
        holds(_wins(merge, VERIFIER, 20) > 15);
    }

    function test_Attack_AReaderWhoAcceptsOnceTheSeedIsKnownIsNotDrawn() external {
        scene.enlistWith(SECOND, 100 * STAKED);
        _read(READER);
        ClaimId id = scene.solve(0, SOLVER);
        wait(1);
        _read(SECOND);
        eq(_wins(id, READER, 20), 20);
    }

    function test_Attack_NoAmountOfGasGivesADrawAnotherResult() external {
        _read(READER);
        ClaimId id = scene.solve(0, SOLVER);
        scene.publish(id, 0);
        (bytes memory draw, uint256 drawn) = (abi.encodeCall(audits.draw, scene.entryOf(id)), 0);
        for (uint256 allowed = 20_000; allowed < 400_000; allowed += 1000) {
            uint256 snapshot = vm.snapshotState();
            (bool succeeded,) = address(audits).call{gas: allowed}(draw);
            if (succeeded) ++drawn;
            holds(scene.drawn(id) == (succeeded ? READER : address(0)));
            vm.revertToState(snapshot);
        }
        holds(drawn > 0);
    }

    function test_AnUnauditedLanesClaimSettlesAndItsFeeGoesBackToTheEscrow() external {
        ClaimId id = scene.solve(1, RIVAL);
        _jobHolds(ESCROW - PRICE - FEE, 0);
        scene.ripen(id);
        _is(id, Status.Settled);
        _jobHolds(ESCROW - PRICE, 0);
        _hasCredit(RIVAL, PRICE);
        _hasStake(VERIFIER, 100 * STAKED - SEAT, SEAT);
    }

    function test_AGateThatGivesNoPanelLeavesEverySeatInTheDraw() external {
        HostilePanels gate = new HostilePanels();
        scene.setGate(gate);
        scene.start();
        ClaimId id = scene.solve(0, SOLVER);
        for (uint256 trick; trick < 3; ++trick) {
            gate.set(trick);
            eq(_wins(id, VERIFIER, 1), 1);
        }
        gate.set(3);
        eq(_wins(id, address(0), 1), 1);
    }

    function _wins(ClaimId id, address verifier, uint256 draws) private returns (uint256 count) {
        for (uint256 luck; luck < draws; ++luck) {
            uint256 snapshot = vm.snapshotState();
            scene.draw(id, luck);
            _is(id, Audits.Stage.Drawn);
            if (scene.drawn(id) == verifier) ++count;
            vm.revertToState(snapshot);
        }
    }

    function _cards(uint256 lanes, uint256 readers) private pure returns (Federations.Card[] memory cards) {
        cards = new Federations.Card[](lanes);
        for (uint256 i; i < lanes; ++i) {
            cards[i] = Federations.Card(i == 1 ? RIVAL : SOLVER, bytes32(i), new address[](i == 1 ? 0 : readers));
            for (uint160 j; j < cards[i].readers.length; ++j) {
                cards[i].readers[j] = address(uint160(READER) + j);
            }
        }
    }

    function _form(uint256 job, Federations.Card[] memory cards) private {
        vm.prank(BUILDER);
        federations.form(job, cards);
    }

    function _admit(uint256 job) private {
        address[5] memory owners = [SOLVER, RIVAL, VERIFIER, READER, SECOND];
        Admissions.Admission[] memory all = new Admissions.Admission[](5);
        for (uint256 i; i < 5; ++i) {
            all[i] = Admissions.Admission(owners[i], i < 2 ? 1 : 2);
        }
        vm.prank(BUILDER);
        admissions.admit(job, "commitment", all, new Admissions.Envelope[](0));
    }

    function _ask(address key, uint256 lane, address owner) private {
        vm.prank(key);
        federations.ask(1, lane, owner, "key");
    }

    function _share(address sender, address key, uint256 boxBytes, uint256 cidBytes) private {
        vm.prank(sender);
        federations.share(1, 0, key, "commitment", new bytes(boxBytes), new bytes(cidBytes));
    }

    function _accept(address reader) private {
        vm.prank(reader);
        federations.accept(1, 0, reader);
    }

    function _read(address reader) private {
        _ask(reader, 0, reader);
        _share(SOLVER, reader, 80, 46);
        _accept(reader);
    }
}
