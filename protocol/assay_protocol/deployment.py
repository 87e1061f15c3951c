"""The record of a deployment: its chain, and each contract's address, code hash and ABI."""

from typing import Annotated, Any, Literal, Self, get_args

from eth_utils.address import is_address, to_checksum_address
from eth_utils.crypto import keccak
from pydantic import AfterValidator, BaseModel, Field, model_validator

from assay_protocol.abi import Interface
from assay_protocol.beacon import Schedule
from assay_protocol.claims import Address

ContractName = Literal[
    "Token",
    "Referee",
    "Beacon",
    "Vault",
    "Market",
    "Audits",
    "Disputes",
    "Availability",
    "Keeping",
    "Jobs",
    "Settlement",
    "Directory",
    "Admissions",
    "Federations",
    "Shares",
    "Models",
    "Campaign",
    "Campaigns",
    "Backings",
    "Bonuses",
]
"""In the order of their deployment."""

KnownContract = ContractName | Literal["Hearings"]
"""A contract of any format."""

RUNTIME = 1
"""The instruction set, commitments and dispute moves that this code plays, as `Referee.RUNTIME` numbers them."""

FORMAT = 2
"""The contracts that this code deploys. Those of format 1 are only read and left: see docs/compatibility.md."""

_IN_FORMAT_1 = {"Token", "Referee", "Vault", "Market", "Audits", "Disputes", "Hearings", "Directory", "Admissions"}
_IN_FORMAT_1 |= {"Federations", "Shares", "Models", "Campaign", "Campaigns", "Backings", "Bonuses"}

DECIMALS = 18
"""Every amount has this many, in the contracts and in Python. Only calls to the token itself use the token's own."""

NO_SYMBOL = "tokens"
SYMBOL_PATTERN = "[0-9]?[A-Za-z$][A-Za-z0-9.+_-]{0,19}"
"""A stranger may have chosen the symbol, so it can hold no markup, control character or further amount."""


def code_hash(code: bytes) -> str:
    """Hashes what eth_getCode returns. That includes the immutables: the parameters and other contracts' addresses."""
    return f"0x{keccak(code).hex()}"


def _checksummed(text: str) -> str:
    if not is_address(text):
        raise ValueError("it is not an address")
    return to_checksum_address(text)


def _readable(abi: list[Any]) -> list[Any]:
    try:
        Interface(abi)
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("it is not an ABI") from error
    return abi


class Deployed(BaseModel):
    address: Annotated[Address, AfterValidator(_checksummed)]
    code_hash: str = Field(pattern="^0x[0-9a-f]{64}$")
    abi: Annotated[list[Any], AfterValidator(_readable)]


class Deployment(BaseModel):
    format: int = FORMAT
    chain_id: int = Field(gt=0)
    first_block: int = Field(ge=0)
    symbol: str = Field(NO_SYMBOL, pattern=f"^{SYMBOL_PATTERN}$")
    decimals: int = Field(DECIMALS, ge=0, le=DECIMALS)
    """The token's own."""
    beacon_schedule: Schedule | None = None
    """Format 1 has none."""
    seating_time_s: int = Field(0, ge=0)
    """How long after a job's post its first claims wait for their draws, so that verifiers can join it."""
    contracts: dict[KnownContract, Deployed]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        needed = _IN_FORMAT_1 if self.format == 1 else set(get_args(ContractName))
        if missing := needed - set(self.contracts):
            raise ValueError(f"it lacks {', '.join(sorted(missing))}")
        if self.format > 1 and self.beacon_schedule is None:
            raise ValueError("it lacks beacon_schedule")
        return self

    @property
    def beacon(self) -> Schedule:
        assert self.beacon_schedule, "nothing that draws is run on a deployment of format 1"
        return self.beacon_schedule

    def address(self, name: KnownContract) -> Address:
        return self.contracts[name].address

    @property
    def unit(self) -> int:
        """The least amount that the token can transfer."""
        return int(10 ** (DECIMALS - self.decimals))

    def round_up(self, amount: int) -> int:
        """What leaves a wallet that pays `amount`."""
        return amount + -amount % self.unit

    def round_down(self, amount: int) -> int:
        """What can be withdrawn of `amount`."""
        return amount - amount % self.unit

    @property
    def private_gates(self) -> set[Address]:
        """The gates that let in only those whom `Admissions` has admitted."""
        return {self.address("Admissions"), self.address("Federations")}
