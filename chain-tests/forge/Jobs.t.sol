// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Jobs} from "../../contracts/Jobs.sol";
import {Leases} from "../../contracts/Leases.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {ClaimId, Status, Terms} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {IGate, Role} from "../../contracts/interfaces/IGate.sol";
import {IReferee} from "../../contracts/interfaces/IReferee.sol";
import {eq, holds, refuses, time, vm, wait} from "./support/Checks.sol";
import {HostileGate, ListGate, Wallet} from "./support/Fakes.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

contract JobsTest is Staged {
    function setUp() external {
        _deploy(2);
    }

    function test_PostingEscrowsTheBuildersTokensUnderItsTerms() external {
        eq(scene.post(ESCROW), 1);
        holds(keccak256(abi.encode(market.termsOf(1))) == keccak256(abi.encode(scene.terms())));
        _jobHolds(ESCROW, 0);
        eq(vault.pool(), ESCROW);
        eq(scene.token().balanceOf(BUILDER), STAKED - ESCROW);
    }

    function test_Attack_ShortClocks_EachBadTermIsRefused() external {
        for (uint256 fault; fault < 17; ++fault) {
            Terms memory terms = scene.terms();
            uint32 period = fault % 2 == 0 ? MIN_PERIOD - 1 : 365 days + 1;
            if (fault < 2) terms.window = period;
            else if (fault < 4) terms.clock = period;
            else if (fault < 6) terms.auditTime = period;
            else if (fault < 8) terms.deadline = uint40(fault == 6 ? time() : time() + period);
            else if (fault == 8) terms.auditRate = 10_001;
            else if (fault == 9) terms.auditSegments = 0;
            else if (fault == 10) terms.minVerifiers = 0;
            else if (fault == 11) terms.verifierStake = 0;
            else if (fault == 12) terms.tasks = 0;
            else if (fault == 13) terms.equity = 10_001;
            else if (fault == 14) terms.results = terms.tasks + 1;
            else if (fault == 15) (terms.head, terms.period, terms.repeats) = (1, 1, 1);
            else terms.referee = IReferee(STRANGER);
            refuses(MarketState.BadTerms.selector);
            _post(terms);
        }
    }

    function test_TermsAtTheirLimitsAreAccepted() external {
        Terms memory terms = scene.terms();
        (terms.window, terms.clock, terms.auditRate) = (MIN_PERIOD, 365 days, 10_000);
        terms.deadline = uint40(time() + 365 days);
        _post(terms);
        eq(market.jobCount(), 1);
    }

    function test_AKeepingPeriodIsRecordedAndHoldsNoTokens() external {
        Terms memory terms = scene.terms();
        terms.keep = type(uint32).max;
        vm.prank(BUILDER);
        scene.select(market.post(terms, ESCROW, "plan"));
        eq(market.termsOf(1).keep, terms.keep);
        scene.enlist(VERIFIER);
        scene.ripen(scene.solve(0, SOLVER));
        scene.close();
        _hasCredit(SOLVER, PRICE);
        _hasCredit(BUILDER, ESCROW - PRICE);
        eq(scene.locked(SOLVER), 0);
    }

    function test_PostingCostsTheSameForAnySizeOfPlan() external {
        // The first post warms the slots that all jobs share.
        Terms memory terms = scene.terms();
        uint24[3] memory sizes = [uint24(1), 10, 100_000];
        uint256[3] memory costs;
        for (uint256 i; i < sizes.length; ++i) {
            terms.tasks = sizes[i];
            costs[i] = _costOfPosting(terms);
        }
        eq(costs[2], costs[1]);
    }

    function test_AnyoneMayFundAndOnlyTheBuilderIsRefunded() external {
        scene.post(ESCROW);
        vm.prank(RIVAL);
        market.fund(1, 7);
        scene.close();
        _hasCredit(BUILDER, ESCROW + 7);
        _jobHolds(0, 0);
        eq(vault.pool(), 0);
    }

    function test_OnlyTheBuilderBindsAndOnlyOnce() external {
        scene.post(ESCROW);
        refuses(MarketState.NotBuilder.selector, address(this));
        market.bind(1, 3, 0, "");
        wait(7);
        vm.expectEmit(address(market));
        emit MarketState.Bound(1, 3, 0, time(), "");
        vm.prank(BUILDER);
        market.bind(1, 3, 0, "");
        refuses(MarketState.AlreadyBound.selector, 3);
        scene.bind(3);
    }

    function test_Promise7_AnyoneRefundsTheEscrowAfterTheDeadline() external {
        scene.start();
        wait(LIFETIME);
        scene.lease(0, SOLVER);
        refuses(MarketState.NotBuilder.selector, address(this));
        market.close(1);

        wait(1);
        _isNotOpen();
        market.close(1);
        _hasCredit(BUILDER, ESCROW - PRICE - FEE);
    }

    function test_AClosedOrUnknownJobTakesNothing() external {
        scene.start();
        scene.close();
        for (uint256 job = 1; job <= 2; ++job) {
            scene.select(job);
            _isNotOpen();
            refuses(MarketState.JobNotOpen.selector, job);
            scene.close();
        }
    }

    function test_Promise3_ClosingStillPaysWorkAlreadyLeased() external {
        scene.start();
        ClaimId id = scene.lease(0, SOLVER);
        scene.close();
        holds(!market.isFinished(1));
        scene.claim(id);
        scene.ripen(id);
        holds(market.isFinished(1));
        _hasCredit(SOLVER, PRICE);
        _hasCredit(BUILDER, ESCROW - PRICE);
    }

    function test_AJobClosesItselfWithItsLastResultAndSetsItsKeepersPayAside() external {
        scene.addTasks(1);
        scene.setResults(2, 777, 30 days, "layout");
        scene.start();
        scene.ripen(scene.solve(2, SOLVER));
        scene.ripen(scene.solve(0, SOLVER));
        ClaimId last = scene.solve(1, SOLVER);
        scene.draw(last, 0);
        wait(WINDOW + 1);
        vm.expectEmit(address(market));
        emit MarketState.Finished(1, 777);
        scene.settle(last);

        holds(market.isFinished(1));
        _hasCredit(BUILDER, ESCROW - 3 * PRICE - 777);
        eq(_keepersPay(), 777);
        eq(vault.pool(), 777);
    }

    function test_KeepersHaveOnlyWhatIsLeftOfTheEscrowAndNothingOnceItIsRefunded() external {
        scene.setResults(1, uint96(ESCROW), 30 days, "layout");
        for (uint256 job = 1; job <= 2; ++job) {
            scene.start();
            ClaimId last = scene.solve(1, SOLVER);
            if (job == 2) scene.close();
            scene.ripen(last);
            eq(_keepersPay(), job == 1 ? ESCROW - PRICE : 0);
        }
        _hasCredit(BUILDER, ESCROW - PRICE);
    }

    function test_AJobWithNoResultsWaitsToBeClosed() external {
        scene.start();
        scene.ripen(scene.solve(0, SOLVER));
        scene.ripen(scene.solve(1, SOLVER));
        _jobHolds(ESCROW - 2 * PRICE, 0);
    }

    function test_Attack_HiddenPrices_ALeaseSpendsOnlyItsOwnJobsEscrow() external {
        scene.start();
        scene.post(2 * (PRICE + FEE) - 1);
        scene.enlist(VERIFIER);
        scene.lease(0, SOLVER);
        refuses(Leases.NotEnoughEscrow.selector, PRICE + FEE - 1, PRICE + FEE);
        scene.lease(1, SOLVER);
        vm.prank(BUILDER);
        market.fund(2, 1);
        scene.lease(1, SOLVER);
        _jobHolds(0, 0);
    }

    function test_Promise11_AGateAdmitsByRoleAndCannotStopPayOrAChallenge() external {
        ListGate gate = ListGate(vm.deployCode("Fakes.sol:ListGate", ""));
        scene.setGate(gate);
        gate.set(1, SOLVER, Role.Solver, true);
        gate.set(1, RIVAL, Role.Solver, true);
        gate.set(1, VERIFIER, Role.Verifier, true);
        scene.start();
        refuses(Leases.NotAdmitted.selector, SOLVER);
        scene.enlist(SOLVER);
        refuses(Leases.NotAdmitted.selector, VERIFIER);
        scene.lease(0, VERIFIER);
        refuses(Leases.NotAdmitted.selector, VERIFIER);
        scene.pack(0, VERIFIER);

        (ClaimId honest, ClaimId wrong) = (scene.lease(0, SOLVER), scene.solve(1, RIVAL));
        gate.set(1, SOLVER, Role.Solver, false);
        scene.convict(wrong);
        scene.claim(honest);
        scene.ripen(honest);
        _is(wrong, Status.Convicted);
        _hasCredit(SOLVER, PRICE);
    }

    function test_AHostileGateChoosesNoErrorAndSpendsLittleGas() external {
        HostileGate gate = HostileGate(vm.deployCode("Fakes.sol:HostileGate", ""));
        scene.setGate(IGate(address(gate)));
        scene.start();
        for (uint256 trick = 1; trick <= 3; ++trick) {
            gate.set(trick);
            uint256 before = gasleft();
            refuses(Leases.NotAdmitted.selector, SOLVER);
            market.checkAdmission(1, SOLVER, Role.Solver, 0);
            vm.assertLe(before - gasleft(), 250_000);
        }
        scene.setGate(IGate(STRANGER));
        refuses(Leases.NotAdmitted.selector, VERIFIER);
        scene.start();
    }

    function test_Promise3_ABuilderAnOwnerAndAPayeeMayAllBeContracts() external {
        (address builder, address owner, address payee) = (_wallet(), _wallet(), _wallet());
        _run(builder, address(market), abi.encodeCall(Jobs.post, (scene.terms(), ESCROW, "")));
        _run(owner, address(vault), abi.encodeCall(Vault.setWorker, (STRANGER, true)));
        _run(owner, address(vault), abi.encodeCall(Vault.setPayee, (payee)));
        scene.select(1);
        scene.enlist(VERIFIER);

        ClaimId id = scene.leaseAs(STRANGER, 0, owner, 0, false);
        scene.claimAs(STRANGER, id, 3, 2);
        scene.ripen(id);
        _run(builder, address(market), abi.encodeCall(Jobs.close, (1)));
        _run(builder, address(vault), abi.encodeCall(Vault.withdraw, (builder)));
        _run(payee, address(vault), abi.encodeCall(Vault.withdraw, (payee)));

        eq(scene.token().balanceOf(builder), STAKED - PRICE);
        eq(scene.token().balanceOf(payee), STAKED + PRICE);
        eq(market.settledWork(1, owner), WORK);
        _hasStake(owner, STAKED, 0);
    }

    function _isNotOpen() private {
        uint256 job = scene.job();
        refuses(MarketState.JobNotOpen.selector, job);
        market.fund(job, 0);
        refuses(MarketState.JobNotOpen.selector, job);
        scene.bind(0);
        refuses(MarketState.JobNotOpen.selector, job);
        scene.lease(1, SOLVER);
        if (job > market.jobCount()) return;
        refuses(MarketState.JobNotOpen.selector, job);
        scene.pack(1, SOLVER);
    }

    function _keepersPay() private view returns (uint256 pay) {
        (pay,,,,,) = scene.keeping().kept(scene.job());
    }

    function _post(Terms memory terms) private {
        vm.prank(BUILDER);
        market.post(terms, ESCROW, "");
    }

    /// @dev The test's own memory gets dearer as it grows, so none is taken while the gas is counted.
    function _costOfPosting(Terms memory terms) private returns (uint256 cost) {
        (address target, bytes memory data) = (address(market), abi.encodeCall(Jobs.post, (terms, ESCROW, "")));
        bool isPosted;
        vm.prank(BUILDER);
        assembly ("memory-safe") {
            cost := gas()
            isPosted := call(gas(), target, 0, add(data, 32), mload(data), 0, 0)
            cost := sub(cost, gas())
        }
        holds(isPosted);
    }

    function _wallet() private returns (address wallet) {
        wallet = vm.deployCode("Fakes.sol:Wallet", "");
        scene.endow(wallet, STAKED);
    }

    function _run(address wallet, address target, bytes memory data) private {
        Wallet(wallet).run(target, data);
    }
}
