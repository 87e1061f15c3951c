// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.37;

import {Disputes} from "../../contracts/Disputes.sol";
import {Seals} from "../../contracts/Seals.sol";
import {ClaimId} from "../../contracts/Types.sol";
import {Vault} from "../../contracts/Vault.sol";
import {Verdict} from "../../contracts/interfaces/IReferee.sol";
import {eq, refuses, vm, wait} from "./support/Checks.sol";
import {Staged} from "./support/Staged.sol";
import "./support/Values.sol";

/// @dev Every test starts from one attested claim. `FINDER` finds its fault, and `RIVAL` copies.
contract SealsTest is Staged {
    ClaimId private id;

    function setUp() external {
        _deploy(2);
        scene.setAudits(10_000, 1, 1);
        scene.start();
        id = scene.solve(0, SOLVER);
        scene.draw(id, 0);
        scene.attest(id, VERIFIER, 1);
    }

    function test_Promise6_ACopyThatIsMinedFirstAndConvictsFirstTakesNoBounty() external {
        scene.seal(id, 0, FINDER, BOND);
        (uint256 copy, uint256 found) = (_challenge(RIVAL), _challenge(FINDER));
        scene.open(copy, SOLVER, Verdict.Wrong);
        disputes.finish(found);
        _goesToTheFinder();
    }

    function test_Promise6_ACopyOfTheSealMinedFirstTakesNoBounty() external {
        bytes32 digest = disputes.digestOf(FINDER, id, 0, SALT);
        vm.prank(RIVAL);
        disputes.seal(RIVAL, digest, BOND);
        scene.seal(id, 0, FINDER, BOND);
        (uint256 copy,) = (_challenge(RIVAL), _challenge(FINDER));
        scene.open(copy, SOLVER, Verdict.Wrong);
        _hasCredit(FINDER, BOUNTY);
        _hasStake(RIVAL, STAKED - BOND, 0);
    }

    function test_Promise6_NobodyElseSealsOrChallengesInTheFindersName() external {
        refuses(Vault.NotWorker.selector, address(this), FINDER);
        disputes.seal(FINDER, 0, BOND);
        scene.seal(id, 0, FINDER, BOND);
        refuses(Vault.NotWorker.selector, RIVAL, FINDER);
        scene.challengeAs(RIVAL, id, FINDER, 1);
    }

    function test_Promise6_ASealGuardsTheBountyOnAnAttestationToo() external {
        scene.seal(id, 1, FINDER, BOND);
        uint256 copy = scene.challengeAttestation(id, RIVAL, scene.firstSampled(id), 0, 1);
        uint256 found = scene.challengeAttestation(id, FINDER, scene.firstSampled(id), 0, 1);
        scene.open(copy, VERIFIER, Verdict.Wrong);
        disputes.finish(found);
        _goesToTheFinder();
    }

    function test_AnUnsealedChallengeOutranksALaterSeal() external {
        uint256 found = _challenge(FINDER);
        scene.seal(id, 0, RIVAL, BOND);
        scene.open(_challenge(RIVAL), SOLVER, Verdict.Wrong);
        disputes.finish(found);
        _goesToTheFinder();
    }

    function test_TheLeadPassesOnFromAChallengerWhoLoses() external {
        (uint256 lost, uint256 found, uint256 copy) = (_challenge(BUILDER), _challenge(FINDER), _challenge(RIVAL));
        scene.open(lost, SOLVER, Verdict.Right);
        scene.open(found, SOLVER, Verdict.Undecided);
        scene.pick(found, FINDER, 0);
        scene.open(copy, SOLVER, Verdict.Wrong);
        disputes.finish(found);
        _goesToTheFinder();
    }

    function test_ASealMustHoldTheBondAndAnyMoreComesBack() external {
        scene.seal(id, 0, RIVAL, BOND - 1);
        refuses(Disputes.SealTooSmall.selector, BOND);
        _challenge(RIVAL);
        refuses(Seals.AlreadySealed.selector);
        scene.seal(id, 0, RIVAL, BOND);

        scene.seal(id, 0, FINDER, BOND + 7);
        scene.seal(id, 0, HOLDER, BOND + 7);
        _challenge(FINDER);
        _challenge(HOLDER);
        _hasStake(FINDER, STAKED - BOND, 0);
        _hasCredit(HOLDER, 7);
    }

    function test_ASealPaysForOneChallengeOfItsOwnSubject() external {
        scene.seal(id, 0, FINDER, BOND);
        scene.challenge(scene.solve(1, SOLVER), FINDER, 0);
        _hasStake(FINDER, STAKED - 2 * BOND, 0);
        _challenge(FINDER);
        _hasStake(FINDER, STAKED - 2 * BOND, 0);
        _challenge(FINDER);
        _hasStake(FINDER, STAKED - 3 * BOND, 0);
    }

    function test_ASealComesBackOnceAnotherHasConvictedItsSubject() external {
        scene.seal(id, 0, RIVAL, BOND);
        refuses(Disputes.NotConvicted.selector);
        disputes.unseal(id, 0, RIVAL, SALT);
        scene.convict(id);
        disputes.unseal(id, 0, RIVAL, SALT);
        _goesToTheFinder();
        refuses(Seals.NoSeal.selector);
        disputes.unseal(id, 0, RIVAL, SALT);
    }

    function test_Promise6_SealingEveryClaimInCaseCostsTheBond() external {
        bytes32 digest = scene.seal(id, 0, RIVAL, BOND);
        wait(7 days);
        refuses(Seals.SealAlive.selector);
        disputes.discard(RIVAL, digest);
        wait(1);
        disputes.discard(RIVAL, digest);
        _hasBurned(BOND);
        eq(vault.pool(), ESCROW);
        refuses(Seals.NoSeal.selector);
        disputes.discard(RIVAL, digest);
    }

    function _challenge(address challenger) private returns (uint256) {
        return scene.challenge(id, challenger, 0);
    }

    function _goesToTheFinder() private view {
        _hasCredit(FINDER, BOUNTY);
        _hasCredit(RIVAL, 0);
        _hasStake(FINDER, STAKED, 0);
        _hasStake(RIVAL, STAKED, 0);
    }
}
