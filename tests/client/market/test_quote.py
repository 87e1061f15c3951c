"""A quote's time, stakes, nodes and parts, and the finish time of a job that is under way."""

from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import pytest

from assay.cli.reports import quote_lines
from assay.config.job_file import load_job
from assay.data.sources import check_sources
from assay.market import job_terms
from assay.market.announced_nodes import announced_nodes
from assay.market.job_time import finish_time, timetable, timetable_of
from assay.market.network_view import MarketConditions
from assay.market.prepared_job import prepare_job
from assay.market.quote import BUILDER_GAS, quote_for
from assay.util.amounts import TOKEN, as_amount
from assay_engine.validation import signature_bytes
from assay_node.profitability import task_gas
from assay_protocol.chain_types import Block
from assay_protocol.contract_records import Job
from assay_protocol.hardware import Hardware
from assay_protocol.market_rules import costs_of, deposit_for
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import Plan
from assay_protocol.pricing import LEASE_GAS, ROUND_GAS, keeping_work
from assay_protocol.snapshot import Accounts, Snapshot
from helpers.tiny_jobs import write_job

LANES, ROUNDS, RICH, POSTED = 3, 30, 10**9 * TOKEN, 10**6


def prepared_of(folder, more="", **training):
    path = write_job(folder, **{"lanes": LANES, "rounds": ROUNDS, "steps": 400} | training)
    path.write_text(path.read_text() + more)
    job = load_job(path)
    return prepare_job(job, check_sources(job), job_terms.AuditSettings(verifiers=1), lambda _: None)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepared_of(tmp_path_factory.mktemp("job"), "[hardware]\nspeed = 2\nbandwidth = 50\n")


def accounts_of(*nodes):
    """Each is a stake and a contact."""
    keys = [f"0x{number + 1:040x}" for number in range(len(nodes))]
    contacts = {key: {key: contact} for key, (_, contact) in zip(keys, nodes, strict=True)}
    return Accounts(staked={key: stake for key, (stake, _) in zip(keys, nodes, strict=True)}, contacts=contacts)


def node(speed=2, bandwidth=100, stake=RICH, verifies=False):
    return stake, Contact(speed=speed, bandwidth=bandwidth, product_percent=67, verifies=verifies)


def quote_on(prepared, *nodes):
    return quote_for(prepared, MarketConditions(nodes=announced_nodes(accounts_of(*nodes))))


def by_work(task, hardware, _):
    return task.work / hardware.speed


@pytest.mark.parametrize(("speeds", "turns_s"), [((1, 1, 1), 1), ((1,), 3), ((1, 1), 2), ((4, 2, 4), 1 / 2)])
def test_a_round_lasts_as_long_as_its_slowest_solvers_lanes(prepared, speeds, turns_s):
    plan = prepared.plan
    table = timetable(plan, [Hardware(x) for x in speeds], lambda x, on, _: 0 if x.quorum else by_work(x, on, _))
    assert table.seconds == pytest.approx(ROUNDS * turns_s * plan.leaves[0].work)


def test_a_plans_sample_gives_the_times_of_all_its_tasks(prepared):
    plan, pool = prepared.plan, [Hardware(3), Hardware(5)]
    short, whole = timetable(plan, pool, by_work), timetable(Plan(tuple(plan.tasks)), pool, by_work)
    assert len(short.ends) < len(whole.ends) / 2
    assert short.ends_of(range(len(plan.tasks))) == pytest.approx(whole.ends)
    assert short.seconds == pytest.approx(whole.seconds)


def test_the_time_follows_the_speeds_and_the_number_of_the_networks_solvers(prepared):
    slow, quick, alone = (quote_on(prepared, *x) for x in ([node()] * LANES, [node(4)] * LANES, [node()]))
    training_s = ROUNDS * prepared.plan.leaves[0].work / 2
    assert training_s < slow.seconds < alone.seconds / 2
    assert slow.seconds - quick.seconds == pytest.approx(training_s / 2, rel=0.05)
    assert (slow.solver_speed, quote_on(prepared).solver_speed) == (2, 400)


def test_a_solver_goes_no_faster_than_its_link_can_serve_its_outputs(prepared):
    plan, plan_builder, slow_link = prepared.plan, prepared.compiled.plan_builder, Hardware(10**6, 0.01)
    served = sum(plan_builder.recipes[task.recipe].demand.output_bytes for task in plan.tasks)
    assert timetable_of(plan_builder, plan, [slow_link]).seconds == pytest.approx(served / slow_link.bytes_per_second)


@pytest.mark.parametrize("unable", [node(speed=1), node(bandwidth=49), node(stake=1), node(verifies=True)])
def test_a_node_counts_only_with_the_role_the_hardware_and_the_stake(prepared, unable):
    verifier = node(verifies=True)
    lacking, enough = quote_on(prepared, unable, verifier), quote_on(prepared, node(), unable, verifier)
    assert (lacking.nodes.solvers, lacking.nodes.has_enough) == (0, False)
    assert (enough.nodes.solvers, enough.nodes.solvers_wanted, enough.nodes.has_enough) == (1, LANES, True)
    assert [any("Too few solvers" in x for x in each.warnings) for each in (lacking, enough)] == [True, False]
    assert "TOO FEW" in "\n".join(quote_lines(lacking, "ASY"))


def test_a_job_needs_its_verifiers_too_and_with_no_network_nothing_is_known(prepared):
    assert "Too few verifiers" in quote_on(prepared, node()).warnings[-1]
    assert quote_for(prepared, MarketConditions()).nodes is None


def test_a_lane_locks_one_collateral_and_one_deposit_however_many_rounds_it_has(prepared, tmp_path):
    rate, lane = prepared.compiled.job.payment.rate, prepared.plan.leaves[0]
    locked = as_amount(rate * lane.exposure + deposit_for(rate * lane.work, rate * lane.exposure))
    long = prepared_of(tmp_path, rounds=100_000)
    assert quote_on(prepared, node()).solver_stake == quote_on(long).solver_stake == locked


def test_a_job_that_could_not_end_by_its_deadline_is_warned_of(tmp_path):
    long = prepared_of(tmp_path, "[hardware]\nspeed = 1\n", rounds=200_000)
    late = ["closed unfinished after" in x.warnings[-1] for x in (quote_on(long, node(1)), quote_on(long, node(100)))]
    assert late == [True, False]


def test_a_private_lane_also_locks_a_deposit_for_each_round_that_has_not_settled(prepared):
    private = replace(prepared, access=replace(prepared.access, is_private=True))
    public, quote = quote_on(prepared), quote_on(private)
    assert ROUNDS <= (quote.solver_stake - quote.stake) / (public.solver_stake - public.stake) <= 2 * ROUNDS


def test_the_parts_add_up_and_are_those_of_all_the_tasks(prepared):
    quote = quote_for(prepared, conditions := MarketConditions(fee_wei=1000, token_price=Fraction(1)))
    parts, tasks, rate = quote.cost_parts, list(prepared.plan.tasks), prepared.compiled.job.payment.rate
    assert sum(vars(parts).values()) == quote.total + as_amount(int(BUILDER_GAS * conditions.gas_price))
    assert parts.training == as_amount(costs_of([x for x in tasks if not x.quorum], rate, 1)[0])
    assert parts.merging == as_amount(costs_of([x for x in tasks if x.quorum], rate, 1)[0])
    assert quote.cost_multiple == pytest.approx(float(sum(vars(parts).values()) / parts.training))
    read = {each for task in tasks for each in task.reads}
    specs_of = prepared.compiled.plan_builder.specs_of
    assert quote.traffic_bytes == signature_bytes([specs_of(SimpleNamespace(task=x, number=n)) for x, n in read])


def test_a_lanes_later_rounds_need_no_lease_and_share_a_round_of_the_beacon(prepared):
    plan, settings = prepared.plan, job_terms.AuditSettings()
    terms = job_terms.draft_terms(prepared.compiled.plan_builder, plan, 1, settings, 0)
    first, later = plan.tasks[0], plan.tasks[10 * (LANES + 1)]
    assert task_gas(terms, plan, first) - task_gas(terms, plan, later) == LEASE_GAS
    assert task_gas(terms._replace(gate="a gate"), plan, later) == task_gas(terms, plan, first)
    alone = task_gas(terms._replace(draw_period_s=0), plan, later)
    assert 0.9 * ROUND_GAS < alone - task_gas(terms, plan, later) < ROUND_GAS


def test_a_small_model_is_kept_for_little_beside_its_training_and_a_large_one_pays_for_its_bytes(tmp_path):
    parts = quote_on(prepared_of(tmp_path, lanes=2, rounds=2, steps=3)).cost_parts
    assert 0 < parts.keeping <= (parts.training + parts.merging) * Decimal("0.1001")
    assert keeping_work(1088 << 20, 3600) == 512


class Running:
    """The prepared job, with a claim for each task of its first rounds."""

    def __init__(self, prepared, rounds, round_s, *nodes):
        self.plan, self.accounts = prepared.plan, accounts_of(*nodes)
        terms = job_terms.draft_terms(prepared.compiled.plan_builder, self.plan, 1, job_terms.FULL_REPLAY, 0)
        self.job = Job(1, "builder", terms._replace(deadline=100 * POSTED), POSTED, "catalogue")
        for task in range(rounds * (LANES + 1)):
            claim = SimpleNamespace(time=POSTED + (task // (LANES + 1) + 1) * round_s)
            worker = f"worker {task % (LANES + 1) % LANES}"
            self.job.latest[task] = SimpleNamespace(stands=True, was_claimed=True, claim=claim, worker=worker)

        self.job.unbegun = [range(len(self.job.latest), terms.tasks)]

    def finish_after(self, seconds):
        state = Snapshot(Block(1, bytes(32), POSTED + seconds), accounts=self.accounts)
        return (time := finish_time(state, self.job, self.plan)) and time - POSTED


def test_a_finish_time_follows_the_pace_of_the_claims_and_slips_while_the_job_stalls(prepared):
    running = Running(prepared, 10, 600)
    assert running.finish_after(6000) == running.finish_after(6100) == pytest.approx(ROUNDS * 600, abs=1)
    assert running.finish_after(56_000) == pytest.approx(ROUNDS * 600 + 50_000, abs=600)
    assert Running(prepared, ROUNDS, 600).finish_after(10**6) == ROUNDS * 600
    running.job.closed = True
    assert running.finish_after(6000) is None


def test_before_any_claim_a_finish_time_needs_an_able_solver(prepared):
    assert Running(prepared, 0, 0, node(speed=1)).finish_after(1) is None
    assert Running(prepared, 0, 0, node()).finish_after(1) == pytest.approx(quote_on(prepared, node()).seconds, rel=0.1)
