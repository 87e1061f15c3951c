"""Shares a round's merges out among solvers. A merge needs no lease, so without turns each would do all of them."""

from assay_node.decision_inputs import View
from assay_node.profitability import CHEAP_SHARE
from assay_node.task_selection import parents_of
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job
from assay_protocol.hardware import Hardware
from assay_protocol.market_rules import Offer
from assay_protocol.plan import Plan
from assay_protocol.task import Need

LONGEST_TURN_S = 300
_LEAST_TURN_S = 20
# After this many solvers have each had a turn, a merge is anyone's.
_TURNS = 2


def turns_ahead(view: View, plan: Plan, offer: Offer) -> int:
    """How many solvers have a turn at the task before this one does."""
    queue = [each for each in dict.fromkeys(_mergers(plan, offer)) if each not in view.conditions.absent][:_TURNS]
    return queue.index(view.worker) if view.worker in queue else len(queue)


def is_anothers_turn(view: View, job: Job, plan: Plan, offer: Offer) -> bool:
    if not (ahead := turns_ahead(view, plan, offer)):
        return False
    # A turn must cover the fetching of the updates, and a job with longer rounds can afford larger ones.
    round_s = plan.peak.work / Hardware(job.terms.speed).paced.speed
    turn_s = min(max(_LEAST_TURN_S, int(round_s * CHEAP_SHARE)), LONGEST_TURN_S)
    ready_at = max(offer.opens_at, *(each.claim.time for each in parents_of(offer)))
    return not view.is_past(ready_at + ahead * turn_s)


def _mergers(plan: Plan, offer: Offer) -> list[Address]:
    """The workers that made a merge's inputs, in the order of their turns. Any other task has none."""
    pairs = zip(offer.task.inputs, offer.parents, strict=True)
    if lanes := [parent for wanted, parent in pairs if parent and wanted.need is Need.OPTIONAL]:
        # The solver of the lane that was claimed last is surely there.
        return [each.worker for each in sorted(lanes, key=lambda each: (each.claim.time, each.id), reverse=True)]
    parents = parents_of(offer)
    tasks = [offer.task.index, *(each.id.task for each in parents)]
    is_in_lane = any(each in plan.successors or plan.leaf_of(each).carrier is not None for each in tasks)
    if not parents or is_in_lane or offer.task.work > plan.peak.work * CHEAP_SHARE:
        return []
    # A round's shards have the same parents and consecutive numbers, so each goes first to another group's solver.
    first = offer.task.index % len(parents)
    return [each.worker for each in (*parents[first:], *parents[:first])]
