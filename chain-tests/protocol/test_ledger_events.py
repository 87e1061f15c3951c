"""The ledger holds what the contracts do after each kind of event, and again when a reorganisation undoes it."""

import pytest

from assay.devnet.cheats import roles
from assay.devnet.local_network import localnet
from assay_node import solver
from assay_node.risk_policy import Policy
from assay_protocol import calls
from assay_protocol.ledger import Ledger
from helpers.faulty_rpc import fork
from helpers.in_process_market import Marketplace
from helpers.market_checks import check_ledger, throw
from helpers.small_plans import lanes_and_merges

MERGER = roles.merging(roles.once(solver.decide))
COVERED = {
    *("CollateralSet", "CollateralFreed", "Leased", "Claimed", "Unpacked", "Expired", "Forfeited", "Cleared"),
    *("Dropped", "Released", "Convicted", "Appealed", "Paused", "Redone", "Demoted", "Settled", "Finished"),
}


@pytest.fixture
def network(tmp_path):
    """Not the shared one, as an anvil that has run for long cannot be rolled back this far."""
    with localnet(tmp_path / "network") as started:
        yield started


def test_the_ledger_follows_an_eventful_job_forwards_and_backwards(network, tmp_path):
    market = Marketplace(network, tmp_path, lanes_and_merges(lanes=1, rounds=2)[0], audit_rate=0, redo_tasks=1)
    seat, holder, heir = market.verifier(), market.solver(policy=Policy(skips_leases=True)), market.solver()
    market.run(seat, market.solver(decide=roles.once(solver.decide)), market.solver(decide=MERGER))
    throw(market, market.job.latest[0])
    market.run(holder, until=lambda: market.job.latest[0].stands)
    market.run(market.solver(decide=MERGER))
    market.run(holder, until=lambda: 3 in market.job.latest)
    merge, packed, lease = (market.job.latest[task] for task in (1, 2, 3))
    # The stale merge gave the same result, and the holder must not name that one.
    assert merge.id in [edge.parent for edge in packed.edges]
    holder.send(calls.expire(lease))
    for _ in range(2):
        seat.send(calls.once_unpacked(market.job.latest[2], calls.report(packed.id, seat.address)))
    throw(market, merge)
    heir.send(calls.redo(market.job))
    market.finish(seat, holder, heir)
    assert {each.name for each in market.chain.events(0, market.state.block.number)} >= COVERED

    while market.state.attempts:
        check_ledger(market.chain, market.state)
        fork(network, 1)
    (fresh := Ledger(market.chain)).sync()
    assert market.state == fresh.snapshot
