"""What a node measures of itself, what it announces, and which jobs it then takes."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from assay.market import job_terms
from assay_node.benchmark import Benchmark, run_benchmark
from assay_node.decision_inputs import Conditions, View
from assay_node.job_ranking import placed
from assay_node.measurements import ASSUMED_BANDWIDTH, Measurements
from assay_node.risk_policy import Policy
from assay_node.service.hardware_entry import QUIET_S, HardwareEntry
from assay_node.worker_requests import CheckJob
from assay_protocol.chain_types import Block
from assay_protocol.contract_records import NOBODY, Job
from assay_protocol.errors import InvalidPlanError
from assay_protocol.hardware import USUAL_PRODUCTS, Hardware
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import Plan
from assay_protocol.pricing import Demand
from assay_protocol.snapshot import Snapshot
from helpers.in_process_market import honest
from helpers.small_plans import long_task

ME, NOW, MB = "0x" + "11" * 20, 10**6, 10**6
BUILDER = long_task(steps=3, width=4, chain=1)
TERMS = job_terms.draft_terms(BUILDER, BUILDER.plan(), 10**18, job_terms.FULL_REPLAY, 0)._replace(deadline=2 * NOW)


@pytest.fixture
def measurements(tmp_path):
    (found := Measurements(tmp_path / "measured")).note_benchmark(Benchmark(400, 1, 0.9))
    return found


def test_the_benchmark_times_products_and_other_work_on_a_real_back_end():
    found = run_benchmark(honest("cpu"), 1, is_gpu=False)
    assert min(found) > 0
    assert found.product_time < 1


def test_a_speed_follows_the_mix_of_work():
    # A unit of products takes 1/60 s, and any other 1/300 s.
    unit_s = USUAL_PRODUCTS / 60 + (1 - USUAL_PRODUCTS) / 300
    machine = Hardware(1 / unit_s, product_time=USUAL_PRODUCTS / 60 / unit_s)
    assert [machine.speed_at(each) for each in (0, USUAL_PRODUCTS, 1)] == pytest.approx([300, 1 / unit_s, 60])


def test_real_runs_correct_the_benchmark_within_bounds_and_outlast_a_restart(measurements, tmp_path):
    measurements.note_run(4000, USUAL_PRODUCTS, 10, seconds=20)
    assert Measurements(tmp_path / "measured").hardware().speed == pytest.approx(200)
    for _ in range(9):
        measurements.note_run(4000, USUAL_PRODUCTS, 10, seconds=0.001)
    assert measurements.hardware().speed == 800


def test_a_run_that_is_quick_only_for_its_mix_moves_nothing(measurements):
    measurements.note_run(40_000, 0, 10, seconds=40_000 / measurements.hardware().speed_at(0))
    assert measurements.hardware().speed == pytest.approx(400)


def test_the_link_is_that_of_the_quickest_large_transfer_unless_it_is_stated(measurements, tmp_path):
    measurements.note_transfer(MB, 10)
    assert measurements.hardware().bandwidth == ASSUMED_BANDWIDTH
    for seconds in (20, 16, 40):
        measurements.note_transfer(100 * MB, seconds)
    assert measurements.hardware().bandwidth == 50
    assert Measurements(tmp_path / "measured", bandwidth=7).hardware().bandwidth == 7


def test_a_damaged_file_counts_as_no_measurement(measurements, tmp_path):
    (tmp_path / "measured" / "runs").write_text("[[1, -5")
    assert measurements.hardware().speed == 400


def test_a_node_announces_until_it_is_listed_and_then_only_a_large_and_lasting_change():
    entry, measured = HardwareEntry(verifies=True), Hardware(400.5, 100, product_time=0.9)
    listed = Contact(b"k" * 32, "ipfs", "gossip")
    wanted = replace(listed, speed=400, bandwidth=100, product_percent=90, verifies=True)
    assert entry.correction(listed, measured, 0) == entry.correction(listed, measured, 5) == wanted
    assert Contact(b"k" * 32, "ipfs", "gossip", *wanted.figures) == wanted
    assert entry.correction(wanted, slower := measured._replace(speed=200), 10) is None
    assert entry.correction(wanted, measured._replace(speed=380), 20 + QUIET_S) is None
    assert entry.correction(wanted, slower, 20 + QUIET_S).speed == 200
    assert HardwareEntry(verifies=False).correction(wanted, measured, 0) == replace(wanted, verifies=False)


def view_of(job, hardware):
    state = Snapshot(Block(1, bytes(32), NOW), {job.id: job})
    return View(state, ME, ME, {NOBODY}, Policy(), None, lambda: 0, b"", conditions=Conditions(hardware=hardware))


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"speed": 300, "bandwidth": 100}, None),
        ({"speed": 301}, "it asks for 301 units of work a second, and this machine does 300"),
        ({"bandwidth": 101}, "it asks for a link of 101 Mbit/s, and this node counts on 100. If the link is"),
    ],
)
def test_a_node_passes_over_a_job_that_asks_for_more_than_it_has_but_leaves_none_for_that(asked, reason):
    job = Job(1, ME, TERMS._replace(**asked), NOW, "catalogue", 10**20)
    view = view_of(job, Hardware(300, 100))
    assert view.candidates == ([] if reason else [job])
    assert view.declined.get(1, "").startswith(reason or "")
    job.seats[ME] = SimpleNamespace()
    assert view_of(job, Hardware(300, 100)).candidates == [job]


def test_a_task_for_a_gpu_is_judged_at_the_speed_that_its_job_asks_for():
    plan = Plan((replace(BUILDER.plan().leaves[0], work=10**7, exposure=10**8),))
    jobs = (Job(1, ME, TERMS._replace(speed=speed), NOW, "catalogue", 10**30) for speed in (20_000, 40))
    assert [Policy().objection_to_plan(each, plan) for each in jobs] == [None, "an audit might not be done in time"]


@pytest.mark.parametrize(("exposure", "is_taken"), [(400, True), (399, False)])
def test_even_a_cheap_tasks_stake_must_pay_for_the_largest_to_be_done_again(exposure, is_taken):
    leaf = BUILDER.plan().leaves[0]
    plan = Plan((replace(leaf, work=100, exposure=4000), replace(leaf, index=1, work=1, exposure=exposure)))
    objection = Policy().objection_to_plan(Job(1, ME, TERMS, NOW, "catalogue", 10**30), plan)
    assert objection is None if is_taken else "done again" in objection


def test_a_long_plan_takes_the_place_of_its_leaves():
    job = Job(1, ME, TERMS._replace(tasks=5_000_010, period=5, repeats=1_000_000), NOW, "catalogue")
    assert placed([job]) == [job]


@pytest.mark.parametrize(
    ("machine", "demand", "duty"),
    [
        (Hardware(100, 100, 1), {}, None),
        (Hardware(10, 100, 1), {}, "done"),
        (Hardware(100, 1, 1), {}, "done"),
        (Hardware(100, 100, 0.01), {}, "defended"),
        (Hardware(100, 100, 1, product_time=0.05), {"products": 0}, "done"),
    ],
)
def test_a_node_takes_only_what_it_could_do_and_defend_in_time(machine, demand, duty):
    demand = replace(Demand(100_000, 200_000, 60, 500 * MB, 0, 0, 0, USUAL_PRODUCTS), **demand)
    task = replace(BUILDER.plan().leaves[0], work=demand.work, duration_s=7200)
    check = CheckJob(bytes(32), 1, "catalogue", clock_s=10_000)
    if duty is None:
        check._check_demand(task, demand, machine.for_task(demand), 0)
    else:
        with pytest.raises(InvalidPlanError, match=f"might not be {duty}"):
            check._check_demand(task, demand, machine.for_task(demand), 0)
