"""Posts tasks for nodes that run as processes, waits for them, and reads their status and metrics."""

import json

import requests
from prometheus_client.parser import text_string_to_metric_families

from assay.training.plans.local_runner import run_plan
from assay.training.plans.plan_builder import Output
from assay_protocol.contract_records import Status
from helpers.in_process_market import honest
from helpers.small_plans import long_task


def quick_task(number=0):
    return long_task(steps=6 + number, segments=3, width=4, chain=1)


def slow_task(number=0, seconds=1.5):
    """About that long on the reference interpreter."""
    return long_task(steps=int(12_000 * seconds) + number, segments=4, width=20_000, chain=1)


def attempts_in(stage, market):
    return [each for each in stage.state.attempts.values() if each.id.job == market.number]


def wait_for(stage, market, *statuses, skips=False):
    return stage.wait(lambda: next((a for a in attempts_in(stage, market) if a.status in statuses), None), skips=skips)


def assert_paid_once(stage, market):
    """For a job of one task."""
    stage.finish(market)
    (attempt,) = attempts_in(stage, market)
    assert attempt.status is Status.SETTLED
    assert attempt.claim.result.outputs == (run_plan(market.plan_builder, honest(), Output(0, 0)).root,)
    assert not stage.state.accounts.seized


def price(market):
    return market.terms.rate * market.plan.work


def wait_for_passes(stage, member, blocks=3):
    """Long enough for it to have acted on all that the chain has now."""
    last = stage.state.block.number + blocks
    return stage.wait(lambda: (report := member.report()) and report.block >= last and not report.activities and report)


def reason_for_declining(stage, member, market):
    return stage.wait(lambda: (report := member.report()) and report.declined.get(market.number))


def status(member):
    done = member.run("status", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def get(member, path, **headers):
    return requests.get(f"{member.data_dir.url()}{path}", headers=headers, timeout=30)


def metrics(member):
    families = text_string_to_metric_families(get(member, "/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def trainer_of(member):
    """Of a solver that has had no dispute. Its first worker checks jobs."""
    return max(member.children("assay_node.worker_main"), key=lambda each: each.create_time())
