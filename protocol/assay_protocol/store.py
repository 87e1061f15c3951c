"""Stores and fetches values by their roots, on disk and on IPFS. Nothing is returned until its root is checked."""

import json
import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from lru import LRU

from assay_engine.commitments import bundle_root, program_root, state_root
from assay_engine.encoding import bundle_parts, decode_bundles, decode_program, encode_program
from assay_engine.errors import AssayError, MalformedError
from assay_engine.merkle import Root
from assay_engine.program import Program
from assay_engine.tensor import Bundle, Bundles
from assay_engine.validation import MAX_RESULT_BUNDLES
from assay_protocol import codec
from assay_protocol.bounded_json import parse_json
from assay_protocol.errors import UnavailableError
from assay_protocol.file_store import FileStore
from assay_protocol.ipfs import BLOCK_BYTES, Blobs, Cid, block_cid
from assay_protocol.kubo_blocks import KuboBlocks
from assay_protocol.plan import Plan
from assay_protocol.privacy import NoKeyError, Scope

T = TypeVar("T")

MAX_CATALOGUE_BYTES = 1 << 25
MAX_LINKS = 1 << 18
"""More than a catalogue of real roots and CIDs has room for."""
MAX_PROGRAM_BYTES = 1 << 28
_REMEMBERED_CATALOGUE_BYTES, _LINK_BYTES = 1 << 27, 256
_REMEMBERED_LINKS = 1024
_REMEMBERED_SCOPES, _SCOPED_CATALOGUES = 8, 32


@dataclass(frozen=True)
class ValueKind(Generic[T]):
    name: str
    encode: Callable[[T], codec.Parts]
    decode: Callable[[memoryview], T]
    root_of: Callable[[T], Root]


def _decode_bundle(data: memoryview) -> Bundle:
    bundles = decode_bundles(data, max_bundles=1)
    if not bundles:
        raise MalformedError("the data is not one bundle")
    return bundles[0]


BUNDLE: ValueKind[Bundle] = ValueKind("bundle", lambda bundle: bundle_parts([bundle]), _decode_bundle, bundle_root)
STATE: ValueKind[Bundles] = ValueKind(
    "checkpoint", bundle_parts, partial(decode_bundles, max_bundles=MAX_RESULT_BUNDLES), state_root
)
PROGRAM: ValueKind[Program] = ValueKind(
    "program", lambda program: [encode_program(program)], lambda data: decode_program(bytes(data)), program_root
)
PLAN: ValueKind[Plan] = ValueKind(
    "plan", lambda plan: [plan.encode()], lambda data: Plan.decode(bytes(data)), lambda plan: plan.root
)
# The prefix keeps a file's root apart from every tensor's and program's.
FILE: ValueKind[bytes] = ValueKind(
    "file", lambda data: [data], bytes, lambda data: Root(sha256(b"file:" + data).digest())
)


class Link(NamedTuple):
    cid: Cid
    size: int


def _decode_catalogue(plain: bytes) -> dict[str, Link]:
    listing = parse_json(plain, max_values=3 * MAX_LINKS + 1)
    if not isinstance(listing, dict):
        raise MalformedError("it is not an object")
    return {root: _decode_link(fields) for root, fields in listing.items()}


def _decode_link(fields: object) -> Link:
    match fields:
        case {"cid": str(cid), "size": size} if type(size) is int and 0 < size < 1 << 64:
            return Link(Cid(cid), size)
    raise MalformedError("it lists something other than a CID and a size")


def copies_of_each_value(is_kubo_embedded: bool) -> int:
    """A kubo that is not embedded keeps a copy of its own, which may be on the same disk."""
    return 1 if is_kubo_embedded else 2


class Store:
    """A job, a binding and a claim each name one catalogue on IPFS, which gives the CID behind each of its roots.

    Whatever is published or fetched is pinned, under the name of its file in the file store.
    """

    def __init__(
        self,
        folder: Path,
        blobs: Blobs,
        room_bytes: float = math.inf,
        helper: Executor | None = None,
        catalogues: int = 256,
        scope: Scope | None = None,
        kubo_blocks: Path | None = None,
    ) -> None:
        """What is fetched is kept only while `used_bytes` stays within `room_bytes`. What is put always is.

        `kubo_blocks` is the folder in which an embedded kubo keeps its blocks, which then share the store's files.
        """
        if scope and not scope.key:
            raise NoKeyError("the job is private, and its builder has not given this key the job's key")
        self.scope, self._key = scope, scope.key if scope else None
        self.file_store = FileStore(folder, scope.prefix if scope else "")
        self._blobs, self._room_bytes = blobs, room_bytes
        self._kubo_blocks, self.copies = (
            kubo_blocks and KuboBlocks(kubo_blocks),
            copies_of_each_value(bool(kubo_blocks)),
        )
        self._scoped_store = lru_cache(maxsize=_REMEMBERED_SCOPES)(
            partial(
                Store, folder, blobs, room_bytes, helper, min(catalogues, _SCOPED_CATALOGUES), kubo_blocks=kubo_blocks
            )
        )
        self._catalogue = lru_cache(maxsize=catalogues)(self._fetch_catalogue)
        self._catalogue_bytes = 0
        self._published: LRU[Root, Link] = LRU(_REMEMBERED_LINKS)
        self._fetched: LRU[Root, Link] = LRU(_REMEMBERED_LINKS)
        self._executor = helper
        self._uploads: dict[Root, Future[Link]] = {}

    def within(self, scope: Scope | None) -> "Store":
        """The store of that scope, or the public one. They share a folder and its quota, but not each other's files."""
        return self if scope == self.scope else self._scoped_store(scope)

    def put(self, kind: ValueKind[T], value: T) -> Root:
        root = kind.root_of(value)
        self._write(kind, root, lambda: codec.pack_parts(kind.encode(value), self._key))
        return root

    def find(self, kind: ValueKind[T], root: Root) -> T | None:
        """The value from disk. A damaged copy counts as none: computing on it would cost stake."""
        with suppress(OSError):
            try:
                return self._checked(kind, root, self.file_store.read(root.hex()))
            except AssayError:
                if self._kubo_blocks:
                    self._kubo_blocks.remove_damaged(self.file_store.blocks(root.hex()))
        return None

    def used_bytes(self) -> int:
        return self.copies * self.file_store.size_bytes()

    def offer(self, root: Root) -> None:
        """Starts adding a value to IPFS in the background, if there is an executor, ahead of `publish`."""
        if self._executor and root not in self._uploads:
            self._uploads[root] = self._executor.submit(self._link, root)

    def publish(self, roots: Iterable[Root]) -> Cid:
        """Adds values that were put here to IPFS, and returns their catalogue. What is pinned is not added again."""
        uploads, self._uploads, listed = self._uploads, {}, sorted(set(roots))
        # What has failed is tried again below.
        self._published.update({root: each.result() for root, each in uploads.items() if each.exception() is None})
        self._forget_unpinned(listed)
        links = {root: self._link(root) for root in listed}
        self._published.update(links)
        listing = {root.hex(): link._asdict() for root, link in links.items()}
        stored = codec.pack(json.dumps(listing, separators=(",", ":")).encode(), self._key)
        self.file_store.write(catalogue := self._cid_of(stored), [stored])
        return self._serve(stored, catalogue)

    def get(self, kind: ValueKind[T], root: Root, catalogue: Cid, max_bytes: int) -> T:
        """The value from disk, or else through `catalogue`. Its plain bytes may be `max_bytes` at most."""
        found = self.find(kind, root)
        return self.fetch(kind, root, catalogue, max_bytes) if found is None else found

    def get_from_any(self, kind: ValueKind[T], root: Root, catalogues: Sequence[Cid], max_bytes: int) -> T:
        """As `get`, through the first of the catalogues that yields the value."""
        *others, last = dict.fromkeys(catalogues)
        for catalogue in others:
            with suppress(UnavailableError):
                return self.get(kind, root, catalogue, max_bytes)
        return self.get(kind, root, last, max_bytes)

    def fetch(self, kind: ValueKind[T], root: Root, catalogue: Cid, max_bytes: int) -> T:
        """As `get`, but ignores any copy in the file store."""
        value, stored = self._download(kind, root, catalogue, max_bytes)
        # A full disk must not cost a dispute move, and the value is in memory.
        with suppress(OSError):
            if self._has_room(stored) or self.file_store.touch(root.hex()):
                is_written = self._write(kind, root, lambda: [stored])
                # Under the CID of this node's own layout, which is the author's if the author is honest.
                with suppress(UnavailableError):
                    link = Link(self._serve(stored, root.hex()), len(stored))
                    self._fetched[root] = link
                    if is_written:
                        self._published[root] = link
                self.hold(catalogue)
        return value

    def has_fetched(self, root: Root, catalogue: Cid) -> bool:
        """Whether the catalogue lists a file that has been fetched here, found to have this root, and kept."""
        link = self._fetched.get(root)
        is_listed = link is not None and link == self._catalogue(catalogue).get(root.hex())
        return is_listed and self.file_store.touch(root.hex())

    def look(self, kind: ValueKind[T], root: Root, catalogue: Cid, max_bytes: int) -> T:
        """As `fetch`, but neither keeps nor serves the value."""
        return self._download(kind, root, catalogue, max_bytes)[0]

    def locate(self, kind: ValueKind[T], root: Root, catalogue: Cid, max_bytes: int) -> Link:
        link = self._catalogue(catalogue).get(root.hex())
        if link is None:
            raise UnavailableError(f"catalogue {catalogue} does not list the {kind.name} {root.hex()}")
        if link.size > codec.max_stored_bytes(max_bytes, self._key):
            raise UnavailableError(f"the {kind.name} {root.hex()} has {link.size:,} bytes, over {max_bytes:,}")
        return link

    def pull(self, cid: Cid, max_bytes: int) -> int:
        """Brings up to `max_bytes` of a file to this machine's IPFS node, unchecked, and returns how many came."""
        return self._blobs.pull(cid, max_bytes)

    def _download(self, kind: ValueKind[T], root: Root, catalogue: Cid, max_bytes: int) -> tuple[T, bytes]:
        link = self.locate(kind, root, catalogue, max_bytes)
        stored = self._blobs.cat(link.cid, link.size)
        try:
            return self._checked(kind, root, stored), stored
        except AssayError as error:
            raise UnavailableError(f"{link.cid} is not the {kind.name} {root.hex()}: {error}") from error

    def hold(self, catalogue: Cid) -> None:
        """Keeps and serves a catalogue for peers, who may be unable to reach its author."""
        self._catalogue(catalogue)
        if not self.file_store.touch(catalogue):
            with suppress(UnavailableError):
                stored = self._blobs.cat(catalogue, MAX_CATALOGUE_BYTES)
                if self._has_room(stored):
                    # One in another layout is not pinned. It is saved all the same, or each fetch would read it again.
                    if self._cid_of(stored) == catalogue:
                        self._blobs.add(stored, self.file_store.prefix + catalogue)
                    self.file_store.write(catalogue, [stored])
                    self._share(catalogue)

    def check_connection(self) -> None:
        """Raises UnavailableError if this machine's own IPFS node is down or full, which is no stranger's fault."""
        self._blobs.add(os.urandom(16))

    def _has_room(self, stored: bytes) -> bool:
        return self._room_bytes == math.inf or self.used_bytes() + self.copies * len(stored) <= self._room_bytes

    def _write(self, kind: ValueKind[T], root: Root, stored: Callable[[], codec.Parts]) -> bool:
        """Writes a value unless a good copy is there, which kubo may share. Returns whether it did."""
        if self.file_store.touch(root.hex()):
            if self.find(kind, root) is not None:
                return False
            self.file_store.remove(root.hex())
        self._published.pop(root, None)
        self.file_store.write(root.hex(), stored())
        return True

    def _forget_unpinned(self, roots: Sequence[Root]) -> None:
        """kubo may have lost a pin since it was made. One request checks them all."""
        known = {root: self._published[root].cid for root in roots if root in self._published}
        pinned = self._blobs.pinned(list(known.values())) if known else {}
        for root, cid in known.items():
            if pinned.get(self.file_store.prefix + root.hex()) != cid:
                del self._published[root]

    def _link(self, root: Root) -> Link:
        if link := self._published.get(root):
            return link
        stored = self.file_store.read(root.hex())
        return Link(self._serve(stored, root.hex()), len(stored))

    def _cid_of(self, stored: bytes) -> Cid:
        return block_cid(stored) if len(stored) <= BLOCK_BYTES else self._blobs.add(stored)

    def _serve(self, stored: bytes, name: str) -> Cid:
        cid = self._blobs.add(stored, self.file_store.prefix + name)
        self._share(name)
        return cid

    def _share(self, name: str) -> None:
        if self._kubo_blocks:
            self._kubo_blocks.link(self.file_store.blocks(name))

    def _fetch_catalogue(self, cid: Cid) -> dict[str, Link]:
        try:
            plain = codec.unpack(self._blobs.cat(cid, MAX_CATALOGUE_BYTES), self._key)
            links = _decode_catalogue(plain)
        except MalformedError as error:
            raise UnavailableError(f"{cid} is not a catalogue of at most {MAX_CATALOGUE_BYTES:,} bytes") from error
        # A count alone would let strangers' largest catalogues fill the memory.
        size_bytes = len(plain) + _LINK_BYTES * len(links)
        self._catalogue_bytes += size_bytes
        if self._catalogue_bytes > _REMEMBERED_CATALOGUE_BYTES:
            self._catalogue.cache_clear()
            self._catalogue_bytes = size_bytes
        return links

    def _checked(self, kind: ValueKind[T], root: Root, stored: bytes) -> T:
        value = kind.decode(codec.view(stored, self._key))
        if kind.root_of(value) != root:
            raise MalformedError("it has another root")
        return value
