// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Audits} from "../../../contracts/Audits.sol";
import {Disputes} from "../../../contracts/Disputes.sol";
import {Hearings} from "../../../contracts/Hearings.sol";
import {Market} from "../../../contracts/Market.sol";
import {Token} from "../../../contracts/Token.sol";
import {Attempt, ClaimId} from "../../../contracts/Types.sol";
import {Vault} from "../../../contracts/Vault.sol";
import {deployed, vm} from "./Checks.sol";
import "./Values.sol";

/// @notice The contracts, the parties who use them, and readings of their state.
abstract contract Deployment {
    Token public token;
    Vault internal vault;
    Market internal market;
    Audits internal audits;
    Disputes internal disputes;
    Hearings internal hearings;

    /// @notice The job that leases go to.
    uint256 public job;

    constructor(string memory tokenArtifact) {
        vm.warp(1_000_000);
        token = Token(vm.deployCode(tokenArtifact, abi.encode(this, 100 * STAKED)));
        uint256 nonce = vm.getNonce(address(this));
        vault = Vault(vm.computeCreateAddress(address(this), nonce));
        market = Market(vm.computeCreateAddress(address(this), nonce + 1));
        audits = Audits(vm.computeCreateAddress(address(this), nonce + 2));
        disputes = Disputes(vm.computeCreateAddress(address(this), nonce + 3));
        hearings = Hearings(vm.computeCreateAddress(address(this), nonce + 4));
        deployed("Vault", abi.encode(token, 18, EXIT_DELAY, market, audits, disputes, hearings));
        deployed("Market", abi.encode(vault, audits, disputes, hearings, MIN_PERIOD));
        deployed("Audits", abi.encode(vault, market, disputes, hearings));
        deployed("Disputes", abi.encode(vault, market, audits, MOVE_TIME));
        deployed("Hearings", abi.encode(vault, market, audits));

        for (uint160 account = uint160(BUILDER); account <= uint160(FINDER); ++account) {
            endow(address(account), STAKED);
        }
        endow(HOLDER, 0);
    }

    function contracts() external view returns (Vault, Market, Audits, Disputes, Hearings) {
        return (vault, market, audits, disputes, hearings);
    }

    /// @notice Gives `account` a stake, and `STAKED` in tokens.
    function endow(address account, uint128 stake) public {
        token.transfer(account, STAKED + stake);
        vm.prank(account);
        token.approve(address(vault), type(uint256).max);
        vm.prank(account);
        vault.stake(stake);
    }

    function hire(address owner, address worker) external {
        vm.prank(owner);
        vault.setWorker(worker, true);
    }

    // Readings

    function attemptOf(ClaimId id) public view returns (Attempt memory) {
        return market.attemptOf(id);
    }

    function auditOf(ClaimId id) public view returns (Audits.Audit memory) {
        return abi.decode(_read(address(audits), audits.audits.selector, ClaimId.unwrap(id)), (Audits.Audit));
    }

    function disputeOf(uint256 id) public view returns (Disputes.Dispute memory) {
        return abi.decode(_read(address(disputes), disputes.disputes.selector, id), (Disputes.Dispute));
    }

    function hearingOf(ClaimId id) public view returns (Hearings.Hearing memory) {
        return abi.decode(_read(address(hearings), hearings.hearings.selector, ClaimId.unwrap(id)), (Hearings.Hearing));
    }

    /// @notice Zero unless a draw is due.
    function seedBlock(ClaimId id) public view returns (uint256) {
        Audits.Audit memory audit = auditOf(id);
        if (audit.stage == Audits.Stage.None) return attemptOf(id).seedBlock;
        return audit.stage == Audits.Stage.Pending ? uint256(audit.seed) : 0;
    }

    function status(ClaimId id) external view returns (uint256) {
        return uint256(attemptOf(id).status);
    }

    function standing(ClaimId id) external view returns (uint256) {
        return uint256(attemptOf(id).standing);
    }

    function deadline(ClaimId id) external view returns (uint256) {
        return attemptOf(id).deadline;
    }

    function stage(ClaimId id) external view returns (uint256) {
        return uint256(auditOf(id).stage);
    }

    function sample(ClaimId id) external view returns (uint256) {
        return auditOf(id).sample;
    }

    function firstSampled(ClaimId id) external view returns (uint256 segment) {
        for (uint256 bits = auditOf(id).sample; bits > 0 && bits & 1 == 0; bits >>= 1) {
            ++segment;
        }
    }

    function drawn(ClaimId id) external view returns (address) {
        return auditOf(id).verifier;
    }

    function escrow() external view returns (uint256 amount) {
        (amount,,,,,,,) = market.jobs(job);
    }

    function repairs() external view returns (uint256 amount) {
        (,,,,,,, amount) = market.jobs(job);
    }

    function settledWork() external view returns (uint256 work) {
        (, work,,,,,,) = market.jobs(job);
    }

    function free(address owner) external view returns (uint256 amount) {
        (amount,,,) = vault.stakes(owner);
    }

    function locked(address owner) external view returns (uint256 amount) {
        (, amount,,) = vault.stakes(owner);
    }

    function _read(address target, bytes4 getter, uint256 key) private view returns (bytes memory data) {
        (, data) = target.staticcall(abi.encodeWithSelector(getter, key));
    }
}
