"""The job file's `[hardware]`, what is picked where it is silent, and the deadlines that follow."""

from pathlib import Path

import pytest

import assay
from assay.config.job_file import load_job, parse_job
from assay.training.hardware_choice import ModelSize, hardware_for
from assay.training.plans.deadlines import clock_for, duration_for, window_for
from assay.util.errors import InputError
from assay_node.risk_policy import MARGIN_S, OUTAGE_S
from assay_protocol.hardware import SPEED_CLASSES, Hardware
from assay_protocol.pricing import Demand
from helpers.tiny_jobs import write_job

BASE = '[model]\nbase = "m"\n[data]\ntrain = "t.txt"\nsequence_length = 1024\n'


def job_of(hardware="", training=""):
    return parse_job(f"{BASE}[training]\n{training}\n[hardware]\n{hardware}", Path("job.toml"))


@pytest.mark.parametrize(
    ("line", "speed", "bandwidth"),
    [('speed = "gpu"', 20_000, None), ('speed = " CPU"', 40, None), ("speed = 2.5e3\nbandwidth = 12.5", 2500, 13)],
)
def test_a_speed_is_a_class_or_a_number(line, speed, bandwidth):
    assert (job_of(line).hardware.speed, job_of(line).hardware.bandwidth) == (speed, bandwidth)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('speed = "fast_gpu"', 'hardware.speed: .*Did you mean "fast-gpu"'),
        ('speed = "H100"', 'hardware.speed: .*Give one of "any", "cpu"'),
        ('speed = "500"', "a number without quotes"),
        *((f"speed = {x}", "hardware.speed: .*from 1 to 1,000,000,000") for x in (0, -1, "nan", "inf", "true", "[1]")),
        *((f"bandwidth = {x}", "hardware.bandwidth: .*number of Mbit/s") for x in (0, "1e9", '"100 Mbit"', "nan")),
        ("bandwith = 100", "Did you mean bandwidth"),
    ],
)
def test_a_bad_value_is_refused_by_its_key(line, cause):
    with pytest.raises(InputError, match=cause):
        job_of(line)


@pytest.mark.parametrize(
    ("weights", "training", "speed", "bandwidth"),
    [
        (10**6, "", "any", 10),
        (135 * 10**6, "steps = 50", "cpu", 10),
        (10**9, "rounds = 1000\nsteps = 50", "gpu", 50),
        (8 * 10**9, "rounds = 1000\nsteps = 500", "fast-gpu", 500),
    ],
)
def test_a_job_asks_for_the_least_that_its_size_needs(weights, training, speed, bandwidth):
    assert hardware_for(job_of(training=training), ModelSize(weights, 0))[:2] == (SPEED_CLASSES[speed], bandwidth)
    assert hardware_for(job_of("speed = 7\nbandwidth = 3", training), ModelSize(weights, 0))[:2] == (7, 3)


def test_init_writes_the_hardware_and_takes_the_link_that_it_is_given(tmp_path):
    write_job(tmp_path)
    job = assay.init_job(tmp_path / "text.txt", tmp_path / "new.toml", str(tmp_path / "model"), bandwidth=250)
    assert 'speed = "any"' in job.path.read_text()
    assert (load_job(job.path).hardware.speed, load_job(job.path).hardware.bandwidth) == (1, 250)


@pytest.mark.parametrize("speed", list(SPEED_CLASSES.values())[1:])
@pytest.mark.parametrize("product_time", [0.5, 0.99])
def test_a_node_that_just_meets_the_figures_meets_every_deadline(speed, product_time):
    asked, work = Hardware(speed, 50), 6 * 3600 * speed
    demand = Demand(work, 3 * work, 600, 10**10, 10**9, 0, 0, products=0.9)
    node, spare_s = asked._replace(product_time=product_time).for_task(demand), MARGIN_S + OUTAGE_S
    assert node.task_s(demand) + spare_s <= duration_for(demand, asked)
    assert node.audit_s(demand) + spare_s <= window_for([demand], asked)
    assert node.dispute_s(demand) + spare_s <= clock_for([demand], asked)
    assert duration_for(demand, asked._replace(speed=2 * speed)) < 0.7 * duration_for(demand, asked)
