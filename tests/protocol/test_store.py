import base64
import json
import random
import re
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
import requests

from assay.chain.toolchain.install import provision
from assay.devnet import servers
from assay_engine.errors import MalformedError
from assay_protocol import codec
from assay_protocol.errors import UnavailableError
from assay_protocol.file_store import FileStore
from assay_protocol.ipfs import BLOCK_BYTES, Ipfs, block_cid
from assay_protocol.store import BUNDLE, MAX_LINKS, STATE, Store

VALUE = [np.arange(300_000, dtype=np.float32), np.ones((2, 3), np.int8)]
LIMIT = 1 << 21
NOBODY_HAS = "bafkreigh2akiscaildcqabsyg3dfr6chu3fgpregiymsck7e7aqa4s52zy"


@pytest.fixture
def ipfs(network):
    return Ipfs(network.ipfs_address, patience_s=0.5)


@pytest.fixture
def published(ipfs, tmp_path):
    writer = Store(tmp_path / "writer", ipfs)
    root = writer.put(BUNDLE, VALUE)
    return Store(tmp_path / "reader", ipfs), root, writer.publish([root])


def test_a_value_passes_through_ipfs_and_then_stays_on_disk(published):
    reader, root, catalogue = published
    for source in (catalogue, "no catalogue"):
        assert [each.tobytes() for each in reader.get(BUNDLE, root, source, LIMIT)] == [v.tobytes() for v in VALUE]


def test_a_damaged_copy_on_disk_is_fetched_again(published):
    reader, root, catalogue = published
    reader.get(BUNDLE, root, catalogue, LIMIT)
    path = reader.file_store.blocks(root.hex())[-1]
    path.write_bytes(path.read_bytes()[:-1] + b"\x02")
    assert reader.get(BUNDLE, root, catalogue, LIMIT)[1].tolist() == VALUE[1].tolist()
    assert reader.find(BUNDLE, root)


@pytest.mark.parametrize("damage", [lambda b: b[:-1] + b"\x02", lambda b: b[:1000], lambda b: b"junk" + b])
def test_bytes_that_do_not_match_their_root_count_as_withheld(published, ipfs, tmp_path, damage):
    reader, root, _ = published
    stored = damage(FileStore(tmp_path / "writer").read(root.hex()))
    catalogue = ipfs.add(codec.pack(json.dumps({root.hex(): {"cid": ipfs.add(stored), "size": len(stored)}}).encode()))
    with pytest.raises(UnavailableError, match="is not the bundle"):
        reader.get(BUNDLE, root, catalogue, LIMIT)
    assert not list((tmp_path / "reader").iterdir())


def test_a_value_is_refused_if_too_big_unlisted_or_of_another_kind(published):
    reader, root, catalogue = published
    with pytest.raises(UnavailableError, match="over 1,000"):
        reader.get(BUNDLE, root, catalogue, 1000)
    with pytest.raises(UnavailableError, match="does not list"):
        reader.get(BUNDLE, bytes(32), catalogue, LIMIT)
    with pytest.raises(UnavailableError, match="is not the checkpoint"):
        reader.get(STATE, root, catalogue, LIMIT)


@pytest.mark.parametrize(
    "plain",
    [
        *(b"[]", b"{", b'{"00": {"cid": 1, "size": 1}}', b"[" * 100_000, b"\xff", b'{"00": []}'),
        *(b'{"00": {"cid": "", "size": %s}}' % size for size in (b"0", b"true", b"1.5", b"9" * 400)),
    ],
    ids=len,
)
def test_a_malformed_catalogue_is_refused(published, ipfs, plain):
    reader, root, _ = published
    with pytest.raises(UnavailableError, match="not a catalogue"):
        reader.get(BUNDLE, root, ipfs.add(codec.pack(plain)), LIMIT)


def test_a_catalogue_of_countless_entries_is_refused_before_it_is_parsed(published, ipfs):
    reader, root, _ = published
    catalogue = ipfs.add(codec.pack(b"{" + b'"":{},' * 2 * MAX_LINKS + b'"":{}}'))
    with pytest.raises(UnavailableError, match="not a catalogue") as refusal:
        reader.get(BUNDLE, root, catalogue, LIMIT)
    assert "values" in str(refusal.value.__cause__)


def test_large_catalogues_are_not_all_remembered(published, ipfs, monkeypatch):
    reader, root, _ = published
    monkeypatch.setattr("assay_protocol.store._REMEMBERED_CATALOGUE_BYTES", 1 << 20)
    listings = [{f"{each}-{at}": {"cid": "", "size": 1} for at in range(1000)} for each in range(8)]
    for listing in listings:
        with pytest.raises(UnavailableError, match="does not list"):
            reader.get(BUNDLE, root, ipfs.add(codec.pack(json.dumps(listing).encode())), LIMIT)
    assert 0 < reader._catalogue.cache_info().currsize <= 3


@pytest.mark.parametrize(("kind", "most"), [(BUNDLE, 1), (STATE, 15)], ids=["bundle", "checkpoint"])
def test_too_many_bundles_are_refused_before_any_is_read(kind, most):
    with pytest.raises(MalformedError, match=f"the limit is {most}$"):
        kind.decode(memoryview((most + 1).to_bytes(4)))


def test_a_read_is_bounded_in_size_and_time(ipfs):
    assert len(ipfs.cat(ipfs.add(random.Random(0).randbytes(1 << 20)), 1000)) == 1000
    with pytest.raises(UnavailableError, match="could not fetch"):
        ipfs.cat(NOBODY_HAS, 1000)


@pytest.mark.parametrize("name", ["", "/ipns/name", f"{NOBODY_HAS}/part", f"{NOBODY_HAS}\n", "--help"])
def test_only_a_plain_cid_is_ever_passed_to_ipfs(ipfs, name):
    with pytest.raises(UnavailableError, match="not a version 1 CID"):
        ipfs.cat(name, 10)


def test_a_kubo_on_this_machine_is_not_called_through_a_proxy(network, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert Ipfs(network.ipfs_address).add(b"direct") == block_cid(b"direct")


def test_the_codec_names_a_format_that_it_does_not_know():
    assert codec.pack(b"plain") == b"ASSAY\x01\x00plain"
    with pytest.raises(MalformedError, match="later Assay"):
        codec.unpack(b"ASSAY\x02\x00plain")
    with pytest.raises(MalformedError, match="not written by Assay"):
        codec.unpack(b"ASSAY")


@pytest.mark.parametrize(("room_bytes", "files"), [(1000, 0), (2 * LIMIT, 2)])
def test_what_is_fetched_is_kept_only_within_the_limit(published, ipfs, tmp_path, room_bytes, files):
    _, root, catalogue = published
    reader = Store(tmp_path / "small", ipfs, room_bytes)
    assert reader.get(BUNDLE, root, catalogue, LIMIT)
    assert [each.size_bytes > 0 for each in reader.file_store.files().values()] == [True] * files


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives a process's peak memory")
def test_kubo_does_not_hold_a_file_in_memory_to_pin_it(tmp_path):
    size = 170 << 20
    with servers.kubo(provision(), tmp_path) as server:

        def peak():
            return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])

        ipfs = Ipfs(server.address)
        before, cid = peak(), ipfs.add(np.random.default_rng(1).bytes(size), "file")
        assert ipfs.pins() == {"file": cid}
        assert peak() - before < 0.75 * size


@pytest.mark.parametrize("size", [0, 5 << 20])
def test_a_file_of_zeros_is_pinned_and_one_that_nobody_has_is_not(network, size):
    ipfs = Ipfs(network.ipfs_address, label="zeros")
    cid = ipfs.add(bytes(size), "zeros")
    assert (ipfs.pinned([cid]), ipfs.pins()) == ({"zeros": cid}, {"zeros": cid})
    pinned = ipfs.pinned([cid, NOBODY_HAS])
    assert (pinned["zeros"], NOBODY_HAS in pinned.values()) == (cid, False)
    ipfs.unpin(cid)


@pytest.mark.parametrize("size", [0, 1, BLOCK_BYTES])
def test_the_cid_of_one_block_is_known_without_kubo(ipfs, size):
    assert block_cid(data := random.Random(size).randbytes(size)) == ipfs.add(data)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def repeating(network, cid, size, times):
    """A UnixFS file of one block, which links to `cid` again and again."""
    link = {"Hash": {"/": cid}, "Name": "", "Tsize": size}
    data = b"\x08\x02\x18" + varint(size * times) + (b"\x20" + varint(size)) * times
    node = {"Data": {"/": {"bytes": base64.b64encode(data).decode().rstrip("=")}}, "Links": [link] * times}
    url = f"http://127.0.0.1:{network.ipfs_address.split('/')[4]}/api/v0/dag/put?store-codec=dag-pb"
    return requests.post(url, files={"node": json.dumps(node)}, timeout=10).json()["Cid"]["/"]


@pytest.mark.parametrize("odd", ["neither", "value", "catalogue"])
def test_a_strangers_own_layout_is_read_but_never_pinned(network, tmp_path, monkeypatch, odd):
    ipfs, value = Ipfs(network.ipfs_address, label=f"layout-{odd}"), [np.frombuffer(odd.encode(), np.int8)]
    writer = Store(tmp_path / "writer", ipfs)
    root = writer.put(BUNDLE, value)
    stored = writer.file_store.read(root.hex())
    cid = plain = ipfs.add(stored)
    if odd == "value":
        cid = repeating(network, repeating(network, cid, len(stored), 50), 50 * len(stored), 50)
    listing = codec.pack(json.dumps({root.hex(): {"cid": cid, "size": len(stored)}}).encode())
    catalogue = ipfs.add(listing)
    if odd == "catalogue":
        catalogue = repeating(network, catalogue, len(listing), 1)

    reader = Store(tmp_path / "reader", ipfs)
    assert reader.get(BUNDLE, root, catalogue, LIMIT)[0].tobytes() == odd.encode()
    usual = {plain} if odd == "catalogue" else {plain, catalogue}
    assert set(ipfs.pins().values()) == usual
    monkeypatch.setattr(ipfs, "cat", lambda *_: pytest.fail("the catalogue was read again"))
    reader.hold(catalogue)
    ipfs.unpin(*usual)


def test_a_fetched_value_is_returned_though_ipfs_is_too_full_to_pass_it_on(published, ipfs, monkeypatch):
    def refuse(*_):
        raise UnavailableError("no space left on device")

    reader, root, catalogue = published
    monkeypatch.setattr(ipfs, "add", refuse)
    assert reader.get(BUNDLE, root, catalogue, LIMIT)[1].tolist() == VALUE[1].tolist()


def test_the_layout_does_not_depend_on_kubos_own_settings(ipfs, tmp_path):
    data, settings = random.Random(2).randbytes(3 << 20), {"HashFunction": "blake3", "UnixFSRawLeaves": False}
    settings |= {"UnixFSFileMaxLinks": 2, "UnixFSDAGLayout": "trickle"}
    with servers.kubo(provision(), tmp_path) as server:
        other = Ipfs(server.address)
        other._client._client.request("/config", ("Import", json.dumps(settings)), opts={"json": "true"})
        assert other._client.add_bytes(data, opts={"cid-version": 1, "chunker": "size-1048576"}) != ipfs.add(data)
        assert (other.add(data), other.add(b"small")) == (ipfs.add(data), ipfs.add(b"small"))


@pytest.mark.parametrize(("chunks", "links"), [(174, 174), (175, 2)])
def test_a_node_of_the_tree_has_the_links_that_the_protocol_gives_it(ipfs, chunks, links):
    (top,) = ipfs._ask("dag/get", ipfs.add(bytes(chunks << 20)))
    assert len(top["Links"]) == links
