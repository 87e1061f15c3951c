"""A finished model is kept by several nodes, which are paid against proofs."""

from fractions import Fraction

import pytest

import assay
from assay.market.download import JobResult, download
from assay.market.job_status import results_of
from assay.market.manifest import fetch_manifest
from assay.training.plans.plan_builder import Output
from assay.util.amounts import as_amount
from assay_engine.tensor import raw_bytes
from assay_node import solver
from assay_node.private_job_trust import Trust
from assay_node.risk_policy import Policy
from assay_node.service.duties import proofs_due
from assay_node.service.retention import files_to_keep
from assay_protocol.errors import UnavailableError
from assay_protocol.keeping import CONTEST_S, PLACES
from assay_protocol.pricing import JOIN_GAS, PROOF_GAS, ROUND_GAS
from assay_protocol.privacy import Roles
from assay_verifier import verifier
from helpers.in_process_market import Marketplace
from helpers.posted_jobs import Crew, check_books, small_job
from helpers.small_plans import long_task

DAY_S = 24 * 3600


class Peer:
    """One machine's view of the shared kubo. It reads only what a peer that is online has pinned."""

    def __init__(self, real, peers):
        self._real, self._peers = real, peers
        self.pins, self.is_online = {}, True
        peers.append(self)

    def serves(self, cid):
        return self.is_online and cid in self.pins.values()

    def add(self, data, name=None):
        cid = self._real.add(data, name)
        if name:
            self.pins[name] = cid
        return cid

    def pinned(self, cids):
        return self.pins

    def pull(self, cid, max_bytes):
        return len(self.cat(cid, max_bytes))

    def cat(self, cid, max_bytes):
        if not self.is_online or not any(each.serves(cid) for each in self._peers):
            raise UnavailableError(f"no peer has {cid}")
        return self._real.cat(cid, max_bytes)


class Machine:
    """A node that sweeps its disk and its pins as soon as its own rules allow."""

    def __init__(self, crew, decide, peers):
        def recorded(view):
            yield from decide(view)
            self.needed = files_to_keep(view).needed

        self.peer = Peer(crew.blobs, peers)
        self.node = crew.solver(decide=recorded, blobs=self.peer)
        self.address = self.node.address

    def sweep(self):
        self.node.step()
        self._keep_only(self.needed)

    def drop_everything(self):
        self._keep_only(set())
        self.peer.is_online = False

    def _keep_only(self, names):
        self.node.runner.store.file_store.sweep(names, float("inf"))
        self.peer.pins = {name: cid for name, cid in self.peer.pins.items() if name in names}


def keepers(market):
    held = market.job.keeping.held(market.state.now, market.chain.deployment.beacon)
    return {each.owner for each in held.values()}


def run_until(market, nodes, time):
    """Skips from alarm to alarm, which may lie past the job's deadline."""
    market.terms = market.terms._replace(deadline=time)
    market.finish(*nodes)
    market.network.skip_past(time)
    market.run(*nodes)


def test_a_model_outlives_its_solver_its_builders_machine_and_a_keeper_that_drops_it(network, user, client, tmp_path):
    job_file = small_job(tmp_path / "job", lanes=1, rounds=1, keep_days=30)
    quote = client.quote(job_file)
    crew, peers = Crew(network, tmp_path, client.submit(job_file).job), []
    assert quote.keeping == as_amount(crew.terms.keep_pay) > 0
    assert quote.total == quote.pay + quote.audit_fees + quote.keeping
    builder = Peer(crew.blobs, peers)
    builder.pins = {path.name: crew.blobs.add(path.read_bytes()) for path in (user.home / "builder/store").iterdir()}
    seats = [Machine(crew, verifier.decide, peers) for _ in range(PLACES)]
    maker = Machine(crew, solver.decide, peers)
    nodes = [each.node for each in (*seats, maker)]
    crew.finish(*nodes, until=lambda: crew.job.is_complete)
    builder.is_online = False
    crew.finish(*nodes, until=lambda: crew.job.keeping is not None)
    start = crew.job.keeping.start
    maker.drop_everything()

    run_until(crew, nodes[:-1], start + CONTEST_S + 3600)
    assert keepers(crew) == {each.address for each in seats} == set(client.status().keeping.keepers)
    assert not crew.job.seats
    assert proofs_due(crew.state, seats[0].address, network.chain.deployment.beacon).keys() == {crew.number}
    for each in seats:
        each.sweep()
    (cheat, *honest), newcomer = seats, Machine(crew, solver.decide, peers)
    cheat.drop_everything()
    worth = {each: each.node.net for each in seats}

    nodes = [each.node for each in (*seats, newcomer)]
    run_until(crew, nodes, start + 9 * DAY_S)
    assert keepers(crew) == {each.address for each in (*honest, newcomer)}
    run_until(crew, nodes, start + 25 * DAY_S)
    for each in (*honest, newcomer):
        each.sweep()

    def fetched(folder):
        store = crew.new_store(Peer(crew.blobs, [*peers]))
        manifest = fetch_manifest(store, crew.job)
        result = JobResult(crew.job, manifest, results_of(crew.state, crew.job, manifest))
        return download(store, network.chain.deployment, result, tmp_path / folder, None, lambda _: None).model_root

    # The newcomer alone is enough, though it never had a part in the job.
    for each in honest:
        each.peer.is_online = False
    assert fetched("out") == assay.run_job(job_file, backend="reference").model_root
    for each in honest:
        each.peer.is_online = True

    run_until(crew, nodes, start + 31 * DAY_S)
    keeping, share = crew.job.keeping, Fraction(crew.terms.keep_pay, PLACES)
    assert keeping.has_ended
    assert cheat.node.net == worth[cheat]
    assert all(0.99 * share < each.node.net - worth[each] <= share for each in honest)
    assert 0.7 * share < newcomer.node.net < 0.75 * share
    money = check_books(client, network, crew.number).money
    assert (money.reserved, as_amount(crew.state.credits[user.owner.address])) == (0, money.refunded)
    for each in (*honest, newcomer):
        each.sweep()
    with pytest.raises(UnavailableError):
        fetched("later")


@pytest.mark.parametrize("private", [False, True], ids=["public", "private"])
def test_a_proof_shows_plain_bytes_only_in_a_public_job_and_costs_no_more_gas_than_is_paid_for(
    network, tmp_path, monkeypatch, private
):
    market = Marketplace(network, tmp_path, long_task(4, 2, 50_000, 1), private=private, keep_s=DAY_S)
    policy = Policy(trust=Trust(is_anyone=True))
    nodes = [market.verifier(policy=policy), market.verifier(policy=policy), market.solver(policy=policy)]
    market.run(*nodes)
    for node in nodes if private else ():
        market.admit(node.address, Roles.SOLVER | Roles.VERIFIER)
    sent, send = [], network.chain.send

    def recording(account, call, *more):
        sent.append((call, receipt := send(account, call, *more)))
        return receipt

    monkeypatch.setattr(network.chain, "send", recording)
    market.finish(*nodes)

    keeping = market.job.keeping
    assert (keeping.has_ended, {each.owner for each in keeping.places.values()}) == (True, {x.address for x in nodes})
    assert keeping.paid > 0.9 * keeping.pay
    plain = bytes(raw_bytes(market.output(Output(0, 0))[0]))
    proofs = [call.arguments[2 + (call.function == "join")] for call, _ in sent if call.function in ("join", "prove")]
    assert len(proofs) == 2 * PLACES
    assert all((each.chunk[:16] in plain, bool(each.spec)) == (not private, not private) for each in proofs)
    for name, most in {"Keeping.join": JOIN_GAS, "Keeping.prove": PROOF_GAS, "Beacon.submit": ROUND_GAS}.items():
        gas = [receipt.gas for call, receipt in sent if str(call) == name]
        assert sum(gas) / len(gas) <= most
