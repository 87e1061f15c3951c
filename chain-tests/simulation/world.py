"""One seed's run: who acts next, when time passes, and when a crash or a reorganisation strikes."""

import math
import random as randomness
from collections import Counter, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field

from eth_account import Account

from assay.bench.harness.in_process import RATE, STAKE, InlineWorkers
from assay.devnet.beacon import LocalSignatures
from assay.market import job_terms
from assay_node import solver
from assay_node.risk_policy import OUTAGE_S, Policy
from assay_node.task_runner import TaskRunner
from assay_protocol.beacon import Signatures
from assay_protocol.claims import ClaimId
from assay_protocol.errors import RevertError
from assay_protocol.ledger import Ledger
from assay_protocol.store import Store
from helpers.in_process_market import honest
from helpers.simulated_hosts import Host, Outage, Peer, Swarm
from simulation.books import check_books, require
from simulation.cast import building, copy_of, draw_cast
from simulation.network import BLOCK_S
from simulation.pacing import Paced
from simulation.plans import draw_shape, write_plan

FUNDS = 2 * STAKE
COIN_WEI = 10**18
SHORT_OUTAGE_S = 300
"""An outage this short must cost its host nothing. One who is in a dispute, or has sealed, is back within it."""

_MAX_TURNS = 20_000
_MAX_REORGANISED = 8
_RETRY_S = 6
_GUARDED = "affirm", "appeal", "clear", "forfeit", "settle", "solve"
_STARTING_CLOCKS = "lease", "claim", "solve", "draw", "seal", "challenge", "open", "pick", "report", "appeal", "finish"


@dataclass
class StoppableBeacon(Signatures):
    """While it is stopped, it gives no round from after the stop. When it resumes it catches up, as drand does."""

    signatures: LocalSignatures
    stops: list[range] = field(default_factory=list)

    def get(self, round):
        now = self.signatures.head().time if self.stops else None
        return None if any(round in each and now in each for each in self.stops) else self.signatures.get(round)


class World:
    """It stands between the daemons and the chain, so it sees each call before that is mined."""

    def __init__(self, network, folder, seed, log=lambda _: None):
        self.network, self.chain, self._folder, self._log = network, network.chain, folder, log
        self.deployment, self.read, self.block = self.chain.deployment, self.chain.read, self.chain.block
        self.random = random = randomness.Random(seed)
        self.swarm, self.hosts, self.counts, self.front_runner = Swarm(), [], Counter(), None
        self._owners, self.undone_challenges, self.chain_stops = {}, set(), []
        self.signatures, self._has_worker_keys = StoppableBeacon(network.signatures), False
        self.cancels_after = math.inf
        # The beacon's rounds follow the clock, so seeds that began at one time would share their draws.
        self.chain.request("evm_setNextBlockTimestamp", self.block().time + random.randint(BLOCK_S, 10**8))
        self.network.mine()
        self._set_up()
        self._post()
        self._faults, self._ambushes = self._draw_faults()
        self.ledger, self._version, self._sent = Ledger(self.chain), 0, 0
        self._unread, self._recent, self._actor = [], [], None
        """Who has sent since the ledger was read, and the latest blocks, each with its sender and what that sent."""
        log(f"{[host.name for host in self.hosts]} {dict(sorted(self._faults.items()))}")

    # Setting up

    def _set_up(self):
        """Chooses the job, its builder and all the others."""
        random = self.random
        audit_settings = job_terms.AuditSettings(random.choice([0.08, 0.25, 0.5, 1, 1]), random.choice([1, 1, 2]))
        self._write_job(draw_shape(random), audit_settings, redoes=random.random() < 0.5)
        if self.terms.draw_period_s:
            self.terms = self.terms._replace(draw_period_s=random.choice([0, 60, *[self.terms.draw_period_s] * 2]))
        self._has_worker_keys = random.random() < 0.4
        self.cancels_after = random.randint(1, max(self.terms.tasks - 2, 1)) if random.random() < 0.15 else math.inf
        raises_after = random.randint(1, min(self.cancels_after, self.terms.tasks))
        raises_after = raises_after if random.random() < (0.5 if self.cancels_after < math.inf else 0.1) else math.inf
        self._log(f"{self.terms.draw_period_s=} {self._has_worker_keys=} {self.cancels_after=} {raises_after=}")
        draw_cast(self)
        self.builder = self.hire("builder", building(self.cancels_after, raises_after), is_honest=True, stake=0)

    def _write_job(self, shape, audit_settings, redoes, adjust=lambda plan: plan):
        self._log(f"{shape} {audit_settings} {redoes=}")
        self.shape = shape
        self.plan_builder, self.model = write_plan(shape, redoes)
        self.plan = adjust(self.plan_builder.plan())
        self.terms = job_terms.terms_for(self.chain, self.plan_builder, self.plan, RATE, audit_settings)

    def hire(self, role, decide, machine=None, *, is_honest=False, stake=STAKE, owner=None, disk=None, policy=None):
        """With an `owner`, it is one more worker for that stake."""
        key = account = self._owners[owner] if owner else self._new_owner(stake)
        if stake and self._has_worker_keys:
            key = self.network.authorise(account, self._new_key())
        name = f"{role}{len(self.hosts)}"
        host = Host(name, decide, machine or honest(), key, account.address, is_honest, disk, policy=policy or Policy())
        self.hosts.append(host)
        return host

    def hire_honest_solver(self, policy, owner=None):
        decide = Paced(solver.decide, self.plan.leaves[0].recipe, self.shape.round_s)
        host = self.hire("solver", decide, is_honest=True, owner=owner, policy=policy)
        self._log(f"{host.name}: {policy.skips_leases=} {policy.speculates=}")
        return host

    def spare_workers(self, machine):
        name = f"spare{len(self.hosts)}"
        return InlineWorkers(TaskRunner(Store(self._folder / name, Peer(self.swarm, name)), machine, 1 << 30))

    def _new_key(self):
        key = Account.from_key(self.random.randbytes(32))
        self.chain.request("anvil_setBalance", key.address, hex(COIN_WEI))
        return key

    def _new_owner(self, stake):
        account = self._new_key()
        self._owners[account.address] = account
        self.network.fund(account, max(FUNDS, stake), stake)
        return account

    def _post(self):
        store = Store(self._folder / "job", Peer(self.swarm, "job"))
        catalogue = job_terms.publish(store, self.plan_builder, self.plan)
        escrow = 20 * job_terms.price_of(self.plan, self.terms)
        self.number = job_terms.post(self.chain, self.builder.account, self.terms, escrow, catalogue)

    def _draw_faults(self):
        """Returns the faults, each under the number of transactions that it follows, and the calls that bring one."""
        random, faults = self.random, {}
        kinds = ["crash"] * random.choice([0, 0, 1, 2, 3]) + ["reorganise"] * random.choice([0, 0, 1, 4, 12])
        ambushes = {"attest": ["reorganise"] * random.choice([0, 0, 0, 4])}
        if random.random() < 0.1:
            kinds.append("stop_beacon")
        if random.random() < 0.2:
            kinds.append("stop_chain")
        elif random.random() < 0.4:
            # Chance alone would seldom stop the chain on the call that starts a clock.
            function = random.choice(_STARTING_CLOCKS)
            ambushes[function] = [None] * random.randint(0, 2) + ["stop_chain"]
        for kind in kinds:
            faults[random.randint(2, 15 + 4 * self.terms.tasks)] = kind
        return faults, ambushes

    # Running

    @property
    def state(self):
        return self.ledger.snapshot

    @property
    def seated_at(self):
        return self.state.jobs[self.number].posted_at + self.deployment.seating_time_s

    def run(self):
        """Until nobody has anything left to do, or to wait for."""
        random, host = self.random, None
        for each in self.hosts:
            each.start(self, self.swarm, self._folder)
        self._sync()
        for _ in range(_MAX_TURNS):
            due = [each for each in self.hosts if self._is_due(each)]
            if not due and not self._unread and not self._wait():
                return
            if due:
                self._take_turn(host := self._next_to_act(due, host))
            # Sometimes the next to act has not seen the last blocks, so that calls race.
            if self._unread and (not due or random.random() < 0.75):
                self._sync()
            if struck := [at for at in self._faults if at <= self._sent]:
                self._sync()
                getattr(self, f"_{self._faults.pop(min(struck))}")()
        require(False, "the nodes come to rest")

    def _next_to_act(self, due, last):
        return last if last in due and self.random.random() < 0.6 else self.random.choice(due)

    def send(self, account, call, seen):
        """What a daemon takes for the chain's."""
        host, is_racing = self._actor, bool(self._unread)
        if self.front_runner and host.is_honest and call.function.startswith("challenge"):
            with suppress(RevertError):
                self._mine(self.front_runner.account, copy_of(call, self.front_runner.owner), None)
                self.counts["challenges copied"] += 1
        coin = self.chain.coin_of(account.address) if host.is_honest and call.function == "open" else None
        try:
            receipt = self._mine(account, call, seen)
        except RevertError as error:
            if host.is_honest:
                self.counts["races lost" if is_racing else f"honest call refused: {call} {error.name}"] += 1
                host.alarm = self.state.now + _RETRY_S
            else:
                self.counts[f"cheat refused: {call} {error.name}"] += call.function in _GUARDED
            raise
        if coin is not None:
            spent = coin - self.chain.coin_of(account.address)
            require(spent <= 0, "a defence's gas is repaid", host.name, spent)
        return receipt

    def _mine(self, account, call, seen):
        name = next(each.name for each in self.hosts if each.account is account)
        try:
            receipt = self.chain.send(account, call, seen)
        except RevertError as error:
            self._log(f"    {name}: {error}")
            raise
        self._log(f"{receipt.block} {name}: {call}")
        self._sent += 1
        self._unread.append(account)
        self._recent.append((account, (call, seen)))
        # Chance alone would seldom undo a draw together with its attestation.
        if (waiting := self._ambushes.get(call.function)) and (kind := waiting.pop(0)):
            self._faults[self._sent - 0.5] = kind
        return receipt

    def _is_due(self, host):
        if host.daemon is None or host.account in self._unread:
            return False
        return host.seen != (self._version, self.swarm.changes) or host.alarm < self.state.now

    def _take_turn(self, host):
        has_news, self._actor = host.seen is None or host.seen[0] != self._version, host
        retry_at = host.alarm if host.alarm > self.state.now and not has_news else math.inf
        host.seen, host.alarm = (self._version, self.swarm.changes), math.inf
        host.daemon.act(self.state, has_news)
        if (rest := host.daemon.idle) is None:
            host.seen = (self._version, -1)
        else:
            host.alarm = min(retry_at, rest.alarm or math.inf)

    def _sync(self):
        before, self._unread = self.state, []
        events = self.ledger.sync()
        self._version += bool(events) or self.state is not before
        if self.state is before:
            for event in events:
                self._log(f"        +{self.state.now - self.state.jobs[self.number].posted_at} {self._describe(event)}")
        for host in (each for each in self.hosts if each.daemon is None):
            outage = host.outages[-1]
            if self._has_much_at_stake(host):
                outage.end = min(outage.end, self.state.now + SHORT_OUTAGE_S)
            if outage.end <= self.state.now:
                self._log(f"{host.name} restarts")
                host.start(self, self.swarm, self._folder)
        if events and self.random.random() < 0.03:
            check_books(self, self.state.active())

    def _has_much_at_stake(self, host):
        parties = [party for each in self.state.open_disputes() for party in (each.defender, each.challenger)]
        return host.owner in parties + [owner for owner, _ in self.state.seals]

    def _wait(self):
        alarm = min(host.alarm if host.daemon else host.outages[-1].end for host in self.hosts)
        if alarm == math.inf:
            return False
        if alarm > self.state.now + BLOCK_S:
            self.chain.request("evm_setNextBlockTimestamp", alarm + self.random.choice([0, 1, 10, 30]))
            # A reorganisation undoes seconds, and never a wait.
            self._recent = []
        else:
            self._recent.append((None, None))
        self.network.mine()
        self._sync()
        return True

    # Faults

    def _crash(self):
        random = self.random
        hosts = [each for each in self.hosts if each.is_honest and each.daemon and len(each.outages) < 2]
        busy = [each for each in hosts if self._has_much_at_stake(each)]
        if hosts := [each for each in busy or hosts if each is not self.builder]:
            seconds = random.choice([random.randint(1, SHORT_OUTAGE_S), random.randint(2000, 12_000)])
            self._stop(random.choice(hosts), seconds, loses_ipfs=random.random() < 0.25)
            self.counts["crashes"] += 1
            self._sync()

    def _stop(self, host, seconds, loses_ipfs=False):
        self._log(f"{host.name} crashes for {seconds} s, {loses_ipfs=}")
        host.crash(self.swarm, Outage(self.state.now, self.state.now + seconds, loses_ipfs))

    def _stop_chain(self):
        """No block is made for an hour, whatever is under way. It is no excuse for any loss."""
        self._log("the chain stops")
        self.chain_stops.append(self.state.now)
        self.counts["stops of the chain"] += 1
        self.counts["stops of the chain in a dispute or a seal"] += bool(self.state.open_disputes() or self.state.seals)
        self.chain.request("evm_setNextBlockTimestamp", self.state.now + OUTAGE_S)
        self.network.mine()
        self._recent = []
        self._sync()

    def _stop_beacon(self):
        seconds = self.random.choice([600, self.terms.audit_time_s + 600, 2 * self.terms.audit_time_s])
        self._log(f"the beacon stops for {seconds} s")
        self.counts["stops of the beacon"] += 1
        self.signatures.stops.append(range(self.state.now + 1, self.state.now + seconds))

    def _reorganise(self):
        """Undoes some blocks. Most of their calls are mined again, in much the same order, before anyone notices."""
        random = self.random
        if not self._recent:
            return
        depth = random.randint(1, min(len(self._recent), _MAX_REORGANISED))
        self._recent, orphans = self._recent[:-depth], self._recent[-depth:]
        self._log(f"the last {depth} blocks are undone")
        self.counts["reorganisations"] += 1
        self.chain.request("anvil_rollback", depth)
        self.chain.request("evm_setNextBlockTimestamp", self.state.now + BLOCK_S)
        self.network.mine()
        self._recent.append((None, None))

        # Nonces keep each account's calls in order, so losing one holds back the rest.
        queues, loss = defaultdict(deque), random.choice([0, 0.2, 1])
        for account, call in orphans:
            queues[account].append(call)
            if call and call[0].function.startswith("challenge"):
                self.undone_challenges.add((call[0].arguments[-2], call[0].arguments[0]))
        for _, (account, _) in sorted(enumerate(orphans), key=lambda each: each[0] + random.uniform(0, 2)):
            if random.random() < loss:
                queues[account].clear()
            if account is None:
                self.network.mine()
                self._recent.append((None, None))
            elif queues[account]:
                with suppress(RevertError):
                    self._mine(account, *queues[account].popleft())
                    self.counts["calls mined again on another branch"] += 1
        self._sync()

    def _describe(self, event):
        names = {host.owner: host.name for host in self.hosts}
        fields = {key: names.get(value, value) for key, value in event.fields.items() if isinstance(value, int | str)}
        if "claim" in fields:
            _, task, number = ClaimId.unpack(fields["claim"])
            fields["claim"] = f"{task}.{number & 0xFFFF}" + "'" * (number >> 16)
        fields.pop("facts", None)
        return " ".join([event.name, *(f"{key}={value}" for key, value in fields.items())])
