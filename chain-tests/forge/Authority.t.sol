// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../contracts/Audits.sol";
import {Disputes} from "../../contracts/Disputes.sol";
import {Market} from "../../contracts/Market.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Entry, Status, Terms} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, holds, refuses, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Who may do what. The scene deployed the contracts and minted the token, so it is the would-be administrator.
contract AuthorityTest is Staged {
    address private constant KEY = STRANGER;

    function setUp() external {
        _deploy(2);
        scene.setAudits(10_000, 1, 1);
        scene.post(ESCROW);
    }

    function test_Promise11_OnlyThePeerContractsMoveOthersTokens() external {
        bytes4[10] memory selectors = [
            Vault.collect.selector,
            Vault.takeBond.selector,
            Vault.returnBond.selector,
            Vault.keepBond.selector,
            Vault.lock.selector,
            Vault.unlock.selector,
            Vault.seize.selector,
            Vault.refund.selector,
            Vault.reward.selector,
            Vault.burn.selector
        ];
        for (uint256 i; i < selectors.length; ++i) {
            _nobodyCalls(address(vault), selectors[i], Vault.NotProtocol.selector);
        }
    }

    function test_Promise11_OnlyThePeerContractsConvictDropOrHoldAClaim() external {
        bytes4[6] memory selectors = [
            Market.convict.selector,
            Market.drop.selector,
            Market.extend.selector,
            Market.hold.selector,
            Market.setRoster.selector,
            Market.endAudit.selector
        ];
        for (uint256 i; i < selectors.length; ++i) {
            _nobodyCalls(address(market), selectors[i], MarketState.NotPeer.selector);
        }
    }

    /// @dev At their own addresses they have storage of their own, and no standing with the vault.
    function test_Promise11_TheMarketsOtherCodeMovesNothingWhenItIsCalledDirectly() external {
        scene.enlist(VERIFIER);
        ClaimId id = scene.solve(0, SOLVER);
        (Market jobs, Market settlement) = (Market(market.jobsCode()), Market(market.settlementCode()));
        Terms memory terms = scene.terms();
        for (uint128 escrow; escrow < 2; ++escrow) {
            refuses(Vault.NotProtocol.selector, address(jobs));
            vm.prank(BUILDER);
            jobs.post(terms, escrow, "plan");
        }
        refuses(MarketState.JobNotOpen.selector, 1);
        vm.prank(BUILDER);
        jobs.close(1);

        Entry[] memory entries = new Entry[](1);
        entries[0] = scene.entryOf(id);
        refuses(MarketState.WrongStatus.selector, uint256(Status.None));
        settlement.settle(entries);
        refuses(MarketState.NotAppealable.selector);
        vm.prank(SOLVER);
        settlement.appeal(id, SOLVER, "");
        _nobodyCalls(address(settlement), Market.convict.selector, MarketState.NotPeer.selector);
        _nobodyCalls(address(settlement), Market.drop.selector, MarketState.NotPeer.selector);
        _nobodyCalls(address(settlement), Market.endAudit.selector, MarketState.NotPeer.selector);
    }

    function test_Promise11_OnlyThePeerContractsConvictAnAttester() external {
        _nobodyCalls(address(audits), Audits.convict.selector, Audits.NotPeer.selector);
    }

    function test_Promise11_NoOutsiderMovesInADisputeOrEndsItEarly() external {
        scene.enlist(VERIFIER);
        uint256 dispute = scene.challenge(scene.solve(0, SOLVER), FINDER, 0);
        address[5] memory outsiders = _outsiders();
        for (uint256 i; i < 2 * outsiders.length; ++i) {
            if (i == outsiders.length) scene.open(dispute, SOLVER, Verdict.Undecided);
            address outsider = outsiders[i % outsiders.length];
            refuses(Disputes.NotYourTurn.selector);
            if (i < outsiders.length) scene.open(dispute, outsider, Verdict.Wrong);
            else scene.pick(dispute, outsider, 0);
            refuses(Disputes.ClockRunning.selector, scene.clockOf(dispute));
            vm.prank(outsider);
            disputes.finish(dispute);
        }
    }

    function test_AWorkerKeyWorksAndDefendsButNeverWithdraws() external {
        scene.enlist(VERIFIER);
        scene.hire(SOLVER, KEY);
        scene.expire(scene.leaseAs(KEY, 1, SOLVER, 0, false), KEY);
        ClaimId id = scene.leaseAs(KEY, 0, SOLVER, 0, false);
        scene.claimAs(KEY, id, 3, 2);
        scene.open(scene.challenge(id, FINDER, 0), KEY, Verdict.Right);
        _payeeOfTheKeyIsItself();
        scene.draw(id, 0);
        scene.attest(id, VERIFIER, 1);
        wait(AUDIT_TIME + 1);
        audits.conclude(id);
        scene.settle(id);

        vm.prank(SOLVER);
        vault.requestExit(7);
        wait(EXIT_DELAY);
        _theKeyGetsNothing();
        _hasCredit(SOLVER, PRICE + BOND / 2);
        _hasStake(SOLVER, STAKED - DEPOSIT - 7, 0);
    }

    function test_AWorkerKeyAuditsReportsAndChallengesOnItsOwnersStake() external {
        scene.hire(VERIFIER, KEY);
        vm.prank(KEY);
        audits.enlist(1, VERIFIER, RATE);
        ClaimId id = scene.solve(0, SOLVER);
        scene.draw(id, 0);
        scene.attest(id, KEY, 1);
        vm.prank(KEY);
        availability.report(id, VERIFIER);

        bytes32 digest = disputes.digestOf(VERIFIER, id, 0, SALT);
        vm.prank(KEY);
        disputes.seal(VERIFIER, digest, BOND);
        uint256 dispute = scene.challengeAs(KEY, id, VERIFIER, 0);
        scene.open(dispute, SOLVER, Verdict.Undecided);
        scene.pick(dispute, KEY, 0);
        scene.open(dispute, SOLVER, Verdict.Wrong);
        _is(id, Status.Convicted);
        _theKeyGetsNothing();
        _hasCredit(VERIFIER, BOUNTY);
    }

    function test_AWorkerKeyHiresNobodyAndIsNoBuilder() external {
        scene.hire(BUILDER, KEY);
        scene.hire(KEY, RIVAL);
        holds(!vault.worksFor(RIVAL, BUILDER));
        refuses(MarketState.NotBuilder.selector, KEY);
        vm.prank(KEY);
        market.close(1);
    }

    function _payeeOfTheKeyIsItself() private {
        vm.prank(KEY);
        vault.setPayee(KEY);
    }

    function _theKeyGetsNothing() private {
        refuses(Vault.NotEnoughStake.selector, 0, 1);
        vm.prank(KEY);
        vault.requestExit(1);
        vm.prank(KEY);
        vault.exit();
        vm.prank(KEY);
        vault.withdraw(KEY);
        eq(scene.token().balanceOf(KEY), 0);
    }

    function _nobodyCalls(address target, bytes4 selector, bytes4 refusal) private {
        address[5] memory outsiders = _outsiders();
        for (uint256 i; i < outsiders.length; ++i) {
            vm.prank(outsiders[i]);
            // Every argument is one, so every flag is set.
            (bool done, bytes memory reason) = target.call(abi.encodeWithSelector(selector, 1, 1, 1, 1));
            holds(!done && keccak256(reason) == keccak256(abi.encodeWithSelector(refusal, outsiders[i])));
        }
    }

    function _outsiders() private view returns (address[5] memory) {
        return [address(scene), BUILDER, VERIFIER, address(scene.token()), address(market.termsOf(1).referee)];
    }
}

