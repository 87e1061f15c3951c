// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";
import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {Market} from "./Market.sol";
import {BASIS_POINTS, Terms} from "./Types.sol";
import {Vault} from "./Vault.sol";
import {Branch} from "./libraries/Branch.sol";
import {Units} from "./libraries/Units.sol";

/// @notice Pools that add to the pay of the jobs that their funders name, by less and less as time goes on.
/// @dev A job that is not named earns nothing, so there is no gain in paying oneself for sham work.
/// Every amount that it books is in whole units of the token, so nothing is left here that cannot be sent.
contract Bonuses is ReentrancyGuardTransient {
    using Units for IERC20;

    struct Pool {
        address funder;
        uint40 startsAt;
        uint40 endsAt;
        /// @dev The bonus at the start, in basis points of a job's price. It falls in a straight line to zero.
        uint16 firstPart;
        uint128 funded;
        /// @dev Not promised to any job.
        uint128 free;
    }

    /// @notice One pool's promise to one job.
    struct Grant {
        /// @dev What was reserved, and the work that earns all of it.
        uint128 amount;
        uint80 work;
        /// @dev Whether the job has finished, and what it did not earn has gone back to the pool.
        bool isFinal;
        uint128 unpaid;
        /// @dev Once final, the settled work of the solvers who have yet to be paid.
        uint80 unpaidWork;
    }

    /// @notice Stakes follow a task's price and not its bonus. Up to this, every cheat still loses on average.
    uint256 public constant MAX_PART = BASIS_POINTS / 2;
    uint256 public constant MAX_DURATION = 4 * 365 days;

    Vault public immutable vault;
    Market public immutable market;

    uint256 public poolCount;
    mapping(uint256 pool => Pool) public pools;
    mapping(uint256 pool => uint256[]) private _named;
    mapping(uint256 pool => mapping(uint256 job => Grant)) public grants;
    mapping(uint256 pool => mapping(uint256 job => mapping(address solver => bool))) private _isPaid;

    // No field is called `job`, as ledgers take such events for the market's own.
    event PoolCreated(uint256 indexed pool, address indexed funder, uint256 amount);
    event BonusPromised(uint256 indexed pool, uint256 indexed named, uint256 amount);
    event BonusEarned(uint256 indexed pool, uint256 indexed named, uint256 amount);
    event BonusPaid(uint256 indexed pool, uint256 indexed named, address indexed solver, uint256 amount);
    event PoolReclaimed(uint256 indexed pool, address to, uint256 amount);

    error BadSchedule();
    error NotFunder(address caller);
    error JobNotOpen(uint256 job);
    error AlreadyNamed(uint256 job);
    error AboveTheJobsRate(uint256 rate);
    error JobRaised(uint256 job);
    error NoBonus();
    error NotEnoughInPool(uint256 free, uint256 needed);
    error NotNamed(uint256 job);
    error JobUnfinished(uint256 job);
    error NothingOwed(address solver);
    error PoolRunning(uint256 endsAt);

    constructor(Vault vault_, Market market_) {
        (vault, market) = (vault_, market_);
    }

    /// @notice Funds a pool whose schedule starts now, and never changes. Pools count from 1.
    /// @param amount It is rounded up to what the token can transfer.
    function create(uint128 amount, uint16 firstPart, uint32 duration) external nonReentrant returns (uint256 pool) {
        if (amount == 0 || firstPart == 0 || firstPart > MAX_PART) revert BadSchedule();
        if (duration == 0 || duration > MAX_DURATION) revert BadSchedule();
        uint256 unit = vault.unit();
        amount = SafeCast.toUint128(Units.roundUp(amount, unit));
        pool = ++poolCount;
        uint40 endsAt = uint40(block.timestamp + duration);
        pools[pool] = Pool(msg.sender, uint40(block.timestamp), endsAt, firstPart, amount, amount);
        emit PoolCreated(pool, msg.sender, amount);
        vault.token().pull(unit, msg.sender, amount);
    }

    /// @notice Promises a job the schedule's present part of `work * rate`, for good.
    /// @dev The funder states the price, so that a builder cannot enlarge the bonus by a raise or by its plan.
    /// @param work All of the plan's, which the market does not know.
    function nameJob(uint256 pool, uint256 job, uint80 work, uint96 rate) external nonReentrant {
        Branch.check();
        Pool storage source = _asFunder(pool);
        (bool closed, address builder) = (market.jobs(job).closed, market.jobs(job).builder);
        if (builder == address(0) || closed) revert JobNotOpen(job);
        if (grants[pool][job].amount != 0) revert AlreadyNamed(job);
        Terms memory terms = market.termsOf(job);
        if (rate > terms.rate) revert AboveTheJobsRate(terms.rate);
        // The bonus goes by work, and work from before a raise may have had next to no stake behind it.
        if (terms.raises != 0) revert JobRaised(job);
        uint256 amount = bonusOn(pool, uint256(work) * rate);
        if (amount == 0) revert NoBonus();
        if (amount > source.free) revert NotEnoughInPool(source.free, amount);

        source.free -= uint128(amount);
        grants[pool][job] = Grant(uint128(amount), work, false, uint128(amount), 0);
        _named[pool].push(job);
        emit BonusPromised(pool, job, amount);
    }

    /// @notice Once a job has finished, gives back to the pool what its settled work did not earn. Anyone may call it.
    /// @dev Reruns can take settled work past the plan's. They then share the bonus, and do not add to it.
    function finalise(uint256 pool, uint256 job) public {
        Grant storage grant = grants[pool][job];
        if (grant.amount == 0) revert NotNamed(job);
        if (grant.isFinal) return;
        if (!market.isFinished(job)) revert JobUnfinished(job);
        (grant.unpaid, grant.unpaidWork) = _earned(grant, job);
        grant.isFinal = true;
        pools[pool].free += grant.amount - grant.unpaid;
        emit BonusEarned(pool, job, grant.unpaid);
    }

    /// @notice Sends a solver's bonus to its payee in the vault. Anyone may call it.
    function pay(uint256 pool, uint256 job, address solver) external nonReentrant returns (uint256 amount) {
        finalise(pool, job);
        uint256 work = market.settledWork(job, solver);
        if (work == 0 || _isPaid[pool][job][solver]) revert NothingOwed(solver);
        amount = owed(pool, job, solver);

        Grant storage grant = grants[pool][job];
        _isPaid[pool][job][solver] = true;
        grant.unpaid -= uint128(amount);
        grant.unpaidWork -= uint80(work);
        emit BonusPaid(pool, job, solver, amount);
        vault.token().send(vault.unit(), vault.payeeOf(solver), amount);
    }

    /// @notice After the schedule's end, sends what is promised to no job to `to`.
    function reclaim(uint256 pool, address to) external nonReentrant returns (uint256 amount) {
        Pool storage source = _asFunder(pool);
        if (block.timestamp < source.endsAt) revert PoolRunning(source.endsAt);
        (amount, source.free) = (source.free, 0);
        emit PoolReclaimed(pool, to, amount);
        vault.token().send(vault.unit(), to, amount);
    }

    /// @notice What the schedule adds to `price` just now.
    function bonusOn(uint256 pool, uint256 price) public view returns (uint256) {
        Pool storage source = pools[pool];
        if (block.timestamp >= source.endsAt) return 0;
        uint256 left = source.firstPart * (source.endsAt - block.timestamp);
        return _whole(Math.mulDiv(price, left, BASIS_POINTS * (source.endsAt - source.startsAt)));
    }

    /// @notice What a solver has yet to be paid, if the job finished now.
    /// @dev Each takes its part of what is left, so the last leaves no dust.
    function owed(uint256 pool, uint256 job, address solver) public view returns (uint256) {
        Grant storage grant = grants[pool][job];
        uint256 work = market.settledWork(job, solver);
        if (grant.amount == 0 || work == 0 || _isPaid[pool][job][solver]) return 0;
        (uint256 unpaid, uint256 unpaidWork) = grant.isFinal ? (grant.unpaid, grant.unpaidWork) : _earned(grant, job);
        return _whole(unpaid * work / unpaidWork);
    }

    /// @notice The jobs that a pool has named, the earliest first.
    function namedBy(uint256 pool) external view returns (uint256[] memory) {
        return _named[pool];
    }

    function _earned(Grant storage grant, uint256 job) private view returns (uint128 amount, uint80 settledWork) {
        settledWork = market.jobs(job).settledWork;
        amount = uint128(_whole(grant.amount * Math.min(settledWork, grant.work) / grant.work));
    }

    function _whole(uint256 amount) private view returns (uint256) {
        return Units.roundDown(amount, vault.unit());
    }

    function _asFunder(uint256 pool) private view returns (Pool storage source) {
        source = pools[pool];
        if (msg.sender != source.funder) revert NotFunder(msg.sender);
    }
}
