"""Decides what a solver or a verifier does as a keeper: it takes a place, holds the results, and answers checks."""

from collections.abc import Iterator

from assay_engine.merkle import Root
from assay_node.decision_inputs import View
from assay_node.keeping_requests import HoldFiles, HoldResults, LayoutSource, ProveChunk, ReadLayout, SettledClaim
from assay_node.permissionless_calls import GRACE_S, bring_round
from assay_protocol.chain import Call
from assay_protocol.claims import Address
from assay_protocol.contract_records import NOBODY, Job, Status
from assay_protocol.ipfs import Cid
from assay_protocol.keeping import PLACES, Keeping, seed_for
from assay_protocol.layout import Layout, Proof
from assay_protocol.pricing import keeper_gas, keeping_work

# Nodes take a place in turn, the likeliest winners first, as a place that is lost again has cost its gas.
_TURN_S, _OUTSIDERS_TURNS = 60, 16


def keep(view: View) -> Iterator[Call]:
    for job in view.state.jobs.values():
        if not job.terms.keep_pay or job.is_locked:
            continue
        if job.keeping is None:
            _prepare(view, job)
        elif not job.keeping.has_ended:
            yield from _keep(view, job, job.keeping)


def sources(view: View) -> Iterator[tuple[Address, Address]]:
    """Yields the owners, with their workers where known, from whom this node may have to fetch results to keep."""
    for job in view.state.jobs.values():
        keeping = job.keeping
        if (
            keeping
            and not keeping.has_ended
            and (my_place(view, keeping) is not None or _would_join(view, job, keeping))
        ):
            yield from holders_of(job)


def holders_of(job: Job) -> Iterator[tuple[Address, Address]]:
    """Yields those who may have a finished job's results, its keepers first."""
    if job.keeping:
        keepers = [each.owner for each in job.keeping.places.values()]
        yield from ((each, NOBODY) for each in keepers)
        yield from ((each.solver, each.worker) for each in job.results)
        yield from ((each, NOBODY) for each in job.keeping.seats)


def my_place(view: View, keeping: Keeping) -> int | None:
    held = keeping.held(view.state.now, view.seeds.schedule)
    return next((index for index, each in held.items() if each.owner == view.me), None)


def _prepare(view: View, job: Job) -> None:
    """Only the builder has the layout and the files, and it may have gone by the time that the job finishes."""
    layout = view.replies.get(ReadLayout(LayoutSource.of(job))) if job.id in view.joined_jobs else None
    if layout and view.me in job.seats and _pays_for_bytes(job, layout, job.terms.keep_pay):
        view.replies.get(HoldFiles(LayoutSource.of(job)))


def _keep(view: View, job: Job, keeping: Keeping) -> Iterator[Call]:
    if (index := my_place(view, keeping)) is not None:
        yield from _answer(view, job, keeping, index)
    elif _would_join(view, job, keeping):
        yield from _join(view, job, keeping)
    if view.me not in (owner for owner, _ in holders_of(job)):
        return
    # A place may open at any check, and the keeping ends after the last.
    beacon, now = view.seeds.schedule, view.state.now
    deadlines = [keeping.deadline_of(each.check, beacon) for each in keeping.held(now, beacon).values()]
    view.is_past(min(deadlines, default=keeping.until))
    if keeping.is_over(now, beacon) and not view.conditions.is_short_of_gas:
        yield Call("Keeping", "end", (job.id,))


def _answer(view: View, job: Job, keeping: Keeping, index: int) -> Iterator[Call]:
    check = keeping.places[index].check
    if not (layout := view.replies.get(ReadLayout(LayoutSource.of(job)))):
        return
    number = keeping.round_of(check, view.seeds.schedule)
    if view.is_past(view.seeds.schedule.time_of(number) - 1):
        yield from bring_round(view, number)
        if proof := _proof(view, job, layout, number):
            yield Call("Keeping", "prove", (job.id, index, proof))
    _hold(view, job, layout, check)


def _would_join(view: View, job: Job, keeping: Keeping) -> bool:
    now, conditions = view.state.now, view.conditions
    if now >= keeping.until or not conditions.is_taking_work or job.id in view.unwanted:
        return False
    held = keeping.held(now, view.seeds.schedule).values()
    if len(held) == PLACES and all(now > each.contested_until for each in held):
        return False
    if view.policy.trust.objection(job, view.private_gates) or view.policy.objection(job):
        return False
    if job.privacy and not job.privacy.may_work(view.me):
        return False
    contact = view.state.accounts.contacts.get(view.me, {}).get(view.worker)
    if conditions.linked is not None and not (contact and contact.ipfs):
        # Nobody could dial it to download the model.
        return False
    pay = keeping.pay * (keeping.until - now) // (PLACES * keeping.period_s)
    return pay > keeper_gas(keeping.checks - keeping.check_at(now)) * conditions.gas_price


def _join(view: View, job: Job, keeping: Keeping) -> Iterator[Call]:
    layout = view.replies.get(ReadLayout(LayoutSource.of(job)))
    if layout is None or not _pays_for_bytes(job, layout, keeping.pay) or not _has_settled(job, layout):
        return
    check, beacon = keeping.check_at(view.state.now), view.seeds.schedule
    number = keeping.round_of(check, beacon)
    held = keeping.held(view.state.now, beacon)
    missed = (keeping.deadline_of(each.check, beacon) for index, each in keeping.places.items() if index not in held)
    opens_at = max([beacon.time_of(number), *missed])
    is_seated = view.me in keeping.seats
    if not view.is_past(opens_at - 1 + (0 if is_seated else _outsiders_wait_s(view, job))):
        return
    if not any(published := view.seeds.seed_of(number)):
        yield from bring_round(view, number)
        return

    def score_of(owner: Address, stake: int) -> int:
        return keeping.score_of(owner, stake, seed_for(published, job.id, owner))

    score = score_of(view.me, view.stake())
    contested = (each for each in held.values() if view.state.now <= each.contested_until)
    if len(held) == PLACES and all(score <= each.score for each in contested):
        return
    waiting = keeping.seats.keys() - {view.me, *(each.owner for each in held.values())}
    ahead = sum(score_of(each, keeping.seats[each].weight) > score for each in waiting)
    if is_seated and not view.is_past(opens_at - 1 + _TURN_S * max(ahead + len(held) + 1 - PLACES, 0)):
        return
    if (catalogue := _hold(view, job, layout, check + 1)) and (proof := _proof(view, job, layout, number)):
        seat = keeping.seats[view.me].number if is_seated else 0
        yield Call("Keeping", "join", (job.id, view.me, seat, proof, catalogue.encode()))


def _outsiders_wait_s(view: View, job: Job) -> int:
    return GRACE_S + _TURN_S * (view.salt("keeping", job.id)[0] % _OUTSIDERS_TURNS)


def _pays_for_bytes(job: Job, layout: Layout, pay: int) -> bool:
    return pay >= PLACES * job.terms.rate * keeping_work(layout.size_bytes, job.terms.keep_s)


def _has_settled(job: Job, layout: Layout) -> bool:
    """A stranger's layout may name outputs that never were."""
    settled = {each.id.task: each for each in job.results if each.status is Status.SETTLED}
    return all(x.task in settled and x.output < len(settled[x.task].claim.result.outputs) for x in layout.outputs)


def _hold(view: View, job: Job, layout: Layout, check: int) -> Cid | None:
    return view.replies.get(HoldResults(LayoutSource.of(job), _claims(job, layout), job.keepers_catalogues, check))


def _proof(view: View, job: Job, layout: Layout, number: int) -> Proof | None:
    if not any(published := view.seeds.seed_of(number)):
        return None
    seed, is_gated = seed_for(published, job.id, view.me), job.terms.gate != NOBODY
    request = ProveChunk(LayoutSource.of(job), _claims(job, layout), job.keepers_catalogues, seed, is_gated)
    return view.replies.get(request)


def _claims(job: Job, layout: Layout) -> tuple[SettledClaim, ...]:
    attempts = {each.task: job.latest[each.task] for each in layout.outputs}
    return tuple(SettledClaim(task, tuple(map(Root, x.shown)), x.claim.catalogue) for task, x in attempts.items())
