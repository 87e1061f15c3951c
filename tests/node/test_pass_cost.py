"""A node's pass reads no more of a long job late in it than early, and never all of its plan."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from unittest.mock import Mock

import pytest

from assay.market import job_terms
from assay_node import solver, speculation
from assay_node.decision_inputs import Conditions, View
from assay_node.job_fetch import FetchJob, JobOutline
from assay_node.profitability import UNPAID
from assay_node.risk_policy import Policy
from assay_node.service.duties import duties_of
from assay_node.service.peers import wanted_peers
from assay_node.service.retention import files_to_keep
from assay_node.worker_requests import CheckJob
from assay_protocol.apply_events import apply
from assay_protocol.chain_types import Block
from assay_protocol.claims import ClaimId, Facts
from assay_protocol.contract_records import NOBODY, Attempt, Job, Seat
from assay_protocol.market_rules import open_tasks
from assay_protocol.plan import Plan
from assay_protocol.pruning import last_seconds
from assay_protocol.snapshot import Snapshot
from assay_verifier import verifier, whistleblower
from helpers.in_process_market import RATE, STAKE
from helpers.toy_problem import Toy, toy_plan

ME, OTHER = ("0x" + digit * 40 for digit in "12")
NOW, ROUND = 10**6, 3


@pytest.fixture(scope="module")
def plan_builder():
    return toy_plan(Toy([(4, 4)]), method="diloco", lanes=ROUND - 1, rounds=10**6, steps=1)[0]


def state_after(plan_builder, plan, tasks, is_seated, lanes=(), is_run=lambda task: True):
    """The job's rate has been raised, and all but its last two claims have settled."""
    terms = job_terms.draft_terms(plan_builder, plan, RATE, job_terms.FULL_REPLAY, 0)._replace(raises=1)
    job = Job(1, OTHER, terms._replace(deadline=NOW + 1), NOW - 1, "catalogue", 3 * RATE * plan.work)
    job.seats = {each: Seat(job.terms) for each in (OTHER, *[ME] * is_seated)}
    state = Snapshot(Block(1, bytes(32), NOW), jobs={1: job})
    job.lanes = list(lanes)
    for task in filter(is_run, plan.tasks[:tasks]):
        fields = {
            "claim": ClaimId(1, task.index, 1).packed,
            "solver": ME,
            "worker": ME,
            "time": NOW,
            "deadline": NOW,
            "recipe": task.recipe,
            "inputs": (),
            "presence": 0,
            "edges": (),
            "amounts": (task.work * RATE,),
            "facts": Facts(task.work).packed,
            "sequence": task.index + 1,
            "cid": b"",
            "checkpoints": (),
            "outputs": (bytes(32),) * task.outputs,
        }
        for name in ("Leased", "Claimed", "Settled")[: 3 if task.index < tasks - 2 else 2]:
            apply(state, type("Event", (), {"name": name, "fields": fields}))
    state.active()
    return state


@pytest.mark.parametrize("is_seated", [False, True])
@pytest.mark.parametrize("role", [solver, verifier, whistleblower], ids=lambda each: each.__name__)
def test_a_pass_reads_as_much_after_many_rounds_as_after_few(plan_builder, role, is_seated, monkeypatch):
    plan, reads = plan_builder.plan(), Counter()
    answers = {CheckJob: plan, FetchJob: JobOutline(1, plan.work, plan.tasks[0])}
    replies = Mock(has_failed=lambda _: False, was_requested=lambda _: False)
    replies.get = replies.peek = lambda request: answers.get(type(request))
    states = [state_after(plan_builder, replace(plan), ROUND * rounds + 2, is_seated) for rounds in (50, 100, 400)]

    def counted(name, real):
        def call(*arguments):
            reads[name] += 1
            assert reads[name] < 10**5
            return real(*arguments)

        return call

    monkeypatch.setattr(Attempt, "__getattribute__", counted("attempts", object.__getattribute__))
    monkeypatch.setattr(Plan, "leaf_of", counted("tasks", Plan.leaf_of))

    def reads_in_a_pass(state):
        reads.clear()
        # At this price a merge pays only together with its solver's other tasks.
        conditions, policy = Conditions(gas_price=Fraction(RATE, 500_000)), Policy(speculates=True, skips_leases=True)
        view = View(state, ME, ME, {NOBODY}, policy, replies, lambda: STAKE, b"secret", conditions=conditions)
        list(role.decide(view))
        assert view.shortlist == [state.jobs[1]]
        wanted_peers(view, {}, True), duties_of(state, ME), last_seconds(state, {1: NOW}, ME)
        assert files_to_keep(view).needed
        assert (state.jobs[1].is_complete, state.jobs[1].results) == (False, [])
        return dict(reads)

    # The first pass fills the plan's caches.
    _, early, late = map(reads_in_a_pass, states)
    assert early == late
    assert early["attempts"]


def test_the_rounds_that_a_federated_lane_sat_out_are_not_looked_at_again(plan_builder):
    plan, end = plan_builder.plan(), ROUND * 50
    state = state_after(plan_builder, plan, end, False, [Mock()] * (ROUND - 1), lambda task: task.index % ROUND)
    # The last merge has yet to settle.
    assert [each for each in open_tasks(state.jobs[1], plan) if each < end] == [end - ROUND]


def test_a_solver_that_runs_ahead_passes_over_a_task_that_gas_has_made_unpaid(plan_builder):
    plan = plan_builder.plan()
    state, conditions = state_after(plan_builder, plan, ROUND * 2, False), Conditions(gas_price=Fraction(RATE))
    view = View(state, ME, ME, {NOBODY}, Policy(), Mock(), lambda: STAKE, b"secret", conditions=conditions)
    assert not speculation._Speculation(view, state.jobs[1], plan, plan.tasks[ROUND * 2]).is_under_way()
    assert view.declined == {1: UNPAID}
