"""Works out a job's terms, price and escrow, and has the basic calls that publish and post its plan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from eth_account.signers.local import LocalAccount

from assay.chain.reads import emitted
from assay.config.job_file import DEFAULT_REPLAYED_SHARE, DEFAULT_VERIFIERS
from assay.training.plans.deadlines import LEAST_WINDOW_S, clock_for, window_for
from assay.training.plans.plan_builder import Output, PlanBuilder
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle
from assay_node.risk_policy import Policy
from assay_node.task_runner import encoded_bytes
from assay_protocol.chain import Call, Chain
from assay_protocol.contract_records import BASIS_POINTS, NOBODY, Attempt, JobTerms
from assay_protocol.ipfs import Cid
from assay_protocol.market_rules import counted_costs
from assay_protocol.plan import Plan
from assay_protocol.privacy import PRIVATE_PREFIX
from assay_protocol.store import BUNDLE, PLAN, PROGRAM, Store
from assay_protocol.task import Task

_LEAST_JOB_S = 30 * 24 * 3600
_AUDIT_SEGMENTS = 16
_LONGEST_DRAW_PERIOD_S = 3600


@dataclass(frozen=True)
class AuditSettings:
    """How much checking a builder buys."""

    share: float = DEFAULT_REPLAYED_SHARE
    """The chance that any one segment is replayed. At 1, all of them are."""
    verifiers: int = DEFAULT_VERIFIERS

    def audits(self, segments: int) -> tuple[int, int]:
        """The audit rate in basis points and the segments in an audit, for a plan whose longest task has `segments`.

        Few, large audits cost the least gas, and a cheat's best odds are the same. Only a long task is sampled, so
        that no one audit holds up its claim for long.
        """
        sampled = max(min(segments, _AUDIT_SEGMENTS), math.ceil(segments * self.share))
        return min(math.ceil(round(BASIS_POINTS * self.share * segments / sampled, 6)), BASIS_POINTS), sampled


FULL_REPLAY = AuditSettings(share=1, verifiers=1)


def terms_for(
    chain: Chain, plan_builder: PlanBuilder, plan: Plan, rate: int, audit_settings: AuditSettings, keep_s: int = 0
) -> JobTerms:
    draft = draft_terms(plan_builder, plan, rate, audit_settings, keep_s, chain.read(Call("Market", "minPeriod")))
    return draft._replace(referee=chain.deployment.address("Referee"), deadline=chain.block().time + draft.deadline)


def draft_terms(
    plan_builder: PlanBuilder, plan: Plan, rate: int, audit_settings: AuditSettings, keep_s: int, min_period_s: int = 0
) -> JobTerms:
    """Returns the terms that need no chain. They name no referee, and the deadline is counted from the post."""
    audit_rate, audit_segments = audit_settings.audits(max(leaf.segments for leaf in plan.leaves))
    demands, hardware = plan_builder.demands, plan_builder.hardware
    period_s = max(min_period_s, window_for(demands, hardware))
    return JobTerms(
        plan=plan.root,
        referee=NOBODY,
        rate=rate,
        gate=NOBODY,
        tasks=len(plan.tasks),
        deadline=lifetime_for(period_s, len(plan.tasks)),
        audit_rate=audit_rate,
        audit_segments=audit_segments,
        min_verifiers=audit_settings.verifiers,
        verifier_stake=rate * plan.peak.exposure,
        window_s=period_s,
        raises=0,
        equity=0,
        clock_s=max(min_period_s, clock_for(demands, hardware)),
        audit_time_s=period_s,
        bond=0,
        keep_s=keep_s,
        results=len(plan.tasks) - min(plan.results),
        head=plan.rule.head,
        period=plan.rule.period,
        repeats=plan.rule.repeats,
        # Where every claim is audited, the beacon's gas is small beside the audits', and waiting would save little.
        draw_period_s=0 if audit_rate == BASIS_POINTS else min(period_s // 2, _LONGEST_DRAW_PERIOD_S),
        redo_tasks=plan_builder.redo_tasks,
        speed=math.ceil(hardware.speed),
        bandwidth=math.ceil(hardware.bandwidth),
    )


def lifetime_for(period_s: int, tasks: int) -> int:
    """Returns the seconds from a job's post to its deadline."""
    return min(max(_LEAST_JOB_S, 4 * period_s * tasks), Policy().longest_job_s - LEAST_WINDOW_S)


def price_of(plan: Plan, terms: JobTerms) -> int:
    return sum(counted_costs(plan.counted, terms.rate, terms.audit_segments, terms.equity)) + terms.keep_pay


def escrow_for(
    counted: Sequence[tuple[Task, int]], rate: int, audit_rate: int, audit_segments: int, equity: int = 0
) -> int:
    """Twice the likely cost, as a reserve for reruns, and never less than all the leases could reserve at once."""
    pay, fees = counted_costs(counted, rate, audit_segments, equity)
    return max(pay + fees, 2 * (pay + fees * audit_rate // BASIS_POINTS))


def publish(store: Store, plan_builder: PlanBuilder, plan: Plan, others: Sequence[Root] = ()) -> Cid:
    """Puts the plan, its programs and its data on IPFS, and returns their catalogue. `others` are stored already."""
    roots = [*others, store.put(PLAN, plan)]
    roots += [store.put(PROGRAM, program) for program in plan_builder.programs.values()]
    roots += [store.put(BUNDLE, bundle) for bundle in plan_builder.constants.values()]
    return Cid((PRIVATE_PREFIX if store.scope else "") + store.publish(roots))


def post_call(terms: JobTerms, escrow: int, catalogue: str) -> Call:
    return Call("Market", "post", (terms, escrow, catalogue.encode()))


def post(chain: Chain, builder: LocalAccount, terms: JobTerms, escrow: int, catalogue: Cid) -> int:
    """Sends the post alone, with no checks, for the demo, benchmarks and tests. Returns the job's number."""
    receipt = chain.send(builder, post_call(terms, escrow, catalogue))
    return int(emitted(chain, receipt, "Posted")["job"])


def fetch(store: Store, plan_builder: PlanBuilder, attempt: Attempt, output: int) -> tuple[Bundle, Root]:
    """Fetches an output of a claim, checked against the root on chain."""
    root, specs = attempt.claim.result.outputs[output], plan_builder.specs_of(Output(attempt.id.task, output))
    return store.get(BUNDLE, root, attempt.claim.catalogue, encoded_bytes((specs,))), root
