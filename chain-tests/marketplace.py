"""One job on anvil, worked by the real decision code. Questions are answered at once, in this process."""

from functools import cache

from assay import builder
from assay.demo.clock import idle_until
from assay_engine.backends import open_backend
from assay_engine.errors import AssayError
from assay_node import solver
from assay_node.daemon import Daemon
from assay_node.policy import Policy
from assay_node.workbench import Workbench
from assay_protocol.chain import Call
from assay_protocol.computation import ExactMachine
from assay_protocol.ipfs import Ipfs
from assay_protocol.ledger import Ledger
from assay_protocol.store import Store
from assay_verifier import verifier

RATE = 10**18
STAKE = 10**6 * RATE


@cache
def honest(backend="reference"):
    return ExactMachine(open_backend(backend))


class InlineWorkers:
    def __init__(self, bench):
        self.bench, self.answers, self.failures = bench, {}, {}

    def get(self, question):
        if question not in self.answers and question not in self.failures:
            try:
                self.answers[question] = question.answer(self.bench)
            except AssayError as error:
                self.failures[question] = error
        return self.answers.get(question)

    def has_failed(self, question):
        return question in self.failures

    def dispatch(self):
        pass


class Node:
    def __init__(self, market, decide, machine, account=None, blobs=None, memory_bytes=1 << 30):
        self.chain = market.chain
        self.account = account or market.network.account(2 * STAKE)
        self.address = self.account.address
        if not account:
            self.send(Call("Vault", "stake", (STAKE,)))
        self.bench = Workbench(market.new_store(blobs), machine or honest(), memory_bytes)
        self.workers = InlineWorkers(self.bench)
        self.daemon = Daemon(self.chain, self.account, decide, self.workers, Policy())

    def send(self, call):
        return self.chain.send(self.account, call)

    @property
    def net(self):
        free, locked, *_ = self.chain.read(Call("Vault", "stakes", (self.address,)))
        held = [
            self.chain.read(Call(*where, (self.address,))) for where in [("Token", "balanceOf"), ("Vault", "credits")]
        ]
        return free + locked + sum(held) - 2 * STAKE


class Marketplace:
    def __init__(self, network, folder, blueprint, **terms):
        self.network, self.chain, self.blueprint, self._folder = network, network.chain, blueprint, folder
        self.ipfs, self._ledger, self._stores = Ipfs(network.ipfs_address, patience_s=2), Ledger(network.chain), 0
        self.plan, self.store = blueprint.plan(), self.new_store()
        self.terms = builder.fully_audited_terms(self.chain, blueprint, self.plan, RATE)._replace(**terms)
        escrow = 2 * builder.price_of(self.plan, self.terms)
        self.builder = network.account(escrow)
        catalogue = builder.publish(self.store, blueprint, self.plan)
        self.number = builder.post(self.chain, self.builder, self.terms, escrow, catalogue)

    def new_store(self, blobs=None):
        self._stores += 1
        return Store(self._folder / f"store{self._stores}", blobs or self.ipfs)

    def solver(self, machine=None, **options):
        return Node(self, solver.decide, machine, **options)

    def verifier(self, machine=None, **options):
        return Node(self, verifier.decide, machine, **options)

    @property
    def state(self):
        self._ledger.sync()
        return self._ledger.snapshot

    @property
    def job(self):
        return self.state.jobs[self.number]

    def output(self, output):
        return builder.fetch(self.store, self.blueprint, self.job.latest[output.task], output.number)[0]

    def run(self, *nodes, until=lambda: False):
        """The nodes take turns until the condition holds, or none has anything to do."""
        quiet_rounds = 0
        for _ in range(1000):
            was_busy = False
            for node in nodes:
                if until():
                    return
                was_busy |= node.daemon.step()
            quiet_rounds = 0 if was_busy else quiet_rounds + 1
            if quiet_rounds == 2:
                return
            if quiet_rounds:
                self.network.mine(2)
        raise AssertionError("the nodes never came to rest")

    def finish(self, *nodes):
        """Runs them, and skips each wait, until only the builder has anything left to do."""
        self.run(*nodes)
        while until := idle_until(self.state, self.job, self.plan, [node.address for node in nodes]):
            self.network.skip(until - self.state.now)
            self.run(*nodes)
