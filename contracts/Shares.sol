// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Clones} from "@openzeppelin/contracts/proxy/Clones.sol";
import {ERC20} from "@openzeppelin/contracts/token/ERC20/ERC20.sol";
import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";
import {Strings} from "@openzeppelin/contracts/utils/Strings.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Market} from "./Market.sol";
import {BASIS_POINTS} from "./Types.sol";
import {Units} from "./libraries/Units.sol";

/// @notice The shares of one job's model. Settled work earns them, and they split whatever the model is paid.
/// @dev Each model's is a clone that `Models` makes, with the job and its terms after the code.
contract Shares is ERC20, ReentrancyGuardTransient {
    using Units for IERC20;

    struct Holder {
        /// @dev The revenue when its balance last changed.
        uint256 seen;
        /// @dev Shares times the revenue that came while it held them. Only a withdrawal divides, so nothing else
        /// rounds, and revenue can be booked before the final supply is known.
        uint256 points;
    }

    /// @notice One share for each unit of settled work, at any rate. Two cuts in basis points leave no remainder.
    uint256 public constant SHARES_PER_WORK = 1e18;
    /// @notice No more than this is ever counted. Work has 80 bits, so points then fit in 256.
    uint256 public constant MAX_REVENUE = 1 << 116;

    Market public immutable market;
    IERC20 public immutable token;
    /// @dev As in the vault, amounts of the token have 18 decimals, and this is the least that it can transfer.
    uint256 private immutable _unit;

    /// @notice Tokens that holders have taken out.
    uint256 public withdrawn;
    mapping(address earner => uint256) public claimed;
    mapping(address payer => mapping(uint256 inference => uint256)) public paidFor;
    uint256 private _counted;
    mapping(address holder => Holder) private _holders;

    event SharesClaimed(address indexed earner, address indexed to, uint256 amount);
    event RevenuePaid(address indexed payer, uint256 indexed inference, uint256 amount);
    event RevenueWithdrawn(address indexed holder, address to, uint256 amount);

    error NotEarned(uint256 claimable);
    error NoWorkSettled();
    error AlreadyPaid(uint256 inference);
    error TooMuchRevenue();
    error JobUnfinished(uint256 job);

    constructor(Market market_, IERC20 token_, uint8 tokenDecimals) ERC20("", "") {
        (market, token, _unit) = (market_, token_, Units.unitOf(tokenDecimals));
    }

    /// @notice Mints shares that the caller has earned. They come with their part of all revenue so far.
    /// @dev So a contract that earns for others can hand shares out without ever holding any.
    function claim(address to, uint256 amount) external {
        uint256 most = claimable(msg.sender);
        if (amount > most) revert NotEarned(most);
        claimed[msg.sender] += amount;
        _mint(to, amount);
        _holders[to].points += amount * _counted;
        emit SharesClaimed(msg.sender, to, amount);
    }

    /// @notice Pays the holders. A plain transfer of the token does so too, with no checks and no receipt.
    /// @param amount It is rounded up to what the token can transfer.
    /// @param inference The job that this is the royalty for, or zero. A payer pays for each once.
    function pay(uint256 amount, uint256 inference) external nonReentrant {
        if (earnedSupply() == 0 && market.isFinished(job())) revert NoWorkSettled();
        amount = Units.roundUp(amount, _unit);
        if (amount > MAX_REVENUE - revenue()) revert TooMuchRevenue();
        if (inference != 0) {
            if (paidFor[msg.sender][inference] != 0) revert AlreadyPaid(inference);
            paidFor[msg.sender][inference] = amount;
        }
        emit RevenuePaid(msg.sender, inference, amount);
        token.move(_unit, msg.sender, address(this), amount);
    }

    /// @notice Sends the caller's revenue to `to`, once the job is finished and so the supply is final.
    function withdraw(address to) external nonReentrant returns (uint256 amount) {
        if (!market.isFinished(job())) revert JobUnfinished(job());
        _counted = revenue();
        _book(msg.sender);
        amount = revenueOf(msg.sender);
        _holders[msg.sender].points -= amount * earnedSupply();
        withdrawn += amount;
        emit RevenueWithdrawn(msg.sender, to, amount);
        token.send(_unit, to, amount);
    }

    function name() public view override returns (string memory) {
        return string.concat("Assay model ", Strings.toString(job()));
    }

    function symbol() public view override returns (string memory) {
        return string.concat("MODEL", Strings.toString(job()));
    }

    function job() public view returns (uint256 number) {
        (number,,) = _terms();
    }

    /// @notice What an inference is asked to pay, in basis points of its price. No contract can make it.
    function royalty() external view returns (uint16 part) {
        (, part,) = _terms();
    }

    function founder() public view returns (uint16 part) {
        (,, part) = _terms();
    }

    /// @notice All shares earned so far. `totalSupply` counts those that have been claimed.
    function earnedSupply() public view returns (uint256) {
        uint256 settledWork = market.jobs(job()).settledWork;
        return settledWork * SHARES_PER_WORK;
    }

    /// @notice What the builder has earned for the idea and the data.
    function founderShares() public view returns (uint256) {
        return earnedSupply() * founder() / BASIS_POINTS;
    }

    /// @notice What the builder has earned by paying in tokens.
    function payerShares() public view returns (uint256) {
        return _cut(earnedSupply(), BASIS_POINTS - market.termsOf(job()).equity);
    }

    /// @notice What a stake's owner has earned by its work.
    function solverShares(address owner) public view returns (uint256) {
        return _cut(market.settledWork(job(), owner) * SHARES_PER_WORK, market.termsOf(job()).equity);
    }

    function claimable(address earner) public view returns (uint256) {
        uint256 asBuilder = earner == _builder() ? founderShares() + payerShares() : 0;
        return asBuilder + solverShares(earner) - claimed[earner];
    }

    /// @notice All that the model has ever been paid. It never falls, even if the token's balances do.
    function revenue() public view returns (uint256) {
        return Math.max(_counted, Math.min(token.heldBy(_unit, address(this)) + withdrawn, MAX_REVENUE));
    }

    /// @notice What `holder` could withdraw if the job finished now. Shares that it has yet to claim add to it.
    /// @dev What is too small to transfer stays in its points.
    function revenueOf(address holder) public view returns (uint256) {
        uint256 supply = earnedSupply();
        // With no shares, what was sent here would have no way out.
        if (supply == 0) return holder == _builder() ? Units.roundDown(revenue() - withdrawn, _unit) : 0;
        return Units.roundDown(_points(holder, revenue()) / supply, _unit);
    }

    function _update(address from, address to, uint256 amount) internal override nonReentrant {
        // Shares held here would earn revenue that nobody could withdraw.
        if (to == address(this)) revert ERC20InvalidReceiver(to);
        _counted = revenue();
        if (from != address(0)) _book(from);
        _book(to);
        super._update(from, to, amount);
    }

    function _book(address holder) private {
        _holders[holder] = Holder(_counted, _points(holder, _counted));
    }

    function _points(address holder, uint256 total) private view returns (uint256) {
        return _holders[holder].points + balanceOf(holder) * (total - _holders[holder].seen);
    }

    /// @dev A part, in basis points, of what the founder leaves of `shares`.
    function _cut(uint256 shares, uint256 part) private view returns (uint256) {
        return shares * (BASIS_POINTS - founder()) * part / BASIS_POINTS ** 2;
    }

    function _builder() private view returns (address builder) {
        builder = market.jobs(job()).builder;
    }

    function _terms() private view returns (uint256, uint16, uint16) {
        return abi.decode(Clones.fetchCloneArgs(address(this)), (uint256, uint16, uint16));
    }
}
