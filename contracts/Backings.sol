// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Clones} from "@openzeppelin/contracts/proxy/Clones.sol";
import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {Backing} from "./Backing.sol";
import {Disputes} from "./Disputes.sol";
import {Models} from "./Models.sol";
import {Shares} from "./Shares.sol";
import {BASIS_POINTS} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Units} from "./libraries/Units.sol";

/// @notice Deals in which a sponsor stakes for an operator who has a machine and no tokens, for a cut of the earnings.
/// @dev A deal is named by its `Backing`, which is the stake's owner. What each party is due follows from totals, and
/// never from the order of events: a bond that is out counts as lost until it is back, and then as if it never left.
contract Backings is ReentrancyGuardTransient {
    using Units for IERC20;

    struct Deal {
        address sponsor;
        /// @dev The sponsor's part of the income, in basis points.
        uint16 cut;
        /// @dev The part of the operator's earnings that stays until it covers the stake, in basis points.
        uint16 holdBack;
        uint32 noticePeriod;
        address operator;
        /// @dev Zero until notice is given. Then, when the worker's key may be revoked whatever it has open.
        uint40 endsAt;
        bool hasEnded;
        /// @dev Zero until the operator accepts.
        address worker;
        /// @dev All that the sponsor has staked.
        uint128 limit;
        /// @dev Stake that has left the vault's exit queue, and so is no income.
        uint128 returned;
        uint256 paidToSponsor;
        uint256 paidToOperator;
    }

    struct Position {
        /// @dev Free and locked stake that can still be lost.
        uint256 exposed;
        /// @dev Stake that was lost, or is out as a bond.
        uint256 shortfall;
        uint256 income;
        /// @dev The operator's earnings that are left after the shortfall, and that it cannot withdraw yet.
        uint256 held;
        /// @dev What each could withdraw now. What is too small to transfer stays due.
        uint256 toSponsor;
        uint256 toOperator;
    }

    uint256 public constant MIN_NOTICE = 1 days;
    uint256 public constant MAX_NOTICE = 365 days;

    Vault public immutable vault;
    Models public immutable models;
    Backing public immutable template;

    Backing[] public deals;
    mapping(Backing => Deal) private _deals;
    mapping(Backing => mapping(uint256 job => mapping(address party => uint256))) private _sharesTaken;

    event Offered(Backing indexed deal, address indexed sponsor, address indexed operator);
    event LimitRaised(Backing indexed deal, uint256 amount);
    event Accepted(Backing indexed deal, address worker);
    event NoticeGiven(Backing indexed deal, address party, uint256 endsAt);
    event DealEnded(Backing indexed deal);
    event DealPaid(Backing indexed deal, address indexed party, address to, uint256 amount);

    error BadDeal();
    error NotSponsor(address caller);
    error NotOperator(address caller);
    error NotParty(address caller);
    error NotDealWorker(address caller);
    error UnderNotice(uint256 endsAt);
    error NoNotice();
    error BadRecipient(address to);
    error NoShares(uint256 job);

    constructor(Vault vault_, Models models_) {
        (vault, models, template) = (vault_, models_, new Backing());
    }

    // The sponsor

    /// @notice Stakes `limit` of the caller's tokens for `operator`. That is the most that the caller can lose.
    function offer(address operator, uint128 limit, uint16 cut, uint16 holdBack, uint32 noticePeriod)
        external
        returns (Backing deal)
    {
        if (operator == address(0) || operator == msg.sender || limit == 0) revert BadDeal();
        if (cut > BASIS_POINTS || holdBack > BASIS_POINTS) revert BadDeal();
        if (noticePeriod < MIN_NOTICE || noticePeriod > MAX_NOTICE) revert BadDeal();

        // The address binds the terms, so no reorganisation can aim an acceptance at others.
        bytes32 salt = keccak256(abi.encode(deals.length, msg.sender, operator, cut, holdBack, noticePeriod));
        deals.push(deal = Backing(Clones.cloneDeterministic(address(template), salt)));
        Deal storage terms = _deals[deal];
        (terms.sponsor, terms.cut, terms.holdBack, terms.noticePeriod) = (msg.sender, cut, holdBack, noticePeriod);
        terms.operator = operator;
        emit Offered(deal, msg.sender, operator);
        raiseLimit(deal, limit);
    }

    /// @param amount It is rounded up to what the token can transfer, and all of that is staked.
    function raiseLimit(Backing deal, uint128 amount) public nonReentrant {
        Deal storage terms = _deals[deal];
        if (msg.sender != terms.sponsor) revert NotSponsor(msg.sender);
        if (terms.endsAt != 0) revert UnderNotice(terms.endsAt);
        uint256 unit = vault.unit();
        amount = SafeCast.toUint128(Units.roundUp(amount, unit));
        terms.limit += amount;
        emit LimitRaised(deal, amount);
        vault.token().move(unit, msg.sender, address(deal), amount);
        deal.stake(vault, amount);
    }

    // The operator

    /// @notice Names the key that works with the stake, in place of any before it. Once the deal has ended, it is
    /// only the key that may `open` and `pick`.
    function accept(Backing deal, address worker) external nonReentrant {
        Deal storage terms = _deals[deal];
        if (msg.sender != terms.operator) revert NotOperator(msg.sender);
        address replaced = terms.worker;
        terms.worker = worker;
        emit Accepted(deal, worker);
        if (terms.hasEnded) return;
        _authorise(deal, replaced, false);
        _authorise(deal, worker, true);
    }

    /// @notice `Disputes.open`, in the deal's name. It outlasts the deal, so a sponsor can never end one, challenge
    /// through a friend, and win on time.
    function open(Backing deal, uint256 id, bytes calldata position, bytes calldata opening) external {
        _move(deal, abi.encodeCall(Disputes.open, (id, position, opening)));
    }

    /// @notice `Disputes.pick`, likewise.
    function pick(Backing deal, uint256 id, bytes calldata position, uint256 child) external {
        _move(deal, abi.encodeCall(Disputes.pick, (id, position, child)));
    }

    // Either party

    /// @notice Begins the end of a deal. The worker's node takes no new work, and has the stake for what it has begun.
    function giveNotice(Backing deal) external nonReentrant {
        Deal storage terms = _asParty(deal);
        if (terms.endsAt != 0) revert UnderNotice(terms.endsAt);
        terms.endsAt = uint40(block.timestamp + terms.noticePeriod);
        emit NoticeGiven(deal, msg.sender, terms.endsAt);
        _windDown(deal, terms);
    }

    /// @notice Takes a deal under notice as far towards its end as it can go now. Anyone may call it.
    function windDown(Backing deal) external nonReentrant {
        if (_deals[deal].endsAt == 0) revert NoNotice();
        _windDown(deal, _deals[deal]);
    }

    /// @notice Sends the caller's own part to `to`.
    function withdraw(Backing deal, address to) external nonReentrant returns (uint256 amount) {
        Deal storage terms = _asParty(deal);
        // Tokens sent to the deal would be split again, and those sent here would be lost.
        if (to == address(deal) || to == address(this)) revert BadRecipient(to);
        Position memory position = positionOf(deal);
        amount = msg.sender == terms.sponsor ? position.toSponsor : position.toOperator;
        if (msg.sender == terms.sponsor) terms.paidToSponsor += amount;
        else terms.paidToOperator += amount;
        emit DealPaid(deal, msg.sender, to, amount);
        deal.pay(vault, to, amount);
    }

    /// @notice Mints to `to` the caller's part of the shares that the deal has earned in `job`.
    function takeShares(Backing deal, uint256 job, address to) external nonReentrant returns (uint256 amount) {
        _asParty(deal);
        if (to == address(deal) || to == address(this)) revert BadRecipient(to);
        address shares = address(models.sharesOf(job));
        if (shares == address(0)) revert NoShares(job);
        amount = sharesDue(deal, job, msg.sender);
        _sharesTaken[deal][job][msg.sender] += amount;
        deal.run(shares, abi.encodeCall(Shares.claim, (to, amount)));
    }

    // Readings

    function dealCount() external view returns (uint256) {
        return deals.length;
    }

    function dealOf(Backing deal) external view returns (Deal memory) {
        return _deals[deal];
    }

    function positionOf(Backing deal) public view returns (Position memory position) {
        Deal storage terms = _deals[deal];
        if (terms.sponsor == address(0)) return position;
        (uint256 free, uint256 locked, uint256 exiting,) = vault.stakes(address(deal));
        uint256 unit = vault.unit();
        uint256 cash = vault.token().heldBy(unit, address(deal)) + vault.credits(address(deal));
        uint256 received = cash + terms.paidToSponsor + terms.paidToOperator;
        position.exposed = terms.hasEnded ? locked : free + locked;
        position.shortfall = terms.limit - terms.returned - free - locked - exiting;
        position.income = received - terms.returned;

        // Whatever the stake lacks comes out of the operator's earnings first, so none can be made out of it.
        uint256 earnings = _operatorsPart(terms, position.income);
        uint256 owed = Math.saturatingSub(earnings, position.shortfall + terms.paidToOperator);
        uint256 cover = Math.min(Math.ceilDiv(earnings * terms.holdBack, BASIS_POINTS), position.exposed);
        position.held = Math.min(cover, owed);
        // Cash is short only if a bond came back after the sponsor was made good for it, and until that has exited.
        position.toOperator = Units.roundDown(Math.min(owed - position.held, cash), unit);

        // Until the end, a bond that comes back stays staked, so the earnings that stood in for it must stay too.
        uint256 kept = terms.hasEnded ? owed : earnings - terms.paidToOperator;
        position.toSponsor = Units.roundDown(Math.saturatingSub(cash, kept), unit);
    }

    function sharesDue(Backing deal, uint256 job, address party) public view returns (uint256) {
        (Deal storage terms, Shares shares) = (_deals[deal], models.sharesOf(job));
        if (address(shares) == address(0) || terms.sponsor == address(0)) return 0;
        if (party != terms.sponsor && party != terms.operator) return 0;
        uint256 earned = shares.claimable(address(deal)) + shares.claimed(address(deal));
        uint256 operators = _operatorsPart(terms, earned);
        return (party == terms.operator ? operators : earned - operators) - _sharesTaken[deal][job][party];
    }

    // Rules

    function _windDown(Backing deal, Deal storage terms) private {
        (uint128 free, uint128 locked, uint128 exiting, uint40 exitAt) = vault.stakes(address(deal));
        // A shortfall may be a seal, which only the key can turn into a challenge.
        bool isIdle = locked == 0 && terms.limit == terms.returned + free + exiting;
        if (!terms.hasEnded && (isIdle || block.timestamp >= terms.endsAt)) {
            terms.hasEnded = true;
            emit DealEnded(deal);
            _authorise(deal, terms.worker, false);
        }
        // A seat needs free stake to attest with, and is fined without it.
        if (!terms.hasEnded) return;
        // A new request would start the delay again, so anyone could hold up what is already waiting.
        if (exiting > 0 && block.timestamp < exitAt) return;
        if (exiting > 0) {
            terms.returned += exiting;
            deal.run(address(vault), abi.encodeCall(Vault.exit, ()));
        }
        if (free > 0) deal.run(address(vault), abi.encodeCall(Vault.requestExit, (free)));
    }

    function _authorise(Backing deal, address worker, bool allowed) private {
        if (worker != address(0)) deal.run(address(vault), abi.encodeCall(Vault.setWorker, (worker, allowed)));
    }

    function _move(Backing deal, bytes memory move) private {
        if (msg.sender != _deals[deal].worker) revert NotDealWorker(msg.sender);
        deal.run(vault.disputes(), move);
    }

    function _asParty(Backing deal) private view returns (Deal storage terms) {
        terms = _deals[deal];
        if (msg.sender != terms.sponsor && msg.sender != terms.operator) revert NotParty(msg.sender);
    }

    /// @dev The rest is the sponsor's, so the two parts leave nothing behind.
    function _operatorsPart(Deal storage terms, uint256 amount) private view returns (uint256) {
        return amount * (BASIS_POINTS - terms.cut) / BASIS_POINTS;
    }
}
