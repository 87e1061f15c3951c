"""Defines, signs and verifies gossip messages. A packet is a public key, a signature, and the JSON that it signs."""

import hashlib
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from assay_engine.errors import AssayError
from assay_engine.merkle import Root
from assay_node.gossip.identity import KEY_BYTES
from assay_protocol.claims import Address, ClaimId
from assay_protocol.ipfs import Cid
from assay_protocol.plan import MAX_OUTPUTS

HEARTBEAT_S = 2.0
SILENCE_S = 6.0
MAX_PACKET_BYTES = 4096

# The same key signs in libp2p's handshake, and neither signature may pass for the other.
_DOMAIN = b"assay gossip 1\n"
_HEADER_BYTES = KEY_BYTES + 64
_CID = re.compile(r"b[a-z2-7]{40,120}")

_Uint64 = Annotated[int, Field(ge=0, lt=1 << 64)]
_Multiaddress = Annotated[str, Field(max_length=160)]


class DroppedError(AssayError):
    """A packet that is neither accepted nor relayed. Its text is one of a few fixed reasons, fit for a metric."""


class MessageKind(StrEnum):
    HEARTBEAT = "heartbeat"
    ANNOUNCEMENT = "announcement"
    GOODBYE = "goodbye"


@dataclass(frozen=True)
class Solved:
    """The sender has finished this lease, and its claim is on its way."""

    claim: ClaimId
    outputs: tuple[Root, ...]
    catalogue: Cid


class GossipModel(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, ser_json_bytes="hex", val_json_bytes="hex"
    )


class GossipMessage(GossipModel):
    """Each holds the sender's whole state, so a lost one does no harm, and a newcomer needs no history."""

    network: bytes
    worker: Address
    kind: MessageKind
    sequence: _Uint64
    time_ms: _Uint64
    ipfs: _Multiaddress
    gossip: _Multiaddress
    solved: Solved | None

    @field_validator("solved")
    @classmethod
    def _could_be_claimed(cls, solved: Solved | None) -> Solved | None:
        if solved is not None and not (
            0 <= solved.claim.packed < 1 << 256
            and ClaimId.unpack(solved.claim.packed) == solved.claim
            and 0 < len(solved.outputs) <= MAX_OUTPUTS
            and all(len(root) == 32 for root in solved.outputs)
            and _CID.fullmatch(solved.catalogue)
        ):
            raise ValueError("no claim looks like this")
        return solved


def network_id(network: bytes) -> bytes:
    return hashlib.sha256(network).digest()


def sign(message: GossipMessage, seed: bytes) -> bytes:
    signer, body = SigningKey(seed), message.model_dump_json().encode()
    return bytes(signer.verify_key) + signer.sign(_DOMAIN + body).signature + body


def signer_of(packet: bytes) -> bytes:
    """Returns the key that the packet claims to be from, without verifying it."""
    return packet[:KEY_BYTES]


def verify(packet: bytes) -> GossipMessage:
    if len(packet) <= _HEADER_BYTES:
        raise DroppedError("malformed")
    body = packet[_HEADER_BYTES:]
    try:
        VerifyKey(signer_of(packet)).verify(_DOMAIN + body, packet[KEY_BYTES:_HEADER_BYTES])
        return GossipMessage.model_validate_json(body, strict=True)
    except BadSignatureError as error:
        raise DroppedError("forged") from error
    except ValidationError as error:
        raise DroppedError("malformed") from error
