"""Runs seeds one after another on one anvil."""

import tempfile
import traceback
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from simulation.network import repeatable_network
from simulation.promises import Verdict
from simulation.world import World

# Waiting for a disk would take a third of the time.
_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


class Run(NamedTuple):
    counts: Counter
    last_block: bytes
    """Its hash covers the whole run."""
    failure: str | None


@contextmanager
def private_network():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="assay") as folder, repeatable_network(Path(folder)) as network:
        yield network


@contextmanager
def fresh_chain(network):
    """Yields a folder for the hosts' disks, and afterwards takes the chain back to where it was."""
    snapshot = network.chain.request("evm_snapshot")
    try:
        with tempfile.TemporaryDirectory(prefix="assay", dir=_MEMORY) as folder:
            yield Path(folder)
    finally:
        network.chain.request("evm_revert", snapshot)


@contextmanager
def simulator():
    """Yields the function that runs a seed."""
    with private_network() as network:
        yield partial(_run, network)


def _run(network, seed, log=lambda _: None, kind=World):
    counts, failure = Counter(), None
    with fresh_chain(network) as folder:
        try:
            world = kind(network, folder, seed, log)
            counts = world.counts
            world.run()
            Verdict(world).check()
        except Exception as error:
            log(traceback.format_exc())
            replay = f"cd chain-tests && python -m simulation {seed} --trace"
            failure = f"seed {seed}: {type(error).__name__}: {str(error)[:300]}\n    replay it with: {replay}"
        return Run(counts, network.chain.block().hash, failure)
