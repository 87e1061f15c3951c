"""Explains why a job is not moving, by the rules that the contracts and the nodes follow."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import islice

from assay.chain.accounting import Accounting
from assay.market.announced_nodes import announced_nodes
from assay.market.federation.lane_status import awaited
from assay.market.manifest import Manifest
from assay.market.privacy.allowlist import shortage_of
from assay.util.amounts import round_tokens
from assay.util.units import show_size, show_time
from assay_node.profitability import lease_pays, seat_pays
from assay_node.risk_policy import Policy, seat_commitment
from assay_protocol.contract_records import NOBODY, Job, JobTerms
from assay_protocol.lane_access import was_merged_without
from assay_protocol.market_rules import Offer, costs_of, offer_of, open_tasks
from assay_protocol.plan import Plan
from assay_protocol.snapshot import Snapshot
from assay_protocol.task import Need

_USUAL_WAIT_S, _CONSIDERED_TASKS = 300, 128


@dataclass(frozen=True)
class StalledJob:
    """An open job with work left, and no lease."""

    state: Snapshot
    books: Accounting
    job: Job
    plan: Plan | None
    lacks_plan: bool
    manifest: Manifest | None
    gas_price: Fraction
    """An amount of the token, or zero if that is not known."""
    symbol: str

    def reason(self) -> str:
        job, plan = self.job, self.plan
        if objection := Policy().objection(job) or (plan and Policy().objection_to_plan(job, plan)):
            return f"Nodes pass it over, as {objection}"
        if shortage := shortage_of(job):
            return shortage
        if self.lacks_plan:
            return f"Its plan cannot be fetched. Its builder serves that with `assay job watch {job.id}`"
        if job.active_seats < job.terms.min_verifiers:
            counts = f"it has {job.active_seats}, and needs {job.terms.min_verifiers}"
            return f"It waits for verifiers: {counts}. {self._lacks_verifiers()}"
        if plan is None:
            return "No task is leased"
        # A task's parents come before it, so whatever can be leased is among the first that are left.
        left = (plan.tasks[each] for each in open_tasks(job, plan))
        left = (each for each in left if not (job.lane_of(each.index) and was_merged_without(job, plan, each)))
        first_left = list(islice(left, _CONSIDERED_TASKS))
        if not first_left:
            return "No task is leased"
        offers = [offer for task in first_left if (offer := offer_of(job, task, NOBODY))]
        if not offers:
            return f"{self._name(first_left[0].index)} waits for an input that its builder has not bound"
        first = min(offers, key=lambda each: (each.opens_at, each.task.index))
        return self._unfunded(first) or self._untaken(plan, first)

    def _lacks_verifiers(self) -> str:
        job, plan = self.job, self.plan
        if plan is None:
            return f"Each locks {round_tokens(job.terms.verifier_stake, self.symbol)}"
        if shortage := seat_shortage(self.state, job.terms, plan, self.symbol):
            return shortage
        if not seat_pays(job, plan, self.gas_price):
            return f"A seat would not pay after gas. {self._raise_hint()}"
        return self._too_slow(verifies=True) or self._underpriced() or self._unexplained()

    def _unfunded(self, offer: Offer) -> str | None:
        job, book, task = self.job, self.books.jobs[self.job.id], offer.task
        needed = sum(costs_of([task], job.terms.rate, job.terms.audit_segments, job.terms.equity))
        last = job.latest.get(task.index)
        is_rerun = task.index in job.claimed_presence or (last is not None and last.was_claimed)
        if needed <= book.left + (book.repairs if is_rerun else 0):
            return None
        cost, left = round_tokens(needed, self.symbol), round_tokens(book.left, self.symbol)
        held = f"{self._name(task.index)} needs {cost}, and {left} are left"
        return f"{held} in escrow. `assay job raise {job.id}` tops that up"

    def _untaken(self, plan: Plan, offer: Offer) -> str:
        job, task, name = self.job, offer.task, self._name(offer.task.index)
        if lane := job.lane_of(task.index):
            return f"{name} has not been leased. {awaited(job, lane)}"
        if offer.opens_at > self.state.now:
            is_lane = any(each.need is Need.CARRY for each in task.inputs)
            wait = (
                "is held for the solver of its lane" if is_lane else "waits for lanes that are late or being run again"
            )
            return f"{name} {wait} until {show_time(offer.opens_at)}, and is then open to all"
        needed = int(task.exposure * job.terms.rate / Policy().greatest_share)
        stakes = (stake for owner, stake in self.state.accounts.staked.items() if owner not in job.seats)
        if max(stakes, default=0) < needed:
            stake = round_tokens(needed, self.symbol)
            cause = f"It takes a stake of {stake}, and no account outside its seats has that much"
        elif job.terms.equity:
            cause = "It pays in shares, so only solvers whose --share-value makes it worth their while take it"
        elif not lease_pays(job, plan, task, NOBODY, self.gas_price):
            cause = f"Gas would cost more than it pays. {self._raise_hint()}"
        else:
            cause = self._too_slow(verifies=False) or self._underpriced() or self._unexplained()
        return f"{name} is open, and no solver has taken it. {cause}"

    def _too_slow(self, verifies: bool) -> str | None:
        """Says so if nodes have announced their hardware, and too few of them have what the job asks for."""
        terms = self.job.terms
        nodes = [each for each in announced_nodes(self.state.accounts) if each.verifies == verifies]
        able = {each.owner for each in nodes if not each.hardware.shortfall(terms.speed, terms.bandwidth)}
        if len(able) >= min(terms.min_verifiers if verifies else 1, len({each.owner for each in nodes})):
            return None
        asked = f"It asks for {terms.speed:,} units of work a second and {terms.bandwidth:,} Mbit/s"
        found = f"{len(able)} {'verifiers' if verifies else 'solvers'} have announced that much"
        return f"{asked}, and {found}. To ask for less, cancel it and change [hardware]"

    def _underpriced(self) -> str | None:
        going, _ = self.books.going_rate(but_for=self.job.id)
        if going is None or going <= self.job.terms.rate:
            return None
        ours, theirs = round_tokens(self.job.terms.rate, self.symbol), round_tokens(going, self.symbol)
        return f"It pays {ours}, and others {theirs}. {self._raise_hint()}"

    def _raise_hint(self) -> str:
        return f"`assay job raise {self.job.id} --price PRICE` offers more"

    def _unexplained(self) -> str:
        """Nodes do not say why they pass a job over, so this can only list what they look at."""
        claimed = (each.claim.time for each in self.job.latest.values() if each.was_claimed)
        if self.state.now < max(claimed, default=self.job.posted_at) + _USUAL_WAIT_S:
            return "Nodes fetch and compile before they commit"
        memory = f" {show_size(self.manifest.memory_bytes)} of memory," if self.manifest else ""
        private = " --private," if self.job.privacy is not None else ""
        return f"A node needs{memory}{private} time, a way to its data, and a price that suits it. {self._raise_hint()}"

    def _label(self, task: int) -> str:
        return self.manifest.spots[task].label if self.manifest else f"task {task}"

    def _name(self, task: int) -> str:
        return self._label(task).capitalize()


def seat_shortage(state: Snapshot, terms: JobTerms, plan: Plan, symbol: str) -> str | None:
    """Says so if too few accounts have the stake that a node wants before it takes a verifier's seat."""
    needed = int(seat_commitment(terms, plan) / Policy().greatest_share)
    if (able := sum(stake >= needed for stake in state.accounts.staked.values())) >= terms.min_verifiers:
        return None
    return f"A seat takes a stake of {round_tokens(needed, symbol)}, and {able} accounts have that much"
