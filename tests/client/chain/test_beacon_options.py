"""The options that choose a deployment's beacon."""

import json

import pytest

from assay.chain.beacon_options import choose_beacon
from assay.util.errors import InputError
from assay_protocol.beacon import EVMNET, SCHEME

INFO = {
    "public_key": EVMNET.public_key,
    "period": EVMNET.period,
    "genesis_time": EVMNET.genesis,
    "hash": EVMNET.chain_hash,
    "groupHash": "cd7ad2f0e0cce5d8c288f2dd016ffe7bc8dc88dbb229b3da2b6ad736490dfed6",
    "schemeID": SCHEME,
    "metadata": {"beaconID": "evmnet"},
}
RELAY = "http://127.0.0.1:1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_evmnets_parameters_give_its_published_chain_hash(tmp_path, encoding):
    (path := tmp_path / "info.json").write_text(json.dumps(INFO), encoding)
    assert choose_beacon(path, [f" {RELAY}/"], 120, 60) == EVMNET.model_copy(update={"relays": (RELAY,)})


def test_an_epoch_is_rounded_up_to_whole_rounds():
    assert [choose_beacon(None, [], 120, seconds).epoch for seconds in (1, 3, 4, 60)] == [1, 1, 2, 20]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"genesis_time": EVMNET.genesis + 1}, "hash does not match"),
        ({"period": 30}, "hash does not match"),
        ({"public_key": EVMNET.public_key[:-2] + "00"}, "hash does not match"),
        ({"schemeID": "bls-unchained-g1-rfc9380"}, "another scheme"),
        ({"period": 0}, "does not describe a drand beacon"),
        ({"public_key": "xyz"}, "does not describe a drand beacon"),
    ],
)
def test_a_beacon_that_is_described_wrongly_is_refused(tmp_path, changes, cause):
    (path := tmp_path / "info.json").write_text(json.dumps(INFO | changes))
    with pytest.raises(InputError, match=cause):
        choose_beacon(path, [RELAY], 120, 60)


@pytest.mark.parametrize(
    ("relays", "lead_s", "epoch_s", "cause"),
    [
        ([], 120, 60, "needs the relays"),
        (["relay.example"], 120, 60, "not an HTTP address"),
        (["http://127.0.0.1:99999"], 120, 60, "not an HTTP address"),
        (17 * [RELAY], 120, 60, "at most 16"),
        ([RELAY], 0, 60, "--beacon-lead"),
        ([RELAY], 120, 3601, "--beacon-epoch"),
    ],
)
def test_bad_options_are_refused(tmp_path, relays, lead_s, epoch_s, cause):
    (path := tmp_path / "info.json").write_text(json.dumps(INFO))
    with pytest.raises(InputError, match=cause):
        choose_beacon(path, relays, lead_s, epoch_s)
