"""Measures a whole dispute between real nodes, over one flipped bit in a LoRA step of a pretrained model."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

from assay.bench.harness.in_process import Marketplace
from assay.config.job_file import load_job
from assay.devnet.cheats.machines import Liar, Lie, flip_bit
from assay.devnet.local_network import Localnet
from assay.training.compile_job import compile_job
from assay.util.home import compile_cache
from assay_engine.backends import open_backend
from assay_engine.errors import AssayError
from assay_protocol.computation import ExactMachine
from assay_protocol.contract_records import Outcome, Turn
from assay_protocol.dispute_position import DisputePosition
from assay_protocol.ipfs import Ipfs

MODEL = "HuggingFaceTB/SmolLM2-135M"

_ELEMENT, _BIT, _MEMORY_BYTES = 100, 20, 8 << 30


@dataclass(frozen=True)
class DisputeGas:
    moves: int
    gas: int
    """The gas of both sides' moves, and of the challenger's seal."""
    challenger_seconds: float
    clock_seconds: int


def dispute_gas(network: Localnet, folder: Path, model: str = MODEL) -> DisputeGas:
    """Plays the dispute and measures it. One step of its job has 512 tokens."""
    (folder / "text.txt").write_text(topics["specialnames"], encoding="utf-8")
    (folder / "job.toml").write_text(
        f'[model]\nbase = {json.dumps(model)}\nlora_rank = 8\n[data]\ntrain = "text.txt"\n'
        '[training]\nmethod = "lofi"\nrounds = 1\nsteps = 2\n'
    )
    compiled = compile_job(load_job(folder / "job.toml"))
    gradient = compiled.lanes.gradient_indices[len(compiled.lanes.gradient_indices) // 2]
    machine, blobs = ExactMachine(open_backend("cpu", cache=compile_cache())), Ipfs(network.ipfs_address)
    market = Marketplace(network, folder, compiled.plan_builder, machine, blobs, rate=10**15, verifier_stake=1)
    del compiled
    liar = Liar(machine, lambda _: Lie(2, gradient, lambda result: flip_bit(result, _ELEMENT, _BIT)))
    verifier, cheat = market.verifier(memory_bytes=_MEMORY_BYTES), market.solver(liar, memory_bytes=_MEMORY_BYTES)
    market.run(verifier, cheat, until=lambda: bool(market.state.seals))
    (sealing,) = (each for each in network.chain.events(0, market.state.block.number) if each.name == "Sealed")
    market.run(verifier, until=lambda: bool(market.state.disputes))

    seconds = 0.0
    while disputes := market.state.open_disputes():
        node, started = cheat if disputes[0].turn is Turn.DEFENDER else verifier, time.perf_counter()
        if not node.daemon.step():
            raise AssayError("a party to the dispute has no move")
        if node is verifier:
            seconds += time.perf_counter() - started

    (dispute,) = market.state.disputes.values()
    last = DisputePosition.decode(dispute.positions[-1])
    if (dispute.outcome, last.index, last.start) != (Outcome.DEFENDER_WRONG, gradient, _ELEMENT):
        raise AssayError("the dispute did not end in a conviction at the flipped bit")
    gas = sum(map(network.chain.gas_used, [sealing.transaction, *dispute.transactions]))
    return DisputeGas(len(dispute.transactions), gas, seconds, market.terms.clock_s)
