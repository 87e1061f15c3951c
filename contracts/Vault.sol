// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {IERC20} from "@openzeppelin/contracts/token/ERC20/IERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";
import {SafeCast} from "@openzeppelin/contracts/utils/math/SafeCast.sol";

import {Units} from "./libraries/Units.sol";

/// @notice Holds every token of a deployment: stakes, the pool of escrows and bonds, and credits.
/// @dev Payments are credits that their holder withdraws, so nobody can block a settlement by refusing one.
/// Burned tokens stay here for good, which works with any ERC-20. Every amount has 18 decimals, whatever the token's.
contract Vault is ReentrancyGuardTransient {
    using SafeCast for uint256;
    using Units for IERC20;

    struct Stake {
        uint128 free;
        /// @dev Backs a lease, a claim, an attestation or a verifier's seat.
        uint128 locked;
        uint128 exiting;
        uint40 exitAt;
    }

    struct Purse {
        uint240 credits;
        bool hasPayee;
        /// @dev Set by staking. It keeps the slot in use, so a payment never bears the cost of a new one.
        bool isOpen;
    }

    IERC20 public immutable token;
    /// @notice The least amount that the token can transfer: 1e12 if it has 6 decimals.
    uint256 public immutable unit;
    uint32 public immutable exitDelay;
    address public immutable market;
    address public immutable audits;
    address public immutable disputes;
    address public immutable availability;
    address public immutable keeping;

    /// @notice Escrows, repair funds, reserved prices and bonds. The other contracts know whose they are.
    uint256 public pool;
    uint256 public burned;
    mapping(address owner => Stake) public stakes;
    /// @notice All the stake that each owner has ever asked back.
    mapping(address owner => uint256) public exited;
    /// @notice The stake that each owner has in the pool, as bonds that it may get back.
    mapping(address owner => uint256) public bonded;
    mapping(address account => Purse) private _purses;
    mapping(address owner => mapping(address worker => bool)) private _workers;
    mapping(address owner => address) private _payees;

    event Staked(address indexed owner, uint256 amount);
    event ExitRequested(address indexed owner, uint256 amount, uint256 exitAt);
    event Exited(address indexed owner, uint256 amount);
    event Seized(address indexed owner, uint256 amount);
    event Credited(address indexed account, uint256 amount);
    event Burned(uint256 amount);
    event Withdrawn(address indexed account, address to, uint256 amount);
    event WorkerSet(address indexed owner, address indexed worker, bool allowed);
    event PayeeSet(address indexed owner, address payee);

    error NotProtocol(address caller);
    error NotWorker(address caller, address owner);
    error NotEnoughStake(uint256 free, uint256 needed);
    error ExitPending(uint256 exitAt);

    modifier onlyProtocol() {
        _checkProtocol();
        _;
    }

    constructor(
        IERC20 token_,
        uint8 decimals,
        uint32 exitDelay_,
        address market_,
        address audits_,
        address disputes_,
        address availability_,
        address keeping_
    ) {
        (token, unit, exitDelay) = (token_, Units.unitOf(decimals), exitDelay_);
        (market, audits, disputes, availability, keeping) = (market_, audits_, disputes_, availability_, keeping_);
    }

    // Owners

    function stake(uint128 amount) external {
        stakes[msg.sender].free += amount;
        _purses[msg.sender].isOpen = true;
        emit Staked(msg.sender, amount);
        _pull(msg.sender, amount);
    }

    /// @notice Starts the delay for stake that backs nothing. It restarts for any that was already waiting.
    function requestExit(uint128 amount) external {
        Stake storage account = stakes[msg.sender];
        if (amount > account.free) revert NotEnoughStake(account.free, amount);
        account.free -= amount;
        account.exiting += amount;
        exited[msg.sender] += amount;
        account.exitAt = (block.timestamp + exitDelay).toUint40();
        emit ExitRequested(msg.sender, amount, account.exitAt);
    }

    /// @notice Turns stake that has waited out the delay into the owner's own credit.
    function exit() external {
        Stake storage account = stakes[msg.sender];
        if (block.timestamp < account.exitAt) revert ExitPending(account.exitAt);
        uint128 amount = account.exiting;
        account.exiting = 0;
        _purses[msg.sender].credits += amount;
        emit Exited(msg.sender, amount);
    }

    /// @notice Sends the caller's credit to `to`. Any part of a `unit` stays as credit.
    function withdraw(address to) external nonReentrant {
        uint256 amount = Units.roundDown(credits(msg.sender), unit);
        _purses[msg.sender].credits -= uint240(amount);
        emit Withdrawn(msg.sender, to, amount);
        token.send(unit, to, amount);
    }

    /// @notice A worker can put the owner's stake to work and defend it. It cannot withdraw the stake or its
    /// earnings. A stolen key can still lose the stake on purpose, and its thief can win up to half of what is lost.
    function setWorker(address worker, bool allowed) external {
        _workers[msg.sender][worker] = allowed;
        emit WorkerSet(msg.sender, worker, allowed);
    }

    /// @notice Sends the owner's future earnings to `payee`, or to the owner again if that is zero.
    function setPayee(address payee) external {
        (_payees[msg.sender], _purses[msg.sender].hasPayee) = (payee, payee != address(0));
        emit PayeeSet(msg.sender, payee);
    }

    function worksFor(address worker, address owner) public view returns (bool) {
        return worker == owner || _workers[owner][worker];
    }

    function checkWorker(address worker, address owner) external view {
        if (!worksFor(worker, owner)) revert NotWorker(worker, owner);
    }

    /// @notice An owner's stake, free, locked and bonded. What is waiting to exit does not count.
    /// @dev If bonds did not count, false claims in one job would drain the honest seats' weight in all the others.
    function stakeOf(address owner) external view returns (uint256) {
        return uint256(stakes[owner].free) + stakes[owner].locked + bonded[owner];
    }

    function covers(address owner, uint256 amount) external view returns (bool) {
        return stakes[owner].free >= amount;
    }

    function payeeOf(address owner) public view returns (address) {
        return _purses[owner].hasPayee ? _payees[owner] : owner;
    }

    function credits(address account) public view returns (uint256) {
        return _purses[account].credits;
    }

    // The other contracts

    function collect(address from, uint256 amount) external onlyProtocol {
        pool += amount;
        _pull(from, amount);
    }

    /// @notice A bond comes from the owner's free stake if that `covers` it, so a worker's key need hold no tokens.
    function takeBond(address owner, address payer, uint128 amount, bool fromStake) external onlyProtocol {
        pool += amount;
        if (!fromStake) return _pull(payer, amount);
        stakes[owner].free -= amount;
        bonded[owner] += amount;
    }

    function returnBond(address owner, uint128 amount, bool toStake) external onlyProtocol {
        if (!toStake) return refund(owner, amount);
        pool -= amount;
        stakes[owner].free += amount;
        bonded[owner] -= amount;
    }

    /// @notice Leaves a bond in the pool, for the caller to hand out or burn.
    function keepBond(address owner, uint128 amount, bool fromStake) external onlyProtocol {
        if (fromStake) bonded[owner] -= amount;
    }

    function lock(address owner, uint128 amount) external onlyProtocol {
        Stake storage account = stakes[owner];
        if (amount > account.free) revert NotEnoughStake(account.free, amount);
        account.free -= amount;
        account.locked += amount;
    }

    function unlock(address owner, uint128 amount) external onlyProtocol {
        stakes[owner].locked -= amount;
        stakes[owner].free += amount;
    }

    /// @notice Moves locked stake into the pool.
    function seize(address owner, uint128 amount) external onlyProtocol {
        stakes[owner].locked -= amount;
        pool += amount;
        emit Seized(owner, amount);
    }

    /// @notice Credits `account` from the pool.
    function refund(address account, uint256 amount) public onlyProtocol {
        pool -= amount;
        _credit(account, amount);
    }

    /// @notice Credits the payee of `owner` from the pool.
    function reward(address owner, uint256 amount) external {
        refund(payeeOf(owner), amount);
    }

    function burn(uint256 amount) external onlyProtocol {
        pool -= amount;
        burned += amount;
        emit Burned(amount);
    }

    function _checkProtocol() private view {
        if (msg.sender == market || msg.sender == audits || msg.sender == disputes) return;
        if (msg.sender != availability && msg.sender != keeping) revert NotProtocol(msg.sender);
    }

    function _credit(address account, uint256 amount) private {
        _purses[account].credits += amount.toUint240();
        emit Credited(account, amount);
    }

    /// @dev Callers book the tokens first. Nothing can leave until they have arrived, as `withdraw` shares the guard.
    /// The payer sends whole units, and is credited with the change.
    function _pull(address from, uint256 amount) private nonReentrant {
        uint256 taken = Units.roundUp(amount, unit);
        if (taken != amount) _credit(from, taken - amount);
        token.pull(unit, from, taken);
    }
}
