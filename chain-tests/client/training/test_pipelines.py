"""Pipelines on the contracts, with the nodes' own decisions."""

from dataclasses import replace
from fractions import Fraction
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import assay
from assay.devnet.cheats import roles
from assay.training.plans.local_runner import run_plan
from assay_engine.commitments import bundle_root
from assay_node import solver
from assay_node.profitability import lease_pays
from assay_node.replay_requests import IsServed, Rebuild
from assay_node.risk_policy import Policy
from assay_node.service.retention import files_to_keep
from assay_node.task_runner import ReplayInputs
from assay_node.worker_requests import CheckJob
from assay_protocol.contract_records import NOBODY, Outcome, Status
from assay_protocol.plan import Plan
from assay_protocol.pricing import solver_gas
from helpers.in_process_market import Marketplace, Withholding, honest
from helpers.small_plans import liar


@cache
def pipeline(width=8, **options):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, width))
    training = {"method": "swarm", "stages": 3, "rounds": 1, "steps": 2, "accumulation": 2} | options
    data = [torch.rand(16, 4)]
    return assay.compile_module(module, lambda net, x: net(x).square().mean(), data, assay.Training(**training))


class Forgetful(Withholding):
    """What is lost comes back once anyone adds it again, as a rerun does."""

    def __init__(self, real):
        super().__init__(real, lambda cid: cid in self.lost)
        self.lost, self.add, self.pinned = set(), self._add, lambda _: {}

    def _add(self, *arguments):
        self.lost.discard(cid := self._real.add(*arguments))
        return cid


def stages_of(market, node):
    attempts = (each for each in market.state.attempts.values() if each.solver == node.address)
    return {market.plan.pipeline_stages[each.id.task] for each in attempts}


def is_clean(market, job):
    clean = run_plan(job.plan_builder, honest(), job.model).root
    return market.job.is_complete and bundle_root(market.output(job.model)) == clean


@pytest.mark.parametrize("options", [{}, {"lanes": 2, "waves": 2, "rounds": 2}])
def test_nodes_read_each_tasks_stage_from_the_plan_alone(options):
    job = pipeline(**options)
    labelled = [int(each.partition("stage ")[2].split()[0]) for each in job.plan_builder.labels]
    assert list(job.plan.pipeline_stages) == labelled


def test_each_solver_keeps_to_one_stage_and_fetches_no_other(network, tmp_path):
    job = pipeline()
    market = Marketplace(network, tmp_path, job.plan_builder)
    verifier, solvers = market.verifier(), [market.solver() for _ in range(3)]
    market.run(verifier, *solvers, until=lambda: market.job.is_complete)

    assert is_clean(market, job)
    assert [stages_of(market, each) for each in solvers] == [{1}, {2}, {3}]
    for task in market.plan.tasks:
        weights = market.job.latest[task.index].assignment.inputs[0].hex()
        holders = [number + 1 for number, each in enumerate(solvers) if each.runner.store.file_store.touch(weights)]
        assert holders == [market.plan.pipeline_stages[task.index]]


@pytest.mark.full
def test_a_lie_in_a_middle_stage_convicts_that_solver_alone(network, tmp_path):
    job = pipeline()
    market = Marketplace(network, tmp_path, job.plan_builder)
    task = job.plan_builder.labels.index("round 1, step 1, stage 2 forward")
    step, _ = job.plan_builder.recipes[market.plan.tasks[task].recipe].stages[1]
    machine = liar(1, step.results[1][0].trace_reads[0], bit=22)
    first, last = (market.solver(policy=Policy(stage=each)) for each in (1, 3))
    verifier, cheat = market.verifier(), market.solver(machine, roles.once(solver.decide), policy=Policy(stage=2))
    market.run(verifier)
    # The next stage builds on the lie before anyone has looked at it.
    market.run(first, cheat, last, until=market.has_claim(task + 1))
    false, built = market.job.latest[task], market.job.latest[task + 1]
    market.run(cheat, verifier, until=lambda: market.state.attempts[false.id].status is Status.CONVICTED)
    heir = market.solver(policy=Policy(stage=2))
    market.finish(verifier, first, heir, last)

    (dispute,) = market.state.disputes.values()
    assert (dispute.claim, dispute.outcome) == (false.id, Outcome.DEFENDER_WRONG)
    assert set(market.job.convicted) == {cheat.address}
    assert cheat.net < 0 < min(first.net, heir.net, last.net)
    assert market.state.attempts[built.id].status is Status.SETTLED
    assert market.job.latest[task + 1].id != built.id
    assert is_clean(market, job)


@pytest.mark.full
@pytest.mark.parametrize("is_served", [True, False])
def test_a_stage_whose_solver_has_gone_passes_to_another(network, tmp_path, is_served):
    job = pipeline()
    market = Marketplace(network, tmp_path, job.plan_builder)
    blobs = Forgetful(market.blobs)
    verifier, (first, gone, last) = market.verifier(blobs=blobs), (market.solver(blobs=blobs) for _ in range(3))
    market.run(verifier)
    market.run(
        first, gone, last, until=market.has_claim(job.plan_builder.labels.index("round 1, step 1, stage 2 update"))
    )
    if not is_served:
        blobs.lost |= {each.claim.catalogue for each in market.job.latest.values() if each.solver == gone.address}
    market.finish(verifier, first, last)
    # A rerun serves the very same data, and only real workers would try again by themselves.
    for node in (first, last):
        node.workers.failures.clear()
    market.finish(verifier, first, last)

    assert is_clean(market, job)
    assert stages_of(market, first) | stages_of(market, last) == {1, 2, 3}
    assert not market.job.convicted
    assert min(first.net, last.net) > 0


@pytest.mark.full
def test_a_quicker_solver_takes_over_the_lane_that_a_slower_one_leaves_waiting(network, tmp_path):
    job = pipeline(lanes=2, steps=3, stages=2)
    market = Marketplace(network, tmp_path, job.plan_builder)
    in_second = {index for index, (_, lane) in enumerate(job.plan_builder.places) if lane == 1}
    verifier, front = market.verifier(), market.solver(policy=Policy(stage=1))
    slow = market.solver(decide=roles.taking(solver.decide, lambda _, x: x.index in in_second), policy=Policy(stage=2))
    quick = market.solver(policy=Policy(stage=2))
    market.run(verifier, front, slow, until=market.has_claim(min(in_second) + 1))
    started = market.state.now
    market.finish(verifier, front, quick, until=lambda: market.job.is_complete)

    assert is_clean(market, job)
    assert sum(each.solver == slow.address for each in market.job.latest.values()) == 1
    assert market.state.now - started < market.plan.tasks[0].duration_s / 4


@pytest.mark.full
def test_a_solver_that_keeps_to_a_stage_need_fit_no_other(network, tmp_path):
    job = pipeline(width=2000)
    market = Marketplace(network, tmp_path, job.plan_builder)
    needs = (
        job.plan_builder.recipes[x.recipe].demand.memory_bytes for x in job.plan.tasks if job.plan.is_for(1, x.index)
    )
    memory_bytes, verifier = max(needs), market.verifier()
    free, pinned = (market.solver(memory_bytes=memory_bytes, policy=Policy(stage=each)) for each in (None, 1))
    market.run(verifier, free, pinned)
    assert "bytes of memory" in str(free.workers.failures[CheckJob.of(market.job)])
    assert (stages_of(market, free), stages_of(market, pinned)) == (set(), {1})

    market.finish(verifier, market.solver(), until=market.has_claim(2))
    replay_inputs = ReplayInputs.of(market.state, market.job.latest[2])
    for request in (IsServed(replay_inputs, ()), Rebuild(replay_inputs.task_inputs)):
        with pytest.raises(assay.AssayError, match="bytes of memory"):
            request.execute(pinned.runner)


def lone_terms(**terms):
    """Each task takes a lease, and has a round of the beacon to itself."""
    return SimpleNamespace(gate="a gate", draw_period_s=0, speed=1, tasks=1, **terms)


def test_a_newcomer_takes_a_cheap_update_on_credit_only_if_a_task_follows_that_pays():
    job = pipeline()
    tasks = [
        replace(each, work=1 if "update" in job.plan_builder.labels[each.index] else 10) for each in job.plan.tasks
    ]
    terms = lone_terms(rate=solver_gas(0, 0) // 3, audit_rate=0)
    plan, draft = Plan(tuple(tasks)), SimpleNamespace(terms=terms, latest={})
    first, last = (tasks[job.plan_builder.labels.index(f"round 1, step {each}, stage 2 update")] for each in (1, 2))
    assert [lease_pays(draft, plan, each, NOBODY, Fraction(1)) for each in (first, last)] == [True, False]
    draft.latest = {0: SimpleNamespace(id=SimpleNamespace(task=0), solver=NOBODY, stands=True)}
    assert not lease_pays(draft, Plan((replace(tasks[0], work=1), *tasks[1:])), first, NOBODY, Fraction(1))


@pytest.mark.parametrize(("audit_rate", "pays"), [(1000, True), (10_000, False)])
def test_a_task_that_barely_pays_does_not_if_every_draw_picks_it(audit_rate, pays):
    task = replace(pipeline().plan.tasks[0], work=1, inputs=())
    draft = SimpleNamespace(terms=lone_terms(rate=solver_gas(0, 0) + 40_000, audit_rate=audit_rate), latest={})
    assert lease_pays(draft, Plan((task,)), task, NOBODY, Fraction(1)) == pays


@pytest.mark.full
def test_a_piece_that_was_paid_to_be_kept_is_kept_though_its_job_never_ends(network, tmp_path):
    job = pipeline(steps=1)
    market = Marketplace(network, tmp_path, job.plan_builder, keep_s=10**6)
    made, needed = job.model.outputs[0].task, []

    def decide(view):
        yield from solver.decide(view)
        needed[:] = files_to_keep(view).needed

    node = market.solver(decide=roles.taking(decide, lambda _, task: task.index <= made))
    market.finish(market.verifier(), node, until=lambda: made in market.job.latest and not market.state.unsettled())
    market.run(node)
    assert not market.job.is_complete
    assert market.job.latest[made].claim.result.outputs[0].hex() in needed
