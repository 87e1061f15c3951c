// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";

import {Audits} from "../../../contracts/Audits.sol";
import {Availability} from "../../../contracts/Availability.sol";
import {Disputes} from "../../../contracts/Disputes.sol";
import {Keeping} from "../../../contracts/Keeping.sol";
import {Market} from "../../../contracts/Market.sol";
import {Token} from "../../../contracts/Token.sol";
import {Attempt, ClaimId, Form, Status} from "../../../contracts/Types.sol";
import {Vault} from "../../../contracts/Vault.sol";
import {deployed, vm} from "./Checks.sol";
import {FakeBeacon} from "./Fakes.sol";
import "./Values.sol";

/// @notice The contracts, the parties who use them, and readings of their state.
abstract contract Deployment {
    Token public token;
    Vault internal vault;
    Market internal market;
    Audits internal audits;
    Disputes internal disputes;
    Availability internal availability;
    Keeping public keeping;
    FakeBeacon public beacon;

    /// @notice The job that leases go to.
    uint256 public job;

    constructor(string memory tokenArtifact, uint32 seatingTime) {
        vm.warp(1_000_000);
        token = Token(vm.deployCode(tokenArtifact, abi.encode(this, 1000 * STAKED)));
        beacon = FakeBeacon(vm.deployCode("Fakes.sol:FakeBeacon", ""));
        uint256 nonce = vm.getNonce(address(this));
        vault = Vault(_addressAt(nonce));
        market = Market(_addressAt(nonce + 1));
        audits = Audits(_addressAt(nonce + 2));
        disputes = Disputes(_addressAt(nonce + 3));
        availability = Availability(_addressAt(nonce + 4));
        keeping = Keeping(_addressAt(nonce + 5));
        deployed("Vault", abi.encode(token, 18, EXIT_DELAY, market, audits, disputes, availability, keeping));
        bytes memory peers = abi.encode(vault, audits, disputes, availability, keeping, MIN_PERIOD);
        deployed("Market", bytes.concat(peers, abi.encode(_addressAt(nonce + 6), _addressAt(nonce + 7))));
        deployed("Audits", abi.encode(vault, market, disputes, beacon, seatingTime));
        deployed("Disputes", abi.encode(vault, market, audits, MOVE_TIME));
        deployed("Availability", abi.encode(vault, market, audits));
        deployed("Keeping", abi.encode(vault, market, audits, beacon));
        deployed("Jobs", peers);
        deployed("Settlement", peers);

        for (uint160 account = uint160(BUILDER); account <= uint160(FINDER); ++account) {
            endow(address(account), STAKED);
        }
        endow(HOLDER, 0);
    }

    function contracts() external view returns (Vault, Market, Audits, Disputes, Availability) {
        return (vault, market, audits, disputes, availability);
    }

    /// @notice Gives `account` a stake, `STAKED` in tokens, and coin for gas.
    function endow(address account, uint128 stake) public {
        vm.deal(account, COIN);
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

    function clockOf(uint256 dispute) external view returns (uint256) {
        return disputeOf(dispute).deadline;
    }

    function isPacked(ClaimId id) public view returns (bool) {
        return attemptOf(id).form == Form.Packed;
    }

    function awaitsDraw(ClaimId id) public view returns (bool) {
        if (isPacked(id)) return attemptOf(id).status == Status.Claimed;
        return attemptOf(id).awaitsAudit && auditOf(id).stage == Audits.Stage.None;
    }

    /// @notice The beacon's round that decides the claim's audit.
    function roundOf(ClaimId id) public view returns (uint64) {
        (uint256 from, uint256 period) = (attemptOf(id).claimedAt, market.termsOf(id.jobOf()).drawPeriod);
        if (period != 0) from += period - from % period;
        return beacon.roundAfter(Math.max(from, audits.seatedAt(id.jobOf())));
    }

    function activeSeats() external view returns (uint256 active) {
        (active,,) = audits.rosters(job);
    }

    function status(ClaimId id) external view returns (uint256) {
        return uint256(attemptOf(id).status);
    }

    function standing(ClaimId id) external view returns (uint256) {
        return uint256(attemptOf(id).standing);
    }

    function deadline(ClaimId id) public view returns (uint256) {
        return isPacked(id) ? attemptOf(id).claimedAt + market.termsOf(id.jobOf()).window : attemptOf(id).deadline;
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

    function escrow() external view returns (uint256) {
        return market.jobs(job).escrow;
    }

    function repairs() external view returns (uint256) {
        return market.jobs(job).repairs;
    }

    function compensation() external view returns (uint256) {
        return market.progress(job).compensation;
    }

    function settledWork() external view returns (uint256) {
        return market.jobs(job).settledWork;
    }

    function retained(address solver) external view returns (uint256) {
        return market.collateralOf(job, solver).retained;
    }

    function isAtFault(address solver) external view returns (bool) {
        return market.collateralOf(job, solver).isAtFault;
    }

    function free(address owner) external view returns (uint256 amount) {
        (amount,,,) = vault.stakes(owner);
    }

    function locked(address owner) external view returns (uint256 amount) {
        (, amount,,) = vault.stakes(owner);
    }

    /// @notice All that an account has in the vault, apart from open bonds.
    function worth(address owner) external view returns (uint256) {
        return vault.stakeOf(owner) - vault.bonded(owner) + vault.credits(owner);
    }

    function _addressAt(uint256 nonce) private view returns (address) {
        return vm.computeCreateAddress(address(this), nonce);
    }

    function _read(address target, bytes4 getter, uint256 key) private view returns (bytes memory data) {
        (, data) = target.staticcall(abi.encodeWithSelector(getter, key));
    }
}
