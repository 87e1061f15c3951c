"""A solver that computes a task before it holds the lease."""

from dataclasses import replace
from unittest.mock import Mock

from assay_node import speculation
from assay_node.decision_inputs import Conditions
from assay_node.risk_policy import Policy
from assay_node.worker_requests import Solve
from assay_protocol.plan import Plan
from helpers.in_process_market import Marketplace
from helpers.small_plans import lanes_and_merges


def test_a_solver_that_runs_ahead_computes_each_task_once_and_before_its_lease(network, tmp_path):
    plan_builder, model = lanes_and_merges(rounds=2)
    # Merges are foreseen only where they are cheap beside a lane's task.
    plan_builder.tasks[:] = [each if each.quorum else replace(each, work=8) for each in plan_builder.tasks]
    market, early = Marketplace(network, tmp_path, plan_builder), set()
    nodes = [market.solver(policy=Policy(speculates=True)) for _ in range(2)]

    def solved():
        return [q.task_inputs.assignment for each in nodes for q in each.workers.replies if isinstance(q, Solve)]

    def note():
        early.update(set(solved()) - {each.assignment for each in market.state.attempts.values()})

    market.finish(market.verifier(), *nodes, until=note)
    assert market.is_clean(model)
    lanes = [each.assignment for task, each in market.job.latest.items() if not market.plan.tasks[task].quorum]
    assert [solved().count(each) for each in lanes] == [1] * 4
    assert early >= set(lanes[2:])


def test_running_ahead_looks_at_each_task_of_a_tangled_plan_once(network, tmp_path, monkeypatch):
    market = Marketplace(network, tmp_path, lanes_and_merges(rounds=2)[0])
    node = market.solver(policy=Policy(speculates=True))
    view, _ = node.daemon.due_calls(market.state, True, Conditions())
    merge, width = market.plan.tasks[2], 16
    layers = [range(each * width, (each + 1) * width) for each in range(6)]
    tasks = [
        replace(merge, index=index, inputs=tuple(replace(merge.inputs[1], source=each) for each in above))
        for above, layer in zip([(), *layers], layers, strict=False)
        for index in layer
    ]
    monkeypatch.setattr(speculation, "offer_of", looks := Mock(return_value=None))
    goal = replace(tasks[-1], work=10**9)
    assert not speculation._Speculation(view, market.job, Plan(tuple(tasks)), goal).is_under_way()
    assert looks.call_count == width + 1
