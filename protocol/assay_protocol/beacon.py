"""The drand beacon that seeds come from: when its rounds are published, and how a node gets their signatures."""

from typing import Annotated, Protocol
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field

SCHEME = "bls-bn254-unchained-on-g1"
MAX_RELAYS = 16
MAX_LEAD_S = MAX_EPOCH_S = 3600


def relay_url(text: str) -> str:
    """Returns a relay's URL with no final slash, or raises ValueError."""
    parts = urlsplit(text := text.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
        raise ValueError("write a relay as https://HOST, or as http://HOST:PORT/PATH")
    return text.rstrip("/")


class Schedule(BaseModel, frozen=True):
    """The parameters of contracts/Beacon.sol, and where its rounds are served."""

    chain_hash: str = Field(pattern="^[0-9a-f]{64}$")
    """The beacon's name at its relays."""
    public_key: str = Field(pattern="^[0-9a-f]{256}$")
    genesis: int = Field(ge=0, lt=1 << 63)
    """The time of round 1."""
    period: int = Field(gt=0, le=MAX_EPOCH_S)
    """In seconds."""
    epoch: int = Field(gt=0, le=MAX_EPOCH_S)
    """Only rounds that are multiples of this are used."""
    lead: int = Field(gt=0, le=MAX_LEAD_S)
    """In seconds."""
    relays: tuple[Annotated[str, AfterValidator(relay_url)], ...] = Field((), max_length=MAX_RELAYS)

    def round_after(self, time: int) -> int:
        """The first used round that is published at least `lead` seconds after `time`."""
        first = _div_up(max(time + self.lead - self.genesis, 0), self.period) + 1
        return _div_up(first, self.epoch) * self.epoch

    def time_of(self, round: int) -> int:
        return self.genesis + (round - 1) * self.period


EVMNET = Schedule(
    chain_hash="04f1e9062b8a81f848fded9c12306733282b2727ecced50032187751166ec8c3",
    public_key=(
        "07e1d1d335df83fa98462005690372c643340060d205306a9aa8106b6bd0b382"
        "0557ec32c2ad488e4d4f6008f89a346f18492092ccc0d594610de2732c8b808f"
        "0095685ae3a85ba243747b1b2f426049010f6b73a0cf1d389351d5aaaa1047f6"
        "297d3a4f9749b33eb2d904c9d9ebf17224150ddd7abd7567a9bec6c74480ee0b"
    ),
    genesis=1727521075,
    period=3,
    epoch=20,
    lead=120,
    relays=("https://api.drand.sh", "https://api2.drand.sh", "https://api3.drand.sh", "https://drand.cloudflare.com"),
)
"""The League of Entropy's beacon on BN254."""


class Signatures(Protocol):
    def get(self, round: int) -> bytes | None:
        """Returns a signature that the contract accepts, or None if there is none yet. It does not wait for one."""

    def is_fetching(self, round: int) -> bool:
        """Whether it is too soon to say that the round cannot be had."""
        return False


class NoSignatures(Signatures):
    def get(self, round: int) -> bytes | None:
        return None


def _div_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
