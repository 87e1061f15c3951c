// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";

import {Campaign, Charter} from "../../contracts/Campaign.sol";
import {Campaigns} from "../../contracts/Campaigns.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {Shares} from "../../contracts/Shares.sol";
import {ClaimId, Need, Status, Terms} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {Units} from "../../contracts/libraries/Units.sol";
import {Campaigned} from "./support/Campaigned.sol";
import {eq, holds, refuses, time, vm, wait} from "./support/Checks.sol";
import {OddToken} from "./support/Fakes.sol";
import "./support/Values.sol";

contract CampaignTest is Campaigned {
    uint128 private constant FIRST = 30_001;
    uint128 private constant SECOND = GOAL - FIRST;

    function setUp() external {
        _prepare(3);
    }

    // Starting

    function test_ACampaignIsListedAndKeepsItsCharter() external view {
        holds(keccak256(abi.encode(campaign.charter())) == keccak256(abi.encode(_charter())));
        holds(campaigns.campaigns(1) == campaign);
        holds(vault.worksFor(BUILDER, address(campaign)));
    }

    function test_EachBadCharterIsRefused() external {
        for (uint256 fault; fault < 5; ++fault) {
            Charter memory charter = _charter();
            if (fault == 0) charter.goal = 0;
            else if (fault < 3) charter.closesAt = uint40(fault == 1 ? time() : time() + 365 days + 1);
            else if (fault == 3) charter.terms.results = 0;
            else charter.cid = new bytes(257);
            vm.prank(BUILDER);
            refuses(Campaigns.BadCharter.selector);
            campaigns.start(charter);
        }
    }

    function test_ACharterAtItsLimitsCanBeLaunched() external {
        Charter memory charter = _charter();
        (charter.closesAt, charter.cid) = (uint40(time() + 365 days), new bytes(256));
        _start(charter);
        _fill();
        _launch();
        _jobHolds(GOAL, 0);
    }

    function test_Attack_BorrowedName_OnlyItsOrganiserStartsACampaign() external {
        Charter memory charter = _charter();
        refuses(Campaigns.NotOrganiser.selector, address(this));
        campaigns.start(charter);
    }

    function test_TheTemplateIsNeverOpen() external view {
        Campaign template = campaigns.template();
        (bool succeeded,) = address(template).staticcall(abi.encodeCall(Campaign.phase, ()));
        holds(!succeeded);
    }

    // Pledges

    function test_APledgeNamesItsTotalAndStopsAtTheGoal() external {
        _pledge(0, 100);
        _pledge(0, FIRST);
        refuses(Campaign.NothingToPledge.selector);
        _pledge(0, FIRST);
        _pledge(1, type(uint128).max);
        refuses(Campaign.NothingToPledge.selector);
        _pledge(2, 1);
        _hasPaid(0, FIRST);
        _hasPaid(1, SECOND);
    }

    function test_APledgeCanBeTakenBackUntilTheLaunch() external {
        _fill();
        _leave(0);
        _leave(0);
        _hasPaid(0, 0);
        refuses(Campaign.GoalNotMet.selector, SECOND);
        campaign.launch();
        _pledge(2, FIRST);
        _launch();
        _refusesIn(Campaign.Phase.Launched);
        _leave(1);
        _refusesIn(Campaign.Phase.Launched);
        campaign.launch();
    }

    function test_NothingIsPaidBeforeTheLaunch() external {
        _fill();
        eq(campaign.refundOf(_backer(0)), 0);
        _refusesIn(Campaign.Phase.Open);
        _refund(0);
        _refusesIn(Campaign.Phase.Open);
        _claimShares(BUILDER);
        _refusesIn(Campaign.Phase.Open);
        campaign.gatherRevenue();
    }

    function test_ATokenThatDeliversLessIsRefused() external {
        token.setFee(1);
        refuses(Units.InexactTransfer.selector, 100, 99);
        _pledge(0, 100);
    }

    function test_ATokenCannotCallBackIntoAPledge() external {
        token.setCallback(address(campaign), abi.encodeCall(Campaign.launch, ()));
        refuses(ReentrancyGuardTransient.ReentrancyGuardReentrantCall.selector);
        _pledge(0, GOAL);
    }

    // Failures

    function test_AMissedGoalReturnsEachPledgeWithItsPartOfAnyGift() external {
        _pledge(0, 100);
        wait(RAISING);
        _pledge(1, 200);
        wait(1);
        _refusesIn(Campaign.Phase.Failed);
        _pledge(2, GOAL);
        _refusesIn(Campaign.Phase.Failed);
        _leave(0);
        _refund(0);
        _hasPaid(0, 0);

        _give(address(campaign), 10);
        _refund(1);
        _refund(0);
        eq(token.balanceOf(_backer(0)), STAKED + 3);
        eq(token.balanceOf(_backer(1)), STAKED + 6);
    }

    function test_Attack_GiftForAGoal_OnlyPledgesCount() external {
        _pledge(0, FIRST);
        _give(address(campaign), GOAL);
        refuses(Campaign.GoalNotMet.selector, FIRST);
        campaign.launch();
    }

    function test_ALaunchThatCannotSucceedReturnsEveryPledge() external {
        Charter memory charter = _charter();
        charter.terms.minVerifiers = 0;
        _start(charter);
        _fill();
        wait(RAISING + 7 days);
        refuses(MarketState.BadTerms.selector);
        campaign.launch();
        wait(1);
        _refusesIn(Campaign.Phase.Failed);
        campaign.launch();
        _refund(0);
        _refund(1);
        _hasPaid(0, 0);
        _hasPaid(1, 0);
    }

    function test_Attack_Veto_NoBackerLeavesAFullCampaignAfterItsClosingTime() external {
        _fill();
        wait(RAISING + 1);
        refuses(Campaign.PledgesFinal.selector);
        _leave(0);
        campaign.launch();
    }

    // The job

    function test_ALaunchPostsTheCharterWithItsDeadlineCountedFromThen() external {
        Terms memory expected = campaign.charter().terms;
        _fill();
        wait(RAISING + 7 days);
        _launch();
        expected.deadline = uint40(time() + LIFETIME);
        holds(keccak256(abi.encode(market.termsOf(1))) == keccak256(abi.encode(expected)));
        _jobHolds(GOAL, 0);
        eq(models.sharesOf(1).royalty(), 500);
        eq(models.sharesOf(1).founder(), FOUNDER);
    }

    function test_TheJobFinishesByItselfAndEachBackerHasItsPart() external {
        _fill();
        _launch();
        _work(0);
        _work(2);

        for (uint256 i; i < 2; ++i) {
            uint256 pledge = i == 0 ? FIRST : SECOND;
            _refund(i);
            _claimShares(_backer(i));
            _hasPaid(i, pledge - (GOAL - 2 * PAY) * pledge / GOAL);
            eq(_sharesOf(_backer(i)), 2 * BACKER_SHARES * pledge / GOAL);
        }
        _claimShares(BUILDER);
        _claimShares(BUILDER);
        eq(_sharesOf(BUILDER), 2 * FOUNDER_SHARES);
        eq(_sharesOf(address(campaign)), 0);
    }

    function test_Attack_EarlyClose_AResultThatSettledVoidClosesNothing() external {
        scene.link(2, 0, Need.Required, false);
        _start(_charter());
        _fill();
        _launch();
        (ClaimId lie, ClaimId result) = (scene.solve(0, SOLVER), scene.solve(2, RIVAL));
        scene.convict(lie);
        scene.affirm(lie);
        scene.ripen(result);
        _is(result, Status.Settled);
        holds(!market.isFinished(1));
    }

    function test_Attack_Organiser_CannotCloseRaiseBindOrWithdraw() external {
        _fill();
        _launch();
        vm.prank(BUILDER);
        refuses(MarketState.NotBuilder.selector, BUILDER);
        market.close(1);
        refuses(MarketState.NotBuilder.selector, BUILDER);
        scene.raise(RATE + 1, 0);
        refuses(MarketState.NotBuilder.selector, BUILDER);
        scene.bind(0);

        vm.prank(BUILDER);
        refuses(Vault.NotEnoughStake.selector, 0, SEAT);
        audits.enlist(1, address(campaign), RATE);

        _halt();
        vm.prank(BUILDER);
        campaign.refund(BUILDER);
        eq(token.balanceOf(BUILDER), STAKED);
        eq(token.balanceOf(address(campaign)), GOAL);
    }

    function test_RefundsThatComeLaterAndOthersTokensGoBackProRata() external {
        _fill();
        _launch();
        _fund(GOAL);
        ClaimId missed = scene.lease(0, SOLVER);
        _halt();
        _refund(0);
        eq(token.balanceOf(_backer(0)), STAKED - FIRST + (2 * GOAL - PAY - FEE) * FIRST / GOAL);

        scene.expire(missed, SOLVER);
        _refund(0);
        _refund(1);
        eq(token.balanceOf(_backer(0)), STAKED + FIRST);
        eq(token.balanceOf(_backer(1)), STAKED + SECOND);
    }

    function test_ABackerWhomTheTokenRefusesHoldsUpNobodyAndNamesAnotherAddress() external {
        _fill();
        _launch();
        _halt();
        token.setBlocked(_backer(0));
        refuses(OddToken.Blocked.selector);
        _refund(0);
        _refund(1);
        _hasPaid(1, 0);
        vm.prank(_backer(0));
        campaign.refund(STRANGER);
        eq(token.balanceOf(STRANGER), FIRST);
    }

    function test_RevenueOfAModelWithNoSharesGoesToTheBackers() external {
        _fill();
        _launch();
        _give(address(models.sharesOf(1)), GOAL);
        refuses(Shares.JobUnfinished.selector, 1);
        campaign.gatherRevenue();
        _halt();
        campaign.gatherRevenue();
        _refund(0);
        eq(token.balanceOf(_backer(0)), STAKED + FIRST);
    }

    function _fill() private {
        _pledge(0, FIRST);
        _pledge(1, SECOND);
    }

    function _work(uint32 task) private {
        scene.ripen(scene.solve(task, SOLVER));
    }

    function _hasPaid(uint256 backer, uint256 amount) private view {
        eq(token.balanceOf(_backer(backer)), STAKED - amount);
    }

    function _refusesIn(Campaign.Phase phase) private {
        refuses(Campaign.WrongPhase.selector, uint256(phase));
    }
}
