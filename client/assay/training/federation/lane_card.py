"""Reads a lane's card, which is all that its holder tells the builder about its data. A card is untrusted input."""

import json
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from assay.config.job_file import JobFile
from assay.util.addresses import parse_address
from assay.util.errors import InputError
from assay.util.format_version import FORMAT
from assay.util.text_files import read_text
from assay.util.validation import Format, first_fault
from assay_engine.merkle import Root
from assay_engine.tensor import DType, Spec
from assay_protocol.claims import Address
from assay_protocol.lanes import MAX_READERS

if TYPE_CHECKING:
    from assay.models.loading import Model

SALT = Spec(DType.I8, (32,))

_MAX_CARD_BYTES, _MAX_TOKENS = 1 << 14, 1 << 28


def _checked(text: str) -> Address:
    try:
        return parse_address(text)
    except InputError:
        raise ValueError("it is not an account's address") from None


_Address = Annotated[Address, AfterValidator(_checked)]
_Root = Annotated[str, Field(pattern="^0x[0-9a-f]{64}$")]
_Count = Annotated[int, Field(ge=1, le=_MAX_TOKENS)]


class LaneCard(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    format: Format = FORMAT
    holder: _Address
    readers: Annotated[list[_Address], Field(max_length=MAX_READERS)]
    """The verifiers who may read the data, to audit the lane."""
    data_root: _Root
    tokenizer: _Root
    sequence_length: _Count
    length: _Count
    """The length of the data's tensors. It is a power of two, so that lanes of similar size run one program."""
    trained_length: _Count
    """Held-out tokens follow, and then padding."""
    has_rows: bool
    is_packed: bool
    rows: _Count
    tokens: _Count
    trained_tokens: _Count

    @property
    def root(self) -> Root:
        return Root(bytes.fromhex(self.data_root[2:]))

    @property
    def specs(self) -> tuple[Spec, ...]:
        """The specs of the tokens, their loss mask, their positions and the salt."""
        return (*(Spec(each, (self.length,)) for each in (DType.I32, DType.I8, DType.I32)), SALT)

    @property
    def stride(self) -> int:
        return self.sequence_length if self.has_rows else 1

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len({self.holder, *self.readers}) != 1 + len(self.readers):
            raise ValueError("it names a reader twice, or its holder as a reader")
        least = self.sequence_length + (self.stride == 1)
        if self.length & (self.length - 1) or not least <= self.trained_length < self.length:
            raise ValueError("its lengths do not fit together")
        return self


def read_card(path: Path) -> LaneCard:
    try:
        return LaneCard.model_validate_json(read_text(path, _MAX_CARD_BYTES))
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}. Name a card just as `assay lane commit` wrote it") from None


def cards_of(job: JobFile) -> list[LaneCard]:
    """Reads and checks a job's cards, in the order of its lanes. There are none unless the job is federated."""
    if (table := job.federation) is None:
        return []
    if not table.cards:
        raise job.error("federation.cards", "it is empty. List the card that each holder's `assay lane commit` wrote")
    cards = [read_card(job.resolve(name)) for name in table.cards]
    for number, (name, card) in enumerate(zip(table.cards, cards, strict=True)):
        if any(card.root == each.root for each in cards[:number]):
            raise job.error("federation.cards", f"{name} has the data of an earlier card. List each lane once")
        if card.sequence_length != job.data.sequence_length:
            made = f"{name} was committed at {card.sequence_length:,} tokens"
            raise job.error("data.sequence_length", f"{made}. Set it to that, or have its holder commit again")
        if not card.readers and name not in table.allow_unaudited:
            risk = f"{name} lets no verifier read its data, so nobody could check that lane's updates"
            raise job.error("federation.cards", f"{risk}. To accept that, list it in federation.allow_unaudited")
    return cards


def tokenizer_digest(model: "Model") -> str:
    vocabulary = json.dumps(sorted(model.tokenizer.get_vocab().items()))
    return f"0x{sha256(vocabulary.encode()).hexdigest()}"
