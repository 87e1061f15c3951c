"""A drand beacon for private chains, which keeps the chain's time. Its key is public, so it is for play money only."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from eth_utils.crypto import keccak
from py_ecc import optimized_bn128 as bn254

from assay.devnet.hash_to_curve import hash_to_curve
from assay_protocol.beacon import Schedule, Signatures
from assay_protocol.chain import Block
from assay_protocol.errors import ChainError
from assay_protocol.rpc import Rpc, connect

# Whoever can reach a private chain can move its clock, so a secret key would hide nothing. A small one signs quickly.
_PRIVATE_KEY = 7
_DOMAIN = b"BLS_SIG_BN254G1_XMD:KECCAK-256_SVDW_RO_NUL_"
_CHAIN_HASH = hashlib.sha256(b"assay local beacon").hexdigest()
_PATH = re.compile(f"/{_CHAIN_HASH}/public/([1-9][0-9]{{0,17}})")
_TIMEOUT_S = 10


def local_schedule(*relays: str) -> Schedule:
    """Its genesis is at time 1, so each round's number is its time."""
    point = bn254.normalize(bn254.multiply(bn254.G2, _PRIVATE_KEY))
    key = b"".join(int(part).to_bytes(32) for coordinate in point for part in reversed(coordinate.coeffs))
    return Schedule(chain_hash=_CHAIN_HASH, public_key=key.hex(), genesis=1, period=1, epoch=1, lead=1, relays=relays)


@lru_cache(maxsize=1 << 16)
def sign(round: int) -> bytes:
    point = bn254.multiply(hash_to_curve(keccak(round.to_bytes(8)), _DOMAIN), _PRIVATE_KEY)
    return b"".join(int(coordinate).to_bytes(32) for coordinate in bn254.normalize(point))


@dataclass(frozen=True)
class LocalSignatures(Signatures):
    head: Callable[[], Block]

    def get(self, round: int) -> bytes | None:
        return sign(round) if 0 < round <= self.head().time else None


@contextmanager
def relay(rpc_url: str, port: int = 0) -> Iterator[str]:
    """Serves the rounds on loopback, as a drand relay does, and yields its URL."""
    signatures, lock = LocalSignatures(Rpc(connect(rpc_url)).block), threading.Lock()

    def answer(path: str) -> tuple[HTTPStatus, dict[str, object]]:
        if not (found := _PATH.fullmatch(path)):
            return HTTPStatus.NOT_FOUND, {}
        try:
            with lock:
                signature = signatures.get(round := int(found[1]))
        except ChainError:
            return HTTPStatus.SERVICE_UNAVAILABLE, {}
        if signature is None:
            return HTTPStatus.TOO_EARLY, {}
        randomness = hashlib.sha256(signature).hexdigest()
        return HTTPStatus.OK, {"round": round, "randomness": randomness, "signature": signature.hex()}

    class Handler(BaseHTTPRequestHandler):
        timeout = _TIMEOUT_S

        def do_GET(self) -> None:
            status, fields = answer(self.path)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(fields).encode())

        def log_message(self, *_: object) -> None:
            """Requests are not logged."""

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, name="assay-beacon", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
