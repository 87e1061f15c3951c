"""The beacon's contract, against evmnet's published rounds and the local beacon's."""

import hashlib
import random

import pytest
from py_ecc.optimized_bn128 import FQ2, b2, field_modulus

from assay.chain.toolchain.artifacts import compile_contracts
from assay.chain.toolchain.install import provision
from assay.devnet.beacon import sign
from assay_protocol.beacon import EVMNET
from assay_protocol.chain import Call, transact
from assay_protocol.errors import ExecutionError, RefusalError, RevertError
from assay_protocol.ledger import Ledger

PUBLISHED = {
    1: "11f812d738a36b2210dc88c2d635ad8039588205f42445d6de09e6530165c346"
    "2a23aca348c84badcf8df5321ac24577b7963d5b0d780bc4626baedb45cde373",
    2: "1dbfe644485f31e2a7978fb551b50933b0001e64397fd2b7dc4022e8e2fcdbc3"
    "25798cea5506deec489c8db3b4697f6b1bb6be8934b95bd9c0db88923487d9ad",
    1_000_000: "139a803860ff6d842b822b8b37eaeccc4e278dd44440535a976530a1a503e85e"
    "11d84b824f18e608a85e627e6b1b08322060cbcf7eca1ea78489252907e8473a",
    9_337_227: "01d65d6128f4b2df3d08de85543d8efe06b0281d0770246ae3672e8ddd3efda0"
    "269373123458f0b5c0073eeed1c816a06809e127421513e34ee07df6987910b3",
    10_000_000: "2c7b65b5acfe55256910ca71cf0a0fa71ac34c2a1167f86a22930a03e70ebec0"
    "0f7a530796e7ee38600b06da0390634a9b154e3eebc3b323dde2111e1c8ebdf3",
    20_000_000: "1ad7a10ece71f082a5c931983eca674ecb297b22f9396cde3a5015b9d9179541"
    "1f11d5de506f74f17645ac04a2fe6b53458a123f66e2fcb1e2ab86cb8c2d5409",
}
FIRST_RANDOMNESS = "781b75698adc3af62cfa55db83cf0c73ae54e1ac8c0d4c3a2224126b65369ec5"


def creation(network, **changes):
    schedule, artifact = EVMNET.model_copy(update=changes), compile_contracts(provision())["Beacon"]
    factory = network.chain.web3.eth.contract(abi=artifact.abi, bytecode=artifact.creation_code)
    arguments = bytes.fromhex(schedule.public_key), schedule.genesis, schedule.period, schedule.epoch, schedule.lead
    return {"data": factory.constructor(*arguments).data_in_transaction}


@pytest.fixture
def evmnet(network):
    """Makes calls to a contract that has evmnet's parameters."""
    chain = network.chain
    address = transact(chain.web3, network.treasury, chain.deployment.chain_id, creation(network)).created
    return lambda function, *arguments: Call("Beacon", function, arguments, at=address)


def test_published_evmnet_rounds_verify_once(network, evmnet):
    chain = network.chain
    for round_, text in PUBLISHED.items():
        submit = evmnet("submit", round_, bytes.fromhex(text))
        assert chain.read(evmnet("seeds", round_)) == bytes(32)
        gas = chain.send(network.treasury, submit).gas
        print(f"round {round_}: {gas:,} gas")
        assert gas < 300_000
        assert chain.read(evmnet("seeds", round_)) == hashlib.sha256(bytes.fromhex(text)).digest()
        with pytest.raises(RevertError, match="AlreadyPublished"):
            chain.send(network.treasury, submit)
    assert chain.read(evmnet("seeds", 1)).hex() == FIRST_RANDOMNESS
    assert chain.read(evmnet("publicKey")).hex() == EVMNET.public_key


def test_a_round_has_one_signature_in_one_encoding(network, evmnet):
    true = bytes.fromhex(PUBLISHED[1])
    x, y = int.from_bytes(true[:32]), int.from_bytes(true[32:])
    points = [(x + field_modulus, y), (x, y + field_modulus), (x, field_modulus - y), (x, y + 1), (y, x), (0, 0)]
    others = [bytes.fromhex(PUBLISHED[2]), sign(1), true + b"\0", true[:-1], true[:32], b""]
    for signature in [*(a.to_bytes(32) + b.to_bytes(32) for a, b in points), *others]:
        with pytest.raises(RevertError, match="BadRoundSignature"):
            network.chain.send(network.treasury, evmnet("submit", 1, signature))


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"public_key": "00" * 128}, "BadPublicKey"),
        ({"public_key": EVMNET.public_key[:-2] + "00"}, "BadPublicKey"),
        ({"public_key": EVMNET.public_key + "00"}, "BadPublicKey"),
        ({"period": 0}, "BadSchedule"),
        ({"epoch": 0}, "BadSchedule"),
        ({"lead": 0}, "BadSchedule"),
    ],
)
def test_a_beacon_that_could_not_work_is_not_deployed(network, changes, error):
    with pytest.raises(ExecutionError) as caught:
        network.chain.request("eth_call", creation(network, **changes), "latest")
    assert network.chain.refusal(Call("Beacon", "constructor"), caught.value.data).name == error


def test_a_key_on_the_curve_but_outside_its_subgroup_is_refused(network):
    # The norm of a square is a square, and gives its root.
    def root(value):
        return pow(value, (field_modulus + 1) // 4, field_modulus)

    x = FQ2([1, 0])
    real, imaginary = (x**3 + b2).coeffs
    norm, half = root(real**2 + imaginary**2), pow(2, -1, field_modulus)
    parts = (root((real + sign_ * norm) * half) for sign_ in (1, -1))
    candidates = (FQ2([part, imaginary * pow(2 * part, -1, field_modulus)]) for part in parts)
    y = next(each for each in candidates if each**2 == x**3 + b2)
    key = b"".join(part.to_bytes(32) for each in (x, y) for part in reversed(each.coeffs))
    # The failed pairing uses up the gas, so the constructor may not get as far as its own error.
    with pytest.raises(RefusalError):
        network.chain.request("eth_call", creation(network, public_key=key.hex()), "latest")


def test_a_time_gets_the_first_used_round_that_is_its_lead_away(network, evmnet):
    draw = random.Random(0)
    near_genesis = range(EVMNET.genesis - 122, EVMNET.genesis + 2)
    for time in [0, *near_genesis, *(draw.randrange(1 << 40) for _ in range(20))]:
        round_ = network.chain.read(evmnet("roundAfter", time))
        assert round_ == EVMNET.round_after(time)
        assert network.chain.read(evmnet("timeOf", round_)) == EVMNET.time_of(round_) >= time + 120
        assert round_ % 20 == 0
        assert round_ == 20 or EVMNET.time_of(round_ - 20) < time + 120


def test_the_contract_accepts_the_local_beacons_signatures(network):
    # Each takes two trips through the map, so these reach all three of its cases.
    assert all(network.chain.read(Call("Beacon", "verify", (each, sign(each)))) for each in range(1, 40))


def test_the_local_beacon_signs_a_round_once_the_chain_reaches_it(network):
    chain, schedule = network.chain, network.chain.deployment.beacon
    now = chain.block().time
    round_ = schedule.round_after(now)
    assert schedule.time_of(round_) == now + 1
    assert network.signatures.get(round_ - 1)
    assert network.signatures.get(round_) is None

    network.skip(1)
    signature = network.signatures.get(round_)
    receipt = chain.send(network.treasury, Call("Beacon", "submit", (round_, signature)))
    event = Ledger(chain).sync()[-1]
    assert (event.name, event.block) == ("Published", receipt.block)
    assert event.fields == {"round": round_, "seed": hashlib.sha256(signature).digest()}
