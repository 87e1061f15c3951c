"""The planner against the plans that `swarm` really writes, and `assay job plan`."""

import math
import re
import tomllib
from collections import defaultdict

import numpy as np
import pytest

from assay.bench.placement import uneven_network
from assay.config.job_file import load_job
from assay.data.sources import check_sources
from assay.training.compile_job import compile_job
from assay.training.placement.links import LinkMatrix
from assay.training.placement.plan_job import measuring_costs
from assay.training.placement.planner import PipelineLayout
from assay.training.placement.stage_costs import stages_of
from assay.training.plans.plan_builder import Output
from assay_engine.validation import signature_bytes
from assay_protocol.pricing import units_of
from assay_protocol.task import Origin
from helpers.command_line import User
from helpers.doc_examples import documented
from helpers.paths import ROOT
from helpers.tiny_jobs import CONFIG, assay, write_job

PROCESS_BYTES = 1 << 29
LLAMA = CONFIG | {"num_hidden_layers": 4}
TIED = LLAMA | {"tie_word_embeddings": True}
SWARM = {"method": "swarm", "rounds": 1, "steps": 3, "accumulation": 4}
LABEL = re.compile(r"(?:lane (\d+), )?stage (\d+) ([a-z]+)")


def tasks_of(plan_builder):
    """Each with its lane and stage, counted from 0, its kind and its recipe."""
    for task, label in zip(plan_builder.tasks, plan_builder.labels, strict=True):
        lane, stage, kind = LABEL.search(label).groups("1")
        yield task, int(lane) - 1, int(stage) - 1, kind, plan_builder.recipes[task.recipe]


def memory_of(plan_builder):
    needs = defaultdict(int)
    for _, _, stage, _, recipe in tasks_of(plan_builder):
        needs[stage] = max(needs[stage], recipe.demand.memory_bytes)
    return [needs[stage] for stage in sorted(needs)]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((TIED, {"waves": 2}, 4, [3]), id="tied"),
        pytest.param((LLAMA, {"waves": 4, "activation_bits": 8}, 1, [1, 4]), id="one lane", marks=pytest.mark.full),
        pytest.param((LLAMA, {"lanes": 2, "bits": 4, "steps": 1}, 5, [1]), id="4 bits", marks=pytest.mark.full),
        pytest.param((TIED, {"model": {"lora_rank": 2}}, 2, [3]), id="LoRA", marks=pytest.mark.full),
        pytest.param((LLAMA, {"optimiser": "muon"}, 2, [3]), id="Muon", marks=pytest.mark.full),
    ],
)
def case(request, tmp_path_factory):
    """The costs come from a job file that has other lanes and cuts than the plan."""
    (config, keys, lanes, cuts), folder = request.param, tmp_path_factory.mktemp("job")
    job = load_job(write_job(folder, config, **SWARM | keys))
    with measuring_costs(job, check_sources(job)) as costs:
        estimates, cost = costs.estimates(), costs.measure(lanes, cuts)
    compiled = compile_job(load_job(write_job(folder, config, **SWARM | keys | {"lanes": lanes, "cuts": cuts})))
    return estimates, cost, compiled.job.training, compiled.plan_builder


def test_measured_costs_are_the_plans_own(case):
    estimates, cost, training, plan_builder = case
    assert cost.memory_bytes.tolist() == memory_of(plan_builder)

    tasks, work, fetched = list(tasks_of(plan_builder)), defaultdict(float), defaultdict(set)
    for task, lane, stage, kind, recipe in tasks:
        assert math.ceil(units_of(recipe.stages)) == recipe.demand.work
        work[stage, kind] += units_of(recipe.stages) * (lane == 0)
        for each in (each for each in task.inputs if each.origin is Origin.OUTPUT):
            _, from_lane, from_stage, from_kind, _ = tasks[each.source]
            if (kind == "merge" and from_lane == 0) or (lane == 0 and from_stage != stage and kind != "update"):
                fetched[from_stage, from_kind].add(Output(each.source, each.output))
    sent = defaultdict(int)
    for place, outputs in fetched.items():
        sent[place] = signature_bytes(tuple(map(plan_builder.specs_of, outputs)))

    passes = training.steps * training.waves
    for stage in range(training.stages):
        head_work = work[stage, "loss"] * estimates.schedule.is_tied
        real = {
            "forward_work": work[stage, "forward"] / passes,
            "head_work": head_work / passes,
            "backward_work": (work[stage, "backward"] + work[stage, "loss"] - head_work) / passes,
            "update_work": work[stage, "update"] / training.steps,
            "merge_work": work[stage, "merge"],
            "sent_bytes": sent[stage, "forward"] / passes,
            "returned_bytes": (sent[stage, "backward"] + sent[stage, "loss"]) / passes,
            "update_bytes": sent[stage, "update"],
        }
        assert {name: getattr(cost, name)[stage] for name in real} == pytest.approx(real)


def test_estimates_are_near_the_measured_costs(case):
    estimates, cost, training, _ = case
    estimated = stages_of(estimates.table(training.lanes), estimates.sizes_at(training.cuts))
    for name in ("forward_work", "head_work", "backward_work", "sent_bytes", "returned_bytes", "update_bytes"):
        assert getattr(estimated, name) == pytest.approx(getattr(cost, name), rel=0.01)
    assert estimated.memory_bytes - PROCESS_BYTES == pytest.approx(cost.memory_bytes - PROCESS_BYTES, rel=0.05)


@pytest.mark.parametrize("task_s", [0, 4])
def test_the_forecast_is_near_a_replay_of_the_plans_own_graph(case, task_s):
    """Each task starts once its inputs have come, and what one machine sends another goes in turn."""
    estimates, cost, training, plan_builder = case
    grid = np.arange(training.lanes * training.stages).reshape(training.lanes, -1)
    fast = uneven_network(training.lanes, grid.size, 2, (1, 1))
    # Slowed, so that this small model's work and bytes count beside the latency.
    slowed = fast.speeds / 1e5, fast.latency_s, fast.byte_s * 1e3
    network = LinkMatrix(fast.names, fast.sites, fast.memory_bytes, *slowed, task_s)
    ends, arrivals, link_free, merged = [], {}, defaultdict(float), []

    def arrival(output, machine, link):
        made, maker = ends[output.task]
        if (output, machine) not in arrivals and maker != machine:
            size = signature_bytes((plan_builder.specs_of(output),))
            link_free[link] = max(made, link_free[link]) + size * network.byte_s[maker, machine]
            arrivals[output, machine] = link_free[link] + network.latency_s[maker, machine]
        return arrivals.get((output, machine), made)

    for task, lane, stage, kind, recipe in tasks_of(plan_builder):
        inputs = [Output(each.source, each.output) for each in task.inputs if each.origin is Origin.OUTPUT]
        for machine in grid[:, stage] if kind == "merge" else [grid[lane, stage]]:
            links = [machine if kind == "merge" else (ends[each.task][1], machine) for each in inputs]
            start = max((arrival(x, machine, link) for x, link in zip(inputs, links, strict=True)), default=0)
            merged.append(start + units_of(recipe.stages) / network.speeds[machine] + task_s)
        ends.append((merged[-1], machine))
    forecast_s = PipelineLayout(network, estimates.schedule, training.cuts, cost, grid).round_s
    assert forecast_s == pytest.approx(max(merged), rel=0.05)


def machines_file(folder, **memory_bytes):
    tables = (f'[[machines]]\nname = "{name}"\nmemory = "{size / 1e3:.3f}kB"\n' for name, size in memory_bytes.items())
    (folder / "machines.toml").write_text("".join(tables), encoding="utf-8")
    return folder / "machines.toml"


def test_the_keys_that_it_prints_make_a_plan_that_fits_its_machines(tmp_path):
    job, user = write_job(tmp_path, TIED, **SWARM | {"lanes": 2, "bits": 8}), User(tmp_path)
    room = {"ada": PROCESS_BYTES + 900_000, "bo": PROCESS_BYTES + 900_000, "cy": PROCESS_BYTES + 1000}
    done = user.run("job", "plan", job, "--machines", machines_file(tmp_path, **room), "--losses", 1)
    keys = tomllib.loads(done.out.partition("\n\n")[0])["training"]
    assert "# With one lane, leave out bits" in done.out
    assert "A placement binds nobody" in done.out
    assert "with lanes = 1 in place of 2, the job trains on 0.5 times as many tokens" in done.err
    assert re.search(r"^Spare +cy$", done.out, re.MULTILINE)
    assert re.search(r"^  ada +no way was found", done.out, re.MULTILINE)
    assert done.out.endswith(":\n  No layout was found\n")

    needs = memory_of(compile_job(load_job(write_job(tmp_path, TIED, **SWARM | keys))).plan_builder)
    holders = re.search(r"^Lane 1 +(.*)", done.out, re.MULTILINE)[1].split()
    assert all(need <= room[name] for need, name in zip(needs, holders, strict=True))


@pytest.mark.full
@documented("job plan")
def test_the_manuals_command_places_a_job_on_the_manuals_machines(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_job(tmp_path, TIED, **SWARM)
    machines = re.search(r"```toml\n(.*?)```", (ROOT / "docs/planner.md").read_text(), re.DOTALL)[1]
    (tmp_path / "machines.toml").write_text(machines)
    done = User(tmp_path).run(*command)
    assert done.status == 0, done.err
    keys = tomllib.loads(done.out.partition("\n\n")[0])["training"]
    holders = re.search(r"^Lane 1 +(.*)", done.out, re.MULTILINE)[1].split()
    assert (keys["lanes"], keys["stages"]) == (1, 2)
    assert sorted(holders) == sorted(each["name"] for each in tomllib.loads(machines)["machines"])


@pytest.mark.full
def test_its_json_has_a_repair_for_each_machine_and_layouts_for_fewer(tmp_path):
    job = write_job(tmp_path, TIED, **SWARM | {"rounds": 11})
    machines = machines_file(tmp_path, **dict.fromkeys("abcde", 1e9))
    report = User(tmp_path).report("job", "plan", job, "--machines", machines)
    layout = report["layout"]
    assert (layout["training"]["lanes"], layout["training"]["stages"], len(layout["spare"])) == (2, 2, 1)
    # A pass of this model is next to no work, so a round is its tasks: 3 steps of 6, and a merge.
    assert layout["round_seconds"] == pytest.approx(4 * (3 * 6 + 1), rel=0.01)
    assert layout["tokens_per_second"] == pytest.approx(2 * 3 * 4 * 2 * 16 / layout["round_seconds"])
    assert (layout["bottleneck"]["kind"], layout["bottleneck"]["seconds"]) == ("tasks", 4 * 3 * 4)
    for place, loss in zip(layout["placement"], report["single_losses"], strict=True):
        assert (loss["lost"], loss["moves"]) == (place["machine"], [place | {"machine": layout["spare"][0]}])
    fewer = report["fewer_machines"]
    assert [(len(each["lost"]), each["layout"]["training"]["lanes"]) for each in fewer] == [(1, 2), (2, 1), (3, 1)]
    assert not any(place["machine"] in each["lost"] for each in fewer for place in each["layout"]["placement"])
    assert not any("unsettled" in each for each in report["warnings"])


@pytest.mark.full
def test_memory_is_judged_to_the_byte(tmp_path):
    config, user = TIED | {"num_hidden_layers": 2}, User(tmp_path)
    job = write_job(tmp_path, config, **SWARM)
    first, second = memory_of(compile_job(load_job(job)).plan_builder)
    # A byte to spare, as a size is rounded down.
    report = user.report("job", "plan", job, "--machines", machines_file(tmp_path, a=second + 1, b=first + 1))
    assert [(each["machine"], each["memory_bytes"]) for each in report["layout"]["placement"]] == [
        ("b", first),
        ("a", second),
    ]
    message = user.refusal("job", "plan", job, "--machines", machines_file(tmp_path, a=second + 1, b=first - 1))
    assert "machines.toml: no layout was found that fits. Even in 2 stages, the largest needs about 537" in message


@pytest.mark.full
def test_a_name_that_the_locale_cannot_show_is_escaped(tmp_path):
    job, machines = write_job(tmp_path, TIED, **SWARM), machines_file(tmp_path, zoë=1e9, bo=1e9)
    done = assay("job", "plan", job, "--machines", machines, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert done.returncode == 0, done.stderr
    assert "zo\\xeb" in done.stdout


@pytest.mark.full
def test_a_job_with_no_stages_is_refused(tmp_path):
    user, machines = User(tmp_path), machines_file(tmp_path, a=1e9, b=1e9)
    assert 'Set it to "swarm"' in user.refusal("job", "plan", write_job(tmp_path), "--machines", machines)
    job = write_job(tmp_path, TIED | {"num_hidden_layers": 1}, **SWARM)
    assert "no place for a cut" in user.refusal("job", "plan", job, "--machines", machines)
