"""Nodes in private jobs: whom they work for, and that no other job can get a private job's values out of them."""

import math

import pytest

from assay.devnet.cheats import roles
from assay.market import job_terms
from assay.training.plans.plan_builder import PlanBuilder
from assay_node import solver
from assay_node.decision_inputs import Conditions
from assay_node.private_job_trust import Trust
from assay_node.replay_requests import IsServed
from assay_node.risk_policy import Policy
from assay_node.service.garbage_collector import GarbageCollector
from assay_node.service.retention import files_to_keep
from assay_node.task_runner import ReplayInputs
from assay_node.worker_requests import CheckJob
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import NOBODY, Outcome, Status
from assay_protocol.ipfs import Ipfs
from assay_protocol.job_keys import Keyholder, envelope_for
from assay_protocol.privacy import PRIVATE_PREFIX, NoKeyError, Roles
from assay_verifier import whistleblower
from helpers.in_process_market import Marketplace
from helpers.small_plans import VECTOR, lanes_and_merges, liar, long_task, program, vector

OPEN = Policy(trust=Trust(is_anyone=True))
SECRET = vector(3.25, -1.5, 1e9, 7)


def admitted(market, make, role, *arguments, policy=OPEN, **options):
    node = make(*arguments, policy=policy, **options)
    node.step()
    market.admit(node.address, role)
    return node


def crew(market):
    return admitted(market, market.verifier, Roles.VERIFIER), admitted(market, market.solver, Roles.SOLVER)


def view_of(market, node):
    return node.daemon.due_calls(market.state, True, Conditions())[0]


def doubling(factor=2.0):
    """One task that reads SECRET."""
    plan_builder = PlanBuilder()
    recipe = plan_builder.recipe([(program(lambda data, _: [[data[0] * factor]], [VECTOR]), 1)])
    plan_builder.task("the task", recipe, [plan_builder.constant(SECRET)])
    return plan_builder


def test_a_private_job_heals_a_cheat_and_has_the_bits_of_a_run_on_one_machine(network, tmp_path):
    plan_builder, model = lanes_and_merges(rounds=2)
    market = Marketplace(network, tmp_path, plan_builder, private=True)
    verifier = admitted(market, market.verifier, Roles.VERIFIER)
    cheat = admitted(market, market.solver, Roles.SOLVER, liar(0, 0, bit=30), roles.once(solver.decide))
    market.run(verifier, cheat)
    assert market.job.convicted == {cheat.address}
    market.finish(verifier, admitted(market, market.solver, Roles.SOLVER))
    assert market.is_clean(model)
    assert {each.status for each in market.job.latest.values()} == {Status.SETTLED}


def test_only_an_admitted_whistleblower_can_check_and_convict(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(6, 2, 4, 1), private=True, audit_rate=0)
    cheat = admitted(market, market.solver, Roles.SOLVER, liar(2, 0))
    watcher = market.whistleblower(policy=OPEN)
    market.run(admitted(market, market.verifier, Roles.VERIFIER), cheat, watcher)
    assert market.job.latest[0].status is Status.CLAIMED
    assert "has not given this key" in view_of(market, watcher).declined[market.number]
    market.admit(watcher.address, Roles.READER)
    market.run(cheat, watcher)
    assert market.job.convicted == {cheat.address}


def test_a_node_works_only_where_it_has_opted_in_and_is_admitted_to_its_role(network, tmp_path):
    market = Marketplace(network, tmp_path, doubling(), private=True)
    choosy = Policy(trust=Trust(frozenset({network.treasury.address})))
    unwilling = market.solver()
    unwilling.send(Keyholder(unwilling.account, market.chain.deployment).enrolment)
    market.admit(unwilling.address, Roles.SOLVER)
    refusals = {
        unwilling: "opts in",
        admitted(market, market.solver, Roles.SOLVER, policy=choosy): "opts in",
        admitted(market, market.solver, Roles.VERIFIER | Roles.READER): "as a solver",
        admitted(market, market.verifier, Roles.SOLVER): "as a verifier",
        market.solver(policy=OPEN): "has not given this key",
    }
    verifier = admitted(market, market.verifier, Roles.VERIFIER)
    market.run(verifier, *refusals)
    assert (list(market.job.seats), market.job.latest) == ([verifier.address], {})
    for node, reason in refusals.items():
        assert reason in view_of(market, node).declined[market.number]
    named = Policy(trust=Trust(frozenset({market.builder.address})))
    market.run(verifier, admitted(market, market.solver, Roles.SOLVER, policy=named))
    assert market.job.is_complete


def test_a_node_takes_no_private_job_behind_a_strangers_gate(network, tmp_path):
    market = Marketplace(network, tmp_path, doubling(), private=True, gate=NOBODY)
    verifier = admitted(market, market.verifier, Roles.VERIFIER)
    assert "behind a gate" in view_of(market, verifier).declined[market.number]


def test_a_barred_solver_with_an_empty_disk_and_no_opt_in_still_wins_its_dispute(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(6, 2, 4, 1), private=True)
    verifier, first = crew(market)
    market.run(verifier, first)
    market.admit(first.address, Roles(0))
    rubbish = envelope_for(Keyholder(first.account, market.chain.deployment).public_key, bytes(32))
    replacing = market.number, market.job.privacy.commitment, (), ((first.address, rubbish),)
    market.chain.send(market.builder, Call("Admissions", "admit", replacing))

    false_challenger = admitted(
        market, market.verifier, Roles.READER, None, roles.challenging_falsely(whistleblower.decide)
    )
    market.run(false_challenger, market.solver(account=first.account))
    assert [each.outcome for each in market.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]


def test_a_key_without_the_jobs_reports_nothing_for_its_owner(network, tmp_path):
    market = Marketplace(network, tmp_path, doubling(), private=True)
    verifier, worker = crew(market)
    market.run(verifier, worker, until=market.has_claim(0))
    spare = network.account(0)
    verifier.send(Call("Vault", "setWorker", (spare.address, True)))
    keyless = market.verifier(account=spare, owner=verifier.address)
    network.skip(market.terms.window_s // 2)
    market.run(keyless, worker)
    assert not market.job.latest[0].claim.reporters
    with pytest.raises(NoKeyError):
        IsServed(ReplayInputs.of(market.state, market.job.latest[0]), ()).execute_in_scope(keyless.runner)


def test_withheld_data_is_dropped_by_admitted_seats(network, tmp_path):
    market = Marketplace(network, tmp_path, doubling(), private=True)
    verifier = admitted(market, market.verifier, Roles.VERIFIER)
    hider = admitted(market, market.solver, Roles.SOLVER, None, roles.withholding(roles.once(solver.decide)))
    market.finish(verifier, hider, until=lambda: any(a.status is Status.DROPPED for a in market.state.unsettled()))
    assert market.job.latest[0].claim.reporters == {verifier.address}


class Prying(Marketplace):
    """A stranger's job whose one task reads the root of SECRET, which the stranger has from the chain."""

    def __init__(self, victim, folder, names_its_catalogue, private):
        plan_builder = doubling(3.0)
        plan_builder.constants.clear()
        super().__init__(victim.network, folder, plan_builder, private=private)
        if names_its_catalogue:
            self.chain.send(self.builder, Call("Market", "close", (self.number,)))
            self.chain.send(self.builder, Call("Vault", "withdraw", (self.builder.address,)))
            self.terms = self.terms._replace(plan=victim.terms.plan)
            catalogue = PRIVATE_PREFIX * private + victim.job.catalogue
            self.number = job_terms.post(self.chain, self.builder, self.terms, self.escrow, catalogue)


@pytest.mark.parametrize("private", [False, True], ids=["public", "private"])
@pytest.mark.parametrize("names_its_catalogue", [False, True], ids=["its roots", "its catalogue"])
def test_attack_another_job_names_a_private_jobs_values(network, tmp_path, names_its_catalogue, private):
    market = Marketplace(network, tmp_path, doubling(), private=True)
    nodes = crew(market)
    market.run(*nodes)
    assert market.job.is_complete
    prying = Prying(market, tmp_path / "prying", names_its_catalogue, private)
    for node in nodes if private else ():
        prying.admit(node.address, Roles.SOLVER | Roles.VERIFIER)
    seat = prying.verifier()
    if private:
        prying.admit(seat.address, Roles.VERIFIER)
    seat.send(calls.enlist(prying.job, seat.address))
    market.run(*nodes)
    assert not prying.job.latest
    (failure,) = map(str, nodes[1].workers.failures.values())
    assert ("is not a catalogue" if names_its_catalogue else "does not list the bundle") in failure


def test_a_private_job_finds_nothing_that_a_node_holds_for_public_ones(network, tmp_path):
    public = Marketplace(network, tmp_path, doubling())
    nodes = public.verifier(policy=OPEN), public.solver(policy=OPEN)
    public.run(*nodes)
    prying = Prying(public, tmp_path / "prying", names_its_catalogue=False, private=True)
    for node in nodes:
        prying.admit(node.address, Roles.SOLVER | Roles.VERIFIER)
    public.run(*nodes)
    assert (public.job.is_complete, prying.job.active_seats, prying.job.latest) == (True, 1, {})


def test_attack_another_job_replays_the_builders_envelopes(network, tmp_path):
    market = Marketplace(network, tmp_path, doubling(), private=True)
    nodes = crew(market)
    market.run(*nodes)
    prying, theirs = Prying(market, tmp_path / "prying", names_its_catalogue=True, private=True), market.job.privacy
    copied = prying.number, theirs.commitment, tuple(theirs.roles.items()), tuple(theirs.envelopes.items())
    market.chain.send(prying.builder, Call("Admissions", "admit", copied))
    market.run(*nodes)
    assert (prying.job.seats, prying.job.latest) == ({}, {})
    for node in nodes:
        assert "has not given this key" in view_of(market, node).declined[prying.number]
        # Its scope has the very commitment of the real job's, and no key.
        with pytest.raises(NoKeyError):
            CheckJob.of(prying.job).execute_in_scope(node.runner)


def test_attack_a_builder_makes_its_public_job_private_once_work_has_begun(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(6, 2, 4, 1))
    verifier, worker = market.verifier(), market.solver()
    market.run(verifier, worker, until=market.has_claim(0))
    market.chain.send(market.builder, Call("Admissions", "admit", (market.number, b"\1" * 32, (), ())))
    market.finish(verifier, worker)
    assert (market.job.privacy, market.job.latest[0].claim.audit.attestation) == (None, 1)


def test_the_sweeper_keeps_a_private_claims_evidence_and_lets_it_go_once_settled(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(6, 2, 4, 1), private=True)
    ipfs = Ipfs(network.ipfs_address, patience_s=1, label="swept")
    verifier = admitted(market, market.verifier, Roles.VERIFIER)
    worker = admitted(market, market.solver, Roles.SOLVER, blobs=ipfs)
    market.run(worker, verifier, until=market.has_claim(0))
    file_store, claim = worker.runner.store.file_store, market.job.latest[0]
    sweeper, before = GarbageCollector(file_store, ipfs, 0, 0, is_embedded=False), set(file_store.files())
    sweeper.sweep(files_to_keep(view_of(market, worker)), math.inf)
    assert (set(file_store.files()), sweeper.unserved) == (before, {})
    assert all(name.startswith(market.job.scope.prefix) for name in before)

    ipfs.unpin(ipfs.pins()[market.job.scope.prefix + claim.claim.result.outputs[0].hex()])
    sweeper.sweep(files_to_keep(view_of(market, worker)), math.inf)
    assert list(sweeper.unserved) == [claim.id]
    market.finish(verifier, worker)
    network.skip(60)
    sweeper.sweep(files_to_keep(view_of(market, worker)), math.inf)
    assert (file_store.files(), ipfs.pins()) == ({}, {})
