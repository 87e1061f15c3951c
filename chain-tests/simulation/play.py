"""One job with a coalition in it, and what the coalition gained and the honest lost by it."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from assay.bench.harness.in_process import RATE, STAKE
from assay.market.job_terms import AuditSettings
from assay_node.risk_policy import LEAST_STAKE_PER_WORK
from assay_protocol import calls
from assay_protocol.claims import ClaimId, Result
from assay_protocol.contract_records import BASIS_POINTS, Outcome, Status
from assay_protocol.market_rules import bond_for
from assay_protocol.pricing import TASK_GAS
from assay_verifier import verifier
from simulation.cast import LIKE_A_REAL_NODE, building
from simulation.coalition import Coalition
from simulation.draws import is_audited
from simulation.network import BLOCK_S, GAS_PRICE_WEI
from simulation.plans import LANE_WORK, Shape
from simulation.promises import overpayment
from simulation.world import COIN_WEI, FUNDS, World

PRICE = LANE_WORK * RATE
"""The pay for one lane's round. Results are counted in these."""
AUDIT_SETTINGS = AuditSettings()
SEAT_STAKE = AUDIT_SETTINGS.verifiers * STAKE // 2
"""The coalition's. It is a third of all the seats' weight."""

# A short plan has the least stakes, and with no screen only audits find a false update.
_SHAPE = Shape(lanes=2, rounds=2, steps=4, segments=2, quorum=1, round_s=60)
_GAS_PER_PRICE = 100 * TASK_GAS


class Score(NamedTuple):
    profit: float
    """The coalition's, after its compute and its gas."""
    harm: Counter
    """What honest parties lost, by kind."""
    happenings: frozenset
    """How the attempts and disputes ended. The search keeps the best genome for each such set."""


class Play(World):
    """The honest have one solver and the default number of seats.

    One false claim in twelve is audited and costs dozens of prices, so a play left to chance says little. Each false
    claim is therefore mined at a second whose round spares it, until the one numbered `first_audited`. That one is
    audited, and later ones are left to chance. So the job has no draw period, and a cheat sees its seeds the soonest.
    """

    def __init__(self, network, folder, seed, log, genome, is_weak=False, first_audited=None):
        self._genome, self._is_weak, self._first_audited, self.false_claims = genome, is_weak, first_audited, 0
        super().__init__(network, folder, seed, log)

    def _set_up(self):
        self._write_job(_SHAPE, AUDIT_SETTINGS, redoes=True, adjust=_weakened if self._is_weak else lambda plan: plan)
        if self._is_weak:
            self.terms = self.terms._replace(redo_tasks=LEAST_STAKE_PER_WORK // 2)
        self.terms = self.terms._replace(draw_period_s=0)
        for _ in range(AUDIT_SETTINGS.verifiers):
            self.hire("verifier", verifier.decide, is_honest=True)
        self.hire_honest_solver(LIKE_A_REAL_NODE)
        self.coalition = Coalition(self, self._genome, SEAT_STAKE)
        self.builder = self.coalition.builder or self.hire("builder", building(), is_honest=True, stake=0)
        self.front_runner = self.coalition.front_runner
        self._funds = sum(self.network.worth(owner) for owner in self.coalition.owners)

    def _draw_faults(self):
        return {}, {}

    def _next_to_act(self, due, last):
        """The coalition is always the quicker."""
        return super()._next_to_act([each for each in due if not each.is_honest] or due, last)

    def send(self, account, call, seen):
        if call.function not in ("claim", "solve") or not self._is_false(call):
            return super().send(account, call, seen)
        if self._first_audited is None or self.false_claims <= self._first_audited:
            claim, time = calls.claimed_by(call, self.state), max(self.block().time + BLOCK_S, self.seated_at)
            while is_audited(self, claim, time) != (self.false_claims == self._first_audited):
                time += 1
            self.chain.request("evm_setNextBlockTimestamp", time)
        receipt = super().send(account, call, seen)
        self.false_claims += 1
        return receipt

    def _is_false(self, call):
        named, checkpoints, outputs, _ = call.arguments
        given = self.state.attempts[ClaimId.unpack(named)].assignment.hash if call.function == "claim" else named[-2]
        return self.coalition.has_falsified(given, Result(checkpoints, outputs))

    @property
    def audit_chance(self):
        return self.terms.audit_rate / BASIS_POINTS

    def score(self):
        coalition, state = self.coalition, self.state
        tokens = sum(self.network.worth(owner) for owner in coalition.owners) - self._funds
        gas = sum(COIN_WEI - self.chain.coin_of(owner) for owner in coalition.owners) / GAS_PRICE_WEI
        bought = self._worth_to_builder() if coalition.builder else 0
        profit = (tokens + bought - coalition.compute_cost) / PRICE - gas / _GAS_PER_PRICE
        endings = {(each.status.name, each.standing.name, each.id.is_appeal) for each in state.attempts.values()}
        endings |= {(each.outcome.name, bool(each.subject.attestation)) for each in state.disputes.values()}
        if any(each.status is Status.SETTLED and coalition.is_false(each) for each in state.attempts.values()):
            endings.add(("SETTLED", "false"))
        return Score(
            profit, +Counter({kind: lost / PRICE for kind, lost in self._losses().items()}), frozenset(endings)
        )

    def _worth_to_builder(self):
        """A builder gains the price of each task that is truly computed, paid for or not, and of each honest audit."""
        true = [each for each in self.state.attempts.values() if each.was_claimed and not self.coalition.is_false(each)]
        audited = [each for each in true if each.claim.audit.attestation]
        fees = [each for each in audited if each.claim.audit.verifier not in self.coalition.owners]
        tasks = [*{each.id.task for each in true}, *(each.id.task for each in fees)]
        return RATE * sum(self.plan.tasks[task].work for task in tasks)

    def _losses(self):
        state, honest = self.state, {each.owner for each in self.hosts if each.is_honest}
        claims = [each for each in state.attempts.values() if each.was_claimed and each.solver in honest]
        lost = (Outcome.DEFENDER_RIGHT, Outcome.CHALLENGER_LATE)
        disputed = [
            state.attempts[d.claim] for d in state.disputes.values() if d.challenger in honest and d.outcome in lost
        ]
        events = self.chain.events(self.deployment.first_block, state.block.number)
        paid = {each.fields["claim"]: each.fields["reward"] for each in events if each.name == "Settled"}
        refused = (
            ClaimId.unpack(x.fields["claim"]) for x in events if x.name == "FeeSettled" and not x.fields["isPaid"]
        )
        audited = [each for each in map(state.attempts.get, refused) if each.claim.audit.verifier in honest]
        shortfalls = (
            FUNDS + sum(each.amounts.pay for each in claims if each.solver == owner) - self.network.worth(owner)
            for owner in honest - {self.builder.owner}
        )
        return {
            "stake, deposits and fines": sum(state.accounts.seized.get(owner, 0) for owner in honest),
            "bonds": sum(bond_for(self.terms, each.amounts.price, each.amounts.stake) for each in disputed),
            "pay": sum(each.amounts.pay - paid.get(each.id.packed, 0) for each in claims),
            "audit fees": sum(each.amounts.audit_fee for each in audited),
            "balance": sum(max(each, 0) for each in shortfalls),
            "paid twice by the builder": 0 if self.coalition.builder else overpayment(self),
        }


def _weakened(plan):
    """With the least stakes that honest nodes accept."""
    exposure = LEAST_STAKE_PER_WORK * plan.peak.work
    return replace(plan, leaves=tuple(replace(each, exposure=exposure) for each in plan.leaves))
