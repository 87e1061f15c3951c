"""A ledger comes to the same snapshot as a plain reading of the events, whatever its endpoint and its disk do."""

import errno
import os
from contextlib import suppress
from dataclasses import replace
from random import Random

import pytest
from web3 import Web3

from assay.bench.faults.rpc_proxy import RpcProxy
from assay_protocol import calls
from assay_protocol.apply_events import apply
from assay_protocol.chain import Call, Chain, connect
from assay_protocol.contract_records import Status
from assay_protocol.errors import ChainError
from assay_protocol.failover import Failover
from assay_protocol.ledger import Ledger
from assay_protocol.log_reader import FINAL_DEPTH
from assay_protocol.peer_addresses import Contact
from assay_protocol.pruning import SEAL_LIFE_S, forget
from assay_protocol.snapshot import Snapshot
from helpers.faulty_rpc import Clock, fork, proxied, stake, stretched
from helpers.in_process_market import Marketplace
from helpers.small_plans import lanes_and_merges, liar, long_task


@pytest.fixture
def seen(network):
    with proxied(network) as both:
        yield both


def plain(network):
    state = Snapshot(network.chain.block())
    for event in network.chain.events(0, state.block.number):
        apply(state, event)
    return state


def synced(*arguments, **options):
    ledger = Ledger(*arguments, **options)
    ledger.sync()
    return ledger


def catch_up(ledger, budget_s=None):
    events = []
    for _ in range(2000):
        with suppress(ChainError):
            events += ledger.sync(budget_s)
        if ledger.is_current and ledger.is_whole:
            return events
    raise AssertionError("it never caught up")


def stir(network, times=3, gap=1):
    account = network.account(10**6)
    for amount in range(1, times + 1):
        network.chain.send(account, stake(amount))
        if gap:
            network.mine(gap)
    return account


def small_job(network, folder, **terms):
    return Marketplace(network, folder, lanes_and_merges(lanes=1, rounds=1)[0], **terms)


def first_logged_block(proxy):
    """A list that gains the first block of each ranged read."""
    firsts = []

    def note(request):
        if request["method"] == "eth_getLogs" and "fromBlock" in request["params"][0]:
            firsts.append(int(request["params"][0]["fromBlock"], 16))

    proxy.before = note
    return firsts


@pytest.mark.parametrize("blocks", [1, 2 * FINAL_DEPTH])
def test_an_idle_ledgers_calls_do_not_grow_with_history(network, seen, blocks):
    _, chain = seen
    account = stir(network)
    network.mine(blocks)
    ledger = synced(chain, forgets=True)
    busy_block = Call("Token", "approve", (account.address, 1))
    for change, cost in [
        (lambda: None, 1),
        (network.mine, 1),
        (lambda: network.chain.send(account, busy_block), 2),
        (lambda: network.mine(2), 5),
        (lambda: network.mine(20), 5),
    ]:
        change()
        chain.calls.clear()
        assert (ledger.sync(), chain.calls.total()) == ([], cost)


@pytest.mark.parametrize("new_blocks", [0, 2, 5])
@pytest.mark.parametrize("depth", [2, 3])
def test_a_reorganisation_rereads_no_history(network, seen, depth, new_blocks):
    proxy, chain = seen
    stir(network, gap=2)
    ledger = synced(chain)
    ledger_before, head, firsts = ledger.snapshot, network.chain.block(), first_logged_block(proxy)
    fork(network, depth, new_blocks)
    events = ledger.sync()
    assert ledger.snapshot == plain(network)
    assert (ledger.snapshot is ledger_before, len(events)) == ((True, 0) if depth == 2 else (False, 2))
    assert all(first >= head.number - 4 for first in firsts)


def test_a_reorganisation_below_the_final_depth_rereads_everything(network, seen):
    stir(network, gap=FINAL_DEPTH // 2 + 1, times=1)
    snapshot = network.chain.request("evm_snapshot")
    stir(network, gap=FINAL_DEPTH + 2, times=1)
    ledger = synced(seen[1])
    network.chain.request("evm_revert", snapshot)
    network.skip(5)
    network.mine(FINAL_DEPTH + 9)
    assert (len(ledger.sync()), ledger.snapshot) == (1, plain(network))


@pytest.mark.parametrize("refuses_batches", [False, True])
def test_a_lagging_back_end_loses_no_event(network, seen, refuses_batches):
    proxy, chain = seen
    proxy.lag_blocks, proxy.lags_alternately, proxy.refuses_batches = 3, True, refuses_batches
    ledger, events = Ledger(chain, stale_patience_s=3600), []
    for times in (1, 2, 3, 1):
        stir(network, times, gap=times // 2)
        while ledger.snapshot.block != network.chain.block():
            # Each sync's first request reaches the fresh back end, and the next the stale one.
            proxy.http_requests = 0
            events += catch_up(ledger)
    assert events == network.chain.events(0, ledger.snapshot.block.number)
    assert ledger.snapshot == plain(network)


def test_an_endpoint_that_flips_between_fresh_and_stale_never_shows_an_older_state(network, seen):
    (proxy, chain), clock = seen, Clock()
    stir(network)
    ledger, fresh = synced(chain, stale_patience_s=60, clock=clock), plain(network)
    for _ in range(3):
        proxy.lag_blocks = 4
        for _ in range(2):
            with pytest.raises(ChainError, match="has been seen"):
                ledger.sync()
            assert (ledger.is_current, ledger.snapshot) == (False, fresh)
            clock.now += 59
        proxy.lag_blocks = 0
        assert (ledger.sync(), ledger.is_current) == ([], True)

    fork(network, 4)
    with pytest.raises(ChainError):
        ledger.sync()
    clock.now += 60
    ledger.sync()
    assert ledger.snapshot == plain(network) != fresh


@pytest.mark.parametrize("cap", [10, 500, 10_000])
def test_it_catches_up_under_a_cap_and_rate_limits(network, cap):
    stir(network, times=6, gap=0)
    factor = 1 + cap // 2
    with stretched(network, factor) as url, RpcProxy(url) as proxy:
        proxy.max_log_blocks, proxy.limit_every = cap, 7
        ledger = Ledger(Chain(connect(proxy.url, timeout_s=60), network.chain.deployment))
        events = catch_up(ledger)
    expected = network.chain.events(0, network.chain.block().number)
    assert events == [replace(each, block=each.block * factor) for each in expected]
    assert events[-1].block - events[0].block > 2 * cap
    assert proxy.http_requests > proxy.limit_every
    assert replace(ledger.snapshot, block=network.chain.block()) == plain(network)


def test_it_narrows_for_too_many_results_and_keeps_its_progress_through_an_outage(network, seen):
    proxy, clock = seen[0], Clock()
    chain = Chain(Web3(Failover([proxy.url], 60, clock)), network.chain.deployment)
    stir(network, times=8)
    ledger, proxy.max_logs = Ledger(chain), 2

    def fail_midway(_):
        proxy.limit_every = int(ledger.snapshot.events >= 3)
        proxy.retry_after_s = 3

    proxy.before = fail_midway
    with pytest.raises(ChainError, match="limits the rate"):
        ledger.sync()
    reached, proxy.limit_every, firsts = ledger.snapshot.block.number, 0, first_logged_block(proxy)
    clock.now += 3
    assert ledger.sync() == network.chain.events(0, network.chain.block().number)
    assert min(firsts) == reached + 1


def test_open_deadlines_come_before_older_history(network, seen, tmp_path):
    proxy, chain = seen
    old = small_job(network, tmp_path / "old")
    network.mine(300)
    network.skip(1)
    live = small_job(network, tmp_path / "live")
    network.chain.send(old.builder, Call("Market", "close", (old.number,)))
    live.run(live.verifier(), live.solver(), until=live.has_claim(0))

    ledger, proxy.max_log_blocks = Ledger(chain), 10
    while not ledger.is_current:
        ledger.sync(budget_s=0)
    whole = plain(network)
    assert (ledger.is_whole, ledger.snapshot.jobs) == (False, {live.number: whole.jobs[live.number]})
    assert ledger.snapshot.unsettled() == whole.unsettled() != []

    stir(network, times=1)
    assert ([each.name for each in ledger.sync(budget_s=0)], ledger.is_current) == (["Staked"], True)
    catch_up(ledger, budget_s=0)
    assert ledger.snapshot == plain(network)


@pytest.mark.full
@pytest.mark.parametrize("is_convicted", [False, True])
def test_a_job_is_forgotten_once_nothing_about_it_can_matter(network, tmp_path, is_convicted):
    market, path = Marketplace(network, tmp_path, long_task(4, 2, 8, 1), keep_s=3 * 86400), tmp_path / "journal"
    nodes, ledger = [market.verifier(), market.solver()], Ledger(network.chain, path, forgets=True)
    if is_convicted:
        market.finish(nodes[0], market.solver(liar(1, 0)), until=lambda: bool(market.state.convicted))
    market.finish(*nodes, until=lambda: market.job.is_finished and not market.job.seats)
    assert (market.job.latest[0].status, bool(market.state.convicted)) == (Status.SETTLED, is_convicted)

    def is_kept_after(seconds):
        network.skip(seconds)
        network.mine(FINAL_DEPTH)
        ledger.sync()
        return market.number in ledger.snapshot.jobs

    assert is_kept_after(0)
    size = path.stat().st_size
    assert is_kept_after(3 * 86400 + 60)
    market.chain.send(market.builder, Call("Keeping", "end", (market.number,)))
    assert is_kept_after(0) == is_convicted
    assert not is_convicted or not is_kept_after(SEAL_LIFE_S + 60)
    expected = plain(network)
    forget(expected, {market.number})
    assert ledger.snapshot == expected == synced(network.chain, path, forgets=True).snapshot
    assert (expected.attempts, expected.disputes, expected.convicted) == ({}, {}, set())
    assert path.stat().st_size < size


def test_a_seat_keeps_a_job_and_later_events_of_a_forgotten_one_are_ignored(network, tmp_path):
    seated = small_job(network, tmp_path / "a")
    seated.run(seated.verifier())
    empty = small_job(network, tmp_path / "b")
    network.skip(empty.terms.deadline + 1 - network.chain.block().time)
    network.mine(FINAL_DEPTH)
    ledger = synced(network.chain, forgets=True)
    network.chain.send(empty.builder, Call("Market", "close", (empty.number,)))
    assert "Closed" not in [each.name for each in ledger.sync()]
    assert (set(ledger.snapshot.jobs), ledger.snapshot.accounts) == ({seated.number}, plain(network).accounts)


def test_an_abandoned_seat_or_lease_keeps_a_job_only_for_its_holder(network, tmp_path):
    market, path = small_job(network, tmp_path), tmp_path / "journal"
    verifier, solver = market.verifier(), market.solver()
    market.run(verifier, solver, until=lambda: bool(market.job.latest))
    network.chain.send(market.builder, Call("Market", "close", (market.number,)))

    def is_kept_for(owner):
        network.mine(FINAL_DEPTH)
        return market.number in synced(network.chain, path, forgets=True, owner=owner).snapshot.jobs

    assert is_kept_for(market.builder.address)
    network.skip_past(market.job.latest[0].deadline)
    owners = market.builder.address, verifier.address, solver.address
    assert list(map(is_kept_for, owners)) == [False, True, True]


@pytest.fixture
def journal(network, tmp_path):
    small_job(network, tmp_path)
    account = stir(network)
    network.chain.send(account, calls.announce(account.address, Contact(b"\1" * 32, "a", "b")))
    network.chain.send(account, calls.seal(account.address, bytes(32), 1))
    network.mine(FINAL_DEPTH + 1)
    synced(network.chain, tmp_path / "journal", forgets=True)
    return tmp_path / "journal"


def test_a_restart_reads_only_what_is_new_and_an_idle_journal_stays_flat(network, seen, journal):
    proxy, chain = seen
    ledger, before = synced(chain, journal, forgets=True), journal.stat()
    for _ in range(3):
        network.mine(50)
        ledger.sync()
    after = journal.stat()
    assert (after.st_size, after.st_ino, after.st_mode & 0o777) == (before.st_size, before.st_ino, 0o600)

    network.mine(60)
    firsts, written = first_logged_block(proxy), journal.read_bytes()
    assert synced(chain, journal, forgets=True, is_read_only=True).snapshot == plain(network)
    assert min(firsts) > network.chain.block().number - FINAL_DEPTH - 60 - 50
    assert journal.read_bytes() == written


def test_a_damaged_journal_only_costs_a_longer_read(network, journal):
    good, expected = journal.read_bytes(), plain(network)
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in (14, 23, 40, 70, 100, len(good) - 1)]
    for damaged in [b"", good[:20], good[:-1], good + b"x", *flipped]:
        journal.write_bytes(damaged)
        assert synced(network.chain, journal, forgets=True).snapshot == expected
    journal.unlink()
    assert synced(network.chain, journal, forgets=True).snapshot == expected
    assert journal.stat().st_size == len(good)


def test_a_journal_that_is_foreign_or_open_to_others_is_not_used(network, seen, journal):
    proxy, chain = seen
    firsts = first_logged_block(proxy)
    synced(chain, journal, forgets=False, is_read_only=True)
    journal.chmod(0o666)
    synced(chain, journal, forgets=True, is_read_only=True)
    journal.chmod(0o600)
    chain.deployment = chain.deployment.model_copy(update={"first_block": 2})
    synced(chain, journal, forgets=True, is_read_only=True)
    assert (firsts.count(1), firsts.count(2)) == (2, 1)


@pytest.mark.parametrize("blocks", [1, pytest.param(2 * FINAL_DEPTH, marks=pytest.mark.full)])
def test_a_journal_of_another_branch_is_replaced(network, tmp_path, blocks):
    snapshot = network.chain.request("evm_snapshot")
    stir(network, times=1, gap=FINAL_DEPTH + 5)
    synced(network.chain, tmp_path / "journal")
    network.chain.request("evm_revert", snapshot)
    stir(network, times=2, gap=blocks // 2 + 1)
    assert synced(network.chain, tmp_path / "journal").snapshot == plain(network)


def test_a_full_disk_leaves_the_old_journal_and_no_error(network, journal, monkeypatch):
    def fail(descriptor, mode):
        os.close(descriptor)
        raise OSError(errno.ENOSPC, "No space left on device")

    ledger, written = synced(network.chain, journal, forgets=True), journal.read_bytes()
    stir(network, times=1, gap=FINAL_DEPTH + 1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdopen", fail)
        ledger.sync()
    assert (journal.read_bytes(), list(journal.parent.glob("journal?*"))) == (written, [])
    for path in (journal, journal.parent, journal / "beneath"):
        assert synced(network.chain, path, forgets=True).snapshot == ledger.snapshot == plain(network)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2))
def test_random_faults_and_reorganisations_change_nothing(network, seen, tmp_path, seed):
    (proxy, chain), random, path = seen, Random(seed), tmp_path / "journal"
    account, markets, nodes, forgotten = network.account(10**6), [], [], set()
    ledger, luck = Ledger(chain, path, forgets=True), Random(seed)
    proxy.before = lambda _: {"result": 7} if luck.random() < 0.01 else None
    for turn in range(18):
        if turn % 6 == 0:
            markets.append(market := small_job(network, tmp_path / str(turn), keep_s=0))
            nodes = [market.verifier(), market.solver()]
        if turn % 6 == 3:
            market.finish(*nodes)
        if turn % 6 == 4:
            network.skip(1)
            network.mine(FINAL_DEPTH + 1)
        start = network.chain.block().number
        for _ in range(random.randrange(6)):
            random.choice(nodes).daemon.step()
        network.chain.send(account, stake(1))
        network.mine(random.randrange(1, 4))

        proxy.max_log_blocks, proxy.max_logs = random.choice([None, 10, 50]), random.choice([None, 12])
        proxy.limit_every, proxy.refuses_batches = random.choice([0, 0, 23]), random.random() < 0.15
        proxy.lag_blocks, proxy.lags_alternately = random.choice([0, 0, 2]), True
        for _ in range(random.randrange(6)):
            with suppress(ChainError):
                ledger.sync(budget_s=0)
        if random.random() < 0.5:
            fork(network, random.randint(1, network.chain.block().number - start), random.randrange(4))
        if random.random() < 0.3:
            if random.random() < 0.3 and path.exists():
                path.write_bytes(path.read_bytes()[:-1])
            ledger = Ledger(chain, path, forgets=True)
        catch_up(ledger, budget_s=0)
        proxy.lag_blocks = 0
        catch_up(ledger)

        expected = plain(network)
        forgotten = expected.jobs.keys() - ledger.snapshot.jobs.keys()
        assert all(expected.jobs[job].closed and not expected.jobs[job].seats for job in forgotten)
        assert not any(each.id.job in forgotten for each in expected.unsettled())
        forget(expected, forgotten)
        assert ledger.snapshot == expected, f"turn {turn}"
    assert forgotten
