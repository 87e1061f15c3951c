// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Backings} from "../../contracts/Backings.sol";
import {Disputes} from "../../contracts/Disputes.sol";
import {ClaimId, Status} from "../../contracts/Types.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import "./support/Backed.sol";
import {eq, time, vm, wait} from "./support/Checks.sol";

/// @notice One deal, whose parties and their friends do anything in any order. It keeps its own count of the money.
contract Dealings is Backed {
    enum Feat {
        Earned,
        Convicted,
        LostABondToItself,
        WonABounty,
        WithdrewWithABondOut,
        BondBackAfterTheEnd,
        ConvictedAfterTheEnd
    }

    uint32 private constant CLAIMS = 24;

    uint256 public feats;
    uint256 private _cut;
    uint256 private _staked = LIMIT;
    uint256 private _lost;
    uint256 private _fromOutside;
    uint256 private _fromItself;
    uint256 private _steps;
    ClaimId[] private _claims;

    constructor() {
        _deployBackings(1, ".forge/out/Token.sol/Token.json");
    }

    function step(uint256 luck) external {
        luck = uint256(keccak256(abi.encode(luck, ++_steps)));
        if (_steps == 1) return _strike(uint16(_cut = luck % 5001), uint16((luck >> 16) % 10_001));
        (uint256 move, uint256 choice) = (luck % 20, luck >> 8);
        if (move < 3) _claim(choice % 3 != 0);
        else if (move < 6) _dispute(choice);
        else if (move < 8) _decide(choice);
        else if (move < 10) _settle(choice);
        else if (move < 12) _gift(choice % 9973);
        else if (move < 15) _take(choice % 2 == 0 ? SPONSOR : OPERATOR);
        else if (move < 16) _raise(uint128(choice % 9973));
        else if (move < 17) wait(choice % 2 == 0 ? EXIT_DELAY : choice % 50);
        else _leave(choice);
    }

    function check() public view {
        if (_steps == 0) return;
        Backings.Position memory position = _position();
        vm.assertEq(position.income, _fromOutside + _fromItself, "income");
        vm.assertEq(position.shortfall, _lost + _bondsOut(), "shortfall");
        uint256 cash = token.balanceOf(address(deal)) + vault.credits(address(deal));
        vm.assertLe(position.toSponsor + position.toOperator, cash);
        // No stake is ever turned into earnings.
        vm.assertLe(token.balanceOf(OPERATOR) + position.toOperator, _fromOutside * (10_000 - _cut) / 10_000);
        vm.assertLe(STAKED - _staked, token.balanceOf(SPONSOR));
    }

    /// @notice The sponsor and a stranger alone end it all, and each party is left with what the totals say.
    function windUp() external {
        if (_steps == 0) return;
        if (backings.dealOf(deal).endsAt == 0) _giveNotice(SPONSOR);
        wait(NOTICE);
        for (uint256 id = disputes.disputeCount(); id > 0; --id) {
            _decide(id - 1);
        }
        for (uint256 i; i < _claims.length; ++i) {
            _settle(i);
        }
        for (uint256 i; i < 2; ++i) {
            wait(EXIT_DELAY);
            backings.windDown(deal);
        }
        check();
        uint256 income = _fromOutside + _fromItself;
        (uint256 taken, uint256 earnings) = (token.balanceOf(OPERATOR), income * (10_000 - _cut) / 10_000);
        uint256 due = earnings > _lost + taken ? earnings - _lost : taken;
        _withdraw(SPONSOR);
        vm.assertEq(token.balanceOf(SPONSOR), STAKED + income - _lost - due, "the sponsor's");
        _withdraw(OPERATOR);
        vm.assertEq(token.balanceOf(OPERATOR), due, "the operator's");
        (uint256 free, uint256 locked, uint256 exiting,) = vault.stakes(address(deal));
        eq(free + locked + exiting + vault.credits(address(deal)) + token.balanceOf(address(deal)), 0);
    }

    /// @dev Each has a job of its own, as a conviction bars its solver from the rest of a job.
    function _claim(bool isOwn) private {
        if (_claims.length == CLAIMS || (isOwn && !_canRisk(STAKE + DEPOSIT))) return;
        scene.start();
        _claims.push(isOwn ? _solve(0) : scene.solve(0, RIVAL));
    }

    function _dispute(uint256 choice) private {
        if (_claims.length == 0) return;
        ClaimId id = _claims[_claims.length - 1];
        if (!_isClaimed(id) || time() > scene.deadline(id) || disputes.isDisputed(id, 0)) return;
        if (choice % 3 == 0) scene.challenge(id, FINDER, 0);
        else if (_canRisk(BOND)) _challenge(id);
    }

    function _decide(uint256 choice) private {
        if (disputes.disputeCount() == 0) return;
        uint256 id = 1 + choice % disputes.disputeCount();
        Disputes.Dispute memory dispute = scene.disputeOf(id);
        if (dispute.turn == Disputes.Turn.Nobody) return;
        (bool defends, bool challenges) = (dispute.defender == address(deal), dispute.challenger == address(deal));
        bool isLate = time() > dispute.deadline;
        Verdict verdict = isLate || (choice >> 16) % 3 == 0 ? Verdict.Wrong : Verdict.Right;
        if (isLate) disputes.finish(id);
        else if (defends) _defend(id, verdict);
        else scene.open(id, RIVAL, verdict);
        if (verdict == Verdict.Right) _bookAcquittal(defends, challenges);
        else _bookConviction(defends, challenges);
    }

    function _bookAcquittal(bool defends, bool challenges) private {
        if (challenges) _lost += BOND;
        if (defends && !challenges) _fromOutside += BOND / 2;
        if (defends && challenges) _fromItself += BOND / 2;
        if (defends && challenges) _achieve(Feat.LostABondToItself);
    }

    function _bookConviction(bool defends, bool challenges) private {
        bool hasEnded = backings.dealOf(deal).hasEnded;
        if (defends) _lost += STAKE;
        if (defends) _achieve(hasEnded ? Feat.ConvictedAfterTheEnd : Feat.Convicted);
        // No claim here is convicted after its draw, so half of each bounty is burned.
        if (challenges && defends) _fromItself += BOUNTY / 2;
        if (challenges && !defends) _fromOutside += BOUNTY / 2;
        if (challenges && !defends) _achieve(hasEnded ? Feat.BondBackAfterTheEnd : Feat.WonABounty);
    }

    function _settle(uint256 choice) private {
        if (_claims.length == 0) return;
        ClaimId id = _claims[choice % _claims.length];
        if (!_isClaimed(id) || disputes.isDisputed(id, 0)) return;
        scene.ripen(id);
        if (scene.attemptOf(id).solver != address(deal)) return;
        _fromOutside += PRICE;
        _achieve(Feat.Earned);
    }

    function _gift(uint256 amount) private {
        _give(amount);
        _fromOutside += amount;
    }

    function _take(address party) private {
        if (_withdraw(party) > 0 && _bondsOut() > 0) _achieve(Feat.WithdrewWithABondOut);
    }

    function _raise(uint128 amount) private {
        if (backings.dealOf(deal).endsAt != 0) return;
        _staked += amount;
        vm.prank(SPONSOR);
        backings.raiseLimit(deal, amount);
    }

    function _leave(uint256 choice) private {
        uint256 endsAt = backings.dealOf(deal).endsAt;
        if (endsAt == 0) {
            if (choice % 8 == 0) _giveNotice(choice % 16 == 0 ? SPONSOR : OPERATOR);
            return;
        }
        if (choice % 2 == 0 && time() < endsAt) vm.warp(endsAt);
        backings.windDown(deal);
    }

    function _canRisk(uint256 amount) private view returns (bool) {
        return vault.worksFor(WORKER, address(deal)) && vault.covers(address(deal), amount);
    }

    function _isClaimed(ClaimId id) private view returns (bool) {
        return scene.status(id) == uint256(Status.Claimed);
    }

    function _bondsOut() private view returns (uint256 amount) {
        for (uint256 id = disputes.disputeCount(); id > 0; --id) {
            if (scene.disputeOf(id).challenger == address(deal)) amount += BOND;
        }
    }

    function _achieve(Feat feat) private {
        feats |= 1 << uint256(feat);
    }
}

contract BackingSolvencyTest {
    Dealings private dealings;

    function setUp() external {
        dealings = Dealings(vm.deployCode("BackingSolvency.t.sol:Dealings", ""));
    }

    /// @dev Whole deals are short, so this plays many, and shows that they get everywhere.
    function test_NoDealPaysOutMoreThanItTookInAndEverythingComesOutAtTheEnd() external {
        (uint256 feats, uint256 fresh) = (0, vm.snapshotState());
        for (uint256 run; run < 16; ++run) {
            _play(run);
            feats |= dealings.feats();
            vm.revertToState(fresh);
        }
        vm.assertEq(feats, (1 << uint256(type(Dealings.Feat).max) + 1) - 1, "feats");
    }

    /// forge-config: default.fuzz.runs = 64
    function testFuzz_ADealKeepsItsBooksWhateverIsDone(uint256 luck) external {
        _play(luck);
    }

    function _play(uint256 luck) private {
        for (uint256 i; i < 100; ++i) {
            dealings.step(luck);
            dealings.check();
        }
        dealings.windUp();
    }
}
