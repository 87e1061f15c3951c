"""A dispute at a real model's size. Run with `-s` for the figures."""

import resource
import time

import pytest

from assay.compiled import compile_job
from assay.jobfile import load_job
from assay_protocol.position import Position
from assay_protocol.records import Outcome, Turn
from marketplace import Marketplace, honest
from small_plans import liar
from tiny_jobs import write_job


@pytest.mark.full
def test_a_flipped_bit_in_a_lora_step_of_smollm2_is_convicted(network, tmp_path):
    model, data = {"base": "HuggingFaceTB/SmolLM2-135M", "lora_rank": 8}, {"sequence_length": 128}
    job = write_job(tmp_path, model=model, data=data, method="lofi", rounds=1, steps=2, batch_size=4)
    compiled = compile_job(load_job(job))
    gradient = compiled.lanes.gradient_indices[len(compiled.lanes.gradient_indices) // 2]
    market = Marketplace(network, tmp_path, compiled.blueprint, rate=10**15, verifier_stake=1)
    del compiled
    verifier = market.verifier(honest("cpu"), memory_bytes=8 << 30)
    cheat = market.solver(liar(2, gradient, element=100, bit=20, backend="cpu"), memory_bytes=8 << 30)
    market.run(verifier, cheat, until=lambda: bool(market.state.disputes))

    seconds = {verifier: 0, cheat: 0}
    while disputes := market.state.open_disputes():
        node, started = cheat if disputes[0].turn is Turn.DEFENDER else verifier, time.perf_counter()
        assert node.daemon.step()
        seconds[node] += time.perf_counter() - started

    (dispute,) = market.state.disputes.values()
    gas = sum(map(network.chain.gas_used, dispute.transactions))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{len(dispute.transactions)} moves, {gas:,} gas; the challenger took {seconds[verifier]:.0f} s")
    print(
        f"of a {market.terms.clock_s:,} s clock; the builder and both sides in one process peaked at {peak_gb:.1f} GB"
    )
    last = Position.decode(dispute.positions[-1])
    assert (dispute.outcome, last.index, last.start) == (Outcome.DEFENDER_WRONG, gradient, 100)
    assert gas < 3_000_000
