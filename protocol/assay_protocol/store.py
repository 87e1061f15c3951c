"""Values by their roots: on this machine's disk, and on IPFS. Nothing is returned until its root is checked."""

import json
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict, PositiveInt, TypeAdapter, ValidationError

from assay_engine.commitments import bundle_root, program_root, state_root
from assay_engine.encoding import bundle_parts, decode_bundles, decode_program, encode_program
from assay_engine.errors import AssayError, MalformedError
from assay_engine.merkle import Root
from assay_engine.program import Program
from assay_engine.tensor import Bundle, Bundles
from assay_protocol import codec
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Blobs, Cid
from assay_protocol.plan import Plan

T = TypeVar("T")

MAX_CATALOGUE_BYTES = 1 << 25
MAX_PROGRAM_BYTES = 1 << 28


@dataclass(frozen=True)
class Kind(Generic[T]):
    name: str
    encode: Callable[[T], codec.Parts]
    decode: Callable[[memoryview], T]
    root_of: Callable[[T], Root]


def _decode_bundle(data: memoryview) -> Bundle:
    bundles = decode_bundles(data)
    if len(bundles) != 1:
        raise MalformedError("the data is not one bundle")
    return bundles[0]


BUNDLE: Kind[Bundle] = Kind("bundle", lambda bundle: bundle_parts([bundle]), _decode_bundle, bundle_root)
STATE: Kind[Bundles] = Kind("checkpoint", bundle_parts, decode_bundles, state_root)
PROGRAM: Kind[Program] = Kind(
    "program", lambda program: [encode_program(program)], lambda data: decode_program(bytes(data)), program_root
)
PLAN: Kind[Plan] = Kind(
    "plan", lambda plan: [plan.encode()], lambda data: Plan.decode(bytes(data)), lambda plan: plan.root
)


class _Link(BaseModel):
    model_config = ConfigDict(strict=True)

    cid: Cid
    size: PositiveInt


_CATALOGUE = TypeAdapter(dict[str, _Link])


class Store:
    """A job, a binding and a claim each name one catalogue on IPFS, which gives the CID behind each of its roots."""

    def __init__(self, folder: Path, blobs: Blobs) -> None:
        self._folder, self._blobs = folder, blobs
        self._catalogue = lru_cache(maxsize=256)(self._fetch_catalogue)
        self._published: dict[Root, dict[str, object]] = {}
        folder.mkdir(parents=True, exist_ok=True)

    def put(self, kind: Kind[T], value: T) -> Root:
        root = kind.root_of(value)
        self._write(root, codec.pack_parts(kind.encode(value)))
        return root

    def publish(self, roots: Iterable[Root]) -> Cid:
        """Adds values that were put here to IPFS, and returns their catalogue."""
        links = {root.hex(): self._published.get(root) or self._add(root) for root in sorted(set(roots))}
        return self._blobs.add(codec.pack(json.dumps(links, separators=(",", ":")).encode()))

    def get(self, kind: Kind[T], root: Root, catalogue: Cid, max_bytes: int) -> T:
        """The value from disk, or else through `catalogue`. Its plain bytes may be `max_bytes` at most."""
        # A damaged copy on disk is fetched again: computing on it would cost stake.
        with suppress(FileNotFoundError, AssayError):
            return _checked(kind, root, self._path(root).read_bytes())
        return self.fetch(kind, root, catalogue, max_bytes)

    def fetch(self, kind: Kind[T], root: Root, catalogue: Cid, max_bytes: int) -> T:
        """As `get`, but as a stranger would, with no copy of its own."""
        link = self._catalogue(catalogue).get(root.hex())
        if link is None:
            raise UnavailableError(f"catalogue {catalogue} does not list the {kind.name} {root.hex()}")
        if link.size > codec.max_stored_bytes(max_bytes):
            raise UnavailableError(f"the {kind.name} {root.hex()} has {link.size:,} bytes, over {max_bytes:,}")
        stored = self._blobs.cat(link.cid, link.size)
        try:
            value = _checked(kind, root, stored)
        except AssayError as error:
            raise UnavailableError(f"{link.cid} is not the {kind.name} {root.hex()}: {error}") from error
        self._write(root, [stored])
        return value

    def check_connection(self) -> None:
        """Raises UnavailableError if this machine's own IPFS node is down, which is no stranger's fault."""
        self._blobs.add(b"")

    def _add(self, root: Root) -> dict[str, object]:
        stored = self._path(root).read_bytes()
        self._published[root] = {"cid": self._blobs.add(stored), "size": len(stored)}
        return self._published[root]

    def _fetch_catalogue(self, cid: Cid) -> dict[str, _Link]:
        try:
            return _CATALOGUE.validate_json(codec.unpack(self._blobs.cat(cid, MAX_CATALOGUE_BYTES)))
        except (MalformedError, ValidationError) as error:
            raise UnavailableError(f"{cid} is not a catalogue of at most {MAX_CATALOGUE_BYTES:,} bytes") from error

    def _path(self, root: Root) -> Path:
        return self._folder / root.hex()

    def _write(self, root: Root, stored: codec.Parts) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            partial = Path(scratch, "partial")
            with partial.open("wb") as file:
                file.writelines(stored)
            partial.replace(self._path(root))


def _checked(kind: Kind[T], root: Root, stored: bytes) -> T:
    value = kind.decode(codec.view(stored))
    if kind.root_of(value) != root:
        raise MalformedError("it has another root")
    return value
