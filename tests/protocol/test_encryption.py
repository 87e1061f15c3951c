"""The codec's encryption, and the scopes that keep each private job's values apart."""

import json
import random
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

from assay_engine.errors import MalformedError
from assay_protocol import codec
from assay_protocol.cipher import CHUNK_BYTES
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_protocol.privacy import NoKeyError, Scope
from assay_protocol.store import BUNDLE, Store

KEY, OTHER_KEY = bytes(range(32)), bytes(32)
SCOPE = Scope(b"one job", KEY)
VALUE = [np.arange(100_000, dtype=np.float32)]
LIMIT = 400_100
HEAD_BYTES, ENCRYPTED_CHUNK_BYTES = 7 + 16, CHUNK_BYTES + 16


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES])
def test_encrypted_bytes_depend_on_the_content_and_not_on_how_it_is_cut(size):
    draw = random.Random(size)
    plain, cuts = draw.randbytes(size), sorted([0, 0, size, *(draw.randint(0, size) for _ in range(5))])
    encrypted = codec.pack(plain, KEY)
    parts = (memoryview(plain)[start:stop] for start, stop in pairwise(cuts))
    assert b"".join(codec.pack_parts(parts, KEY)) == encrypted
    assert codec.unpack(encrypted, KEY) == plain
    assert len(encrypted) == codec.max_stored_bytes(size, KEY)


def test_no_two_contents_keys_or_chunks_share_any_ciphertext():
    zeros = bytes(2 * CHUNK_BYTES)
    encrypted = [codec.pack(zeros, KEY), codec.pack(zeros[:-1] + b"\1", KEY), codec.pack(zeros, OTHER_KEY)]
    assert len({each[HEAD_BYTES + at * ENCRYPTED_CHUNK_BYTES :][:16] for each in encrypted for at in range(2)}) == 6


def swapped(encrypted):
    first, second = HEAD_BYTES + ENCRYPTED_CHUNK_BYTES, HEAD_BYTES + 2 * ENCRYPTED_CHUNK_BYTES
    return encrypted[:HEAD_BYTES] + encrypted[first:second] + encrypted[HEAD_BYTES:first] + encrypted[second:]


DAMAGE = {
    "a bit of the name": lambda b: b[:7] + bytes([b[7] ^ 1]) + b[8:],
    "a bit of a chunk": lambda b: b[:1000] + bytes([b[1000] ^ 1]) + b[1001:],
    "cut at a chunk": lambda b: b[: HEAD_BYTES + ENCRYPTED_CHUNK_BYTES],
    "cut to the header": lambda b: b[:7],
    "a chunk left out": lambda b: b[:HEAD_BYTES] + b[HEAD_BYTES + ENCRYPTED_CHUNK_BYTES :],
    "a byte added": lambda b: b + b"\0",
    "chunks swapped": swapped,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_damage_to_encrypted_bytes_is_found(damage):
    with pytest.raises(MalformedError):
        codec.unpack(DAMAGE[damage](codec.pack(bytes(2 * CHUNK_BYTES + 9), KEY)), KEY)


@pytest.mark.parametrize(
    ("encrypted_with", "read_with", "message"),
    [(KEY, None, "is encrypted"), (None, KEY, "not encrypted"), (KEY, OTHER_KEY, "another key")],
)
def test_data_is_read_only_with_the_key_that_it_was_written_with(encrypted_with, read_with, message):
    with pytest.raises(MalformedError, match=message):
        codec.unpack(codec.pack(b"plain", encrypted_with), read_with)


def test_a_large_state_is_encrypted_without_a_copy():
    state = bytes(64 * CHUNK_BYTES)
    tracemalloc.start()
    written = sum(map(len, codec.pack_parts([state], KEY)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert written > len(state) > 10 * peak


@pytest.fixture
def ipfs(network):
    return Ipfs(network.ipfs_address, patience_s=0.5, label="encryption")


@pytest.mark.parametrize("other", [None, Scope(b"another job", OTHER_KEY), Scope(b"another job", KEY)], ids=range(3))
def test_a_value_is_found_on_disk_only_within_its_own_scope(ipfs, tmp_path, other):
    for number, (writing, reading) in enumerate([(SCOPE, other), (other, SCOPE)]):
        store = Store(tmp_path / str(number), ipfs)
        root = store.within(writing).put(BUNDLE, VALUE)
        assert store.within(reading).within(writing).find(BUNDLE, root)
        assert store.within(reading).find(BUNDLE, root) is None
        assert not store.within(reading).file_store.touch(root.hex())


def test_an_encrypted_value_keeps_its_root_and_one_cid_and_needs_the_key(ipfs, tmp_path):
    writers = [Store(tmp_path / name, ipfs).within(SCOPE) for name in "ab"]
    (root,) = {each.put(BUNDLE, VALUE) for each in writers}
    (catalogue,) = {each.publish([root]) for each in writers}
    assert root == BUNDLE.root_of(VALUE)
    assert {SCOPE.prefix + root.hex(), SCOPE.prefix + catalogue} <= ipfs.pins().keys()

    reader = Store(tmp_path / "reader", ipfs)
    assert reader.within(SCOPE).get(BUNDLE, root, catalogue, LIMIT)[0].tolist() == VALUE[0].tolist()
    for scope in (None, Scope(SCOPE.commitment, OTHER_KEY)):
        with pytest.raises(UnavailableError, match="not a catalogue"):
            reader.within(scope).get(BUNDLE, root, catalogue, LIMIT)
    with pytest.raises(NoKeyError):
        reader.within(Scope(SCOPE.commitment))


def test_a_value_that_is_served_in_the_clear_counts_as_withheld(ipfs, tmp_path):
    plain = b"".join(codec.pack_parts(BUNDLE.encode(VALUE)))
    root, link = BUNDLE.root_of(VALUE), {"cid": ipfs.add(plain), "size": len(plain)}
    catalogue = ipfs.add(codec.pack(json.dumps({root.hex(): link}).encode(), KEY))
    with pytest.raises(UnavailableError, match="not encrypted"):
        Store(tmp_path, ipfs).within(SCOPE).get(BUNDLE, root, catalogue, LIMIT)


def test_all_scopes_share_one_limit_on_the_disk(ipfs, tmp_path):
    writer, reader = Store(tmp_path / "writer", ipfs), Store(tmp_path / "reader", ipfs, 3 * LIMIT)
    for scope, is_kept in ((None, True), (SCOPE, False)):
        root = writer.within(scope).put(BUNDLE, VALUE)
        assert reader.within(scope).get(BUNDLE, root, writer.within(scope).publish([root]), LIMIT)
        assert reader.within(scope).file_store.touch(root.hex()) == is_kept
