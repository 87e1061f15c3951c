// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Inputs} from "../../contracts/Inputs.sol";
import {Leases} from "../../contracts/Leases.sol";
import {MarketState} from "../../contracts/MarketState.sol";
import {Seats} from "../../contracts/Seats.sol";
import {ClaimId, Terms} from "../../contracts/Types.sol";
import {eq, refuses, vm} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

contract RaisesTest is Staged {
    function setUp() external {
        _deploy(3);
        scene.setAudits(10_000, 1, 1);
        scene.start();
    }

    function test_OnlyTheBuilderRaisesAnOpenJobAndOnlyUpwards() external {
        refuses(MarketState.NotBuilder.selector, address(this));
        market.raise(1, 2 * RATE, 0);
        refuses(MarketState.NotHigher.selector, RATE);
        scene.raise(RATE, 0);
        scene.raise(RATE + 1, 7);
        _jobHolds(ESCROW + 7, 0);
        scene.close();
        refuses(MarketState.JobNotOpen.selector, 1);
        scene.raise(2 * RATE, 0);
    }

    function test_AJobIsPostedWithNoRaises() external {
        Terms memory terms = scene.terms();
        terms.raises = 1;
        refuses(MarketState.BadTerms.selector);
        market.post(terms, 0, "plan");
    }

    function test_EachAttemptKeepsTheRateOfItsLease() external {
        ClaimId[3] memory ids;
        for (uint32 task; task < 3; ++task) {
            ids[task] = scene.lease(task, SOLVER);
            scene.raise((task + 2) * RATE, 0);
        }
        _hasStake(SOLVER, STAKED - 3 * STAKE - 6 * DEPOSIT, 3 * STAKE + 6 * DEPOSIT);
        for (uint32 task; task < 3; ++task) {
            eq(market.amountsOf(ids[task]).price, (task + 1) * PRICE);
            eq(disputes.bondFor(ids[task]), 2 * (GAS_BOND + (task + 1) * PRICE));
            scene.expire(ids[task], SOLVER);
        }
        _jobHolds(ESCROW, 0);
        _hasStake(SOLVER, STAKED - 6 * DEPOSIT, 0);
    }

    function test_TheCountOfRaisesNeverWrapsToAnEarlierRate() external {
        ClaimId id = scene.lease(0, SOLVER);
        for (uint96 raises = 1; raises <= 255; ++raises) {
            scene.raise(RATE + raises, 0);
        }
        refuses(bytes4(keccak256("Panic(uint256)")), 0x11);
        scene.raise(RATE + 256, 0);
        eq(market.amountsOf(id).price, PRICE);
    }

    function test_Attack_ARaiseAheadOfALeaseOrASeatLocksNothing() external {
        Inputs.Bid memory bid = scene.bidFor(0, 0);
        bid.owner = SOLVER;
        scene.raise(3 * RATE, 0);
        refuses(Leases.RateChanged.selector, 3 * RATE);
        vm.prank(SOLVER);
        market.lease(bid);
        refuses(Seats.RateChanged.selector, 3 * RATE);
        vm.prank(RIVAL);
        audits.enlist(1, RIVAL, RATE);
    }

    function test_Attack_ASeatIsFinedOnlyAtARateThatItAgreedTo() external {
        scene.raise(3 * RATE, 0);
        _missAudit(0);
        _hasStake(VERIFIER, STAKED - SEAT, SEAT);

        refuses(Seats.RateChanged.selector, 3 * RATE);
        vm.prank(VERIFIER);
        audits.resume(1, VERIFIER, RATE);
        scene.resume(VERIFIER);
        _missAudit(1);
        _hasStake(VERIFIER, STAKED - 3 * SEAT, 3 * SEAT - 3 * FINE);
    }

    function test_ARaiseExcusesNoAuditOfAnEarlierClaim() external {
        ClaimId id = scene.solve(0, SOLVER);
        scene.raise(3 * RATE, 0);
        scene.draw(id, 0);
        scene.absent(id);
        _hasBurned(FINE);
    }

    function _missAudit(uint32 task) private {
        ClaimId id = scene.solve(task, SOLVER);
        scene.draw(id, 0);
        scene.absent(id);
    }
}
