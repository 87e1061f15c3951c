"""Asks a chain what it charges beyond the gas that Assay's figures count, which were measured under Osaka's rules."""

import hashlib
from fractions import Fraction
from weakref import WeakKeyDictionary

from eth_utils.abi import function_signature_to_4byte_selector

from assay_protocol.errors import RefusalError
from assay_protocol.rpc import Rpc, bytes_of, quantity

SAMPLE_BYTES, SAMPLE_GAS = 512, 100_000
"""A typical call's data and gas. What a rollup charges for this one is spread over its gas."""

# Returns the gas that it took to fill a new storage slot. It is given too little for EIP-8037's reservoir to hide any.
_SLOT_PROBE = {"data": "0x5a60015f555a90035f5260205ff3", "gas": hex(2_000_000)}
_SLOT_PROBE_GAS = 22_107
# Data that a rollup cannot compress, sent to an address with no code, and what that costs under EIP-7623.
_DATA_PROBE = {"to": f"0x{0xDEAD:040x}", "data": f"0x{hashlib.shake_128().hexdigest(SAMPLE_BYTES)}"}
_DATA_PROBE_GAS = 21_000 + 40 * SAMPLE_BYTES
_OP_FEE_ORACLE = "0x420000000000000000000000000000000000000F"
# A transaction's fields other than its data and signature.
_ENVELOPE_BYTES = 64

_storage_factors: WeakKeyDictionary[Rpc, Fraction] = WeakKeyDictionary()


def storage_factor(rpc: Rpc) -> Fraction:
    """How many times dearer new storage is than it was measured to be. A connection remembers the answer."""
    if rpc not in _storage_factors and (gas := _call(rpc, _SLOT_PROBE)):
        _storage_factors[rpc] = Fraction(max(gas, _SLOT_PROBE_GAS), _SLOT_PROBE_GAS)
    return _storage_factors.get(rpc, Fraction(1))


def extra_data_gas(rpc: Rpc) -> int:
    """The further gas that the sample's data takes. Arbitrum charges its fee for L1 in this way."""
    try:
        return max(rpc.ask(quantity, "eth_estimateGas", _DATA_PROBE) - _DATA_PROBE_GAS, 0)
    except RefusalError:
        return 0


def surcharge_wei(rpc: Rpc, data_bytes: int, gas: int) -> int:
    """What an OP Stack chain takes from the sender apart from gas: its fee for L1, and its operator's. Elsewhere 0."""
    figures = {"getL1FeeUpperBound(uint256)": data_bytes + _ENVELOPE_BYTES, "getOperatorFee(uint256)": gas}
    calls = (function_signature_to_4byte_selector(name) + figure.to_bytes(32) for name, figure in figures.items())
    return sum(_call(rpc, {"to": _OP_FEE_ORACLE, "data": f"0x{data.hex()}"}) for data in calls)


def _call(rpc: Rpc, fields: dict[str, str]) -> int:
    try:
        return int.from_bytes(rpc.ask(bytes_of, "eth_call", fields, "latest")[:32])
    except RefusalError:
        return 0
