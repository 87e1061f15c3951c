"""One task of a plan, with its inputs and its recipe, as in contracts/Types.sol."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from enum import IntEnum
from functools import lru_cache

import eth_abi
from eth_abi.exceptions import DecodingError

from assay_engine.errors import MalformedError
from assay_engine.merkle import Root
from assay_engine.tensor import DType, Spec
from assay_protocol.plan_rule import counter_root

NO_DEFAULT = Root(bytes(32))
"""Fills the `root` of an input that is never absent. Nothing reads it."""
NO_SCREEN = Root(bytes(32))
SCREEN_KEY = Spec(DType.I32, (2,))

_RECIPE_ABI = "(bytes32,uint64)[]"
TASK_ABI = "(uint32,uint48,uint48,uint32,uint32,uint16,uint8,uint8,bool,bytes32,bytes,uint256[],bytes32[])"


class Origin(IntEnum):
    CONSTANT = 0
    BOUND = 1
    OUTPUT = 2
    COUNTER = 3
    """The number of the task's repeat, as `counter_bundle` holds it."""


class Need(IntEnum):
    REQUIRED = 0
    OPTIONAL = 1
    CARRY = 2


@dataclass(frozen=True)
class Input:
    origin: Origin
    need: Need = Need.REQUIRED
    tolerant: bool = False
    source: int = 0
    output: int = 0
    root: Root = NO_DEFAULT
    moves: bool = False
    """Whether its source is one period later in each repeat."""

    @property
    def packed(self) -> int:
        flags = self.moves << 5 | self.tolerant << 4 | self.need << 2 | self.origin
        return self.source << 16 | self.output << 8 | flags

    @staticmethod
    def unpack(word: int, root: Root) -> "Input":
        origin, need = Origin(word & 3), Need(word >> 2 & 3)
        return Input(origin, need, bool(word & 16), word >> 16, word >> 8 & 255, root, bool(word & 32))

    def at(self, repeat: int, period: int) -> "Input":
        """The input as it really is in one repeat of its leaf."""
        if self.origin is Origin.COUNTER:
            return Input(Origin.COUNTER, root=counter_root(repeat))
        if self.moves:
            return Input(self.origin, self.need, self.tolerant, self.source + repeat * period, self.output, self.root)
        return self


COUNTER = Input(Origin.COUNTER)


@dataclass(frozen=True)
class Stage:
    program: Root
    steps: int


def encode_recipe(stages: Sequence[Stage]) -> bytes:
    return eth_abi.encode([_RECIPE_ABI], [[astuple(stage) for stage in stages]])


@lru_cache(maxsize=256)
def decode_recipe(recipe: bytes) -> tuple[Stage, ...]:
    try:
        stages = tuple(Stage(*each) for each in eth_abi.decode([_RECIPE_ABI], recipe)[0])
    except (DecodingError, OverflowError) as error:
        raise MalformedError("a recipe is not a list of stages") from error
    # Two decoders must never read one recipe in two ways.
    if encode_recipe(stages) != recipe:
        raise MalformedError("a recipe is not in its canonical form")
    return stages


@dataclass(frozen=True)
class Task:
    index: int
    work: int
    exposure: int
    duration_s: int
    patience_s: int
    segments: int
    outputs: int
    quorum: int
    continues: bool
    """Whether its claim sets aside the pay of the task that takes its carry."""
    screen: Root
    """A program that says whether the outputs look harmful, or NO_SCREEN. It reads the task's inputs, their presence
    flags, its outputs and one more bundle, which holds a verifier's secret SCREEN_KEY. Its result is one i8."""
    recipe: bytes
    inputs: tuple[Input, ...]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return decode_recipe(self.recipe)

    @property
    def parents(self) -> list[int]:
        return [each.source for each in self.inputs if each.origin is Origin.OUTPUT]

    @property
    def reads(self) -> list[tuple[int, int]]:
        """The tasks and outputs that it reads."""
        return [(each.source, each.output) for each in self.inputs if each.origin is Origin.OUTPUT]

    @property
    def carriers(self) -> list[int]:
        return [each.source for each in self.inputs if (each.origin, each.need) == (Origin.OUTPUT, Need.CARRY)]

    @property
    def carrier(self) -> int | None:
        """The task whose carry it takes."""
        return next(iter(self.carriers), None)

    def at(self, repeat: int, period: int) -> "Task":
        """The task that this leaf stands for in one repeat."""
        inputs = tuple(each.at(repeat, period) for each in self.inputs)
        return replace(self, index=self.index + repeat * period, inputs=inputs)

    @property
    def packed(self) -> tuple[object, ...]:
        """The task as a tuple of the contracts' types."""
        *head, _ = (getattr(self, each.name) for each in fields(self))
        return (*head, tuple(each.packed for each in self.inputs), tuple(each.root for each in self.inputs))

    def encode(self) -> bytes:
        return eth_abi.encode([TASK_ABI], [self.packed])
