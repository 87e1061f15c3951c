"""Runs every training method on the contracts and nodes, which know none of them."""

import pytest

from assay.config.method_defaults import UNSPLIT
from assay.devnet.cheats import roles
from assay.training.plans.absent_inputs import absences_in
from assay.training.plans.local_runner import run_plan
from assay_node import solver
from assay_protocol import calls
from assay_protocol.contract_records import Outcome, Status
from assay_protocol.market_rules import offer_of
from helpers.in_process_market import Marketplace, honest
from helpers.small_plans import liar
from helpers.toy_problem import Toy, toy_plan

SETTINGS = {name: {"method": name} for name in UNSPLIT} | {
    "diloco": {"bits": 4, "optimiser": "muon"},
    "demo": {"method": "demo", "bits": 1, "top_k": 4},
    "sparseloco": {"method": "sparseloco", "optimiser": "adamw"},
    "powersgd": {"method": "powersgd", "rank": 2},
}
# The quickest with a packed update.
IN_CI = ("sparseloco",)
each_method = pytest.mark.parametrize(
    "method", [pytest.param(name, marks=[] if name in IN_CI else pytest.mark.full) for name in UNSPLIT]
)


def plan(method, **options):
    is_long = method in ("ddp", "powersgd", "demo")
    small = {"lanes": 2, "rounds": 2, "steps": 1 if is_long else 2}
    return toy_plan(Toy([(16, 12)]), screened=True, **small | SETTINGS[method] | options)[:2]


def model_root(market, outcome):
    return market.job.latest[outcome.model.task].claim.result.outputs[outcome.model.number]


def cheat_in(market, task):
    """It flips a bit in the last value that its last program works out for its first output."""
    stages = market.plan_builder.recipes[market.plan.tasks[task].recipe].stages
    last, _ = stages[-1]
    instruction = max((index for each in last.results[0] for index in each.trace_reads), default=len(last.body))
    machine = liar(sum(steps for _, steps in stages) - 1, instruction, bit=6)
    return market.solver(machine, roles.once(roles.taking(solver.decide, lambda _, each: each.index == task)))


@each_method
@pytest.mark.parametrize("part", ["compressor", "merge"])
def test_a_lie_is_convicted_and_the_network_reaches_the_root_of_one_machine(network, tmp_path, method, part):
    plan_builder, outcome = plan(method)
    market = Marketplace(network, tmp_path, plan_builder)
    task = outcome.updates[0].task if part == "compressor" else outcome.model.task
    verifier, cheat = market.verifier(), cheat_in(market, task)
    others = market.solver(decide=roles.taking(solver.decide, lambda _, each: each.index < task))
    market.finish(verifier, others, cheat, until=market.has_claim(task))
    false = market.job.latest[task]
    market.run(cheat, verifier, until=lambda: market.state.attempts[false.id].status is Status.CONVICTED)
    heir = market.solver(account=others.account)
    market.finish(verifier, heir)

    (dispute,) = market.state.disputes.values()
    assert (dispute.claim, dispute.outcome) == (false.id, Outcome.DEFENDER_WRONG)
    assert cheat.net < 0 < verifier.net
    assert market.job.is_complete
    assert model_root(market, outcome) == run_plan(plan_builder, honest(), outcome.model).root


@pytest.mark.parametrize("method", ["diloco", pytest.param("streaming-diloco", marks=pytest.mark.full)])
def test_a_job_whose_rounds_repeat_by_a_rule_reaches_the_root_of_one_machine(network, tmp_path, method):
    plan_builder, outcome = plan(method, rounds=6)
    market = Marketplace(network, tmp_path, plan_builder)
    assert (market.terms.repeats, market.terms.tasks) == (3, 2 * len(market.plan.leaves))
    market.finish(market.verifier(), market.solver(), market.solver())

    assert [each.status for each in market.state.attempts.values()] == [Status.SETTLED] * market.terms.tasks
    assert market.job.is_finished
    assert model_root(market, outcome) == run_plan(plan_builder, honest(), outcome.model).root


def test_a_lie_in_a_repeat_is_convicted_like_any_other(network, tmp_path):
    plan_builder, outcome = plan("diloco", rounds=5)
    market = Marketplace(network, tmp_path, plan_builder)
    task = plan_builder.labels.index("round 3, lane 1")
    assert market.plan.rule.repeat_of(task) == 1
    verifier, cheat = market.verifier(), cheat_in(market, task)
    others = market.solver(decide=roles.taking(solver.decide, lambda _, each: each.index < task))
    market.finish(verifier, others, cheat, until=market.has_claim(task))
    false = market.job.latest[task]
    market.run(cheat, verifier, until=lambda: market.state.attempts[false.id].status is Status.CONVICTED)
    market.finish(verifier, market.solver(account=others.account))

    (dispute,) = market.state.disputes.values()
    assert (dispute.claim, dispute.outcome) == (false.id, Outcome.DEFENDER_WRONG)
    assert model_root(market, outcome) == run_plan(plan_builder, honest(), outcome.model).root


def test_a_slow_lane_holds_nobody_up_and_its_run_can_be_repeated(network, tmp_path):
    plan_builder, outcome = plan("async-diloco", rounds=3, speeds=[2, 1])
    market = Marketplace(network, tmp_path, plan_builder)
    in_slow_lane = {index for index, (_, lane) in enumerate(plan_builder.places) if lane == 1}
    slow = market.solver(decide=roles.taking(solver.decide, lambda _, task: task.index in in_slow_lane))
    fast = market.solver(decide=roles.taking(solver.decide, lambda _, task: task.index not in in_slow_lane))
    verifier = market.verifier()
    market.run(verifier)
    slow.send(
        calls.lease(market.number, market.plan, offer_of(market.job, market.plan.tasks[1], slow.address), slow.address)
    )

    # Its first update misses its own merge, and reaches the next. Then it does nothing until the model is trained.
    started = market.state.now
    market.finish(fast, verifier, until=market.has_claim(2))
    market.run(slow, until=market.has_claim(1))
    market.finish(fast, verifier, until=market.has_claim(outcome.model.task))
    assert market.state.now - started < market.plan.tasks[1].duration_s / 2

    absences = absences_in(market.job)
    lacking = ["round 1, merge", "round 2, merge", "round 3, merge", "round 3, late merge"]
    assert [plan_builder.labels[task] for task in absences] == lacking
    assert model_root(market, outcome) == run_plan(plan_builder, honest(), outcome.model, absences=absences).root
    assert model_root(market, outcome) != run_plan(plan_builder, honest(), outcome.model).root
