"""What the beacon will decide, worked out apart from the nodes and the contracts."""

import hashlib

from eth_utils.crypto import keccak

from assay.devnet.beacon import sign
from assay_protocol.contract_records import BASIS_POINTS


def round_for(world, claimed_at):
    period_s = world.terms.draw_period_s
    period_end = claimed_at + period_s - claimed_at % period_s if period_s else claimed_at
    return world.deployment.beacon.round_after(max(period_end, world.seated_at))


def is_audited(world, claim, claimed_at):
    """It is known to all from the moment that the claim's round is out."""
    published = hashlib.sha256(sign(round_for(world, claimed_at))).digest()
    return int.from_bytes(keccak(published + claim.packed.to_bytes(32))) % BASIS_POINTS < world.terms.audit_rate
