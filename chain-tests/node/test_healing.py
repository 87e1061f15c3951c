"""After a conviction, nodes keep the later work if the fault did no harm, and have it redone if it did."""

from assay.devnet.cheats.machines import Poisoner
from assay.devnet.cheats.roles import challenging_falsely, once, taking
from assay_node import solver as solver_role
from assay_node.risk_policy import OUTAGE_S
from assay_protocol import calls
from assay_protocol.contract_records import Status
from assay_protocol.market_rules import offer_of
from assay_verifier import whistleblower
from helpers.in_process_market import Marketplace, honest
from helpers.toy_problem import Toy, toy_plan

HARMFUL, HARMLESS = -4, 1.001
# Each round has three lanes and then a merge.
ROUND = 4
FIRST_LANE = taking(solver_role.decide, lambda _, task: task.index % ROUND == 0)


class Spoiled:
    """A job whose first update is false. It is convicted once `claimed` tasks have been claimed.

    Nothing is audited, as a merge costs as much as a lane here, and leaves no compensation for fees.
    """

    def __init__(self, network, folder, factor, rounds=3, claimed=None, keeps_lane=False, **terms):
        plan_builder, outcome, _ = toy_plan(Toy([(4, 4)]), method="diloco", lanes=3, rounds=rounds, steps=2)
        self.market = market = Marketplace(network, folder, plan_builder, audit_rate=0, **terms)
        self.model = outcome.model
        self.verifier, self.solver = market.verifier(), market.solver()
        self.cheat = market.solver(Poisoner(honest(), factor), FIRST_LANE if keeps_lane else once(solver_role.decide))
        market.run(self.verifier)
        market.run(self.cheat, until=market.has_claim(0))
        market.run(self.solver, until=market.has_claim(ROUND - 1))
        if not keeps_lane:
            # The cheat's first refusal of its lane ends before the next merge could go on without that lane.
            network.skip(market.plan.tasks[ROUND].patience_s + 1)
        market.run(self.cheat, self.solver, until=market.has_claim((claimed or ROUND * rounds) - 1))
        market.finish(market.whistleblower(), self.cheat, until=lambda: bool(market.job.convicted))

    def finish(self):
        self.market.finish(self.verifier, self.solver)
        assert self.market.job.is_finished

    def attempts(self):
        return [self.market.job.latest[task].id.attempt for task in range(self.market.terms.tasks)]

    def check_the_cheat_paid_for_every_rerun(self):
        market, attempts = self.market, self.market.state.attempts.values()
        honest_claims = [each for each in attempts if each.was_claimed and each.solver == self.solver.address]
        assert self.solver.net == sum(each.amounts.pay for each in honest_claims)
        assert market.escrow - market.network.worth(market.builder.address) <= market.terms.rate * market.plan.work


def test_harm_is_redone_to_the_bits_of_a_clean_run_at_the_cheats_cost(network, tmp_path):
    job = Spoiled(network, tmp_path, HARMFUL)
    job.finish()

    assert job.market.is_clean(job.model)
    assert job.attempts() == [2, 1, 1, 2] + [2] * 2 * ROUND
    job.check_the_cheat_paid_for_every_rerun()


def test_the_other_lanes_work_is_kept_after_a_harmless_fault(network, tmp_path):
    job = Spoiled(network, tmp_path, HARMLESS, keeps_lane=True)
    job.finish()

    assert not job.market.job.redone
    assert job.attempts() == [2, 1, 1, 2] * 3
    job.check_the_cheat_paid_for_every_rerun()


def test_all_is_redone_if_the_verdict_needs_work_that_waits_for_an_appeal(network, tmp_path):
    job = Spoiled(network, tmp_path, HARMLESS)
    job.finish()

    assert job.market.job.redone
    assert job.market.is_clean(job.model)
    job.check_the_cheat_paid_for_every_rerun()


def test_a_needless_redo_reaches_only_the_newest_tasks_which_the_stake_pays_for(network, tmp_path):
    job = Spoiled(network, tmp_path, HARMLESS, rounds=4, claimed=3 * ROUND, redo_tasks=ROUND)
    network.chain.send(job.cheat.account, calls.redo(job.market.job))
    assert job.market.job.redone == range(2 * ROUND, 3 * ROUND)
    job.finish()

    assert job.attempts() == [2, 1, 1, 2] * 2 + [2] * ROUND + [1] * ROUND
    job.check_the_cheat_paid_for_every_rerun()


def test_a_squatter_on_the_rerun_cannot_outlast_the_pause(network, tmp_path):
    job = Spoiled(network, tmp_path, HARMLESS, claimed=2 * ROUND - 1)
    market, squatter = job.market, job.market.solver()
    squatter.send(
        calls.lease(market.number, market.plan, offer_of(market.job, market.plan.tasks[0], ""), squatter.address)
    )
    last_second = market.job.paused_until
    market.finish(job.verifier, until=lambda: market.job.redone)

    assert market.job.redone
    assert market.state.now < last_second - OUTAGE_S
    assert market.job.latest[0].status is Status.LEASED


def test_no_new_round_starts_until_the_verdict_and_a_dispute_puts_that_off(network, tmp_path):
    job = Spoiled(network, tmp_path, HARMLESS, claimed=2 * ROUND - 1)
    market = job.market
    market.run(job.solver, until=lambda: market.job.latest[0].stands)
    accuser = market.solver(decide=challenging_falsely(whistleblower.decide))
    market.run(accuser, until=lambda: bool(market.state.open_disputes()))
    market.run(job.solver)
    assert market.job.latest[ROUND - 1].stands
    assert max(market.job.latest) == 2 * ROUND - 2

    market.finish(job.solver, until=lambda: market.job.redone)
    assert market.state.open_disputes()
    assert market.job.redone
