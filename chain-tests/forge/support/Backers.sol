// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Campaign} from "../../../contracts/Campaign.sol";
import {ClaimId, Status} from "../../../contracts/Types.sol";
import {Campaigned} from "./Campaigned.sol";
import {vm, wait} from "./Checks.sol";
import "./Values.sol";

/// @notice Makes random moves in a campaign, and keeps its own count of what each backer should have.
contract Backers is Campaigned {
    enum Move {
        Pledge,
        Leave,
        Launch,
        Give,
        Fund,
        Lease,
        Settle,
        Convict,
        Halt,
        Refund,
        ClaimShares,
        Wait
    }

    uint32 private constant TASKS = 6;

    /// @notice A bit for each kind of move that has succeeded, and above them one for a campaign that failed.
    uint256 public feats;

    uint256[BACKERS] private _pledges;
    uint256 private _pledged;
    uint256 private _gifts;
    uint256 private _settled;
    ClaimId[] private _leases;
    uint256 private _steps;

    constructor() {
        _prepare(TASKS);
        for (uint256 task; task < TASKS; ++task) {
            scene.endow(_solver(task), STAKED);
        }
    }

    function step(uint256 seed) external {
        uint256 luck = uint256(keccak256(abi.encode(seed, ++_steps)));
        Move move = Move(luck % (uint256(Move.Wait) + 1));
        try this.make(move, (luck >> 8) % BACKERS, luck >> 16) {
            feats |= 1 << uint256(move);
        } catch {}
        if (campaign.phase() == Campaign.Phase.Failed) feats |= 2 << uint256(Move.Wait);
    }

    /// @dev A move that reverts is undone here too.
    function make(Move move, uint256 backer, uint256 luck) external {
        if (move == Move.Pledge) _pledgeAndCount(backer, uint128(luck % GOAL));
        else if (move == Move.Leave) _leaveAndCount(backer);
        else if (move == Move.Launch) _launch();
        else if (move == Move.Give) _give(address(campaign), _gift(luck));
        else if (move == Move.Fund) _fund(_gift(luck));
        else if (move == Move.Lease) _leases.push(scene.lease(uint32(_leases.length), _solver(_leases.length)));
        else if (move == Move.Settle) _settle(_leases[luck % _leases.length]);
        else if (move == Move.Convict) _convict(_leases[luck % _leases.length]);
        else if (move == Move.Halt) _haltRarely(luck);
        else if (move == Move.Refund) _refund(backer);
        else if (move == Move.ClaimShares) _claimShares(luck % 4 == 0 ? BUILDER : _backer(backer));
        else wait(campaign.job() == 0 ? luck % (RAISING / 2) : luck % (DURATION / 4));
    }

    /// @notice Nobody has had more than its part, even by one unit, and the campaign holds what it still owes.
    function check() public view {
        bool isOpen = campaign.phase() == Campaign.Phase.Open;
        uint256 owed;
        for (uint256 i; i < BACKERS; ++i) {
            vm.assertLe(_refunded(i) * _pledged, isOpen ? 0 : _unspent() * _pledges[i]);
            if (campaign.job() != 0) vm.assertLe(_sharesOf(_backer(i)) * GOAL, _settled * BACKER_SHARES * _pledges[i]);
            owed += isOpen ? _pledges[i] : campaign.refundOf(_backer(i));
        }
        vm.assertLe(owed, token.balanceOf(address(campaign)) + vault.credits(address(campaign)));
        vm.assertLe(_pledged, GOAL);
        if (campaign.job() != 0) vm.assertLe(_sharesOf(BUILDER), _settled * FOUNDER_SHARES);
    }

    /// @notice With no help from the organiser, each backer gets its whole part, rounded down once.
    function windUp() external {
        wait(LIFETIME + RAISING + 7 days + 1);
        uint256 job = campaign.job();
        for (uint256 i; i < _leases.length; ++i) {
            if (scene.status(_leases[i]) == uint256(Status.Leased)) scene.expire(_leases[i], STRANGER);
        }
        if (job != 0 && !market.isFinished(job)) market.close(job);

        for (uint256 i; i < BACKERS; ++i) {
            _refund(i);
            vm.assertEq(_refunded(i), _pledged == 0 ? 0 : _unspent() * _pledges[i] / _pledged, "refund");
            if (job == 0) continue;
            _claimShares(_backer(i));
            vm.assertEq(_sharesOf(_backer(i)), _settled * BACKER_SHARES * _pledges[i] / GOAL, "shares");
        }
        if (_pledged != 0) vm.assertLe(token.balanceOf(address(campaign)), BACKERS - 1);
        vm.assertEq(vault.credits(address(campaign)), 0, "credit");
        vm.assertEq(vault.pool(), 0, "pool");
    }

    function _pledgeAndCount(uint256 backer, uint128 total) private {
        _pledge(backer, total);
        uint256 amount = total - _pledges[backer];
        if (amount > GOAL - _pledged) amount = GOAL - _pledged;
        _pledges[backer] += amount;
        _pledged += amount;
    }

    function _leaveAndCount(uint256 backer) private {
        _leave(backer);
        _pledged -= _pledges[backer];
        _pledges[backer] = 0;
    }

    function _gift(uint256 luck) private returns (uint128 amount) {
        _gifts += amount = uint128(luck % 1000);
    }

    function _settle(ClaimId id) private {
        scene.claim(id);
        scene.ripen(id);
        ++_settled;
    }

    function _convict(ClaimId id) private {
        scene.claim(id);
        scene.convict(id);
        audits.conclude(id);
    }

    function _haltRarely(uint256 luck) private {
        require(luck % 4 == 0);
        _halt();
    }

    /// @dev One for each task, so that claims settle in any order, and a conviction bars nobody else.
    function _solver(uint256 task) private pure returns (address) {
        return address(uint160(0xD0 + task));
    }

    function _unspent() private view returns (uint256) {
        return _pledged + _gifts - _settled * PAY;
    }

    /// @dev By its wallet, and not by the campaign's own records.
    function _refunded(uint256 backer) private view returns (uint256) {
        return token.balanceOf(_backer(backer)) + _pledges[backer] - STAKED;
    }
}
