"""A dispute over one flipped bit in a real model's training step."""

import resource

import pytest

from assay.bench.gas.dispute import dispute_gas
from assay.bench.gas.report import DISPUTE_LIMIT
from assay_protocol.pricing import DISPUTE_GAS


@pytest.mark.full
def test_a_flipped_bit_in_a_lora_step_of_smollm2_is_convicted(network, tmp_path):
    dispute = dispute_gas(network, tmp_path)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{dispute}; the builder and both sides in one process peaked at {peak_gb:.1f} GB")
    assert dispute.gas < min(DISPUTE_LIMIT, DISPUTE_GAS)
