"""Anyone can post a job. None may crash a node, or draw it into losing its stake."""

from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from fractions import Fraction

import pytest

from assay.chain.toolchain.install import provision
from assay.market import job_terms
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.tensor import DType, Spec
from assay_node.decision_inputs import Conditions
from assay_node.job_fetch import FetchJob
from assay_node.kubo import Kubo, PortSettings
from assay_node.profitability import UNPAID
from assay_node.replay_requests import Replay, Restore
from assay_node.risk_policy import Policy
from assay_node.service.peers import wanted_peers
from assay_node.task_runner import ReplayInputs
from assay_node.worker_requests import CheckJob
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Result
from assay_protocol.contract_records import LONGEST_STAY_S, AuditStage, Seat, Status
from assay_protocol.errors import RevertError, UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_protocol.market_rules import offer_of
from assay_protocol.peer_addresses import Contact
from assay_protocol.task import Input, Origin
from helpers.in_process_market import RATE, STAKE, Marketplace, honest
from helpers.small_plans import lanes_and_merges, liar, long_task, program

DAY_S = 24 * 3600


def seat_by_hand(market):
    verifier = market.verifier()
    verifier.send(calls.enlist(market.job, verifier.address))
    return verifier


@pytest.mark.parametrize("cid", [b"\xff\xff", b"", b"\x1b[2J" * 2000], ids=len)
def test_nodes_work_on_beside_any_bytes_that_pass_for_a_cid(network, tmp_path, cid):
    market = Marketplace(network, tmp_path, long_task())
    stranger = network.account(1)
    network.chain.send(stranger, Call("Market", "post", (market.terms, 1, cid)))
    network.chain.send(stranger, Call("Market", "bind", (market.number + 1, 0, bytes(32), cid)))
    market.finish(market.verifier(), market.solver())
    assert market.job.latest[0].status is Status.SETTLED


@pytest.mark.parametrize(
    "code",
    ["0x5b5f56", "0x60015f5260205ffd", "0x634e487b7160e01b5f52609960045260245ffd", "0x60025f5260205ff3", "0x00", "0x"],
    ids=["spins", "reverts with true", "panics oddly", "returns two", "returns nothing", "has no code"],
)
def test_a_broken_gate_is_only_a_refusal(network, tmp_path, code):
    gate = network.account(0).address
    network.chain.request("anvil_setCode", gate, code)
    market = Marketplace(network, tmp_path, long_task(), gate=gate)
    with pytest.raises(RevertError, match="NotAdmitted"):
        seat_by_hand(market)


@pytest.mark.parametrize(
    "terms",
    [
        {"verifier_stake": STAKE},
        {"rate": 0},
        {"window_s": 300 * DAY_S},
        {"audit_time_s": 600},
        {"bond": STAKE},
        {"window_s": 3600},
        {"audit_time_s": 3600},
        {"clock_s": 3600},
        {"gate": "0x" + "12" * 20},
        {"verifier_stake": STAKE // 10},
        {"deadline": 300 * DAY_S},
    ],
    ids=str,
)
def test_a_verifier_takes_no_seat_on_terms_that_could_cost_it(network, tmp_path, terms):
    if "deadline" in terms:
        terms = {"deadline": network.chain.block().time + terms["deadline"]}
    market = Marketplace(network, tmp_path, long_task(), **terms)
    market.run(market.verifier())
    assert not market.job.seats


def test_a_verifier_takes_no_seat_in_a_job_that_cannot_pay(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    unfunded = job_terms.post(network.chain, network.account(1), market.terms, 1, market.job.catalogue)
    market.run(market.verifier())
    assert [bool(market.state.jobs[number].seats) for number in (market.number, unfunded)] == [True, False]


def test_a_verifier_takes_no_more_seats_than_its_stake_can_honour(network, tmp_path):
    plan_builder = long_task()
    plan_builder.tasks[0] = replace(plan_builder.tasks[0], work=5000, exposure=STAKE // RATE * 3 // 10)
    markets = [Marketplace(network, tmp_path / str(each), plan_builder, verifier_stake=1) for each in range(3)]
    markets[0].run(markets[0].verifier())
    assert [bool(market.job.seats) for market in markets] == [True, True, False]


@pytest.mark.parametrize(
    ("change", "terms"),
    [
        ({"work": 10_000, "exposure": STAKE // RATE * 3 // 4}, {}),
        ({"exposure": 1000}, {}),
        ({"duration_s": 300 * DAY_S}, {}),
        ({}, {"rate": 0}),
        ({}, {"window_s": 300 * DAY_S}),
        ({}, {"audit_time_s": 600}),
    ],
)
def test_a_solver_takes_no_lease_that_ties_it_up_or_pays_nothing(network, tmp_path, change, terms):
    plan_builder = long_task()
    plan_builder.tasks[0] = replace(plan_builder.tasks[0], **change)
    market = Marketplace(network, tmp_path, plan_builder, verifier_stake=1, **terms)
    seat_by_hand(market)
    market.run(market.solver())
    assert not market.job.latest


def test_a_solver_that_misses_a_lease_loses_one_deposit_and_no_more(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    solver = market.solver()
    market.run(market.verifier(), solver, until=lambda: bool(market.job.latest))
    network.skip(market.plan.tasks[0].duration_s + 10)
    market.run(solver)
    assert [attempt.status for attempt in market.state.attempts.values()] == [Status.EXPIRED]


def test_a_task_whose_steps_cost_far_more_than_they_count_is_declined(network, tmp_path):
    plan_builder, many = PlanBuilder(), (Spec(DType.I32, ()),) * 1000
    start = program(lambda data, _: [[data[0] + 1]], [many])
    step = program(lambda state, *_: [[state[0] + 1]], [many], [many[:1]])
    data = plan_builder.constant([each.zeros() for each in many])
    plan_builder.task("the task", plan_builder.recipe([(start, 1), (step, 10**6)]), [data])
    market = Marketplace(network, tmp_path, plan_builder)
    nodes = market.verifier(), market.solver()
    market.run(*nodes, until=lambda: bool(market.job.seats))
    assert not market.job.seats
    assert all("starting its steps" in str(*each.workers.failures.values()) for each in nodes)


class Slow:
    """Each of its runs seems to take `run_s`."""

    def __init__(self, monkeypatch, run_s):
        self.prepare, self.trace, self.probe = honest().prepare, honest().trace, honest().probe
        self.run_s, self.now = run_s, 0
        for module in ("worker_requests", "replay_requests"):
            monkeypatch.setattr(f"assay_node.{module}.monotonic", lambda: self.now)

    def advance(self, *arguments, **options):
        self.now += self.run_s
        return honest().advance(*arguments, **options)


def test_a_solver_claims_nothing_that_ran_too_slowly_to_defend(network, tmp_path, monkeypatch):
    market = Marketplace(network, tmp_path, long_task())
    # Three such runs fit in the clock, but leave no hour for a stop of the chain.
    machine = Slow(monkeypatch, market.terms.clock_s // 4)
    solver = market.solver(machine)
    market.run(market.verifier(), solver)
    assert market.job.latest[0].status is Status.LEASED
    assert "too slowly to be defended" in str(*solver.workers.failures.values())

    # A slow spell costs only another try.
    machine.run_s = market.terms.clock_s // 8
    solver.workers.failures.clear()
    market.run(solver)
    assert market.job.latest[0].status is Status.CLAIMED

    machine.run_s = market.terms.clock_s
    assert market.solver(machine).workers.get(Restore(ReplayInputs.of(market.state, market.job.latest[0]), 1))


def test_a_verifier_attests_nothing_that_ran_too_slowly_to_defend(network, tmp_path, monkeypatch):
    market = Marketplace(network, tmp_path, long_task())
    verifier = market.verifier(Slow(monkeypatch, market.terms.clock_s // 2))
    market.run(verifier, market.solver())
    assert market.job.latest[0].claim.audit.stage is AuditStage.DRAWN
    assert "too slowly to be defended" in str(*verifier.workers.failures.values())


def test_a_slow_segment_hides_neither_a_false_one_after_it_nor_a_witness(network, tmp_path, monkeypatch):
    market = Marketplace(network, tmp_path, long_task())
    machine = Slow(monkeypatch, market.terms.clock_s // 2)
    verifier, cheat = market.verifier(machine), market.solver(liar(35, 5))
    market.run(verifier, cheat, until=lambda: bool(market.state.disputes))
    assert [each.segment for each in market.state.disputes.values()] == [2]

    request = Replay.audit(market.state, market.job.latest[0])
    first_only = replace(request, sample=request.sample[:1])
    assert verifier.workers.get(first_only) is None
    assert len(verifier.workers.get(first_only.without_speed_check()).witnesses) == 1


def test_a_claim_of_roots_with_nothing_behind_them_is_convicted(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    verifier, cheat = market.verifier(), market.solver()
    market.run(verifier, cheat, until=lambda: bool(market.job.latest))
    cheat.send(calls.claim(market.job.latest[0].id, Result((bytes(32),) * 2, (bytes(32),)), "nowhere"))
    network.skip(600)
    market.run(verifier)
    network.skip(market.terms.clock_s + 10)
    market.run(verifier)
    assert market.job.latest[0].status is Status.CONVICTED


def test_a_job_whose_every_task_fails_does_not_keep_a_solver_from_the_next(network, tmp_path):
    plan_builder = long_task()
    missing = (Input(Origin.CONSTANT, root=bytes([number]) * 32) for number in range(40))
    # The first task is sound, or the job would not be considered at all.
    plan_builder.leaves += [replace(plan_builder.leaves[0], index=n, inputs=(x,)) for n, x in enumerate(missing, 1)]
    hostile = Marketplace(network, tmp_path / "hostile", plan_builder)
    seat_by_hand(hostile)
    market = Marketplace(network, tmp_path, long_task())
    solver = market.solver()
    market.run(market.verifier(), solver)
    assert market.job.latest[0].was_claimed
    assert len(solver.workers.failures) == 8


@pytest.mark.parametrize("missing", ["programs", "constants"])
def test_a_job_that_serves_only_part_of_itself_gets_no_check_and_no_seat(network, tmp_path, missing):
    plan_builder = long_task()
    market = Marketplace(network, tmp_path, plan_builder)
    served = {"programs": plan_builder.programs, "constants": plan_builder.constants}
    del served[missing]
    catalogue = market.store.publish([market.plan.root, *(root for each in served.values() for root in each)])
    number = job_terms.post(network.chain, network.account(market.escrow), market.terms, market.escrow, catalogue)
    market.run(verifier := market.verifier())
    job = market.state.jobs[number]
    assert (bool(market.job.seats), bool(job.seats)) == (True, False)
    assert verifier.workers.failures.keys() == {FetchJob.of(job)}


def test_a_seat_leaves_long_after_the_deadline_however_the_job_is_spun_out(network, tmp_path):
    plan_builder = long_task()
    market = Marketplace(network, tmp_path, plan_builder, window_s=300 * DAY_S)
    verifier, solver = seat_by_hand(market), market.solver(policy=Policy(longest_window_s=300 * DAY_S))
    market.run(solver, verifier)
    network.skip(market.terms.deadline + LONGEST_STAY_S + 10 - market.state.now)
    market.run(verifier)
    assert (market.job.latest[0].status, market.job.seats) == (Status.CLAIMED, {})


def test_a_convicted_solver_can_build_nothing_more_on_its_doomed_claims(network, tmp_path):
    market = Marketplace(network, tmp_path, lanes_and_merges(lanes=1)[0], audit_rate=0)
    cheat = market.solver()
    market.run(market.verifier(), cheat, until=market.has_claim(3))
    bid = market.number, market.plan, offer_of(market.job, market.plan.tasks[4], cheat.address), cheat.address
    cheat.send(calls.challenge(market.job.latest[1], 0, cheat.address))
    network.skip(market.terms.clock_s + 10)
    cheat.send(calls.finish(market.state.disputes[1]))
    for call in (calls.lease(*bid), calls.solve(*bid, Result((), (bytes(32),) * 2), "nowhere")):
        with pytest.raises(RevertError, match="SolverConvicted"):
            cheat.send(call)


def test_junk_jobs_are_not_checked_and_crowd_out_neither_a_job_nor_its_peers(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3, width=4, chain=1))
    node, state = market.solver(), deepcopy(market.state)
    real = state.jobs.pop(market.number)

    def listed(number):
        owner = f"0x{number:040x}"
        addresses = (f"/ip4/127.0.0.1/tcp/{4 * number + key}/p2p/{'Q' * 40}" for key in range(4))
        state.accounts.contacts[owner] = {f"{owner}{n}": Contact(ipfs=each) for n, each in enumerate(addresses)}
        return owner

    for number in range(1, 201):
        terms, seats = (
            real.terms._replace(plan=number.to_bytes(32)),
            {listed(1000 + n): Seat(real.terms) for n in range(20)},
        )
        funded = 1 if number % 2 else real.funded * 10
        state.jobs[number] = replace(real, id=number, terms=terms, funded=funded, seats=seats, catalogue="none")
    state.jobs[999] = replace(real, id=999, builder=listed(999))

    view, _ = node.daemon.due_calls(state, True, Conditions(gas_price=Fraction(1)))
    assert CheckJob.of(real) in node.workers.replies
    assert node.workers.failures.keys() == {FetchJob.of(state.jobs[number]) for number in range(2, 201, 2)}
    assert {view.declined[number] for number in range(1, 201, 2)} == {UNPAID}
    assert state.jobs[999].builder in {each.owner for each in wanted_peers(view, {}, True)}


@pytest.mark.parametrize("allows_private", [False, True])
def test_a_strangers_private_address_is_dialled_only_if_the_operator_allows_it(network, tmp_path, allows_private):
    market = Marketplace(network, tmp_path, long_task())
    (address,), node = market.blobs.addresses(), market.solver()
    network.chain.send(market.builder, calls.announce(market.builder.address, Contact(ipfs=address)))
    view, _ = node.daemon.due_calls(market.state, True, Conditions())
    dialled = [each.multiaddress for each in wanted_peers(view, {}, allows_private)]
    assert dialled == ([address] if allows_private else [])

    # kubo hears of addresses by itself too.
    kubo = Kubo(provision().ipfs, tmp_path / "kubo", PortSettings(allows_private=allows_private))
    try:
        with nullcontext() if allows_private else pytest.raises(UnavailableError):
            Ipfs(kubo.address).connect(address)
        assert len(Ipfs(kubo.address).peers()) == allows_private
    finally:
        kubo.close()


@pytest.mark.parametrize(("excess", "is_taken"), [(0, True), (1, False)])
def test_a_job_whose_redo_reaches_further_than_a_stake_pays_for_is_declined(network, tmp_path, excess, is_taken):
    plan_builder, _ = lanes_and_merges(rounds=14)
    assert {each.work for each in plan_builder.leaves} == {1}
    market = Marketplace(network, tmp_path, plan_builder, redo_tasks=plan_builder.plan().least_exposure // 2 + excess)
    market.run(market.verifier())
    assert bool(market.job.seats) == is_taken
