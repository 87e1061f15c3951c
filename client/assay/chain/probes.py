"""Tries, with calls that cost nothing, each feature of a chain that the contracts rely on."""

from assay.util.errors import InputError
from assay_protocol.errors import RefusalError
from assay_protocol.pending_transactions import gas_limit
from assay_protocol.rpc import Rpc, bytes_of, quantity

# Passes 42 through TSTORE, TLOAD and MCOPY, with PUSH0, and returns it. Code built for Prague uses all four.
_OPCODES = "0x602a5f5d5f5c5f5260205f60205e60206020f3"
_HISTORY = "0x0000F90827F1C53a10cb7A02335B175320002935"
# The referee takes under a million gas, and the move that calls it may settle a dispute too.
_DEAREST_MOVE_GAS = 2_000_000

_SHA256, _MODEXP, _BN254_ADD, _BN254_MUL, _BN254_PAIRING = (f"0x{each:040x}" for each in (2, 5, 6, 7, 8))
_SHA256_OF_NOTHING = 0xE3B0C44298FC1C149AFBF4C8996FB92427AE41E4649B934CA495991B7852B855
# BN254's field and generators, from EIP-197.
_FIELD = 0x30644E72E131A029B85045B68181585D97816A916871CA8D3C208C16D87CFD47
_G1, _MINUS_G1 = (1, 2), (1, _FIELD - 2)
_G2 = (
    0x198E9393920D483A7260BFB731FB5D25F1AA493335A9E71297E485B7AEF312C2,
    0x1800DEEF121F1E76426A00665E5C4479674322D4F75EDADD46DEBD5CD992F6ED,
    0x090689D0585FF075EC9E99AD690C3395BC4B313370B38EF355ACDADCD122975B,
    0x12C85EA5DB8C6DEB4AAB71808DCB408FE3D1E7690C43D37B4CE6CC0166FA7DAA,
)
_KNOWN_ANSWERS = [
    ("SHA-256", _SHA256, (), (_SHA256_OF_NOTHING,)),
    ("modular exponentiation", _MODEXP, (32, 32, 32, 3, 4, 7), (4,)),
    ("BN254 addition", _BN254_ADD, (*_G1, 0, 0), _G1),
    ("BN254 multiplication", _BN254_MUL, (*_G1, 1), _G1),
    ("BN254 pairing", _BN254_PAIRING, (*_G1, *_G2, *_MINUS_G1, *_G2), (1,)),
    ("BN254 pairing", _BN254_PAIRING, (*_G1, *_G2), (0,)),
]


def probe(rpc: Rpc, place: str) -> None:
    """Raises an InputError, which names the chain as `place`, for the first thing that it lacks."""
    if _call(rpc, {"data": _OPCODES}) != _words(42):
        raise InputError(f"{place} lacks transient storage, MCOPY or PUSH0. Use a chain with Prague's opcodes")
    for name, address, given, expected in _KNOWN_ANSWERS:
        if _call(rpc, {"to": address, "data": f"0x{_words(*given).hex()}"}) != _words(*expected):
            raise InputError(f"{place} has no working precompile for {name}. Use another chain")
    if not _has_pins(rpc):
        raise InputError(
            f"contracts on {place} cannot read its blocks' hashes, by BLOCKHASH or by EIP-2935, so every call that "
            "risks tokens would revert. Use another chain"
        )
    room = rpc.ask(lambda head: quantity(head["gasLimit"]), "eth_getBlockByNumber", "latest", False)
    if room < (offer := gas_limit(rpc, _DEAREST_MOVE_GAS)):
        raise InputError(f"{place} has blocks of {room:,} gas, and a dispute's move may offer {offer:,}. Use another")


def _has_pins(rpc: Rpc) -> bool:
    """Whether either source that contracts/libraries/Branch.sol reads gives the hash that the endpoint gives."""
    head = rpc.block().number
    # A block cannot see its own hash.
    seen, tag = (rpc.block(head - 1), hex(head)) if head else (rpc.block(0), "pending")
    number = _words(seen.number).hex()
    # What a creation returns may not begin with 0xEF, so this one returns a word of zeros and then BLOCKHASH.
    if _call(rpc, {"data": f"0x7f{number}4060205260405ff3"}, tag) == bytes(32) + seen.hash:
        return True
    return _call(rpc, {"to": _HISTORY, "data": f"0x{number}"}, tag) == seen.hash


def _call(rpc: Rpc, fields: dict[str, str], tag: str = "latest") -> bytes | None:
    try:
        return rpc.ask(bytes_of, "eth_call", fields, tag)
    except RefusalError:
        return None


def _words(*values: int) -> bytes:
    return b"".join(each.to_bytes(32) for each in values)
