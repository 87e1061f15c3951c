// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Clones} from "@openzeppelin/contracts/proxy/Clones.sol";
import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Market} from "./Market.sol";
import {Models} from "./Models.sol";
import {Shares} from "./Shares.sol";
import {Terms} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Units} from "./libraries/Units.sol";

/// @notice All that an organiser fixes when it starts a campaign.
struct Charter {
    address organiser;
    /// @dev The job's escrow.
    uint128 goal;
    /// @dev The last second to pledge.
    uint40 closesAt;
    /// @dev Seconds from the launch to the job's deadline. The deadline in `terms` is ignored.
    uint32 lifetime;
    uint16 royalty;
    uint16 founder;
    Terms terms;
    bytes cid;
}

/// @notice Pools pledges for one job, posts it as its builder, and passes on pro rata all that a builder would get.
/// @dev Each is a clone that `Campaigns` makes, with its charter after the code. It never raises a rate or binds an
/// input, so the job is what its backers saw.
contract Campaign is ReentrancyGuardTransient {
    using Units for IERC20;

    enum Phase {
        /// @dev Pledges come and go.
        Open,
        Launched,
        /// @dev It will never launch.
        Failed
    }

    struct Backer {
        uint128 pledge;
        uint256 refunded;
        uint256 minted;
    }

    /// @notice A goal that is met can be launched for this long after the closing time.
    uint256 public constant LAUNCH_TIME = 7 days;

    IERC20 public immutable token;
    Vault public immutable vault;
    Market public immutable market;
    Models public immutable models;

    /// @notice Zero until the launch.
    uint256 public job;
    uint128 public pledged;
    uint256 public refunded;
    /// @notice Of the founder's part.
    uint256 private _founderMinted;
    mapping(address backer => Backer) public backers;

    event Pledged(address indexed backer, uint256 amount);
    event Left(address indexed backer, uint256 amount);
    event Launched(uint256 indexed job);
    event Refunded(address indexed backer, address to, uint256 amount);

    error WrongPhase(Phase phase);
    error NothingToPledge();
    error PledgesFinal();
    error GoalNotWhole(uint256 unit);
    error GoalNotMet(uint256 pledged);

    constructor(IERC20 token_, Vault vault_, Market market_, Models models_) {
        (token, vault, market, models) = (token_, vault_, market_, models_);
    }

    /// @notice Lets the organiser say in the `Directory` where the job's data is. `Campaigns` calls it.
    /// @dev That makes it a worker, who can risk only a stake. A campaign never has one.
    /// Pledges are in whole units of the token, so they could never add up to a goal that is not.
    function introduce() external {
        Charter memory fixed_ = charter();
        if (fixed_.goal % vault.unit() != 0) revert GoalNotWhole(vault.unit());
        vault.setWorker(fixed_.organiser, true);
    }

    /// @notice Lifts the caller's pledge to `total`, or as near as the goal allows. So a call that is sent twice
    /// pledges once, and a small pledge that is mined first does not make the last one fail.
    /// @param total It is rounded up to what the token can transfer.
    function pledge(uint128 total) external nonReentrant {
        _checkPhase(Phase.Open);
        Backer storage backer = backers[msg.sender];
        uint256 unit = vault.unit();
        uint256 wanted = Math.saturatingSub(Units.roundUp(total, unit), backer.pledge);
        // After the closing time a campaign is open only while it is full.
        uint128 amount = uint128(Math.min(wanted, charter().goal - pledged));
        if (amount == 0) revert NothingToPledge();
        backer.pledge += amount;
        pledged += amount;
        emit Pledged(msg.sender, amount);
        token.pull(unit, msg.sender, amount);
    }

    /// @notice Takes the caller's whole pledge back, before the launch and the closing time.
    /// @dev After that time nobody could fill the gap, so the smallest backer would have a veto.
    function unpledge(address to) external nonReentrant {
        _checkPhase(Phase.Open);
        if (block.timestamp > charter().closesAt) revert PledgesFinal();
        uint128 amount = backers[msg.sender].pledge;
        backers[msg.sender].pledge = 0;
        pledged -= amount;
        emit Left(msg.sender, amount);
        token.send(vault.unit(), to, amount);
    }

    /// @notice Posts the job and opens its shares, once the goal is met. Anyone may call it.
    function launch() external nonReentrant {
        _checkPhase(Phase.Open);
        Charter memory fixed_ = charter();
        if (pledged != fixed_.goal) revert GoalNotMet(pledged);
        fixed_.terms.deadline = uint40(block.timestamp + fixed_.lifetime);

        token.allow(vault.unit(), address(vault), fixed_.goal);
        job = market.post(fixed_.terms, fixed_.goal, fixed_.cid);
        emit Launched(job);
        models.open(job, fixed_.royalty, fixed_.founder);
    }

    /// @notice Sends the caller its part of the tokens that have come back so far. More may come later.
    function refund(address to) external nonReentrant {
        if (phase() == Phase.Open) revert WrongPhase(Phase.Open);
        if (vault.credits(address(this)) != 0) vault.withdraw(address(this));
        uint256 amount = refundOf(msg.sender);
        backers[msg.sender].refunded += amount;
        refunded += amount;
        emit Refunded(msg.sender, to, amount);
        token.send(vault.unit(), to, amount);
    }

    /// @notice Mints the shares that the caller's pledge has earned so far, and an organiser's founder's part.
    function claimShares(address to) external nonReentrant {
        _checkPhase(Phase.Launched);
        (uint256 asBacker, uint256 asFounder) = sharesOwed(msg.sender);
        backers[msg.sender].minted += asBacker;
        _founderMinted += asFounder;
        models.sharesOf(job).claim(to, asBacker + asFounder);
    }

    /// @notice Adds to the refunds whatever revenue the model holds for the campaign itself: what it was sent though no
    /// work settled, or what is due on shares that someone sent here. Anyone may call it.
    function gatherRevenue() external nonReentrant {
        _checkPhase(Phase.Launched);
        models.sharesOf(job).withdraw(address(this));
    }

    function charter() public view returns (Charter memory) {
        return abi.decode(Clones.fetchCloneArgs(address(this)), (Charter));
    }

    function phase() public view returns (Phase) {
        if (job != 0) return Phase.Launched;
        Charter memory fixed_ = charter();
        uint256 end = fixed_.closesAt + (pledged == fixed_.goal ? LAUNCH_TIME : 0);
        return block.timestamp <= end ? Phase.Open : Phase.Failed;
    }

    /// @notice What `refund` would send. Each total is rounded down once, so rounding does not add up over calls.
    function refundOf(address backer) public view returns (uint256) {
        if (pledged == 0 || phase() == Phase.Open) return 0;
        uint256 unit = vault.unit();
        uint256 returned = token.heldBy(unit, address(this)) + vault.credits(address(this)) + refunded;
        uint256 part = Units.roundDown(Math.mulDiv(returned, backers[backer].pledge, pledged), unit);
        return Math.saturatingSub(part, backers[backer].refunded);
    }

    /// @notice What `claimShares` would mint.
    function sharesOwed(address account) public view returns (uint256 asBacker, uint256 asFounder) {
        if (job == 0) return (0, 0);
        Shares shares = models.sharesOf(job);
        asBacker = Math.mulDiv(shares.payerShares(), backers[account].pledge, pledged) - backers[account].minted;
        if (account == charter().organiser) asFounder = shares.founderShares() - _founderMinted;
    }

    function _checkPhase(Phase expected) private view {
        Phase actual = phase();
        if (actual != expected) revert WrongPhase(actual);
    }
}
