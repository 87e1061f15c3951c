// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Campaign, Charter} from "../../../contracts/Campaign.sol";
import {Campaigns} from "../../../contracts/Campaigns.sol";
import {Models} from "../../../contracts/Models.sol";
import {deployed, time, vm} from "./Checks.sol";
import {OddToken} from "./Fakes.sol";
import {Staged} from "./Staged.sol";
import "./Values.sol";

/// @notice The base of a test that needs a campaign. `BUILDER` organises it, and its model is its last task.
abstract contract Campaigned is Staged {
    /// @dev A prime, so that every part of it rounds.
    uint128 internal constant GOAL = 100_003;
    uint32 internal constant RAISING = 3 days;
    uint16 internal constant EQUITY = 2500;
    uint16 internal constant FOUNDER = 1000;
    uint256 internal constant PAY = 750;
    /// @dev Of the 100 shares that a task earns, the founder has a tenth, and its solver a quarter of the rest.
    uint256 internal constant FOUNDER_SHARES = 10e18;
    uint256 internal constant BACKER_SHARES = 67.5e18;
    address internal constant GUARDIAN = address(0x6A);
    uint256 internal constant BACKERS = 4;

    OddToken internal token;
    Models internal models;
    Campaigns internal campaigns;
    Campaign internal campaign;

    function _prepare(uint256 tasks) internal {
        _deploy(tasks, "Fakes.sol:OddToken");
        token = OddToken(address(scene.token()));
        models = Models(deployed("Models", abi.encode(deployed("Shares", abi.encode(market, token, 18)), market)));
        address template = deployed("Campaign", abi.encode(token, vault, market, models));
        campaigns = Campaigns(deployed("Campaigns", abi.encode(template)));
        for (uint256 i; i < BACKERS; ++i) {
            scene.endow(_backer(i), 0);
        }
        _start(_charter());
    }

    function _charter() internal view returns (Charter memory charter) {
        (charter.organiser, charter.goal, charter.closesAt) = (BUILDER, GOAL, uint40(time() + RAISING));
        (charter.lifetime, charter.royalty, charter.founder) = (LIFETIME, 500, FOUNDER);
        (charter.terms, charter.cid) = (scene.terms(), "plan");
        (charter.terms.equity, charter.terms.guardian, charter.terms.results) = (EQUITY, GUARDIAN, 1);
    }

    function _start(Charter memory charter) internal {
        vm.prank(BUILDER);
        campaign = campaigns.start(charter);
        for (uint256 i; i < BACKERS; ++i) {
            vm.prank(_backer(i));
            token.approve(address(campaign), type(uint256).max);
        }
    }

    function _pledge(uint256 backer, uint128 total) internal {
        vm.prank(_backer(backer));
        campaign.pledge(total);
    }

    function _leave(uint256 backer) internal {
        vm.prank(_backer(backer));
        campaign.unpledge(_backer(backer));
    }

    function _refund(uint256 backer) internal {
        vm.prank(_backer(backer));
        campaign.refund(_backer(backer));
    }

    function _claimShares(address account) internal {
        vm.prank(account);
        campaign.claimShares(account);
    }

    function _launch() internal {
        campaign.launch();
        scene.select(campaign.job());
        scene.enlist(VERIFIER);
    }

    function _halt() internal {
        uint256 job = campaign.job();
        vm.prank(GUARDIAN);
        market.close(job);
    }

    function _give(address to, uint256 amount) internal {
        vm.prank(HOLDER);
        token.transfer(to, amount);
    }

    function _fund(uint128 amount) internal {
        uint256 job = campaign.job();
        vm.prank(HOLDER);
        market.fund(job, amount);
    }

    function _sharesOf(address holder) internal view returns (uint256) {
        return models.sharesOf(campaign.job()).balanceOf(holder);
    }

    function _backer(uint256 index) internal pure returns (address) {
        return address(uint160(0xC0 + index));
    }
}
