"""Decides what a whistleblower does. It has no stake and no seat, and replays what it likes, for the bounties."""

from collections.abc import Iterator

from assay_node.decision_inputs import OTHER_REFEREE, View
from assay_node.disputes import pursue_challenges
from assay_node.permissionless_calls import upkeep, withdrawal
from assay_node.profitability import UNPAID, bounty_pays
from assay_protocol.chain import Call
from assay_protocol.market_rules import live_subjects
from assay_verifier.spot_checks import watch


def decide(view: View) -> Iterator[Call]:
    state, share = view.state, view.policy.watched_share
    yield from pursue_challenges(view)
    live = {attempt.id.job for attempt in state.active() if live_subjects(state, attempt)}
    for job in (state.jobs[number] for number in sorted(live)):
        # It stakes nothing, so only the rules and the clock of a dispute matter to it.
        if job.terms.referee not in view.referees:
            view.declined[job.id] = OTHER_REFEREE
        elif objection := view.policy.trust.objection(job, view.private_gates):
            view.declined[job.id] = objection
        elif job.id in view.unwanted:
            view.declined[job.id] = view.unwanted[job.id]
        elif view.conditions.is_taking_work and job.funded > 0 and (plan := view.plan_of(job)):
            if bounty_pays(job, plan, view.conditions.gas_price):
                yield from watch(view, job, plan, share, share)
            else:
                view.declined[job.id] = UNPAID
    yield from upkeep(view, jobs=())
    # Its bonds come back as credits, and it needs them in hand for the next challenge.
    yield from withdrawal(view, is_expecting_more=False)
