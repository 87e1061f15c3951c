"""Reads the options that choose a beacon for a deployment, and its relays for a node."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from pydantic import AliasPath, BaseModel, Field, ValidationError

from assay.util.errors import InputError
from assay.util.text_files import read_text
from assay.util.validation import JSON_OBJECT, first_fault
from assay_protocol.beacon import EVMNET, MAX_EPOCH_S, MAX_LEAD_S, MAX_RELAYS, SCHEME, Schedule, relay_url

_MAX_INFO_BYTES = 1 << 14
_HEX = "^([0-9a-f]{2})+$"


class _Info(BaseModel):
    """What a relay serves at /CHAIN_HASH/info."""

    public_key: str = Field(pattern=_HEX)
    period: int = Field(gt=0, le=MAX_EPOCH_S)
    genesis_time: int = Field(ge=0, lt=1 << 63)
    hash: str
    genesis_seed: str = Field(validation_alias="groupHash", pattern=_HEX)
    scheme: str = Field(validation_alias="schemeID")
    name: str = Field("default", validation_alias=AliasPath("metadata", "beaconID"))

    @property
    def is_intact(self) -> bool:
        """drand's chain hash covers all that the contract fixes for good."""
        covered = self.period.to_bytes(4) + self.genesis_time.to_bytes(8)
        covered += bytes.fromhex(self.public_key + self.genesis_seed)
        name = b"" if self.name == "default" else self.name.encode()
        return hashlib.sha256(covered + name).hexdigest() == self.hash


def choose_beacon(info: Path | None, relays: Sequence[str], lead_s: int, epoch_s: int) -> Schedule:
    """With no `info` it is evmnet, and `relays`, if any, replace the public ones."""
    for option, seconds, most in (("--beacon-lead", lead_s, MAX_LEAD_S), ("--beacon-epoch", epoch_s, MAX_EPOCH_S)):
        if not 0 < seconds <= most:
            raise InputError(f"{option} is {seconds:,} seconds. Give from 1 to {most:,}")
    if info and not relays:
        raise InputError("--beacon needs the relays that serve it. Give each with --beacon-relay")
    beacon = _read_info(info) if info else EVMNET
    urls = parse_relays(relays) or beacon.relays
    return beacon.model_copy(update={"lead": lead_s, "epoch": -(-epoch_s // beacon.period), "relays": urls})


def parse_relays(texts: Sequence[str]) -> tuple[str, ...]:
    if len(texts) > MAX_RELAYS:
        raise InputError(f"--beacon-relay names {len(texts)} relays. Give at most {MAX_RELAYS}")
    try:
        return tuple(map(relay_url, texts))
    except ValueError:
        raise InputError("--beacon-relay: one is not an HTTP address. Write it as https://HOST") from None


def _read_info(path: Path) -> Schedule:
    remedy = "Save what a relay serves at /CHAIN_HASH/info"
    try:
        info = _Info.model_validate(JSON_OBJECT.validate_json(read_text(path, _MAX_INFO_BYTES)))
        if info.scheme != SCHEME:
            raise InputError(f"{path}: the contract verifies only {SCHEME}, and this has another scheme. Use evmnet")
        if not info.is_intact:
            raise InputError(f"{path}: its hash does not match its other fields. {remedy}")
        fields = {"chain_hash": info.hash, "genesis": info.genesis_time, "epoch": 1, "lead": 1}
        return Schedule.model_validate(info.model_dump() | fields)
    except ValidationError as error:
        raise InputError(f"{path}: this does not describe a drand beacon ({first_fault(error)}). {remedy}") from None
