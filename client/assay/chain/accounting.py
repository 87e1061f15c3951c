"""Totals each job's spending and each account's earnings and losses. It mirrors the market's contracts."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from statistics import median_low
from typing import NamedTuple

from assay_protocol.chain_types import Event
from assay_protocol.claims import Address, ClaimId
from assay_protocol.contract_records import NOBODY, Attempt, Dispute, Job, Outcome
from assay_protocol.market_rules import bond_for
from assay_protocol.snapshot import Snapshot

_RECENT_LEASES = 200


@dataclass
class JobTotals:
    """Counts the builder's own tokens, and so leaves out reruns that a cheat's stake pays for."""

    spent: int = 0
    """This includes the pay that dropped and displaced claims leave for their reruns, which never comes back."""
    reserved: int = 0
    """For attempts and their audits, for the next tasks of lanes, and for keepers."""
    left: int = 0
    refunded: int = 0
    repairs: int = 0
    settled: int = 0
    """How many tasks have a result that stands for good."""
    unpaid: set[ClaimId] = field(default_factory=set)
    """The claims that have settled without their pay."""
    attempts: list[Attempt] = field(default_factory=list)
    """With their appeals."""
    settled_by: Counter[Address] = field(default_factory=Counter)
    """How many of each solver's claims have settled."""
    disputes: list[Dispute] = field(default_factory=list)
    verifiers: dict[Address, None] = field(default_factory=dict)
    """Every verifier that has ever had a seat."""


@dataclass
class AccountTotals:
    solving: int = 0
    auditing: int = 0
    keeping: int = 0
    bounties: int = 0
    """This includes what it has won from false challengers."""
    slashed: int = 0
    forfeited: int = 0
    """Lease deposits, fines and challengers' bonds."""
    jobs: list[int] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def earned(self) -> int:
        return self.solving + self.auditing + self.keeping + self.bounties


class CampaignStart(NamedTuple):
    number: int
    organiser: Address


class _Held(NamedTuple):
    own: int
    repairs: int


_NOTHING = _Held(0, 0)


class Accounting:
    def __init__(self) -> None:
        self.jobs: dict[int, JobTotals] = defaultdict(JobTotals)
        self.accounts: dict[Address, AccountTotals] = defaultdict(AccountTotals)
        self.campaigns: dict[Address, CampaignStart] = {}
        """By each campaign's address, which is the builder of its job."""
        self._prices: dict[ClaimId, _Held] = {}
        self._fees: dict[ClaimId, _Held] = {}
        self._owed_fees: dict[ClaimId, Address] = {}
        self._retained: dict[tuple[int, Address], int] = {}
        self._rates: deque[tuple[int, int]] = deque(maxlen=_RECENT_LEASES)

    def going_rate(self, but_for: int = 0) -> tuple[int | None, int]:
        """The median rate of recent leases in other jobs, and how many leases that is."""
        rates = [rate for job, rate in self._rates if job != but_for]
        return median_low(rates) if rates else None, len(rates)

    def note(self, state: Snapshot, event: Event) -> None:
        """Adds an event to the totals. Call it after the event has been applied to `state`."""
        fields = event.fields
        if "dispute" in fields:
            self._note_dispute(state, state.disputes[fields["dispute"]], event)
        elif "claim" in fields:
            claim = ClaimId.unpack(fields["claim"])
            self._note_attempt(state.jobs[claim.job], state.attempts[claim], event)
        elif "job" in fields:
            self._note_job(state.jobs[fields["job"]], event)
        elif event.name == "CampaignStarted":
            self.campaigns[fields["campaign"]] = CampaignStart(fields["number"], fields["organiser"])
            self.accounts.setdefault(fields["organiser"], AccountTotals())
        elif event.name == "Staked":
            self.accounts.setdefault(fields["owner"], AccountTotals())

    def _note_job(self, job: Job, event: Event) -> None:
        totals, fields = self.jobs[job.id], event.fields
        match event.name:
            case "Posted":
                self.accounts[job.builder].jobs.append(job.id)
            case "Funded":
                totals.left += fields["amount"]
            case "Closed":
                _refund_left(totals)
            case "CollateralSet":
                # Even in a closed job, the `Leased` or `Convicted` that comes next takes what this frees.
                more = fields["retained"] - self._retained.get(key := (job.id, fields["solver"]), 0)
                totals.left, totals.reserved = totals.left - more, totals.reserved + more
                self._retained[key] = fields["retained"]
            case "CollateralFreed":
                _restore(job, totals, _Held(self._retained.pop((job.id, fields["solver"]), 0), 0))
            case "Finished":
                totals.left, totals.reserved = totals.left - fields["keepPay"], totals.reserved + fields["keepPay"]
            case "KeeperPaid":
                self.accounts[fields["keeper"]].keeping += _spend(totals, _Held(fields["reward"], 0))
            case "KeepingEnded":
                _restore(job, totals, _Held(fields["refund"], 0))
            case "Enlisted":
                totals.verifiers[fields["verifier"]] = None
            case "Retired":
                self.accounts[fields["verifier"]].forfeited += fields["fine"]

    def _note_attempt(self, job: Job, attempt: Attempt, event: Event) -> None:
        totals, solver, fields = self.jobs[job.id], self.accounts[attempt.solver], event.fields
        if event.name in ("Leased", "Appealed"):
            totals.attempts.append(attempt)
            solver.attempts.append(attempt)
        match event.name:
            case "Leased":
                if attempt.amounts.price:
                    self._rates.append((job.id, job.collaterals[attempt.solver].rate))
                is_rerun = attempt.id.task in job.claimed_presence
                self._prices[attempt.id] = _reserve(totals, attempt.amounts.pay, is_rerun)
                self._fees[attempt.id] = _reserve(totals, attempt.amounts.audit_fee, is_rerun)
            case "Expired":
                _restore(job, totals, self._prices.pop(attempt.id))
                _restore(job, totals, self._fees.pop(attempt.id))
            case "Dropped" | "SetAside":
                _restore(job, totals, _Held(0, _spend(totals, self._prices.pop(attempt.id, _NOTHING))))
            case "Convicted":
                _restore(job, totals, self._prices.pop(attempt.id, _NOTHING))
                _restore(job, totals, _Held(0, fields["slashed"] // 4))
                solver.slashed += fields["slashed"]
            case "Reimbursed":
                own, repairs = self._prices[attempt.id]
                self._prices[attempt.id] = _Held(own - fields["amount"], repairs + fields["amount"])
                _restore(job, totals, _Held(fields["amount"], -fields["amount"]))
            case "Settled":
                self._note_settlement(job, attempt, fields["reward"])
            case "AuditClosed" if fields["paid"] == NOBODY:
                _restore(job, totals, self._fees.pop(attempt.id))
            case "AuditClosed":
                self._owed_fees[attempt.id] = fields["paid"]
            case "FeeSettled":
                verifier, fee = self.accounts[self._owed_fees.pop(attempt.id)], self._fees.pop(attempt.id)
                if fields["isPaid"]:
                    verifier.auditing += _spend(totals, fee)
                else:
                    _restore(job, totals, fee)
            case "Forfeited":
                solver.forfeited += fields["deposit"]
            case "AttesterConvicted":
                self.accounts[fields["verifier"]].slashed += fields["slashed"]

    def _note_settlement(self, job: Job, attempt: Attempt, reward: int) -> None:
        if attempt.id.is_appeal:
            return
        totals, pay = self.jobs[job.id], self._prices.pop(attempt.id, _NOTHING)
        totals.settled += attempt.stands
        totals.settled_by[attempt.solver] += 1
        if attempt.id not in self._owed_fees:
            # A claim that its seed spares may have had no draw, and so no `AuditClosed`.
            _restore(job, totals, self._fees.pop(attempt.id, _NOTHING))
        if reward:
            self.accounts[attempt.solver].solving += _spend(totals, pay)
        elif attempt.amounts.pay:
            totals.unpaid.add(attempt.id)
            _restore(job, totals, pay)

    def _note_dispute(self, state: Snapshot, dispute: Dispute, event: Event) -> None:
        challenger = self.accounts[dispute.challenger]
        if event.name == "Challenged":
            self.jobs[dispute.claim.job].disputes.append(dispute)
        elif event.name == "Rewarded":
            self.accounts[event.fields["finder"]].bounties += event.fields["bounty"]
        elif event.name == "Ended" and dispute.outcome in (Outcome.DEFENDER_RIGHT, Outcome.CHALLENGER_LATE):
            amounts = state.attempts[dispute.claim].amounts
            bond = bond_for(state.jobs[dispute.claim.job].terms, amounts.price, amounts.stake)
            challenger.forfeited += bond
            self.accounts[dispute.defender].bounties += bond // 2


def _reserve(totals: JobTotals, amount: int, is_rerun: bool) -> _Held:
    repairs = min(totals.repairs, amount) if is_rerun else 0
    totals.repairs -= repairs
    totals.left, totals.reserved = totals.left - (amount - repairs), totals.reserved + amount - repairs
    return _Held(amount - repairs, repairs)


def _restore(job: Job, totals: JobTotals, held: _Held) -> None:
    totals.reserved, totals.left = totals.reserved - held.own, totals.left + held.own
    totals.repairs += held.repairs
    if job.closed:
        _refund_left(totals)


def _refund_left(totals: JobTotals) -> None:
    """A closed job holds no escrow, and its repair fund is burned."""
    totals.refunded, totals.left, totals.repairs = totals.refunded + totals.left, 0, 0


def _spend(totals: JobTotals, held: _Held) -> int:
    totals.reserved, totals.spent = totals.reserved - held.own, totals.spent + held.own
    return held.own + held.repairs
