"""Solvers share out a tree's groups and shards, and each replays only the last merge."""

from dataclasses import replace

from assay.training.plans.plan_builder import PlanBuilder
from assay_node.decision_inputs import Conditions
from assay_node.risk_policy import Policy
from assay_node.task_selection import worth_replaying
from assay_node.worker_requests import Prepare, Solve
from assay_protocol.market_rules import offer_of
from helpers.in_process_market import Marketplace
from helpers.small_plans import VECTOR, program, vector

REAL = Policy(speculates=True, skips_leases=True)
LANES, GROUPS, SHARDS, LAST, ROUND = range(4), [4, 5], [6, 7], 8, 9


def recipe(plan_builder, function, inputs, work=1):
    made = plan_builder.recipe([(program(function, [VECTOR] * inputs), 1)])
    return replace(made, demand=replace(made.demand, work=work))


def tree(rounds):
    """Four lanes in two groups, two shards and a last merge. A lane could afford to compute every merge."""
    plan_builder = PlanBuilder()
    zeros = plan_builder.constant(vector(0, 0, 0, 0))
    train = recipe(plan_builder, lambda x, carry, aim, _: [[aim[0] - x[0] * 0.25], [carry[0] + 1.0]], 3, work=40)
    group = recipe(plan_builder, lambda a, b, _: [[a[0] + b[0]], [a[0] * b[0]]], 2)
    shard = recipe(plan_builder, lambda a, b, _: [[a[0] + b[0] * 2.0]], 2)
    last = recipe(plan_builder, lambda x, a, b, _: [[x[0] + a[0] - b[0]]], 3)
    merged, carries = None, [zeros] * 4
    for round_ in range(rounds):
        updates = []
        for lane in LANES:
            aim = plan_builder.constant(vector(round_, lane, 1, 2))
            update, carry = plan_builder.task(
                "lane", train, [merged.required(True) if merged else zeros, carries[lane], aim]
            )
            updates.append(update.optional(zeros.root))
            carries[lane] = carry.carried(zeros.root)
        means = [plan_builder.task("group", group, updates[at : at + 2], quorum=2) for at in (0, 2)]
        step = [plan_builder.task("shard", shard, [x.required() for x in each])[0] for each in zip(*means, strict=True)]
        inputs = [merged.required() if merged else zeros, *(each.required() for each in step)]
        (merged,) = plan_builder.task("last", last, inputs)
    return plan_builder, merged


def fetchers(market, nodes, task):
    """The nodes that fetched the inputs of a task's claim."""
    assignment = market.job.latest[task].assignment
    return [
        node.address
        for node in nodes
        if any(isinstance(x, Prepare | Solve) and x.task_inputs.assignment == assignment for x in node.workers.replies)
    ]


def test_one_solver_fetches_each_group_and_shard_and_every_lane_replays_the_last_merge(network, tmp_path):
    plan_builder, model = tree(rounds=2)
    market = Marketplace(network, tmp_path, plan_builder)
    nodes = [market.solver(policy=REAL) for _ in LANES]
    market.finish(market.verifier(), *nodes, until=market.has_claim(model.task))
    assert market.is_clean(model)
    solver_of = {task: each.solver for task, each in market.job.latest.items()}
    assert len({solver_of[each] for each in LANES}) == 4
    for first in (0, ROUND):
        for task in (first + each for each in (*GROUPS, *SHARDS)):
            assert fetchers(market, nodes, task) == [solver_of[task]]
        assert len({solver_of[first + each] for each in SHARDS}) == 2
    assert len(fetchers(market, nodes, LAST)) == 4


def test_a_merge_whose_solver_has_left_goes_to_the_next_in_turn_and_then_to_anyone(network, tmp_path):
    plan_builder, model = tree(rounds=1)
    market = Marketplace(network, tmp_path, plan_builder)
    verifier, nodes = market.verifier(), [market.solver(policy=REAL) for _ in LANES]
    market.finish(verifier, *nodes, until=lambda: all(market.has_claim(each)() for each in LANES))
    latest = market.job.latest
    early = min((latest[each] for each in LANES[2:]), key=lambda each: (each.claim.time, each.id))
    ready_at = max(latest[each].claim.time for each in LANES[2:])
    second = next(each for each in nodes if each.address == early.solver)
    outsider = market.solver(policy=REAL)
    market.finish(verifier, outsider, second, until=market.has_claim(GROUPS[1]))
    taken = market.job.latest[GROUPS[1]]
    assert taken.solver == second.address
    assert taken.claim.time > ready_at + 20
    market.finish(verifier, outsider, until=market.has_claim(model.task))
    assert market.is_clean(model)


def test_smaller_parents_do_not_crowd_out_the_replay_of_the_last_merge(network, tmp_path):
    plan_builder = PlanBuilder()
    made = [
        plan_builder.task(
            "parent", recipe(plan_builder, lambda x, _: [x], 1, work), [plan_builder.constant(vector(at, 0, 0, 0))]
        )[0]
        for at, work in enumerate([2, 2, 2, 8])
    ]
    plan_builder.task("lane", recipe(plan_builder, lambda *x: [x[0]], 4, 40), [each.required() for each in made])
    market = Marketplace(network, tmp_path, plan_builder)
    market.finish(market.verifier(), market.solver(), until=lambda: all(market.has_claim(x)() for x in range(4)))
    node = market.solver()
    view, _ = node.daemon.due_calls(market.state, False, Conditions(is_taking_work=False))
    offer = offer_of(market.job, market.plan.tasks[4], node.address)
    assert [each.id.task for each in worth_replaying(view, market.plan, offer)] == [3, 0]
