// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Admissions} from "../../contracts/Admissions.sol";
import {Backing} from "../../contracts/Backing.sol";
import {Backings} from "../../contracts/Backings.sol";
import {Bonuses} from "../../contracts/Bonuses.sol";
import {Charter} from "../../contracts/Campaign.sol";
import {Federations} from "../../contracts/Federations.sol";
import {Leases} from "../../contracts/Leases.sol";
import {Shares} from "../../contracts/Shares.sol";
import {ClaimId, Need, Standing} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {IGate} from "../../contracts/interfaces/IGate.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {CUT, HOLD_BACK, LIMIT, NOTICE, OPERATOR, SPONSOR, WORKER} from "./support/Backed.sol";
import {Campaigned} from "./support/Campaigned.sol";
import {deployed, eq, refuses, vm, wait} from "./support/Checks.sol";
import {HostileGate} from "./support/Fakes.sol";
import "./support/Values.sol";

/// @dev Several options in one job. Each test starts from an open campaign, an accepted deal and a pool that adds half.
contract CombinationsTest is Campaigned {
    address private constant FUNDER = FINDER;
    /// @dev The second backer. Numbers 1 and 2 have the addresses of `OPERATOR` and `WORKER`.
    uint256 private constant LAST = 3;
    uint128 private constant POOL = 10_000;
    uint256 private constant BONUS = PRICE / 2;
    uint32 private constant TASKS = 8;

    Backings private backings;
    Backing private deal;
    Bonuses private bonuses;
    Admissions private admissions;
    Federations private federations;

    function setUp() external {
        _prepare(TASKS);
        backings = Backings(deployed("Backings", abi.encode(vault, models)));
        bonuses = Bonuses(deployed("Bonuses", abi.encode(vault, market)));
        admissions = Admissions(deployed("Admissions", abi.encode(market)));
        federations = Federations(deployed("Federations", abi.encode(vault, market, audits, admissions)));

        vm.prank(SPONSOR);
        token.approve(address(backings), LIMIT);
        vm.prank(SPONSOR);
        deal = backings.offer(OPERATOR, LIMIT, CUT, HOLD_BACK, NOTICE);
        vm.prank(OPERATOR);
        backings.accept(deal, WORKER);
        vm.prank(FUNDER);
        token.approve(address(bonuses), POOL);
        vm.prank(FUNDER);
        bonuses.create(POOL, 5000, 100 days);
    }

    function test_ABackedSolverInAHaltedCampaignWithABonusAndRevenueLeavesOnlyDust() external {
        _crowdfund();
        Shares shares = models.sharesOf(1);
        vm.prank(RIVAL);
        token.transfer(address(shares), 20_000);
        (ClaimId backed, ClaimId late) = (_solveForDeal(0), scene.lease(2, SOLVER));
        _halt();
        scene.ripen(backed);
        _takeShares(OPERATOR);
        _claimShares(_backer(0));
        refuses(Bonuses.JobUnfinished.selector, 1);
        bonuses.pay(1, 1, address(deal));
        scene.expire(late, SOLVER);

        eq(bonuses.pay(1, 1, address(deal)), BONUS);
        _takeShares(SPONSOR);
        _claimShares(_backer(LAST));
        _claimShares(BUILDER);
        eq(_revenue(OPERATOR), 3600);
        eq(_revenue(SPONSOR), 900);
        eq(_revenue(BUILDER), 2000);
        eq(_revenue(_backer(0)) + _revenue(_backer(LAST)), 13_500 - 1);

        _endDeal();
        eq(_withdraw(OPERATOR), (PAY + BONUS) * 4 / 5);
        eq(_withdraw(SPONSOR), LIMIT + (PAY + BONUS) / 5);
        _refund(0);
        _refund(LAST);
        eq(campaign.refunded(), GOAL - PAY - 1);
        wait(100 days);
        vm.prank(FUNDER);
        eq(bonuses.reclaim(1, FUNDER), POOL - BONUS);
        eq(token.balanceOf(address(shares)) + token.balanceOf(address(campaign)), 2);
        eq(token.balanceOf(address(deal)) + token.balanceOf(address(bonuses)) + vault.pool(), 0);
    }

    function test_ABackedCheatCostsACampaignNothingAndItsLateBonusGoesToItsSponsor() external {
        _crowdfund();
        scene.ripen(_solveForDeal(0));
        ClaimId lie = _solveForDeal(1);
        scene.open(scene.challenge(lie, RIVAL, 0), WORKER, Verdict.Wrong);
        audits.conclude(lie);
        _endDeal();
        eq(_withdraw(SPONSOR), LIMIT - STAKE + PAY);

        scene.ripen(scene.solve(1, SOLVER));
        _halt();
        _hasCredit(address(campaign), GOAL - PAY);
        eq(models.sharesOf(1).claimable(address(deal)), 22.5e18);
        bonuses.pay(1, 1, address(deal));
        eq(_withdraw(OPERATOR), 0);
        eq(_withdraw(SPONSOR), BONUS);
    }

    function test_Attack_Organiser_ABondInItsCampaignsNameComesFromItsOwnWallet() external {
        _crowdfund();
        ClaimId id = scene.solve(0, SOLVER);
        _halt();
        scene.open(scene.challengeAs(BUILDER, id, address(campaign), 0), SOLVER, Verdict.Right);
        eq(token.balanceOf(BUILDER), STAKED - BOND);
        _hasCredit(address(campaign), GOAL - PAY - FEE);
    }

    function test_Attack_AGateThatTurnsOnASolverKeepsBackNoPayShareBonusOrRefund() external {
        HostileGate gate = HostileGate(vm.deployCode("Fakes.sol:HostileGate", ""));
        Charter memory charter = _charter();
        charter.terms.gate = IGate(address(gate));
        _start(charter);
        _crowdfund();
        ClaimId id = scene.leaseAs(WORKER, 1, address(deal), 0, false);
        gate.set(3);
        refuses(Leases.NotAdmitted.selector, SOLVER);
        scene.lease(0, SOLVER);

        scene.claimAs(WORKER, id, 3, 2);
        scene.ripen(id);
        _halt();
        bonuses.pay(1, 1, address(deal));
        eq(backings.positionOf(deal).income, PAY + BONUS);
        eq(_takeShares(OPERATOR), 18e18);
        _hasCredit(address(campaign), GOAL - PAY);
    }

    function test_ABackedReadersWorkerGetsALanesDataAndNeverItsSponsor() external {
        address[] memory readers = new address[](1);
        readers[0] = address(deal);
        _federate(readers);
        refuses(Vault.NotWorker.selector, SPONSOR, address(deal));
        vm.prank(SPONSOR);
        federations.ask(1, 0, address(deal), "key");
        vm.prank(WORKER);
        federations.ask(1, 0, address(deal), "key");

        _endDeal();
        vm.prank(OPERATOR);
        backings.accept(deal, STRANGER);
        refuses(Vault.NotWorker.selector, STRANGER, address(deal));
        vm.prank(STRANGER);
        federations.ask(1, 0, address(deal), "key");
    }

    /// @dev Nobody else can rerun the dropped claim, so its holder has only to wait until it is void.
    function test_Attack_SelfDrop_AHolderIsPaidOnceForEachRound() external {
        _voidOwnLane();
        scene.ripen(scene.solve(0, SOLVER));
        for (uint32 task = 2; task < TASKS; task += 2) {
            scene.ripen(scene.solve(task, SOLVER));
        }
        _hasCredit(SOLVER, 4 * PRICE);
        _hasStake(SOLVER, STAKED - DEPOSIT, 0);
        scene.close();
        eq(bonuses.pay(1, 1, SOLVER), 4 * BONUS);
    }

    function test_Attack_SelfDrop_AHolderWhoIsBarredIsNotPaidForWhatItVoided() external {
        _voidOwnLane();
        _admit(SOLVER, 0);
        refuses(Leases.NotAdmitted.selector, SOLVER);
        scene.lease(0, SOLVER);
        _hasCredit(SOLVER, 0);
    }

    /// @dev SOLVER claims the four rounds of its lane, has the first dropped, and settles the three on top of it.
    function _voidOwnLane() private {
        for (uint32 task = 2; task < TASKS; task += 2) {
            scene.link(task, task - 2, Need.Carry, false);
        }
        _federate(new address[](0));
        _name(4 * WORK);
        ClaimId[4] memory rounds;
        for (uint32 i; i < 4; ++i) {
            rounds[i] = scene.solve(2 * i, SOLVER);
        }
        scene.drop(rounds[0]);
        audits.conclude(rounds[0]);
        vm.warp(scene.deadline(rounds[0]) + WINDOW + 1);
        scene.release(rounds[0]);
        scene.affirm(rounds[0]);
        for (uint256 i = 1; i < 4; ++i) {
            scene.ripen(rounds[i]);
            _is(rounds[i], Standing.Void);
        }
    }

    /// @dev Job 1, with one lane, which SOLVER holds.
    function _federate(address[] memory readers) private {
        scene.setGate(federations);
        scene.post(ESCROW);
        Federations.Card[] memory cards = new Federations.Card[](1);
        cards[0] = Federations.Card(SOLVER, "data", readers);
        vm.prank(BUILDER);
        federations.form(1, cards);
        _admit(SOLVER, admissions.SOLVER());
        _admit(VERIFIER, admissions.VERIFIER());
        scene.enlist(VERIFIER);
    }

    function _admit(address owner, uint8 roles) private {
        Admissions.Admission[] memory one = new Admissions.Admission[](1);
        one[0] = Admissions.Admission(owner, roles);
        vm.prank(BUILDER);
        admissions.admit(1, "commitment", one, new Admissions.Envelope[](0));
    }

    /// @dev Job 1, with a bonus.
    function _crowdfund() private {
        _pledge(0, 30_001);
        _pledge(LAST, GOAL);
        _launch();
        _name(TASKS * WORK);
    }

    function _name(uint80 work) private {
        vm.prank(FUNDER);
        bonuses.nameJob(1, 1, work, RATE);
    }

    function _solveForDeal(uint32 task) private returns (ClaimId id) {
        scene.claimAs(WORKER, id = scene.leaseAs(WORKER, task, address(deal), 0, false), 3, 2);
    }

    function _endDeal() private {
        vm.prank(SPONSOR);
        backings.giveNotice(deal);
        for (uint256 i; i < 2; ++i) {
            wait(NOTICE);
            backings.windDown(deal);
        }
    }

    function _withdraw(address party) private returns (uint256) {
        vm.prank(party);
        return backings.withdraw(deal, party);
    }

    function _takeShares(address party) private returns (uint256) {
        vm.prank(party);
        return backings.takeShares(deal, 1, party);
    }

    function _revenue(address holder) private returns (uint256) {
        Shares shares = models.sharesOf(1);
        vm.prank(holder);
        return shares.withdraw(holder);
    }
}
