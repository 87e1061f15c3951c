"""Withheld data: the reports, the dropped claim and the rerun."""

from collections import Counter

import pytest

from assay.devnet.cheats import roles
from assay_node import solver
from assay_node.replay_requests import IsServed
from assay_node.risk_policy import OUTAGE_S
from assay_protocol import calls
from assay_protocol.contract_records import Outcome, Status
from assay_protocol.errors import UnavailableError
from assay_verifier.availability import check_serving
from helpers.in_process_market import Marketplace, Withholding, posted
from helpers.small_plans import lanes_and_merges, liar, long_task

WITHHOLDER = roles.withholding(roles.once(solver.decide))


def first_deposit(market, task):
    return market.state.attempts[market.number, task, 1].amounts.deposit


def test_a_withheld_update_is_dropped_and_run_again_and_costs_only_the_deposit(network, tmp_path):
    plan_builder, model = lanes_and_merges(rounds=2)
    market = posted(network, tmp_path, plan_builder, audit_rate=0)
    verifiers, cheat, worker = [market.verifier() for _ in range(3)], market.solver(decide=WITHHOLDER), market.solver()
    market.run(*verifiers, cheat)
    withheld = market.job.latest[0]
    market.finish(*verifiers, cheat, worker)

    assert (len(withheld.claim.reporters), withheld.status) == (2, Status.RELEASED)
    assert cheat.net == -first_deposit(market, 0)
    assert [each.net for each in (*verifiers, worker)] == [0, 0, 0, market.terms.rate * market.plan.work]
    assert market.is_clean(model)


def test_skipping_the_work_and_serving_nothing_ends_in_a_conviction_by_the_rerunner(network, tmp_path):
    plan_builder, model = lanes_and_merges(rounds=1)
    market = Marketplace(network, tmp_path, plan_builder, audit_rate=0)
    verifier, cheat, worker = market.verifier(), market.solver(liar(0, 0, 3, 22), WITHHOLDER), market.solver()
    market.run(verifier, cheat)
    withheld = market.job.latest[0]
    market.finish(verifier, worker, until=lambda: market.state and withheld.status is Status.DROPPED)
    market.finish(cheat, worker)

    (dispute,) = market.state.disputes.values()
    assert (dispute.challenger, dispute.outcome) == (worker.address, Outcome.DEFENDER_WRONG)
    assert cheat.net < -market.terms.rate * market.plan.tasks[0].exposure
    assert market.is_clean(model)


def test_a_verifier_replays_a_dropped_claim_that_nobody_reruns(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)
    verifier, cheat = market.verifier(), market.solver(liar(5, 5), WITHHOLDER)
    market.finish(verifier, cheat)
    assert market.job.latest[0].claim.reporters == {verifier.address}
    assert market.job.latest[0].status is Status.CONVICTED


def test_data_that_does_not_match_its_root_counts_as_withheld(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)

    class Swapping:
        cat, pinned, pull = map(staticmethod, (market.blobs.cat, market.blobs.pinned, market.blobs.pull))

        def add(self, data, name=None):
            is_output = len(data) > 20_000 and data.count(0) < 5000
            return market.blobs.add(data[:-1] + bytes([data[-1] ^ 1]) if is_output else data, name)

    market.finish(verifier := market.verifier(), market.solver(blobs=Swapping(), decide=roles.once(solver.decide)))
    assert market.job.latest[0].claim.reporters == {verifier.address}


def test_a_solver_must_serve_its_inputs_so_a_builder_cannot_shield_it(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    is_gone = False
    verifier = market.verifier(blobs=Withholding(market.blobs, lambda cid: is_gone and cid == market.job.catalogue))
    market.run(verifier)
    is_gone = True
    verifier.runner.store._catalogue.cache_clear()
    market.run(verifier, market.solver(liar(5, 5)))
    assert market.job.latest[0].status is Status.CONVICTED


def test_a_withholder_cannot_hide_behind_its_own_merge_and_its_auditor_is_not_fined(network, tmp_path):
    plan_builder, _ = lanes_and_merges(lanes=1, rounds=1)
    market = posted(network, tmp_path, plan_builder)
    verifier, cheat = market.verifier(), market.solver(decide=roles.withholding(solver.decide))
    market.finish(verifier, cheat)
    assert [each.has_fallen for each in market.job.latest.values()] == [True, True]
    assert market.job.seats[verifier.address].retirements == 0
    assert verifier.net == 0 > cheat.net


def test_a_false_report_by_half_of_the_weight_costs_the_solver_nothing(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    verifier, pest, worker = market.verifier(), market.verifier(), market.solver()
    market.run(verifier, pest, worker)
    attempt = market.job.latest[0]
    deadline = attempt.deadline
    pest.send(calls.report(attempt.id, pest.address))
    market.finish(verifier, pest, worker)

    assert (attempt.claim.reporters, attempt.status, attempt.deadline) == ({pest.address}, Status.SETTLED, deadline)
    assert worker.net == market.terms.rate * market.plan.work


@pytest.mark.parametrize("is_back", [True, False])
def test_a_solver_that_is_back_within_a_quarter_of_the_window_keeps_its_claim(network, tmp_path, is_back):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)
    is_down = True

    def is_withheld(cid):
        return is_down and market.has_claim(0)() and cid == market.job.latest[0].claim.catalogue

    verifier = market.verifier(blobs=Withholding(market.blobs, is_withheld))
    worker = market.solver(decide=roles.once(solver.decide))
    market.run(verifier, worker)
    attempt = market.job.latest[0]
    network.skip(attempt.claim.time + market.terms.window_s // 4 - 200 - market.state.now)
    market.run(verifier, worker)
    assert [reply for request, reply in verifier.workers.replies.items() if isinstance(request, IsServed)] == [
        False
    ] * 2
    is_down = not is_back
    market.finish(verifier, worker)
    assert attempt.claim.reporters == (set() if is_back else {verifier.address})
    assert attempt.status is (Status.SETTLED if is_back else Status.DROPPED)


def test_a_stop_of_the_chain_does_not_let_one_short_outage_fail_every_try(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)
    unserved = set()
    verifier, worker = market.verifier(blobs=Withholding(market.blobs, unserved.__contains__)), market.solver()
    market.run(verifier)
    market.run(worker)
    attempt = market.job.latest[0]
    network.skip(OUTAGE_S)
    unserved.add(attempt.claim.catalogue)
    market.run(verifier)
    network.skip(310)
    market.run(verifier)
    assert [x for request, x in verifier.workers.replies.items() if isinstance(request, IsServed)] == [False] * 2
    unserved.clear()
    market.finish(verifier, worker)
    assert (attempt.claim.reporters, attempt.status) == (set(), Status.SETTLED)


def test_a_seat_reads_what_many_claims_list_only_once(network, tmp_path):
    market, read = Marketplace(network, tmp_path, lanes_and_merges(rounds=3)[0], audit_rate=0), Counter()
    verifier = market.verifier(decide=check_serving, blobs=Withholding(market.blobs, lambda cid: read.update([cid])))
    verifier.send(calls.enlist(market.job, verifier.address))
    market.run(market.solver())
    market.run(verifier)
    assert [x for request, x in verifier.workers.replies.items() if isinstance(request, IsServed)] == [True] * 9
    catalogues = {each.claim.catalogue for each in market.job.latest.values()}
    assert {count for cid, count in read.items() if cid not in catalogues} == {1}


def test_a_node_whose_own_ipfs_is_down_accuses_nobody(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)
    verifier, worker = market.verifier(), market.solver()
    market.run(verifier)
    market.run(worker)

    class Down:
        def add(self, *_):
            raise UnavailableError("no connection")

        cat = add

    verifier.runner.store._blobs = Down()
    market.finish(verifier, worker)
    assert any(isinstance(each, IsServed) for each in verifier.workers.failures)
    assert (market.job.latest[0].claim.reporters, market.job.latest[0].status) == (set(), Status.SETTLED)


@pytest.mark.parametrize("is_false", [False, True])
def test_work_built_on_a_dropped_claim_is_paid_once_and_falls_only_with_a_conviction(network, tmp_path, is_false):
    plan_builder, model = lanes_and_merges(lanes=1, rounds=2)
    market = Marketplace(network, tmp_path, plan_builder, audit_rate=0)

    def is_withheld(cid):
        claims = [each for each in market.state.attempts.values() if each.id.task == 0 and each.was_claimed]
        return [each.claim.catalogue for each in claims] == [cid]

    auditor = market.verifier(blobs=Withholding(market.blobs, is_withheld))
    machine = liar(0, 0, 3, 22, lambda _: not market.has_claim(0)()) if is_false else None
    holder, worker = market.solver(machine), market.solver()
    market.run(auditor, holder)
    later = [market.job.latest[task] for task in (1, 2, 3)]
    market.finish(auditor, holder, until=lambda: market.job.latest[0].status is Status.DROPPED)
    market.finish(auditor, holder, until=lambda: market.state.now > later[-1].deadline + 600 or market.state.convicted)
    assert later[1].status is Status.CLAIMED
    market.finish(auditor, holder, worker)

    assert [each.stands for each in later] == [not is_false] * 3
    assert not market.state.unsettled()
    assert market.is_clean(model)


def test_a_dropped_claim_pays_no_audit_fee_so_the_quote_covers_its_rerun(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    verifier, cheat, worker = market.verifier(), market.solver(decide=WITHHOLDER), market.solver()
    market.run(verifier, cheat)
    assert market.job.latest[0].claim.audit.witnesses
    market.finish(verifier, cheat, worker)
    assert market.job.latest[0].solver == worker.address
    price = market.terms.rate * market.plan.work
    assert (network.worth(market.builder.address), worker.net, verifier.net) == (market.escrow - price, price, 0)


def test_a_seat_from_after_the_lease_reports_nothing_and_still_convicts(network, tmp_path):
    market = posted(network, tmp_path, long_task(), audit_rate=0)
    cheat = market.solver(liar(5, 5), WITHHOLDER)
    market.run(market.verifier(), cheat)
    market.finish(late := market.verifier(), cheat)
    assert (market.job.latest[0].claim.reporters, market.job.latest[0].status) == (set(), Status.CONVICTED)
    # Before the draw, half of the bounty is burned.
    assert (late.net, late.daemon.refused) == (market.job.latest[0].amounts.stake // 8, {})
