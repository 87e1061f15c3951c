// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Clones} from "@openzeppelin/contracts/proxy/Clones.sol";

import {Campaign, Charter} from "./Campaign.sol";

/// @notice Makes a contract for each campaign, so that each has a credit of its own in the vault, and lists them.
contract Campaigns {
    uint256 public constant MAX_RAISING = 365 days;
    uint256 public constant MAX_CID_BYTES = 256;

    /// @notice The code that every campaign runs.
    Campaign public immutable template;

    /// @notice Campaigns count from 1.
    uint256 public count;
    mapping(uint256 number => Campaign) public campaigns;

    event CampaignStarted(uint256 indexed number, address indexed organiser, address campaign);

    error NotOrganiser(address caller);
    error BadCharter();

    constructor(Campaign template_) {
        template = template_;
    }

    /// @dev The market and `Models` check the terms at the launch. If they refuse, every pledge comes back.
    function start(Charter calldata charter) external returns (Campaign campaign) {
        if (msg.sender != charter.organiser) revert NotOrganiser(msg.sender);
        if (charter.goal == 0 || charter.cid.length > MAX_CID_BYTES) revert BadCharter();
        if (charter.closesAt <= block.timestamp || charter.closesAt > block.timestamp + MAX_RAISING) {
            revert BadCharter();
        }
        // Nobody can close its job early, so the job must finish by itself.
        if (charter.terms.results == 0) revert BadCharter();

        // The address follows from the charter, so no reorganisation sends a pledge to other terms.
        campaign = Campaign(Clones.cloneDeterministicWithImmutableArgs(address(template), abi.encode(charter), 0));
        uint256 number = ++count;
        campaigns[number] = campaign;
        emit CampaignStarted(number, msg.sender, address(campaign));
        campaign.introduce();
    }
}
