"""Times each page and route of the explorer on a job of 10,000 tasks.

The job is posted to a real chain and kubo. Its leases and claims are simulated events, as mining them takes long.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import requests

import assay
from assay.chain.connect import deployment_text
from assay.devnet.demo.sample_job import write_sample_job
from assay.devnet.local_network import localnet
from assay.explorer.server import listening
from assay.explorer.views import Views
from assay.market.ipfs_cache import fetch_plan
from assay.util.home import scratch_folder
from assay_protocol.chain_types import Event
from assay_protocol.claims import ClaimId
from assay_protocol.contract_records import NOBODY, Edge
from assay_protocol.plan import Plan
from assay_protocol.store import BUNDLE, Store
from assay_protocol.task import Origin

LANES, ROUNDS, SOLVERS, REPEATS = 4, 2000, 100, 5
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}


def simulated_events(plan: Plan, store: Store, now: int) -> Iterator[Event]:
    """Every task but the last is claimed. None settles and one has fallen, which leaves the most to work out."""
    loss = store.put(BUNDLE, [np.array(1.5, np.float32)])
    catalogue = store.publish([loss]).encode()
    for task in plan.tasks[:-1]:
        parents = (ClaimId(1, each.source, 1) for each in task.inputs if each.origin is Origin.OUTPUT)
        solver = f"0x{task.index % SOLVERS + 1:040}"
        common: dict[str, Any] = {"claim": ClaimId(1, task.index, 1).packed, "time": now, "deadline": now + 3600}
        leased = {"solver": solver, "worker": solver, "recipe": task.recipe, "inputs": (), "presence": 0}
        fields: dict[str, dict[str, Any]] = {
            "Leased": {**leased, "edges": [Edge(each, False, False).packed for each in parents], "amounts": (1,) * 4},
            "Claimed": {"checkpoints": (), "outputs": (loss,) * task.outputs, "cid": catalogue, "seedBlock": 1},
            "AuditClosed": {"paid": NOBODY},
        }
        yield from (Event(name, {**common, **each}, b"", 0, b"") for name, each in fields.items())
    yield Event("Fell", {"job": 1}, b"", 0, b"")


def slowest(url: str) -> float:
    def once() -> float:
        started = time.perf_counter()
        requests.get(url, timeout=60).raise_for_status()
        return time.perf_counter() - started

    return max(once() for _ in range(REPEATS))


def main(folder: Path) -> None:
    job = write_sample_job(folder / "job", SMALL, {"lanes": LANES, "rounds": ROUNDS, "steps": 1, "batch_size": 1})
    with localnet(folder) as network:
        (deployment := folder / "deployment.json").write_text(deployment_text(network.chain.deployment))
        options: dict[str, Any] = {"account": network.treasury, "ipfs": network.ipfs_address, "allow_private": True}
        with assay.Client(network.rpc_url, deployment, **options) as client:
            network_view, number = client.network_view, client.submit(job).job
            plan = fetch_plan(network_view.ipfs_session.store, network_view.indexer.job(number))
            for event in simulated_events(plan, network_view.ipfs_session.store, network_view.indexer.state.now):
                network_view.indexer.take(event)
            paths = ["/", "/jobs/1", "/jobs/1?offset=9500", "/jobs/1/tasks/9000", "/accounts", f"/accounts/0x{1:040}"]
            paths += ["/api/jobs", "/api/jobs/1", "/api/jobs/1/tasks?limit=500", "/api/accounts?limit=500"]
            with listening(Views(network_view), "127.0.0.1", 0) as url:
                for state in ("while IPFS is being read", "afterwards"):
                    seconds = {path: slowest(url + path) for path in paths}
                    worst = max(seconds, key=seconds.__getitem__)
                    print(f"{len(plan.tasks):,} tasks, {state}: at most {seconds[worst]:.2f} s, for {worst}")
                    network_view.cache.wait(time.monotonic() + 120)


if __name__ == "__main__":
    with scratch_folder("explorer") as scratch:
        main(scratch)
