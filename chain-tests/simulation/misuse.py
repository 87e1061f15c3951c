"""Calls that no honest node makes. The cast and the coalition share them."""

from assay.devnet.cheats.roles import NOWHERE
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import Status
from assay_protocol.market_rules import offer_of, stale_inputs
from assay_protocol.standings import awaits_appeal


def doubling(job):
    return Call("Market", "raise", (job.id, 2 * job.terms.rate, 0))


def is_built_on(view, attempt):
    return any(edge.parent == attempt.id for each in view.state.unsettled() for edge in each.edges)


def forfeiting(view, job):
    """Forfeits every claim of a convicted solver, even if others' work needs it."""
    claims = (each for each in view.state.unsettled() if each.status is Status.CLAIMED)
    if unbacked := [each for each in claims if view.state.jobs[job].is_convicted(each.solver)]:
        yield calls.forfeit(*unbacked)


def _appealable(state):
    return [state.attempts[each] for each in state.convictions if awaits_appeal(state.last_appeal(each))]


def appealing(view, is_wanted, is_served):
    for attempt in filter(is_wanted, _appealable(view.state)):
        if not view.state.jobs[attempt.id.job].is_convicted(view.me):
            yield calls.appeal(attempt.id, view.me, attempt.claim.catalogue if is_served else NOWHERE)


def affirming(view):
    """Tries at once, and at each turn up to the first second that is allowed."""
    for attempt in _appealable(view.state):
        view.is_past(attempt.appealable_until)
        yield calls.affirm(attempt.id)


def settling_out_of_order(view, solver):
    """Tries to clear and to settle the solver's last claim that has outlasted its window."""
    claims = [each for each in view.state.unsettled() if each.solver == solver and each.status is Status.CLAIMED]
    if overdue := [each for each in claims[1:] if view.is_past(each.deadline)]:
        yield calls.settle(overdue[-1])
        if overdue[-1].facts.sequence in view.state.jobs[overdue[-1].id.job].collaterals[solver].uncleared:
            yield calls.clear(overdue[-1])


def stale_offer(view, job, task):
    """What a lane's holder could claim on a merge that has gone stale, if there is one."""
    stale = stale_inputs(view.state, job, task) if task.index not in job.latest else None
    offer = stale and offer_of(job, task, view.me, stale=stale)
    is_holder = offer and offer.carrier and offer.carrier.solver == view.me and not job.is_convicted(view.me)
    return offer if is_holder else None
