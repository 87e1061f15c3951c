// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Backing} from "../../contracts/Backing.sol";
import {Backings} from "../../contracts/Backings.sol";
import {Disputes} from "../../contracts/Disputes.sol";
import {Shares} from "../../contracts/Shares.sol";
import {ClaimId, Status, Terms} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import "./support/Backed.sol";
import {eq, holds, refuses, refusesAnyValue, time, vm, wait} from "./support/Checks.sol";

/// @dev Every test starts from an accepted deal and an open job. A task pays the sponsor 200 and the operator 800.
contract BackingsTest is Backed {
    function setUp() external {
        _deployBackings(4, ".forge/out/Token.sol/Token.json");
        _strike(CUT, HOLD_BACK);
        scene.start();
    }

    function test_AWorkerWithNoTokensEarnsAndEachPartyWithdrawsOnlyItsOwnPart() external {
        scene.ripen(_solve(0));
        eq(_withdraw(OPERATOR), 400);
        eq(_withdraw(OPERATOR), 0);
        eq(_withdraw(SPONSOR), 200);
        eq(_withdraw(SPONSOR), 0);
        eq(_position().held, 400);
        _end();
        _theyEndWith(200, 800);
    }

    function test_EarningsAreHeldBackOnlyUntilTheyCoverTheStake() external {
        _give(100_000);
        eq(_position().held, LIMIT);
        eq(_withdraw(OPERATOR), 80_000 - LIMIT);
    }

    function test_AConvictionCostsTheOperatorsEarningsFirstAndThenTheSponsor() external {
        scene.ripen(_solve(0));
        eq(_withdraw(OPERATOR), 400);
        scene.convict(_solve(1));
        eq(_position().shortfall, STAKE);
        eq(_position().held, 0);
        _end();
        _theyEndWith(200 + 400 - int96(STAKE), 400);
    }

    function test_ASponsorLosesNothingWhileTheEarningsCoverTheLoss() external {
        _give(25_000);
        eq(_withdraw(OPERATOR), 10_000);
        scene.convict(_solve(0));
        _end();
        _theyEndWith(5000, 20_000 - STAKE);
    }

    function test_ASponsorLosesNoMoreThanTheLimit() external {
        vm.prank(WORKER);
        disputes.seal(address(deal), 0, LIMIT);
        refuses(Vault.NotEnoughStake.selector, 0, STAKE);
        scene.leaseAs(WORKER, 0, address(deal), 0, false);
        wait(8 days);
        disputes.discard(address(deal), 0);
        _end();
        _theyEndWith(-int128(LIMIT), 0);
    }

    function test_LaterEarningsMakeGoodALossAndRefillWhatIsHeldBeforeAnyLeave() external {
        scene.convict(_solve(0));
        _give(20_000);
        eq(_withdraw(OPERATOR), 0);
        _give(1000);
        eq(_withdraw(OPERATOR), 400);
    }

    function test_Attack_Laundering_ABondLostToOneselfIsNoEarning() external {
        _strike(0, 0);
        scene.open(_challenge(_solve(0)), WORKER, Verdict.Right);
        eq(_position().income, BOND / 2);
        eq(_withdraw(OPERATOR), 0);
    }

    function test_Attack_Laundering_ABountyOnOneselfIsNoEarning() external {
        _strike(0, 0);
        scene.open(_challenge(_solve(0)), WORKER, Verdict.Wrong);
        eq(_position().income, BOUNTY / 2);
        eq(_withdraw(OPERATOR), 0);
    }

    function test_Attack_LeavingBeforeAConviction_WhatIsHeldStaysWhileStakeIsLocked() external {
        _give(5000);
        uint256 dispute = scene.challenge(_solve(0), FINDER, 0);
        _giveNotice(OPERATOR);
        wait(NOTICE);
        backings.windDown(deal);
        holds(backings.dealOf(deal).hasEnded);
        wait(NOTICE);
        backings.windDown(deal);
        eq(_withdraw(OPERATOR), 2000);
        eq(_withdraw(SPONSOR), 1000 + LIMIT - STAKE - DEPOSIT);
        disputes.finish(dispute);
        _finish();
        _theyEndWith(1000 + 2000 - int96(STAKE), 2000);
    }

    /// @dev The accomplice's half of a lost bond is the most that stake can be turned into.
    function test_Attack_Accomplice_ACheatGainsHalfOfWhatItLosesLessItsHeldEarnings() external {
        _give(2500);
        eq(_withdraw(OPERATOR), 1000);
        scene.open(_challenge(scene.solve(0, RIVAL)), RIVAL, Verdict.Right);
        _hasCredit(RIVAL, BOND / 2);
        _end();
        _theyEndWith(500 + 1000 - int96(BOND), 1000);
    }

    function test_ABondThatIsOutIsNobodysToTakeAndComesBackAsIfItNeverLeft() external {
        _give(10_000);
        ClaimId id = scene.solve(0, RIVAL);
        scene.draw(id, 0);
        uint256 dispute = _challenge(id);
        eq(_withdraw(OPERATOR), 4000 - BOND);
        eq(_withdraw(SPONSOR), 2000);
        _giveNotice(SPONSOR);
        holds(vault.worksFor(WORKER, address(deal)));
        eq(_withdraw(SPONSOR), 0);
        scene.open(dispute, RIVAL, Verdict.Wrong);
        _finish();
        _theyEndWith(2400, 9600);
    }

    function test_ABondThatComesBackAfterTheEndIsStillSplitRightly() external {
        _give(10_000);
        ClaimId id = scene.solve(0, RIVAL);
        scene.draw(id, 0);
        uint256 dispute = _challenge(id);
        _giveNotice(SPONSOR);
        wait(NOTICE);
        backings.windDown(deal);
        wait(NOTICE);
        backings.windDown(deal);
        eq(_withdraw(SPONSOR), 2000 + LIMIT);
        eq(_withdraw(OPERATOR), 8000 - BOND);
        disputes.finish(dispute);
        eq(_withdraw(SPONSOR), 0);
        eq(_withdraw(OPERATOR), BOUNTY);
        _finish();
        _theyEndWith(2400, 9600);
    }

    function test_Attack_RevokeAndChallenge_TheKeyStaysWhileStakeIsLockedAndDefendsForGood() external {
        ClaimId id = _solve(0);
        scene.drop(id);
        _giveNotice(SPONSOR);
        wait(NOTICE - 1);
        backings.windDown(deal);
        holds(vault.worksFor(WORKER, address(deal)));
        wait(1);
        backings.windDown(deal);
        holds(!vault.worksFor(WORKER, address(deal)));

        _defend(scene.challenge(id, FINDER, 0), Verdict.Right);
        _is(id, Status.Dropped);
        eq(_position().income, BOND / 2);
    }

    function test_OnlyTheDealsPresentWorkerMovesInItsName() external {
        ClaimId id = scene.solve(0, RIVAL);
        uint256 dispute = _challenge(id);
        scene.open(dispute, RIVAL, Verdict.Undecided);
        bytes memory position = abi.encode(scene.positions(dispute));
        vm.prank(OPERATOR);
        backings.accept(deal, STRANGER);
        refuses(Backings.NotDealWorker.selector, WORKER);
        vm.prank(WORKER);
        backings.pick(deal, dispute, position, 0);
        vm.prank(STRANGER);
        backings.pick(deal, dispute, position, 0);
        wait(CLOCK + 1);
        disputes.finish(dispute);
        _is(id, Status.Convicted);
    }

    function test_Attack_LockedForEver_NothingNewIsLockedAfterTheNoticePeriod() external {
        ClaimId id = _solve(0);
        _giveNotice(SPONSOR);
        wait(NOTICE);
        backings.windDown(deal);
        scene.ripen(id);
        vm.prank(OPERATOR);
        backings.accept(deal, STRANGER);
        refuses(Vault.NotWorker.selector, WORKER, address(deal));
        scene.leaseAs(WORKER, 1, address(deal), 0, false);
        refuses(Vault.NotWorker.selector, STRANGER, address(deal));
        scene.leaseAs(STRANGER, 1, address(deal), 0, false);
        _finish();
        _theyEndWith(200, 800);
    }

    function test_ADealThatHasLostAnyStakeWaitsOutItsNoticeThoughNothingIsOpen() external {
        scene.expire(scene.leaseAs(WORKER, 0, address(deal), 0, false), WORKER);
        _giveNotice(SPONSOR);
        wait(NOTICE - 1);
        backings.windDown(deal);
        _hasStake(address(deal), LIMIT - DEPOSIT, 0);
        holds(vault.worksFor(WORKER, address(deal)));
        wait(1);
        backings.windDown(deal);
        holds(backings.dealOf(deal).hasEnded);
    }

    /// @dev A known limit: with a friend's job and referee, a dispute lasts for as long as both sides move.
    function test_Attack_Hostage_StakeThatIsKeptInDisputeKeepsTheOperatorsEarningsToo() external {
        _give(25_000);
        Terms memory terms = scene.terms();
        terms.clock = 365 days;
        vm.prank(RIVAL);
        scene.select(market.post(terms, ESCROW, "plan"));
        scene.enlist(VERIFIER);
        uint256 dispute = scene.challenge(_solve(0), RIVAL, 0);
        _end();
        wait(300 days);
        _defend(dispute, Verdict.Undecided);
        wait(300 days);
        refusesAnyValue(Disputes.ClockRunning.selector);
        disputes.finish(dispute);
        _finish();
        _hasStake(address(deal), 0, STAKE + DEPOSIT);
        eq(token.balanceOf(OPERATOR), 20_000 - STAKE - DEPOSIT);
    }

    function test_Attack_DelayedExit_StakeThatComesFreeDoesNotRestartTheWait() external {
        ClaimId id = _solve(0);
        _giveNotice(SPONSOR);
        wait(NOTICE);
        backings.windDown(deal);
        uint256 exitAt = time() + EXIT_DELAY;
        scene.ripen(id);
        backings.windDown(deal);
        vm.warp(exitAt);
        backings.windDown(deal);
        eq(_withdraw(SPONSOR), 200 + LIMIT - STAKE - DEPOSIT);
    }

    function test_Attack_ForcedAbsence_NoticeLeavesTheStakeThatOpenWorkNeeds() external {
        _solve(0);
        _giveNotice(SPONSOR);
        _hasStake(address(deal), LIMIT - STAKE - DEPOSIT, STAKE + DEPOSIT);
    }

    function test_AnOfferThatNobodyAcceptsIsTakenBackAfterTheExitDelay() external {
        _end();
        vm.prank(SPONSOR);
        deal = backings.offer(OPERATOR, LIMIT, CUT, HOLD_BACK, NOTICE);
        _giveNotice(SPONSOR);
        holds(backings.dealOf(deal).hasEnded);
        wait(EXIT_DELAY);
        backings.windDown(deal);
        eq(_withdraw(SPONSOR), LIMIT);
    }

    function test_AnOperatorReplacesItsWorkersKey() external {
        vm.prank(OPERATOR);
        backings.accept(deal, STRANGER);
        holds(vault.worksFor(STRANGER, address(deal)) && !vault.worksFor(WORKER, address(deal)));
    }

    function test_ARaisedLimitIsStakedAndComesBack() external {
        vm.prank(SPONSOR);
        backings.raiseLimit(deal, 5);
        _hasStake(address(deal), LIMIT + 5, 0);
        eq(_position().income, 0);
        _end();
        _theyEndWith(0, 0);
    }

    function test_SharesAreSplitByTheCutAndEachTakesItsOwn() external {
        Terms memory terms = scene.terms();
        terms.equity = 10_000;
        vm.prank(BUILDER);
        uint256 job = market.post(terms, ESCROW, "plan");
        scene.select(job);
        scene.enlist(VERIFIER);
        refuses(Backings.NoShares.selector, job);
        _takeShares(job, OPERATOR);
        vm.prank(BUILDER);
        Shares shares = models.open(job, 0, 0);

        scene.ripen(_solve(0));
        _takeShares(job, OPERATOR);
        scene.ripen(_solve(1));
        _takeShares(job, SPONSOR);
        _takeShares(job, SPONSOR);
        _takeShares(job, OPERATOR);
        eq(shares.balanceOf(SPONSOR), 40e18);
        eq(shares.balanceOf(OPERATOR), 160e18);
        eq(backings.sharesDue(deal, job, STRANGER), 0);
    }

    function test_BadTermsAreRefused() external {
        _refusesTerms(address(0), 1, 0, 0, NOTICE);
        _refusesTerms(SPONSOR, 1, 0, 0, NOTICE);
        _refusesTerms(OPERATOR, 0, 0, 0, NOTICE);
        _refusesTerms(OPERATOR, 1, 10_001, 0, NOTICE);
        _refusesTerms(OPERATOR, 1, 0, 10_001, NOTICE);
        _refusesTerms(OPERATOR, 1, 0, 0, 1 days - 1);
        _refusesTerms(OPERATOR, 1, 0, 0, 365 days + 1);
    }

    function test_EachCallIsRefusedToAllButItsParty() external {
        refuses(Backings.NotSponsor.selector, OPERATOR);
        vm.prank(OPERATOR);
        backings.raiseLimit(deal, 1);
        refuses(Backings.NotOperator.selector, SPONSOR);
        vm.prank(SPONSOR);
        backings.accept(deal, SPONSOR);
        refuses(Backings.NotDealWorker.selector, SPONSOR);
        vm.prank(SPONSOR);
        backings.open(deal, 1, "", "");
        refuses(Backings.NotParty.selector, WORKER);
        _withdraw(WORKER);
        refuses(Backings.NotParty.selector, WORKER);
        _giveNotice(WORKER);
        refuses(Backings.NotParty.selector, WORKER);
        _takeShares(1, WORKER);
        refuses(Backing.NotBackings.selector, address(this));
        deal.run(address(vault), "");
        refuses(Backing.NotBackings.selector, address(this));
        deal.pay(vault, SPONSOR, 0);
        refuses(Backing.NotBackings.selector, address(this));
        deal.stake(vault, 0);
    }

    function test_NoticeIsGivenOnceAndComesBeforeAnyWindingDown() external {
        refuses(Backings.NoNotice.selector);
        backings.windDown(deal);
        _giveNotice(OPERATOR);
        refuses(Backings.UnderNotice.selector, time() + NOTICE);
        _giveNotice(SPONSOR);
        refuses(Backings.UnderNotice.selector, time() + NOTICE);
        vm.prank(SPONSOR);
        backings.raiseLimit(deal, 1);
    }

    function test_NothingIsWithdrawnToWhereItWouldBeLost() external {
        refuses(Backings.BadRecipient.selector, address(deal));
        vm.prank(SPONSOR);
        backings.withdraw(deal, address(deal));
        refuses(Backings.BadRecipient.selector, address(backings));
        vm.prank(SPONSOR);
        backings.takeShares(deal, 1, address(backings));
    }

    function _takeShares(uint256 job, address party) private {
        vm.prank(party);
        backings.takeShares(deal, job, party);
    }

    function _refusesTerms(address operator, uint128 limit, uint16 cut, uint16 holdBack, uint32 notice) private {
        refuses(Backings.BadDeal.selector);
        vm.prank(SPONSOR);
        backings.offer(operator, limit, cut, holdBack, notice);
    }

    function _end() private {
        _giveNotice(SPONSOR);
        _finish();
    }

    function _finish() private {
        for (uint256 i; i < 2; ++i) {
            wait(NOTICE);
            backings.windDown(deal);
        }
        _withdraw(SPONSOR);
        _withdraw(OPERATOR);
    }

    function _theyEndWith(int256 sponsorsGain, uint256 operatorsGain) private view {
        eq(token.balanceOf(SPONSOR), uint256(int128(STAKED) + sponsorsGain));
        eq(token.balanceOf(OPERATOR), operatorsGain);
        eq(token.balanceOf(address(deal)) + vault.credits(address(deal)), 0);
    }
}
