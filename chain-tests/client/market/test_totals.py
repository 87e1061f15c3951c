"""The client's totals and words follow the market through every way in which a claim can end."""

from types import SimpleNamespace

import pytest

from assay.chain.indexer import Indexer
from assay.devnet.cheats import roles
from assay.explorer.pages import render
from assay.explorer.views import Views, Window
from assay.market.claim_states import standing_claims
from assay.market.download import JobResult
from assay.market.replay import Replayer
from assay.util.amounts import as_amount
from assay_node import solver
from assay_node.risk_policy import Policy
from assay_node.task_selection import prepare_request
from assay_node.worker_requests import Solve
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import AuditStage, Form, Standing, Status
from assay_protocol.market_rules import offer_of
from helpers.client_totals import check_accounts, check_totals
from helpers.in_process_market import RATE, Marketplace
from helpers.small_plans import lanes_and_merges, liar
from simulation.runner import simulator

UNLEASED = Policy(skips_leases=True)
MERGER = roles.merging(roles.once(solver.decide))


class Watched(Marketplace):
    """Checks the client's totals after each transaction."""

    def __init__(self, client, network, folder, plan_builder, monkeypatch, **terms):
        super().__init__(network, folder, plan_builder, **terms)
        self._client, self.indexer, send = client, client.network_view.indexer, network.chain.send

        def checked(*arguments):
            receipt = send(*arguments)
            check_totals(network.chain, self.indexer)
            return receipt

        monkeypatch.setattr(network.chain, "send", checked)

    @property
    def book(self):
        return self.indexer.accounting.jobs[self.number]

    def status(self):
        return self._client.status(self.number)

    def task(self, index):
        self.indexer.sync()
        return Views(self._client.network_view).task(self.number, index)

    def states(self):
        self.indexer.sync()
        return [each.state for each in Views(self._client.network_view).tasks(self.number, Window(0, 50)).items]

    def page_of(self, index):
        return render(Views(self._client.network_view), "task", task=self.task(index)).body.decode()

    def events(self, name):
        return [each.fields for each in self.chain.events(0, self.state.block.number) if each.name == name]

    def close(self):
        self.chain.send(self.builder, Call("Market", "close", (self.number,)))

    def check_end(self, *nodes):
        assert (self.book.reserved, self.book.left) == (0, 0)
        assert self.book.refunded == self.state.credits.get(self.builder.address, 0)
        check_accounts(self.indexer, *nodes)

    def replayer(self, *tasks):
        result = JobResult(self.job, SimpleNamespace(), [self.job.latest[each] for each in tasks])
        return Replayer(self.state, result, self.solver().runner, print)


@pytest.fixture
def posted(client, network, tmp_path, monkeypatch):
    def post(lanes, rounds, **terms):
        return Watched(client, network, tmp_path, lanes_and_merges(lanes, rounds)[0], monkeypatch, **terms)

    return post


def built_on_anothers_merge(market, machine=None):
    seat, worker, merger = market.verifier(), market.solver(policy=UNLEASED), market.solver(machine, MERGER)
    market.run(seat, worker, until=market.has_claim(1))
    market.run(merger)
    market.run(worker)
    assert market.job.is_complete
    return seat, worker, merger


@pytest.mark.parametrize("audit_rate", [0, 10_000])
def test_a_holders_next_round_is_reserved_and_is_paid_at_its_old_rate_after_a_raise_and_a_close(posted, audit_rate):
    market = posted(1, 3, audit_rate=audit_rate)
    seat, holder = market.verifier(), market.solver(policy=UNLEASED)
    market.run(seat, holder, until=market.has_claim(1))
    cost = market.job.latest[0].amounts.pay + market.job.latest[0].amounts.audit_fee
    assert market.job.collaterals[holder.address].retained == cost
    status = market.status()
    assert (status.phase, "1 task is with its lane's solver, with no lease" in status.reason) == ("training", True)

    offer = offer_of(market.job, market.plan.tasks[2], holder.address)
    ready = prepare_request(market.job, offer)
    solved = holder.workers.get(Solve(ready.task_inputs, ready.segments))
    market.chain.send(market.builder, Call("Market", "raise", (market.number, 3 * RATE, 0)))
    market.close()
    assert market.status().money.reserved >= as_amount(cost)
    holder.send(calls.solve(market.number, market.plan, offer, holder.address, *solved))
    assert (market.job.latest[2].form, market.indexer.accounting.going_rate()) == (Form.PACKED, (RATE, 3))
    market.finish(seat, holder)
    assert holder.net == RATE * sum(market.plan.tasks[each].work for each in range(3))
    assert market.book.spent == holder.net + seat.net
    market.check_end(seat, holder)


def test_what_is_retained_for_a_holder_who_has_gone_comes_back_and_the_job_is_said_to_wait(posted, network):
    market = posted(1, 2, audit_rate=0)
    seat, holder = market.verifier(), market.solver(policy=UNLEASED)
    market.run(seat, holder, until=market.has_claim(1))
    network.skip(market.plan.tasks[2].patience_s + 60)
    assert market.status().phase == "waiting"
    market.close()
    market.finish(seat)
    assert market.book.spent == holder.net > 0
    market.check_end(seat, holder)


@pytest.mark.parametrize(("policy", "form"), [(UNLEASED, Form.PACKED), (Policy(), Form.LEASED)])
def test_a_spared_claim_is_not_said_to_wait_for_a_draw_and_its_fee_comes_back(posted, network, policy, form):
    market = posted(1, 2, audit_rate=0, draw_period_s=0)
    seat, holder = market.verifier(), market.solver(policy=policy)
    market.run(seat, holder, until=market.has_claim(2))
    assert "whether task 2 is audited is still to come" in market.task(2).notes[0]
    network.skip(900)
    assert "waits for a node to draw it" in market.status().reason
    market.run(seat, holder)
    assert (market.job.latest[2].form, market.task(2).notes) == (form, [])
    assert "draw" not in market.status().reason
    market.finish(seat, holder)
    assert market.events("AuditClosed") == []
    market.check_end(seat, holder)


def test_a_claim_that_waits_for_its_solvers_earlier_one_says_so(posted, network):
    market = posted(2, 1, audit_rate=0)
    seat, worker, doubter = market.verifier(), market.solver(), market.solver()
    market.run(seat, worker)
    doubter.send(calls.challenge(market.job.latest[0], 0, doubter.address))
    network.skip_past(market.job.latest[1].deadline)
    assert market.task(1).notes == [
        "Task 1 waits for its solver's earlier claim on task 0, as a solver is paid in the order of its claims"
    ]


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_forfeited_claim_is_not_shown_as_proved_false(posted, is_closed):
    market = posted(2, 2, audit_rate=0)
    seat, finder = market.verifier(), market.whistleblower()
    lie = liar(0, 0, 3, 22, when=lambda each: each.inputs[2][0].tolist() == [0, 0, 1, 2])
    cheat = market.solver(lie, policy=UNLEASED)
    market.run(seat, cheat, until=market.has_claim(3))
    if is_closed:
        market.close()
    market.run(finder, cheat, until=lambda: bool(market.job.convicted))
    assert "has lost its collateral over another claim" in market.task(1).notes[0]
    finder.send(calls.forfeit(*(market.job.latest[each] for each in (1, 2, 3))))

    assert market.states()[:4] == ["convicted", "forfeited", "forfeited", "forfeited"]
    assert [market.task(each).had_conviction for each in (0, 1)] == [True, False]
    assert "was forfeited with no dispute" in market.page_of(1)
    assert ("not paid" in market.page_of(1), "convicted" in market.page_of(1)) == (True, False)
    market.finish(seat, finder, worker := market.solver(policy=UNLEASED))
    assert market.status().phase == ("cancelled" if is_closed else "finished")
    market.check_end(seat, finder, cheat, worker)


def test_work_on_a_convicted_claim_is_not_done_until_that_is_appealed(posted, network):
    market = posted(2, 2, audit_rate=0)
    seat, worker, thrower = built_on_anothers_merge(market)
    merge, friend = market.job.latest[2], market.solver()
    friend.send(calls.challenge(merge, 0, friend.address))
    network.skip(market.terms.clock_s + 10)
    friend.send(calls.finish(*market.state.open_disputes()))
    status = market.status()
    assert (status.done, status.is_trained, market.job.latest[5].stands) == (2, False, True)
    assert "task 2 lost a dispute. The work that was built on it is void unless somebody appeals by" in status.reason
    assert market.states()[2:] == ["convicted", "doubtful", "doubtful", "doubtful"]

    market.run(worker, until=lambda: bool(market.state and merge.appeals))
    status = market.status()
    assert (status.done, status.is_trained, f"{worker.address} has appealed" in status.reason) == (5, True, True)
    assert [(each.attempt, each.appeal, each.state) for each in market.task(2).history] == [
        (1, 0, "appealed"),
        (1, 1, "claimed"),
    ]
    assert "try 1, appeal 1" in market.page_of(2)
    market.finish(seat, worker)
    market.check_end(seat, worker, thrower, friend)
    # The model needs the merge, so it is replayed with the rest.
    replayer = market.replayer(5)
    assert (replayer.segments, replayer.convicted, replayer.forfeited) == (6, 0, 0)


@pytest.mark.parametrize("is_closed", [False, True])
def test_void_work_beyond_what_a_cheat_has_paid_for_leaves_its_pay_for_the_rerun(posted, monkeypatch, is_closed):
    monkeypatch.setattr("helpers.small_plans.covered", lambda plan_builder, _: plan_builder)
    market = posted(2, 6, audit_rate=0)
    seat, worker, cheat = built_on_anothers_merge(market, liar(0, 0, 3, 22))
    built = [market.job.latest[task] for task in range(3, 18)]
    if is_closed:
        market.close()
    market.run(finder := market.whistleblower(), cheat)
    assert [each.id.task for each in standing_claims(market.state, market.job)] == [0, 1]
    market.finish(seat, worker)

    assert {(each.status, each.standing) for each in built} == {(Status.SETTLED, Standing.VOID)}
    aside = {each["claim"] for each in market.events("SetAside")}
    assert {each.packed for each in market.book.unpaid} == aside != set()
    shown = market.task(max(market.book.unpaid).task).history[0]
    assert (shown.state, shown.paid, shown.pay > 0) == ("outdated", 0, True)
    market.check_end(seat, worker, cheat, finder)


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_verifier_earns_only_those_fees_of_doomed_claims_that_a_cheat_has_paid_for(posted, monkeypatch, is_closed):
    monkeypatch.setattr("helpers.small_plans.covered", lambda plan_builder, _: plan_builder)
    market = posted(2, 6)
    seat, thrower, friend = market.verifier(), market.solver(policy=UNLEASED), market.solver()
    market.run(seat, thrower)
    claims = list(market.job.latest.values())
    assert {each.claim.audit.stage for each in claims} == {AuditStage.ATTESTED}
    if is_closed:
        market.close()
    friend.send(calls.challenge(claims[0], 0, friend.address))
    market.network.skip(market.terms.clock_s + 10)
    friend.send(calls.finish(*market.state.open_disputes()))
    market.finish(seat)

    is_paid = {each["claim"]: each["isPaid"] for each in market.events("FeeSettled")}
    fees = sum(each.amounts.audit_fee for each in claims if is_paid[each.id.packed])
    assert set(is_paid.values()) == {False, True}
    assert market.indexer.accounting.accounts[seat.address].auditing == market.book.spent == fees
    assert market.book.reserved == 0
    check_accounts(market.indexer, seat, thrower, friend)


def test_a_withheld_claim_that_no_rerun_matches_is_shown_as_dropped(posted):
    market = posted(2, 2, audit_rate=0)
    seat, worker, merger = built_on_anothers_merge(market)
    merge = market.job.latest[2]
    seat.send(calls.report(merge.id, seat.address))
    market.close()
    market.finish(seat, merger, until=lambda: market.state and merge.status is Status.CONVICTED)
    assert (market.states()[2], market.task(2).had_conviction) == ("dropped", False)
    assert "task 2 was withheld, and no rerun has matched it" in market.status().reason
    market.finish(seat, worker, merger)
    market.check_end(seat, worker, merger)


@pytest.mark.full
def test_the_totals_hold_in_simulated_markets(monkeypatch):
    def check(world, _):
        check_totals(world.chain, Indexer(world.chain))

    for module in ("world", "promises"):
        monkeypatch.setattr(f"simulation.{module}.check_books", check)
    with simulator() as run:
        assert [failure for seed in range(6) if (failure := run(seed).failure)] == []
