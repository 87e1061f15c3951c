"""Where one set of the contracts is."""

from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, model_validator

from assay_protocol.statements import Address

ContractName = Literal["Token", "Vault", "Market", "Audits", "Disputes", "Hearings", "Referee", "Directory"]

RUNTIME = 1
"""The instruction set, commitments and dispute moves that this code plays, as `Referee.RUNTIME` numbers them."""


class Deployed(BaseModel):
    address: Address
    abi: list[Any]


class Deployment(BaseModel):
    chain_id: int
    first_block: int
    contracts: dict[ContractName, Deployed]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if missing := set(get_args(ContractName)) - set(self.contracts):
            raise ValueError(f"it lacks {', '.join(sorted(missing))}")
        return self

    def address(self, name: ContractName) -> Address:
        return self.contracts[name].address
