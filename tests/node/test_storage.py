"""What a store costs a node in disk and in requests, with a real kubo."""

import math
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from ipaddress import IPv4Address
from unittest.mock import Mock, create_autospec

import numpy as np
import pytest

from assay.chain.toolchain.install import provision
from assay_node.kubo import Kubo, PortSettings, blocks_folder
from assay_node.service.garbage_collector import GarbageCollector
from assay_node.service.retention import FilesToKeep
from assay_protocol import codec
from assay_protocol.file_store import FileStore
from assay_protocol.ipfs import BLOCK_BYTES, Ipfs
from assay_protocol.peer_addresses import HostPort
from assay_protocol.privacy import Scope
from assay_protocol.store import BUNDLE, FILE, STATE, Store

LIMIT = 1 << 24
PORTS = PortSettings(HostPort(IPv4Address("127.0.0.1"), 0), allows_private=True)


class Host:
    """A node's folder, with its embedded kubo."""

    def __init__(self, folder):
        self.folder, self.kubo = folder, Kubo(provision().ipfs, folder / "ipfs", PORTS)
        self.ipfs = Ipfs(self.kubo.address, patience_s=10)
        self.store = self.new_store()

    def new_store(self, helper=None):
        return Store(self.folder / "store", self.ipfs, helper=helper, kubo_blocks=blocks_folder(self.folder / "ipfs"))

    def disk_bytes(self):
        """As `du` counts, with each of a file's links but the first left out."""
        paths = [*(self.folder / "store").rglob("*"), *blocks_folder(self.folder / "ipfs").rglob("*.data")]
        return sum({(status := each.stat()).st_ino: status.st_size for each in paths if each.is_file()}.values())

    def keep_only(self, *names):
        collector = GarbageCollector(self.store.file_store, self.ipfs, 1 << 40, 0, is_embedded=True)
        collector.sweep(FilesToKeep(needed=set(names)), math.inf)

    def close(self):
        self.kubo.close()


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with (
        closing(Host(tmp_path_factory.mktemp("solver"))) as one,
        closing(Host(tmp_path_factory.mktemp("peer"))) as other,
    ):
        other.ipfs.connect(one.ipfs.addresses()[0])
        yield one, other


@pytest.fixture
def hosts(pair):
    for host in pair:
        host.keep_only()
        host.store = host.new_store()
        assert host.disk_bytes() < 1000
    return pair


def noise(seed, size_bytes):
    return np.frombuffer(np.random.default_rng(seed).bytes(size_bytes), np.int8)


@pytest.mark.parametrize("scope", [None, Scope(b"c" * 32, b"k" * 32)], ids=["public", "private"])
@pytest.mark.parametrize("size_bytes", [300_000, 3_500_000])
def test_a_value_takes_its_size_once_on_the_disk_of_its_maker_and_of_its_reader(hosts, scope, size_bytes):
    maker, reader = hosts
    state, store = [[noise(0, size_bytes)]], maker.new_store(ThreadPoolExecutor(1)).within(scope)
    store.offer(root := store.put(STATE, state))
    catalogue = store.publish([root])
    assert reader.store.within(scope).get(STATE, root, catalogue, LIMIT)[0][0].tobytes() == state[0][0].tobytes()
    for host in hosts:
        assert size_bytes < host.disk_bytes() < 1.01 * size_bytes
        # A replay saves what it has fetched, an availability check fetches what is held, and a restart publishes again.
        store = host.new_store().within(scope)
        for repeat, arguments in (
            (store.put, (STATE, state)),
            (store.publish, ([root],)),
            (store.fetch, (STATE, root, catalogue, LIMIT)),
        ):
            repeat(*arguments)
            assert size_bytes < store.used_bytes() <= host.disk_bytes() < 1.01 * size_bytes
        assert len(host.ipfs.pins()) == 2


def test_a_value_is_still_served_once_another_that_shared_its_blocks_has_gone(hosts):
    maker, reader = hosts
    first, second = ([noise(0, 2 * BLOCK_BYTES), noise(seed, 1000)] for seed in (1, 2))
    for gone, kept in ((first, second), (second, first)):
        roots = {id(each): maker.store.put(BUNDLE, each) for each in (first, second)}
        catalogue, root = maker.store.publish(roots.values()), roots[id(kept)]
        maker.keep_only(catalogue, root.hex())
        reader.keep_only()
        assert maker.store.find(BUNDLE, roots[id(gone)]) is None
        assert reader.store.get(BUNDLE, root, catalogue, LIMIT)[1].tobytes() == kept[1].tobytes()


@pytest.mark.parametrize("size_bytes", [1000, 2_500_000])
def test_damage_to_the_one_copy_is_mended_from_a_peer(hosts, size_bytes):
    maker, keeper = hosts
    root = maker.store.put(BUNDLE, value := [noise(3, size_bytes)])
    keeper.store.get(BUNDLE, root, catalogue := maker.store.publish([root]), LIMIT)
    with keeper.store.file_store.blocks(root.hex())[0].open("r+b") as block:
        assert os.fstat(block.fileno()).st_nlink == 2
        block.seek(500)
        block.write(b"rot")
    assert keeper.store.get(BUNDLE, root, catalogue, LIMIT)[0].tobytes() == value[0].tobytes()
    maker.keep_only()
    assert maker.store.get(BUNDLE, root, catalogue, LIMIT)[0].tobytes() == value[0].tobytes()


def test_evidence_outlives_kubo_and_its_folder_and_is_then_served_under_the_same_cid(tmp_path):
    with closing(Host(tmp_path)) as host:
        root = host.store.put(BUNDLE, value := [noise(4, 2_500_000)])
        catalogue, pins = host.store.publish([root]), host.ipfs.pins()
    shutil.rmtree(tmp_path / "ipfs")
    assert host.store.find(BUNDLE, root)[0].tobytes() == value[0].tobytes()
    with closing(Kubo(provision().ipfs, tmp_path / "ipfs", PORTS, host.kubo.address)):
        assert (host.store.publish([root]), host.ipfs.pins()) == (catalogue, pins)
        assert host.disk_bytes() < 1.01 * 2_500_000


def test_a_whole_file_of_release_1_is_read_served_and_swept(hosts):
    maker, reader = hosts
    content = noise(5, 2_500_000).tobytes()
    root = FILE.root_of(content)
    (maker.folder / "store" / root.hex()).write_bytes(codec.pack(content))
    assert (maker.store.find(FILE, root), maker.store.put(FILE, content)) == (content, root)
    assert reader.store.get(FILE, root, maker.store.publish([root]), LIMIT) == content
    maker.keep_only()
    assert maker.disk_bytes() < 1000


def test_a_round_makes_one_request_for_each_new_value_and_two_more(hosts, monkeypatch):
    host, _ = hosts
    store = host.new_store(ThreadPoolExecutor(2))
    given = [store.put(BUNDLE, [noise(seed, 1000)]) for seed in range(8)]
    store.publish(given)
    api = type(host.ipfs._client._client)
    monkeypatch.setattr(api, "request", request := create_autospec(api.request, side_effect=api.request))
    for root in (made := [store.put(BUNDLE, [noise(seed, 1000)]) for seed in range(8, 13)]):
        store.offer(root)
    store.publish([*given, *made])
    assert [call.args[1] for call in request.call_args_list] == [*["/add"] * 5, "/pin/ls", "/add"]


def test_a_large_store_is_not_scanned_for_each_fetch_and_still_counts_what_it_writes(tmp_path, monkeypatch):
    monkeypatch.setattr("assay_protocol.file_store.time", Mock(monotonic=(clock := Mock(return_value=0))))
    for number in range(1000):
        (tmp_path / str(number)).write_bytes(b"1")
    file_store = FileStore(tmp_path)
    monkeypatch.setattr(file_store, "files", scan := Mock(wraps=file_store.files))
    for number in range(20):
        assert file_store.size_bytes() == 1000 + number
        file_store.write(f"new{number}", [b"1"])
    (tmp_path / "another's").write_bytes(b"1")
    clock.return_value = 4
    assert (file_store.size_bytes(), scan.call_count) == (1021, 2)


@pytest.mark.parametrize("size_bytes", [0, BLOCK_BYTES - 1, BLOCK_BYTES, BLOCK_BYTES + 1, 11 * BLOCK_BYTES])
def test_a_file_of_any_size_is_written_whole_or_not_at_all(tmp_path, size_bytes):
    file_store, content = FileStore(tmp_path), noise(6, size_bytes).tobytes()

    def cut_short():
        yield content
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        file_store.write("file", cut_short())
    assert not file_store.names()
    for _ in range(2):
        file_store.write("file", [content[:5], content[5:]])
    assert (file_store.read("file") == content, file_store.names(), file_store.size_bytes()) == (
        True,
        {"file"},
        size_bytes,
    )
    assert (set(file_store.sweep((), math.inf)), file_store.names()) == ({"file"}, set())
